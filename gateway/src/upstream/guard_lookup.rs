//! The database reads of one checkout request, with the replica's guard index as their fallback.

use std::{sync::Arc, time::Duration};

use rctp_policy::row::Deal;
use rctp_wire::{
    checkout::Basket,
    decision::{Reason, Refusal},
    id::{DealId, ListingId},
};
use tokio::time::timeout;

use super::route::Route;
use crate::Gateway;

/// The most lines of a plain checkout that are looked up.
const MAX_LINES: usize = 1000;
/// How long a plain checkout waits for the database. It times out at most once per request.
const READ_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct GuardLookup<'a> {
    gateway: &'a Gateway,
    has_failed: bool,
    /// Whether only the index said that the route's session has no deal.
    is_session_unverified: bool,
}

impl<'a> GuardLookup<'a> {
    pub(super) fn new(gateway: &'a Gateway) -> Self {
        Self { gateway, has_failed: false, is_session_unverified: false }
    }

    pub(super) fn is_database_down(&self) -> bool {
        self.has_failed || self.gateway.engine.guard_index.is_database_down()
    }

    /// The deal that the route's session is bound to.
    pub(super) async fn find_deal(&mut self, route: &Route) -> Result<Option<Arc<Deal>>, Refusal> {
        let Some(session) = route.session.as_deref() else { return Ok(None) };
        let gateway = self.gateway;
        // Some frameworks route `{id}.json` to the session `{id}`.
        for id in [session].into_iter().chain(session.rsplit_once('.').map(|(stem, _)| stem)) {
            let is_guarded = || route.token.is_some() || gateway.engine.guard_index.may_contain_session(id);
            if let Some(deal) = self.run_query(is_guarded, gateway.deal_of_session(id)).await? {
                return Ok(Some(deal));
            }
        }
        self.is_session_unverified = self.is_database_down();
        Ok(None)
    }

    /// The first of the checkout's items that has a live or sold listing, as the subject of a refusal.
    pub(super) async fn find_listed_item(&mut self, checkout: &Basket) -> Result<Option<DealId>, Refusal> {
        match checkout.item_ids().count() {
            0 => return Ok(None),
            1..=MAX_LINES => {}
            _ => {
                return Err(Reason::RequestTooLarge
                    .because(format!("A checkout may have at most {MAX_LINES} lines.")));
            }
        }
        let engine = &self.gateway.engine;
        // A listing's own id is recognized by its format, so the index holds only adopted items.
        let is_guarded = || {
            checkout
                .item_ids()
                .any(|id| id.parse::<ListingId>().is_ok() || engine.guard_index.may_contain_item(id))
        };
        let query = async {
            let listings =
                engine.read([], |tx| tx.each(checkout.item_ids(), |tx, id| tx.listing_of_item(id))).await?;
            Ok(listings
                .into_iter()
                .flatten()
                .next()
                .map(|listing| DealId { listing: listing.id, ..DealId::default() }))
        };
        match self.run_query(is_guarded, query).await? {
            // The session may be this listing's own, bound by another replica since the index was read.
            Some(_) if self.is_session_unverified => Err(create_outage_error()),
            listed => Ok(listed),
        }
    }

    /// Runs `query`. Without the database, the result is 503 if `is_guarded`, and otherwise `None`.
    async fn run_query<T>(
        &mut self,
        is_guarded: impl Fn() -> bool,
        query: impl Future<Output = Result<Option<T>, Refusal>>,
    ) -> Result<Option<T>, Refusal> {
        match (is_guarded(), self.is_database_down()) {
            (true, false) => return query.await,
            (false, true) => return Ok(None),
            _ => {}
        }
        match timeout(READ_TIMEOUT, query).await {
            Ok(Ok(found)) => return Ok(found),
            Ok(Err(error)) if error.reason != Reason::Unavailable => return Err(error),
            _ => self.has_failed = true,
        }
        if is_guarded() { Err(create_outage_error()) } else { Ok(None) }
    }
}

pub(super) fn create_outage_error() -> Refusal {
    Reason::Unavailable
        .because("The gateway's database is unavailable, and this checkout may involve a listed item, a deal or an open mandate. Retry the same request.")
        .retry_after(1)
}
