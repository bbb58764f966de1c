//! What settlement needs beyond the vectors: changed settings, stored rows, and the admin API's input checks.

use std::fs;

use http::Method;
use rctp_gateway::sandbox::{Info, throwaway_dir};
use serde_json::{Value, json};

use crate::{
    harness::{Market, Recorder, eventually, ok, rctp, redeem, says, sgd, text},
    neighbours::run,
};

async fn call_admin(info: &Info, method: Method, path: &str, body: Value) -> Result<Value, String> {
    info.admin(method, &format!("/admin/v1/{path}"), &body).await.map_err(|error| error.to_string())
}

/// Relays an event whose `jti` is made from `number`, and returns the deal.
async fn relay_event(info: &Info, deal: &Value, number: u128, mut event: Value) -> Result<Value, String> {
    event["jti"] = json!(uuid::Uuid::from_u128(number));
    event["occurred_at"] = json!("2027-01-01T00:00:00Z");
    Ok(call_admin(info, Method::POST, &format!("deals/{}/events", text(&deal["id"])), event).await?["deal"]
        .take())
}

fn build_payment() -> Value {
    json!({"type": "funds_held", "amount": sgd(45_000)})
}

/// A deal whose price the marketplace has relayed as held.
async fn create_funded_deal(market: &Market) -> Value {
    let mut seller = market.seller("a", market.agent().await).await;
    let buyer = market.agent().await;
    let listing = seller.list(40_000).await;
    let deal = seller.agree(&listing, &buyer).await;
    ok(redeem(&buyer, &deal)).await;
    relay_event(&market.info, &deal, 1, build_payment()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deal_keeps_its_commission_holds_and_feed_when_the_settings_and_public_url_change() {
    let webhook = Recorder::agreeable().await;
    let settings =
        |points| format!("admin.webhook_url = '{}'\nmarket.commission_basis_points = {points}", webhook.url);
    let market = Market::start(&["--no-actors"], &settings(500)).await;
    let deal = create_funded_deal(&market).await;
    let cursor =
        call_admin(&market.info, Method::GET, "events", Value::Null).await.unwrap()["pagination"]["cursor"]
            .take();

    let Market { info: old_info, process, dir } = market;
    // Holding the old port guarantees that the new sandbox has another public URL.
    drop(process);
    let old_port = old_info.url.rsplit(':').next().unwrap();
    let _old_socket = std::net::TcpListener::bind(format!("127.0.0.1:{old_port}"));
    fs::write(dir.path().join("settings.toml"), settings(2000)).unwrap();
    let market = Market::start_in(dir, &["--no-actors", "--port", "0"]).await;
    let info = &market.info;
    assert_ne!(info.url, old_info.url);

    let retried = relay_event(info, &deal, 1, build_payment()).await.unwrap();
    assert_eq!(retried["holds"].as_array().unwrap().len(), 1, "a retry is not a second payment");
    call_admin(info, Method::POST, &format!("deals/{}/dispute", text(&deal["id"])), json!({})).await.unwrap();
    relay_event(info, &deal, 2, json!({"type": "ruling", "status": "release"})).await.unwrap();
    let released = relay_event(info, &deal, 3, json!({"type": "released"})).await.unwrap();
    assert_eq!(
        released["settlement"],
        json!({"currency": "SGD", "seller": 42_750, "buyer": 0, "marketplace": 2250})
    );

    let page =
        call_admin(info, Method::GET, &format!("events?after={}", text(&cursor)), Value::Null).await.unwrap();
    let statuses: Vec<_> =
        page["events"].as_array().unwrap().iter().map(|event| text(&event["deal"]["status"])).collect();
    assert_eq!(statuses, ["disputed", "release_due", "released"]);
    let last_id = text(&page["pagination"]["cursor"]);
    eventually("the webhook gets the last event", async || {
        webhook.seen().iter().any(|(head, _)| head.headers["webhook-id"] == last_id).then_some(())
    })
    .await;
}

#[tokio::test]
async fn the_admin_api_refuses_unknown_members_and_lists_frozen_deals() {
    let market = Market::start(&["--no-actors"], "").await;
    let (info, deal) = (&market.info, create_funded_deal(&market).await);
    let id = text(&deal["id"]);
    let description = call_admin(info, Method::GET, "openapi.json", Value::Null).await.unwrap();
    for (path, operations) in description["paths"].as_object().unwrap() {
        let path = path.replace("/admin/v1/", "").replace("{id}", id);
        for method in operations.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let with_query = call_admin(info, method.clone(), &format!("{path}?surplus=1"), json!({})).await;
            let error = with_query.expect_err(&path);
            assert!(
                error.contains("surplus") || error.contains("takes no query"),
                "{method} {path}: {error}"
            );
            if method != Method::GET {
                let error =
                    call_admin(info, method.clone(), &path, json!({"surplus": 1})).await.expect_err(&path);
                assert!(error.contains("surplus"), "{method} {path}: {error}");
            }
        }
    }

    for (act, expected_count) in [("freeze", 1), ("unfreeze", 0)] {
        call_admin(info, Method::POST, &format!("deals/{id}/{act}"), json!({})).await.unwrap();
        let frozen = call_admin(info, Method::GET, "deals?frozen=true", Value::Null).await.unwrap();
        assert_eq!(frozen["deals"].as_array().unwrap().len(), expected_count);
    }

    let [first, second] = ["https://first.example/ucp", "https://second.example/ucp"];
    let put_party = async |party| call_admin(info, Method::PUT, "parties", party).await;
    assert!(
        put_party(json!({"profile": first, "successor": second})).await.unwrap_err().contains("role holder")
    );
    put_party(json!({"profile": second, "roles": ["holder"]})).await.unwrap();
    put_party(json!({"profile": first, "successor": second})).await.unwrap();
    assert!(
        put_party(json!({"profile": second, "successor": first})).await.unwrap_err().contains("leads back")
    );
}

#[tokio::test]
async fn a_row_of_a_newer_format_is_refused_and_left_unchanged() {
    let market = Market::start(&["--no-actors"], "").await;
    let mut seller = market.seller("a", market.agent().await).await;
    let listing = seller.list(40_000).await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    let reprice = async |amount| {
        says(
            seller
                .agent
                .post(&format!("/rctp/v1/listings/{listing}/reprice"), &json!({"list_price": sgd(amount)})),
        )
        .await
    };
    let read_listing = async || {
        sqlx::query_scalar::<_, String>("select state from listings").fetch_one(&database).await.unwrap()
    };
    let run_statement =
        async |statement: &'static str| sqlx::query(statement).execute(&database).await.unwrap();

    run_statement("update listings set format = format + 1").await;
    let stored = read_listing().await;
    assert_eq!(reprice(51_000).await, "unavailable");
    assert_eq!(read_listing().await, stored);
    eventually("the log names the format", async || {
        let log = fs::read_to_string(market.dir.path().join("log")).unwrap();
        log.contains("Listing has format 3, and this version of rctp reads up to format 2").then_some(())
    })
    .await;
    run_statement("update listings set format = format - 1").await;
    assert_eq!(reprice(51_000).await, "auto");

    run_statement(r#"update listings set state = (state::jsonb || '{"added_later": 1}')::text"#).await;
    assert_eq!(reprice(52_000).await, "unavailable");
    assert!(read_listing().await.contains("added_later"));
}

#[test]
fn verify_shows_the_shares_of_the_split_story() {
    let output_directory = throwaway_dir().unwrap();
    let (has_succeeded, output) = run(rctp().args(["demo", "split", "--out"]).arg(output_directory.path()));
    assert!(has_succeeded && output.contains("reason=already_settled"), "{output}");
    let (has_succeeded, output) = run(rctp().arg("verify").arg(output_directory.path().join("record.json")));
    assert!(has_succeeded, "{output}");
    for expected in [
        "total is SGD 420.00: price SGD 450.00, discount -SGD 45.00, fulfillment SGD 15.00.",
        "add up to the SGD 420.00 held: seller SGD 350.00, buyer SGD 100.00, marketplace -SGD 30.00. Each status",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}
