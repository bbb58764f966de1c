//! The queue of rows whose deadline has passed, with retry times and dead letters for those that fail.

use rctp_policy::state::{Key, Kind};
use rctp_wire::{id::ListingId, time::Timestamp};
use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::{Result, Store, parse_key, tables::get_key_lookup, ulid, uuid};

const DEADLINE_KINDS: [Kind; 5] =
    [Kind::Deal, Kind::Listing, Kind::QuoteRequest, Kind::Approval, Kind::Offer];
/// A dead letter's `due_at`. It is not null, since null means that a row has no deadline left.
const DEAD_LETTER_DUE_AT: i64 = i64::MAX;

pub(crate) struct DueRow {
    pub(crate) key: Key,
    /// The `due_at` column as it was read.
    due_at: i64,
    /// How many attempts in a row have failed.
    pub(crate) attempt_count: u32,
}

pub(crate) struct DeadlineFailure {
    pub(crate) row: DueRow,
    pub(crate) error: String,
    /// `None` makes the row a dead letter.
    pub(crate) retry_at: Option<Timestamp>,
}

impl Store {
    /// Makes a listing's live offers and pending asks due at once. Fails with a lock timeout if the
    /// listing stays locked, so that it does not occupy a pooled connection.
    pub(crate) async fn wake(&self, listing: ListingId) -> Result<()> {
        let mut tx = self.pool.begin_with("begin; set local lock_timeout = '250ms'").await?;
        let lock = sqlx::query("select from listings where listing = $1 for no key update");
        lock.bind(uuid(listing.0)).execute(&mut *tx).await?;
        for statement in [
            "update offers set due_at = 0 where listing = $1 and coalesce(due_at, 0) not in (0, $2)",
            "update approvals set due_at = 0 where listing = $1 and coalesce(due_at, 0) not in (0, $2)",
        ] {
            sqlx::query(statement).bind(uuid(listing.0)).bind(DEAD_LETTER_DUE_AT).execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// Rows that are due, up to `limit` of each kind, except those under `skipped_listings`.
    pub(crate) async fn list_due_rows(
        &self,
        now: Timestamp,
        limit: i64,
        skipped_listings: impl IntoIterator<Item = &ListingId>,
    ) -> Result<Vec<DueRow>> {
        macro_rules! select_due {
            ($kind:literal, $id:literal, $table:literal) => {
                concat!(
                    "(select '",
                    $kind,
                    "' as kind, listing, ",
                    $id,
                    " as id, due_at from ",
                    $table,
                    " where due_at <= $1 and listing <> all($3) order by due_at limit $2)"
                )
            };
        }
        #[rustfmt::skip]
        let query = concat!(
            "select due.*, coalesce((select attempts from deadline_failures
                 where kind = due.kind and listing = due.listing and id = due.id and retry_at = due.due_at), 0) from (",
            select_due!("deal", "id", "deals"),
            " union all ", select_due!("listing", "$4", "listings"),
            " union all ", select_due!("quote_request", "$4", "requests"),
            " union all ", select_due!("approval", "id", "approvals"),
            " union all ", select_due!("offer", "id", "offers"),
            ") as due"
        );
        let skipped_listings: Vec<_> = skipped_listings.into_iter().map(|listing| uuid(listing.0)).collect();
        let query =
            sqlx::query_as(query).bind(now.unix()).bind(limit).bind(skipped_listings).bind(Uuid::nil());
        Ok(query.fetch_all(&self.pool).await?.into_iter().filter_map(parse_due_row).collect())
    }

    /// Records each failure, and moves its row's `due_at` to `retry_at`. A row that is locked, or
    /// whose `due_at` has changed since it was read, is skipped. Returns the keys of the others.
    pub(crate) async fn reschedule_deadlines(&self, failures: &[DeadlineFailure]) -> Result<Vec<Key>> {
        let mut rescheduled_keys = Vec::new();
        for kind in DEADLINE_KINDS {
            let failures: Vec<_> = failures.iter().filter(|failure| failure.row.key.kind == kind).collect();
            if failures.is_empty() {
                continue;
            }
            let (table, condition) = get_key_lookup(kind);
            let statement = format!(
                "with locked as (
                     select key.* from unnest($2::uuid[], $3::uuid[], $4::bigint[], $5::integer[], $6::bigint[], $7::text[])
                         as key (listing, id, due_at, attempts, retry_at, error),
                     lateral (select from {table} r where {condition} and r.due_at = key.due_at
                         limit 1 for no key update skip locked) as found),
                 updated as (update {table} r set due_at = key.retry_at from locked key where r.listing = any($2) and {condition})
                 insert into deadline_failures (kind, listing, id, attempts, retry_at, error)
                 select $1, listing, id, attempts, retry_at, error from locked
                 on conflict (kind, listing, id) do update
                 set attempts = excluded.attempts, retry_at = excluded.retry_at, error = excluded.error
                 returning listing, id"
            );
            let get_retry_time =
                |failure: &&DeadlineFailure| failure.retry_at.map_or(DEAD_LETTER_DUE_AT, |time| time.unix());
            let rows = failures.iter().map(|failure| &failure.row);
            let ids: Vec<(Uuid, Uuid)> = sqlx::query_as(AssertSqlSafe(statement))
                .bind(<&str>::from(kind))
                .bind(rows.clone().map(|row| uuid(row.key.listing.0)).collect::<Vec<_>>())
                .bind(rows.clone().map(|row| uuid(row.key.id)).collect::<Vec<_>>())
                .bind(rows.clone().map(|row| row.due_at).collect::<Vec<_>>())
                .bind(rows.map(|row| row.attempt_count.cast_signed()).collect::<Vec<_>>())
                .bind(failures.iter().map(get_retry_time).collect::<Vec<_>>())
                .bind(failures.iter().map(|failure| failure.error.replace('\0', "")).collect::<Vec<_>>())
                .fetch_all(&self.pool)
                .await?;
            let to_key = |(listing, id): (Uuid, Uuid)| Key {
                kind,
                listing: ListingId(ulid(listing)),
                id: id.as_u128(),
            };
            rescheduled_keys.extend(ids.into_iter().map(to_key));
        }
        Ok(rescheduled_keys)
    }

    /// Up to `limit` dead letters after the cursor `after`, each with its own cursor.
    pub(crate) async fn list_dead_deadlines(
        &self,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, DeadlineFailure)>> {
        let query = sqlx::query_as(
            "select number, kind, listing, id, attempts, error from deadline_failures
             where is_dead and number > $1 order by number limit $2",
        );
        let rows: Vec<(i64, String, Uuid, Uuid, i32, String)> =
            query.bind(after).bind(limit).fetch_all(&self.pool).await?;
        let parse_failure = |(number, kind, listing, id, attempt_count, error)| {
            let row = parse_due_row((kind, listing, id, DEAD_LETTER_DUE_AT, attempt_count))?;
            Some((number, DeadlineFailure { row, error, retry_at: None }))
        };
        Ok(rows.into_iter().filter_map(parse_failure).collect())
    }

    /// Deletes the failures of rows that have since been written or deleted.
    pub(crate) async fn delete_resolved_deadline_failures(&self) -> Result<()> {
        for kind in DEADLINE_KINDS {
            let (table, condition) = get_key_lookup(kind);
            // Comparing `retry_at` again keeps a record that another replica has just rescheduled.
            let statement = format!(
                "with resolved as materialized (select number, retry_at from deadline_failures key
                     where kind = $1 and retry_at is distinct from (select due_at from {table} r where {condition}))
                 delete from deadline_failures failure using resolved
                 where failure.number = resolved.number and failure.retry_at = resolved.retry_at"
            );
            sqlx::query(AssertSqlSafe(statement)).bind(<&str>::from(kind)).execute(&self.pool).await?;
        }
        Ok(())
    }
}

fn parse_due_row(
    (kind, listing, id, due_at, attempt_count): (String, Uuid, Uuid, i64, i32),
) -> Option<DueRow> {
    let key = parse_key((kind, listing, Some(id)))?;
    Some(DueRow { key, due_at, attempt_count: attempt_count.cast_unsigned() })
}
