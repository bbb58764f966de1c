//! Reading requests and their bids.

use axum::response::Response;
use rctp_policy::{
    call::Op,
    row::{Bid, QuoteRequest},
    state::Stored,
};
use rctp_wire::{
    decision::Refusal,
    id::{ListingId, RequestId},
};
use serde_json::json;

use super::{Query, reads::ok};
use crate::{Gateway, identity::Caller};

impl Gateway {
    /// A window that has passed is closed in the database before anything is shown of it.
    pub(crate) async fn bring_up_to_date(&self, id: RequestId) -> Result<(), Refusal> {
        let key = QuoteRequest::key(id);
        if self.engine.read([key], |tx| tx.is_overdue(id)).await? {
            self.engine.apply(Op::Tick(key), None).await?;
        }
        Ok(())
    }

    pub(super) async fn requests(&self, caller: &Caller, query: &Query) -> Result<Response, Refusal> {
        let listing = query.listing_id.as_ref().map(|id| id.parse::<ListingId>().unwrap_or_default());
        let mut ids = self.store.requests(query.page()?).await?;
        let (pagination, now) = (query.cut(&mut ids, |id| id.0), self.clock.now());
        let keys: Vec<_> = ids.iter().copied().map(QuoteRequest::key).collect();
        let requests = self.look(caller, keys, |tx, me| {
            listing.map(|listing| tx.own_listing(listing, me.seller.unwrap_or_default())).transpose()?;
            tx.each(&ids, |tx, id| match listing {
                Some(listing) => tx.show_request_for(*id, listing, me),
                None => tx.show_request(*id, me),
            })
        });
        let mut requests = requests.await?;
        requests.retain(|request| now < request.terms.commit_by);
        ok(&json!({"requests": requests, "pagination": pagination}))
    }

    pub(super) async fn bids(
        &self,
        caller: &Caller,
        id: RequestId,
        query: &Query,
    ) -> Result<Response, Refusal> {
        self.bring_up_to_date(id).await?;
        let (key, after) = (QuoteRequest::key(id), query.cursor::<u16>()?.unwrap_or(0));
        let mut ids = self.look(caller, [key], |tx, me| tx.bids_for(id, me)).await?;
        ids.retain(|bid| bid.number > after);
        let pagination = query.cut(&mut ids, |bid| bid.number);
        let keys: Vec<_> = ids.iter().copied().map(Bid::key).chain([key]).collect();
        let bids = self.look(caller, keys, |tx, me| tx.each(&ids, |tx, id| tx.show_bid(*id, me))).await?;
        ok(&json!({"bids": bids, "pagination": pagination}))
    }
}
