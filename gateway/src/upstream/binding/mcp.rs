//! Building MCP requests to the upstream, as each MCP version and UCP release requires, and reading their responses.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use rctp_wire::{header::IDEMPOTENCY_KEY, json, profile::ProfileUrl, rpc::CheckoutTool};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::upstream::request::Outgoing;

/// The first MCP version without `initialize`. Each of its requests declares the version in `params._meta`.
pub(in crate::upstream) const STATELESS_VERSION: &str = "2026-07-28";
const VERSION_HEADER: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD_HEADER: HeaderName = HeaderName::from_static("mcp-method");
const NAME_HEADER: HeaderName = HeaderName::from_static("mcp-name");
const VERSION_MEMBER: &str = "io.modelcontextprotocol/protocolVersion";
/// The member of `params._meta` that names the platform's profile in UCP 2026-01-11.
pub(super) const UCP_MEMBER: &str = "ucp";
/// The members of a checkout that are arguments of `complete_checkout` in UCP 2026-01-11.
const COMPLETE_ARGUMENTS: [&str; 4] = ["payment", "payment_data", "risk_signals", "ap2"];

/// The `params._meta` that makes [`build_request`] use MCP `version`.
pub(in crate::upstream) fn build_envelope(version: &str) -> Map<String, Value> {
    let mut envelope = Map::from_iter([(VERSION_MEMBER.into(), version.into())]);
    if version == STATELESS_VERSION {
        envelope.insert("io.modelcontextprotocol/clientCapabilities".into(), json!({}));
        envelope.insert("io.modelcontextprotocol/clientInfo".into(), build_client_info());
    }
    envelope
}

pub(in crate::upstream) fn build_client_info() -> Value {
    json!({"name": "rctp-gateway", "version": env!("CARGO_PKG_VERSION")})
}

/// A JSON-RPC request or notification. If `envelope` declares an MCP version, the headers of that
/// version are set. Otherwise `headers` are a caller's, and keep the version that it negotiated.
pub(in crate::upstream) fn build_request(
    target: &str,
    method: &'static str,
    mut params: Map<String, Value>,
    mut envelope: Map<String, Value>,
    mut headers: HeaderMap,
) -> Outgoing {
    let version = envelope.get(VERSION_MEMBER).and_then(Value::as_str);
    let is_stateless = version.is_some_and(|version| version >= STATELESS_VERSION);
    if let Some(version) = version.and_then(|version| version.try_into().ok()) {
        headers.insert(VERSION_HEADER, version);
    }
    if is_stateless {
        headers.insert(METHOD_HEADER, HeaderValue::from_static(method));
    } else {
        envelope.remove(VERSION_MEMBER);
    }
    let name = params.get("name").and_then(|name| name.as_str()?.try_into().ok());
    if let Some(name) = name.filter(|_| is_stateless || headers.contains_key(NAME_HEADER)) {
        headers.insert(NAME_HEADER, name);
    }
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    if !envelope.is_empty() {
        params.insert("_meta".into(), envelope.into());
    }
    let mut members = Map::from_iter([("jsonrpc".into(), "2.0".into())]);
    members.extend((!method.starts_with("notifications/")).then(|| ("id".into(), json!(Uuid::new_v4()))));
    // `json!` would copy the tree in `params`.
    members.extend([("method".into(), method.into()), ("params".into(), params.into())]);
    let body = Value::from(members);
    Outgoing { method: Method::POST, target: target.to_owned(), headers, body: body.to_string().into() }
}

/// A checkout operation as a `tools/call`.
pub(super) struct ToolCall<'a> {
    pub(super) tool: CheckoutTool,
    pub(super) session: &'a str,
    /// JSON, or empty.
    pub(super) checkout: &'a [u8],
    pub(super) envelope: Map<String, Value>,
    pub(super) meta: Map<String, Value>,
}

impl ToolCall<'_> {
    /// The profile and the idempotency key are copied from `headers` into the body.
    pub(super) fn into_request(self, target: &str, headers: HeaderMap) -> Outgoing {
        let Self { tool, session, checkout, mut envelope, mut meta } = self;
        let key = headers.get(IDEMPOTENCY_KEY).and_then(|key| key.to_str().ok()).map(Value::from);
        let agent = ProfileUrl::from_headers(&headers).ok().map(|profile| json!({"profile": profile}));
        let checkout = serde_json::from_slice::<Map<String, Value>>(checkout).ok();
        let mut arguments = Map::new();
        if envelope.contains_key(UCP_MEMBER) && meta.is_empty() {
            // UCP 2026-01-11 has no `meta`, and `complete_checkout` takes `payment` without a `checkout` around it.
            envelope.extend(agent.map(|agent| (UCP_MEMBER.into(), agent)));
            match checkout {
                // Other members are dropped: as arguments, they could select another session than `id`.
                Some(members) if tool == CheckoutTool::Complete => {
                    arguments.extend(
                        members.into_iter().filter(|(name, _)| COMPLETE_ARGUMENTS.contains(&name.as_str())),
                    );
                }
                checkout => arguments.extend(checkout.map(|checkout| ("checkout".into(), checkout.into()))),
            }
            if matches!(tool, CheckoutTool::Complete | CheckoutTool::Cancel) {
                arguments.extend(key.map(|key| ("idempotency_key".into(), key)));
            }
        } else {
            meta.remove(IDEMPOTENCY_KEY.as_str());
            meta.extend(key.map(|key| (IDEMPOTENCY_KEY.to_string(), key)));
            meta.extend(agent.map(|agent| ("ucp-agent".into(), agent)));
            arguments.insert("meta".into(), meta.into());
            arguments.extend(checkout.map(|checkout| ("checkout".into(), checkout.into())));
        }
        if tool != CheckoutTool::Create {
            arguments.insert("id".into(), session.into());
        }
        let name: &str = tool.into();
        let params = Map::from_iter([("name".into(), name.into()), ("arguments".into(), arguments.into())]);
        build_request(target, "tools/call", params, envelope, headers)
    }
}

/// The JSON-RPC response in `body`, which is JSON or an event stream according to `headers`.
pub(in crate::upstream) fn read_response(headers: &HeaderMap, body: &[u8]) -> Option<Value> {
    if !headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
        return json::read(body).ok();
    }
    let stream = str::from_utf8(body).ok()?.replace("\r\n", "\n");
    let read_message = |event: &str| {
        let data: Vec<_> = event.lines().filter_map(|line| line.strip_prefix("data:")).collect();
        json::read::<Value>(data.join("\n").as_bytes()).ok()
    };
    stream.split("\n\n").filter_map(read_message).find(|message| message.get("method").is_none())
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use rctp_wire::{header::UCP_AGENT, release::UcpRelease};

    use super::*;
    use crate::upstream::binding::Binding;

    const PROFILE: &str = "https://agent.example/profile";

    fn build_params(release: UcpRelease, tool: CheckoutTool, checkout: &'static str) -> Value {
        let headers = HeaderMap::from_iter([
            (UCP_AGENT, format!("profile=\"{PROFILE}\"").try_into().unwrap()),
            (IDEMPOTENCY_KEY, HeaderValue::from_static("key-1")),
        ]);
        let binding = Binding::for_mcp("/mcp/".into(), "2025-06-18", release);
        let request = binding.call(tool, "session-1", Bytes::from(checkout), headers);
        assert_eq!(request.headers.get(VERSION_HEADER).unwrap(), "2025-06-18");
        serde_json::from_slice::<Value>(&request.body).unwrap().get("params").unwrap().clone()
    }

    #[test]
    fn a_tool_call_has_the_arguments_of_the_upstreams_release() {
        let meta = json!({"idempotency-key": "key-1", "ucp-agent": {"profile": PROFILE}});
        assert_eq!(
            build_params(UcpRelease::V2026_01_23, CheckoutTool::Cancel, ""),
            json!({"name": "cancel_checkout", "arguments": {"id": "session-1", "meta": meta}})
        );
        for (tool, checkout, arguments) in [
            (CheckoutTool::Get, "", json!({"id": "session-1"})),
            (CheckoutTool::Cancel, "", json!({"id": "session-1", "idempotency_key": "key-1"})),
            (CheckoutTool::Create, r#"{"currency": "SGD"}"#, json!({"checkout": {"currency": "SGD"}})),
            (
                CheckoutTool::Complete,
                r#"{"payment": {}, "ID": "session-2"}"#,
                json!({"id": "session-1", "idempotency_key": "key-1", "payment": {}}),
            ),
        ] {
            assert_eq!(
                build_params(UcpRelease::V2026_01_11, tool, checkout),
                json!({"name": <&str>::from(tool), "arguments": arguments, "_meta": {"ucp": {"profile": PROFILE}}})
            );
        }
    }
}
