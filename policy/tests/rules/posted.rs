//! Seeded histories of a fixed price and a menu, beside a model of what each call must answer.

use std::{collections::BTreeSet, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rctp_policy::{
    Reply,
    call::{NewListing, Request, SellerVerb},
    state::AnyRow,
};
use rctp_wire::{
    action::{Action, Tier},
    id::{ListingId, Ulid},
    noun::{DealStatus, ListingStatus},
    posted::Order,
    request::{Code, Values},
    time::MINUTE,
};
use serde_json::{Value, json};

use crate::world::{LIST_PRICE, World, nouns, offer_request, profile, rules, said, sgd, terms};

impl World {
    /// With a floor of 30,000.
    pub(crate) fn list(&mut self, posted: Value) -> ListingId {
        let id = ListingId(Ulid(self.ids + 1_000_000));
        let listing = NewListing {
            title: "Item".into(),
            description: String::new(),
            term_set: "goods.small/1".into(),
            list_price: sgd(LIST_PRICE),
            item_id: None,
            facts: Values::new(),
            posted: serde_json::from_value(posted).unwrap(),
        };
        let ask = nouns(self.seller(SellerVerb::Create(id, Box::new(listing)))).approval.unwrap();
        assert_eq!(said(&self.approve(ask.id, Some(&json!({"floor": 30_000})))), "auto");
        id
    }

    /// Takes it, or with a quantity orders.
    pub(crate) fn buy(
        &mut self,
        buyer: &str,
        listing: ListingId,
        price: u64,
        quantity: Option<u32>,
    ) -> Reply {
        let Request::Offer(mut offer) = offer_request(buyer, terms(price, "shipping")) else { panic!() };
        offer.listing = listing;
        let order =
            |quantity| Order { menu_id: listing, sku: Some(Code("a".into())), quantity, brief_sha256: None };
        match quantity {
            Some(quantity) => self.call(buyer, Request::Order(offer, order(quantity))),
            None => self.call(buyer, Request::Take(offer)),
        }
    }
}

pub(crate) fn menu() -> Value {
    json!({"format": "menu", "items": [{"sku": "a", "label": "A", "price": sgd(LIST_PRICE)}], "pay_within_minutes": 10})
}

#[test]
fn a_fixed_price_is_sold_once_at_a_price_that_the_seller_allowed() {
    let (rules, mut seen) = (Arc::new(rules()), BTreeSet::new());
    for seed in 0..200 {
        let (mut rng, mut world) = (StdRng::seed_from_u64(seed), World::new(rules.clone()));
        let accepts = *[Some(Tier::Auto), Some(Tier::Ask), None].choose(&mut rng).unwrap();
        world.grant.tiers.remove(&Action::OfferAccept);
        world.grant.tiers.extend(accepts.map(|tier| (Action::OfferAccept, tier)));
        let invited = ["a", "b", "c"].map(profile);
        let id = world.list(json!({"format": "fixed_price", "invited": invited, "pay_within_minutes": 10}));
        let (mut price, mut taken_by, mut lapsed) = (LIST_PRICE, None, BTreeSet::new());
        for _ in 0..8 {
            let named = *[price, price, 10_000, 45_000, 55_000].choose(&mut rng).unwrap();
            let (answer, expected) = match rng.random_range(0..4) {
                0 => {
                    world.now = world.now + 10 * MINUTE;
                    lapsed.extend(taken_by.take());
                    continue;
                }
                1 => {
                    let expected = match named {
                        10_000 => "below_floor",
                        _ if named < price && accepts != Some(Tier::Auto) => "ask",
                        _ => "auto",
                    };
                    price = if expected == "auto" { named } else { price };
                    (world.seller(SellerVerb::Reprice(id, sgd(named))), expected)
                }
                _ => {
                    let buyer = *["a", "b", "c", "stranger"].choose(&mut rng).unwrap();
                    let answer = world.buy(buyer, id, named, None);
                    let expected = match buyer {
                        "stranger" => "not_found",
                        _ if taken_by.is_some() => "listing_reserved",
                        _ if named != price => "invalid_deal_terms",
                        _ if said(&answer) == "offer_budget_exhausted" && lapsed.contains(buyer) => continue,
                        _ if lapsed.contains(buyer) => "ask",
                        _ => "auto",
                    };
                    taken_by = taken_by.or((expected == "auto").then_some(buyer));
                    (answer, expected)
                }
            };
            assert_eq!(said(&answer), expected, "seed {seed}");
            seen.insert(expected);
        }
        let listing = world.read(|tx| tx.listing(id)).unwrap();
        assert_eq!(
            (listing.list_price.amount, listing.deal.is_some()),
            (price, taken_by.is_some()),
            "seed {seed}"
        );
    }
    assert_eq!(seen.len(), 6);
}

#[test]
fn each_order_is_a_listing_of_its_own_that_closes_when_it_is_not_paid() {
    let mut world = World::new(Arc::new(rules()));
    let id = world.list(menu());
    for (price, quantity) in [(LIST_PRICE, 2), (0, 0), (LIST_PRICE * 10_001, 10_001)] {
        assert_eq!(said(&world.buy("a", id, price, Some(quantity))), "invalid_deal_terms");
    }
    let deals: Vec<_> = (1..=60)
        .map(|n| nouns(world.buy("a", id, LIST_PRICE * u64::from(n), Some(n))).deal.unwrap().id)
        .collect();
    assert_eq!(said(&world.buy("a", id, LIST_PRICE, Some(1))), "offer_budget_exhausted");
    assert_eq!(deals.iter().map(|deal| deal.listing).collect::<BTreeSet<_>>().len(), 60);
    // A child has a copy of the guard, which a new price would start afresh.
    assert_eq!(said(&world.seller(SellerVerb::Reprice(deals[0].listing, sgd(30_001)))), "invalid_deal_terms");

    world.now = world.now + 10 * MINUTE;
    world.sweep();
    assert!(deals.iter().all(|deal| world.deal(*deal).get_status() == DealStatus::Lapsed));
    let is_open =
        |(_, row): &(_, &AnyRow)| matches!(row, AnyRow::Listing(row) if row.status != ListingStatus::Closed);
    assert_eq!(world.state.rows().filter(is_open).map(|(key, _)| key.listing).collect::<Vec<_>>(), [id]);
}
