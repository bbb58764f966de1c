//! Event streams, which have their own idle timeout.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Body, extract::Path, routing::get};
use futures_util::stream;
use tokio::sync::mpsc;

use crate::harness::{Market, eventually, http, serve};

#[tokio::test]
async fn an_idle_event_stream_outlives_the_read_timeout_until_its_own_timeout_or_a_disconnect() {
    let senders = Arc::new(Mutex::new(Vec::new()));
    let opened = senders.clone();
    let open_stream = async move |Path(subtype): Path<String>| {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Result<&str, String>>();
        opened.lock().unwrap().push(sender);
        (
            [("content-type", format!("text/{subtype}; charset=utf-8"))],
            Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context))),
        )
    };
    let upstream = serve(Router::new().route("/streams/{subtype}", get(open_stream))).await;
    let settings = "upstream.timeout_seconds = 1\nproxy.public_paths = ['/streams']\nh2c = true";
    let market = Market::start(&["--upstream", &upstream], settings).await;
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let open = async |client: &reqwest::Client, origin: &str, subtype: &str| {
        let response = client.get(format!("{origin}/streams/{subtype}")).send().await.unwrap();
        (response, senders.lock().unwrap().pop().unwrap())
    };

    let url = &market.info.url;
    let event_streams = [open(&http(), url, "event-stream").await, open(&http2, url, "event-stream").await];
    // Each of these ends by the read timeout, so the event streams have been idle for twice as long.
    for _ in 0..2 {
        let (mut response, _sender) = open(&http(), url, "plain").await;
        assert!(response.chunk().await.is_err());
    }
    for (mut response, sender) in event_streams {
        sender.send(Ok("data: 1\n\n")).unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), "data: 1\n\n");
        drop(response);
        eventually("the upstream connection closes", async || sender.is_closed().then_some(())).await;
    }

    let replica = market.replica_with(&format!(
        "upstream.url = '{upstream}'\nupstream.timeout_seconds = 240\nupstream.stream_idle_timeout_seconds = 1"
    ));
    let _process = replica.serve(&[]).await;
    let (mut response, sender) = open(&http(), &replica.origin, "event-stream").await;
    eventually("the idle timeout closes the stream", async || sender.is_closed().then_some(())).await;
    assert!(response.chunk().await.is_err());
}
