//! Seeded histories of a request and its bidders, beside a model of what each call must answer.

use std::{collections::BTreeSet, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rctp_policy::{
    Reply, Viewer,
    call::{Request, Reveal, SellerAct, SellerVerb},
    row::Grant,
};
use rctp_wire::{
    action::{Action, Tier},
    bidding::{Award, AwardReason, RequestStatus as Status, commitment},
    digest::Digest,
    id::{ApprovalId, BidId, GrantId, ListingId, RequestId, SellerId, Ulid},
    key::Jwk,
    record::{Entry, recount_bids},
    reputation::{Outcome, Stage},
    request::Code,
};
use serde_json::{Value, json};

use crate::{
    posted::menu,
    world::{World, nouns, profile, rules, said, sgd},
};

pub(crate) const WINDOW: i64 = 60;
const HIGHEST: u64 = 50_000;
/// It is only ever revealed early, or against another commitment.
const STRAY: u64 = 44_447;

impl World {
    pub(crate) fn post(&mut self, buyer: &str, format: &str) -> RequestId {
        let request = json!({
            "format": format, "term_set": "goods.small/1", "max_price": sgd(HIGHEST), "commit_seconds": WINDOW,
            "reveal_seconds": WINDOW, "award_seconds": (format == "rfq").then_some(WINDOW),
            "fulfillment_option_id": "shipping", "payment_term_id": "protected",
        });
        let request = serde_json::from_value(request).unwrap();
        nouns(self.call(buyer, Request::Post { request, bidder: Digest::of(buyer), proven: Vec::new() }))
            .request
            .unwrap()
            .id
    }

    /// The hash is the one that this seller would make for this price.
    pub(crate) fn commit(
        &mut self,
        request: RequestId,
        listing: ListingId,
        (seller, price): (SellerId, u64),
    ) -> Reply {
        let commitment = commitment(request, seller, listing, sgd(price), &Code("s".repeat(22)));
        self.call("seller", Request::Commit { request, listing, commitment })
    }

    pub(crate) fn reveal(&mut self, bid: BidId, listing: ListingId, price: u64) -> Reply {
        self.seller(SellerVerb::Reveal(Box::new(Reveal {
            bid,
            listing,
            price: sgd(price),
            salt: Code("s".repeat(22)),
        })))
    }
}

#[derive(Clone)]
struct Seller {
    grant: Grant,
    listing: ListingId,
    is_fixed: bool,
    price: u64,
    bid: Option<BidId>,
    is_copied: bool,
    ask: Option<ApprovalId>,
    is_revealed: bool,
    /// Why its quote can no longer be awarded.
    gone: Option<&'static str>,
}

struct History {
    world: World,
    rng: StdRng,
    id: RequestId,
    is_sealed: bool,
    sellers: Vec<Seller>,
    status: Status,
    winner: Option<BidId>,
    windows_passed: u8,
}

impl History {
    fn start(seed: u64, mut world: World) -> Self {
        let mut rng = StdRng::seed_from_u64(seed);
        let seller = |number: u128| {
            (world.grant.id, world.grant.seller) = (GrantId(Ulid(number)), SellerId(Ulid(number)));
            world
                .grant
                .tiers
                .insert(Action::BidReveal, if rng.random_bool(0.3) { Tier::Ask } else { Tier::Auto });
            let posted =
                [Value::Null, json!({"format": "fixed_price"}), menu()].choose(&mut rng).unwrap().clone();
            let (is_fixed, listing) = (posted["format"] == "fixed_price", world.list(posted));
            let price =
                *[10_000, 41_000, 41_000, 41_000, 42_000, HIGHEST, HIGHEST + 1].choose(&mut rng).unwrap();
            let (bid, is_copied, ask, is_revealed, gone) = Default::default();
            Seller {
                grant: world.grant.clone(),
                listing,
                is_fixed,
                price,
                bid,
                is_copied,
                ask,
                is_revealed,
                gone,
            }
        };
        let (sellers, is_sealed) = ((100..104).map(seller).collect(), rng.random());
        let id = world.post("buyer", if is_sealed { "sealed_bid" } else { "rfq" });
        Self { world, rng, id, is_sealed, sellers, status: Status::Bidding, winner: None, windows_passed: 0 }
    }

    fn best(&self) -> Option<BidId> {
        let standing = self.sellers.iter().filter(|seller| seller.is_revealed && seller.gone.is_none());
        standing.min_by_key(|seller| (seller.price, seller.bid))?.bid
    }

    fn pass_window(&mut self) {
        self.world.now = self.world.now + WINDOW;
        self.world.sweep();
        self.windows_passed += 1;
        self.status = match self.status {
            Status::Bidding if self.sellers.iter().any(|seller| seller.bid.is_some()) => Status::Revealing,
            Status::Revealing if self.is_sealed && self.best().is_some() => {
                self.winner = self.best();
                Status::Awarded
            }
            Status::Revealing if !self.is_sealed && self.sellers.iter().any(|seller| seller.is_revealed) => {
                Status::Awarding
            }
            Status::Awarding if self.best().is_some() => Status::NotAwarded,
            Status::Bidding | Status::Revealing | Status::Awarding => Status::NoBids,
            ended => ended,
        };
    }

    /// Gives the answer, and what the model says that it must be.
    fn act(&mut self, seller: &mut Seller) -> Option<(Reply, &'static str)> {
        let (world, status, id) = (&mut self.world, self.status, self.id);
        world.grant = seller.grant.clone();
        // Awards, and what spoils a quote, are likelier once they matter.
        let is_choosing = status == Status::Awarding && seller.is_revealed;
        let dice = self.rng.random_range(if is_choosing { 0..24 } else { 0..100 });
        Some(match (dice, seller.bid, seller.ask) {
            (0..2, ..) => {
                let is_in_time = status == Status::Bidding || (!self.is_sealed && status <= Status::Awarding);
                let answer = world.call("buyer", Request::Cancel(id));
                if is_in_time {
                    self.status = if self.best().is_some() { Status::NotAwarded } else { Status::Cancelled };
                }
                (answer, if is_in_time { "auto" } else { "offer_not_open" })
            }
            (2..12, Some(bid_id), _) => {
                let award = Award {
                    iss: profile("buyer"),
                    aud: String::new(),
                    bid_id,
                    reason: AwardReason::Fit,
                    sha256: None,
                };
                let key = Jwk { kty: String::new(), crv: String::new(), x: String::new(), y: None };
                let can_win = status == Status::Awarding && seller.is_revealed;
                let expected = if can_win { seller.gone.unwrap_or("auto") } else { "offer_not_open" };
                if expected == "auto" {
                    (self.status, self.winner) = (Status::Awarded, Some(bid_id));
                }
                (world.call("buyer", Request::Award(Box::new((award, String::new(), key)))), expected)
            }
            (12..22, ..) if seller.is_revealed && seller.gone.is_none() && status <= Status::Awarding => {
                match dice % 3 {
                    0 if seller.is_fixed => {
                        seller.gone = Some("listing_reserved");
                        (world.buy("other", seller.listing, HIGHEST, None), "auto")
                    }
                    0 | 1 => {
                        seller.gone = Some("listing_closed");
                        (world.sign(SellerAct::Close(seller.listing)), "auto")
                    }
                    _ => {
                        seller.gone = Some("offer_not_open");
                        let ask = nouns(world.seller(SellerVerb::SetTerms(seller.listing))).approval.unwrap();
                        (world.approve(ask.id, Some(&json!({"floor": 45_000}))), "auto")
                    }
                }
            }
            _ if seller.gone.is_some() => return None,
            (_, None, _) | (22..26, ..) => {
                let is_new = status == Status::Bidding && seller.bid.is_none();
                let is_copied = dice % 7 == 0;
                let of = if is_copied { SellerId(Ulid(7)) } else { seller.grant.seller };
                let answer = world.commit(id, seller.listing, (of, seller.price));
                if is_new {
                    (seller.bid, seller.is_copied) = (Some(nouns(answer.clone()).bid.unwrap().id), is_copied);
                }
                let is_sold = self.winner.is_some() && said(&answer) == "listing_closed";
                (
                    answer,
                    if is_new {
                        "auto"
                    } else if is_sold {
                        return None;
                    } else {
                        "offer_not_open"
                    },
                )
            }
            (26..70, _, Some(ask)) => {
                seller.ask = None;
                seller.is_revealed = status == Status::Revealing;
                (world.approve(ask, None), if seller.is_revealed { "auto" } else { "offer_not_open" })
            }
            (_, _, Some(_)) => return None,
            (_, Some(bid), None) => {
                let price = if dice > 90 || status == Status::Bidding { STRAY } else { seller.price };
                let answer = world.reveal(bid, seller.listing, price);
                let expected = match price {
                    _ if status != Status::Revealing || seller.is_revealed => "offer_not_open",
                    _ if seller.is_copied || price == STRAY || price > HIGHEST => "invalid_deal_terms",
                    10_000 => "below_floor",
                    _ if seller.grant.tiers[&Action::BidReveal] == Tier::Ask => "ask",
                    _ => "auto",
                };
                seller.is_revealed |= expected == "auto";
                seller.ask = (expected == "ask").then(|| nouns(answer.clone()).approval.unwrap().id);
                (answer, expected)
            }
        })
    }

    fn check_view(&mut self) {
        let (id, buyer) = (self.id, Viewer { profile: Some(profile("buyer")), seller: None });
        let request = self.world.read(|tx| tx.show_request(id, &buyer)).unwrap();
        assert_eq!((request.status, request.winner), (self.status, self.winner));
        if self.windows_passed < 2 && self.sellers.iter().any(|seller| seller.is_revealed) {
            assert_eq!(self.world.read(|tx| tx.bids_for(id, &buyer)), Ok(Vec::new()));
            assert!(self.world.read(|tx| tx.show_bid(id.bid(1), &buyer)).is_err());
            assert!(self.world.read(|tx| tx.check_record(id.record(), None, &buyer)).is_err());
        }
        if let Some(deal) = request.deal_id {
            let winner = self.sellers.iter().find(|seller| seller.bid == self.winner).unwrap();
            let deal = self.world.deal(deal);
            assert_eq!((deal.seller, deal.terms.price.amount), (winner.grant.seller, winner.price));
        }
    }

    fn record(&self) -> Vec<Entry> {
        let entries = self.world.entries.iter().map(|entry| serde_json::from_slice::<Entry>(entry).unwrap());
        entries.filter(|entry| entry.record_id == self.id.record()).collect()
    }

    fn check_end(&self) {
        let record = self.record();
        assert!(recount_bids(&record).unwrap().is_some());
        assert!(
            record
                .iter()
                .all(|entry| entry.content.reason.is_none() || entry.content.agent == Some(profile("buyer")))
        );
        let not_awarded = Stage::Ended { outcome: Outcome::NotAwarded, money: None, ruled: false };
        let counted = self.world.milestones.iter().filter(|milestone| milestone.stage == not_awarded).count();
        assert_eq!(counted, usize::from(self.status == Status::NotAwarded));

        let rows = self.world.state.rows().map(|(_, row)| row.encode().unwrap());
        let rows = rows.flat_map(|row| {
            [row.json.into_bytes(), row.secret.map_or(Vec::new(), |secret| secret.seal_with(|json| json))]
        });
        for stored in rows.chain(self.world.entries.clone()) {
            assert!(!String::from_utf8(stored).unwrap().contains(&format!(":{STRAY}")));
        }
    }
}

#[test]
fn requests_end_as_the_model_says_and_their_records_show_it() {
    let (world, mut seen) = (World::new(Arc::new(rules())), BTreeSet::new());
    for seed in 0..200 {
        let mut history = History::start(seed, world.clone());
        for _ in 0..3 {
            for _ in 0..history.rng.random_range(0..14) {
                let number = history.rng.random_range(0..4);
                let mut seller = history.sellers[number].clone();
                if let Some((answer, expected)) = history.act(&mut seller) {
                    assert_eq!(said(&answer), expected, "seed {seed}");
                    seen.insert(expected.to_owned());
                }
                history.sellers[number] = seller;
                history.check_view();
            }
            history.pass_window();
            history.check_view();
        }
        history.check_end();
        seen.insert(history.status.to_string());

        let mut record = history.record();
        let closing =
            record.iter_mut().find(|entry| entry.content.outcome.as_deref() == Some("reveals_closed"));
        if let Some(closing) = closing.filter(|_| history.is_sealed && history.winner.is_some()) {
            seen.extend(closing.content.passed_over.as_ref().map(|_| "gave way".to_owned()));
            closing.content.bid_id = history.winner.map(|winner| history.id.bid(winner.number % 4 + 1));
            assert!(recount_bids(&record).is_err(), "seed {seed}");
        }
    }
    let all = "ask, auto, awarded, below_floor, cancelled, gave way, invalid_deal_terms, listing_closed, listing_reserved, no_bids, not_awarded, offer_not_open";
    assert_eq!(Vec::from_iter(seen).join(", "), all);
}
