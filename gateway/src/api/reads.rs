//! Reads. They take no lock and leave no entry, and still see every deadline that has passed.

use axum::response::Response;
use http::StatusCode;
use rctp_policy::{
    Ruled, Tx, Viewer,
    row::{Approval, Deal, Grant, Listing, Menu, Offer, QuoteRequest},
    state::{Key, Stored},
};
use rctp_wire::{
    decision::{Reason, Refusal},
    id::{DealId, ListingId, OfferId, QuestionId},
    noun::{ListingStatus, Nouns, Pagination},
    profile::ProfileUrl,
    route::Read,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use super::{Ids, Query, parse_query, query::bad_cursor};
use crate::{Gateway, door::json_answer, engine::envelope, identity::Caller, store::unavailable};

const MAX_WORDS: usize = 8;

#[derive(Serialize, JsonSchema)]
pub(crate) struct FeedPage {
    #[schemars(with = "Vec<rctp_wire::noun::Change>")]
    events: Vec<Box<RawValue>>,
    pagination: Pagination,
}

impl Gateway {
    pub(super) async fn read(
        &self,
        caller: &Caller,
        read: Read,
        ids: &Ids,
        query: &str,
    ) -> Result<Response, Refusal> {
        let (raw_query, query) = (query.as_bytes(), parse_query::<Query>(query.as_bytes())?);
        match read {
            Read::Listing => {
                self.one(caller, Listing::key(ids.get(0)), |tx, me| tx.show_listing(ids.get(0), me)).await
            }
            Read::Offer => {
                self.one(caller, Offer::key(ids.get(0)), |tx, me| tx.show_offer(ids.get(0), me)).await
            }
            Read::Deal => self.deal(caller, ids.get(0)).await,
            Read::Approval => {
                self.one(caller, Approval::key(ids.get(0)), |tx, me| tx.show_approval(ids.get(0), me)).await
            }
            Read::Listings => self.listings(caller, &query).await,
            Read::Questions => self.questions(caller, ids.get(0), &query).await,
            Read::Offers => self.offers(caller, &query).await,
            Read::Delivery => {
                let deal = self
                    .look(caller, [Deal::key(ids.get(0))], |tx, me| tx.deal_with_content(ids.get(0), me))
                    .await?;
                ok(&self.delivery(&deal, ids.get(1)).await?)
            }
            Read::Requests => self.requests(caller, &query).await,
            Read::Request => {
                self.bring_up_to_date(ids.get(0)).await?;
                self.one(caller, QuoteRequest::key(ids.get(0)), |tx, me| tx.show_request(ids.get(0), me))
                    .await
            }
            Read::Bids => self.bids(caller, ids.get(0), &query).await,
            Read::Record => ok(&self.record(caller, ids.get(0), parse_query(raw_query)?).await?),
            Read::Events => self.events(caller, &query).await,
            Read::Credential => {
                ok(&self.issue_credential(caller, query.buyer_ref.as_ref().map(|text| &*text.0)).await?)
            }
        }
    }

    /// Checks the caller's grant, if it sent a token, and then looks.
    pub(super) async fn look<T>(
        &self,
        caller: &Caller,
        likely: impl IntoIterator<Item = Key>,
        look: impl Fn(&mut Tx<'_>, &Viewer) -> Ruled<T>,
    ) -> Result<T, Refusal> {
        let agent = caller.agent();
        let likely: Vec<_> = likely.into_iter().chain(agent.grant_id().map(Grant::key)).collect();
        self.engine.read(likely, |tx| tx.viewer(agent).and_then(|viewer| look(tx, &viewer))).await
    }

    async fn one<T: Into<Nouns>>(
        &self,
        caller: &Caller,
        key: Key,
        show: impl Fn(&mut Tx<'_>, &Viewer) -> Ruled<T>,
    ) -> Result<Response, Refusal> {
        self.shown(caller, self.look(caller, [key, key.root()], show).await?.into())
    }

    fn shown(&self, caller: &Caller, nouns: Nouns) -> Result<Response, Refusal> {
        ok(&self.engine.complete(nouns, Some(caller.agent().key)).map_err(|_| unavailable())?)
    }

    async fn deal(&self, caller: &Caller, id: DealId) -> Result<Response, Refusal> {
        let key = Deal::key(id);
        let mut deal =
            self.look(caller, [key, key.root()], |tx, me| tx.show_deal_and_passport(id, me)).await?;
        if let Some(pages) = deal.passport.take() {
            caller.give_up_turn();
            deal.passport = Some(self.standing_pages(pages).await);
        }
        self.shown(caller, deal.into())
    }

    async fn listings(&self, caller: &Caller, query: &Query) -> Result<Response, Refusal> {
        let search = query.q.as_deref().filter(|text| !text.trim().is_empty());
        let seller = match (&caller.agent().token, search) {
            (Some(_), None) => self.look(caller, [], |_, me| Ok(me.seller)).await?,
            _ => None,
        };
        let mut ids = match search.map(Menu::words) {
            Some(words) if (1..=MAX_WORDS).contains(&words.len()) => {
                self.store.menus(&words, query.page()?).await?
            }
            Some(_) => {
                return Err(
                    Reason::InvalidRequest.because(format!("q must have from 1 to {MAX_WORDS} words."))
                );
            }
            None => self.store.listings(seller, query.page()?).await?,
        };
        let pagination = query.cut(&mut ids, |id| id.0);
        let keys: Vec<_> = ids.iter().copied().map(Listing::key).collect();
        let mut listings =
            self.look(caller, keys, |tx, me| tx.each(&ids, |tx, id| tx.show_listing(*id, me))).await?;
        listings.retain(|listing| seller.is_some() || listing.status == ListingStatus::Open);
        ok(&json!({"listings": listings, "pagination": pagination}))
    }

    async fn questions(
        &self,
        caller: &Caller,
        listing: ListingId,
        query: &Query,
    ) -> Result<Response, Refusal> {
        let asker = self.buyer_unless_seller(caller, listing).await?;
        let mut ids = self.store.questions(listing, asker, query.page()?).await?;
        let pagination = query.cut(&mut ids, |id: &QuestionId| id.own);
        let questions = self.look(caller, [Listing::key(listing)], |tx, me| {
            tx.each(&ids, |tx, id| tx.show_question(*id, me))
        });
        ok(&json!({"questions": questions.await?, "pagination": pagination}))
    }

    async fn offers(&self, caller: &Caller, query: &Query) -> Result<Response, Refusal> {
        let listing =
            query.listing_id.as_ref().ok_or_else(|| Reason::InvalidRequest.because("Add ?listing_id=."))?;
        let listing = listing.parse().unwrap_or_default();
        let buyer = self.buyer_unless_seller(caller, listing).await?;
        let mut ids = self.store.offers(listing, buyer, query.page()?).await?;
        let pagination = query.cut(&mut ids, |id: &OfferId| id.own);
        let keys: Vec<_> = ids.iter().copied().map(Offer::key).chain([Listing::key(listing)]).collect();
        let offers = self.look(caller, keys, |tx, me| tx.each(&ids, |tx, id| tx.show_offer(*id, me))).await?;
        ok(&json!({"offers": offers, "pagination": pagination}))
    }

    /// The profile whose rows to list, or `None` for all that the listing's seller sees.
    async fn buyer_unless_seller<'a>(
        &self,
        caller: &'a Caller,
        id: ListingId,
    ) -> Result<Option<&'a ProfileUrl>, Refusal> {
        let sells = self
            .look(caller, [Listing::key(id)], |tx, me| Ok(me.seller == Some(tx.listing_for(id, me)?.seller)));
        Ok((!sells.await?).then_some(&caller.agent().profile))
    }

    async fn events(&self, caller: &Caller, query: &Query) -> Result<Response, Refusal> {
        if caller.agent().token.is_some() {
            self.look(caller, [], |_, _| Ok(())).await?;
        }
        ok(&self.feed_page(&caller.agent().profile, query).await?)
    }

    pub(crate) async fn feed_page(&self, profile: &ProfileUrl, query: &Query) -> Result<FeedPage, Refusal> {
        let after = query
            .cursor()?
            .map(|id| self.store.event_number(profile, id).ok_or_else(bad_cursor))
            .transpose()?;
        self.fill_feeds_for_reader().await?;
        let mut events =
            self.store.load_event_page(profile, after.unwrap_or(0), query.size() as i64 + 1).await?.events;
        let has_next_page = events.len() > query.size();
        events.truncate(query.size());
        let cursor = events.last().map(|event| event.id.to_string()).or_else(|| query.cursor.clone());
        let events = events.into_iter().filter_map(|event| RawValue::from_string(event.body).ok()).collect();
        Ok(FeedPage { events, pagination: Pagination { has_next_page, cursor } })
    }
}

pub(super) fn ok(nouns: &impl Serialize) -> Result<Response, Refusal> {
    Ok(json_answer(StatusCode::OK, envelope(nouns).map_err(|_| unavailable())?))
}
