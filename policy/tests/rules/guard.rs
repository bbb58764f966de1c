//! What a search can learn of the floor.

use std::sync::Arc;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use rctp_policy::{
    Reply,
    call::{NewListing, SellerAct, SellerVerb},
    party::Registry,
    row::Listing,
    rules::{FloorGuard, Rules},
    state::{AnyRow, Kind, Secret, Stored},
};
use rctp_wire::{
    digest::Digest,
    id::{ApprovalId, ListingId, Ulid},
    noun::{ApprovalStatus, OfferStatus},
};
use serde_json::json;

use crate::{
    bidding::WINDOW,
    world::{LIST_PRICE, LISTING, SELLER, World, nouns, profile, rules, said, sgd, terms},
};

const MIN_WIDTH: u64 = LIST_PRICE / 20;

fn create_world(rules: &Arc<Rules>, floor: u64) -> World {
    World::new(rules.clone()).listed("goods.small/1", &json!({"floor": floor}))
}

/// A listing with a floor of 40,000, whose bracket is `(39,000, 41,500]`.
fn create_narrowed_world() -> World {
    let mut world = create_world(&Arc::new(rules()), 40_000);
    assert_eq!(make_offers(&mut world, &[39_000, 41_500]), "below_floor auto");
    world
}

/// Each offer is by a new operator.
fn make_offers(world: &mut World, prices: &[u64]) -> String {
    let results = prices.iter().map(|price| said(&world.offer(&format!("buyer{}", world.ids), *price)));
    results.collect::<Vec<_>>().join(" ")
}

fn get_bounds(world: &mut World, listing: ListingId) -> (u64, u64) {
    let bracket = world.read(|tx| tx.listing(listing)).unwrap().private.as_ref().unwrap().get_bracket();
    (bracket.lower, bracket.upper)
}

fn get_ask_id(reply: Reply) -> ApprovalId {
    nouns(reply).approval.unwrap().id
}

fn get_ask_status(world: &mut World, id: ApprovalId) -> ApprovalStatus {
    world.read(|tx| tx.approval(id)).unwrap().status
}

/// The range `(lower, upper]` that fits every response, once no price is left that would tell more.
/// After an `ask` the search goes on to find both bounds of the bracket.
fn search(mut probe: impl FnMut(u64) -> String) -> (u64, u64) {
    let (mut lower, mut upper, mut asked) = (0, LIST_PRICE, None::<(u64, u64)>);
    loop {
        let price = match asked {
            None if lower + 1 < upper => lower.midpoint(upper),
            Some((least, _)) if lower + 1 < least => lower.midpoint(least),
            Some((_, most)) if most + 1 < upper => most.midpoint(upper),
            _ => return (lower, upper),
        };
        match probe(price).as_str() {
            "auto" => upper = price,
            "below_floor" => lower = price,
            "ask" => {
                asked =
                    Some(asked.map_or((price, price), |(least, most)| (least.min(price), most.max(price))))
            }
            other => panic!("{other}"),
        }
    }
}

/// The narrowest and the widest range that a search leaves, over 100 floors.
fn measure_searches(min_width_percent: u8, probe: impl Fn(&mut World, u64) -> Reply) -> (u64, u64) {
    let rules = Arc::new(Rules { floor_guard: FloorGuard { min_width_percent }, ..rules() });
    let mut rng = StdRng::seed_from_u64(1);
    let widths = [(); 100].map(|()| {
        let floor = rng.random_range(1..=LIST_PRICE);
        let mut world = create_world(&rules, floor);
        world.is_stored = false;
        let (lower, upper) = search(|price| said(&probe(&mut world, price)));
        assert!(lower < floor && floor <= upper);
        upper - lower
    });
    (*widths.iter().min().unwrap(), *widths.iter().max().unwrap())
}

#[test]
fn no_verb_narrows_a_floor_to_under_the_minimum_width_unless_the_guard_is_off() {
    let offer = |world: &mut World, price| world.offer(&format!("operator{}", world.ids), price);
    let reprice = |world: &mut World, price| world.seller(SellerVerb::Reprice(LISTING, sgd(price)));
    let counter = |world: &mut World, price| {
        let offer = world.open_offer(&format!("operator{}", world.ids), LIST_PRICE);
        world.seller(SellerVerb::Counter { offer, terms: terms(price, "shipping"), expires_at: None })
    };
    let reveal = |world: &mut World, price| {
        let request = world.post(&format!("operator{}", world.ids), "sealed_bid");
        let bid = nouns(world.commit(request, LISTING, (SELLER, price))).bid.unwrap().id;
        world.now = world.now + WINDOW;
        world.reveal(bid, LISTING, price)
    };
    for probe in [offer, reprice, counter, reveal] {
        let (narrowest, widest) = measure_searches(5, probe);
        assert!(narrowest >= MIN_WIDTH && widest < 2 * MIN_WIDTH, "{narrowest} to {widest}");
        assert_eq!(measure_searches(0, probe), (1, 1));
    }
}

#[test]
fn a_round_floor_cannot_be_proved() {
    for floor in [40_000, 38_000] {
        let mut world = create_world(&Arc::new(rules()), floor);
        assert_eq!(make_offers(&mut world, &[40_000, 39_999, 37_501, 37_500]), "auto ask ask below_floor");
        assert_eq!(get_bounds(&mut world, LISTING), (37_500, 40_000));
    }
}

/// `docs/floor.md` quotes these shares.
#[test]
fn few_honest_offers_become_asks() {
    const LISTING_COUNT: u32 = 1000;
    let (rules, mut rng, mut ask_counts) = (Arc::new(rules()), StdRng::seed_from_u64(1), [0_u32; 10]);
    for _ in 0..LISTING_COUNT {
        let mut draw_price = || rng.random_range(LIST_PRICE / 2..=LIST_PRICE);
        let mut world = create_world(&rules, draw_price());
        world.is_stored = false;
        for count in &mut ask_counts {
            *count += u32::from(make_offers(&mut world, &[draw_price()]) == "ask");
        }
    }
    let shares = [1, 3, 10].map(|offer_count| {
        100.0 * f64::from(ask_counts[..offer_count].iter().sum::<u32>())
            / f64::from(LISTING_COUNT)
            / offer_count as f64
    });
    println!("asks among the first 1, 3 and 10 offers: {shares:.1?}%");
    assert!(shares[0] < 2.0 && shares[1] < 5.0 && shares[2] < 10.0, "{shares:?}");
}

#[test]
fn only_a_new_floor_gets_a_new_bracket_and_the_minimum_width_stays() {
    let mut world = create_narrowed_world();
    world.set_floor(40_000);
    assert_eq!(get_bounds(&mut world, LISTING), (39_000, 41_500));
    assert_eq!(said(&world.seller(SellerVerb::Reprice(LISTING, sgd(42_000)))), "auto");
    world.set_floor(41_000);
    assert_eq!(get_bounds(&mut world, LISTING), (0, 42_000));
    assert_eq!(make_offers(&mut world, &[41_999]), "ask");
    assert_eq!(get_bounds(&mut world, LISTING), (42_000 - MIN_WIDTH, 42_000));
}

#[test]
fn the_bracket_survives_a_relisting_with_the_same_floor() {
    let list = |world: &mut World, id: u128, item_id: Option<&str>, floor: u64| {
        let listing = NewListing {
            title: "Item".into(),
            description: String::new(),
            term_set: "goods.small/1".into(),
            list_price: sgd(LIST_PRICE),
            item_id: item_id.map(Into::into),
            facts: Default::default(),
            posted: None,
        };
        let ask = get_ask_id(world.seller(SellerVerb::Create(ListingId(Ulid(id)), Box::new(listing))));
        assert_eq!(said(&world.approve(ask, Some(&json!({"floor": floor})))), "auto");
        get_bounds(world, ask.listing)
    };
    for (item_id, same_title_listing, floor, expected) in [
        (Some("bike"), None, 40_000, (39_000, LIST_PRICE)),
        (None, Some(LISTING), 40_000, (39_000, LIST_PRICE)),
        (Some("bike"), None, 40_001, (0, LIST_PRICE)),
        (Some("car"), None, 40_000, (0, LIST_PRICE)),
    ] {
        let mut world = World::new(Arc::new(rules()));
        list(&mut world, LISTING.0.into(), Some("bike"), 40_000);
        make_offers(&mut world, &[39_000]);
        world.sign(SellerAct::Close(LISTING));
        world.same_title_listing = same_title_listing;
        assert_eq!(list(&mut world, 1000, item_id, floor), expected);
    }
}

#[test]
fn a_guard_ask_is_announced_and_declined_alike_on_both_sides_of_the_floor() {
    for price in [39_999, 40_000] {
        let mut world = create_narrowed_world();
        world.registry = Arc::new(Registry::default().with_marketplace_profiles(vec![profile("market")]));
        world.notices.clear();
        let ask = get_ask_id(world.offer("buyer", price));
        world.sign(SellerAct::Decline(ask));
        let kinds: Vec<_> = world.notices.iter().map(|notice| notice.kind).collect();
        assert_eq!(kinds, ["offer.created", "approval.created", "offer.updated", "approval.resolved"]);
        assert_eq!(get_ask_status(&mut world, ask), ApprovalStatus::Declined);
    }
}

#[test]
fn a_negotiation_and_a_reprice_each_have_one_pending_guard_ask() {
    let mut world = create_narrowed_world();
    let offer = world.open_offer("buyer", LIST_PRICE);
    let mut asks = Vec::new();
    for price in 39_950..40_050 {
        let counter = SellerVerb::Counter { offer, terms: terms(price, "shipping"), expires_at: None };
        asks.extend(
            [counter, SellerVerb::Reprice(LISTING, sgd(price))].map(|verb| get_ask_id(world.seller(verb))),
        );
    }
    let last_two = asks[asks.len() - 2..].to_vec();
    asks.retain(|id| get_ask_status(&mut world, *id) == ApprovalStatus::Pending);
    assert_eq!(asks, last_two);

    world.sign(SellerAct::Close(LISTING));
    assert!(asks.iter().all(|id| get_ask_status(&mut world, *id) == ApprovalStatus::Refused));
}

#[test]
fn an_approved_price_passes_and_leaves_the_bracket_as_it_is() {
    let mut world = create_narrowed_world();
    let ask = get_ask_id(world.seller(SellerVerb::Reprice(LISTING, sgd(41_000))));
    assert_eq!(said(&world.approve(ask, None)), "auto");
    assert_eq!(make_offers(&mut world, &[41_000, 40_999]), "auto ask");
    assert_eq!(get_bounds(&mut world, LISTING), (39_000, 41_500));
}

#[test]
fn a_seller_can_counter_a_guard_ask_in_person() {
    let mut world = create_narrowed_world();
    let asked = nouns(world.offer("buyer", 39_500));
    let counter = |world: &mut World, price| {
        let offer = asked.offer.as_ref().unwrap().id;
        let verb = SellerVerb::Counter { offer, terms: terms(price, "shipping"), expires_at: None };
        said(&world.sign(SellerAct::InPerson(verb, None)))
    };
    let write_count = world.writes.len();
    assert_eq!((counter(&mut world, 39_999), world.writes.len()), ("below_floor".into(), write_count));
    assert_eq!(counter(&mut world, 40_500), "auto");
    assert_eq!(get_ask_status(&mut world, asked.approval.unwrap().id), ApprovalStatus::Refused);
    let agreed = world.open_offer("buyer", 40_500);
    assert_eq!(said(&world.seller(SellerVerb::Accept(agreed))), "auto");
}

#[test]
fn a_seller_can_lower_the_floor_and_accept_in_one_step() {
    let mut world = create_narrowed_world();
    let [ask, rival] = ["buyer", "rival"].map(|buyer| nouns(world.offer(buyer, 39_500)));
    let ask = ask.approval.unwrap().id;
    let write_count = world.writes.len();
    for terms in [None, Some(json!({"floor": 39_501}))] {
        assert_eq!(said(&world.approve(ask, terms.as_ref())), "below_floor");
    }
    assert_eq!(world.writes.len(), write_count);

    let deal = nouns(world.approve(ask, Some(&json!({"floor": 39_400})))).deal.unwrap();
    let private = world.deal(deal.id).private.clone().unwrap();
    let (terms, salt) = private.open_for_seller();
    let commitment = Digest::of_all(&[&salt.0, &rctp_wire::json::canonical(terms).unwrap()]);
    assert_eq!((deal.deal_terms.price.amount, private.floor_for_seller()), (39_500, 39_400));
    assert_eq!(world.last_entry().content.terms_commitment, Some(commitment));
    assert_eq!(
        world.read(|tx| tx.offer(rival.offer.as_ref().unwrap().id)).unwrap().status,
        OfferStatus::Refused
    );
}

#[test]
fn the_floor_is_not_lowered_if_the_offer_cannot_be_accepted() {
    let mut world = create_narrowed_world();
    let ask = get_ask_id(world.offer("buyer", 39_500));
    let rival = world.open_offer("rival", 45_000);
    world.seller(SellerVerb::Accept(rival));
    assert_eq!(said(&world.approve(ask, Some(&json!({"floor": 39_500})))), "listing_reserved");
    let listing = world.read(|tx| tx.listing(LISTING)).unwrap();
    assert_eq!(listing.private.as_ref().unwrap().floor_for_seller(), 40_000);
}

#[test]
fn an_approval_that_a_new_floor_overtook_is_refused_only_as_far_as_the_guard_allows() {
    for (new_floor, expected) in [(45_000, ApprovalStatus::Refused), (41_100, ApprovalStatus::Pending)] {
        let mut world = create_world(&Arc::new(rules()), 40_000);
        world.grant.tiers.insert(rctp_wire::action::Action::ListingReprice, rctp_wire::action::Tier::Ask);
        let ask = get_ask_id(world.seller(SellerVerb::Reprice(LISTING, sgd(41_000))));
        world.set_floor(new_floor);
        make_offers(&mut world, &[41_200]);
        assert_eq!(said(&world.approve(ask, None)), "below_floor");
        assert_eq!(get_ask_status(&mut world, ask), expected);
    }
}

#[test]
fn a_guard_of_format_1_becomes_the_bracket_of_its_settled_prices() {
    for (highest_refused, lowest_passed, list_price, expected) in [
        (None, LIST_PRICE, LIST_PRICE, (0, LIST_PRICE)),
        (Some(39_999), 40_001, LIST_PRICE, (39_999, 40_001)),
        (Some(35_000), LIST_PRICE, 46_000, (35_000, 46_000)),
    ] {
        let mut world = create_world(&Arc::new(rules()), 40_000);
        let listing = Listing {
            list_price: sgd(list_price),
            ..Listing::clone(&world.read(|tx| tx.listing(LISTING)).unwrap())
        };
        let (terms, salt) = listing.private.as_ref().unwrap().open_for_seller();
        let sealed = json!({
            "floor": 40_000, "terms": terms, "salt": salt, "grid": {"scale": LIST_PRICE, "random": u64::MAX},
            "exact_answers": 2, "highest_refused": highest_refused, "lowest_passed": lowest_passed,
        });
        let secret = Secret::unsealed(sealed.to_string().into());
        let row = AnyRow::decode(Kind::Listing, 1, &json!(listing).to_string(), Some(secret)).unwrap();
        world.state.set(Listing::key(LISTING), Some(row));
        assert_eq!(get_bounds(&mut world, LISTING), expected);

        make_offers(&mut world, &[40_000, 39_999]);
        let (lower, upper) = get_bounds(&mut world, LISTING);
        assert_eq!(upper - lower, MIN_WIDTH.min(expected.1 - expected.0));
    }
}
