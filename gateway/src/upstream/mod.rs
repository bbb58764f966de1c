//! Everything that is not the gateway's own goes to the marketplace's UCP endpoint.

mod advertised_paths;
mod ap2;
mod binding;
mod checkout;
mod client;
mod forwarded;
mod guard_lookup;
mod observe;
mod origin_rewriter;
mod own_calls;
mod plain_checkout;
mod pool;
mod public_access;
mod public_requests;
mod request;
mod response_buffer;
mod route;
mod session;
mod test_checkout;

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION, request::Parts};
use rctp_wire::{
    decision::{Reason, Refusal},
    header::{IDEMPOTENCY_KEY, RCTP_AGENT},
    rpc::CheckoutTool,
};
use serde_json::{Map, Value};
use sfv::{DictionarySerializer, StringRef, key_ref};

use self::{
    binding::Original,
    request::{Credential, Outgoing},
    route::Route,
};
pub(crate) use self::{
    client::{Upstream, forget_body, read_whole},
    observe::Observations,
    route::Meta,
    test_checkout::{CreateRequest, TestClient, TestResponse},
};
use crate::{
    Gateway,
    config::ProxyMode,
    door::{
        self, Called, Refused,
        admission::{Admission, PROXIED},
        reserve_request_tree,
    },
    identity::Caller,
};

impl Gateway {
    /// `allowed` is what the address's rate limit said.
    pub(crate) async fn proxy(
        &self,
        head: Parts,
        body: Bytes,
        from: Option<IpAddr>,
        allowed: Result<(), Refusal>,
    ) -> Result<Response, Refusal> {
        let mut route = Route::over_rest(&head, &body);
        let (is_public, observing) =
            (self.is_public(head.uri.path()), self.config.proxy.mode == ProxyMode::Observe);
        if door::is_preflight(&head, &body) && allowed.is_ok() {
            let _permit = PROXIED.enter().await?;
            return Box::pin(self.forward_preflight(&self.outgoing(&head, body, None, from))).await;
        }
        let format_address = || from.map(|from| door::get_block(from).to_string()).unwrap_or_default();
        // Elsewhere a body is not read until its signature has been.
        if route.is_none() && is_public && allowed.is_ok() {
            route = self.mcp_checkout(&head, &body, format_address).await?;
        }
        let caller = match (allowed, &route) {
            (Err(refusal), _) => Err(Some(refusal)),
            (_, None) if is_public => Err(None),
            _ => self.identify(&PROXIED, &head, &body).await.map_err(Some),
        };
        let fault = caller.as_ref().err().and_then(Option::as_ref);
        let is_exempt = is_public || observing;
        if let Some(error) = fault.filter(|fault| fault.reason != Reason::RateLimited) {
            let admission = Admission::default();
            admission.acquire_permit(&PROXIED).await?;
            let classify = async {
                Ok(Box::pin(self.classify_unsigned(&head, &body, route.as_ref(), format_address)).await)
            };
            match admission.release_while_waiting(classify).await? {
                Ok(Some(access)) => {
                    let request = self.outgoing(&head, body, None, from);
                    return Box::pin(self.forward_public(access, route.as_ref(), &request, error, is_exempt))
                        .await;
                }
                Err(outage) if !is_exempt && error.reason == Reason::SignatureMissing => return Err(outage),
                _ => {}
            }
        }
        let stopper = fault.filter(|fault| !is_public || fault.reason == Reason::RateLimited);
        let called = Called {
            unverified: fault.map(|fault| fault.reason),
            ..caller.as_ref().map(Called::by).unwrap_or_default()
        };
        if observing && (caller.is_ok() || stopper.is_some()) {
            let operator = called.operator.clone().unwrap_or_else(|| self.claimed_operator(&head));
            self.observations.count(&operator, called.unverified);
        } else if let Some(fault) = stopper {
            return Err(fault.clone());
        }

        let unverified_admission = Admission::default();
        let admission = caller.as_ref().map_or(&unverified_admission, Caller::admission);
        if caller.is_err() {
            admission.acquire_permit(&PROXIED).await?;
        }
        let get_owner = || called.operator.clone().unwrap_or_else(format_address);
        let parse_route = async {
            match route {
                None if !is_public || caller.as_ref().is_err_and(Option::is_some) => {
                    self.mcp_checkout(&head, &body, get_owner).await
                }
                Some(route) if route.rpc_id.is_none() => {
                    Ok(Some(Route { _json_permit: reserve_request_tree(&body, get_owner).await?, ..route }))
                }
                route => Ok(route),
            }
        };
        let route = admission.release_while_waiting(parse_route).await;
        let outgoing = self.outgoing(&head, body, caller.as_ref().ok(), from);
        let answer = match (route, caller) {
            (Err(refusal), _) => Err(refusal),
            // The checkout rules apply to the real method, so the upstream must not use another.
            (Ok(Some(_)), _) if door::has_method_override(&head) => Err(Reason::InvalidRequest.because(
                "A checkout request may not have a method override header or a _method parameter. Use the HTTP method itself.",
            )),
            (Ok(Some(route)), Ok(caller)) => {
                Ok(Box::pin(self.proxy_checkout(route, outgoing, Ok(caller))).await)
            }
            (Ok(Some(route)), Err(Some(fault))) => {
                Ok(Box::pin(self.proxy_checkout(route, outgoing, Err(fault))).await)
            }
            (_, _caller) => self.upstream.stream(&outgoing, Credential::Secret).await,
        };
        let mut response = answer.map_err(Refused).into_response();
        response.extensions_mut().insert(called);
        Ok(response)
    }

    /// Answers in the binding that the call came by.
    async fn proxy_checkout(&self, route: Route, request: Outgoing, caller: checkout::Verified) -> Response {
        let mut response = self.checkout(&route, request, caller).await.map_err(Refused).into_response();
        match (response.extensions_mut().remove(), &route.rpc_id) {
            (Some(Original(status, body)), _) => {
                (*response.status_mut(), *response.body_mut()) = (status, body.into())
            }
            (None, Some(id)) => return crate::rpc::mcp::tool_result(id, response).await,
            (None, None) => {}
        }
        response
    }

    /// A checkout call to the gateway's own MCP or A2A endpoint, which it makes anew in the upstream's binding.
    pub(crate) async fn checkout_by_name(
        &self,
        caller: Caller,
        head: &Parts,
        tool: CheckoutTool,
        arguments: Map<String, Value>,
        meta: Meta,
    ) -> Result<Response, Refusal> {
        caller.admission().acquire_permit(&PROXIED).await?;
        let mut headers =
            self.outgoing(head, Bytes::new(), Some(&caller), head.extensions.get().copied()).headers;
        let is_of_the_transport = |name: &str| {
            ["mcp-", "a2a-", "x-a2a-"].iter().any(|start| name.starts_with(start)) || name == "accept"
        };
        let unwanted: Vec<_> = headers
            .keys()
            .filter(|name| is_of_the_transport(name.as_str()) || door::is_override_header(name))
            .cloned()
            .collect();
        unwanted.into_iter().for_each(|name| drop(headers.remove(name)));
        if let Some(key) = &meta.key {
            let key = key.parse().map_err(|_| {
                Reason::InvalidRequest.because("An idempotency key may have no control characters.")
            })?;
            headers.insert(IDEMPOTENCY_KEY, key);
        }
        let route = Route::by_name(self.checkout_binding().await?, tool, &arguments, &head.headers, meta)?;
        drop(arguments);
        let request = route.binding.call(
            tool,
            route.session.as_deref().unwrap_or_default(),
            route.checkout.clone(),
            headers,
        );
        self.checkout(&route, self.add_request_signature(request).await?, Ok(caller)).await
    }

    fn is_public(&self, path: &str) -> bool {
        let covers = |public: &String| {
            let rest = path.strip_prefix(public.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.config.proxy.public_paths.iter().any(covers)
    }

    /// The call as it came, less what only the gateway may say or see.
    fn outgoing(&self, head: &Parts, body: Bytes, caller: Option<&Caller>, from: Option<IpAddr>) -> Outgoing {
        let mut headers = HeaderMap::with_capacity(head.headers.len() + 4);
        for (name, value) in request::end_to_end(&head.headers) {
            let is_own_token = name == AUTHORIZATION && self.is_our_token(value.as_bytes());
            if !is_own_token && !forwarded::is_proxy_only(name) {
                headers.append(name, value.clone());
            }
        }
        headers.extend(caller.and_then(agent_header).map(|value| (RCTP_AGENT, value)));
        if let Some(from) = from {
            self.upstream.sender.forwarded.insert_client_address(&mut headers, &head.headers, from);
        }
        Outgoing { method: head.method.clone(), target: door::target(head).to_owned(), headers, body }
    }
}

fn agent_header(caller: &Caller) -> Option<HeaderValue> {
    let (agent, mut field) = (caller.agent(), DictionarySerializer::new());
    let key = agent.key.to_string();
    for (name, text) in [("profile", agent.profile.as_str()), ("key", &key), ("operator", caller.operator())]
    {
        // A registry may name an operator in letters that a header cannot carry.
        let text = StringRef::from_str(text).or_else(|_| StringRef::from_str(agent.profile.as_str())).ok()?;
        field.bare_item(key_ref(name), text);
    }
    field.finish()?.try_into().ok()
}
