//! A cache of fetched documents. A document that is in use is refreshed in the background before its
//! maximum age, and is never returned after it.

use std::{
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use rctp_wire::decision::Refusal;

const FAILURE_TTL: Duration = Duration::from_secs(1);
const REFRESH_RETRY_DELAY: Duration = Duration::from_secs(5);

pub(super) struct Document<Value> {
    pub(super) value: Value,
    /// When its request was sent, which is when its age is 0.
    pub(super) requested_at: Instant,
    pub(super) max_age: Duration,
    /// Its approximate size in memory.
    pub(super) byte_count: usize,
}

pub(super) type Fetch<Value> = BoxFuture<'static, Result<Document<Value>, Refusal>>;

struct Entry<Value> {
    document: Document<Value>,
    is_refreshing: AtomicBool,
}

#[derive(Clone)]
struct ByByteCount;

impl<Key, Value> quick_cache::Weighter<Key, Arc<Entry<Value>>> for ByByteCount {
    fn weight(&self, _: &Key, entry: &Arc<Entry<Value>>) -> u64 {
        entry.document.byte_count as u64
    }
}

#[derive(Clone)]
pub(super) struct FetchCache<Key, Value> {
    entries: Arc<quick_cache::sync::Cache<Key, Arc<Entry<Value>>, ByByteCount>>,
    /// Callers share a fetch that is in progress, and its failure for [`FAILURE_TTL`].
    fetches: moka::future::Cache<Key, Result<Value, Refusal>>,
}

impl<Key, Value> FetchCache<Key, Value>
where
    Key: Hash + Eq + Clone + Send + Sync + 'static,
    Value: Clone + Send + Sync + 'static,
{
    pub(super) fn new(expected_count: usize, max_bytes: u64) -> Self {
        Self {
            entries: Arc::new(quick_cache::sync::Cache::with_weighter(
                expected_count,
                max_bytes,
                ByByteCount,
            )),
            fetches: moka::future::Cache::builder().max_capacity(4096).time_to_live(FAILURE_TTL).build(),
        }
    }

    pub(super) fn get_cached(&self, key: &Key) -> Option<Value> {
        let entry = self.entries.get(key)?;
        (entry.document.requested_at.elapsed() < entry.document.max_age).then(|| entry.document.value.clone())
    }

    /// `create_fetch` is called only if the document is missing, expired, or in the last quarter of its
    /// maximum age. In the last case the cached value is returned without waiting.
    pub(super) async fn get_or_fetch(
        &self,
        key: &Key,
        create_fetch: impl FnOnce() -> Fetch<Value>,
    ) -> Result<Value, Refusal> {
        if let Some(entry) = self.entries.get(key) {
            let age = entry.document.requested_at.elapsed();
            if age < entry.document.max_age {
                if age >= entry.document.max_age / 4 * 3 && !entry.is_refreshing.swap(true, Relaxed) {
                    tokio::spawn(self.clone().refresh_entry(key.clone(), entry.clone(), create_fetch()));
                }
                return Ok(entry.document.value.clone());
            }
        }
        Box::pin(self.share_fetch(key, create_fetch())).await
    }

    /// Replaces the cached document. A failure keeps it until its maximum age.
    pub(super) async fn fetch_and_store(&self, key: &Key, fetch: Fetch<Value>) -> Result<Value, Refusal> {
        let document = fetch.await?;
        let value = document.value.clone();
        if self.entries.peek(key).is_none_or(|entry| entry.document.requested_at <= document.requested_at) {
            self.entries.insert(key.clone(), Arc::new(Entry { document, is_refreshing: false.into() }));
        }
        Ok(value)
    }

    async fn share_fetch(&self, key: &Key, fetch: Fetch<Value>) -> Result<Value, Refusal> {
        let result = self.fetches.get_with_by_ref(key, self.fetch_and_store(key, fetch)).await;
        if result.is_ok() {
            self.fetches.invalidate(key).await;
        }
        result
    }

    async fn refresh_entry(self, key: Key, entry: Arc<Entry<Value>>, fetch: Fetch<Value>) {
        if self.share_fetch(&key, fetch).await.is_err() {
            tokio::time::sleep(REFRESH_RETRY_DELAY).await;
            entry.is_refreshing.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use rctp_wire::decision::Reason;
    use tokio::sync::oneshot;

    use super::*;

    fn create_document(value: u8, age_seconds: u64) -> Document<u8> {
        let requested_at = Instant::now() - Duration::from_secs(age_seconds);
        Document { value, requested_at, max_age: Duration::from_secs(100), byte_count: 1 }
    }

    async fn create_cache(age_seconds: u64) -> FetchCache<(), u8> {
        let cache = FetchCache::new(32, 1024);
        cache.fetch_and_store(&(), async move { Ok(create_document(1, age_seconds)) }.boxed()).await.unwrap();
        cache
    }

    fn create_failing_fetch() -> Fetch<u8> {
        async { Err(Reason::ProfileUnreachable.because("The host is down.")) }.boxed()
    }

    #[tokio::test]
    async fn an_aging_document_is_returned_while_one_refresh_runs() {
        assert_eq!(
            create_cache(0).await.get_or_fetch(&(), || panic!("a new document is fetched")).await,
            Ok(1)
        );

        let cache = create_cache(76).await;
        let (sender, receiver) = oneshot::channel();
        assert_eq!(cache.get_or_fetch(&(), || async { Ok(receiver.await.unwrap()) }.boxed()).await, Ok(1));
        assert_eq!(cache.get_or_fetch(&(), || panic!("a second refresh starts")).await, Ok(1));
        assert!(sender.send(create_document(2, 0)).is_ok());
        for _ in 0..100 {
            tokio::task::yield_now().await;
        }
        assert_eq!(cache.get_cached(&()), Some(2));
    }

    #[tokio::test]
    async fn a_failed_fetch_neither_removes_a_document_nor_extends_its_age() {
        let cache = create_cache(76).await;
        assert!(cache.fetch_and_store(&(), create_failing_fetch()).await.is_err());
        assert_eq!(cache.get_or_fetch(&(), create_failing_fetch).await, Ok(1));

        let cache = create_cache(100).await;
        assert!(cache.get_or_fetch(&(), create_failing_fetch).await.is_err());
        assert_eq!(cache.get_cached(&()), None);
    }
}
