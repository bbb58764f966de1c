//! Large JSON bodies and unread responses, against a gateway whose memory the kernel limits.

use std::{fs, process::Command, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    routing::{get, post},
};
use futures_util::{StreamExt, future::join_all, stream};
use rctp_client::{Agent, Answer, Call};
use rctp_wire::rpc::{A2A_PATH, MCP_PATH};
use serde_json::{Value, json};

use crate::{
    harness::{Market, Process, eventually, http, offer, ok, said, serve, text, via},
    neighbours::{Replica, await_metric},
};

const MEMORY_LIMIT_BYTES: usize = 400_000_000;

/// With `RLIMIT_DATA`, an allocation above the limit fails and the process aborts.
async fn start_with_memory_limit(replica: &Replica) -> Process {
    let mut command = Command::new("prlimit");
    command.arg(format!("--data={MEMORY_LIMIT_BYTES}")).args([env!("CARGO_BIN_EXE_rctp"), "serve"]);
    command.env("RCTP_CONFIG", &replica.config).env("TOKIO_WORKER_THREADS", "4");
    replica.start(command).await
}

fn assert_peak_memory(process: &Process, workload: &str) {
    let status = fs::read_to_string(format!("/proc/{}/status", process.0.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process is running");
    let peak_bytes = peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024;
    println!("peak RSS after {workload}: {} MB", peak_bytes / 1_000_000);
    assert!(peak_bytes < MEMORY_LIMIT_BYTES);
}

fn format_checkout(object_count: usize) -> String {
    format!(r#"{{"line_items":[],"extra":[{}]}}"#, vec![r#"{"a":1}"#; object_count].join(","))
}

/// Each path that takes a checkout, with a body that creates `checkout`.
fn list_checkout_requests(checkout: &str) -> [(&'static str, Bytes); 4] {
    let wrap = |method: &str, params: Value| {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        Bytes::from(message.to_string().replace(r#""CHECKOUT""#, checkout))
    };
    let mcp = wrap("tools/call", json!({"name": "create_checkout", "arguments": {"checkout": "CHECKOUT"}}));
    let parts = json!([{"data": {"action": "create_checkout", "checkout": "CHECKOUT"}}]);
    let a2a = wrap("SendMessage", json!({"message": {"messageId": "1", "parts": parts}}));
    [
        (MCP_PATH, mcp.clone()),
        (A2A_PATH, a2a),
        ("/mcp", mcp),
        ("/checkout-sessions", checkout.to_owned().into()),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_checkouts_of_small_objects_stay_within_the_memory_limit() {
    // The upstream is slow enough for requests to overlap, and its responses are large trees too.
    let create_handler = |body: String| {
        post(async move |_: Bytes| {
            tokio::time::sleep(Duration::from_millis(300)).await;
            body
        })
    };
    let response = format_checkout(24_900).replacen('{', r#"{"id":"1","#, 1);
    let router = Router::new()
        .route("/mcp", create_handler(format!(r#"{{"id":1,"result":{{"structuredContent":{response}}}}}"#)))
        .route("/checkout-sessions", create_handler(response));
    let upstream = serve(router).await;
    let market = Market::start(&["--no-actors"], "").await;
    let replica = market.replica_with(&format!("upstream.url = '{upstream}'"));
    let process = start_with_memory_limit(&replica).await;
    let (client, agents) = (http(), join_all((0..40).map(|_| market.agent())).await);
    let send_concurrently = async |path: &str, body: &Bytes| {
        let send = async |agent: &Agent| {
            said(
                &via(&client, &replica.origin, &agent.call(http::Method::POST, path).body(body.clone()))
                    .await,
            )
        };
        join_all(agents.iter().map(send)).await
    };

    for (path, body) in list_checkout_requests(&format_checkout(131_000)) {
        assert!((1_048_000..1 << 20).contains(&body.len()));
        assert_eq!(send_concurrently(path, &body).await, ["request_too_large"; 40], "{path}");
    }
    assert_peak_memory(&process, "checkouts of 1 MiB");
    // Just under the limit of 50,000 values.
    for (path, body) in list_checkout_requests(&format_checkout(24_900)) {
        let results = send_concurrently(path, &body).await;
        assert!(results.iter().any(|result| result == "auto"), "{path}: {results:?}");
        assert!(
            results.iter().all(|result| result == "auto" || result == "unavailable"),
            "{path}: {results:?}"
        );
    }
    assert_peak_memory(&process, "checkouts of 49,800 values");
}

/// Returns a buyer and the path of its record, which has `entry_count` copies of one entry.
async fn create_long_record(market: &Market, entry_count: i32) -> (Agent, String) {
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let response = offer(&buyer, &listing, 45_000).send().await.unwrap();
    let receipt =
        rctp_wire::jws::Unverified::parse(response.headers["rctp-receipt"].to_str().unwrap()).unwrap();
    let path = format!("/rctp/v1/records/{}", text(&receipt.claims::<Value>().unwrap()["record_id"]));
    let first_entry = ok(buyer.get(&path)).await["record"]["entries"][0].take();
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    let copy = "insert into entries select listing, record, copy, jws, batch, place
        from entries, generate_series(1, $2 - 1) as copy where jws = $1 on conflict do nothing";
    sqlx::query(copy).bind(text(&first_entry)).bind(entry_count).execute(&database).await.unwrap();
    (buyer, path)
}

/// Returns once the response's head has arrived, and reads none of its body.
async fn send_from(
    client: &reqwest::Client,
    replica: &Replica,
    call: Call<'_>,
    host: usize,
) -> reqwest::Response {
    let mut request = call.header("x-forwarded-for", &format!("192.0.2.{host}")).sign().unwrap();
    *request.url_mut() =
        format!("{}{}", replica.origin, &request.url()[url::Position::BeforePath..]).parse().unwrap();
    client.execute(request).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn unread_records_stay_within_the_memory_limit() {
    let market = Market::start(&["--no-actors"], "").await;
    let (buyer, path) = create_long_record(&market, 10_001).await;
    let replica = market.replica_with("h2c = true\nconnections.write_timeout_seconds = 600");
    let process = start_with_memory_limit(&replica).await;
    let mut unread = Vec::new();
    let mut send_until_rejected = async |client: &reqwest::Client, get_host: fn(usize) -> usize| {
        for index in 0..200 {
            let response = send_from(client, &replica, buyer.get(&path), get_host(index)).await;
            if response.status() == 503 {
                return assert!(response.text().await.unwrap().contains("unread responses"));
            }
            assert_eq!(response.status(), 200);
            unread.push(response);
        }
        panic!("200 unread responses were buffered");
    };

    // One address fills its share over HTTP/2, and another still reads the whole record.
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge();
    let http2 = http2.http2_initial_stream_window_size(1024).build().unwrap();
    send_until_rejected(&http2, |_| 255).await;
    let client = http();
    for (query, entry_count, cursor) in [("", 10_000, json!("10000")), ("?cursor=10000", 1, Value::Null)] {
        let response = send_from(&client, &replica, buyer.get(&format!("{path}{query}")), 254).await;
        let page: Value = Answer::read(response).await.unwrap().json().unwrap();
        assert_eq!(page["record"]["entries"].as_array().unwrap().len(), entry_count);
        assert_eq!(page["pagination"]["cursor"], cursor);
    }

    let concurrent =
        join_all((0..200).map(|host| send_from(&client, &replica, buyer.get(&path), host))).await;
    assert!(concurrent.iter().all(|response| matches!(response.status().as_u16(), 200 | 503)));
    send_until_rejected(&client, |index| index).await;
    assert_eq!(send_from(&client, &replica, buyer.get("/rctp/v1/listings"), 255).await.status(), 200);
    assert_peak_memory(&process, "200 unread records");

    drop((unread, concurrent));
    eventually("the budget is free", async || {
        (send_from(&client, &replica, buyer.get(&path), 255).await.status() == 200).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_record_page_ends_at_its_byte_limit_with_a_cursor() {
    let market = Market::start(&["--no-actors"], "").await;
    let (buyer, path) = create_long_record(&market, 1).await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    let append = "insert into entries select listing, record, copy, repeat('a', 1 << 20), batch, place
        from entries, generate_series(1, 20) as copy where seq = 0 on conflict do nothing";
    sqlx::query(append).execute(&database).await.unwrap();
    let first = ok(buyer.get(&path)).await;
    let count_entries = |page: &Value| page["record"]["entries"].as_array().unwrap().len();
    assert_eq!((count_entries(&first), text(&first["pagination"]["cursor"])), (17, "17"));
    assert_eq!(count_entries(&ok(buyer.get(&format!("{path}?cursor=17"))).await), 4);
}

#[tokio::test]
async fn the_write_timeout_closes_a_connection_that_is_not_read() {
    let chunk = Bytes::from(vec![0; 1 << 16]);
    let send_endless_body = async move || Body::from_stream(stream::repeat(chunk).map(Ok::<_, String>));
    let upstream = serve(Router::new().route("/download", get(send_endless_body))).await;
    let settings = "proxy.public_paths = ['/download']\nconnections.write_timeout_seconds = 1";
    let market = Market::start(&["--upstream", &upstream, "--no-actors"], settings).await;
    let replica = market.replica_with(&format!("upstream.url = '{upstream}'"));
    let _process = replica.serve(&[]).await;
    let response = http().get(format!("{}/download", replica.origin)).send().await.unwrap();
    assert_eq!(response.status(), 200);
    await_metric(&replica.info, "rctp_open_connections 0").await;
    assert!(response.bytes().await.is_err());
}
