//! What is said of each call: one line in the log, its metrics, and its span.

use std::time::Instant;

use axum::response::Response;
use http::{HeaderMap, HeaderValue, Method, Uri};
use opentelemetry::{Context, KeyValue, trace::TraceContextExt};
use rctp_wire::{decision::Decision, header::UCP_AGENT, profile::ProfileUrl};
use uuid::Uuid;

use super::{Called, listener::UnverifiedHeaders};
use crate::telemetry::{log, metrics::METRICS, request_id::RequestId, trace};

/// Which part of the gateway a path belongs to.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Part {
    Api,
    Mcp,
    A2a,
    Oauth,
    Page,
    Discovery,
    Proxy,
}

pub(super) struct Report {
    pub(super) started: Instant,
    pub(super) part: Part,
    pub(super) method: Method,
    pub(super) uri: Uri,
    pub(super) span: Context,
    pub(super) unverified: UnverifiedHeaders,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    method: &'a str,
    path: &'a str,
    status: u16,
    decision: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unverified_agent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unverified: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
    request_id: Option<RequestId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    caller_request_id: Option<Uuid>,
    micros: u64,
}

/// The profile URL in `UCP-Agent` without its query. Parsing rejects credentials and over 512 characters.
fn format_unverified_agent(header: &HeaderValue) -> String {
    match ProfileUrl::from_headers(&HeaderMap::from_iter([(UCP_AGENT, header.clone())])) {
        Ok(profile) => profile.as_str().split('?').next().unwrap_or_default().to_owned(),
        Err(_) => "(invalid)".to_owned(),
    }
}

/// For the admin listener, where a malformed or unrouted request reaches no handler that logs it.
pub(super) fn log_error_response(response: &Response) {
    if response.status().as_u16() >= 400 {
        let reason = response.extensions().get::<Decision>().and_then(|decision| decision.verdict.reason());
        tracing::info!(target: "rctp::error_response", status = response.status().as_u16(), reason = reason.map(<&str>::from));
    }
}

impl Report {
    pub(super) fn file(self, response: &Response, decision: Decision) {
        let (took, station, verdict) =
            (self.started.elapsed(), <&str>::from(self.part), decision.verdict.name());
        let action = decision.action.map(|action| action.name());
        let reason = decision.verdict.reason().map(<&str>::from);
        let labels = [
            ("station", station),
            ("action", action.unwrap_or("")),
            ("decision", verdict),
            ("reason", reason.unwrap_or("")),
        ];
        METRICS.calls.get_or_create(&labels).inc();
        METRICS.call_duration.get_or_create(&[("station", station)]).observe(took.as_secs_f64());

        let called = response.extensions().get::<Called>();
        let agent = called.and_then(|called| called.agent.as_ref()).map(|agent| agent.as_str());
        let is_refusal = reason.is_some() || called.is_some_and(|called| called.unverified.is_some());
        let agent_header = self.unverified.agent.as_ref().filter(|_| is_refusal && agent.is_none());
        let unverified_agent = agent_header.map(format_unverified_agent);
        let request_id = RequestId::get_current();
        let (span, path) = (self.span.span(), self.path());
        if span.is_recording() {
            span.update_name(action.unwrap_or(station));
            let id = request_id.map(|id| id.to_string());
            let caller_id = self.unverified.request_id.map(|id| id.to_string());
            let known = [
                ("rctp.request_id", id.as_deref()),
                ("rctp.caller_request_id", caller_id.as_deref()),
                ("rctp.unverified_agent", unverified_agent.as_deref()),
                ("rctp.station", Some(station)),
                ("rctp.action", action),
                ("rctp.decision", Some(verdict)),
                ("rctp.reason", reason),
                ("rctp.agent", agent),
                ("http.request.method", Some(self.method.as_str())),
                ("url.path", Some(path)),
            ];
            span.set_attributes(
                known.into_iter().filter_map(|(key, value)| Some(KeyValue::new(key, value?.to_owned()))),
            );
            trace::note_status(&self.span, Some(response.status()));
        }
        log::decision(Line {
            method: self.method.as_str(),
            path,
            status: response.status().as_u16(),
            decision: verdict,
            action,
            reason,
            agent,
            unverified_agent: unverified_agent.as_deref(),
            request_id,
            caller_request_id: self.unverified.request_id,
            operator: called.and_then(|called| called.operator.as_deref()),
            unverified: called.and_then(|called| called.unverified).map(<&str>::from),
            trace_id: span.is_recording().then(|| span.span_context().trace_id().to_string()),
            micros: took.as_micros() as u64,
        });
    }

    /// The upstream's paths may name people, so only their first segment is given.
    fn path(&self) -> &str {
        let path = self.uri.path();
        let second_slash = path.match_indices('/').nth(1).filter(|_| self.part == Part::Proxy);
        second_slash.and_then(|(at, _)| path.get(..=at)).unwrap_or(path)
    }
}
