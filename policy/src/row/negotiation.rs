use std::collections::BTreeMap;

use rctp_wire::{
    digest::Digest,
    id::{ApprovalId, ListingId, NegotiationId, OfferId, QuestionId},
    noun::{DealTerms, OfferStatus, Side},
    profile::ProfileUrl,
    record::Head,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{
    budget::Spends,
    daily_cap::DailyCount,
    state::{Index, Row},
};

/// A listing, and a keyed hash of a profile with its `buyer_ref`.
pub type BidderId = (ListingId, Digest);

/// One buyer's dealings with one listing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bidder {
    pub id: BidderId,
    pub negotiation: Option<Negotiation>,
    pub spends: Spends,
    /// Whether it has had its free offer at or above the list price.
    pub used_free_offer: bool,
    /// By fact, so that asking twice is one question.
    pub questions: BTreeMap<String, QuestionId>,
}

/// It lasts from the buyer's first offer until it becomes a deal.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Negotiation {
    pub id: NegotiationId,
    pub head: Head,
    /// The latest from each side. Either may have ended since.
    pub offer: Option<OfferId>,
    pub counter: Option<OfferId>,
}

impl Bidder {
    pub(crate) fn new(id: BidderId) -> Self {
        let (spends, questions) = Default::default();
        Self { id, negotiation: None, spends, used_free_offer: false, questions }
    }
}

impl Row for Bidder {
    type Id = BidderId;

    fn locate((listing, buyer): BidderId) -> (ListingId, u128) {
        (listing, buyer.short())
    }

    fn id(&self) -> BidderId {
        self.id
    }
}

/// One operator's dealings with one listing.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Standing {
    /// The listing, and a hash of the operator's name, or of that and the scope of a daily cap.
    pub id: (ListingId, Digest),
    pub spends: Spends,
    /// Whether it has let a checkout lapse, so that accepting its offers needs the seller.
    pub lapsed: bool,
    #[serde(default, skip_serializing_if = "DailyCount::is_empty")]
    pub requests: DailyCount,
}

impl Row for Standing {
    type Id = (ListingId, Digest);
    const FORMAT: u16 = 2;

    fn locate((listing, operator): Self::Id) -> (ListingId, u128) {
        (listing, operator.short())
    }

    fn id(&self) -> Self::Id {
        self.id
    }
}

/// A buyer's offer or a seller's counter.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    pub id: OfferId,
    pub negotiation: NegotiationId,
    pub buyer: ProfileUrl,
    pub buyer_key: Digest,
    pub bidder: Digest,
    pub operator: Digest,
    pub side: Side,
    pub terms: DealTerms,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_after_hours: Option<u16>,
    pub supersedes: Option<OfferId>,
    pub status: OfferStatus,
    pub expires_at: Timestamp,
    /// The listing's epoch when it was made.
    pub epoch: u32,
    /// The guard sent it to the seller in person, so their agent does not see it.
    pub hidden: bool,
    /// The pending asks that end with it.
    pub asks: Vec<ApprovalId>,
}

impl Row for Offer {
    type Id = OfferId;

    fn locate(id: OfferId) -> (ListingId, u128) {
        (id.listing, id.own.into())
    }

    fn id(&self) -> OfferId {
        self.id
    }

    fn index(&self) -> Index {
        let due_at = self.status.is_live().then_some(self.expires_at);
        Index { due_at, owner: Some(super::owner(&self.buyer)), shown: !self.hidden, ..Index::default() }
    }
}
