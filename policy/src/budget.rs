//! The offer budget: a count over a rolling window.

use rctp_wire::{
    decision::Reason,
    digest::Digest,
    id::ListingId,
    time::{HOUR, Timestamp},
};
use serde::{Deserialize, Serialize};

use crate::{
    party::Operator,
    tx::{Ruled, Tx},
};

/// Orders and requests never meet a floor, so their budgets are this many times an offer's.
const WIDER: u32 = 20;

/// Past this many distinct seconds, the closest two are merged into the later. That keeps a row
/// small under any ceiling, and can only make a spend last longer.
const MAX_RUNS: usize = 64;

/// What is counted, and for a listing or a menu, the buyer that it is counted for too.
#[derive(Clone, Copy)]
pub(crate) enum Spend {
    Offer(ListingId, Digest),
    Order(ListingId, Digest),
    Request,
}

impl Tx<'_> {
    pub(crate) fn spend(&mut self, what: Spend, by: Operator<'_>) -> Ruled<()> {
        let (listing, bidder, times, content) = match what {
            Spend::Offer(listing, bidder) => (
                listing,
                Some(bidder),
                1,
                "There are no offers left for this listing for now. Wait, or take a counter's terms.",
            ),
            Spend::Order(menu, bidder) => {
                (menu, Some(bidder), WIDER, "There are no orders left for this menu for now. Wait.")
            }
            Spend::Request => {
                (ListingId::default(), None, WIDER, "Your operator has no requests left for now. Wait.")
            }
        };
        let mut bidder = bidder.map(|bidder| self.bidder((listing, bidder))).transpose()?;
        let (mut standing, budget) = (self.standing(listing, Digest::of(by.name))?, self.rules.offer_budget);
        let (window, now) = (i64::from(budget.window_hours) * HOUR, self.now);
        let wait = |spends: &Spends, ceiling: u32| spends.wait(ceiling.saturating_mul(times), window, now);
        let agents_wait = bidder.as_ref().and_then(|bidder| wait(&bidder.spends, budget.per_agent));
        if let Some(seconds) =
            agents_wait.max(wait(&standing.spends, by.offer_budget.unwrap_or(budget.per_operator)))
        {
            return Err(Reason::OfferBudgetExhausted.because(content).retry_after(seconds).into());
        }
        standing.spends.spend(window, now);
        self.put(standing);
        if let Some(mut bidder) = bidder.take() {
            bidder.spends.spend(window, now);
            self.put(bidder);
        }
        Ok(())
    }
}

/// The offers spent in each second, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spends(Vec<(i64, u32)>);

impl Spends {
    /// Seconds until there is room under `ceiling`, or `None` when there is room now.
    pub(crate) fn wait(&self, ceiling: u32, window: i64, now: Timestamp) -> Option<i64> {
        let mut newer = 0_u32;
        let last_to_fit = self.0.iter().rev().find(|(_, count)| {
            newer = newer.saturating_add(*count);
            newer >= ceiling
        });
        let frees_at = if ceiling == 0 { now.unix() + window } else { last_to_fit?.0 + window };
        Some(frees_at - now.unix()).filter(|seconds| *seconds > 0)
    }

    pub(crate) fn spend(&mut self, window: i64, now: Timestamp) {
        self.0.retain(|(at, _)| at + window > now.unix());
        match self.0.last_mut() {
            // Another replica's clock may be ahead of ours.
            Some((at, count)) if *at >= now.unix() => *count = count.saturating_add(1),
            _ => self.0.push((now.unix(), 1)),
        }
        if self.0.len() > MAX_RUNS {
            let gaps = self.0.iter().zip(self.0.iter().skip(1)).map(|(earlier, later)| later.0 - earlier.0);
            let index = gaps.enumerate().min_by_key(|(_, gap)| *gap).map_or(0, |(index, _)| index);
            let (_, merged) = self.0.remove(index);
            if let Some((_, count)) = self.0.get_mut(index) {
                *count = count.saturating_add(merged);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const WINDOW: i64 = 1000;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn never_admits_more_than_a_plain_list_and_is_exact_for_small_ceilings(
            ceiling in 0_u32..150,
            gaps in prop::collection::vec(0_i64..20, 1..400),
        ) {
            let (mut spends, mut plain, mut now) = (Spends::default(), Vec::<i64>::new(), 0);
            for gap in gaps {
                now += gap;
                plain.retain(|at| at + WINDOW > now);
                let wait = spends.wait(ceiling, WINDOW, Timestamp::from_unix(now));
                if plain.len() >= ceiling as usize {
                    prop_assert!(wait.is_some());
                }
                if (1..=MAX_RUNS).contains(&(ceiling as usize)) {
                    let expected = (plain.len() >= ceiling as usize).then(|| plain[0] + WINDOW - now);
                    prop_assert_eq!(wait, expected);
                }
                if wait.is_none() {
                    spends.spend(WINDOW, Timestamp::from_unix(now));
                    plain.push(now);
                }
                prop_assert!(spends.0.len() <= MAX_RUNS);
            }
        }
    }
}
