//! `RCTP-Request-Id` in responses, log lines and spans.

use std::{collections::HashSet, fs};

use axum::Router;
use http::HeaderMap;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::spans;
use crate::harness::{Market, Recorder, eventually, http, serve};

const CALLER_ID: &str = "5b0e2f0c-7a55-4c8e-9d43-3f1d6a2b9c10";

fn get_request_id(headers: &HeaderMap) -> String {
    assert_eq!(headers.get_all("rctp-request-id").iter().count(), 1);
    headers["rctp-request-id"].to_str().unwrap().to_owned()
}

async fn wait_for_log_line(market: &Market, request_id: &str) -> Value {
    eventually("the request is logged", async || {
        let log = fs::read_to_string(market.dir.path().join("log")).unwrap();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.into_iter().find(|line| line["request_id"] == request_id)
    })
    .await
}

#[tokio::test]
async fn every_response_has_a_new_id_that_is_in_its_log_line_and_span() {
    let echo = async |headers: HeaderMap| {
        let id = headers.get("request-id").map_or("", |id| id.to_str().unwrap()).to_owned();
        [("request-id", id), ("rctp-request-id", "from-upstream".to_owned())]
    };
    let (collector, upstream) = (Recorder::agreeable().await, serve(Router::new().fallback(echo)).await);
    let settings = format!("telemetry.otlp_url = '{}'", collector.url);
    let market = Market::start(&["--upstream", &upstream, "--no-actors"], &settings).await;
    let (agent, info) = (market.agent().await, &market.info);

    let mut request = agent.get("/things").header("request-id", CALLER_ID).sign().unwrap();
    request.headers_mut().insert("rctp-request-id", CALLER_ID.parse().unwrap());
    let proxied = http().execute(request).await.unwrap();
    assert_eq!(proxied.headers()["request-id"], CALLER_ID);
    let proxied_id = get_request_id(proxied.headers());
    let line = wait_for_log_line(&market, &proxied_id).await;
    assert_eq!((&line["caller_request_id"], &line["unverified_agent"]), (&CALLER_ID.into(), &Value::Null));

    let mut ids = HashSet::from([CALLER_ID.to_owned(), proxied_id.clone()]);
    for (request, status) in [
        (http().get(format!("{}/rctp/v1/keys", info.url)), 200),
        (http().post(format!("{}/rctp/v1/offers", info.url)).body(vec![0; 70_000]), 413),
        (http().get(format!("{}/admin/v1/parties", info.admin_url)).bearer_auth(&info.admin_token), 200),
        (http().get(format!("{}/admin/v1/none", info.admin_url)).bearer_auth(&info.admin_token), 404),
        (http().get(format!("{}/admin/v1/parties", info.admin_url)), 401),
    ] {
        let response = request.send().await.unwrap();
        let id = get_request_id(response.headers());
        assert_eq!(wait_for_log_line(&market, &id).await["status"], status);
        assert!(response.status() == status && ids.insert(id));
    }
    for origin in [&info.url, &info.admin_url] {
        let port = url::Url::parse(origin).unwrap().port().unwrap();
        let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.write_all(b"not http\r\n\r\n").await.unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        let response = response.to_lowercase();
        let id = response.lines().find_map(|line| line.strip_prefix("rctp-request-id: ")).unwrap();
        assert_eq!(wait_for_log_line(&market, id).await["status"], 400);
    }
    eventually("the span is exported", async || {
        spans(&collector).into_iter().find(|span| format!("{:?}", span.attributes).contains(&proxied_id))
    })
    .await;
}

#[tokio::test]
async fn a_refusal_logs_the_claimed_agent_without_its_query_or_credentials() {
    let market = Market::start(&["--no-actors"], "").await;
    let long_url = format!("http://127.0.0.1/{}", "secret".repeat(100));
    // No request is signed, so none of these URLs is fetched.
    for (url, expected) in [
        ("http://127.0.0.1/agent?token=secret", "http://127.0.0.1/agent"),
        ("http://user:secret@127.0.0.1/agent", "(invalid)"),
        (&long_url, "(invalid)"),
    ] {
        let request = http().get(format!("{}/rctp/v1/listings", market.info.url));
        let request =
            request.header("ucp-agent", format!("profile=\"{url}\"")).header("request-id", "secret");
        let line = wait_for_log_line(&market, &get_request_id(request.send().await.unwrap().headers())).await;
        assert_eq!((&line["unverified_agent"], &line["agent"]), (&expected.into(), &Value::Null));
        assert!(!line.to_string().contains("secret"), "{line}");
    }
}
