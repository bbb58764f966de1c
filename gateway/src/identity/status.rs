//! Whether an issuer has revoked a credential. Its list is fetched as a profile is, and kept for a short while.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use http::{Method, header::ACCEPT};
use rctp_policy::party::Registry;
use rctp_wire::{
    decision::{Reason, Refusal},
    jws::{Claims, JwsError, Unverified},
    profile::{Profile, ProfileUrl},
    status_list::{List, Status, Token},
};
use url::Url;

use super::{
    Outbound, Profiles,
    fetch_cache::{Document, FetchCache},
    fetch_limit::FetchPool,
};
use crate::{Gateway, clock::real_time};

const MAX_TOKEN: usize = 1 << 20;
/// The longest that a revoked credential may go on working.
const MAX_KEPT: u64 = 60;
const CACHE_BYTES: u64 = 16 << 20;

pub(crate) struct StatusLists(FetchCache<(ProfileUrl, Url), Arc<List>>);

impl Default for StatusLists {
    fn default() -> Self {
        // A small expected count keeps the cache in one shard, which a 2 MiB list then fits in.
        Self(FetchCache::new(32, CACHE_BYTES))
    }
}

/// Owns what a fetch needs, since a background refresh outlives its request.
struct StatusListFetch {
    outbound: Outbound,
    profiles: Profiles,
    registry: Arc<Registry>,
    issuer: ProfileUrl,
    url: Url,
}

impl Gateway {
    /// `Err` if that cannot be told.
    pub(crate) async fn is_unrevoked(
        &self,
        issuer: &ProfileUrl,
        status: Option<&Status>,
    ) -> Result<bool, Refusal> {
        let Some(Status { status_list: place }) = status else { return Ok(true) };
        let create_fetch = || {
            let fetch = StatusListFetch {
                outbound: self.outbound.clone(),
                profiles: self.profiles.clone(),
                registry: self.engine.registry(),
                issuer: issuer.clone(),
                url: place.uri.clone(),
            };
            fetch.fetch_document().boxed()
        };
        let list =
            self.status_lists.0.get_or_fetch(&(issuer.clone(), place.uri.clone()), create_fetch).await?;
        Ok(list.is_valid(place.idx))
    }
}

impl StatusListFetch {
    async fn fetch_document(self) -> Result<Document<Arc<List>>, Refusal> {
        let create_error = |problem| {
            Reason::ProfileUnreachable
                .because(format!("The status list at {} cannot be read: {problem}. Try again.", self.url))
        };
        let permit = FetchPool::StatusLists.acquire_permit(&self.url).await;
        let _permit = permit.map_err(|_| create_error("too many fetches are in progress"))?;
        let requested_at = Instant::now();
        let (list, seconds) = self.download_list().await.map_err(create_error)?;
        let byte_count = 8192 + list.size();
        Ok(Document {
            value: Arc::new(list),
            requested_at,
            max_age: Duration::from_secs(seconds),
            byte_count,
        })
    }

    /// The list, and the seconds for which it may be cached.
    async fn download_list(&self) -> Result<(List, u64), &'static str> {
        let url = &self.url;
        let request =
            self.outbound.request(Method::GET, url.clone())?.header(ACCEPT, "application/statuslist+jwt");
        let response = request.send().await.ok().filter(|response| response.status().is_success());
        let body = axum::body::Body::new(reqwest::Body::from(response.ok_or("its host did not serve it")?));
        let body =
            axum::body::to_bytes(body, MAX_TOKEN).await.map_err(|_| "it broke off, or is over 1 MiB")?;
        let jws = Unverified::parse_within(str::from_utf8(&body).unwrap_or_default().trim(), MAX_TOKEN);
        let jws = jws.and_then(|jws| jws.of_type(Token::TYP)).map_err(|_| "it is not a statuslist+jwt")?;
        let verify = |profile: &Profile| {
            jws.verify(&profile.keys).map(drop).map_err(|error| {
                (Reason::NotTheObserver.because(error.to_string()), matches!(error, JwsError::UnknownKey))
            })
        };
        self.profiles
            .check(&self.issuer, &self.registry, verify)
            .await
            .map_err(|_| "its issuer did not sign it")?;
        let token: Token = jws.claims().map_err(|_| "it lacks a claim")?;
        let left = token.exp.map_or(i64::MAX, |exp| exp.saturating_sub(real_time().unix()));
        if token.sub != *url || left <= 0 {
            return Err("it has expired, or its sub is not its URL");
        }
        let list = token.status_list.inflate().ok_or("it is malformed, or over 2 MiB once inflated")?;
        Ok((list, token.ttl.unwrap_or(MAX_KEPT).min(left.cast_unsigned()).clamp(1, MAX_KEPT)))
    }
}
