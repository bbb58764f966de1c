//! A failed or dropped webhook is logged, counted and replayable.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use http::{Method, StatusCode};
use rctp_gateway::sandbox::Person;
use rctp_wire::key::SigningKey;
use serde_json::{Value, json};

use super::receiver::Receiver;
use crate::{
    harness::{Market, offer, ok, text},
    neighbours::{await_metric, free_address},
};

const SECRET_SUFFIX: &str = "/secret-path?key=secret-query";
const EPOCH: &str = "1970-01-01T00:00:00Z";

async fn replay_webhooks(market: &Market, body: Value) -> Result<Value, String> {
    market
        .info
        .admin(Method::POST, "/admin/v1/webhook-replays", &body)
        .await
        .map_err(|error| error.to_string())
}

#[tokio::test]
async fn dropped_webhook_is_logged_counted_and_replayed_for_marketplace_and_agent() {
    let is_healthy = Arc::new(AtomicBool::new(false));
    let flag = is_healthy.clone();
    let get_status =
        move |_: &Value| Some(if flag.load(SeqCst) { StatusCode::OK } else { StatusCode::IM_A_TEAPOT });
    let marketplace = Receiver::start(get_status.clone()).await;
    let agent = Receiver::start(get_status).await;
    let market =
        Market::start(&["--no-actors"], &format!("admin.webhook_url = '{}{SECRET_SUFFIX}'", marketplace.url))
            .await;
    let listing = market.seller("a", market.agent().await).await.list(40_000).await;
    let url = format!("{}{SECRET_SUFFIX}", agent.url);
    let buyer = market.agent_with(&SigningKey::generate().unwrap(), &[], Some(&url)).await;
    ok(offer(&buyer, &listing, 45_000)).await;
    let agent_events = ok(buyer.get("/rctp/v1/events")).await["events"].take();
    let marketplace_events =
        market.info.admin(Method::GET, "/admin/v1/events", &Value::Null).await.unwrap()["events"].take();
    let marketplace_count = marketplace_events.as_array().unwrap().len();

    let event_id = text(&agent_events[0]["id"]);
    let failure = market.wait_for_log_line(&["a webhook failed", event_id]).await;
    assert!(failure.contains("responded 418") && failure.contains(buyer.profile().as_str()), "{failure}");
    market.execute_sql("update feed_runs set at = at - 3 * 86400").await;
    let drop = market.wait_for_log_line(&["a webhook was dropped", event_id]).await;
    assert!(drop.contains("responded 418"), "{drop}");
    for (to, count) in [("agent", 1), ("marketplace", marketplace_count)] {
        await_metric(&market.info, &format!(r#"rctp_webhooks_total{{to="{to}",result="dropped"}} {count}"#))
            .await;
    }
    await_metric(&market.info, r#"rctp_backlog{kind="marketplace_webhooks"} 0"#).await;

    is_healthy.store(true, SeqCst);
    let response =
        replay_webhooks(&market, json!({"profile": buyer.profile(), "since": EPOCH})).await.unwrap();
    assert_eq!(response, json!({"events_queued": 1, "pagination": {"has_next_page": false}}));
    assert_eq!(json!(agent.wait_for_accepted(1).await), agent_events);
    assert!(marketplace.list_accepted().is_empty());

    let response = replay_webhooks(&market, json!({"cursor": marketplace_events[0]["id"]})).await.unwrap();
    assert_eq!(response["events_queued"], marketplace_count - 1);
    let mut accepted = marketplace.wait_for_accepted(marketplace_count - 1).await;
    accepted.sort_by_key(|event| event["id"].to_string());
    assert_eq!(accepted, marketplace_events.as_array().unwrap()[1..]);

    let now = rctp_gateway::clock::real_time();
    assert_eq!(replay_webhooks(&market, json!({"since": now})).await.unwrap()["events_queued"], 0);
    for (body, expected) in [
        (json!({}), "exactly one of since and cursor"),
        (json!({"cursor": event_id}), "is not an event of"),
        (json!({"profile": market.agent().await.profile(), "since": EPOCH}), "has had no events"),
    ] {
        let error = replay_webhooks(&market, body).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    assert_log_has_no_secret(&market);
}

#[tokio::test]
async fn connection_error_is_logged_with_its_cause_and_without_the_url() {
    let settings = format!("admin.webhook_url = 'http://{}{SECRET_SUFFIX}'", free_address());
    let market = Market::start(&["--no-actors"], &settings).await;
    Person::sign_in(&market.info, "a").await.unwrap();
    let failure = market.wait_for_log_line(&["a webhook failed"]).await;
    assert!(failure.contains("Connection refused"), "{failure}");
    assert_log_has_no_secret(&market);
}

#[tokio::test]
async fn long_replay_is_paginated_and_skips_no_event() {
    const EVENT_COUNT: usize = 1100;
    let receiver = Receiver::start(|_| Some(StatusCode::OK)).await;
    let market = Market::start(&["--no-actors"], &format!("admin.webhook_url = '{}'", receiver.url)).await;
    // Each of these notices has its own subject.
    let audiences = json!([[{"profile": format!("{}/.well-known/ucp", market.info.url)}]]);
    market
        .execute_sql(&format!(
            r#"with added as (
                insert into notices select ('7' || lpad(to_hex(index), 31, '0'))::uuid,
                    '{{"type":"listing.updated","listing":{{"id":"lst_' || lpad(index::text, 26, '0') || '"}}}}'
                from generate_series(1, {EVENT_COUNT}) as index returning id)
            insert into outbox (first_notice, audiences) select id, '{audiences}' from added"#
        ))
        .await;
    receiver.wait_for_accepted(EVENT_COUNT).await;
    await_metric(&market.info, r#"rctp_backlog{kind="marketplace_webhooks"} 0"#).await;

    let first = replay_webhooks(&market, json!({"since": EPOCH})).await.unwrap();
    let second = replay_webhooks(&market, json!({"cursor": first["pagination"]["cursor"]})).await.unwrap();
    assert_eq!([&first["events_queued"], &second["events_queued"]], [1000, 100]);
    assert_eq!(second["pagination"]["has_next_page"], false);
    let mut ids: Vec<_> = receiver
        .wait_for_accepted(2 * EVENT_COUNT)
        .await
        .iter()
        .map(|event| event["id"].to_string())
        .collect();
    ids.sort();
    assert!(ids.chunk_by(PartialEq::eq).all(|deliveries| deliveries.len() == 2));
}

fn assert_log_has_no_secret(market: &Market) {
    assert_eq!(
        market.read_log().lines().find(|line| line.contains("secret-path") || line.contains("secret-query")),
        None
    );
}
