//! Keeping this replica's own state fresh: its keys, certificates, registry and view of its neighbours.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Result, anyhow};
use tokio::time::sleep;

use crate::{Gateway, clock::real_time, store::LACKS_A_KEY, telemetry::metrics::METRICS};

/// Bounds how far the guard index lags behind other replicas' writes.
const GUARD_REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Each has a task of its own, so that one which hangs delays no other.
pub(crate) fn start(gateway: &Arc<Gateway>) {
    let second = Duration::from_secs(1);
    spawn_periodic_task(gateway, "files", second, async |gateway| gateway.reload_files());
    spawn_periodic_task(gateway, "registry", second, async |gateway| {
        METRICS.note("database", &gateway.compare_notes().await)
    });
    spawn_periodic_task(gateway, "durability", 5 * second, async |gateway| gateway.report_durability().await);
    spawn_periodic_task(gateway, "redis", second, async |gateway| drop(gateway.rate_limits.probe().await));
    spawn_periodic_task(gateway, "upstream", 2 * second, async |gateway| {
        drop(gateway.upstream.refresh().await)
    });
    spawn_periodic_task(gateway, "rate_limits", 5 * second, async |gateway| {
        gateway.rate_limits.forget_idle_callers()
    });
    spawn_periodic_task(gateway, "advertised_paths", second, async |gateway| {
        gateway.refresh_advertised_paths().await
    });
    spawn_periodic_task(gateway, "guard_index", GUARD_REFRESH_INTERVAL, async |gateway| {
        gateway.refresh_guard_index().await
    });
}

fn spawn_periodic_task<Work: Future<Output = ()> + Send>(
    gateway: &Arc<Gateway>,
    name: &'static str,
    interval: Duration,
    work: impl Fn(Arc<Gateway>) -> Work + Copy + Send + Sync + 'static,
) {
    gateway.spawn_worker(name, move |gateway| async move {
        loop {
            sleep(interval).await;
            work(gateway.clone()).await;
        }
    });
}

impl Gateway {
    /// What must have been done once before the first call.
    pub(crate) async fn warm_up(&self) -> Result<()> {
        self.reload_files();
        let (notes, ..) = tokio::join!(
            self.compare_notes(),
            self.upstream.refresh(),
            self.rate_limits.probe(),
            self.refresh_guard_index(),
            self.report_durability()
        );
        METRICS.note("database", &notes);
        notes
    }

    /// Postgres's settings can change after the check at startup.
    async fn report_durability(&self) {
        METRICS.note("durability", &self.store.check_durability().await);
    }

    async fn refresh_guard_index(&self) {
        METRICS.note("guard_index", &self.engine.guard_index.sync_from_database(&self.store).await);
    }

    fn reload_files(&self) {
        let is_behind = self.lacks_a_key.load(Relaxed);
        let keys = self
            .keys
            .reload(real_time())
            .and_then(|()| if is_behind { Err(anyhow!(LACKS_A_KEY)) } else { Ok(()) });
        METRICS.note("keys", &keys);
        if self.certificates.iter().any(Option::is_some) {
            let reloaded: Vec<_> =
                self.certificates.iter().flatten().map(|certificate| certificate.reload()).collect();
            METRICS.note("certificate", &reloaded.into_iter().collect::<Result<()>>());
        }
    }

    async fn compare_notes(&self) -> Result<()> {
        let in_use = self.keys.ring().in_use;
        self.lacks_a_key.store(!self.store.check_keys(&in_use).await?, Relaxed);
        self.engine.reload_registry().await?;
        Ok(self.save_observations().await?)
    }
}
