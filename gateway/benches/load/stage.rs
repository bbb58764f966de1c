//! A market with many agents and listings, and the mix of decisions that is asked of it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{Json, Router, extract::Path, routing::get};
use http::Method;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rctp_client::{Agent, Transport, profile, rpc};
use rctp_gateway::sandbox::copy_listing;
use rctp_wire::{
    key::{KeySet, SigningKey},
    record::VerifiedEntry,
};
use serde_json::{Value, json};

use crate::{
    drive::{Figures, Meter, Reply, connect, drive, wire},
    harness::{Market, Seller, deal_terms, ok, operator, serve, text},
    neighbours::metrics,
    peers::sql,
};

const BUYERS: usize = 1000;
const SELLERS: usize = 100;
/// Limits are counted as in production, and set too high to refuse.
const SETTINGS: &str = "rate_limit.per_operator = 1000000\nrate_limit.per_address = 1000000\noffer_budget.per_operator = 1000000";

pub(crate) struct Stage {
    pub(crate) market: Market,
    pub(crate) address: SocketAddr,
    pub(crate) buyers: Vec<Agent>,
    pub(crate) sellers: Vec<Seller>,
    /// Each with its seller's number.
    pub(crate) listings: Vec<(String, usize)>,
    /// Offers that wait for a counter, each with its seller's number.
    open_offers: Vec<(String, usize)>,
    pub(crate) keys: KeySet,
    pub(crate) random: StdRng,
    /// The one that a mix is sent over.
    pub(crate) transport: Transport,
}

/// Signed calls, each with the decision that it must get and its listing's seller.
pub(crate) struct Mix {
    pub(crate) requests: Vec<Vec<u8>>,
    expected: Vec<(&'static str, usize)>,
}

const OFFERED: &str = r#"auto;action="offer.create""#;
const COUNTERED: &str = r#"auto;action="offer.counter""#;
const REFUSED: &str = r#"forbid;action="offer.create";reason=below_floor"#;

/// Agents with a key and a profile each.
pub(crate) async fn agents(like: &Agent, count: usize) -> Vec<Agent> {
    let keys: Arc<Vec<_>> = Arc::new((0..count).map(|_| SigningKey::generate().unwrap()).collect());
    let served = keys.clone();
    let document = async move |Path(number): Path<usize>| {
        (
            [("cache-control", "max-age=900")],
            Json(profile::document(&[served[number].public()], &operator(), None)),
        )
    };
    let origin = serve(Router::new().route("/{number}", get(document))).await;
    keys.iter()
        .enumerate()
        .map(|(number, key)| like.with_identity(format!("{origin}/{number}").parse().unwrap(), key.clone()))
        .collect()
}

impl Stage {
    pub(crate) async fn set(upstream: SocketAddr, listings: usize) -> Self {
        let market =
            Market::start(&["--upstream", &format!("http://{upstream}"), "--no-actors"], SETTINGS).await;
        sql(&market, "alter system set shared_buffers = '4GB'");
        sql(&market, "alter system set max_wal_size = '16GB'");
        market.info.admin(Method::POST, "/admin/v1/sandbox/database/start", &json!({})).await.unwrap();
        let mut buyers = agents(&market.agent().await, BUYERS + SELLERS).await;
        // All at once, since the registry is reloaded after each change.
        let origin = buyers[0].profile().as_str().trim_end_matches('0');
        sql(&market, &format!("insert into parties select '{origin}' || n, json_build_object('profile', '{origin}' || n, 'roles', array['operator'])
            from generate_series(0, {}) n", buyers.len()));
        while market.info.admin(Method::PATCH, "/admin/v1/rollout", &json!({})).await.is_err() {}
        for agent in &buyers {
            ok(agent.get("/things")).await;
        }
        let mut sellers = Vec::new();
        for (number, agent) in buyers.split_off(BUYERS).into_iter().enumerate() {
            sellers.push(market.seller(&number.to_string(), agent).await);
        }
        let keys = KeySet::from_jwks(ok(buyers[0].get("/rctp/v1/keys")).await["keys"].as_array().unwrap());
        let address = market.info.url.replace("http://localhost", "127.0.0.1").parse().unwrap();
        let mut stage = Self {
            market,
            address,
            buyers,
            sellers,
            listings: Vec::new(),
            open_offers: Vec::new(),
            keys,
            random: StdRng::seed_from_u64(1),
            transport: Transport::Rest,
        };
        stage.stock(listings).await;
        stage
    }

    /// Each seller signs one listing, which is copied until there are this many in all.
    pub(crate) async fn stock(&mut self, total: usize) {
        let each = (total - self.listings.len()) / SELLERS;
        for (number, seller) in self.sellers.iter_mut().enumerate() {
            let first = seller.list(40_000).await.parse().unwrap();
            let copies = copy_listing(&self.market.info, first, each - 1).await.unwrap();
            self.listings.extend(copies.into_iter().chain([first]).map(|id| (id.to_string(), number)));
        }
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        Some(self.market.info.pid)
    }

    /// Half are offers, a quarter counters to earlier offers, and a quarter offers under the floor.
    /// Every offer is for a new person, so each opens a negotiation.
    pub(crate) fn mix(&mut self, listings: std::ops::Range<usize>, count: usize) -> Mix {
        let mut call = |number: usize| {
            if let Some((offer, seller)) = self.open_offers.pop_if(|_| number % 4 == 1) {
                let body = json!({"deal_terms": deal_terms(self.random.random_range(50_000..52_000))});
                return (
                    wire(
                        &self.sellers[seller]
                            .agent
                            .over(self.transport)
                            .post(&format!("/rctp/v1/offers/{offer}/counter"), &body),
                    ),
                    (COUNTERED, seller),
                );
            }
            let (listing, seller) = self.listings[listings.clone()].choose(&mut self.random).unwrap();
            // Outside the guard's band, wherever that lies, so that the right answer is known.
            let (prices, expected) =
                if number % 4 == 3 { (1..30_000, REFUSED) } else { (50_000..52_000, OFFERED) };
            let (terms, person) =
                (deal_terms(self.random.random_range(prices)), self.random.random::<u64>().to_string());
            let body = json!({"listing_id": listing, "deal_terms": terms, "buyer_ref": person});
            (
                wire(
                    &self
                        .buyers
                        .choose(&mut self.random)
                        .unwrap()
                        .over(self.transport)
                        .post("/rctp/v1/offers", &body),
                ),
                (expected, *seller),
            )
        };
        let (requests, expected) = (0..count).map(&mut call).unzip();
        Mix { requests, expected }
    }

    /// The clock runs until the events of these calls are in their feeds too.
    pub(crate) async fn decide(
        &mut self,
        listings: std::ops::Range<usize>,
        count: usize,
        connections: usize,
        per_second: Option<f64>,
    ) -> Figures {
        let (mix, mut sockets) = (self.mix(listings, count), connect(self.address, connections).await);
        let meter = Meter::start(self.pid());
        let replies = drive(&mut sockets, &mix.requests, per_second).await;
        self.drain().await;
        let figures = meter.stop(count, replies.iter().map(|reply| reply.took));
        self.check(mix.expected.into_iter().zip(&replies));
        figures
    }

    pub(crate) async fn drain(&self) {
        // A read of any feed fills them all.
        while self.buyers[0].get("/rctp/v1/events?limit=1").send().await.is_ok()
            && !metrics(&self.market.info).await.contains("rctp_backlog{kind=\"outbox\"} 0\n")
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Those that were not shed.
    pub(crate) fn check_served(&mut self, mix: Mix, replies: &[Reply]) {
        self.check(mix.expected.into_iter().zip(replies).filter(|(_, reply)| reply.status() != "503"));
    }

    /// Each has the right decision and a receipt that verifies, and the last is in the database.
    fn check<'a>(&mut self, answers: impl Iterator<Item = ((&'static str, usize), &'a Reply)>) {
        let mut last = "";
        self.open_offers.clear();
        for ((expected, seller), reply) in answers {
            assert_eq!(
                reply.header("rctp-decision"),
                Some(expected),
                "{}",
                String::from_utf8_lossy(&reply.body)
            );
            last = reply.header("rctp-receipt").unwrap();
            let said = VerifiedEntry::read(last, &self.keys).unwrap().entry.content;
            assert_eq!(said.decision.as_deref(), expected.split(';').next());
            if expected == OFFERED {
                let mut body: Value = match self.transport {
                    Transport::Rest => serde_json::from_slice(&reply.body).unwrap(),
                    _ => rpc::unwrap(&reply.body).unwrap().1,
                };
                let id = body["offer"]["id"].take();
                assert_eq!(text(&id), said.offer_id.unwrap().to_string());
                self.open_offers.push((text(&id).to_owned(), seller));
            }
        }
        let listing = uuid::Uuid::from_u128(
            VerifiedEntry::read(last, &self.keys).unwrap().entry.record_id.listing.0.into(),
        );
        assert_eq!(
            sql(
                &self.market,
                &format!("select count(*) from entries where listing = '{listing}' and jws = '{last}'")
            ),
            "1"
        );
    }
}
