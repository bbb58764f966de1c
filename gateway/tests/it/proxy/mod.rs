//! The proxy, at the level of sockets and bytes.

mod headers;
mod outage;
mod public_access;
mod streams;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, body::Body, routing::get};
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use rctp_client::{Agent, Answer, Call};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use crate::harness::{Market, Recorder, Seller, answers, http, ok, said, says, serve, sgd, text, via};

const LIMIT: usize = 1024 * 1024;

/// Writes bytes, and reads until the gateway closes the connection.
async fn exchange(market: &Market, request: &[u8]) -> String {
    let mut socket =
        TcpStream::connect(market.info.url.replace("http://localhost", "127.0.0.1")).await.unwrap();
    socket.write_all(request).await.unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).await.unwrap();
    String::from_utf8_lossy(&answer).to_lowercase()
}

/// Sends an unsigned request with `target` exactly as given, and returns the lower-cased response.
async fn send_raw(market: &Market, method: &str, target: &str, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().flat_map(|header| [header, "\r\n"]).collect();
    let length = body.len();
    let request = format!(
        "{method} {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
    );
    exchange(market, request.as_bytes()).await
}

fn parse_status(response: &str) -> u16 {
    response.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Lists the marketplace's item `item_id`, and returns the listing's id.
async fn adopt_item(seller: &mut Seller, item_id: &str) -> String {
    let body =
        json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000), "item_id": item_id});
    let created = ok(seller.agent.post("/rctp/v1/listings", &body)).await;
    seller
        .person
        .approve(text(&created["approval"]["continue_url"]), &answers("floor", "40000"))
        .await
        .unwrap();
    text(&created["listing"]["id"]).to_owned()
}

fn create_checkout<'a>(buyer: &'a Agent, item_id: &str) -> Call<'a> {
    buyer.post("/checkout-sessions", &json!({"line_items": [{"item": {"id": item_id}, "quantity": 1}]}))
}

/// A signed call's head, with `more` header lines.
fn head(call: &Call<'_>, more: &str) -> String {
    let request = call.sign().unwrap();
    let lines: Vec<_> = request
        .headers()
        .iter()
        .map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()))
        .collect();
    format!(
        "{} {} HTTP/1.1\r\nHost: Shop.Example:443\r\n{}{more}\r\n\r\n",
        request.method(),
        request.url().path(),
        lines.concat()
    )
}

#[tokio::test]
async fn the_upstream_gets_exactly_the_bytes_that_were_hashed() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "").await;
    let agent = market.agent().await;
    for size in [1, 65_536, 65_537, LIMIT, LIMIT + 1] {
        let body: Vec<_> = (0..size).map(|index| (index % 251) as u8).collect();
        let (call, before) = (agent.call(Method::PUT, "/things").body(body.clone()), upstream.seen().len());
        let plain = said(&call.send().await.unwrap());

        let mut chunked =
            head(&call, "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\nConnection: close")
                .into_bytes();
        for chunk in body.chunks(7001) {
            chunked.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        let chunked = exchange(&market, &[&chunked[..], b"0\r\n\r\n"].concat()).await;
        let writes =
            upstream.seen().split_off(before).into_iter().filter(|(head, _)| head.method == Method::PUT);
        let received: Vec<_> = writes.map(|(_, received)| received == body).collect();
        if size <= LIMIT {
            assert!(
                plain == "auto"
                    && chunked.starts_with("http/1.1 100")
                    && chunked.contains("rctp-decision: auto"),
                "{chunked}"
            );
            assert_eq!(received, [true, true]);
        } else {
            assert!(
                plain == "request_too_large" && chunked.contains("reason=request_too_large"),
                "{chunked}"
            );
            assert!(received.is_empty());
        }
    }
}

#[tokio::test]
async fn the_upstream_is_told_who_called_and_gets_no_header_that_was_not_for_it() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "").await;
    let agent = market.agent().await;
    let call = agent
        .get("/things")
        .header("Authorization", "Bearer the-shops-own")
        .header("RCTP_Deal", "x")
        .header("RCTP-Agent", "x");
    exchange(
        &market,
        head(&call, "Connection: close, x-hop\r\nX-Hop: 1\r\nX-Kept: 1\r\nX-Kept: 2").as_bytes(),
    )
    .await;

    let headers = upstream.seen().remove(0).0.headers;
    let (profile, key) = (agent.profile().as_str(), agent.key().public().thumbprint());
    assert_eq!(
        headers["rctp-agent"],
        format!(r#"profile="{profile}", key="{key}", operator="{}""#, profile.trim_end_matches('/'))
    );
    assert_eq!(
        (&headers["rctp-gateway"], &headers["authorization"]),
        (&market.info.upstream_secret.parse().unwrap(), &"Bearer the-shops-own".parse().unwrap())
    );
    assert_eq!(headers.get_all("x-kept").iter().count(), 2);
    assert!(["x-hop", "rctp_deal", "connection"].iter().all(|name| !headers.contains_key(*name)));
}

#[tokio::test]
async fn a_write_that_the_upstream_drops_is_not_sent_again() {
    let (listener, writes) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let (url, counted) = (format!("http://{}", listener.local_addr().unwrap()), writes.clone());
    // It answers reads and keeps the connection, so that each write goes down a reused one.
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = [0; 8192];
            while socket.read(&mut request).await.is_ok_and(|length| length > 0) {
                if !request.starts_with(b"GET") {
                    counted.fetch_add(1, Ordering::SeqCst);
                    break;
                }
                socket.write_all(b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nRCTP-Decision: forged\r\nContent-Length: 2\r\n\r\n{}").await.unwrap();
            }
        }
    });
    let market = Market::start(&["--upstream", &url], "").await;
    let agent = market.agent().await;
    for (sent, method) in [Method::POST, Method::PUT].into_iter().enumerate() {
        ok(agent.get("/things")).await;
        assert_eq!(says(agent.call(method, "/things").body("{}")).await, "upstream_unavailable");
        assert_eq!(writes.load(Ordering::SeqCst), sent + 1);
    }
}

#[tokio::test]
async fn an_answer_is_passed_on_before_it_ends() {
    let go_on = Arc::new(Notify::new());
    let waiting = go_on.clone();
    let parts = async move || {
        let rest = stream::once(async move { waiting.notified().await }).map(|()| "second");
        Body::from_stream(stream::iter(["first"]).chain(rest).map(Ok::<_, String>))
    };
    let market =
        Market::start(&["--upstream", &serve(Router::new().route("/stream", get(parts))).await], "").await;
    let agent = market.agent().await;
    let mut response = http().execute(agent.get("/stream").sign().unwrap()).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first");
    go_on.notify_one();
    assert_eq!(response.text().await.unwrap(), "second");
}

#[tokio::test]
async fn the_authority_is_the_public_urls_whatever_the_host_header_or_http_version() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "h2c = true").await;
    let (agent, inside) = (market.agent().await, market.info.url.replace("localhost", "127.0.0.1"));
    let call =
        agent.post("/listings/a%20b?q=a%2Db", &json!({})).header("X-Forwarded-Host", "elsewhere.example");
    for client in [http(), reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap()] {
        assert_eq!(said(&via(&client, &inside, &call).await), "auto");
        assert_eq!(said(&via(&client, &inside, &agent.get("/rctp/v1/listings")).await), "auto");
        assert_eq!(upstream.seen().pop().unwrap().0.uri, "/listings/a%20b?q=a%2Db");
    }
    let signed_for_inside =
        rctp_client::Agent::new(inside.parse().unwrap(), agent.profile().clone(), agent.key().clone())
            .unwrap();
    assert_eq!(says(signed_for_inside.get("/things")).await, "signature_invalid");
}

#[tokio::test]
async fn broken_slow_and_oversized_requests_get_one_decision_too() {
    let market = Market::start(&[], "").await;
    let padded =
        format!("GET /a HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX: {}\r\n\r\n", "x".repeat(33 * 1024));
    for (request, reason) in [
        ("\u{1}\u{2} nonsense\r\n\r\n", "invalid_request"),
        ("GET /public/%2e%2e/admin HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n", "invalid_request"),
        ("POST /a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", "invalid_request"),
        (&padded, "request_too_large"),
        ("POST /a HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\nhalf", "request_timeout"),
    ] {
        let answer = exchange(&market, request.as_bytes()).await;
        assert!(answer.contains(&format!("rctp-decision: forbid;reason={reason}\r\n")), "{answer}");
        assert_eq!(answer.matches("rctp-decision").count(), 1);
        assert!(answer.contains("connection: close"), "{answer}");
    }
}

#[tokio::test]
async fn observe_mode_forwards_unsigned_calls_but_still_guards_listed_items() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "proxy.mode = 'observe'").await;
    let listing = market.seller("a", market.agent().await).await.list(40_000).await;
    let unsigned = async |path: &str| {
        let request = http().post(format!("{}{path}", market.info.url)).header("RCTP-Agent", "forged");
        said(
            &Answer::read(
                request.json(&json!({"line_items": [{"item": {"id": listing}}]})).send().await.unwrap(),
            )
            .await
            .unwrap(),
        )
    };
    assert_eq!(unsigned("/carts").await, "auto");
    assert!(!upstream.seen().pop().unwrap().0.headers.contains_key("rctp-agent"));
    assert_eq!(unsigned("/rctp/v1/offers").await, "signature_missing");
    for path in [
        "/checkout-sessions",
        "/v1//Checkout%2Dsessions/",
        "/checkout-sessions;v=1",
        "/checkout-sessions.json",
    ] {
        assert_eq!(unsigned(path).await, "checkout_required", "{path}");
    }
}

#[tokio::test]
async fn public_paths_need_no_signature() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "proxy.public_paths = ['/images']").await;
    for (path, status) in [
        ("/images/a.png", 200),
        ("/images", 200),
        ("/images-private", 401),
        ("/images/%252e%252e%252fa", 400),
    ] {
        assert_eq!(
            http().get(format!("{}{path}", market.info.url)).send().await.unwrap().status(),
            status,
            "{path}"
        );
    }
}

#[tokio::test]
async fn one_operators_rate_limit_is_not_anothers() {
    let market = Market::start(&[], "rate_limit.per_operator = 1").await;
    let (busy, quiet) = (market.agent().await, market.agent().await);
    let answers = futures_util::future::join_all(
        (0..30).map(async |_| busy.get("/rctp/v1/listings").send().await.unwrap()),
    )
    .await;
    let limited = answers.iter().find(|answer| said(answer) == "rate_limited").unwrap();
    assert!(limited.headers.contains_key("retry-after"));
    assert_eq!(says(quiet.get("/rctp/v1/listings")).await, "auto");
}

#[tokio::test]
async fn a_profile_is_cached_refetched_once_for_a_new_key_and_never_followed_elsewhere() {
    let market = Market::start(&[], "").await;
    let (first, second, third) = (market.agent().await, market.agent().await, market.agent().await);
    let keys = [&first, &second, &third].map(|agent| {
        rctp_client::profile::document(&[agent.key().public()], &crate::harness::operator(), None)
    });
    let host = Recorder::start(move |fetches, _, _| (StatusCode::OK, keys[fetches].clone())).await;
    let [first, second, third] = [first, second, third]
        .map(|agent| agent.with_identity(host.url.parse().unwrap(), agent.key().clone()));
    for (agent, expected, fetches) in
        [(&first, "auto", 1), (&first, "auto", 1), (&second, "auto", 2), (&third, "key_not_found", 2)]
    {
        assert_eq!(
            (says(agent.get("/rctp/v1/listings")).await.as_str(), host.seen().len()),
            (expected, fetches)
        );
    }
    let moved = serve(Router::new().fallback(async move || axum::response::Redirect::to(&host.url))).await;
    assert_eq!(
        says(second.with_identity(moved.parse().unwrap(), second.key().clone()).get("/things")).await,
        "profile_unreachable"
    );
}
