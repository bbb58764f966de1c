//! Checkouts that belong to no deal. They must not sell a listed item, and they keep working while
//! the database is down.

use axum::{body::Body, response::Response};
use http::StatusCode;
use rctp_policy::{Reply, call::Request};
use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    id::DealId,
    mandate::Mandate,
    rpc::CheckoutTool,
};

use super::{
    checkout::{basket_of, checkout_in},
    client::away,
    guard_lookup::{GuardLookup, create_outage_error},
    request::Outgoing,
    route::Route,
};
use crate::{Gateway, config::ProxyMode, identity::Caller};

impl Gateway {
    /// Checks both the request and the response, since a cart hides its items from the request.
    pub(super) async fn forward_plain_checkout(
        &self,
        route: &Route,
        action: Action,
        request: Outgoing,
        caller: Option<Caller>,
        ap2: bool,
        mut lookup: GuardLookup<'_>,
    ) -> Result<Response, Refusal> {
        let mut listed = lookup.find_listed_item(&basket_of(route)?).await?;
        if let (None, Action::CheckoutComplete, Some(session)) = (listed, action, &route.session) {
            let response = self.read_session(route, session, &request).await?;
            let Some(current) = checkout_in(&response)? else { return Ok(response.map(Body::from)) };
            listed = lookup.find_listed_item(&current).await?;
            // Observe mode accepts a missing mandate, since the partner may have an older profile cached.
            let requires_mandate = ap2
                && listed.is_none()
                && (self.config.proxy.mode != ProxyMode::Observe || route.mandate().is_some());
            if let Some(caller) = caller.as_ref().filter(|_| requires_mandate)
                && let Some(rejection) = self.spend_mandate(route, response.body(), caller, &lookup).await?
            {
                return Ok(rejection);
            }
        }
        if listed.is_none() {
            let response = self.forward(route, request).await?;
            // A completed checkout cannot be undone, so its response is always returned.
            if action == Action::CheckoutComplete {
                return Ok(response.map(Body::from));
            }
            let checkout = checkout_in(&response)?.unwrap_or_default();
            listed = lookup.find_listed_item(&checkout).await?;
            match (listed, &checkout.id) {
                (None, _) => return Ok(response.map(Body::from)),
                (_, Some(session)) => self.cancel_unless_bound(route, session).await,
                _ => {}
            }
        }
        match (caller, listed) {
            (Some(caller), Some(subject)) => {
                self.refuse(&caller, action, subject, create_listed_item_error()).await
            }
            _ => Err(create_listed_item_error()),
        }
    }

    /// Verifies the mandate against `checkout` and records it as spent. `Some` is the rejection.
    async fn spend_mandate(
        &self,
        route: &Route,
        checkout: &[u8],
        caller: &Caller,
        lookup: &GuardLookup<'_>,
    ) -> Result<Option<Response>, Refusal> {
        let request = match (self.authority(route, checkout, caller).await, lookup.is_database_down()) {
            (Ok(authority), false) => Request::Pay(authority.0),
            (Err(refusal), false) => {
                Request::Refused { action: Action::CheckoutComplete, subject: DealId::default(), refusal }
            }
            (Err(refusal), true) => return Err(refusal),
            // A direct mandate is valid for this checkout alone. Only the database can stop an open
            // mandate from paying for a second one.
            (Ok(_), true) => {
                let is_open = Mandate::parse(&route.mandate().unwrap_or_default())?.is_open();
                return if is_open { Err(create_outage_error()) } else { Ok(None) };
            }
        };
        let (reply, response) = self.decide(caller, request, None, None).await?;
        Ok(matches!(reply, Reply::Refused(_)).then(|| Self::answer(response)))
    }

    /// Runs before a browser's form is posted to a plain session's page, which may complete it.
    pub(super) async fn check_session_has_no_listed_item(
        &self,
        session: &str,
        lookup: &mut GuardLookup<'_>,
    ) -> Result<(), Refusal> {
        let response =
            self.own_checkout_call(&self.checkout_binding().await?, CheckoutTool::Get, session).await?;
        let status = response.status();
        if !status.is_success() && status != StatusCode::NOT_FOUND {
            return Err(away(format_args!("reading a checkout session returned status {status}")));
        }
        match lookup.find_listed_item(&checkout_in(&response)?.unwrap_or_default()).await? {
            Some(_) => Err(create_listed_item_error()),
            None => Ok(()),
        }
    }
}

fn create_listed_item_error() -> Refusal {
    Reason::CheckoutRequired
        .because("This item is sold only by a deal. Agree one, and send its checkout.token as RCTP-Checkout, or a tool's meta.rctp-checkout.")
}
