//! Each party's share, partial outcomes and staff's acts, in the notation of [`Story::tell`].

use std::sync::Arc;

use rctp_policy::{
    Job, Reply,
    call::DealAct,
    deal::replay,
    party::{Party, Registry, Role},
};
use rctp_wire::{
    noun::DealStatus,
    record::{Content, Entry},
    settlement::Settlement,
};
use serde_json::json;

use crate::{
    money::{Story, check},
    world::{profile, said, sgd},
};

/// Each line is a story, `=>`, and the deal's status, its shares (seller, buyer, marketplace) and its outcome.
fn check_shares(stories: &str) {
    for line in stories.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (story, expected) = line.split_once(" => ").unwrap();
        let Story { mut world, deal } = Story::tell(story);
        let deal = world.describe_deal(deal);
        let Settlement { seller, buyer, marketplace, .. } = deal.settlement.unwrap();
        let outcome = deal.outcome.map(|outcome| format!(" {outcome}")).unwrap_or_default();
        assert_eq!(format!("{} {seller} {buyer} {marketplace}{outcome}", deal.status), expected, "{story}");
    }
}

#[test]
fn holds_add_up_and_the_seller_gets_the_agreed_price() {
    check_shares("
        goods claim bind total:40500 funds_held:40500 => funded 45000 0 -4500
        goods claim bind total:40500 funds_held:40499 => awaiting_payment 0 40499 0
        goods claim bind funds_held:40500 total:40500 => funded 45000 0 -4500
        goods claim bind total:48073 funds_held:48073 => funded 45000 0 3073
        goods claim bind total:48073 funds_held:45000 => funded 45000 0 0
        goods claim bind total:48073 funds_held:45000 funds_held:3073 accepted released:48073 => released 45000 0 3073 completed
        goods claim bind total:48073 funds_held:45000 accepted released funds_held:3073 released => released 45000 0 3073 completed
        goods claim bind funds_held:10000 funds_held:35000 yen => funded 45000 0 0
        goods claim bind funds_held:48073 accepted released => released 45000 0 3073 completed
        goods claim bind total:45000 complete total:1 funds_held:1 => awaiting_payment 0 1 0
        goods claim bind funds_held:10000 cancel => lapsed 0 10000 0 not_paid
        goods claim bind total:0 complete funds_held:0 accepted => release_due 45000 0 -45000 completed
        goods claim bind total:0 complete funds_held:0 accepted released:0 released!already_settled => released 45000 0 -45000 completed
        vehicle deposit inspection:passed +7d ruling:release => release_due 5000 0 0 disputed
        vehicle deposit inspection:passed funds_held:20000:balance refund:20000:balance!release_condition_unmet +7d ruling:release refund:20000:balance released:5000 => released 5000 20000 0 disputed
        vehicle take_deposit claim bind total:5000 funds_held:5000:deposit => deposit_held 5000 0 0
        goods claim bind total:45000 funds_held:40500 expire funds_held:4500 => funded 45000 0 0
        goods claim bind complete funds_held:48073 total:45000 => funded 45000 0 3073
    ");
}

#[test]
fn a_payment_past_the_total_is_refundable() {
    check_shares("
        goods claim bind total:45000 funds_held:50000 refund!release_condition_unmet refund:5000 refund:5000!already_settled => funded 45000 5000 0
        goods claim bind total:45000 funds_held:50000 accepted released!release_condition_unmet released:50000!release_condition_unmet released:45000 => release_due 45000 5000 0 completed
        goods claim bind total:45000 funds_held:50000 refund:5000 call_off refund:45000 => refunded 0 50000 0 refunded
        vehicle take_deposit claim bind total:45000 funds_held:45000:deposit funds_held:40000:balance refund:40000:balance accepted released => released 45000 40000 0 completed
        goods claim bind total:45000 unreadable funds_held:48073 refund:3073!release_condition_unmet total:48073 => funded 45000 0 3073
        goods claim bind total:45000 unreadable funds_held:48073 total:45000 refund:3073 => funded 45000 3073 0
        goods claim bind total:45000 unreadable funds_held:48073 staff:checkout_ended refund:3073 => funded 45000 3073 0
        goods claim bind total:45000 unreadable expire funds_held:48073 expire refund:3073!release_condition_unmet state_total:48073 state_total:48073 state_total:45000!release_condition_unmet => funded 45000 0 3073
        goods claim bind total:45000 unreadable funds_held:40500 expire +7h state_total:40500 => funded 45000 0 -4500
        goods claim bind total:48073 update funds_held:48073 update!checkout_invalid => funded 45000 0 3073
    ");
    let jobs = Story::tell("goods claim bind unreadable unreadable").world.jobs;
    assert_eq!(jobs.iter().filter(|job| matches!(job, Job::ConfirmTotals(_))).count(), 1);
}

#[test]
fn a_ruling_with_an_amount_splits_the_payment() {
    check_shares("
        goods pay dispute split:10000 => release_due 35000 10000 0 split
        goods pay dispute split:10000 released!release_condition_unmet refund!release_condition_unmet released:35000 released:35000!already_settled => release_due 35000 10000 0 split
        goods pay dispute split:10000 refund:10000 refund:10000!already_settled released:35000 => released 35000 10000 0 split
        goods pay dispute split:0!release_condition_unmet split:45001!release_condition_unmet split:45000 => refund_due 0 45000 0 disputed
        goods claim bind total:48073 funds_held:48073 dispute split:46000 => release_due 0 46000 2073 split
        goods claim bind total:40500 funds_held:40500 dispute split:40501!release_condition_unmet split:10000 => release_due 35000 10000 -4500 split
        goods claim bind complete +30d split:1!release_condition_unmet => disputed 0 0 0
    ");
}

#[test]
fn a_seller_offers_a_partial_refund_or_repays_their_own_share() {
    check_shares("
        goods pay rejected:not_as_described give_back:5000 => rejected 45000 0 0
        goods pay rejected:not_as_described give_back:5000 give_back:6000 take:5000!release_condition_unmet take:6000 => release_due 39000 6000 0 partly_refunded
        goods pay dispute give_back:5000 accepted => release_due 40000 5000 0 partly_refunded
        goods pay take:5000!release_condition_unmet give_back:0!invalid_request give_back:45001!invalid_request give_back:45000 => refund_due 0 45000 0 refunded
        goods pay rejected:not_as_described give_back:5000 return:completed => refund_due 0 45000 0 rejected
        vehicle deposit give_back:1000!release_condition_unmet => deposit_held 5000 0 0
        goods claim bind total:48073 funds_held:48073 accepted released give_back repaid:48073!release_condition_unmet repaid:45000 repaid:45000!already_settled => released 0 45000 3073 completed
        goods claim bind total:40500 funds_held:40500 accepted released give_back repaid:45000 => released 0 40500 0 completed
        goods pay accepted give_back:10000 => release_due 45000 0 0 completed
        goods pay accepted released give_back:10000 repaid:4000 repaid:6001!release_condition_unmet repaid:6000 give_back:35001!invalid_request => released 35000 10000 0 completed
        goods pay accepted released give_back repaid:4000 staff:repayment_waived repaid:1!already_settled => released 41000 4000 0 completed
    ");
}

#[test]
fn a_dispute_lasts_until_a_ruling_or_a_concession() {
    check("
        goods pay rejected:not_as_described dispute return:completed => disputed sold arbiter ruling +30d
        delivered pay dispute delivered => disputed sold arbiter ruling +30d
        vehicle deposit dispute funds_held:40000:balance => disputed sold arbiter ruling +30d
        vehicle deposit dispute inspection:failed => disputed reserved arbiter ruling +30d
        vehicle deposit inspection:passed +7d funds_held:40000:balance => funded sold seller commit_to_ship +14d
        vehicle deposit inspection:passed +7d staff:disputed funds_held:40000:balance => disputed sold arbiter ruling +37d
        goods pay dispute accepted => release_due sold holder released +30d
        goods pay rejected:not_as_described dispute take_back => refund_due closed holder refund +30d
    ");
    check_shares(
        "
        vehicle deposit inspection:passed inspection:failed call_off => refund_due 0 5000 0 refunded
    ",
    );
}

#[test]
fn staff_freeze_overturn_and_end_deals() {
    check("
        goods pay accepted staff:frozen staff:frozen released!deal_frozen => release_due sold marketplace unfreeze +30d
        goods pay accepted staff:frozen staff:unfrozen released => released sold
        goods pay accepted staff:cancelled!release_condition_unmet staff:disputed!release_condition_unmet staff:frozen staff:cancelled staff:unfrozen refund => refunded closed
        goods pay call_off staff:frozen staff:disputed file ruling:release => release_due closed marketplace unfreeze +30d
        goods pay dispute split:100 refund:100 staff:frozen staff:disputed!release_condition_unmet staff:cancelled staff:unfrozen refund:44900 => refunded closed
        goods pay dispute split:100 released:44900 staff:frozen staff:cancelled!release_condition_unmet => release_due sold marketplace unfreeze +30d
        goods claim bind total:45000 unreadable funds_held:45000 expire accepted released => released sold
        goods staff:disputed!release_condition_unmet staff:cancelled staff:cancelled => cancelled open
        goods claim bind staff:cancelled => cancelled reserved marketplace cancel_checkout +30d
        goods claim bind staff:checkout_ended => cancelled open
        goods claim bind complete staff:checkout_ended => cancelled open
        goods claim bind expire => lapsed open
        goods pay chargeback:45000 staff:cancelled => refund_due closed marketplace unfreeze +30d
        goods claim bind takedown takedown cancel => cancelled closed
        vehicle deposit takedown => refund_due closed holder refund +30d
        goods pay takedown!listing_closed => funded sold seller commit_to_ship +7d
    ");
    check_shares(
        "
        goods pay staff:cancelled => refund_due 0 45000 0 voided
        goods pay accepted staff:frozen staff:disputed => disputed 45000 0 0
    ",
    );
}

#[test]
fn money_that_was_charged_back_is_not_paid_again() {
    check_shares("
        goods pay chargeback:45001!release_condition_unmet chargeback:45000 => disputed 45000 45000 -45000
        goods pay chargeback:45000 ruling:refund staff:unfrozen => refunded 0 45000 0 charged_back
        goods pay chargeback:45000 staff:cancelled chargeback_reversed:45000 refund!deal_frozen staff:disputed ruling:release staff:unfrozen released => released 45000 0 0 disputed
        goods pay funds_held:45000 chargeback:45000 call_off => refund_due 0 90000 0 charged_back
        goods pay chargeback:45000 accepted released:0!deal_frozen staff:unfrozen released:45000!release_condition_unmet released:0 => released 45000 45000 -45000 completed
        goods pay chargeback:10000 split:10000 staff:unfrozen refund:10000!release_condition_unmet released:35000 => released 35000 10000 0 split
        goods pay call_off chargeback:10000 refund:45000!release_condition_unmet refund:35000 => refunded 0 45000 0 refunded
        goods pay accepted chargeback:45000 chargeback_reversed:45000 staff:unfrozen released => released 45000 0 0 completed
        goods pay accepted released chargeback:45000 => released 45000 45000 -45000 completed
        goods pay accepted released chargeback:45000 give_back repaid:45000 => released 0 45000 0 completed
        goods pay accepted released chargeback:10000 give_back:15000 repaid:15000 => released 30000 15000 0 completed
        goods pay accepted released chargeback:45000 give_back repaid:45000 chargeback_reversed:45000 => released 45000 0 0 completed
        goods pay accepted released chargeback:45000 give_back:10000 repaid:10000 chargeback_reversed:40000 => released 40000 5000 0 completed
        goods pay accepted released give_back:10000 repaid:10000 chargeback:45000 chargeback_reversed:45000 => released 35000 10000 0 completed
    ");
}

#[test]
fn an_amount_that_has_no_effect_is_refused() {
    let Story { mut world, deal } = Story::tell("goods pay dispute");
    for (observer, mut claims) in [
        ("carrier", json!({"type": "delivered"})),
        ("carrier", json!({"type": "other.example:chargeback"})),
        ("buyer", json!({"type": "rejected", "reason": "not_received"})),
        ("arbiter", json!({"type": "ruling", "status": "release"})),
    ] {
        claims["amount"] = json!(sgd(100));
        assert_eq!(said(&world.event(observer, deal, claims.clone())), "invalid_request", "{claims}");
    }
    let misnamed = json!({"type": "other.example:chargeback", "amount": sgd(100)});
    let Reply::Refused(error) = world.event("holder", deal, misnamed) else { panic!("it was accepted") };
    assert!(error.content.contains("example.market:chargeback"), "{}", error.content);
}

#[test]
fn a_successor_or_the_marketplace_settles_for_a_holder() {
    let Story { mut world, deal } = Story::tell("goods claim bind");
    let payment = json!({"type": "funds_held", "amount": sgd(45_000), "jti": uuid::Uuid::max()});
    world.event("holder", deal, payment.clone());
    assert_eq!(said(&world.event("holder2", deal, payment.clone())), "idempotency_conflict");
    world.event("buyer", deal, json!({"type": "accepted"}));
    let released = json!({"type": "released"});
    assert_eq!(said(&world.event("holder2", deal, released.clone())), "not_the_observer");
    assert_eq!(said(&world.relay_event("market", deal, released.clone())), "not_the_observer");
    let named = json!({"type": "released", "hold": uuid::Uuid::max()});
    assert_eq!(said(&world.clone().relay_event("market", deal, named)), "auto");

    let mut without_holder = world.clone();
    without_holder.registry = Arc::default();
    assert_eq!(said(&without_holder.relay_event("market", deal, released.clone())), "auto");

    let predecessor = Party { successor: Some(profile("holder2")), ..Party::new(profile("holder"), []) };
    world.registry =
        Arc::new(Registry::new(vec![predecessor, Party::new(profile("holder2"), [Role::Holder])], false));
    assert_eq!(said(&world.event("holder2", deal, payment)), "auto");
    assert_eq!(world.deal(deal).holds.len(), 1, "the successor's retry is the same payment");
    assert_eq!(said(&world.event("holder2", deal, released)), "auto");
    assert_eq!(world.deal(deal).get_status(), DealStatus::Released);
}

#[test]
fn replay_refuses_an_entry_that_does_not_follow_from_the_rules() {
    let Story { mut world, deal } = Story::tell("goods pay");
    world.deal_act(deal, DealAct::Disputed);
    let entries = world.entries.iter().map(|payload| serde_json::from_slice::<Entry>(payload).unwrap());
    let entries: Vec<_> = entries.filter(|entry| entry.content.deal_id == Some(deal)).collect();
    let replay_with = |change: &dyn Fn(&mut Content)| {
        let mut entries = entries.clone();
        change(&mut entries.last_mut().unwrap().content);
        let events: Vec<_> = entries
            .iter()
            .map(|entry| entry.content.event.as_ref().map(|event| serde_json::from_str(event).unwrap()))
            .collect();
        replay(entries.iter().zip(events.iter().map(Option::as_ref))).err().map(|error| error.problem)
    };
    assert_eq!(replay_with(&|_| {}), None);
    assert_eq!(
        replay_with(&|content| content.deal_status = Some(DealStatus::ReleaseDue)).unwrap(),
        "its status is release_due; the rules give disputed"
    );
    let shift_shares = |content: &mut Content| {
        content.settlement =
            content.settlement.map(|shares| Settlement { seller: 44_000, marketplace: 1000, ..shares });
    };
    assert!(replay_with(&shift_shares).unwrap().starts_with("its shares are seller SGD 440.00"));
}
