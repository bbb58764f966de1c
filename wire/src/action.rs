//! Everything that an agent can ask to do. The table of verbs here feeds the profile, the OAuth
//! metadata, the consent page and the decision.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::namespace::Namespace;

pub const LISTING_CAPABILITY: &str = "dev.rctp.listing";
pub const DEAL_CAPABILITY: &str = "dev.rctp.deal";
pub const OPERATOR_CAPABILITY: &str = "dev.rctp.operator";

macro_rules! actions {
    ($($variant:ident = $name:literal,)*) => {
        /// A write, as `RCTP-Decision` and the record name it.
        #[derive(
            Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
            Serialize, Deserialize, JsonSchema, Display, EnumString, IntoStaticStr, VariantArray,
        )]
        pub enum Action {
            $(#[serde(rename = $name)] #[strum(serialize = $name)] $variant,)*
        }
    };
}

actions! {
    ListingCreate = "listing.create",
    ListingSetTerms = "listing.set_terms",
    ListingReprice = "listing.reprice",
    ListingAsk = "listing.ask",
    ListingAnswerBuyer = "listing.answer_buyer",
    ListingAttest = "listing.attest",
    ListingTake = "listing.take",
    MenuOrder = "menu.order",
    MenuBespoke = "menu.bespoke",
    RequestCreate = "request.create",
    RequestAward = "request.award",
    RequestCancel = "request.cancel",
    BidCommit = "bid.commit",
    BidReveal = "bid.reveal",
    OfferCreate = "offer.create",
    OfferCounter = "offer.counter",
    OfferAccept = "offer.accept",
    OfferDecline = "offer.decline",
    OfferWithdraw = "offer.withdraw",
    DealCommitToShip = "deal.commit_to_ship",
    DealDisclosePassport = "deal.disclose_passport",
    DealAcceptDeposit = "deal.accept_deposit",
    DealDeliver = "deal.deliver",
    DealRefund = "deal.refund",
    DealArbitrate = "deal.arbitrate",
    DealEvent = "deal.event",
    DealSignContract = "deal.sign_contract",
    AccountUpdate = "account.update",
    CheckoutCreate = "checkout.create",
    CheckoutUpdate = "checkout.update",
    CheckoutComplete = "checkout.complete",
    CheckoutCancel = "checkout.cancel",
}

/// How far a grant trusts an agent with a verb.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Tier {
    /// Act now.
    Auto,
    /// Act only after the seller approves.
    Ask,
}

/// An action that a seller can grant.
#[derive(Debug)]
pub struct Verb {
    pub action: Action,
    /// In full if it is RCTP's, and else what follows the marketplace's reverse domain.
    scope: &'static str,
    pub default_tier: Tier,
    pub allowed_tiers: &'static [Tier],
    /// What it lets the agent do, as the profile describes its scope.
    pub words: &'static str,
}

const ASK_ONLY: &[Tier] = &[Tier::Ask];
const AUTO_ONLY: &[Tier] = &[Tier::Auto];
const EITHER: &[Tier] = &[Tier::Ask, Tier::Auto];

#[rustfmt::skip]
pub static VERBS: [Verb; 13] = [
    verb(Action::ListingCreate, "dev.rctp.listing:create", Tier::Ask, ASK_ONLY, "List an item for sale"),
    verb(Action::ListingSetTerms, "dev.rctp.listing:set_terms", Tier::Ask, ASK_ONLY, "Suggest new terms for a listing"),
    verb(Action::ListingReprice, "dev.rctp.listing:reprice", Tier::Auto, EITHER, "Change a list price"),
    verb(Action::ListingAnswerBuyer, "dev.rctp.listing:answer_buyer", Tier::Auto, EITHER, "Answer buyers with facts that you confirmed"),
    verb(Action::OfferCounter, "dev.rctp.deal:offer_counter", Tier::Auto, EITHER, "Counter an offer"),
    verb(Action::OfferAccept, "dev.rctp.deal:offer_accept", Tier::Ask, EITHER, "Accept an offer"),
    verb(Action::DealCommitToShip, "dev.rctp.deal:commit_to_ship", Tier::Ask, EITHER, "Promise to hand over a paid item"),
    verb(Action::DealDisclosePassport, "dev.rctp.deal:disclose_passport", Tier::Ask, EITHER, "Show a buyer an item's inspection reports"),
    verb(Action::DealAcceptDeposit, "dev.rctp.deal:accept_deposit", Tier::Ask, ASK_ONLY, "Take a deposit"),
    verb(Action::DealDeliver, "digital_delivery:deliver", Tier::Auto, AUTO_ONLY, "Send a digital item that is paid for"),
    verb(Action::DealRefund, "disputes:refund", Tier::Ask, EITHER, "Give a buyer their money back"),
    verb(Action::MenuBespoke, "posted_prices:bespoke", Tier::Ask, EITHER, "Name a price for a job that is not on your menu"),
    verb(Action::BidReveal, "bidding:bid", Tier::Ask, EITHER, "Bid on a buyer's request, which sells the item if it wins"),
];

const fn verb(
    action: Action,
    scope: &'static str,
    default_tier: Tier,
    allowed_tiers: &'static [Tier],
    words: &'static str,
) -> Verb {
    Verb { action, scope, default_tier, allowed_tiers, words }
}

impl Verb {
    pub fn scope(&self, ours: &Namespace) -> String {
        if self.is_rctps() { self.scope.to_owned() } else { ours.capability(self.scope) }
    }

    pub fn from_scope(scope: &str, ours: &Namespace) -> Option<&'static Self> {
        let local = ours.local_capability(scope);
        VERBS
            .iter()
            .find(|verb| if verb.is_rctps() { verb.scope == scope } else { Some(verb.scope) == local })
    }

    fn is_rctps(&self) -> bool {
        self.scope.starts_with("dev.rctp.")
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Its row in [`VERBS`], if a seller can grant it.
    pub fn verb(self) -> Option<&'static Verb> {
        VERBS.iter().find(|verb| verb.action == self)
    }

    /// The capability that an agent's profile must declare to call it.
    pub fn capability(self) -> &'static str {
        if self.name().starts_with("listing.") { LISTING_CAPABILITY } else { DEAL_CAPABILITY }
    }
}
