//! Reading feeds.

use std::collections::HashMap;

use rctp_wire::{id::GrantId, profile::ProfileUrl, time::Timestamp};
use uuid::Uuid;

use super::{Result, Store, outbox::RUN, ulid, uuid};

/// An event's id is its feed's id with its number in these low bits.
const NUMBER_BITS: u128 = (1 << 48) - 1;

pub(crate) struct FeedEvent {
    pub(crate) id: Uuid,
    pub(crate) number: i64,
    /// The real time at which it joined the feed.
    pub(crate) at: Timestamp,
    pub(crate) body: String,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Feed {
    pub(crate) id: Uuid,
    pub(crate) profile: String,
    /// The number of the last event that was moved to a webhook queue, or needed none.
    pub(crate) delivered: i64,
    pub(crate) last: i64,
}

/// The first `limit` events of `feed` whose number is over `after`.
pub(crate) struct EventRange {
    pub(crate) feed: Uuid,
    pub(crate) after: i64,
    pub(crate) limit: i64,
}

#[derive(Default)]
pub(crate) struct EventPage {
    pub(crate) events: Vec<FeedEvent>,
    /// The last number in the range. Its event is missing from `events` if its notice has expired.
    pub(crate) last_number: Option<i64>,
}

/// An event without its body. `grant` is nil if it has none.
struct EventReference {
    number: i64,
    at: Timestamp,
    notice: Uuid,
    grant: Uuid,
}

impl Store {
    /// The number of one of this profile's events.
    pub(crate) fn event_number(&self, profile: &ProfileUrl, id: Uuid) -> Option<i64> {
        let number = (id.as_u128() & NUMBER_BITS) as i64;
        (build_event_id(self.feed_id(profile), number) == id).then_some(number)
    }

    pub(crate) async fn load_event_page(
        &self,
        profile: &ProfileUrl,
        after: i64,
        limit: i64,
    ) -> Result<EventPage> {
        let range = EventRange { feed: self.feed_id(profile), after, limit };
        Ok(self.load_events(&[range]).await?.pop().unwrap_or_default())
    }

    /// Returns one page for each of `ranges`, in at most two round trips.
    pub(crate) async fn load_events(&self, ranges: &[EventRange]) -> Result<Vec<EventPage>> {
        let references = self.load_event_references(ranges).await?;
        let notice_ids: Vec<_> = references.iter().flatten().map(|reference| reference.notice).collect();
        let mut notices = HashMap::<Uuid, String>::new();
        if !notice_ids.is_empty() {
            let query =
                sqlx::query_as::<_, (Uuid, String)>("select id, body from notices where id = any($1)");
            notices.extend(query.bind(notice_ids).fetch_all(&self.pool).await?);
        }
        let build_page = |(range, references): (&EventRange, &Vec<EventReference>)| EventPage {
            events: references
                .iter()
                .filter_map(|reference| reference.build_event(range.feed, &notices))
                .collect(),
            last_number: references.last().map(|reference| reference.number),
        };
        Ok(ranges.iter().zip(&references).map(build_page).collect())
    }

    async fn load_event_references(&self, ranges: &[EventRange]) -> Result<Vec<Vec<EventReference>>> {
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        // Numbers have no gaps, but the first may have expired.
        let runs: Vec<(i64, i64, i64, Vec<u8>)> = sqlx::query_as(
            "select given.index - 1, runs.* from unnest($1::uuid[], $2::bigint[], $3::bigint[])
                 with ordinality as given (feed, after, count, index), lateral (
                 select last, at, events from feed_runs where feed = given.feed and last > given.after
                     and last < (select min(last) from feed_runs where feed = given.feed and last > given.after) + given.count + $4
                 order by last limit given.count) as runs
             order by 1, 2",
        )
        .bind(ranges.iter().map(|range| range.feed).collect::<Vec<_>>())
        .bind(ranges.iter().map(|range| range.after).collect::<Vec<_>>())
        .bind(ranges.iter().map(|range| range.limit).collect::<Vec<_>>())
        .bind(RUN as i64)
        .fetch_all(&self.pool)
        .await?;
        let mut pages: Vec<Vec<_>> = ranges.iter().map(|_| Vec::new()).collect();
        for (index, last, at, events) in runs {
            let Some((range, page)) = ranges.get(index as usize).zip(pages.get_mut(index as usize)) else {
                continue;
            };
            let events = events.as_chunks::<16>().0.as_chunks::<2>().0;
            let references = (last + 1 - events.len() as i64..).zip(events).map(|(number, ids)| {
                let [notice, grant] = ids.map(Uuid::from_bytes);
                EventReference { number, at: Timestamp::from_unix(at), notice, grant }
            });
            let remaining_count = range.limit as usize - page.len();
            page.extend(references.filter(|reference| reference.number > range.after).take(remaining_count));
        }
        Ok(pages)
    }

    /// The number of the last event that joined the feed of `profile` before `time`, or else 0.
    pub(crate) async fn find_event_number_before(
        &self,
        profile: &ProfileUrl,
        time: Timestamp,
    ) -> Result<i64> {
        let query = sqlx::query_scalar(
            "select last from feed_runs where feed = $1 and at < $2 order by last desc limit 1",
        );
        let number = query.bind(self.feed_id(profile)).bind(time.unix()).fetch_optional(&self.pool).await?;
        Ok(number.unwrap_or(0))
    }

    pub(crate) async fn find_feed(&self, profile: &ProfileUrl) -> Result<Option<Feed>> {
        let query = sqlx::query_as("select id, profile, delivered, last from feeds where id = $1");
        Ok(query.bind(self.feed_id(profile)).fetch_optional(&self.pool).await?)
    }

    /// Feeds with events that are not yet in a webhook queue, least recently queued first.
    pub(crate) async fn list_unqueued_feeds(&self, limit: i64) -> Result<Vec<Feed>> {
        let query = sqlx::query_as(
            "select id, profile, delivered, last from feeds where is_due order by run_at limit $1",
        );
        Ok(query.bind(limit).fetch_all(&self.pool).await?)
    }

    pub(super) fn feed_id(&self, profile: &ProfileUrl) -> Uuid {
        uuid(self.keys.hash("feed", &[profile.as_str().as_bytes()]).short())
    }
}

impl EventReference {
    fn build_event(&self, feed: Uuid, notices: &HashMap<Uuid, String>) -> Option<FeedEvent> {
        let id = build_event_id(feed, self.number);
        let members = notices.get(&self.notice)?.strip_prefix('{')?;
        // Neither id needs escaping.
        let grant = match self.grant.is_nil() {
            true => String::new(),
            false => format!(r#""grant_id":"{}","#, GrantId(ulid(self.grant))),
        };
        Some(FeedEvent {
            id,
            number: self.number,
            at: self.at,
            body: format!(r#"{{"id":"{id}",{grant}{members}"#),
        })
    }
}

pub(crate) fn build_event_id(feed: Uuid, number: i64) -> Uuid {
    uuid::Builder::from_custom_bytes((feed.as_u128() & !NUMBER_BITS | number as u128).to_be_bytes())
        .into_uuid()
}
