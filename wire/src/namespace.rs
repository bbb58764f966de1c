//! The marketplace's own reverse domain. What this gateway adds to RCTP is named under it, since
//! `dev.rctp` is not ours.

use std::fmt;

use url::Url;

/// `example.market`, for a gateway at `https://market.example`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace(String);

impl Namespace {
    pub fn of(public_url: &Url) -> Self {
        let host = public_url.host_str().unwrap_or_default().trim_end_matches('.');
        Self(host.rsplit('.').collect::<Vec<_>>().join("."))
    }

    /// An event's type, a band or a requirement: `example.market:delivery`.
    pub fn name(&self, local: impl fmt::Display) -> String {
        format!("{}:{local}", self.0)
    }

    /// The reverse of [`Self::name`].
    pub fn local<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.0)?.strip_prefix(':')
    }

    /// A capability, or a scope of one: `example.market.disputes:refund`.
    pub fn capability(&self, local: &str) -> String {
        format!("{}.{local}", self.0)
    }

    /// The reverse of [`Self::capability`].
    pub fn local_capability<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.0)?.strip_prefix('.')
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}
