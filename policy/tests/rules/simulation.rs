//! Thousands of random histories, each judged after every move.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rctp_policy::{
    Reply,
    call::{DealAct, Request, SellerVerb},
    deal::{CheckoutPhase, DisputeSource, StaffAct, replay},
    row::Deal,
};
use rctp_wire::{
    action::Tier,
    digest::Digest,
    id::DealId,
    noun::{self, DealStatus, HoldStatus, ListingStatus},
    record::{Entry, EntryType},
    reputation::Stage,
    time::DAY,
};
use serde_json::json;

use crate::{
    bank::{Account, Bank},
    history::{CONTENTS, History, Move},
    model::{Model, Moment},
    world::{LISTING, World, nouns, rules, said, sha256},
};

const HISTORIES: u64 = 2000;
const MOVES: usize = 48;
const COMMISSION_BASIS_POINTS: u16 = 750;

#[test]
fn random_histories_keep_every_invariant() {
    let mut rules = rules();
    rules.market.commission_basis_points = COMMISSION_BASIS_POINTS;
    let (rules, mut seen) = (Arc::new(rules), BTreeMap::<DealStatus, u32>::new());
    let (mut outcomes, mut rulings, mut most_versions) = (BTreeSet::new(), BTreeSet::new(), 0);
    for seed in 0..HISTORIES {
        let mut judge =
            Judge { floor: 40_000, deals: BTreeMap::new(), moves: Vec::new(), shown: BTreeMap::new() };
        let mut history = History::new(&rules, seed, judge.floor);
        for _ in 0..MOVES {
            let next = history.choose(true);
            let reply = history.make(&next);
            judge.moves.push((next, reply.as_ref().map(said)));
            if let Err(fault) = judge.after_move(&mut history, reply) {
                judge.moves.iter().for_each(|made| println!("{made:?}"));
                panic!("seed {seed}: {fault}\n{:?}", judge.deals);
            }
        }
        history.world.sweep();
        for (id, buyer, _) in &history.deals {
            let deal = history.world.deal(*id);
            *seen.entry(deal.get_status()).or_default() += 1;
            outcomes.extend(deal.outcome);
            rulings.extend(deal.ruling.map(|ruling| (ruling.finding, ruling.money)));
            most_versions = most_versions.max(deal.deliveries.all().len());
            assert!(is_public_once(&history.world, &deal), "seed {seed}: its milestones are wrong");
            assert!(is_state_replayed(&history.world, &deal), "seed {seed}: the state differs offline");
            assert!(filing_order_is_idle(&history.world, *id, buyer), "seed {seed}: who files matters");
            assert!(has_a_way_out(history.world.clone(), *id), "seed {seed}: money is stuck");
        }
        assert!(seed % 16 != 0 || chains_hold(&history.world), "seed {seed}: a record is broken");
    }
    assert_eq!(seen.len(), 13, "the histories must end in every status: {seen:?}");
    assert_eq!(outcomes.len(), 14, "and with every outcome: {outcomes:?}");
    assert_eq!(rulings.iter().map(|(finding, _)| finding).collect::<BTreeSet<_>>().len(), 5, "{rulings:?}");
    assert!(most_versions >= 4, "and some must be revised often");
}

struct Judge {
    floor: u64,
    deals: BTreeMap<DealId, Model>,
    moves: Vec<(Move, Option<String>)>,
    /// Each deal as it was before the last move.
    shown: BTreeMap<DealId, noun::Deal>,
}

fn require(holds: bool, fault: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

impl Judge {
    fn after_move(&mut self, history: &mut History, reply: Option<Reply>) -> Result<(), String> {
        let (made, verdict) = self.moves.last().cloned().unwrap();
        let (is_auto, world) = (verdict.as_deref() == Some("auto"), &mut history.world);
        let at = (world.now.unix(), self.moves.len());
        match &made {
            Move::Deliver(deal, content, is_careful) => {
                let model = self.deals.get_mut(deal).unwrap();
                require(
                    is_auto == (!world.grant.revoked && model.takes_delivery(*is_careful, at.0)),
                    "a delivery was misjudged",
                )?;
                is_auto.then(|| model.deliver(sha256(content).to_string(), *content == CONTENTS[0], at));
            }
            Move::File(_, deal) if is_auto => self.deals.get_mut(deal).unwrap().file(at),
            Move::Agent(verb) if is_auto => {
                if let SellerVerb::Refund(deal) | SellerVerb::RefundAmount(deal, _) = verb {
                    let model = self.deals.get_mut(deal).unwrap();
                    let amount = verb.get_refund_amount().map(|amount| amount.amount);
                    match amount {
                        _ if model.due(at.0).is_some() => {
                            let share = model.bank.get_seller_share(model.has("funded")) + model.bank.repaid
                                - model.bank.repayment_agreed;
                            require(
                                amount.is_none_or(|amount| amount <= share),
                                "a seller repays more than their share",
                            )?;
                            model.bank.repayment_agreed += amount.unwrap_or(share);
                        }
                        Some(amount) if amount < model.bank.get_payment() => model.bank.offer = amount,
                        _ => model.note("cancelled", at),
                    }
                }
                require(!world.grant.revoked, "a revoked agent acted")?;
                require(world.grant.tiers[&verb.action()] == Tier::Auto, "an agent acted above its tier")?;
            }
            Move::SetFloor(floor) if is_auto => self.floor = *floor,
            Move::Sign(deal, act) if is_auto => {
                let fact =
                    if *act == DealAct::ConfirmedReturn { "cancelled".into() } else { act.to_string() };
                self.deals.get_mut(deal).unwrap().note(&fact, at);
            }
            Move::ReadTotal(deal, _) => {
                self.deals.get_mut(deal).unwrap().bank.total =
                    world.deal(*deal).totals.map(|totals| totals.total);
            }
            Move::Staff(deal, act) if is_auto => self.apply_staff_act(*deal, *act, at)?,
            Move::Event(who, deal, claims) => self.event(world, (who, *deal, claims), is_auto)?,
            _ => {}
        }
        if let Some(Reply::Done(nouns) | Reply::Created(nouns)) = reply {
            let is_new = matches!(
                made,
                Move::Offer(..)
                    | Move::Approve(_)
                    | Move::Agent(SellerVerb::Counter { .. } | SellerVerb::Accept(_))
            );
            let prices = nouns.offer.iter().filter(|_| is_new).map(|offer| offer.deal_terms.price);
            let mut prices = prices.chain(nouns.listing.iter().map(|listing| listing.list_price));
            require(prices.all(|price| price.amount >= self.floor), "a price under the floor got through")?;
            if let Some(deal) = nouns.deal.filter(|deal| !self.deals.contains_key(&deal.id)) {
                require(
                    matches!(made, Move::Approve(_) | Move::Agent(SellerVerb::Accept(_))),
                    "nobody accepted",
                )?;
                let in_person = deal.deal_terms.fulfillment_option_id == "meetup";
                // A change of terms that names only the floor puts the others back to their defaults.
                let condition = if world.read(|tx| tx.listing(LISTING)).unwrap().epoch == 1
                    || history.promises.is_some()
                {
                    history.condition
                } else {
                    "accepted"
                };
                self.deals.insert(
                    deal.id,
                    Model {
                        condition,
                        in_person,
                        promises: history.promises,
                        bank: Bank {
                            price: deal.deal_terms.price.amount,
                            deposit: deal.schedules.first().map(|deposit| deposit.amount.amount),
                            commission_basis_points: COMMISSION_BASIS_POINTS.into(),
                            ..Bank::default()
                        },
                        ..Model::default()
                    },
                );
            }
        }
        self.check_deals(world)
    }

    fn apply_staff_act(&mut self, id: DealId, act: StaffAct, at: Moment) -> Result<(), String> {
        let model = self.deals.get_mut(&id).unwrap();
        let is_overturned = match act {
            StaffAct::Dispute => model.due(at.0).is_some(),
            StaffAct::Cancel => model.due(at.0) == Some("release"),
            _ => false,
        };
        if is_overturned {
            require(self.shown[&id].frozen, "staff overturned a deal that was not frozen")?;
            require(
                model.bank.accounts.iter().all(|account| account.released == 0),
                "a release was overturned",
            )?;
            model.overturn_ending();
        }
        match act {
            StaffAct::Cancel => model.note("cancelled", at),
            StaffAct::WaiveRepayment => model.bank.repayment_agreed = model.bank.repaid,
            _ => {}
        }
        Ok(())
    }

    fn event(
        &mut self,
        world: &mut World,
        (who, id, claims): (&str, DealId, &serde_json::Value),
        is_auto: bool,
    ) -> Result<(), String> {
        let (at, deal) = ((world.now.unix(), self.moves.len()), world.deal(id));
        let model = self.deals.get_mut(&id).unwrap();
        match claims["type"].as_str().unwrap() {
            event_type @ ("released"
            | "refund"
            | "example.market:repaid"
            | "example.market:chargeback"
            | "example.market:chargeback_reversed") => {
                let before = &self.shown[&id];
                let hold = before.holds.iter().find(|hold| claims["hold"] == hold.id.to_string());
                let due = hold.and_then(|hold| match event_type {
                    "released" => hold.release_due,
                    "refund" => hold.refund_due,
                    _ => None,
                });
                let asks_what_is_due = due.is_some() && claims["amount"] == json!(due) && !before.frozen;
                require(is_auto || !asks_what_is_due, "what was shown as due was refused")?;
                require(
                    !is_auto || event_type != "released" || model.due(at.0) == Some("release"),
                    "an early release",
                )?;
                let returned = deal.returned_to_seller - model.bank.returned_to_seller;
                let reversed =
                    claims["amount"]["amount"].as_u64().filter(|_| event_type.ends_with("reversed"));
                require(returned <= reversed.unwrap_or(0), "the seller got back more than was reversed")?;
                model.bank.returned_to_seller += returned;
                require(deal.returned_to_seller <= deal.repaid, "the seller got back more than they repaid")?;
                if is_auto { model.bank.book_event(claims, before) } else { Ok(()) }
            }
            _ if who == "seller" => require(!is_auto, "the seller's agent signed for the buyer"),
            "funds_held" => {
                let hold = deal.holds.last().unwrap();
                model.bank.accounts.push(Account {
                    amount: hold.amount.amount,
                    is_stray: hold.stray,
                    ..Account::default()
                });
                require(is_auto, "funds_held was not recorded")
            }
            "return" => {
                let counts =
                    claims["status"] == "completed" && model.complaint.as_deref() == Some("not_as_described");
                (is_auto && counts).then(|| model.note("returned", at));
                Ok(())
            }
            "example.market:received" if model.promises.is_some() => {
                let version = model.versions.iter_mut().rfind(|(digest, _)| claims["sha256"] == *digest);
                require(
                    is_auto == version.map(|(_, is_signed)| *is_signed = true).is_some(),
                    "a receipt was misjudged",
                )
            }
            "ruling" if is_auto && !model.has("disputed") => Err("a ruling with no dispute".into()),
            "ruling" if is_auto && let Some(amount) = claims["amount"]["amount"].as_u64() => {
                let payment = model.bank.get_releasable_payment(model.has("funded"));
                let is_whole = amount == payment;
                require((1..=payment).contains(&amount), "a ruling refunds more than was paid")?;
                model.bank.partial_refund = if is_whole { 0 } else { amount };
                model.note(if is_whole { "refund" } else { "release" }, at);
                Ok(())
            }
            kind => {
                if is_auto && kind == "accepted" && model.due(at.0).is_none() {
                    model.bank.partial_refund = model.bank.offer;
                }
                let detail = claims.get("status").or(claims.get("reason")).and_then(|detail| detail.as_str());
                is_auto.then(|| model.note(detail.unwrap_or(kind.trim_start_matches("example.market:")), at));
                // `accepted` has no reason, and withdraws the complaint.
                if is_auto && matches!(kind, "rejected" | "accepted") {
                    model.complaint = detail.map(str::to_owned);
                }
                Ok(())
            }
        }
    }

    fn check_deals(&mut self, world: &mut World) -> Result<(), String> {
        let (now, mut live) = (world.now.unix(), 0);
        for (id, model) in &mut self.deals {
            let deal = world.deal(*id);
            let at = (now, self.moves.len());
            for (fact, amount) in
                [("paid", model.bank.deposit.unwrap_or(model.bank.price)), ("funded", model.bank.price)]
            {
                let is_live = model.due(now).is_none() || model.first.get("paid") == Some(&at);
                if is_live && !deal.has_ended_unpaid() && !model.has(fact) && model.bank.covers_amount(amount)
                {
                    model.note(fact, at);
                    if std::mem::take(&mut model.is_payment_overdue) {
                        model.first.remove("disputed");
                    }
                }
            }
            let due = match deal.get_status() {
                DealStatus::ReleaseDue | DealStatus::Released => Some("release"),
                DealStatus::RefundDue | DealStatus::Refunded => Some("refund"),
                _ => None,
            };
            require(
                due == model.due(now),
                &format!("{id} is {}, and the model says {:?}", deal.get_status(), model.due(now)),
            )?;
            require(deal.funded_at.is_some() == model.has("funded"), "funded by less than its price")?;
            if deal.get_status() == DealStatus::Disputed {
                let is_staff_dispute = deal.dispute == Some(DisputeSource::Marketplace);
                model.is_payment_overdue |= !model.has("disputed") && !model.has("funded");
                model.is_payment_overdue &= !is_staff_dispute;
                model.note("disputed", at);
                is_staff_dispute.then(|| model.note("staff_disputed", at));
            } else {
                require(deal.terminal.is_some() || !model.has("disputed"), "a dispute ended with no ruling")?;
            }
            if deal.terminal.is_some() {
                model.bank.offer = 0;
            }
            let shown = world.describe_deal(*id);
            model.bank.check_settlement(
                &shown,
                model.has("paid") && due != Some("refund"),
                model.has("funded"),
            )?;
            self.shown.insert(*id, shown);
            live +=
                usize::from(!deal.has_ended_unpaid() || matches!(deal.checkout, CheckoutPhase::Open { .. }));
        }
        let is_open = world.read(|tx| tx.listing(LISTING)).unwrap().status == ListingStatus::Open;
        require(live + usize::from(is_open) <= 1, "the item can be sold twice")
    }
}

/// With neither buyer nor seller ever heard from again, time, staff, an arbiter and the holder settle
/// every hold. Each part is then refused a second time.
fn has_a_way_out(mut world: World, id: DealId) -> bool {
    let is_settled = |hold: &noun::Hold| matches!(hold.status, HoldStatus::Released | HoldStatus::Refunded);
    let deal = world.describe_deal(id);
    if !deal.holds.iter().all(is_settled) && deal.next.is_none() {
        return false;
    }
    world.now = world.now + 37 * DAY;
    world.event("arbiter", id, json!({"type": "ruling", "status": "refund"}));
    for act in [StaffAct::Unfreeze, StaffAct::EndCheckout, StaffAct::WaiveRepayment] {
        nouns(world.apply_staff_act(id, act));
    }
    for hold in world.describe_deal(id).holds {
        for (event_type, due) in [("released", hold.release_due), ("refund", hold.refund_due)] {
            let claims = json!({"type": event_type, "hold": hold.id, "amount": due});
            if due.is_some() {
                nouns(world.event("holder", id, claims.clone()));
                assert_eq!(said(&world.event("holder", id, claims)), "already_settled");
            }
        }
    }
    let deal = world.describe_deal(id);
    deal.holds.iter().all(is_settled) && deal.next.is_none()
}

/// Its milestones are in an order that an auditor takes, and it has ended there if it has ended at all.
fn is_public_once(world: &World, deal: &Deal) -> bool {
    use DealStatus::*;
    let its_own =
        world.milestones.iter().filter(|milestone| milestone.deal == Digest::of(deal.id.to_string()));
    let last = its_own
        .map(|milestone| milestone.stage)
        .try_fold(None, |before, stage| stage.follows(before).then_some(Some(stage)));
    let has_ended = matches!(deal.get_status(), Released | Refunded | Lapsed | Cancelled);
    last.is_some_and(|last| has_ended == matches!(last, Some(Stage::Ended { .. } | Stage::Repaid)))
}

fn is_state_replayed(world: &World, deal: &Deal) -> bool {
    let entries = world.entries.iter().map(|payload| serde_json::from_slice::<Entry>(payload).unwrap());
    let entries: Vec<_> = entries
        .filter(|entry| entry.record_id == deal.id.negotiation().record())
        .map(|entry| (entry.content.event.as_ref().map(|event| serde_json::from_str(event).unwrap()), entry))
        .collect();
    let replayed = replay(entries.iter().map(|(event, entry)| (entry, event.as_ref())));
    let format_record = || json!(entries.iter().map(|(_, entry)| entry).collect::<Vec<_>>());
    let replayed = replayed.unwrap_or_else(|error| panic!("{error}\n{}", format_record())).unwrap();
    replayed.is_recomputed && replayed.state == deal.state
}

/// Whoever files first gets the same ruling, and the other gets it again with no second one.
fn filing_order_is_idle(world: &World, id: DealId, buyer: &str) -> bool {
    let rulings = [[buyer, "seller"], ["seller", buyer]].map(|order| {
        let mut world = world.clone();
        (world.grant.revoked, world.entries) = (false, Vec::new());
        let rulings =
            order.map(|who| nouns(world.call(who, Request::Arbitrate(id))).deal.unwrap().ruling.unwrap());
        let made = world
            .entries
            .iter()
            .filter(|payload| serde_json::from_slice::<Entry>(payload).unwrap().r#type == EntryType::Ruling);
        assert!(made.count() <= 1);
        rulings
    });
    rulings.as_flattened().iter().all(|ruling| *ruling == rulings[0][0])
}

fn chains_hold(world: &World) -> bool {
    let mut heads = BTreeMap::new();
    world.entries.iter().all(|payload| {
        let entry: Entry = serde_json::from_slice(payload).unwrap();
        heads.insert(entry.record_id, (entry.seq + 1, Some(Digest::of(payload)))).unwrap_or_default()
            == (entry.seq, entry.prev)
    })
}
