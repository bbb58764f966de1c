//! What agents are told of a decision. Notices come from comparing each row with what it was, so no
//! rule can forget one, and none can tell of a change that an agent could not have read.

use std::collections::BTreeSet;

use rctp_wire::{
    digest::Digest,
    id::{GrantId, SellerId},
    noun::{ApprovalStatus, DealStatus, ListingStatus, Nouns},
    profile::ProfileUrl,
};
use serde::{Deserialize, Serialize};

use crate::{
    party::Role,
    row::{Approval, Deal, Listing, Offer, Question, QuoteRequest},
    state::AnyRow,
    tx::{Ruled, Tx},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    Profile(ProfileUrl),
    /// The agent of this grant, while the grant stands.
    Grant(GrantId),
    /// Every agent that holds a grant of this seller's.
    Seller(SellerId),
}

#[derive(Clone, Debug)]
pub struct Notice {
    pub to: Vec<Audience>,
    /// Such as `offer.created`.
    pub kind: &'static str,
    pub nouns: Nouns,
    /// The key to bind a checkout in `nouns` to.
    pub buyer_key: Option<Digest>,
}

fn notice(to: Vec<Audience>, kind: &'static str, noun: impl Into<Nouns>) -> Notice {
    Notice { to, kind, nouns: noun.into(), buyer_key: None }
}

impl Tx<'_> {
    pub(crate) fn notices(&mut self) -> Ruled<Vec<Notice>> {
        let mut notices = Vec::new();
        for row in self.changed.values().cloned().collect::<Vec<_>>() {
            match &row {
                AnyRow::Listing(listing) => notices.extend(self.listing_notice(listing)?),
                AnyRow::Question(question) => notices.extend(self.question_notice(question)?),
                AnyRow::Offer(offer) => notices.extend(self.offer_notice(offer)?),
                AnyRow::Approval(approval) => notices.extend(self.approval_notice(approval)?),
                AnyRow::Deal(deal) => notices.extend(self.deal_notices(deal)),
                AnyRow::QuoteRequest(request) => notices.extend(self.request_notices(request)?),
                _ => {}
            }
        }
        Ok(notices)
    }

    fn listing_notice(&mut self, listing: &Listing) -> Ruled<Option<Notice>> {
        // One that is open from the start is a bespoke job.
        let has_changed =
            self.before::<Listing>(listing.id).map_or(listing.status == ListingStatus::Open, |before| {
                (before.status, before.list_price, before.epoch, &before.facts)
                    != (listing.status, listing.list_price, listing.epoch, &listing.facts)
            });
        if !has_changed {
            return Ok(None);
        }
        let invited = listing
            .invited
            .iter()
            .filter(|_| listing.status == ListingStatus::Open)
            .cloned()
            .map(Audience::Profile);
        let to =
            [Audience::Seller(listing.seller)].into_iter().chain(self.marketplace()).chain(invited).collect();
        Ok(Some(notice(to, "listing.updated", self.listing_noun(listing)?)))
    }

    fn request_notices(&mut self, request: &QuoteRequest) -> Ruled<Vec<Notice>> {
        let (kind, sellers) = match self.before::<QuoteRequest>(request.id) {
            None => ("request.created", request.invited.clone()),
            Some(before) if before.status != request.status => {
                ("request.updated", self.all_bids(request)?.iter().map(|bid| bid.seller).collect())
            }
            Some(_) => return Ok(Vec::new()),
        };
        let sellers: Vec<_> = BTreeSet::from_iter(sellers).into_iter().map(Audience::Seller).collect();
        let theirs = (!sellers.is_empty()).then(|| notice(sellers, kind, request.noun(false)));
        let buyer = vec![Audience::Profile(request.buyer.profile.clone())];
        Ok(theirs.into_iter().chain([notice(buyer, kind, request.noun(true))]).collect())
    }

    fn question_notice(&mut self, question: &Question) -> Ruled<Option<Notice>> {
        let kind = match self.before::<Question>(question.id) {
            None => "question.created",
            Some(before) if before.value != question.value && question.value.is_some() => "question.answered",
            Some(_) => return Ok(None),
        };
        let seller = Audience::Seller(self.get::<Listing>(question.id.listing)?.seller);
        Ok(Some(notice(vec![Audience::Profile(question.asker.clone()), seller], kind, question.noun())))
    }

    fn offer_notice(&mut self, offer: &Offer) -> Ruled<Option<Notice>> {
        let kind = match self.before::<Offer>(offer.id) {
            None => "offer.created",
            Some(before) if before.status != offer.status => "offer.updated",
            Some(_) => return Ok(None),
        };
        let seller = Audience::Seller(self.get::<Listing>(offer.id.listing)?.seller);
        let to =
            [Audience::Profile(offer.buyer.clone())].into_iter().chain((!offer.hidden).then_some(seller));
        Ok(Some(notice(to.collect(), kind, offer.noun())))
    }

    fn approval_notice(&mut self, approval: &Approval) -> Ruled<Option<Notice>> {
        let Some(before) = self.before::<Approval>(approval.id) else { return self.ask_notice(approval) };
        if before.status != ApprovalStatus::Pending || approval.status == ApprovalStatus::Pending {
            return Ok(None);
        }
        let to = approval.grant.map_or_else(|| Audience::Profile(approval.asker.clone()), Audience::Grant);
        let buyer_key =
            approval.verb.offer().map(|id| self.get::<Offer>(id)).transpose()?.map(|o| o.buyer_key);
        Ok(Some(Notice { buyer_key, ..notice(vec![to], "approval.resolved", self.approval_noun(approval)) }))
    }

    /// So that the marketplace can tell its seller.
    fn ask_notice(&mut self, approval: &Approval) -> Ruled<Option<Notice>> {
        let Some(marketplace) = self.marketplace() else { return Ok(None) };
        let listing = self.get::<Listing>(approval.id.listing)?;
        let nouns = Nouns {
            listing: Some(Box::new(self.listing_noun(&listing)?)),
            ..self.approval_noun(approval).into()
        };
        Ok(Some(notice(vec![marketplace], "approval.created", nouns)))
    }

    fn marketplace(&self) -> Option<Audience> {
        self.registry.get_marketplace_feed().cloned().map(Audience::Profile)
    }

    fn deal_notices(&self, deal: &Deal) -> Vec<Notice> {
        let for_buyer = self.deal_noun(deal, true, true);
        let kind = match self.before::<Deal>(deal.id) {
            None => "deal.created",
            Some(before) if self.deal_noun(before, true, true) != for_buyer => "deal.updated",
            Some(_) => return Vec::new(),
        };
        let mut others: Vec<_> =
            deal.holds.iter().map(|hold| self.registry.resolve_successor(&hold.holder)).collect();
        if for_buyer.status == DealStatus::Disputed {
            others.extend(self.registry.with_role(Role::Arbiter, &deal.terms));
        }
        others.extend(self.registry.get_marketplace_feed());
        others.sort();
        others.dedup();
        let others = others.into_iter().cloned().map(Audience::Profile).collect();
        let buyer = vec![Audience::Profile(deal.buyer.clone())];
        [
            Notice { buyer_key: Some(deal.buyer_key), ..notice(buyer, kind, for_buyer) },
            notice(vec![Audience::Seller(deal.seller)], kind, self.deal_noun(deal, false, true)),
            notice(others, kind, self.deal_noun(deal, false, false)),
        ]
        .into_iter()
        .filter(|notice| !notice.to.is_empty())
        .collect()
    }
}
