//! The marketplace's own part, through the admin API.

use http::Method;
use serde_json::{Value, json};

use crate::harness::{Market, Recorder, eventually, offer, ok, on_offer, redeem, says, sgd, text};

async fn sale(market: &Market, item: &str, reference: &str, step: &str) -> String {
    let body = json!({"item_id": item, "reference": reference, "step": step});
    match market.info.admin(Method::POST, "/admin/v1/sales", &body).await {
        Ok(answer) => answer["listing"]["status"].as_str().unwrap_or("unlisted").into(),
        Err(_) => "refused".into(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sale_in_the_marketplaces_own_app_and_an_accept_never_both_win() {
    let market = Market::start(&[], "").await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    for _ in 0..5 {
        let item = seller.list(40_000).await;
        let made = ok(offer(&buyer, &item, 45_000)).await;
        let race = tokio::join!(
            sale(&market, &item, "order", "reserve"),
            says(on_offer(&seller.agent, &made, "accept"))
        );
        assert!(
            matches!((&*race.0, &*race.1), ("reserved", "listing_reserved") | ("refused", "auto")),
            "{race:?}"
        );
    }

    let item = seller.list(40_000).await;
    let made = ok(offer(&buyer, &item, 45_000)).await;
    for (reference, step, expected) in [
        ("a", "reserve", "reserved"),
        ("a", "reserve", "reserved"),
        ("b", "reserve", "refused"),
        ("b", "sold", "refused"),
        ("b", "release", "reserved"),
        ("a", "release", "open"),
        ("b", "sold", "sold"),
        ("b", "sold", "sold"),
        ("a", "reserve", "refused"),
        ("b", "release", "sold"),
        ("b", "close", "closed"),
        ("c", "reserve", "unlisted"),
    ] {
        assert_eq!(sale(&market, &item, reference, step).await, expected, "{reference} {step}");
    }
    assert_eq!(says(on_offer(&seller.agent, &made, "accept")).await, "listing_closed");
}

#[tokio::test]
async fn the_marketplace_hears_of_asks_and_disputes_relays_events_and_rules() {
    let hook = Recorder::agreeable().await;
    let market = Market::start(&["--no-actors"], &format!("admin.webhook_url = '{}'", hook.url)).await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let deal = seller.agree(&listing, &buyer).await;
    ok(redeem(&buyer, &deal)).await;
    let relay = async |mut event: Value| {
        (event["jti"], event["occurred_at"]) = (json!(uuid::Uuid::new_v4()), json!("2027-01-01T00:00:00Z"));
        let answer = market
            .info
            .admin(Method::POST, &format!("/admin/v1/deals/{}/events", text(&deal["id"])), &event)
            .await;
        answer.map_or_else(|_| "refused".into(), |answer| text(&answer["deal"]["status"]).to_owned())
    };
    assert_eq!(relay(json!({"type": "funds_held", "amount": sgd(45_000)})).await, "funded");
    for early in [
        json!({"type": "accepted"}),
        json!({"type": "released"}),
        json!({"type": "ruling", "status": "release"}),
    ] {
        assert_eq!(relay(early).await, "refused");
    }
    seller.person.sign_step(text(&deal["id"]), "disputed").await.unwrap();
    let disputed =
        market.info.admin(Method::GET, "/admin/v1/deals?disputed=true", &Value::Null).await.unwrap();
    assert_eq!(disputed["deals"][0]["id"], deal["id"]);
    assert_eq!(relay(json!({"type": "ruling", "status": "refund"})).await, "refund_due");
    assert_eq!(relay(json!({"type": "refund"})).await, "refunded");

    let get = async |path: String| {
        market.info.admin(Method::GET, &format!("/admin/v1/{path}"), &Value::Null).await.unwrap()
    };
    let events = get("events".into()).await["events"].take();
    assert_eq!([&events[0]["type"], &events[1]["type"]], ["passkey.added", "approval.created"]);
    assert_eq!(get(format!("sellers/{}", text(&events[1]["listing"]["seller"]["id"]))).await["account"], "a");
    assert!(events.to_string().contains(r#""status":"disputed""#) && !events.to_string().contains("token"));
    eventually("each is pushed", async || {
        (hook.seen().len() == events.as_array().unwrap().len()).then_some(())
    })
    .await;

    assert_eq!(get(format!("deals/{}", text(&deal["id"]))).await["deal"]["status"], "refunded");
    let record =
        serde_json::from_value(get(format!("records/{}", text(&deal["record_id"]))).await["record"].take())
            .unwrap();
    let keys =
        rctp_wire::key::KeySet::from_jwks(ok(buyer.get("/rctp/v1/keys")).await["keys"].as_array().unwrap());
    let verified = rctp_wire::record::verify(&record, &keys);
    assert!(
        verified.bad.is_none()
            && verified.entries.last().unwrap().to_string().starts_with("market   relayed refund")
    );
}
