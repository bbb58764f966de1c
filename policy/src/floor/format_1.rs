//! Reads private terms as version 0.1.0 stored them, with a secret grid in place of a bracket.

use std::sync::Arc;

use rctp_wire::{digest::Digest, request::Values};
use serde::Deserialize;

use super::{Bracket, Inner, MinWidth};

#[derive(Deserialize)]
pub(super) struct StoredTerms {
    floor: u64,
    terms: Arc<Values>,
    salt: Digest,
    grid: Grid,
    highest_refused: Option<u64>,
    lowest_passed: u64,
}

#[derive(Deserialize)]
struct Grid {
    /// The list price at the first approval.
    scale: u64,
}

impl StoredTerms {
    /// The settled prices become the bracket. `passed_price` is a public price that has passed this floor.
    pub(super) fn convert(self, passed_price: u64) -> Inner {
        let bracket = Bracket {
            lower: self.highest_refused.unwrap_or(0),
            // Format 1 did not store a price that passed outside its band.
            ..Bracket::new(self.lowest_passed.min(passed_price), MinWidth::OfListPrice(self.grid.scale))
        };
        Inner { floor: self.floor, terms: self.terms, salt: self.salt, bracket }
    }
}
