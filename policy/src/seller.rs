//! What a seller signs with their passkey: an answer to an ask, or something that they do with no
//! agent at all. Either way it passes the same checks as an agent's call.

use std::mem;

use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    digest::Digest,
    id::{ListingId, OfferId, SellerId, Ulid},
    noun::{ListingStatus, Nouns},
    record::{Content, EntryType},
};

use crate::{
    Job, Reply, Viewer,
    call::{SellerAct, SellerVerb},
    floor::Private,
    row::Listing,
    terms::SignedTerms,
    tx::{Chain, Ruled, Tx, not_found, outcome},
    verb::{Judge, takes_offers},
};

/// A seller, and the signature that they have just made.
#[derive(Clone, Copy)]
pub(crate) struct Signer {
    pub(crate) seller: SellerId,
    pub(crate) assertion: Digest,
    pub(crate) fresh: Ulid,
}

impl Signer {
    pub(crate) fn signed(self, what: &str) -> Content {
        Content { assertion: Some(self.assertion), ..outcome(what) }
    }
}

impl Tx<'_> {
    pub(crate) fn seller_act(&mut self, act: &SellerAct, by: Signer) -> Ruled<Reply> {
        match act {
            SellerAct::Approve(id, terms) => return self.approve_ask(*id, terms.as_ref(), by),
            SellerAct::InPerson(verb, terms) => return self.in_person(verb, terms.as_ref(), by),
            SellerAct::Decline(id) => self.decline_ask(*id, by),
            SellerAct::DeclineOffer(id) => self.decline_in_person(*id, by),
            SellerAct::Close(id) => self.close(*id, by),
            SellerAct::Deal(id, act) => self.deal_act(*id, *act, by),
        }?;
        Ok(Reply::Done(Nouns::default()))
    }

    fn in_person(&mut self, verb: &SellerVerb, terms: Option<&SignedTerms>, by: Signer) -> Ruled<Reply> {
        let listing = self.own_listing(verb.listing(), by.seller)?;
        self.check_rollout(verb.action(), Some(by.seller))?;
        self.check_listing(verb, by.seller, Judge::BySeller)?;
        self.check_signed_terms(verb, terms)?;
        let floor = listing.private.as_ref().map(Private::floor_for_seller);
        if self.find_price(verb)?.zip(floor).is_some_and(|(price, floor)| price < floor) {
            return Err(create_under_floor_error().into());
        }
        self.check_terms(verb, Judge::BySeller)?;
        let reply = self.perform(verb, terms, by.fresh, &Viewer::person(by.seller))?;
        self.record_signed(verb.action(), by).map(|()| reply)
    }

    fn decline_in_person(&mut self, id: OfferId, by: Signer) -> Ruled<()> {
        self.decline(id, &Viewer::person(by.seller))?;
        self.record_signed(Action::OfferDecline, by)
    }

    /// A reserved listing stays until its deal is cancelled.
    fn close(&mut self, id: ListingId, by: Signer) -> Ruled<()> {
        takes_offers(&*self.own_listing(id, by.seller)?)?;
        self.edit(id, |listing: &mut Listing| listing.status = ListingStatus::Closed)?;
        self.jobs.push(Job::Wake(id));
        self.record(Chain::Listing(id), EntryType::Approval, by.signed("closed"))
    }

    fn record_signed(&mut self, action: Action, by: Signer) -> Ruled<()> {
        let (chain, note) = (self.chain.ok_or_else(not_found)?, mem::take(&mut self.note));
        self.record_signed_in(chain, action, note, by)
    }

    pub(crate) fn record_signed_in(
        &mut self,
        chain: Chain,
        action: Action,
        note: Content,
        by: Signer,
    ) -> Ruled<()> {
        let content = Content {
            action: Some(action),
            assertion: Some(by.assertion),
            outcome: Some("approved".into()),
            ..note
        };
        self.record(chain, EntryType::Approval, content)
    }
}

/// For the seller alone: it changes nothing, so no agent can observe it.
pub(crate) fn create_under_floor_error() -> Refusal {
    Reason::BelowFloor.because("This price is under the floor.")
}
