//! Forwards the requests that need no signature: CORS preflights, discovery, and browsers' pages.

use axum::{body::Body, response::Response};
use http::{StatusCode, header::CONTENT_TYPE};
use rctp_wire::decision::Refusal;

use super::{
    forget_body,
    guard_lookup::GuardLookup,
    public_access::PublicAccess,
    request::{Credential, Outgoing},
    route::Route,
};
use crate::Gateway;

/// Media type prefixes of a page and its assets. No UCP binding responds with one of these.
const PAGE_MEDIA_TYPES: [&str; 7] = [
    "text/html",
    "application/xhtml+xml",
    "text/css",
    "text/javascript",
    "application/javascript",
    "image/",
    "font/",
];

impl Gateway {
    /// Browsers ignore a preflight's response body. It is dropped, since an upstream that ignores
    /// the method would put the resource there.
    pub(super) async fn forward_preflight(&self, request: &Outgoing) -> Result<Response, Refusal> {
        let mut response = self.upstream.stream(request, Credential::Secret).await?;
        forget_body(response.headers_mut());
        Ok(response.map(|_| Body::empty()))
    }

    /// `signature_error` is the response if the upstream answers a page request with API data.
    /// `is_exempt` means that observe mode or `proxy.public_paths` would forward the request anyway.
    pub(super) async fn forward_public(
        &self,
        access: PublicAccess,
        route: Option<&Route>,
        request: &Outgoing,
        signature_error: &Refusal,
        is_exempt: bool,
    ) -> Result<Response, Refusal> {
        let mut is_deal_session = false;
        if let Some(route) = route {
            let mut lookup = GuardLookup::new(self);
            is_deal_session = lookup.find_deal(route).await?.is_some();
            if let (false, Some(_), Some(session)) = (is_deal_session, route.action, &route.session) {
                self.check_session_has_no_listed_item(session, &mut lookup).await?;
            }
        }
        // Without the secret, whatever the upstream restricts to the gateway stays closed to browsers.
        let credential = if is_exempt || access == PublicAccess::Discovery {
            Credential::Secret
        } else {
            Credential::Anonymous
        };
        let response = self.upstream.stream(request, credential).await?;
        let requires_page = access == PublicAccess::PageOnApiPath && (is_deal_session || !is_exempt);
        if requires_page && !is_page(&response) {
            return Err(signature_error.clone());
        }
        Ok(response)
    }
}

fn is_page(response: &Response) -> bool {
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
    response.status().is_redirection()
        || response.status() == StatusCode::NO_CONTENT
        || PAGE_MEDIA_TYPES.iter().any(|media_type| content_type.starts_with(media_type))
}
