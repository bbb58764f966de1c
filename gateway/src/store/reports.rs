//! What the marketplace's staff read: the audit, observe mode's counts, and the backlog.

use std::collections::BTreeMap;

use rctp_wire::{id::SellerId, profile::ProfileUrl, request::Values, time::Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Result, Store, json, parse};

/// Calls by operator and reason.
pub(crate) type Counts = BTreeMap<(String, &'static str), i64>;

#[derive(Serialize, JsonSchema)]
pub(crate) struct AuditEntry {
    pub(crate) id: i64,
    at: Timestamp,
    /// The name of the token that made the call.
    token: String,
    operation: String,
    /// What it was about. An account is named only by its `seller_id`.
    details: Values,
    /// Null if the gateway stopped before it answered, so that the call may have had its effect.
    status: Option<i16>,
}

impl Store {
    pub(crate) async fn begin_audit(
        &self,
        at: Timestamp,
        token: &str,
        operation: &str,
        details: &Values,
    ) -> Result<i64> {
        let query =
            "insert into audit (at, token, operation, details) values ($1, $2, $3, $4::json) returning id";
        Ok(sqlx::query_scalar(query)
            .bind(at.unix())
            .bind(token)
            .bind(operation)
            .bind(json(details)?)
            .fetch_one(&self.pool)
            .await?)
    }

    pub(crate) async fn finish_audit(
        &self,
        id: i64,
        status: u16,
        seller: Option<SellerId>,
        mut details: Values,
    ) -> Result<()> {
        details.extend(seller.map(|seller| ("seller_id".into(), seller.to_string().into())));
        let query = sqlx::query("update audit set status = $2, details = $3::json where id = $1");
        query.bind(id).bind(status.cast_signed()).bind(json(&details)?).execute(&self.pool).await?;
        Ok(())
    }

    /// Newest first.
    pub(crate) async fn audit(&self, before: i64, limit: i64) -> Result<Vec<AuditEntry>> {
        let query = "select id, at, token, operation, details::text, status from audit where id < $1 order by id desc limit $2";
        let rows: Vec<(_, _, _, _, String, _)> =
            sqlx::query_as(query).bind(before).bind(limit).fetch_all(&self.pool).await?;
        let entry = |(id, at, token, operation, details, status): (_, _, _, _, String, _)| {
            Ok(AuditEntry {
                id,
                at: Timestamp::from_unix(at),
                token,
                operation,
                details: parse(&details)?,
                status,
            })
        };
        rows.into_iter().map(entry).collect()
    }

    pub(crate) async fn add_observations(&self, day: i64, counts: &Counts) -> Result<()> {
        sqlx::query(
            "insert into observations select $1, * from unnest($2::text[], $3::text[], $4::bigint[])
             on conflict (day, operator, reason) do update set calls = observations.calls + excluded.calls",
        )
        .bind(day)
        .bind(counts.keys().map(|(operator, _)| operator.as_str()).collect::<Vec<_>>())
        .bind(counts.keys().map(|(_, reason)| *reason).collect::<Vec<_>>())
        .bind(counts.values().collect::<Vec<_>>())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Operator, reason and calls.
    pub(crate) async fn observations(&self, from_day: i64) -> Result<Vec<(String, String, i64)>> {
        let query =
            "select operator, reason, sum(calls)::bigint from observations where day >= $1 group by 1, 2";
        Ok(sqlx::query_as(query).bind(from_day).fetch_all(&self.pool).await?)
    }

    /// Work that is due and not done, by kind.
    pub(crate) async fn backlog(
        &self,
        now: Timestamp,
        marketplace: &ProfileUrl,
    ) -> Result<[(&'static str, i64); 8]> {
        let (log, outbox, jobs, dead_jobs, deadlines, webhooks, disputes, dead_deadlines) = sqlx::query_as(
            "select (select count(*) from (select from log_queue order by id limit 10000) r),
                 (select count(*) from (select from outbox order by id limit 10000) r),
                 (select count(*) from (select from jobs where not is_dead and (run_at <= now() or attempts > 0) limit 10000) r),
                 (select count(*) from (select from jobs where is_dead limit 10000) r),
                 (select count(*) from (select from deals where due_at <= $1 union all select from listings where due_at <= $1
                     union all select from requests where due_at <= $1
                     union all select from approvals where due_at <= $1 union all select from offers where due_at <= $1 limit 10000) r),
                 least(10000, coalesce((select last - delivered from feeds where id = $2), 0) + (select coalesce(sum(cardinality(numbers)), 0)
                     from (select numbers from webhook_queues where feed = $2 limit 10000) r)),
                 (select count(*) from (select from deals where is_disputed limit 10000) r),
                 (select count(*) from (select from deadline_failures where is_dead limit 10000) r)",
        )
        .bind(now.unix())
        .bind(self.feed_id(marketplace))
        .fetch_one(&self.pool)
        .await?;
        Ok([
            ("log", log),
            ("outbox", outbox),
            ("jobs", jobs),
            ("dead_jobs", dead_jobs),
            ("deadlines", deadlines),
            ("marketplace_webhooks", webhooks),
            ("disputes", disputes),
            ("dead_deadlines", dead_deadlines),
        ])
    }
}
