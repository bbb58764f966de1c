//! Delivering feeds to webhooks. A feed has one queue for each subject, such as a deal. A queue's
//! events are sent in order, and queues are sent concurrently, within a limit for each host and traffic class.
//! A host has four classes, so that deals do not wait for other subjects, nor first attempts for retries.

mod delivery;
mod enqueue;

use std::{collections::HashMap, panic::resume_unwind, sync::Arc, time::Duration};

use rctp_wire::profile::ProfileUrl;
use tokio::{
    task::{JoinError, JoinSet},
    time::sleep,
};
use url::Url;

use crate::{
    Gateway,
    identity::operator_domain,
    store::{self, ClaimLimits, EventRange, QueueUpdate, TrafficClass},
};

/// The `host` of the marketplace's queues. No URL has it.
const MARKETPLACE_HOST: &str = "(marketplace)";
const MAX_DELIVERIES_PER_CLASS: usize = 16;
const MAX_CLAIM_SIZE: usize = 256;
/// Longer than a profile fetch and a delivery together.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// Bounds the delay of a retry, and of a queue that another replica filled.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Dispatcher {
    deliveries: JoinSet<(TrafficClass, QueueUpdate)>,
    delivery_counts: HashMap<TrafficClass, usize>,
    /// The results of completed deliveries. They stay here until the database has them.
    unsaved_updates: Vec<QueueUpdate>,
}

pub(super) async fn run_dispatcher(gateway: &Arc<Gateway>) {
    let mut dispatcher = Dispatcher::default();
    loop {
        match dispatcher.start_deliveries(gateway).await {
            Ok(MAX_CLAIM_SIZE) => {}
            Ok(_) => tokio::select! {
                Some(result) = dispatcher.deliveries.join_next() => dispatcher.collect_result(result),
                () = gateway.feeds.has_queued_webhooks.notified() => {}
                () = sleep(POLL_INTERVAL) => {}
            },
            Err(error) => {
                tracing::error!(%error, "cannot dispatch webhooks");
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}

impl Dispatcher {
    /// Saves completed deliveries, and starts those that are due. Returns how many it started.
    async fn start_deliveries(&mut self, gateway: &Arc<Gateway>) -> store::Result<usize> {
        while let Some(result) = self.deliveries.try_join_next() {
            self.collect_result(result);
        }
        gateway.store.update_webhook_queues(&self.unsaved_updates).await?;
        self.unsaved_updates.clear();

        let limits = ClaimLimits {
            total: MAX_CLAIM_SIZE,
            per_class: get_agent_class_limit(self.deliveries.len()),
            reserved_host: MARKETPLACE_HOST,
            per_reserved_class: MAX_DELIVERIES_PER_CLASS,
            in_flight: &self.delivery_counts,
        };
        let queues = gateway.store.claim_webhook_queues(limits, LEASE_DURATION).await?;
        let ranges: Vec<_> = queues
            .iter()
            .map(|queue| EventRange { feed: queue.feed, after: queue.number - 1, limit: 1 })
            .collect();
        for (queue, mut page) in queues.into_iter().zip(gateway.store.load_events(&ranges).await?) {
            let event = page.events.pop().filter(|event| event.number == queue.number);
            let class = TrafficClass { host: queue.host.clone(), index: queue.class };
            *self.delivery_counts.entry(class.clone()).or_default() += 1;
            let gateway = gateway.clone();
            self.deliveries.spawn(async move { (class, gateway.deliver_event(queue, event).await) });
        }
        Ok(ranges.len())
    }

    fn collect_result(&mut self, result: Result<(TrafficClass, QueueUpdate), JoinError>) {
        let (class, update) = match result.map_err(JoinError::try_into_panic) {
            Ok(output) => output,
            Err(Ok(panic)) => resume_unwind(panic),
            // Only the runtime's shutdown cancels a delivery.
            Err(Err(_)) => return,
        };
        self.unsaved_updates.push(update);
        if let Some(count @ 2..) = self.delivery_counts.remove(&class) {
            self.delivery_counts.insert(class, count - 1);
        }
    }
}

/// The limit falls as `delivery_count` grows, so that a few hung hosts cannot use all of the capacity.
/// With `MAX_CLAIM_SIZE`, it keeps deliveries to agents under 1,024.
fn get_agent_class_limit(delivery_count: usize) -> usize {
    match delivery_count {
        ..256 => MAX_DELIVERIES_PER_CLASS,
        256..768 => 1,
        _ => 0,
    }
}

impl Gateway {
    /// Whether it is known, without a fetch, to have no webhook.
    pub(super) fn only_polls(&self, profile: &ProfileUrl) -> bool {
        match *profile == self.get_marketplace_feed() {
            true => self.config.admin.webhook_url.is_none(),
            false => self.profiles.known(profile).is_some_and(|known| known.profile.webhook_url.is_none()),
        }
    }

    /// The host whose limits apply to a delivery for `profile` that requests `url`.
    fn get_webhook_host(&self, profile: &ProfileUrl, url: Option<&Url>) -> String {
        match *profile == self.get_marketplace_feed() {
            true => MARKETPLACE_HOST.to_owned(),
            false => url.map(operator_domain).unwrap_or_default(),
        }
    }
}
