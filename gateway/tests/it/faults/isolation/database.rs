//! Failures of Postgres, of the connections to it, and of its rows, which the gateways must overcome by themselves.

use std::time::Duration;

use http::StatusCode;
use rctp_wire::{log::Checkpoint, record::EntryType};
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use super::FaultContext;
use crate::{
    faults::{
        checker::read,
        deal_steps::{LIST_PRICE, Sender, build_offer, build_reprice, parse_listing_key},
        relay::Mood,
    },
    harness::{deal_terms, eventually, text},
};

const UNREADABLE_ROW_COUNT: usize = 128;

/// The gateways reconnect to a read-only Postgres. Those sessions stay read-only after new ones are writable again.
pub(super) async fn make_read_only(context: &FaultContext<'_>) {
    let listing = context.create_listing().await;
    let mut database = context.connect_to_database().await;
    for statement in [
        "alter role current_user set default_transaction_read_only = on",
        "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'rctp'",
        // With a timeout, it also waits for any session that has not yet ended.
        "select pg_terminate_backend(pid, 10000) from pg_stat_activity where application_name = 'rctp'",
    ] {
        sqlx::query(statement).execute(&mut database).await.unwrap();
    }
    for gateway in [0, 1] {
        // The first failures may be those of the closed connections, so one sample would not be enough.
        for _ in 0..3 {
            let reprice = build_reprice(&context.participants.seller, &listing, LIST_PRICE + 1);
            assert_eq!(context.get_client(gateway).send_once(reprice).await.status, 503);
            assert_eq!(context.get_probe_status(gateway, "/health").await, 503, "/health while read-only");
            assert_eq!(context.get_probe_status(gateway, "/health/ready").await, 200);
        }
    }
    sqlx::query("alter role current_user reset default_transaction_read_only")
        .execute(&mut database)
        .await
        .unwrap();
    assert_recovers(context).await;
}

/// Every connection that sends a statement within one second stops responding, and is not closed.
pub(super) async fn silence_connections(context: &FaultContext<'_>) {
    context.site.database.set(Mood::Silent);
    sleep(Duration::from_secs(1)).await;
    context.site.database.set(Mood::Well);
    assert_recovers(context).await;
}

/// Asserts that both gateways write and report their health again, and that the log grows.
async fn assert_recovers(context: &FaultContext<'_>) {
    context.wait_until_recovered().await;
    for gateway in [0, 1] {
        let is_healthy = async || context.get_probe_status(gateway, "/health").await == StatusCode::OK;
        eventually("/health is 200 again", async || is_healthy().await.then_some(())).await;
    }
    let url = format!("{}/rctp/v1/log/checkpoint", context.load.replicas[context.gateway].origin);
    let get_log_size = async || {
        let note = context.load.http.get(&url).send().await.ok()?.text().await.ok()?;
        Some(Checkpoint::unverified(&note).ok()?.size)
    };
    let log_size = eventually("a checkpoint is served", &get_log_size).await;
    eventually("the log grows again", async || get_log_size().await.filter(|size| *size > log_size)).await;
}

/// Offers that cannot be parsed are due before every other. A readable offer must still get its deadline's entry.
pub(super) async fn insert_unreadable_deadlines(context: &FaultContext<'_>) {
    let client = context.get_client(context.gateway);
    let listings = context.create_listings(2).await;
    let listing_key = parse_listing_key(&listings[0]);
    let mut database = context.connect_to_database().await;
    let insert = sqlx::query(
        "insert into offers (listing, id, state, due_at, buyer, seller_sees) select $1, unnest($2::uuid[]), 'unreadable', 0, $1, false",
    );
    let row_ids: Vec<_> = (0..UNREADABLE_ROW_COUNT).map(|_| Uuid::new_v4()).collect();
    insert.bind(listing_key).bind(row_ids).execute(&mut database).await.unwrap();

    let buyer = context.get_buyer();
    let offer = eventually("an offer is made before its expiry", async || {
        // The receipt has this gateway's time, which may be skewed.
        let response = client.send_once(build_offer(buyer, &listings[1], LIST_PRICE)).await;
        let expires_at = read(response.receipt().unwrap()).at + 2;
        let body = json!({"listing_id": listings[1], "deal_terms": deal_terms(LIST_PRICE), "expires_at": expires_at});
        client.send_once(buyer.post("/rctp/v1/offers", &body)).await.ok().ok()
    })
    .await;
    let record_path = format!("/rctp/v1/records/{}", read(offer.receipt().unwrap()).record_id);
    eventually("the readable offer's expiry is recorded", async || {
        let response = client.send_ok(buyer.get(&record_path)).await;
        let entries = response["record"]["entries"].as_array().unwrap();
        entries.iter().any(|jws| read(text(jws)).r#type == EntryType::Deadline).then_some(())
    })
    .await;

    // The earlier attempts would take up to 14 minutes, so each row's next failure is made its last.
    let skip_attempts = "update deadline_failures set attempts = 9 where listing = $1 and attempts < 9";
    eventually("every unreadable row is a dead letter", async || {
        sqlx::query(skip_attempts).bind(listing_key).execute(&mut database).await.unwrap();
        let dead_count = context.get_metric(context.gateway, r#"rctp_backlog{kind="dead_deadlines"}"#).await;
        (dead_count == UNREADABLE_ROW_COUNT).then_some(())
    })
    .await;
    for statement in
        ["delete from offers where listing = $1", "delete from deadline_failures where listing = $1"]
    {
        sqlx::query(statement).bind(listing_key).execute(&mut database).await.unwrap();
    }
}
