//! A second, simple account of when money is due, written from the protocol's table and sharing no
//! code with the rules. It keeps when each thing first happened, and takes the earliest condition.

use std::collections::BTreeMap;

use rctp_wire::time::{DAY, HOUR};

use crate::bank::Bank;

/// A time, and then the order within it. A timer comes before anything done in its second.
pub(crate) type Moment = (i64, usize);

#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) condition: &'static str,
    pub(crate) in_person: bool,
    /// For a digital item, whether a digest was promised.
    pub(crate) promises: Option<bool>,
    pub(crate) first: BTreeMap<String, Moment>,
    /// Each version's digest, and whether the buyer signed for it.
    pub(crate) versions: Vec<(String, bool)>,
    /// The buyer's latest, unless a delivery has answered it.
    pub(crate) complaint: Option<String>,
    /// Whether it is disputed only because a payment is overdue.
    pub(crate) is_payment_overdue: bool,
    pub(crate) bank: Bank,
}

impl Model {
    pub(crate) fn note(&mut self, fact: &str, at: Moment) {
        self.first.entry(fact.to_owned()).or_insert(at);
    }

    /// Whether the seller may send a version now.
    pub(crate) fn takes_delivery(&self, is_careful: bool, now: i64) -> bool {
        let is_wanted = !self.has("delivered") || self.complaint.is_some();
        let is_tied = is_careful || self.versions.is_empty();
        self.promises.is_some()
            && self.has("funded")
            && self.due(now).is_none()
            && self.versions.len() < 6
            && is_wanted
            && is_tied
    }

    pub(crate) fn deliver(&mut self, digest: String, is_the_promised: bool, at: Moment) {
        self.versions.push((digest, false));
        if is_the_promised || self.promises == Some(false) || self.has("delivered") {
            self.note("delivered", at);
            self.complaint = None;
            self.bank.offer = 0;
        }
    }

    /// Staff have withdrawn what was due. From now on only a ruling or a concession ends the deal.
    pub(crate) fn overturn_ending(&mut self) {
        self.first.retain(|fact, _| !["accepted", "release", "refund", "cancelled"].contains(&fact.as_str()));
        self.first.insert("disputed".into(), (0, 0));
        self.bank.partial_refund = 0;
        self.bank.repayment_agreed = 0;
    }

    /// The two cases in which the signatures settle the money.
    pub(crate) fn file(&mut self, at: Moment) {
        if self.has("staff_disputed") {
            return;
        }
        let has_signed_for_it = match self.promises {
            Some(_) => self.has("delivered") && self.versions.last().is_some_and(|(_, is_signed)| *is_signed),
            None => self.has("received"),
        };
        let is_overdue = self.all(&["funded"]).is_some_and(|(funded, _)| funded + 7 * DAY <= at.0);
        if has_signed_for_it
            && self.complaint.as_deref() == Some("not_received")
            && !self.has("not_as_described")
        {
            self.note("release", at);
        } else if self.promises.is_some() && is_overdue && !self.has("delivered") {
            self.note("refund", at);
        }
    }

    pub(crate) fn has(&self, fact: &str) -> bool {
        self.first.contains_key(fact)
    }

    /// When the last of these happened, if they all did.
    fn all(&self, facts: &[&str]) -> Option<Moment> {
        facts.iter().map(|fact| self.first.get(*fact).copied()).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    fn unless(&self, at: Option<Moment>, facts: &[&str]) -> Option<Moment> {
        at.filter(|at| !facts.iter().any(|fact| self.all(&[fact]).is_some_and(|earlier| earlier < *at)))
    }

    /// `release` or `refund`.
    pub(crate) fn due(&self, now: i64) -> Option<&'static str> {
        let delivered = self.all(&["funded", "delivered"]);
        let undisputed =
            delivered.map(|(at, _)| (at + if self.promises.is_some() { 24 } else { 72 } * HOUR, 0));
        let wrong_file = self.all(&["not_as_described"]).filter(|_| self.promises.is_some());
        let claim =
            self.all(&["not_received"]).into_iter().chain(wrong_file).min().zip(self.all(&["funded"])).map(
                |(claim, (funded, _))| {
                    claim
                        .max((funded + 7 * DAY, 0))
                        .max((claim.0 + if self.in_person { 48 * HOUR } else { 0 }, 0))
                },
            );
        let conditions = [
            (
                self.unless(self.all(&["paid", "failed"]), &["disputed"])
                    .filter(|_| self.bank.deposit.is_some() && !self.passed_first()),
                "refund",
            ),
            (self.all(&["funded", "accepted"]), "release"),
            (self.unless(delivered, &["disputed"]).filter(|_| self.condition == "delivered"), "release"),
            (
                self.unless(undisputed, &["not_received", "not_as_described", "disputed"])
                    .filter(|_| self.condition == "undisputed"),
                "release",
            ),
            (self.all(&["paid", "release"]), "release"),
            (self.unless(self.all(&["returned"]), &["disputed"]), "refund"),
            (self.unless(claim, &["delivered", "handed_over", "received", "disputed"]), "refund"),
            (self.all(&["paid", "cancelled"]), "refund"),
            (self.all(&["paid", "refund"]), "refund"),
        ];
        let met = conditions.into_iter().filter_map(|(at, way)| Some((at.filter(|at| at.0 <= now)?, way)));
        met.min_by_key(|(at, _)| *at).map(|(_, way)| way)
    }

    fn passed_first(&self) -> bool {
        self.unless(self.all(&["failed"]), &["passed"]).is_none()
    }
}
