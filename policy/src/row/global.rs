//! Rows that belong to no listing.

use std::collections::BTreeMap;

use rctp_wire::{
    action::{Action, Tier},
    decision::Decision,
    digest::Digest,
    id::{ApprovalId, DealId, GrantId, ListingId, RecordId, SellerId},
    profile::ProfileUrl,
    reputation::Reputation,
    request::Values,
    time::{DAY, Timestamp},
};
use serde::{Deserialize, Serialize};

use crate::state::{Index, Row};

/// A seller's permission for one agent to act for them. Decisions only read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub id: GrantId,
    pub seller: SellerId,
    pub profile: ProfileUrl,
    pub tiers: BTreeMap<Action, Tier>,
    pub expires_at: Timestamp,
    pub revoked: bool,
    /// What the marketplace says of the seller, for buyers to see.
    pub bands: Values,
}

impl Row for Grant {
    type Id = GrantId;

    fn locate(id: GrantId) -> (ListingId, u128) {
        (ListingId::default(), id.0.into())
    }

    fn id(&self) -> GrantId {
        self.id
    }
}

/// What the marketplace has decided about a seller. Decisions only read it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seller {
    pub id: SellerId,
    pub is_chosen: bool,
}

impl Row for Seller {
    type Id = SellerId;

    fn locate(id: SellerId) -> (ListingId, u128) {
        (ListingId::default(), id.0.into())
    }

    fn id(&self) -> SellerId {
        self.id
    }
}

/// Decisions only read it, by a hash of the party's pseudonym.
impl Row for Reputation {
    type Id = Digest;

    fn locate(id: Digest) -> (ListingId, u128) {
        (ListingId::default(), id.short())
    }

    fn id(&self) -> Digest {
        Digest::of(&self.party)
    }
}

/// A grant's pending asks, across all its listings.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Asks {
    pub grant: GrantId,
    pub pending: Vec<PendingAsk>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PendingAsk {
    pub id: ApprovalId,
    /// A keyed hash of what was asked.
    pub fingerprint: Digest,
    pub expires_at: Timestamp,
}

impl Row for Asks {
    type Id = GrantId;

    fn locate(id: GrantId) -> (ListingId, u128) {
        (ListingId::default(), id.0.into())
    }

    fn id(&self) -> GrantId {
        self.grant
    }
}

macro_rules! keyed_by_digest {
    ($row:ident $(, $item:item)*) => {
        impl Row for $row {
            type Id = Digest;

            fn locate(id: Digest) -> (ListingId, u128) {
                (ListingId::default(), id.short())
            }

            fn id(&self) -> Digest {
                self.id
            }

            $($item)*
        }
    };
}

/// The latest listing of one of the marketplace's own items.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Item {
    /// A hash of the item's id.
    pub id: Digest,
    pub listing: Option<ListingId>,
    /// The marketplace's own sale of it while it had no listing, and until when that bars one.
    pub own_sale: Option<(Digest, Timestamp)>,
}
keyed_by_digest!(Item);

/// An upstream checkout session that is bound to a deal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    /// A hash of the session's id.
    pub id: Digest,
    pub deal: DealId,
}
keyed_by_digest!(Session);

/// An AP2 mandate, which is good for the first checkout that it is accepted for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SpentMandate {
    pub id: Digest,
    /// A hash of the session's id.
    pub session: Digest,
}
keyed_by_digest!(SpentMandate);

/// An idempotency key that has been used.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memo {
    /// A hash of the profile and its key.
    pub id: Digest,
    /// A keyed hash of the method, path and body.
    pub request: Digest,
    pub grant: Option<GrantId>,
    pub at: Timestamp,
    /// The entry that is its receipt.
    pub entry: Option<(RecordId, u32)>,
    /// Whether the request had no effect, so that the whole row is deleted after 48 hours.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
    /// Dropped after 48 hours. Otherwise the key stays, because a signature need not expire.
    pub answer: Option<KeptAnswer>,
}
keyed_by_digest!(
    Memo,
    const FORMAT: u16 = 2;,
    fn index(&self) -> Index {
        Index { due_at: self.answer.as_ref().map(|_| self.at + 2 * DAY), ..Index::default() }
    }
);

/// An answer exactly as it was first given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeptAnswer {
    pub status: u16,
    pub decision: Decision,
    #[serde(skip)]
    pub receipt: Option<String>,
    pub body: String,
}
