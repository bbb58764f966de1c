//! What a marketplace sets. The defaults are RCTP's.

use std::collections::BTreeMap;

use rctp_wire::{
    namespace::Namespace,
    time::{DAY, HOUR},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::terms::TermSet;

/// The most asks that one grant may have pending, besides those about deals.
pub const MAX_PENDING_ASKS: usize = 50;
/// How long a buyer has to redeem a checkout.
pub const CHECKOUT_LIFE: i64 = HOUR;
/// How long a redeemed checkout may stay unpaid before the gateway cancels it.
pub const PAYMENT_WINDOW: i64 = 6 * HOUR;
/// How long a seller has to accept a deposit, or to say that they handed the item over.
pub const SELLER_WINDOW: i64 = 2 * DAY;
/// How long whoever must act next may stay silent before the deal is disputed.
pub const SILENCE: i64 = 30 * DAY;
/// A commission of 100%.
pub const MAX_COMMISSION_BASIS_POINTS: u16 = 10_000;

/// Everything configurable that a decision depends on.
#[derive(Debug, Default)]
pub struct Rules {
    pub term_sets: BTreeMap<String, TermSet>,
    pub market: Market,
    pub offer_budget: OfferBudget,
    pub offer_expiry: OfferExpiry,
    pub floor_guard: FloorGuard,
    pub asks: Asks,
    pub arbiters: Arbiters,
    pub namespace: Namespace,
    /// An approval's id is added to this to give its `continue_url`.
    pub approval_url: String,
}

/// The delivery options and payment terms that listings choose from.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Market {
    pub fulfillment_options: Vec<String>,
    /// The options in which the seller hands the item over themselves, with no carrier.
    pub in_person: Vec<String>,
    /// For an option, the ids of the upstream's options that a buyer may choose among at checkout.
    pub upstream_options: BTreeMap<String, Vec<String>>,
    /// The marketplace's commission on a deal's price, in hundredths of a percent.
    pub commission_basis_points: u16,
    pub payment_terms: Vec<String>,
    /// The facts and bands that a seller may require of buyers.
    pub buyer_requirements: Vec<String>,
}

impl Default for Market {
    fn default() -> Self {
        Self {
            fulfillment_options: vec!["meetup".into(), "shipping".into()],
            in_person: vec!["meetup".into()],
            upstream_options: BTreeMap::new(),
            commission_basis_points: 0,
            payment_terms: vec!["protected".into()],
            buyer_requirements: vec!["identity_verified".into()],
        }
    }
}

/// How many offers one listing takes from a caller, over a rolling window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OfferBudget {
    pub per_agent: u32,
    pub per_operator: u32,
    pub window_hours: u16,
}

impl Default for OfferBudget {
    fn default() -> Self {
        Self { per_agent: 3, per_operator: 10, window_hours: 24 }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OfferExpiry {
    pub default_seconds: u32,
    pub max_seconds: u32,
}

impl Default for OfferExpiry {
    fn default() -> Self {
        Self { default_seconds: 172_800, max_seconds: 604_800 }
    }
}

/// See [`crate::floor::Bracket`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FloorGuard {
    /// The narrowest range to which agents can confine a floor, as a share of the first list price. 0 turns the guard off.
    pub min_width_percent: u8,
}

impl FloorGuard {
    pub(crate) fn compute_min_width(self, list_price: u64) -> u64 {
        (list_price * u64::from(self.min_width_percent)).div_ceil(100)
    }
}

impl Default for FloorGuard {
    fn default() -> Self {
        Self { min_width_percent: 5 }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Asks {
    /// How long a seller has to answer.
    pub seconds: u32,
}

impl Default for Asks {
    fn default() -> Self {
        Self { seconds: 86_400 }
    }
}

/// Whose rulings move money, besides the marketplace's own and those of the arbiters that it registers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Arbiters {
    /// The gateway's own. Without it, a case that the facts settle goes to a person too.
    pub built_in: bool,
}

impl Default for Arbiters {
    fn default() -> Self {
        Self { built_in: true }
    }
}
