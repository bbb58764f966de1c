//! Holds what callers were told against what is stored. It knows the protocol, and not the gateway's code.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Instant,
};

use rctp_wire::{
    action::Action,
    decision::Reason,
    event::{Checkpoint, Meaning},
    id::RecordId,
    jws::Unverified,
    key::KeySet,
    log::{Node, Tiles},
    noun::{DealStatus, Record},
    record::{self, Entry, VerifiedEntry},
};

use super::load::Ack;

/// An event in a feed that has a webhook.
#[derive(Clone)]
pub(super) struct WebhookEvent {
    pub(super) id: String,
    /// The feed's index and the deal's id, if it is a deal's event.
    pub(super) order_key: Option<(usize, String)>,
    /// When the webhook first received it.
    pub(super) received_at: Option<Instant>,
}

#[derive(Clone)]
pub(super) struct Evidence {
    pub(super) keys: KeySet,
    pub(super) acks: Vec<Ack>,
    pub(super) records: BTreeMap<RecordId, Vec<String>>,
    /// What the buyers' feeds say, such as `offer.created off_…`, and what the marketplace's says of deals.
    pub(super) told: Vec<String>,
    /// In each feed's order.
    pub(super) webhook_events: Vec<WebhookEvent>,
    /// The log's stored leaves, the index that each entry and outcome is given, and every checkpoint that was served.
    pub(super) leaves: Vec<Node>,
    pub(super) indexes: Vec<(Node, Option<i64>)>,
    pub(super) checkpoints: BTreeMap<u64, Vec<Node>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    LostDecision,
    EffectTwice,
    ForkedRecord,
    SoldTwice,
    BudgetOverspent,
    LostEvent,
    EventOutOfOrder,
    ForkedLog,
    NotLoggedOnce,
    MoneyNotConserved,
}

pub(super) fn read(jws: &str) -> Entry {
    Unverified::parse(jws).unwrap().claims().unwrap()
}

pub(super) fn makes_a_deal(entry: &Entry) -> bool {
    entry.content.deal_id.is_some() && entry.content.deal_terms.is_some()
}

/// In every entry the shares sum to what is held, and no more has been paid out than is held. In
/// a settled deal all of it has been, and the refunds are the buyer's share.
fn is_money_conserved(entries: &[VerifiedEntry]) -> bool {
    let (mut held, mut released, mut refunded) = (0, 0, 0);
    entries.iter().all(|VerifiedEntry { entry, event, .. }| {
        if let Some(event) = event {
            let amount = event.amount.map(|amount| i128::from(amount.amount));
            // With no amount, an event settles all that is still held.
            let amount = amount.unwrap_or(held - released - refunded);
            match event.meaning() {
                Meaning::Checkpoint(Checkpoint::FundsHeld) => held += amount,
                Meaning::Checkpoint(Checkpoint::Released | Checkpoint::Refund) if amount == 0 => {
                    return false;
                }
                Meaning::Checkpoint(Checkpoint::Released) => released += amount,
                Meaning::Checkpoint(Checkpoint::Refund) => refunded += amount,
                _ => {}
            }
        }
        let Some(shares) = entry.content.settlement else { return event.is_none() || held == 0 };
        let is_settled =
            matches!(entry.content.deal_status, Some(DealStatus::Released | DealStatus::Refunded));
        shares.sum_shares() == held
            && released + refunded <= held
            && (!is_settled || (released + refunded == held && refunded == shares.buyer.into()))
    })
}

impl Evidence {
    /// Each kind of fault that was found, with an example.
    pub(super) fn check(&self) -> BTreeMap<Finding, String> {
        let mut findings = BTreeMap::new();
        let mut require = |holds: bool, finding, about: &dyn std::fmt::Display| {
            if !holds {
                findings.entry(finding).or_insert_with(|| about.to_string());
            }
        };
        let stored: HashSet<&str> = self.records.values().flatten().map(String::as_str).collect();
        let mut first_answers = HashMap::new();
        for ack in &self.acks {
            require(stored.contains(&*ack.receipt), Finding::LostDecision, &ack.receipt);
            let is_same =
                !ack.is_kept || *first_answers.entry(ack.call).or_insert(&ack.receipt) == &ack.receipt;
            require(is_same, Finding::EffectTwice, &ack.receipt);
        }
        let acked: HashSet<&str> = self.acks.iter().map(|ack| &*ack.receipt).collect();
        let (mut told, mut events, mut sold, mut spent) =
            (HashSet::new(), HashSet::new(), HashSet::new(), HashMap::<_, u32>::new());
        for line in self.told.iter().filter(|line| !told.insert(line.as_str())) {
            require(!line.starts_with("offer.created"), Finding::EffectTwice, line);
        }
        let mut latest_arrivals = HashMap::new();
        for event in &self.webhook_events {
            require(event.received_at.is_some(), Finding::LostEvent, &event.id);
            if let (Some(order_key), Some(received_at)) = (&event.order_key, event.received_at) {
                let is_in_order = latest_arrivals.insert(order_key, received_at) < Some(received_at);
                require(is_in_order, Finding::EventOutOfOrder, &event.id);
            }
        }

        for (id, entries) in &self.records {
            let verified = record::verify(&Record { id: *id, entries: entries.clone() }, &self.keys);
            require(verified.bad.is_none(), Finding::ForkedRecord, id);
            require(is_money_conserved(&verified.entries), Finding::MoneyNotConserved, id);
            let mut statuses = BTreeSet::new();
            for (jws, entry) in entries.iter().zip(verified.entries.iter().map(|read| &read.entry)) {
                let said = &entry.content;
                let is_new_offer = said.decision.as_deref() == Some("auto")
                    && matches!(said.action, Some(Action::OfferCreate | Action::OfferCounter));
                let is_spend = said.reason == Some(Reason::BelowFloor);
                // Every call was retried until it was answered, so an effect that nobody heard of is a second one.
                require(!(is_new_offer || is_spend) || acked.contains(&**jws), Finding::EffectTwice, jws);
                require(
                    said.event.clone().is_none_or(|event| events.insert(event)),
                    Finding::EffectTwice,
                    jws,
                );
                if makes_a_deal(entry) || said.outcome.as_deref() == Some("reserved") {
                    require(sold.insert(id.listing), Finding::SoldTwice, &id.listing);
                }
                for (whose, budget) in [(Some(id.own), 3), (None, 10)].into_iter().filter(|_| is_spend) {
                    let count = spent.entry((id.listing, said.agent.clone(), whose)).or_default();
                    *count += 1;
                    require(*count <= budget, Finding::BudgetOverspent, id);
                }
                statuses.extend(
                    said.offer_id.filter(|_| is_new_offer).map(|offer| format!("offer.created {offer}")),
                );
                statuses.extend(
                    said.deal_id.zip(said.deal_status).map(|(deal, status)| format!("{deal} {status}")),
                );
            }
            for line in statuses {
                require(told.contains(&*line), Finding::LostEvent, &line);
            }
        }
        findings
    }

    pub(super) fn check_log(&self) -> BTreeSet<Finding> {
        let (mut tree, mut findings) = (Tiles::new(0, BTreeMap::new()), BTreeSet::new());
        for (size, roots) in &self.checkpoints {
            let grown = self
                .leaves
                .get(tree.size() as usize..*size as usize)
                .map(|more| more.iter().for_each(|leaf| tree.push(*leaf).unwrap()));
            if grown.is_none() || roots.iter().any(|root| *root != tree.root().unwrap()) {
                findings.insert(Finding::ForkedLog);
            }
        }
        let is_in_place = |(leaf, index): &(Node, Option<i64>)| {
            index.and_then(|index| self.leaves.get(index as usize)) == Some(leaf)
        };
        if self.indexes.len() != self.leaves.len() || !self.indexes.iter().all(is_in_place) {
            findings.insert(Finding::NotLoggedOnce);
        }
        findings
    }
}
