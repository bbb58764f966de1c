//! The floor goes nowhere.

use std::{fs, process::Command};

use http::StatusCode;
use rctp_client::{Answer, Call};
use rctp_wire::{digest::from_base64url, key::SigningKey};
use serde_json::{Value, json};

use crate::harness::{
    Market, Recorder, answers, deal_terms, eventually, offer, ok, on_offer, redeem, said, sgd, text,
};

/// The text with each JWS's payload decoded in its place, and its signature left out.
fn decoded(text: &str) -> String {
    let is_jws = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let words = text.split_inclusive(|c| !is_jws(c));
    let decode = |word: &str| from_base64url(word.strip_prefix("eyJ")?.split('.').nth(1)?);
    words
        .map(|word| {
            decode(word)
                .map_or_else(|| word.to_owned(), |payload| decoded(&String::from_utf8_lossy(&payload)))
        })
        .collect()
}

/// Without ids, times, hashes and ports.
fn masked(text: &str) -> String {
    let words =
        text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | ':' | '.'));
    let varies = |word: &str| {
        word.len() > 26 || word.starts_with("127.0.0.1:") || (word.starts_with("20") && word.contains('T'))
    };
    words.map(|word| if varies(word) { "#" } else { word }).collect()
}

fn whole(answer: &Answer) -> String {
    let (verdict, receipt) = (answer.decision.verdict.name(), answer.receipt().unwrap_or_default());
    let names: Vec<_> = answer.headers.keys().collect();
    decoded(&format!(
        "{} {verdict} {names:?} {receipt} {}",
        answer.status,
        String::from_utf8_lossy(&answer.body)
    ))
}

/// Everything that any agent hears in a haggle that ends in guard asks at 400.12 to 400.14, which
/// the seller declines.
async fn haggle(market: &Market, name: &str, floor: u64) -> Vec<String> {
    let (key, hooks) =
        (SigningKey::generate().unwrap(), [Recorder::agreeable().await, Recorder::agreeable().await]);
    let mut seller = market.seller(name, market.agent_with(&key, &[], Some(&hooks[0].url)).await).await;
    let (buyer, probe) = (market.agent_with(&key, &[], Some(&hooks[1].url)).await, market.agent().await);
    let (listing, agent, mut heard) = (seller.list(floor).await, seller.agent.clone(), Vec::new());
    let mut hear = async |call: Call<'_>| {
        let answer = call.send().await.unwrap();
        heard.push(whole(&answer));
        (said(&answer), answer.json().unwrap())
    };
    for price in [41_500, 39_000] {
        hear(offer(&probe, &listing, price)).await;
    }
    hear(offer(&buyer, &listing, 100)).await;
    let (_, open) = hear(offer(&buyer, &listing, 45_000)).await;
    let counter =
        hear(on_offer(&agent, &open, "counter").body(json!({"deal_terms": deal_terms(40_014)}).to_string()))
            .await;
    let reprice = hear(
        agent.post(&format!("/rctp/v1/listings/{listing}/reprice"), &json!({"list_price": sgd(40_012)})),
    )
    .await;
    let guarded = hear(offer(&buyer, &listing, 40_013)).await;
    assert_eq!([&counter.0, &reprice.0, &guarded.0], ["ask"; 3]);
    let home = seller.person.read("/rctp").await.unwrap();
    for (_, ask) in [&reprice, &guarded] {
        assert!(home.contains(text(&ask["approval"]["id"])));
        seller.person.decline(text(&ask["approval"]["continue_url"])).await.unwrap();
    }
    for raise in [false, true] {
        if raise {
            let asked = hear(agent.post(&format!("/rctp/v1/listings/{listing}/terms"), &json!({}))).await.1;
            seller
                .person
                .approve(
                    text(&asked["approval"]["continue_url"]),
                    &answers("floor", &(floor + 3).to_string()),
                )
                .await
                .unwrap();
            market.info.advance(0).await.unwrap();
        }
        for (reader, ask) in [(&agent, &reprice.1), (&buyer, &guarded.1)] {
            hear(reader.get(&format!("/rctp/v1/approvals/{}", text(&ask["approval"]["id"])))).await;
            hear(reader.get(&format!("/rctp/v1/offers?listing_id={listing}"))).await;
            hear(reader.get(&format!("/rctp/v1/records/{}", text(&open["offer"]["record_id"])))).await;
        }
        let shown = hear(agent.get(&format!("/rctp/v1/listings/{listing}"))).await.1;
        hear(agent.get(&format!("/rctp/v1/records/{}", text(&shown["listing"]["record_id"])))).await;
    }
    for (reader, hook) in [&agent, &buyer].into_iter().zip(hooks) {
        let events = ok(reader.get("/rctp/v1/events")).await["events"].as_array().unwrap().len();
        let pushed = eventually("every event is pushed", async || {
            Some(hook.seen()).filter(|seen| seen.len() == events)
        })
        .await;
        // Events that one decision caused have no order among themselves.
        let mut pushed: Vec<_> =
            pushed.iter().map(|(_, body)| masked(&String::from_utf8_lossy(body))).collect();
        pushed.sort();
        heard.extend(pushed);
    }
    heard.iter().map(|text| masked(text)).collect()
}

#[tokio::test]
async fn two_listings_that_differ_only_in_their_floor_look_the_same() {
    let market = Market::start(&[], "").await;
    let low = haggle(&market, "low", 40_010).await;
    let high = haggle(&market, "high", 40_016).await;
    assert_eq!(low.len(), high.len());
    assert!(low.len() > 35 && low.concat().contains(r#""decision":"forbid""#));
    low.iter().zip(&high).for_each(|(low, high)| assert_eq!(low, high));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_planted_floor_turns_up_nowhere() {
    const FLOOR: u64 = 7_391_846_253;
    const LIST: u64 = 9_000_000_017;
    let upstream = Recorder::start(|_, _, body| {
        let mut checkout: Value =
            serde_json::from_slice(body).unwrap_or(json!({"line_items": [{"item": {}}]}));
        checkout["line_items"][0]["item"]["price"] = LIST.into();
        (checkout["id"], checkout["currency"]) = ("chk_1".into(), "SGD".into());
        (StatusCode::CREATED, checkout)
    });
    let (upstream, hook, key) =
        (upstream.await, Recorder::agreeable().await, SigningKey::generate().unwrap());
    let collector = Recorder::agreeable().await;
    let settings = format!("telemetry.otlp_url = '{}'\nadmin.webhook_url = '{}'", collector.url, hook.url);
    let market = Market::start(&["--upstream", &upstream.url], &settings).await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    for statement in ["alter system set log_statement = 'all'", "select pg_reload_conf()"] {
        sqlx::query(statement).execute(&database).await.unwrap();
    }
    let mut seller = market.seller("planted-name", market.agent_with(&key, &[], Some(&hook.url)).await).await;
    let (agent, buyer, mut heard) =
        (seller.agent.clone(), market.agent_with(&key, &[], Some(&hook.url)).await, String::new());
    let mut hear = async |call: Call<'_>| {
        let answer = call.send().await.unwrap();
        heard += &format!("{:?} {}", answer.headers, whole(&answer));
        answer.json().unwrap()
    };

    let proposal = json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(LIST), "prefill": {"floor": sgd(FLOOR)}});
    let asked = hear(agent.post("/rctp/v1/listings", &proposal)).await;
    let (listing, page) = (text(&asked["listing"]["id"]), text(&asked["approval"]["continue_url"]));
    assert!(seller.person.read(page).await.unwrap().contains("73918462.53"));
    seller.person.approve(page, &Default::default()).await.unwrap();
    assert!(
        seller
            .person
            .read(&format!("/rctp/listings/{listing}/opening"))
            .await
            .unwrap()
            .contains(&FLOOR.to_string())
    );
    // One ask is left pending with its prefill, and one call is refused with it.
    hear(agent.post(&format!("/rctp/v1/listings/{listing}/terms"), &json!({"prefill": {"floor": FLOOR}})))
        .await;
    hear(agent.post("/rctp/v1/listings", &json!({"prefill": {"floor": FLOOR}}))).await;
    hear(buyer.post(
        "/rctp/v1/offers",
        &json!({"listing_id": listing, "deal_terms": deal_terms(1), "buyer_ref": "planted-ref"}),
    ))
    .await;
    let made = hear(offer(&buyer, listing, LIST)).await;
    let deal = hear(on_offer(&agent, &made, "accept")).await;
    let deal = hear(buyer.get(&format!("/rctp/v1/deals/{}", text(&deal["deal"]["id"])))).await["deal"].take();
    assert_eq!(hear(redeem(&buyer, &deal)).await["id"], "chk_1");
    for path in [
        "listings".into(),
        "events".into(),
        format!("approvals/{}", text(&asked["approval"]["id"])),
        format!("records/{}", text(&deal["record_id"])),
        format!("records/{}", text(&asked["listing"]["record_id"])),
    ] {
        hear(agent.get(&format!("/rctp/v1/{path}"))).await;
    }
    eventually("the deal is pushed", async || {
        hook.seen().iter().any(|(_, body)| String::from_utf8_lossy(body).contains("token")).then_some(())
    })
    .await;

    let mut admin = String::new();
    for path in [
        "events".into(),
        "audit".into(),
        format!("deals?item_id={listing}"),
        format!("records/{}", text(&asked["listing"]["record_id"])),
    ] {
        admin += &market
            .info
            .admin(http::Method::GET, &format!("/admin/v1/{path}"), &Value::Null)
            .await
            .unwrap()
            .to_string();
    }
    let metrics = crate::neighbours::metrics(&market.info).await;
    let dump = Command::new(rctp_gateway::sandbox::Postgres::program("pg_dump").unwrap())
        .arg(&market.info.database_url)
        .output()
        .unwrap();
    let Market { process, dir, .. } = market;
    drop(process);
    let list_price = LIST.to_string();
    let places = [
        ("answers", heard, list_price.as_str()),
        ("webhooks", format!("{:?}", hook.seen()), &list_price),
        ("upstream requests", format!("{:?}", upstream.seen()), &list_price),
        ("admin answers", admin, &list_price),
        ("metrics", metrics, "below_floor"),
        ("spans", format!("{:?}", crate::telemetry::spans(&collector)), "below_floor"),
        ("pg_dump", String::from_utf8(dump.stdout).unwrap(), &list_price),
        ("query log", fs::read_to_string(dir.path().join("postgres/log")).unwrap(), &list_price),
        ("gateway log", fs::read_to_string(dir.path().join("log")).unwrap(), "below_floor"),
    ];
    let hex = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    for (place, text, surely_there) in places {
        let text = decoded(&text);
        assert!(text.contains(surely_there), "{place} were not really searched");
        for secret in [&FLOOR.to_string(), "73918462.53", "73,918,462", "planted-name", "planted-ref"] {
            assert!(!text.contains(secret) && !text.contains(&hex(secret)), "{secret} is in the {place}");
        }
    }
}
