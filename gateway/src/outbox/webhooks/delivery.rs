//! One attempt to deliver one event.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use rctp_wire::{header::IDEMPOTENCY_KEY, profile::ProfileUrl, time::Timestamp};
use tokio::time::{Instant, sleep_until, timeout};
use url::Url;

use super::MARKETPLACE_HOST;
use crate::{
    Gateway,
    backoff::Backoff,
    clock::real_time,
    identity::Outbound,
    store::{ClaimedQueue, FeedEvent, QueueUpdate},
    telemetry::metrics::METRICS,
};

const PROFILE_TIMEOUT: Duration = Duration::from_secs(7);
const RETRY_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_mins(10) };
/// An event is dropped from its queue this long after it joined the feed or was replayed. It stays in the feed.
const MAX_RETRY_AGE: Duration = Duration::from_hours(72);
/// A failed retry counts against its traffic class for this long, which limits the rate of requests to a failing host.
const MIN_FAILED_RETRY_DURATION: Duration = Duration::from_secs(1);

enum Attempt {
    Delivered,
    /// The profile no longer has a webhook.
    NoWebhook,
    /// Nothing was sent, because the webhook is on this other host, whose limits apply.
    HostChanged(String),
}

impl Gateway {
    /// Delivers the first event of `queue`. `event` is `None` if it has left the feed.
    pub(super) async fn deliver_event(&self, queue: ClaimedQueue, event: Option<FeedEvent>) -> QueueUpdate {
        let started = Instant::now();
        let mut update = queue.build_update();
        let event = match event {
            Some(event) if !is_expired(&event, queue.replayed_at) => event,
            event => {
                report_drop(&queue, event.as_ref());
                return QueueUpdate { removed_number: Some(queue.number), ..update };
            }
        };
        let event_id = event.id;
        let event_at = event.at;
        match self.attempt_delivery(&queue, event).await {
            Ok(Attempt::Delivered) => {
                count_result(&queue, "delivered");
                update.removed_number = Some(queue.number);
                update.failure_count = 0;
                update.last_error = None;
            }
            Ok(Attempt::NoWebhook) => update.removed_number = Some(queue.number),
            Ok(Attempt::HostChanged(host)) => update.host = host,
            Err(error) => {
                let error = format!("{error:#}");
                update.failure_count += 1;
                count_result(&queue, "failed");
                tracing::warn!(
                    to = get_recipient_kind(&queue),
                    profile = queue.profile,
                    host = queue.host,
                    %event_id,
                    %event_at,
                    failure_count = update.failure_count,
                    error,
                    "a webhook failed, and will be retried"
                );
                update.last_error = Some(error);
                update.delay = RETRY_BACKOFF.get_delay(update.failure_count.cast_unsigned());
                if queue.failure_count > 0 {
                    sleep_until(started + MIN_FAILED_RETRY_DURATION).await;
                }
            }
        }
        update
    }

    async fn attempt_delivery(&self, queue: &ClaimedQueue, event: FeedEvent) -> Result<Attempt> {
        let profile: ProfileUrl =
            queue.profile.parse().map_err(|error| anyhow!("the stored profile URL is invalid: {error}"))?;
        let Some(url) = self.fetch_webhook_url(&profile).await? else { return Ok(Attempt::NoWebhook) };
        let host = self.get_webhook_host(&profile, Some(&url));
        if host != queue.host {
            return Ok(Attempt::HostChanged(host));
        }
        self.post_event(&profile, &url, event).await.map(|()| Attempt::Delivered)
    }

    pub(crate) async fn ping_marketplace(&self, url: &Url) -> Result<()> {
        let id = uuid::Uuid::new_v4();
        let at = real_time();
        let body = serde_json::json!({"id": id, "type": "ping", "at": at}).to_string();
        self.post_event(&self.get_marketplace_feed(), url, FeedEvent { id, number: 0, at, body }).await
    }

    pub(super) async fn fetch_webhook_url(&self, profile: &ProfileUrl) -> Result<Option<Url>> {
        if *profile == self.get_marketplace_feed() {
            return Ok(self.config.admin.webhook_url.clone());
        }
        let fetched = timeout(PROFILE_TIMEOUT, self.profiles.get_or_fetch(profile, &self.engine.registry()))
            .await
            .context("the profile fetch timed out")??;
        Ok(fetched.profile.webhook_url.as_ref().and_then(|url| Url::parse(url).ok()))
    }

    /// A retry has the same id, timestamp and bytes. Only its signature is new.
    /// No error contains `url`, whose path or query may be a secret.
    async fn post_event(&self, to: &ProfileUrl, url: &Url, event: FeedEvent) -> Result<()> {
        let id: HeaderValue = event.id.to_string().parse()?;
        let headers = HeaderMap::from_iter([
            (HeaderName::from_static("webhook-id"), id.clone()),
            (HeaderName::from_static("webhook-timestamp"), event.at.unix().into()),
            (IDEMPOTENCY_KEY, id),
        ]);
        let headers = self
            .sign_as_gateway(&Method::POST, url, headers, event.body.as_bytes())
            .context("cannot sign the request")?;
        let request = if *to == self.get_marketplace_feed() {
            self.upstream.inside.post(url.clone()).timeout(Outbound::TIMEOUT)
        } else {
            self.outbound
                .request(Method::POST, url.clone())
                .map_err(|problem| anyhow!("webhook_url is not allowed: {problem}"))?
        };
        let response =
            request.headers(headers).body(event.body).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(response.status().is_success(), "the webhook responded {}", response.status());
        Ok(())
    }
}

fn is_expired(event: &FeedEvent, replayed_at: Option<i64>) -> bool {
    let queued_at = replayed_at.map_or(event.at, Timestamp::from_unix).max(event.at);
    real_time() - queued_at >= MAX_RETRY_AGE.as_secs().cast_signed()
}

fn report_drop(queue: &ClaimedQueue, event: Option<&FeedEvent>) {
    count_result(queue, "dropped");
    tracing::error!(
        to = get_recipient_kind(queue),
        profile = queue.profile,
        host = queue.host,
        event_id = event.map(|event| tracing::field::display(event.id)),
        event_at = event.map(|event| tracing::field::display(event.at)),
        failure_count = queue.failure_count,
        error = queue.last_error.as_deref().unwrap_or("no attempt was made before it expired"),
        "a webhook was dropped after 3 days"
    );
}

fn count_result(queue: &ClaimedQueue, result: &'static str) {
    METRICS.webhooks.get_or_create(&[("to", get_recipient_kind(queue)), ("result", result)]).inc();
}

fn get_recipient_kind(queue: &ClaimedQueue) -> &'static str {
    if queue.host == MARKETPLACE_HOST { "marketplace" } else { "agent" }
}
