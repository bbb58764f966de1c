//! The deal state machine. [`DealState::apply`] is the only function that changes a deal.
//!
//! The gateway applies each [`Input`] and then records it. [`replay`] reads the same inputs back
//! from an exported record, so the gateway, the arbiter and an offline verifier cannot disagree.

mod arbiter;
mod deadlines;
mod digital;
mod events;
mod interventions;
mod ledger;
mod payments;
mod replay;
mod state;

use rctp_wire::{
    decision::{Reason, Refusal},
    event::{Event, Rejection},
    noun::{DealStatus, ListingStatus, ReleaseCondition},
    price::Price,
    profile::ProfileUrl,
    ruling::{Money, Ruling},
    settlement::Totals,
    time::Timestamp,
};

pub use self::{
    deadlines::Deadline,
    interventions::StaffAct,
    ledger::SellerProceeds,
    payments::RefundEffect,
    replay::{RULES_VERSION, Replay, ReplayError, replay},
    state::{CheckoutPhase, DealState, DisputeSource, Hold, TerminalState, Verdict},
};
pub(crate) use self::{
    deadlines::get_payment_timeout,
    digital::{Deliveries, MAX_HOURS, hours_under, release_after_hours},
};
use crate::call::DealAct;

/// Everything that can change a deal.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// An event from an authorized observer. `represented_holders` are the holders, other than its
    /// issuer, whose holds it may settle.
    Event {
        event: &'a Event,
        represented_holders: &'a [ProfileUrl],
    },
    /// A change of the checkout session, with the totals that the upstream stated.
    Checkout(CheckoutChange, Option<Totals>),
    AcceptDeposit,
    CommitToShip,
    /// The seller's `deal.refund`, with its `amount`.
    Refund(Option<Price>),
    Seller(DealAct),
    Staff(StaffAct),
    Deadline(Deadline),
    /// The built-in arbiter's ruling. Unless it `is_binding`, it can only send the deal to staff.
    Ruling {
        ruling: Ruling,
        is_binding: bool,
    },
}

/// What happened to a deal's checkout session. Its name is the record entry's `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CheckoutChange {
    /// The buyer's create request was forwarded. The record has it as a `checkout.create` decision.
    Claimed,
    /// The upstream refused to create a session.
    Refused,
    /// The upstream created a session that differs from the deal.
    Mismatch,
    Bound,
    /// The upstream stated the session's current totals.
    TotalsRead,
    /// The marketplace's staff stated the totals that the upstream could not.
    TotalsStated,
    /// A payment was reported, and the upstream could not be asked for the totals that it pays.
    TotalsUnconfirmed,
    Completed,
    Canceled,
    /// The upstream no longer has the session.
    Expired,
}

/// Who ended a deal, which its outcome depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EndCause {
    /// A step by the buyer, the seller or an observer.
    Party,
    Deadline,
    BuiltInRuling,
    /// A `ruling` event from an outside arbiter or the marketplace's staff.
    RulingEvent,
    StaffCancellation,
}

impl DealState {
    /// Applies `input` as of `at`, and then every transition that follows from it.
    /// After an error the state must be discarded.
    pub fn apply(&mut self, input: Input<'_>, at: Timestamp) -> Result<(), Refusal> {
        let previous_action = self.get_next_action();
        match input {
            Input::Event { event, represented_holders } => {
                self.apply_event(event, represented_holders, at)?
            }
            Input::Checkout(change, totals) => self.apply_checkout_change(change, totals, at),
            Input::AcceptDeposit => {
                // The buyer could not pay before, so their time to pay starts now.
                self.deposit_accepted = true;
                self.checkout_expires_at = at + get_payment_timeout(&self.listed);
            }
            Input::CommitToShip => self.committed_to_ship = true,
            Input::Refund(amount) => self.apply_refund(amount, at)?,
            Input::Seller(act) => self.apply_seller_act(act, at)?,
            Input::Staff(act) => self.apply_staff_act(act, at)?,
            Input::Deadline(deadline) => self.apply_deadline(deadline, at),
            Input::Ruling { ruling, is_binding } => self.apply_built_in_ruling(ruling, is_binding, at),
        }
        self.update_funding(at);
        self.apply_conditions(at);
        // A chargeback can leave nothing to settle. Staff can still overturn that deal until they unfreeze it.
        let is_final = self.terminal.is_some() && (self.has_started_settlement || !self.is_frozen);
        self.is_settled |= self.is_secured && is_final && !self.has_unsettled_payment();
        if self.get_next_action() != previous_action {
            self.waiting_since = at;
        }
        Ok(())
    }

    pub fn get_status(&self) -> DealStatus {
        match self.terminal {
            Some(TerminalState::Lapsed) => DealStatus::Lapsed,
            Some(TerminalState::Cancelled) => DealStatus::Cancelled,
            Some(TerminalState::Release { .. }) if self.is_settled => DealStatus::Released,
            Some(TerminalState::Release { .. }) => DealStatus::ReleaseDue,
            Some(TerminalState::Refund) if self.is_settled => DealStatus::Refunded,
            Some(TerminalState::Refund) => DealStatus::RefundDue,
            None if self.dispute.is_some() => DealStatus::Disputed,
            None if !self.is_secured => DealStatus::AwaitingPayment,
            None if self.funded_at.is_none() => DealStatus::DepositHeld,
            None if self.verdict.is_some() => DealStatus::Rejected,
            None if self.delivered_at.is_some() => DealStatus::Delivered,
            None if self.shipped => DealStatus::Shipped,
            None => DealStatus::Funded,
        }
    }

    /// The status that the deal gives its listing.
    pub(crate) fn get_listing_status(&self) -> ListingStatus {
        match self.terminal {
            Some(TerminalState::Refund) => ListingStatus::Closed,
            _ if self.funded_at.is_some() => ListingStatus::Sold,
            // A ruling gave the seller the deposit, and the item was not sold.
            Some(TerminalState::Release { .. }) => ListingStatus::Closed,
            // A person may still be paying on the marketplace's own page.
            _ if matches!(self.checkout, CheckoutPhase::Open { .. }) => ListingStatus::Reserved,
            Some(TerminalState::Lapsed | TerminalState::Cancelled) => ListingStatus::Open,
            None => ListingStatus::Reserved,
        }
    }

    /// Whether the deal is funded and no full refund is due.
    pub fn is_sold(&self) -> bool {
        self.get_listing_status() == ListingStatus::Sold
    }

    /// Whether the deal ended before its deposit or price was held.
    pub fn has_ended_unpaid(&self) -> bool {
        matches!(self.terminal, Some(TerminalState::Lapsed | TerminalState::Cancelled))
    }

    pub(crate) fn is_awaiting_deposit_approval(&self) -> bool {
        self.listed.deposit.is_some() && !self.deposit_accepted
    }

    /// Whether the totals can still change: the session is open, or the deal is waiting for its final ones.
    pub fn accepts_totals(&self) -> bool {
        match self.checkout {
            CheckoutPhase::Open { .. } => true,
            CheckoutPhase::Completed => {
                self.totals_unconfirmed || (self.totals.is_none() && self.funded_at.is_none())
            }
            _ => false,
        }
    }

    /// Whether the seller can sign `act` now.
    pub fn allows_act(&self, act: DealAct) -> bool {
        self.terminal.is_none()
            && match act {
                DealAct::Cancelled => true,
                DealAct::Disputed => self.is_secured && self.dispute.is_none(),
                DealAct::Filed => self.funded_at.is_some(),
                DealAct::HandedOver | DealAct::ConfirmedReturn if self.listed.digital.is_some() => false,
                DealAct::HandedOver => self.funded_at.is_some() && !self.handed_over,
                DealAct::ConfirmedReturn => self.get_rejection() == Some(Rejection::NotAsDescribed),
            }
    }

    fn apply_checkout_change(&mut self, change: CheckoutChange, totals: Option<Totals>, at: Timestamp) {
        self.totals = totals.or(self.totals);
        let has_payment = self.totals_unconfirmed || self.list_paying_holds().next().is_some();
        if !matches!(change, CheckoutChange::Claimed | CheckoutChange::Expired) {
            self.totals_unconfirmed = change == CheckoutChange::TotalsUnconfirmed;
        }
        self.checkout = match change {
            CheckoutChange::Claimed if self.checkout == CheckoutPhase::Unredeemed => {
                CheckoutPhase::Claimed { at }
            }
            CheckoutChange::Refused | CheckoutChange::Mismatch => CheckoutPhase::Unredeemed,
            CheckoutChange::Bound => CheckoutPhase::Open { at, cancelling: false },
            CheckoutChange::Completed => CheckoutPhase::Completed,
            // An upstream may delete a session because it was paid.
            CheckoutChange::Expired if has_payment => CheckoutPhase::Completed,
            CheckoutChange::Canceled | CheckoutChange::Expired => CheckoutPhase::Canceled,
            CheckoutChange::Claimed
            | CheckoutChange::TotalsRead
            | CheckoutChange::TotalsStated
            | CheckoutChange::TotalsUnconfirmed => self.checkout,
        };
    }

    fn apply_seller_act(&mut self, act: DealAct, at: Timestamp) -> Result<(), Refusal> {
        if !self.allows_act(act) {
            let status = self.get_status();
            return Err(create_condition_error(format!(
                "The step {act} is not allowed: the deal is {status}."
            )));
        }
        match act {
            // Both concede the deal, so they also end a dispute.
            DealAct::Cancelled | DealAct::ConfirmedReturn => {
                self.end_deal(TerminalState::Refund, EndCause::Party, at);
            }
            DealAct::HandedOver => {
                self.handed_over = true;
                self.delivery_evidence_at.get_or_insert(at);
            }
            DealAct::Disputed => self.dispute = Some(DisputeSource::Party),
            DealAct::Filed => {}
        }
        Ok(())
    }

    fn apply_built_in_ruling(&mut self, ruling: Ruling, is_binding: bool, at: Timestamp) {
        self.ruling = Some(ruling);
        match ruling.money {
            _ if self.terminal.is_some() => {}
            Money::None | Money::Held => {}
            Money::Release if is_binding => {
                self.end_deal(TerminalState::FULL_RELEASE, EndCause::BuiltInRuling, at)
            }
            Money::Refund if is_binding => self.end_deal(TerminalState::Refund, EndCause::BuiltInRuling, at),
            Money::Release | Money::Refund | Money::Staff => {
                _ = self.dispute.get_or_insert(DisputeSource::Party)
            }
        }
    }

    /// Ends or disputes a live deal whose facts meet a condition. A disputed deal meets none: only a
    /// ruling or a concession ends it.
    fn apply_conditions(&mut self, at: Timestamp) {
        if self.terminal.is_some() {
            return;
        }
        let is_delivered = self.delivered_at.is_some();
        let releases_on_delivery = self.listed.release_condition == ReleaseCondition::Delivered;
        let has_failed_inspection = self.listed.deposit.is_some() && self.inspection_passed == Some(false);
        match self.get_rejection() {
            _ if !self.is_secured && self.checkout == CheckoutPhase::Canceled => {
                self.end_deal(TerminalState::Lapsed, EndCause::Party, at);
            }
            _ if !self.is_secured || self.dispute.is_some() => {}
            _ if has_failed_inspection => self.end_deal(TerminalState::Refund, EndCause::Party, at),
            _ if self.funded_at.is_some() && releases_on_delivery && is_delivered => {
                self.end_deal(TerminalState::FULL_RELEASE, EndCause::Party, at);
            }
            Some(Rejection::NotAsDescribed) if self.returned => {
                self.end_deal(TerminalState::Refund, EndCause::Party, at);
            }
            Some(Rejection::NotAsDescribed) if is_delivered && self.deliveries.is_full() => {
                self.dispute = Some(DisputeSource::Party);
            }
            Some(Rejection::NotReceived) if is_delivered || self.handed_over || self.received => {
                self.dispute = Some(DisputeSource::Party);
            }
            _ => {}
        }
    }

    /// Sets the terminal state and the outcome. A release or refund of an unpaid deal cancels it.
    fn end_deal(&mut self, terminal: TerminalState, cause: EndCause, at: Timestamp) {
        let terminal = if self.is_secured || terminal == TerminalState::Lapsed {
            terminal
        } else {
            TerminalState::Cancelled
        };
        if terminal == TerminalState::Cancelled {
            self.cancel_session();
        }
        self.terminal = Some(terminal);
        self.outcome = Some(self.compute_outcome(terminal, cause, at));
        self.is_ruled = matches!(cause, EndCause::BuiltInRuling | EndCause::RulingEvent);
        self.dispute = None;
        self.refund_offer = None;
    }

    fn cancel_session(&mut self) {
        if let CheckoutPhase::Open { cancelling, .. } = &mut self.checkout {
            *cancelling = true;
        }
    }

    /// The reason of the buyer's `rejected`, while it stands.
    pub fn get_rejection(&self) -> Option<Rejection> {
        self.get_complaint().map(|complaint| complaint.reason)
    }
}

/// The deal's state does not allow the request.
pub(crate) fn create_condition_error(content: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Reason::ReleaseConditionUnmet.because(content)
}

/// An event lacks a claim that its type requires.
fn create_missing_claim_error(claim: &str) -> Refusal {
    Reason::InvalidRequest.because(format!("This event needs its {claim}.")).at("$.event")
}

fn create_limit_error(what: &str, limit: impl std::fmt::Display) -> Refusal {
    Reason::RequestTooLarge.because(format!("A deal takes at most {limit} {what}."))
}
