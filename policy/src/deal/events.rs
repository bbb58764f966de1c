//! The transition for each signed event. Its observer has already been authorized.

use rctp_wire::{
    decision::{Reason, Refusal},
    event::{Addition, Checkpoint, Event, Meaning, Rejection, Status},
    namespace::Namespace,
    noun::Handover,
    profile::ProfileUrl,
    time::Timestamp,
};

use super::{
    DealState, EndCause, TerminalState, Verdict, create_condition_error, create_limit_error,
    create_missing_claim_error,
    payments::{Direction, HolderEvent},
};

const MAX_HANDOVERS: usize = 32;
const MAX_INFORMATIVE_EVENTS: u8 = 100;

impl DealState {
    pub(super) fn apply_event(
        &mut self,
        event: &Event,
        represented_holders: &[ProfileUrl],
        at: Timestamp,
    ) -> Result<(), Refusal> {
        use {Addition::*, Checkpoint::*};
        check_amount_applies(event)?;
        let holder_event = HolderEvent { event, represented_holders };
        match event.meaning() {
            Meaning::Checkpoint(FundsHeld) => self.add_hold(event)?,
            Meaning::Checkpoint(Released) => self.settle_holds(holder_event, Direction::Release)?,
            Meaning::Checkpoint(Refund) => self.settle_holds(holder_event, Direction::Refund)?,
            Meaning::Addition(Repaid) => self.settle_repayment(holder_event)?,
            Meaning::Addition(Chargeback) => self.add_chargeback(holder_event)?,
            Meaning::Addition(ChargebackReversed) => self.reverse_chargeback(holder_event)?,

            Meaning::Checkpoint(Shipped | Delivered | Return) if self.listed.digital.is_some() => {
                return Err(create_condition_error("This item is digital, so no carrier has a part in it."));
            }
            Meaning::Checkpoint(Shipped) => self.shipped = true,
            Meaning::Checkpoint(Delivered) => self.mark_delivered(at),
            // An earlier return is of a parcel that never reached the buyer, and may be delivered again.
            Meaning::Checkpoint(Return) => {
                self.returned |= event.status == Some(Status::Completed)
                    && self.get_rejection() == Some(Rejection::NotAsDescribed);
            }
            Meaning::Checkpoint(Inspection) => self.add_inspection(event)?,
            Meaning::Addition(Handover) => self.add_handover(event, at)?,
            Meaning::Addition(Delivery) => self.add_delivery(event, at)?,

            Meaning::Addition(Received) => self.acknowledge_receipt(event, at)?,
            Meaning::Checkpoint(Accepted) => self.accept_item(event, at)?,
            Meaning::Checkpoint(Rejected) => self.reject_item(event, at)?,
            Meaning::Checkpoint(Ruling) => self.apply_ruling_event(event, at)?,

            Meaning::Informative if self.informative_events >= MAX_INFORMATIVE_EVENTS => {
                return Err(create_limit_error("informative events", MAX_INFORMATIVE_EVENTS));
            }
            Meaning::Informative => self.informative_events += 1,
        }
        Ok(())
    }

    pub(super) fn mark_delivered(&mut self, at: Timestamp) {
        self.delivered_at.get_or_insert(at);
        self.delivery_evidence_at.get_or_insert(at);
    }

    fn add_inspection(&mut self, event: &Event) -> Result<(), Refusal> {
        match event.status {
            Some(Status::Pending) => {}
            Some(status @ (Status::Passed | Status::Failed)) => {
                self.inspection_passed.get_or_insert(status == Status::Passed);
            }
            _ => return Err(create_missing_claim_error("status of passed or failed")),
        }
        Ok(())
    }

    /// Whoever takes the item signs, and names the previous handover, so that custody is one chain.
    fn add_handover(&mut self, event: &Event, at: Timestamp) -> Result<(), Refusal> {
        if self.listed.digital.is_some() {
            return Err(create_condition_error("This item is digital, so nobody has custody of it."));
        }
        if self.custody.len() >= MAX_HANDOVERS {
            return Err(create_limit_error("handovers", MAX_HANDOVERS));
        }
        if event.answers != self.custody.last().map(|last| last.id) {
            return Err(create_condition_error(
                "A handover's `answers` must be the id of the last in deal.custody, and absent in the first.",
            ));
        }
        self.custody.push(Handover { id: event.jti, to: event.iss.clone(), at });
        Ok(())
    }

    /// Releases the payment, less the partial refund that the seller offers, if there is one.
    fn accept_item(&mut self, event: &Event, at: Timestamp) -> Result<(), Refusal> {
        self.set_verdict(Verdict::Accepted, event)?;
        let offer = self.refund_offer.map(|amount| self.to_price(amount));
        if let Some(amount) = event.amount.filter(|amount| Some(*amount) != offer) {
            let expected = offer.map_or("none, since no partial refund is offered".into(), |offer| {
                format!("{offer}, the seller's deal.refund_offer")
            });
            return Err(create_condition_error(format!("amount is {amount}; expected {expected}.")));
        }
        self.delivery_evidence_at.get_or_insert(at);
        if self.terminal.is_none() {
            let partial_refund = self.refund_offer.unwrap_or(0);
            self.end_deal(TerminalState::Release { partial_refund }, EndCause::Party, at);
        }
        Ok(())
    }

    fn reject_item(&mut self, event: &Event, at: Timestamp) -> Result<(), Refusal> {
        let reason = event.reason.ok_or_else(|| create_missing_claim_error("reason"))?;
        self.set_verdict(Verdict::Rejected(reason, at, event.jti), event)?;
        self.has_complained = true;
        self.has_quality_complaint |= reason == Rejection::NotAsDescribed;
        if reason == Rejection::NotAsDescribed && self.listed.digital.is_none() {
            self.delivery_evidence_at.get_or_insert(at);
        }
        Ok(())
    }

    /// There is one verdict, but `accepted` may replace a rejection until a refund is due.
    fn set_verdict(&mut self, verdict: Verdict, event: &Event) -> Result<(), Refusal> {
        let can_replace = verdict == Verdict::Accepted && self.terminal != Some(TerminalState::Refund);
        match self.verdict {
            _ if self.funded_at.is_none() => {
                return Err(create_condition_error("The deal is not funded, so there is nothing to judge."));
            }
            Some(Verdict::Rejected(..)) if can_replace => {}
            Some(_) => return Err(create_condition_error("The buyer has already given a verdict.")),
            None => {}
        }
        self.acknowledge_judged_delivery(verdict, event.sha256)?;
        self.verdict = Some(verdict);
        Ok(())
    }

    fn apply_ruling_event(&mut self, event: &Event, at: Timestamp) -> Result<(), Refusal> {
        if !matches!(event.status, Some(Status::Release | Status::Refund)) {
            return Err(create_missing_claim_error("status of release or refund"));
        }
        if self.dispute.is_none() {
            let status = self.get_status();
            return Err(create_condition_error(format!(
                "Only a disputed deal takes a ruling. This one is {status}."
            )));
        }
        let terminal = match event.amount {
            Some(amount) => self.plan_split(amount)?,
            None if event.status == Some(Status::Refund) => TerminalState::Refund,
            None => TerminalState::FULL_RELEASE,
        };
        self.end_deal(terminal, EndCause::RulingEvent, at);
        Ok(())
    }
}

/// Refuses an `amount` that would have no effect.
fn check_amount_applies(event: &Event) -> Result<(), Refusal> {
    use Checkpoint::{Accepted, Ruling};
    let advice = match event.meaning() {
        _ if event.amount.is_none() || event.is_from_holder() => return Ok(()),
        Meaning::Checkpoint(Accepted) => return Ok(()),
        Meaning::Checkpoint(Ruling) if event.status == Some(Status::Refund) => return Ok(()),
        Meaning::Checkpoint(Ruling) => {
            "To split the payment, send status refund with the buyer's part as amount"
        }
        Meaning::Informative if let Ok(audience) = event.aud.parse() => {
            let types = [Addition::Chargeback, Addition::ChargebackReversed, Addition::Repaid]
                .map(|addition| Namespace::of(&audience).name(addition));
            &format!("Its type is unknown, so it moves no money. This gateway's own are {}", types.join(", "))
        }
        _ => "Leave it out",
    };
    let content = format!("amount has no effect in this {} event. {advice}.", event.r#type);
    Err(Reason::InvalidRequest.because(content).at("$.event"))
}
