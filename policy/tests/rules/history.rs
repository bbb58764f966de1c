//! Random histories. A history depends on its seed and on the decisions so far, and on nothing else.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rctp_policy::{
    Reply,
    call::{DealAct, Request, SellerAct, SellerVerb},
    deal::StaffAct,
    rules::Rules,
};
use rctp_wire::{
    action::{Action, Tier},
    id::{ApprovalId, DealId, OfferId},
    time::{DAY, HOUR},
};
use serde_json::{Value, json};

use crate::world::{LISTING, World, offer_request, sgd, sha256, terms};

pub(crate) const BUYERS: [&str; 3] = ["buyer", "buyer2", "buyer3"];
const DEPOSIT: u64 = 5000;
/// What a digital listing may promise, and something else.
pub(crate) const CONTENTS: [&str; 2] = ["promised", "other"];

#[derive(Clone, Debug)]
pub(crate) enum Move {
    Offer(&'static str, u64, &'static str),
    Withdraw(&'static str, OfferId),
    Decline(&'static str, OfferId),
    Agent(SellerVerb),
    Approve(ApprovalId),
    Refuse(ApprovalId),
    SetFloor(u64),
    Revoke,
    Wait(i64),
    Sweep,
    Claim(&'static str, DealId),
    Bind(DealId),
    EndSession(DealId, bool),
    Sign(DealId, DealAct),
    Event(&'static str, DealId, Value),
    Deliver(DealId, &'static str, bool),
    File(&'static str, DealId),
    ReadTotal(DealId, u64),
    Staff(DealId, StaffAct),
}

pub(crate) struct History {
    pub(crate) world: World,
    pub(crate) condition: &'static str,
    has_deposit: bool,
    /// For a digital listing, whether it promises a digest.
    pub(crate) promises: Option<bool>,
    rng: StdRng,
    /// Each offer with its buyer, and each deal with its buyer and price.
    offers: Vec<(OfferId, &'static str)>,
    pub(crate) deals: Vec<(DealId, &'static str, u64)>,
    asks: Vec<ApprovalId>,
    /// Moves that usually follow one another, so that histories get far.
    script: Vec<Move>,
}

impl History {
    pub(crate) fn new(rules: &Arc<Rules>, seed: u64, floor: u64) -> Self {
        let (mut rng, mut world) = (StdRng::seed_from_u64(seed), World::new(rules.clone()));
        world.is_stored = seed.is_multiple_of(16);
        for verb in
            [Action::OfferAccept, Action::OfferCounter, Action::ListingReprice, Action::DealCommitToShip]
        {
            world.grant.tiers.insert(verb, if rng.random_ratio(1, 3) { Tier::Ask } else { Tier::Auto });
        }
        let (condition, has_deposit) =
            (*["accepted", "delivered", "undisputed"].choose(&mut rng).unwrap(), rng.random_ratio(1, 4));
        let promises = (!has_deposit && rng.random_ratio(2, 5)).then(|| rng.random());
        let (term_set, condition) = match promises {
            Some(_) => ("digital/1", "undisputed"),
            None => (if has_deposit { "vehicles/1" } else { "goods.small/1" }, condition),
        };
        let promise = (promises == Some(true)).then(|| sha256(CONTENTS[0]));
        let terms = json!({"floor": floor, "release_condition": condition, "deposit": DEPOSIT, "deliver_within_days": 7, "sha256": promise});
        let world = world.listed(term_set, &terms);
        let (offers, deals, asks, script) = Default::default();
        Self { world, condition, has_deposit, promises, rng, offers, deals, asks, script }
    }

    pub(crate) fn choose(&mut self, may_set_floor: bool) -> Move {
        if self.rng.random_ratio(3, 4)
            && let Some(next) = self.script.pop()
        {
            return next;
        }
        let rng = &mut self.rng;
        let price =
            if rng.random() { rng.random_range(39_000..41_000) } else { rng.random_range(20_000..55_000) };
        let (buyer, delivery) = (*BUYERS.choose(rng).unwrap(), *["shipping", "meetup"].choose(rng).unwrap());
        let delivery = if self.promises.is_some() { "digital" } else { delivery };
        let (offer, its_buyer) =
            recent(&self.offers, rng).unwrap_or((OfferId::new(LISTING, 0.into()), buyer));
        match (rng.random_range(0..if self.deals.is_empty() { 22 } else { 70 }), recent(&self.asks, rng)) {
            (0..=2, _) => {
                Move::Wait(*[1, 600, HOUR, 6 * HOUR, DAY, 2 * DAY, 3 * DAY, 7 * DAY].choose(rng).unwrap())
            }
            (3, _) => Move::Sweep,
            (4, _) if rng.random_ratio(1, 8) => Move::Revoke,
            (5, _) if may_set_floor => Move::SetFloor(price),
            (6, _) => Move::Agent(SellerVerb::Reprice(LISTING, sgd(price))),
            (7, _) => {
                Move::Agent(SellerVerb::Counter { offer, terms: terms(price, delivery), expires_at: None })
            }
            (8, _) if rng.random() => Move::Withdraw(its_buyer, offer),
            (8, _) => Move::Decline(if rng.random() { "seller" } else { its_buyer }, offer),
            (9..=12, _) => Move::Agent(SellerVerb::Accept(offer)),
            (13, Some(ask)) => Move::Approve(ask),
            (14, Some(ask)) => Move::Refuse(ask),
            (22.., _) => self.on_deal(),
            _ => Move::Offer(buyer, price, delivery),
        }
    }

    fn on_deal(&mut self) -> Move {
        let rng = &mut self.rng;
        let (deal, buyer, price) = recent(&self.deals, rng).unwrap();
        if rng.random_ratio(1, 3) {
            return self.choose_money_move(deal, price);
        }
        let mut either = |a: &'static str, b: &'static str| if rng.random() { a } else { b };
        let events = [
            (
                "holder",
                json!({"type": "funds_held", "amount": sgd(price - u64::from(either("", "-") == "-"))}),
            ),
            (
                "holder",
                json!({"type": "funds_held", "amount": sgd(price - DEPOSIT), "schedule_id": "balance"}),
            ),
            ("holder", json!({"type": "released"})),
            ("holder", json!({"type": "refund"})),
            ("carrier", json!({"type": either("shipped", "delivered")})),
            ("carrier", json!({"type": "return", "status": either("completed", "pending")})),
            ("attester", json!({"type": "inspection", "status": either("passed", "failed")})),
            ("arbiter", json!({"type": "ruling", "status": either("release", "refund")})),
            (buyer, json!({"type": "rejected", "reason": either("not_received", "not_as_described")})),
            (either(buyer, "seller"), json!({"type": "accepted"})),
            (
                buyer,
                json!({"type": "example.market:received", "sha256": sha256(either(CONTENTS[0], CONTENTS[1]))}),
            ),
            ("holder", json!({"type": "example.market:repaid", "amount": sgd(price)})),
        ];
        match rng.random_range(0..if self.promises.is_some() { 32 } else { 26 }) {
            5 | 6 => Move::File(if rng.random() { buyer } else { "seller" }, deal),
            7 if rng.random() => Move::Agent(SellerVerb::Refund(deal)),
            25.. => Move::Deliver(deal, CONTENTS.choose(rng).unwrap(), rng.random_ratio(7, 8)),
            0 => Move::Claim(BUYERS.choose(rng).unwrap(), deal),
            1 => Move::EndSession(deal, rng.random()),
            2 => Move::Sign(
                deal,
                *[DealAct::Cancelled, DealAct::Disputed, DealAct::HandedOver, DealAct::ConfirmedReturn]
                    .choose(rng)
                    .unwrap(),
            ),
            3 => Move::Agent(SellerVerb::CommitToShip(deal)),
            4 => Move::Wait(*[2 * DAY, 3 * DAY, 7 * DAY, 30 * DAY].choose(rng).unwrap()),
            _ => events.choose(rng).map(|(who, claims)| Move::Event(who, deal, claims.clone())).unwrap(),
        }
    }

    /// Partial payments, totals, partial refunds, chargebacks and staff's acts.
    fn choose_money_move(&mut self, deal: DealId, price: u64) -> Move {
        use StaffAct::*;
        let rng = &mut self.rng;
        let shown = self.world.describe_deal(deal);
        let amount = sgd(*[0, 1, 3073, 10_000, price - 4500, price].choose(rng).unwrap());
        let hold = shown.holds.choose(rng);
        let holder_event = |event_type: &str, amount| {
            let hold = hold.map_or(uuid::Uuid::nil(), |hold| hold.id);
            Move::Event("holder", deal, json!({"type": event_type, "amount": amount, "hold": hold}))
        };
        match (rng.random_range(0..20), hold) {
            (0..=2, _) => Move::ReadTotal(deal, *[0, price - 4500, price, price + 3073].choose(rng).unwrap()),
            (3 | 4, _) => Move::Event("holder", deal, json!({"type": "funds_held", "amount": amount})),
            (5 | 6, _) => Move::Agent(SellerVerb::RefundAmount(deal, amount)),
            (7 | 8, _) => {
                Move::Event("arbiter", deal, json!({"type": "ruling", "status": "refund", "amount": amount}))
            }
            (9, _) => holder_event(
                ["example.market:chargeback", "example.market:chargeback_reversed"].choose(rng).unwrap(),
                amount,
            ),
            (10, _) => {
                holder_event("example.market:repaid", shown.repayment_due.map_or(amount, |due| due.amount))
            }
            (11..=14, _) => {
                let acts = [
                    Freeze,
                    Freeze,
                    Unfreeze,
                    Unfreeze,
                    Dispute,
                    Dispute,
                    Dispute,
                    Cancel,
                    EndCheckout,
                    WaiveRepayment,
                ];
                Move::Staff(deal, *acts.choose(rng).unwrap())
            }
            (15..=17, Some(hold)) if let Some(due) = hold.release_due => holder_event("released", due),
            (_, Some(hold)) if let Some(due) = hold.refund_due => holder_event("refund", due),
            _ => holder_event(["released", "refund"].choose(rng).unwrap(), amount),
        }
    }

    pub(crate) fn make(&mut self, next: &Move) -> Option<Reply> {
        let world = &mut self.world;
        let reply = match next.clone() {
            Move::Offer(buyer, price, delivery) => {
                world.call(buyer, offer_request(buyer, terms(price, delivery)))
            }
            Move::Withdraw(who, offer) => world.call(who, Request::Withdraw(offer)),
            Move::Decline(who, offer) => world.call(who, Request::Decline(offer)),
            Move::Agent(verb) => world.seller(verb),
            Move::Approve(ask) => world.approve(ask, None),
            Move::Refuse(ask) => world.sign(SellerAct::Decline(ask)),
            Move::SetFloor(floor) => world.set_floor(floor),
            Move::Claim(buyer, deal) => world.claim(buyer, deal),
            Move::Bind(deal) => world.bind(deal),
            Move::EndSession(deal, is_paid) => world.end_session(deal, is_paid),
            Move::Sign(deal, act) => world.deal_act(deal, act),
            Move::Event(who, deal, claims) => world.event(who, deal, claims),
            Move::Deliver(deal, content, is_careful) => world.deliver(deal, content, is_careful),
            Move::File(who, deal) => world.call(who, Request::Arbitrate(deal)),
            Move::ReadTotal(deal, total) => world.read_total(deal, total),
            Move::Staff(deal, act) => world.apply_staff_act(deal, act),
            Move::Revoke | Move::Wait(_) | Move::Sweep => {
                match next {
                    Move::Revoke => world.grant.revoked = true,
                    Move::Wait(seconds) => world.now = world.now + *seconds,
                    _ => world.sweep(),
                }
                return None;
            }
        };
        self.remember(next, &reply);
        Some(reply)
    }

    fn remember(&mut self, made: &Move, reply: &Reply) {
        let (Reply::Done(nouns) | Reply::Created(nouns) | Reply::Asked(nouns)) = reply else { return };
        let buyer_of = |id| self.offers.iter().find(|(offer, _)| *offer == id).map(|(_, buyer)| *buyer);
        match (made, &nouns.offer, &nouns.deal) {
            (Move::Offer(buyer, ..), Some(offer), _) => self.offers.push((offer.id, buyer)),
            (_, Some(offer), Some(deal)) => {
                let (id, buyer, price) = (deal.id, buyer_of(offer.id).unwrap(), deal.deal_terms.price.amount);
                self.deals.push((id, buyer, price));
                let (amount, schedule) =
                    if self.has_deposit { (DEPOSIT, Some("deposit")) } else { (price, None) };
                let payment = json!({"type": "funds_held", "amount": sgd(amount), "schedule_id": schedule});
                self.script =
                    vec![Move::Event("holder", id, payment), Move::Bind(id), Move::Claim(buyer, id)];
                self.script.extend(self.has_deposit.then_some(Move::Agent(SellerVerb::AcceptDeposit(id))));
            }
            (Move::Deliver(..), _, Some(deal)) => {
                let buyer = self.deals.iter().find(|(id, ..)| *id == deal.id).unwrap().1;
                let reason = ["not_received", "not_as_described"].choose(&mut self.rng).unwrap();
                let steps = [
                    Move::Deliver(deal.id, CONTENTS.choose(&mut self.rng).unwrap(), true),
                    Move::File("seller", deal.id),
                    Move::Event(buyer, deal.id, json!({"type": "rejected", "reason": reason})),
                    Move::Event(
                        buyer,
                        deal.id,
                        json!({"type": "example.market:received", "sha256": deal.deliveries.last().unwrap().sha256}),
                    ),
                ];
                self.script.extend(steps.into_iter().filter(|_| self.rng.random_ratio(3, 5)));
            }
            (Move::Agent(SellerVerb::Counter { offer, .. }), Some(counter), _) => {
                self.offers.extend(buyer_of(*offer).map(|buyer| (counter.id, buyer)));
            }
            _ => {}
        }
        if let Some(ask) = &nouns.approval {
            self.asks.push(ask.id);
            self.script.extend(self.rng.random_ratio(3, 4).then_some(Move::Approve(ask.id)));
        }
    }
}

fn recent<T: Copy>(items: &[T], rng: &mut StdRng) -> Option<T> {
    if rng.random_ratio(3, 4) { items.last().copied() } else { items.choose(rng).copied() }
}
