//! Decides which requests without a valid signature are public by default.

use std::collections::BTreeSet;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Uri,
    header::{ACCEPT, CONTENT_TYPE, REFERER},
    request::Parts,
};
use rctp_wire::{
    action::Action,
    decision::Refusal,
    header::{RCTP_CHECKOUT, UCP_AGENT},
};
use url::{Url, form_urlencoded};

use super::{
    advertised_paths::AdvertisedPaths,
    route::{Route, folded},
};
use crate::{
    Gateway,
    door::{has_method_override, list_override_parameters, segments},
};

/// Path segments of UCP's REST resources and A2A's REST methods, case-folded. They identify an API
/// whose endpoint is the root, or is missing from the profile.
const API_RESOURCES: [&str; 9] = [
    "CARTS",
    "CATALOG",
    "CHECKOUT-SESSIONS",
    "DETOKENIZE",
    "MESSAGE:SEND",
    "MESSAGE:STREAM",
    "ORDERS",
    "TASKS",
    "TOKENIZE",
];

/// Why a request needs no signature.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PublicAccess {
    /// A well-known document, or a document or OAuth endpoint that the upstream advertises.
    Discovery,
    /// A browser's request outside the API's paths.
    Website,
    /// A browser's request on a path that the API shares, as UCP recommends for `continue_url`.
    PageOnApiPath,
}

impl Gateway {
    /// `None` if the request needs a signature. `Err` if that cannot be determined now.
    pub(super) async fn classify_unsigned(
        &self,
        head: &Parts,
        body: &Bytes,
        route: Option<&Route>,
        get_owner: impl FnOnce() -> String,
    ) -> Result<Option<PublicAccess>, Refusal> {
        let path = head.uri.path();
        let segments = normalize_segments(path);
        let resource_count = segments.iter().filter(|segment| is_api_resource(segment)).count();
        let is_browser = self.config.allows_browsers() && is_from_browser(&head.headers, &self.origin);
        // An upstream that decodes twice, or stops at a control character, would read another path.
        let is_ambiguous =
            segments.iter().any(|segment| segment.contains(|c: char| c == '%' || c.is_control()));
        if is_ambiguous || head.headers.contains_key(RCTP_CHECKOUT) || (resource_count > 0 && !is_browser) {
            return Ok(None);
        }

        let advertised = self.get_advertised_paths().await;
        let is_read = matches!(head.method, Method::GET | Method::HEAD) && body.is_empty();
        let is_form = head.method == Method::POST && is_form(&head.headers, body);
        let has_override = has_method_override(head);
        let access = if resource_count == 0
            && !has_override
            && is_discovery(head, &segments, is_read, &advertised)
        {
            PublicAccess::Discovery
        } else if let Some(error) = &advertised.profile_error {
            return Err(error.clone());
        } else if !is_browser {
            return Ok(None);
        } else if resource_count == 0 && !is_under_api_endpoint(&segments, &advertised) {
            PublicAccess::Website
        } else {
            // `POST` to a session, or below it, is no UCP operation unless it completes or cancels.
            let is_page_form = match route {
                Some(route) => {
                    resource_count == 1 && route.action == Some(Action::CheckoutUpdate) && is_canonical(path)
                }
                None => resource_count == 0,
            };
            let is_page_request = is_read || (is_form && is_page_form && !has_override_field(body));
            return Ok((is_page_request && !has_override).then_some(PublicAccess::PageOnApiPath));
        };
        if is_form {
            return Ok(Some(access));
        }
        // A checkout tool call needs a signature at any path.
        match self.mcp_checkout(head, body, get_owner).await {
            Ok(None) => Ok(Some(access)),
            Err(error) if error.reason.is_temporary() => Err(error),
            _ => Ok(None),
        }
    }
}

fn normalize_segments(path: &str) -> Vec<String> {
    segments(path).iter().map(|segment| folded(segment.trim())).collect()
}

/// Some frameworks route `orders.json` like `orders`.
fn strip_extension(segment: &str) -> &str {
    segment.split('.').next().unwrap_or_default()
}

fn is_api_resource(segment: &str) -> bool {
    API_RESOURCES.contains(&strip_extension(segment))
}

/// An endpoint at the root covers only the root, since the website's paths are below it too.
fn is_under_api_endpoint(segments: &[String], advertised: &AdvertisedPaths) -> bool {
    advertised.api_endpoints.iter().map(|endpoint| normalize_segments(endpoint)).any(|endpoint| {
        let is_match = |(expected, actual): (&String, &String)| {
            expected == actual || expected == strip_extension(actual)
        };
        segments.len() >= endpoint.len()
            && endpoint.is_empty() == segments.is_empty()
            && endpoint.iter().zip(segments).all(is_match)
    })
}

/// Advertised paths must match byte for byte, so that no other spelling becomes public.
fn is_discovery(head: &Parts, segments: &[String], is_read: bool, advertised: &AdvertisedPaths) -> bool {
    let path = head.uri.path();
    let matches_any = |urls: &BTreeSet<Url>| urls.iter().any(|url| matches_url(&head.uri, url));
    let is_well_known = path.starts_with("/.well-known/")
        && is_canonical(path)
        && !is_under_api_endpoint(segments, advertised);
    let is_document =
        is_well_known || advertised.documents.contains(path) || matches_any(&advertised.resources);
    let is_oauth = matches_any(&advertised.oauth_endpoints) && !advertised.api_endpoints.contains(path);
    (is_read && is_document) || (is_oauth && (is_read || head.method == Method::POST))
}

/// The query of `url` may select the route, so `target` must have each of its parameters, with no
/// other value.
fn matches_url(target: &Uri, url: &Url) -> bool {
    let parameters = form_urlencoded::parse(target.query().unwrap_or_default().as_bytes());
    target.path() == url.path()
        && url
            .query_pairs()
            .all(|expected| parameters.filter(|(name, _)| *name == expected.0).eq([expected.clone()]))
}

/// Whether `path` has only unreserved characters and no empty segment.
fn is_canonical(path: &str) -> bool {
    !path.contains("//") && path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte))
}

/// Any client can send these headers. They select the rules that apply, and prove nothing.
fn is_from_browser(headers: &HeaderMap, origin: &str) -> bool {
    let get_text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let has_own_referer = get_text(REFERER).strip_prefix(origin).is_some_and(|rest| rest.starts_with('/'));
    !headers.contains_key(UCP_AGENT)
        && (headers.contains_key("sec-fetch-site")
            || get_text(ACCEPT).starts_with("text/html")
            || has_own_referer)
}

/// Whether the body is an HTML form's, and cannot be a JSON object under a false `Content-Type`.
fn is_form(headers: &HeaderMap, body: &[u8]) -> bool {
    let is_form_type = |value: &HeaderValue| {
        ["application/x-www-form-urlencoded", "multipart/form-data"]
            .iter()
            .any(|media_type| value.as_bytes().starts_with(media_type.as_bytes()))
    };
    headers.contains_key(CONTENT_TYPE)
        && headers.get_all(CONTENT_TYPE).iter().all(is_form_type)
        && body.first().is_none_or(|byte| byte.is_ascii_alphanumeric() || b"-._*%".contains(byte))
}

/// Whether a URL-encoded or multipart form has a `_method` field.
fn has_override_field(body: &[u8]) -> bool {
    let has_part = |name: &[u8]| body.windows(name.len()).any(|window| window == name);
    list_override_parameters(body).next().is_some() || has_part(b"\"_method\"") || has_part(b"name=_method")
}
