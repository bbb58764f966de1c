//! The source of pooled and dedicated connections, which replaces all of them after a failover.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use sqlx::{
    ConnectOptions, Describe, Execute, Executor, PgConnection, PgPool, Postgres, SqlStr,
    postgres::{PgConnectOptions, PgPoolOptions, PgRow, PgStatement, PgTypeInfo},
};

use super::connection::{
    Connection, Handle, PROBE_TIMEOUT, ResultStream, Transaction, run_with_timeout, stream_results,
};

/// Covers the wait for a free connection, its probe, and opening a new one.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// True on a standby, and under `default_transaction_read_only`.
pub(super) const READ_ONLY_QUERY: &str = "select current_setting('transaction_read_only')::boolean";

/// An executor that runs each statement on a pooled [`Connection`].
#[derive(Clone, Debug)]
pub(super) struct Pool {
    connections: PgPool,
    invalidation: Arc<Invalidation>,
}

/// The last time that a probe found a connection silent or read-only. Connections opened before
/// then may lead to a former primary, or keep its settings, so they are not reused.
#[derive(Debug)]
struct Invalidation {
    epoch: Instant,
    microseconds_since_epoch: AtomicU64,
}

impl Invalidation {
    fn is_stale(&self, opened_at: Instant) -> bool {
        opened_at < self.epoch + Duration::from_micros(self.microseconds_since_epoch.load(Relaxed))
    }

    /// Returns whether `connection` accepts writes.
    async fn probe_connection(&self, connection: &mut PgConnection) -> sqlx::Result<bool> {
        let is_read_only = sqlx::query_scalar::<_, bool>(READ_ONLY_QUERY).fetch_one(connection);
        let result = run_with_timeout(PROBE_TIMEOUT, is_read_only).await;
        let is_silent =
            matches!(&result, Err(sqlx::Error::Io(error)) if error.kind() == std::io::ErrorKind::TimedOut);
        if is_silent || matches!(result, Ok(true)) {
            self.microseconds_since_epoch.fetch_max(self.epoch.elapsed().as_micros() as u64, Relaxed);
        }
        result.map(|is_read_only| !is_read_only)
    }
}

impl Pool {
    pub(super) fn new(options: PgConnectOptions, max_connections: u32) -> Self {
        let invalidation =
            Arc::new(Invalidation { epoch: Instant::now(), microseconds_since_epoch: AtomicU64::new(0) });
        let shared = invalidation.clone();
        let connections = PgPoolOptions::new()
            .max_connections(max_connections)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(move |connection, metadata| {
                let invalidation = shared.clone();
                Box::pin(async move {
                    Ok(!invalidation.is_stale(Instant::now() - metadata.age)
                        && invalidation.probe_connection(connection).await.unwrap_or(false))
                })
            })
            .connect_lazy_with(options);
        Self { connections, invalidation }
    }

    async fn acquire(&self) -> sqlx::Result<Connection> {
        Ok(Connection::new(Handle::Pooled(self.connections.acquire().await?)))
    }

    pub(super) async fn begin(&self) -> sqlx::Result<Transaction> {
        self.begin_with("begin").await
    }

    pub(super) async fn begin_with(&self, statement: &'static str) -> sqlx::Result<Transaction> {
        self.acquire().await?.begin(statement).await
    }

    /// Opens a connection outside the pool. Its owner must check [`Self::is_stale`] before each reuse.
    pub(super) async fn open_dedicated(&self) -> sqlx::Result<Connection> {
        let options = self.connections.connect_options();
        let mut connection = run_with_timeout(ACQUIRE_TIMEOUT, options.connect()).await?;
        self.invalidation.probe_connection(&mut connection).await?;
        Ok(Connection::new(Handle::Dedicated(connection)))
    }

    /// Whether a connection whose opening began at `opened_at` must be replaced. A read-only one always must.
    pub(super) fn is_stale(&self, opened_at: Instant) -> bool {
        self.invalidation.is_stale(opened_at)
    }
}

impl<'c> Executor<'c> for &'c Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> ResultStream<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        stream_results(async move { self.acquire().await?.fetch_many(query).try_collect().await })
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        async move { self.acquire().await?.fetch_optional(query).await }.boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'c: 'e,
    {
        async move { self.acquire().await?.prepare_with(sql, parameters).await }.boxed()
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'c: 'e,
    {
        async move { self.acquire().await?.describe(sql).await }.boxed()
    }
}
