//! Digital delivery: the versions that a seller has sent, and what each step of that needs. The
//! content itself is the gateway's to carry, and only its digest comes here.

use rctp_wire::{
    decision::{Reason, Refusal},
    event::{Event, Rejection, Sha256},
    noun::{Delivery, Digital, PublicTerms},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{DealState, Verdict, create_condition_error, create_missing_claim_error};

const MAX_REVISIONS: usize = 5;
const DEFAULT_HOURS: u16 = 24;
pub(crate) const MAX_HOURS: u16 = 168;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deliveries(Vec<Delivery>);

impl Deliveries {
    pub fn all(&self) -> &[Delivery] {
        &self.0
    }

    pub(crate) fn add(&mut self, sha256: Sha256, terms: Digital, at: Timestamp) {
        let as_promised = terms.sha256.map(|promised| promised == sha256);
        self.0.push(Delivery { sha256, at, as_promised, acknowledged: false });
    }

    /// Says whether there is such a version.
    pub(crate) fn acknowledge(&mut self, sha256: Sha256) -> bool {
        self.0.iter_mut().rfind(|sent| sent.sha256 == sha256).map(|sent| sent.acknowledged = true).is_some()
    }

    pub(crate) fn acknowledge_latest(&mut self) {
        self.0.last_mut().into_iter().for_each(|sent| sent.acknowledged = true);
    }

    /// Nothing counts until a promise is kept. Revisions after that differ from it, as they must.
    fn counted(&self) -> impl Iterator<Item = &Delivery> {
        self.0.iter().skip_while(|sent| sent.as_promised == Some(false))
    }

    pub(crate) fn is_delivered(&self) -> bool {
        self.counted().next().is_some()
    }

    pub(crate) fn is_acknowledged(&self) -> bool {
        self.counted().any(|sent| sent.acknowledged)
    }

    /// The latest that the buyer has signed for, or else the latest.
    pub(crate) fn in_question(&self) -> Option<&Delivery> {
        self.counted().filter(|sent| sent.acknowledged).last().or(self.0.last())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() > MAX_REVISIONS
    }
}

/// The hours that a buyer gets on these terms.
pub(crate) fn hours_under(terms: &PublicTerms, asked: Option<u16>) -> Result<Option<u16>, Refusal> {
    match terms.posted.and_then(|posted| posted.answer_within_hours) {
        Some(fixed) if asked.is_some_and(|asked| asked != fixed) => {
            let content = format!("This listing fixes release_after_hours at {fixed}. Leave it out.");
            Err(Reason::InvalidDealTerms.because(content).at("$.release_after_hours"))
        }
        fixed => release_after_hours(terms.digital.is_some(), fixed.or(asked)),
    }
}

/// The hours that a buyer picks.
pub(crate) fn release_after_hours(is_digital: bool, asked: Option<u16>) -> Result<Option<u16>, Refusal> {
    let problem = match (is_digital, asked) {
        (true, None) => return Ok(Some(DEFAULT_HOURS)),
        (true, Some(1..=MAX_HOURS)) | (false, None) => return Ok(asked),
        (true, Some(_)) => format!("release_after_hours must be from 1 to {MAX_HOURS}."),
        (false, Some(_)) => "Leave out release_after_hours: it is only for digital items.".to_owned(),
    };
    Err(Reason::InvalidDealTerms.because(problem).at("$.release_after_hours"))
}

impl DealState {
    /// Content that breaks the promise is recorded as what it is, and starts no clock.
    pub(super) fn add_delivery(&mut self, event: &Event, now: Timestamp) -> Result<(), Refusal> {
        let terms = self
            .listed
            .digital
            .ok_or_else(|| create_condition_error("This item is not digital. Hand it over."))?;
        if self.funded_at.is_none() || self.terminal.is_some() {
            return Err(create_condition_error(format!(
                "Deliver only while the money is held. The deal is {}.",
                self.get_status()
            )));
        }
        self.check_revision(event)?;
        self.deliveries.add(event.sha256.ok_or_else(|| create_missing_claim_error("sha256"))?, terms, now);
        if self.deliveries.is_delivered() {
            self.mark_delivered(now);
            self.verdict = None;
            self.refund_offer = None;
        }
        Ok(())
    }

    fn check_revision(&self, event: &Event) -> Result<(), Refusal> {
        let complaint = self.get_complaint().map(|complaint| complaint.id);
        match self.deliveries.all().last() {
            None if event.revises.is_some() => {
                Err(create_condition_error("Nothing was delivered yet. Leave out revises."))
            }
            None => Ok(()),
            Some(_) if self.deliveries.is_full() => Err(create_condition_error(format!(
                "A deal takes at most {MAX_REVISIONS} revisions. Refund, or ask the arbiter."
            ))),
            Some(_) if complaint.is_none() && self.deliveries.is_delivered() => Err(create_condition_error(
                "It is delivered, and a revision must answer a complaint. Wait for the buyer.",
            )),
            Some(latest) if event.revises != Some(latest.sha256) => Err(create_condition_error(format!(
                "A revision must have the latest delivery as revises: {}.",
                latest.sha256
            ))),
            Some(_) if event.answers != complaint => Err(create_condition_error(
                "A revision must have deal.complaint.id as answers, and none if there is no complaint.",
            )),
            Some(_) => Ok(()),
        }
    }

    /// The buyer's word that it arrived, which is not yet its word that it is good.
    pub(super) fn acknowledge_receipt(&mut self, event: &Event, at: Timestamp) -> Result<(), Refusal> {
        if self.funded_at.is_none() {
            return Err(create_condition_error("The deal is not funded, so there is nothing to receive."));
        }
        if self.listed.digital.is_none() {
            self.received = true;
            self.delivery_evidence_at.get_or_insert(at);
        } else if !self
            .deliveries
            .acknowledge(event.sha256.ok_or_else(|| create_missing_claim_error("sha256"))?)
        {
            return Err(create_condition_error(
                "No delivery has this sha256. Hash the content that you were sent.",
            ));
        }
        Ok(())
    }

    /// A verdict is on the latest version, which a revision may have replaced since the buyer looked.
    pub(super) fn acknowledge_judged_delivery(
        &mut self,
        verdict: Verdict,
        named: Option<Sha256>,
    ) -> Result<(), Refusal> {
        if self.listed.digital.is_none() || matches!(verdict, Verdict::Rejected(Rejection::NotReceived, ..)) {
            return Ok(());
        }
        let latest =
            self.deliveries.all().last().ok_or_else(|| {
                create_condition_error("Nothing was delivered, so there is nothing to judge.")
            })?;
        if named.is_some_and(|named| named != latest.sha256) {
            return Err(create_condition_error(format!(
                "The latest delivery is {}. Judge that one.",
                latest.sha256
            )));
        }
        self.deliveries.acknowledge_latest();
        Ok(())
    }
}
