//! A refusal changes nothing, and reaches no upstream.

use rctp_client::Answer;
use rctp_wire::event::Checkpoint;
use serde_json::json;

use crate::harness::{Market, http, offer, ok, on_offer, redeem, said, says, sgd, text};

/// Every listing, offer, deal and ask less its record's head, the offer budgets less their daily request counts, and the shop's sessions.
async fn state(market: &Market) -> (Vec<String>, usize) {
    let rows = "select (state::jsonb - 'head' - 'requests')::text from (
        select state from listings union all select state from offers union all select state from deals
        union all select state from approvals union all select state from standings
        where state::jsonb->'spends' <> '[]' or state::jsonb->'lapsed' = 'true') as rows order by 1";
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    (
        sqlx::query_scalar(rows).fetch_all(&database).await.unwrap(),
        std::fs::read_dir(market.dir.path().join("shop")).unwrap().count(),
    )
}

#[tokio::test]
async fn each_misuse_is_refused_with_its_reason_and_changes_nothing() {
    let market = Market::start(&["--no-actors"], "").await;
    let mut seller = market.seller("a", market.agent().await).await;
    let (buyer, thief, holder) = (market.agent().await, market.agent().await, market.agent().await);
    market.register(&holder, "holder").await;
    let (open, reserved, redeemed, funded) = (
        seller.list(40_000).await,
        seller.list(40_000).await,
        seller.list(40_000).await,
        seller.list(40_000).await,
    );
    let rival = ok(offer(&thief, &reserved, 46_000)).await;
    let [unredeemed, redeemed, funded] = [
        seller.agree(&reserved, &buyer).await,
        seller.agree(&redeemed, &buyer).await,
        seller.agree(&funded, &buyer).await,
    ];
    ok(redeem(&buyer, &redeemed)).await;
    ok(redeem(&buyer, &funded)).await;
    let event = |checkpoint| {
        let amount = serde_json::from_value(sgd(45_000)).ok();
        rctp_wire::event::Event { amount, ..holder.event(text(&funded["id"]).parse().unwrap(), checkpoint) }
    };
    holder.submit(&event(Checkpoint::FundsHeld)).await.unwrap().ok().unwrap();
    let (before, reprice, price) = (
        state(&market).await,
        format!("/rctp/v1/listings/{open}/reprice"),
        json!({"list_price": sgd(41_000)}),
    );

    let mut tampered = seller.agent.post(&reprice, &price).sign().unwrap();
    *tampered.body_mut() = Some(price.to_string().replace("41", "42").into());
    assert_eq!(
        said(&Answer::read(http().execute(tampered).await.unwrap()).await.unwrap()),
        "digest_mismatch"
    );
    assert_eq!(
        says(thief.with_token(&seller.tokens.access_token).post(&reprice, &price)).await,
        "key_mismatch"
    );
    assert_eq!(says(redeem(&thief, &unredeemed)).await, "checkout_invalid");
    assert_eq!(says(redeem(&buyer, &redeemed)).await, "checkout_redeemed");
    assert_eq!(says(on_offer(&seller.agent, &rival, "accept")).await, "listing_reserved");
    assert_eq!(said(&holder.submit(&event(Checkpoint::Released)).await.unwrap()), "release_condition_unmet");
    assert_eq!(
        says(seller.agent.post(&reprice, &price).body(format!("{price}{}", " ".repeat(65_536)))).await,
        "request_too_large"
    );
    seller.person.revoke().await.unwrap();
    assert_eq!(says(seller.agent.post(&reprice, &price)).await, "grant_revoked");
    assert_eq!(state(&market).await, before);

    ok(redeem(&buyer, &unredeemed)).await;
    assert_ne!(state(&market).await, before);
}

#[tokio::test]
async fn the_marketplace_is_asked_about_its_own_items_when_listed_and_again_when_approved() {
    let lookup = crate::harness::Recorder::start(|before, _, body| {
        let is_theirs = String::from_utf8_lossy(body).contains(r#""account":"a""#);
        (http::StatusCode::OK, json!({"owned": is_theirs, "for_sale": before == 0}))
    });
    let market = Market::start(&[], &format!("upstream.item_lookup_url = '{}'", lookup.await.url)).await;
    let (mut owner, other) =
        (market.seller("a", market.agent().await).await, market.seller("b", market.agent().await).await);
    let body =
        json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000), "item_id": "sku-1"});
    let asked = ok(owner.agent.post("/rctp/v1/listings", &body)).await;
    assert_eq!(says(other.agent.post("/rctp/v1/listings", &body)).await, "not_your_listing");
    let approved = owner
        .person
        .approve(text(&asked["approval"]["continue_url"]), &crate::harness::answers("floor", "1"))
        .await;
    assert!(approved.unwrap_err().to_string().contains("no longer on sale"));
}
