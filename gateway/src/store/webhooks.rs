//! The queues of undelivered webhooks. A statement that waits for several rows locks them in order of
//! `feed` and `subject`, so that no two deadlock.

use std::{collections::HashMap, time::Duration};

use rctp_wire::time::Timestamp;
use serde::Serialize;
use uuid::Uuid;

use super::{Result, Store, json};

/// Events to add to the queue of `feed` and `subject`.
#[derive(Serialize)]
pub(crate) struct NewQueue {
    pub(crate) feed: Uuid,
    pub(crate) subject: Uuid,
    pub(crate) host: String,
    pub(crate) is_deal: bool,
    pub(crate) numbers: Vec<i64>,
}

/// Moves the `delivered` column of `feed` to `next`, if it is still at `current`.
pub(crate) struct FeedCursor {
    pub(crate) feed: Uuid,
    pub(crate) current: i64,
    pub(crate) next: i64,
}

/// The queues that share one concurrency limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TrafficClass {
    pub(crate) host: String,
    pub(crate) index: i32,
}

pub(crate) struct ClaimLimits<'a> {
    pub(crate) total: usize,
    pub(crate) per_class: usize,
    /// This host's classes have `per_reserved_class` in place of `per_class`.
    pub(crate) reserved_host: &'a str,
    pub(crate) per_reserved_class: usize,
    /// The deliveries that already count against each class's limit.
    pub(crate) in_flight: &'a HashMap<TrafficClass, usize>,
}

/// A queue that this replica has leased.
#[derive(sqlx::FromRow)]
pub(crate) struct ClaimedQueue {
    id: i64,
    lease: Uuid,
    pub(crate) feed: Uuid,
    pub(crate) profile: String,
    /// The number of its first event.
    pub(crate) number: i64,
    pub(crate) host: String,
    pub(crate) class: i32,
    pub(crate) failure_count: i32,
    pub(crate) last_error: Option<String>,
    pub(crate) replayed_at: Option<i64>,
}

/// The state in which a leased queue is released.
pub(crate) struct QueueUpdate {
    pub(crate) id: i64,
    pub(crate) lease: Uuid,
    pub(crate) removed_number: Option<i64>,
    pub(crate) host: String,
    pub(crate) failure_count: i32,
    pub(crate) last_error: Option<String>,
    /// The time until its next attempt.
    pub(crate) delay: Duration,
}

impl ClaimedQueue {
    /// An update that only releases the lease.
    pub(crate) fn build_update(&self) -> QueueUpdate {
        QueueUpdate {
            id: self.id,
            lease: self.lease,
            removed_number: None,
            host: self.host.clone(),
            failure_count: self.failure_count,
            last_error: self.last_error.clone(),
            delay: Duration::ZERO,
        }
    }
}

/// Adds the `NewQueue`s in `$1`, with `$2` as `replayed_at`, for the feeds in the relation `included`.
/// A replay also ends a queue's backoff.
macro_rules! insert_queues {
    () => {
        "insert into webhook_queues as queue (feed, subject, profile, numbers, host, is_deal, replayed_at)
         select feed, subject, included.profile, numbers, host, is_deal, $2::bigint
         from json_to_recordset($1::json) as given (feed uuid, subject uuid, numbers bigint[], host text, is_deal boolean)
             join included on included.id = given.feed
         order by feed, subject
         on conflict (feed, subject) do update set
             numbers = array(select distinct unnest(queue.numbers || excluded.numbers) order by 1),
             is_deal = queue.is_deal or excluded.is_deal,
             replayed_at = coalesce(excluded.replayed_at, queue.replayed_at),
             run_at = case when excluded.replayed_at is not null and queue.lease is null then now() else queue.run_at end"
    };
}

impl Store {
    /// Advances `cursors` and adds `queues` atomically. A feed that another replica has advanced is skipped.
    pub(crate) async fn enqueue_webhooks(&self, cursors: &[FeedCursor], queues: &[NewQueue]) -> Result<()> {
        sqlx::query(concat!(
            "with included as (
                 update feeds set delivered = ($5::bigint[])[array_position($3::uuid[], id)], run_at = now()
                 where id = any(array(select id from feeds where id = any($3) order by id for no key update))
                     and delivered = ($4::bigint[])[array_position($3, id)]
                 returning id, profile) ",
            insert_queues!()
        ))
        .bind(json(&queues)?)
        .bind(None::<i64>)
        .bind(cursors.iter().map(|cursor| cursor.feed).collect::<Vec<_>>())
        .bind(cursors.iter().map(|cursor| cursor.current).collect::<Vec<_>>())
        .bind(cursors.iter().map(|cursor| cursor.next).collect::<Vec<_>>())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub(crate) async fn enqueue_replayed_webhooks(&self, queues: &[NewQueue], now: Timestamp) -> Result<()> {
        sqlx::query(concat!(
            "with included as (select id, profile from feeds where id = any($3)) ",
            insert_queues!()
        ))
        .bind(json(&queues)?)
        .bind(now.unix())
        .bind(queues.iter().map(|queue| queue.feed).collect::<Vec<_>>())
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Leases the queues that have been due longest in each class. `classes` skips through the index, so the
    /// cost depends on the number of classes, and not on their backlogs.
    pub(crate) async fn claim_webhook_queues(
        &self,
        limits: ClaimLimits<'_>,
        lease: Duration,
    ) -> Result<Vec<ClaimedQueue>> {
        let query = sqlx::query_as(
            "with recursive classes as (
                 (select host, class from webhook_queues order by host, class limit 1)
                 union all
                 select following.* from classes, lateral (
                     select host, class from webhook_queues where (host, class) > (classes.host, classes.class)
                     order by host, class limit 1) as following)
             update webhook_queues set lease = $1, run_at = now() + $2 * interval '1s' where id = any(array(
                 select due.id from classes, lateral (
                     select id from webhook_queues where host = classes.host and class = classes.class and run_at <= now()
                     order by run_at
                     limit greatest(0, case when classes.host = $5 then $6::bigint else $4::bigint end - coalesce((
                         select busy.count from unnest($7::text[], $8::integer[], $9::bigint[]) as busy (host, class, count)
                         where busy.host = classes.host and busy.class = classes.class), 0))
                     for update skip locked) as due
                 limit $3))
             returning id, lease, feed, profile, numbers[1] as number, host, class, failure_count, last_error, replayed_at",
        )
        .bind(Uuid::new_v4())
        .bind(lease.as_secs_f64())
        .bind(limits.total as i64)
        .bind(limits.per_class as i64)
        .bind(limits.reserved_host)
        .bind(limits.per_reserved_class as i64)
        .bind(limits.in_flight.keys().map(|class| class.host.as_str()).collect::<Vec<_>>())
        .bind(limits.in_flight.keys().map(|class| class.index).collect::<Vec<_>>())
        .bind(limits.in_flight.values().map(|count| *count as i64).collect::<Vec<_>>());
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Releases leased queues, and deletes those that become empty. An update whose lease was taken over is ignored.
    pub(crate) async fn update_webhook_queues(&self, updates: &[QueueUpdate]) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        sqlx::query(
            "with locked as materialized (
                 select id, lease, numbers from webhook_queues where id = any($1) order by feed, subject for update),
             changes as materialized (
                 select given.*, array_remove(locked.numbers, given.removed_number) as remaining
                 from unnest($1::bigint[], $2::uuid[], $3::bigint[], $4::text[], $5::integer[], $6::text[], $7::float8[])
                     as given (id, lease, removed_number, host, failure_count, last_error, delay)
                 join locked using (id, lease)),
             deleted as (delete from webhook_queues where id = any(array(select id from changes where remaining = '{}')))
             update webhook_queues queue set lease = null, (numbers, host, failure_count, last_error, run_at) = (
                 select remaining, host, failure_count, left(last_error, 500), now() + delay * interval '1s'
                 from changes where changes.id = queue.id)
             where id = any(array(select id from changes where remaining <> '{}'))",
        )
        .bind(updates.iter().map(|update| update.id).collect::<Vec<_>>())
        .bind(updates.iter().map(|update| update.lease).collect::<Vec<_>>())
        .bind(updates.iter().map(|update| update.removed_number).collect::<Vec<_>>())
        .bind(updates.iter().map(|update| update.host.as_str()).collect::<Vec<_>>())
        .bind(updates.iter().map(|update| update.failure_count).collect::<Vec<_>>())
        // Postgres text cannot contain NUL, and an error may quote an agent's profile.
        .bind(updates.iter().map(|update| Some(update.last_error.as_ref()?.replace('\0', "\\0"))).collect::<Vec<_>>())
        .bind(updates.iter().map(|update| update.delay.as_secs_f64()).collect::<Vec<_>>())
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
