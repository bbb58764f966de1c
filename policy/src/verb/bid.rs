//! `bid.commit` and `bid.reveal`. Only those that succeed enter the request's record, which rivals will
//! read. A refusal or an ask goes into the listing's, so that it tells them nothing of a floor.

use rctp_wire::{
    bidding::{self, RequestStatus, commitment},
    decision::Reason,
    event::Sha256,
    id::{ListingId, RequestId, Ulid},
    record::Content,
};

use super::{Judge, Needs, check_purchase, is_on_sale};
use crate::{
    Reply, Viewer,
    call::Reveal,
    row::{Bid, Grant, Listing, Quote, QuoteRequest, Seat},
    tx::{Chain, Ruled, Tx, not_found, refuse},
};

const MAX_BIDS: u16 = 1000;

impl Tx<'_> {
    pub(crate) fn commit(
        &mut self,
        id: RequestId,
        listing: ListingId,
        commitment: Sha256,
        grant: &Grant,
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let (request, seller) = (self.request(id)?, grant.seller);
        if !request.is_open_to(Some(seller)) {
            return Err(not_found());
        }
        let on = self.own_listing(listing, seller)?;
        is_on_sale(&on)?;
        request.is_in(RequestStatus::Bidding, self.now)?;
        self.check_fit(&request, &on)?;
        if let Some(seat) = self.find::<Seat>((id, seller))? {
            return refuse(Reason::OfferNotOpen, format!("This seller has bid already, as {}.", seat.bid));
        }
        if request.bids >= MAX_BIDS {
            return refuse(
                Reason::OfferNotOpen,
                format!("This request has all the {MAX_BIDS} bids that it can take."),
            );
        }

        let (bid, steps) = (id.bid(request.bids + 1), vec![request.head.len]);
        self.edit(id, |request: &mut QuoteRequest| request.bids = bid.number)?;
        self.put(Seat { bid, seller });
        self.put(Bid { id: bid, seller, grant: grant.id, listing, commitment, fresh, quote: None, steps });
        self.chain = Some(Chain::Request(id));
        self.note = Content {
            bid_id: Some(bid),
            seller_id: Some(seller),
            listing_id: Some(listing),
            commitment: Some(commitment),
            ..Content::default()
        };
        Ok(Reply::Created(self.show_bid(bid, &Viewer::of(grant))?.into()))
    }

    /// The floor comes last, so a reveal that is early or does not match leaves its price nowhere.
    pub(super) fn check_reveal(&mut self, reveal: &Reveal, judge: Judge) -> Ruled<Needs> {
        let (listing, bid) = (self.get::<Listing>(reveal.listing)?, self.get::<Bid>(reveal.bid)?);
        if bid.seller != listing.seller {
            return Err(not_found());
        }
        let request = self.request(bid.id.request)?;
        request.is_in(RequestStatus::Revealing, self.now)?;
        if bid.quote.is_some() {
            return refuse(Reason::OfferNotOpen, "This bid is revealed already.");
        }
        let opened = commitment(request.id, bid.seller, listing.id, reveal.price, &reveal.salt);
        if opened != bid.commitment || listing.id != bid.listing {
            let content = "This does not match the commitment, which is the SHA-256 of \
                           `bid/1 {request id} {seller id} {listing id} {amount} {currency} {salt}`.";
            return refuse(Reason::InvalidDealTerms, content);
        }
        let highest = request.terms.max_price;
        if reveal.price.currency != highest.currency || reveal.price.amount > highest.amount {
            return refuse(
                Reason::InvalidDealTerms,
                format!("The buyer pays at most {highest}, so this is no bid."),
            );
        }
        self.check_fit(&request, &listing)?;
        let by_floor = self.check_floor(listing.id, reveal.price.amount, judge)?;
        let lapsed = self.standing(listing.id, request.buyer.operator)?.lapsed;
        Ok(by_floor.max(if lapsed { Needs::Seller } else { Needs::Nothing }))
    }

    pub(super) fn reveal(&mut self, Reveal { bid, listing, price, salt }: &Reveal) -> Ruled<()> {
        let quote = Quote { price: *price, epoch: self.get::<Listing>(*listing)?.epoch };
        let request = self.edit(bid.request, |request: &mut QuoteRequest| request.quotes += 1)?;
        self.edit(*bid, |bid: &mut Bid| {
            bid.quote = Some(quote);
            bid.steps.push(request.head.len);
        })?;
        self.chain = Some(Chain::Request(request.id));
        (self.note.bid_id, self.note.salt) = (Some(*bid), Some(salt.clone()));
        self.note.deal_terms = Some(request.terms.at(*price));
        Ok(())
    }

    /// The request, if the viewer's seller could bid on it with this listing.
    pub fn show_request_for(
        &mut self,
        id: RequestId,
        listing: ListingId,
        viewer: &Viewer,
    ) -> Ruled<bidding::QuoteRequest> {
        let (request, listing) =
            (self.get::<QuoteRequest>(id)?, self.own_listing(listing, viewer.seller.unwrap_or_default())?);
        self.check_fit(&request, &listing).and_then(|()| self.show_request(id, viewer))
    }

    /// Whether the listing is what the buyer asked for, and the buyer whom the listing asks for.
    fn check_fit(&mut self, request: &QuoteRequest, listing: &Listing) -> Ruled<()> {
        listing.check_is_not_a_child()?;
        let terms = &request.terms;
        let has = self.term_set(&listing.term_set)?.comparable_facts(&listing.facts);
        let lacks = request.facts.iter().find(|(name, value)| has.get(*name) != Some(value));
        let unfit = match lacks {
            _ if listing.term_set != terms.term_set => {
                format!("The request is for a listing of {}.", terms.term_set)
            }
            _ if !listing.is_open_to(&request.buyer.profile) => {
                "This listing is only for other buyers.".to_owned()
            }
            Some((name, _)) => format!("This listing's {name} is not what the request's facts ask for."),
            None => {
                check_purchase(listing, &terms.at(terms.max_price), terms.release_after_hours)?;
                let requirements =
                    self.check_buyer_requirements(listing, request.buyer.bidder, &request.proven, &[]);
                return match crate::view::optional(requirements)? {
                    Some(()) => Ok(()),
                    None => refuse(
                        Reason::BuyerRequirementsUnmet,
                        "The buyer has not shown what this listing requires.",
                    ),
                };
            }
        };
        refuse(Reason::InvalidDealTerms, unfit)
    }
}
