//! The command line.

mod agent;
mod audit;
mod check;
mod check_checkout;
mod sandbox;
mod serve;
mod setup;
mod verify;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Parser;
use rctp_wire::reputation::PublicKeys;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, read_text};

/// A gateway that lets AI agents buy and sell on a UCP marketplace
#[derive(Parser)]
#[command(name = "rctp", version)]
enum Command {
    /// Write settings, keys and secrets for a new gateway
    Init(setup::Init),
    /// Bring the database's schema up to date
    Migrate(Settings),
    /// Try the settings, the keys, the database, Redis and the upstream
    Check(check::Check),
    /// Run the gateway
    Serve(serve::Serve),
    /// Manage the gateway's own keys
    #[command(subcommand)]
    Keys(setup::KeysCommand),
    /// Run a gateway with a private Postgres, a sample shop and play money, or control a running one
    Sandbox(sandbox::SandboxArgs),
    /// Play a whole deal, and print each call with its decision
    Demo(sandbox::Demo),
    /// Check an exported record offline, and print it as a timeline
    Verify(verify::Verify),
    /// Rule on an exported record offline, as the gateway's arbiter does
    Arbitrate(verify::Files),
    /// Check the public export of outcomes, and print its projection hash
    Audit(audit::Audit),
    /// Make a key and a profile for an agent
    Keygen(agent::Keygen),
    /// Ask a seller for a grant, as an agent, and print its access token
    Connect(agent::Connect),
    /// Make a signed call as an agent
    Call(agent::CallArgs),
    /// Give an assistant the gateway's tools over MCP on standard input and output, and sign for it
    Mcp(agent::Mcp),
}

#[derive(clap::Args)]
struct Settings {
    /// The settings file
    #[arg(long, value_name = "FILE", env = "RCTP_CONFIG", default_value = "rctp.toml")]
    config: PathBuf,
}

impl Settings {
    fn load(&self) -> Result<Config> {
        let path = self.config.display();
        anyhow::ensure!(
            self.config.exists(),
            "there is no {path}: pass --config FILE, or make one with `rctp init`"
        );
        Config::load(&self.config)
    }
}

pub fn main() -> ExitCode {
    let command = Command::parse();
    // Two are linked in, so rustls cannot choose by itself.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| runtime.block_on(command.run()))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}

/// An error with its causes. Some libraries repeat a cause in their own message.
fn describe(error: &anyhow::Error) -> String {
    let mut causes: Vec<_> = error.chain().map(ToString::to_string).collect();
    causes.dedup_by(|cause, earlier| earlier.contains(&*cause));
    causes.join(": ").trim_end().to_owned()
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Self::Init(init) => init.run(),
            Self::Migrate(settings) => setup::migrate(settings).await,
            Self::Check(check) => check.run().await,
            Self::Serve(serve) => serve.run().await,
            Self::Keys(keys) => keys.run(),
            Self::Sandbox(sandbox) => sandbox.run().await,
            Self::Demo(demo) => demo.run().await,
            Self::Verify(verify) => verify.run(),
            Self::Arbitrate(files) => files.arbitrate(),
            Self::Audit(audit) => audit.run(),
            Self::Keygen(keygen) => keygen.run(),
            Self::Connect(connect) => connect.run().await,
            Self::Call(call) => call.run().await,
            Self::Mcp(mcp) => mcp.run().await,
        }
    }
}

/// The answer of `GET /keys`, from a file.
fn read_keys(path: &Path) -> Result<PublicKeys> {
    let text = read_text(path).context("pass --keys, with the gateway's /rctp/v1/keys saved as a file")?;
    rctp_wire::json::read(text.as_bytes())
        .with_context(|| format!("{} is not the gateway's /rctp/v1/keys", path.display()))
}

/// Ends on Ctrl-C or SIGTERM. Both are caught from this call on.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
