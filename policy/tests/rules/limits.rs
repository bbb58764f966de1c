//! The bounds on what one operator or one grant can store.

use std::sync::Arc;

use rctp_policy::{
    Reply,
    call::{CheckoutStep, NewOffer, Op, Request, SellerVerb, SessionReport},
    row::{Memo, Offer},
    state::{AnyRow, Kind, Stored},
};
use rctp_wire::{
    action::{Action, Tier},
    digest::Digest,
    id::{ListingId, Ulid},
    time::DAY,
};
use serde_json::json;

use crate::{
    bidding::WINDOW,
    money::Story,
    world::{LIST_PRICE, LISTING, SELLER, World, agent, nouns, offer_request, rules, said, sgd, terms},
};

fn create_world() -> World {
    World::new(Arc::new(rules())).listed("goods.small/1", &json!({"floor": 40_000}))
}

/// An offer by `operator` under a `buyer_ref` that it has not used.
fn offer_as_new_buyer(world: &mut World, operator: &str, price: u64) -> Reply {
    let buyer_ref = world.ids.to_string();
    world.call(operator, offer_request(&buyer_ref, terms(price, "shipping")))
}

fn count_stored(world: &World) -> [usize; 3] {
    [world.writes.len(), world.entries.len(), world.notices.len()]
}

#[test]
fn past_its_daily_cap_an_operator_stores_nothing_and_blocks_nobody_else() {
    for price in [1, LIST_PRICE] {
        let mut world = create_world();
        for _ in 0..100 {
            assert_ne!(said(&offer_as_new_buyer(&mut world, "seller-platform", price)), "rate_limited");
        }
        let stored = count_stored(&world);
        let request = offer_request("new", terms(price, "shipping"));
        assert_eq!(world.call_once(agent("seller-platform"), request, "key", "body"), "rate_limited");
        assert!(world.read(|tx| tx.find::<Memo>(Digest::of("key"))).unwrap().is_none());
        assert_eq!(count_stored(&world), stored);

        assert_eq!(said(&world.offer("other", 45_000)), "auto");
        world.now = world.now + DAY;
        assert_eq!(said(&offer_as_new_buyer(&mut world, "seller-platform", LIST_PRICE)), "auto");
    }
}

#[test]
fn the_daily_cap_scales_with_the_offer_budget() {
    for (per_operator, window_hours, expected) in [(1, 24, 100), (25, 24, 250), (10, 8, 300), (10, 720, 100)]
    {
        let mut rules = rules();
        (rules.offer_budget.per_operator, rules.offer_budget.window_hours) = (per_operator, window_hours);
        let mut world = World::new(Arc::new(rules)).listed("goods.small/1", &json!({"floor": 40_000}));
        let stored_count = (0..1000).take_while(|_| said(&world.offer("flood", 1)) != "rate_limited").count();
        assert_eq!(stored_count, expected);
    }
}

#[test]
fn the_sellers_agent_has_its_own_cap_when_buyers_share_its_operator() {
    let mut world = create_world();
    let without_token = rctp_policy::call::Agent { token: None, ..agent("seller") };
    let results: Vec<_> = (0..101)
        .map(|key| {
            world.call_once(
                without_token.clone(),
                offer_request("b", terms(1, "shipping")),
                &key.to_string(),
                "",
            )
        })
        .collect();
    assert_eq!(results[100], "rate_limited");
    let reprice_count = (0..2000)
        .take_while(|_| said(&world.seller(SellerVerb::Reprice(LISTING, sgd(60_000)))) == "auto")
        .count();
    assert_eq!(reprice_count, 999, "listing.create was the first of 1,000");
}

#[test]
fn a_deals_refusals_and_repeats_are_capped_and_its_progress_is_not() {
    let Story { mut world, deal } = Story::tell("goods pay");
    let released = json!({"type": "released"});
    let results: Vec<_> = (0..101).map(|_| said(&world.event("holder", deal, released.clone()))).collect();
    assert_eq!([&results[99], &results[100]], ["release_condition_unmet", "rate_limited"]);
    let commit_count =
        (0..200).take_while(|_| said(&world.seller(SellerVerb::CommitToShip(deal))) == "auto").count();
    assert_eq!(commit_count, 101, "the first changes the deal");
    assert_eq!(said(&world.event("buyer", deal, json!({"type": "accepted"}))), "auto");
    assert_eq!(said(&world.event("holder", deal, released)), "auto");
}

#[test]
fn only_a_request_with_an_effect_keeps_its_idempotency_key() {
    let mut world = create_world();
    let Request::Offer(offer) = offer_request("buyer", terms(1, "shipping")) else { panic!() };
    let ask = || Request::Ask { listing: LISTING, bidder: Digest::of("buyer"), fact: "has_receipt".into() };
    for (key, request, expected) in [
        ("no listing", Request::Offer(NewOffer { listing: ListingId(Ulid(99)), ..offer }), None),
        ("refused", offer_request("buyer", terms(1, "shipping")), Some(true)),
        ("created", offer_request("buyer", terms(45_000, "shipping")), Some(false)),
        ("question", ask(), Some(false)),
        ("same question", ask(), Some(true)),
    ] {
        world.call_once(agent("buyer"), request, key, "");
        let memo = world.read(|tx| tx.find::<Memo>(Digest::of(key))).unwrap();
        assert_eq!(memo.map(|memo| memo.is_temporary), expected, "{key}");
    }
}

#[test]
fn a_live_deals_asks_do_not_wait_behind_a_full_grant() {
    let mut world = create_world();
    for action in [Action::OfferAccept, Action::DealCommitToShip, Action::DealRefund] {
        world.grant.tiers.insert(action, Tier::Ask);
    }
    let mut results = Vec::new();
    for _ in 0..51 {
        let offer = nouns(offer_as_new_buyer(&mut world, "flood", LIST_PRICE)).offer.unwrap().id;
        results.push(world.seller(SellerVerb::Accept(offer)));
    }
    assert_eq!([said(&results[49]), said(&results[50])], ["ask", "rate_limited"]);
    let deal = nouns(world.approve(nouns(results.remove(0)).approval.unwrap().id, None)).deal.unwrap().id;
    world.claim("flood", deal);
    world.bind(deal);
    world.event("holder", deal, json!({"type": "funds_held", "amount": sgd(LIST_PRICE)}));

    let mut ask = |verb| nouns(world.seller(verb)).approval.unwrap().id;
    let commit = ask(SellerVerb::CommitToShip(deal));
    let [replaced, refund] = [100, 200].map(|amount| ask(SellerVerb::RefundAmount(deal, sgd(amount))));
    assert_eq!(ask(SellerVerb::CommitToShip(deal)), commit, "the same ask is not made twice");
    let results = [replaced, refund, commit].map(|id| said(&world.approve(id, None)));
    assert_eq!(results, ["offer_not_open", "auto", "auto"]);
    assert_eq!(world.read(|tx| tx.listing(LISTING)).unwrap().slot_asks, []);
}

#[test]
fn a_negotiation_continues_after_any_of_its_expired_rows_is_deleted() {
    for deleted in
        [&[Kind::Offer][..], &[Kind::Bidder], &[Kind::Question], &[Kind::Standing, Kind::Bidder, Kind::Offer]]
    {
        let mut world = create_world();
        let ask =
            || Request::Ask { listing: LISTING, bidder: Digest::of("buyer"), fact: "has_receipt".into() };
        let offer = world.open_offer("buyer", 45_000);
        world.call("buyer", ask());
        let get_deletion_time =
            |world: &World, row: &AnyRow| row.compute_deletion_time(&world.rules, world.now);
        assert_eq!(
            get_deletion_time(&world, world.state.get(&Offer::key(offer)).unwrap().as_ref().unwrap()),
            None
        );
        world.call("buyer", Request::Withdraw(offer));

        let rows: Vec<_> = world.state.rows().filter(|(key, _)| deleted.contains(&key.kind)).collect();
        assert!(rows.iter().all(|(_, row)| get_deletion_time(&world, row).unwrap() > world.now + 30 * DAY));
        for key in rows.into_iter().map(|(key, _)| *key).collect::<Vec<_>>() {
            world.state.set(key, None);
        }
        assert_eq!([said(&world.call("buyer", ask())), said(&world.offer("buyer", 46_000))], ["auto"; 2]);
        assert!(
            ["not_found", "offer_not_open"]
                .contains(&said(&world.seller(SellerVerb::Accept(offer))).as_str())
        );
    }
}

#[test]
fn events_that_leave_a_deal_as_it_is_are_capped() {
    let Story { mut world, deal } = Story::tell("goods pay");
    let received = json!({"type": "example.market:received"});
    let stored_count =
        (0..200).take_while(|_| said(&world.event("buyer", deal, received.clone())) == "auto").count();
    assert_eq!(stored_count, 101, "the first changes the deal");
    assert_eq!(said(&world.event("buyer", deal, json!({"type": "accepted"}))), "auto");
}

#[test]
fn a_holder_can_repeat_an_event_after_its_refusals_reach_the_cap() {
    let Story { mut world, deal } = Story::tell("goods pay");
    let released = json!({"type": "released", "jti": uuid::Uuid::from_u128(1)});
    (0..101).for_each(|_| drop(world.event("holder", deal, released.clone())));
    world.event("buyer", deal, json!({"type": "accepted"}));
    assert_eq!([(); 2].map(|()| said(&world.event("holder", deal, released.clone()))), ["auto"; 2]);
}

#[test]
fn each_checkout_step_has_its_own_cap() {
    let mut world = create_world();
    let offer = world.open_offer("buyer", 45_000);
    let deal = nouns(world.seller(SellerVerb::Accept(offer))).deal.unwrap().id;
    let redeem_count = (0..200).take_while(|_| {
        let result = said(&world.claim("buyer", deal));
        world.run(Op::Upstream { deal, report: SessionReport::Refused { key: Digest::of("key") } });
        result == "auto"
    });
    assert_eq!(redeem_count.count(), 100);

    let Story { mut world, deal } = Story::tell("goods claim bind");
    assert_eq!((0..200).take_while(|_| said(&world.update_session(deal)) == "auto").count(), 100);
    let [session, request] = [(); 2].map(|()| Box::new(world.basket(deal)));
    assert_eq!(
        said(&world.call("buyer", Request::Checkout(deal, CheckoutStep::Complete(session, request, None)))),
        "auto"
    );
}

#[test]
fn a_full_counter_on_a_request_does_not_discard_a_reveal() {
    let mut world = create_world();
    let request = world.post("seller", "sealed_bid");
    let bid = nouns(world.commit(request, LISTING, (SELLER, 40_000))).bid.unwrap().id;
    world.now = world.now + WINDOW;
    let results: Vec<_> = (0..101).map(|_| said(&world.call("seller", Request::Cancel(request)))).collect();
    assert_eq!(results[100], "rate_limited");
    assert_eq!(said(&world.reveal(bid, LISTING, 40_000)), "auto");
    assert_eq!(said(&world.offer("buyer", 39_999)), "ask");
}

#[test]
fn a_buyer_can_agree_to_a_counter_after_another_has_used_up_their_operators_cap() {
    let mut world = create_world();
    let offer = world.open_offer("platform", 42_000);
    world.seller(SellerVerb::Counter { offer, terms: terms(45_000, "shipping"), expires_at: None });
    (0..100).for_each(|_| drop(offer_as_new_buyer(&mut world, "platform", 1)));
    let results = [45_001, 45_000, 45_000].map(|price| said(&world.offer("platform", price)));
    assert_eq!(results, ["rate_limited", "auto", "rate_limited"]);
}
