//! Checkout calls. A deal's checkout is claimed before it is forwarded and bound after; a plain one
//! must not sell a listed item. The rules are in the policy crate, and this is the conversation.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use rctp_policy::{
    Reply,
    call::{CheckoutStep, Op, Request, SessionReport},
    row::{Deal, KeptAnswer, Session},
    state::Stored,
};
use rctp_wire::{
    action::Action,
    checkout::{Basket, CheckoutToken, format_deal_header},
    decision::{Reason, Refusal},
    digest::Digest,
    header::RCTP_DEAL,
    id::DealId,
    json,
    jws::Claims,
    rpc::CheckoutTool,
};
use serde_json::Value;

use super::{
    ap2::Offered,
    binding::{Binding, Original},
    client::Buffered,
    guard_lookup::GuardLookup,
    request::Outgoing,
    route::Route,
};
use crate::{Gateway, identity::Caller};

/// The caller, or why there is none. Only a plain checkout goes on without one.
pub(super) type Verified = Result<Caller, Refusal>;

impl Gateway {
    pub(super) async fn checkout(
        &self,
        route: &Route,
        request: Outgoing,
        caller: Verified,
    ) -> Result<Response, Refusal> {
        let offered = self.ap2_with(caller.as_ref().ok()).await?;
        let mut lookup = GuardLookup::new(self);
        let deal = lookup.find_deal(route).await?;
        let (ap2, response) = match (deal, route.action, &route.token) {
            (Some(deal), ..) => {
                let ap2 = offered.is_some() || deal.needs_mandate;
                (ap2, self.in_session(route, &deal, request, &caller?, ap2).await?)
            }
            (_, Some(Action::CheckoutCreate), Some(token)) => {
                let ap2 = offered.is_some();
                (ap2, self.redeem(route, token, request, &caller?, ap2).await?)
            }
            // The profile's word binds every checkout, so the gateway keeps it for those that the upstream cannot.
            (_, action, _) => {
                let ap2 = offered == Some(Offered::ByGateway);
                match action {
                    None | Some(Action::CheckoutCancel) => {
                        (ap2, self.forward(route, request).await?.map(Body::from))
                    }
                    Some(action) => (
                        ap2,
                        self.forward_plain_checkout(route, action, request, caller.ok(), ap2, lookup).await?,
                    ),
                }
            }
        };
        let mandate = || route.mandate().filter(|_| route.action == Some(Action::CheckoutComplete));
        if ap2 { self.with_ap2(response, mandate()).await } else { Ok(response) }
    }

    pub(super) async fn forward(&self, route: &Route, request: Outgoing) -> Result<Buffered, Refusal> {
        Ok(route.binding.as_rest(self.upstream.buffer(request).await?))
    }

    /// A read of the session, as the same caller.
    pub(super) async fn read_session(
        &self,
        route: &Route,
        session: &str,
        request: &Outgoing,
    ) -> Result<Buffered, Refusal> {
        let read = route.binding.call(CheckoutTool::Get, session, Bytes::new(), request.headers.clone());
        let mut answer = self.forward(route, self.add_request_signature(read).await?).await?;
        // It answers another JSON-RPC id than the caller's.
        answer.extensions_mut().remove::<Original>();
        Ok(answer)
    }

    async fn redeem(
        &self,
        route: &Route,
        token: &str,
        request: Outgoing,
        caller: &Caller,
        ap2: bool,
    ) -> Result<Response, Refusal> {
        let invalid = |content| Reason::CheckoutInvalid.because(content);
        let token = CheckoutToken::verify(token, &self.keys.ring().current);
        let token = token
            .map_err(|_| invalid("RCTP-Checkout is not this marketplace's. Send deal.checkout.token."))?;
        let read = || {
            if token.cnf.jkt != caller.agent().key {
                return Err(invalid(
                    "This checkout is bound to another key. Read the deal to get one for yours.",
                ));
            }
            Ok((route.key.clone()?, Box::new(basket_of(route)?)))
        };
        let (key, basket) = match read() {
            Ok(read) => read,
            Err(refusal) => return self.refuse(caller, Action::CheckoutCreate, token.deal_id, refusal).await,
        };
        let (deal, decision) = match self
            .permit(caller, token.deal_id, CheckoutStep::Redeem { key, ap2, request: basket })
            .await?
        {
            Ok(permitted) => permitted,
            Err(refused) => return Ok(refused),
        };
        let request = for_deal(request, &deal);
        if let Some(session) = deal.session() {
            let mut answer = self.read_session(route, session, &request).await?;
            self.record_session_response(&deal, session, &answer).await?;
            if answer.status() == StatusCode::OK {
                *answer.status_mut() = StatusCode::CREATED;
            }
            return Ok(stamped(answer, decision));
        }

        let answer = self.forward(route, request).await?;
        let report = match (answer.status().as_u16(), checkout_in(&answer)) {
            (200..300, Ok(None)) | (400..=407 | 410..=424 | 426..=499, _) => SessionReport::Refused { key },
            (200..300, checkout) => {
                SessionReport::Created { key, answer: Box::new(checkout.ok().flatten().unwrap_or_default()) }
            }
            // It may yet have made the session, so the claim stays for a retry under the same key.
            _ => return Ok(stamped(answer, decision)),
        };
        let session = checkout_in(&answer).ok().flatten().and_then(|checkout| checkout.id);
        match (self.engine.apply(Op::Upstream { deal: deal.id, report }, None).await, session) {
            (Err(refusal), session) => {
                // The outbox does the same until it succeeds. This only makes it prompt.
                if let Some(session) = session.filter(|_| refusal.reason != Reason::Unavailable) {
                    self.cancel_unless_bound(route, &session).await;
                }
                return self.refuse(caller, Action::CheckoutCreate, deal.id, refusal).await;
            }
            (Ok(Reply::Checkout(deal)), Some(session)) => {
                self.record_session_response(&deal, &session, &answer).await?
            }
            _ => {}
        }
        Ok(stamped(answer, decision))
    }

    async fn in_session(
        &self,
        route: &Route,
        deal: &Deal,
        request: Outgoing,
        caller: &Caller,
        ap2: bool,
    ) -> Result<Response, Refusal> {
        let session = route.session.as_deref().unwrap_or_default();
        let is_buyer = caller.agent().profile == deal.buyer;
        let request = for_deal(request, deal);
        let step = match route.action {
            None if is_buyer => {
                let answer = self.forward(route, request).await?;
                self.record_session_response(deal, session, &answer).await?;
                return Ok(answer.map(Body::from));
            }
            None => {
                return Err(Reason::NotFound.because("There is no such checkout, or it is not yours to see."));
            }
            Some(Action::CheckoutCancel) => CheckoutStep::Cancel,
            // The rules refuse anyone else, whatever the step.
            Some(_) if !is_buyer => CheckoutStep::Update(Box::default()),
            Some(action) if deal.session() != Some(session) => {
                let refusal =
                    Reason::CheckoutExpired.because("This session is not the deal's. Read the deal.");
                return self.refuse(caller, action, deal.id, refusal).await;
            }
            Some(Action::CheckoutComplete) => {
                let answer = self.read_session(route, session, &request).await?;
                let Some(current) = checkout_in(&answer)? else {
                    self.record_session_response(deal, session, &answer).await?;
                    return Ok(answer.map(Body::from));
                };
                let authority =
                    if ap2 { Some(self.authority(route, answer.body(), caller).await) } else { None };
                CheckoutStep::Complete(Box::new(current), Box::new(basket_of(route)?), authority)
            }
            Some(_) => CheckoutStep::Update(Box::new(basket_of(route)?)),
        };
        let (deal, decision) = match self.permit(caller, deal.id, step).await? {
            Ok(permitted) => permitted,
            Err(refused) => return Ok(refused),
        };
        let answer = self.forward(route, request).await?;
        self.record_session_response(&deal, session, &answer).await?;
        Ok(stamped(answer, decision))
    }

    pub(super) async fn cancel_unless_bound(&self, route: &Route, session: &str) {
        let is_free = |deal: Option<Arc<Deal>>| deal.is_none_or(|deal| deal.session() != Some(session));
        let binding = match &route.binding {
            Binding::Rest(_) => Ok(route.binding.clone()),
            Binding::Mcp { .. } => self.checkout_binding().await,
        };
        if let (Ok(true), Ok(binding)) = (self.deal_of_session(session).await.map(is_free), binding) {
            let _ = self.own_checkout_call(&binding, CheckoutTool::Cancel, session).await;
        }
    }

    /// The deal and the decision if the call may be forwarded, or else the answer that refuses it.
    async fn permit(
        &self,
        caller: &Caller,
        deal: DealId,
        step: CheckoutStep,
    ) -> Result<Result<(Arc<Deal>, KeptAnswer), Response>, Refusal> {
        let (reply, answer) = self.decide(caller, Request::Checkout(deal, step), None, None).await?;
        Ok(if let Reply::Checkout(deal) = reply { Ok((deal, answer)) } else { Err(Self::answer(answer)) })
    }

    pub(super) async fn refuse(
        &self,
        caller: &Caller,
        action: Action,
        subject: DealId,
        refusal: Refusal,
    ) -> Result<Response, Refusal> {
        Ok(Self::answer(
            self.decide(caller, Request::Refused { action, subject, refusal }, None, None).await?.1,
        ))
    }

    pub(crate) async fn deal_of_session(&self, session: &str) -> Result<Option<Arc<Deal>>, Refusal> {
        let id = Digest::of(session);
        let look = |tx: &mut rctp_policy::Tx<'_>| {
            tx.find::<Session>(id)?.map(|bound| tx.deal(bound.deal)).transpose()
        };
        self.engine.read([Session::key(id)], look).await
    }
}

pub(super) fn basket_of(route: &Route) -> Result<Basket, Refusal> {
    if route.checkout.is_empty() {
        Ok(Basket::default())
    } else {
        Ok(Basket::read(&json::read(&route.checkout)?))
    }
}

/// The checkout in an answer. `None` is the upstream's own refusal, which UCP may send with 200.
pub(super) fn checkout_in(answer: &Buffered) -> Result<Option<Basket>, Refusal> {
    if !answer.status().is_success() {
        return Ok(None);
    }
    let unreadable =
        |_| Reason::UpstreamMismatch.because("The marketplace's answer is not a UCP checkout. Tell them.");
    let body: Value = json::read(answer.body()).map_err(unreadable)?;
    let is_refusal =
        body.get("id").is_none() && body.pointer("/ucp/status").is_some_and(|status| status == "error");
    Ok((!is_refusal).then(|| Basket::read(&body)))
}

/// Adds `RCTP-Deal`.
fn for_deal(mut request: Outgoing, deal: &Deal) -> Outgoing {
    let field = format_deal_header(deal.id, &deal.terms, deal.listed.deposit);
    request.headers.extend(HeaderValue::try_from(field).ok().map(|value| (RCTP_DEAL, value)));
    request
}

fn stamped(answer: Buffered, decision: KeptAnswer) -> Response {
    let mut response = answer.map(Body::from);
    Gateway::stamp(&mut response, decision);
    response
}
