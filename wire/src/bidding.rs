//! Requests for quotes and for sealed bids: what a buyer posts, and how a bid is sealed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{
    digest::Digest,
    event::Sha256,
    id::{BidId, DealId, ListingId, RecordId, RequestId, SellerId},
    jws::Claims,
    noun::{DealTerms, names},
    price::Price,
    profile::ProfileUrl,
    request::{Code, Values},
    time::Timestamp,
};

/// Random, and long enough that a price cannot be found by trying each.
pub type Salt = Code<22>;

names!(RequestFormat {
    /// The buyer awards any quote.
    Rfq,
    /// The lowest price wins, and of equal ones the earlier commit.
    SealedBid,
});

/// What a request fixes, as its record has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RequestTerms {
    pub format: RequestFormat,
    pub term_set: String,
    pub max_price: Price,
    pub fulfillment_option_id: String,
    pub payment_term_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_after_hours: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief_sha256: Option<Sha256>,
    pub commit_by: Timestamp,
    pub reveal_by: Timestamp,
    /// Only for `rfq`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub award_by: Option<Timestamp>,
}

impl RequestTerms {
    /// The deal that a bid of this price would make.
    pub fn at(&self, price: Price) -> DealTerms {
        DealTerms {
            price,
            fulfillment_option_id: self.fulfillment_option_id.clone(),
            payment_term_id: self.payment_term_id.clone(),
        }
    }
}

/// A buyer's need, which sellers' agents bid on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QuoteRequest {
    pub id: RequestId,
    pub record_id: RecordId,
    /// What a bid's listing must have among its listed facts. No buyer's text reaches a seller's agent, so
    /// a text is here as the SHA-256, in hex, of its lower case with single spaces.
    pub facts: Values,
    pub terms: RequestTerms,
    pub invited_only: bool,
    pub status: RequestStatus,
    /// How many were committed.
    pub bids: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub winner: Option<BidId>,
    /// For the buyer alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deal_id: Option<DealId>,
}

names!(RequestStatus {
    Bidding,
    Revealing,
    Awarding,
    Awarded,
    /// It ended with no eligible bid.
    NoBids,
    /// The buyer let an eligible quote go, which counts in its reputation.
    NotAwarded,
    Cancelled,
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bid {
    pub id: BidId,
    pub request_id: RequestId,
    pub listing_id: ListingId,
    pub seller_id: SellerId,
    pub commitment: Sha256,
    pub status: BidStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<Price>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deal_id: Option<DealId>,
}

names!(BidStatus { Committed, Revealed, Won, Lost, Unrevealed });

/// It names the request and the seller, so that nobody else can reveal a copy of it.
pub fn commitment(
    request: RequestId,
    seller: SellerId,
    listing: ListingId,
    price: Price,
    salt: &Salt,
) -> Sha256 {
    let (amount, currency, salt) = (price.amount, price.currency, &salt.0);
    Sha256(Digest::of(format!("bid/1 {request} {seller} {listing} {amount} {currency} {salt}")))
}

/// The buyer's choice. It is stored as it was signed, so it has no room for prose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Award {
    pub iss: ProfileUrl,
    /// The gateway's public URL.
    pub aud: String,
    pub bid_id: BidId,
    pub reason: AwardReason,
    /// The digest of a longer reason that is kept elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Sha256>,
}

impl Claims for Award {
    const TYP: &'static str = "award+jwt";
}

names!(AwardReason { Price, Fit, Reputation, Speed, Other });
