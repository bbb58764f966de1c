//! Request methods that need special handling: those that are never served, CORS preflights, and
//! method overrides.

use std::borrow::Cow;

use axum::response::{IntoResponse, Response};
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{ACCESS_CONTROL_REQUEST_METHOD, ALLOW, ORIGIN},
    request::Parts,
};
use rctp_wire::decision::Reason;
use url::form_urlencoded;

use super::Refused;

/// `TRACE` and `TRACK` would echo the upstream secret to the client, and `CONNECT` opens a tunnel.
const FORBIDDEN_METHODS: [&str; 3] = ["TRACE", "TRACK", "CONNECT"];
const OVERRIDE_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];

/// Whether `name` is one of the lower-case `candidates`. CGI-style servers read `_` as `-`.
pub(crate) fn matches_header_name(name: &HeaderName, candidates: &[&str]) -> bool {
    let name = name.as_str();
    let normalized = || name.bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
    candidates.iter().any(|candidate| candidate.len() == name.len() && normalized().eq(candidate.bytes()))
}

pub(crate) fn is_override_header(name: &HeaderName) -> bool {
    matches_header_name(name, &OVERRIDE_HEADERS)
}

/// The values of `_method` in a URL-encoded query or form. PHP reads `.method` as `_method`.
pub(crate) fn list_override_parameters(encoded: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    form_urlencoded::parse(encoded)
        .filter(|(name, _)| matches!(name.trim_start(), "_method" | ".method"))
        .map(|(_, value)| value)
}

/// The methods that the request's headers and query ask the server to use instead of its own.
fn list_overrides(head: &Parts) -> impl Iterator<Item = Cow<'_, str>> {
    let headers = head.headers.iter().filter(|(name, _)| is_override_header(name));
    let query = head.uri.query().unwrap_or_default();
    headers
        .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()))
        .chain(list_override_parameters(query.as_bytes()))
}

pub(crate) fn has_method_override(head: &Parts) -> bool {
    list_overrides(head).next().is_some()
}

/// Whether this is a CORS-preflight request as the Fetch standard defines it.
pub(crate) fn is_preflight(head: &Parts, body: &[u8]) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(ORIGIN)
        && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        && body.is_empty()
        && !has_method_override(head)
}

/// The 405 response, if `method` or an override in `head` is one of [`FORBIDDEN_METHODS`].
pub(super) fn reject_forbidden_method(method: &Method, head: Option<&Parts>) -> Option<Response> {
    let find_forbidden = |list: &str| {
        let is_listed =
            |forbidden: &&str| list.split(',').any(|name| name.trim().eq_ignore_ascii_case(forbidden));
        FORBIDDEN_METHODS.into_iter().find(is_listed)
    };
    let forbidden = find_forbidden(method.as_str())
        .or_else(|| list_overrides(head?).find_map(|method| find_forbidden(&method)))?;
    let refusal = Reason::InvalidRequest.because(format!("The method {forbidden} is not allowed."));
    let allow = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS");
    Some((StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, allow)], Refused(refusal)).into_response())
}
