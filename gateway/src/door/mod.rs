//! The front door. Every request is read within its limits, sent to one station, and leaves with
//! exactly one `RCTP-Decision` and one line in the log.

mod address;
pub(crate) mod admission;
mod answer;
mod body_budget;
mod certificate;
mod connection;
mod connection_limit;
mod holder_priority;
mod json_budget;
mod keyed_limit;
mod limits;
mod listener;
mod method;
mod path;
mod report;
mod response_writer;
mod session;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::request::Parts;
use opentelemetry::context::FutureExt;
use rctp_wire::{
    decision::Refusal,
    rpc::{A2A_PATH, MCP_PATH},
};
use tower::ServiceExt;

pub(crate) use self::{
    address::{X_FORWARDED_FOR, get_block},
    answer::{Called, Refused, json_answer},
    certificate::{Certificate, chain},
    holder_priority::HolderClaim,
    json_budget::{JsonPermit, JsonSize, MAX_UNBUDGETED_TREE_BYTES, reserve_request_tree},
    keyed_limit::{KeyedLimit, KeyedPermit},
    limits::RateLimits,
    listener::{Arrival, Listener, Socket, Station},
    method::{
        has_method_override, is_override_header, is_preflight, list_override_parameters, matches_header_name,
    },
    path::segments,
    session::is_event_stream,
};
use self::{
    connection_limit::ConnectionLimits,
    report::{Part, Report},
};
use crate::{
    Gateway,
    telemetry::{metrics::METRICS, trace},
};

pub(crate) const MAX_PROXIED_BODY: usize = 1024 * 1024;
/// Room for the largest content in base64, with line breaks.
pub(crate) const MAX_DELIVERY_BODY: usize = 1536 * 1024;
pub(crate) const MAX_OWN_BODY: usize = 64 * 1024;

pub(crate) struct Door {
    pub(crate) gateway: Arc<Gateway>,
    /// The gateway's own routes.
    pub(crate) router: Router,
    pub(crate) owns_root: bool,
}

/// The path and query, as they were on the wire.
pub(crate) fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", |target| target.as_str())
}

/// Calls a router in this process.
pub(crate) async fn dispatch(router: &Router, head: Parts, body: Bytes) -> Response {
    let Ok(response) = router.clone().oneshot(http::Request::from_parts(head, Body::from(body))).await;
    response
}

impl Door {
    async fn route(
        &self,
        part: Part,
        peer: Option<SocketAddr>,
        from: Option<IpAddr>,
        mut head: Parts,
        body: Bytes,
    ) -> Result<Response, Refusal> {
        let gateway = &self.gateway;
        let allowed = gateway.limit_address(&mut head, peer, from).await;
        // The upstream's CORS policy also covers the root documents that the gateway serves for it.
        let is_root_document = || part == Part::Discovery && head.uri.path().starts_with("/.well-known/");
        if part == Part::Proxy || (is_preflight(&head, &body) && is_root_document()) {
            return gateway.proxy(head, body, from, allowed).await;
        }
        allowed?;
        // A checkout's upstream is told the caller's address, and exports are limited by it.
        let needs_address =
            matches!(part, Part::Mcp | Part::A2a) || head.uri.path() == crate::api::EXPORT_PATH;
        if let Some(from) = from.filter(|_| needs_address) {
            head.extensions.insert(from);
        }
        Ok(dispatch(&self.router, head, body).await)
    }

    fn part(&self, path: &str) -> Part {
        match path.strip_prefix("/rctp") {
            Some(rest) if rest.starts_with("/v1/") => Part::Api,
            _ if path == MCP_PATH => Part::Mcp,
            _ if path == A2A_PATH => Part::A2a,
            _ if crate::api::DISCOVERY_PATHS.contains(&path) => Part::Discovery,
            Some("/oauth/token" | "/oauth/revoke") => Part::Oauth,
            Some(rest) if rest.starts_with("/schemas/") => Part::Discovery,
            Some(rest) if rest.is_empty() || rest.starts_with('/') => Part::Page,
            _ if self.owns_root && path == "/" => Part::Page,
            _ => Part::Proxy,
        }
    }
}

impl Station for Door {
    const LOGS_EVERY_REQUEST: bool = true;

    fn create_connection_limits(&self) -> anyhow::Result<ConnectionLimits> {
        let config = &self.gateway.config;
        ConnectionLimits::new(
            &config.connections,
            config.trusted_proxies.clone(),
            METRICS.open_connections.clone(),
        )
    }

    fn body_limit(&self, path: &str) -> usize {
        match self.part(path) {
            Part::Proxy => MAX_PROXIED_BODY,
            Part::Api if path.ends_with("/deliveries") => MAX_DELIVERY_BODY,
            // Each tool is then held to the limit of its route.
            Part::Mcp | Part::A2a => MAX_DELIVERY_BODY,
            _ => MAX_OWN_BODY,
        }
    }

    async fn answer(&self, arrival: Arrival) -> Response {
        let Arrival { started, peer, client, budget, unverified, method, uri, request } = arrival;
        let (part, span) =
            (self.part(uri.path()), trace::arrive(request.as_ref().ok().map(|(head, _)| &head.headers)));
        let rejection = method::reject_forbidden_method(&method, request.as_ref().ok().map(|(head, _)| head));
        let answer = match (rejection, request) {
            (Some(rejection), _) => Ok(rejection),
            (None, Ok((head, body))) => {
                self.route(part, peer, client, head, body).with_context(span.clone()).await
            }
            (None, Err(refusal)) => Err(refusal),
        };
        let mut response = budget.reserve_response(answer.map_err(Refused).into_response()).await;
        let decision = answer::finish(&self.gateway, &mut response);
        Report { started, part, method, uri, span, unverified }.file(&response, decision);
        response
    }
}
