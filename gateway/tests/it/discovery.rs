//! The discovery documents: the upstream's UCP profile with RCTP merged in, and the OAuth metadata.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{Json, Router, body::Bytes, routing::get};
use http::{StatusCode, request::Parts};
use rctp_client::{Agent, mandate, profile};
use rctp_wire::{digest::from_base64url, key::SigningKey, release::UcpRelease};
use serde_json::{Value, json};

use crate::harness::{
    Market, Recorder, answers, eventually, http, ok, operator, redeem, says, serve, sgd, text,
};

const PROFILE_PATH: &str = "/.well-known/ucp";
/// Longer than the gateway caches a profile.
const CACHE_SECONDS: u32 = 61;

/// An upstream whose responses a test sets by path. Any other path is a 404.
#[derive(Clone, Default)]
struct MockUpstream {
    responses: Arc<Mutex<HashMap<String, (StatusCode, String)>>>,
    requests: Arc<Mutex<Vec<(Parts, Bytes)>>>,
}

impl MockUpstream {
    async fn start_market(&self, settings: &str) -> Market {
        let upstream = self.clone();
        let handler = async move |head: Parts, body: Bytes| {
            let response = upstream.responses.lock().unwrap().get(head.uri.path()).cloned();
            upstream.requests.lock().unwrap().push((head, body));
            response.unwrap_or((StatusCode::NOT_FOUND, String::new()))
        };
        Market::start(&["--upstream", &serve(Router::new().fallback(handler)).await], settings).await
    }

    fn set_response(&self, path: &str, status: u16, body: &(impl ToString + ?Sized)) {
        self.responses.lock().unwrap().insert(path.into(), (status.try_into().unwrap(), body.to_string()));
    }

    fn find_requests(&self, path: &str) -> Vec<(Parts, Bytes)> {
        self.requests.lock().unwrap().iter().filter(|(head, _)| head.uri.path() == path).cloned().collect()
    }
}

/// A shop's profile in the form of `release`, with REST at `{base}/` and MCP at `{base}/mcp/`.
fn build_shop_profile(release: UcpRelease, base: &str) -> Value {
    let version = release.as_str();
    let [rest, mcp] = ["", "mcp/"].map(|path| format!("http://shop.invalid:3000{base}/{path}"));
    let ucp = if release == UcpRelease::V2026_01_11 {
        let service =
            json!({"version": version, "rest": {"endpoint": rest}, "mcp": {"endpoint": mcp}, "a2a": null});
        json!({"version": version, "services": {"dev.ucp.shopping": service}, "capabilities": []})
    } else {
        let service = json!([{"transport": "rest", "endpoint": rest}, {"transport": "mcp", "endpoint": mcp}]);
        json!({"version": version, "services": {"dev.ucp.shopping": service}, "capabilities": {}})
    };
    json!({"ucp": ucp, release.keys_member(): [{"kid": "shop"}]})
}

/// An unsigned GET of `url`, which may be a path on the gateway.
async fn fetch_unsigned(market: &Market, url: &str) -> (u16, Value) {
    let url = url::Url::parse(&market.info.url).unwrap().join(url).unwrap();
    assert_eq!(url.origin().ascii_serialization(), market.info.url);
    let response = http().get(url).send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// An agent whose profile is at `release`, after `edit_profile`.
async fn create_agent(market: &Market, release: UcpRelease, edit_profile: fn(Value) -> Value) -> Agent {
    let key = SigningKey::generate().unwrap();
    let document = edit_profile(profile::build_for_release(release, &[key.public()], &operator(), None));
    let origin = serve(Router::new().route("/", get(async move || Json(document)))).await;
    Agent::new(market.info.url.parse().unwrap(), origin.parse().unwrap(), key).unwrap().with_release(release)
}

/// Whether `Request-Signature` is a detached JWS over `body` by one of `keys`.
fn has_request_signature(head: &Parts, body: &[u8], keys: &rctp_wire::key::KeySet) -> bool {
    head.headers.get("request-signature").is_some_and(|value| {
        let (header, signature) = value.to_str().unwrap().split_once("..").unwrap();
        let message = [header.as_bytes(), b".", body].concat();
        keys.iter().any(|(_, key)| key.verifies(&message, &from_base64url(signature).unwrap()))
    })
}

#[tokio::test]
async fn the_client_and_the_gateway_reach_the_checkouts_of_each_release() {
    let upstream = MockUpstream::default();
    let market = upstream.start_market("").await;
    let mut seller = market.seller("seller", market.agent().await).await;
    for &release in UcpRelease::ALL {
        let base = format!("/ucp/{release}");
        upstream.set_response(PROFILE_PATH, 200, &build_shop_profile(release, &base));
        market.info.advance(CACHE_SECONDS).await.unwrap();
        let buyer = create_agent(&market, release, |profile| profile).await;
        let marketplace = buyer.discover_marketplace().await.unwrap();
        let (checkout_path, checkout_url) =
            (format!("{base}/checkout-sessions"), marketplace.checkout_url.unwrap());
        assert_eq!(
            (marketplace.release, &checkout_url),
            (release, &format!("{}{checkout_path}", market.info.url))
        );
        let (_, merged) = fetch_unsigned(&market, PROFILE_PATH).await;
        assert_eq!(merged[release.keys_member()], merged["keys"]);
        assert_eq!(merged["keys"][1]["kid"], "shop");

        // A batch might hide a checkout, so it is refused at the MCP endpoint and nowhere else.
        assert_eq!(says(buyer.post(&format!("{base}/mcp/"), &json!([]))).await, "invalid_request");
        assert_eq!(says(buyer.post(&format!("{base}/other"), &json!([]))).await, "auto");

        let listing = seller.list(40_000).await;
        let deal = seller.agree(&listing, &buyer).await;
        let lines = json!([{"item": {"id": deal["item_id"], "price": 45_000}, "quantity": 1}]);
        let mut session =
            json!({"id": release.as_str(), "status": "incomplete", "currency": "SGD", "line_items": lines});
        upstream.set_response(&checkout_path, 201, &session);
        let create = buyer.post(&checkout_url, &json!({"line_items": lines}));
        ok(create.header("RCTP-Checkout", text(&deal["checkout"]["token"]))).await;
        let (head, body) = upstream.find_requests(&checkout_path).remove(0);
        let buyer_keys = [buyer.key().public()].into_iter().collect();
        assert_eq!(has_request_signature(&head, &body, &buyer_keys), release.requires_request_signature());

        // The cancel is refused, so the gateway reads the session too.
        session["status"] = "canceled".into();
        let session_path = format!("{checkout_path}/{release}");
        upstream.set_response(&session_path, 200, &session);
        upstream.set_response(&format!("{session_path}/cancel"), 409, &json!({}));
        market.info.advance(7 * 3600).await.unwrap();
        for path in [format!("{session_path}/cancel"), session_path] {
            let (head, body) = eventually(&path, async || upstream.find_requests(&path).pop()).await;
            assert_eq!(
                has_request_signature(&head, &body, &marketplace.keys),
                release.requires_request_signature()
            );
            assert_eq!(head.headers.contains_key("idempotency-key"), path.ends_with("/cancel"));
            assert!(
                ["request-id", "ucp-agent", "signature"].iter().all(|name| head.headers.contains_key(*name))
            );
        }
    }
}

#[tokio::test]
async fn each_supported_version_is_served_publicly_with_its_endpoints_moved() {
    let upstream = MockUpstream::default();
    let mut current = build_shop_profile(UcpRelease::LATEST, "/current");
    current["ucp"]["supported_versions"] = json!({
        "2026-01-11": "http://shop.invalid/profiles/first.json?full=1",
        "2026-01-23": "http://shop.invalid/profiles/mislabelled.json",
        "2026-06-01": "http://shop.invalid/profiles/unknown.json",
    });
    let mut unknown = build_shop_profile(UcpRelease::V2026_04_08, "/unknown");
    unknown["ucp"]["version"] = "2026-06-01".into();
    unknown["ucp"]["supported_versions"] = current["ucp"]["supported_versions"].clone();
    upstream.set_response(PROFILE_PATH, 200, &current);
    upstream.set_response(
        "/profiles/first.json",
        200,
        &build_shop_profile(UcpRelease::V2026_01_11, "/first"),
    );
    upstream.set_response("/profiles/mislabelled.json", 200, &current);
    upstream.set_response("/profiles/unknown.json", 200, &unknown);
    let market = upstream.start_market("").await;
    let (_, merged) = fetch_unsigned(&market, PROFILE_PATH).await;
    let links = &merged["ucp"]["supported_versions"];
    let origin = &market.info.url;

    assert_eq!(links["2026-01-11"], format!("{origin}/.well-known/ucp/2026-01-11"));
    let (status, first) = fetch_unsigned(&market, text(&links["2026-01-11"])).await;
    let services = &first["ucp"]["services"];
    assert_eq!(
        (status, text(&services["dev.ucp.shopping"]["mcp"]["endpoint"])),
        (200, &*format!("{origin}/first/mcp/"))
    );
    assert_eq!(services["dev.rctp"]["rest"]["endpoint"], format!("{origin}/rctp/v1"));
    assert_eq!(upstream.find_requests("/profiles/first.json")[0].0.uri.query(), Some("full=1"));

    let (status, unknown) = fetch_unsigned(&market, text(&links["2026-06-01"])).await;
    assert_eq!((status, unknown["ucp"].get("supported_versions")), (200, None));
    let capabilities = unknown["ucp"]["capabilities"].as_object().unwrap();
    assert!(capabilities.contains_key("dev.rctp.deal"));
    assert!(!capabilities.keys().any(|name| name.starts_with("dev.ucp.")));

    let (status, error) = fetch_unsigned(&market, text(&links["2026-01-23"])).await;
    assert_eq!(status, 502);
    assert!(text(&error["messages"][0]["content"]).contains(r#"is "2026-08-25", not "2026-01-23""#));
    assert_eq!(fetch_unsigned(&market, "/.well-known/ucp/2026-04-08").await.0, 404);

    let supported = create_agent(&market, UcpRelease::V2026_01_11, |profile| profile).await;
    assert_eq!(says(supported.get("/rctp/v1/listings")).await, "auto");
    assert_eq!(says(supported.post("/first/mcp/", &json!([]))).await, "invalid_request");
    let unsupported = create_agent(&market, UcpRelease::V2026_04_08, |profile| profile).await;
    assert_eq!(says(unsupported.get("/rctp/v1/listings")).await, "version_unsupported");
}

#[tokio::test]
async fn an_unusable_profile_response_gives_the_last_valid_copy_or_502() {
    let failures = [
        (429, "{}", "429"),
        (301, "", "301"),
        (403, "{}", "403"),
        (404, "{}", "404"),
        (503, "", "503"),
        (200, "<html>Maintenance</html>", "not JSON"),
        (200, "{}", "no `ucp` member"),
        (200, r#"{"ucp": {}}"#, "ucp.version"),
        (200, r#"{"ucp": {"version": "2026-08-25", "status": "error"}}"#, "ucp.status"),
        (200, r#"{"ucp": {"version": "2026-08-25", "services": []}}"#, "ucp.services"),
    ];
    let upstream = MockUpstream::default();
    let market = upstream.start_market("").await;
    let refresh_profile = async |status, body: &str, elapsed_seconds| {
        upstream.set_response(PROFILE_PATH, status, body);
        market.info.advance(elapsed_seconds).await.unwrap();
        let request_count = upstream.find_requests(PROFILE_PATH).len();
        let response = fetch_unsigned(&market, PROFILE_PATH).await;
        assert_eq!(upstream.find_requests(PROFILE_PATH).len(), request_count + 1);
        response
    };
    for (status, body, cause) in failures {
        let (status, error) = refresh_profile(status, body, 2).await;
        assert!(status == 502 && text(&error["messages"][0]["content"]).contains(cause), "{cause}: {error}");
    }
    let valid = build_shop_profile(UcpRelease::LATEST, "/api").to_string();
    let expected = refresh_profile(200, &valid, 2).await;
    assert_eq!(expected.0, 200);
    for (status, body, cause) in failures {
        assert_eq!(refresh_profile(status, body, CACHE_SECONDS).await, expected, "{cause}");
    }
    assert_eq!(refresh_profile(429, "", 24 * 3600).await.0, 502);

    // The gateway's own metadata does not replace the upstream's because of a rate limit.
    upstream.set_response("/.well-known/oauth-authorization-server", 429, "");
    assert_eq!(fetch_unsigned(&market, "/.well-known/oauth-authorization-server").await.0, 502);
}

#[tokio::test]
async fn the_gateways_oauth_metadata_does_not_hide_the_upstreams_server() {
    let [resource, issuer, openid] =
        ["oauth-protected-resource", "oauth-authorization-server", "openid-configuration"]
            .map(|name| format!("/.well-known/{name}"));
    for (upstream_path, expected_statuses) in
        [(None, [200, 200]), (Some(&issuer), [404, 200]), (Some(&openid), [404, 404])]
    {
        let upstream = MockUpstream::default();
        if let Some(path) = upstream_path {
            upstream.set_response(path, 200, &json!({"issuer": "https://shop.example"}));
        }
        let market = upstream.start_market("").await;
        let statuses = [fetch_unsigned(&market, &resource).await.0, fetch_unsigned(&market, &issuer).await.0];
        assert_eq!(statuses, expected_statuses, "{upstream_path:?}");
    }
}

#[tokio::test]
async fn ap2_applies_only_while_advertised_or_required_by_a_stored_listing() {
    const RELEASED_NAME: &str = "dev.ucp.common.payment.ap2_mandate";
    let list_advertisements = async |market: &Market| {
        let (_, profile) = fetch_unsigned(market, PROFILE_PATH).await;
        let (_, card) = fetch_unsigned(market, "/rctp/a2a/.well-known/agent-card.json").await;
        [&profile["ucp"], &card["capabilities"]["extensions"][0]["params"]]
            .map(|document| document["capabilities"].get(RELEASED_NAME).is_some())
    };
    let complete_without_mandate = async |buyer: &Agent, session: Value| {
        says(buyer.post(&format!("/checkout-sessions/{}/complete", text(&session["id"])), &json!({}))).await
    };
    let basket = json!({"line_items": [{"item": {"id": "shelf-item"}, "quantity": 1}]});

    let market = Market::start(&[], "").await;
    assert_eq!(list_advertisements(&market).await, [true, true]);
    let buyer = create_agent(&market, UcpRelease::LATEST, profile::with_ap2).await;
    let session = ok(buyer.post("/checkout-sessions", &basket)).await;
    assert_eq!(complete_without_mandate(&buyer, session).await, "mandate_required");
    let mut seller = market.seller("seller", market.agent().await).await;
    let draft = json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000)});
    let asked = ok(seller.agent.post("/rctp/v1/listings", &draft)).await;
    let mut terms = answers("floor", "40000");
    terms.extend(answers("buyer_requirements", "localhost:ap2_mandate"));
    seller.person.approve(text(&asked["approval"]["continue_url"]), &terms).await.unwrap();
    let (strict_listing, other_listing) = (text(&asked["listing"]["id"]), seller.list(40_000).await);

    let Market { info, process, dir } = market;
    drop(process);
    std::fs::write(dir.path().join("settings.toml"), "discovery = { advertise_ap2 = false }").unwrap();
    let market = Market::start_in(dir, &["--port", info.url.rsplit(':').next().unwrap()]).await;
    assert_eq!(list_advertisements(&market).await, [false, false]);
    let session = ok(buyer.post("/checkout-sessions", &basket)).await;
    assert_eq!(session.get("ap2"), None);
    assert_eq!(complete_without_mandate(&buyer, session).await, "auto");
    let session = ok(redeem(&buyer, &seller.agree(&other_listing, &buyer).await)).await;
    assert_eq!(complete_without_mandate(&buyer, session).await, "auto");

    let session = ok(redeem(&buyer, &seller.agree(strict_listing, &buyer).await)).await;
    let session_path = format!("/checkout-sessions/{}", text(&session["id"]));
    assert_eq!(complete_without_mandate(&buyer, session).await, "mandate_required");
    let mandate = mandate::direct(&ok(buyer.get(&session_path)).await, 600, buyer.key()).unwrap();
    let complete =
        buyer.post(&format!("{session_path}/complete"), &json!({"ap2": {"checkout_mandate": mandate}}));
    assert_eq!(ok(complete).await["status"], "completed");
}

#[tokio::test]
async fn the_profile_is_the_upstreams_with_rctp_merged_in() {
    let theirs = json!({
        "ucp": {
            "version": "2026-08-25",
            "services": {"dev.ucp.shopping": [{"transport": "rest", "endpoint": "https://inside.example/ucp/v1"}]},
            "capabilities": {"dev.ucp.common.identity_linking": [{"version": "2026-08-25", "config": {"scopes": {"dev.ucp.shopping.order:read": {}}}}]},
        },
        "keys": [{"kid": "theirs"}],
    });
    let upstream = Recorder::start(move |_, head, _| match head.uri.path() {
        "/.well-known/ucp" => (StatusCode::OK, theirs.clone()),
        "/.well-known/oauth-authorization-server" => (StatusCode::OK, json!({"issuer": "theirs"})),
        _ => (StatusCode::NOT_FOUND, json!({})),
    });
    let until = rctp_gateway::clock::real_time() + 86_400;
    let settings = format!(
        "discovery = {{ draft_versions = true, previous_version = {{ version = '2026-10-draft4', until = '{until}' }} }}"
    );
    let market = Market::start(&["--upstream", &upstream.await.url], &settings).await;
    let (agent, url) = (market.agent().await, &market.info.url);
    let profile = ok(agent.get("/.well-known/ucp")).await;
    assert_eq!(profile["ucp"]["services"]["dev.ucp.shopping"][0]["endpoint"], format!("{url}/ucp/v1"));
    assert_eq!(
        profile["ucp"]["capabilities"]["dev.ucp.common.identity_linking"][0]["config"]["scopes"]
            .as_object()
            .unwrap()
            .len(),
        rctp_wire::action::VERBS.len() + 1
    );
    assert_eq!(
        (profile["keys"].as_array().unwrap().len(), &profile["keys"][1]["kid"]),
        (2, &json!("theirs"))
    );
    assert_eq!(ok(agent.get("/.well-known/oauth-authorization-server")).await["issuer"], "theirs");
    assert_eq!(
        ok(agent.get("/.well-known/oauth-protected-resource/rctp/v1")).await["authorization_servers"][0],
        format!("{url}/rctp")
    );

    let deal = &profile["ucp"]["capabilities"]["dev.rctp.deal"];
    assert_eq!([&deal[0]["version"], &deal[1]["version"]], ["2026-11-draft5", "2026-10-draft4"]);
    assert!(ok(agent.get(text(&deal[0]["config"]["schema_url"]))).await["$defs"]["Offer"].is_object());
    let mut old = rctp_client::profile::document(&[agent.key().public()], &crate::harness::operator(), None);
    old["ucp"]["capabilities"]["dev.rctp.listing"][0]["version"] = "2026-10-draft4".into();
    let old = agent.with_identity(
        Recorder::start(move |_, _, _| (StatusCode::OK, old.clone())).await.url.parse().unwrap(),
        agent.key().clone(),
    );
    assert_eq!(says(old.get("/rctp/v1/listings")).await, "auto");
    market.info.advance(86_400).await.unwrap();
    assert_eq!(says(old.get("/rctp/v1/listings")).await, "capabilities_incompatible");
}
