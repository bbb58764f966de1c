//! Observe mode's counts, which show who would break if verification were enforced.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rctp_wire::{decision::Reason, time::DAY};

use crate::{Gateway, clock::real_time, store, telemetry::metrics::METRICS};

/// A call that is not verified can claim any operator, so a day has room for only so many.
const MAX_OPERATORS: usize = 1000;

#[derive(Default)]
pub(crate) struct Observations(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    day: i64,
    operators: HashSet<String>,
    unsaved: store::Counts,
}

impl Observations {
    /// `fault` is why the call would have been refused.
    pub(super) fn count(&self, operator: &str, fault: Option<Reason>) {
        let reason = fault.map_or("", <&str>::from);
        if fault.is_some() {
            METRICS.observed.get_or_create(&[("reason", reason)]).inc();
        }
        let (mut tally, day) = (self.tally(), real_time().unix() / DAY);
        if mem::replace(&mut tally.day, day) != day {
            tally.operators.clear();
        }
        let has_room = tally.operators.len() < MAX_OPERATORS || tally.operators.contains(operator);
        let operator = if has_room { operator } else { "(other)" }.to_owned();
        tally.operators.insert(operator.clone());
        *tally.unsaved.entry((operator, reason)).or_default() += 1;
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gateway {
    /// Adds this replica's counts to the database's. If that fails they are kept for the next time.
    pub(crate) async fn save_observations(&self) -> store::Result<()> {
        let counts: BTreeMap<_, _> = mem::take(&mut self.observations.tally().unsaved);
        if counts.is_empty() {
            return Ok(());
        }
        self.store.add_observations(real_time().unix() / DAY, &counts).await.inspect_err(|_| {
            let mut tally = self.observations.tally();
            counts.iter().for_each(|(key, calls)| *tally.unsaved.entry(key.clone()).or_default() += calls);
        })
    }
}
