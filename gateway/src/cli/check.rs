//! `rctp check`: tests everything that `rctp serve` will need. Only `--item` has side effects.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rctp_wire::{decision::Reason, discovery::PROFILE_PATH, price::Currency};

use super::{Settings, check_checkout::check_checkout, describe};
use crate::{Gateway, clock::Clock, config::Config, telemetry::log};

#[derive(clap::Args)]
pub(super) struct Check {
    #[command(flatten)]
    settings: Settings,
    /// Only read the files, and connect to nothing
    #[arg(long, group = "kind")]
    offline: bool,
    /// Open every listing and verify every record, as after a restore
    #[arg(long, group = "kind")]
    data: bool,
    /// Only ask whether the gateway with these settings is ready, as a container's health check
    #[arg(long, group = "kind")]
    running: bool,
    /// Also test a deal's checkout for this item of the upstream's. Its sessions are canceled, never completed
    #[arg(long, value_name = "ID", group = "kind", requires = "currency")]
    item: Option<String>,
    /// The ISO 4217 currency that --item is sold in
    #[arg(long, value_name = "CODE", requires = "item")]
    currency: Option<Currency>,
}

/// Prints one line for each check, and counts the failures.
#[derive(Default)]
pub(super) struct Report {
    failure_count: usize,
}

impl Report {
    /// Returns whether the check `name` passed.
    pub(super) fn add_result(&mut self, name: &str, result: Result<String>) -> bool {
        self.add_value(name, result, String::clone).is_some()
    }

    /// Like `add_result`, for a check whose value later checks need.
    pub(super) fn add_value<T>(
        &mut self,
        name: &str,
        result: Result<T>,
        format_value: impl Fn(&T) -> String,
    ) -> Option<T> {
        match &result {
            Ok(value) => println!("ok      {name}: {}", format_value(value)),
            Err(error) => {
                self.failure_count += 1;
                println!("FAILED  {name}: {}", describe(error));
            }
        }
        result.ok()
    }

    pub(super) fn add_skipped(&self, name: &str, reason: &str) {
        println!("skipped {name}: {reason}");
    }
}

impl Check {
    pub(super) async fn run(self) -> Result<()> {
        let config = self.settings.load()?;
        if self.running {
            return is_ready(&config).await.map(|()| println!("ready"));
        }
        log::start_for_people();
        let (gateway, mut report) = (Gateway::new(config, Clock::default())?, Report::default());
        let term_sets: Vec<_> = gateway.engine.rules.term_sets.keys().map(String::as_str).collect();
        report.add_result("files", Ok(format!("settings, keys and the term sets {}", term_sets.join(", "))));
        report.add_result("sign-in", gateway.config.check_sign_in());
        if !self.offline {
            let database = gateway.store.check(&gateway.config.database).await;
            report.add_result(
                "database",
                database.map(|()| "durable, migrated, and written with these keys".into()),
            );
        }
        if self.data {
            report.add_result("data", gateway.survey().await);
        } else if !self.offline {
            if let Some(redis) = gateway.rate_limits.probe().await {
                report.add_result("redis", redis.map(|()| "it takes a write".into()));
            }
            let is_upstream_ok = report.add_result("upstream", gateway.check_upstream().await);
            report.add_result("item lookup", gateway.check_lookup().await);
            report.add_result("webhook", gateway.check_webhook().await);
            match self.item.zip(self.currency) {
                Some((item_id, currency)) if is_upstream_ok => {
                    check_checkout(&gateway, &item_id, currency, &mut report).await?
                }
                Some(_) => report.add_skipped("checkout", "it depends on the upstream"),
                None => {
                    report.add_skipped("checkout", "pass --item and --currency to test a deal's checkout")
                }
            }
        }
        ensure!(report.failure_count == 0, "{} of the checks failed", report.failure_count);
        Ok(())
    }
}

async fn is_ready(config: &Config) -> Result<()> {
    let address = match config.admin.listen {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        address => address,
    };
    let scheme = if config.admin.tls.is_some() { "https" } else { "http" };
    // It is this machine's own listener under another name, and is sent no secret.
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .timeout(Duration::from_secs(3));
    client.build()?.get(format!("{scheme}://{address}/health/ready")).send().await?.error_for_status()?;
    Ok(())
}

impl Gateway {
    async fn check_upstream(&self) -> Result<String> {
        let addresses = self.upstream.refresh().await;
        ensure!(
            self.get_from_upstream(PROFILE_PATH).await.is_ok(),
            "it gave no answer at upstream.url. If its certificate is your own, set upstream.ca_file"
        );
        let release = self.fetch_upstream_release().await.map_err(|refusal| {
            anyhow!("{} Check {PROFILE_PATH}, upstream.secret and upstream.host", refusal.content)
        })?;
        let checkouts = self.checkout_binding().await?.path().to_owned();
        let list = |wanted| {
            addresses
                .iter()
                .filter(|(_, is_healthy)| *is_healthy == wanted)
                .map(|(address, _)| &**address)
                .collect::<Vec<_>>()
                .join(", ")
        };
        ensure!(!list(true).is_empty(), "no address passes its health check");
        let down =
            Some(list(false)).filter(|down| !down.is_empty()).map(|down| format!(" (not healthy: {down})"));
        Ok(format!(
            "UCP {release}, with checkouts at {checkouts} on {}{}",
            list(true),
            down.unwrap_or_default()
        ))
    }

    async fn check_lookup(&self) -> Result<String> {
        if self.config.upstream.item_lookup_url.is_none() {
            return Ok("not set, so agents cannot list your existing items".into());
        }
        let made_up = format!("rctp-check-{}", uuid::Uuid::new_v4());
        match self.look_up_item(&made_up, &made_up).await {
            Err(refusal) if refusal.reason == Reason::NotYourListing => Ok("it knows no made-up item".into()),
            Err(refusal) if refusal.reason == Reason::UpstreamUnavailable => {
                bail!(
                    r#"it did not answer 200 {{"owned": false, "for_sale": false}} for an unknown item. The warning above says why"#
                )
            }
            _ => bail!("it says that a made-up account owns a made-up item, so anyone could list anything"),
        }
    }

    async fn check_webhook(&self) -> Result<String> {
        let Some(url) = &self.config.admin.webhook_url else {
            return Ok("not set, so poll /admin/v1/events".into());
        };
        if is_ready(&self.config).await.is_err() {
            return Ok(
                "not tried, since it needs the running gateway's keys. Check again once that runs".into()
            );
        }
        self.ping_marketplace(url).await.context("it did not answer 2xx to a signed event of type ping")?;
        Ok("it took a signed ping".into())
    }
}
