//! Verified agents that try to use up storage, or a seller's pending asks.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use http::Method;
use rctp_client::Agent;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgConnection};

use super::{FaultContext, select_size};
use crate::{
    faults::{
        deal_steps::{DealSteps, LIST_PRICE, Sender, build_offer, build_reprice, copy_listings},
        stubs::ProfileHost,
    },
    harness::{eventually, on_offer, said, text},
};

/// The default number of requests that are stored for one operator and listing in a UTC day.
const DAILY_CAP: usize = 100;
const MAX_PENDING_ASKS: usize = 50;

/// One operator alternates offers under the floor with offers at the list price, each under a new `buyer_ref`.
pub(super) async fn flood_listing(context: &mut FaultContext<'_>) {
    const CONCURRENCY: usize = 20;
    let listing = context.create_listing().await;
    let flooder = ProfileHost::start(context.get_buyer(), None).await.create_agent();
    context.participants.extra_buyers.push(flooder.clone());
    // Returns how many of the requests were not rate-limited.
    let send_requests = async |count: usize| {
        let mut admitted_count = 0;
        for _ in 0..count / CONCURRENCY {
            let send_offer = async |index: usize| {
                let offer = build_offer(&flooder, &listing, if index % 4 < 2 { 100 } else { LIST_PRICE });
                said(&context.get_client(index % 2).send_with_retries(offer).await)
            };
            let outcomes = join_all((0..CONCURRENCY).map(send_offer)).await;
            admitted_count += outcomes.iter().filter(|outcome| *outcome != "rate_limited").count();
        }
        admitted_count
    };
    wait_until_clear_of_midnight().await;
    assert_eq!(send_requests(DAILY_CAP + CONCURRENCY).await, DAILY_CAP);

    let mut database = context.connect_to_database().await;
    let counts_before = count_rows_when_idle(&mut database).await;
    assert_eq!(send_requests(select_size(100, 5000)).await, 0);
    for (table, row_count) in count_rows_when_idle(&mut database).await {
        let before = counts_before[&table];
        assert!(row_count <= before, "`{table}` grew from {before} to {row_count} rows past the daily cap");
    }
    let other_operators_offer = build_offer(context.get_buyer(), &listing, LIST_PRICE);
    context.get_client(context.gateway).send_ok(other_operators_offer).await;
}

/// The cap resets at midnight UTC, and a gateway's clock may be a minute off.
async fn wait_until_clear_of_midnight() {
    use rctp_wire::time::DAY;
    while !(60..DAY - 120).contains(&(rctp_gateway::clock::real_time().unix() % DAY)) {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

/// Every table's row count, once the queues that feed other tables are empty.
async fn count_rows_when_idle(database: &mut PgConnection) -> BTreeMap<String, i64> {
    let is_idle = "select not exists (select from outbox union all select from log_queue union all select from jobs)
        and not exists (select from feeds where is_due)
        and not exists (select from offers where due_at = 0 union all select from approvals where due_at = 0)";
    eventually("the background work is done", async || {
        sqlx::query_scalar::<_, bool>(is_idle).fetch_one(&mut *database).await.unwrap().then_some(())
    })
    .await;
    let tables = sqlx::query_scalar::<_, String>("select relname::text from pg_stat_user_tables");
    let mut row_counts = BTreeMap::new();
    for table in tables.fetch_all(&mut *database).await.unwrap() {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("select count(*) from {table}")));
        row_counts.insert(table, count.fetch_one(&mut *database).await.unwrap());
    }
    row_counts
}

/// A seller's agent reprices step by step and accepts many offers, and then commits a paid deal.
pub(super) async fn fill_pending_asks(context: &mut FaultContext<'_>) {
    let load = context.load;
    let client = context.get_client(context.gateway);
    let seller = context.participants.approving_seller.agent.clone();
    let listings =
        copy_listings(&context.get_info(), &context.participants.approving_sellers_listing, 3).await;
    let [sold_listing, repriced_listing, flooded_listing] = &listings[..] else { unreachable!() };
    let buyer = context.get_buyer();
    let accept_new_offer = async |buyer: &Agent, listing: &str| {
        let offer = client.send_ok(build_offer(buyer, listing, LIST_PRICE)).await;
        client.send_once(on_offer(&seller, &offer, "accept")).await
    };
    let accept = accept_new_offer(buyer, sold_listing).await.json().unwrap();
    let deal_id = text(&approve_ask(context, &accept).await["deal"]["id"]).to_owned();
    DealSteps { seller: &seller, ..context.get_deal_steps(context.gateway) }.fund_deal(&deal_id).await;

    // The floor is 40,000, so all but the first of these prices are inside the guard's bracket.
    for price in (38_600..=41_000).rev().step_by(select_size(400, 40)) {
        let outcome = said(&client.send_once(build_reprice(&seller, repriced_listing, price)).await);
        assert_eq!(outcome, if price == 41_000 { "auto" } else { "ask" }, "the reprice to {price}");
    }
    let buyers = load.buyers.iter().cycle().take(MAX_PENDING_ASKS + 1);
    let mut outcomes =
        join_all(buyers.map(async |buyer| said(&accept_new_offer(buyer, flooded_listing).await))).await;
    outcomes.retain(|outcome| outcome != "ask");
    // The reprices have left one ask pending, so two accepts exceed the limit.
    assert_eq!(outcomes, ["rate_limited"; 2]);

    let commit =
        client.send_ok(seller.post(&format!("/rctp/v1/deals/{deal_id}/commit-to-ship"), &json!({}))).await;
    assert_eq!(approve_ask(context, &commit).await["deal"]["id"], deal_id);
    // This ends the pending asks, so that the fault can be repeated.
    for listing in [repriced_listing, flooded_listing] {
        load.admin(Method::POST, &format!("listings/{listing}/takedown"), &json!({})).await.unwrap();
    }
}

/// Approves the ask in `response` by passkey, and returns its `result`.
async fn approve_ask(context: &mut FaultContext<'_>, response: &Value) -> Value {
    let ask = &response["approval"];
    let seller = &mut context.participants.approving_seller;
    seller.person.approve(text(&ask["continue_url"]), &Default::default()).await.unwrap();
    let mut approved =
        context.load.ok(seller.agent.get(&format!("/rctp/v1/approvals/{}", text(&ask["id"])))).await;
    assert_eq!(approved["approval"]["status"], "approved");
    approved["approval"]["result"].take()
}
