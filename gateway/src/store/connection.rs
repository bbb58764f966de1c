//! Connections on which every statement has a timeout. sqlx has no socket timeout, so a connection
//! that receives no bytes would otherwise block its task, and its slot in the pool, forever.

use std::{
    io,
    ops::{Deref, DerefMut},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, future::BoxFuture, stream};
use sqlx::{
    Describe, Either, Execute, Executor, PgConnection, Postgres, SqlStr,
    pool::PoolConnection,
    postgres::{PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};

/// Exceeds the session's `statement_timeout`, so that a responsive server reports its own error first.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(12);
/// For statements that do no work, such as `begin` and the pool's probe.
pub(super) const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) enum Handle {
    Pooled(PoolConnection<Postgres>),
    Dedicated(PgConnection),
}

/// An executor whose statements fail after its timeout. After a timeout, an I/O error or a
/// cancellation, every later statement fails at once, and the connection is closed on drop.
#[derive(Debug)]
pub(super) struct Connection {
    handle: Handle,
    monitor: StatementMonitor,
    is_in_transaction: bool,
}

#[derive(Debug)]
struct StatementMonitor {
    timeout: Duration,
    is_broken: bool,
}

/// Dropping it without a commit closes its connection, which rolls it back.
pub(super) struct Transaction(Connection);

pub(super) async fn run_with_timeout<T>(
    timeout: Duration,
    operation: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(timeout, operation).await.unwrap_or_else(|_| {
        let message = format!("Postgres did not respond within {timeout:?}");
        Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
    })
}

impl StatementMonitor {
    async fn run_statement<T>(&mut self, statement: BoxFuture<'_, sqlx::Result<T>>) -> sqlx::Result<T> {
        // The flag stays set if this future is dropped.
        if std::mem::replace(&mut self.is_broken, true) {
            let message = "an earlier statement on this connection did not complete";
            return Err(io::Error::new(io::ErrorKind::NotConnected, message).into());
        }
        let result = run_with_timeout(self.timeout, statement).await;
        self.is_broken = !matches!(result, Ok(_) | Err(sqlx::Error::Database(_)));
        result
    }
}

impl Connection {
    pub(super) fn new(handle: Handle) -> Self {
        let monitor = StatementMonitor { timeout: RESPONSE_TIMEOUT, is_broken: false };
        Self { handle, monitor, is_in_transaction: false }
    }

    pub(super) fn with_timeout(mut self, timeout: Duration) -> Self {
        self.monitor.timeout = timeout;
        self
    }

    pub(super) async fn begin(mut self, statement: &'static str) -> sqlx::Result<Transaction> {
        self.is_in_transaction = true;
        run_with_timeout(PROBE_TIMEOUT, (&mut self).execute(statement)).await?;
        Ok(Transaction(self))
    }

    fn run_statement<'e, T: Send + 'e>(
        &'e mut self,
        start: impl FnOnce(&'e mut PgConnection) -> BoxFuture<'e, sqlx::Result<T>>,
    ) -> BoxFuture<'e, sqlx::Result<T>> {
        let statement = start(match &mut self.handle {
            Handle::Pooled(connection) => connection,
            Handle::Dedicated(connection) => connection,
        });
        self.monitor.run_statement(statement).boxed()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Handle::Pooled(connection) = &mut self.handle else { return };
        if self.monitor.is_broken || self.is_in_transaction {
            connection.close_on_drop();
        } else {
            // The pool's own release pings the server with no timeout.
            tokio::spawn(tokio::time::timeout(PROBE_TIMEOUT, connection.return_to_pool()));
        }
    }
}

impl Transaction {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.end_transaction("commit").await.map(drop)
    }

    /// Runs `statement`, which is `commit` or `rollback`, and returns the connection for reuse.
    pub(super) async fn end_transaction(mut self, statement: &'static str) -> sqlx::Result<Connection> {
        (&mut self.0).execute(statement).await?;
        self.0.is_in_transaction = false;
        Ok(self.0)
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}

pub(super) type ResultStream<'e> = stream::BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>;

/// Streams a statement's results once all of them have arrived.
pub(super) fn stream_results<'e>(
    results: impl Future<Output = sqlx::Result<Vec<Either<PgQueryResult, PgRow>>>> + Send + 'e,
) -> ResultStream<'e> {
    results.map_ok(|results| stream::iter(results).map(Ok)).try_flatten_stream().boxed()
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> ResultStream<'e>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        stream_results(self.run_statement(|connection| connection.fetch_many(query).try_collect().boxed()))
    }

    fn fetch_all<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Vec<PgRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        self.run_statement(|connection| connection.fetch_all(query))
    }

    fn execute<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<PgQueryResult>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        self.run_statement(|connection| connection.execute(query))
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'c: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        self.run_statement(|connection| connection.fetch_optional(query))
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'c: 'e,
    {
        self.run_statement(|connection| connection.prepare_with(sql, parameters))
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'c: 'e,
    {
        self.run_statement(|connection| connection.describe(sql))
    }
}
