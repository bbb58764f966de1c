//! Limits on connections, HTTP/2 streams and requests through a trusted proxy.

use std::net::SocketAddr;

use axum::{Router, body::Body};
use futures_util::stream;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use crate::{
    harness::{Market, http, serve},
    neighbours::{await_metric, certify},
};

/// Connects from 127.0.0.`host`, and sends nothing.
async fn connect_from(host: u8, origin: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, host], 0))).unwrap();
    socket.connect(origin.trim_start_matches("http://").parse().unwrap()).await.unwrap()
}

async fn assert_closed(mut socket: TcpStream) {
    let read = tokio::time::timeout(std::time::Duration::from_secs(8), socket.read(&mut [0])).await;
    assert_eq!(read.expect("the connection is closed before the read timeout").unwrap_or(0), 0);
}

#[tokio::test]
async fn one_address_cannot_take_every_connection_and_the_admin_listener_has_its_own() {
    let market = Market::start(&["--no-actors"], "").await;
    certify(market.dir.path(), "public");
    let tls = "public_url = 'https://localhost'\ntls.cert_file = 'public.pem'\ntls.key_file = 'public.key'";
    for transport in ["", tls] {
        let replica = market.replica_with(&format!(
            "connections.max = 6\nconnections.per_address = 2\ntrusted_proxies = ['127.0.0.9/32']\n{transport}"
        ));
        let _process = replica.serve(&[]).await;
        let mut sockets = Vec::new();
        for (host, has_next_rejected) in
            [(2, false), (2, true), (3, false), (9, false), (9, false), (9, true)]
        {
            sockets.push(connect_from(host, &replica.origin).await);
            await_metric(&replica.info, &format!("rctp_open_connections {}", sockets.len())).await;
            if has_next_rejected {
                assert_closed(connect_from(host, &replica.origin).await).await;
            }
        }
        assert!(replica.log().contains("connections.per_address is reached"));
        sockets.clear();
        await_metric(&replica.info, "rctp_open_connections 0").await;
        let _socket = connect_from(2, &replica.origin).await;
        await_metric(&replica.info, "rctp_open_connections 1").await;
    }
}

#[tokio::test]
async fn a_head_may_arrive_in_pieces_but_is_buffered_only_up_to_its_limit() {
    let market = Market::start(&["--no-actors"], "").await;
    let start = "GET /rctp/v1/keys HTTP/1.1\r\nHost: a\r\nConnection: close\r\nPadding: ";
    let unfinished = format!("{start}{}", "a".repeat(128 * 1024 - start.len()));
    for (request, piece_length, status) in
        [(format!("\r\n\r\n{start}a\r\n\r\n"), 1, 200), (unfinished, 50_000, 400)]
    {
        let mut socket = connect_from(1, &market.info.url.replace("localhost", "127.0.0.1")).await;
        socket.set_nodelay(true).unwrap();
        for piece in request.as_bytes().chunks(piece_length) {
            socket.write_all(piece).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        let mut response = String::new();
        socket.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_and_forwarded_requests_count_against_the_clients_address() {
    let open_stream = async || {
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(stream::pending::<Result<String, String>>()),
        )
    };
    let upstream = serve(Router::new().route("/stream", axum::routing::get(open_stream))).await;
    let settings = "h2c = true\nproxy.public_paths = ['/stream']\nconnections.per_address = 3";
    let market = Market::start(&["--upstream", &upstream, "--no-actors"], settings).await;
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    for (client, address) in [(http(), "192.0.2.1"), (http2, "192.0.2.2")] {
        let open = async |address: &str| {
            let request = client.get(format!("{}/stream", market.info.url));
            request.header("x-forwarded-for", address).send().await.unwrap()
        };
        let streams = [open(address).await, open(address).await, open(address).await];
        assert!(streams.iter().all(|stream| stream.status() == 200));
        let rejected = open(address).await;
        assert_eq!(rejected.status(), 503);
        assert!(rejected.headers().contains_key("rctp-request-id"));
        assert_eq!(open("192.0.2.3").await.status(), 200);
    }
}
