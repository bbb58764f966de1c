//! The log, delivered content and timelines, where a vector cannot reach.

use std::fs;

use http::Method;
use rctp_wire::{event::Checkpoint, noun::Deal};
use serde_json::{Value, json};

use crate::{
    harness::{Market, answers, eventually, http, offer, ok, on_offer, rctp, redeem, says, sgd, text},
    neighbours::{await_metric, run},
};

#[tokio::test(flavor = "multi_thread")]
async fn verify_checks_inclusion_and_growth_across_a_key_rotation_and_a_changed_tree_is_never_signed() {
    let market = Market::start(&["--no-actors"], "").await;
    let (mut seller, buyer, dir) =
        (market.seller("a", market.agent().await).await, market.agent().await, market.dir.path());
    let checkpoint = async || {
        market.info.advance(0).await.unwrap();
        http()
            .get(format!("{}/rctp/v1/log/checkpoint", market.info.url))
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap()
    };
    let (listing, older) = (seller.list(40_000).await, checkpoint().await);
    let size = older.lines().nth(1).unwrap();
    assert!(run(rctp().args(["keys", "rotate", "--after", "0"]).arg(dir.join("keys.json"))).0);
    let keys = eventually("the key is taken up", async || {
        Some(ok(buyer.get("/rctp/v1/keys")).await).filter(|keys| keys["log_keys"][1].is_string())
    })
    .await;
    let deal = seller.agree(&listing, &buyer).await;
    let path = format!("/rctp/v1/records/{}?since={size}", text(&deal["record_id"]));
    let sound = eventually("both entries are in the log", async || {
        Some(ok(buyer.get(&path)).await).filter(|export| export["log"]["proofs"][1].is_object())
    })
    .await;

    fs::write(dir.join("public.json"), keys.to_string()).unwrap();
    let verify = |export: &Value, older: &str, expected: Result<&str, &str>| {
        fs::write(dir.join("record.json"), export.to_string())
            .and(fs::write(dir.join("older.txt"), older))
            .unwrap();
        let (passed, printed) = run(rctp()
            .args(["verify", "record.json", "--keys", "public.json", "--checkpoint", "older.txt"])
            .current_dir(dir));
        assert!(
            passed == expected.is_ok() && printed.contains(expected.unwrap_or_else(|fault| fault)),
            "{printed}"
        );
    };
    let with = |pointer: &str, value: &Value| {
        let mut changed = sound.clone();
        *changed.pointer_mut(pointer).unwrap() = value.clone();
        changed
    };
    verify(&sound, &older, Ok("2 of 2 entries are proven"));
    verify(&sound, &format!("\u{feff}{}\r\n", older.replace('\n', " \r\n")), Ok("extends the older one"));
    verify(&ok(buyer.get(&format!("/rctp/v1/log?since={size}"))).await, &older, Ok("extends the older one"));
    verify(&with("/log/proofs/1", &sound["log"]["proofs"][0]), &older, Err("entry 1 is bad"));
    verify(&with("/log/consistency/0", &sound["log"]["proofs"][0]["hashes"][0]), &older, Err("forked"));
    verify(&with("/record/entries", &json!([sound["record"]["entries"][0]])), &older, Err("cut short"));
    verify(&sound, &older.replacen(&format!("\n{size}\n"), "\n1\n", 1), Err("none of the log's keys signed"));
    assert_eq!(says(buyer.get("/rctp/v1/log?index=99")).await, "not_found");
    assert_eq!(says(buyer.get("/rctp/v1/log?since=99")).await, "invalid_request");

    let (database, last) =
        (sqlx::PgPool::connect(&market.info.database_url).await.unwrap(), checkpoint().await);
    let flip = async || {
        sqlx::query("update log_tiles set hashes = set_bit(hashes, 0, 1 - get_bit(hashes, 0))")
            .execute(&database)
            .await
            .unwrap()
    };
    flip().await;
    assert_eq!(says(offer(&buyer, &listing, 45_000)).await, "listing_reserved");
    await_metric(&market.info, r#"rctp_up{part="log"} 0"#).await;
    assert_eq!(ok(buyer.get("/rctp/v1/log")).await["log"]["checkpoint"], last);
    flip().await;
    assert_ne!(checkpoint().await, last);
}

#[tokio::test(flavor = "multi_thread")]
async fn content_is_taken_up_to_its_limit_kept_sealed_and_dropped_after_its_time() {
    let market = Market::start(&[], "").await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let asked = ok(seller.agent.post(
        "/rctp/v1/listings",
        &json!({"title": "planted title", "term_set": "digital/1", "list_price": sgd(500)}),
    ))
    .await;
    seller.person.approve(text(&asked["approval"]["continue_url"]), &answers("floor", "400")).await.unwrap();
    let terms =
        json!({"price": sgd(500), "fulfillment_option_id": "digital", "payment_term_id": "protected"});
    let made =
        ok(buyer
            .post("/rctp/v1/offers", &json!({"listing_id": asked["listing"]["id"], "deal_terms": terms})))
        .await;
    let path =
        format!("/rctp/v1/deals/{}", text(&ok(on_offer(&seller.agent, &made, "accept")).await["deal"]["id"]));
    let reach = async |what: &str, value: &str| {
        eventually(value, async || {
            Some(ok(buyer.get(&path)).await["deal"].take()).filter(|deal| deal[what] == value)
        })
        .await
    };
    let unpaid = reach("status", "awaiting_payment").await;
    let deal: Deal = serde_json::from_value(unpaid.clone()).unwrap();
    let (database, largest) =
        (sqlx::PgPool::connect(&market.info.database_url).await.unwrap(), b"planted ".repeat(1 << 17));
    let stored = async || {
        sqlx::query_scalar::<_, Vec<u8>>("select sealed from contents").fetch_all(&database).await.unwrap()
    };
    assert_eq!(says(seller.agent.deliver(&deal, b"too early").unwrap()).await, "release_condition_unmet");
    assert!(stored().await.is_empty());

    let session = ok(redeem(&buyer, &unpaid)).await;
    ok(buyer.post(&format!("/checkout-sessions/{}/complete", text(&session["id"])), &json!({}))).await;
    reach("status", "funded").await;
    assert_eq!(
        says(seller.agent.deliver(&deal, &[&largest[..], b"!"].concat()).unwrap()).await,
        "request_too_large"
    );
    let sent = ok(seller.agent.deliver(&deal, &largest).unwrap()).await;
    let fetched = ok(buyer.get(&format!("{path}/deliveries/1"))).await;
    assert_eq!(
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text(&fetched["delivery"]["content"]))
            .unwrap(),
        largest
    );
    assert!(
        memchr::memmem::find(&stored().await[0], &text(&fetched["delivery"]["content"]).as_bytes()[..16])
            .is_none()
    );
    let for_staff = market
        .info
        .admin(Method::GET, &format!("/admin/v1/deals/{}/delivery", deal.id), &Value::Null)
        .await
        .unwrap();
    assert_eq!(for_staff["delivery"], fetched["delivery"]);

    let link = text(&sent["deal"]["timeline_url"]);
    let page = http().get(link).send().await.unwrap().text().await.unwrap();
    assert!(page.contains("The seller delivered it") && !page.contains("planted"), "{page}");
    assert_eq!(http().get(format!("{link}x")).send().await.unwrap().status(), 404);

    // The play holder follows a deal even after its end.
    buyer.submit(&buyer.event(deal.id, Checkpoint::Accepted)).await.unwrap().ok().unwrap();
    reach("status", "released").await;
    seller.person.sign_step(&deal.id.to_string(), "repay").await.unwrap();
    reach("repayment", "made").await;
    market.info.advance(30 * 86_400).await.unwrap();
    let bands =
        ok(buyer.get(&format!("/rctp/v1/listings/{}", deal.listing_id))).await["listing"]["seller"]["bands"]
            .take();
    assert_eq!(
        [&bands["localhost:sales"], &bands["localhost:refunds"], &bands["localhost:on_time"]],
        ["1+", "1+", "95%+"]
    );
    assert!(
        says(buyer.get(&format!("{path}/deliveries/1"))).await == "not_found" && stored().await.is_empty()
    );

    let asked = ok(seller.agent.post(
        "/rctp/v1/listings",
        &json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000)}),
    ))
    .await;
    let terms = [("floor", "400"), ("buyer_requirements", "localhost:has_bought")]
        .map(|(name, value)| (name.into(), value.into()));
    seller.person.approve(text(&asked["approval"]["continue_url"]), &terms.into()).await.unwrap();
    assert_eq!(says(offer(&buyer, text(&asked["listing"]["id"]), 50_000)).await, "auto");
    assert_eq!(
        says(offer(&market.agent().await, text(&asked["listing"]["id"]), 50_000)).await,
        "buyer_requirements_unmet"
    );
}
