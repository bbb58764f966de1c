//! Reads a deal in row format 1, which version 0.1.0 wrote. It is stored in the current format when it next changes.

use rctp_wire::{
    digest::Digest,
    event::Rejection,
    id::{BidId, DealId, SellerId},
    noun::{DealTerms, Handover, PublicTerms, Repayment},
    posted::Order,
    price::Price,
    profile::ProfileUrl,
    record::Head,
    reputation::{Outcome, Parties},
    ruling::Ruling,
    time::Timestamp,
};
use serde::Deserialize;
use uuid::Uuid;

use super::Deal;
use crate::deal::{CheckoutPhase, DealState, Deliveries, DisputeSource, Hold, TerminalState, Verdict};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredDeal {
    id: DealId,
    seller: SellerId,
    item_id: String,
    buyer: ProfileUrl,
    buyer_key: Digest,
    parties: Parties,
    terms: DealTerms,
    order: Option<Order>,
    bid: Option<BidId>,
    listed: PublicTerms,
    in_person: bool,
    head: Head,
    checkout: StoredCheckout,
    checkout_expires_at: Timestamp,
    needs_mandate: bool,
    deposit_accepted: bool,
    committed_to_ship: bool,
    passport: Option<Vec<String>>,
    holds: Vec<StoredHold>,
    funded_at: Option<Timestamp>,
    inspection_passed: Option<bool>,
    shipped: bool,
    delivered_at: Option<Timestamp>,
    handed_over: bool,
    custody: Vec<Handover>,
    deliveries: Deliveries,
    received: bool,
    returned: bool,
    verdict: Option<Verdict>,
    is_clock_stopped: bool,
    informative_events: u8,
    waiting_since: Timestamp,
    disputed: bool,
    ending: Option<StoredEnding>,
    repayment: Option<Repayment>,
    case: StoredCase,
    ruling: Option<Ruling>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredCheckout {
    Unredeemed,
    Claimed { key: Digest, at: Timestamp },
    Open { key: Digest, session: String, at: Timestamp, cancelling: bool },
    Completed { key: Digest, session: String },
    Canceled,
}

#[derive(Deserialize)]
struct StoredHold {
    id: Uuid,
    holder: ProfileUrl,
    amount: Price,
    schedule: Option<String>,
    stray: bool,
    settled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredEnding {
    Due(StoredDirection),
    Lapsed,
    Cancelled,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredDirection {
    Release,
    Refund,
}

/// The arbiter's copy of the deal. Its other members repeat the deal's own.
#[derive(Deserialize)]
struct StoredCase {
    delivered_at: Option<Timestamp>,
    is_about_quality: bool,
    outcome: Option<Outcome>,
    is_ruled: bool,
}

pub(super) fn parse_deal(json: &str) -> serde_json::Result<Deal> {
    let stored: StoredDeal = serde_json::from_str(json)?;
    let (checkout, checkout_key, session_id) = match stored.checkout {
        StoredCheckout::Unredeemed => (CheckoutPhase::Unredeemed, None, None),
        StoredCheckout::Claimed { key, at } => (CheckoutPhase::Claimed { at }, Some(key), None),
        StoredCheckout::Open { key, session, at, cancelling } => {
            (CheckoutPhase::Open { at, cancelling }, Some(key), Some(session))
        }
        StoredCheckout::Completed { key, session } => (CheckoutPhase::Completed, Some(key), Some(session)),
        StoredCheckout::Canceled => (CheckoutPhase::Canceled, None, None),
    };
    let terminal = stored.ending.map(|ending| match ending {
        StoredEnding::Due(StoredDirection::Release) => TerminalState::FULL_RELEASE,
        StoredEnding::Due(StoredDirection::Refund) => TerminalState::Refund,
        StoredEnding::Lapsed => TerminalState::Lapsed,
        StoredEnding::Cancelled => TerminalState::Cancelled,
    });
    let settled_flags: Vec<_> =
        stored.holds.iter().filter(|hold| !hold.stray).map(|hold| hold.settled).collect();
    let convert_hold = |StoredHold { id, holder, amount, schedule, stray, settled }| {
        let is_released = settled && !stray && terminal == Some(TerminalState::FULL_RELEASE);
        let refunded = if settled && !is_released { amount.amount } else { 0 };
        let released = is_released.then_some(amount.amount);
        Hold { id, holder, amount, schedule, stray, released, refunded, charged_back: 0 }
    };
    // In format 1, funding ended every dispute.
    let dispute_source =
        if stored.funded_at.is_none() { DisputeSource::OverduePayment } else { DisputeSource::Party };
    let mut state = DealState {
        terms: stored.terms,
        listed: stored.listed,
        in_person: stored.in_person,
        commission_basis_points: 0,
        checkout,
        checkout_expires_at: stored.checkout_expires_at,
        totals: None,
        totals_unconfirmed: false,
        deposit_accepted: stored.deposit_accepted,
        holds: stored.holds.into_iter().map(convert_hold).collect(),
        is_secured: !settled_flags.is_empty(),
        funded_at: stored.funded_at,
        committed_to_ship: stored.committed_to_ship,
        inspection_passed: stored.inspection_passed,
        shipped: stored.shipped,
        delivered_at: stored.delivered_at,
        delivery_evidence_at: stored.case.delivered_at,
        handed_over: stored.handed_over,
        custody: stored.custody,
        deliveries: stored.deliveries,
        received: stored.received,
        returned: stored.returned
            && matches!(stored.verdict, Some(Verdict::Rejected(Rejection::NotAsDescribed, ..))),
        informative_events: stored.informative_events,
        verdict: stored.verdict,
        has_complained: stored.is_clock_stopped,
        has_quality_complaint: stored.case.is_about_quality,
        refund_offer: None,
        waiting_since: stored.waiting_since,
        dispute: (stored.disputed && terminal.is_none()).then_some(dispute_source),
        is_frozen: false,
        ruling: stored.ruling,
        terminal,
        outcome: stored.case.outcome,
        is_ruled: stored.case.is_ruled,
        has_started_settlement: settled_flags.contains(&true),
        is_settled: !settled_flags.is_empty() && !settled_flags.contains(&false),
        repayment_agreed: 0,
        repaid: 0,
        repaid_to_buyer: 0,
        repaid_for_chargeback: 0,
        returned_to_seller: 0,
    };
    if stored.repayment.is_some() {
        state.repayment_agreed = state.get_seller_share();
    }
    if stored.repayment == Some(Repayment::Made) {
        // Format 1 repaid the buyer everything that had been released.
        state.repaid = state.repayment_agreed;
        state.repaid_to_buyer = state.holds.iter().filter_map(|hold| hold.released).sum();
    }
    Ok(Deal {
        id: stored.id,
        seller: stored.seller,
        item_id: stored.item_id,
        buyer: stored.buyer,
        buyer_key: stored.buyer_key,
        parties: stored.parties,
        order: stored.order,
        bid: stored.bid,
        private: None,
        head: stored.head,
        checkout_key,
        session_id,
        needs_mandate: stored.needs_mandate,
        passport: stored.passport,
        state,
    })
}
