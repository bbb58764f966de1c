//! For agent builders: `rctp keygen`, `rctp connect`, `rctp call` and `rctp mcp`.

use std::{
    fs,
    io::{Read, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use http::Method;
use rctp_client::{Agent, oauth::Tokens};
use rctp_wire::{
    digest::Digest,
    event::{Checkpoint, Event},
    json,
    jws::Claims,
    key::SigningKey,
    profile::{OperatorEntry, ProfileUrl},
    release::UcpRelease,
    request::Values,
};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use crate::{
    bridge::Bridge,
    config::{is_loopback, read_text},
    consent_listener::listen_for_consent,
    keys::write_secret,
    sandbox::{kept, profile_of_key},
};

#[derive(clap::Args)]
pub(super) struct Keygen {
    /// The folder for key.json, and for public/profile.json
    #[arg(long, default_value = "agent")]
    dir: PathBuf,
    /// The agent's name, as sellers see it
    #[arg(long, default_value = "Test agent")]
    name: String,
    /// Who answers for it
    #[arg(long, default_value = "Not stated")]
    legal_entity: String,
    #[arg(long, default_value = "Not stated")]
    jurisdiction: String,
    #[arg(long, default_value = "Not stated")]
    incident_contact: String,
    /// Where consent sends a seller back to. Repeat it for more
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1/callback")]
    redirect_uri: Vec<String>,
    /// Where events are pushed. Without it, poll /rctp/v1/events
    #[arg(long, value_name = "URL")]
    webhook_url: Option<Url>,
    /// The profile's UCP release. A shop may reject checkouts from any release but its own
    #[arg(long, value_name = "DATE", default_value_t = UcpRelease::LATEST)]
    ucp_version: UcpRelease,
}

#[derive(clap::Args)]
struct Identity {
    /// The URL at which the agent's profile is served
    #[arg(long, env = "RCTP_PROFILE", value_name = "URL")]
    profile: ProfileUrl,
    /// The private key that `rctp keygen` made
    #[arg(long, env = "RCTP_KEY", value_name = "FILE", default_value = "agent/key.json")]
    key: PathBuf,
}

#[derive(clap::Args)]
pub(super) struct Connect {
    /// The gateway's public URL
    url: Url,
    #[command(flatten)]
    identity: Identity,
}

#[derive(clap::Args)]
pub(super) struct CallArgs {
    url: Url,
    #[command(flatten)]
    identity: Identity,
    /// A seller's access token
    #[arg(long, env = "RCTP_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// [default: POST with --data or --event, and GET without]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<String>,
    /// The body: JSON, or @FILE, or @- for standard input
    #[arg(short, long)]
    data: Option<String>,
    /// An event's claims to sign, for a URL that ends in /deals/ID/events: '{"type": "accepted"}'
    #[arg(long, value_name = "JSON", conflicts_with = "data")]
    event: Option<String>,
    /// Such as 'Idempotency-Key: 1'. Repeat it for more
    #[arg(short = 'H', long)]
    header: Vec<String>,
    /// Print every header of the answer
    #[arg(short, long)]
    include: bool,
}

#[derive(clap::Args)]
pub(super) struct Mcp {
    /// The gateway's public URL
    #[arg(long, default_value = "http://localhost:8420")]
    url: Url,
    /// The folder for the agent's key.json, which is made if it is missing, and for a seller's grant [default: ~/.rctp]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The URL at which the agent's profile is served. A sandbox serves one by itself
    #[arg(long, value_name = "URL")]
    profile: Option<ProfileUrl>,
}

impl Mcp {
    pub(super) async fn run(self) -> Result<()> {
        ensure!(matches!(self.url.scheme(), "http" | "https"), "--url must start with http:// or https://");
        let dir = self.dir.or_else(|| Some(std::env::home_dir()?.join(".rctp"))).context("pass --dir")?;
        ensure!(
            self.profile.is_some() || is_loopback(&self.url),
            "pass --profile: only a sandbox serves a profile for you"
        );
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let key =
            SigningKey::from_jwk(&kept(&dir.join("key.json"), || Ok(SigningKey::generate()?.to_jwk()?))?)?;
        let profile = self.profile.map_or_else(|| profile_of_key(&self.url, key.public()), Ok)?;
        // A token is for one marketplace, and must be shown to no other.
        let tokens = dir.join(format!(
            "grant-{:.12}.json",
            Digest::of(self.url.origin().ascii_serialization()).to_string()
        ));
        Bridge::new(Agent::new(self.url, profile, key)?, tokens).run().await
    }
}

impl Keygen {
    pub(super) fn run(self) -> Result<()> {
        let Self {
            dir,
            name,
            legal_entity,
            jurisdiction,
            incident_contact,
            redirect_uri,
            webhook_url,
            ucp_version,
        } = self;
        let operator =
            OperatorEntry { name, legal_entity, jurisdiction, incident_contact, redirect_uris: redirect_uri };
        let key = SigningKey::generate()?;
        let profile = rctp_client::profile::build_for_release(
            ucp_version,
            &[key.public()],
            &operator,
            webhook_url.as_ref().map(Url::as_str),
        );
        // A folder of its own, so that serving the profile cannot serve the key.
        let public = dir.join("public");
        fs::create_dir_all(&public).with_context(|| format!("cannot make {}", public.display()))?;
        write_secret(&dir.join("key.json"), &serde_json::to_vec_pretty(&key.to_jwk()?)?)?;
        fs::write(public.join("profile.json"), serde_json::to_vec_pretty(&profile)?)?;
        let (dir, public) = (dir.display(), public.display());
        println!(
            "Wrote {dir}/key.json, which is private, and {public}/profile.json. For a sandbox, serve the profile with:"
        );
        println!("  python3 -m http.server 9000 --bind 127.0.0.1 --directory {public}");
        println!(
            "and call with:\n  rctp call --key {dir}/key.json --profile http://127.0.0.1:9000/profile.json URL\nRCTP_KEY and RCTP_PROFILE can stand for those two options."
        );
        Ok(())
    }
}

impl Identity {
    fn load_agent(self, gateway_url: &Url) -> Result<Agent> {
        let jwk = serde_json::from_str(&read_text(&self.key)?)
            .map_err(|_| anyhow!("{} is not a private key as a JWK", self.key.display()))?;
        Ok(Agent::new(gateway_url.clone(), self.profile, SigningKey::from_jwk(&jwk)?)?)
    }
}

impl Connect {
    /// Prints the consent URL on standard error, and then the access token on standard output.
    pub(super) async fn run(self) -> Result<()> {
        let agent = self.identity.load_agent(&self.url)?;
        let (sender, mut receiver) = mpsc::channel(1);
        let send_result = move |tokens: Result<Tokens>| {
            let text = if tokens.is_ok() { "Connected." } else { "Not connected." };
            let _ = sender.try_send(tokens);
            format!("{text} You can go back to your terminal.")
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let (consent_url, listener) = listen_for_consent(&agent, send_result, stopped.map(drop)).await?;
        eprintln!("Open this link on this computer, as the seller: {consent_url}");
        let listener = tokio::spawn(listener);
        let tokens = receiver.recv().await.context("the redirect listener stopped")?;
        // The browser gets its page before the process exits, unless it keeps an idle connection open.
        drop(stop);
        let _ = tokio::time::timeout(Duration::from_secs(1), listener).await;
        println!("{}", tokens.context("no consent was given")?.access_token);
        Ok(())
    }
}

/// The body that submits `claims` as an event. Claims that are left out get their defaults:
/// this agent, this gateway, the deal in `url`, a new `jti`, and the present time.
fn sign_event(agent: &Agent, url: &Url, claims: &str) -> Result<String> {
    let deal_id = url.path().strip_suffix("/events").and_then(|path| path.rsplit('/').next()?.parse().ok());
    let deal_id = deal_id
        .with_context(|| format!("--event needs a URL that ends in /deals/ID/events, and not {url}"))?;
    let mut event: Values = serde_json::from_value(json!(agent.event(deal_id, Checkpoint::Accepted)))?;
    event.remove("type");
    event.extend(json::read::<Values>(claims.as_bytes()).context("--event is not a JSON object")?);
    let event: Event = json::read(&serde_json::to_vec(&event)?).context("--event is not an event")?;
    Ok(json!({"event": event.sign(agent.key())?}).to_string())
}

impl CallArgs {
    /// Prints the decision on standard error and the body on standard output. `forbid` is a failure.
    pub(super) async fn run(self) -> Result<()> {
        let mut agent = self.identity.load_agent(&self.url)?;
        if self.url.path().contains("/checkout-sessions") {
            agent = agent.with_release(agent.discover_marketplace().await?.release);
        }
        if let Some(token) = &self.token {
            agent = agent.with_token(token.trim());
        }
        let data = self.event.map(|claims| sign_event(&agent, &self.url, &claims)).transpose()?.or(self.data);
        let method = self.method.unwrap_or_else(|| if data.is_some() { "POST" } else { "GET" }.into());
        let mut call =
            agent.call(method.to_uppercase().parse::<Method>()?, self.url.as_str()).body(body(data)?);
        for header in &self.header {
            let (name, value) =
                header.split_once(':').with_context(|| format!("{header:?} is not 'Name: value'"))?;
            call = call.header(name.trim(), value.trim());
        }
        let answer = call.send().await?;
        eprintln!("{} {}", answer.status.as_u16(), answer.decision);
        for (name, value) in answer.headers.iter().filter(|_| self.include) {
            eprintln!("{name}: {}", String::from_utf8_lossy(value.as_bytes()));
        }
        std::io::stdout().write_all(&[&answer.body[..], b"\n"].concat())?;
        ensure!(answer.status.is_success(), "the call was refused");
        Ok(())
    }
}

fn body(data: Option<String>) -> Result<Vec<u8>> {
    let (data, mut bytes) = (data.unwrap_or_default(), Vec::new());
    match data.strip_prefix('@') {
        Some("-") => drop(std::io::stdin().read_to_end(&mut bytes)?),
        Some(path) => bytes = crate::config::read_text_within(Path::new(path), 64 << 20)?.into_bytes(),
        None => bytes = data.into_bytes(),
    }
    Ok(bytes)
}
