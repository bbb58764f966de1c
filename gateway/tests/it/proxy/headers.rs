//! Request and response headers, and the methods that are not forwarded as usual.

use axum::{
    Router,
    routing::{get, options},
};
use http::{HeaderMap, Method};
use serde_json::json;

use super::{parse_status, send_raw};
use crate::harness::{Market, Recorder, http, ok, said, says, serve, via};

#[tokio::test]
async fn forwarding_headers_describe_the_public_url_and_replace_the_clients_copies() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "").await;
    let replica = market.replica_with(&format!(
        "public_url = 'https://agents.market.example'\nupstream.url = '{}'\nproxy.public_paths = ['/a']",
        upstream.url
    ));
    let _process = replica.serve(&[]).await;
    let replaced = [
        ("x-forwarded-proto", "https"),
        ("x-forwarded-host", "agents.market.example"),
        ("x-forwarded-port", "443"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-real-ip", "127.0.0.1"),
        ("forwarded", "for=127.0.0.1;host=agents.market.example;proto=https"),
    ];
    let removed = [
        "x_forwarded_proto",
        "x-forwarded-ssl",
        "x-forwarded-prefix",
        "x-original-url",
        "x-rewrite-url",
        "proxy",
    ];
    let names = replaced.iter().map(|(name, _)| *name).chain(removed);
    let forged: HeaderMap = names.map(|name| (name.parse().unwrap(), "forged".parse().unwrap())).collect();
    http().get(format!("{}/a", replica.origin)).headers(forged).send().await.unwrap();
    let received = upstream.seen().pop().unwrap().0.headers;
    for (name, expected) in replaced {
        assert_eq!(Vec::from_iter(received.get_all(name)), [expected], "{name}");
    }
    assert!(received.values().all(|value| value != "forged"), "{received:?}");

    // The gateway's own requests would be redirected to https as well.
    http().get(format!("{}/.well-known/ucp", replica.origin)).send().await.unwrap();
    let (profile_request, _) = upstream.seen().pop().unwrap();
    assert_eq!(profile_request.uri, "/.well-known/ucp");
    assert_eq!(profile_request.headers["x-forwarded-proto"], "https");
}

#[tokio::test]
async fn response_headers_name_the_public_origin() {
    let redirect = async || {
        let headers = [
            ("location", "http://shop.internal:3000/b/?c=%2D"),
            ("link", "<http://shop.internal:3000/2>; rel=next"),
            ("set-cookie", "a=b; Domain=shop.internal; HttpOnly"),
            ("alt-svc", "h3=\":3000\""),
        ];
        (http::StatusCode::MOVED_PERMANENTLY, headers)
    };
    let upstream =
        serve(Router::new().route("/a", get(redirect)).route("/checkout-sessions/1", get(redirect))).await;
    let market = Market::start(&["--upstream", &upstream], "upstream.host = 'shop.internal:3000'").await;
    let agent = market.agent().await;
    for path in ["/a", "/checkout-sessions/1"] {
        let headers = agent.get(path).send().await.unwrap().headers;
        assert_eq!(headers["location"], format!("{}/b/?c=%2D", market.info.url));
        assert_eq!(headers["link"], format!("<{}/2>; rel=next", market.info.url));
        assert_eq!(headers["set-cookie"], "a=b; HttpOnly");
        assert!(!headers.contains_key("alt-svc"));
    }
}

#[tokio::test]
async fn http2_cookie_fields_are_joined() {
    let upstream = Recorder::agreeable().await;
    let market =
        Market::start(&["--upstream", &upstream.url], "h2c = true\nproxy.public_paths = ['/a']").await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    client
        .get(format!("{}/a", market.info.url))
        .header("cookie", "a=1")
        .header("cookie", "b=2; c=3")
        .send()
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(upstream.seen().pop().unwrap().0.headers.get_all("cookie")), ["a=1; b=2; c=3"]);

    let agent = market.agent().await;
    let trace = via(&client, &market.info.url, &agent.call(Method::TRACE, "/a")).await;
    assert_eq!((trace.status.as_u16(), said(&trace).as_str()), (405, "invalid_request"));
}

#[tokio::test]
async fn a_preflight_gets_the_upstreams_headers_without_a_signature() {
    let respond = async |headers: HeaderMap| {
        assert!(!headers.contains_key("rctp-agent"));
        ([("access-control-allow-origin", "https://app.example")], "resource data")
    };
    let market = Market::start(
        &[
            "--upstream",
            &serve(Router::new().fallback(options(respond).get(http::StatusCode::NOT_FOUND))).await,
        ],
        "",
    )
    .await;
    let preflight =
        ["Origin: https://app.example", "Access-Control-Request-Method: POST", "RCTP-Agent: forged"];
    for path in ["/things", "/checkout-sessions", "/checkout-sessions/1/complete", "/.well-known/ucp"] {
        let response = send_raw(&market, "OPTIONS", path, &preflight, "").await;
        assert_eq!(parse_status(&response), 200, "{response}");
        assert!(
            response.contains("access-control-allow-origin: https://app.example")
                && response.ends_with("\r\n\r\n"),
            "{response}"
        );
    }
    for (method, target, headers, body) in [
        ("OPTIONS", "/things", &preflight[..1], ""),
        ("OPTIONS", "/things", &preflight[1..], ""),
        ("OPTIONS", "/things", &preflight[..], "{}"),
        ("OPTIONS", "/things?_method=DELETE", &preflight[..], ""),
        ("GET", "/things", &preflight[..], ""),
    ] {
        assert_eq!(
            parse_status(&send_raw(&market, method, target, headers, body).await),
            401,
            "{method} {target} {headers:?}"
        );
    }
}

#[tokio::test]
async fn trace_connect_and_checkout_method_overrides_never_reach_the_upstream() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "proxy.mode = 'observe'").await;
    for (method, target, headers) in [
        ("TRACE", "/things", &[][..]),
        ("trace", "/things", &[]),
        ("TRACK", "/things", &[]),
        ("TRACE", "/rctp/v1/listings", &[]),
        ("CONNECT", "a:443", &[]),
        ("POST", "/things", &["X-HTTP-Method-Override: TRACE"]),
        ("POST", "/things?_method=trace", &[]),
    ] {
        let request = format!(
            "{method} {target} HTTP/1.1\r\nHost: a:443\r\nConnection: close\r\n{}\r\n\r\n",
            headers.concat()
        );
        let response = super::exchange(&market, request.as_bytes()).await;
        assert!(
            parse_status(&response) == 405 && response.contains("allow: get, head, post"),
            "{method}: {response}"
        );
    }
    let agent = market.agent().await;
    let complete = "/checkout-sessions/1/complete";
    for name in ["X-HTTP-Method-Override", "X-HTTP-Method", "X_Method_Override"] {
        assert_eq!(says(agent.get(complete).header(name, "POST")).await, "invalid_request", "{name}");
    }
    assert_eq!(says(agent.get(&format!("{complete}?%5Fmethod=POST"))).await, "invalid_request");
    assert_eq!(upstream.count(), 0);

    ok(agent.post("/things/1", &json!({})).header("X-HTTP-Method-Override", "PATCH")).await;
    assert_eq!(upstream.seen().pop().unwrap().0.headers["x-http-method-override"], "PATCH");
}
