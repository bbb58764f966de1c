//! The command line, as people use it.

use std::{fs, path::Path};

use axum::{Router, routing::get};
use http::StatusCode;
use rctp_gateway::sandbox::throwaway_dir;
use serde_json::{Value, json};

use crate::{
    harness::{Market, Recorder, offer, ok, rctp, says, serve, text},
    neighbours::{free_address, run},
};

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn verify_passes_the_demos_record_and_names_the_first_bad_entry() {
    let out = throwaway_dir().unwrap();
    let (played, story) = run(rctp().args(["demo", "--out"]).arg(out.path()));
    assert!(played && story.contains("reason=below_floor") && story.contains("→ released"), "{story}");

    let sound = read(&out.path().join("record.json"));
    let verify = |change: &dyn Fn(&mut Vec<Value>), receipt: bool| {
        let mut export = sound.clone();
        change(export["record"]["entries"].as_array_mut().unwrap());
        export["log"].take();
        fs::write(out.path().join("changed.json"), export.to_string()).unwrap();
        let receipt = receipt.then_some(["--receipt", "receipt.txt"]).into_iter().flatten();
        run(rctp()
            .current_dir(out.path())
            .args(["verify", "changed.json", "--keys", "keys.json"])
            .args(receipt))
    };
    let fails = |(passed, printed): (bool, String), with: &str| {
        assert!(!passed && printed.contains(with), "{printed}")
    };
    assert!(verify(&|_| (), true).0);
    fails(
        verify(&|entries| entries[3] = text(&entries[3]).replacen(".eyJh", ".eyJi", 1).into(), false),
        "entry 3 is bad",
    );
    fails(verify(&|entries| drop(entries.remove(5)), false), "entry 5 is bad");
    fails(verify(&|entries| drop(entries.pop()), true), "cut short");
    assert!(verify(&|entries| entries.truncate(9), false).1.contains("Without --receipt"));
}

#[tokio::test]
async fn the_other_stories_play_to_their_ends() {
    let market = Market::start(&[], "").await;
    for (story, end) in [
        ("refund", "→ refunded"),
        ("vehicle", "SGD 40,000.00, balance"),
        ("listing", "On sale: lst_"),
        ("digital", "delivers a revision"),
        ("dispute", "the same: arrived, money: release"),
        ("fixed-price", "→ released"),
        ("menu", "→ released"),
        ("mcp", "→ tools/call complete_checkout"),
        ("a2a", "→ SendMessage offer_accept"),
        ("ap2", "Success, for mandate"),
        ("rfq", "The buyer chose bid 1."),
        ("sealed-bid", "Bid 1 is the lowest, and wins."),
    ] {
        let (played, printed) = run(rctp().args(["demo", story, "--dir"]).arg(market.dir.path()));
        assert!(played && printed.contains(end), "{printed}");
    }
}

#[tokio::test]
async fn a_sandbox_that_is_killed_starts_again_with_everything() {
    let market = Market::start(&[], "").await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let (first, clock) = (offer(&buyer, &listing, 45_000), market.info.advance(7200).await.unwrap());
    let made = ok(first.clone()).await;
    let (is_second_running, printed) =
        run(rctp().args(["sandbox", "--port", "0", "--dir"]).arg(market.dir.path()));
    assert!(!is_second_running && printed.contains("already running"), "{printed}");

    let Market { mut process, dir, info } = market;
    process.0.kill().unwrap();
    process.0.wait().unwrap();
    let market = Market::start_in(dir, &["--port", info.url.rsplit(':').next().unwrap()]).await;
    assert_eq!(market.info.advance(0).await.unwrap()["ahead_seconds"], clock["ahead_seconds"]);
    assert_eq!(ok(first).await, made);
    assert_eq!(says(offer(&buyer, &listing, 100)).await, "below_floor");
    seller.list(40_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn check_names_what_is_wrong_and_serve_has_no_sandbox_routes() {
    let market = Market::start(&[], "").await;
    let (_replica, origin) = market.replica().await;
    for path in ["/rctp/sandbox/sign-in", "/rctp/sandbox/agents/holder"] {
        assert_eq!(crate::harness::http().get(format!("{origin}{path}")).send().await.unwrap().status(), 404);
    }
    let dir = market.dir.path();
    assert!(run(rctp().args(["keys", "create"]).arg(dir.join("other.json"))).0);
    let honest = Recorder::start(|_, head, _| {
        let status = if head.uri == "/typo" { StatusCode::NOT_FOUND } else { StatusCode::OK };
        let version = if head.headers["host"] == "future.example" { "2099-01-01" } else { "2026-01-23" };
        (status, json!({"owned": false, "for_sale": false, "ucp": {"version": version}}))
    })
    .await;
    let gullible =
        Recorder::start(|_, _, _| (StatusCode::OK, json!({"owned": true, "for_sale": true}))).await;
    let replica = market
        .replica_with(&format!("upstream.url = '{0}'\nupstream.item_lookup_url = '{0}/items'", honest.url));
    let _running = replica.serve(&[]).await;
    let (closed, other_keys) = (free_address(), dir.join("other.json").display().to_string());
    for (variable, value, expected) in [
        ("RCTP_H2C", "true", None),
        ("RCTP_KEYS_FILE", &*other_keys, Some("a key that keys_file lacks")),
        ("RCTP_KEYS_FILE", "missing.json", Some("rctp keys create")),
        ("RCTP_DATABASE_URL", &format!("postgres://{closed}/rctp"), Some("FAILED  database: cannot connect")),
        ("RCTP_ADMIN_WEBHOOK_URL", &honest.url, None),
        ("RCTP_ADMIN_WEBHOOK_URL", &format!("{}/typo", honest.url), Some("FAILED  webhook")),
        ("RCTP_UPSTREAM_ITEM_LOOKUP_URL", &format!("{}/typo", honest.url), Some("FAILED  item lookup")),
        ("RCTP_REDIS_URL", &format!("redis://{closed}"), Some("FAILED  redis")),
        ("RCTP_UPSTREAM_URL", &format!("http://{closed}"), Some("FAILED  upstream")),
        ("RCTP_UPSTREAM_HOST", "future.example", Some(r#"ucp.version is "2099-01-01". Expected one of"#)),
        ("RCTP_UPSTREAM_ITEM_LOOKUP_URL", &gullible.url, Some("anyone could list anything")),
    ] {
        let (passed, printed) = run(replica.command(&["check"]).env(variable, value));
        assert!(
            passed == expected.is_none() && printed.contains(expected.unwrap_or("ok      item lookup")),
            "{printed}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keygen_and_call_make_an_agent_and_a_marketplace_adds_a_term_set_without_compiling() {
    let dir = throwaway_dir().unwrap();
    let bicycles = include_str!("../../../profiles/term-sets/goods.small.1.toml")
        .replace("goods.small/1", "example.bicycles/1");
    fs::write(dir.path().join("bicycles.toml"), format!("\u{feff}{}", bicycles.replace('\n', "\r\n")))
        .unwrap();
    let market = Market::start(&[], &format!("term_sets_dir = '{}'", dir.path().display())).await;
    let seller = market.seller("a", market.agent().await).await;
    let body =
        json!({"title": "Bicycle", "term_set": "example.bicycles/1", "list_price": crate::harness::sgd(100)});
    assert_eq!(says(seller.agent.post("/rctp/v1/listings", &body)).await, "ask");

    assert!(run(rctp().arg("keygen").current_dir(dir.path())).0);
    assert!(!run(rctp().arg("keygen").current_dir(dir.path())).0, "a key is never replaced");
    let profile = fs::read(dir.path().join("agent/public/profile.json")).unwrap();
    let profile = serve(Router::new().route("/", get(async || profile))).await;
    let call = |path: &str, more: &[&str]| {
        run(rctp()
            .current_dir(dir.path())
            .args(["call", "--profile", &profile, &format!("{}{path}", market.info.url)])
            .args(more))
    };
    assert!(
        matches!(call("/rctp/v1/listings", &[]), (true, printed) if printed.contains(r#""listings":[]"#) && printed.contains("200 auto"))
    );
    assert!(
        matches!(call("/rctp/v1/account", &["-d", "{}"]), (false, printed) if printed.contains("reason=verb_forbidden"))
    );
}
