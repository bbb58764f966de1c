//! Two gateways on one Postgres, under whole deals, while things break. `scripts/faults` is the long run.
//! `RCTP_FAULTS_SEED` fixes the faults, their order and lengths, and the load's choices, but not the timing.

mod checker;
mod deal_steps;
mod evidence;
mod isolation;
mod load;
mod pinned_client;
mod planted;
mod relay;
mod site;
mod stubs;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{Json, Router, extract::Path, routing::get};
use futures_util::future::join_all;
use http::Method;
use nix::sys::signal::SIGTERM;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use rctp_client::{Agent, profile};
use rctp_gateway::{keys::Keys, sandbox::Postgres};
use rctp_wire::{
    key::SigningKey,
    log::{Checkpoint, Node},
};
use serde_json::json;
use tokio::sync::Semaphore;

use self::{
    checker::Evidence,
    deal_steps::copy_listings,
    evidence::collect_evidence,
    isolation::Participants,
    load::Load,
    relay::{Relay, address_of},
    site::{Fault, Site, every_fault},
    stubs::{Shop, WebhookReceiver},
};
use crate::{
    harness::{Market, Seller, eventually, operator, serve},
    neighbours::{certify, free_address, redis},
};

/// The first of the buyers has a webhook.
const BUYERS: usize = 32;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(format!("RCTP_FAULTS_{name}")).map_or(default, |value| value.parse().unwrap())
}

/// The faults whose name contains one of the comma-separated parts of `RCTP_FAULTS_ONLY`, or all if it is unset.
fn select_faults() -> Vec<Fault> {
    let filter = std::env::var("RCTP_FAULTS_ONLY").unwrap_or_default();
    let mut faults = every_fault();
    faults.retain(|fault| filter.split(',').any(|part| format!("{fault:?}").contains(part)));
    assert!(!faults.is_empty(), "RCTP_FAULTS_ONLY={filter} matches none of {:?}", every_fault());
    faults
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_done_twice_whatever_breaks() {
    let (seed, least_calls, workers) = (setting("SEED", 1), setting("CALLS", 0), setting("SELLERS", 4));
    let mut random = StdRng::seed_from_u64(seed as u64);
    let mut faults = select_faults().repeat(setting("ROUNDS", 1));
    faults.shuffle(&mut random);

    let shop = Shop::default();
    let buyer_webhook = WebhookReceiver::default();
    let marketplace_webhook = WebhookReceiver::default();
    let shared_settings = format!("admin.webhook_url = '{}'", marketplace_webhook.start_server().await);
    let mut market = Market::start(&["--no-actors"], &shared_settings).await;
    let upstream = Relay::start(&shop.start_server().await).await;
    let webhook = Relay::start(&buyer_webhook.start_server().await).await;
    let (profiles, mut agents) =
        agents(&market, BUYERS + 2 + workers, format!("http://{}", webhook.address)).await;
    let mut sellers = Vec::new();
    for (number, agent) in agents.split_off(BUYERS + 2).into_iter().enumerate() {
        // The first approves each accept by passkey.
        let mut seller =
            market.seller_at(&number.to_string(), agent, if number == 0 { "ask" } else { "auto" }).await;
        let original = seller.list(40_000).await;
        sellers
            .push((seller, copy_listings(&market.info, &original, 1000 + least_calls / workers / 10).await));
    }
    let mut participants = Participants::from_market(&market).await;

    let (dir, redis_port) = (market.dir.path().to_owned(), free_address().port());
    certify(&dir, "redis");
    let database = Relay::start(&market.info.database_url).await;
    let settings = format!(
        "database.url = '{}'\nupstream.url = 'http://{}'\nupstream.timeout_seconds = 3\nredis.url = 'rediss://localhost:{redis_port}'\n\
         redis.ca_file = 'ca.pem'\nrate_limit.per_address = 0\nrate_limit.per_operator = 100000\n\
         trusted_proxies = ['127.0.0.1/32']\nconnections.per_address = {}",
        market
            .info
            .database_url
            .replace(&address_of(&market.info.database_url).to_string(), &database.address.to_string()),
        upstream.address,
        isolation::get_connection_limit()
    );
    let mut replicas =
        [0, 1].map(|number| market.replica_with(&format!("{settings}\npid_file = '{number}.pid'")));
    // The first takes the sandbox's place, where the seller's pages are.
    replicas[0].move_to(&market.info.url.replace("localhost", "127.0.0.1"));
    market.process.signal(SIGTERM);
    market.process.0.wait().unwrap();
    let postgres = Postgres::start(&dir).unwrap();
    database.state.lock().unwrap().0 = address_of(&postgres.url);
    let redis = (redis(&dir, redis_port).await, redis_port);
    let gateways = vec![replicas[0].serve(&[]).await, replicas[1].serve(&[]).await];
    let mut site = Site {
        gateways,
        redis,
        postgres,
        moved_to: None,
        dir,
        database,
        upstream,
        profiles,
        webhook,
        shop,
        buyer_webhook,
        marketplace_webhook,
    };
    let (observer, prober) = (agents.pop().unwrap(), agents.pop().unwrap());
    let (acks, calls, decided) = Default::default();
    let http = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    let load = Arc::new(Load {
        replicas,
        http,
        buyers: agents,
        prober,
        observer,
        acks,
        calls,
        decided,
        random: Mutex::new(StdRng::from_rng(&mut random)),
        deal_permits: Semaphore::new(workers),
        seller_count: workers,
    });

    let is_over = Arc::new(AtomicBool::new(false));
    let started = Instant::now();
    let witness = tokio::spawn(witness(load.clone(), is_over.clone()));
    let trading = trade(load.clone(), sellers, is_over.clone());
    for (number, fault) in faults.iter().enumerate() {
        let (which, lasts) =
            (random.random_range(0..2), Duration::from_millis(random.random_range(200..1500)));
        println!(
            "fault {number}, after {:.1?} and {} calls: {fault:?}",
            started.elapsed(),
            load.calls.load(Relaxed)
        );
        site.suffer(*fault, which, lasts, &load, &mut participants).await;
        let before = load.decided.each_ref().map(|count| count.load(Relaxed) + 20);
        let has_recovered =
            || load.decided.iter().zip(before).all(|(count, before)| count.load(Relaxed) > before);
        eventually("both gateways decide again", async || {
            (has_recovered() || trading.is_finished()).then_some(())
        })
        .await;
        while load.calls.load(Relaxed) < least_calls * (number + 1) / faults.len() && !trading.is_finished() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        if trading.is_finished() {
            trading.join().unwrap();
            panic!("the listings ran out");
        }
    }
    is_over.store(true, Relaxed);
    tokio::task::block_in_place(|| trading.join().unwrap());

    let (calls, keys) = (load.calls.load(Relaxed), Keys::load(&site.dir.join("keys.json")).unwrap());
    let evidence = Evidence {
        checkpoints: witness.await.unwrap(),
        ..collect_evidence(&site, &load, &participants.extra_buyers, &keys).await
    };
    assert_eq!((evidence.check(), evidence.check_log()), Default::default());
    planted::each_kind_is_caught(&evidence, &keys.ring().signing);
    println!(
        "Seed {seed}: {:.0?}, {calls} calls, {} faults ({} failovers), {} receipts, {} entries, {} deals released, {} events pushed, {} checkpoints. No finding.",
        started.elapsed(),
        faults.len(),
        faults.iter().filter(|fault| **fault == Fault::FailOver).count(),
        evidence.acks.len(),
        evidence.records.values().map(Vec::len).sum::<usize>(),
        evidence.told.iter().filter(|line| line.ends_with(" released")).count(),
        evidence.webhook_events.len(),
        evidence.checkpoints.len(),
    );
}

/// The roots that either gateway serves for each size of the log.
async fn witness(load: Arc<Load>, is_over: Arc<AtomicBool>) -> BTreeMap<u64, Vec<Node>> {
    let mut seen = BTreeMap::<_, Vec<_>>::new();
    for replica in load.replicas.iter().cycle().take_while(|_| !is_over.load(Relaxed)) {
        let request = load
            .http
            .get(format!("{}/rctp/v1/log/checkpoint", replica.origin))
            .timeout(Duration::from_secs(2));
        let note = async { request.send().await.ok()?.text().await.ok() }.await;
        if let Ok(checkpoint) = Checkpoint::unverified(&note.unwrap_or_default()) {
            seen.entry(checkpoint.size).or_default().push(checkpoint.root);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert!(seen.len() > 10);
    seen
}

/// On a thread of its own, so that it goes on while a fault blocks.
fn trade(
    load: Arc<Load>,
    sellers: Vec<(Seller, Vec<String>)>,
    is_over: Arc<AtomicBool>,
) -> std::thread::JoinHandle<()> {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let sell = async |(mut seller, listings): (Seller, Vec<String>)| {
            for listing in listings.iter().take_while(|_| !is_over.load(Relaxed)) {
                load.deal(&mut seller, listing).await;
            }
        };
        runtime.block_on(join_all(sellers.into_iter().map(sell)));
    })
}

/// Each is an operator of its own, and the one after the prober a holder and a carrier too.
async fn agents(market: &Market, count: usize, webhook: String) -> (Relay, Vec<Agent>) {
    let keys: Vec<_> = (0..count).map(|_| SigningKey::generate().unwrap()).collect();
    let served = keys.clone();
    let document = async move |Path(number): Path<usize>| {
        Json(profile::document(&[served[number].public()], &operator(), (number == 0).then_some(&*webhook)))
    };
    let (relay, like, mut agents) = (
        Relay::start(&serve(Router::new().route("/{number}", get(document))).await).await,
        market.agent().await,
        Vec::new(),
    );
    for (number, key) in keys.into_iter().enumerate() {
        let agent = like.with_identity(format!("http://{}/{number}", relay.address).parse().unwrap(), key);
        let roles =
            if number == BUYERS + 1 { json!(["operator", "holder", "carrier"]) } else { json!(["operator"]) };
        market
            .info
            .admin(Method::PUT, "/admin/v1/parties", &json!({"profile": agent.profile(), "roles": roles}))
            .await
            .unwrap();
        agents.push(agent);
    }
    (relay, agents)
}
