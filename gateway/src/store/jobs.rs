//! The queue of jobs that follow a commit.

use std::time::Duration;

use rctp_wire::time::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Result, Store};

/// A job that this replica has leased.
#[derive(sqlx::FromRow)]
pub(crate) struct ClaimedJob {
    pub(crate) id: i64,
    /// A `Job` as JSON, which may be unreadable.
    pub(crate) job: String,
    pub(crate) subject: Option<String>,
    pub(crate) is_wake: bool,
    pub(crate) is_dead: bool,
    pub(crate) failure_count: i32,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct DeadJob {
    pub(crate) id: i64,
    /// The stored text, cut to 1,000 characters.
    job: String,
    /// The id of the deal or listing that the job is about.
    subject: Option<String>,
    failure_count: i32,
    last_error: Option<String>,
    next_attempt_at: Timestamp,
}

impl Store {
    /// Leases due jobs that are first in their subject's order: up to `wake_limit` wake jobs, and
    /// `upstream_limit` others.
    pub(crate) async fn claim_jobs(
        &self,
        wake_limit: usize,
        upstream_limit: usize,
        lease: Duration,
    ) -> Result<Vec<ClaimedJob>> {
        let query = sqlx::query_as(
            "update jobs set run_at = now() + $3 * interval '1s' where id = any(array(
                 select due.id from (values (true, $1::bigint), (false, $2::bigint)) as class (is_wake, capacity), lateral (
                     select id from jobs j where j.is_wake = class.is_wake and run_at <= now()
                         and id <= coalesce((select min(id) from jobs where subject = j.subject and not is_dead), id)
                     order by run_at limit class.capacity for update skip locked) as due))
             returning id, job, subject, is_wake, is_dead, attempts as failure_count",
        );
        let query = query.bind(wake_limit as i64).bind(upstream_limit as i64).bind(lease.as_secs_f64());
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Makes job `id` due after `delay`, without counting a failure.
    pub(crate) async fn postpone_job(&self, id: i64, delay: Duration) -> Result<()> {
        let query = sqlx::query("update jobs set run_at = now() + $2 * interval '1s' where id = $1");
        query.bind(id).bind(delay.as_secs_f64()).execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn record_job_failure(
        &self,
        id: i64,
        error: &str,
        is_dead: bool,
        delay: Duration,
    ) -> Result<()> {
        let query = sqlx::query(
            "update jobs set attempts = attempts + 1, last_error = left($2, 500), is_dead = $3, run_at = now() + $4 * interval '1s'
             where id = $1",
        );
        // Postgres text cannot contain NUL.
        let query = query.bind(id).bind(error.replace('\0', "\\0")).bind(is_dead).bind(delay.as_secs_f64());
        query.execute(&self.pool).await?;
        Ok(())
    }

    pub(crate) async fn finish_job(&self, id: i64) -> Result<()> {
        sqlx::query("delete from jobs where id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }

    /// Oldest first.
    pub(crate) async fn list_dead_jobs(&self, after_id: i64, limit: i64) -> Result<Vec<DeadJob>> {
        let query = sqlx::query_as(
            "select id, left(job, 1000), subject, attempts, last_error, extract(epoch from run_at)::bigint
             from jobs where is_dead and id > $1 order by id limit $2",
        );
        let rows = query.bind(after_id).bind(limit).fetch_all(&self.pool).await?;
        let parse_row = |(id, job, subject, failure_count, last_error, run_at)| DeadJob {
            id,
            job,
            subject,
            failure_count,
            last_error,
            next_attempt_at: Timestamp::from_unix(run_at),
        };
        Ok(rows.into_iter().map(parse_row).collect())
    }

    /// Makes dead-letter job `id` due. It keeps its failure count, so one more failure makes it a dead letter again.
    /// Returns whether it exists.
    pub(crate) async fn retry_dead_job(&self, id: i64) -> Result<bool> {
        let query = sqlx::query("update jobs set is_dead = false, run_at = now() where id = $1 and is_dead");
        Ok(query.bind(id).execute(&self.pool).await?.rows_affected() == 1)
    }

    /// Returns whether dead-letter job `id` existed.
    pub(crate) async fn delete_dead_job(&self, id: i64) -> Result<bool> {
        let query = sqlx::query("delete from jobs where id = $1 and is_dead");
        Ok(query.bind(id).execute(&self.pool).await?.rows_affected() == 1)
    }
}
