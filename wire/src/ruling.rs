//! What the arbiter says of a record.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{
    event::{Rejection, Sha256},
    noun::names,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ruling {
    pub finding: Finding,
    pub money: Money,
    pub facts: Facts,
}

names!(Finding {
    /// No holder has signed for the price, so the seller owes nothing.
    NotPaid,
    /// Paid, and not shown delivered. The seller should deliver or refund.
    NotDelivered,
    /// Paid and accepted. A later dispute does not reopen it.
    Closed,
    /// The buyer's signature says that it arrived, so a claim that nothing did fails.
    Arrived,
    /// Only the seller's side or a carrier says that it arrived.
    Unacknowledged,
});

names!(Money {
    /// None is held.
    None,
    /// It stays held, and the deal's own deadlines go on.
    Held,
    Release,
    Refund,
    /// The signatures do not settle it, so a person must.
    Staff,
});

/// What the record's signatures show.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Facts {
    pub paid: bool,
    /// Someone has signed that it was. Content without the promised digest does not count.
    pub delivered: bool,
    /// It was not, and the time to deliver has passed.
    pub overdue: bool,
    /// The buyer has signed that it arrived.
    pub acknowledged: bool,
    pub accepted: bool,
    /// The buyer's `rejected`, unless a delivery has answered it.
    pub complaint: Option<Rejection>,
    /// How many versions of a digital item were sent.
    pub versions: u8,
    /// The version that the ruling is about: the latest that the buyer signed for, or else the latest.
    pub sha256: Option<Sha256>,
}

impl fmt::Display for Ruling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, money: {}", self.finding, self.money)
    }
}
