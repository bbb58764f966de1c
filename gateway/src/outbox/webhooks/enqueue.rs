//! Sorting a feed's events into webhook queues, when they are new and when they are replayed.

use std::collections::BTreeMap;

use rctp_wire::{
    decision::{Reason, Refusal},
    id::{ApprovalId, DealId, ListingId, NegotiationId, QuestionId, RequestId, SellerId, Ulid},
    noun::Pagination,
    profile::ProfileUrl,
};
use serde::Deserialize;
use url::Url;

use crate::{
    Gateway,
    clock::real_time,
    store::{self, EventRange, FeedCursor, FeedEvent, NewQueue},
};

/// One round reads this many feeds, which share `MAX_EVENTS_PER_ROUND` equally.
const MAX_FEEDS_PER_ROUND: i64 = 128;
const MAX_EVENTS_PER_ROUND: i64 = 1024;
const MAX_EVENTS_PER_REPLAY: i64 = 1000;

/// The members of an event that identify its subject.
#[derive(Default, Deserialize)]
struct EventNouns {
    deal: Option<Noun<DealId>>,
    offer: Option<OfferNoun>,
    approval: Option<Noun<ApprovalId>>,
    question: Option<Noun<QuestionId>>,
    request: Option<Noun<RequestId>>,
    listing: Option<Noun<ListingId>>,
    passkey: Option<PasskeyNoun>,
}

#[derive(Deserialize)]
struct Noun<Id> {
    id: Id,
}

#[derive(Deserialize)]
struct OfferNoun {
    negotiation_id: NegotiationId,
}

#[derive(Deserialize)]
struct PasskeyNoun {
    seller_id: SellerId,
}

impl EventNouns {
    /// A deal has the same subject as its negotiation's offers. Events with no known noun share one subject.
    fn get_subject(&self) -> Ulid {
        let candidates = [
            self.deal.as_ref().map(|deal| deal.id.own),
            self.offer.as_ref().map(|offer| offer.negotiation_id.own),
            self.approval.as_ref().map(|approval| approval.id.own),
            self.question.as_ref().map(|question| question.id.own),
            self.request.as_ref().map(|request| request.id.0),
            self.listing.as_ref().map(|listing| listing.id.0),
            self.passkey.as_ref().map(|passkey| passkey.seller_id.0),
        ];
        candidates.into_iter().flatten().next().unwrap_or_default()
    }
}

impl Gateway {
    /// Moves some of each feed's new events into its queues. Returns whether more may be left.
    pub(in crate::outbox) async fn enqueue_new_webhooks(&self) -> store::Result<bool> {
        let feeds = self.store.list_unqueued_feeds(MAX_FEEDS_PER_ROUND).await?;
        let Some(limit) = MAX_EVENTS_PER_ROUND.checked_div(feeds.len() as i64) else { return Ok(false) };
        let ranges: Vec<_> =
            feeds.iter().map(|feed| EventRange { feed: feed.id, after: feed.delivered, limit }).collect();
        let mut has_more = feeds.len() as i64 == MAX_FEEDS_PER_ROUND;
        let mut cursors = Vec::new();
        let mut queues = Vec::new();
        for (feed, page) in feeds.iter().zip(self.store.load_events(&ranges).await?) {
            let next = page.last_number.unwrap_or(feed.last);
            has_more |= next < feed.last;
            cursors.push(FeedCursor { feed: feed.id, current: feed.delivered, next });
            let host =
                feed.profile.parse().map(|profile| self.predict_webhook_host(&profile)).unwrap_or_default();
            queues.extend(group_by_subject(feed.id, &host, &page.events));
        }
        self.store.enqueue_webhooks(&cursors, &queues).await?;
        self.feeds.has_queued_webhooks.notify_one();
        Ok(has_more)
    }

    /// Queues one page of the events of `profile` whose number is over `after`. Returns their count.
    pub(crate) async fn replay_webhooks(
        &self,
        profile: &ProfileUrl,
        after: i64,
    ) -> Result<(usize, Pagination), Refusal> {
        let feed = self.store.find_feed(profile).await?;
        let feed = feed.ok_or_else(|| Reason::NotFound.because(format!("{profile} has had no events.")))?;
        // If the profile cannot be fetched now, the deliveries fetch it again.
        if let Ok(None) = self.fetch_webhook_url(profile).await {
            let content = format!("There is no webhook_url for {profile}, so nothing can be replayed.");
            return Err(Reason::InvalidRequest.because(content));
        }
        let page = self.store.load_event_page(profile, after, MAX_EVENTS_PER_REPLAY).await?;
        let queues = group_by_subject(feed.id, &self.predict_webhook_host(profile), &page.events);
        self.store.enqueue_replayed_webhooks(&queues, real_time()).await?;
        self.feeds.has_queued_webhooks.notify_one();
        let next = page.last_number.filter(|number| *number < feed.last);
        let cursor = next.map(|number| store::build_event_id(feed.id, number).to_string());
        Ok((page.events.len(), Pagination { has_next_page: cursor.is_some(), cursor }))
    }

    /// The host of a delivery's first request: the webhook's if `profile` is cached, and else the profile's own.
    fn predict_webhook_host(&self, profile: &ProfileUrl) -> String {
        let cached = self.profiles.known(profile);
        let url = cached.as_ref().and_then(|cached| cached.profile.webhook_url.as_deref());
        self.get_webhook_host(profile, Url::parse(url.unwrap_or(profile.as_str())).ok().as_ref())
    }
}

fn group_by_subject(feed: uuid::Uuid, host: &str, events: &[FeedEvent]) -> Vec<NewQueue> {
    let mut queues = BTreeMap::new();
    for event in events {
        let nouns: EventNouns = serde_json::from_str(&event.body).unwrap_or_default();
        let subject = uuid::Uuid::from_u128(nouns.get_subject().into());
        let queue = queues.entry(subject).or_insert_with(|| NewQueue {
            feed,
            subject,
            host: host.to_owned(),
            is_deal: false,
            numbers: Vec::new(),
        });
        queue.is_deal |= nouns.deal.is_some();
        queue.numbers.push(event.number);
    }
    queues.into_values().collect()
}
