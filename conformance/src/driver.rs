//! What no agent can do: be the seller, register parties, and move the clock. An implementation
//! under test supplies these as one command.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

pub(crate) struct Driver(pub(crate) Vec<String>);

impl Driver {
    /// The JSON object that the command prints.
    pub(crate) async fn run(&self, arguments: &[String]) -> Result<Value> {
        let (program, fixed) = self.0.split_first().context("no driver was given")?;
        let output = Command::new(program).args(fixed).args(arguments).output().await;
        let output = output.with_context(|| format!("cannot run the driver, {program}"))?;
        ensure!(
            output.status.success(),
            "the driver refused: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        serde_json::from_slice(&output.stdout).context("the driver did not print a JSON object")
    }
}
