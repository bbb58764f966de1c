//! What a seller does with no agent.

use rctp_policy::call::{Op, SellerAct, SellerVerb};
use rctp_wire::{
    action::{Action, Tier},
    digest::Digest,
    noun::{ApprovalStatus, OfferStatus},
};

use crate::{
    pipeline::listed,
    world::{LISTING, nouns, said},
};

#[test]
fn a_seller_can_accept_after_revoking_the_agent_that_asked() {
    let mut world = listed();
    world.grant.tiers.insert(Action::OfferAccept, Tier::Ask);
    let offer = world.open_offer("buyer", 45_000);
    let ask = nouns(world.seller(SellerVerb::Accept(offer))).approval.unwrap().id;
    world.grant.revoked = true;

    let deal = nouns(world.sign(SellerAct::InPerson(SellerVerb::Accept(offer), None))).deal.unwrap();
    let entry = world.last_entry();
    assert!(
        deal.checkout.is_none() && entry.record_id == deal.record_id && entry.content.assertion.is_some()
    );
    assert_eq!(world.read(|tx| tx.approval(ask)).unwrap().status, ApprovalStatus::Refused);
    assert_eq!(said(&world.sign(SellerAct::Close(LISTING))), "listing_reserved");

    world.set_floor(44_000);
    assert_eq!(world.deal(deal.id).private.as_ref().unwrap().open_for_seller().0["floor"]["amount"], 40_000);
}

#[test]
fn an_offer_under_the_floor_cannot_be_accepted_in_person_and_the_attempt_leaves_no_trace() {
    let mut world = listed();
    let offer = world.open_offer("buyer", 45_000);
    world.set_floor(46_000);
    let before = (world.entries.len(), world.read(|tx| tx.listing(LISTING)).unwrap());
    assert_eq!(said(&world.sign(SellerAct::InPerson(SellerVerb::Accept(offer), None))), "below_floor");
    assert!(before == (world.entries.len(), world.read(|tx| tx.listing(LISTING)).unwrap()));
}

#[test]
fn only_its_seller_declines_an_offer_or_closes_a_listing() {
    let mut world = listed();
    let (first, second) = (world.open_offer("buyer", 45_000), world.open_offer("buyer2", 45_000));
    for act in [
        SellerAct::DeclineOffer(first),
        SellerAct::Close(LISTING),
        SellerAct::InPerson(SellerVerb::Accept(first), None),
    ] {
        assert_eq!(
            said(&world.run(Op::Seller { seller: Default::default(), assertion: Digest::of(""), act })),
            "not_your_listing"
        );
    }
    world.sign(SellerAct::DeclineOffer(first));
    world.sign(SellerAct::Close(LISTING));
    assert_eq!(
        [first, second].map(|id| world.read(|tx| tx.offer(id)).unwrap().status),
        [OfferStatus::Declined, OfferStatus::Expired]
    );
}

#[test]
fn a_seller_can_accept_an_offer_that_no_agent_asked_about() {
    let mut world = listed();
    let offer = world.open_offer("buyer", 45_000);
    assert_eq!(said(&world.sign(SellerAct::InPerson(SellerVerb::Accept(offer), None))), "auto");
}
