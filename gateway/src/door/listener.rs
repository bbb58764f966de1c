//! A socket served by Pingora: HTTP/1.1 and HTTP/2, with or without TLS.

use std::{
    io,
    net::{IpAddr, SocketAddr, TcpListener},
    os::fd::{IntoRawFd, RawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderValue, Method, Uri, request::Parts};
use pingora::{
    apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream},
    listeners::{L4BufferSettings, ListenerConfig, tls::TlsSettings},
    protocols::http::ServerSession,
    server::{Fds, ShutdownWatch},
    services::{Service as _, listening::Service},
};
use prometheus_client::metrics::gauge::Gauge;
use rctp_wire::{
    decision::{Reason, Refusal},
    header::{REQUEST_ID, UCP_AGENT},
};
use tokio::sync::watch;
use uuid::Uuid;

use super::{
    Certificate,
    body_budget::{BodyBudgets, ClientBudget},
    connection::Connections,
    connection_limit::ConnectionLimits,
    report, response_writer, session,
};
use crate::{
    config,
    telemetry::request_id::{RCTP_REQUEST_ID, RequestId},
};

const REJECTION_WRITE_TIMEOUT: Duration = Duration::from_millis(250);

/// A bound socket, which may have come from an earlier process.
#[derive(Clone, Copy)]
pub(crate) struct Socket {
    pub(crate) address: SocketAddr,
    pub(crate) fd: RawFd,
}

impl Socket {
    pub(crate) fn bind(address: SocketAddr) -> Result<Self> {
        let bind = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok(Self { address: listener.local_addr()?, fd: listener.into_raw_fd() })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }
}

/// A request, or why it could not be read.
pub(crate) struct Arrival {
    pub(crate) started: Instant,
    pub(crate) peer: Option<SocketAddr>,
    /// The peer's address, or the one that a trusted proxy names.
    pub(crate) client: Option<IpAddr>,
    pub(super) budget: ClientBudget,
    pub(super) unverified: UnverifiedHeaders,
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) request: Result<(Parts, Bytes), Refusal>,
}

/// What a request's log line takes from its headers. It is read even if the request is rejected unread.
#[derive(Default)]
pub(super) struct UnverifiedHeaders {
    pub(super) agent: Option<HeaderValue>,
    /// UCP's `Request-Id`, if it is a UUID as UCP requires.
    pub(super) request_id: Option<Uuid>,
}

/// What answers a socket's requests.
pub(crate) trait Station: Send + Sync + 'static {
    /// Whether [`Self::answer`] logs every request. If not, the listener logs each error response.
    const LOGS_EVERY_REQUEST: bool = false;

    fn body_limit(&self, path: &str) -> usize;

    fn create_connection_limits(&self) -> Result<ConnectionLimits> {
        ConnectionLimits::new(&config::Connections::ADMIN, Vec::new(), Gauge::default())
    }

    fn answer(&self, arrival: Arrival) -> impl Future<Output = Response> + Send;
}

pub(crate) struct Listener<S> {
    station: S,
    options: HttpServerOptions,
}

/// A listener that is serving.
struct HttpApp<S> {
    listener: Listener<S>,
    limits: Arc<ConnectionLimits>,
    budgets: Arc<BodyBudgets>,
    /// Each request holds a receiver, so that a shutdown can wait for the last.
    in_flight: watch::Sender<()>,
}

impl<S: Station> Listener<S> {
    pub(crate) fn new(station: S, h2c: bool) -> Self {
        let mut options = HttpServerOptions::default();
        options.h2c = h2c;
        options.h2_idle_timeout = Some(session::IDLE);
        Self { station, options }
    }

    /// Serves until `shutdown`, and then until the calls in flight are answered. For `linger`, a call
    /// that is already on its way over an open connection is taken too, and told to close it.
    pub(crate) async fn serve(
        self,
        socket: Socket,
        certificate: Option<Arc<Certificate>>,
        shutdown: ShutdownWatch,
        linger: Duration,
    ) -> Result<()> {
        let (address, mut sockets) = (socket.address.to_string(), Fds::new());
        sockets.add(address.clone(), socket.fd);
        let in_flight = watch::Sender::default();
        let limits = Arc::new(self.station.create_connection_limits()?);
        let app = HttpApp {
            listener: self,
            limits: limits.clone(),
            budgets: Arc::default(),
            in_flight: in_flight.clone(),
        };
        let connections =
            Connections { app: Arc::new(app), limits: certificate.is_none().then(|| limits.clone()) };
        let mut service = Service::new("rctp".into(), connections);
        service.endpoints().set_pre_tls_callback(limits);
        // Pingora's own buffer of 64 KiB would be most of what an idle connection costs.
        let mut endpoint = ListenerConfig::tcp(address).l4_buffer(L4BufferSettings::new(0, 4096));
        if let Some(certificate) = certificate {
            let mut tls = TlsSettings::intermediate("", "")?;
            tls.set_cert_resolver(certificate);
            tls.enable_h2();
            endpoint = endpoint.tls(tls);
        }
        service.add_listener(endpoint);
        service.start_service(Some(Arc::new(sockets.into())), shutdown, 1).await;
        tokio::time::sleep(linger).await;
        let _ = tokio::time::timeout(session::IDLE - linger, in_flight.closed()).await;
        Ok(())
    }
}

impl<S: Station> HttpApp<S> {
    async fn read_request(
        &self,
        session: &mut ServerSession,
        budget: &ClientBudget,
    ) -> Result<(Parts, Bytes), Refusal> {
        let head = session::head(session)?;
        let body = session::body(session, self.listener.station.body_limit(head.uri.path()), budget).await?;
        Ok((head, body))
    }

    async fn create_response(&self, arrival: Arrival, budget: &ClientBudget) -> Response {
        let id = RequestId::generate();
        let mut response = id
            .scope(async {
                let response = budget.reserve_response(self.listener.station.answer(arrival).await).await;
                if !S::LOGS_EVERY_REQUEST {
                    report::log_error_response(&response);
                }
                response
            })
            .await;
        response.headers_mut().extend(id.to_header_value().map(|value| (RCTP_REQUEST_ID, value)));
        response
    }

    fn get_budget(&self, client: Option<IpAddr>) -> ClientBudget {
        let address = client.and_then(|client| self.limits.get_limit_key(client));
        ClientBudget { budgets: self.budgets.clone(), address }
    }

    async fn reject_malformed_request(
        &self,
        session: ServerSession,
        peer: Option<SocketAddr>,
    ) -> Option<ReusedHttpStream> {
        let content = "This is not a valid HTTP request, or its head has over 256 lines or 128 KiB.";
        let budget = self.get_budget(None);
        let arrival = Arrival {
            started: Instant::now(),
            peer,
            client: None,
            budget: budget.clone(),
            unverified: UnverifiedHeaders::default(),
            method: Method::default(),
            uri: Uri::default(),
            request: Err(Reason::InvalidRequest.because(content)),
        };
        response_writer::write_final_response(session, self.create_response(arrival, &budget).await).await
    }
}

#[async_trait]
impl<S: Station> HttpServerApp for HttpApp<S> {
    async fn process_new_http(
        self: &Arc<Self>,
        mut session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        let is_http = session::wait_for_request(&mut session).await?;
        let (_in_flight, started) = (self.in_flight.subscribe(), Instant::now());
        let peer = session.client_addr().and_then(|peer| peer.as_inet()).copied();
        if !is_http {
            return Box::pin(self.reject_malformed_request(session, peer)).await;
        }
        let head = session.req_header();
        let (method, uri) = (head.method.clone(), head.uri.clone());
        let unverified = UnverifiedHeaders {
            agent: head.headers.get(UCP_AGENT).cloned(),
            request_id: head.headers.get(REQUEST_ID).and_then(|id| Uuid::try_parse_ascii(id.as_bytes()).ok()),
        };
        let peer_address = peer.map(|peer| peer.ip().to_canonical());
        let client = peer_address.map(|peer| self.limits.get_client_address(peer, &head.headers));
        let budget = self.get_budget(client);
        let permit = self.limits.admit_request(peer_address, client, session.is_http2());
        let request = match &permit {
            Ok(_) => self.read_request(&mut session, &budget).await,
            Err(refusal) => Err(refusal.clone()),
        };
        // After a request that was not read whole, there is no telling where the next one starts.
        let was_read = request.is_ok();
        let arrival =
            Arrival { started, peer, client, budget: budget.clone(), unverified, method, uri, request };
        let response = self.create_response(arrival, &budget).await;
        let keep_open = was_read && !*shutdown.borrow();
        // Without a permit nothing counts this request, so it may not stay long.
        let write_timeout = if permit.is_ok() { self.limits.write_timeout } else { REJECTION_WRITE_TIMEOUT };
        response_writer::write_response(session, response, keep_open, write_timeout, &budget).await
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.listener.options)
    }
}
