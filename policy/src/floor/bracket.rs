//! The floor guard: the range `(lower, upper]` that holds a floor, and that prices narrow down to a minimum width.
//!
//! A result depends only on the bracket, and the bracket depends on the floor only through the side of each split.
//! So all floors in the final bracket give the same results to the same prices.

use serde::{Deserialize, Serialize};

use crate::rules::FloorGuard;

/// What the guard lets a caller learn about one price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloorCheckResult {
    Passes,
    BelowFloor,
    /// The price is inside a bracket that is too narrow to split, so only the seller can decide.
    Undecided,
}

/// All that agents can know of a floor. Amounts are in minor units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bracket {
    /// The floor is greater than this.
    pub lower: u64,
    /// The floor is at most this.
    pub upper: u64,
    pub(super) min_width: MinWidth,
    /// The lowest price inside the bracket that the seller has signed for.
    pub(super) lowest_approved: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum MinWidth {
    Fixed(u64),
    /// A guard that was stored in format 1 has only its first list price, and gets its width at its next split.
    OfListPrice(u64),
}

impl Bracket {
    pub(super) fn new(list_price: u64, min_width: MinWidth) -> Self {
        Self { lower: 0, upper: list_price, min_width, lowest_approved: None }
    }

    pub fn get_min_width(&self, settings: FloorGuard) -> u64 {
        match self.min_width {
            MinWidth::Fixed(width) => width,
            MinWidth::OfListPrice(list_price) => settings.compute_min_width(list_price),
        }
    }

    fn classify_price(&self, price: u64) -> FloorCheckResult {
        if price >= self.lowest_approved.unwrap_or(self.upper) {
            FloorCheckResult::Passes
        } else if price <= self.lower {
            FloorCheckResult::BelowFloor
        } else {
            FloorCheckResult::Undecided
        }
    }

    /// Splits the bracket as near to `price` as `min_width` allows, and classifies `price` by the part that remains.
    pub(super) fn check_price(&mut self, price: u64, floor: u64, settings: FloorGuard) -> FloorCheckResult {
        let min_width = self.get_min_width(settings);
        // One split suffices: it either excludes `price`, or leaves a bracket of exactly `min_width`.
        if self.classify_price(price) == FloorCheckResult::Undecided
            && self.lowest_approved.is_none()
            && self.upper - self.lower >= 2 * min_width
        {
            let split = price.clamp(self.lower + min_width, self.upper - min_width);
            *(if floor <= split { &mut self.upper } else { &mut self.lower }) = split;
            self.min_width = MinWidth::Fixed(min_width);
        }
        self.classify_price(price)
    }

    /// Makes `price` pass from now on. It must be at least `floor`, and the seller must have signed for it.
    pub(super) fn approve_price(&mut self, price: u64, floor: u64, settings: FloorGuard) {
        if self.check_price(price, floor, settings) == FloorCheckResult::Undecided {
            self.lowest_approved = Some(price);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rctp_wire::price::MAX_AMOUNT;

    use super::*;

    /// Maps `fraction` of `u32::MAX` into `(lower, upper]`.
    fn scale(fraction: u32, lower: u64, upper: u64) -> u64 {
        lower + 1 + ((u128::from(upper - lower) * u128::from(fraction)) >> 32) as u64
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

        #[test]
        fn any_prices_leave_a_wide_bracket_whose_floors_get_the_same_results(
            list_price in prop_oneof![1_u64..50, 1_u64..100_000, 1..=MAX_AMOUNT],
            min_width_percent in prop_oneof![Just(5_u8), 0_u8..=100],
            [floor, other_floor] in any::<[u32; 2]>(),
            probes in prop::collection::vec((any::<u32>(), any::<bool>()), 0..40),
        ) {
            let settings = FloorGuard { min_width_percent };
            let min_width = settings.compute_min_width(list_price);
            let initial = Bracket::new(list_price, MinWidth::Fixed(min_width));
            let floor = scale(floor, 0, list_price);
            let mut bracket = initial;
            let mut steps = Vec::new();
            for (fraction, is_adaptive) in probes {
                let (lower, upper) = if is_adaptive { (bracket.lower, bracket.upper) } else { (0, list_price + 9) };
                let price = scale(fraction, lower, upper);
                let result = bracket.check_price(price, floor, settings);
                prop_assert!(bracket.lower < floor && floor <= bracket.upper);
                prop_assert!(bracket.upper - bracket.lower >= min_width);
                match result {
                    FloorCheckResult::Passes => prop_assert!(price >= floor),
                    FloorCheckResult::BelowFloor => prop_assert!(price < floor),
                    FloorCheckResult::Undecided => prop_assert!(bracket.upper - bracket.lower < 2 * min_width),
                }
                steps.push((price, result, bracket));
            }
            for other_floor in [bracket.lower + 1, bracket.upper, scale(other_floor, bracket.lower, bracket.upper)] {
                let mut other = initial;
                for (price, result, bracket) in &steps {
                    prop_assert_eq!(other.check_price(*price, other_floor, settings), *result);
                    prop_assert_eq!(other, *bracket);
                }
            }
        }
    }
}
