//! Memory limits for the request and response bodies of one listener.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::BodyExt;
use ipnet::IpNet;
use rctp_wire::decision::{Reason, Refusal};

use super::{
    Called, Refused,
    admission::{MAX_WAIT, create_overload_error},
    keyed_limit::{KeyedLimit, KeyedPermit},
};

/// A response up to this size needs no permit unless its write blocks.
const MAX_UNBUDGETED_RESPONSE_BYTES: u64 = 64 * 1024;

/// Both are in bytes, and keyed by the client's address.
pub(super) struct BodyBudgets {
    requests: KeyedLimit<IpNet>,
    responses: KeyedLimit<IpNet>,
}

impl Default for BodyBudgets {
    fn default() -> Self {
        Self {
            requests: KeyedLimit::new(128 << 20, 32 << 20),
            responses: KeyedLimit::new(96 << 20, 32 << 20),
        }
    }
}

/// One client's view of a listener's budgets.
#[derive(Clone)]
pub(super) struct ClientBudget {
    pub(super) budgets: Arc<BodyBudgets>,
    /// `None` for a trusted proxy that names no client. Only the totals apply to it.
    pub(super) address: Option<IpNet>,
}

/// Response extension: the body already holds a permit.
#[derive(Clone)]
pub(super) struct HasBodyPermit;

/// Holds `permit` until the last slice of `body` is dropped, which over HTTP/2 can be after the
/// handler has returned.
pub(super) fn attach_permit(body: Bytes, permit: KeyedPermit<IpNet>) -> Bytes {
    struct BudgetedBody {
        body: Bytes,
        _permit: KeyedPermit<IpNet>,
    }
    impl AsRef<[u8]> for BudgetedBody {
        fn as_ref(&self) -> &[u8] {
            &self.body
        }
    }
    Bytes::from_owner(BudgetedBody { body, _permit: permit })
}

impl ClientBudget {
    pub(super) async fn reserve_request_body(&self, length: usize) -> Result<KeyedPermit<IpNet>, Refusal> {
        self.budgets.requests.acquire(self.address, length, MAX_WAIT).await.ok_or_else(create_overload_error)
    }

    pub(super) fn try_reserve_response_bytes(&self, length: usize) -> Option<KeyedPermit<IpNet>> {
        self.budgets.responses.try_acquire(self.address, length)
    }

    /// Charges a large in-memory response to the budget, or replaces it with a 503. It does not wait,
    /// because a waiting response would use the memory that the budget limits.
    pub(super) async fn reserve_response(&self, response: Response) -> Response {
        let length = response.body().size_hint().exact().unwrap_or(0);
        if length <= MAX_UNBUDGETED_RESPONSE_BYTES || response.extensions().get::<HasBodyPermit>().is_some() {
            return response;
        }
        let (mut head, body) = response.into_parts();
        if let Some(permit) = self.try_reserve_response_bytes(length as usize)
            && let Ok(body) = Box::pin(body.collect()).await
        {
            head.extensions.insert(HasBodyPermit);
            return Response::from_parts(head, Body::from(attach_permit(body.to_bytes(), permit)));
        }
        let content = format!(
            "The gateway is overloaded with unread responses, and cannot buffer {length} more bytes. \
             Send the request again, and give a write the same Idempotency-Key: it may have happened."
        );
        let mut rejection = Refused(Reason::Unavailable.because(content).retry_after(1)).into_response();
        if let Some(called) = head.extensions.remove::<Called>() {
            rejection.extensions_mut().insert(called);
        }
        rejection
    }
}
