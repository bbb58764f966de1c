//! Each verb's rule. A seller's verb is checked, and then performed: at once at tier `auto`, or
//! checked again and performed when the seller approves.
//!
//! A rule changes nothing before its last check, except what a refusal must leave behind too: the
//! negotiation, the offer budget, and the guard's bracket.

mod bid;
mod checkout;
mod checkout_choices;
mod deal;
mod dispute;
mod event;
mod listing;
mod offer;
mod posted;
mod question;
mod request;

use rctp_wire::{
    decision::Reason,
    id::{ListingId, SellerId, Ulid},
    noun::ListingStatus,
};

pub use self::posted::MINUTES_TO_TAKE;
pub(crate) use self::{deal::Agreement, offer::check_purchase};
use crate::{
    Reply, Viewer,
    call::SellerVerb,
    floor::FloorCheckResult,
    row::{Listing, Offer},
    terms::{Setting, SignedTerms, TermSet},
    tx::{Chain, Ruled, Tx, not_found, refuse},
};

/// How a price is compared with the floor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Judge {
    ThroughTheGuard,
    /// By the floor itself, since the seller has signed for it.
    BySeller,
}

/// Whether a call that passed its checks must go to the seller, whatever its tier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Needs {
    Nothing,
    Seller,
    SellerByGuard,
}

impl<'a> Tx<'a> {
    /// Stage 3. Only the seller in person may name an offer that the guard has hidden.
    pub(crate) fn check_listing(&mut self, verb: &SellerVerb, seller: SellerId, judge: Judge) -> Ruled<()> {
        if let SellerVerb::Create(_, new) = verb {
            return self.check_new_listing(new);
        }
        self.own_listing(verb.listing(), seller)?;
        if let Some(offer) = verb.offer()
            && self.offer(offer)?.hidden
            && judge == Judge::ThroughTheGuard
        {
            return Err(not_found());
        }
        if let SellerVerb::Answer(question, _) = verb {
            self.get::<crate::row::Question>(*question)?;
        }
        self.chain = Some(self.chain_for(verb)?);
        self.listing_allows(verb, seller)
    }

    /// Whether the listing is in a state to take the verb.
    pub(crate) fn listing_allows(&mut self, verb: &SellerVerb, seller: SellerId) -> Ruled<()> {
        let listing = self.own_listing(verb.listing(), seller)?;
        match verb {
            SellerVerb::Create(..) | SellerVerb::SetTerms(_) if listing.status == ListingStatus::Draft => {
                self.check_item_is_free(&listing.item_id)
            }
            SellerVerb::Counter { .. } | SellerVerb::Accept(_) => takes_offers(&listing),
            _ if verb.deal().is_some() => Ok(()),
            SellerVerb::SetTerms(_) | SellerVerb::Reprice(..) => {
                is_on_sale(&listing).and(listing.check_is_not_a_child())
            }
            _ => is_on_sale(&listing),
        }
    }

    /// Stage 5.
    pub(crate) fn check_terms(&mut self, verb: &SellerVerb, judge: Judge) -> Ruled<Needs> {
        match verb {
            SellerVerb::Create(..) | SellerVerb::SetTerms(_) => Ok(Needs::Seller),
            SellerVerb::Reprice(listing, price) => self.check_reprice(*listing, *price, judge),
            SellerVerb::Answer(question, value) => self.check_answer(*question, value.as_ref()),
            SellerVerb::Counter { offer, terms, expires_at } => {
                self.check_counter(*offer, terms, *expires_at, judge)
            }
            SellerVerb::Accept(offer) => self.check_accept(*offer, judge),
            SellerVerb::CommitToShip(deal) => self.check_commit_to_ship(*deal),
            SellerVerb::DisclosePassport(deal) => self.check_disclose_passport(*deal),
            SellerVerb::AcceptDeposit(deal) => self.check_accept_deposit(*deal),
            SellerVerb::Refund(deal) | SellerVerb::RefundAmount(deal, _) => {
                self.check_refund(*deal, verb.get_refund_amount())
            }
            SellerVerb::Bespoke(menu, job) => self.check_bespoke(*menu, job, judge),
            SellerVerb::Reveal(reveal) => self.check_reveal(reveal, judge),
        }
    }

    pub(crate) fn perform(
        &mut self,
        verb: &SellerVerb,
        signed: Option<&SignedTerms>,
        fresh: Ulid,
        viewer: &Viewer,
    ) -> Ruled<Reply> {
        let nouns = match verb {
            SellerVerb::Create(listing, _) | SellerVerb::SetTerms(listing) => {
                self.set_terms(*listing, signed.ok_or_else(not_found)?)?;
                self.show_listing(*listing, viewer)?.into()
            }
            SellerVerb::Reprice(listing, price) => {
                self.reprice(*listing, *price)?;
                self.show_listing(*listing, viewer)?.into()
            }
            SellerVerb::Answer(question, value) => {
                self.answer(*question, value.as_ref())?;
                self.show_question(*question, viewer)?.into()
            }
            SellerVerb::Counter { offer, terms, expires_at } => {
                let counter = self.counter(*offer, terms, *expires_at, fresh)?;
                return Ok(Reply::Created(self.show_offer(counter, viewer)?.into()));
            }
            SellerVerb::Accept(offer) => {
                let deal = self.accept(*offer)?;
                let offer = Some(Box::new(self.show_offer(*offer, viewer)?));
                rctp_wire::noun::Nouns { offer, ..self.show_deal(deal, viewer)?.into() }
            }
            SellerVerb::CommitToShip(deal) => self.commit_to_ship(*deal, viewer)?,
            SellerVerb::DisclosePassport(deal) => self.disclose_passport(*deal, viewer)?,
            SellerVerb::AcceptDeposit(deal) => self.accept_deposit(*deal, viewer)?,
            SellerVerb::Refund(deal) | SellerVerb::RefundAmount(deal, _) => {
                self.refund(*deal, verb.get_refund_amount(), viewer)?
            }
            SellerVerb::Bespoke(menu, job) => {
                let child = self.bespoke(*menu, job, fresh)?;
                return Ok(Reply::Created(self.show_listing(child, viewer)?.into()));
            }
            SellerVerb::Reveal(reveal) => {
                self.reveal(reveal)?;
                self.show_bid(reveal.bid, viewer)?.into()
            }
        };
        Ok(Reply::Done(nouns))
    }

    /// The record that takes a verb's entries.
    pub(crate) fn chain_for(&mut self, verb: &SellerVerb) -> Ruled<Chain> {
        match (verb.offer(), verb.deal()) {
            (Some(offer), _) => self.get::<Offer>(offer).and_then(|offer| self.chain_of(&offer)),
            (_, Some(deal)) => self.deal(deal).map(|deal| Chain::Deal(deal.id)),
            _ => Ok(Chain::Listing(verb.listing())),
        }
    }

    /// The last check of stage 5, and the only place where an agent's price meets the floor.
    pub(crate) fn check_floor(&mut self, id: ListingId, price: u64, judge: Judge) -> Ruled<Needs> {
        let listing = self.get::<Listing>(id)?;
        let mut private = listing.private.clone().ok_or_else(no_terms)?;
        let result = match judge {
            Judge::ThroughTheGuard => private.check_price(price, self.rules.floor_guard),
            Judge::BySeller => private.check_signed_price(price, self.rules.floor_guard),
        };
        if listing.private.as_ref() != Some(&private) {
            self.edit(id, |listing: &mut Listing| listing.private = Some(private))?;
        }
        match result {
            FloorCheckResult::Passes => Ok(Needs::Nothing),
            FloorCheckResult::Undecided if judge == Judge::ThroughTheGuard => Ok(Needs::SellerByGuard),
            FloorCheckResult::Undecided | FloorCheckResult::BelowFloor => {
                refuse(Reason::BelowFloor, "The seller does not take this price. Try a higher one.")
            }
        }
    }

    pub fn own_listing(&mut self, id: ListingId, seller: SellerId) -> Ruled<std::sync::Arc<Listing>> {
        let listing = self.listing(id)?;
        if listing.seller != seller {
            return refuse(Reason::NotYourListing, "This listing is another seller's. Use their grant.");
        }
        Ok(listing)
    }

    pub fn term_set(&self, name: &str) -> Ruled<&'a TermSet> {
        self.rules.term_sets.get(name).ok_or_else(|| {
            let names: Vec<_> = self.rules.term_sets.keys().map(String::as_str).collect();
            let content = format!("The term set must be one of: {}.", names.join(", "));
            Reason::InvalidRequest.because(content).at("$.term_set").into()
        })
    }

    pub(crate) fn setting(&self, listing: &Listing) -> Setting<'a> {
        Setting { market: &self.rules.market, list_price: listing.list_price, now: self.now }
    }
}

fn no_terms() -> rctp_wire::decision::Refusal {
    Reason::NoTerms.because("The seller has not signed this listing's terms. Wait for their approval.")
}

/// Open or reserved.
fn is_on_sale(listing: &Listing) -> Ruled<()> {
    if listing.status == ListingStatus::Draft {
        Err(no_terms().into())
    } else if listing.is_over() {
        refuse(Reason::ListingClosed, "This listing has sold or closed. Look for another.")
    } else {
        Ok(())
    }
}

pub(crate) fn takes_offers(listing: &Listing) -> Ruled<()> {
    is_on_sale(listing)?;
    if listing.status == ListingStatus::Reserved {
        return refuse(
            Reason::ListingReserved,
            "A deal has reserved this listing. It reopens if that lapses.",
        );
    }
    Ok(())
}
