//! Making a fixture with any `rctp` binary.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rctp_gateway::{clock::real_time, sandbox::throwaway_dir};
use serde_json::json;

use super::{
    database::{count_rows, dump_database},
    deployment::{BUYER, Deployment},
    finish::finish_all,
    manifest::Manifest,
    offline::{OFFLINE_COMMANDS, run_rctp},
    scenario::{DURATION, Scenario},
};
use crate::harness::{eventually, sgd};

/// Runs the scenario against `binary` on `port`, and writes a fixture to `output_directory`.
pub(super) async fn generate_fixture(binary: PathBuf, port: u16, output_directory: &Path) {
    // The clock ends at the real time, which is what access tokens are issued by.
    let deployment = Deployment::start(binary, throwaway_dir().unwrap(), port, real_time() + -DURATION).await;
    let mut scenario = Scenario { deployment, manifest: Manifest { port, ..Manifest::default() } };
    scenario.fill_database().await;

    fs::create_dir_all(output_directory.join("private")).unwrap();
    scenario.export_evidence(output_directory).await;
    scenario.dump_state(output_directory).await;
    let Scenario { mut deployment, mut manifest } = scenario;
    manifest.tokens = deployment.tokens.clone();
    deployment.upstream.set_available(true);
    // The failed cancellation's backoff grows with the time that the dump took.
    let mut database = deployment.connect_database().await;
    sqlx::query("update jobs set run_at = now()").execute(&mut database).await.unwrap();
    manifest.final_states = finish_all(&mut deployment, &manifest).await;
    fs::write(output_directory.join("manifest.json"), serde_json::to_string_pretty(&manifest).unwrap())
        .unwrap();
}

impl Scenario {
    async fn export_evidence(&mut self, output_directory: &Path) {
        let Self { deployment, manifest } = self;
        deployment.export_outcomes(output_directory).await;
        deployment.export_record(&manifest.deals["ruled"], output_directory).await;
        for arguments in OFFLINE_COMMANDS {
            let output = run_rctp(&deployment.binary, output_directory, arguments);
            manifest.command_outputs.insert(arguments.into(), output);
        }
    }

    async fn dump_state(&mut self, output_directory: &Path) {
        let mut database = self.deployment.connect_database().await;
        eventually("observations are saved", async || {
            (count_rows(&mut database, "observations").await > 0).then_some(())
        })
        .await;
        self.manifest.dumped_at = Some(self.deployment.advance_clock(0).await);

        // These locks stop the outbox's and the log's consumers, so the next write stays in both queues.
        let lock_queues = "select pg_advisory_lock(0, 1), pg_advisory_lock(0, 2)";
        sqlx::query(lock_queues).execute(&mut database).await.unwrap();
        let deal = self.manifest.deals["menu_order"].clone();
        let event =
            self.deployment.sign_event("holder", &deal, json!({"type": "funds_held", "amount": sgd(45_000)}));
        self.send_write("holder", &format!("deals/{}/events", deal.id), json!({"event": event})).await;
        fs::write(
            output_directory.join("database.sql"),
            dump_database(&self.deployment.market.info.database_url),
        )
        .unwrap();
        drop(database);
        self.deployment.advance_clock(0).await;
        self.capture_responses().await;

        for entry in fs::read_dir(self.deployment.market.dir.path()).unwrap() {
            let (path, name) =
                entry.map(|entry| (entry.path(), entry.file_name().into_string().unwrap())).unwrap();
            let is_passkey = name.starts_with("seller-") && name.ends_with(".json");
            if name == "keys.json" || name.ends_with(".key.json") || is_passkey {
                fs::copy(path, output_directory.join("private").join(name)).unwrap();
            }
        }
    }

    async fn capture_responses(&mut self) {
        // This listing reopens as soon as the queued cancellation succeeds, so it has no stable response.
        let cancelled = self.deployment.get_deal(&self.manifest.deals["cancelled"]).await;
        let Manifest { deals, asks, listings, requests, open_offer, .. } = &self.manifest;
        let resources = (deals.values().map(|deal| ("deals", deal)))
            .chain(asks.values().map(|ask| ("approvals", ask)))
            .chain(
                listings
                    .iter()
                    .filter(|listing| cancelled["listing_id"] != listing.id)
                    .map(|listing| ("listings", listing)),
            )
            .chain([("offers", open_offer)]);
        let reads: Vec<_> = resources
            .map(|(collection, resource)| (resource.reader.clone(), format!("{collection}/{}", resource.id)))
            .chain(requests.iter().map(|path| (BUYER.into(), path.clone())))
            .chain([("arbiter".into(), "events".into())])
            .collect();
        for (agent, path) in reads {
            self.add_read(&agent, path);
        }
        let Self { deployment, manifest } = self;
        for read in &mut manifest.reads {
            read.response = deployment.send_request(read).await;
            remove_volatile_members(&mut read.response);
        }
        for (name, deal) in &manifest.deals {
            let mut ruling = deployment.arbitrate_offline(deal).await;
            remove_volatile_members(&mut ruling);
            manifest.rulings.insert(name.clone(), ruling);
        }
    }
}

/// Removes the `ucp` envelope, the time of a record's last entry, which a queued job can change, and
/// the members that are signed or encrypted anew for each response.
fn remove_volatile_members(response: &mut serde_json::Value) {
    for (pointer, member) in
        [("", "ucp"), ("", "as_of"), ("/deal", "timeline_url"), ("/deal/checkout", "token")]
    {
        response.pointer_mut(pointer).and_then(|object| object.as_object_mut()?.remove(member));
    }
}
