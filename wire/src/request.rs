//! The bodies of agents' calls. Members that are not named here are ignored and never stored.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;

use crate::{
    bidding::{RequestFormat, Salt},
    event::Sha256,
    id::SellerId,
    noun::DealTerms,
    posted::{MenuItem, PostedFormat},
    price::Price,
    profile::ProfileUrl,
    time::Timestamp,
};

// Not a doc comment, which would become the schema's description.
// Text of 1 to `MAX` characters, with no control characters but line breaks and tabs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Text<const MAX: usize>(#[schemars(length(min = 1, max = MAX))] pub String);

impl<'de, const MAX: usize> Deserialize<'de> for Text<MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        if text.trim().is_empty() || text.chars().count() > MAX {
            return Err(D::Error::custom(format!("expected from 1 to {MAX} characters")));
        }
        if text.chars().any(|c| c.is_control() && !matches!(c, '\n' | '\r' | '\t')) {
            return Err(D::Error::custom("control characters are not allowed"));
        }
        Ok(Self(text))
    }
}

// From `MIN` to 64 letters, digits, `.`, `_` and `-`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Code<const MIN: usize>(
    #[schemars(length(min = MIN, max = 64), pattern("^[A-Za-z0-9._-]+$"))] pub String,
);

impl<'de, const MIN: usize> Deserialize<'de> for Code<MIN> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = String::deserialize(input)?;
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_plain && (MIN..=64).contains(&text.len()) {
            return Ok(Self(text));
        }
        Err(D::Error::custom(format!("expected from {MIN} to 64 of A-Z, a-z, 0-9, `.`, `_` and `-`")))
    }
}

/// An empty string says as little as an absent one.
fn blank_as_absent<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Text<4000>>, D::Error> {
    let text = Option::<String>::deserialize(input)?.filter(|text| !text.trim().is_empty());
    text.map(|text| Text::deserialize(serde::de::value::StringDeserializer::new(text))).transpose()
}

/// Values by name, which a term set gives their types.
pub type Values = BTreeMap<String, Value>;

/// `listing.create`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct CreateListing {
    pub title: Text<200>,
    #[serde(default, deserialize_with = "blank_as_absent")]
    pub description: Option<Text<4000>>,
    /// Such as `goods.small/1`.
    pub term_set: String,
    /// A menu needs none: its list price is its cheapest item's.
    pub list_price: Option<Price>,
    /// Sells it as posted, with no offers.
    pub posted: Option<Post>,
    /// An item that the marketplace already has. Without it, the listing's id is the item's id.
    pub item_id: Option<Text<200>>,
    /// Facts about the item, typed by the term set, which ignores names that it does not have. The seller confirms them.
    pub facts: Option<Values>,
    /// Suggested terms, shown only to the seller and never echoed.
    pub prefill: Option<Values>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Post {
    pub format: PostedFormat,
    /// For a menu, from 1 to 12.
    pub items: Option<Vec<MenuItem>>,
    /// The profiles of up to 32 buyers' agents, which alone can see it and buy.
    pub invited: Option<Vec<ProfileUrl>>,
    /// From 5 to 1,440. The default is 60.
    pub pay_within_minutes: Option<u16>,
    /// For a digital item, from 1 to 168. Without it each buyer picks.
    pub answer_within_hours: Option<u16>,
}

/// `listing.set_terms`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct SetTerms {
    /// Suggested terms, shown only to the seller and never echoed.
    pub prefill: Option<Values>,
}

/// `listing.reprice`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Reprice {
    pub list_price: Price,
}

/// `listing.ask`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Ask {
    /// The key of a fact in the listing's term set, never prose.
    pub fact: String,
}

/// `listing.answer_buyer`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct AnswerBuyer {
    /// Leave it out to give the fact that the seller confirmed. A new value is always an `ask`.
    pub value: Option<Value>,
}

/// `listing.attest`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Attest {
    /// A compact JWS of type `rctp-passport+jwt` or an SD-JWT, by a registered attester.
    pub statement: String,
}

/// `offer.create`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct CreateOffer {
    pub listing_id: String,
    pub deal_terms: DealTerms,
    /// Tells apart the people that one profile buys for. It is stored only as a keyed hash.
    pub buyer_ref: Option<Text<200>>,
    pub negotiation_id: Option<String>,
    /// The live offer or counter that this one replies to.
    pub supersedes: Option<String>,
    pub expires_at: Option<Timestamp>,
    /// SD-JWTs, or compact JWSs of type `rctp-credential+jwt`, for the listing's `buyer_requirements`.
    pub credentials: Option<Vec<String>>,
    /// For a digital item: the hours after its delivery, from 1 to 168, until the money is the seller's
    /// if you have not complained. The default is 24.
    pub release_after_hours: Option<u16>,
}

/// `listing.take`. Its members are as in an offer.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Take {
    /// The price must be the list price.
    pub deal_terms: DealTerms,
    pub buyer_ref: Option<Text<200>>,
    pub credentials: Option<Vec<String>>,
    pub release_after_hours: Option<u16>,
}

/// `menu.order`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct PlaceOrder {
    pub sku: Code<1>,
    /// From 1 to 10,000. The default is 1.
    pub quantity: Option<u32>,
    /// The digest of a brief that you give the seller some other way.
    pub brief_sha256: Option<Sha256>,
    /// The price must be the item's, times the quantity.
    pub deal_terms: DealTerms,
    pub buyer_ref: Option<Text<200>>,
    pub credentials: Option<Vec<String>>,
    pub release_after_hours: Option<u16>,
}

/// `menu.bespoke`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bespoke {
    /// The profile of the one buyer's agent that can take it.
    pub to: ProfileUrl,
    pub title: Text<200>,
    pub price: Price,
    pub brief_sha256: Option<Sha256>,
    /// How long it can be taken, from 5 to 1,440. The default is 30.
    pub minutes: Option<u16>,
}

/// `request.create`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct CreateRequest {
    pub format: RequestFormat,
    pub term_set: String,
    /// Listed facts of the term set, which a bid's listing must have.
    pub facts: Option<Values>,
    /// The digest of a brief that you give sellers some other way.
    pub brief_sha256: Option<Sha256>,
    pub max_price: Price,
    pub fulfillment_option_id: String,
    pub payment_term_id: String,
    /// Up to 32 of listings' `seller.id`, which alone can see it and bid.
    pub invited: Option<Vec<SellerId>>,
    /// Each window follows the last, and is from 60 to 604,800 seconds. The default is 3,600.
    pub commit_seconds: Option<u32>,
    pub reveal_seconds: Option<u32>,
    /// Only for `rfq`.
    pub award_seconds: Option<u32>,
    pub buyer_ref: Option<Text<200>>,
    pub credentials: Option<Vec<String>>,
    pub release_after_hours: Option<u16>,
}

/// `bid.commit`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Commit {
    /// The seller's listing that the bid stands on.
    pub listing_id: String,
    /// SHA-256 of `bid/1 {request id} {seller id} {listing id} {amount} {currency} {salt}`.
    pub commitment: Sha256,
}

/// `bid.reveal`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Reveal {
    pub listing_id: String,
    pub price: Price,
    /// Random, and new for each bid.
    pub salt: Salt,
}

/// `request.award`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct SubmitAward {
    /// A compact JWS of type `award+jwt`, by your agent. Its claims are `iss`, `aud`, `bid_id`, a `reason`
    /// (`price`, `fit`, `reputation`, `speed` or `other`), and if you like the `sha256` of a longer one.
    pub award: String,
}

/// `offer.counter`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Counter {
    pub deal_terms: DealTerms,
    pub expires_at: Option<Timestamp>,
}

/// `deal.event`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct SubmitEvent {
    /// A compact JWS of type `rctp-event+jwt`, by whoever observed it.
    pub event: String,
}

/// `deal.deliver`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Deliver {
    /// A compact JWS of type `rctp-event+jwt`, by your agent: a `delivery` under the marketplace's
    /// reverse domain, with the content's `sha256`.
    pub event: String,
    /// Up to 1 MiB, in base64.
    pub content: String,
}

/// The body of `deal.refund`.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Refund {
    /// While the money is held, a partial refund that the buyer gets by accepting the item. After a
    /// release, the part to repay. Leave it out to give back everything.
    pub amount: Option<Price>,
}

/// The body of a call that says everything in its path.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Empty {}
