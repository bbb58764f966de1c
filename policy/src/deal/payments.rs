//! The transitions that move money: holds, releases, refunds, repayments and chargebacks.

use rctp_wire::{
    decision::{Reason, Refusal},
    event::Event,
    price::{MAX_AMOUNT, Price},
    profile::ProfileUrl,
    time::Timestamp,
};

use super::{
    CheckoutPhase, DealState, DisputeSource, EndCause, Hold, TerminalState, create_condition_error,
    create_limit_error, create_missing_claim_error, ledger::Allocation,
};

const MAX_HOLDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Direction {
    Release,
    Refund,
}

/// What a seller's `deal.refund` does in the deal's present state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RefundEffect {
    /// The whole payment becomes due to the buyer.
    FullRefund,
    /// The buyer gets this amount back if they accept the item.
    Offer(u64),
    /// The release is final, so the seller pays this amount back.
    Repayment(u64),
}

/// A holder's event, with the holders whose holds it may act on.
#[derive(Clone, Copy)]
pub(super) struct HolderEvent<'a> {
    pub(super) event: &'a Event,
    pub(super) represented_holders: &'a [ProfileUrl],
}

impl HolderEvent<'_> {
    fn can_act_on(&self, hold: &Hold) -> bool {
        hold.holder == self.event.iss || self.represented_holders.contains(&hold.holder)
    }
}

impl DealState {
    /// Records a `funds_held`. One that cannot pay for the deal is stray.
    pub(super) fn add_hold(&mut self, event: &Event) -> Result<(), Refusal> {
        let amount = get_required_amount(event)?;
        if self.holds.len() >= MAX_HOLDS {
            return Err(create_limit_error("holds", MAX_HOLDS));
        }
        let is_in_currency = amount.currency == self.terms.price.currency;
        if is_in_currency && self.sum_holds() + amount.amount > MAX_AMOUNT {
            return Err(create_limit_error("minor units in all its holds", MAX_AMOUNT));
        }
        let is_payable = match self.terminal {
            None => self.is_secured || self.checkout != CheckoutPhase::Unredeemed,
            // Fees may be reported after the price, and so after a release.
            Some(TerminalState::Release { .. }) => self.funded_at.is_some(),
            Some(_) => false,
        };
        self.holds.push(Hold {
            id: event.jti,
            holder: event.iss.clone(),
            amount,
            schedule: event.schedule_id.as_ref().map(|schedule| schedule.0.clone()),
            stray: !(is_payable && is_in_currency),
            released: None,
            refunded: 0,
            charged_back: 0,
        });
        Ok(())
    }

    /// The holds that an event names, each with its index: one by `hold`, those of its
    /// `schedule_id`, or else those that pay for the deal.
    fn select_holds(&self, request: HolderEvent<'_>) -> Result<Vec<(usize, &Hold, Allocation)>, Refusal> {
        let Event { hold: hold_id, schedule_id, .. } = request.event;
        let mut selected: Vec<_> = (self.holds.iter().zip(self.allocate_holds()).enumerate())
            .map(|(index, (hold, allocation))| (index, hold, allocation))
            .filter(|(_, hold, allocation)| match (hold_id, schedule_id) {
                (Some(id), _) => hold.id == *id,
                (None, Some(id)) => {
                    hold.schedule.as_ref() == Some(&id.0) && hold.amount.currency == self.terms.price.currency
                }
                (None, None) => !allocation.is_stray,
            })
            .collect();
        if hold_id.is_none() && selected.iter().any(|(.., allocation)| !allocation.is_stray) {
            selected.retain(|(.., allocation)| !allocation.is_stray);
        }
        if selected.is_empty() {
            return Err(create_condition_error(
                "No such funds are held for this deal. Name a stray hold's jti in `hold`.",
            ));
        }
        selected.retain(|(_, hold, _)| request.can_act_on(hold));
        if hold_id.is_some() {
            // In row format 1, two holders' holds can have the same jti.
            selected
                .sort_by_key(|(.., allocation)| allocation.release_due.or(allocation.refund_due).is_none());
            selected.truncate(1);
        }
        if selected.is_empty() {
            return Err(Reason::NotTheObserver.because(
                "Only the holder that signed funds_held, or its registered successor, can settle it. \
                The marketplace can settle it by naming it in `hold`.",
            ));
        }
        Ok(selected)
    }

    /// Authorizes a `released` or a `refund` of everything that is due that way from the selected holds.
    pub(super) fn settle_holds(
        &mut self,
        request: HolderEvent<'_>,
        direction: Direction,
    ) -> Result<(), Refusal> {
        let selected = self.select_holds(request)?;
        let get_due = |allocation: &Allocation| match direction {
            Direction::Release => allocation.release_due,
            Direction::Refund => allocation.refund_due,
        };
        let parts: Vec<_> = (selected.iter())
            .filter_map(|(index, hold, allocation)| {
                Some((*index, hold.amount.with_amount(get_due(allocation)?)))
            })
            .collect();
        let Some((_, first_part)) = parts.first() else {
            let was_settled = selected.iter().any(|(_, hold, _)| match direction {
                Direction::Release => hold.released.is_some(),
                Direction::Refund => hold.refunded > 0,
            });
            return Err(if was_settled {
                create_already_settled_error(direction)
            } else {
                create_condition_error(format!(
                    "No {direction} is due: the deal is {}. Move no money.",
                    self.get_status()
                ))
            });
        };
        self.check_not_frozen()?;

        let due = first_part.with_amount(parts.iter().map(|(_, part)| part.amount).sum());
        let unsettled_holds = selected.iter().filter(|(_, hold, allocation)| {
            get_due(allocation).is_some() || (hold.released.is_none() && hold.refunded < hold.amount.amount)
        });
        // A holder that states no amount may be about to move its whole holds.
        let implied_amount = due.with_amount(unsettled_holds.map(|(_, hold, _)| hold.amount.amount).sum());
        match request.event.amount {
            Some(amount) if amount != due => {
                let content = format!(
                    "amount is {amount}; expected {due}, the {direction} that is due. Move no money."
                );
                return Err(create_condition_error(content));
            }
            None if implied_amount != due => {
                return Err(create_condition_error(format!(
                    "Only {due} of the {implied_amount} held is due as a {direction}. Send that as amount, and move only that."
                )));
            }
            _ => {}
        }

        let settles_payment = selected.iter().any(|(.., allocation)| !allocation.is_stray);
        self.has_started_settlement |= settles_payment && self.terminal.is_some();
        for (index, part) in parts {
            let Some(hold) = self.holds.get_mut(index) else { continue };
            match direction {
                Direction::Release => *hold.released.get_or_insert(0) += part.amount,
                Direction::Refund => hold.refunded += part.amount,
            }
        }
        Ok(())
    }

    /// Authorizes the collection of all or part of the repayment that is due. Only the holder of the
    /// last released hold may do so, so that two holders do not both collect it.
    pub(super) fn settle_repayment(&mut self, request: HolderEvent<'_>) -> Result<(), Refusal> {
        let released_hold = self.holds.iter().rfind(|hold| hold.released.is_some());
        let Some(hold) = released_hold.filter(|_| self.is_settled && self.repayment_agreed > 0) else {
            return Err(create_condition_error(
                "A repayment needs a released deal, and the seller's refund. Move no money.",
            ));
        };
        if !request.can_act_on(hold) {
            let content = format!("Only the holder of hold {} can repay this deal.", hold.id);
            return Err(Reason::NotTheObserver.because(content));
        }
        let due = self.get_repayment_due().ok_or_else(|| create_already_settled_error("repayment"))?;
        self.check_not_frozen()?;
        let amount = request.event.amount.ok_or_else(|| {
            create_condition_error(format!(
                "amount is missing; expected at most {}. Move no money.",
                due.amount
            ))
        })?;
        let amount =
            check_amount(amount, due.amount, "the repayment that is due").map_err(create_condition_error)?;
        let (for_chargeback, to_buyer) = self.divide_repayment(amount);
        self.repaid += amount;
        self.repaid_for_chargeback += for_chargeback;
        self.repaid_to_buyer += to_buyer;
        Ok(())
    }

    /// The one hold that a chargeback or its reversal is about.
    fn select_disputed_hold(&mut self, request: HolderEvent<'_>) -> Result<&mut Hold, Refusal> {
        let index = match self.select_holds(request)?.as_slice() {
            [(index, ..)] => Some(*index),
            _ => None,
        };
        index
            .and_then(|index| self.holds.get_mut(index))
            .ok_or_else(|| create_missing_claim_error("hold, because several holds pay for the deal"))
    }

    /// Records that the buyer's bank took money back. If that is money which the seller is yet to be
    /// paid from, the deal is frozen until staff decide who bears the loss.
    pub(super) fn add_chargeback(&mut self, request: HolderEvent<'_>) -> Result<(), Refusal> {
        let amount = get_required_amount(request.event)?;
        let marketplace_share_before = self.compute_settlement().marketplace;
        let hold = self.select_disputed_hold(request)?;
        let limit = hold.amount.with_amount(hold.amount.amount - hold.charged_back);
        hold.charged_back += check_amount(amount, limit, "the part of the hold not yet charged back")
            .map_err(create_condition_error)?;

        let is_loss = self.compute_settlement().marketplace < marketplace_share_before;
        if is_loss && !self.is_settled && self.terminal != Some(TerminalState::Refund) {
            self.is_frozen = true;
            self.dispute = self.terminal.is_none().then_some(DisputeSource::Marketplace);
        }
        Ok(())
    }

    /// Records that the holder won a chargeback, and has the money again. The seller gets back what
    /// they repaid for it.
    pub(super) fn reverse_chargeback(&mut self, request: HolderEvent<'_>) -> Result<(), Refusal> {
        let amount = get_required_amount(request.event)?;
        let hold = self.select_disputed_hold(request)?;
        let limit = hold.amount.with_amount(hold.charged_back);
        hold.charged_back -=
            check_amount(amount, limit, "what was charged back").map_err(create_condition_error)?;
        let returned = self.repaid_for_chargeback.saturating_sub(self.get_chargeback_loss());
        self.repaid_for_chargeback -= returned;
        self.returned_to_seller += returned;
        Ok(())
    }

    /// Checks a seller's `deal.refund` with this `amount`, and returns what it would do.
    pub fn plan_refund(&self, amount: Option<Price>) -> Result<RefundEffect, Refusal> {
        let payment = self.to_price(self.get_payment());
        let check_requested = |amount, limit, meaning| {
            check_amount(amount, self.to_price(limit), meaning)
                .map_err(|content| Reason::InvalidRequest.because(content).at("$.amount"))
        };
        match (self.terminal, amount) {
            (None, _) if self.is_secured && amount.is_none_or(|amount| amount == payment) => {
                Ok(RefundEffect::FullRefund)
            }
            (None, Some(_)) if self.is_secured && self.funded_at.is_none() => Err(create_condition_error(
                "A partial refund needs a funded deal. Leave out amount to refund the deposit.",
            )),
            (None, Some(amount)) if self.is_secured => {
                let meaning = "which is the largest partial refund (leave out amount to refund everything)";
                check_requested(amount, self.get_max_refund_offer(), meaning).map(RefundEffect::Offer)
            }
            (Some(TerminalState::Release { .. }), _) if self.get_repayable_amount() > 0 => {
                let share = self.get_repayable_amount();
                check_requested(amount.unwrap_or(self.to_price(share)), share, "the seller's share")
                    .map(RefundEffect::Repayment)
            }
            _ => Err(create_condition_error(format!(
                "There is nothing more to give back: the deal is {}.",
                self.get_status()
            ))),
        }
    }

    /// A partial refund is less than both the price and what the buyer paid.
    pub fn get_max_refund_offer(&self) -> u64 {
        self.get_payment().min(self.terms.price.amount).saturating_sub(1)
    }

    pub(super) fn apply_refund(&mut self, amount: Option<Price>, at: Timestamp) -> Result<(), Refusal> {
        match self.plan_refund(amount)? {
            RefundEffect::FullRefund => self.end_deal(TerminalState::Refund, EndCause::Party, at),
            RefundEffect::Offer(amount) => self.refund_offer = Some(amount),
            RefundEffect::Repayment(amount) => self.repayment_agreed += amount,
        }
        Ok(())
    }

    /// The terminal state for a ruling that refunds `amount`.
    pub(super) fn plan_split(&self, amount: Price) -> Result<TerminalState, Refusal> {
        let payment = if self.is_secured { self.get_releasable_payment() } else { 0 };
        let partial_refund = check_amount(amount, self.to_price(payment), "what the buyer paid")
            .map_err(create_condition_error)?;
        Ok(if partial_refund == payment {
            TerminalState::Refund
        } else {
            TerminalState::Release { partial_refund }
        })
    }

    fn check_not_frozen(&self) -> Result<(), Refusal> {
        if self.is_frozen {
            let content = "The marketplace has frozen this deal. Move no money, and send this again once deal.frozen is gone.";
            return Err(Reason::DealFrozen.because(content));
        }
        Ok(())
    }
}

fn get_required_amount(event: &Event) -> Result<Price, Refusal> {
    event.amount.ok_or_else(|| create_missing_claim_error("amount"))
}

/// Returns `amount` in minor units if it is positive and at most `limit`, which `meaning` describes.
fn check_amount(amount: Price, limit: Price, meaning: &str) -> Result<u64, String> {
    if amount.currency == limit.currency && (1..=limit.amount).contains(&amount.amount) {
        return Ok(amount.amount);
    }
    Err(format!("amount is {amount}; expected more than 0 and at most {limit}, {meaning}."))
}

fn create_already_settled_error(part: impl std::fmt::Display) -> Refusal {
    Reason::AlreadySettled.because(format!(
        "This {part} was already authorized under another jti. Move no money. To learn the result of that event, send it again unchanged."
    ))
}
