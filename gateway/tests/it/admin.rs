//! The admin API's switches, revocation, erasure, audit and counts.

mod jobs;
mod scopes;

use std::process::Command;

use http::Method;
use rctp_client::oauth;
use rctp_gateway::sandbox::{Person, Postgres};
use rctp_wire::action::Action;
use serde_json::{Value, json};

use crate::{
    harness::{
        CALLBACK, Market, Recorder, answers, deal_terms, eventually, http, offer, ok, on_offer, redeem, said,
        says, sgd, text, via,
    },
    neighbours::{await_metric, run},
};

impl Market {
    async fn admin(&self, method: Method, path: &str, body: Value) -> Value {
        self.info
            .admin(method, &format!("/admin/v1/{path}"), &body)
            .await
            .unwrap_or_else(|error| json!(error.to_string()))
    }

    async fn get(&self, path: &str) -> Value {
        self.admin(Method::GET, path, Value::Null).await
    }
}

fn listing_of(title: &str) -> Value {
    json!({"title": title, "term_set": "goods.small/1", "list_price": sgd(50_000)})
}

#[tokio::test]
async fn a_pause_stops_what_is_new_on_every_replica_and_only_chosen_sellers_list() {
    let market = Market::start(&[], "").await;
    let replica = market.replica_with("");
    let (_process, mut seller, buyer) =
        (replica.serve(&[]).await, market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let (made, draft) = (
        offer(&buyer, &listing, 45_000),
        ok(seller.agent.post("/rctp/v1/listings", &listing_of("Draft"))).await,
    );
    let open = ok(made.clone()).await;

    market.admin(Method::PATCH, "rollout", json!({"paused": true})).await;
    await_metric(&replica.info, "rctp_trading_paused 1").await;
    let counter =
        on_offer(&seller.agent, &open, "counter").body(json!({"deal_terms": deal_terms(46_000)}).to_string());
    let create = seller.agent.post("/rctp/v1/listings", &listing_of("New"));
    for call in [&offer(&buyer, &listing, 46_000), &counter, &create] {
        assert_eq!(said(&via(&http(), &replica.origin, call).await), "trading_paused");
    }
    let approve = async |person: &mut Person| {
        person.approve(text(&draft["approval"]["continue_url"]), &answers("floor", "40000")).await
    };
    assert!(approve(&mut seller.person).await.unwrap_err().to_string().contains("paused"));
    assert_eq!(ok(made).await, open, "a retry still gets its answer");
    let deal =
        format!("/rctp/v1/deals/{}", text(&ok(on_offer(&seller.agent, &open, "accept")).await["deal"]["id"]));
    let session = ok(redeem(&buyer, &ok(buyer.get(&deal)).await["deal"])).await;
    ok(buyer.post(&format!("/checkout-sessions/{}/complete", text(&session["id"])), &json!({}))).await;
    eventually("the open deal is funded", async || {
        (ok(buyer.get(&deal)).await["deal"]["status"] != "awaiting_payment").then_some(())
    })
    .await;

    market.admin(Method::PATCH, "rollout", json!({"chosen_sellers_only": true})).await;
    let switches = market.admin(Method::PATCH, "rollout", json!({"paused": false})).await;
    assert_eq!(switches["rollout"], json!({"paused": false, "chosen_sellers_only": true}));
    assert_eq!(says(create.clone()).await, "seller_not_chosen");
    let consent =
        oauth::Server::discover(&buyer).await.unwrap().request(&[Action::ListingCreate], CALLBACK).url;
    let refused = Person::sign_in(&market.info, "b")
        .await
        .unwrap()
        .approve(consent.as_str(), &Default::default())
        .await;
    assert!(refused.unwrap_err().to_string().contains("not open to your account"));
    for account in ["a", "b"] {
        market.admin(Method::PUT, "sellers", json!({"account": account, "chosen": true})).await;
    }
    assert_eq!(says(create).await, "ask");
    approve(&mut seller.person).await.unwrap();
    market.seller("b", buyer).await.list(40_000).await;
}

#[tokio::test]
async fn a_revocation_holds_on_the_other_replicas_next_call_and_is_audited() {
    let support = "s".repeat(32);
    let market = Market::start(&[], &format!("admin.tokens.support = '{support}'")).await;
    let ((_process, other), agent) = (market.replica().await, market.agent().await);
    let mut sellers = Vec::new();
    for name in ["account-1", "account-2", "account-3", "account-4"] {
        sellers.push(market.seller(name, agent.clone()).await);
    }
    let as_support = rctp_gateway::sandbox::Info { admin_token: support, ..market.info.clone() };
    for (revocation, count, standing) in [
        (json!({"grant_id": sellers[0].tokens.grant_id}), 1, 1..4),
        (json!({"account": "account-2", "profile": "https://other.example/"}), 0, 1..4),
        (json!({"account": "account-2"}), 1, 2..4),
        (json!({"profile": agent.profile()}), 2, 0..0),
    ] {
        assert_eq!(
            as_support.admin(Method::POST, "/admin/v1/revocations", &revocation).await.unwrap()["grants_revoked"],
            count
        );
        for (number, seller) in sellers.iter().enumerate() {
            let heard = said(
                &via(&http(), &other, &seller.agent.post("/rctp/v1/listings", &listing_of("Phone"))).await,
            );
            assert_eq!(heard, if standing.contains(&number) { "ask" } else { "grant_revoked" });
        }
    }
    assert!(
        text(&market.admin(Method::POST, "revocations", json!({})).await).contains("Send grant_id alone")
    );

    let page = market.get("audit?limit=3").await;
    let told = |entry: &Value| {
        format!("{} {} {}", text(&entry["token"]), text(&entry["operation"]), entry["status"])
    };
    let entries = page["audit"].as_array().unwrap();
    assert_eq!(
        entries.iter().map(told).collect::<Vec<_>>(),
        ["admin revoke 400", "support revoke 200", "support revoke 200"]
    );
    assert_eq!(
        market.get(&format!("audit?cursor={}", text(&page["pagination"]["cursor"]))).await["audit"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(!market.get("audit").await.to_string().contains("account-"));
    assert_eq!(
        market.get(&format!("sellers/{}", text(&entries[2]["details"]["seller_id"]))).await["account"],
        "account-2"
    );
}

#[tokio::test]
async fn an_erased_seller_leaves_nothing_but_records_that_still_verify() {
    const MARK: &str = "Zanzibar";
    let market = Market::start(&["--no-actors"], "").await;
    market
        .admin(Method::POST, "sign-ins", json!({"account": "a", "name": "A", "bands": {"town": MARK}}))
        .await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let mut neighbour = market.seller("b", market.agent().await).await;
    let (kept, mut listings) = (neighbour.list(40_000).await, Vec::new());
    for (number, is_signed) in [true, true, false].into_iter().enumerate() {
        let mut body = listing_of(&format!("{MARK} {number}"));
        (body["description"], body["facts"], body["item_id"]) =
            (MARK.into(), json!({"brand": MARK}), format!("item-{number}").into());
        let asked = ok(seller.agent.post("/rctp/v1/listings", &body)).await;
        if is_signed {
            seller
                .person
                .approve(text(&asked["approval"]["continue_url"]), &answers("floor", "40000"))
                .await
                .unwrap();
        }
        listings.push(text(&asked["listing"]["id"]).to_owned());
    }
    let (deal, open) =
        (seller.agree(&listings[0], &buyer).await, ok(offer(&buyer, &listings[1], 45_000)).await);
    let session = ok(redeem(&buyer, &deal)).await;
    let seller_id =
        ok(buyer.get(&format!("/rctp/v1/listings/{}", listings[0]))).await["listing"]["seller"]["id"].take();
    for search in [
        "item_id=item-0".into(),
        format!("seller_id={}", text(&seller_id)),
        format!("checkout_id={}", text(&session["id"])),
    ] {
        assert_eq!(
            market.get(&format!("deals?{search}")).await["deals"][0]["record_id"],
            deal["record_id"],
            "{search}"
        );
    }
    assert_eq!(market.get("deals?disputed=true").await["deals"], json!([]));

    let erase = async || market.admin(Method::POST, "erasures", json!({"account": "a"})).await;
    assert!(text(&erase().await).contains("once that has ended"));
    assert_eq!(
        says(seller.agent.get("/rctp/v1/listings")).await,
        "auto",
        "a refused erasure changes nothing"
    );
    ok(buyer.post(&format!("/checkout-sessions/{}/cancel", text(&session["id"])), &json!({}))).await;
    market.info.advance(3700).await.unwrap();
    let dump = |more: &[&str]| {
        run(Command::new(Postgres::program("pg_dump").unwrap()).arg(&market.info.database_url).args(more)).1
    };
    assert!(dump(&[]).contains(MARK));
    assert_eq!(
        [erase().await["seller_id"].take(), erase().await["seller_id"].take()],
        [seller_id.clone(), Value::Null]
    );

    let left = dump(&["--exclude-table=notices", "--exclude-table=idempotency_keys"]);
    assert_eq!(left.lines().find(|line| line.contains(MARK)), None);
    let counts = "select (select count(*) from passkeys), (select count(distinct seller) from assertions), (select count(sealed) from listings),
        (select count(sealed) from deals), (select count(account_hash) from sellers), (select count(*) from refresh_tokens)";
    assert_eq!(
        run(Command::new(Postgres::program("psql").unwrap()).args([
            "-XAtc",
            counts,
            &market.info.database_url
        ]))
        .1,
        "1|1|1|0|1|1\n"
    );
    assert!(text(&market.get(&format!("sellers/{}", text(&seller_id))).await).contains("no such thing"));
    assert_eq!(says(seller.agent.get("/rctp/v1/listings")).await, "grant_revoked");
    assert_eq!(
        ok(buyer.get(&format!("/rctp/v1/offers/{}", text(&open["offer"]["id"])))).await["offer"]["status"],
        "expired"
    );
    assert_eq!(says(offer(&buyer, &kept, 100)).await, "below_floor");
    market.info.advance(3 * 86_400).await.unwrap();
    assert!(!dump(&["--table=idempotency_keys"]).contains(MARK));
    let (is_sound, printed) = run(&mut market.replica_with("").command(&["check", "--data"]));
    assert!(is_sound && printed.contains("4 listings open, and 7 records verify"), "{printed}");
}

#[tokio::test]
async fn an_item_that_the_marketplace_starts_to_sell_cannot_be_listed_meanwhile() {
    let market = Market::start(&[], "").await;
    let mut seller = market.seller("a", market.agent().await).await;
    let mut body = listing_of("Phone");
    body["item_id"] = "item".into();
    let asked = ok(seller.agent.post("/rctp/v1/listings", &body)).await;
    let sale = async |step: &str| {
        market
            .admin(Method::POST, "sales", json!({"item_id": "item", "reference": "order", "step": step}))
            .await
    };
    assert_eq!(sale("reserve").await, json!({}));
    assert!(
        seller
            .person
            .approve(text(&asked["approval"]["continue_url"]), &answers("floor", "40000"))
            .await
            .is_err()
    );
    assert_eq!(says(seller.agent.post("/rctp/v1/listings", &body)).await, "listing_reserved");
    sale("release").await;
    assert_eq!(says(seller.agent.post("/rctp/v1/listings", &body)).await, "ask");
}

#[tokio::test]
async fn observe_mode_counts_what_it_would_refuse_by_operator_and_reason_across_replicas() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(
        &[],
        &format!("proxy.mode = 'observe'\nproxy.public_paths = ['/open']\nupstream.url = '{}'", upstream.url),
    )
    .await;
    let ((_process, other), good, blocked) =
        (market.replica().await, market.agent().await, market.agent().await);
    market.admin(Method::PUT, "parties", json!({"profile": blocked.profile(), "blocked": true})).await;
    for origin in [&market.info.url, &other] {
        assert_eq!(said(&via(&http(), origin, &good.get("/things")).await), "auto");
        for (path, agent) in
            [("things", r#"profile="https://bot.partner.example/ucp""#), ("things", ""), ("open", "")]
        {
            assert_eq!(
                http()
                    .get(format!("{origin}/{path}"))
                    .header("ucp-agent", agent)
                    .send()
                    .await
                    .unwrap()
                    .status(),
                200
            );
        }
    }
    assert_eq!(says(blocked.get("/things")).await, "auto");
    let origin = |agent: &rctp_client::Agent| agent.profile().as_str().trim_end_matches('/').to_owned();
    let expected = json!([
        {"operator": "(none)", "passed": 0, "would_refuse": {"signature_missing": 2}},
        {"operator": "partner.example", "passed": 0, "would_refuse": {"signature_missing": 2}},
        {"operator": origin(&blocked), "passed": 0, "would_refuse": {"operator_blocked": 1}},
        {"operator": origin(&good), "passed": 2, "would_refuse": {}},
    ]);
    eventually("both replicas' counts", async || {
        (market.get("observations").await["operators"] == expected).then_some(())
    })
    .await;
    await_metric(&market.info, r#"rctp_observed_total{reason="signature_missing"} 2"#).await;
}
