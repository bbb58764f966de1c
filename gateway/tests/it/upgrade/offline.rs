//! Running the offline verifiers on exported files.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use super::{
    deployment::{BUYER, Deployment},
    manifest::Resource,
};
use crate::harness::text;

/// The arguments of `rctp`, in a directory with the files of `export_record` and `export_outcomes`.
pub(super) const OFFLINE_COMMANDS: [&str; 3] = [
    "verify record.json --keys public-keys.json --receipt receipt.txt",
    "arbitrate record.json --keys public-keys.json --receipt receipt.txt",
    "audit export.jsonl --keys public-keys.json",
];

/// Runs `command`, panics unless it succeeds, and returns its standard output.
pub(super) fn capture_stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(super) fn run_rctp(binary: &Path, directory: &Path, arguments: &str) -> String {
    capture_stdout(Command::new(binary).args(arguments.split(' ')).current_dir(directory))
}

/// Runs `conformance/audit.py` on the export in `directory`, and returns its standard output.
pub(super) fn run_python_auditor(directory: &Path) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/audit.py");
    let arguments = [script, "export.jsonl", "--keys", "public-keys.json"];
    capture_stdout(Command::new("python3").args(arguments).current_dir(directory))
}

impl Deployment {
    /// Writes `record.json`, `public-keys.json`, and the record's last entry as `receipt.txt`.
    pub(super) async fn export_record(&self, deal: &Resource, directory: &Path) {
        let path = format!("records/{}?proofs=true", text(&self.get_deal(deal).await["record_id"]));
        let record = self.send_get(&deal.reader, &path).await;
        let receipt = text(record["record"]["entries"].as_array().unwrap().last().unwrap());
        fs::write(directory.join("receipt.txt"), receipt).unwrap();
        fs::write(directory.join("record.json"), record.to_string()).unwrap();
        fs::write(directory.join("public-keys.json"), self.send_get(BUYER, "keys").await.to_string())
            .unwrap();
    }

    /// Writes the public export as `export.jsonl`, once the log has caught up.
    pub(super) async fn export_outcomes(&self, directory: &Path) {
        self.advance_clock(0).await;
        let response = self.get_agent(BUYER).get("/rctp/v1/outcomes").send().await.unwrap().ok().unwrap();
        fs::write(directory.join("export.jsonl"), response.body).unwrap();
    }

    /// Returns what `rctp arbitrate` prints for the record of `deal`, which it also verifies.
    pub(super) async fn arbitrate_offline(&self, deal: &Resource) -> Value {
        let directory = tempfile::tempdir().unwrap();
        self.export_record(deal, directory.path()).await;
        serde_json::from_str(&run_rctp(&self.binary, directory.path(), OFFLINE_COMMANDS[1])).unwrap()
    }
}
