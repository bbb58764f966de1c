//! How much one fault delays unrelated requests, jobs and webhooks.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Method;
use rctp_client::Agent;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use crate::{
    ROUNDS,
    deal_steps::{LIST_PRICE, build_offer, build_reprice, parse_listing_key},
    drive::{Reply, connect, drive, wire},
    fixture::{Fixture, scale_count},
    harness::{ok, text},
    stubs::{Gate, ProfileHost, WebhookReceiver},
};

/// Of writes and reads together, on the listings that are not locked.
const REQUESTS_PER_SECOND: f64 = 400.0;
const REQUESTS_PER_ROUND: usize = 1200;
const LOCKED_LISTING_CLIENTS: usize = 16;
const MAX_LOCK_DURATION: Duration = Duration::from_secs(20);
const DELAY_SAMPLE_COUNT: usize = 10;
const HUNG_CANCEL_COUNT: usize = 8;
const HUNG_WEBHOOK_COUNT: usize = 600;
const FEED_BACKLOG: usize = 1000;
const MARKETPLACE_LATENCY: Duration = Duration::from_millis(20);

pub(crate) async fn measure_isolation() {
    let fixture = Fixture::start().await;
    measure_locked_row(&fixture).await;
    print_heading("Delay in ms (goal: under 1,000)", "max");
    measure_hung_cancels(&fixture).await;
    measure_hung_webhook_host(&fixture).await;
    measure_busy_feed(&fixture).await;
}

async fn measure_locked_row(fixture: &Fixture) {
    let mut listings = fixture.create_listings(201).await;
    let locked_listing = listings.pop().unwrap();
    let mut database = PgConnection::connect(&fixture.market.info.database_url).await.unwrap();
    let mut sockets = connect(fixture.address, 64).await;
    // Writes have even indexes, and reads odd ones.
    let mut send_requests = async || {
        let build_pair = |listing: &String| {
            let read = fixture.buyer.get(&format!("/rctp/v1/listings/{listing}"));
            [wire(&build_offer(&fixture.buyer, listing, LIST_PRICE)), wire(&read)]
        };
        let pair_count = scale_count(REQUESTS_PER_ROUND / 2);
        let requests: Vec<_> = listings.iter().cycle().take(pair_count).flat_map(build_pair).collect();
        drive(&mut sockets, &requests, Some(REQUESTS_PER_SECOND)).await
    };
    send_requests().await;
    let mut responses = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        responses[0].extend(send_requests().await);
        let mut transaction = database.begin().await.unwrap();
        let lock = sqlx::query("select from listings where listing = $1 for update");
        lock.bind(parse_listing_key(&locked_listing)).fetch_one(&mut *transaction).await.unwrap();
        let hold_lock = async {
            let write_repeatedly = async |_| loop {
                let response = build_offer(&fixture.buyer, &locked_listing, LIST_PRICE).send().await.unwrap();
                assert_eq!(response.status, 503, "a write to the locked listing was decided");
            };
            let _ =
                timeout(MAX_LOCK_DURATION, join_all((0..LOCKED_LISTING_CLIENTS).map(write_repeatedly))).await;
            drop(transaction.rollback().await);
            std::future::pending().await
        };
        responses[1].extend(
            tokio::select! { biased; never = hold_lock => never, responses = send_requests() => responses },
        );
        // This completes the rollback of a transaction that was dropped.
        database.ping().await.unwrap();
    }

    print_heading("Other listings in ms (goal: within 2x)", "p99");
    for (offset, name) in ["Writes", "Reads"].into_iter().enumerate() {
        let [baseline, faulted] = responses.each_ref().map(|responses| {
            Vec::from_iter(responses.iter().skip(offset).step_by(2).map(|response| response.took))
        });
        print_row(&format!("{name}, beside a locked row"), baseline, faulted, 0.99);
    }
    let is_error = |response: &&Reply| !response.status().starts_with('2');
    let [baseline, faulted] = responses.each_ref().map(|responses| responses.iter().filter(is_error).count());
    println!("Errors: {baseline} without the lock, and {faulted} with it.");
}

async fn measure_hung_cancels(fixture: &Fixture) {
    let steps = fixture.get_deal_steps();
    let cancel_checkout = async |listing: &str, is_hung: bool| {
        let deal_id = steps.create_deal(listing).await;
        steps.open_checkout(&deal_id).await;
        fixture.shop.hung_sessions.lock().unwrap().extend(is_hung.then(|| deal_id.clone()));
        let started = Instant::now();
        let path = format!("/admin/v1/deals/{deal_id}/end-checkout");
        fixture.market.info.admin(Method::POST, &path, &json!({})).await.unwrap();
        (deal_id, started)
    };
    let measure_delay = async |listing: &str| {
        let (deal_id, started) = cancel_checkout(listing, false).await;
        fixture.shop.cancellations.wait_for(&deal_id).await - started
    };
    let baseline = sample_delays(fixture, &measure_delay).await;
    fixture.shop.cancel_gate.set_closed(true);
    for listing in fixture.create_listings(HUNG_CANCEL_COUNT).await {
        cancel_checkout(&listing, true).await;
    }
    fixture.shop.cancel_gate.wait_until_saturated().await;
    let faulted = sample_delays(fixture, &measure_delay).await;
    fixture.shop.cancel_gate.set_closed(false);
    print_row("A job, beside hung cancels", baseline, faulted, 1.0);
}

async fn measure_hung_webhook_host(fixture: &Fixture) {
    let receiver = WebhookReceiver::default();
    let buyer = ProfileHost::start(&fixture.buyer, Some(&receiver.start_server().await)).await.create_agent();
    let measure_delay = async |listing: &str| {
        let started = Instant::now();
        let response = ok(build_offer(&buyer, listing, LIST_PRICE)).await;
        receiver.events.wait_for(&format!("offer.created {}", text(&response["offer"]["id"]))).await - started
    };
    let baseline = sample_delays(fixture, &measure_delay).await;
    let gate = Gate::default();
    gate.set_closed(true);
    let host = ProfileHost::start(&fixture.buyer, Some(&gate.start_server().await)).await;
    let listing = fixture.create_listings(1).await.remove(0);
    let agents: Vec<Agent> = (0..scale_count(HUNG_WEBHOOK_COUNT)).map(|_| host.create_agent()).collect();
    for agents in agents.chunks(4) {
        join_all(agents.iter().map(|agent| ok(build_offer(agent, &listing, LIST_PRICE)))).await;
    }
    gate.wait_until_saturated().await;
    let faulted = sample_delays(fixture, &measure_delay).await;
    gate.set_closed(false);
    print_row("A webhook, beside a hung webhook host", baseline, faulted, 1.0);
}

async fn measure_busy_feed(fixture: &Fixture) {
    let steps = fixture.get_deal_steps();
    let receiver = &fixture.marketplace_webhook;
    *receiver.latency.lock().unwrap() = MARKETPLACE_LATENCY;
    let mut sockets = connect(fixture.address, 64).await;
    let mut measure_delay = async |listing: &str, backlog: usize| {
        let deal_id = steps.create_deal(listing).await;
        steps.fund_deal(&deal_id).await;
        let reprice = |listing: &String| wire(&build_reprice(&fixture.seller.agent, listing, LIST_PRICE + 1));
        let requests: Vec<_> = fixture.create_listings(backlog).await.iter().map(reprice).collect();
        assert!(drive(&mut sockets, &requests, None).await.iter().all(|response| response.status() == "200"));
        let started = Instant::now();
        steps.accept_delivery(&deal_id).await;
        receiver.events.wait_for(&format!("{deal_id} release_due")).await - started
    };
    let baseline = sample_delays(fixture, async |listing| measure_delay(listing, 0).await).await;
    let faulted =
        sample_delays(fixture, async |listing| measure_delay(listing, scale_count(FEED_BACKLOG)).await);
    print_row("release_due, in a busy marketplace feed", baseline, faulted.await, 1.0);
}

/// Measures a delay on one new listing after another.
async fn sample_delays(
    fixture: &Fixture,
    mut measure_delay: impl AsyncFnMut(&str) -> Duration,
) -> Vec<Duration> {
    let mut delays = Vec::new();
    for listing in fixture.create_listings(scale_count(DELAY_SAMPLE_COUNT)).await {
        // A random pause keeps the samples out of phase with the gateway's polling intervals.
        sleep(Duration::from_millis(rand::random_range(0..250))).await;
        delays.push(measure_delay(&listing).await);
    }
    delays
}

fn print_heading(title: &str, tail_name: &str) {
    print!("\n{title:<44}");
    for quantile in ["p50", tail_name] {
        print!("{:>12}{:>12}{:>8}", format!("usual {quantile}"), format!("fault {quantile}"), "ratio");
    }
    println!();
}

fn print_row(name: &str, mut baseline: Vec<Duration>, mut faulted: Vec<Duration>, tail_quantile: f64) {
    baseline.sort();
    faulted.sort();
    print!("{name:<44}");
    for quantile in [0.5, tail_quantile] {
        let [baseline, faulted] = [&baseline, &faulted].map(|sorted| {
            sorted[((sorted.len() - 1) as f64 * quantile).round() as usize].as_secs_f64() * 1000.0
        });
        print!("{baseline:>12.1}{faulted:>12.1}{:>7.2}x", faulted / baseline);
    }
    println!();
}
