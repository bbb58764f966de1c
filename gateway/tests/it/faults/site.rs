//! Two gateways with all that they depend on, and the ways in which that breaks.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use futures_util::future::join_all;
use nix::{
    sys::signal::{SIGKILL, kill},
    unistd::Pid,
};
use rctp_gateway::{
    clock::real_time,
    sandbox::{Postgres, throwaway_dir},
};
use rctp_wire::time::Timestamp;
use strum::VariantArray;
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, net::TcpStream, task::block_in_place, time::sleep};

use super::{
    isolation::{FaultContext, Participants, Trigger, select_size},
    load::Load,
    relay::{Mood, Relay, address_of},
    stubs::{Shop, WebhookReceiver},
};
use crate::{
    harness::{Process, eventually},
    neighbours::{redis, run},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    KillGateway,
    /// Both gateways, while one is adding to the log.
    KillSequencers,
    Upgrade,
    /// One gateway starts again with its clock a minute off, and stays so.
    SkewClock(&'static str),
    KillPostgres,
    FailOver,
    LoseCommit,
    KillRedis,
    Upstream(Mood),
    ProfileHost(Mood),
    Webhook(Mood),
    Flood,
    SlowClients,
    Isolation(Trigger),
}

pub(super) fn every_fault() -> Vec<Fault> {
    use Fault::*;
    let (not_http, not_json) = (
        Mood::Nonsense("\0nonsense\r\n\r\n"),
        Mood::Nonsense("HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>"),
    );
    let mut faults = vec![
        KillGateway,
        KillSequencers,
        Upgrade,
        SkewClock("+60"),
        SkewClock("-60"),
        KillPostgres,
        FailOver,
        LoseCommit,
        KillRedis,
        Flood,
        SlowClients,
    ];
    faults.extend(
        [Mood::Slow, Mood::Dead, not_json].into_iter().flat_map(|mood| [Upstream(mood), ProfileHost(mood)]),
    );
    faults.extend([Mood::Slow, Mood::Dead, not_http].map(Webhook));
    faults.extend(Trigger::VARIANTS.iter().copied().map(Isolation));
    faults
}

pub(super) struct Site {
    pub(super) gateways: Vec<Process>,
    pub(super) redis: (Process, u16),
    pub(super) postgres: Postgres,
    /// Where that Postgres lives, once it is no longer the first.
    pub(super) moved_to: Option<TempDir>,
    pub(super) dir: PathBuf,
    pub(super) database: Relay,
    pub(super) upstream: Relay,
    pub(super) profiles: Relay,
    pub(super) webhook: Relay,
    pub(super) shop: Shop,
    /// The first buyer's, behind the `webhook` relay.
    pub(super) buyer_webhook: WebhookReceiver,
    pub(super) marketplace_webhook: WebhookReceiver,
}

fn sql(url: &str, statement: &str) -> String {
    run(Command::new(Postgres::program("psql").unwrap()).args(["-XAtqc", statement, url])).1.trim().to_owned()
}

impl Site {
    /// Breaks something for a while, and mends only that. The gateways get no other help.
    pub(super) async fn suffer(
        &mut self,
        fault: Fault,
        which: usize,
        lasts: Duration,
        load: &Load,
        participants: &mut Participants,
    ) {
        let replica = &load.replicas[which];
        let brood = async |relay: &Relay, mood| {
            relay.set(mood);
            sleep(lasts).await;
            relay.set(Mood::Well);
        };
        match fault {
            Fault::KillGateway => self.restart(which, lasts, replica.command(&["serve"]), load).await,
            Fault::KillSequencers => self.kill_sequencers(load).await,
            Fault::SkewClock(offset) => {
                let mut command = replica.command(&["serve"]);
                command
                    .env("LD_PRELOAD", faketime())
                    .env("FAKETIME", offset)
                    .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
                self.restart(which, Duration::ZERO, command, load).await;
                let logged: Timestamp = replica.log().split('"').nth(3).unwrap().parse().unwrap();
                assert!((logged - real_time()).abs() > 30, "its clock is not off");
            }
            Fault::Upgrade => {
                let mut old =
                    std::mem::replace(&mut self.gateways[which], replica.serve(&["--upgrade"]).await);
                assert!(eventually("the old one ends", async || old.0.try_wait().unwrap()).await.success());
            }
            Fault::KillPostgres => {
                self.kill_postgres();
                sleep(lasts).await;
                eventually("Postgres recovers", async || block_in_place(|| self.postgres.resume().ok()))
                    .await;
            }
            Fault::FailOver => self.fail_over().await,
            Fault::LoseCommit => {
                self.database.set(Mood::LosesACommit);
                eventually("a commit is lost", async || (self.database.mood() == Mood::Well).then_some(()))
                    .await;
            }
            Fault::KillRedis => {
                self.redis.0.0.kill().and_then(|()| self.redis.0.0.wait()).unwrap();
                sleep(lasts).await;
                self.redis.0 = redis(&self.dir, self.redis.1).await;
            }
            Fault::Upstream(mood) => brood(&self.upstream, mood).await,
            Fault::Webhook(mood) => brood(&self.webhook, mood).await,
            // A gateway that has just started knows no profile.
            Fault::ProfileHost(mood) => {
                self.profiles.set(mood);
                self.restart(which, Duration::ZERO, replica.command(&["serve"]), load).await;
                brood(&self.profiles, mood).await;
            }
            Fault::Isolation(trigger) => {
                FaultContext { site: self, load, participants, gateway: which }.inject_fault(trigger).await;
            }
            Fault::Flood => {
                let context = FaultContext { site: self, load, participants, gateway: which };
                let listings = context.create_listings(select_size(40, 500)).await;
                join_all(listings.iter().map(|listing| load.probe(listing))).await;
            }
            Fault::SlowClients => {
                let mut clients = Vec::new();
                for start in [
                    "POST /rctp/v1/offers HTTP/1.1\r\nX: ",
                    "POST /things HTTP/1.1\r\nHost: a\r\nContent-Length: 999999\r\n\r\n",
                ]
                .repeat(100)
                {
                    clients.push(TcpStream::connect(address_of(&replica.origin)).await.unwrap());
                    clients.last_mut().unwrap().write_all(start.as_bytes()).await.unwrap();
                }
                // They go on until the gateway hangs up.
                tokio::spawn(async move {
                    while join_all(clients.iter_mut().map(|client| client.write_all(b"x")))
                        .await
                        .iter()
                        .any(Result::is_ok)
                    {
                        sleep(Duration::from_millis(500)).await;
                    }
                });
                sleep(lasts).await;
            }
        }
    }

    pub(super) async fn restart(&mut self, which: usize, after: Duration, command: Command, load: &Load) {
        self.gateways[which].0.kill().and_then(|()| self.gateways[which].0.wait()).unwrap();
        sleep(after).await;
        self.gateways[which] = load.replicas[which].start(command).await;
    }

    /// A sequencer's last write waits for a row that is held here, so both die with a step half done.
    async fn kill_sequencers(&mut self, load: &Load) {
        let database = sqlx::PgPool::connect(&self.postgres.url).await.unwrap();
        let mut holding = database.begin().await.unwrap();
        sqlx::query("select from log_head for update").execute(&mut *holding).await.unwrap();
        let is_waiting = "select exists (select from pg_stat_activity where wait_event_type = 'Lock' and query like '%update log_head%')";
        eventually("a sequencer is halfway", async || {
            sqlx::query_scalar::<_, bool>(is_waiting).fetch_one(&database).await.unwrap().then_some(())
        })
        .await;
        self.gateways.iter_mut().for_each(|gateway| gateway.0.kill().unwrap());
        drop(holding);
        for which in 0..2 {
            self.restart(which, Duration::ZERO, load.replicas[which].command(&["serve"]), load).await;
        }
    }

    fn home(&self) -> PathBuf {
        self.moved_to.as_ref().map_or(&*self.dir, TempDir::path).join("postgres")
    }

    fn kill_postgres(&self) {
        let pid_file = fs::read_to_string(self.home().join("data/postmaster.pid")).unwrap();
        let pid = pid_file.lines().next().unwrap();
        let children = run(Command::new("pgrep").args(["-P", pid])).1;
        for pid in [pid].into_iter().chain(children.lines()) {
            let _ = kill(Pid::from_raw(pid.parse().unwrap()), SIGKILL);
        }
    }

    async fn fail_over(&mut self) {
        let (dir, old) = (throwaway_dir().unwrap(), self.postgres.url.clone());
        let standby = block_in_place(|| {
            let (home, owner) = (dir.path().join("postgres"), fs::metadata(self.home()).unwrap().uid());
            let mut copy = Command::new(Postgres::program("pg_basebackup").unwrap());
            let (copied, printed) = run(copy
                .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", &old, "-D"])
                .arg(home.join("data")));
            assert!(copied, "{printed}");
            fs::copy(self.home().join("password"), home.join("password")).unwrap();
            assert!(run(Command::new("chown").args(["-R", &owner.to_string()]).arg(&home)).0);
            Postgres::start(dir.path()).unwrap()
        });
        sql(&old, "alter system set synchronous_standby_names = '*'");
        sql(&old, "select pg_reload_conf()");
        // Commits from before it was synchronous must have reached it too.
        let is_true = async |query: &str| (block_in_place(|| sql(&old, query)) == "t").then_some(());
        eventually("the standby is synchronous", async || {
            is_true("select sync_state = 'sync' from pg_stat_replication").await
        })
        .await;
        sleep(Duration::from_millis(500)).await;
        let caught_up = format!(
            "select flush_lsn >= '{}' from pg_stat_replication",
            sql(&old, "select pg_current_wal_flush_lsn()")
        );
        eventually("the standby has caught up", async || is_true(&caught_up).await).await;

        self.kill_postgres();
        assert_eq!(block_in_place(|| sql(&standby.url, "select pg_promote(true, 300)")), "t");
        self.database.state.lock().unwrap().0 = address_of(&standby.url);
        self.postgres = standby;
        self.moved_to = Some(dir);
    }
}

fn faketime() -> PathBuf {
    let folders = fs::read_dir("/usr/lib").unwrap().map(|entry| entry.unwrap().path());
    folders
        .map(|folder| folder.join("faketime/libfaketimeMT.so.1"))
        .find(|path| Path::exists(path))
        .expect("libfaketime is installed")
}
