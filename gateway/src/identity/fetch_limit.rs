//! Concurrency limits for fetching profiles and status lists, so that a slow host delays only the
//! callers that depend on it.

use std::{sync::LazyLock, time::Duration};

use rctp_policy::party::Registry;
use rctp_wire::{
    decision::{Reason, Refusal},
    profile::ProfileUrl,
};
use url::Url;

use super::profiles::operator_domain;
use crate::door::{KeyedLimit, KeyedPermit};

const MAX_FETCHES_PER_DOMAIN: u32 = 8;
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Each pool has its own total, and its own limit for each registrable domain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FetchPool {
    /// Profiles in the registry. No caller can add a URL to this pool.
    RegisteredParties,
    /// Other URLs under a registered operator's domain, which any caller can name.
    RegisteredDomains,
    Unregistered,
    /// URLs that a registered issuer has signed.
    StatusLists,
}

impl FetchPool {
    pub(super) fn select_for_profile(profile: &ProfileUrl, url: &Url, registry: &Registry) -> Self {
        let is_registered =
            |domain| registry.operator(profile, domain).is_ok_and(|found| found.is_registered);
        let domain = operator_domain(url);
        // No operator has an empty name, so only the profile's own entry can match it.
        if is_registered("") {
            Self::RegisteredParties
        } else if is_registered(&domain) {
            Self::RegisteredDomains
        } else {
            Self::Unregistered
        }
    }

    pub(super) async fn acquire_permit(self, url: &Url) -> Result<KeyedPermit<String>, Refusal> {
        type Limit = LazyLock<KeyedLimit<String>>;
        static PARTIES: Limit = LazyLock::new(|| KeyedLimit::new(128, MAX_FETCHES_PER_DOMAIN));
        static DOMAINS: Limit = LazyLock::new(|| KeyedLimit::new(128, MAX_FETCHES_PER_DOMAIN));
        static UNREGISTERED: Limit = LazyLock::new(|| KeyedLimit::new(256, MAX_FETCHES_PER_DOMAIN));
        static STATUS_LISTS: Limit = LazyLock::new(|| KeyedLimit::new(64, MAX_FETCHES_PER_DOMAIN));
        let limit = match self {
            Self::RegisteredParties => &PARTIES,
            Self::RegisteredDomains => &DOMAINS,
            Self::Unregistered => &UNREGISTERED,
            Self::StatusLists => &STATUS_LISTS,
        };
        let domain = operator_domain(url);
        limit.acquire(Some(domain.clone()), 1, MAX_WAIT).await.ok_or_else(|| {
            let content = format!(
                "Too many fetches are in progress to start one from {domain}. Send the request again."
            );
            Reason::Unavailable.because(content).retry_after(1)
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use rctp_policy::party::{Party, Role};

    use super::*;

    #[tokio::test]
    async fn subdomains_share_one_limit_which_does_not_apply_to_a_registered_profile() {
        let holder: ProfileUrl = "https://pay.shop.example/holder".parse().unwrap();
        let party =
            Party { operator: Some("shop.example".into()), ..Party::new(holder.clone(), [Role::Holder]) };
        let registry = Registry::new(vec![party], false);
        let try_acquire = |url: &str| {
            let parsed = url.parse().unwrap();
            let pool = FetchPool::select_for_profile(&url.parse().unwrap(), &parsed, &registry);
            pool.acquire_permit(&parsed).now_or_never().map(|permit| (pool, permit.unwrap()))
        };
        let permits: Vec<_> = (0..20)
            .filter_map(|index| try_acquire(&format!("https://a{index}.shop.example:9{index}/")))
            .collect();
        assert_eq!(Vec::from_iter(permits.iter().map(|(pool, _)| *pool)), [FetchPool::RegisteredDomains; 8]);
        assert_eq!(try_acquire(holder.as_str()).unwrap().0, FetchPool::RegisteredParties);
        assert_eq!(try_acquire("https://other.example/").unwrap().0, FetchPool::Unregistered);
    }
}
