//! Two listings whose floors are in the same final bracket cannot be told apart.

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use rctp_policy::{Reply, party::Registry, rules::Rules};
use serde_json::{Value, json};

use crate::{
    history::{History, Move},
    world::{LIST_PRICE, LISTING, World, profile, rules, said},
};

const MIN_WIDTH: u64 = LIST_PRICE / 20;
/// A history's deposit must be under its floor.
const MIN_FLOOR: u64 = 5001;

/// Removes the hashes that the salted commitment to the terms goes into.
fn remove_hashes(value: &mut Value) {
    match value {
        Value::Object(members) => {
            let hashes = ["prev", "hash", "listing_head", "commitment", "terms_commitment"];
            members.retain(|name, _| !hashes.contains(&name.as_str()));
            members.values_mut().for_each(remove_hashes);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_hashes),
        _ => {}
    }
}

/// Takes the response, entries, events, jobs and row writes of the last move. A sealed part is given by its length.
fn take_observations(world: &mut World, reply: Option<&Reply>) -> Value {
    let response = match reply {
        Some(Reply::Done(nouns) | Reply::Created(nouns) | Reply::Asked(nouns)) => json!(nouns),
        Some(Reply::Refused(refusal)) => json!([refusal.body(), refusal.retry_after]),
        _ => Value::Null,
    };
    let entries: Vec<Value> =
        world.entries.drain(..).map(|entry| serde_json::from_slice(&entry).unwrap()).collect();
    let events: Vec<_> =
        world.notices.drain(..).map(|notice| json!([notice.to, notice.kind, notice.nouns])).collect();
    let writes = world.writes.drain(..).map(|(key, row)| {
        let row = row.encode().unwrap();
        let sealed_length = row.secret.map(|secret| secret.seal_with(|json| json.len()));
        json!([
            format!("{key:?} {:?}", row.index),
            serde_json::from_str::<Value>(&row.json).unwrap(),
            sealed_length
        ])
    });
    let writes: Vec<_> = writes.collect();
    let mut observations = json!([reply.map(said), response, entries, events, world.jobs, writes]);
    remove_hashes(&mut observations);
    observations
}

fn start_history(rules: &Arc<Rules>, seed: u64, floor: u64) -> History {
    let mut history = History::new(rules, seed, floor);
    history.world.registry = Arc::new(Registry::default().with_marketplace_profiles(vec![profile("market")]));
    history
}

/// The price that the seller signs for in this move, if it approves a guard ask.
fn find_approved_price(world: &mut World, next: &Move) -> Option<u64> {
    use rctp_policy::call::SellerVerb::{Accept, Counter, Reprice};
    let Move::Approve(id) = *next else { return None };
    let approval = world.read(|tx| tx.approval(id)).unwrap();
    match &approval.guard.and(Some(approval.verb.clone()))? {
        Accept(offer) => Some(world.read(|tx| tx.offer(*offer)).unwrap().terms.price.amount),
        Counter { terms, .. } => Some(terms.price.amount),
        Reprice(_, price) => Some(price.amount),
        _ => None,
    }
}

/// Returns how many guard asks had a price between the two floors.
fn compare_floors(rules: &Arc<Rules>, seed: u64, floor: u64) -> usize {
    let mut history = start_history(rules, seed, floor);
    let (mut steps, mut highest_floor, mut asked_prices) = (Vec::new(), LIST_PRICE, Vec::new());
    for _ in 0..40 {
        let next = match history.choose(true) {
            Move::SetFloor(_) => Move::SetFloor(floor),
            next => next,
        };
        // The seller knows the floor, and approves only what is not under it. That discloses the approved price.
        match find_approved_price(&mut history.world, &next) {
            Some(price) if price < floor => continue,
            Some(price) => highest_floor = highest_floor.min(price),
            None => {}
        }
        let reply = history.make(&next);
        match (&next, &reply) {
            (Move::Offer(_, price, _), Some(Reply::Asked(_))) => asked_prices.push(*price),
            (Move::Offer(_, price, _), Some(Reply::Created(_))) => assert!(*price >= floor),
            _ => {}
        }
        steps.push((next, take_observations(&mut history.world, reply.as_ref())));
    }
    let listing = history.world.read(|tx| tx.listing(LISTING)).unwrap();
    assert!(listing.list_price.amount >= floor && history.deals.iter().all(|(.., price)| *price >= floor));
    let bracket = listing.private.as_ref().unwrap().get_bracket();
    assert!(bracket.upper - bracket.lower >= MIN_WIDTH, "{bracket:?}");

    let mut straddling_count = 0;
    for other_floor in [MIN_FLOOR.max(bracket.lower + 1), bracket.upper.min(highest_floor)] {
        let mut other = start_history(rules, seed, other_floor);
        for (next, expected) in &steps {
            let next = if let Move::SetFloor(_) = next { Move::SetFloor(other_floor) } else { next.clone() };
            let reply = other.make(&next);
            assert_eq!(
                &take_observations(&mut other.world, reply.as_ref()),
                expected,
                "{other_floor}: {next:?}"
            );
        }
        straddling_count +=
            asked_prices.iter().filter(|price| (**price < floor) != (**price < other_floor)).count();
    }
    straddling_count
}

#[test]
fn floors_in_the_final_bracket_give_identical_responses_events_and_writes() {
    let rules = Arc::new(rules());
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let straddling_count = std::cell::Cell::new(0);
    proptest!(config, |(seed in any::<u64>(), floor in prop_oneof![MIN_FLOOR..=LIST_PRICE, 39_000_u64..41_000])| {
        straddling_count.update(|count| count + compare_floors(&rules, seed, floor));
    });
    assert!(straddling_count.get() > 40, "only {straddling_count:?} guard asks were between the two floors");
}
