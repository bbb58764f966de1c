//! The connection to the upstream. A write is sent once: only its caller may repeat it.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::stream;
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, ALT_SVC},
};
use moka::future::Cache;
use opentelemetry::{Context, trace::SpanKind};
use rctp_wire::decision::{Decision, Reason, Refusal, Verdict};
use tokio::sync::{OnceCell, Semaphore};

use super::{
    advertised_paths::AdvertisedPaths,
    forwarded::ForwardedHeaders,
    origin_rewriter::OriginRewriter,
    pool::{Connection, Pool},
    request::{Credential, Outgoing, Sender, end_to_end},
    response_buffer::buffer_response,
};
use crate::{config::Config, door, telemetry::trace};

/// Event streams beyond this number keep the ordinary read timeout.
const MAX_IDLE_STREAMS: usize = 4096;

pub(crate) type Buffered = http::Response<Bytes>;

pub(crate) struct Upstream {
    pool: Pool,
    pub(super) origins: OriginRewriter,
    pub(super) advertised_paths: OnceCell<ArcSwap<AdvertisedPaths>>,
    stream_idle_timeout: Duration,
    idle_stream_permits: Arc<Semaphore>,
    pub(super) sender: Sender,
    pub(super) documents: Cache<&'static str, Option<Arc<serde_json::Value>>>,
    /// For the marketplace's other URLs, which may be on its own network.
    pub(crate) inside: reqwest::Client,
}

impl Upstream {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Self> {
        let settings = &config.upstream;
        let timeout = Duration::from_secs(settings.timeout_seconds.into());
        let host = settings.host.as_deref().unwrap_or(config.authority()).parse()?;
        let sender = Sender {
            forwarded: ForwardedHeaders::new(&config.public_url)?,
            host,
            secret: settings.secret.parse()?,
            timeout,
        };
        let own_authorities = settings.ca_file.as_deref().map(door::chain).transpose()?.unwrap_or_default();
        let own_authorities = own_authorities.iter().map(|der| reqwest::Certificate::from_der(der));
        Ok(Self {
            pool: Pool::new(settings, sender.clone())?,
            sender,
            origins: OriginRewriter::new(&config.public_url, settings),
            advertised_paths: OnceCell::new(),
            stream_idle_timeout: Duration::from_secs(settings.stream_idle_timeout_seconds.into()),
            idle_stream_permits: Arc::new(Semaphore::new(MAX_IDLE_STREAMS)),
            documents: Cache::builder().time_to_live(Duration::from_secs(60)).build(),
            inside: reqwest::Client::builder()
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .tls_certs_merge(own_authorities.collect::<Result<Vec<_>, _>>()?)
                .timeout(timeout)
                .build()?,
        })
    }

    /// Each of its addresses, and whether it is healthy.
    pub(crate) async fn refresh(&self) -> Vec<(String, bool)> {
        self.pool.refresh().await
    }

    /// Sends a request, and passes the answer's body on as it arrives.
    pub(super) async fn stream(
        &self,
        request: &Outgoing,
        credential: Credential,
    ) -> Result<Response, Refusal> {
        let span = trace::step("upstream", SpanKind::Client);
        let connection = self.exchange(request, credential, span.as_ref()).await;
        let status = connection.as_ref().ok().and_then(|connection| connection.session.get_status());
        span.iter().for_each(|span| trace::note_status(span, status));
        let mut connection = connection.map_err(away)?;
        let mut response = Response::new(Body::empty());
        if let Some(head) = connection.session.resp_header() {
            *response.status_mut() = head.status;
            let peer = connection.peer_address();
            // `Alt-Svc` describes the upstream's listeners, and would send clients past the gateway.
            let headers = end_to_end(&head.headers).filter(|(name, _)| *name != ALT_SVC);
            response.headers_mut().extend(
                headers.map(|(name, value)| (name.clone(), self.origins.rewrite_header(name, value, peer))),
            );
        }
        response.extensions_mut().insert(Decision { verdict: Verdict::Auto, action: None });
        let permit = door::is_event_stream(response.headers())
            .then(|| self.idle_stream_permits.clone().try_acquire_owned().ok())
            .flatten();
        if permit.is_some() {
            connection.session.read_timeout = Some(self.stream_idle_timeout);
        }
        *response.body_mut() =
            Body::from_stream(stream::try_unfold((connection, permit), async |(mut connection, permit)| {
                let Some(chunk) = connection.session.read_body_bytes().await? else {
                    connection.release().await;
                    return Ok::<_, Box<pingora::Error>>(None);
                };
                Ok(Some((chunk, (connection, permit))))
            }));
        Ok(response)
    }

    /// Sends a request, and reads the whole answer so that it can be judged.
    pub(crate) async fn buffer(&self, mut request: Outgoing) -> Result<Buffered, Refusal> {
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let answer = self.stream(&request, Credential::Secret).await?;
        tokio::time::timeout(self.sender.timeout, Box::pin(buffer_response(answer))).await.map_err(away)?
    }

    async fn exchange(
        &self,
        request: &Outgoing,
        credential: Credential,
        span: Option<&Context>,
    ) -> pingora::Result<Connection> {
        loop {
            let mut connection = self.pool.connect().await?;
            match self.sender.send(&mut connection.session, request, credential, span).await {
                Ok(()) => return Ok(connection),
                // A pooled connection may have just been closed. A read can safely take another.
                Err(error)
                    if connection.is_reused
                        && request.method.is_safe()
                        && *error.etype() != pingora::ReadTimedout => {}
                Err(error) => return Err(error),
            }
        }
    }
}

/// For an answer that the gateway made, or has already buffered.
pub(crate) async fn read_whole(answer: Response) -> Result<Buffered, Refusal> {
    let (head, body) = answer.into_parts();
    Ok(Buffered::from_parts(head, axum::body::to_bytes(body, usize::MAX).await.map_err(away)?))
}

/// Drops the headers that were true only of a body which has since been replaced.
pub(crate) fn forget_body(headers: &mut HeaderMap) {
    for name in
        ["content-length", "content-digest", "content-encoding", "etag", "signature", "signature-input"]
    {
        headers.remove(name);
    }
}

pub(super) fn away(error: impl std::fmt::Display) -> Refusal {
    tracing::warn!(%error, "the upstream gave no answer");
    Reason::UpstreamUnavailable.because(
        "The marketplace gave no answer. Try again, and give a write the same Idempotency-Key: it may have happened.",
    )
}
