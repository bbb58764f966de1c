//! Which of the upstream's delivery options a deal's option stands for.

use std::sync::Arc;

use rctp_policy::call::{CheckoutStep, Op, Request, SellerVerb, SessionReport};
use rctp_wire::{checkout::Basket, digest::Digest};
use serde_json::{Value, json};

use crate::world::{World, nouns, offer_request, rules, said, terms};

/// The decision on completing a deal's session that has this one fulfillment method.
fn complete_checkout(
    agreed_option: &str,
    upstream_options: &Value,
    method_type: &str,
    option_id: Option<&str>,
) -> String {
    let mut rules = rules();
    rules.market.upstream_options = serde_json::from_value(upstream_options.clone()).unwrap();
    let mut world = World::new(Arc::new(rules)).listed("goods.small/1", &json!({"floor": 40_000}));
    let offer =
        nouns(world.call("buyer", offer_request("buyer", terms(45_000, agreed_option)))).offer.unwrap().id;
    let deal = nouns(world.seller(SellerVerb::Accept(offer))).deal.unwrap().id;
    let method = json!({"type": method_type, "groups": [{"selected_option_id": option_id}]});
    let fulfillment_methods =
        Basket::read(&json!({"fulfillment": {"methods": [method]}})).fulfillment_methods;
    let session = Box::new(Basket { fulfillment_methods, ..world.basket(deal) });

    world.claim("buyer", deal);
    let created = world.run(Op::Upstream {
        deal,
        report: SessionReport::Created { key: Digest::of("key"), answer: session.clone() },
    });
    assert_eq!(said(&created), "auto", "what the upstream preselects is not checked at creation");
    said(&world.call("buyer", Request::Checkout(deal, CheckoutStep::Complete(session, Box::default(), None))))
}

#[test]
fn a_deals_option_stands_for_the_upstreams_options_of_its_type_or_list() {
    let unlisted = json!({});
    let listed = json!({"shipping": ["standard", "express"], "meetup": ["counter"]});
    for (agreed_option, upstream_options, method_type, option_id, is_allowed) in [
        ("shipping", &unlisted, "shipping", Some("shipping"), true),
        ("shipping", &unlisted, "shipping", Some("std-ship"), true),
        ("shipping", &unlisted, "shipping", None, true),
        ("shipping", &unlisted, "shipping", Some("meetup"), false),
        ("shipping", &unlisted, "pickup", Some("store-1"), false),
        ("shipping", &unlisted, "pickup", None, false),
        ("shipping", &listed, "shipping", Some("express"), true),
        ("shipping", &listed, "shipping", Some("freight"), false),
        ("meetup", &unlisted, "shipping", None, false),
        ("meetup", &unlisted, "shipping", Some("standard"), false),
        ("meetup", &unlisted, "shipping", Some("meetup"), true),
        ("meetup", &unlisted, "pickup", Some("store-1"), true),
        ("meetup", &unlisted, "pickup", None, true),
        ("meetup", &listed, "pickup", Some("counter"), true),
        ("meetup", &listed, "pickup", Some("store-1"), false),
    ] {
        assert_eq!(
            complete_checkout(agreed_option, upstream_options, method_type, option_id),
            if is_allowed { "auto" } else { "checkout_invalid" },
            "{agreed_option} with {method_type} {option_id:?}, and {upstream_options}"
        );
    }
}
