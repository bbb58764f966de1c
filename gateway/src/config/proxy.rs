//! The `[upstream]` and `[proxy]` tables.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Config, number};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upstream {
    pub url: Url,
    /// Where to connect, if not to the host in `url`.
    #[serde(default)]
    pub addresses: Vec<String>,
    pub health_path: Option<String>,
    /// Who vouches for the marketplace's own hosts, in place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// Sent as `RCTP-Gateway`, so that the upstream can tell that a call came through here.
    pub secret: String,
    /// The `Host` to send, where the upstream does not answer to the public one.
    pub host: Option<String>,
    pub item_lookup_url: Option<Url>,
    #[serde(default = "number::<30>")]
    pub timeout_seconds: u32,
    /// How long a `text/event-stream` response may send nothing before the gateway closes it.
    #[serde(default = "number::<3600>")]
    pub stream_idle_timeout_seconds: u32,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    pub mode: ProxyMode,
    /// Paths that are forwarded unsigned, each with everything under it.
    pub public_paths: Vec<String>,
    /// Whether browsers reach the upstream's pages unsigned. Defaults to true, unless
    /// `operators.registered_only` is set.
    pub allow_browsers: Option<bool>,
    /// The most listed items and deal sessions that a replica keeps in memory for a database outage.
    pub guard_index_capacity: u32,
}

impl Default for Proxy {
    fn default() -> Self {
        Self {
            mode: ProxyMode::default(),
            public_paths: Vec::new(),
            allow_browsers: None,
            guard_index_capacity: 7_000_000,
        }
    }
}

impl Config {
    /// With open registration anyone can sign a request to these pages, so the default exposes no
    /// new path. With `registered_only` it would.
    pub(crate) fn allows_browsers(&self) -> bool {
        self.proxy.allow_browsers.unwrap_or(!self.operators.registered_only)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProxyMode {
    #[default]
    Enforce,
    Observe,
}
