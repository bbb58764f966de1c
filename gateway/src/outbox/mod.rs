//! Work that follows a commit. All of it waits in Postgres, so any replica can do it, and a normal
//! start is all the recovery that a crash needs.

mod deadlines;
mod feeds;
mod jobs;
mod webhooks;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rctp_wire::decision::Refusal;
use tokio::time::sleep;

pub(crate) use self::{feeds::FeedState, jobs::JobState};
use crate::{Gateway, engine::LockPolicy, store::unavailable, telemetry::metrics::METRICS};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn start(gateway: &Arc<Gateway>) {
    gateway.spawn_worker("deadlines", |gateway| {
        every(SECOND, gateway, async |gateway| gateway.apply_deadlines(LockPolicy::Skip).await)
    });
    gateway.spawn_worker("deadline_failures", |gateway| {
        every(60 * SECOND, gateway, async |gateway| {
            Ok(gateway.store.delete_resolved_deadline_failures().await.map(|()| false)?)
        })
    });
    gateway.spawn_worker("jobs", jobs::run_worker);
    gateway.spawn_worker("retention", |gateway| {
        every(60 * SECOND, gateway, async |gateway| {
            Ok(gateway.store.tidy(gateway.clock.now(), gateway.clock.get_expiry_time()).await?)
        })
    });
    gateway
        .spawn_worker("log", |gateway| every(SECOND / 5, gateway, async |gateway| gateway.sequence().await));
    gateway.spawn_worker("count", keep_count);
    gateway.spawn_worker("feeds", feeds::run_worker);
}

/// Runs `work` again at once while it says that there is more. It has logged its own failure.
async fn every<Work: Future<Output = Result<bool, Refusal>>>(
    pause: Duration,
    gateway: Arc<Gateway>,
    work: impl Fn(Arc<Gateway>) -> Work,
) {
    loop {
        if work(gateway.clone()).await != Ok(true) {
            sleep(pause).await;
        }
    }
}

/// A count reads every party, so it gets at most a twentieth of the time.
async fn keep_count(gateway: Arc<Gateway>) {
    loop {
        let started = Instant::now();
        METRICS.note("count", &gateway.store.recount(&gateway.origin, gateway.clock.now()).await);
        sleep((started.elapsed() * 20).max(SECOND)).await;
    }
}

impl Gateway {
    /// Returns once nothing is due, and no job is half done.
    pub(crate) async fn catch_up(&self) -> Result<(), Refusal> {
        while self.apply_deadlines(LockPolicy::Wait).await? || self.drain_jobs().await? {}
        while self.fill_feeds().await? || self.sequence().await? {}
        while self.store.tidy(self.clock.now(), self.clock.get_expiry_time()).await? {}
        self.store.delete_resolved_deadline_failures().await?;
        Ok(self.store.recount(&self.origin, self.clock.now()).await?)
    }

    /// Says whether more is left.
    async fn sequence(&self) -> Result<bool, Refusal> {
        let _turn = self.sequencing.lock().await;
        let has_more = self.store.sequence(&self.config.log_origin(), self.clock.now()).await;
        METRICS.note("log", &has_more);
        has_more.map_err(|_| unavailable())
    }
}
