//! A request's windows, which bid wins, and who may see what of it.
//!
//! Unlike other deadlines, these are applied by writes alone. A read that applied one would show a
//! winner, and prices, that a replica with a slower clock could still change.

use std::sync::Arc;

use rctp_wire::{
    action::Action,
    bidding::{self, BidStatus, RequestFormat, RequestStatus},
    decision::{Reason, Refusal},
    id::{BidId, DealId, RequestId, SellerId},
    posted::{Order, PostedFormat},
    record::{Content, EntryType, Head},
    time::Timestamp,
};

use crate::{
    Viewer,
    row::{Bid, Listing, Quote, QuoteRequest, Seat},
    tx::{Chain, Ruled, Tx, not_found, refuse},
    verb::{Agreement, check_purchase, takes_offers},
    view::optional,
};

impl QuoteRequest {
    pub(crate) fn is_open_to(&self, seller: Option<SellerId>) -> bool {
        self.invited.is_empty() || seller.is_some_and(|seller| self.invited.contains(&seller))
    }

    /// A call that is early says when to come back.
    pub(crate) fn is_in(&self, wanted: RequestStatus, now: Timestamp) -> Result<(), Refusal> {
        if self.status == wanted {
            return Ok(());
        }
        let refusal = Reason::OfferNotOpen.because(format!(
            "This call is for a request that is {wanted}, and this one is {}.",
            self.status
        ));
        let opens =
            if wanted == RequestStatus::Revealing { self.terms.commit_by } else { self.terms.reveal_by };
        Err(if self.status < wanted { refusal.retry_after(opens - now) } else { refusal })
    }

    pub(crate) fn noun(&self, is_buyer: bool) -> bidding::QuoteRequest {
        bidding::QuoteRequest {
            id: self.id,
            record_id: self.id.record(),
            facts: self.facts.clone(),
            terms: self.terms.clone(),
            invited_only: !self.invited.is_empty(),
            status: self.status,
            bids: self.bids,
            winner: self.winner.map(|(bid, _)| bid),
            deal_id: self.winner.map(|(_, deal)| deal).filter(|_| is_buyer),
        }
    }
}

impl Tx<'_> {
    /// The request as it stands now, for a write.
    pub(crate) fn request(&mut self, id: RequestId) -> Ruled<Arc<QuoteRequest>> {
        loop {
            let request = self.get::<QuoteRequest>(id)?;
            let Some(due) = request.due_at().filter(|due| *due <= self.now) else { return Ok(request) };
            let content = match request.status {
                RequestStatus::Bidding => {
                    self.move_on(id, request.bids, RequestStatus::Revealing)?;
                    Content { bids: Some(request.bids), ..self.overdue("bidding_closed", due) }
                }
                RequestStatus::Revealing => {
                    let (bid_id, passed_over) = self.close_reveals(&request)?;
                    Content {
                        bids: Some(request.quotes),
                        bid_id,
                        passed_over,
                        ..self.overdue("reveals_closed", due)
                    }
                }
                _ => {
                    self.end_unawarded(&request, RequestStatus::NoBids)?;
                    self.overdue("award_overdue", due)
                }
            };
            self.record(Chain::Request(id), EntryType::Deadline, content)?;
        }
    }

    fn move_on(&mut self, id: RequestId, bids: u16, next: RequestStatus) -> Ruled<()> {
        let status = if bids > 0 { next } else { RequestStatus::NoBids };
        self.edit(id, |request: &mut QuoteRequest| request.status = status).map(drop)
    }

    /// Gives a sealed bid's winner, and the bids that gave way to it.
    fn close_reveals(&mut self, request: &QuoteRequest) -> Ruled<(Option<BidId>, Option<Vec<u16>>)> {
        if request.terms.format == RequestFormat::Rfq {
            return self.move_on(request.id, request.quotes, RequestStatus::Awarding).map(|()| (None, None));
        }
        let (best, passed_over) = self.best_quote(request)?;
        match &best {
            Some(bid) => drop(self.make_winner(request, bid)?),
            None => self.move_on(request.id, 0, RequestStatus::NoBids)?,
        }
        Ok((best.map(|bid| bid.id), Some(passed_over).filter(|gone| !gone.is_empty())))
    }

    /// Ends it as `blameless`, unless there is a quote that the buyer could have had.
    pub(crate) fn end_unawarded(&mut self, request: &QuoteRequest, blameless: RequestStatus) -> Ruled<()> {
        let best = self.best_quote(request)?.0.map(|bid| self.get::<Listing>(bid.listing)).transpose()?;
        let passed_up = best.map(|listing| self.parties(&listing, &request.buyer));
        let status = if passed_up.is_some() { RequestStatus::NotAwarded } else { blameless };
        self.edit(request.id, |request: &mut QuoteRequest| {
            (request.status, request.passed_up) = (status, passed_up)
        })
        .map(drop)
    }

    pub(crate) fn all_bids(&mut self, request: &QuoteRequest) -> Ruled<Vec<Arc<Bid>>> {
        self.each(1..=request.bids, |tx, number| tx.get(request.id.bid(number)))
    }

    /// The lowest that still stands, and the numbers of those before it.
    fn best_quote(&mut self, request: &QuoteRequest) -> Ruled<(Option<Arc<Bid>>, Vec<u16>)> {
        let mut quotes = self.all_bids(request)?;
        quotes.retain(|bid| bid.quote.is_some());
        quotes.sort_by_key(|bid| (bid.quote.map(|quote| quote.price.amount), bid.id));
        // To look at a listing is to lock it. So the best is tried alone, and then ever more at once.
        let (mut best, mut tried) = (None, 0);
        while best.is_none() && tried < quotes.len() {
            let some = quotes.iter().enumerate().skip(tried).take(1 + tried * 15);
            best = self
                .each(some, |tx, (place, bid)| tx.check_quote(request, bid).map(|_| place))?
                .first()
                .copied();
            tried += 1 + tried * 15;
        }
        let passed_over = quotes.iter().take(best.unwrap_or(usize::MAX)).map(|bid| bid.id.number).collect();
        Ok((best.and_then(|place| quotes.get(place)).cloned(), passed_over))
    }

    /// A quote stands while its listing is open on the same terms, and its agent may still bid.
    pub(crate) fn check_quote(&mut self, request: &QuoteRequest, bid: &Bid) -> Ruled<Quote> {
        let gone = |content| Err(Reason::OfferNotOpen.because(content).into());
        let Some(quote) = bid.quote else { return gone("This bid was not revealed. Award another.") };
        self.registry.operator(&request.buyer.profile, &request.buyer_domain)?;
        let (listing, grant) = (self.listing(bid.listing), optional(self.live_grant(bid.grant)));
        let (listing, grant) = (listing?, grant?);
        takes_offers(&listing)?;
        if listing.epoch != quote.epoch
            || !grant.is_some_and(|grant| grant.tiers.contains_key(&Action::BidReveal))
        {
            return gone("The seller has since changed their terms, or stopped their agent. Award another.");
        }
        Ok(quote)
    }

    pub(crate) fn make_winner(&mut self, request: &QuoteRequest, bid: &Bid) -> Ruled<DealId> {
        let terms = request.terms.at(bid.quote.ok_or_else(not_found)?.price);
        let mut listing = self.get::<Listing>(bid.listing)?;
        let release_after_hours = check_purchase(&listing, &terms, request.terms.release_after_hours)?;
        if listing.format() == Some(PostedFormat::Menu) {
            let order = Order {
                menu_id: listing.id,
                sku: None,
                quantity: 1,
                brief_sha256: request.terms.brief_sha256,
            };
            listing = self.put(listing.child(bid.fresh, order, terms.price, &request.buyer.profile));
        }
        let (deal, buyer) = (DealId::new(listing.id, bid.fresh), request.buyer.clone());
        let content = self.strike(Agreement {
            deal,
            head: Head::default(),
            buyer,
            terms,
            release_after_hours,
            bid: Some(bid.id),
        })?;
        self.record(Chain::Deal(deal), EntryType::Award, content)?;
        self.edit(request.id, |request: &mut QuoteRequest| {
            (request.status, request.winner) = (RequestStatus::Awarded, Some((bid.id, deal)))
        })?;
        Ok(deal)
    }

    /// Whether a read should have it ticked first.
    pub fn is_overdue(&mut self, id: RequestId) -> Ruled<bool> {
        Ok(self
            .find::<QuoteRequest>(id)?
            .and_then(|request| request.due_at())
            .is_some_and(|due| due <= self.now))
    }

    pub fn show_request(&mut self, id: RequestId, viewer: &Viewer) -> Ruled<bidding::QuoteRequest> {
        let request = self.get::<QuoteRequest>(id)?;
        let is_buyer = viewer.is(&request.buyer.profile) && viewer.seller.is_none();
        if is_buyer || request.is_open_to(viewer.seller) {
            Ok(request.noun(is_buyer))
        } else {
            Err(not_found())
        }
    }

    /// With a token, that seller's own. For the buyer all of them, once they are no longer sealed.
    pub fn bids_for(&mut self, id: RequestId, viewer: &Viewer) -> Ruled<Vec<BidId>> {
        self.show_request(id, viewer)?;
        let request = self.get::<QuoteRequest>(id)?;
        Ok(match viewer.seller {
            Some(seller) => self.find::<Seat>((id, seller))?.iter().map(|seat| seat.bid).collect(),
            None if self.sees_all(&request, viewer) => {
                (1..=request.bids).map(|number| id.bid(number)).collect()
            }
            None => Vec::new(),
        })
    }

    pub fn show_bid(&mut self, id: BidId, viewer: &Viewer) -> Ruled<bidding::Bid> {
        let (request, bid) = (self.get::<QuoteRequest>(id.request)?, self.get::<Bid>(id)?);
        if !viewer.seller.map_or_else(|| self.sees_all(&request, viewer), |seller| seller == bid.seller) {
            return Err(not_found());
        }
        let deal_id = request.winner.filter(|(winner, _)| *winner == id).map(|(_, deal)| deal);
        let status = match (bid.quote, request.status) {
            _ if deal_id.is_some() => BidStatus::Won,
            (None, RequestStatus::Bidding | RequestStatus::Revealing) => BidStatus::Committed,
            (None, _) => BidStatus::Unrevealed,
            (Some(_), RequestStatus::Revealing | RequestStatus::Awarding) => BidStatus::Revealed,
            (Some(_), _) => BidStatus::Lost,
        };
        Ok(bidding::Bid {
            id,
            request_id: id.request,
            listing_id: bid.listing,
            seller_id: bid.seller,
            commitment: bid.commitment,
            status,
            price: bid.quote.map(|quote| quote.price),
            deal_id,
        })
    }

    fn sees_all(&self, request: &QuoteRequest, viewer: &Viewer) -> bool {
        viewer.is(&request.buyer.profile) && !request.is_sealed(self.now)
    }

    /// Its record has every price. It is for its buyer and its bidders, or with no viewer the marketplace.
    pub fn check_requests_record(&mut self, request: &QuoteRequest, viewer: Option<&Viewer>) -> Ruled<()> {
        if let Some(viewer) = viewer.filter(|viewer| !viewer.is(&request.buyer.profile)) {
            self.get::<Seat>((request.id, viewer.seller.ok_or_else(not_found)?))?;
        }
        if request.is_sealed(self.now) {
            return refuse(
                Reason::OfferNotOpen,
                format!("A request's record is sealed until {}.", request.terms.reveal_by),
            );
        }
        Ok(())
    }
}
