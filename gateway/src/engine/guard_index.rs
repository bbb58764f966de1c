//! This replica's in-memory copy of `checkout_guards`: the listed items, and the sessions that are
//! bound to deals. Plain checkouts consult it when the database does not respond.

use std::{
    collections::HashSet,
    sync::{
        PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use rctp_policy::state::{AnyRow, Key, Kind, State};
use rctp_wire::digest::Digest;
use tokio::sync::Mutex;

use crate::{
    store::{self, GuardChange, GuardFeed, Store},
    telemetry::metrics::METRICS,
};

pub(crate) struct GuardIndex {
    /// `None` before the first load, and after `capacity` is exceeded.
    hashes: RwLock<Option<HashSet<u64>>>,
    capacity: usize,
    has_overflowed: AtomicBool,
    is_database_down: AtomicBool,
    /// `None` after an error. The next refresh then loads everything, since a failover or a restore
    /// may have invalidated the feed's position.
    feed: Mutex<Option<GuardFeed>>,
}

/// 63 bits of a row's key, which is a SHA-256 prefix.
/// The lowest bit separates an item from a session with the same id.
fn truncate_key(key: u128, is_session: bool) -> u64 {
    ((key >> 64) as u64) << 1 | u64::from(is_session)
}

impl GuardIndex {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            hashes: RwLock::default(),
            capacity,
            has_overflowed: AtomicBool::default(),
            is_database_down: AtomicBool::default(),
            feed: Mutex::default(),
        }
    }

    pub(crate) fn may_contain_item(&self, id: &str) -> bool {
        self.may_contain(id, false)
    }

    pub(crate) fn may_contain_session(&self, id: &str) -> bool {
        self.may_contain(id, true)
    }

    /// Always true without a complete copy.
    fn may_contain(&self, id: &str, is_session: bool) -> bool {
        let hash = truncate_key(Digest::of(id).short(), is_session);
        self.hashes
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()
            .is_none_or(|hashes| hashes.contains(&hash))
    }

    /// Whether the last refresh could not reach the database.
    pub(crate) fn is_database_down(&self) -> bool {
        self.is_database_down.load(Relaxed)
    }

    /// Adds the guards among a batch's `changed_keys`, so that this replica's own writes are never stale.
    pub(super) fn insert_written<'a>(&self, changed_keys: impl IntoIterator<Item = &'a Key>, state: &State) {
        for key in changed_keys.into_iter().filter(|key| matches!(key.kind, Kind::Item | Kind::Session)) {
            let is_session = match state.get(key) {
                Some(Some(AnyRow::Item(item))) if item.listing.is_some() => false,
                Some(Some(AnyRow::Session(_))) => true,
                _ => continue,
            };
            self.apply_changes(
                &mut self.lock_hashes(),
                &[GuardChange { key: key.id, is_session, is_active: true }],
            );
        }
    }

    /// Applies the changes that any replica has committed since the last refresh.
    pub(crate) async fn sync_from_database(&self, store: &Store) -> Result<()> {
        if !self.has_overflowed.load(Relaxed) {
            let result = self.read_feed(store).await;
            self.is_database_down.store(result.as_ref().is_err_and(store::Error::is_outage), Relaxed);
            METRICS.guard_index_entries.set(self.lock_hashes().as_ref().map_or(0, HashSet::len) as i64);
            result?;
        }
        ensure!(
            !self.has_overflowed.load(Relaxed),
            "there are more than proxy.guard_index_capacity ({}) listed items and deal sessions, so plain checkouts will get 503 during a database outage: raise the setting and restart",
            self.capacity
        );
        Ok(())
    }

    async fn read_feed(&self, store: &Store) -> store::Result<()> {
        let mut slot = self.feed.lock().await;
        let is_full_load = slot.is_none();
        let mut feed = match slot.take() {
            Some(feed) => feed,
            None => store.open_guard_feed().await?,
        };
        if is_full_load {
            // The old copy stays in use until the new one is complete.
            self.is_database_down.store(false, Relaxed);
            let mut loaded = Some(HashSet::new());
            feed.read_changes(|changes| self.apply_changes(&mut loaded, changes)).await?;
            *self.lock_hashes() = loaded;
        }
        feed.read_changes(|changes| self.apply_changes(&mut self.lock_hashes(), changes)).await?;
        *slot = Some(feed);
        Ok(())
    }

    fn apply_changes(&self, copy: &mut Option<HashSet<u64>>, changes: &[GuardChange]) {
        for change in changes {
            let Some(hashes) = copy else { return };
            let hash = truncate_key(change.key, change.is_session);
            if !change.is_active {
                hashes.remove(&hash);
            } else if hashes.insert(hash) && hashes.len() > self.capacity {
                self.has_overflowed.store(true, Relaxed);
                *copy = None;
            }
        }
    }

    fn lock_hashes(&self) -> RwLockWriteGuard<'_, Option<HashSet<u64>>> {
        self.hashes.write().unwrap_or_else(PoisonError::into_inner)
    }
}
