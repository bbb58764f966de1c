//! The built-in arbiter's ruling and the deal's outcome. Both are functions of the deal's state, so
//! they do not depend on who files or when. The arbiter reads no prose and judges no quality.

use rctp_wire::{
    event::Rejection,
    reputation::Outcome,
    ruling::{Facts, Finding, Money, Ruling},
    time::Timestamp,
};

use super::{DealState, DisputeSource, EndCause, TerminalState, Verdict};

impl DealState {
    /// The ruling as of `at`.
    pub fn compute_ruling(&self, at: Timestamp) -> Ruling {
        let facts = Facts {
            paid: self.funded_at.is_some(),
            delivered: self.delivery_evidence_at.is_some(),
            overdue: self.is_delivery_overdue(at),
            acknowledged: self.is_acknowledged(),
            accepted: self.verdict == Some(Verdict::Accepted),
            complaint: self.get_rejection(),
            versions: self.deliveries.all().len() as u8,
            sha256: self.deliveries.in_question().map(|delivery| delivery.sha256),
        };
        let finding = match facts {
            Facts { paid: false, .. } => Finding::NotPaid,
            Facts { accepted: true, .. } => Finding::Closed,
            Facts { acknowledged: true, .. } => Finding::Arrived,
            Facts { delivered: true, .. } => Finding::Unacknowledged,
            _ => Finding::NotDelivered,
        };
        Ruling { finding, money: self.decide_money(finding, facts), facts }
    }

    fn decide_money(&self, finding: Finding, facts: Facts) -> Money {
        let has_latest_version = self.deliveries.all().last().is_none_or(|latest| latest.acknowledged);
        let only_denies_arrival =
            facts.complaint == Some(Rejection::NotReceived) && !self.has_quality_complaint;
        match (self.terminal, finding) {
            (Some(TerminalState::Release { .. }), _) => Money::Release,
            (Some(TerminalState::Refund), _) => Money::Refund,
            _ if !self.is_secured && self.dispute.is_none() => Money::None,
            _ if self.dispute == Some(DisputeSource::Marketplace) => Money::Staff,
            // Every digital delivery passes through the gateway. Goods can arrive with nothing signed.
            (_, Finding::NotDelivered) if facts.overdue && self.listed.digital.is_some() => Money::Refund,
            (_, Finding::Arrived) if only_denies_arrival && has_latest_version => Money::Release,
            _ if self.dispute.is_some() => Money::Staff,
            // A complaint that goods never came has a deadline of its own, which refunds it.
            (_, Finding::NotDelivered) if facts.overdue && facts.complaint.is_none() => Money::Staff,
            // The seller's time to deliver, and the buyer's time to complain, are not shortened.
            _ if !(facts.delivered && self.has_complained) => Money::Held,
            _ => Money::Staff,
        }
    }

    /// The outcome of a deal that reaches `terminal` at `at`.
    pub(super) fn compute_outcome(&self, terminal: TerminalState, cause: EndCause, at: Timestamp) -> Outcome {
        let is_delivered = self.delivery_evidence_at.is_some();
        let is_ruling_event = cause == EndCause::RulingEvent;
        let is_imposed = is_ruling_event || cause == EndCause::Deadline;
        let is_buyer_inactive = is_delivered && !self.is_acknowledged() && !self.has_complained;
        let is_rejected = self.inspection_passed == Some(false) || (is_delivered && self.has_complained);
        match terminal {
            TerminalState::Lapsed if !self.is_awaiting_deposit_approval() => Outcome::NotPaid,
            TerminalState::Lapsed | TerminalState::Cancelled => Outcome::Cancelled,

            TerminalState::Refund if self.has_chargeback() => Outcome::ChargedBack,
            TerminalState::Refund if cause == EndCause::StaffCancellation => Outcome::Voided,
            TerminalState::Refund if !is_delivered && !self.deliveries.all().is_empty() => {
                Outcome::Nonconforming
            }
            TerminalState::Refund if self.is_delivery_overdue(at) => Outcome::NotDelivered,
            TerminalState::Refund if is_ruling_event => Outcome::Disputed,
            TerminalState::Refund if is_rejected => Outcome::Rejected,
            TerminalState::Refund => Outcome::Refunded,

            TerminalState::Release { partial_refund: 1.. } if is_ruling_event => Outcome::Split,
            TerminalState::Release { partial_refund: 1.. } => Outcome::PartlyRefunded,
            TerminalState::Release { .. } if is_imposed && is_buyer_inactive => Outcome::BuyerSilent,
            TerminalState::Release { .. } if is_ruling_event => Outcome::Disputed,
            TerminalState::Release { .. } if self.delivery_evidence_at > self.get_delivery_deadline() => {
                Outcome::Late
            }
            TerminalState::Release { .. } => Outcome::Completed,
        }
    }

    /// Whether the buyer has signed something that it could only sign with the item in hand.
    fn is_acknowledged(&self) -> bool {
        self.verdict == Some(Verdict::Accepted)
            || match self.listed.digital {
                Some(_) => self.deliveries.is_acknowledged(),
                None => self.received || self.has_quality_complaint,
            }
    }

    fn is_delivery_overdue(&self, at: Timestamp) -> bool {
        self.delivery_evidence_at.is_none()
            && self.get_delivery_deadline().is_some_and(|deadline| deadline <= at)
    }
}
