//! The id that the gateway gives each request, for its response, its log lines and its span.

use std::fmt;

use http::{HeaderName, HeaderValue};
use uuid::Uuid;

/// UCP's `Request-Id` is a request header whose value the caller chooses, and an upstream may echo and
/// sign it. This name is in the gateway's own namespace, so it never replaces another party's header.
pub(crate) const RCTP_REQUEST_ID: HeaderName = HeaderName::from_static("rctp-request-id");

tokio::task_local! {
    static CURRENT: RequestId;
}

#[derive(Clone, Copy, serde::Serialize)]
pub(crate) struct RequestId(Uuid);

impl RequestId {
    pub(crate) fn generate() -> Self {
        Self(uuid::Builder::from_random_bytes(rand::random()).into_uuid())
    }

    /// The id of the request that this task is serving.
    pub(crate) fn get_current() -> Option<Self> {
        CURRENT.try_with(|id| *id).ok()
    }

    /// Makes this the current id while `work` runs.
    pub(crate) fn scope<Work: Future>(self, work: Work) -> impl Future<Output = Work::Output> {
        CURRENT.scope(self, work)
    }

    pub(crate) fn to_header_value(self) -> Option<HeaderValue> {
        HeaderValue::from_str(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer())).ok()
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
