//! Asks a seller for a grant from the command line, and receives the redirect on a loopback port.

use std::sync::Arc;

use anyhow::Result;
use axum::{Router, extract::RawQuery, routing::get};
use rctp_client::{
    Agent,
    oauth::{Server, Tokens},
};
use rctp_wire::action::VERBS;
use tokio::net::TcpListener;
use url::Url;

/// Returns the consent URL for every verb, and the server that receives its redirect.
/// `handle_result` gets the tokens or the error, and returns the text for the seller's browser.
/// The server stops gracefully when `shutdown` completes.
pub(crate) async fn listen_for_consent(
    agent: &Agent,
    handle_result: impl Fn(Result<Tokens>) -> String + Clone + Send + Sync + 'static,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> Result<(Url, impl Future<Output = std::io::Result<()>> + Send + 'static)> {
    let authorization_server = Server::discover(agent).await?;
    let socket = TcpListener::bind("127.0.0.1:0").await?;
    let mut callback: Url = format!("http://{}/callback", socket.local_addr()?).parse()?;
    let pending = authorization_server.request(&VERBS.each_ref().map(|verb| verb.action), callback.as_str());
    let consent_url = pending.url.clone();
    let flow = Arc::new((authorization_server, pending));
    let handle_redirect = async move |RawQuery(query): RawQuery| {
        let (authorization_server, pending) = &*flow;
        callback.set_query(query.as_deref());
        handle_result(authorization_server.finish(pending, &callback).await.map_err(Into::into))
    };
    let server = axum::serve(socket, Router::new().route("/callback", get(handle_redirect)));
    Ok((consent_url, server.with_graceful_shutdown(shutdown).into_future()))
}
