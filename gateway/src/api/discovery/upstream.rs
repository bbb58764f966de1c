//! Fetching and caching the upstream's UCP profiles: the current one, and one for each older version
//! in its `supported_versions`.

use std::sync::Arc;

use http::StatusCode;
use moka::{future::Cache, ops::compute::Op};
use rctp_wire::{
    decision::{Reason, Refusal},
    discovery::{PROFILE_PATH, ProfileDocument},
    release::UcpRelease,
    time::Timestamp,
};
use serde_json::Value;
use url::{Position, Url};

use crate::Gateway;

/// How long a profile is used before it is fetched again. A failed refresh is retried after the same interval.
const REFRESH_SECONDS: i64 = 60;
/// How long a failure is cached when there is no valid copy to use instead.
const RETRY_SECONDS: i64 = 1;
/// How long the last valid copy is used while refreshes fail. This bounds how long a removed key stays published.
const MAX_STALE_SECONDS: i64 = 24 * 3600;
const MAX_CACHED_PROFILES: u64 = 32;

/// `Ok(None)` means that the upstream responded that it has no such profile.
type FetchResult = Result<Option<Arc<ProfileDocument>>, Refusal>;

#[derive(Clone)]
struct CacheEntry {
    result: FetchResult,
    fetched_at: Timestamp,
    refresh_at: Timestamp,
}

impl CacheEntry {
    /// The entry that follows `previous` after a fetch at `now`. Only a valid profile replaces a valid profile.
    fn after_fetch(previous: Option<Self>, result: FetchResult, now: Timestamp) -> Self {
        let last_valid = previous.filter(|entry| {
            matches!(entry.result, Ok(Some(_))) && now < entry.fetched_at + MAX_STALE_SECONDS
        });
        match (&result, last_valid) {
            (Ok(None) | Err(_), Some(entry)) => Self { refresh_at: now + REFRESH_SECONDS, ..entry },
            (Ok(Some(_)), _) => Self { result, fetched_at: now, refresh_at: now + REFRESH_SECONDS },
            (_, None) => Self { result, fetched_at: now, refresh_at: now + RETRY_SECONDS },
        }
    }
}

/// The cache, keyed by the version in `supported_versions`. The current profile's key is the empty string.
pub(crate) struct UpstreamProfiles(Cache<String, CacheEntry>);

impl Default for UpstreamProfiles {
    fn default() -> Self {
        Self(Cache::new(MAX_CACHED_PROFILES))
    }
}

impl Gateway {
    /// The UCP release that the upstream's profile declares. The error names the cause if there is
    /// no valid profile, or if its version is not a known release.
    pub(crate) async fn fetch_upstream_release(&self) -> Result<UcpRelease, Refusal> {
        let profile = self.fetch_upstream_profile().await?.ok_or_else(build_missing_profile_error)?;
        profile.version().parse().map_err(|_| {
            let known: Vec<_> = UcpRelease::ALL.iter().map(|release| release.as_str()).collect();
            Reason::UpstreamMismatch.because(format!(
                "The marketplace's ucp.version is {:?}. Expected one of {}.",
                profile.version(),
                known.join(", ")
            ))
        })
    }

    /// The upstream's current profile, or its last valid copy.
    pub(crate) async fn fetch_upstream_profile(&self) -> FetchResult {
        self.fetch_cached_profile(None, PROFILE_PATH).await
    }

    /// The upstream's profile for `version`: the current one, or one that `supported_versions` links
    /// to. A link is requested from the upstream whatever host it names, as endpoints are.
    pub(crate) async fn fetch_upstream_profile_for(&self, version: &str) -> FetchResult {
        let Some(current) = self.fetch_upstream_profile().await? else { return Ok(None) };
        if current.version() == version {
            return Ok(Some(current));
        }
        let Some((_, link)) = current.list_supported_versions().find(|(listed, _)| *listed == version) else {
            return Ok(None);
        };
        let url = self.config.public_url.join(link).map_err(|error| {
            build_invalid_profile_error(format_args!("the link for version {version} is not a URL: {error}"))
        })?;
        self.fetch_cached_profile(Some(version), get_request_target(&url)).await
    }

    async fn fetch_cached_profile(&self, version: Option<&str>, target: &str) -> FetchResult {
        let (cache, key) = (&self.upstream_profiles.0, version.unwrap_or_default());
        let is_fresh = |entry: &CacheEntry| self.clock.now() < entry.refresh_at;
        if let Some(entry) = cache.get(key).await.filter(is_fresh) {
            return entry.result;
        }
        // Calls for one key run one at a time, so concurrent callers share a single fetch.
        let refresh = cache.entry_by_ref(key).and_compute_with(async |previous| {
            let previous = previous.map(moka::Entry::into_value);
            if previous.as_ref().is_some_and(is_fresh) {
                return Op::Nop;
            }
            let result = self.request_profile(version, target).await;
            if let Some(refusal) = result.as_ref().err() {
                tracing::warn!(path = target, cause = %refusal.content, "cannot refresh the upstream's profile");
            }
            Op::Put(CacheEntry::after_fetch(previous, result, self.clock.now()))
        });
        Box::pin(refresh).await.into_entry().map_or(Ok(None), |entry| entry.into_value().result)
    }

    async fn request_profile(&self, expected_version: Option<&str>, target: &str) -> FetchResult {
        let response = self.get_from_upstream(target).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND | StatusCode::GONE => return Ok(None),
            status => {
                return Err(build_invalid_profile_error(format_args!("its status is {status}, not 200")));
            }
        }
        let document: Value = serde_json::from_slice(response.body())
            .map_err(|_| build_invalid_profile_error("its body is not JSON"))?;
        if document.get("ucp").is_none() {
            return Ok(None);
        }
        let profile = ProfileDocument::parse(document).map_err(build_invalid_profile_error)?;
        match expected_version.filter(|expected| *expected != profile.version()) {
            Some(expected) => Err(build_invalid_profile_error(format_args!(
                "`ucp.version` is {:?}, not {expected:?} as in `supported_versions`",
                profile.version()
            ))),
            None => Ok(Some(Arc::new(profile))),
        }
    }
}

fn get_request_target(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

pub(super) fn build_missing_profile_error() -> Refusal {
    build_invalid_profile_error("its status is 404 or 410, or its body has no `ucp` member")
}

fn build_invalid_profile_error(cause: impl std::fmt::Display) -> Refusal {
    Reason::UpstreamUnavailable.because(format!("The marketplace's UCP profile is not usable: {cause}."))
}
