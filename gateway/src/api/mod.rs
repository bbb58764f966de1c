//! The agent API. It only translates: every rule is in the policy crate.

mod bidding;
mod credentials;
mod deliveries;
mod discovery;
pub(crate) mod openapi;
mod public;
mod query;
mod reads;
mod records;
mod statements;
mod writes;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::{RawPathParams, State, rejection::RawPathParamsRejection},
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use http::request::Parts;
use rctp_wire::{
    API_BASE,
    action::Action,
    decision::{Reason, Refusal},
    route::{Does, ROUTES, Route},
};

pub(crate) use self::{
    credentials::Issued,
    deliveries::Delivered,
    discovery::{DISCOVERY_PATHS, RESOURCE, UpstreamProfiles},
    public::EXPORT_PATH,
    query::{Query, parse_query},
    reads::FeedPage,
    records::{RecordPage, RecordQuery},
    writes::{checked_key, idempotency_key},
};
use crate::{
    Gateway,
    door::{self, Called, Refused},
    gateway::Routes,
    identity::Caller,
};

/// The ids in a route's path. One that does not parse names nothing, and so is `not_found`.
#[derive(Default)]
pub(crate) struct Ids(pub(crate) Vec<String>);

impl Ids {
    fn get<T: std::str::FromStr + Default>(&self, index: usize) -> T {
        self.0.get(index).and_then(|id| id.parse().ok()).unwrap_or_default()
    }
}

/// A call to a route, whichever transport it came by.
pub(crate) struct Invocation<'a> {
    pub(crate) route: &'static Route,
    pub(crate) ids: Ids,
    /// With the body, what an idempotency key is held to.
    pub(crate) target: &'a str,
    pub(crate) query: &'a str,
    pub(crate) body: &'a [u8],
    pub(crate) key: Result<&'a [u8], Refusal>,
}

pub(crate) fn routes() -> Routes {
    let mut router = Router::new();
    for route in &ROUTES {
        let handler = move |State(gateway): State<Arc<Gateway>>,
                            ids: Result<RawPathParams, RawPathParamsRejection>,
                            head: Parts,
                            body: Bytes| async move {
            let ids = Ids(ids.iter().flatten().map(|(_, id)| id.to_owned()).collect());
            serve(&gateway, route, ids, head, body).await
        };
        let methods = if matches!(route.does, Does::Write(..)) { post(handler) } else { get(handler) };
        router = router.route(&format!("{API_BASE}{}", route.path), methods);
    }
    router
        .method_not_allowed_fallback(no_route)
        .route("/rctp/v1/{*rest}", any(no_route))
        .merge(discovery::routes())
        .merge(public::routes())
        .merge(credentials::routes())
}

async fn serve(
    gateway: &Gateway,
    route: &'static Route,
    ids: Ids,
    head: Parts,
    body: Bytes,
) -> Result<Response, Refused> {
    let caller = gateway.identify_for(&head, &body).await?;
    let (target, query) = (door::target(&head), head.uri.query().unwrap_or_default());
    let call = Invocation { route, ids, target, query, body: &body, key: idempotency_key(&head.headers) };
    let mut response = gateway.invoke(&caller, call).await.map_err(Refused).into_response();
    response.extensions_mut().insert(Called::by(&caller));
    Ok(response)
}

impl Gateway {
    pub(crate) async fn invoke(&self, caller: &Caller, call: Invocation<'_>) -> Result<Response, Refusal> {
        self.check_capability(caller, call.route.capability())?;
        match call.route.does {
            Does::Write(action, _) => {
                use Action::{DealDeliver, DealEvent, ListingAttest, ListingCreate, RequestAward};
                if matches!(action, ListingCreate | ListingAttest | DealEvent | DealDeliver | RequestAward) {
                    caller.give_up_turn();
                }
                self.write(caller, action, call).await
            }
            Does::Read(read) => Box::pin(self.read(caller, read, &call.ids, call.query)).await,
        }
    }
}

async fn no_route(State(gateway): State<Arc<Gateway>>, head: Parts, body: Bytes) -> Result<(), Refused> {
    gateway.identify_for(&head, &body).await?;
    Err(Reason::NotFound
        .because("There is no such route, or not for this method. See /rctp/v1/openapi.json.")
        .into())
}
