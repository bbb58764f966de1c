//! What users stored with a release works in the current build. `tests/fixtures/VERSION` holds
//! the data of each release.

mod database;
mod deal_driver;
mod deployment;
mod finish;
mod generate;
mod manifest;
mod offline;
mod scenario;
mod upstream;

use std::{
    collections::BTreeSet,
    env, fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rctp_gateway::sandbox::{Postgres, throwaway_dir};
use serde_json::Value;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use self::{
    database::{assert_every_row_decodes, assert_every_table_has_rows, load_database, select_strings},
    deployment::Deployment,
    manifest::Manifest,
    offline::{OFFLINE_COMMANDS, capture_stdout, run_python_auditor, run_rctp},
};
use crate::harness::{rctp, text};

const CURRENT_BINARY: &str = env!("CARGO_BIN_EXE_rctp");
const FIXTURE_0_1_0: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/0.1.0");
/// It is below the ephemeral port range, from which every other test gets its ports.
const FIXTURE_PORT: u16 = 18420;
const PORT_LOCK_TIMEOUT_SECONDS: u32 = 600;
const DEAL_STATUSES: &str = "awaiting_payment cancelled delivered deposit_held disputed funded lapsed refund_due \
                             refunded rejected release_due released shipped";

#[tokio::test(flavor = "multi_thread")]
async fn release_0_1_0_database_migrates_and_everything_open_reaches_its_end() {
    let _lock = lock_fixture_port().await;
    check_upgrade(Path::new(FIXTURE_0_1_0)).await;
}

#[test]
fn release_0_1_0_record_and_export_verify_with_the_same_results() {
    let fixture = Path::new(FIXTURE_0_1_0);
    let outputs = read_manifest(fixture).command_outputs;
    let [verify, arbitrate, audit] = OFFLINE_COMMANDS
        .map(|arguments| (run_rctp(Path::new(CURRENT_BINARY), fixture, arguments), &outputs[arguments]));
    // A later release may print more, but nothing that the release printed may change.
    let mut actual_lines = verify.0.lines();
    for expected in verify.1.lines() {
        assert!(
            actual_lines.any(|line| line == expected),
            "expected the line {expected:?} in:\n{}",
            verify.0
        );
    }
    let [actual, expected] = [&arbitrate.0, arbitrate.1].map(|output| serde_json::from_str(output).unwrap());
    assert_contains(&actual, &expected, "arbitrate");
    assert_eq!(audit.0, *audit.1);
    assert_eq!(run_python_auditor(fixture), *audit.1);
}

/// With `RCTP_FIXTURE_BINARY` and `RCTP_FIXTURE_OUTPUT` set, this makes a release's fixture.
/// Without them it makes one with the current build and discards it.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "it takes as long as the upgrade test, and is needed only for a release"]
async fn generator_makes_a_complete_fixture() {
    let temporary_directory = tempfile::tempdir().unwrap();
    let binary = env::var_os("RCTP_FIXTURE_BINARY").map_or_else(|| CURRENT_BINARY.into(), PathBuf::from);
    let (output_directory, port, _lock) = match env::var_os("RCTP_FIXTURE_OUTPUT") {
        Some(directory) => (directory.into(), FIXTURE_PORT, Some(lock_fixture_port().await)),
        None => (temporary_directory.path().to_owned(), 0, None),
    };
    generate::generate_fixture(binary, port, &output_directory).await;
    assert_has_every_deal_status(&read_manifest(&output_directory));
    restore_fixture(&output_directory).await;
}

/// Waits until no other test process uses `FIXTURE_PORT`. The lock is a socket on the next port.
async fn lock_fixture_port() -> TcpListener {
    for _ in 0..PORT_LOCK_TIMEOUT_SECONDS {
        match TcpListener::bind(("127.0.0.1", FIXTURE_PORT + 1)) {
            Ok(lock) => return lock,
            Err(_) => tokio::time::sleep(std::time::Duration::from_secs(1)).await,
        }
    }
    panic!("port {} was in use for {PORT_LOCK_TIMEOUT_SECONDS} seconds", FIXTURE_PORT + 1)
}

async fn check_upgrade(fixture: &Path) {
    let manifest = read_manifest(fixture);
    assert_has_every_deal_status(&manifest);
    let (directory, passkeys) = restore_fixture(fixture).await;
    let mut deployment =
        Deployment::start(CURRENT_BINARY.into(), directory, manifest.port, manifest.dumped_at.unwrap()).await;
    deployment.tokens = manifest.tokens.clone();
    let replica = deployment.market.replica_with("");
    let check_data = || capture_stdout(&mut replica.command(&["check", "--data"]));
    check_data();

    // The queued notices and log leaves are consumed here. The sellers' reads use the release's access tokens.
    deployment.advance_clock(0).await;
    for read in &manifest.reads {
        assert_contains(&deployment.send_request(read).await, &read.response, &read.path);
    }
    for write in &manifest.writes {
        assert_eq!(deployment.send_request(write).await, write.response, "the replay of {}", write.path);
    }
    for (name, deal) in &manifest.deals {
        assert_contains(&deployment.arbitrate_offline(deal).await, &manifest.rulings[name], name);
    }

    let final_states = finish::finish_all(&mut deployment, &manifest).await;
    assert_contains(&final_states, &manifest.final_states, "final_states");
    // A seller whose passkey was not recognized would have registered it again.
    assert_eq!(list_passkeys(&mut deployment.connect_database().await).await, passkeys);
    check_data();
    verify_continued_evidence(&deployment, &manifest, fixture).await;
}

/// Loads `fixture` into a new sandbox directory, and migrates it. Also returns its passkeys.
async fn restore_fixture(fixture: &Path) -> (TempDir, Vec<String>) {
    let directory = throwaway_dir().unwrap();
    for entry in fs::read_dir(fixture.join("private")).unwrap() {
        let entry = entry.unwrap();
        let destination = directory.path().join(entry.file_name());
        fs::copy(entry.path(), &destination).unwrap();
        fs::set_permissions(destination, fs::Permissions::from_mode(0o600)).unwrap();
    }
    let postgres = Postgres::start(directory.path()).unwrap();
    load_database(&postgres.url, &fixture.join("database.sql"));
    let mut database = PgConnection::connect(&postgres.url).await.unwrap();
    assert_every_table_has_rows(&mut database).await;
    let passkeys = list_passkeys(&mut database).await;

    let config_directory = tempfile::tempdir().unwrap();
    capture_stdout(rctp().arg("init").current_dir(&config_directory));
    capture_stdout(
        rctp().arg("migrate").current_dir(&config_directory).env("RCTP_DATABASE_URL", &postgres.url),
    );
    assert_every_row_decodes(&mut database).await;
    (directory, passkeys)
}

/// Verifies a record and an export that began under the release and ended under the current build.
async fn verify_continued_evidence(deployment: &Deployment, manifest: &Manifest, fixture: &Path) {
    let temporary_directory = tempfile::tempdir().unwrap();
    let (directory, binary) = (temporary_directory.path(), Path::new(CURRENT_BINARY));
    deployment.export_outcomes(directory).await;
    deployment.export_record(&manifest.deals["ruled"], directory).await;
    for name in ["receipt.txt", "public-keys.json"] {
        fs::copy(fixture.join(name), directory.join(name)).unwrap();
    }
    let [timeline, _, audit] = OFFLINE_COMMANDS.map(|arguments| run_rctp(binary, directory, arguments));
    assert!(timeline.contains("→ refunded"), "{timeline}");
    assert_eq!(run_python_auditor(directory), audit);

    let old_record: Value = serde_json::from_slice(&fs::read(fixture.join("record.json")).unwrap()).unwrap();
    let checkpoint = text(&old_record["log"]["checkpoint"]);
    let log = deployment
        .send_get(deployment::BUYER, &format!("log?since={}", checkpoint.lines().nth(1).unwrap()))
        .await;
    fs::write(directory.join("checkpoint.txt"), checkpoint).unwrap();
    fs::write(directory.join("log.json"), log.to_string()).unwrap();
    run_rctp(binary, directory, "verify log.json --keys public-keys.json --checkpoint checkpoint.txt");
}

fn read_manifest(fixture: &Path) -> Manifest {
    serde_json::from_slice(&fs::read(fixture.join("manifest.json")).unwrap()).unwrap()
}

async fn list_passkeys(database: &mut PgConnection) -> Vec<String> {
    select_strings(
        database,
        "select concat_ws(' ', credential_id, seller, created_at) from passkeys order by 1",
    )
    .await
}

fn assert_has_every_deal_status(manifest: &Manifest) {
    let statuses = manifest.reads.iter().filter_map(|read| read.response["deal"]["status"].as_str());
    assert_eq!(statuses.collect::<BTreeSet<_>>(), DEAL_STATUSES.split_whitespace().collect());
}

/// Asserts that `actual` equals `expected`, except that its objects may have additional members.
fn assert_contains(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(members)) => {
            for (name, member) in members {
                assert_contains(&actual[name], member, &format!("{path}.{name}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_contains(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{path} differs from the release's value"),
    }
}
