//! Requests, responses and connections that could take unbounded memory.

use std::net::SocketAddr;

use bytes::Bytes;
use futures_util::future::join_all;
use http::Method;
use rctp_client::Transport;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::{FaultContext, LANE_COVERAGE, get_connection_limit, select_size};
use crate::{
    faults::{
        deal_steps::{LIST_PRICE, Sender, build_reprice},
        relay::address_of,
    },
    harness::{eventually, said, text},
};

const MAX_RESIDENT_KILOBYTES: u64 = 400_000;

/// Sends concurrent MCP checkouts, each of almost 1 MiB of small JSON objects.
pub(super) async fn send_large_checkouts(context: &FaultContext<'_>) {
    let build_body = |object_count: usize| {
        let object = json!({"a": "x".repeat(1_040_000 / object_count - r#"{"a":""},"#.len())});
        let line_items = json!([{"item": {"id": "plain"}, "quantity": 1}]);
        Bytes::from(json!({"line_items": line_items, "padding": vec![object; object_count]}).to_string())
    };
    // Each object is two JSON values, so these are just under and far over the limit of 50,000 values.
    let cases = [(build_body(24_900), "auto"), (build_body(115_000), "request_too_large")];
    let buyer = context.get_buyer().over(Transport::Mcp);
    let send_checkout = async |(body, expected): &(Bytes, &str)| {
        let call = buyer.call(Method::POST, "/checkout-sessions").body(body.clone());
        assert_eq!(said(&context.get_client(context.gateway).send_with_retries(call).await), *expected);
    };
    reset_peak_memory(context);
    // A debug build takes seconds to forward one of the first kind, so the short run sends none.
    for (case, reduced_count) in cases.iter().zip([0, 8]) {
        join_all((0..select_size(reduced_count, 40)).map(|_| send_checkout(case))).await;
    }
    assert_peak_memory(context);
}

/// Requests a long record many times, and reads none of the bodies.
pub(super) async fn leave_responses_unread(context: &mut FaultContext<'_>) {
    if context.participants.long_record_path.is_none() {
        context.participants.long_record_path = Some(write_long_record(context).await);
    }
    let call = context.participants.seller.get(context.participants.long_record_path.as_ref().unwrap());
    let send_request = async |_| {
        context.load.http.execute(context.load.build_request(context.gateway, &call)).await.unwrap()
    };
    reset_peak_memory(context);
    let responses = join_all((0..select_size(20, 200)).map(send_request)).await;
    assert!(
        responses.iter().any(|response| response.status() == 200),
        "no request for the record was served"
    );

    let client = context.get_client(context.gateway);
    let deal = context.get_deal_steps(context.gateway).complete_deal(&context.create_listing().await).await;
    client.send_ok(context.get_buyer().get(&format!("/rctp/v1/records/{}", text(&deal["record_id"])))).await;
    assert_peak_memory(context);
    drop(responses);
}

/// Returns the path of a listing's record, to which each reprice has added an entry.
async fn write_long_record(context: &FaultContext<'_>) -> String {
    const CONCURRENCY: usize = 50;
    let listing = context.create_listing().await;
    let seller = &context.participants.seller;
    for _ in 0..select_size(200, 10_000) / CONCURRENCY {
        let prices = (LIST_PRICE + 1..).take(CONCURRENCY);
        join_all(prices.map(|price| context.load.ok(build_reprice(seller, &listing, price)))).await;
    }
    let response = context.load.ok(seller.get(&format!("/rctp/v1/listings/{listing}"))).await;
    format!("/rctp/v1/records/{}", text(&response["listing"]["record_id"]))
}

/// One address opens several times as many connections as it may, and keeps each open after one request.
pub(super) async fn flood_connections(context: &FaultContext<'_>) {
    let gateway_address = address_of(&context.load.replicas[context.gateway].origin);
    let open_connection = async || {
        let socket = TcpSocket::new_v4()?;
        // The other clients are at 127.0.0.1, which is a trusted proxy and so has no limit of its own.
        socket.bind(SocketAddr::from(([127, 0, 0, 2], 0)))?;
        let mut stream = socket.connect(gateway_address).await?;
        stream.write_all(b"GET /rctp/v1/keys HTTP/1.1\r\nHost: localhost\r\n\r\n").await?;
        stream.read_u8().await.map(|_| stream)
    };
    reset_peak_memory(context);
    let mut connections = Vec::new();
    for _ in 0..get_connection_limit() / 20 * 4 {
        connections.extend(join_all((0..20).map(|_| open_connection())).await.into_iter().flatten());
    }
    assert_eq!(connections.len(), get_connection_limit(), "connections that were served");
    context.assert_serves_others(context.gateway, &context.create_listings(LANE_COVERAGE).await).await;
    assert_peak_memory(context);
    drop(connections);
    eventually("the address can connect again", async || open_connection().await.ok()).await;
}

fn get_process_file(context: &FaultContext<'_>, name: &str) -> String {
    format!("/proc/{}/{name}", context.site.gateways[context.gateway].0.id())
}

/// Sets the gateway's `VmHWM` to its current resident size.
fn reset_peak_memory(context: &FaultContext<'_>) {
    std::fs::write(get_process_file(context, "clear_refs"), "5").unwrap();
}

fn assert_peak_memory(context: &FaultContext<'_>) {
    let status = std::fs::read_to_string(get_process_file(context, "status")).unwrap();
    let peak_field = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    let peak_kilobytes: u64 = peak_field.unwrap().parse().unwrap();
    println!("  peak resident memory: {} MB", peak_kilobytes / 1024);
    assert!(
        peak_kilobytes < MAX_RESIDENT_KILOBYTES,
        "VmHWM is {peak_kilobytes} kB, expected under {MAX_RESIDENT_KILOBYTES} kB"
    );
}
