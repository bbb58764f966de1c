//! The seller's private terms, with the guard that keeps a search from finding their floor.
//!
//! [`Private`] has no `Serialize`, `Display` or `Debug`. It can be compared through the guard,
//! sealed for storage, and opened for its seller's own page. Anything else fails to compile.

mod bracket;
mod format_1;

use std::sync::Arc;

use rctp_wire::{digest::Digest, price::MAX_AMOUNT, request::Values};
use serde::{Deserialize, Serialize};

pub use self::bracket::Bracket;
pub(crate) use self::bracket::FloorCheckResult;
use self::bracket::MinWidth;
use crate::{rules::FloorGuard, state::Secret, terms::SignedTerms};

/// The part of a listing that no agent may see.
#[derive(Clone, PartialEq)]
pub struct Private(Inner);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Inner {
    floor: u64,
    /// Every term as it was signed, public ones too, since the commitment covers them all.
    terms: Arc<Values>,
    salt: Digest,
    bracket: Bracket,
}

impl Private {
    /// The terms of a listing's first approval. `predecessor` is from the seller's last listing of the same item,
    /// whose bracket continues if the floor is the same.
    pub(crate) fn new(
        signed: &SignedTerms,
        list_price: u64,
        predecessor: Option<&Self>,
        settings: FloorGuard,
    ) -> Self {
        let (floor, min_width) = (signed.terms.floor(), settings.compute_min_width(list_price));
        let mut bracket = Bracket::new(list_price, MinWidth::Fixed(min_width));
        if let Some(Self(predecessor)) = predecessor.filter(|predecessor| predecessor.0.floor == floor) {
            bracket = predecessor.bracket;
            let min_width = min_width.min(bracket.upper - bracket.lower).max(bracket.get_min_width(settings));
            bracket.min_width = MinWidth::Fixed(min_width);
            bracket.approve_price(list_price, floor, settings);
        }
        Self::with_bracket(signed, bracket)
    }

    /// The same listing's next terms. Only a new floor gets a new bracket, and `min_width` stays.
    pub(crate) fn with_terms(&self, signed: &SignedTerms, list_price: u64) -> Self {
        let Inner { floor, bracket, .. } = self.0;
        let is_same_floor = floor == signed.terms.floor();
        Self::with_bracket(
            signed,
            if is_same_floor { bracket } else { Bracket::new(list_price, bracket.min_width) },
        )
    }

    fn with_bracket(signed: &SignedTerms, bracket: Bracket) -> Self {
        let terms = Arc::new(signed.terms.open_for_seller().clone());
        Self(Inner { floor: signed.terms.floor(), terms, salt: signed.salt, bracket })
    }

    /// Checks a price that an agent named. This is the only use of the floor on an agent's request path.
    pub(crate) fn check_price(&mut self, price: u64, settings: FloorGuard) -> FloorCheckResult {
        self.0.bracket.check_price(price, self.0.floor, settings)
    }

    /// Checks a price that the seller has signed for, which passes unless it is under the floor.
    pub(crate) fn check_signed_price(&mut self, price: u64, settings: FloorGuard) -> FloorCheckResult {
        if price >= self.0.floor {
            self.0.bracket.approve_price(price, self.0.floor, settings);
        }
        self.check_price(price, settings)
    }

    pub fn get_bracket(&self) -> Bracket {
        self.0.bracket
    }

    /// In minor units, for the seller's own page and the seller's own requests.
    pub fn floor_for_seller(&self) -> u64 {
        self.0.floor
    }

    /// The terms and their salt, which together open `terms_commitment`.
    pub fn open_for_seller(&self) -> (&Values, Digest) {
        (&self.0.terms, self.0.salt)
    }

    /// The length of the result does not depend on the number of digits in the floor, which it holds twice.
    pub(crate) fn to_secret(&self) -> serde_json::Result<Secret> {
        let missing_digits = MAX_AMOUNT.ilog10().saturating_sub(self.0.floor.max(1).ilog10());
        Secret::of(&self.0).map(|secret| secret.with_padding(2 * missing_digits as usize))
    }

    /// `passed_price` is a public price that has passed this floor, which only format 1 needs.
    pub(crate) fn from_secret(secret: &Secret, passed_price: u64) -> Option<Self> {
        let convert = || secret.read::<format_1::StoredTerms>().map(|stored| stored.convert(passed_price));
        secret.read().or_else(convert).map(Self)
    }
}
