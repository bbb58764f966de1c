//! Locking, loading and writing the rows that decisions are made of.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use rctp_policy::{
    Job,
    state::{AnyRow, Key, Kind, Secret, State},
};
use rctp_wire::{id::RecordId, reputation::Milestone, time::Timestamp};
use sqlx::{Row, postgres::PgRow};

use super::{
    Assertion, Connection, Content, Error, QueuedNotice, Result, Store,
    connection::Transaction,
    format_row_id, json,
    tables::{LockMode, Statement, Written},
    uuid,
};
use crate::keys::Keys;

pub(crate) struct SignedEntry {
    pub(crate) record: RecordId,
    pub(crate) seq: u32,
    pub(crate) jws: String,
}

/// What comes with a call, and is stored if the call takes effect.
pub(crate) enum Attachment {
    Assertion(Assertion),
    Content(Content),
}

/// What a batch has decided so far.
#[derive(Default)]
pub(crate) struct Writes<'a> {
    /// The rows of the batch's [`State`] that have changed.
    pub(crate) rows: BTreeSet<Key>,
    /// When each of those may be deleted, if it ever may.
    pub(crate) deletion_times: std::collections::BTreeMap<Key, Option<Timestamp>>,
    pub(crate) entries: Vec<SignedEntry>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) notices: Vec<QueuedNotice>,
    pub(crate) milestones: Vec<Milestone>,
    pub(crate) attachments: Vec<&'a Attachment>,
}

/// A connection that one task keeps to itself, which spares it the pool's round trips. While it is
/// in use it is taken out, so that work which fails or is dropped closes it.
#[derive(Default)]
pub(crate) struct Line {
    connection: Option<Connection>,
    opened_at: Option<Instant>,
}

/// Why a batch cannot use a row. It affects only the calls that need that row.
pub(crate) enum RowError {
    /// Another transaction holds the lock with this key.
    Locked(Key),
    Unreadable(Error),
}

/// One transaction, and the rows that it has loaded.
pub(crate) struct Batch<'a> {
    transaction: Transaction,
    line: &'a mut Line,
    keys: &'a Keys,
    lock_mode: LockMode,
    pub(crate) state: State,
    /// The rows that the database has.
    found: BTreeSet<Key>,
    /// Those of the rows that span listings which are locked.
    locked: BTreeSet<Key>,
    /// Locks that another transaction held. No row under one is loaded.
    contended_locks: BTreeSet<Key>,
    /// Rows that failed to decode, with the error. They stay out of `state`, so none is taken for absent.
    unreadable_rows: BTreeMap<Key, String>,
}

impl Store {
    /// Begins a batch that waits for locks.
    pub(crate) async fn begin<'a>(&'a self, line: &'a mut Line) -> Result<Batch<'a>> {
        self.begin_batch(line, "begin", LockMode::Wait).await
    }

    /// Begins a batch that skips the locks which other transactions hold: see [`Batch::find_row_error`].
    /// A wait that cannot be skipped, as for a unique key or a table, fails with a lock timeout.
    pub(crate) async fn begin_nonblocking<'a>(&'a self, line: &'a mut Line) -> Result<Batch<'a>> {
        self.begin_batch(line, "begin; set local lock_timeout = '50ms'", LockMode::Skip).await
    }

    async fn begin_batch<'a>(
        &'a self,
        line: &'a mut Line,
        statement: &'static str,
        lock_mode: LockMode,
    ) -> Result<Batch<'a>> {
        let begin = |connection: Connection| async move { Ok(connection.begin(statement).await?) };
        Ok(Batch {
            transaction: self.run_on_line(line, begin).await?,
            line,
            keys: &self.keys,
            lock_mode,
            state: State::default(),
            found: BTreeSet::new(),
            locked: BTreeSet::new(),
            contended_locks: BTreeSet::new(),
            unreadable_rows: BTreeMap::new(),
        })
    }

    /// The rows as they all were at one moment. It neither locks nor waits.
    pub(crate) async fn load(&self, line: &mut Line, wanted: BTreeSet<Key>) -> Result<State> {
        let (keys, mut state) = (&Vec::from_iter(wanted), State::default());
        if !keys.is_empty() {
            let fetch_rows = |mut connection: Connection| async move {
                let rows = Statement::load(keys, LockMode::None)?.finish().fetch_all(&mut connection).await?;
                Ok((connection, rows))
            };
            let (connection, rows) = self.run_on_line(line, fetch_rows).await?;
            line.connection = Some(connection);
            for (key, row) in keys.iter().zip(align_rows(&rows, keys.len())?) {
                state.set(*key, row.map(|row| decode_row(row, key, self.keys.as_ref())).transpose()?);
            }
        }
        Ok(state)
    }

    /// The connection may have died while it was idle, so `operation`, which must have no effect, is repeated on a new one.
    async fn run_on_line<T, Operation: Future<Output = Result<T>>>(
        &self,
        line: &mut Line,
        operation: impl Fn(Connection) -> Operation,
    ) -> Result<T> {
        if let Some(connection) = line.connection.take()
            && line.opened_at.is_some_and(|opened_at| !self.pool.is_stale(opened_at))
            && let Ok(result) = operation(connection).await
        {
            return Ok(result);
        }
        line.opened_at = Some(Instant::now());
        operation(self.pool.open_dedicated().await?).await
    }
}

/// The key of the lock that guards a row: its listing's or request's, or its own if it spans listings.
fn get_lock_key(key: &Key) -> Key {
    if key.listing == Default::default() { *key } else { key.root() }
}

impl Batch<'_> {
    /// Loads the rows that are not loaded yet. Requests and listings are locked first and in a fixed order, so that
    /// the rows under them are read as the last holder left them.
    pub(crate) async fn load(&mut self, wanted: BTreeSet<Key>) -> Result<()> {
        let listings = wanted.iter().filter(|key| key.listing != Default::default());
        let listings = listings.map(|key| key.root()).collect();
        for (keys, lock_mode) in [(listings, self.lock_mode), (wanted, LockMode::None)] {
            let unloaded: Vec<_> = BTreeSet::into_iter(keys)
                .filter(|key| self.state.get(key).is_none() && self.find_row_error(key).is_none())
                .collect();
            self.fetch(&unloaded, lock_mode).await?;
        }
        Ok(())
    }

    /// Waits for one lock, up to the batch's `lock_timeout`. Call it before any other lock is taken.
    pub(crate) async fn wait_for_lock(&mut self, key: Key) -> Result<()> {
        if self.needs_lock(&key) {
            self.lock_spanning_rows(vec![key], LockMode::Wait).await
        } else {
            self.fetch(&[key], LockMode::Wait).await
        }
    }

    pub(crate) fn find_row_error(&self, key: &Key) -> Option<RowError> {
        match self.contended_locks.get(&get_lock_key(key)) {
            Some(lock) => Some(RowError::Locked(*lock)),
            None => {
                self.unreadable_rows.get(key).map(|error| RowError::Unreadable(Error::Row(error.clone())))
            }
        }
    }

    async fn fetch(&mut self, keys: &[Key], lock_mode: LockMode) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let rows = Statement::load(keys, lock_mode)?.finish().fetch_all(&mut *self.transaction).await?;
        for (key, row) in keys.iter().zip(align_rows(&rows, keys.len())?) {
            match row {
                None => self.state.set(*key, None),
                Some(row) if row.try_get::<Option<i16>, _>(1)?.is_none() => {
                    _ = self.contended_locks.insert(*key)
                }
                Some(row) => match decode_row(row, key, self.keys) {
                    Ok(row) => {
                        self.state.set(*key, Some(row));
                        self.found.insert(*key);
                    }
                    Err(error) => _ = self.unreadable_rows.insert(*key, error.to_string()),
                },
            }
        }
        Ok(())
    }

    /// A grant's asks, an item's listing and an operator's count of requests span listings. They are read freely, but a call that would
    /// change one must [`Self::lock`] it, and then be decided again.
    pub(crate) fn needs_lock(&self, key: &Key) -> bool {
        matches!(key.kind, Kind::Asks | Kind::Item | Kind::Standing)
            && key.listing == Default::default()
            && !self.locked.contains(key)
    }

    pub(crate) async fn lock(&mut self, keys: BTreeSet<Key>) -> Result<()> {
        self.lock_spanning_rows(Vec::from_iter(keys), self.lock_mode).await
    }

    /// By advisory lock, since there may be no row yet.
    async fn lock_spanning_rows(&mut self, mut keys: Vec<Key>, lock_mode: LockMode) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let query = sqlx::query_scalar(if lock_mode == LockMode::Skip {
            "select id from unnest($1::bigint[]) as id where not pg_try_advisory_xact_lock(id)"
        } else {
            "select id from unnest($1::bigint[]) as id where pg_advisory_xact_lock(id) is null"
        });
        let ids: Vec<_> = keys.iter().map(|key| key.id as i64).collect();
        let contended_ids: Vec<i64> = query.bind(ids).fetch_all(&mut *self.transaction).await?;
        self.contended_locks.extend(keys.extract_if(.., |key| contended_ids.contains(&(key.id as i64))));
        self.fetch(&keys, LockMode::None).await?;
        self.locked.extend(keys);
        Ok(())
    }

    /// Everything that the batch changed, in one round trip.
    pub(crate) async fn write(&mut self, writes: &Writes<'_>, real_time: Timestamp) -> Result<()> {
        let changed = writes
            .rows
            .iter()
            .filter_map(|key| Some(self.encode(key, self.state.get(key)?.as_ref()?, writes)));
        let (mut rows, mut statement) = (changed.collect::<Result<Vec<_>>>()?, Statement::default());
        statement.write_rows(&mut rows)?;
        if !writes.entries.is_empty() {
            let (entries, batch) = (writes.entries.iter(), super::log::queue(&mut statement, writes)?);
            let arrays = [
                statement.array(entries.clone().map(|entry| uuid(entry.record.listing.0)))?,
                statement.array(entries.clone().map(|entry| uuid(entry.record.own)))?,
                statement.array(entries.clone().map(|entry| entry.seq.cast_signed()))?,
                statement.array(entries.clone().map(|entry| entry.jws.as_str()))?,
                statement.array(entries.map(|_| batch))?,
                statement.array(0..writes.entries.len() as i32)?,
            ];
            statement.insert("entries", &arrays);
        }
        if !writes.jobs.is_empty() {
            let jobs = statement.array(writes.jobs.iter().map(json).collect::<Result<Vec<_>>>()?)?;
            statement.insert("jobs (job)", &[jobs]);
        }
        super::outbox::queue(&mut statement, &writes.notices, real_time)?;
        if !statement.is_empty() {
            statement.finish().execute(&mut *self.transaction).await?;
        }
        for attachment in &writes.attachments {
            match attachment {
                Attachment::Assertion(assertion) => assertion.insert(&mut self.transaction).await?,
                Attachment::Content(content) => content.insert(&mut self.transaction, self.keys).await?,
            }
        }
        Ok(())
    }

    fn encode(&self, key: &Key, row: &AnyRow, writes: &Writes<'_>) -> Result<Written> {
        let row = row.encode()?;
        let sealed = row
            .secret
            .map(|secret| secret.seal_with(|json| self.keys.seal(&place(key), json)))
            .transpose()?;
        Ok(Written {
            key: *key,
            is_new: !self.found.contains(key),
            format: row.format,
            state: row.json,
            sealed,
            delete_at: writes.deletion_times.get(key).copied().flatten(),
            index: row.index,
        })
    }

    pub(crate) async fn commit(self) -> Result<()> {
        self.end("commit").await
    }

    pub(crate) async fn roll_back(self) {
        let _ = self.end("rollback").await;
    }

    async fn end(self, statement: &'static str) -> Result<()> {
        self.line.connection = Some(self.transaction.end_transaction(statement).await?);
        Ok(())
    }
}

/// Puts each row of [`Statement::load`] at the index of its key.
fn align_rows(rows: &[PgRow], key_count: usize) -> Result<Vec<Option<&PgRow>>> {
    let mut aligned_rows = vec![None; key_count];
    for row in rows {
        let index = row.try_get::<i64, _>(0)? as usize;
        let out_of_range = || Error::Row(format!("a row has index {index}, but {key_count} were requested"));
        *aligned_rows.get_mut(index).ok_or_else(out_of_range)? = Some(row);
    }
    Ok(aligned_rows)
}

fn decode_row(row: &PgRow, key: &Key, keys: &Keys) -> Result<AnyRow> {
    let build_error = |cause: &str| Error::Row(format!("row {} is unreadable: {cause}", format_row_id(key)));
    let secret = row.try_get::<Option<&[u8]>, _>(3)?.map(|sealed| {
        keys.open(&place(key), sealed)
            .ok_or_else(|| build_error("its sealed part does not open with these keys"))
    });
    let format = row.try_get::<i16, _>(1)?.cast_unsigned();
    AnyRow::decode(key.kind, format, row.try_get(2)?, secret.transpose()?.map(Secret::unsealed))
        .map_err(|error| build_error(&error.to_string()))
}

/// Binds a sealed part to its row, so that it cannot be moved to another.
fn place(key: &Key) -> Vec<u8> {
    [<&str>::from(key.kind).as_bytes(), &key.listing.0.to_bytes(), &key.id.to_be_bytes()].concat()
}
