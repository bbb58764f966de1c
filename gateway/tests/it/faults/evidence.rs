//! Collects what the checker needs after a run: feeds, webhook deliveries, records and the log.

use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use http::Method;
use rctp_client::Agent;
use rctp_gateway::keys::Keys;
use rctp_wire::{
    id::{ListingId, RecordId},
    log::Node,
};
use serde_json::Value;
use uuid::Uuid;

use super::{
    checker::{Evidence, WebhookEvent},
    load::Load,
    site::Site,
    stubs::{WebhookReceiver, describe_event},
};
use crate::harness::{eventually, text};

/// Reads the whole feed of `reader`, or the marketplace's if it is `None`.
async fn read_feed(load: &Load, reader: Option<&Agent>, mut visit_event: impl FnMut(&Value)) {
    let mut cursor = String::new();
    loop {
        let page = match reader {
            Some(agent) => load.ok(agent.get(&format!("/rctp/v1/events?after={cursor}"))).await,
            None => load.admin(Method::GET, &format!("events?after={cursor}"), &Value::Null).await.unwrap(),
        };
        let events = page["events"].as_array().unwrap();
        events.iter().for_each(&mut visit_event);
        let Some(last) = events.last() else { break };
        cursor = text(&last["id"]).into();
    }
}

/// Returns the feeds' lines for [`Evidence::told`], and their events once each has reached its webhook.
async fn collect_events(
    site: &Site,
    load: &Load,
    extra_buyers: &[Agent],
) -> (Vec<String>, Vec<WebhookEvent>) {
    let receivers: [&WebhookReceiver; 2] = [&site.marketplace_webhook, &site.buyer_webhook];
    let readers = [None].into_iter().chain(load.buyers.iter().chain(extra_buyers).map(Some));
    let mut lines = Vec::new();
    let mut webhook_events = Vec::new();
    for (feed_index, reader) in readers.enumerate() {
        let first_event = webhook_events.len();
        read_feed(load, reader, |event| {
            let deal_id = event["deal"]["id"].as_str();
            if if reader.is_some() { event["type"] == "offer.created" } else { deal_id.is_some() } {
                lines.push(describe_event(event));
            }
            if feed_index < receivers.len() {
                let order_key = deal_id.map(|deal_id| (feed_index, deal_id.to_owned()));
                webhook_events.push(WebhookEvent {
                    id: text(&event["id"]).into(),
                    order_key,
                    received_at: None,
                });
            }
        })
        .await;
        for event in &mut webhook_events[first_event..] {
            event.received_at = Some(receivers[feed_index].events.wait_for(&event.id).await);
        }
    }
    (lines, webhook_events)
}

/// `extra_buyers` are the agents outside `load.buyers` that made offers.
pub(super) async fn collect_evidence(
    site: &Site,
    load: &Load,
    extra_buyers: &[Agent],
    keys: &Keys,
) -> Evidence {
    let (told, webhook_events) = collect_events(site, load, extra_buyers).await;
    let database = sqlx::PgPool::connect(&site.postgres.url).await.unwrap();
    let mut snapshot = eventually("every entry is in the log", async || {
        let mut snapshot = database.begin_with("begin isolation level repeatable read").await.unwrap();
        let is_done = sqlx::query_scalar::<_, bool>("select not exists (select from log_queue)")
            .fetch_one(&mut *snapshot)
            .await
            .unwrap();
        is_done.then_some(snapshot)
    })
    .await;
    let tiles = sqlx::query_scalar("select hashes from log_tiles where level = 0 order by number");
    let tiles: Vec<Vec<u8>> = tiles.fetch_all(&mut *snapshot).await.unwrap();
    let outcomes: Vec<(String, Option<i64>)> =
        sqlx::query_as("select jws, log_index from outcomes").fetch_all(&mut *snapshot).await.unwrap();
    let mut indexes: Vec<_> = outcomes.iter().map(|(jws, index)| (Node::leaf(jws), *index)).collect();
    let query = "select listing, record, jws, first + place from entries left join log_batches using (batch) order by 1, 2, seq";
    let (mut rows, mut records) = (
        sqlx::query_as::<_, (Uuid, Uuid, String, _)>(query).fetch(&mut *snapshot),
        BTreeMap::<_, Vec<_>>::new(),
    );
    while let Some((listing, record, jws, index)) = rows.try_next().await.unwrap() {
        indexes.push((Node::leaf(&jws), index));
        records
            .entry(RecordId::new(ListingId(listing.as_u128().into()), record.as_u128().into()))
            .or_default()
            .push(jws);
    }
    Evidence {
        keys: keys.ring().all.clone(),
        acks: std::mem::take(&mut load.acks.lock().unwrap()),
        records,
        told,
        webhook_events,
        leaves: tiles.concat().as_chunks().0.iter().copied().map(Node).collect(),
        indexes,
        checkpoints: BTreeMap::new(),
    }
}
