//! Reading a marketplace's profile, in any UCP release.

use rctp_wire::{
    discovery::{PROFILE_PATH, ProfileDocument, RCTP_SERVICE, SHOPPING_SERVICE},
    key::KeySet,
    release::UcpRelease,
};

use crate::{Agent, Error};

/// What an agent needs from a marketplace's profile.
#[derive(Clone, Debug)]
pub struct Marketplace {
    /// The UCP release of its checkouts. Pass it to [`Agent::with_release`].
    pub release: UcpRelease,
    /// The URL that creates checkouts. It is `None` if the shop has no REST endpoint: then use
    /// `/checkout-sessions` over [`crate::Transport::Mcp`].
    pub checkout_url: Option<String>,
    /// The keys of the gateway and of the shop behind it.
    pub keys: KeySet,
}

impl Agent {
    /// Fetches the marketplace's profile. It is an error if the profile does not offer RCTP.
    pub async fn discover_marketplace(&self) -> Result<Marketplace, Error> {
        let document = self.get(PROFILE_PATH).send().await?.ok()?.json()?;
        let profile = ProfileDocument::parse(document)
            .map_err(|error| Error::Answer(format!("in {PROFILE_PATH}, {error}")))?;
        if profile.list_endpoints(RCTP_SERVICE, "rest").next().is_none() {
            return Err(Error::Answer(format!("{PROFILE_PATH} has no {RCTP_SERVICE} service")));
        }
        let endpoint = profile.list_endpoints(SHOPPING_SERVICE, "rest").next();
        Ok(Marketplace {
            release: profile.release(),
            checkout_url: endpoint.map(|url| format!("{}/checkout-sessions", url.trim_end_matches('/'))),
            keys: KeySet::from_jwks(&profile.list_keys()),
        })
    }
}
