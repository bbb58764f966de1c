use std::ops::Deref;

use rctp_wire::{
    digest::Digest,
    event::Event,
    id::{BidId, DealId, ListingId, SellerId},
    posted::Order,
    profile::ProfileUrl,
    record::Head,
    reputation::Parties,
};
use serde::{Deserialize, Serialize};

use crate::{
    deal::{CheckoutPhase, DealState},
    floor::Private,
    state::{Index, Row, Secret},
};

/// Who a deal is made with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buyer {
    pub profile: ProfileUrl,
    pub key: Digest,
    /// A keyed hash of the profile and its `buyer_ref`.
    pub bidder: Digest,
    /// A hash of its operator's name.
    pub operator: Digest,
}

/// An agreed price: who it is between, and its [`DealState`], which it dereferences to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deal {
    pub id: DealId,
    pub seller: SellerId,
    pub item_id: String,
    pub buyer: ProfileUrl,
    pub buyer_key: Digest,
    pub parties: Parties,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bid: Option<BidId>,
    /// All the terms at acceptance, so that the seller can always open the deal's commitment.
    #[serde(skip)]
    pub private: Option<Private>,
    pub head: Head,
    /// A hash of the idempotency key of the latest claim on the checkout.
    pub checkout_key: Option<Digest>,
    /// The upstream's id for the session that was bound to the deal.
    pub session_id: Option<String>,
    /// The seller requires one, or AP2 was agreed when the checkout was redeemed.
    pub needs_mandate: bool,
    pub passport: Option<Vec<String>>,
    pub state: DealState,
}

impl Deref for Deal {
    type Target = DealState;

    fn deref(&self) -> &DealState {
        &self.state
    }
}

impl Deal {
    /// The id of the upstream's session that pays for the deal, unless it was cancelled.
    pub fn session(&self) -> Option<&str> {
        let is_bound = matches!(self.checkout, CheckoutPhase::Open { .. } | CheckoutPhase::Completed);
        self.session_id.as_deref().filter(|_| is_bound)
    }
}

impl Row for Deal {
    type Id = DealId;
    const FORMAT: u16 = 2;

    fn parse_older_format(json: &str) -> serde_json::Result<Self> {
        super::deal_format_1::parse_deal(json)
    }

    fn locate(id: DealId) -> (ListingId, u128) {
        (id.listing, id.own.into())
    }

    fn id(&self) -> DealId {
        self.id
    }

    fn index(&self) -> Index {
        Index {
            due_at: self.get_next_deadline().map(|(at, _)| at),
            owner: Some(self.seller.0.into()),
            shown: self.terminal.is_none(),
            is_disputed: self.dispute.is_some(),
            is_frozen: self.is_frozen,
        }
    }

    fn secret(&self) -> Option<serde_json::Result<Secret>> {
        self.private.as_ref().map(Private::to_secret)
    }

    fn with_secret(self, secret: &Secret) -> Option<Self> {
        Some(Self { private: Some(Private::from_secret(secret, self.terms.price.amount)?), ..self })
    }
}

/// An event that is in a record, so that the same `iss` and `jti` twice is one event.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SeenEvent {
    /// The listing, and a hash of `iss` and `jti`.
    pub id: (ListingId, Digest),
    pub claims: Digest,
}

impl SeenEvent {
    pub(crate) fn build_id(Event { iss, jti, deal_id, .. }: &Event) -> (ListingId, Digest) {
        (deal_id.listing, Digest::of_all(&[jti.as_bytes(), iss.as_str().as_bytes()]))
    }
}

impl Row for SeenEvent {
    type Id = (ListingId, Digest);

    fn locate((listing, event): Self::Id) -> (ListingId, u128) {
        (listing, event.short())
    }

    fn id(&self) -> Self::Id {
        self.id
    }
}
