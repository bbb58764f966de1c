//! Checkouts while Postgres is stopped or does not respond.

use axum::{Json, Router, routing::get};
use futures_util::future::join_all;
use http::{Method, StatusCode};
use rctp_client::{Agent, Call, mandate, profile};
use rctp_wire::key::SigningKey;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, PgConnection};

use super::{adopt_item, create_checkout};
use crate::{
    harness::{Market, Recorder, Seller, http, ok, operator, redeem, said, says, serve, text, via},
    neighbours::{await_metric, run},
};

const INDEX_IS_DOWN: &str = r#"rctp_up{part="guard_index"} 0"#;

/// A gateway whose upstream names each session after its one item, which may come from `cart_id`.
async fn start_market() -> Market {
    let upstream = Recorder::start(|_, head, body| {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let item = match head.uri.path().split('/').collect::<Vec<_>>()[1..] {
            ["items"] => return (StatusCode::OK, json!({"owned": true, "for_sale": true})),
            ["checkout-sessions"] => {
                text(body.get("cart_id").unwrap_or(&body["line_items"][0]["item"]["id"]))
            }
            ["checkout-sessions", session, ..] => session.trim_start_matches("chk-"),
            _ => return (StatusCode::NOT_FOUND, json!({})),
        };
        let line = json!({"item": {"id": item, "price": 45_000}, "quantity": 1});
        (
            StatusCode::OK,
            json!({"id": format!("chk-{item}"), "status": "incomplete", "currency": "SGD", "line_items": [line]}),
        )
    });
    let url = upstream.await.url;
    let settings = format!("upstream.url = '{url}'\nupstream.item_lookup_url = '{url}/items'");
    Market::start(&["--upstream", &url, "--no-actors"], &settings).await
}

async fn set_database(market: &Market, action: &str) {
    market
        .info
        .admin(Method::POST, &format!("/admin/v1/sandbox/database/{action}"), &json!({}))
        .await
        .unwrap();
}

async fn connect(market: &Market) -> PgConnection {
    PgConnection::connect(&market.info.database_url).await.unwrap()
}

async fn close_listing(market: &Market, item_id: &str) {
    let sale = json!({"item_id": item_id, "reference": "a", "step": "close"});
    market.info.admin(Method::POST, "/admin/v1/sales", &sale).await.unwrap();
}

/// Leaves three active guards: the items `listed` and `agreed`, and the session `chk-agreed`.
async fn create_guards(market: &Market, seller: &mut Seller, buyer: &Agent) -> Value {
    for item_id in ["closed", "listed"] {
        adopt_item(seller, item_id).await;
        close_listing(market, item_id).await;
    }
    adopt_item(seller, "listed").await;
    let listing = adopt_item(seller, "agreed").await;
    let deal = seller.agree(&listing, buyer).await;
    ok(redeem(buyer, &deal)).await;
    deal
}

fn complete_checkout<'a>(buyer: &'a Agent, session: &str, body: &Value) -> Call<'a> {
    buyer.post(&format!("/checkout-sessions/{session}/complete"), body)
}

#[tokio::test]
async fn both_replicas_forward_plain_checkouts_and_refuse_guarded_ones_while_postgres_is_stopped() {
    let market = start_market().await;
    let replica = market.replica_with("");
    let _process = replica.serve(&[]).await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let deal = create_guards(&market, &mut seller, &buyer).await;
    let own_listing = seller.list(40_000).await;
    await_metric(&replica.info, "rctp_guard_index_entries 3").await;
    set_database(&market, "stop").await;

    let token = text(&deal["checkout"]["token"]);
    let cases = [
        (create_checkout(&buyer, "plain"), "auto"),
        (create_checkout(&buyer, "closed"), "auto"),
        (buyer.get("/checkout-sessions/chk-plain"), "auto"),
        (buyer.call(Method::PUT, "/checkout-sessions/chk-plain").body("{}"), "auto"),
        (complete_checkout(&buyer, "chk-plain", &json!({})), "auto"),
        (buyer.post("/checkout-sessions/chk-plain/cancel", &json!({})), "auto"),
        (buyer.get("/things"), "auto"),
        (create_checkout(&buyer, "listed"), "unavailable"),
        (create_checkout(&buyer, &own_listing), "unavailable"),
        (buyer.post("/checkout-sessions", &json!({"cart_id": "listed"})), "unavailable"),
        (complete_checkout(&buyer, "chk-listed", &json!({})), "unavailable"),
        (buyer.get("/checkout-sessions/chk-agreed"), "unavailable"),
        (buyer.post("/checkout-sessions/chk-agreed/cancel", &json!({})), "unavailable"),
        (redeem(&buyer, &deal), "unavailable"),
        (buyer.get("/checkout-sessions/chk-plain").header("RCTP-Checkout", token), "unavailable"),
    ];
    let client = http();
    join_all([&market.info.url, &replica.origin].map(async |origin| {
        let decisions =
            join_all(cases.iter().map(async |(call, _)| said(&via(&client, origin, call).await))).await;
        assert_eq!(decisions, cases.each_ref().map(|(_, expected)| *expected), "{origin}");
    }))
    .await;

    set_database(&market, "start").await;
    adopt_item(&mut seller, "plain").await;
    await_metric(&replica.info, "rctp_guard_index_entries 4").await;
    assert_eq!(
        said(&via(&client, &replica.origin, &create_checkout(&buyer, "plain")).await),
        "checkout_required"
    );
}

#[tokio::test]
async fn a_plain_checkout_does_not_wait_for_a_database_that_hangs() {
    let market = start_market().await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    adopt_item(&mut seller, "listed").await;
    let mut connection = connect(&market).await;
    // First only the request's own reads hang, and then the index's too.
    connection.execute("begin; lock table items, checkout_sessions").await.unwrap();
    assert_eq!(says(complete_checkout(&buyer, "chk-plain", &json!({}))).await, "auto");
    connection.execute("lock table checkout_guards").await.unwrap();
    connect(&market).await.execute("select pg_current_xact_id()").await.unwrap();
    await_metric(&market.info, INDEX_IS_DOWN).await;
    assert_eq!(says(complete_checkout(&buyer, "chk-plain", &json!({}))).await, "auto");
    assert_eq!(says(create_checkout(&buyer, "listed")).await, "unavailable");
}

#[tokio::test]
async fn the_index_follows_late_commits_and_large_batches_and_fails_closed_over_its_capacity() {
    const INSERT: &str =
        "insert into checkout_sessions select gen_random_uuid(), '{}' from generate_series(1, $1)";
    let market = start_market().await;
    let small = market.replica_with("proxy.guard_index_capacity = 2");
    let _process = small.serve(&[]).await;
    let (mut early, mut late) = (connect(&market).await, connect(&market).await);
    early.execute("begin").await.unwrap();
    sqlx::query(INSERT).bind(1).execute(&mut early).await.unwrap();
    sqlx::query(INSERT).bind(10_001).execute(&mut late).await.unwrap();
    await_metric(&market.info, "rctp_guard_index_entries 10001").await;
    early.execute("commit").await.unwrap();
    await_metric(&market.info, "rctp_guard_index_entries 10002").await;

    await_metric(&small.info, INDEX_IS_DOWN).await;
    assert!(small.log().contains("proxy.guard_index_capacity (2)"));
    let buyer = market.agent().await;
    let create = async || said(&via(&http(), &small.origin, &create_checkout(&buyer, "plain")).await);
    assert_eq!(create().await, "auto");
    set_database(&market, "stop").await;
    assert_eq!(create().await, "unavailable");
}

#[tokio::test]
async fn the_migration_derives_the_same_guards_as_the_triggers() {
    let market = start_market().await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    create_guards(&market, &mut seller, &buyer).await;
    let list_guards = async || {
        let query = "select concat(id, is_session, listing) from checkout_guards where is_active order by id";
        sqlx::query_scalar::<_, String>(query).fetch_all(&mut connect(&market).await).await.unwrap()
    };
    let expected = list_guards().await;
    let revert = "drop table checkout_guards; delete from _sqlx_migrations where version = 3;
        drop function hash_item_id, guard_session, guard_item, release_item cascade";
    connect(&market).await.execute(revert).await.unwrap();
    let (is_success, output) = run(&mut market.replica_with("").command(&["migrate"]));
    assert!(is_success, "{output}");
    assert_eq!((expected.len(), list_guards().await), (3, expected));
}

#[tokio::test]
async fn without_postgres_a_direct_mandate_pays_and_an_open_one_waits() {
    let market = start_market().await;
    let key = SigningKey::generate().unwrap();
    let document = profile::with_ap2(profile::document(&[key.public()], &operator(), None));
    let profile_url = serve(Router::new().route("/", get(async move || Json(document)))).await;
    let buyer =
        Agent::new(market.info.url.parse().unwrap(), profile_url.parse().unwrap(), key.clone()).unwrap();
    set_database(&market, "stop").await;

    let checkout = ok(create_checkout(&buyer, "plain")).await;
    let constraints = json!([{"type": "checkout.line_items", "items": [{"id": "1", "acceptable_items": [{"id": "plain", "title": "A"}], "quantity": 1}]}]);
    let open = mandate::open(&constraints, key.public(), 600, &key).unwrap();
    for (mandate, expected) in [
        (None, "mandate_required"),
        (mandate::close(&open, &checkout, &market.info.url, &key).ok(), "unavailable"),
        (mandate::direct(&checkout, 600, &key).ok(), "auto"),
    ] {
        let body = json!({"ap2": {"checkout_mandate": mandate}});
        assert_eq!(says(complete_checkout(&buyer, "chk-plain", &body)).await, expected);
    }
}
