//! A request as the upstream gets it.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST},
};
use opentelemetry::Context;
use pingora::{http::RequestHeader, protocols::http::v1::client::HttpSession};
use rctp_wire::header::RCTP_GATEWAY;

use super::forwarded::ForwardedHeaders;
use crate::telemetry::trace;

const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Default)]
pub(crate) struct Outgoing {
    pub(crate) method: Method,
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

/// Whether a request carries `upstream.secret` as `RCTP-Gateway`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Credential {
    Secret,
    Anonymous,
}

#[derive(Clone)]
pub(super) struct Sender {
    pub(super) forwarded: ForwardedHeaders,
    pub(super) host: HeaderValue,
    pub(super) secret: HeaderValue,
    pub(super) timeout: Duration,
}

/// The headers that may cross the gateway, in either direction. `RCTP-*` are the gateway's alone,
/// in the spelling too that CGI-style servers take for the same.
pub(super) fn end_to_end(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let named = headers.get_all(CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
    let named: Vec<_> = named.flat_map(|value| value.split(',')).map(str::trim).collect();
    headers.iter().filter(move |(name, _)| {
        let name = name.as_str();
        let is_ours = name.starts_with("rctp-") || name.starts_with("rctp_");
        !is_ours && !HOP_BY_HOP.contains(&name) && !named.iter().any(|hop| hop.eq_ignore_ascii_case(name))
    })
}

impl Outgoing {
    /// Whether its caller signed this header, which must then stay as it is.
    pub(super) fn has_signed(&self, name: &HeaderName) -> bool {
        let mut inputs =
            self.headers.get_all("signature-input").into_iter().filter_map(|input| input.to_str().ok());
        self.headers.contains_key(name) && inputs.any(|input| input.split('"').any(|part| name == part))
    }
}

impl Sender {
    /// Returns once the answer's head has come.
    pub(super) async fn send(
        &self,
        session: &mut HttpSession,
        request: &Outgoing,
        credential: Credential,
        span: Option<&Context>,
    ) -> pingora::Result<()> {
        let mut head = RequestHeader::build_no_case(
            &request.method,
            request.target.as_bytes(),
            Some(request.headers.len() + 7),
        )?;
        for (name, value) in
            request.headers.iter().filter(|(name, _)| ![CONTENT_LENGTH, EXPECT].contains(name))
        {
            head.append_header(name, value)?;
        }
        for (name, value) in span.map(trace::headers).iter().flatten() {
            if !value.is_empty() && !request.has_signed(name) {
                head.insert_header(name, value)?;
            }
        }
        head.insert_header(HOST, &self.host)?;
        for (name, value) in
            self.forwarded.defaults.iter().filter(|(name, _)| !request.headers.contains_key(name))
        {
            head.insert_header(name, value)?;
        }
        if credential == Credential::Secret {
            head.insert_header(RCTP_GATEWAY, &self.secret)?;
        }
        if !request.body.is_empty() || !request.method.is_safe() {
            head.insert_header(CONTENT_LENGTH, request.body.len())?;
        }
        (session.read_timeout, session.write_timeout) = (Some(self.timeout), Some(self.timeout));
        session.write_request_header(Box::new(head)).await?;
        if !request.body.is_empty() {
            session.write_body(&request.body).await?;
        }
        session.finish_body().await?;
        session.read_response().await?;
        while session.resp_header().is_some_and(|head| head.status.is_informational()) {
            session.read_response().await?;
        }
        Ok(())
    }
}
