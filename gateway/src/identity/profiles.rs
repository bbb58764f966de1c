//! Fetching agents' profiles under UCP's rules. Memory and connections stay bounded, however many
//! profiles strangers name.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use http::{Method, header};
use moka::future::Cache;
use rctp_policy::party::Registry;
use rctp_wire::{
    decision::{Reason, Refusal},
    profile::{MAX_PROFILE_BYTES, Profile, ProfileUrl},
};
use url::{Host, Url};

use super::{
    Outbound,
    fetch_cache::{Document, Fetch, FetchCache},
    fetch_limit::FetchPool,
};
use crate::config::is_loopback;

/// UCP's least time to keep a profile, and the longest that a removed key may go on working.
const KEPT_SECONDS: (u64, u64) = (60, 900);
const CACHE_BYTES: u64 = 48 * 1024 * 1024;

#[derive(Clone)]
pub(crate) struct Fetched {
    pub(crate) profile: Arc<Profile>,
    /// The operator's name, unless the registry gives another.
    pub(crate) domain: Arc<str>,
}

#[derive(Clone)]
pub(crate) struct Profiles {
    outbound: Outbound,
    cache: FetchCache<ProfileUrl, Fetched>,
    /// Origins that were fetched again early in the last minute.
    refreshed: Cache<String, ()>,
}

impl Profiles {
    pub(crate) fn new(outbound: Outbound) -> Self {
        Self {
            outbound,
            cache: FetchCache::new(16_000, CACHE_BYTES),
            refreshed: Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(60)).build(),
        }
    }

    pub(crate) fn known(&self, url: &ProfileUrl) -> Option<Fetched> {
        self.cache.get_cached(url)
    }

    /// `registry` selects the pool that a fetch uses.
    pub(crate) async fn get_or_fetch(
        &self,
        url: &ProfileUrl,
        registry: &Arc<Registry>,
    ) -> Result<Fetched, Refusal> {
        self.cache.get_or_fetch(url, || self.create_fetch(url, registry)).await
    }

    /// Checks something against a profile. A failure that says the key is unknown gets one more try
    /// against a fresh copy, at most once a minute for an origin, since the key may be new.
    pub(crate) async fn check<T>(
        &self,
        url: &ProfileUrl,
        registry: &Arc<Registry>,
        check: impl Fn(&Profile) -> Result<T, (Refusal, bool)>,
    ) -> Result<(Fetched, T), Refusal> {
        let mut fetched = self.get_or_fetch(url, registry).await?;
        let mut checked = check(&fetched.profile);
        if matches!(checked, Err((_, true))) {
            let origin =
                Url::parse(url.as_str()).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
            // A failure keeps the old copy, so that a stranger's bad call cannot lock an agent out.
            let refresh =
                async { drop(self.cache.fetch_and_store(url, self.create_fetch(url, registry)).await) };
            Box::pin(self.refreshed.get_with(origin, refresh)).await;
            fetched = self.get_or_fetch(url, registry).await?;
            checked = check(&fetched.profile);
        }
        checked.map(|value| (fetched, value)).map_err(|(refusal, _)| refusal)
    }

    fn create_fetch(&self, url: &ProfileUrl, registry: &Arc<Registry>) -> Fetch<Fetched> {
        Self::download_profile(self.outbound.clone(), url.clone(), registry.clone()).boxed()
    }

    async fn download_profile(
        outbound: Outbound,
        profile_url: ProfileUrl,
        registry: Arc<Registry>,
    ) -> Result<Document<Fetched>, Refusal> {
        let bad_url =
            |problem| Reason::InvalidProfileUrl.because(format!("Mend the profile's URL: {problem}."));
        let unreachable = |problem: &str| {
            Reason::ProfileUnreachable.because(format!("The profile cannot be fetched: {problem}."))
        };
        let failed = |error: reqwest::Error| {
            unreachable(if error.is_timeout() { "it took over 5 seconds" } else { "the connection failed" })
        };

        let url = Url::parse(profile_url.as_str()).map_err(|_| bad_url("it must be absolute"))?;
        let request = outbound.request(Method::GET, url.clone()).map_err(bad_url)?;
        let _permit =
            FetchPool::select_for_profile(&profile_url, &url, &registry).acquire_permit(&url).await?;
        let requested_at = Instant::now();
        let mut response = request.header(header::ACCEPT, "application/json").send().await.map_err(failed)?;
        match response.status() {
            status if status.is_redirection() => {
                return Err(unreachable("it redirects, and redirects are not followed"));
            }
            status if !status.is_success() => {
                return Err(unreachable(&format!("its host answered {status}")));
            }
            _ => {}
        }
        let max_age = compute_max_age(response.headers());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_PROFILE_BYTES {
                return Err(Reason::ProfileMalformed.because("The profile is over the limit of 256 KiB."));
            }
        }
        let fetched =
            Fetched { profile: Arc::new(Profile::parse(&body)?), domain: operator_domain(&url).into() };
        let byte_count = body.len() + 1024 * (1 + fetched.profile.keys.iter().count());
        Ok(Document { value: fetched, requested_at, max_age, byte_count })
    }
}

/// `max-age` less the time that the response has spent in other caches, within [`KEPT_SECONDS`].
fn compute_max_age(headers: &http::HeaderMap) -> Duration {
    let age = headers.get(header::AGE).and_then(|age| age.to_str().ok()?.parse().ok()).unwrap_or(0);
    let remaining = max_age(headers).unwrap_or(0).saturating_sub(age);
    Duration::from_secs(remaining.clamp(KEPT_SECONDS.0, KEPT_SECONDS.1))
}

fn max_age(headers: &http::HeaderMap) -> Option<u64> {
    let directives = headers.get(header::CACHE_CONTROL)?.to_str().ok()?.split(',');
    directives.filter_map(|directive| directive.trim().strip_prefix("max-age=")).next()?.parse().ok()
}

/// The registrable domain, so that subdomains share one operator's limits.
pub(crate) fn operator_domain(url: &Url) -> String {
    match url.host() {
        _ if is_loopback(url) => url.origin().ascii_serialization(),
        Some(Host::Domain(name)) => {
            let name = name.trim_end_matches('.');
            psl::domain_str(name).unwrap_or(name).to_owned()
        }
        _ => url.host_str().unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_age_in_other_caches_counts_towards_max_age() {
        for (max_age, age, expected) in [(300, 0, 300), (300, 200, 100), (300, 400, 60), (9000, 10, 900)] {
            let headers = http::HeaderMap::from_iter([
                (header::CACHE_CONTROL, format!("public, max-age={max_age}").parse().unwrap()),
                (header::AGE, http::HeaderValue::from(age)),
            ]);
            assert_eq!(compute_max_age(&headers).as_secs(), expected);
        }
    }

    #[test]
    fn subdomains_ports_and_final_dots_are_one_operator() {
        let domain = |url| operator_domain(&Url::parse(url).unwrap());
        assert_eq!(domain("https://a.b.shop.co.uk:8443/p"), "shop.co.uk");
        assert_eq!(domain("https://X.Shop.co.uk./p"), "shop.co.uk");
        assert_eq!(domain("https://one.github.io/p"), "one.github.io");
        assert_eq!(domain("http://127.0.0.1:81/p"), "http://127.0.0.1:81");
    }
}
