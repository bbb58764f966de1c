//! The upstream's addresses: found by DNS, checked for health, and taken in turn.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures_util::FutureExt;
use pingora::{
    Error, ErrorType, OrErr,
    connectors::{ConnectorOptions, TransportConnector as Connector},
    lb::{
        Backend, Backends, LoadBalancer, discovery::ServiceDiscovery, health_check::HealthCheck,
        selection::RoundRobin,
    },
    protocols::{Stream, http::v1::client::HttpSession},
    upstreams::peer::{HttpPeer, Peer as _},
};
use tokio::{io::AsyncReadExt, net::lookup_host, task::unconstrained, time::timeout};

use super::request::{Credential, Outgoing, Sender};
use crate::{config, door, telemetry::metrics::METRICS};

/// Shorter than common servers' own limit, so that we seldom write to a connection that is closing.
const KEEP_IDLE: Duration = Duration::from_secs(4);
const TO_CONNECT: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 256;

pub(super) struct Pool {
    connector: Arc<Connector>,
    balancer: LoadBalancer<RoundRobin>,
    has_health_path: bool,
}

/// One address, and its idle connections with the newest last. Pingora's own pool would start a task
/// and make a system call for each call.
struct Peer {
    settings: HttpPeer,
    idle: Mutex<Vec<(Stream, Instant)>>,
}

pub(super) struct Connection {
    pub(super) session: HttpSession,
    pub(super) is_reused: bool,
    peer: Arc<Peer>,
}

impl Connection {
    pub(super) fn peer_address(&self) -> Option<SocketAddr> {
        self.peer.settings.address().as_inet().copied()
    }

    pub(super) async fn release(mut self) {
        self.session.respect_keepalive();
        if let Some(stream) = self.session.reuse().await {
            self.peer.idle().push((stream, Instant::now()));
        }
    }
}

impl Peer {
    fn of(backend: &Backend) -> Option<&Arc<Self>> {
        backend.ext.get()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Stream, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One that has anything to read was closed, or is out of step.
    fn take_idle(&self) -> Option<Stream> {
        loop {
            let (mut stream, since) = self.idle().pop()?;
            if since.elapsed() < KEEP_IDLE && unconstrained(stream.read(&mut [0])).now_or_never().is_none() {
                return Some(stream);
            }
        }
    }
}

impl Pool {
    pub(super) fn new(settings: &config::Upstream, sender: Sender) -> anyhow::Result<Self> {
        let mut options = ConnectorOptions::new(1);
        if let Some(path) = &settings.ca_file {
            door::chain(path)?;
            options.ca_file = Some(path.display().to_string());
        }
        let connector = Arc::new(Connector::new(Some(options)));
        let mut balancer = LoadBalancer::from_backends(Backends::new(Box::new(Names(settings.clone()))));
        balancer.set_health_check(Box::new(Probe {
            connector: connector.clone(),
            path: settings.health_path.clone(),
            sender,
        }));
        Ok(Self { connector, balancer, has_health_path: settings.health_path.is_some() })
    }

    /// Looks the names up again, and checks each address. A failed lookup keeps the old ones.
    pub(super) async fn refresh(&self) -> Vec<(String, bool)> {
        if let Err(error) = self.balancer.update().await {
            tracing::warn!(%error, "the upstream's name does not resolve");
        }
        let backends = self.balancer.backends();
        for peer in backends.get_backend().iter().filter_map(Peer::of) {
            peer.idle().retain(|(_, since)| since.elapsed() < KEEP_IDLE);
        }
        // One address is used whatever its health, so it is not bothered with bare connections.
        if self.has_health_path || backends.get_backend().len() > 1 {
            backends.run_health_check(true).await;
        }
        let found: Vec<_> =
            backends.get_backend().iter().map(|one| (one.addr.to_string(), backends.ready(one))).collect();
        for (health, wanted) in [("healthy", true), ("unhealthy", false)] {
            let count = found.iter().filter(|(_, is_healthy)| *is_healthy == wanted).count();
            METRICS.upstream_addresses.get_or_create(&[("health", health)]).set(count as i64);
        }
        found
    }

    /// Nothing has been sent when a connection fails, so the next address is tried. If none passes
    /// its check, the check may be what is broken, and so they are all tried.
    pub(super) async fn connect(&self) -> pingora::Result<Connection> {
        let (mut tried, mut failure) = (Vec::new(), None);
        loop {
            let pick = |any: bool| {
                self.balancer.select_with(b"", MAX_ADDRESSES, |one, is_healthy| {
                    (is_healthy || any) && !tried.contains(one)
                })
            };
            let Some(backend) = pick(false).or_else(|| pick(true)).filter(|_| tried.len() < 3) else {
                return Err(failure.unwrap_or_else(|| {
                    Error::explain(ErrorType::ConnectNoRoute, "its host has no address")
                }));
            };
            match connect(&self.connector, &backend, true).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = Some(error),
            }
            tried.push(backend);
        }
    }
}

async fn connect(connector: &Connector, backend: &Backend, may_reuse: bool) -> pingora::Result<Connection> {
    let peer = Peer::of(backend).ok_or_else(|| Error::new(ErrorType::InternalError))?.clone();
    let (stream, is_reused) = match may_reuse.then(|| peer.take_idle()).flatten() {
        Some(stream) => (stream, true),
        None => (Box::pin(connector.new_stream(&peer.settings)).await?, false),
    };
    Ok(Connection { session: HttpSession::new_with_options(stream, &peer.settings), is_reused, peer })
}

struct Names(config::Upstream);

#[async_trait]
impl ServiceDiscovery for Names {
    async fn discover(&self) -> pingora::Result<(BTreeSet<Backend>, HashMap<u64, bool>)> {
        let config::Upstream { url, addresses, .. } = &self.0;
        let host = url.host_str().unwrap_or_default();
        let own = [format!("{host}:{}", url.port_or_known_default().unwrap_or_default())];
        let mut backends = BTreeSet::new();
        for name in if addresses.is_empty() { &own } else { &addresses[..] } {
            for address in lookup_host(name).await.into_iter().flatten() {
                let server_name = host.trim_matches(['[', ']']).to_owned();
                let mut peer = HttpPeer::new(address, url.scheme() == "https", server_name);
                peer.options.total_connection_timeout = Some(TO_CONNECT);
                let mut backend = Backend::new(&address.to_string())?;
                backend.ext.insert(Arc::new(Peer { settings: peer, idle: Mutex::default() }));
                backends.insert(backend);
            }
        }
        if backends.is_empty() {
            return Error::e_explain(ErrorType::ConnectNoRoute, "it has no address");
        }
        Ok((backends, HashMap::new()))
    }
}

struct Probe {
    connector: Arc<Connector>,
    path: Option<String>,
    sender: Sender,
}

#[async_trait]
impl HealthCheck for Probe {
    async fn check(&self, backend: &Backend) -> pingora::Result<()> {
        let mut connection = connect(&self.connector, backend, false).await?;
        let Some(path) = &self.path else { return Ok(()) };
        let request = Outgoing { target: path.clone(), ..Outgoing::default() };
        let sent = timeout(
            TO_CONNECT,
            self.sender.send(&mut connection.session, &request, Credential::Secret, None),
        )
        .await;
        sent.or_err(ErrorType::ReadTimedout, "the health check")??;
        match connection.session.resp_header().map(|head| head.status) {
            Some(status) if status.is_success() => Ok(()),
            status => Error::e_explain(
                ErrorType::HTTPStatus(status.unwrap_or_default().as_u16()),
                "the health check",
            ),
        }
    }

    fn backend_summary(&self, backend: &Backend) -> String {
        backend.addr.to_string()
    }

    fn health_threshold(&self, _: bool) -> usize {
        1
    }
}
