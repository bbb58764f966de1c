//! Each way that a deal goes, to the second. A story is a line of words; see [`Story::tell`].

use std::sync::Arc;

use rctp_policy::{
    Job,
    call::{DealAct, Op, Request, SellerVerb, SessionReport},
};
use rctp_wire::{checkout::Basket, id::DealId};
use serde_json::json;

use crate::world::{LISTING, START, World, agent, nouns, offer_request, rules, said, sgd, terms};

pub(crate) struct Story {
    pub(crate) world: World,
    pub(crate) deal: DealId,
}

impl Story {
    /// The deal is at 45,000. The first word is `vehicle`, `meetup` or a release condition. Then
    /// `+N` waits N seconds (or `h`ours, or `d`ays), and any other word is a step, which must be
    /// answered `auto` unless it ends in `!reason`.
    pub(crate) fn tell(story: &str) -> Self {
        let mut words = story.split_whitespace();
        let kind = words.next().unwrap();
        let condition = if ["delivered", "undisputed"].contains(&kind) { kind } else { "accepted" };
        let days = if kind == "slow" { 60 } else { 7 };
        let listed = json!({"floor": 40_000, "deposit": 5000, "release_condition": condition, "deliver_within_days": days, "available_until": START + 300 * 86_400});
        let mut world = World::new(Arc::new(rules()))
            .listed(if kind == "vehicle" { "vehicles/1" } else { "goods.small/1" }, &listed);
        let request =
            offer_request("buyer", terms(45_000, if kind == "meetup" { "meetup" } else { "shipping" }));
        let offer = nouns(world.call("buyer", request)).offer.unwrap().id;
        let deal = nouns(world.seller(SellerVerb::Accept(offer))).deal.unwrap().id;
        let mut told = Self { world, deal };
        for word in words {
            let (step, expected) = word.split_once('!').unwrap_or((word, "auto"));
            assert_eq!(told.step(step), expected, "at {word} in: {story}");
        }
        told
    }

    pub(crate) fn step(&mut self, step: &str) -> String {
        let (world, deal) = (&mut self.world, self.deal);
        let parts: Vec<_> = step.split(':').collect();
        let (who, parts) = match parts[0].split_once('@') {
            Some((kind, who)) => (Some(who), [&[kind], &parts[1..]].concat()),
            None => (None, parts),
        };
        let mut event = |observer, claims| world.event(who.unwrap_or(observer), deal, claims);
        let amount =
            || parts.get(1).filter(|amount| !amount.is_empty()).map(|amount| sgd(amount.parse().unwrap()));
        said(&match parts[0] {
            "funds_held" | "released" | "refund" => {
                event("holder", json!({"type": parts[0], "amount": amount(), "schedule_id": parts.get(2)}))
            }
            "repaid" | "chargeback" | "chargeback_reversed" => {
                event("holder", json!({"type": format!("example.market:{}", parts[0]), "amount": amount()}))
            }
            "split" => event("arbiter", json!({"type": "ruling", "status": "refund", "amount": amount()})),
            "take" => event("buyer", json!({"type": "accepted", "amount": amount()})),
            "give_back" => world.seller(
                amount().map_or(SellerVerb::Refund(deal), |amount| SellerVerb::RefundAmount(deal, amount)),
            ),
            "total" => world.read_total(deal, amount().unwrap().amount),
            "state_total" => {
                let totals = vec![("total".into(), amount().unwrap().amount.into())];
                world.run(Op::StateTotals { deal, session: Box::new(Basket { totals, ..Basket::default() }) })
            }
            "update" => world.update_session(deal),
            "unreadable" => world.run(Op::Upstream { deal, report: SessionReport::Unreadable }),
            "expire" => {
                world.run(Op::Upstream { deal, report: SessionReport::Expired { session: deal.to_string() } })
            }
            "staff" => world.apply_staff_act(deal, parts[1].parse().unwrap()),
            "takedown" => world.run(Op::Takedown(LISTING)),
            "file" => world.call("buyer", Request::Arbitrate(deal)),
            "yen" => event(
                "holder",
                json!({"type": "funds_held", "amount": {"amount": 45_000, "currency": "JPY"}}),
            ),
            "shipped" | "delivered" | "return" | "example.carrier" => {
                event("carrier", json!({"type": parts[0], "status": parts.get(1)}))
            }
            "inspection" => event("attester", json!({"type": parts[0], "status": parts.get(1)})),
            "ruling" => event("arbiter", json!({"type": parts[0], "status": parts.get(1)})),
            "accepted" | "rejected" => event("buyer", json!({"type": parts[0], "reason": parts.get(1)})),
            "claim" => world.claim("buyer", deal),
            "bind" => world.bind(deal),
            "complete" | "cancel" => world.end_session(deal, step == "complete"),
            "commit" => world.seller(SellerVerb::CommitToShip(deal)),
            "call_off" => world.deal_act(deal, DealAct::Cancelled),
            "hand_over" => world.deal_act(deal, DealAct::HandedOver),
            "dispute" => world.deal_act(deal, DealAct::Disputed),
            "take_back" => world.deal_act(deal, DealAct::ConfirmedReturn),
            "take_deposit" => {
                let ask = nouns(world.seller(SellerVerb::AcceptDeposit(deal))).approval.unwrap();
                world.approve(ask.id, None)
            }
            "pay" => {
                return ["claim", "bind", "funds_held:45000"]
                    .map(|step| self.step(step))
                    .concat()
                    .replace("autoauto", "");
            }
            "deposit" => {
                return ["take_deposit", "claim", "bind", "funds_held:5000:deposit"]
                    .map(|step| self.step(step))
                    .concat()
                    .replacen("auto", "", 3);
            }
            wait => {
                world.now = world.now + seconds(wait);
                return "auto".into();
            }
        })
    }

    /// The deal's status, the listing's, and who must do what by when.
    fn stands(&mut self) -> String {
        let (deal, listing) =
            (self.world.deal(self.deal), self.world.read(|tx| tx.listing(LISTING)).unwrap());
        let next = deal
            .get_next(self.world.now)
            .map(|next| format!(" {} {} {}", next.actor, next.action, next.by - START));
        format!("{} {}{}", deal.get_status(), listing.status, next.unwrap_or_default())
    }
}

fn seconds(text: &str) -> i64 {
    let part = |part: &str| match part.split_at(part.len() - 1) {
        (days, "d") => days.parse::<i64>().unwrap() * 86_400,
        (hours, "h") => hours.parse::<i64>().unwrap() * 3600,
        _ => part.parse().unwrap(),
    };
    text.split('+').filter(|part| !part.is_empty()).map(part).sum()
}

/// Each line is a story, `=>`, and how the deal then stands, with its deadline counted from the accept.
pub(crate) fn check(stories: &str) {
    for line in stories.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (story, stands) = line.split_once(" => ").unwrap();
        let expected: Vec<_> = stands
            .split(' ')
            .map(|word| if word.starts_with('+') { seconds(word).to_string() } else { word.into() })
            .collect();
        assert_eq!(Story::tell(story).stands(), expected.join(" "), "{story}");
    }
}

#[test]
fn a_checkout_holds_its_listing_for_as_long_as_it_can_be_paid() {
    check(
        "
        goods +3599 => awaiting_payment reserved buyer redeem_checkout +1h
        goods +1h claim!checkout_expired => lapsed open
        goods claim => awaiting_payment reserved buyer redeem_checkout +1h
        goods +3599 claim => awaiting_payment reserved buyer redeem_checkout +3599+300
        goods claim +1h bind!checkout_expired => lapsed open
        goods +60 claim bind +2h => awaiting_payment reserved buyer pay +6h+60
        goods claim bind +7h => awaiting_payment reserved marketplace cancel_checkout +6h+30d
        goods claim bind +7h cancel => lapsed open
        goods claim bind +7h funds_held:45000 => funded sold seller commit_to_ship +7h+7d
        goods claim bind +60 complete => awaiting_payment reserved holder funds_held +60+30d
        goods claim bind complete +30d => disputed reserved arbiter ruling +60d
        goods claim bind complete +30d funds_held:44999 => disputed reserved arbiter ruling +60d
        goods claim bind complete +30d funds_held:45000 => funded sold seller commit_to_ship +37d
        goods claim bind complete +30d ruling:release => cancelled open
        goods call_off call_off!release_condition_unmet => cancelled open
        goods claim bind call_off => cancelled reserved marketplace cancel_checkout +30d
        goods claim bind call_off cancel => cancelled open
        goods pay cancel => funded sold seller commit_to_ship +7d
    ",
    );
    let cancels = |story| {
        Story::tell(story).world.jobs.iter().filter(|job| matches!(job, Job::CancelSession { .. })).count()
    };
    assert_eq!(
        [
            cancels("goods pay +7h shipped"),
            cancels("goods claim bind +7h shipped shipped"),
            cancels("goods claim bind call_off")
        ],
        [0, 1, 1]
    );
}

#[test]
fn only_a_hold_that_covers_a_live_checkout_funds_it() {
    check("
        goods funds_held:45000 => awaiting_payment reserved buyer redeem_checkout +1h
        goods claim funds_held:45001 => funded sold seller commit_to_ship +7d
        goods claim bind funds_held:44999 yen funds_held!invalid_request => awaiting_payment reserved buyer pay +6h
        goods claim bind funds_held:45000:any => funded sold seller commit_to_ship +7d
        goods claim bind cancel +60 funds_held:45000 => lapsed open holder refund +60+30d
        goods claim +2h funds_held:45000 => lapsed open holder refund +2h+30d
        goods pay funds_held:45000 accepted released => released sold holder refund +30d
    ");
}

#[test]
fn someone_must_always_act_next() {
    check("
        goods commit!release_condition_unmet hand_over!release_condition_unmet pay +1d commit => funded sold seller hand_over +7d
        goods pay +1d commit +6d => funded sold seller hand_over +31d
        goods pay +1d shipped => shipped sold carrier delivered +7d
        goods pay +1d delivered => delivered sold buyer accepted +31d
        goods pay +1d hand_over hand_over!release_condition_unmet => funded sold buyer accepted +31d
        goods pay +10d example.carrier return:completed inspection:failed +19d => funded sold seller commit_to_ship +30d
        goods dispute!release_condition_unmet pay +1d dispute dispute!release_condition_unmet => disputed sold arbiter ruling +31d
        goods pay accepted dispute!release_condition_unmet => release_due sold holder released +30d
        goods pay +31d => disputed sold arbiter ruling +60d
        slow pay +59d => funded sold seller commit_to_ship +60d
        slow pay +60d => disputed sold arbiter ruling +90d
        slow pay delivered => delivered sold buyer accepted +30d
        goods pay +30d accepted => release_due sold holder released +60d
        goods pay accepted +90d ruling:refund!release_condition_unmet => release_due sold holder released +30d
    ");
}

#[test]
fn each_release_condition_releases_and_nothing_else_does() {
    check("
        goods accepted!release_condition_unmet released!release_condition_unmet pay delivered released!release_condition_unmet => delivered sold buyer accepted +30d
        goods pay accepted refund!release_condition_unmet released:44999!release_condition_unmet released@holder2!not_the_observer released:45000 released!already_settled => released sold
        delivered delivered pay => release_due sold holder released +30d
        delivered delivered => awaiting_payment reserved buyer redeem_checkout +1h
        delivered pay shipped => shipped sold carrier delivered +7d
        delivered pay rejected:not_received delivered => release_due sold holder released +30d
        undisputed pay +1d delivered +1d delivered => delivered sold buyer accepted +4d
        undisputed delivered +60 pay +3d => release_due sold holder released +60+33d
        undisputed pay delivered rejected:not_as_described +4d => rejected sold buyer return +30d
    ");
}

#[test]
fn each_refund_needs_its_proof() {
    check("
        goods pay take_back!release_condition_unmet rejected!invalid_request rejected:not_as_described return:pending => rejected sold buyer return +30d
        goods pay rejected:not_as_described return:completed return:pending accepted!release_condition_unmet => refund_due closed holder refund +30d
        goods pay rejected:not_as_described return@attester:completed refund refund!already_settled => refunded closed
        goods pay return:completed delivered rejected:not_as_described => rejected sold buyer return +30d
        goods pay rejected:not_as_described take_back => refund_due closed holder refund +30d
        goods pay rejected:not_as_described rejected:not_received!release_condition_unmet accepted accepted!release_condition_unmet => release_due sold holder released +30d
        goods pay +1d rejected:not_received take_back!release_condition_unmet return:completed => rejected sold seller hand_over +7d
        goods pay shipped rejected:not_received +7d => refund_due closed holder refund +37d
        goods pay +8d rejected:not_received => refund_due closed holder refund +38d
        meetup pay +8d rejected:not_received => rejected sold seller hand_over +10d
        meetup pay +8d rejected:not_received +1d hand_over +9d => disputed sold arbiter ruling +39d
        goods pay delivered rejected:not_received ruling!invalid_request ruling:refund => refund_due closed holder refund +30d
        goods pay ruling:release!release_condition_unmet +30d ruling:release ruling:refund!release_condition_unmet => release_due sold holder released +60d
        goods pay call_off accepted commit!release_condition_unmet => refund_due closed holder refund +30d
    ");
}

#[test]
fn a_vehicle_goes_from_deposit_through_inspection_to_balance() {
    check("
        vehicle claim!checkout_invalid => awaiting_payment reserved seller accept_deposit +2d
        vehicle +1d take_deposit => awaiting_payment reserved buyer redeem_checkout +1d+1h
        vehicle deposit inspection:pending inspection!invalid_request +7h => deposit_held reserved attester inspection +30d
        vehicle deposit +1d inspection:passed inspection:failed => deposit_held reserved buyer pay_balance +8d
        vehicle deposit inspection:passed +7d => disputed reserved arbiter ruling +37d
        vehicle deposit inspection:passed +7d ruling:release released => released closed
        vehicle deposit inspection:failed refund:5000:deposit => refunded closed
        vehicle inspection:failed => awaiting_payment reserved seller accept_deposit +2d
        vehicle inspection:passed => awaiting_payment reserved seller accept_deposit +2d
        vehicle deposit funds_held:5000:deposit funds_held:34999:balance => deposit_held reserved attester inspection +30d
        vehicle take_deposit claim bind funds_held:4999:deposit => awaiting_payment reserved buyer pay +6h
        vehicle deposit cancel funds_held:40000 => funded sold seller commit_to_ship +7d
        vehicle take_deposit claim funds_held:45000 => funded sold seller commit_to_ship +7d
        vehicle deposit funds_held:40000:balance accepted released:40000:balance => release_due sold holder released +30d
        vehicle deposit funds_held:40000:balance accepted released:45000 => released sold
        vehicle deposit funds_held@holder2:40000:balance accepted released:5000 => release_due sold holder released +30d
    ");
}

#[test]
fn each_event_has_its_observer() {
    let wrong = "funds_held@carrier:45000 released@buyer refund@arbiter shipped@holder delivered@buyer return@buyer inspection@carrier \
        accepted@seller rejected@holder ruling@attester example.carrier@buyer";
    let steps: Vec<_> = wrong.split_whitespace().map(|step| format!("{step}!not_the_observer")).collect();
    check(&format!(
        "goods pay {} accepted@stranger!not_found => funded sold seller commit_to_ship +7d",
        steps.join(" ")
    ));
}

#[test]
fn a_deal_takes_only_so_many_holds_and_informative_events() {
    let (holds, notes) = ("funds_held:1 ".repeat(64), "example.carrier ".repeat(100));
    check(&format!(
        "goods {holds} funds_held:1!request_too_large {notes} example.carrier!request_too_large shipped +1h => lapsed open holder refund +1h+30d"
    ));
}

#[test]
fn the_same_jti_is_one_event_and_each_hold_shows_its_own_status() {
    let Story { mut world, deal } = Story::tell("goods claim bind");
    let (first, second) = (uuid::Uuid::from_u128(1), uuid::Uuid::from_u128(2));
    let hold = |jti, amount| json!({"type": "funds_held", "jti": jti, "amount": sgd(amount)});
    let said = [
        ("holder", hold(first, 45_000)),
        ("holder", hold(first, 45_000)),
        ("holder", hold(first, 1)),
        ("holder", hold(second, 1)),
        ("holder2", hold(second, 1)),
        ("holder2", hold(uuid::Uuid::from_u128(3), 1)),
    ]
    .map(|(who, claims)| (said(&world.event(who, deal, claims)), world.last_entry().content.event.is_some()));
    assert_eq!(
        said.map(|(said, is_stored)| format!("{said} {is_stored}")),
        [
            "auto true",
            "auto false",
            "idempotency_conflict false",
            "auto true",
            "idempotency_conflict false",
            "auto true"
        ]
    );

    let mut statuses = |claims| {
        world.event(if claims == json!({"type": "accepted"}) { "buyer" } else { "holder" }, deal, claims);
        let holds =
            world.read(|tx| tx.viewer(&agent("buyer")).and_then(|me| tx.show_deal(deal, &me))).unwrap().holds;
        holds.iter().map(|hold| hold.status.to_string()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(statuses(json!({"type": "refund", "hold": second})), "held refunded refund_due");
    assert_eq!(statuses(json!({"type": "accepted"})), "release_due refunded refund_due");
    assert_eq!(statuses(json!({"type": "released"})), "released refunded refund_due");
}
