//! The fields of the deal state machine. Their serialized names are the stored format of a deal.

use rctp_wire::{
    event::Rejection,
    noun::{Complaint, DealTerms, Handover, PublicTerms},
    price::Price,
    profile::ProfileUrl,
    reputation::Outcome,
    ruling::Ruling,
    settlement::Totals,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{digital::Deliveries, get_payment_timeout};
use crate::rules::SELLER_WINDOW;

/// The part of a deal that follows from its record. Amounts are minor units of the price's currency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DealState {
    pub terms: DealTerms,
    /// The listing's public terms at acceptance. Later changes do not reach the deal.
    pub listed: PublicTerms,
    /// Whether the seller hands the item over themselves, with no carrier.
    pub in_person: bool,
    /// The marketplace's commission at acceptance, in hundredths of a percent.
    pub commission_basis_points: u16,

    pub checkout: CheckoutPhase,
    /// When an unredeemed checkout lapses.
    pub checkout_expires_at: Timestamp,
    pub totals: Option<Totals>,
    /// Whether `totals` may be older than a payment. While it is set, no overpayment is refunded.
    pub totals_unconfirmed: bool,
    pub deposit_accepted: bool,

    pub holds: Vec<Hold>,
    /// Whether the holds have reached the deposit, or for a deal without one, have funded it.
    pub is_secured: bool,
    pub funded_at: Option<Timestamp>,

    pub committed_to_ship: bool,
    /// The first inspection result. Later ones are recorded and change nothing.
    pub inspection_passed: Option<bool>,
    pub shipped: bool,
    /// When the carrier or the gateway first saw a delivery. Release conditions count from it.
    pub delivered_at: Option<Timestamp>,
    /// When any party, the seller included, first signed something that implies a delivery.
    pub delivery_evidence_at: Option<Timestamp>,
    pub handed_over: bool,
    pub custody: Vec<Handover>,
    pub deliveries: Deliveries,
    /// Whether the buyer has signed that goods arrived.
    pub received: bool,
    /// Whether a return was completed after the buyer's `not_as_described`.
    pub returned: bool,
    pub informative_events: u8,

    pub verdict: Option<Verdict>,
    /// Whether the buyer has ever rejected it. That stops the release timer, even after a revision.
    pub has_complained: bool,
    /// Whether any of those rejections was `not_as_described`.
    pub has_quality_complaint: bool,
    /// The partial refund that the seller offers if the buyer accepts the item.
    pub refund_offer: Option<u64>,

    /// When the party who must act next got that duty.
    pub waiting_since: Timestamp,
    pub dispute: Option<DisputeSource>,
    /// Whether the marketplace has suspended every settlement.
    pub is_frozen: bool,
    /// The built-in arbiter's latest ruling.
    pub ruling: Option<Ruling>,

    /// Once set, only staff can change it: on a frozen deal, before anything is released.
    pub terminal: Option<TerminalState>,
    pub outcome: Option<Outcome>,
    /// Whether a ruling set `terminal`.
    pub is_ruled: bool,
    /// Whether the holder has settled any part of the payment since `terminal` was set.
    pub has_started_settlement: bool,
    /// Whether the holder has settled every part of the payment. It is never cleared.
    pub is_settled: bool,

    /// What the seller has agreed to pay back after a release.
    pub repayment_agreed: u64,
    /// The part of `repayment_agreed` that the holder has collected.
    pub repaid: u64,
    /// The part of `repaid` that went to the buyer.
    pub repaid_to_buyer: u64,
    /// The part of `repaid` that the marketplace keeps for a chargeback that still stands.
    pub repaid_for_chargeback: u64,
    /// The part of `repaid` that went back to the seller when a chargeback was reversed.
    pub returned_to_seller: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CheckoutPhase {
    Unredeemed,
    /// The create request was forwarded, and the upstream has not responded.
    Claimed {
        at: Timestamp,
    },
    /// The upstream has a session that can still be paid.
    Open {
        at: Timestamp,
        cancelling: bool,
    },
    Completed,
    Canceled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Accepted,
    /// The reason, the time, and the event's `jti`.
    Rejected(Rejection, Timestamp, Uuid),
}

/// Why a deal is disputed, which determines what can end the dispute besides a ruling event or a concession.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DisputeSource {
    /// A deadline passed before the deal was funded. The payment ends it.
    OverduePayment,
    /// A party asked, the parties contradict each other, or one was inactive. The built-in arbiter can end it.
    Party,
    /// Staff opened it, or a chargeback did.
    Marketplace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum TerminalState {
    /// The payment is released, less `partial_refund`, which goes back to the buyer.
    Release { partial_refund: u64 },
    /// The whole payment goes back to the buyer.
    Refund,
    /// The buyer did not pay.
    Lapsed,
    /// The seller, an arbiter or staff ended it before it was paid.
    Cancelled,
}

impl TerminalState {
    pub const FULL_RELEASE: Self = Self::Release { partial_refund: 0 };
}

/// One `funds_held`, and what has left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    pub id: Uuid,
    pub holder: ProfileUrl,
    pub amount: Price,
    pub schedule: Option<String>,
    /// Whether it could not pay for the deal when it was reported: its currency differs, or no checkout was live.
    pub stray: bool,
    /// What the holder was authorized to release. A release of 0 pays the seller from the marketplace's money.
    pub released: Option<u64>,
    pub refunded: u64,
    pub charged_back: u64,
}

impl DealState {
    /// The state at acceptance. `release_after_hours` is the buyer's choice, for a digital item.
    pub fn new(
        terms: DealTerms,
        listed: PublicTerms,
        release_after_hours: Option<u16>,
        in_person: bool,
        commission_basis_points: u16,
        at: Timestamp,
    ) -> Self {
        let deposit = listed.deposit_for(terms.price);
        let undisputed_hours = release_after_hours.or(listed.undisputed_hours);
        let checkout_timeout = if deposit.is_some() { SELLER_WINDOW } else { get_payment_timeout(&listed) };
        Self {
            terms,
            listed: PublicTerms { deposit, undisputed_hours, ..listed },
            in_person,
            commission_basis_points,
            checkout: CheckoutPhase::Unredeemed,
            checkout_expires_at: at + checkout_timeout,
            totals: None,
            totals_unconfirmed: false,
            deposit_accepted: false,
            holds: Vec::new(),
            is_secured: false,
            funded_at: None,
            committed_to_ship: false,
            inspection_passed: None,
            shipped: false,
            delivered_at: None,
            delivery_evidence_at: None,
            handed_over: false,
            custody: Vec::new(),
            deliveries: Deliveries::default(),
            received: false,
            returned: false,
            informative_events: 0,
            verdict: None,
            has_complained: false,
            has_quality_complaint: false,
            refund_offer: None,
            waiting_since: at,
            dispute: None,
            is_frozen: false,
            ruling: None,
            terminal: None,
            outcome: None,
            is_ruled: false,
            has_started_settlement: false,
            is_settled: false,
            repayment_agreed: 0,
            repaid: 0,
            repaid_to_buyer: 0,
            repaid_for_chargeback: 0,
            returned_to_seller: 0,
        }
    }

    /// The buyer's `rejected`, while it stands.
    pub fn get_complaint(&self) -> Option<Complaint> {
        let Verdict::Rejected(reason, _, id) = self.verdict? else { return None };
        Some(Complaint { id, reason })
    }

    /// An amount in the deal's currency.
    pub fn to_price(&self, amount: u64) -> Price {
        self.terms.price.with_amount(amount)
    }
}
