//! Limits on a listener's connections, and on the requests that share a connection.

use std::{fmt, net::IpAddr, num::NonZeroU32, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use async_trait::async_trait;
use governor::{DefaultDirectRateLimiter, Quota};
use http::HeaderMap;
use ipnet::IpNet;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pingora::{
    ErrorType,
    listeners::PreTlsProcess,
    protocols::{GetSocketDigest, SocketDigest, l4},
    upstreams::peer::{Tracer, Tracing},
};
use prometheus_client::metrics::gauge::Gauge;
use rctp_wire::decision::{Reason, Refusal};

use super::{
    address,
    keyed_limit::{KeyedLimit, KeyedPermit},
};
use crate::config;

/// The most file descriptors that are left for the upstream, Postgres, fetches and the admin listener.
const MAX_RESERVED_DESCRIPTORS: u64 = 8192;

pub(crate) struct ConnectionLimits {
    connections: KeyedLimit<IpNet>,
    /// HTTP/2 streams and requests from a trusted proxy, which `connections` cannot attribute.
    requests: KeyedLimit<IpNet>,
    trusted_proxies: Vec<IpNet>,
    pub(super) write_timeout: Duration,
    open_connections: Gauge,
    warning_rate: DefaultDirectRateLimiter,
}

pub(super) struct ConnectionPermit {
    _permit: KeyedPermit<IpNet>,
    open_connections: Gauge,
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.open_connections.dec();
    }
}

impl ConnectionLimits {
    /// Raises the process's soft limit on open files to its hard limit, and lowers `settings.max` to fit.
    pub(super) fn new(
        settings: &config::Connections,
        trusted_proxies: Vec<IpNet>,
        open_connections: Gauge,
    ) -> Result<Self> {
        let file_limit = raise_file_limit()?;
        let available = file_limit - (file_limit / 2).min(MAX_RESERVED_DESCRIPTORS);
        let max = settings.max.get().min(u32::try_from(available).unwrap_or(u32::MAX));
        if max < settings.max.get() {
            tracing::warn!(max_connections = max, file_limit, "RLIMIT_NOFILE lowers the connection limit");
        }
        // With a lowered total, one address must still leave connections for the others.
        let per_address = match settings.per_address {
            0 => max,
            limit => limit.min(max.div_ceil(2)),
        };
        Ok(Self {
            connections: KeyedLimit::new(max, per_address),
            requests: KeyedLimit::new(max, per_address),
            trusted_proxies,
            write_timeout: Duration::from_secs(settings.write_timeout_seconds.get().into()),
            open_connections,
            warning_rate: DefaultDirectRateLimiter::direct(Quota::per_minute(NonZeroU32::MIN)),
        })
    }

    /// `None` means that the connection must be closed.
    pub(super) fn admit_connection(&self, socket: Option<Arc<SocketDigest>>) -> Option<ConnectionPermit> {
        let peer = socket?.peer_addr()?.as_inet()?.ip().to_canonical();
        let Some(permit) = self.connections.try_acquire(self.get_limit_key(peer), 1) else {
            if self.warning_rate.check().is_ok() {
                tracing::warn!(
                    "closing new connections: connections.max or connections.per_address is reached"
                );
            }
            return None;
        };
        self.open_connections.inc();
        Some(ConnectionPermit { _permit: permit, open_connections: self.open_connections.clone() })
    }

    /// A direct HTTP/1 request needs no permit, since its connection has one.
    pub(super) fn admit_request(
        &self,
        peer: Option<IpAddr>,
        client: Option<IpAddr>,
        is_http2: bool,
    ) -> Result<Option<KeyedPermit<IpNet>>, Refusal> {
        if !is_http2 && peer == client {
            return Ok(None);
        }
        let permit = self.requests.try_acquire(client.and_then(|client| self.get_limit_key(client)), 1);
        permit.map(Some).ok_or_else(|| {
            let content =
                "Too many requests are in progress, from this address or in total. Send the request again.";
            Reason::Unavailable.because(content).retry_after(1)
        })
    }

    pub(super) fn get_client_address(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        address::of_caller(peer, headers, &self.trusted_proxies)
    }

    /// `None` for a trusted proxy, which carries many clients' traffic.
    pub(super) fn get_limit_key(&self, address: IpAddr) -> Option<IpNet> {
        let is_proxy = self.trusted_proxies.iter().any(|block| block.contains(&address));
        (!is_proxy).then(|| address::get_block(address))
    }
}

/// Returns the soft limit that is in force afterwards. Some systems reject their own hard limit.
fn raise_file_limit() -> Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).context("cannot read RLIMIT_NOFILE")?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

/// A TLS connection is counted before its handshake, which a client could otherwise leave unfinished.
#[async_trait]
impl PreTlsProcess for ConnectionLimits {
    async fn process(&self, stream: &mut l4::stream::Stream) -> pingora::Result<()> {
        let permit = self.admit_connection(stream.get_socket_digest());
        let permit = permit.ok_or_else(|| pingora::Error::new(ErrorType::AcceptError))?;
        stream.tracer = Some(Tracer(Box::new(PermitOwner(Arc::new(permit)))));
        Ok(())
    }
}

/// A tracer is the only value that Pingora keeps for exactly as long as a socket.
#[derive(Clone)]
struct PermitOwner(#[expect(dead_code, reason = "held until the socket closes")] Arc<ConnectionPermit>);

impl fmt::Debug for PermitOwner {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("PermitOwner")
    }
}

impl Tracing for PermitOwner {
    fn on_connected(&self) {}

    fn on_disconnected(&self) {}

    fn boxed_clone(&self) -> Box<dyn Tracing> {
        Box::new(self.clone())
    }
}
