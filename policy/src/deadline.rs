//! Deadlines. Every read of a row applies the ones that have passed, so they hold to the second
//! whether or not a background job has run. A tick only makes sure that someone reads.

use std::sync::Arc;

use rctp_wire::{
    id::{ApprovalId, DealId, ListingId, OfferId, RequestId, Ulid},
    noun::{ApprovalStatus, ListingStatus, Nouns, OfferStatus, Side},
    record::{Content, EntryType},
    time::Timestamp,
};

use crate::{
    Job, Reply,
    call::SellerVerb,
    deal::Input,
    row::{Approval, Deal, Listing, Offer},
    state::{Key, Kind, Row, Stored},
    tx::{Chain, Ruled, Tx, outcome},
};

impl Tx<'_> {
    /// The listing as it stands now.
    pub fn listing(&mut self, id: ListingId) -> Ruled<Arc<Listing>> {
        if let Some(deal) = self.get::<Listing>(id)?.deal {
            self.deal(deal)?;
        }
        let listing = self.get::<Listing>(id)?;
        let Some(due) = listing.index().due_at.filter(|due| *due <= self.now) else { return Ok(listing) };
        self.edit(id, |listing: &mut Listing| listing.status = ListingStatus::Closed)?;
        self.jobs.push(Job::Wake(id));
        self.record(Chain::Listing(id), EntryType::Deadline, self.overdue("listing_closed", due))?;
        self.get(id)
    }

    /// The deal as it stands now.
    pub fn deal(&mut self, id: DealId) -> Ruled<Arc<Deal>> {
        loop {
            let deal = self.get::<Deal>(id)?;
            let Some((due, deadline)) = deal.get_next_deadline().filter(|(due, _)| *due <= self.now) else {
                return Ok(deal);
            };
            self.change_deal(id, due, Input::Deadline(deadline))?;
            self.record(Chain::Deal(id), EntryType::Deadline, self.overdue(deadline.into(), due))?;
        }
    }

    /// The offer as it stands now.
    pub fn offer(&mut self, id: OfferId) -> Ruled<Arc<Offer>> {
        let listing = self.listing(id.listing)?;
        for ask in &self.get::<Offer>(id)?.asks {
            self.settle_ask(*ask, &listing)?;
        }
        let offer = self.get::<Offer>(id)?;
        let (status, content) = if !offer.status.is_live() {
            return Ok(offer);
        } else if offer.expires_at <= self.now {
            (OfferStatus::Expired, self.overdue("offer_expired", offer.expires_at))
        } else if listing.status == ListingStatus::Sold {
            (OfferStatus::Declined, outcome("listing_sold"))
        } else if listing.status == ListingStatus::Closed {
            (OfferStatus::Expired, outcome("listing_closed"))
        } else if offer.side == Side::Seller && offer.epoch != listing.epoch {
            (OfferStatus::Superseded, outcome("terms_changed"))
        } else {
            return Ok(offer);
        };
        let chain = self.chain_of(&offer)?;
        self.record(chain, EntryType::Deadline, Content { offer_id: Some(id), ..content })?;
        self.end_offer(id, status)
    }

    /// The approval as it stands now.
    pub fn approval(&mut self, id: ApprovalId) -> Ruled<Arc<Approval>> {
        let approval = self.get::<Approval>(id)?;
        if approval.status == ApprovalStatus::Pending {
            let listing = self.listing(id.listing)?;
            match approval.verb.offer() {
                Some(offer) => drop(self.offer(offer)?),
                None => self.settle_ask(id, &listing)?,
            }
        }
        self.get(id)
    }

    fn settle_ask(&mut self, id: ApprovalId, listing: &Listing) -> Ruled<()> {
        let approval = self.get::<Approval>(id)?;
        if approval.status != ApprovalStatus::Pending {
            Ok(())
        } else if approval.expires_at <= self.now {
            let content = self.overdue("ask_expired", approval.expires_at);
            self.turn_down(&approval, ApprovalStatus::Expired, EntryType::Deadline, content)
        } else if approval.guard.is_some_and(|epoch| epoch != listing.epoch) {
            self.drop_ask(&approval, ApprovalStatus::Refused, EntryType::Deadline, outcome("terms_changed"))?;
            let SellerVerb::Accept(offer) = approval.verb else { return Ok(()) };
            // An offer that the seller's agent could see was open, and open offers stay.
            self.edit(offer, |offer: &mut Offer| {
                offer.status = if offer.hidden { OfferStatus::Refused } else { OfferStatus::Open };
            })
            .map(drop)
        } else if approval.guard.is_some() && approval.verb.offer().is_none() && listing.is_over() {
            // An ask about an offer ends with that offer.
            self.drop_ask(&approval, ApprovalStatus::Refused, EntryType::Deadline, outcome("listing_closed"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn tick(&mut self, key: Key) -> Ruled<Reply> {
        let own = Ulid::from(key.id);
        match key.kind {
            Kind::Listing => self.listing(key.listing).map(|row| self.touch(&*row)),
            Kind::Offer => self.offer(OfferId::new(key.listing, own)).map(|row| self.touch(&*row)),
            Kind::Approval => self.approval(ApprovalId::new(key.listing, own)).map(|row| self.touch(&*row)),
            Kind::Deal => self.deal(DealId::new(key.listing, own)).map(|row| self.touch(&*row)),
            Kind::QuoteRequest => self.request(RequestId(key.listing.0)).map(|row| self.touch(&*row)),
            _ => Ok(()),
        }?;
        Ok(Reply::Done(Nouns::default()))
    }

    /// A row that was woken early is written again, so that the store has its true deadline.
    fn touch<R: Stored>(&mut self, row: &R) {
        self.put(row.clone());
    }

    pub(crate) fn overdue(&self, what: &str, due: Timestamp) -> Content {
        Content { due_at: Some(due), ..outcome(what) }
    }
}
