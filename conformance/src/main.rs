//! Runs RCTP's conformance vectors against a gateway, as a black box over HTTP.

mod cast;
mod driver;
mod judge;
mod play;
mod shop;
mod template;
mod vector;
mod wrong;

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use askama::Template;
use clap::Parser;
use rctp_client::Transport;
use rctp_wire::key::KeySet;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};
use url::Url;

use crate::{
    driver::Driver,
    play::{Target, play},
    vector::{Suite, Vector},
};

/// Runs RCTP's conformance vectors against a gateway on this machine
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The gateway's public URL
    url: Url,
    /// The port for the suite's own shop, which must be the gateway's upstream
    #[arg(long, default_value_t = 8421)]
    shop_port: u16,
    /// Run only the vectors whose id or rules contain this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Run the vectors that need a gateway with conformance/settings.toml, in place of the others
    #[arg(long)]
    custom_settings: bool,
    /// rest, mcp or a2a. A call that has no tool goes by REST
    #[arg(long, default_value_t)]
    transport: Transport,
    /// Also write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Test the suite itself: serve each vector its wrong result, and pass only if it notices
    #[arg(long, conflicts_with = "transport")]
    serve_wrong: bool,
    /// The command that acts for sellers and the clock, such as: rctp sandbox --dir D
    #[arg(last = true, required = true)]
    driver: Vec<String>,
}

#[derive(Template)]
#[template(
    ext = "xml",
    source = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="rctp-conformance" tests="{{ results.len() }}" failures="{{ failures }}">
{%- for (vector, failure) in results %}
  <testcase classname="{{ vector.rules.join(" ") }}" name="{{ vector.id }}">
    {%- if let Some(failure) = failure %}<failure message="{{ failure }}">{{ vector.says }}</failure>{% endif -%}
  </testcase>
{%- endfor %}
</testsuite>
"#
)]
struct Report<'a> {
    results: Vec<(&'a Vector, Option<String>)>,
    failures: usize,
}

/// A server on loopback, which stops when this is dropped.
struct Served {
    url: Url,
    _task: JoinSet<std::io::Result<()>>,
}

impl Served {
    async fn start(port: u16, router: axum::Router) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port))
            .await
            .with_context(|| format!("cannot listen on port {port}"))?;
        let url = format!("http://{}", listener.local_addr()?).parse()?;
        Ok(Self { url, _task: JoinSet::from_iter([axum::serve(listener, router).into_future()]) })
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let (arguments, suite) = (Arguments::parse(), Suite::load()?);
    let _shop = Served::start(arguments.shop_port, shop::router()).await?;
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let profile = http
        .get(arguments.url.join("/.well-known/ucp")?)
        .send()
        .await
        .context("the gateway does not answer")?;
    let profile = profile
        .error_for_status()
        .context("is the suite's shop the gateway's upstream?")?
        .json::<Value>()
        .await?;
    let keys =
        KeySet::from_jwks(profile.get("keys").and_then(Value::as_array).context("the profile has no keys")?);
    let target = Target {
        url: arguments.url,
        driver: Driver(arguments.driver),
        keys,
        http,
        transport: arguments.transport,
        over_rpc: Default::default(),
    };

    let only = arguments.only.unwrap_or_default();
    let mut report = Report { results: Vec::new(), failures: 0 };
    for vector in suite
        .vectors
        .iter()
        .filter(|vector| vector.custom_settings == arguments.custom_settings)
        .filter(|vector| vector.rules.iter().chain([&vector.id]).any(|name| name.contains(&only)))
    {
        let failure =
            match (play(&target, &suite, vector, arguments.serve_wrong).await, arguments.serve_wrong) {
                (Ok(Ok(())), false) | (Ok(Err(_)), true) => None,
                (Ok(Ok(())), true) => Some(format!("it passed with its wrong result: {}", vector.wrong.why)),
                (Ok(Err(error)) | Err(error), _) => Some(format!("{error:#}")),
            };
        println!(
            "{} {} [{}]",
            if failure.is_some() { "FAIL" } else { "ok  " },
            vector.id,
            vector.rules.join(" ")
        );
        failure.iter().for_each(|failure| println!("       {}\n       {failure}", vector.says));
        report.failures += usize::from(failure.is_some());
        report.results.push((vector, failure));
    }
    ensure!(!report.results.is_empty(), "no vector's id or rules contain {only:?}");
    let what = if arguments.serve_wrong { "caught their wrong result" } else { "passed" };
    println!("{} of {} vectors {what}", report.results.len() - report.failures, report.results.len());
    if target.transport != Transport::Rest {
        println!("{} calls went over {}", target.over_rpc.get(), target.transport);
    }
    if let Some(path) = arguments.junit {
        std::fs::write(&path, report.render()?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if report.failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
