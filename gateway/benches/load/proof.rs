//! The transparency log: what it costs a decision, and proofs and audits at scale.

use std::{
    fs,
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use rand::RngExt;
use rctp_wire::{
    digest::Digest,
    log::{Checkpoint, Node, Proofs},
    reputation::{Milestone, Moved, Outcome, Parties, PublicKeys, Stage as Reached},
};
use serde::Deserialize;
use serde_json::Value;
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use crate::{
    CALLS, CONNECTIONS, LISTINGS, ROUNDS,
    drive::{Meter, connect, drive, heading, memory_mb, report, wire},
    harness::{http, offer, ok, rctp, text},
    ratio,
    stage::Stage,
};

const LEAVES: u64 = 10_000_000;
const OUTCOMES: u64 = 1_000_000;

/// Holding the log's lock stops the sequencer. A batch still hashes its entries into the queue.
pub(crate) async fn cost_of_sequencing(stage: &mut Stage) {
    let mut database = PgConnection::connect(&stage.market.info.database_url).await.unwrap();
    let mut rounds = [Vec::new(), Vec::new()];
    stage.decide(0..LISTINGS, CALLS / 2, CONNECTIONS, None).await;
    for is_stopped in [false, true, true, false].repeat(ROUNDS) {
        stage.market.info.advance(0).await.unwrap();
        if is_stopped {
            sqlx::query("select pg_advisory_lock(0, 2)").execute(&mut database).await.unwrap();
        }
        rounds[usize::from(is_stopped)].push(stage.decide(0..LISTINGS, CALLS / 2, CONNECTIONS, None).await);
        sqlx::query("select pg_advisory_unlock_all()").execute(&mut database).await.unwrap();
    }
    heading("Decisions, and the log");
    ratio(report("with the sequencer running", &rounds[0]), report("with it stopped", &rounds[1]));

    let (mix, mut sockets) = (stage.mix(0..LISTINGS, CALLS), connect(stage.address, CONNECTIONS).await);
    let mut slowest = Duration::ZERO;
    let watch = async {
        for buyer in &stage.buyers {
            let made = ok(offer(buyer, &stage.listings[0].0, 50_000)).await;
            let (started, path) = (
                Instant::now(),
                format!("/rctp/v1/records/{}?proofs=true", text(&made["offer"]["record_id"])),
            );
            while ok(buyer.get(&path)).await["log"]["proofs"][0].is_null() {
                sleep(Duration::from_millis(10)).await;
            }
            slowest = slowest.max(started.elapsed());
        }
    };
    tokio::select! {
        _ = drive(&mut sockets, &mix.requests, None) => {}
        () = watch => {}
    }
    println!("At full load, the longest from an answer to its proof: {} ms.", slowest.as_millis());
}

/// Made-up leaves and deals go into the queue, and the gateway itself sequences, signs and counts them.
pub(crate) async fn at_scale(upstream: SocketAddr) {
    let mut stage = Stage::set(upstream, LISTINGS).await;
    let mut database = PgConnection::connect(&stage.market.info.database_url).await.unwrap();
    let (dir, info, reader) =
        (stage.market.dir.path().to_owned(), stage.market.info.clone(), stage.buyers[0].clone());
    let mut queue = async |leaves: &[u8], milestones: &[Milestone]| {
        let query = sqlx::query(
            "insert into log_queue (batch, leaves, milestones) values (gen_random_uuid(), $1, $2)",
        );
        query
            .bind(leaves)
            .bind(serde_json::to_string(milestones).unwrap())
            .execute(&mut database)
            .await
            .unwrap();
        info.advance(0).await.unwrap();
    };
    let leaf = |number: u64| Node::of_data(&number.to_be_bytes());
    queue(&[], &[]).await;
    let first = Checkpoint::unverified(text(&ok(reader.get("/rctp/v1/log")).await["log"]["checkpoint"]))
        .unwrap()
        .size;
    for start in (first..LEAVES).step_by(200_000) {
        queue(
            &(start..LEAVES.min(start + 200_000)).flat_map(|number| leaf(number).0).collect::<Vec<_>>(),
            &[],
        )
        .await;
    }
    let (keys, mut rounds) =
        (PublicKeys::deserialize(ok(reader.get("/rctp/v1/keys")).await).unwrap(), Vec::new());
    for _ in 0..ROUNDS {
        let indexes: Vec<_> = (0..1000).map(|_| stage.random.random_range(first..LEAVES)).collect();
        let requests: Vec<_> =
            indexes.iter().map(|index| wire(&reader.get(&format!("/rctp/v1/log?index={index}")))).collect();
        let (mut socket, meter) = (connect(stage.address, 1).await, Meter::start(stage.pid()));
        let replies = drive(&mut socket, &requests, None).await;
        rounds.push(meter.stop(replies.len(), replies.iter().map(|reply| reply.took)));
        for (index, reply) in indexes.iter().zip(replies) {
            let log =
                Proofs::deserialize(&serde_json::from_slice::<Value>(&reply.body).unwrap()["log"]).unwrap();
            Checkpoint::open(&log.checkpoint, &keys.log_keys)
                .unwrap()
                .check_inclusion(leaf(*index), &log.proofs[0])
                .unwrap();
        }
    }
    heading("Proofs");
    report("one caller, 10,000,000 leaves", &rounds);

    let mut deals = 0..;
    for (total, more) in [(OUTCOMES / 10, OUTCOMES / 10), (OUTCOMES, OUTCOMES * 9 / 10)] {
        for _ in 0..more / 50_000 {
            queue(
                &[],
                &deals
                    .by_ref()
                    .take(25_000)
                    .flat_map(|deal| sale(deal, &mut stage.random))
                    .collect::<Vec<_>>(),
            )
            .await;
        }
        let (started, mut file) = (Instant::now(), fs::File::create(dir.join("export.jsonl")).unwrap());
        let mut export = http().get(format!("{}/rctp/v1/outcomes", info.url)).send().await.unwrap();
        while let Some(chunk) = export.chunk().await.unwrap() {
            std::io::Write::write_all(&mut file, &chunk).unwrap();
        }
        let (exported, started, mut peak_mb) = (started.elapsed(), Instant::now(), 0.0);
        let mut audit =
            rctp().args(["audit", "export.jsonl"]).current_dir(&dir).stdout(Stdio::piped()).spawn().unwrap();
        while audit.try_wait().unwrap().is_none() {
            peak_mb = memory_mb(audit.id(), "VmHWM:").max(peak_mb);
            sleep(Duration::from_millis(50)).await;
        }
        let (audited, printed) =
            (started.elapsed(), String::from_utf8(audit.wait_with_output().unwrap().stdout).unwrap());
        assert!(printed.starts_with(&format!("entries: {total}\n")), "{printed}");
        assert_eq!(
            printed.lines().last().unwrap(),
            ok(reader.get("/rctp/v1/outcomes/count")).await["projection"]
        );
        let size = file.metadata().unwrap().len() >> 20;
        println!(
            "{total} outcomes, {size} MB: exported in {exported:.1?}, audited in {audited:.1?} and {peak_mb:.0} MB."
        );
    }
}

/// Among 10,000 sellers and 100,000 buyers.
fn sale(deal: u64, random: &mut impl RngExt) -> [Milestone; 2] {
    let mut one_of = |count: u32| Digest::of(random.random_range(0..count).to_be_bytes());
    let parties = Parties {
        seller: format!("sel_{:.26}", one_of(10_000).to_string()),
        buyer: format!("buy_{}", one_of(100_000)),
        seller_operator: one_of(20),
        buyer_operator: one_of(20),
        same_owner: false,
        test: false,
    };
    let ended = Reached::Ended { outcome: Outcome::Completed, money: Some(Moved::Released), ruled: false };
    [Reached::Held, ended].map(|stage| Milestone {
        deal: Digest::of(deal.to_be_bytes()),
        parties: parties.clone(),
        stage,
    })
}
