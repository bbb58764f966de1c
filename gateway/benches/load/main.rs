//! The gateway beside its peers, in one run. `docs/performance.md` has the method.
//! With arguments, only those parts run.
#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a wrong answer ends the run"
)]

#[path = "../../tests/it/faults/deal_steps.rs"]
mod deal_steps;
mod drive;
mod fixture;
mod formats;
mod guard;
#[path = "../../tests/it/harness.rs"]
#[expect(dead_code, reason = "it is the tests' harness")]
mod harness;
mod isolation;
#[path = "../../tests/it/neighbours.rs"]
#[expect(dead_code, reason = "it is the tests' harness")]
mod neighbours;
mod peers;
mod proof;
mod routes;
mod sign_test;
mod stage;
mod storage;
#[path = "../../tests/it/faults/stubs.rs"]
#[expect(dead_code, reason = "the fault test uses the rest")]
mod stubs;

use std::{net::SocketAddr, path::Path};

use rctp_client::Transport;
use rctp_wire::key::SigningKey;

use crate::{
    drive::{Figures, Meter, connect, drive, heading, memory_mb, report, wire},
    peers::{ANSWER, pgbench, sql},
    stage::{Stage, agents},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The default: one line a call.
const LOG_LEVEL: &str = "info";
const ROUNDS: usize = 3;
const CONNECTIONS: usize = 512;
const CALLS: usize = 24_000;
const LISTINGS: usize = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    let dir = tempfile::tempdir().unwrap();
    let (_nginx, upstream) = peers::nginx(dir.path()).await;
    if ["proxy", "decisions", "hot", "log", "transports", "overload"].into_iter().any(wants) {
        run_shared_stage_parts(wants, dir.path(), upstream).await;
    }
    if wants("guard") {
        guard::measure_guard().await;
    }
    if wants("isolation") {
        isolation::measure_isolation().await;
    }
    if wants("storage") {
        storage::measure_storage().await;
    }
    if wants("formats") {
        formats::measure(upstream).await;
    }
    if wants("memory") {
        memory(Stage::set(upstream, LISTINGS).await).await;
    }
    if wants("scale") {
        history(Stage::set(upstream, LISTINGS).await).await;
        scale(upstream).await;
    }
}

async fn run_shared_stage_parts(is_selected: impl Fn(&str) -> bool, directory: &Path, upstream: SocketAddr) {
    let mut stage = Stage::set(upstream, LISTINGS).await;
    if is_selected("proxy") {
        proxy(&stage, directory, upstream).await;
    }
    if is_selected("decisions") {
        let peak = against_pgbench(&mut stage, "Durable decisions, 10,000 listings", LISTINGS).await;
        at_ease(&mut stage, peak).await;
    }
    if is_selected("hot") {
        against_pgbench(&mut stage, "Durable decisions, one listing", 1).await;
    }
    if is_selected("log") {
        proof::cost_of_sequencing(&mut stage).await;
        proof::at_scale(upstream).await;
    }
    if is_selected("transports") {
        transports(&mut stage).await;
    }
    if is_selected("overload") {
        overload(&mut stage).await;
    }
}

fn ratio(ours: Figures, theirs: Figures) {
    println!("{:<44}{:>8.2}x", "ratio", ours.per_second / theirs.per_second);
}

async fn against_pgbench(stage: &mut Stage, title: &str, listings: usize) -> f64 {
    stage.decide(0..listings, CALLS / 2, CONNECTIONS, None).await;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        theirs.push(pgbench(&stage.market, listings, 32));
        ours.push(stage.decide(0..listings, CALLS, CONNECTIONS, None).await);
    }
    heading(title);
    let ours = report("gateway", &ours);
    ratio(ours, report("pgbench", &theirs));
    ours.per_second
}

async fn at_ease(stage: &mut Stage, peak: f64) {
    heading("Latency of a decision");
    for (name, count, connections, per_second) in
        [("one caller", 1000, 1, None), ("half of peak", CALLS / 2, CONNECTIONS, Some(peak / 2.0))]
    {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(stage.decide(0..LISTINGS, count, connections, per_second).await);
        }
        report(name, &rounds);
    }
    report("pgbench, one client", &[(); ROUNDS].map(|()| pgbench(&stage.market, LISTINGS, 1)));
}

/// The same mix over each transport in turn.
async fn transports(stage: &mut Stage) {
    let mut rounds =
        [Transport::Mcp, Transport::A2a, Transport::Rest].map(|transport| (transport, Vec::new()));
    stage.decide(0..LISTINGS, CALLS / 2, CONNECTIONS, None).await;
    for _ in 0..ROUNDS + 2 {
        for (transport, rounds) in &mut rounds {
            stage.transport = *transport;
            rounds.push(stage.decide(0..LISTINGS, CALLS / 2, CONNECTIONS, None).await);
        }
    }
    heading("Transports");
    let [mcp, a2a, rest] = rounds.map(|(transport, rounds)| report(&transport.to_string(), &rounds));
    for (name, figures) in [("MCP", mcp), ("A2A", a2a)] {
        let (machine, own) = (figures.machine_us / rest.machine_us, figures.own_us / rest.own_us);
        println!("{name} takes {machine:.2}x REST's CPU on the machine, and {own:.2}x in the gateway.");
    }
}

async fn forward(address: SocketAddr, pid: Option<u32>, connections: usize, requests: &[Vec<u8>]) -> Figures {
    let mut sockets = connect(address, connections).await;
    let meter = Meter::start(pid);
    let replies = drive(&mut sockets, requests, None).await;
    let figures = meter.stop(replies.len(), replies.iter().map(|reply| reply.took));
    for reply in replies {
        assert!(reply.status() == "200" && reply.body == ANSWER.as_bytes(), "{}", reply.head);
    }
    figures
}

async fn proxy(stage: &Stage, dir: &Path, upstream: SocketAddr) {
    let key = SigningKey::generate().unwrap();
    let (haproxy, address) = peers::haproxy(dir, &key, upstream).await;
    let forged = [peers::with_token(&SigningKey::generate().unwrap(), 0)];
    assert_eq!(drive(&mut connect(address, 1).await, &forged, None).await[0].status(), "403");
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let tokens: Vec<_> = (0..2 * CALLS).map(|number| peers::with_token(&key, number)).collect();
        theirs.push(forward(address, Some(haproxy.0.id()), 64, &tokens).await);
        let signed: Vec<_> =
            stage.buyers.iter().cycle().take(2 * CALLS).map(|buyer| wire(&buyer.get("/things"))).collect();
        ours.push(forward(stage.address, stage.pid(), 64, &signed).await);
    }
    heading("Verified proxied calls");
    ratio(report("gateway", &ours), report("HAProxy", &theirs));
}

/// Callers that ignore `Retry-After`, and call again as soon as they are refused.
async fn overload(stage: &mut Stage) {
    stage.decide(0..LISTINGS, CALLS, CONNECTIONS, None).await;
    let (mut peaks, mut rounds, mut shed, mut memory) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        peaks.push(stage.decide(0..LISTINGS, CALLS, CONNECTIONS, None).await);
        let (mix, mut sockets) = (stage.mix(0..LISTINGS, 4 * CALLS), connect(stage.address, 10_000).await);
        let meter = Meter::start(stage.pid());
        let replies = drive(&mut sockets, &mix.requests, None).await;
        stage.drain().await;
        let (refused, served): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status() == "503");
        // The last refusals are still being held when there is nothing left to serve.
        let per_second =
            served.len() as f64 / served.iter().map(|reply| reply.at).max().unwrap().as_secs_f64();
        rounds
            .push(Figures { per_second, ..meter.stop(served.len(), served.iter().map(|reply| reply.took)) });
        assert!(refused.iter().all(|reply| reply.header("retry-after").is_some()));
        shed.push(format!("{}%", 100 * refused.len() / replies.len()));
        memory.push(format!("{:.0}", memory_mb(stage.market.info.pid, "VmRSS:")));
        stage.check_served(mix, &replies);
    }
    heading("Overload");
    ratio(report("served, of 10,000 callers", &rounds), report("peak, from 512 callers", &peaks));
    println!(
        "Shed with 503 and Retry-After: {}. MB in use after each round: {}.",
        shed.join(" "),
        memory.join(" ")
    );
}

/// Each round is a third of the profiles, and the connections carry them 200 at a time, in turn.
async fn memory(stage: Stage) {
    let sign = |agent: &rctp_client::Agent| wire(&agent.get("/things"));
    let requests: Vec<_> = agents(&stage.buyers[0], 100_000).await.iter().map(sign).collect();
    let greetings: Vec<_> = stage.buyers.iter().cycle().take(10_000).map(sign).collect();
    let (mut sockets, mut rounds) = (connect(stage.address, 10_000).await, Vec::new());
    drive(&mut sockets, &greetings, None).await;
    for requests in requests.chunks(requests.len().div_ceil(ROUNDS)) {
        let (meter, mut replies) = (Meter::start(stage.pid()), Vec::new());
        for requests in requests.chunks(200) {
            sockets.rotate_left(200);
            replies.extend(drive(&mut sockets[..200], requests, None).await);
        }
        rounds.push(meter.stop(replies.len(), replies.iter().map(|reply| reply.took)));
        assert!(replies.iter().all(|reply| reply.body == ANSWER.as_bytes()));
    }
    heading("Memory");
    report("10,000 connections, 100,000 profiles", &rounds);
}

/// Each round takes new listings, and a short run on each, so that its history is about as stated.
async fn history(mut stage: Stage) {
    let mut rounds = [Vec::new(), Vec::new()];
    for (listing, past) in [1000, 10_000].into_iter().cycle().take(2 * (ROUNDS + 2)).enumerate() {
        let one = listing..listing + 1;
        stage.decide(one.clone(), past * 4 / 3, CONNECTIONS, None).await;
        rounds[listing % 2].push(stage.decide(one, 2000, CONNECTIONS, None).await);
    }
    heading("One listing's history");
    ratio(report("10,000 past offers", &rounds[1]), report("1,000 past offers", &rounds[0]));
}

async fn scale(upstream: SocketAddr) {
    let (mut stages, mut rounds) = (Vec::new(), [Vec::new(), Vec::new()]);
    for listings in [100_000, 1_000_000] {
        let mut stage = Stage::set(upstream, listings).await;
        stage.decide(0..listings, 100, 1, None).await;
        // Ten entries for each listing, and an idempotency key for each entry, as copies of real ones.
        sql(&stage.market, "insert into entries select listing, gen_random_uuid(), 0, (select jws from entries order by listing desc limit 1), gen_random_uuid(), 0
            from (select listing from listings order by listing) as listings, generate_series(1, 10)");
        sql(&stage.market, &format!("insert into idempotency_keys (id, state) select gen_random_uuid(), (select left(state, 150) from idempotency_keys limit 1)
            from generate_series(1, {listings}0) order by 1"));
        sql(&stage.market, "vacuum analyze");
        sql(&stage.market, "checkpoint");
        stages.push((stage, listings));
    }
    for round in 0..=ROUNDS {
        for ((stage, listings), rounds) in stages.iter_mut().zip(&mut rounds) {
            let figures = stage.decide(0..*listings, CALLS, CONNECTIONS, None).await;
            rounds.extend((round > 0).then_some(figures));
        }
    }
    heading("Size of the database");
    ratio(
        report("1,000,000 listings, 10,000,000 entries", &rounds[1]),
        report("100,000 listings, 1,000,000 entries", &rounds[0]),
    );

    let small = routes::measure(&mut Stage::set(upstream, LISTINGS).await, 100).await;
    let large = routes::measure(&mut stages[1].0, 10_000).await;
    println!("\n{:<44}{:>9}{:>9}", "Milliseconds, for one caller", "small", "large");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!("{name:<44}{small:>9.1}{large:>9.1}");
    }
}
