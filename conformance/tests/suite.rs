//! The suite against the real `rctp` binary, which `cargo test --workspace` builds beside the runner.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::{
    fs,
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{SIGTERM, kill},
    unistd::Pid,
};

const RUNNER: &str = env!("CARGO_BIN_EXE_rctp-conformance");

struct Sandbox(Child);

impl Drop for Sandbox {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id().cast_signed()), SIGTERM).unwrap();
        self.0.wait().unwrap();
    }
}

/// Every vector must succeed. Gives the last line that the runner printed.
fn run(arguments: &[&str]) -> String {
    let (dir, rctp) = (tempfile::tempdir_in("/tmp").unwrap(), Path::new(RUNNER).with_file_name("rctp"));
    let shop = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let driver = ["sandbox", "--dir", dir.path().to_str().unwrap()];
    let mut sandbox = Command::new(&rctp);
    sandbox.args(driver).args(["--port", "0", "--no-actors", "--upstream", &format!("http://{shop}")]);
    let has_custom_settings = arguments.contains(&"--custom-settings");
    if has_custom_settings {
        sandbox.args(["--config", concat!(env!("CARGO_MANIFEST_DIR"), "/settings.toml")]);
    }
    let mut sandbox = Sandbox(sandbox.stdout(Stdio::null()).spawn().unwrap());
    let info: serde_json::Value = loop {
        assert!(sandbox.0.try_wait().unwrap().is_none(), "the sandbox ended");
        match fs::read(dir.path().join("sandbox.json")) {
            Ok(json) => break serde_json::from_slice(&json).unwrap(),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    };
    let junit = dir.path().join("junit.xml");
    let mut runner = Command::new(RUNNER);
    runner.arg(info.get("url").unwrap().as_str().unwrap()).args(["--shop-port", &shop.port().to_string()]);
    let output =
        runner.arg("--junit").arg(&junit).args(arguments).arg("--").arg(rctp).args(driver).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    let failures: Vec<_> = printed.lines().filter(|line| !line.starts_with("ok ")).collect();
    assert!(output.status.success(), "{}\n{}", failures.join("\n"), String::from_utf8_lossy(&output.stderr));
    let junit = fs::read_to_string(junit).unwrap();
    let min_vector_count = if has_custom_settings { 4 } else { 360 };
    assert!(junit.contains(r#"failures="0""#) && junit.matches("<testcase ").count() >= min_vector_count);
    printed.lines().last().unwrap().to_owned()
}

#[test]
fn every_vector_passes_over_rest() {
    assert!(run(&[]).ends_with("vectors passed"));
}

fn passes_over(transport: &str) {
    let last = run(&["--transport", transport]);
    assert!(
        last.strip_suffix(&format!(" calls went over {transport}")).unwrap().parse::<usize>().unwrap() > 1000
    );
}

#[test]
fn every_vector_passes_over_mcp() {
    passes_over("mcp");
}

#[test]
fn every_vector_passes_over_a2a() {
    passes_over("a2a");
}

#[test]
fn every_vector_fails_when_it_is_served_its_wrong_result() {
    assert!(run(&["--serve-wrong"]).ends_with("caught their wrong result"));
}

#[test]
fn the_vectors_for_custom_settings_pass_and_catch_their_wrong_result() {
    assert!(run(&["--custom-settings"]).ends_with("vectors passed"));
    assert!(run(&["--custom-settings", "--serve-wrong"]).ends_with("caught their wrong result"));
}
