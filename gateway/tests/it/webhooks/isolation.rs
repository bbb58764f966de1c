//! A slow or failing delivery delays only its own subject.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use http::{Method, StatusCode};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rctp_wire::key::SigningKey;
use serde_json::{Value, json};

use super::receiver::Receiver;
use crate::{
    harness::{Market, eventually, offer, ok, on_offer, sgd, text},
    neighbours::metrics,
};

const MAX_DELIVERIES_PER_CLASS: usize = 16;

async fn post_to_deal(market: &Market, deal: &Value, action: &str) {
    let path = format!("/admin/v1/deals/{}/{action}", text(&deal["id"]));
    market.info.admin(Method::POST, &path, &json!({})).await.unwrap();
}

#[tokio::test]
async fn deal_event_overtakes_hung_ask_events_and_another_hung_deal() {
    // Only the events of the second deal get a response.
    let second_listing = Arc::new(OnceLock::<String>::new());
    let responsive = second_listing.clone();
    let receiver = Receiver::start(move |event| {
        responsive.get().filter(|listing| event["deal"]["listing_id"] == **listing).map(|_| StatusCode::OK)
    })
    .await;
    let market = Market::start(&["--no-actors"], &format!("admin.webhook_url = '{}'", receiver.url)).await;
    let mut seller = market.seller("a", market.agent().await).await;
    let buyer = market.agent().await;
    let listings = [seller.list(40_000).await, seller.list(40_000).await];
    second_listing.set(listings[1].clone()).unwrap();
    for index in 0..2 * MAX_DELIVERIES_PER_CLASS {
        let draft = json!({"title": format!("Phone {index}"), "term_set": "goods.small/1", "list_price": sgd(50_000)});
        ok(seller.agent.post("/rctp/v1/listings", &draft)).await;
    }
    for listing in &listings {
        post_to_deal(&market, &seller.agree(listing, &buyer).await, "freeze").await;
    }

    let accepted = receiver.wait_for_accepted(2).await;
    assert_eq!([&accepted[0]["type"], &accepted[1]["type"]], ["deal.created", "deal.updated"]);
    let mut hung_deal_events = receiver.list_requested();
    hung_deal_events.retain(|event| event["deal"]["listing_id"] == listings[0]);
    assert!(!hung_deal_events.is_empty());
    assert!(hung_deal_events.iter().all(|event| event["type"] == "deal.created"), "{hung_deal_events:?}");
    assert!(
        read_metric(&market, r#"rctp_backlog{kind="marketplace_webhooks"}"#).await
            > 2 * MAX_DELIVERIES_PER_CLASS
    );
}

async fn read_metric(market: &Market, series: &str) -> usize {
    let text = metrics(&market.info).await;
    text.lines().find_map(|line| line.strip_prefix(series)).map_or(0, |value| value.trim().parse().unwrap())
}

#[tokio::test]
async fn many_profiles_on_a_hung_host_share_one_limit_and_delay_no_other_host() {
    let hung = Receiver::start(|_| None).await;
    let healthy = Receiver::start(|_| Some(StatusCode::OK)).await;
    let market = Market::start(&["--no-actors"], "").await;
    let listing = market.seller("a", market.agent().await).await.list(40_000).await;
    let key = SigningKey::generate().unwrap();
    let hung_urls = (0..3 * MAX_DELIVERIES_PER_CLASS).map(|index| format!("{}/{index}", hung.url));
    for url in hung_urls.chain([healthy.url.clone()]) {
        ok(offer(&market.agent_with(&key, &[], Some(&url)).await, &listing, 50_000)).await;
    }

    healthy.wait_for_accepted(1).await;
    let request_count = eventually("the hung host's class is full", async || {
        Some(hung.list_requested().len()).filter(|count| *count >= MAX_DELIVERIES_PER_CLASS)
    })
    .await;
    // Each timeout permits one more first attempt, and one retry.
    let timeout_count = read_metric(&market, r#"rctp_webhooks_total{to="agent",result="failed"}"#).await;
    assert!(
        request_count <= MAX_DELIVERIES_PER_CLASS + 2 * timeout_count,
        "{request_count}, {timeout_count}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn two_replicas_keep_each_deals_order_despite_random_failures() {
    let random = Arc::new(Mutex::new(StdRng::seed_from_u64(15)));
    let receiver = Receiver::start(move |_| {
        Some(if random.lock().unwrap().random_ratio(1, 8) { StatusCode::BAD_GATEWAY } else { StatusCode::OK })
    })
    .await;
    let market = Market::start(&["--no-actors"], "").await;
    let _replica = market.replica().await;
    let mut seller = market.seller("a", market.agent().await).await;
    let buyer = market.agent_with(&SigningKey::generate().unwrap(), &[], Some(&receiver.url)).await;
    let mut deals = Vec::new();
    for _ in 0..6 {
        let listing = seller.list(40_000).await;
        deals.push(seller.agree(&listing, &buyer).await);
    }
    for action in ["freeze", "unfreeze"].repeat(3) {
        futures_util::future::join_all(deals.iter().map(|deal| post_to_deal(&market, deal, action))).await;
    }

    let polled: Vec<Value> =
        serde_json::from_value(ok(buyer.get("/rctp/v1/events")).await["events"].take()).unwrap();
    let group_by_record = |events: &[Value]| {
        let mut groups = BTreeMap::<String, Vec<Value>>::new();
        for event in events {
            let noun = event.get("deal").unwrap_or(&event["offer"]);
            groups.entry(text(&noun["record_id"]).to_owned()).or_default().push(event.clone());
        }
        groups
    };
    assert_eq!(polled.len(), 6 * 9);
    assert_eq!(group_by_record(&receiver.wait_for_accepted(polled.len()).await), group_by_record(&polled));
    assert!(receiver.list_requested().len() > polled.len(), "some deliveries failed");
}

#[tokio::test]
async fn delivery_in_flight_at_a_crash_is_sent_again() {
    let is_responsive = Arc::new(AtomicBool::new(false));
    let flag = is_responsive.clone();
    let receiver = Receiver::start(move |_| flag.load(SeqCst).then_some(StatusCode::OK)).await;
    let market = Market::start(&["--no-actors"], "").await;
    let mut seller = market.seller("a", market.agent().await).await;
    let buyer = market.agent_with(&SigningKey::generate().unwrap(), &[], Some(&receiver.url)).await;
    let created = ok(offer(&buyer, &seller.list(40_000).await, 45_000)).await;
    ok(on_offer(&seller.agent, &created, "decline")).await;
    eventually("a delivery is in flight", async || receiver.list_requested().pop()).await;

    let Market { mut process, dir, info } = market;
    process.0.kill().unwrap();
    process.0.wait().unwrap();
    is_responsive.store(true, SeqCst);
    // The delivery resumes when its lease of 15 s expires.
    let _market =
        Market::start_in(dir, &["--no-actors", "--port", info.url.rsplit(':').next().unwrap()]).await;
    assert_eq!(json!(receiver.wait_for_accepted(2).await), ok(buyer.get("/rctp/v1/events")).await["events"]);
}
