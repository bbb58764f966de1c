//! `offer.create`, `offer.counter`, `offer.accept`, `offer.decline` and `offer.withdraw`.

use std::sync::Arc;

use rctp_wire::{
    action::Action,
    decision::Reason,
    digest::Digest,
    id::{DealId, ListingId, NegotiationId, OfferId, Ulid},
    noun::{ApprovalStatus, DealTerms, OfferStatus, Side},
    record::{Content, EntryType, Head},
    request::Values,
    time::Timestamp,
};

use super::{Agreement, Judge, Needs, no_terms, posted::is_sold_as};
use crate::{
    Reply, Viewer,
    ask::NewAsk,
    budget::Spend,
    call::{Agent, NewOffer, SellerVerb},
    deal::hours_under,
    party::Operator,
    row::{Approval, Bidder, BidderId, Buyer, Listing, Negotiation, Offer, Standing},
    tx::{Chain, Ruled, Tx, not_found, outcome, refuse},
    view::optional,
};

/// A negotiation's live offers.
pub(super) struct Table {
    id: NegotiationId,
    offer: Option<Arc<Offer>>,
    counter: Option<Arc<Offer>>,
}

impl Table {
    /// The counter first, since a new offer replies to that if there is one.
    fn live(&self) -> impl Iterator<Item = OfferId> {
        self.counter.iter().chain(&self.offer).map(|offer| offer.id)
    }

    /// The buyer's next offer here.
    pub(super) fn offer(
        &self,
        id: OfferId,
        listing: &Listing,
        by: Buyer,
        terms: &DealTerms,
        expires_at: Timestamp,
    ) -> Offer {
        Offer {
            id,
            negotiation: self.id,
            buyer: by.profile,
            buyer_key: by.key,
            bidder: by.bidder,
            operator: by.operator,
            side: Side::Buyer,
            terms: terms.clone(),
            release_after_hours: None,
            supersedes: self.live().next(),
            status: OfferStatus::Open,
            expires_at,
            epoch: listing.epoch,
            hidden: false,
            asks: Vec::new(),
        }
    }
}

impl NewOffer {
    pub(super) fn buyer(&self, agent: &Agent, operator: Operator<'_>) -> Buyer {
        Buyer::of(agent, self.bidder, operator)
    }
}

impl Buyer {
    pub(crate) fn of(agent: &Agent, bidder: Digest, operator: Operator<'_>) -> Self {
        Self { profile: agent.profile.clone(), key: agent.key, bidder, operator: Digest::of(operator.name) }
    }
}

impl Tx<'_> {
    /// Stages 3 to 6 for a buyer's offer.
    pub(crate) fn make_offer(
        &mut self,
        agent: &Agent,
        operator: Operator<'_>,
        new: &NewOffer,
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let listing = self.listing_open_to(new.listing, &agent.profile)?; // 3 listing
        let table = self.negotiation((listing.id, new.bidder), new.negotiation, fresh)?;
        let expires_at = self.expiry(new.expires_at)?;
        is_sold_as(&listing, None)?;
        self.check_buyer_requirements(&listing, new.bidder, &new.proven, &new.doubts)?; // 4 buyer requirements
        if new.supersedes.is_some_and(|named| !table.live().any(|live| live == named)) {
            return refuse(Reason::OfferNotOpen, "supersedes names no live offer of yours. Leave it out."); // 5 terms
        }
        let hours = check_purchase(&listing, &new.terms, new.release_after_hours)?;
        self.spend_budget(&listing, new, &table, operator)?;
        let needs = self.check_floor(listing.id, new.terms.price.amount, Judge::ThroughTheGuard)?;

        let offer = table.offer(
            OfferId::new(listing.id, fresh),
            &listing,
            new.buyer(agent, operator),
            &new.terms,
            expires_at,
        );
        let supersedes = new.supersedes.or(offer.supersedes);
        let offer =
            Offer { release_after_hours: hours, supersedes, hidden: needs == Needs::SellerByGuard, ..offer };
        self.lay(offer, &table, (Action::OfferCreate, agent), needs) // 6 no tier: `auto`
    }

    /// Puts a buyer's offer in place of its last, and asks the seller if that is needed.
    pub(super) fn lay(
        &mut self,
        offer: Offer,
        table: &Table,
        (action, agent): (Action, &Agent),
        needs: Needs,
    ) -> Ruled<Reply> {
        self.clear(table)?;
        let (id, buyer) = (self.put_on_table(offer)?, Viewer::buyer(agent.profile.clone()));
        if needs == Needs::Nothing {
            return Ok(Reply::Created(self.show_offer(id, &buyer)?.into()));
        }
        let ask =
            NewAsk { agent, verb: &SellerVerb::Accept(id), prefill: &Values::new(), needs, fresh: id.own };
        let approval = self.ask(action, None, &ask)?;
        self.asked(&approval, &buyer)
    }

    pub(super) fn clear(&mut self, table: &Table) -> Ruled<()> {
        table.live().try_for_each(|live| self.end_offer(live, OfferStatus::Superseded).map(drop))
    }

    pub(crate) fn check_buyer_requirements(
        &mut self,
        listing: &Listing,
        bidder: Digest,
        proven: &[String],
        doubts: &[String],
    ) -> Ruled<()> {
        let mut unmet = Vec::new();
        for requirement in listing.terms.iter().flat_map(|terms| &terms.buyer_requirements) {
            if !self.meets(requirement, bidder, proven)? {
                unmet.push(format!("This listing needs {requirement}: {}.", self.how_to_meet(requirement)));
            }
        }
        if unmet.is_empty() {
            return Ok(());
        }
        let content = [&unmet, doubts].concat().join(" ");
        refuse(Reason::BuyerRequirementsUnmet, content)
    }

    /// The buyer's negotiation, which even a refused offer opens.
    pub(super) fn negotiation(
        &mut self,
        id: BidderId,
        named: Option<NegotiationId>,
        fresh: Ulid,
    ) -> Ruled<Table> {
        let mut bidder = self.bidder(id)?;
        if named.is_some() && named != bidder.negotiation.map(|negotiation| negotiation.id) {
            return Err(not_found());
        }
        let new = Negotiation {
            id: NegotiationId::new(id.0, fresh),
            head: Head::default(),
            offer: None,
            counter: None,
        };
        let negotiation = *bidder.negotiation.get_or_insert(new);
        self.put(bidder);
        self.chain = Some(Chain::Negotiation(id));
        Ok(Table {
            id: negotiation.id,
            offer: self.live(negotiation.offer)?,
            counter: self.live(negotiation.counter)?,
        })
    }

    /// Whether the buyer has a live counter with the terms of `offer`.
    pub(crate) fn has_live_counter_for(&mut self, offer: &NewOffer) -> Ruled<bool> {
        let negotiation =
            self.find::<Bidder>((offer.listing, offer.bidder))?.and_then(|bidder| bidder.negotiation);
        let counter = self.live(negotiation.and_then(|negotiation| negotiation.counter))?;
        Ok(counter.is_some_and(|counter| counter.terms == offer.terms))
    }

    fn live(&mut self, id: Option<OfferId>) -> Ruled<Option<Arc<Offer>>> {
        // An offer that has ended may have been deleted.
        let offer = id.map(|id| optional(self.offer(id))).transpose()?.flatten();
        Ok(offer.filter(|offer| offer.status.is_live()))
    }

    /// The budget is spent before the floor is looked at, whether the offer then passes or not.
    pub(super) fn spend_budget(
        &mut self,
        listing: &Listing,
        new: &NewOffer,
        table: &Table,
        by: Operator<'_>,
    ) -> Ruled<()> {
        if table.counter.as_ref().is_some_and(|counter| counter.terms == new.terms) {
            return Ok(());
        }
        let mut bidder = self.bidder((listing.id, new.bidder))?;
        if new.terms.price.amount < listing.list_price.amount || bidder.used_free_offer {
            return self.spend(Spend::Offer(listing.id, new.bidder), by);
        }
        bidder.used_free_offer = true;
        self.put(bidder);
        Ok(())
    }

    pub(super) fn check_counter(
        &mut self,
        id: OfferId,
        terms: &DealTerms,
        expires_at: Option<Timestamp>,
        judge: Judge,
    ) -> Ruled<Needs> {
        self.expiry(expires_at)?;
        self.answerable(id, judge)?;
        check_deal_terms(&*self.get(id.listing)?, terms)?;
        self.check_floor(id.listing, terms.price.amount, judge)
    }

    pub(super) fn counter(
        &mut self,
        id: OfferId,
        terms: &DealTerms,
        expires_at: Option<Timestamp>,
        fresh: Ulid,
    ) -> Ruled<OfferId> {
        let offer = self.end_offer(id, OfferStatus::Countered)?;
        let counter = Offer {
            id: OfferId::new(id.listing, fresh),
            side: Side::Seller,
            terms: terms.clone(),
            supersedes: Some(id),
            status: OfferStatus::Open,
            expires_at: self.expiry(expires_at)?,
            epoch: self.get::<Listing>(id.listing)?.epoch,
            hidden: false,
            ..Offer::clone(&offer)
        };
        self.put_on_table(counter)
    }

    /// An open offer is judged again, since the terms may have changed under it.
    pub(super) fn check_accept(&mut self, id: OfferId, judge: Judge) -> Ruled<Needs> {
        let offer = self.answerable(id, judge)?;
        check_deal_terms(&*self.get(id.listing)?, &offer.terms)?;
        let by_floor = self.check_floor(id.listing, offer.terms.price.amount, judge)?;
        let lapsed = self.standing(id.listing, offer.operator)?.lapsed;
        Ok(by_floor.max(if lapsed { Needs::Seller } else { Needs::Nothing }))
    }

    pub(super) fn accept(&mut self, id: OfferId) -> Ruled<DealId> {
        self.end_offer(id, OfferStatus::Accepted)?;
        let offer = Offer::clone(&*self.edit(id, |offer: &mut Offer| offer.hidden = false)?);
        let buyer = Buyer {
            profile: offer.buyer,
            key: offer.buyer_key,
            bidder: offer.bidder,
            operator: offer.operator,
        };
        self.conclude_negotiation(id.listing, buyer, offer.terms, offer.release_after_hours)
    }

    /// Turns the buyer's negotiation into a deal, which takes over its record.
    pub(super) fn conclude_negotiation(
        &mut self,
        listing: ListingId,
        buyer: Buyer,
        terms: DealTerms,
        release_after_hours: Option<u16>,
    ) -> Ruled<DealId> {
        let mut bidder = self.bidder((listing, buyer.bidder))?;
        let Negotiation { id, head, .. } = bidder.negotiation.take().ok_or_else(not_found)?;
        self.put(bidder);
        let agreed = Agreement { deal: id.deal(), head, buyer, terms, release_after_hours, bid: None };
        self.note = Content { offer_id: self.note.offer_id, ..self.strike(agreed)? };
        self.chain = Some(Chain::Deal(id.deal()));
        Ok(id.deal())
    }

    /// With a token the caller speaks for the seller, and without one for the buyer.
    pub(crate) fn decline(&mut self, id: OfferId, viewer: &Viewer) -> Ruled<Reply> {
        let offer = match viewer.seller {
            Some(seller) => {
                self.own_listing(id.listing, seller)?;
                Some(self.offer(id)?).filter(|offer| !offer.hidden).ok_or_else(not_found)?
            }
            None => self.offer_for(id, viewer)?,
        };
        let received = if viewer.seller.is_some() { Side::Buyer } else { Side::Seller };
        self.note.side = Some(if received == Side::Buyer { Side::Seller } else { Side::Buyer });
        self.take_off_table(&offer, received, OfferStatus::Declined, viewer)
    }

    pub(crate) fn withdraw(&mut self, id: OfferId, viewer: &Viewer) -> Ruled<Reply> {
        let buyer = Viewer { seller: None, ..viewer.clone() };
        let offer = self.offer_for(id, &buyer)?;
        self.take_off_table(&offer, Side::Buyer, OfferStatus::Withdrawn, &buyer)
    }

    fn take_off_table(
        &mut self,
        offer: &Offer,
        side: Side,
        status: OfferStatus,
        by: &Viewer,
    ) -> Ruled<Reply> {
        self.chain = Some(self.chain_of(offer)?);
        self.note.offer_id = Some(offer.id);
        if offer.side != side {
            let content =
                "Only the side that received an offer declines it, and only a buyer withdraws its own.";
            return refuse(Reason::OfferNotOpen, content);
        }
        if !offer.status.is_live() {
            return not_open(offer);
        }
        self.end_offer(offer.id, status)?;
        // A counter answers one offer, and goes when that offer does.
        let negotiation = self.bidder((offer.id.listing, offer.bidder))?.negotiation;
        if let Some(counter) = self.live(negotiation.and_then(|negotiation| negotiation.counter))? {
            self.end_offer(counter.id, status)?;
        }
        Ok(Reply::Done(self.show_offer(offer.id, by)?.into()))
    }

    /// Moves an offer on, and ends the asks that were about it.
    pub(crate) fn end_offer(&mut self, id: OfferId, status: OfferStatus) -> Ruled<Arc<Offer>> {
        for ask in &self.get::<Offer>(id)?.asks {
            let approval = self.get::<Approval>(*ask)?;
            self.drop_ask(&approval, ApprovalStatus::Refused, EntryType::Deadline, outcome("offer_ended"))?;
        }
        self.edit(id, |offer: &mut Offer| offer.status = status)
    }

    fn put_on_table(&mut self, offer: Offer) -> Ruled<OfferId> {
        self.edit((offer.id.listing, offer.bidder), |bidder: &mut Bidder| {
            let Some(negotiation) = &mut bidder.negotiation else { return };
            match offer.side {
                Side::Buyer => (negotiation.offer, negotiation.counter) = (Some(offer.id), None),
                Side::Seller => negotiation.counter = Some(offer.id),
            }
        })?;
        self.note.offer_id = Some(offer.id);
        self.note.deal_terms = Some(offer.terms.clone());
        self.note.release_after_hours = offer.release_after_hours;
        Ok(self.put(offer).id)
    }

    /// A buyer's offer that is waiting for the seller's side.
    fn answerable(&mut self, id: OfferId, judge: Judge) -> Ruled<Arc<Offer>> {
        let offer = self.offer(id)?;
        self.note.offer_id = Some(id);
        if offer.side == Side::Seller {
            return refuse(
                Reason::OfferNotOpen,
                "This is a counter. The buyer agrees by offering at its terms.",
            );
        }
        match offer.status {
            OfferStatus::Open => Ok(offer),
            // The seller in person need not wait for their agent's ask.
            OfferStatus::AwaitingApproval if judge == Judge::BySeller => Ok(offer),
            _ => not_open(&offer),
        }
    }

    pub(super) fn expiry(&self, asked: Option<Timestamp>) -> Ruled<Timestamp> {
        let limits = self.rules.offer_expiry;
        let latest = self.now + i64::from(limits.max_seconds);
        match asked {
            None => Ok(self.now + i64::from(limits.default_seconds)),
            Some(time) if time > self.now && time <= latest => Ok(time),
            Some(_) => {
                let content =
                    format!("expires_at must be in the future, by at most {} seconds.", limits.max_seconds);
                Err(Reason::InvalidRequest.because(content).at("$.expires_at").into())
            }
        }
    }

    pub(crate) fn standing(&mut self, listing: ListingId, operator: Digest) -> Ruled<Standing> {
        let id = (listing, operator);
        let new = || Standing { id, spends: Default::default(), lapsed: false, requests: Default::default() };
        Ok(self.find::<Standing>(id)?.map_or_else(new, |standing| Standing::clone(&standing)))
    }
}

fn not_open<T>(offer: &Offer) -> Ruled<T> {
    refuse(Reason::OfferNotOpen, format!("This offer is {}. Read the negotiation's latest.", offer.status))
}

/// Whether the listing can be bought on these terms. Gives the buyer's hours to complain.
pub(crate) fn check_purchase(listing: &Listing, terms: &DealTerms, hours: Option<u16>) -> Ruled<Option<u16>> {
    check_deal_terms(listing, terms)?;
    Ok(hours_under(listing.terms.as_ref().ok_or_else(no_terms)?, hours)?)
}

fn check_deal_terms(listing: &Listing, terms: &DealTerms) -> Ruled<()> {
    let listed = listing.terms.as_ref().ok_or_else(no_terms)?;
    let currency = listing.list_price.currency;
    let (member, allowed) = if terms.price.currency != currency {
        ("price.currency", currency.to_string())
    } else if !listed.fulfillment_options.contains(&terms.fulfillment_option_id) {
        ("fulfillment_option_id", listed.fulfillment_options.join(" or "))
    } else if !listed.payment_terms.contains(&terms.payment_term_id) {
        ("payment_term_id", listed.payment_terms.join(" or "))
    } else {
        return Ok(());
    };
    let content = format!("For this listing, {member} must be {allowed}.");
    Err(Reason::InvalidDealTerms.because(content).at(format!("$.deal_terms.{member}")).into())
}
