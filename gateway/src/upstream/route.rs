//! Telling a checkout call from the rest of what goes to the upstream, over REST or over MCP.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE, request::Parts};
use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    digest::Digest,
    header::RCTP_CHECKOUT,
    json,
    profile::ProfileUrl,
    rpc::CheckoutTool,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::binding::{Binding, session_path};
use crate::{
    Gateway,
    api::{checked_key, idempotency_key},
    door::{JsonPermit, reserve_request_tree, segments, target},
    identity::Caller,
};

/// A checkout call, whichever way it came.
pub(super) struct Route {
    pub(super) binding: Binding,
    pub(super) session: Option<String>,
    /// `None` for a read.
    pub(super) action: Option<Action>,
    /// The checkout that it sends, as JSON.
    pub(super) checkout: Bytes,
    /// A hash of its idempotency key.
    pub(super) key: Result<Digest, Refusal>,
    pub(super) token: Option<String>,
    /// The JSON-RPC id of a call to the upstream's own MCP endpoint.
    pub(super) rpc_id: Option<Value>,
    /// Covers the trees that are parsed from a proxied request's body.
    pub(super) _json_permit: Option<JsonPermit>,
}

/// The `meta` of a tool's arguments, which stands for REST's headers.
#[derive(Default, Deserialize)]
pub(crate) struct Meta {
    #[serde(rename = "idempotency-key")]
    pub(crate) key: Option<String>,
    #[serde(rename = "rctp-checkout")]
    token: Option<String>,
    #[serde(rename = "ucp-agent")]
    agent: Option<Named>,
}

#[derive(Deserialize)]
struct Named {
    profile: ProfileUrl,
}

impl Meta {
    pub(crate) fn read(meta: Option<&Value>) -> Result<Self, Refusal> {
        let read = meta.map(Option::<Self>::deserialize).transpose();
        let read =
            read.map_err(|error| Reason::InvalidRequest.because(format!("Mend meta: {error}.")).at("$.meta"));
        Ok(read?.flatten().unwrap_or_default())
    }

    pub(crate) fn check_agent(&self, caller: &Caller) -> Result<(), Refusal> {
        if self.agent.as_ref().is_some_and(|named| named.profile != caller.agent().profile) {
            return Err(Reason::InvalidRequest
                .because("meta must name the same profile as UCP-Agent.")
                .at("$.meta"));
        }
        Ok(())
    }
}

impl Route {
    /// A call under `checkout-sessions`, wherever the upstream keeps that.
    pub(super) fn over_rest(head: &Parts, body: &Bytes) -> Option<Self> {
        let segments = segments(head.uri.path());
        // Some frameworks take `checkout-sessions.json` for the same route.
        let is = |segment: &str, name: &str| {
            segment.split('.').next().is_some_and(|stem| stem.eq_ignore_ascii_case(name))
        };
        let (before, rest) =
            segments.split_at(segments.iter().position(|segment| is(segment, "checkout-sessions"))?);
        let tool = match (rest.get(1), rest.get(2)) {
            _ if head.method.is_safe() => CheckoutTool::Get,
            (None, _) => CheckoutTool::Create,
            (_, Some(step)) if is(step, "complete") => CheckoutTool::Complete,
            (_, Some(step)) if is(step, "cancel") => CheckoutTool::Cancel,
            _ => CheckoutTool::Update,
        };
        let base = before.iter().fold(String::new(), |path, segment| session_path(&path, segment));
        let binding = Binding::Rest(format!("{base}/checkout-sessions"));
        Some(Self::new(binding, tool, rest.get(1).cloned(), body.clone(), &head.headers, Meta::default()))
    }

    pub(super) fn by_name(
        binding: Binding,
        tool: CheckoutTool,
        arguments: &Map<String, Value>,
        headers: &HeaderMap,
        meta: Meta,
    ) -> Result<Self, Refusal> {
        let invalid = |name, kind| {
            Reason::InvalidRequest.because(format!("Send `{name}` as {kind}.")).at(format!("$.{name}"))
        };
        let session = match arguments.get("id").and_then(Value::as_str) {
            _ if tool == CheckoutTool::Create => None,
            // As a path's segment, these would name something else.
            None | Some("" | "." | "..") => return Err(invalid("id", "the session's id")),
            Some(id) if id.contains(['/', '\\', ';']) && matches!(binding, Binding::Rest(_)) => {
                return Err(invalid("id", "the session's id"));
            }
            Some(id) => Some(id.to_owned()),
        };
        let checkout = match arguments.get("checkout") {
            _ if !tool.takes_checkout() => Bytes::new(),
            None => Bytes::from_static(b"{}"),
            Some(checkout) => checkout
                .as_object()
                .and_then(|checkout| json::canonical(checkout).ok())
                .ok_or_else(|| invalid("checkout", "an object"))?
                .into(),
        };
        Ok(Self::new(binding, tool, session, checkout, headers, meta))
    }

    fn new(
        binding: Binding,
        tool: CheckoutTool,
        session: Option<String>,
        checkout: Bytes,
        headers: &HeaderMap,
        meta: Meta,
    ) -> Self {
        let key = match &meta.key {
            Some(key) => checked_key(Some(key.as_bytes())),
            None => idempotency_key(headers),
        };
        let in_header = || Some(headers.get(RCTP_CHECKOUT)?.to_str().unwrap_or_default().to_owned());
        Self {
            binding,
            session,
            action: tool.action(),
            checkout,
            key: key.map(Digest::of),
            token: meta.token.clone().or_else(in_header),
            rpc_id: None,
            _json_permit: None,
        }
    }

    /// `Err` is a body that the upstream might read as a checkout call, although we do not.
    async fn over_mcp(
        head: &Parts,
        body: &Bytes,
        get_owner: impl FnOnce() -> String,
    ) -> Result<Option<Self>, Refusal> {
        let ambiguous = |what| {
            Reason::InvalidRequest.because(format!("Send MCP one JSON-RPC message at a time, {what}."))
        };
        let kind = head
            .headers
            .get_all(CONTENT_TYPE)
            .into_iter()
            .map(|kind| String::from_utf8_lossy(kind.as_bytes()).to_lowercase());
        if kind.into_iter().any(|kind| {
            kind.split("charset")
                .skip(1)
                .any(|name| !name.trim_start_matches([' ', '=', '"']).replace('-', "").starts_with("utf8"))
        }) {
            return Err(ambiguous("in UTF-8"));
        }
        let names = serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(body)
            .map_err(|_| ambiguous("as a JSON object"))?;
        if !names.into_keys().any(|name| folded(&name) == "METHOD") {
            return Ok(None);
        }
        let json_permit = reserve_request_tree(body, get_owner).await?;
        let message: Value = json::read(body)?;
        let at = |pointer| message.pointer(pointer).and_then(Value::as_object);
        for (pointer, names) in [("", &["method", "params"][..]), ("/params", &["name", "arguments"])] {
            check_spelling(at(pointer), names).ok_or_else(|| ambiguous("with its members in lower case"))?;
        }
        // UCP's OpenRPC names the same operations as methods.
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let is_tool = text("/method") == "tools/call";
        let Ok(tool) = (if is_tool { text("/params/name") } else { text("/method") }).parse() else {
            return Ok(None);
        };
        let arguments = at("/params/arguments")
            .filter(|_| is_tool)
            .ok_or_else(|| ambiguous("and a checkout as a tools/call with arguments"))?;
        check_spelling(Some(arguments), &["id", "checkout", "meta"])
            .ok_or_else(|| ambiguous("with its members in lower case"))?;

        let binding = Binding::Mcp {
            target: target(head).into(),
            envelope: message.pointer("/params/_meta").cloned(),
            meta: at("/params/arguments/meta").cloned().unwrap_or_default(),
        };
        let route =
            Self::by_name(binding, tool, arguments, &head.headers, Meta::read(arguments.get("meta"))?)?;
        Ok(Some(Self {
            rpc_id: Some(message.get("id").cloned().unwrap_or_default()),
            _json_permit: json_permit,
            ..route
        }))
    }
}

impl Gateway {
    /// A checkout tool is judged wherever it is sent. What cannot be read is refused only at the upstream's MCP endpoint.
    pub(super) async fn mcp_checkout(
        &self,
        head: &Parts,
        body: &Bytes,
        get_owner: impl FnOnce() -> String,
    ) -> Result<Option<Route>, Refusal> {
        if body.is_empty() {
            return Ok(None);
        }
        let fault = match Route::over_mcp(head, body, get_owner).await {
            Ok(route) => return Ok(route),
            // It may be a well-formed checkout call, which must not be forwarded unchecked on any path.
            Err(error) if matches!(error.reason, Reason::Unavailable | Reason::RequestTooLarge) => {
                return Err(error);
            }
            Err(fault) => fault,
        };
        let lenient = |path: &str| folded(&segments(path).join("/"));
        let (path, endpoints) = (lenient(head.uri.path()), Box::pin(self.endpoints("mcp")).await?);
        // A server that is mounted at a path takes what follows it too.
        let takes_it = |endpoint: String| {
            if endpoint.is_empty() { path.is_empty() } else { path.starts_with(&endpoint) }
        };
        if endpoints.iter().map(|endpoint| lenient(endpoint)).any(takes_it) { Err(fault) } else { Ok(None) }
    }
}

/// Go's JSON reader matches names without case, and takes `ſ` for `s`.
pub(super) fn folded(name: &str) -> String {
    name.to_lowercase().to_uppercase()
}

fn check_spelling(members: Option<&Map<String, Value>>, names: &[&str]) -> Option<()> {
    let is_respelled =
        |given: &String| names.iter().any(|name| given != name && folded(given) == folded(name));
    (!members.into_iter().flat_map(Map::keys).any(is_respelled)).then_some(())
}
