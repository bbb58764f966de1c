//! Answers as responses, and the headers that every one of them gets.

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use rctp_policy::row::KeptAnswer;
use rctp_wire::{
    action::Action,
    decision::{Decision, Reason, Refusal, Verdict},
    header::{RCTP_DECISION, RCTP_RECEIPT},
    profile::ProfileUrl,
};

use crate::{Gateway, api::RESOURCE, identity::Caller};

/// Who made a call, for the log and for a token fault's challenge.
#[derive(Clone, Default)]
pub(crate) struct Called {
    pub(crate) agent: Option<ProfileUrl>,
    pub(crate) operator: Option<String>,
    pub(crate) sent_token: bool,
    /// Why a call that was forwarded in observe mode would have been refused.
    pub(crate) unverified: Option<Reason>,
}

impl Called {
    pub(crate) fn by(caller: &Caller) -> Self {
        Self {
            agent: Some(caller.agent().profile.clone()),
            operator: Some(caller.operator().to_owned()),
            sent_token: caller.agent().token.is_some(),
            ..Self::default()
        }
    }
}

/// A refusal, as a handler's error.
pub(crate) struct Refused(pub(crate) Refusal);

impl<E: Into<Refusal>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let mut response = json_answer(self.0.reason.status(), self.0.body().to_string());
        response.extensions_mut().insert(Decision { verdict: (&self.0).into(), action: None });
        response
    }
}

pub(crate) fn json_answer(status: StatusCode, body: String) -> Response {
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("application/json")),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
    ];
    (status, headers, body).into_response()
}

impl Gateway {
    /// The answer that the engine made.
    pub(crate) fn answer(mut answer: KeptAnswer) -> Response {
        let status = StatusCode::from_u16(answer.status).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
        let mut response = json_answer(status, std::mem::take(&mut answer.body));
        Self::stamp(&mut response, answer);
        response
    }

    /// Gives a response the engine's decision and receipt.
    pub(crate) fn stamp(response: &mut Response, answer: KeptAnswer) {
        response.extensions_mut().insert(answer.decision);
        response
            .headers_mut()
            .extend(answer.receipt.and_then(|jws| Some((RCTP_RECEIPT, jws.try_into().ok()?))));
    }
}

/// Writes the decision and what follows from it. An answer that names none gets one by its status.
pub(super) fn finish(gateway: &Gateway, response: &mut Response) -> Decision {
    let forbid = |reason| Verdict::Forbid { reason, retry_after: None };
    let verdict = match response.status().as_u16() {
        ..=399 => Verdict::Auto,
        401 => forbid(Reason::IdentityRequired),
        404 | 405 => forbid(Reason::NotFound),
        500.. => forbid(Reason::Unavailable),
        _ => forbid(Reason::InvalidRequest),
    };
    let named = response.extensions().get::<Decision>().copied();
    let decision = named.unwrap_or(Decision { verdict, action: None });
    let sent_token = response.extensions().get::<Called>().is_some_and(|called| called.sent_token);

    let mut fields = vec![(RCTP_DECISION, decision.to_string())];
    if let Some(Decision { verdict: Verdict::Forbid { reason, retry_after }, .. }) = named {
        fields.extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.to_string())));
        fields.extend(
            reason.is_token_fault().then(|| (WWW_AUTHENTICATE, challenge(gateway, decision, sent_token))),
        );
    }
    for (name, value) in fields {
        response.headers_mut().extend(HeaderValue::try_from(value).ok().map(|value| (name, value)));
    }
    decision
}

/// RFC 6750's challenge, with RFC 9728's pointer to where a token comes from.
fn challenge(gateway: &Gateway, decision: Decision, sent_token: bool) -> String {
    let error = match decision.verdict.reason() {
        Some(Reason::InsufficientScope) => r#", error="insufficient_scope""#,
        _ if sent_token => r#", error="invalid_token""#,
        _ => "",
    };
    let verb = match decision.action {
        Some(Action::OfferDecline) => Action::OfferCounter.verb(),
        Some(Action::DealArbitrate) => Action::DealCommitToShip.verb(),
        action => action.and_then(Action::verb),
    };
    let scope = verb.map(|verb| format!(r#", scope="{}""#, gateway.scope(verb))).unwrap_or_default();
    let metadata = format!("{}{RESOURCE}", gateway.origin);
    format!(r#"Bearer realm="{}"{error}{scope}, resource_metadata="{metadata}""#, gateway.issuer())
}
