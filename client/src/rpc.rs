//! Making a REST call over MCP or A2A instead, and reading its answer back.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;
use rctp_wire::{
    header::{IDEMPOTENCY_KEY, RCTP_CHECKOUT},
    profile::ProfileUrl,
    route::Route,
    rpc::{A2A_CHECKOUT, A2A_PATH, CheckoutTool, MCP_PATH, STATUS},
};
use serde_json::{Map, Value, json};
use strum::VariantArray;
use url::Url;
use uuid::Uuid;

/// How calls reach the gateway. One that has no tool, such as a catalogue's, always goes by REST.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    /// The routes under `/rctp/v1`.
    #[default]
    Rest,
    /// The tools at `/rctp/mcp`.
    Mcp,
    /// The skills at `/rctp/a2a`.
    A2a,
}

impl Transport {
    /// The path and body of the POST that makes this call. The headers that have moved into it are taken out.
    pub(crate) fn wrap(
        self,
        method: &Method,
        url: &Url,
        headers: &mut HeaderMap,
        body: &[u8],
    ) -> Option<(&'static str, Bytes)> {
        if self == Self::Rest {
            return None;
        }
        let (name, ids, is_checkout) = match Route::of(method, url.path()) {
            Some((route, values)) => (route.name(), route.ids().zip(values).collect(), false),
            None => checkout_tool(method, url.path()).map(|(tool, id)| {
                (<&str>::from(tool).into(), Vec::from_iter(id.map(|id| ("id", id))), true)
            })?,
        };
        let ids = ids
            .into_iter()
            .map(|(name, id)| (name.into(), percent_decode_str(id).decode_utf8_lossy().into()));
        let mut known: Map<_, _> =
            url.query_pairs().map(|(name, value)| (name.into(), value.into())).chain(ids).collect();
        let mut take = |name| Some(headers.remove(name)?.to_str().ok()?.to_owned());
        let (key, token) = (take(IDEMPOTENCY_KEY), take(RCTP_CHECKOUT));
        let agent = json!({"profile": ProfileUrl::from_headers(headers).ok()});
        let meta = [
            ("ucp-agent", Some(agent)),
            ("rctp-checkout", token.map(Value::from)),
            ("idempotency-key", key.clone().filter(|_| self == Self::Mcp).map(Value::from)),
        ];
        known.insert(
            "meta".into(),
            meta.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
        );
        known.extend((self == Self::A2a).then(|| ("action".into(), name.clone().into())));

        // The body is spliced in as it is, so that the gateway and not this client judges it.
        let (known, body) = (Value::from(known).to_string(), String::from_utf8_lossy(body));
        let rest = match body.trim_start().strip_prefix('{').unwrap_or(&body) {
            members if body.is_empty() || members.trim() == "}" => "}".into(),
            _ if is_checkout => format!(r#","checkout":{body}}}"#),
            members => format!(",{members}"),
        };
        let arguments = known.strip_suffix('}')?.to_owned() + &rest;
        let message_id = json!(key.unwrap_or_else(|| Uuid::new_v4().to_string()));
        let (path, method, params) = match self {
            Self::A2a => (
                A2A_PATH,
                "SendMessage",
                format!(
                    r#"{{"message":{{"messageId":{message_id},"role":"ROLE_USER","parts":[{{"data":{arguments}}}]}}}}"#
                ),
            ),
            _ => (MCP_PATH, "tools/call", format!(r#"{{"name":"{name}","arguments":{arguments}}}"#)),
        };
        Some((path, format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#).into()))
    }
}

fn checkout_tool<'a>(method: &Method, path: &'a str) -> Option<(CheckoutTool, Option<&'a str>)> {
    let (_, rest) = path.split_once("/checkout-sessions")?;
    let id = rest.split('/').nth(1);
    let step = id.map_or(Some(rest), |id| rest.get(1 + id.len()..))?;
    let fits = |tool: &&CheckoutTool| {
        tool.rest() == (method.clone(), step) && id.is_none() == (**tool == CheckoutTool::Create)
    };
    CheckoutTool::VARIANTS.iter().find(fits).map(|tool| (*tool, id))
}

/// The body that a JSON-RPC response carries, and for a result the status that REST would have given.
pub fn unwrap(response: &[u8]) -> Option<(Option<StatusCode>, Value)> {
    let response = serde_json::from_slice::<Value>(response)
        .ok()
        .filter(|response| response.get("jsonrpc").is_some())?;
    if let Some(message) = response.pointer("/error/data") {
        return Some((
            None,
            if message.get("type").is_some() { json!({"messages": [message]}) } else { message.clone() },
        ));
    }
    let result = response.get("result")?;
    let (body, metadata) = match result.get("message").or(result.pointer("/task/status/message")) {
        Some(message) => (
            message.pointer("/parts/0/data").map(|data| data.get(A2A_CHECKOUT).unwrap_or(data))?,
            message.get("metadata")?,
        ),
        None => (result.get("structuredContent")?, result.get("_meta")?),
    };
    Some((StatusCode::from_u16(metadata.get(STATUS)?.as_u64()?.try_into().ok()?).ok(), body.clone()))
}
