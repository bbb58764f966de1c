//! `rctp sandbox` with its controls, and `rctp demo`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::Method;
use serde_json::json;
use url::Url;

use super::stop_signal;
use crate::{
    config::Source,
    sandbox::{
        Info, Options, Person, Sandbox,
        demo::{self, Story},
        throwaway_dir,
    },
    telemetry::log,
};

#[derive(clap::Args)]
pub(super) struct SandboxArgs {
    /// Where the sandbox keeps everything
    #[arg(long, global = true, default_value = ".rctp-sandbox")]
    dir: PathBuf,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8420)]
    port: u16,
    /// Your own UCP endpoint, in place of the sample shop
    #[arg(long, value_name = "URL")]
    upstream: Option<Url>,
    /// A TOML file of settings to override
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Leave out the play holder and carrier
    #[arg(long)]
    no_actors: bool,
    #[command(subcommand)]
    control: Option<Control>,
}

#[derive(clap::Subcommand)]
enum Control {
    /// Give consent, or approve an ask, as a seller
    Approve {
        #[command(flatten)]
        seller: Seller,
        /// A consent URL, or an approval's continue_url
        url: String,
        /// A term, with amounts in minor units: floor=40000
        #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
        term: Vec<(String, String)>,
        /// A verb's tier: offer.accept=auto
        #[arg(long, value_name = "VERB=TIER", value_parser = pair)]
        tier: Vec<(String, String)>,
    },
    /// Refuse consent, or decline an ask, as a seller
    Decline {
        #[command(flatten)]
        seller: Seller,
        url: String,
    },
    /// Revoke every grant of a seller's
    Revoke(Seller),
    /// Sign one of the steps on a deal's page, as its seller
    Sign {
        #[command(flatten)]
        seller: Seller,
        deal_id: String,
        #[arg(value_parser = ["cancelled", "handed_over", "confirmed_return", "filed", "disputed", "repay"])]
        step: String,
    },
    /// Move the clock for deadlines, budgets and grants
    Advance { seconds: u32 },
    /// Register a profile as a party
    Register {
        profile: String,
        #[arg(long, value_parser = ["operator", "holder", "carrier", "attester", "arbiter", "marketplace"])]
        role: Vec<String>,
        #[arg(long)]
        blocked: bool,
        /// Whoever owns the agent, under any name
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
        /// Its deals count for nobody's reputation
        #[arg(long)]
        test: bool,
        /// Limit its roles to deals with this fulfillment option
        #[arg(long, value_name = "ID")]
        fulfillment_option: Option<Vec<String>>,
    },
    /// Call the admin API, as the marketplace: POST deals/DEAL_ID/freeze
    Admin {
        #[arg(value_parser = ["GET", "POST", "PUT", "PATCH"], ignore_case = true)]
        method: String,
        /// The path under /admin/v1
        path: String,
        /// The body, as JSON
        #[arg(default_value = "{}")]
        body: String,
    },
    /// Stop or start the database, to see how an agent bears an outage
    Database {
        #[arg(value_parser = ["stop", "start"])]
        action: String,
    },
}

#[derive(clap::Args)]
struct Seller {
    /// Any name. A new one makes a new seller
    #[arg(long = "seller", value_name = "NAME")]
    name: String,
}

#[derive(clap::Args)]
pub(super) struct Demo {
    #[arg(value_enum, default_value_t)]
    story: Story,
    /// Play in the sandbox that is running there, and not in a throwaway one
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    options: demo::Options,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().into(), value.trim().into()))
        .ok_or("expected NAME=VALUE")
}

impl SandboxArgs {
    pub(super) async fn run(self) -> Result<()> {
        let Self { dir, port, upstream, config, no_actors, control } = self;
        if let Some(control) = control {
            let result = async { control.run(&Info::read(&dir)?).await }.await;
            let printed =
                result.as_ref().map_or_else(|error| json!({"error": format!("{error:#}")}), Clone::clone);
            println!("{printed}");
            return result.map(drop);
        }
        let (_log, stopped) = (log::start(), stop_signal()?);
        let settings = config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        let sandbox = Sandbox::start(Options { dir, port, upstream, settings, no_actors }).await?;
        eprintln!(
            "The sandbox is ready at {}. Its start page says what to try, and Ctrl-C stops it.",
            sandbox.info.url
        );
        stopped.await;
        sandbox.stop().await;
        Ok(())
    }
}

impl Control {
    async fn run(self, info: &Info) -> Result<serde_json::Value> {
        let person = async |seller: Seller| Person::sign_in(info, &seller.name).await;
        match self {
            Self::Approve { seller, url, term, tier } => {
                person(seller).await?.approve(&url, &term.into_iter().chain(tier).collect()).await
            }
            Self::Decline { seller, url } => person(seller).await?.decline(&url).await,
            Self::Revoke(seller) => person(seller).await?.revoke().await,
            Self::Sign { seller, deal_id, step } => person(seller).await?.sign_step(&deal_id, &step).await,
            Self::Advance { seconds } => info.advance(seconds).await,
            Self::Register { profile, role, blocked, owner, test, fulfillment_option } => {
                let party = json!({"profile": profile, "roles": role, "blocked": blocked, "owner": owner, "test": test, "fulfillment_options": fulfillment_option});
                info.admin(Method::PUT, "/admin/v1/parties", &party).await
            }
            Self::Admin { method, path, body } => {
                let body = serde_json::from_str(&body).context("BODY is not JSON")?;
                let path = path.trim_start_matches('/').trim_start_matches("admin/v1/");
                info.admin(method.to_uppercase().parse()?, &format!("/admin/v1/{path}"), &body).await
            }
            Self::Database { action } => {
                info.admin(Method::POST, &format!("/admin/v1/sandbox/database/{action}"), &json!({})).await
            }
        }
    }
}

impl Demo {
    pub(super) async fn run(self) -> Result<()> {
        let play =
            async |info: &Info| demo::play(info, self.story, &self.options, &mut std::io::stdout()).await;
        if let Some(dir) = &self.dir {
            return play(&Info::read(dir)?).await;
        }
        let (dir, stopped) = (throwaway_dir()?, stop_signal()?);
        let sandbox = Sandbox::start(Options { dir: dir.path().to_owned(), ..Options::default() }).await?;
        let played = tokio::select! {
            played = play(&sandbox.info) => played,
            () = stopped => Err(anyhow::anyhow!("stopped")),
        };
        sandbox.stop().await;
        played
    }
}
