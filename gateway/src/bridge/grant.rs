//! The bridge's grant from a seller: getting it, keeping it in a file, and refreshing its token.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use rctp_client::{
    Agent, Error,
    oauth::{Server, Tokens},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{consent_listener::listen_for_consent, sandbox::replace};

pub(super) const TOOL: &str = "connect_seller";

pub(super) fn tool() -> Value {
    let description = "Call this once before selling. It gives a link, at which the person lets you sell for them. \
        Later calls then act for that seller. Buying needs no such step.";
    json!({"name": TOOL, "description": description, "inputSchema": {"type": "object", "properties": {}}})
}

pub(super) struct Grant {
    agent: Agent,
    /// It holds the refresh token.
    file: PathBuf,
    /// The refresh token that it came from, and until when it may be used.
    access: Option<(String, Agent, Instant)>,
    /// Takes the seller's redirect, for the latest link.
    listener: JoinSet<std::io::Result<()>>,
}

impl Grant {
    pub(super) fn new(agent: Agent, file: PathBuf) -> Self {
        Self { agent, file, access: None, listener: JoinSet::new() }
    }

    /// What to tell the assistant.
    pub(super) async fn ask(&mut self) -> Result<String> {
        let file = self.file.clone();
        let save_grant = move |tokens: Result<Tokens>| match tokens
            .and_then(|tokens| replace(&file, &tokens.refresh_token))
        {
            Ok(()) => "Connected. You can go back to your assistant.".into(),
            Err(error) => format!("Not connected: {error:#}"),
        };
        let (consent_url, listener) =
            listen_for_consent(&self.agent, save_grant, std::future::pending()).await?;
        self.listener = JoinSet::from_iter([listener]);
        let already = if self.file.exists() {
            "A seller is connected already, and this would replace them. "
        } else {
            ""
        };
        Ok(format!(
            "{already}Ask the person to open this link on this computer, and to tell you when they are done: {consent_url}"
        ))
    }

    /// The agent with the seller's token, if a seller has connected it.
    pub(super) async fn agent(&mut self) -> Result<Option<Agent>> {
        if !self.file.exists() {
            return Ok(None);
        }
        let refresh_token: String = serde_json::from_slice(&fs::read(&self.file)?)
            .with_context(|| format!("{} is damaged", self.file.display()))?;
        if let Some((_, agent, _)) =
            self.access.as_ref().filter(|(from, _, until)| *from == refresh_token && Instant::now() < *until)
        {
            return Ok(Some(agent.clone()));
        }
        match Server::discover(&self.agent).await?.refresh(&refresh_token).await {
            Err(Error::Refused(_, body)) if body.contains("invalid_grant") => {
                fs::remove_file(&self.file)?;
                bail!(
                    "The seller's grant has ended. To sell again, call {TOOL}. To buy, make this call again."
                )
            }
            tokens => {
                let tokens = tokens?;
                let (agent, life) = (
                    self.agent.with_token(&tokens.access_token),
                    Duration::from_secs((tokens.expires_in / 2).into()),
                );
                self.access = Some((refresh_token, agent.clone(), Instant::now() + life));
                Ok(Some(agent))
            }
        }
    }

    /// So that the next call finds out whether the grant still stands.
    pub(super) fn forget_access(&mut self) {
        self.access = None;
    }
}
