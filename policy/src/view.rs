//! Who may see what. What a caller may not see answers as what does not exist.

use std::sync::Arc;

use rctp_wire::{
    id::{ApprovalId, DealId, ListingId, OfferId, QuestionId, RecordId, RequestId, SellerId},
    noun::{self, DealStatus, ListingStatus, OfferStatus, QuestionStatus},
    posted::PostedFormat,
    profile::ProfileUrl,
};

use crate::{
    call::Agent,
    party::Role,
    row::{Approval, Deal, Grant, Listing, Menu, Offer, Question, QuoteRequest},
    tx::{Ruled, Stop, Tx, not_found},
};

/// An agent that is reading: always for its own profile, and for a seller when it holds a grant.
#[derive(Clone, Debug)]
pub struct Viewer {
    /// A seller in person has none.
    pub profile: Option<ProfileUrl>,
    pub seller: Option<SellerId>,
}

impl Viewer {
    pub(crate) fn of(grant: &Grant) -> Self {
        Self { profile: Some(grant.profile.clone()), seller: Some(grant.seller) }
    }

    pub(crate) fn buyer(profile: ProfileUrl) -> Self {
        Self { profile: Some(profile), seller: None }
    }

    pub(crate) fn person(seller: SellerId) -> Self {
        Self { profile: None, seller: Some(seller) }
    }

    pub(crate) fn is(&self, profile: &ProfileUrl) -> bool {
        self.profile.as_ref() == Some(profile)
    }
}

/// `None` in place of a refusal.
pub(crate) fn optional<T>(ruled: Ruled<T>) -> Ruled<Option<T>> {
    match ruled {
        Err(Stop::Refused(_)) => Ok(None),
        other => other.map(Some),
    }
}

impl Tx<'_> {
    /// Stage 2 for a read.
    pub fn viewer(&mut self, agent: &Agent) -> Ruled<Viewer> {
        let seller = self.grant(agent, None)?.map(|grant| grant.seller);
        Ok(Viewer { profile: Some(agent.profile.clone()), seller })
    }

    /// Runs `show` on every id and keeps what may be seen. It goes on past a missing row, so that
    /// a whole page's rows are loaded together.
    pub fn each<I, T>(
        &mut self,
        ids: impl IntoIterator<Item = I>,
        mut show: impl FnMut(&mut Self, I) -> Ruled<T>,
    ) -> Ruled<Vec<T>> {
        let shown: Vec<_> = ids.into_iter().map(|id| optional(show(self, id))).collect();
        shown.into_iter().filter_map(Result::transpose).collect()
    }

    pub fn show_listing(&mut self, id: ListingId, viewer: &Viewer) -> Ruled<noun::Listing> {
        self.listing_for(id, viewer).and_then(|listing| self.listing_noun(&listing))
    }

    /// The listing, unless it is only for other buyers.
    pub(crate) fn listing_open_to(&mut self, id: ListingId, buyer: &ProfileUrl) -> Ruled<Arc<Listing>> {
        Some(self.listing(id)?).filter(|listing| listing.is_open_to(buyer)).ok_or_else(not_found)
    }

    /// The listing, unless it is someone else's draft or only for other buyers.
    pub fn listing_for(&mut self, id: ListingId, viewer: &Viewer) -> Ruled<Arc<Listing>> {
        let listing = self.listing(id)?;
        let is_welcome = viewer.profile.as_ref().is_some_and(|profile| listing.is_open_to(profile));
        let is_visible =
            (is_welcome && listing.status != ListingStatus::Draft) || viewer.seller == Some(listing.seller);
        if is_visible { Ok(listing) } else { Err(not_found()) }
    }

    pub fn show_question(&mut self, id: QuestionId, viewer: &Viewer) -> Ruled<noun::Question> {
        let question = self.get::<Question>(id)?;
        let is_visible = viewer.is(&question.asker) || self.sells(id.listing, viewer)?;
        if is_visible { Ok(question.noun()) } else { Err(not_found()) }
    }

    pub fn show_offer(&mut self, id: OfferId, viewer: &Viewer) -> Ruled<noun::Offer> {
        self.offer_for(id, viewer).map(|offer| offer.noun())
    }

    pub(crate) fn offer_for(&mut self, id: OfferId, viewer: &Viewer) -> Ruled<Arc<Offer>> {
        let offer = self.offer(id)?;
        // One profile may serve both people. With the seller's token it sees what the seller's agent may.
        let is_visible =
            if self.sells(id.listing, viewer)? { !offer.hidden } else { viewer.is(&offer.buyer) };
        if is_visible { Ok(offer) } else { Err(not_found()) }
    }

    pub fn show_approval(&mut self, id: ApprovalId, viewer: &Viewer) -> Ruled<noun::Approval> {
        let approval = self.approval(id)?;
        let is_asker = viewer.is(&approval.asker)
            && (approval.grant.is_none() || viewer.seller == Some(approval.seller));
        if is_asker { Ok(self.approval_noun(&approval)) } else { Err(not_found()) }
    }

    pub fn show_deal(&mut self, id: DealId, viewer: &Viewer) -> Ruled<noun::Deal> {
        let deal = self.deal_for(id, viewer)?;
        let is_seller = viewer.seller == Some(deal.seller);
        let is_buyer = viewer.is(&deal.buyer) && !is_seller;
        Ok(self.deal_noun(&deal, is_buyer, is_buyer || is_seller))
    }

    /// With the passport's pages, which the caller must check for expiry and revocation.
    pub fn show_deal_and_passport(&mut self, id: DealId, viewer: &Viewer) -> Ruled<noun::Deal> {
        let shown = self.show_deal(id, viewer)?;
        Ok(noun::Deal {
            passport: self.deal(id)?.passport.clone().filter(|_| shown.passport_disclosed),
            ..shown
        })
    }

    /// The deal, for its buyer, its seller's agent, or a party that is registered for it.
    pub fn deal_for(&mut self, id: DealId, viewer: &Viewer) -> Ruled<Arc<Deal>> {
        let deal = self.deal(id)?;
        let is_party = viewer.is(&deal.buyer)
            || viewer.seller == Some(deal.seller)
            || viewer
                .profile
                .as_ref()
                .is_some_and(|profile| self.registry.observes(profile, Some(&deal.terms)));
        if is_party { Ok(deal) } else { Err(not_found()) }
    }

    /// The deal, if the viewer may read what was delivered. Of the registered parties, only an arbiter may.
    pub fn deal_with_content(&mut self, id: DealId, viewer: &Viewer) -> Ruled<Arc<Deal>> {
        let deal = self.deal(id)?;
        let is_arbiter = |profile| self.registry.has_role(profile, Role::Arbiter, Some(&deal.terms));
        let is_judging =
            deal.get_status() == DealStatus::Disputed && viewer.profile.as_ref().is_some_and(is_arbiter);
        if viewer.is(&deal.buyer) || viewer.seller == Some(deal.seller) || is_judging {
            Ok(deal)
        } else {
            Err(not_found())
        }
    }

    /// Whether the viewer may read a record. `opened_by` is the agent in its first entry.
    pub fn check_record(
        &mut self,
        id: RecordId,
        opened_by: Option<&ProfileUrl>,
        viewer: &Viewer,
    ) -> Ruled<()> {
        if id.negotiation().is_none()
            && let Some(request) = self.find::<QuoteRequest>(RequestId(id.own))?
        {
            return self.check_requests_record(&request, Some(viewer));
        }
        match id.negotiation() {
            _ if self.sells(id.listing, viewer)? => Ok(()),
            Some(_) if opened_by.is_some_and(|profile| viewer.is(profile)) => Ok(()),
            Some(negotiation) => self.deal_for(negotiation.deal(), viewer).map(drop),
            None => Err(not_found()),
        }
    }

    fn sells(&mut self, id: ListingId, viewer: &Viewer) -> Ruled<bool> {
        Ok(viewer.seller == Some(self.get::<Listing>(id)?.seller))
    }

    pub(crate) fn listing_noun(&mut self, listing: &Listing) -> Ruled<noun::Listing> {
        let term_set = self.rules.term_sets.get(&listing.term_set);
        let bands = listing.bands.clone().into_iter().chain(self.counted_bands(listing.seller)?).collect();
        let menu = (listing.format() == Some(PostedFormat::Menu)).then(|| self.get::<Menu>(listing.id));
        Ok(noun::Listing {
            id: listing.id,
            item_id: listing.item_id.clone(),
            title: listing.title.clone(),
            description: listing.description.clone(),
            term_set: listing.term_set.clone(),
            list_price: listing.list_price,
            facts: term_set.map(|set| set.listed_facts(&listing.facts)).unwrap_or_default(),
            status: listing.status,
            terms: listing.terms.clone(),
            menu: menu.transpose()?.map(|menu| menu.items.clone()).unwrap_or_default(),
            order: listing.order.clone(),
            seller: noun::Seller { id: listing.seller, bands },
            record_id: listing.id.record(),
        })
    }

    pub(crate) fn approval_noun(&self, approval: &Approval) -> noun::Approval {
        noun::Approval {
            id: approval.id,
            action: approval.action,
            status: approval.status,
            expires_at: approval.expires_at,
            continue_url: format!("{}{}", self.rules.approval_url, approval.id),
            result: approval.result.clone(),
        }
    }

    /// The checkout's token and the timeline's link are left empty, since they need the gateway's keys.
    pub(crate) fn deal_noun(&self, deal: &Deal, is_buyer: bool, with_passport: bool) -> noun::Deal {
        let status = deal.get_status();
        noun::Deal {
            id: deal.id,
            listing_id: deal.id.listing,
            item_id: deal.item_id.clone(),
            record_id: deal.id.negotiation().record(),
            deal_terms: deal.terms.clone(),
            order: deal.order.clone(),
            bid_id: deal.bid,
            release_condition: deal.listed.release_condition,
            status,
            next: deal.get_next(self.now),
            committed_to_ship: deal.committed_to_ship,
            schedules: deal.list_schedules(),
            holds: deal.describe_holds(),
            totals: deal.totals,
            totals_unconfirmed: deal.totals_unconfirmed,
            commission_basis_points: Some(deal.commission_basis_points).filter(|points| *points > 0),
            settlement: Some(deal.compute_settlement()),
            frozen: deal.is_frozen,
            refund_offer: deal.refund_offer.map(|amount| deal.to_price(amount)),
            passport_disclosed: with_passport && deal.passport.is_some(),
            passport: None,
            custody: deal.custody.clone(),
            checkout: (is_buyer && status == DealStatus::AwaitingPayment).then(|| noun::Checkout {
                token: String::new(),
                session_id: deal.session().map(str::to_owned),
                expires_at: deal.checkout_expires_at,
            }),
            buyer_id: is_buyer.then(|| deal.parties.buyer.clone()),
            digital: deal.listed.digital,
            release_after_hours: deal.get_release_after_hours(),
            deliveries: deal.deliveries.all().to_vec(),
            complaint: deal.get_complaint(),
            ruling: deal.ruling,
            repayment: deal.get_repayment_status(),
            repayment_due: deal.get_repayment_due(),
            outcome: deal.outcome,
            timeline_url: String::new(),
        }
    }
}

impl Question {
    pub(crate) fn noun(&self) -> noun::Question {
        noun::Question {
            id: self.id,
            listing_id: self.id.listing,
            fact: self.fact.clone(),
            status: if self.value.is_some() { QuestionStatus::Answered } else { QuestionStatus::Open },
            value: self.value.clone(),
        }
    }
}

impl Offer {
    pub(crate) fn noun(&self) -> noun::Offer {
        noun::Offer {
            id: self.id,
            listing_id: self.id.listing,
            negotiation_id: self.negotiation,
            record_id: self.negotiation.record(),
            side: self.side,
            deal_terms: self.terms.clone(),
            release_after_hours: self.release_after_hours,
            supersedes: self.supersedes,
            status: self.status,
            expires_at: self.expires_at,
            deal_id: (self.status == OfferStatus::Accepted).then(|| self.negotiation.deal()),
        }
    }
}
