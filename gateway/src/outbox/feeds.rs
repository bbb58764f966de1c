//! Moving committed notices into feeds, and from there into webhook queues.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rctp_wire::decision::Refusal;
use tokio::{
    sync::{Mutex, Notify},
    time::{sleep, timeout},
};

use super::webhooks;
use crate::{Gateway, clock::real_time, store};

/// The range of the pause between two fills.
const MIN_FILL_PAUSE: Duration = Duration::from_millis(25);
const MAX_FILL_PAUSE: Duration = Duration::from_millis(200);
/// Bounds the delay of a notice whose writer sent no notification.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct FeedState {
    outbox_emptied_at: Mutex<Option<Instant>>,
    /// Whether the last fill timed out waiting for another replica's lock.
    is_fill_blocked: AtomicBool,
    /// Notified when this replica adds events to webhook queues.
    pub(super) has_queued_webhooks: Notify,
}

pub(super) async fn run_worker(gateway: Arc<Gateway>) {
    tokio::join!(run_fill_loop(&gateway), webhooks::run_dispatcher(&gateway));
}

async fn run_fill_loop(gateway: &Gateway) {
    loop {
        let started = Instant::now();
        let has_more_notices = gateway.fill_feeds().await;
        let has_more_events = gateway.enqueue_new_webhooks().await.map_err(Refusal::from);
        if has_more_notices != Ok(true) && has_more_events != Ok(true) {
            // Under load it waits longer, so that one row of a feed carries many events.
            let pause = (started.elapsed() * 20).clamp(MIN_FILL_PAUSE, MAX_FILL_PAUSE);
            let _ = timeout(POLL_INTERVAL, gateway.engine.has_effects.notified()).await;
            sleep(pause).await;
        }
    }
}

impl Gateway {
    /// Returns whether notices are left in the outbox.
    pub(super) async fn fill_feeds(&self) -> Result<bool, Refusal> {
        Ok(self.fill_feeds_unless(|| false).await?)
    }

    /// Lets a reader find the events of a request that was just answered. While feeds cannot be written,
    /// the reader gets the events that they already have.
    pub(crate) async fn fill_feeds_for_reader(&self) -> Result<(), Refusal> {
        match self.fill_feeds_unless(|| self.feeds.is_fill_blocked.load(Relaxed)).await {
            Err(error) if !error.is_outage() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Callers that wait for one fill share the next.
    async fn fill_feeds_unless(&self, should_skip: impl Fn() -> bool) -> store::Result<bool> {
        if should_skip() {
            return Ok(true);
        }
        let requested_at = Instant::now();
        let mut emptied_at = self.feeds.outbox_emptied_at.lock().await;
        if emptied_at.is_some_and(|at| at > requested_at) {
            return Ok(false);
        }
        if should_skip() {
            return Ok(true);
        }
        let started = Instant::now();
        let result =
            self.store.fill_feeds(self.clock.now(), real_time(), |profile| self.only_polls(profile)).await;
        let is_blocked = result.as_ref().is_err_and(store::Error::is_lock_timeout);
        self.feeds.is_fill_blocked.store(is_blocked, Relaxed);
        let has_more = is_blocked || result?;
        *emptied_at = (!has_more).then_some(started);
        Ok(has_more)
    }
}
