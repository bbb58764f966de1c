//! Typed ids. Agents treat them as opaque strings.
//!
//! The id of anything under a listing starts with that listing's key. So a call names the row that
//! it must lock, and the shard that holds it, without a lookup.

use std::{fmt, str::FromStr};

pub use ulid::Ulid;

use crate::text::travels_as_text;

/// The text is not an id of the expected kind.
#[derive(Debug, thiserror::Error)]
#[error("expected an id that starts with `{0}`")]
pub struct BadId(&'static str);

macro_rules! root_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Ulid);

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(out, concat!($prefix, "{}"), self.0)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                text.strip_prefix($prefix).and_then(key).map(Self).ok_or(BadId($prefix))
            }
        }

        travels_as_text!($name, {"type": "string"});
    };
}

macro_rules! child_id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub listing: ListingId,
            pub own: Ulid,
        }

        impl $name {
            pub fn new(listing: ListingId, own: Ulid) -> Self {
                Self { listing, own }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(out, concat!($prefix, "{}{}"), self.listing.0, self.own)
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                text.strip_prefix($prefix)
                    .and_then(|keys| keys.split_at_checked(ulid::ULID_LEN))
                    .and_then(|(listing, own)| Some(Self::new(ListingId(key(listing)?), key(own)?)))
                    .ok_or(BadId($prefix))
            }
        }

        travels_as_text!($name, {"type": "string"});
    };
}

/// Only the canonical spelling, so that an id has exactly one.
fn key(text: &str) -> Option<Ulid> {
    let key = Ulid::from_string(text).ok()?;
    (*key.array_to_str(&mut [0; ulid::ULID_LEN]) == *text).then_some(key)
}

root_id!(
    /// A listing. The default id names none, as does every other default here.
    ListingId,
    "lst_"
);
root_id!(GrantId, "grt_");
root_id!(
    /// A buyer's request for bids. Like a listing, it has a lock and a record of its own.
    RequestId,
    "req_"
);
root_id!(
    /// A seller's pseudonym, which says nothing about their account.
    SellerId,
    "sel_"
);
child_id!(ApprovalId, "apr_");
child_id!(DealId, "deal_");
child_id!(NegotiationId, "neg_");
child_id!(OfferId, "off_");
child_id!(QuestionId, "qst_");
child_id!(RecordId, "rec_");

impl ListingId {
    /// The record of the listing's own, seller's side.
    pub fn record(self) -> RecordId {
        RecordId::new(self, self.0)
    }
}

impl RequestId {
    /// Its key, in the place where other ids have their listing's.
    pub fn root(self) -> ListingId {
        ListingId(self.0)
    }

    pub fn record(self) -> RecordId {
        self.root().record()
    }

    pub fn bid(self, number: u16) -> BidId {
        BidId { request: self, number }
    }
}

/// A request's bids count from 1, in the order of their commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BidId {
    pub request: RequestId,
    pub number: u16,
}

impl fmt::Display for BidId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "bid_{}{:04}", self.request.0, self.number)
    }
}

impl FromStr for BidId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.strip_prefix("bid_")
            .and_then(|keys| keys.split_at_checked(ulid::ULID_LEN))
            .and_then(|(request, number)| Some(RequestId(key(request)?).bid(number.parse().ok()?)))
            .filter(|id| id.to_string() == text)
            .ok_or(BadId("bid_"))
    }
}

travels_as_text!(BidId, {"type": "string"});

impl NegotiationId {
    pub fn record(self) -> RecordId {
        RecordId::new(self.listing, self.own)
    }

    /// The deal that this negotiation becomes, if it does.
    pub fn deal(self) -> DealId {
        DealId::new(self.listing, self.own)
    }
}

impl DealId {
    /// The negotiation that the deal continues.
    pub fn negotiation(self) -> NegotiationId {
        NegotiationId::new(self.listing, self.own)
    }
}

impl RecordId {
    /// The negotiation that this record belongs to, unless it is the listing's own.
    pub fn negotiation(self) -> Option<NegotiationId> {
        (self != self.listing.record()).then(|| NegotiationId::new(self.listing, self.own))
    }
}
