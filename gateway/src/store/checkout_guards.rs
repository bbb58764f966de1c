//! Reads `checkout_guards` incrementally. Each row has the id of the transaction that last changed
//! it, so the rows that are new since a snapshot are those of the transactions it could not see.

use std::{
    io,
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{Connection, Pool, Result, Store, connection::run_with_timeout};

const PAGE_SIZE: usize = 10_000;
/// A database that exceeds this for one statement or one connection attempt counts as down.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct GuardChange {
    pub(crate) key: u128,
    pub(crate) is_session: bool,
    pub(crate) is_active: bool,
}

/// It has a dedicated connection, so that an exhausted pool is not mistaken for an outage.
pub(crate) struct GuardFeed {
    connection: Connection,
    opened_at: Instant,
    pool: Pool,
    /// The last snapshot's `xmax`: it saw no transaction with this id or a higher one.
    next_transaction: Option<i64>,
    /// The transactions below `xmax` that were still running in the last snapshot.
    running_transactions: Vec<i64>,
}

type GuardRow = (i64, Uuid, bool, bool);

impl Store {
    pub(crate) async fn open_guard_feed(&self) -> Result<GuardFeed> {
        let opened_at = Instant::now();
        let connection = run_with_timeout(QUERY_TIMEOUT, self.pool.open_dedicated()).await?;
        let feed = GuardFeed {
            connection: connection.with_timeout(QUERY_TIMEOUT),
            opened_at,
            pool: self.pool.clone(),
            next_transaction: None,
            running_transactions: Vec::new(),
        };
        feed.check_connection().map(|()| feed)
    }
}

impl GuardFeed {
    /// A standby or a former primary may lack recent guards, so the index keeps its last copy instead.
    fn check_connection(&self) -> Result<()> {
        if self.pool.is_stale(self.opened_at) {
            return Err(
                sqlx::Error::Io(io::Error::other("Postgres is read-only, or stopped responding")).into()
            );
        }
        Ok(())
    }

    /// Passes `apply` every row on the first call, and later only the rows that have changed.
    pub(crate) async fn read_changes(&mut self, mut apply: impl FnMut(&[GuardChange])) -> Result<()> {
        self.check_connection()?;
        let mut apply_rows = |rows: &[GuardRow]| {
            let convert = |&(_, key, is_session, is_active): &GuardRow| GuardChange {
                key: key.as_u128(),
                is_session,
                is_active,
            };
            apply(&rows.iter().map(convert).collect::<Vec<_>>());
        };
        let snapshot = sqlx::query_as(
            "select pg_snapshot_xmax(s)::text::bigint, array(select pg_snapshot_xip(s)::text::bigint) from pg_current_snapshot() s",
        );
        let (next_transaction, running_transactions): (i64, Vec<i64>) =
            snapshot.fetch_one(&mut self.connection).await?;

        self.running_transactions.retain(|id| !running_transactions.contains(id));
        if !self.running_transactions.is_empty() {
            let query = sqlx::query_as(
                "select changed_in, id, is_session, is_active from checkout_guards where changed_in = any($1)",
            );
            apply_rows(&query.bind(&self.running_transactions).fetch_all(&mut self.connection).await?);
        }
        // Rows restored from another cluster's dump can have any id, so the first read has no upper bound.
        let end = if self.next_transaction.is_some() { next_transaction } else { i64::MAX };
        let mut position = (self.next_transaction.unwrap_or(0), Uuid::nil());
        while self.next_transaction != Some(end) {
            let query = sqlx::query_as(
                "select changed_in, id, is_session, is_active from checkout_guards
                 where (changed_in, id) >= ($1, $2) and changed_in < $3 order by changed_in, id limit $4",
            );
            let query = query.bind(position.0).bind(position.1).bind(end).bind(PAGE_SIZE as i64);
            let rows: Vec<GuardRow> = query.fetch_all(&mut self.connection).await?;
            apply_rows(&rows);
            let Some((changed_in, id, ..)) = rows.get(PAGE_SIZE - 1) else { break };
            position = (*changed_in, *id);
        }
        self.next_transaction = Some(next_transaction);
        self.running_transactions = running_transactions;
        Ok(())
    }
}
