//! The stages' order, idempotency, and what a decision leaves in the record.

use std::sync::Arc;

use rctp_policy::{
    Reply,
    call::{Agent, NewListing, NewOffer, Op, Request, SellerVerb, Token},
    party::{Party, Registry},
    row::Memo,
};
use rctp_wire::{
    action::{Action, Tier},
    decision::Reason,
    digest::Digest,
    id::{DealId, GrantId, ListingId},
    noun::OfferStatus,
    record::Content,
    time::DAY,
};
use serde_json::json;

use crate::world::{
    GRANT, LISTING, START, World, agent, nouns, offer_request, profile, rules, said, seller_request, sgd,
    terms,
};

pub(crate) fn listed() -> World {
    World::new(Arc::new(rules())).listed("goods.small/1", &json!({"floor": 40_000}))
}

fn reprice(price: u64) -> Request {
    seller_request(SellerVerb::Reprice(LISTING, sgd(price)))
}

fn with_token(name: &str, grant: GrantId, key: &str, verbs: &[Action]) -> Agent {
    Agent { token: Some(Ok(Token { grant, key: Digest::of(key), verbs: verbs.into() })), ..agent(name) }
}

#[test]
fn the_first_stage_that_fails_answers() {
    let mut world = listed();
    world.registry =
        Arc::new(Registry::new(vec![Party { blocked: true, ..Party::new(profile("seller"), []) }], false));
    (world.grant.revoked, world.grant.expires_at) = (true, world.now + DAY);
    world.grant.seller = Default::default();
    world.grant.tiers.insert(Action::ListingReprice, Tier::Ask);
    world.now = world.grant.expires_at;
    let (mut caller, mut price) = (with_token("seller", GRANT, "another", &[]), 1);

    for expected in "operator_blocked grant_revoked grant_expired key_mismatch insufficient_scope not_your_listing below_floor ask auto".split(' ') {
        assert_eq!(said(&world.run(Op::Agent { agent: caller.clone(), request: reprice(price), once: None })), expected);
        match expected {
            "operator_blocked" => world.registry = Arc::default(),
            "grant_revoked" => world.grant.revoked = false,
            "grant_expired" => world.now = START,
            "key_mismatch" => caller = with_token("seller", GRANT, "seller", &[]),
            "insufficient_scope" => caller = agent("seller"),
            "not_your_listing" => world.grant.seller = crate::world::SELLER,
            "below_floor" => price = 45_000,
            _ => (price, _) = (46_000, world.grant.tiers.insert(Action::ListingReprice, Tier::Auto)),
        }
    }
}

#[test]
fn a_token_must_be_this_profiles_and_its_verb_in_both_token_and_grant() {
    let mut world = listed();
    let offer = world.open_offer("buyer", 45_000);
    let says = |world: &mut World, agent, request| said(&world.run(Op::Agent { agent, request, once: None }));
    assert_eq!(says(&mut world, agent("buyer"), reprice(45_000)), "identity_required");
    assert_eq!(
        says(&mut world, with_token("seller", GrantId::default(), "seller", &[]), reprice(45_000)),
        "identity_required"
    );
    assert_eq!(
        says(&mut world, with_token("thief", GRANT, "thief", &[Action::ListingReprice]), reprice(45_000)),
        "key_mismatch"
    );
    world.grant.tiers.remove(&Action::ListingReprice);
    assert_eq!(says(&mut world, agent("seller"), reprice(45_000)), "insufficient_scope");
    assert_eq!(
        says(
            &mut world,
            with_token("seller", GRANT, "seller", &[Action::ListingCreate]),
            Request::Decline(offer)
        ),
        "insufficient_scope"
    );
    assert_eq!(
        says(
            &mut world,
            with_token("seller", GRANT, "seller", &[Action::OfferAccept]),
            Request::Decline(offer)
        ),
        "auto"
    );
}

#[test]
fn a_key_replays_its_own_call_and_conflicts_with_any_other() {
    let mut world = listed();
    let offer = |price| offer_request("seller", terms(price, "shipping"));
    assert_eq!(world.call_once(agent("seller"), offer(1), "k", "a"), "below_floor");
    let entries = world.entries.len();
    assert_eq!(world.call_once(agent("seller"), offer(1), "k", "a"), "replay");
    assert_eq!((world.entries.len(), world.receipt), (entries, None));
    assert_eq!(world.call_once(agent("seller"), offer(1), "k", "b"), "idempotency_conflict");
    assert_eq!(
        world.call_once(Agent { token: None, ..agent("seller") }, offer(1), "k", "a"),
        "idempotency_conflict"
    );
    assert_eq!(world.call_once(agent("seller"), offer(1), "k", "a"), "replay", "a conflict replaces nothing");

    assert_eq!(world.call_once(agent("seller"), reprice(45_000), "old", "a"), "auto");
    assert_eq!(world.call_once(agent("seller"), reprice(45_000), "old", "a"), "replay");
    let memo = world.read(|tx| tx.find::<Memo>(Digest::of("old"))).unwrap().unwrap();
    world.state.put(Memo { answer: None, ..Memo::clone(&memo) });
    assert_eq!(world.call_once(agent("seller"), reprice(45_000), "old", "a"), "idempotency_conflict");
}

#[test]
fn an_answer_that_may_change_is_not_kept() {
    let mut world = listed();
    let offer = || offer_request("buyer", terms(45_000, "shipping"));
    (0..3).for_each(|_| drop(world.offer("buyer", 1)));
    assert_eq!(world.call_once(agent("buyer"), offer(), "k", "a"), "offer_budget_exhausted");
    assert_eq!(world.call_once(agent("buyer"), reprice(1), "k", "a"), "identity_required");
    let refusal = Reason::InvalidRequest.because("");
    assert_eq!(
        world.call_once(
            agent("buyer"),
            Request::Refused { action: Action::OfferCreate, subject: DealId::default(), refusal },
            "k",
            "a"
        ),
        "invalid_request"
    );
    world.registry = Arc::new(Registry::new(Vec::new(), true));
    assert_eq!(world.call_once(agent("buyer"), offer(), "k", "a"), "operator_unknown");
    (world.registry, world.now) = (Arc::default(), world.now + DAY);
    assert_eq!(world.call_once(agent("buyer"), offer(), "k", "a"), "auto");
}

#[test]
fn an_entry_names_what_it_is_about_and_only_auto_carries_a_price() {
    let mut world = listed();
    let decided = |action, decision: &str, who| Content {
        action: Some(action),
        decision: Some(decision.into()),
        agent: Some(profile(who)),
        ..Content::default()
    };
    world.offer("buyer", 1);
    let offer = world.open_offer("buyer", 45_000);
    let expected = Content {
        offer_id: Some(offer),
        deal_terms: Some(terms(45_000, "shipping")),
        ..decided(Action::OfferCreate, "auto", "buyer")
    };
    assert_eq!((world.last_entry().content, world.receipt), (expected, Some(world.entries.len() - 1)));

    world.seller(SellerVerb::Counter { offer, terms: terms(1, "shipping"), expires_at: None });
    let expected = Content {
        offer_id: Some(offer),
        reason: Some(Reason::BelowFloor),
        ..decided(Action::OfferCounter, "forbid", "seller")
    };
    assert_eq!(world.last_entry().content, expected);

    world.offer("probe", 39_000);
    let asked = nouns(world.offer("buyer", 41_000));
    let (offer_id, approval_id) = (asked.offer.map(|offer| offer.id), asked.approval.map(|ask| ask.id));
    assert_eq!(
        world.last_entry().content,
        Content { offer_id, approval_id, ..decided(Action::OfferCreate, "ask", "buyer") }
    );

    let question =
        nouns(world.call(
            "buyer",
            Request::Ask { listing: LISTING, bidder: Digest::of("buyer"), fact: "brand".into() },
        ))
        .question
        .unwrap();
    world.seller(SellerVerb::Answer(question.id, None));
    assert_eq!(world.last_entry().content.question_id, Some(question.id));
}

#[test]
fn a_refusal_goes_in_the_deals_record_for_a_party_and_the_listings_for_anyone_else() {
    let mut world = listed();
    let offer = world.open_offer("buyer", 45_000);
    let accepted = nouns(world.seller(SellerVerb::Accept(offer)));
    let deal = accepted.deal.unwrap();
    assert_eq!(accepted.offer.unwrap().deal_id, Some(deal.id));
    world.seller(SellerVerb::CommitToShip(deal.id));
    assert_eq!(world.last_entry().record_id, deal.record_id);
    let forbidden = |subject| Request::Refused {
        action: Action::DealSignContract,
        subject,
        refusal: Reason::VerbForbidden.because(""),
    };
    for (who, record) in [("buyer", deal.record_id), ("stranger", LISTING.record())] {
        assert_eq!(said(&world.call(who, forbidden(deal.id))), "verb_forbidden");
        assert_eq!(world.last_entry().record_id, record);
    }
    world.event("holder", deal.id, json!({"type": "released"}));
    assert_eq!(world.last_entry().content.event_type.unwrap().to_string(), "released");
    world.call("buyer", forbidden(DealId { listing: ListingId::default(), ..deal.id }));
    assert_eq!(world.receipt, None);
}

#[test]
fn an_offer_meets_its_checks_in_order() {
    let listed = json!({"floor": 40_000, "fulfillment_options": ["shipping"], "buyer_requirements": ["identity_verified"]});
    let mut world = World::new(Arc::new(rules())).listed("goods.small/1", &listed);
    let (now, week) = (world.now, world.now + 7 * DAY);
    let mut says = |change: &dyn Fn(&mut NewOffer)| {
        let Request::Offer(mut offer) = offer_request("buyer", terms(1, "shipping")) else { panic!() };
        offer.proven = vec!["identity_verified".into()];
        change(&mut offer);
        said(&world.call("buyer", Request::Offer(offer)))
    };
    assert_eq!(says(&|offer| offer.negotiation = Some(Default::default())), "not_found");
    assert_eq!(says(&|offer| offer.expires_at = Some(now)), "invalid_request");
    assert_eq!(says(&|offer| offer.expires_at = Some(week + 1)), "invalid_request");
    assert_eq!(says(&|offer| offer.proven.clear()), "buyer_requirements_unmet");
    assert_eq!(says(&|offer| offer.supersedes = Some(Default::default())), "offer_not_open");
    assert_eq!(says(&|offer| offer.terms.price.currency = "JPY".parse().unwrap()), "invalid_deal_terms");
    assert_eq!(says(&|offer| offer.terms.fulfillment_option_id = "meetup".into()), "invalid_deal_terms");
    assert_eq!(says(&|offer| offer.terms.payment_term_id = "cash".into()), "invalid_deal_terms");
    for _ in 0..3 {
        assert_eq!(says(&|offer| offer.expires_at = Some(week)), "below_floor");
    }
    assert_eq!(says(&|offer| offer.terms.price = sgd(49_999)), "offer_budget_exhausted");
    assert_eq!(says(&|offer| offer.terms.price = sgd(50_000)), "auto");
    assert_eq!(says(&|offer| offer.terms.price = sgd(50_000)), "offer_budget_exhausted");
    world.now = now + (DAY - 1);
    let Request::Offer(offer) = offer_request("buyer", terms(1, "shipping")) else { panic!() };
    let refused =
        world.call("buyer", Request::Offer(NewOffer { proven: vec!["identity_verified".into()], ..offer }));
    assert!(matches!(refused, Reply::Refused(refusal) if refusal.retry_after == Some(1)));
}

#[test]
fn a_negotiation_has_one_live_offer_and_a_counter_goes_with_the_offer_that_it_answers() {
    let mut world = listed();
    let status = |world: &mut World, id| world.read(|tx| tx.offer(id)).unwrap().status.to_string();
    let counter = |world: &mut World, offer| {
        world.seller(SellerVerb::Counter {
            offer,
            terms: terms(48_000, "shipping"),
            expires_at: Some(START + 60),
        })
    };
    world.offer("buyer", 1);
    world.offer("buyer", 1);
    let first = nouns(world.offer("buyer", 45_000)).offer.unwrap();
    let reply = nouns(counter(&mut world, first.id)).offer.unwrap();
    assert_eq!(
        (first.expires_at, reply.expires_at, reply.supersedes),
        (START + 2 * DAY, START + 60, Some(first.id))
    );
    assert_eq!((reply.deal_terms.price, reply.status), (sgd(48_000), OfferStatus::Open));
    for refused in [
        counter(&mut world, first.id),
        world.seller(SellerVerb::Accept(reply.id)),
        world.call("buyer", Request::Withdraw(reply.id)),
    ] {
        assert_eq!(said(&refused), "offer_not_open");
    }

    // The budget is spent, and this one is free.
    let Request::Offer(offer) = offer_request("buyer", terms(48_000, "shipping")) else { panic!() };
    let agreed = NewOffer { negotiation: Some(first.negotiation_id), supersedes: Some(reply.id), ..offer };
    let agreed = nouns(world.call("buyer", Request::Offer(agreed))).offer.unwrap();
    assert_eq!([first.id, reply.id].map(|id| status(&mut world, id)), ["superseded"; 2]);

    world.set_floor(41_000);
    let reply = nouns(counter(&mut world, agreed.id)).offer.unwrap();
    assert_eq!(status(&mut world, reply.id), "open");
    for other in ["stranger", "seller"] {
        assert_eq!(said(&world.call(other, Request::Withdraw(agreed.id))), "not_found");
    }
    assert_eq!(said(&world.call("buyer", Request::Withdraw(agreed.id))), "auto");
    assert_eq!([agreed.id, reply.id].map(|id| status(&mut world, id)), ["withdrawn"; 2]);
    assert_eq!(said(&world.call("seller", Request::Decline(agreed.id))), "offer_not_open");
}

#[test]
fn a_listing_takes_a_verb_only_in_the_right_state() {
    let mut world = World::new(Arc::new(rules()));
    let create = |id, item: &str| {
        let (title, description, facts) = Default::default();
        let item_id = Some(item.to_owned());
        SellerVerb::Create(
            id,
            Box::new(NewListing {
                posted: None,
                title,
                description,
                term_set: "goods.small/1".into(),
                list_price: sgd(50_000),
                item_id,
                facts,
            }),
        )
    };
    let [first, second] =
        [LISTING, ListingId(4.into())].map(|id| nouns(world.seller(create(id, "sku"))).approval.unwrap().id);
    assert_eq!(
        [said(&world.offer("buyer", 45_000)), said(&world.call("seller", reprice(45_000)))],
        ["no_terms"; 2]
    );
    let terms = json!({"floor": 40_000});
    assert_eq!(
        [first, second].map(|ask| said(&world.approve(ask, Some(&terms)))),
        ["auto", "listing_reserved"]
    );
    assert_eq!(said(&world.seller(create(ListingId(5.into()), "sku"))), "listing_reserved");

    let (won, lost) = (world.open_offer("buyer", 45_000), world.open_offer("buyer2", 45_000));
    assert_eq!(
        [won, lost].map(|offer| said(&world.seller(SellerVerb::Accept(offer)))),
        ["auto", "listing_reserved"]
    );
    assert_eq!(
        [said(&world.offer("buyer3", 45_000)), said(&world.call("seller", reprice(46_000)))],
        ["listing_reserved", "auto"]
    );
    world.now = world.now + 3600;
    let again = world.open_offer("buyer", 45_000);
    assert_eq!(said(&world.seller(SellerVerb::Accept(again))), "ask", "its operator let a checkout lapse");
    world.now = world.now + 30 * DAY;
    assert_eq!(
        [said(&world.offer("buyer3", 45_000)), said(&world.call("seller", reprice(47_000)))],
        ["listing_closed"; 2]
    );
}

#[test]
fn an_offer_that_the_guard_hid_does_not_exist_for_the_sellers_agent() {
    let mut world = listed();
    world.offer("probe", 39_000);
    let hidden = world.open_offer("buyer", 41_000);
    assert_eq!(
        [
            said(&world.seller(SellerVerb::Accept(hidden))),
            said(&world.call("seller", Request::Decline(hidden)))
        ],
        ["not_found"; 2]
    );
}

#[test]
fn supersedes_names_the_buyers_own_live_offer_and_no_other() {
    let mut world = listed();
    let (own, theirs) = (world.open_offer("buyer", 45_000), world.open_offer("buyer2", 45_000));
    for (named, expected) in [(theirs, "offer_not_open"), (own, "auto")] {
        let Request::Offer(offer) = offer_request("buyer", terms(46_000, "shipping")) else { panic!() };
        assert_eq!(
            said(&world.call("buyer", Request::Offer(NewOffer { supersedes: Some(named), ..offer }))),
            expected
        );
    }
}
