//! Making a deal, and the seller's side of it: their agent's verbs, and what they sign in person.

use std::sync::Arc;

use rctp_wire::{
    decision::Reason,
    id::{BidId, DealId},
    noun::{DealTerms, ListingStatus, Nouns},
    record::{Content, EntryType, Head},
    time::Timestamp,
};

use super::{Needs, no_terms};
use crate::{
    Job, Viewer,
    call::DealAct,
    deal::{CheckoutPhase, DealState, Input, RULES_VERSION, TerminalState},
    reputation::Requirement,
    row::{Buyer, Deal, Listing, Passport, Standing},
    seller::Signer,
    tx::{Chain, Ruled, Tx, not_found, refuse},
};

/// What every way of agreeing a price ends in.
pub(crate) struct Agreement {
    pub(crate) deal: DealId,
    /// The end of the negotiation's record, if there was one.
    pub(crate) head: Head,
    pub(crate) buyer: Buyer,
    pub(crate) terms: DealTerms,
    pub(crate) release_after_hours: Option<u16>,
    pub(crate) bid: Option<BidId>,
}

impl Tx<'_> {
    /// The one way that a deal is made. It reserves the listing, and gives what the deal's entry must say.
    pub(crate) fn strike(&mut self, agreed: Agreement) -> Ruled<Content> {
        let listing = self.edit(agreed.deal.listing, |listing: &mut Listing| {
            listing.status = ListingStatus::Reserved;
            listing.deal = Some(agreed.deal);
        })?;
        let is_first = agreed.head.len == 0;
        let in_person = self.rules.market.in_person.contains(&agreed.terms.fulfillment_option_id);
        let commission_basis_points = self.rules.market.commission_basis_points;
        let content = Content {
            listing_id: is_first.then_some(listing.id),
            listing_head: listing.head.hash.filter(|_| is_first),
            deal_terms: Some(agreed.terms.clone()),
            release_after_hours: agreed.release_after_hours,
            terms: listing.terms.clone(),
            terms_commitment: listing.commitment,
            order: listing.order.clone(),
            bid_id: agreed.bid,
            rules_version: Some(RULES_VERSION),
            in_person: in_person.then_some(true),
            commission_basis_points: Some(commission_basis_points).filter(|points| *points > 0),
            ..Content::default()
        };
        let listed = listing.terms.clone().ok_or_else(no_terms)?;
        let parties = self.parties(&listing, &agreed.buyer);
        let needs_mandate =
            listed.buyer_requirements.contains(&self.rules.namespace.name(Requirement::Ap2Mandate));
        self.put(Deal {
            id: agreed.deal,
            seller: listing.seller,
            item_id: listing.item_id.clone(),
            buyer: agreed.buyer.profile,
            buyer_key: agreed.buyer.key,
            parties,
            order: listing.order.clone(),
            bid: agreed.bid,
            private: listing.private.clone(),
            head: agreed.head,
            checkout_key: None,
            session_id: None,
            needs_mandate,
            passport: None,
            state: DealState::new(
                agreed.terms,
                listed,
                agreed.release_after_hours,
                in_person,
                commission_basis_points,
                self.now,
            ),
        });
        Ok(content)
    }

    /// Applies `input` to a deal as of `at`, and updates the rows and jobs that depend on the deal.
    /// The caller must record an entry that describes `input`.
    pub(crate) fn change_deal(&mut self, id: DealId, at: Timestamp, input: Input<'_>) -> Ruled<Arc<Deal>> {
        let before = self.get::<Deal>(id)?;
        let mut deal = Deal::clone(&before);
        deal.state.apply(input, at)?;

        if let (CheckoutPhase::Open { cancelling: true, .. }, Some(session)) = (deal.checkout, deal.session())
            && deal.checkout != before.checkout
        {
            self.jobs.push(Job::CancelSession { deal: id, session: session.to_owned() });
        }
        if deal.totals_unconfirmed && !before.totals_unconfirmed {
            self.jobs.push(Job::ConfirmTotals(id));
        }
        if deal.terminal == Some(TerminalState::Lapsed)
            && before.terminal.is_none()
            && !deal.is_awaiting_deposit_approval()
        {
            let standing = self.standing(id.listing, deal.parties.buyer_operator)?;
            self.put(Standing { lapsed: true, ..standing });
        }
        let status = match deal.get_listing_status() {
            // A menu's listing is for one order only.
            ListingStatus::Open if deal.order.is_some() => ListingStatus::Closed,
            status => status,
        };
        let listing = self.get::<Listing>(id.listing)?;
        // A closed listing stays closed, because its item may have been listed again.
        if listing.deal == Some(id) && ![status, ListingStatus::Closed].contains(&listing.status) {
            let listing = self.edit(id.listing, |listing: &mut Listing| {
                listing.status = status;
                listing.deal = (status != ListingStatus::Open).then_some(id);
            })?;
            self.jobs.extend(listing.is_over().then_some(Job::Wake(listing.id)));
        }
        Ok(self.put(deal))
    }

    pub(super) fn check_commit_to_ship(&mut self, id: DealId) -> Ruled<Needs> {
        let deal = self.deal(id)?;
        if !deal.is_sold() {
            let content =
                format!("Commit to ship only while the deal is funded. It is {}.", deal.get_status());
            return refuse(Reason::ReleaseConditionUnmet, content);
        }
        Ok(Needs::Nothing)
    }

    pub(super) fn commit_to_ship(&mut self, id: DealId, viewer: &Viewer) -> Ruled<Nouns> {
        self.change_deal(id, self.now, Input::CommitToShip)?;
        Ok(self.show_deal(id, viewer)?.into())
    }

    pub(super) fn check_disclose_passport(&mut self, id: DealId) -> Ruled<Needs> {
        if self.deal(id)?.has_ended_unpaid() {
            return refuse(
                Reason::CheckoutExpired,
                "This deal has ended, so its buyer has no use for the passport.",
            );
        }
        Ok(Needs::Nothing)
    }

    /// The deal keeps the pages as they stand, so later ones need the seller's leave again.
    pub(super) fn disclose_passport(&mut self, id: DealId, viewer: &Viewer) -> Ruled<Nouns> {
        let passport = self.find::<Passport>(id.listing)?;
        let pages =
            passport.iter().flat_map(|passport| &passport.pages).map(|page| page.jws.clone()).collect();
        self.edit(id, |deal: &mut Deal| deal.passport = Some(pages))?;
        Ok(self.show_deal(id, viewer)?.into())
    }

    pub(super) fn check_accept_deposit(&mut self, id: DealId) -> Ruled<Needs> {
        let deal = self.deal(id)?;
        if deal.terminal.is_some() {
            refuse(Reason::CheckoutExpired, "This deal has ended.")
        } else if !deal.is_awaiting_deposit_approval() {
            refuse(Reason::InvalidDealTerms, "This deal has no deposit waiting to be accepted.")
        } else {
            Ok(Needs::Seller)
        }
    }

    pub(super) fn accept_deposit(&mut self, id: DealId, viewer: &Viewer) -> Ruled<Nouns> {
        self.change_deal(id, self.now, Input::AcceptDeposit)?;
        Ok(self.show_deal(id, viewer)?.into())
    }

    pub(crate) fn deal_act(&mut self, id: DealId, act: DealAct, by: Signer) -> Ruled<()> {
        let deal = self.deal(id)?;
        if deal.seller != by.seller {
            return Err(not_found());
        }
        self.change_deal(id, self.now, Input::Seller(act))?;
        self.record(Chain::Deal(id), EntryType::Approval, by.signed(&act.to_string()))?;
        if act == DealAct::Filed { self.arbitrate(id) } else { Ok(()) }
    }
}
