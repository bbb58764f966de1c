//! Rate limits. Each replica holds a caller to the whole limit by itself, and then asks Redis whether
//! the replicas together are within it. So a flood never reaches Redis, and losing Redis loses no call.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use governor::{DefaultKeyedRateLimiter, Quota};
use http::{Method, request::Parts};
use ipnet::IpNet;
use rctp_policy::party::{Operator, Role};
use rctp_wire::{
    decision::{Reason, Refusal},
    profile::ProfileUrl,
};
use redis::{
    Client, Script, TlsCertificates,
    aio::{ConnectionManager, ConnectionManagerConfig},
};
use tokio::time::timeout;

use super::{
    address::get_block,
    holder_priority::{HolderPriority, Source},
};
use crate::{Gateway, config, keys::Keys, telemetry::metrics::METRICS};

/// A caller has a second's worth of time to spend, in microseconds, and each call costs its share.
const SECOND: NonZeroU32 = NonZeroU32::new(1_000_000).unwrap();
/// The longest that Redis may hold up a call.
const PATIENCE: Duration = Duration::from_millis(250);

/// The same algorithm as `governor`'s, on Redis's own clock.
static SPEND: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
         local now = time[1] * 1e6 + time[2]
         local spent_until = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + ARGV[1]
         if spent_until - now > 1e6 then return 0 end
         redis.call('SET', KEYS[1], string.format('%.0f', spent_until), 'PX', 1000)
         return 1",
    )
});

#[derive(Clone, PartialEq, Eq, Hash)]
enum Caller {
    Address(IpNet),
    Operator(String),
}

pub(crate) struct RateLimits {
    local: DefaultKeyedRateLimiter<Caller>,
    redis: Option<ConnectionManager>,
    is_redis_up: AtomicBool,
    keys: Arc<Keys>,
    holder_priority: Arc<HolderPriority>,
}

impl RateLimits {
    pub(crate) fn new(redis: Option<&config::Redis>, keys: Arc<Keys>) -> Result<Self> {
        let redis = redis.map(connect).transpose().context("redis.url cannot be used")?;
        let local = DefaultKeyedRateLimiter::keyed(Quota::per_second(SECOND));
        Ok(Self { local, redis, is_redis_up: AtomicBool::new(false), keys, holder_priority: Arc::default() })
    }

    async fn spend(&self, caller: Caller, per_second: u32) -> bool {
        let Some(rate) = NonZeroU32::new(per_second) else { return true };
        let cost = NonZeroU32::new(SECOND.get() / rate).unwrap_or(NonZeroU32::MIN);
        if !matches!(self.local.check_key_n(&caller, cost), Ok(Ok(()))) {
            return false;
        }
        let Some(redis) = self.redis.as_ref().filter(|_| self.is_redis_up.load(Relaxed)) else { return true };
        // Keyed, since an address is personal data.
        let name = match caller {
            Caller::Address(block) => self.keys.hash("address", &[block.to_string().as_bytes()]),
            Caller::Operator(name) => self.keys.hash("operator", &[name.as_bytes()]),
        };
        Box::pin(self.spend_shared(redis.clone(), format!("rctp:limit:{name}"), cost.get()))
            .await
            .unwrap_or(true)
    }

    /// After a failure, calls leave Redis alone until [`Self::probe`] finds it working.
    async fn spend_shared(&self, mut redis: ConnectionManager, key: String, cost: u32) -> Result<bool> {
        let spent =
            async { Ok(timeout(PATIENCE, SPEND.key(key).arg(cost).invoke_async(&mut redis)).await??) }.await;
        if self.is_redis_up.swap(spent.is_ok(), Relaxed) != spent.is_ok() || spent.is_err() {
            METRICS.note("redis", &spent);
        }
        spent
    }

    /// Whether Redis takes a write, if there is a Redis.
    pub(crate) async fn probe(&self) -> Option<Result<()>> {
        Some(self.spend_shared(self.redis.clone()?, "rctp:probe".into(), 0).await.map(drop))
    }

    pub(crate) fn forget_idle_callers(&self) {
        self.local.retain_recent();
        self.local.shrink_to_fit();
    }
}

fn connect(settings: &config::Redis) -> Result<ConnectionManager> {
    let client = match &settings.ca_file {
        Some(path) => {
            super::chain(path)?;
            let root_cert = Some(config::read_text(path)?.into_bytes());
            Client::build_with_tls(settings.url.as_str(), TlsCertificates { client_tls: None, root_cert })?
        }
        None => Client::open(settings.url.as_str())?,
    };
    Ok(ConnectionManager::new_lazy_with_config(
        client,
        ConnectionManagerConfig::new().set_number_of_retries(0),
    )?)
}

impl Gateway {
    /// Runs before anything is verified. If `head` claims to be a holder's event and its source has
    /// priority, this adds a [`super::HolderClaim`] to it and applies no rate limit.
    pub(super) async fn limit_address(
        &self,
        head: &mut Parts,
        peer: Option<SocketAddr>,
        client: Option<IpAddr>,
    ) -> Result<(), Refusal> {
        let Some((peer, address)) = peer.zip(client.map(get_block)) else { return Ok(()) };
        if self.is_holders_event(head)
            && let Some(claim) = self.rate_limits.holder_priority.admit_claim(Source { peer, address })
        {
            head.extensions.insert(claim);
            return Ok(());
        }
        let content = "Too many calls come from this address. Slow down.";
        self.limit(Caller::Address(address), self.config.rate_limit.per_address, content).await
    }

    /// Only after the signature, or anyone could use up an operator's calls.
    pub(crate) async fn limit_operator(&self, head: &Parts, operator: Operator<'_>) -> Result<(), Refusal> {
        if self.is_holders_event(head) {
            return Ok(());
        }
        let rate = operator.rate_limit.unwrap_or(self.config.rate_limit.per_operator);
        self.limit(
            Caller::Operator(operator.name.to_owned()),
            rate,
            "This operator is calling too fast. Slow down.",
        )
        .await
    }

    async fn limit(&self, caller: Caller, rate: u32, content: &'static str) -> Result<(), Refusal> {
        if self.rate_limits.spend(caller, rate).await {
            return Ok(());
        }
        Err(Reason::RateLimited.because(content).retry_after(1))
    }

    /// Whether `head` posts a deal's event and names a registered holder. It does not check the signature.
    fn is_holders_event(&self, head: &Parts) -> bool {
        let is_holder = |profile| self.engine.registry().has_role(&profile, Role::Holder, None);
        head.method == Method::POST
            && head.uri.path().strip_prefix("/rctp/v1/deals/").is_some_and(|rest| rest.ends_with("/events"))
            && ProfileUrl::from_headers(&head.headers).is_ok_and(is_holder)
    }
}
