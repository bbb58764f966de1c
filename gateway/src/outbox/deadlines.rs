//! Writing the entries and events of deadlines that have passed. A row that fails is retried with
//! backoff and then becomes a dead letter, and a locked listing is skipped, so neither delays other rows.

use std::{collections::BTreeSet, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::future::join_all;
use rctp_policy::Reply;
use rctp_wire::{decision::Refusal, id::ListingId};

use crate::{
    Gateway,
    backoff::Backoff,
    engine::{CallError, LockPolicy},
    store::{DeadlineFailure, DueRow, format_row_id, unavailable},
};

/// Rows of each kind that one query returns.
const PAGE_SIZE: i64 = 128;
/// A skipped listing is tried again after this many pages, even if the queue never empties.
const MAX_PAGES_PER_PASS: usize = 64;
const MAX_ATTEMPTS: u32 = 10;
const RETRY_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_secs(300) };
const MAX_ERROR_CHARACTERS: usize = 500;

impl Gateway {
    /// Ticks the rows that are due. Returns whether it found any that were not skipped.
    pub(super) async fn apply_deadlines(&self, lock_policy: LockPolicy) -> Result<bool, Refusal> {
        // This replica would fail on rows that the others can decrypt.
        if self.lacks_a_key.load(Relaxed) {
            return Ok(false);
        }
        let mut skipped_listings = BTreeSet::new();
        for page_index in 0..MAX_PAGES_PER_PASS {
            let rows = self.store.list_due_rows(self.clock.now(), PAGE_SIZE, &skipped_listings).await?;
            if rows.is_empty() {
                return Ok(page_index > 0 && skipped_listings.is_empty());
            }
            skipped_listings.extend(self.tick_rows(rows, lock_policy).await?);
        }
        Ok(true)
    }

    /// Returns the listings to skip. Only an error that the row itself causes counts as a failed attempt.
    async fn tick_rows(
        &self,
        mut rows: Vec<DueRow>,
        lock_policy: LockPolicy,
    ) -> Result<Vec<ListingId>, Refusal> {
        rows.sort_by_key(|row| row.key);
        let results = join_all(rows.iter().map(|row| self.engine.tick_row(row.key, lock_policy))).await;
        let mut skipped_listings = Vec::new();
        let mut failures = Vec::new();
        for (row, result) in rows.into_iter().zip(results) {
            match result {
                Ok(Reply::Refused(refusal)) => failures.push(self.build_failure(row, &refusal.to_string())),
                Ok(_) => {}
                Err(CallError::Store(error)) if error.is_data_error() => {
                    failures.push(self.build_failure(row, &error.to_string()))
                }
                Err(CallError::Store(error)) => {
                    tracing::error!(row = format_row_id(&row.key), %error, "a deadline was not applied");
                    skipped_listings.push(row.key.listing);
                }
                Err(CallError::Locked) => skipped_listings.push(row.key.listing),
                Err(CallError::Unavailable) => return Err(unavailable()),
            }
        }
        let rescheduled_keys = self.store.reschedule_deadlines(&failures).await?;
        for DeadlineFailure { row: DueRow { key, attempt_count, .. }, error, retry_at } in &failures {
            let row = format_row_id(key);
            match retry_at {
                _ if !rescheduled_keys.contains(key) => skipped_listings.push(key.listing),
                Some(retry_at) => {
                    tracing::warn!(row, attempt_count, error, %retry_at, "a deadline failed, and will be retried")
                }
                None => {
                    tracing::error!(row, attempt_count, error, "a deadline failed, and is now a dead letter")
                }
            }
        }
        Ok(skipped_listings)
    }

    fn build_failure(&self, mut row: DueRow, error: &str) -> DeadlineFailure {
        row.attempt_count += 1;
        let delay = RETRY_BACKOFF.get_delay(row.attempt_count);
        let retry_at =
            (row.attempt_count < MAX_ATTEMPTS).then(|| self.clock.now() + delay.as_secs().cast_signed());
        DeadlineFailure { row, error: error.chars().take(MAX_ERROR_CHARACTERS).collect(), retry_at }
    }
}
