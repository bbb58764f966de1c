//! A request, and the rows that change only under its lock.

use rctp_wire::{
    bidding::{RequestStatus, RequestTerms},
    event::Sha256,
    id::{BidId, DealId, GrantId, ListingId, RequestId, SellerId, Ulid},
    price::Price,
    record::Head,
    reputation::Parties,
    request::Values,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::Buyer;
use crate::state::{Index, Row};

/// It holds counts and no list of bids, so that a bid costs the same however many came before.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuoteRequest {
    pub id: RequestId,
    pub buyer: Buyer,
    pub buyer_domain: String,
    /// The marketplace's requirements that the buyer's credentials met.
    pub proven: Vec<String>,
    /// In the form that they are compared in, which has no text.
    pub facts: Values,
    pub invited: Vec<SellerId>,
    pub terms: RequestTerms,
    pub status: RequestStatus,
    /// How many were committed, and how many of those revealed.
    pub bids: u16,
    pub quotes: u16,
    pub winner: Option<(BidId, DealId)>,
    /// The best deal that the buyer let go.
    pub passed_up: Option<Parties>,
    pub head: Head,
    /// The entries that changed its status, for its deal's timeline.
    pub steps: Vec<(u32, RequestStatus)>,
}

impl QuoteRequest {
    pub fn due_at(&self) -> Option<Timestamp> {
        match self.status {
            RequestStatus::Bidding => Some(self.terms.commit_by),
            RequestStatus::Revealing => Some(self.terms.reveal_by),
            RequestStatus::Awarding => self.terms.award_by,
            _ => None,
        }
    }

    /// Whether its bids and its record are still hidden.
    pub fn is_sealed(&self, now: Timestamp) -> bool {
        match self.status {
            RequestStatus::Bidding | RequestStatus::Revealing => true,
            RequestStatus::Cancelled | RequestStatus::NotAwarded => {
                self.quotes > 0 && now < self.terms.reveal_by
            }
            _ => false,
        }
    }
}

impl Row for QuoteRequest {
    type Id = RequestId;

    fn locate(id: RequestId) -> (ListingId, u128) {
        (id.root(), 0)
    }

    fn id(&self) -> RequestId {
        self.id
    }

    fn index(&self) -> Index {
        let shown = self.status == RequestStatus::Bidding && self.invited.is_empty();
        Index { due_at: self.due_at(), shown, ..Index::default() }
    }
}

/// Whether it won or lost is read from its request, so that one write ends any number of them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bid {
    pub id: BidId,
    pub seller: SellerId,
    pub grant: GrantId,
    pub listing: ListingId,
    pub commitment: Sha256,
    /// For the deal's id, if it wins.
    pub fresh: Ulid,
    pub quote: Option<Quote>,
    /// Its entries in the request's record.
    pub steps: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quote {
    pub price: Price,
    /// The listing's epoch when it was revealed.
    pub epoch: u32,
}

impl Row for Bid {
    type Id = BidId;

    fn locate(id: BidId) -> (ListingId, u128) {
        (id.request.root(), id.number.into())
    }

    fn id(&self) -> BidId {
        self.id
    }
}

/// A seller's one bid on a request.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seat {
    pub bid: BidId,
    pub seller: SellerId,
}

impl Row for Seat {
    type Id = (RequestId, SellerId);

    fn locate((request, seller): Self::Id) -> (ListingId, u128) {
        (request.root(), seller.0.into())
    }

    fn id(&self) -> Self::Id {
        (self.bid.request, self.seller)
    }
}
