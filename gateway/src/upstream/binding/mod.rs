//! Speaking to the upstream's checkouts in its own binding. Whichever that is, the rules see the answer as REST has it.

pub(super) mod mcp;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rctp_wire::{
    header::{IDEMPOTENCY_KEY, REQUEST_ID},
    json,
    release::UcpRelease,
    rpc::CheckoutTool,
};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{
    client::{Buffered, forget_body},
    request::Outgoing,
    response_buffer::check_value_count,
};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone)]
pub(crate) enum Binding {
    /// The path that creates checkouts.
    Rest(String),
    /// `envelope` is the request's `params._meta`, and `meta` is the argument of that name. On a
    /// proxied call both are the caller's.
    Mcp { target: String, envelope: Option<Value>, meta: Map<String, Value> },
}

/// An MCP answer as it came, which is passed on unless the gateway adds to it.
#[derive(Clone)]
pub(super) struct Original(pub(super) StatusCode, pub(super) Bytes);

/// A checkout session's path, under the path that creates them.
pub(super) fn session_path(collection: &str, session: &str) -> String {
    format!("{}/{}", collection.trim_end_matches('/'), utf8_percent_encode(session, RESERVED))
}

impl Binding {
    pub(crate) fn path(&self) -> &str {
        let (Self::Rest(path) | Self::Mcp { target: path, .. }) = self;
        path
    }

    /// The binding for requests that the gateway originates to the MCP endpoint at `target`.
    pub(super) fn for_mcp(target: String, mcp_version: &str, release: UcpRelease) -> Self {
        let mut envelope = mcp::build_envelope(mcp_version);
        if release == UcpRelease::V2026_01_11 {
            envelope.insert(mcp::UCP_MEMBER.into(), json!({}));
        }
        Self::Mcp { target, envelope: Some(envelope.into()), meta: Map::new() }
    }

    /// A new call, with the headers of whoever it is made for. `checkout` is JSON, or empty.
    pub(super) fn call(
        &self,
        tool: CheckoutTool,
        session: &str,
        checkout: Bytes,
        mut headers: HeaderMap,
    ) -> Outgoing {
        forget_body(&mut headers);
        if tool == CheckoutTool::Get {
            headers.remove(IDEMPOTENCY_KEY);
        }
        if !headers.contains_key(REQUEST_ID) {
            headers.extend(Uuid::new_v4().to_string().try_into().map(|id| (REQUEST_ID, id)));
        }
        match self {
            Self::Rest(collection) => {
                let (method, step) = tool.rest();
                let body = if tool == CheckoutTool::Cancel { Bytes::from_static(b"{}") } else { checkout };
                if body.is_empty() {
                    headers.remove(CONTENT_TYPE);
                } else {
                    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                }
                let target = if tool == CheckoutTool::Create {
                    collection.clone()
                } else {
                    session_path(collection, session) + step
                };
                Outgoing { method, target, headers, body }
            }
            Self::Mcp { target, envelope, meta } => {
                let envelope = envelope.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
                let call = mcp::ToolCall { tool, session, checkout: &checkout, envelope, meta: meta.clone() };
                call.into_request(target, headers)
            }
        }
    }

    /// What cannot be read becomes an empty body, which no rule takes for a checkout.
    pub(super) fn as_rest(&self, answer: Buffered) -> Buffered {
        if matches!(self, Self::Rest(_)) {
            return answer;
        }
        let (mut head, body) = answer.into_parts();
        head.extensions.insert(Original(head.status, body.clone()));
        if !head.status.is_success() {
            return Buffered::from_parts(head, body);
        }
        let message = mcp::read_response(&head.headers, &body).unwrap_or_default();
        let structured = message.pointer("/result/structuredContent").filter(|content| content.is_object());
        let parse_text = || {
            let text = message.pointer("/result/content/0/text")?.as_str()?.as_bytes();
            check_value_count(text).ok()?;
            json::read::<Value>(text).ok()
        };
        let in_text = structured.is_none().then(parse_text).flatten();
        // UCP's earlier releases put the checkout in a member of that name.
        let content = structured.or(in_text.as_ref()).map(|content| {
            content.get("checkout").filter(|_| content.get("id").is_none()).unwrap_or(content)
        });
        let has_failed = message.pointer("/result/isError") == Some(&Value::Bool(true));
        let body = match (content, message.get("error")) {
            (Some(content), _) if content.get("id").is_some() || content.get("ucp").is_some() => {
                content.to_string()
            }
            (_, None) if !has_failed => String::new(),
            (_, error) => {
                // Only a call that could not be read has surely done nothing.
                let is_unread = error
                    .and_then(|error| error.get("code")?.as_i64())
                    .is_some_and(|code| (-32602..=-32600).contains(&code));
                head.status = if is_unread { StatusCode::BAD_REQUEST } else { StatusCode::BAD_GATEWAY };
                error.or(message.get("result")).map(Value::to_string).unwrap_or_default()
            }
        };
        Buffered::from_parts(head, body.into())
    }
}
