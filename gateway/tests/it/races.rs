//! Calls that arrive at once, at two replicas.

pub(crate) mod locks;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use rctp_client::{Answer, Call};
use rctp_wire::bidding::AwardReason;
use serde_json::json;

use crate::harness::{Market, deal_terms, http, offer, ok, on_offer, redeem, request, said, sgd, text, via};

/// Sends every other call to each replica.
async fn at_once(origins: [&str; 2], calls: &[Call<'_>]) -> Vec<Answer> {
    let client = http();
    join_all(calls.iter().zip(origins.iter().cycle()).map(|(call, origin)| via(&client, origin, call))).await
}

fn tally(answers: &[Answer]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    answers.iter().for_each(|answer| *counts.entry(said(answer)).or_default() += 1);
    counts.iter().map(|(said, count)| format!("{count} {said}")).collect::<Vec<_>>().join(", ")
}

#[tokio::test(flavor = "multi_thread")]
async fn budgets_keys_accepts_and_asks_are_exact_across_replicas() {
    let market = Market::start(&[], "").await;
    let (_replica, second) = market.replica().await;
    let origins = [market.info.url.as_str(), &second];
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let (listing, other_listing) = (seller.list(40_000).await, seller.list(40_000).await);

    let lows: Vec<_> = (0..30).map(|_| offer(&buyer, &listing, 1)).collect();
    assert_eq!(tally(&at_once(origins, &lows).await), "3 below_floor, 27 offer_budget_exhausted");
    let for_person = |person: u32| json!({"listing_id": listing, "deal_terms": deal_terms(45_000), "buyer_ref": person.to_string()});
    let crowd = at_once(
        origins,
        &(0..30).map(|person| buyer.post("/rctp/v1/offers", &for_person(person))).collect::<Vec<_>>(),
    )
    .await;
    assert_eq!(tally(&crowd), "7 auto, 23 offer_budget_exhausted");

    let retries = at_once(origins, &vec![offer(&buyer, &other_listing, 45_000); 20]).await;
    assert_eq!(tally(&retries), "20 auto");
    assert_eq!(
        retries.iter().map(|answer| (&answer.body, answer.receipt())).collect::<BTreeSet<_>>().len(),
        1
    );
    // One key on two listings has no lock in common.
    for round in 0..10 {
        let ask = |listing| {
            buyer
                .post(&format!("/rctp/v1/listings/{listing}/questions"), &json!({"fact": "brand"}))
                .header("Idempotency-Key", &round.to_string())
        };
        assert_eq!(
            tally(&at_once(origins, &[ask(&listing), ask(&other_listing)]).await),
            "1 auto, 1 idempotency_conflict"
        );
    }

    let open = crowd.iter().filter(|answer| said(answer) == "auto");
    let accepts = at_once(
        origins,
        &open.map(|answer| on_offer(&seller.agent, &answer.json().unwrap(), "accept")).collect::<Vec<_>>(),
    )
    .await;
    assert_eq!(tally(&accepts), "1 auto, 6 listing_reserved");
    let deal = accepts.iter().find(|answer| said(answer) == "auto").unwrap().json().unwrap();
    let deal = ok(buyer.get(&format!("/rctp/v1/deals/{}", text(&deal["deal"]["id"])))).await["deal"].take();
    let redemptions =
        at_once([origins[0]; 2], &(0..10).map(|_| redeem(&buyer, &deal)).collect::<Vec<_>>()).await;
    assert_eq!(tally(&redemptions), "1 auto, 9 checkout_redeemed");

    let propose =
        |title: u32| json!({"title": title.to_string(), "term_set": "goods.small/1", "list_price": sgd(100)});
    let asks: Vec<_> = (0..70).map(|title| seller.agent.post("/rctp/v1/listings", &propose(title))).collect();
    assert_eq!(tally(&at_once(origins, &asks).await), "50 ask, 20 rate_limited");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_award_that_races_an_accept_sells_the_item_once() {
    let market = Market::start(&[], "").await;
    let (_replica, second) = market.replica().await;
    let mut origins = [market.info.url.as_str(), &second];
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let mut rounds = Vec::new();
    for _ in 0..8 {
        let listing = seller.list(20_000).await;
        let (commit, opening) = seller.commit(&ok(request(&buyer, "rfq")).await, &listing, 44_000);
        rounds.push((ok(commit).await, opening, ok(offer(&buyer, &listing, 45_000)).await));
    }
    market.info.advance(300).await.unwrap();
    for (bid, opening, _) in &rounds {
        ok(seller.reveal(bid, opening)).await;
    }
    market.info.advance(300).await.unwrap();
    for (bid, _, offered) in &rounds {
        let award = buyer.award(text(&bid["bid"]["id"]).parse().unwrap(), AwardReason::Price).unwrap();
        origins.reverse();
        let answers = at_once(origins, &[award, on_offer(&seller.agent, offered, "accept")]).await;
        assert_eq!(tally(&answers), "1 auto, 1 listing_reserved");
    }

    let fixed = seller.post(20_000, json!({"format": "fixed_price"})).await;
    let take = |person: u32| {
        let body = json!({"deal_terms": deal_terms(50_000), "buyer_ref": person.to_string()});
        buyer.post(&format!("/rctp/v1/listings/{fixed}/take"), &body)
    };
    assert_eq!(
        tally(&at_once(origins, &(0..10).map(take).collect::<Vec<_>>()).await),
        "1 auto, 9 listing_reserved"
    );
    let requests: Vec<_> = (0..210).map(|_| request(&buyer, "rfq")).collect();
    assert_eq!(tally(&at_once(origins, &requests).await), "192 auto, 18 offer_budget_exhausted");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_that_follows_a_busy_feed_misses_nothing_and_pages_cover_a_list() {
    let market = Market::start(&[], "offer_budget.per_operator = 1000").await;
    let (_replica, second) = market.replica().await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listings = [seller.list(40_000).await, seller.list(40_000).await, seller.list(40_000).await];
    let body = |n: usize| json!({"listing_id": listings[n % 3], "deal_terms": deal_terms(45_000), "buyer_ref": n.to_string()});
    let calls: Vec<_> = (0..330).map(|n| buyer.post("/rctp/v1/offers", &body(n))).collect();

    let make = async {
        for wave in calls.chunks(30) {
            assert_eq!(tally(&at_once([&market.info.url, &second], wave).await), "30 auto");
        }
    };
    let (mut told, mut cursor) = (Vec::new(), String::new());
    let follow = crate::harness::eventually("every offer is in the feed", async || {
        for event in
            ok(buyer.get(&format!("/rctp/v1/events?after={cursor}"))).await["events"].as_array().unwrap()
        {
            told.push(text(&event["offer"]["id"]).to_owned());
            cursor = text(&event["id"]).to_owned();
        }
        (told.len() >= calls.len()).then_some(())
    });
    tokio::join!(make, follow);

    let mut listed = BTreeSet::new();
    for listing in &listings {
        let first = ok(seller.agent.get(&format!("/rctp/v1/offers?listing_id={listing}"))).await;
        let rest = ok(seller.agent.get(&format!(
            "/rctp/v1/offers?listing_id={listing}&cursor={}",
            text(&first["pagination"]["cursor"])
        )))
        .await;
        assert_eq!(
            (first["offers"].as_array().unwrap().len(), &rest["pagination"]["has_next_page"]),
            (100, &json!(false))
        );
        listed.extend(
            [first, rest]
                .iter()
                .flat_map(|page| page["offers"].as_array().unwrap())
                .map(|offer| text(&offer["id"]).to_owned()),
        );
    }
    assert_eq!((told.len(), BTreeSet::from_iter(told)), (330, listed));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_listing_fails_its_own_calls_and_none_of_its_neighbours() {
    let market =
        Market::start(&[], "database.lanes = 1\noffer_budget = { per_agent = 100, per_operator = 100 }")
            .await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listings = [seller.list(40_000).await, seller.list(1).await];
    // Someone with the database, and not the keys, tries to give one listing another's floor.
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    let swap = "update listings set sealed = (select sealed from listings where state::json->>'id' = $2) where state::json->>'id' = $1";
    sqlx::query(swap).bind(&listings[0]).bind(&listings[1]).execute(&database).await.unwrap();

    let calls: Vec<_> = (0..40).map(|n| offer(&buyer, &listings[n % 2], 45_000)).collect();
    assert_eq!(tally(&at_once([&market.info.url; 2], &calls).await), "20 auto, 20 unavailable");
}
