//! Reading a request on one of Pingora's sessions, within the limits.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT},
    request::Parts,
};
use pingora::{ErrorType, protocols::http::ServerSession};
use rctp_wire::decision::{Reason, Refusal};
use tokio::time::timeout;

use super::{
    MAX_OWN_BODY,
    body_budget::{ClientBudget, attach_permit},
};

/// How long a connection may wait for its next request.
pub(super) const IDLE: Duration = Duration::from_secs(60);
/// How long a caller has to begin its first request, and to finish any head or body.
pub(super) const TO_SEND: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 32 * 1024;

/// Whether the next request is well-formed. `None` when there is no next request.
pub(super) async fn wait_for_request(session: &mut ServerSession) -> Option<bool> {
    match timeout(TO_SEND, session.read_request()).await.ok()? {
        Ok(has_request) => has_request.then_some(true),
        Err(error) => (*error.etype() == ErrorType::InvalidHTTPHeader).then_some(false),
    }
}

pub(super) fn head(session: &ServerSession) -> Result<Parts, Refusal> {
    let request = session.req_header();
    let fields = request.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    if request.raw_path().len() + fields.sum::<usize>() > MAX_HEAD {
        return Err(Reason::RequestTooLarge.because("The target and headers may take at most 32 KiB."));
    }
    if !request.raw_path_is_utf8()
        || request.method == Method::CONNECT
        || !super::path::is_plain(request.uri.path())
    {
        return Err(
            Reason::InvalidRequest.because("The path must start with /, and have no . or .. segment.")
        );
    }
    let mut head = request.as_owned_parts();
    join_cookies(&mut head.headers);
    Ok(head)
}

/// HTTP/2 clients may split `Cookie` into several fields, which RFC 9113 section 8.2.3 joins with
/// `; `. This precedes signature verification, since the client signed the joined value.
fn join_cookies(headers: &mut HeaderMap) {
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        let fields: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&fields.join(&b"; "[..])) {
            headers.insert(COOKIE, joined);
        }
    }
}

pub(crate) fn is_event_stream(headers: &HeaderMap) -> bool {
    let media_type =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    media_type.is_some_and(|media_type| media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
}

pub(super) async fn body(
    session: &mut ServerSession,
    limit: usize,
    budget: &ClientBudget,
) -> Result<Bytes, Refusal> {
    let too_large = || Reason::RequestTooLarge.because(format!("The body may have at most {limit} bytes."));
    let declared =
        session.get_header(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > limit) {
        return Err(too_large());
    }
    if session.is_body_empty() {
        return Ok(Bytes::new());
    }
    let broken = |_| Reason::InvalidRequest.because("The body ended early, or its chunks are malformed.");
    let read = async {
        if session.get_header_bytes(EXPECT).eq_ignore_ascii_case(b"100-continue") {
            session.write_continue_response().await.map_err(broken)?;
        }
        let mut body = Vec::new();
        let mut permit = None;
        while let Some(chunk) = session.read_request_body().await.map_err(broken)? {
            if body.len() + chunk.len() > limit {
                return Err(too_large());
            }
            // The whole length is reserved at once, so that partly read bodies cannot block each other.
            if body.len() + chunk.len() > MAX_OWN_BODY && permit.is_none() {
                let length = declared.unwrap_or(limit);
                permit = Some(Box::pin(budget.reserve_request_body(length)).await?);
                body.reserve_exact(length.saturating_sub(body.len()));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(match permit {
            Some(permit) => attach_permit(body.into(), permit),
            None => body.into(),
        })
    };
    let slow = |_| Err(Reason::RequestTimeout.because("Send the whole body within 10 seconds."));
    timeout(TO_SEND, read).await.unwrap_or_else(slow)
}
