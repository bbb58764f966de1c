//! An answer as REST would give it, on its way into a JSON-RPC response. Its headers stay, `RCTP-Decision` among them.

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE},
    response::Parts,
};
use rctp_wire::{
    decision::{Decision, Reason, Refusal, Verdict},
    header::RCTP_RECEIPT,
    rpc,
};
use serde::Serialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{DISCOVERY_FAILED, INVALID_REQUEST, NOT_TAKEN, error};
use crate::{door::Refused, upstream::read_whole};

pub(super) struct Answer {
    head: Parts,
    pub(super) decision: Decision,
    /// A JSON object.
    pub(super) body: Box<RawValue>,
}

impl Answer {
    pub(super) async fn of(response: Response) -> Self {
        let (head, body) = match read_whole(response).await {
            Ok(whole) => whole.into_parts(),
            Err(refusal) => {
                let body = refusal.body().to_string().into();
                (Refused(refusal).into_response().into_parts().0, body)
            }
        };
        let object =
            serde_json::from_slice::<Box<RawValue>>(&body).ok().filter(|json| json.get().starts_with('{'));
        // An upstream's error page is not JSON.
        let as_text =
            || serde_json::value::to_raw_value(&json!({"content": String::from_utf8_lossy(&body)})).ok();
        let decision =
            head.extensions.get().copied().unwrap_or(Decision { verdict: Verdict::Auto, action: None });
        Self { head, decision, body: object.or_else(as_text).unwrap_or_default() }
    }

    pub(super) fn is_error(&self) -> bool {
        !self.head.status.is_success()
    }

    pub(super) fn parsed(&self) -> Value {
        serde_json::from_str(self.body.get()).unwrap_or_default()
    }

    /// For clients that cannot see headers.
    pub(super) fn metadata(&self) -> Map<String, Value> {
        let receipt = self.head.headers.get(RCTP_RECEIPT).and_then(|receipt| receipt.to_str().ok());
        let always = [
            (rpc::DECISION, self.decision.to_string().into()),
            (rpc::STATUS, self.head.status.as_u16().into()),
        ];
        always
            .into_iter()
            .chain(receipt.map(|jws| (rpc::RECEIPT, jws.into())))
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    /// The code of a refusal that UCP sends as a JSON-RPC error, with its HTTP status. Any other is a result.
    pub(super) fn error_code(&self) -> Option<i32> {
        use Reason::*;
        match self.decision.verdict.reason()? {
            DigestMismatch | AlgorithmUnsupported => Some(INVALID_REQUEST),
            InvalidProfileUrl | ProfileUnreachable | ProfileMalformed | VersionUnsupported => {
                Some(DISCOVERY_FAILED)
            }
            RequestTooLarge | RateLimited | Unavailable | OperatorUnknown | OperatorBlocked
            | IdempotencyConflict => Some(NOT_TAKEN),
            reason => (reason.is_transport_fault() || reason.is_token_fault()).then_some(NOT_TAKEN),
        }
    }

    pub(super) fn into_error(self, id: &Value, code: i32) -> Response {
        let data = data(self.parsed(), self.decision.verdict);
        let message = data.get("content").and_then(Value::as_str).unwrap_or_default();
        reply(self.head, self.decision, &error(id, code, message, &data))
    }

    pub(super) fn with_result(&self, id: &Value, result: impl Serialize) -> Response {
        let mut head = self.head.clone();
        head.status = StatusCode::OK;
        reply(head, self.decision, &Success { jsonrpc: "2.0", id, result })
    }
}

#[derive(Serialize)]
struct Success<'a, T> {
    jsonrpc: &'static str,
    id: &'a Value,
    result: T,
}

/// The answer to a call that needs no decision.
pub(super) fn success(id: &Value, result: impl Serialize) -> Response {
    axum::Json(Success { jsonrpc: "2.0", id, result }).into_response()
}

/// A refusal as a JSON-RPC error, with its own HTTP status.
pub(super) fn failure(id: &Value, code: i32, refusal: &Refusal) -> Response {
    fault(id, code, refusal, refusal.reason.status())
}

pub(super) fn fault(id: &Value, code: i32, refusal: &Refusal, status: StatusCode) -> Response {
    let (head, verdict) = (status.into_response().into_parts().0, refusal.into());
    reply(
        head,
        Decision { verdict, action: None },
        &error(id, code, &refusal.content, &data(refusal.body(), verdict)),
    )
}

/// A refusal's one message.
fn data(body: Value, verdict: Verdict) -> Value {
    let mut data = body.pointer("/messages/0").cloned().unwrap_or(body);
    if let (Some(data), Verdict::Forbid { retry_after: Some(seconds), .. }) = (data.as_object_mut(), verdict)
    {
        data.insert("retry_after".into(), seconds.into());
    }
    data
}

fn reply(mut head: Parts, decision: Decision, body: &impl Serialize) -> Response {
    head.extensions.insert(decision);
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    head.headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    crate::upstream::forget_body(&mut head.headers);
    Response::from_parts(head, Body::from(serde_json::to_vec(body).unwrap_or_default()))
}
