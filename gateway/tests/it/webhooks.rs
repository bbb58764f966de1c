//! Events that are pushed.

mod isolation;
mod receiver;
mod replay;

use axum::Router;
use http::StatusCode;
use rctp_wire::key::SigningKey;
use serde_json::{Value, json};

use crate::harness::{Market, Recorder, eventually, offer, ok, on_offer, serve};

#[tokio::test]
async fn a_failed_webhook_is_sent_again_unchanged_and_a_hung_one_delays_no_other() {
    let (market, key) = (Market::start(&[], "").await, SigningKey::generate().unwrap());
    let hung = serve(Router::new().fallback(std::future::pending::<()>)).await;
    let flaky = Recorder::start(|before, _, _| {
        (if before == 0 { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK }, json!({}))
    })
    .await;
    let mut seller = market.seller("a", market.agent_with(&key, &[], Some(&hung)).await).await;
    let buyer = market.agent_with(&key, &[], Some(&flaky.url)).await;
    let made = ok(offer(&buyer, &seller.list(40_000).await, 45_000)).await;
    ok(on_offer(&seller.agent, &made, "decline")).await;

    let seen =
        eventually("three deliveries", async || Some(flaky.seen()).filter(|seen| seen.len() == 3)).await;
    let sent: Vec<_> = seen
        .iter()
        .map(|(head, body)| (&head.headers["webhook-id"], &head.headers["webhook-timestamp"], body))
        .collect();
    assert_eq!(sent[0], sent[1]);
    let pushed: Vec<Value> =
        sent[1..].iter().map(|(.., body)| serde_json::from_slice(body).unwrap()).collect();
    assert_eq!(ok(buyer.get("/rctp/v1/events")).await["events"], json!(pushed));
    assert_eq!([&pushed[0]["type"], &pushed[1]["offer"]["status"]], ["offer.created", "declined"]);
    assert_eq!(sent[2].0, crate::harness::text(&pushed[1]["id"]));
}

#[tokio::test]
async fn an_unreadable_grant_stops_no_other_feed() {
    let market = Market::start(&["--no-actors"], "").await;
    let listing = market.seller("a", market.agent().await).await.list(40_000).await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    sqlx::query("update grants set state = '{}'").execute(&database).await.unwrap();
    let buyer = market.agent().await;
    ok(offer(&buyer, &listing, 45_000)).await;
    assert_eq!(ok(buyer.get("/rctp/v1/events")).await["events"][0]["type"], "offer.created");
}
