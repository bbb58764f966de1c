//! The configuration file. `docs/configuration.md` describes each setting.

mod admin;
mod check;
mod connections;
mod database;
mod discovery;
mod file;
mod proxy;
mod source;

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};
use ipnet::IpNet;
use rctp_policy::{
    reputation::Requirement,
    rules::{Arbiters, Asks, FloorGuard, Market, OfferBudget, OfferExpiry, Rules},
    terms::TermSet,
};
use rctp_wire::namespace::Namespace;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

pub(crate) use self::file::{read_text, read_text_within};
pub use self::{
    admin::*,
    connections::*,
    database::*,
    discovery::*,
    proxy::*,
    source::{Source, settings},
};

static TERM_SETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../profiles/term-sets");

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub public_url: Url,
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    /// Load balancers, whose `X-Forwarded-For` is believed.
    #[serde(default = "loopback")]
    #[schemars(with = "Vec<String>")]
    pub trusted_proxies: Vec<IpNet>,
    #[serde(default)]
    pub allow_plain_text: Vec<Link>,
    /// Lets `rctp serve --upgrade` find this process.
    pub pid_file: Option<PathBuf>,
    /// Also take HTTP/2 without TLS, as some load balancers send it.
    #[serde(default)]
    pub h2c: bool,
    pub keys_file: PathBuf,
    pub term_sets_dir: Option<PathBuf>,
    pub database: Database,
    pub upstream: Upstream,
    pub admin: Admin,
    pub sellers: Sellers,
    pub redis: Option<Redis>,
    #[serde(default)]
    pub telemetry: Telemetry,
    #[serde(default)]
    pub proxy: Proxy,
    #[serde(default)]
    pub operators: Operators,
    #[serde(default)]
    pub rate_limit: RateLimit,
    #[serde(default)]
    pub connections: Connections,
    #[serde(default)]
    pub discovery: Discovery,
    #[serde(default)]
    pub market: Market,
    #[serde(default)]
    pub offer_budget: OfferBudget,
    #[serde(default)]
    pub offer_expiry: OfferExpiry,
    #[serde(default)]
    pub floor_guard: FloorGuard,
    #[serde(default)]
    pub asks: Asks,
    #[serde(default)]
    pub arbiters: Arbiters,
}

/// A link that may be allowed to go unencrypted.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Link {
    Listen,
    Admin,
    Upstream,
    Database,
    Redis,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Redis {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// An OpenTelemetry collector's HTTP receiver.
    pub otlp_url: Option<Url>,
    /// The share of calls to trace, of those whose caller has not decided.
    pub sample_ratio: f64,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self { otlp_url: None, sample_ratio: 1.0 }
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sellers {
    /// The marketplace's name, as its sellers know it.
    pub marketplace_name: String,
    pub logo_file: Option<PathBuf>,
    /// Such as `#0b57d0`.
    pub color: Option<String>,
    /// A translation, or any strings to reword.
    pub strings_file: Option<PathBuf>,
    /// Origins that may show the pages in a frame.
    #[serde(default)]
    pub embed_origins: Vec<Url>,
    /// The marketplace's own page, which vouches for a seller through the admin API.
    pub sign_in_url: Option<Url>,
    /// Used in place of `sign_in_url`.
    pub oidc: Option<Oidc>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: String,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Operators {
    pub registered_only: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimit {
    /// Calls a second. 0 is no limit.
    pub per_operator: u32,
    pub per_address: u32,
}

impl Default for RateLimit {
    fn default() -> Self {
        Self { per_operator: 500, per_address: 1000 }
    }
}

fn loopback() -> Vec<IpNet> {
    ["127.0.0.0/8", "::1/128"].iter().filter_map(|block| block.parse().ok()).collect()
}

fn number<const N: u32>() -> u32 {
    N
}

impl Config {
    /// The file, with the environment laid over it.
    pub fn load(path: &Path) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Source::read(path)?.with_environment(variables)?.check()
    }

    /// The public host, with its port unless that is the default.
    pub(crate) fn authority(&self) -> &str {
        self.public_url.authority()
    }

    /// The public URL with no final slash.
    pub fn origin(&self) -> String {
        self.public_url.origin().ascii_serialization()
    }

    /// The name of the transparency log, and of its keys.
    pub fn log_origin(&self) -> String {
        format!("{}{}/log", self.public_url.host_str().unwrap_or_default(), rctp_wire::API_BASE)
    }

    /// The marketplace's UCP profile, which the gateway serves.
    pub fn profile(&self) -> Result<rctp_wire::profile::ProfileUrl> {
        format!("{}/.well-known/ucp", self.origin()).parse().map_err(anyhow::Error::msg)
    }

    /// The rules, with the built-in term sets and the marketplace's own.
    pub fn rules(&self) -> Result<Rules> {
        let built_in = TERM_SETS
            .files()
            .map(|file| Ok((file.path().to_owned(), file.contents_utf8().unwrap_or("").to_owned())));
        let own = self
            .own_term_set_files()?
            .into_iter()
            .map(|path| file::read_toml(&path).map(|(text, _)| (path, text)));
        let (mut term_sets, mut market, namespace) =
            (BTreeMap::new(), self.market.clone(), Namespace::of(&self.public_url));
        let counted = Requirement::ALL
            .iter()
            .filter(|requirement| {
                self.discovery.is_ap2_advertised() || !matches!(requirement, Requirement::Ap2Mandate)
            })
            .map(|requirement| namespace.name(requirement));
        market
            .buyer_requirements
            .extend(counted.filter(|name| !self.market.buyer_requirements.contains(name)));
        for file in built_in.chain(own) {
            let (path, text) = file?;
            let set = TermSet::parse(&text, &market).with_context(|| format!("in {}", path.display()))?;
            if let Some(earlier) = term_sets.insert(set.name.clone(), set) {
                bail!(
                    "in {}: there is already a term set {}. Give this one another name",
                    path.display(),
                    earlier.name
                );
            }
        }
        Ok(Rules {
            term_sets,
            market,
            namespace,
            arbiters: self.arbiters,
            offer_budget: self.offer_budget,
            offer_expiry: self.offer_expiry,
            floor_guard: self.floor_guard,
            asks: self.asks,
            approval_url: format!("{}/rctp/approvals/", self.origin()),
        })
    }

    fn own_term_set_files(&self) -> Result<Vec<PathBuf>> {
        let Some(dir) = &self.term_sets_dir else { return Ok(Vec::new()) };
        let entries =
            fs::read_dir(dir).with_context(|| format!("cannot read term_sets_dir {}", dir.display()))?;
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")));
        paths.sort();
        Ok(paths)
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
