//! From the outbox to each profile's feed. A notice is stored once, and feeds only name it.

use std::collections::{BTreeMap, HashMap};

use rctp_policy::{Audience, row::Grant};
use rctp_wire::{
    id::{GrantId, Ulid},
    profile::ProfileUrl,
    time::Timestamp,
};
use uuid::Uuid;

use super::{Connection, Error, Result, Store, json, parse, parse_row, tables::Statement, ulid, uuid};

/// Outbox rows, each a batch's notices, that one transaction moves.
const BATCHES: i64 = 128;
/// The most events in one row of a feed, which a reader must load whole.
pub(super) const RUN: usize = 64;

pub(crate) struct QueuedNotice {
    pub(crate) to: Vec<Audience>,
    /// A `Change` without its `id` and `grant_id`, as JSON.
    pub(crate) body: String,
}

/// A batch's notices have ids that count up from its row's.
pub(super) fn queue(statement: &mut Statement, notices: &[QueuedNotice], at: Timestamp) -> Result<()> {
    if notices.is_empty() {
        return Ok(());
    }
    // The time is its first part, which is what old notices are found by.
    let first = u128::from(Ulid::from_parts(at.unix().cast_unsigned() * 1000, rand::random()));
    let ids = statement.array((first..).take(notices.len()).map(uuid))?;
    let bodies = statement.array(notices.iter().map(|notice| notice.body.as_str()))?;
    statement.insert("notices", &[ids, bodies]);
    let audiences = json(&notices.iter().map(|notice| &notice.to).collect::<Vec<_>>())?;
    let row = [statement.array([uuid(first)])?, statement.array([audiences])?];
    statement.insert("outbox (first_notice, audiences)", &row);
    Ok(())
}

/// Each profile's notices in order, with the grant under which it is told, or else nil.
type Letters<'a> = HashMap<&'a ProfileUrl, Vec<[Uuid; 2]>>;

impl Store {
    /// Moves some of the outbox into feeds, and says whether more is left. One writer at a time
    /// numbers events and commits them, so a reader never sees a number before a lower one.
    /// A profile that `only_polls` has nothing to be delivered.
    pub(crate) async fn fill_feeds(
        &self,
        now: Timestamp,
        real_time: Timestamp,
        only_polls: impl Fn(&ProfileUrl) -> bool,
    ) -> Result<bool> {
        let waiting = sqlx::query_scalar("select min(id) from outbox").fetch_one(&self.pool).await?;
        let Some::<i64>(_) = waiting else { return Ok(false) };
        // The second timeout releases the lock if this replica freezes while it holds it.
        let begin =
            "begin; set local lock_timeout = '250ms'; set local idle_in_transaction_session_timeout = '2s'";
        let mut tx = self.pool.begin_with(begin).await?;
        sqlx::query("select pg_advisory_xact_lock(0, 1)").execute(&mut *tx).await?;
        let mut batches: Vec<(i64, Uuid, String)> = sqlx::query_as(
            "delete from outbox where id = any(array(select id from outbox order by id limit $1))
             returning id, first_notice, audiences",
        )
        .bind(BATCHES)
        .fetch_all(&mut *tx)
        .await?;
        batches.sort_by_key(|(id, ..)| *id);
        let mut notices = Vec::new();
        for (_, first, audiences) in &batches {
            notices.extend((first.as_u128()..).map(uuid).zip(parse::<Vec<Vec<Audience>>>(audiences)?));
        }
        let grants = live_grants(&mut tx, &notices, now).await?;
        self.append(&mut tx, address(&notices, &grants), real_time, only_polls).await?;
        tx.commit().await?;
        Ok(batches.len() as i64 == BATCHES)
    }

    async fn append(
        &self,
        tx: &mut Connection,
        letters: Letters<'_>,
        at: Timestamp,
        only_polls: impl Fn(&ProfileUrl) -> bool,
    ) -> Result<()> {
        let letters: BTreeMap<_, _> = letters
            .into_iter()
            .map(|(profile, letters)| (self.feed_id(profile), (profile, letters)))
            .collect();
        let lasts: Vec<(Uuid, i64)> = sqlx::query_as(
            "insert into feeds (id, profile, last, delivered)
             select id, profile, added, case when only_polls then added else 0 end
             from unnest($1::uuid[], $2::text[], $3::bigint[], $4::boolean[]) as given (id, profile, added, only_polls)
             on conflict (id) do update set last = feeds.last + excluded.last,
                 delivered = case when excluded.delivered > 0 then feeds.last + excluded.last else feeds.delivered end
             returning id, last",
        )
        .bind(letters.keys().collect::<Vec<_>>())
        .bind(letters.values().map(|(profile, _)| profile.as_str()).collect::<Vec<_>>())
        .bind(letters.values().map(|(_, letters)| letters.len() as i64).collect::<Vec<_>>())
        .bind(letters.values().map(|(profile, _)| only_polls(profile)).collect::<Vec<_>>())
        .fetch_all(&mut *tx)
        .await?;

        let (mut feeds, mut numbers, mut runs) = (Vec::new(), Vec::new(), Vec::<Vec<u8>>::new());
        for (feed, last) in lasts {
            let (_, letters) = letters.get(&feed).ok_or_else(|| Error::Row("an unwanted feed".into()))?;
            let mut number = last - letters.len() as i64;
            for run in letters.chunks(RUN) {
                number += run.len() as i64;
                feeds.push(feed);
                numbers.push(number);
                runs.push(run.as_flattened().iter().flat_map(Uuid::as_bytes).copied().collect());
            }
        }
        let query = sqlx::query(
            "insert into feed_runs select unnest($1::uuid[]), unnest($2::bigint[]), $3, unnest($4::bytea[])",
        );
        query.bind(feeds).bind(numbers).bind(at.unix()).bind(runs).execute(tx).await?;
        Ok(())
    }
}

fn address<'a>(notices: &'a [(Uuid, Vec<Audience>)], grants: &'a [Grant]) -> Letters<'a> {
    let mut by_audience = HashMap::<Ulid, Vec<&Grant>>::new();
    for grant in grants {
        by_audience.entry(grant.id.0).or_default().push(grant);
        by_audience.entry(grant.seller.0).or_default().push(grant);
    }
    let mut letters = Letters::new();
    for (notice, audiences) in notices {
        for audience in audiences {
            let id = match audience {
                Audience::Profile(profile) => {
                    letters.entry(profile).or_default().push([*notice, Uuid::nil()]);
                    continue;
                }
                Audience::Grant(grant) => grant.0,
                Audience::Seller(seller) => seller.0,
            };
            for grant in by_audience.get(&id).into_iter().flatten() {
                letters.entry(&grant.profile).or_default().push([*notice, uuid(grant.id.0)]);
            }
        }
    }
    letters
}

async fn live_grants(
    tx: &mut Connection,
    notices: &[(Uuid, Vec<Audience>)],
    now: Timestamp,
) -> Result<Vec<Grant>> {
    let (mut grants, mut sellers) = (Vec::new(), Vec::new());
    for audience in notices.iter().flat_map(|(_, audiences)| audiences) {
        match audience {
            Audience::Grant(grant) => grants.push(uuid(grant.0)),
            Audience::Seller(seller) => sellers.push(uuid(seller.0)),
            Audience::Profile(_) => {}
        }
    }
    let query = "select id, format, state from grants where id = any($1) and is_current
        union select id, format, state from grants where seller = any($2) and is_current";
    let rows: Vec<(Uuid, i16, String)> =
        sqlx::query_as(query).bind(grants).bind(sellers).fetch_all(tx).await?;
    // An unreadable grant may have been revoked, so its agent gets no events. It must not stop every other feed.
    let grants = rows.into_iter().filter_map(|(id, format, state)| {
        let grant_id = GrantId(ulid(id));
        parse_row::<Grant>(&(format, state))
            .inspect_err(|error| tracing::error!(%grant_id, %error, "a grant is unreadable, so its agent misses events"))
            .ok()
    });
    Ok(grants.filter(|grant| grant.check(now).is_ok()).collect())
}
