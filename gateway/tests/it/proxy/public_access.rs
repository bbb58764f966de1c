//! What is reachable without a signature in enforce mode, under default settings.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Bytes,
    response::{Html, IntoResponse, Response},
};
use http::{Method, StatusCode, request::Parts};
use serde_json::{Value, json};

use super::{adopt_item, parse_status, send_raw};
use crate::harness::{Market, http, ok, redeem, says, serve};

const PAGE: &str = "Accept: text/html,*/*;q=0.8";
const SCRIPT: &str = "Sec-Fetch-Site: same-origin";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
const TOOL_CALL: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "complete_checkout", "arguments": {"id": "plain"}}}"#;

/// An upstream with a website, OAuth and three APIs. A session's id is also its item's id.
fn build_response(head: &Parts) -> Response {
    let get_header = |name: &str| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let origin = format!("http://{}", get_header("host"));
    let service = |transport: &str, path: &str| json!({"transport": transport, "endpoint": format!("http://shop.internal{path}")});
    let checkout = |id: &str| json!({"id": id, "status": "incomplete", "currency": "SGD", "line_items": [{"item": {"id": id, "price": 45_000}, "quantity": 1}]});
    let document = match head.uri.path() {
        "/.well-known/ucp" => {
            json!({"ucp": {"version": "2026-08-25", "supported_versions": {"2026-01-11": "https://cdn.example/old.json"}, "services": {
                "dev.ucp.shopping": [service("rest", "/"), service("mcp", "/api/mcp"), service("a2a", "/agent/card.json")],
                "example.market.loyalty": [service("rest", "/loyalty/v1")],
            }}})
        }
        "/old.json" => json!({"ucp": {"version": "2026-01-11", "capabilities": [], "services": {
            "dev.ucp.shopping": {"rest": {"endpoint": "http://shop.internal/old-api"}},
        }}}),
        "/agent/card.json" => json!({"url": format!("{origin}/agent/rpc")}),
        "/.well-known/oauth-protected-resource" => {
            json!({"authorization_servers": [format!("{origin}/realm")]})
        }
        "/realm/.well-known/openid-configuration" => json!({
            "authorization_endpoint": format!("{origin}/realm/authorize"),
            "token_endpoint": format!("{origin}/realm/token"),
            "revocation_endpoint": format!("{origin}/realm/revoke"),
            "introspection_endpoint": format!("{origin}/index.php?route=introspect"),
            "jwks_uri": format!("{origin}/realm/keys"),
            "userinfo_endpoint": "https://idp.example/foreign",
            "registration_endpoint": format!("{origin}/checkout-sessions"),
        }),
        "/items" => json!({"owned": true, "for_sale": true}),
        _ if get_header("accept").starts_with("text/html") && head.uri.query() != Some("json") => {
            return Html("page").into_response();
        }
        "/checkout-sessions" => checkout("deal"),
        path => path.strip_prefix("/checkout-sessions/").map_or(json!({"data": "private"}), checkout),
    };
    Json::<Value>(document).into_response()
}

struct Fixture {
    market: Market,
    upstream_url: String,
    requests: Arc<Mutex<Vec<Parts>>>,
}

impl Fixture {
    async fn start() -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = requests.clone();
        let handler = async move |head: Parts, _: Bytes| {
            let response = build_response(&head);
            log.lock().unwrap().push(head);
            response
        };
        let upstream_url = serve(Router::new().fallback(handler)).await;
        let settings = format!("upstream.item_lookup_url = '{upstream_url}/items'");
        Self {
            market: Market::start(&["--upstream", &upstream_url], &settings).await,
            upstream_url,
            requests,
        }
    }

    /// Returns the status, and whether the upstream got the request with the secret or without it.
    async fn send_unsigned(&self, request_line: &str, headers: &[&str], body: &str) -> (u16, &'static str) {
        let (method, target) = request_line.split_once(' ').unwrap();
        let headers = [headers, &["X-Probe: 1", "RCTP-Agent: forged", "RCTP-Gateway: forged"]].concat();
        let response = send_raw(&self.market, method, target, &headers, body).await;
        let requests = std::mem::take(&mut *self.requests.lock().unwrap());
        let forwarded = requests.iter().find(|head| head.headers.contains_key("x-probe"));
        assert!(forwarded.is_none_or(|head| !head.headers.contains_key("rctp-agent")));
        let credential = match forwarded.map(|head| head.headers.get("rctp-gateway")) {
            None => "not forwarded",
            Some(None) => "anonymous",
            Some(Some(secret)) => {
                assert_eq!(secret, &self.market.info.upstream_secret);
                "secret"
            }
        };
        (parse_status(&response), credential)
    }
}

#[tokio::test]
async fn advertised_documents_and_oauth_endpoints_are_public_and_nothing_near_them_is() {
    let fixture = Fixture::start().await;
    for (request_line, headers, body) in [
        ("GET /.well-known/openid-configuration", &[][..], ""),
        ("GET /.well-known/agent.json", &[], ""),
        ("GET /agent/card.json", &[], ""),
        ("GET /realm/.well-known/openid-configuration", &[], ""),
        ("GET /realm/keys", &[], ""),
        ("POST /index.php?route=introspect&a=1", &[], ""),
        ("GET /realm/authorize?client_id=a", &[PAGE], ""),
        (
            "POST /realm/token",
            &[FORM, r#"UCP-Agent: profile="https://agent.example/""#],
            "grant_type=refresh_token",
        ),
        ("POST /realm/revoke", &[], r#"{"token": "a"}"#),
    ] {
        assert_eq!(
            fixture.send_unsigned(request_line, headers, body).await,
            (200, "secret"),
            "{request_line}"
        );
    }
    for (request_line, body, status) in [
        ("GET /things", "", 401),
        ("GET /foreign", "", 401),
        ("POST /index.php", "", 401),
        ("POST /index.php?route=introspect&route=things", "", 401),
        ("POST /agent/rpc", "{}", 401),
        ("POST /agent/card.json", "{}", 401),
        ("POST /realm/keys", "", 401),
        ("DELETE /realm/token", "", 401),
        ("POST /realm/token?_method=DELETE", "", 401),
        ("POST /realm/token/more", "", 401),
        ("POST //realm/token", "", 401),
        ("POST /realm/token", TOOL_CALL, 401),
        ("POST /checkout-sessions", "{}", 401),
        ("POST /.well-known/things", "", 401),
        ("GET /things/.well-known/openid-configuration", "", 401),
        ("GET /.well-known/checkout-sessions/deal", "", 401),
        ("GET /.well-known//things", "", 401),
        ("GET /.well-known/a%2fthings", "", 401),
        ("GET /.well-known/../things", "", 400),
        ("GET /.well-known/%2e%2e/things", "", 400),
        ("GET /.well-known/%252e%252e/things", "", 400),
        ("GET /realm/keys/..;/things", "", 400),
    ] {
        assert_eq!(
            fixture.send_unsigned(request_line, &[], body).await,
            (status, "not forwarded"),
            "{request_line}"
        );
    }
}

#[tokio::test]
async fn a_browser_gets_pages_assets_and_forms_but_no_api() {
    let fixture = Fixture::start().await;
    let referer = format!("Referer: {}/pay/abc", fixture.market.info.url);
    for (request_line, headers, body) in [
        ("GET /pay/abc?step=1", &[PAGE][..], ""),
        ("GET /checkout-sessions/plain", &[PAGE], ""),
        ("GET /orders/1", &[PAGE], ""),
        ("GET /static/app.js", &[SCRIPT], ""),
        ("GET /static/app.css", &[&referer], ""),
        ("POST /pay/abc", &[PAGE, FORM], "_method=patch&card=1"),
        ("POST /pay/abc/rates", &[SCRIPT], r#"{"zip": "1"}"#),
        ("POST /checkout-sessions/plain", &[PAGE, FORM], "card=1"),
        ("POST /checkout-sessions/plain/pay", &[PAGE, FORM], "card=1"),
    ] {
        assert_eq!(
            fixture.send_unsigned(request_line, headers, body).await,
            (200, "anonymous"),
            "{request_line}"
        );
    }
    for request_line in
        ["GET /checkout-sessions/plain?json", "GET /Orders.json?json", "GET /loyalty/v1/points?json"]
    {
        assert_eq!(
            fixture.send_unsigned(request_line, &[PAGE], "").await,
            (401, "anonymous"),
            "{request_line}"
        );
    }
    for (request_line, header, body) in [
        ("GET /pay/abc", r#"UCP-Agent: profile="https://agent.example/""#, ""),
        ("GET /checkout-sessions/plain/complete", "X-HTTP-Method-Override: POST", ""),
        ("POST /checkout-sessions", FORM, "a=1"),
        ("POST /v1//Checkout%2Dsessions/", FORM, "a=1"),
        ("POST /checkout%252Dsessions", FORM, "a=1"),
        ("POST /checkout-sessions%20", FORM, "a=1"),
        ("POST /checkout-sessions/plain/complete", FORM, "a=1"),
        ("POST /checkout-sessions/plain/complete%20", FORM, "a=1"),
        ("POST /checkout-sessions/plain/cancel.json", FORM, "a=1"),
        ("PUT /checkout-sessions/plain", FORM, "a=1"),
        ("POST /checkout-sessions/plain", FORM, "a=1&%5Fmethod=put"),
        ("POST /checkout-sessions/plain", FORM, " {}"),
        ("POST /checkout-sessions/plain", SCRIPT, "{}"),
        ("POST /carts", FORM, "a=1"),
        ("PUT /orders/1", SCRIPT, "{}"),
        ("POST /api/mcp", SCRIPT, "{}"),
        ("POST /API/mcp.json", FORM, TOOL_CALL),
        ("POST /unlisted-mcp", FORM, TOOL_CALL),
        ("POST /agent/rpc", SCRIPT, "{}"),
        ("POST /old-api/things", SCRIPT, "{}"),
        ("POST /loyalty/v1/points", SCRIPT, "{}"),
    ] {
        assert_eq!(
            fixture.send_unsigned(request_line, &[PAGE, header], body).await,
            (401, "not forwarded"),
            "{request_line} {body}"
        );
    }

    // A replica that has seen none of these requests reaches the same decisions.
    for (setting, status) in [
        ("", StatusCode::OK),
        ("proxy.allow_browsers = false", StatusCode::UNAUTHORIZED),
        ("operators.registered_only = true", StatusCode::UNAUTHORIZED),
    ] {
        let replica =
            fixture.market.replica_with(&format!("upstream.url = '{}'\n{setting}", fixture.upstream_url));
        let _process = replica.serve(&[]).await;
        let page =
            http().get(format!("{}/checkout-sessions/plain", replica.origin)).header("accept", "text/html");
        assert_eq!(page.send().await.unwrap().status(), status, "{setting}");
        // The root is both the home page and the REST endpoint.
        for (method, status) in [(Method::GET, status), (Method::POST, StatusCode::UNAUTHORIZED)] {
            let request = http().request(method, &replica.origin).header("accept", "text/html");
            assert_eq!(request.send().await.unwrap().status(), status, "{setting}");
        }
        assert_eq!(
            http().post(format!("{}/realm/token", replica.origin)).send().await.unwrap().status(),
            200
        );
    }
}

#[tokio::test]
async fn a_sessions_page_sells_no_listed_item_and_exposes_no_deals_checkout() {
    let fixture = Fixture::start().await;
    let market = &fixture.market;
    let mut seller = market.seller("a", market.agent().await).await;
    assert_eq!(
        fixture.send_unsigned("POST /checkout-sessions/bike/pay", &[PAGE, FORM], "a=1").await,
        (200, "anonymous")
    );
    adopt_item(&mut seller, "bike").await;
    assert_eq!(
        fixture.send_unsigned("POST /checkout-sessions/bike/pay", &[PAGE, FORM], "a=1").await,
        (403, "not forwarded")
    );

    let buyer = market.agent().await;
    let listing = adopt_item(&mut seller, "deal").await;
    ok(redeem(&buyer, &seller.agree(&listing, &buyer).await)).await;
    assert_eq!(fixture.send_unsigned("GET /checkout-sessions/deal", &[PAGE], "").await, (200, "anonymous"));
    assert_eq!(
        fixture.send_unsigned("POST /checkout-sessions/deal/pay", &[PAGE, FORM], "a=1").await,
        (200, "anonymous")
    );
    assert_eq!(
        fixture.send_unsigned("GET /checkout-sessions/deal?json", &[PAGE], "").await,
        (401, "anonymous")
    );
    assert_eq!(
        fixture.send_unsigned("POST /checkout-sessions/deal/complete", &[PAGE, FORM], "").await,
        (401, "not forwarded")
    );
    let other = market.agent().await;
    for path in ["/checkout-sessions/deal", "/checkout-sessions/deal.json"] {
        assert_eq!(
            says(other.call(Method::GET, path).header("Accept", "text/html")).await,
            "not_found",
            "{path}"
        );
    }

    // Observe mode forwards unsigned requests, and still returns only a page for a deal's session.
    let replica =
        market.replica_with(&format!("upstream.url = '{}'\nproxy.mode = 'observe'", fixture.upstream_url));
    let _process = replica.serve(&[]).await;
    for (target, status) in [("plain?json", 200), ("deal", 200), ("deal?json", 401)] {
        let request = http()
            .get(format!("{}/checkout-sessions/{target}", replica.origin))
            .header("accept", "text/html");
        assert_eq!(request.send().await.unwrap().status(), status, "{target}");
    }
}

#[tokio::test]
async fn an_unreadable_profile_is_reported_as_an_upstream_error_and_opens_nothing() {
    let upstream =
        crate::harness::Recorder::start(|_, _, _| (StatusCode::SERVICE_UNAVAILABLE, json!({}))).await;
    let market = Market::start(&["--upstream", &upstream.url], "").await;
    for (target, headers) in [("/oauth/token", &[][..]), ("/api/mcp", &[SCRIPT])] {
        assert_eq!(parse_status(&send_raw(&market, "POST", target, headers, "").await), 502);
    }
    assert!(upstream.seen().iter().all(|(head, _)| head.method == Method::GET));
}
