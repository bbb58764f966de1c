//! Jobs and webhook deliveries that hang, fail or accumulate.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use http::{Method, StatusCode};
use rctp_client::Agent;
use rctp_gateway::clock::real_time;
use rctp_wire::{event::Checkpoint, time::DAY};
use serde_json::json;

use super::{FaultContext, assert_overlaps, select_size};
use crate::{
    faults::{
        deal_steps::{LIST_PRICE, Sender, build_event, build_offer, build_reprice},
        stubs::{Gate, ProfileHost, WebhookReceiver},
    },
    harness::{Recorder, eventually, text},
};

/// The shop does not respond to two cancel requests, which is one for each gateway.
pub(super) async fn hang_cancels(context: &FaultContext<'_>) {
    let shop = &context.site.shop;
    let steps = context.get_deal_steps(context.gateway);
    let end_checkout = async |deal_id: &str| {
        context.load.admin(Method::POST, &format!("deals/{deal_id}/end-checkout"), &json!({})).await.unwrap();
    };
    assert_overlaps("another deal's cancel", async || {
        let open_checkout = async |listing: &String| {
            let deal_id = steps.create_deal(listing).await;
            steps.open_checkout(&deal_id).await;
            deal_id
        };
        let mut hung_deals = join_all(context.create_listings(3).await.iter().map(open_checkout)).await;
        let other_deal = hung_deals.pop().unwrap();
        shop.hung_sessions.lock().unwrap().extend(hung_deals.clone());
        shop.cancel_gate.set_closed(true);
        // One after the other, so that no gateway claims both in one batch.
        for deal_id in &hung_deals {
            let request_count = shop.cancel_gate.get_request_count();
            end_checkout(deal_id).await;
            shop.cancel_gate.wait_for_requests(request_count + 1).await;
        }
        let blocked = shop.cancel_gate.list_blocked();
        end_checkout(&other_deal).await;
        shop.cancellations.wait_for(&other_deal).await;
        let are_all_hung =
            blocked.len() >= hung_deals.len() && blocked.is_subset(&shop.cancel_gate.list_blocked());
        shop.cancel_gate.set_closed(false);
        are_all_hung
    })
    .await;
}

/// Many profiles have their webhooks on one host that does not respond.
pub(super) async fn hang_webhook_host(context: &mut FaultContext<'_>) {
    const OFFERS_PER_LISTING: usize = 10;
    /// Each of two gateways sends one host at most 16 requests at once in each of four lanes.
    const MAX_HOST_REQUESTS: usize = 2 * 16 * 4;
    let client = context.get_client(context.gateway);
    let gate = Gate::default();
    gate.set_closed(true);
    let hung_host = ProfileHost::start(context.get_buyer(), Some(&gate.start_server().await)).await;
    let hung_buyers: Vec<Agent> = (0..select_size(60, 1100)).map(|_| hung_host.create_agent()).collect();
    let listings = context.create_listings(hung_buyers.len() / OFFERS_PER_LISTING).await;
    for (buyers, listing) in hung_buyers.chunks(OFFERS_PER_LISTING).zip(&listings) {
        join_all(buyers.iter().map(|buyer| context.load.ok(build_offer(buyer, listing, LIST_PRICE)))).await;
    }

    let receiver = WebhookReceiver::default();
    let buyer =
        ProfileHost::start(context.get_buyer(), Some(&receiver.start_server().await)).await.create_agent();
    assert_overlaps("another host's webhook", async || {
        let blocked = gate.wait_until_saturated().await;
        assert!(blocked.len() <= MAX_HOST_REQUESTS, "one host has {} deliveries in flight", blocked.len());
        let response = client.send_ok(build_offer(&buyer, &listings[0], LIST_PRICE)).await;
        receiver.events.wait_for(&format!("offer.created {}", text(&response["offer"]["id"]))).await;
        gate.is_any_blocked(&blocked)
    })
    .await;
    gate.set_closed(false);
    context.participants.extra_buyers.extend(hung_buyers.into_iter().chain([buyer]));
}

/// The marketplace's webhook has a long backlog of listing events when a release becomes due.
pub(super) async fn overload_marketplace_feed(context: &FaultContext<'_>) {
    const REPRICE_COUNT: u64 = 5;
    let receiver = &context.site.marketplace_webhook;
    let steps = context.get_deal_steps(context.gateway);
    assert_overlaps("the release_due webhook", async || {
        let deal_id = steps.create_deal(&context.create_listing().await).await;
        steps.fund_deal(&deal_id).await;
        steps.sender.send_ok(build_event(steps.observer, &deal_id, Checkpoint::Delivered, None)).await;
        receiver.events.wait_for(&format!("{deal_id} delivered")).await;

        *receiver.latency.lock().unwrap() = Duration::from_secs(2);
        let listings = context.create_listings(select_size(40, 200)).await;
        let last_price = LIST_PRICE + REPRICE_COUNT;
        for price in LIST_PRICE + 1..=last_price {
            join_all(
                listings.iter().map(|listing| context.load.ok(build_reprice(steps.seller, listing, price))),
            )
            .await;
        }
        steps.sender.send_ok(build_event(steps.buyer, &deal_id, Checkpoint::Accepted, None)).await;
        receiver.events.wait_for(&format!("{deal_id} release_due")).await;
        let last_events: Vec<_> = listings.iter().map(|listing| format!("{listing} {last_price}")).collect();
        let has_backlog = last_events.iter().any(|event| receiver.events.get_time(event).is_none());
        *receiver.latency.lock().unwrap() = Duration::ZERO;
        // These are delivered too, and so their absence above was not a misspelled key.
        for event in &last_events {
            receiver.events.wait_for(event).await;
        }
        has_backlog
    })
    .await;
}

/// An agent's webhook responds 500 until its event is dropped. Staff then replay the event.
pub(super) async fn fail_webhook(context: &mut FaultContext<'_>) {
    let is_failing = Arc::new(AtomicBool::new(true));
    let server_is_failing = is_failing.clone();
    let webhook = Recorder::start(move |_, _, _| {
        (
            if server_is_failing.load(Relaxed) { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK },
            json!({}),
        )
    })
    .await;
    let buyer = ProfileHost::start(context.get_buyer(), Some(&webhook.url)).await.create_agent();
    context.participants.extra_buyers.push(buyer.clone());
    let count_webhooks = async |result: &str| {
        let series = format!(r#"rctp_webhooks_total{{to="agent",result="{result}"}}"#);
        context.get_metric(0, &series).await + context.get_metric(1, &series).await
    };
    let wait_for_report = async |result: &str, count_before: usize, message: &str| {
        let is_counted = async || (count_webhooks(result).await > count_before).then_some(());
        eventually(&format!("a webhook is counted as {result}"), is_counted).await;
        let parts = [message, buyer.profile().as_str(), "500 Internal Server Error"];
        let has_parts = |line: &str| parts.iter().all(|part| line.contains(part));
        let is_logged = || context.load.replicas.iter().any(|replica| replica.log().lines().any(has_parts));
        eventually(&format!("a log line has {parts:?}"), async || is_logged().then_some(())).await;
    };

    let failed_count = count_webhooks("failed").await;
    let dropped_count = count_webhooks("dropped").await;
    context.load.ok(build_offer(&buyer, &context.create_listing().await, LIST_PRICE)).await;
    wait_for_report("failed", failed_count, "a webhook failed").await;
    let age_event = sqlx::query(
        "update feed_runs set at = at - $2 where feed = (select id from feeds where profile = $1)",
    );
    age_event
        .bind(buyer.profile().as_str())
        .bind(4 * DAY)
        .execute(&mut context.connect_to_database().await)
        .await
        .unwrap();
    wait_for_report("dropped", dropped_count, "a webhook was dropped").await;

    is_failing.store(false, Relaxed);
    let request_count = webhook.count();
    let replay = json!({"profile": buyer.profile(), "since": real_time() + -5 * DAY});
    assert_eq!(
        context.load.admin(Method::POST, "webhook-replays", &replay).await.unwrap()["events_queued"],
        1
    );
    eventually("the event is replayed", async || (webhook.count() > request_count).then_some(())).await;
    let requests = webhook.seen();
    assert_eq!(requests[request_count].1, requests[0].1, "the replayed body");
}
