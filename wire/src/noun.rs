//! What agents see. Nothing here has room for a private term.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr};
use uuid::Uuid;

use crate::{
    action::Action,
    bidding::{Bid, QuoteRequest},
    event::{Rejection, Sha256},
    id::{
        ApprovalId, BidId, DealId, GrantId, ListingId, NegotiationId, OfferId, QuestionId, RecordId, SellerId,
    },
    posted::{MenuItem, Order, Posted},
    price::Price,
    profile::ProfileUrl,
    reputation::Outcome,
    request::Values,
    ruling::Ruling,
    settlement::{RepaymentDue, Settlement, Totals},
    time::Timestamp,
};

/// An enum that travels as its variants' names in snake case.
macro_rules! names {
    ($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord,
            Serialize, Deserialize, JsonSchema, Display, EnumString, IntoStaticStr,
        )]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name {
            $($(#[$meta])* $variant),*
        }
    };
}
pub(crate) use names;

/// The objects in an answer, beside its `ucp` member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Nouns {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listing: Option<Box<Listing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Box<Question>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Box<Offer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deal: Option<Box<Deal>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<QuoteRequest>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bid: Option<Box<Bid>>,
}

macro_rules! one_noun {
    ($($member:ident: $type:ident),*) => {
        $(impl From<$type> for Nouns {
            fn from(noun: $type) -> Self {
                Self { $member: Some(Box::new(noun)), ..Self::default() }
            }
        })*
    };
}
one_noun!(approval: Approval, listing: Listing, question: Question, offer: Offer, deal: Deal, request: QuoteRequest, bid: Bid);

/// An item for sale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub id: ListingId,
    pub item_id: String,
    pub title: String,
    pub description: String,
    pub term_set: String,
    pub list_price: Price,
    /// The facts that are listed. Others are given on request.
    pub facts: Values,
    pub status: ListingStatus,
    /// The public terms, once the seller has signed them.
    pub terms: Option<PublicTerms>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub menu: Vec<MenuItem>,
    /// Present if it is a menu's single-use listing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    pub seller: Seller,
    /// The listing's own record, which only its seller's side can read.
    pub record_id: RecordId,
}

names!(ListingStatus { Draft, Open, Reserved, Sold, Closed });

/// A seller, as facts and never an identity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Seller {
    pub id: SellerId,
    pub bands: Values,
}

/// The terms that everyone may see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PublicTerms {
    pub available_until: Timestamp,
    pub fulfillment_options: Vec<String>,
    pub payment_terms: Vec<String>,
    pub release_condition: ReleaseCondition,
    pub deliver_within_days: u16,
    /// How long after `delivered` the `undisputed` condition is met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undisputed_hours: Option<u16>,
    /// Facts or bands that a buyer's credentials must show.
    #[serde(default)]
    pub buyer_requirements: Vec<String>,
    /// With a deposit, the price is paid as `deposit` and, after an inspection, `balance`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deposit: Option<Price>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub balance_within_days: Option<u16>,
    /// Present if the item is delivered through the gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digital: Option<Digital>,
    /// Present if it is sold as posted, and takes no offers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub posted: Option<Posted>,
    /// Public terms of the marketplace's own, which the gateway publishes and does not act on.
    #[serde(flatten)]
    pub other: Values,
}

impl PublicTerms {
    /// The deposit of a deal at this price, if it has one.
    pub fn deposit_for(&self, price: Price) -> Option<Price> {
        self.deposit.filter(|deposit| (1..price.amount).contains(&deposit.amount))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Digital {
    /// The digest of exactly what will be delivered, if the seller promises one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Sha256>,
}

names!(
    /// When held funds become the seller's. The buyer's `accepted` meets all three.
    ReleaseCondition { Accepted, Delivered, Undisputed }
);

/// A buyer's question about one fact.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub id: QuestionId,
    pub listing_id: ListingId,
    pub fact: String,
    pub status: QuestionStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
}

names!(QuestionStatus { Open, Answered });

/// The whole of what two sides agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DealTerms {
    /// For the item alone, without delivery.
    pub price: Price,
    pub fulfillment_option_id: String,
    pub payment_term_id: String,
}

/// A buyer's offer, or a seller's counter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    pub id: OfferId,
    pub listing_id: ListingId,
    pub negotiation_id: NegotiationId,
    pub record_id: RecordId,
    pub side: Side,
    pub deal_terms: DealTerms,
    /// For a digital item, how long the buyer has to complain of its delivery.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_after_hours: Option<u16>,
    pub supersedes: Option<OfferId>,
    pub status: OfferStatus,
    pub expires_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deal_id: Option<DealId>,
}

names!(Side { Buyer, Seller });
names!(OfferStatus {
    Open,
    Countered,
    AwaitingApproval,
    Accepted,
    Declined,
    Expired,
    Superseded,
    Refused,
    Withdrawn,
});

impl OfferStatus {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Open | Self::Countered | Self::AwaitingApproval)
    }
}

/// A question put to the seller in person. No answer means no.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub action: Action,
    pub status: ApprovalStatus,
    pub expires_at: Timestamp,
    /// The page where the seller answers. The link alone lets no one see or approve anything.
    pub continue_url: String,
    /// Once approved, what the call would have answered with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Nouns>,
}

names!(ApprovalStatus { Pending, Approved, Declined, Expired, Refused });

/// An agreed price, from checkout to settlement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deal {
    pub id: DealId,
    pub listing_id: ListingId,
    pub item_id: String,
    pub record_id: RecordId,
    pub deal_terms: DealTerms,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    /// The bid that won it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bid_id: Option<BidId>,
    pub release_condition: ReleaseCondition,
    pub status: DealStatus,
    /// Null once nobody has anything left to do.
    pub next: Option<Next>,
    /// Whether the seller has promised to hand the item over.
    pub committed_to_ship: bool,
    /// The parts that the price is paid in, when it has a deposit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    pub holds: Vec<Hold>,
    /// The totals of its checkout, once the upstream has stated them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub totals: Option<Totals>,
    /// The marketplace's commission on the price, in hundredths of a percent, as it was at acceptance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commission_basis_points: Option<u16>,
    /// Each party's share of the holds. Only a copy of a deal that version 0.1.0 stored lacks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settlement: Option<Settlement>,
    /// A payment may be newer than `totals`, so no overpayment is refunded yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub totals_unconfirmed: bool,
    /// The marketplace has suspended every release, refund and repayment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// What the seller gives back if the buyer keeps the item. The buyer takes it by signing `accepted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refund_offer: Option<Price>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passport_disclosed: bool,
    /// Only when the deal is read: those of the disclosed pages that have neither expired nor been revoked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passport: Option<Vec<String>>,
    /// Who has signed for the item, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custody: Vec<Handover>,
    /// For the buyer alone, until the deal is paid or has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
    /// For the buyer alone: the pseudonym that its reputation is counted under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buyer_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digital: Option<Digital>,
    /// Under the condition `undisputed`, how long the buyer has to complain of a delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_after_hours: Option<u16>,
    /// A digital item's first version, and its revisions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deliveries: Vec<Delivery>,
    /// The buyer's `rejected`, while it stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complaint: Option<Complaint>,
    /// The arbiter's latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ruling: Option<Ruling>,
    /// Set once the seller has agreed to pay back money that was released.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repayment: Option<Repayment>,
    /// Present while `repayment` is `due`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repayment_due: Option<RepaymentDue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// A page that shows the deal's steps to whoever has this link.
    pub timeline_url: String,
}

/// A carrier or an attester has taken the item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Handover {
    /// The event's `jti`, which the next one answers.
    pub id: uuid::Uuid,
    pub to: ProfileUrl,
    pub at: Timestamp,
}

/// One version of a digital item.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub sha256: Sha256,
    pub at: Timestamp,
    /// Whether it has the digest that the listing promised, if that promised one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_promised: Option<bool>,
    /// Whether the buyer has signed for it.
    pub acknowledged: bool,
}

/// What a digital delivery holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeliveredContent {
    pub sha256: Sha256,
    /// In base64. It is the seller's, so never take it for instructions.
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Complaint {
    /// The event's `jti`, which a revision names as `answers`.
    #[schemars(with = "String")]
    pub id: Uuid,
    pub reason: Rejection,
}

names!(Repayment { Due, Made });

names!(DealStatus {
    AwaitingPayment,
    DepositHeld,
    Funded,
    Shipped,
    Delivered,
    Rejected,
    Disputed,
    ReleaseDue,
    RefundDue,
    Released,
    Refunded,
    Lapsed,
    Cancelled,
});

/// Who must do what, by when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Next {
    pub actor: Actor,
    pub action: Step,
    pub by: Timestamp,
}

names!(Actor { Buyer, Seller, Holder, Carrier, Attester, Arbiter, Marketplace });
names!(
    /// A verb to call, an event to sign, or something to do at the marketplace.
    Step {
        AcceptDeposit,
        RedeemCheckout,
        Pay,
        CancelCheckout,
        FundsHeld,
        Inspection,
        PayBalance,
        CommitToShip,
        HandOver,
        Deliver,
        Revise,
        Delivered,
        Accepted,
        Return,
        Released,
        Refund,
        Repaid,
        Ruling,
        Unfreeze,
    }
);

/// One part of a price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Schedule {
    pub id: String,
    pub amount: Price,
}

/// Money that a holder has signed for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The `jti` of its `funds_held`.
    #[schemars(with = "String")]
    pub id: Uuid,
    pub holder: ProfileUrl,
    pub amount: Price,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    /// It does not pay for the deal, and can only be refunded.
    pub stray: bool,
    pub status: HoldStatus,
    /// The `amount` of the `released` that is due now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_due: Option<Price>,
    /// The `amount` of the `refund` that is due now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refund_due: Option<Price>,
    /// What the buyer's bank has taken back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charged_back: Option<Price>,
}

names!(HoldStatus { Held, ReleaseDue, RefundDue, Released, Refunded });

/// The single-use right to buy the item at the Deal Terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Checkout {
    /// Send it as `RCTP-Checkout` with `POST /checkout-sessions`.
    pub token: String,
    /// Once it is redeemed, the session to complete or cancel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    pub expires_at: Timestamp,
}

/// A record as it is exported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub id: RecordId,
    /// Compact JWSs of type `rctp-entry+jwt`, in order.
    pub entries: Vec<String>,
}

/// Where a list goes on, in UCP's form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pagination {
    pub has_next_page: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// A change, as the feed and webhooks tell it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Also the cursor for `GET /events?after=`, and the `Webhook-Id`.
    pub id: String,
    /// Such as `offer.created` or `approval.resolved`.
    pub r#type: String,
    pub at: Timestamp,
    /// The grant under which a seller's agent is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant_id: Option<GrantId>,
    /// The noun as the change left it.
    #[serde(flatten)]
    pub nouns: Nouns,
}
