//! The single-use checkout: claiming it, binding it to the upstream's session, and holding that
//! session to the Deal Terms.

use std::sync::Arc;

use rctp_wire::{
    checkout::{Basket, Mismatch},
    decision::{Reason, Refusal},
    digest::Digest,
    id::DealId,
    mandate,
    record::{Content, EntryType},
    settlement::Totals,
};

use super::checkout_choices::{Document, check_choices};
use crate::{
    Job, Reply,
    call::{Agent, Authority, CheckoutStep, SessionReport},
    deal::{CheckoutChange, CheckoutPhase, Input, TerminalState},
    row::{Deal, Session, SpentMandate},
    tx::{Chain, Ruled, Tx, not_found, outcome, refuse},
};

impl Tx<'_> {
    pub(crate) fn checkout(&mut self, id: DealId, agent: &Agent, step: &CheckoutStep) -> Ruled<Reply> {
        let deal = self.deal(id)?;
        if deal.buyer != agent.profile {
            return match step {
                CheckoutStep::Redeem { .. } => {
                    refuse(Reason::CheckoutInvalid, "This checkout is another buyer's.")
                }
                _ => Err(not_found()),
            };
        }
        self.chain = Some(Chain::Deal(id));
        match step {
            CheckoutStep::Redeem { key, ap2, request } => return self.claim(&deal, *key, *ap2, request),
            CheckoutStep::Cancel => {}
            // A lower total would make part of the payment due for refund.
            CheckoutStep::Update(_) if deal.funded_at.is_some() => {
                return refuse(Reason::CheckoutInvalid, "This checkout is paid, so it cannot be updated.");
            }
            CheckoutStep::Update(request) => {
                deal.check_payable()?;
                self.check_checkout_request(&deal, request)?;
            }
            CheckoutStep::Complete(session, request, authority) => {
                deal.check_payable()?;
                self.check_checkout_request(&deal, request)?;
                deal.check_session(session)?;
                check_choices(&self.rules.market, &deal, session, Document::Session)
                    .map_err(create_choice_error)?;
                match authority {
                    Some(authority) => {
                        let Authority(mandate, reference) = authority.as_ref().map_err(Refusal::clone)?;
                        self.spend_mandate(mandate)?;
                        self.note.mandate = Some(reference.clone());
                    }
                    None if deal.needs_mandate => return Err(mandate::required().into()),
                    None => {}
                }
            }
        }
        Ok(Reply::Checkout(deal))
    }

    /// Two checkouts that race for one mandate are parted by its primary key.
    pub(crate) fn spend_mandate(&mut self, mandate: &SpentMandate) -> Ruled<()> {
        match self.find::<SpentMandate>(mandate.id)? {
            Some(spent) if spent.session != mandate.session => return Err(mandate::already_used().into()),
            Some(_) => {}
            None => drop(self.put(mandate.clone())),
        }
        Ok(())
    }

    fn claim(&mut self, deal: &Arc<Deal>, key: Digest, ap2: bool, request: &Basket) -> Ruled<Reply> {
        match deal.checkout {
            CheckoutPhase::Claimed { .. } | CheckoutPhase::Open { .. } | CheckoutPhase::Completed
                if deal.checkout_key != Some(key) && deal.terminal != Some(TerminalState::Lapsed) =>
            {
                return Err(redeemed().into());
            }
            // The same key after a lost response: the caller is shown the session that it made.
            CheckoutPhase::Open { .. } | CheckoutPhase::Completed => {
                return Ok(Reply::Checkout(deal.clone()));
            }
            _ => deal.check_payable()?,
        }
        if deal.is_awaiting_deposit_approval() {
            let content = "The seller has yet to accept the deposit. Redeem when deal.next says to.";
            return refuse(Reason::CheckoutInvalid, content);
        }
        deal.check_requested_item(request)?;
        self.check_checkout_request(deal, request)?;
        if deal.checkout != CheckoutPhase::Unredeemed {
            return Ok(Reply::Checkout(deal.clone()));
        }
        self.change_deal(deal.id, self.now, Input::Checkout(CheckoutChange::Claimed, None))?;
        self.edit(deal.id, |deal: &mut Deal| {
            deal.checkout_key = Some(key);
            deal.needs_mandate |= ap2;
        })
        .map(Reply::Checkout)
    }

    /// A buyer's request may leave anything out, and may change nothing that the deal fixes.
    fn check_checkout_request(&self, deal: &Deal, request: &Basket) -> Result<(), Refusal> {
        if request.lines.is_some() {
            deal.check_requested_item(request)?;
        }
        check_choices(&self.rules.market, deal, request, Document::Request).map_err(create_choice_error)
    }

    pub(crate) fn apply_session_report(&mut self, id: DealId, report: &SessionReport) -> Ruled<Reply> {
        let deal = self.deal(id)?;
        let (change, totals) = match (report, deal.checkout) {
            (SessionReport::Created { key, answer }, _) => return self.bind(&deal, *key, answer),
            (SessionReport::Refused { key }, CheckoutPhase::Claimed { .. })
                if deal.checkout_key == Some(*key) =>
            {
                (CheckoutChange::Refused, None)
            }
            (SessionReport::Read(session), _) if let Some(change) = deal.compare_session(session) => change,
            (SessionReport::Expired { session }, CheckoutPhase::Open { .. })
                if deal.session() == Some(session) =>
            {
                (CheckoutChange::Expired, None)
            }
            (SessionReport::Unreadable, _) if deal.accepts_totals() && !deal.totals_unconfirmed => {
                (CheckoutChange::TotalsUnconfirmed, None)
            }
            _ => return Ok(Reply::Checkout(deal)),
        };
        self.change_checkout(&deal, change, totals).map(Reply::Checkout)
    }

    /// Takes the totals of a paid session from staff, when the upstream cannot state them.
    pub(crate) fn state_totals(&mut self, id: DealId, session: &Basket) -> Ruled<Reply> {
        let deal = self.deal(id)?;
        let create_error = |content: String| Reason::InvalidRequest.because(content).at("$.totals");
        let totals = deal
            .parse_totals(session)
            .map_err(|mismatch| create_error(format!("The totals are not valid: {mismatch}.")))?
            .ok_or_else(|| create_error("totals needs an entry of type total.".into()))?;
        if deal.totals_unconfirmed {
            self.change_checkout(&deal, CheckoutChange::TotalsStated, Some(totals))?;
        } else if deal.totals != Some(totals) {
            return refuse(
                Reason::ReleaseConditionUnmet,
                "Totals can be stated only while deal.totals_unconfirmed is true.",
            );
        }
        Ok(Reply::Done(self.deal_for_marketplace(id)?.into()))
    }

    /// Binds the session that the upstream made, or has it cancelled. What it preselects is checked at `complete`.
    fn bind(&mut self, deal: &Arc<Deal>, key: Digest, answer: &Basket) -> Ruled<Reply> {
        let is_claimant =
            matches!(deal.checkout, CheckoutPhase::Claimed { .. }) && deal.checkout_key == Some(key);
        let checked = match answer.check_session_id() {
            Ok(session) if deal.session() == Some(session) => return Ok(Reply::Checkout(deal.clone())),
            Ok(session) if self.find::<Session>(Digest::of(session))?.is_some() => Err(deal
                .create_mismatch_error(Mismatch::new(
                    "id",
                    session,
                    "a session that was not used or refused before",
                ))),
            Ok(session) => {
                let is_free = is_claimant || deal.checkout == CheckoutPhase::Unredeemed;
                let claim = if is_free { Ok(()) } else { Err(redeemed()) };
                let checked = deal.check_payable().and(claim).and(deal.check_session(answer));
                if checked.is_err() {
                    self.jobs.push(Job::CancelSession { deal: deal.id, session: session.to_owned() });
                }
                self.put(Session { id: Digest::of(session), deal: deal.id });
                checked
            }
            Err(mismatch) => Err(deal.create_mismatch_error(mismatch)),
        };
        match checked {
            Ok(totals) => {
                self.edit(deal.id, |deal: &mut Deal| {
                    deal.checkout_key = Some(key);
                    deal.session_id.clone_from(&answer.id);
                })?;
                self.change_checkout(deal, CheckoutChange::Bound, totals).map(Reply::Checkout)
            }
            Err(refusal) => {
                if is_claimant {
                    self.change_checkout(deal, CheckoutChange::Mismatch, None)?;
                }
                Err(refusal.into())
            }
        }
    }

    fn change_checkout(
        &mut self,
        deal: &Deal,
        change: CheckoutChange,
        totals: Option<Totals>,
    ) -> Ruled<Arc<Deal>> {
        let after = self.change_deal(deal.id, self.now, Input::Checkout(change, totals))?;
        let funded = (deal.funded_at != after.funded_at).then_some(true);
        self.record(
            Chain::Deal(deal.id),
            EntryType::Checkout,
            Content { totals, funded, ..outcome(change.into()) },
        )?;
        self.get(deal.id)
    }
}

impl Deal {
    fn check_payable(&self) -> Result<(), Refusal> {
        if matches!(self.checkout, CheckoutPhase::Open { cancelling: true, .. }) || self.has_ended_unpaid() {
            return Err(Reason::CheckoutExpired.because("This checkout has ended. Make a new offer."));
        }
        Ok(())
    }

    fn check_requested_item(&self, request: &Basket) -> Result<(), Refusal> {
        request.check_item(&self.item_id).map(drop).map_err(|mismatch| {
            let content = format!("Send one line, with the deal's item_id and a quantity of 1: {mismatch}.");
            Reason::CheckoutInvalid.because(content).at("$.line_items")
        })
    }

    /// Checks that the upstream's session sells the deal's item, once, at the deal's price. Returns its totals.
    fn check_session(&self, session: &Basket) -> Result<Option<Totals>, Refusal> {
        let totals =
            session.check_sale(&self.item_id, self.terms.price).and_then(|()| self.parse_totals(session));
        totals.map_err(|mismatch| self.create_mismatch_error(mismatch))
    }

    fn parse_totals(&self, session: &Basket) -> Result<Option<Totals>, Mismatch> {
        let totals = session.parse_totals(self.terms.price)?;
        Ok(totals.map(|totals| match self.listed.deposit {
            // An upstream may state only what is payable now as `total`. That must not fund the whole deal.
            Some(_) if totals.other < 0 => {
                Totals { total: totals.total + totals.other.unsigned_abs(), other: 0, ..totals }
            }
            _ => totals,
        }))
    }

    /// What a response about the deal's session changes, if anything. The totals of a session that
    /// is not at the deal's price are not taken, so a repriced session cannot lower what funds the deal.
    pub fn compare_session(&self, session: &Basket) -> Option<(CheckoutChange, Option<Totals>)> {
        if session.id.as_deref() != self.session() || !self.accepts_totals() {
            return None;
        }
        let is_open = matches!(self.checkout, CheckoutPhase::Open { .. });
        let totals = self.check_session(session).ok().flatten();
        if is_open && session.has_status("canceled") {
            Some((CheckoutChange::Canceled, None))
        } else if is_open && session.has_status("completed") {
            Some((CheckoutChange::Completed, totals))
        } else {
            let has_changed = self.totals_unconfirmed || (totals.is_some() && totals != self.totals);
            has_changed.then_some((CheckoutChange::TotalsRead, totals))
        }
    }

    fn create_mismatch_error(&self, mismatch: Mismatch) -> Refusal {
        Reason::UpstreamMismatch.because(format!(
            "The marketplace's checkout differs from deal {}: {mismatch}. Report this to the marketplace.",
            self.id
        ))
    }
}

fn create_choice_error(mismatch: Mismatch) -> Refusal {
    Reason::CheckoutInvalid
        .because(format!("The checkout must keep to the Deal Terms: {mismatch}. Update it."))
}

fn redeemed() -> Refusal {
    Reason::CheckoutRedeemed
        .because("This checkout is already redeemed. Use the deal's checkout.session_id, or if it has none retry with the first Idempotency-Key.")
}
