//! The one door for every change: what goes into a decision, and what comes out.

use std::{collections::BTreeMap, sync::Arc};

use rctp_wire::{
    action::Action,
    bidding::{Award, Salt},
    checkout::Basket,
    decision::Refusal,
    digest::Digest,
    event::{Event, Sha256},
    id::{
        ApprovalId, BidId, DealId, GrantId, ListingId, NegotiationId, OfferId, QuestionId, RequestId,
        SellerId, Ulid,
    },
    key::Jwk,
    noun::{DealTerms, Nouns},
    posted::Order,
    price::Price,
    profile::ProfileUrl,
    record::Link,
    reputation::Milestone,
    request::{Bespoke, CreateRequest, Post, Values},
    statement::PassportPage,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Context, Notice,
    daily_cap::build_seller_counter_key,
    deal::StaffAct,
    row::{
        Approval, Asks, Bid, Bidder, Deal, Grant, Listing, Memo, Menu, Offer, Question, QuoteRequest,
        SeenEvent, SpentMandate, Standing,
    },
    state::{AnyRow, Key, Stored},
    terms::SignedTerms,
};

pub struct Call {
    /// A new random id, for whatever the call creates.
    pub fresh: Ulid,
    pub op: Op,
}

#[expect(clippy::large_enum_variant, reason = "nearly every call is the large one")]
pub enum Op {
    /// A write by an agent whose signature has been verified.
    Agent { agent: Agent, request: Request, once: Option<Once> },
    /// Something that a seller signed with their passkey.
    Seller { seller: SellerId, assertion: Digest, act: SellerAct },
    /// What the upstream said about a deal's checkout.
    Upstream { deal: DealId, report: SessionReport },
    /// The marketplace sells an item in its own app, under its own reference.
    /// `listing` is the one that the item had a moment ago, so that its lock is taken first.
    Sale { item_id: String, listing: Option<ListingId>, reference: Digest, step: SaleStep },
    /// The marketplace rules, or speaks for a party that cannot sign.
    Relay(Box<Observed>),
    /// The marketplace's staff intervene in a deal.
    Staff { deal: DealId, act: StaffAct },
    /// Staff state the totals of a deal's paid session.
    StateTotals { deal: DealId, session: Box<Basket> },
    /// Staff close a listing, and cancel the deal that has reserved it.
    Takedown(ListingId),
    /// A row may have a deadline that has passed.
    Tick(Key),
    /// The marketplace erases a seller, and this is one of their rows.
    Erase(Key),
}

#[derive(Clone, Debug)]
pub struct Agent {
    pub profile: ProfileUrl,
    /// The thumbprint of the key that signed the call.
    pub key: Digest,
    /// The operator's name, unless the registry gives another.
    pub domain: Arc<str>,
    /// The access token that came with the call, or what was wrong with it.
    pub token: Option<Result<Token, Refusal>>,
}

/// An access token whose signature and lifetime hold.
#[derive(Clone, Debug)]
pub struct Token {
    pub grant: GrantId,
    pub key: Digest,
    pub verbs: Vec<Action>,
}

impl Agent {
    pub fn grant_id(&self) -> Option<GrantId> {
        self.token.as_ref()?.as_ref().ok().map(|token| token.grant)
    }
}

/// A call's idempotency key and fingerprint. See [`Memo`].
#[derive(Clone, Copy, Debug)]
pub struct Once {
    pub key: Digest,
    pub request: Digest,
}

pub enum Request {
    /// `fingerprint` is a keyed hash of the verb and its prefill, to find the same ask made twice.
    Seller {
        verb: SellerVerb,
        prefill: Values,
        fingerprint: Digest,
    },
    Ask {
        listing: ListingId,
        bidder: Digest,
        fact: String,
    },
    Attest {
        listing: ListingId,
        page: PassportPage,
        jws: String,
    },
    Offer(NewOffer),
    /// Buys a listing at its fixed price.
    Take(NewOffer),
    Order(NewOffer, Order),
    /// Asks for bids. `bidder` and `proven` are as in an offer.
    Post {
        request: Box<CreateRequest>,
        bidder: Digest,
        proven: Vec<String>,
    },
    Commit {
        request: RequestId,
        listing: ListingId,
        commitment: Sha256,
    },
    /// The buyer's signed choice, with its JWS and the key that verified it.
    Award(Box<(Award, String, Jwk)>),
    Cancel(RequestId),
    Decline(OfferId),
    Withdraw(OfferId),
    Event(Box<Observed>),
    /// The seller's agent has signed a delivery, and sent its content.
    Deliver(Box<Observed>),
    Arbitrate(DealId),
    Checkout(DealId, CheckoutStep),
    /// A plain checkout is paid under this mandate.
    Pay(SpentMandate),
    /// A call that was refused as it was read. It is still a decision about its listing or deal.
    Refused {
        action: Action,
        subject: DealId,
        refusal: Refusal,
    },
}

/// A verb that a grant can allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SellerVerb {
    Create(ListingId, Box<NewListing>),
    SetTerms(ListingId),
    Reprice(ListingId, Price),
    Answer(QuestionId, Option<Value>),
    Counter {
        offer: OfferId,
        terms: DealTerms,
        expires_at: Option<Timestamp>,
    },
    Accept(OfferId),
    CommitToShip(DealId),
    DisclosePassport(DealId),
    AcceptDeposit(DealId),
    Refund(DealId),
    /// `deal.refund` with an `amount`.
    RefundAmount(DealId, Price),
    Bespoke(ListingId, Box<Bespoke>),
    Reveal(Box<Reveal>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reveal {
    pub bid: BidId,
    pub listing: ListingId,
    pub price: Price,
    pub salt: Salt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewListing {
    pub title: String,
    pub description: String,
    pub term_set: String,
    pub list_price: Price,
    pub item_id: Option<String>,
    pub facts: Values,
    pub posted: Option<Post>,
}

pub struct NewOffer {
    pub listing: ListingId,
    /// A keyed hash of the profile and its `buyer_ref`.
    pub bidder: Digest,
    pub terms: DealTerms,
    pub negotiation: Option<NegotiationId>,
    pub supersedes: Option<OfferId>,
    pub expires_at: Option<Timestamp>,
    /// The facts and bands in the credentials that verified.
    pub proven: Vec<String>,
    /// Why each of the others did not count.
    pub doubts: Vec<String>,
    pub release_after_hours: Option<u16>,
}

/// An event whose signature has been verified against its `iss`.
pub struct Observed {
    pub event: Event,
    pub jws: String,
    pub key: Jwk,
}

impl Observed {
    pub(crate) fn id(&self) -> (ListingId, Digest) {
        SeenEvent::build_id(&self.event)
    }
}

/// A buyer's call to the upstream's checkout.
pub enum CheckoutStep {
    /// `key` is a hash of the call's idempotency key. `ap2` is whether both profiles declare that extension.
    Redeem {
        key: Digest,
        ap2: bool,
        request: Box<Basket>,
    },
    Update(Box<Basket>),
    /// The session as the upstream has it now, the request, and what was made of its mandate if one was due.
    Complete(Box<Basket>, Box<Basket>, Option<Result<Authority, Refusal>>),
    Cancel,
}

/// A mandate that has been verified, and the hash that its receipt names it by.
pub struct Authority(pub SpentMandate, pub String);

pub enum SellerAct {
    /// With terms, a guard ask is approved under them: the seller lowers the floor to its price or less.
    Approve(ApprovalId, Option<SignedTerms>),
    Decline(ApprovalId),
    /// One of an agent's verbs, with no agent and no ask.
    InPerson(SellerVerb, Option<SignedTerms>),
    DeclineOffer(OfferId),
    Close(ListingId),
    Deal(DealId, DealAct),
}

/// What only a seller in person can say about a deal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DealAct {
    Cancelled,
    HandedOver,
    ConfirmedReturn,
    /// Sends it to a person.
    Disputed,
    /// Has the arbiter rule on its record.
    Filed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SaleStep {
    Reserve,
    Release,
    Sold,
    Close,
}

/// What the upstream has reported about a deal's checkout session.
pub enum SessionReport {
    /// It answered a redemption under this key with this checkout.
    Created { key: Digest, answer: Box<Basket> },
    /// It definitely refused a redemption under this key.
    Refused { key: Digest },
    /// It responded with this checkout to a later request about the session.
    Read(Box<Basket>),
    /// It no longer has this session.
    Expired { session: String },
    /// A holder reports a payment, and the session could not be read.
    Unreadable,
}

/// What the caller is told.
#[derive(Clone)]
pub enum Reply {
    Done(Nouns),
    /// The same, for a call that made something new.
    Created(Nouns),
    Asked(Nouns),
    /// The call may go to the upstream.
    Checkout(Arc<Deal>),
    Refused(Refusal),
    /// Give the first answer again.
    Replay(Arc<Memo>),
}

/// Work for after the commit, to be tried until it succeeds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// Tick the listing's live offers and asks, which a change to it has ended.
    Wake(ListingId),
    /// Have the upstream cancel a session, and report what it says.
    CancelSession { deal: DealId, session: String },
    /// Read the deal's session, until its totals are confirmed.
    ConfirmTotals(DealId),
}

/// A decision and its effects, which are committed together before the caller is told.
pub struct Outcome {
    pub reply: Reply,
    pub rows: BTreeMap<Key, AnyRow>,
    pub entries: Vec<Link>,
    /// Which of the entries is the caller's receipt.
    pub receipt: Option<usize>,
    pub notices: Vec<Notice>,
    pub jobs: Vec<Job>,
    /// For the public export. Operators are still named by a hash that anyone could make.
    pub milestones: Vec<Milestone>,
    /// Where to keep the answer, if it is to be kept.
    pub memo: Option<Memo>,
}

impl SellerVerb {
    pub fn action(&self) -> Action {
        match self {
            Self::Create(..) => Action::ListingCreate,
            Self::SetTerms(_) => Action::ListingSetTerms,
            Self::Reprice(..) => Action::ListingReprice,
            Self::Answer(..) => Action::ListingAnswerBuyer,
            Self::Counter { .. } => Action::OfferCounter,
            Self::Accept(_) => Action::OfferAccept,
            Self::CommitToShip(_) => Action::DealCommitToShip,
            Self::DisclosePassport(_) => Action::DealDisclosePassport,
            Self::AcceptDeposit(_) => Action::DealAcceptDeposit,
            Self::Refund(_) | Self::RefundAmount(..) => Action::DealRefund,
            Self::Bespoke(..) => Action::MenuBespoke,
            Self::Reveal(_) => Action::BidReveal,
        }
    }

    /// The `amount` of a `deal.refund`.
    pub fn get_refund_amount(&self) -> Option<Price> {
        if let Self::RefundAmount(_, amount) = self { Some(*amount) } else { None }
    }

    pub fn listing(&self) -> ListingId {
        self.subject().listing
    }

    pub fn offer(&self) -> Option<OfferId> {
        match self {
            Self::Counter { offer, .. } | Self::Accept(offer) => Some(*offer),
            _ => None,
        }
    }

    pub fn deal(&self) -> Option<DealId> {
        match self {
            Self::CommitToShip(deal)
            | Self::DisclosePassport(deal)
            | Self::AcceptDeposit(deal)
            | Self::Refund(deal)
            | Self::RefundAmount(deal, _) => Some(*deal),
            _ => None,
        }
    }

    fn subject(&self) -> Key {
        match *self {
            Self::Create(id, _) | Self::SetTerms(id) | Self::Reprice(id, _) | Self::Bespoke(id, _) => {
                Listing::key(id)
            }
            Self::Reveal(ref reveal) => Listing::key(reveal.listing),
            Self::Answer(id, _) => Question::key(id),
            Self::Counter { offer, .. } | Self::Accept(offer) => Offer::key(offer),
            Self::CommitToShip(id)
            | Self::DisclosePassport(id)
            | Self::AcceptDeposit(id)
            | Self::Refund(id)
            | Self::RefundAmount(id, _) => Deal::key(id),
        }
    }
}

impl Request {
    pub fn action(&self) -> Action {
        match self {
            Self::Seller { verb, .. } => verb.action(),
            Self::Ask { .. } => Action::ListingAsk,
            Self::Attest { .. } => Action::ListingAttest,
            Self::Offer(_) => Action::OfferCreate,
            Self::Take(_) => Action::ListingTake,
            Self::Order(..) => Action::MenuOrder,
            Self::Post { .. } => Action::RequestCreate,
            Self::Commit { .. } => Action::BidCommit,
            Self::Award(_) => Action::RequestAward,
            Self::Cancel(_) => Action::RequestCancel,
            Self::Decline(_) => Action::OfferDecline,
            Self::Withdraw(_) => Action::OfferWithdraw,
            Self::Event(_) => Action::DealEvent,
            Self::Deliver(_) => Action::DealDeliver,
            Self::Arbitrate(_) => Action::DealArbitrate,
            Self::Checkout(_, CheckoutStep::Redeem { .. }) => Action::CheckoutCreate,
            Self::Checkout(_, CheckoutStep::Update(_)) => Action::CheckoutUpdate,
            Self::Checkout(_, CheckoutStep::Complete(..)) | Self::Pay(_) => Action::CheckoutComplete,
            Self::Checkout(_, CheckoutStep::Cancel) => Action::CheckoutCancel,
            Self::Refused { action, .. } => *action,
        }
    }

    pub(crate) fn subject(&self) -> Key {
        match self {
            Self::Seller { verb, .. } => verb.subject(),
            Self::Ask { listing, bidder, .. }
            | Self::Offer(NewOffer { listing, bidder, .. })
            | Self::Take(NewOffer { listing, bidder, .. })
            | Self::Order(NewOffer { listing, bidder, .. }, _) => Bidder::key((*listing, *bidder)),
            Self::Attest { listing, .. } | Self::Commit { listing, .. } => Listing::key(*listing),
            Self::Post { .. } | Self::Pay(_) => Listing::key(ListingId::default()),
            Self::Award(signed) => Bid::key(signed.0.bid_id),
            Self::Cancel(request) => QuoteRequest::key(*request),
            Self::Decline(offer) | Self::Withdraw(offer) => Offer::key(*offer),
            Self::Event(observed) | Self::Deliver(observed) => Deal::key(observed.event.deal_id),
            Self::Checkout(deal, _) | Self::Arbitrate(deal) | Self::Refused { subject: deal, .. } => {
                Deal::key(*deal)
            }
        }
    }
}

impl Call {
    /// The row that the call is mainly about.
    pub fn subject(&self) -> Key {
        match &self.op {
            Op::Agent { request, .. } => request.subject(),
            Op::Seller { act: SellerAct::Approve(id, _) | SellerAct::Decline(id), .. } => Approval::key(*id),
            Op::Seller { act: SellerAct::Deal(deal, _), .. }
            | Op::Upstream { deal, .. }
            | Op::StateTotals { deal, .. }
            | Op::Staff { deal, .. } => Deal::key(*deal),
            Op::Seller { act: SellerAct::InPerson(verb, _), .. } => verb.subject(),
            Op::Seller { act: SellerAct::DeclineOffer(offer), .. } => Offer::key(*offer),
            Op::Seller { act: SellerAct::Close(listing), .. } | Op::Takedown(listing) => {
                Listing::key(*listing)
            }
            Op::Sale { listing, .. } => Listing::key(listing.unwrap_or_default()),
            Op::Relay(observed) => Deal::key(observed.event.deal_id),
            Op::Tick(key) | Op::Erase(key) => *key,
        }
    }

    /// The rows that it is sure to read. Loading them first only saves round trips.
    pub fn likely_keys(&self, context: Context<'_>) -> Vec<Key> {
        let subject = self.subject();
        let mut keys = vec![subject.root(), subject];
        if let Op::Agent { agent, request, once } = &self.op {
            keys.extend(once.map(|once| Memo::key(once.key)));
            keys.extend(agent.grant_id().map(Grant::key));
            match (request, context.registry.operator(&agent.profile, &agent.domain)) {
                (
                    Request::Offer(_)
                    | Request::Take(_)
                    | Request::Order(..)
                    | Request::Post { .. }
                    | Request::Ask { .. },
                    Ok(operator),
                ) => {
                    keys.push(Standing::key((subject.listing, Digest::of(operator.name))));
                    keys.extend(matches!(request, Request::Order(..)).then(|| Menu::key(subject.listing)));
                }
                (Request::Commit { request, .. }, _) => keys.push(QuoteRequest::key(*request)),
                (Request::Seller { verb: SellerVerb::Reveal(reveal), .. }, _) => {
                    keys.extend([Bid::key(reveal.bid)].into_iter().chain(agent.grant_id().map(Asks::key)))
                }
                (Request::Event(observed) | Request::Deliver(observed), _) => {
                    keys.push(SeenEvent::key(observed.id()))
                }
                (Request::Seller { .. }, operator) => {
                    keys.extend(agent.grant_id().map(Asks::key));
                    let counter =
                        operator.map(|operator| build_seller_counter_key(Digest::of(operator.name)));
                    keys.extend(counter.map(|key| Standing::key((subject.listing, key))));
                }
                _ => {}
            }
        }
        keys
    }
}
