//! Putting the parts together, and running them.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use tokio::{sync::watch, task::JoinSet};
use webauthn_rs::{Webauthn, WebauthnBuilder};

use crate::{
    admin::Admin,
    api,
    clock::Clock,
    config::{Config, is_loopback},
    door::{Certificate, Door, Listener, RateLimits, Socket},
    engine::Engine,
    identity::{Outbound, Profiles, StatusLists},
    keys::Keys,
    oauth, outbox, pages, rpc,
    store::Store,
    supervisor::Supervisor,
    upkeep,
    upstream::{Observations, Upstream},
};

/// What every station shares. Nothing in it is the truth about a deal: that is in Postgres.
pub(crate) struct Gateway {
    pub(crate) config: Config,
    /// The public URL, with no final slash.
    pub(crate) origin: String,
    pub(crate) own_profile: rctp_wire::profile::ProfileUrl,
    pub(crate) keys: Arc<Keys>,
    /// Another replica has used a key that this one's file does not have.
    pub(crate) lacks_a_key: AtomicBool,
    /// The public listener's, and the admin one's.
    pub(crate) certificates: [Option<Arc<Certificate>>; 2],
    pub(crate) clock: Clock,
    pub(crate) store: Store,
    pub(crate) supervisor: Supervisor,
    pub(crate) engine: Engine,
    pub(crate) outbound: Outbound,
    pub(crate) profiles: Profiles,
    pub(crate) status_lists: StatusLists,
    pub(crate) rate_limits: RateLimits,
    pub(crate) upstream: Upstream,
    pub(crate) upstream_profiles: api::UpstreamProfiles,
    pub(crate) observations: Observations,
    pub(crate) webauthn: Webauthn,
    pub(crate) site: pages::Site,
    pub(crate) feeds: outbox::FeedState,
    pub(crate) jobs: outbox::JobState,
    pub(crate) sequencing: tokio::sync::Mutex<()>,
}

pub(crate) type Routes = Router<Arc<Gateway>>;

#[derive(Clone, Copy)]
pub(crate) struct Sockets {
    pub(crate) public: Socket,
    pub(crate) admin: Socket,
}

/// Routes that only the sandbox has.
#[derive(Default)]
pub(crate) struct Extras {
    pub(crate) public: Routes,
    pub(crate) admin: Routes,
}

/// A running gateway.
pub(crate) struct Server {
    pub(crate) gateway: Arc<Gateway>,
    stop: watch::Sender<bool>,
    listeners: JoinSet<Result<()>>,
}

impl Server {
    pub(crate) fn start(gateway: Gateway, sockets: Sockets, extras: Option<Extras>) -> Self {
        let (gateway, is_sandbox, extras) = (Arc::new(gateway), extras.is_some(), extras.unwrap_or_default());
        let router = api::routes()
            .merge(rpc::routes())
            .merge(oauth::routes())
            .merge(pages::routes(&gateway, extras.public));
        let door = Door {
            gateway: gateway.clone(),
            router: router.with_state(gateway.clone()),
            owns_root: is_sandbox,
        };
        let (door, admin) = (
            Listener::new(door, gateway.config.h2c),
            Listener::new(Admin::new(&gateway, extras.admin), false),
        );

        let ((stop, stopping), linger) = (watch::channel(false), Duration::from_secs((!is_sandbox).into()));
        let [public_certificate, admin_certificate] = gateway.certificates.clone();
        let mut listeners = JoinSet::new();
        listeners.spawn(door.serve(sockets.public, public_certificate, stopping.clone(), linger));
        listeners.spawn(admin.serve(sockets.admin, admin_certificate, stopping, linger));
        outbox::start(&gateway);
        upkeep::start(&gateway);
        Self { gateway, stop, listeners }
    }

    /// Returns only if a listener ends before [`Self::stop`]. Its socket is then closed, so it cannot be restarted.
    pub(crate) async fn wait_for_listener_failure(&mut self) -> anyhow::Error {
        match self.listeners.join_next().await {
            Some(Err(error)) => anyhow::Error::from(error),
            Some(Ok(Err(error))) => error,
            Some(Ok(Ok(()))) | None => anyhow::anyhow!("it returned"),
        }
        .context("a listener ended")
    }

    /// Takes no new calls, and answers the ones in flight. Work in the outbox waits for the next start.
    pub(crate) async fn stop(self) {
        self.stop.send_replace(true);
        self.listeners.join_all().await;
        self.gateway.supervisor.stop_tasks().await;
        let _ = self.gateway.save_observations().await;
    }
}

impl Gateway {
    /// Reads every file that the settings name, and connects to nothing.
    pub(crate) fn new(config: Config, clock: Clock) -> Result<Self> {
        let (rules, keys) = (config.rules()?, Arc::new(Keys::load(&config.keys_file)?));
        let url = &config.public_url;
        let webauthn = WebauthnBuilder::new(url.domain().unwrap_or_default(), url)
            .and_then(|builder| builder.rp_name(&config.sellers.marketplace_name).build())
            .context("public_url cannot be used for passkeys")?;
        let [public, admin] =
            [&config.tls, &config.admin.tls].map(|tls| tls.as_ref().map(Certificate::load).transpose());
        let outbound = Outbound::new(is_loopback(url))?;
        let store = Store::new(&config.database, keys.clone())?;
        let supervisor = Supervisor::default();
        Ok(Self {
            origin: config.origin(),
            own_profile: config.profile()?,
            lacks_a_key: AtomicBool::new(false),
            certificates: [public?, admin?],
            engine: Engine::start(&config, rules, store.clone(), keys.clone(), clock.clone(), &supervisor),
            profiles: Profiles::new(outbound.clone()),
            status_lists: StatusLists::default(),
            rate_limits: RateLimits::new(config.redis.as_ref(), keys.clone())?,
            upstream: Upstream::new(&config)?,
            upstream_profiles: api::UpstreamProfiles::default(),
            observations: Observations::default(),
            site: pages::Site::load(&config.sellers)?,
            keys,
            clock,
            store,
            supervisor,
            outbound,
            webauthn,
            feeds: Default::default(),
            jobs: Default::default(),
            sequencing: Default::default(),
            config,
        })
    }

    /// Runs the future that `run` returns under the supervisor.
    pub(crate) fn spawn_worker<Worker: Future<Output = ()> + Send>(
        self: &Arc<Self>,
        name: &'static str,
        run: impl Fn(Arc<Self>) -> Worker + Send + Sync + 'static,
    ) {
        let gateway = self.clone();
        self.supervisor.spawn_task(name, move || run(gateway.clone()));
    }

    /// The profile that names the marketplace's feed, which stays the same when `public_url` changes.
    pub(crate) fn get_marketplace_feed(&self) -> rctp_wire::profile::ProfileUrl {
        self.engine.registry().get_marketplace_feed().unwrap_or(&self.own_profile).clone()
    }

    /// One that is ready for calls.
    pub(crate) async fn connect(config: Config, clock: Clock) -> Result<Self> {
        let gateway = Self::new(config, clock)?;
        gateway.store.check(&gateway.config.database).await?;
        gateway.store.add_marketplace_profile(&gateway.own_profile).await?;
        gateway.warm_up().await.map(|()| gateway)
    }
}
