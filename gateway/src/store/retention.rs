//! Deleting rows whose retention period has ended.

use rctp_wire::time::{DAY, Timestamp};

use super::{Result, Store};

/// How long events stay in a feed.
const FEED_RETENTION: i64 = 30 * DAY;
/// A delivery is also kept for as long as its deal is live.
const CONTENT_RETENTION: i64 = 30 * DAY;
const AUDIT_RETENTION: i64 = 400 * DAY;
pub(crate) const OBSERVED_DAYS: i64 = 30;
/// The most rows that one statement deletes.
const BATCH_SIZE: u32 = 5000;

/// Deletes up to `$2` rows of a table that meet a condition. It skips rows that a decision is writing.
macro_rules! delete {
    ($table:literal, $condition:literal) => {
        concat!(
            "delete from ",
            $table,
            " where ctid = any(array(select ctid from ",
            $table,
            " r where ",
            $condition,
            " limit $2 for update skip locked))"
        )
    };
}

/// A key whose request had an effect loses its stored response, and any other key is deleted.
const EXPIRE_IDEMPOTENCY_KEYS: &str = r#"merge into idempotency_keys k
    using (select id from idempotency_keys where due_at <= $1 limit $2 for update skip locked) as due on k.id = due.id
    when matched and strpos(k.state, '"is_temporary":true') > 0 then delete
    when matched then update set due_at = null, state = (state::jsonb || '{"answer": null}')::text"#;

const DELETE_NOTICES: &str = "delete from notices where id = any(array(
    select id from notices where id < rpad(lpad(to_hex($1 * 1000), 12, '0'), 32, '0')::uuid order by id limit $2))";

impl Store {
    /// Deletes one batch of expired rows from each table. Returns whether more may be left.
    pub(crate) async fn tidy(&self, now: Timestamp, real_time: Timestamp) -> Result<bool> {
        let delete_contents = delete!(
            "contents",
            "at <= $1 and not (select is_live from deals where listing = r.listing and id = r.deal)"
        );
        let mut has_more = false;
        for (statement, cutoff, limit) in [
            (EXPIRE_IDEMPOTENCY_KEYS, now, BATCH_SIZE),
            (delete!("approvals", "delete_at <= $1"), now, BATCH_SIZE),
            (delete!("offers", "delete_at <= $1"), now, BATCH_SIZE),
            (delete!("questions", "delete_at <= $1"), now, BATCH_SIZE),
            (delete!("standings", "delete_at <= $1"), now, BATCH_SIZE),
            // A live offer needs its bidder, and may be overdue after an outage, or be a dead letter.
            (
                delete!(
                    "bidders",
                    "delete_at <= $1 and listing not in (
                         select listing from offers where due_at <= $1 or due_at = 9223372036854775807)"
                ),
                now,
                BATCH_SIZE,
            ),
            (delete_contents, now + -CONTENT_RETENTION, 100),
            (delete!("feed_runs", "at <= $1"), real_time + -FEED_RETENTION, BATCH_SIZE),
            (DELETE_NOTICES, real_time + -FEED_RETENTION, BATCH_SIZE),
            (delete!("seller_sessions", "expires_at <= $1"), real_time, BATCH_SIZE),
            (delete!("authorization_codes", "expires_at <= $1"), real_time, BATCH_SIZE),
            (delete!("audit", "at <= $1"), real_time + -AUDIT_RETENTION, BATCH_SIZE),
            (delete!("observations", "day <= $1 / 86400"), real_time + -OBSERVED_DAYS * DAY, BATCH_SIZE),
        ] {
            let query = sqlx::query(statement).bind(cutoff.unix()).bind(i64::from(limit));
            has_more |= query.execute(&self.pool).await?.rows_affected() == u64::from(limit);
        }
        Ok(has_more)
    }
}
