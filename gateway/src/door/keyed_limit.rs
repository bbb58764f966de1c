//! A semaphore of which one key, such as an address, a host or an operator, can hold only a share.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

/// Has an entry only for the keys that hold or wait for a permit.
type SemaphoreMap<Key> = Arc<Mutex<HashMap<Key, Arc<Semaphore>>>>;

pub(crate) struct KeyedLimit<Key> {
    total: Arc<Semaphore>,
    per_key: u32,
    semaphores: SemaphoreMap<Key>,
}

pub(crate) struct KeyedPermit<Key: Hash + Eq> {
    _total: OwnedSemaphorePermit,
    /// The permit is dropped first, so that the entry finds the semaphore unused.
    _share: Option<(OwnedSemaphorePermit, MapEntry<Key>)>,
}

/// Removes `key` from `semaphores` when its last user is dropped.
struct MapEntry<Key: Hash + Eq> {
    key: Key,
    semaphores: SemaphoreMap<Key>,
}

impl<Key: Hash + Eq> Drop for MapEntry<Key> {
    fn drop(&mut self) {
        let mut semaphores = self.semaphores.lock().unwrap_or_else(PoisonError::into_inner);
        if semaphores.get(&self.key).is_some_and(|semaphore| Arc::strong_count(semaphore) == 1) {
            semaphores.remove(&self.key);
        }
    }
}

impl<Key: Hash + Eq + Clone> KeyedLimit<Key> {
    pub(crate) fn new(total: u32, per_key: u32) -> Self {
        Self {
            total: Arc::new(Semaphore::new(total as usize)),
            per_key: per_key.min(total),
            semaphores: SemaphoreMap::default(),
        }
    }

    /// Takes `amount` permits without waiting. Only the total applies if `key` is `None`. An
    /// `amount` above the limit for one key takes that limit.
    pub(crate) fn try_acquire(&self, key: Option<Key>, amount: usize) -> Option<KeyedPermit<Key>> {
        let amount = self.clamp_amount(amount);
        let share = match key {
            Some(key) => {
                let (entry, semaphore) = self.get_semaphore(key);
                Some((semaphore.try_acquire_many_owned(amount).ok()?, entry))
            }
            None => None,
        };
        Some(KeyedPermit { _total: self.total.clone().try_acquire_many_owned(amount).ok()?, _share: share })
    }

    /// Like [`Self::try_acquire`], but waits up to `max_wait`. A key first waits for its own share,
    /// so its backlog does not queue ahead of other keys.
    pub(crate) async fn acquire(
        &self,
        key: Option<Key>,
        amount: usize,
        max_wait: Duration,
    ) -> Option<KeyedPermit<Key>> {
        let amount = self.clamp_amount(amount);
        let acquire = async {
            let share = match key {
                Some(key) => {
                    let (entry, semaphore) = self.get_semaphore(key);
                    let permit = semaphore.acquire_many_owned(amount).await.ok()?;
                    Some((permit, entry))
                }
                None => None,
            };
            let total = self.total.clone().acquire_many_owned(amount).await.ok()?;
            Some(KeyedPermit { _total: total, _share: share })
        };
        timeout(max_wait, acquire).await.ok()?
    }

    fn clamp_amount(&self, amount: usize) -> u32 {
        u32::try_from(amount).unwrap_or(u32::MAX).min(self.per_key)
    }

    fn get_semaphore(&self, key: Key) -> (MapEntry<Key>, Arc<Semaphore>) {
        let mut semaphores = self.semaphores.lock().unwrap_or_else(PoisonError::into_inner);
        let create = || Arc::new(Semaphore::new(self.per_key as usize));
        let semaphore = semaphores.entry(key.clone()).or_insert_with(create).clone();
        (MapEntry { key, semaphores: self.semaphores.clone() }, semaphore)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_key_holds_only_its_share_and_leaves_no_entry() {
        let limit = KeyedLimit::new(5, 2);
        let first = limit.try_acquire(Some("a"), 100).unwrap();
        assert!(limit.try_acquire(Some("a"), 1).is_none());
        assert!(limit.acquire(Some("a"), 1, Duration::from_millis(1)).await.is_none());
        let others = [limit.try_acquire(Some("b"), 2).unwrap(), limit.try_acquire(None, 1).unwrap()];
        assert!(limit.try_acquire(Some("c"), 1).is_none());
        assert!(limit.acquire(Some("d"), 1, Duration::from_millis(1)).await.is_none());

        let (waiter, ()) = tokio::join!(limit.acquire(Some("a"), 2, Duration::MAX), async { drop(first) });
        assert!(waiter.is_some());
        drop((waiter, others));
        assert!(limit.semaphores.lock().unwrap().is_empty());
        assert_eq!(limit.total.available_permits(), 5);
    }
}
