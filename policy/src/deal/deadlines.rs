//! Who must act next in a deal, by when, and what happens if they do not.

use rctp_wire::{
    event::Rejection,
    noun::{Actor, DealStatus, Next, PublicTerms, ReleaseCondition, Step},
    time::{DAY, HOUR, MINUTE, Timestamp},
};

use super::{CheckoutPhase, DealState, DisputeSource, EndCause, TerminalState, Verdict};
use crate::rules::{CHECKOUT_LIFE, PAYMENT_WINDOW, SELLER_WINDOW, SILENCE};

/// The minimum time that a claim made just before the checkout expires has for the upstream's response.
const CLAIM_GRACE_PERIOD: i64 = 5 * MINUTE;

/// A deadline that changes a deal when it passes. Its name is the record entry's `outcome`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Deadline {
    CheckoutLapsed,
    PaymentOverdue,
    BalanceOverdue,
    Undisputed,
    NotDelivered,
    #[strum(serialize = "silence")]
    Inactivity,
}

/// The seconds that a buyer has to redeem a checkout on these terms.
pub(crate) fn get_payment_timeout(listed: &PublicTerms) -> i64 {
    listed.posted.map_or(CHECKOUT_LIFE, |posted| i64::from(posted.pay_within_minutes) * MINUTE)
}

impl DealState {
    /// The next time at which the deal changes with no input from a party.
    pub(crate) fn get_next_deadline(&self) -> Option<(Timestamp, Deadline)> {
        if self.terminal.is_some() || self.dispute.is_some() {
            return None;
        }
        let inactivity = (self.waiting_since + SILENCE, Deadline::Inactivity);
        let Some((funded_at, deliver_by)) = self.funded_at.zip(self.get_delivery_deadline()) else {
            return Some(self.get_payment_deadline().unwrap_or(inactivity));
        };
        let release_delay = self.get_release_after_hours().map(|hours| i64::from(hours) * HOUR);
        Some(match (self.verdict, self.delivered_at, release_delay) {
            (Some(Verdict::Rejected(reason, at, _)), ..)
                if reason == Rejection::NotReceived || self.is_awaiting_content() =>
            {
                (deliver_by.max(at + if self.in_person { SELLER_WINDOW } else { 0 }), Deadline::NotDelivered)
            }
            (None, Some(at), Some(delay)) if !self.has_complained => {
                (at.max(funded_at) + delay, Deadline::Undisputed)
            }
            (None, None, _) => (inactivity.0.max(deliver_by), Deadline::Inactivity),
            _ => inactivity,
        })
    }

    /// The deadline of a deal that is not funded, if the buyer is the one who must act.
    fn get_payment_deadline(&self) -> Option<(Timestamp, Deadline)> {
        let expires_after =
            |claimed_at: Timestamp| self.checkout_expires_at.max(claimed_at + CLAIM_GRACE_PERIOD);
        match self.checkout {
            _ if self.is_secured => {
                let days =
                    self.listed.balance_within_days.filter(|_| self.inspection_passed == Some(true))?;
                Some((self.waiting_since + i64::from(days) * DAY, Deadline::BalanceOverdue))
            }
            CheckoutPhase::Unredeemed => Some((self.checkout_expires_at, Deadline::CheckoutLapsed)),
            CheckoutPhase::Claimed { at } => Some((expires_after(at), Deadline::CheckoutLapsed)),
            CheckoutPhase::Open { at, cancelling: false } => {
                let due_at =
                    if self.listed.posted.is_some() { expires_after(at) } else { at + PAYMENT_WINDOW };
                Some((due_at, Deadline::PaymentOverdue))
            }
            _ => None,
        }
    }

    pub(super) fn get_delivery_deadline(&self) -> Option<Timestamp> {
        self.funded_at.map(|at| at + i64::from(self.listed.deliver_within_days) * DAY)
    }

    pub(super) fn apply_deadline(&mut self, deadline: Deadline, at: Timestamp) {
        match deadline {
            Deadline::CheckoutLapsed => self.end_deal(TerminalState::Lapsed, EndCause::Deadline, at),
            Deadline::PaymentOverdue => self.cancel_session(),
            Deadline::Undisputed => self.end_deal(TerminalState::FULL_RELEASE, EndCause::Deadline, at),
            Deadline::NotDelivered => self.end_deal(TerminalState::Refund, EndCause::Deadline, at),
            Deadline::BalanceOverdue | Deadline::Inactivity => {
                let is_funded = self.funded_at.is_some();
                self.dispute =
                    Some(if is_funded { DisputeSource::Party } else { DisputeSource::OverduePayment });
            }
        }
    }

    /// `deal.next`: who must do what by when, until nobody has anything left to do.
    pub fn get_next(&self, now: Timestamp) -> Option<Next> {
        let (actor, action) = self.get_next_action()?;
        let by = self.get_next_deadline().map_or(self.waiting_since + SILENCE, |(at, _)| at);
        let is_delivery =
            matches!(action, Step::CommitToShip | Step::HandOver | Step::Deliver | Step::Delivered);
        let deliver_by =
            self.get_delivery_deadline().filter(|at| is_delivery && *at > now && self.verdict.is_none());
        Some(Next { actor, action, by: deliver_by.map_or(by, |at| at.min(by)) })
    }

    pub(super) fn get_next_action(&self) -> Option<(Actor, Step)> {
        if self.terminal.is_some() {
            return self.get_settlement_action();
        }
        Some(match (self.get_status(), self.get_rejection()) {
            (DealStatus::Disputed, _) => (Actor::Arbiter, Step::Ruling),
            (DealStatus::AwaitingPayment, _) => match self.checkout {
                _ if self.is_awaiting_deposit_approval() => (Actor::Seller, Step::AcceptDeposit),
                CheckoutPhase::Unredeemed | CheckoutPhase::Claimed { .. } => {
                    (Actor::Buyer, Step::RedeemCheckout)
                }
                CheckoutPhase::Open { cancelling: false, .. } => (Actor::Buyer, Step::Pay),
                CheckoutPhase::Open { .. } | CheckoutPhase::Canceled => {
                    (Actor::Marketplace, Step::CancelCheckout)
                }
                CheckoutPhase::Completed => (Actor::Holder, Step::FundsHeld),
            },
            (DealStatus::DepositHeld, _) if self.inspection_passed.is_none() => {
                (Actor::Attester, Step::Inspection)
            }
            (DealStatus::DepositHeld, _) => (Actor::Buyer, Step::PayBalance),
            _ if self.is_awaiting_content() => (Actor::Seller, Step::Deliver),
            (_, Some(_)) if self.listed.digital.is_some() => (Actor::Seller, Step::Revise),
            (_, Some(Rejection::NotAsDescribed)) => (Actor::Buyer, Step::Return),
            (DealStatus::Delivered, _) => (Actor::Buyer, Step::Accepted),
            _ if self.handed_over || self.received => (Actor::Buyer, Step::Accepted),
            _ if self.shipped => (Actor::Carrier, Step::Delivered),
            (_, None) if !self.committed_to_ship => (Actor::Seller, Step::CommitToShip),
            _ => (Actor::Seller, Step::HandOver),
        })
    }

    /// What is left to do in a deal that has a terminal state.
    fn get_settlement_action(&self) -> Option<(Actor, Step)> {
        let allocations = self.allocate_holds();
        let holder_step = if allocations.iter().any(|allocation| allocation.release_due.is_some()) {
            Some(Step::Released)
        } else if allocations.iter().any(|allocation| allocation.refund_due.is_some()) {
            Some(Step::Refund)
        } else {
            (self.repaid < self.repayment_agreed).then_some(Step::Repaid)
        };
        let is_cancelling = !self.is_secured && matches!(self.checkout, CheckoutPhase::Open { .. });
        match holder_step {
            Some(_) if self.is_frozen => Some((Actor::Marketplace, Step::Unfreeze)),
            None if self.is_secured && !self.is_settled => Some((Actor::Marketplace, Step::Unfreeze)),
            Some(step) => Some((Actor::Holder, step)),
            None => (is_cancelling || self.has_unconfirmed_overpayment())
                .then_some((Actor::Marketplace, Step::CancelCheckout)),
        }
    }

    /// Under the condition `undisputed`, the hours that the buyer has to complain of a delivery.
    pub(crate) fn get_release_after_hours(&self) -> Option<u16> {
        self.listed.undisputed_hours.filter(|_| self.listed.release_condition == ReleaseCondition::Undisputed)
    }

    fn is_awaiting_content(&self) -> bool {
        self.listed.digital.is_some() && self.delivered_at.is_none()
    }
}
