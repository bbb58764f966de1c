//! The marketplace's feed, webhook replays, and dead-letter jobs.

use http::Method;
use rctp_wire::{
    decision::{Reason, Refusal},
    noun::{Change, Pagination},
    profile::ProfileUrl,
    time::Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    Scope,
    operation::{Call, Nothing, Operation, PageQuery},
};
use crate::{
    api::{FeedPage, Query},
    store::{DeadJob, PasskeyEvent},
};

#[rustfmt::skip]
pub(super) fn list_operations() -> Vec<Operation> {
    vec![
        Operation::new("list_events", Method::GET, "/events", &[Scope::Read], "What the marketplace's webhook is sent, in order", list_events),
        Operation::new("replay_webhooks", Method::POST, "/webhook-replays", &[Scope::Config], "Send up to 1,000 events again, to the marketplace's webhook or to an agent's", replay_webhooks)
            .auditing(&["profile", "since", "cursor"]),
        Operation::new("list_dead_jobs", Method::GET, "/dead-jobs", &[Scope::Read], "Jobs that are unreadable or have failed 10 times, oldest first", list_dead_jobs),
        Operation::new("retry_dead_job", Method::POST, "/dead-jobs/{id}/retry", &[Scope::Config], "Run a dead-letter job now, with its failure count reset", retry_dead_job),
        Operation::new("discard_dead_job", Method::POST, "/dead-jobs/{id}/discard", &[Scope::Config], "Delete a dead-letter job without running it", discard_dead_job),
    ]
}

#[derive(Serialize, JsonSchema)]
#[schemars(with = "MarketplaceFeedSchema")]
struct MarketplaceFeedPage(FeedPage);

#[derive(Serialize, JsonSchema)]
struct MarketplaceFeedSchema {
    events: Vec<MarketplaceChange>,
    pagination: Pagination,
}

#[derive(Serialize, JsonSchema)]
struct MarketplaceChange {
    #[serde(flatten)]
    change: Change,
    #[serde(skip_serializing_if = "Option::is_none")]
    passkey: Option<PasskeyEvent>,
}

async fn list_events(Call { gateway, input, .. }: Call<PageQuery>) -> Result<MarketplaceFeedPage, Refusal> {
    gateway.feed_page(&gateway.get_marketplace_feed(), &input.into()).await.map(MarketplaceFeedPage)
}

/// Exactly one of `since` and `cursor` is required.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReplayRequest {
    /// An agent's profile. The default is the marketplace's own feed.
    profile: Option<ProfileUrl>,
    /// Replays the events that joined the feed at or after this time.
    since: Option<Timestamp>,
    /// Replays the events after the one with this id, such as the last response's `pagination.cursor`.
    cursor: Option<Uuid>,
}

#[derive(Serialize, JsonSchema)]
struct ReplayResponse {
    events_queued: usize,
    pagination: Pagination,
}

async fn replay_webhooks(
    Call { gateway, input, .. }: Call<ReplayRequest>,
) -> Result<ReplayResponse, Refusal> {
    let profile = input.profile.unwrap_or_else(|| gateway.get_marketplace_feed());
    let after = match (input.since, input.cursor) {
        (Some(since), None) => gateway.store.find_event_number_before(&profile, since).await?,
        (None, Some(cursor)) => gateway.store.event_number(&profile, cursor).ok_or_else(|| {
            Reason::InvalidRequest
                .because(format!("cursor {cursor} is not an event of {profile}."))
                .at("$.cursor")
        })?,
        _ => return Err(Reason::InvalidRequest.because("Send exactly one of since and cursor.")),
    };
    let (events_queued, pagination) = gateway.replay_webhooks(&profile, after).await?;
    Ok(ReplayResponse { events_queued, pagination })
}

#[derive(Serialize, JsonSchema)]
struct DeadJobPage {
    jobs: Vec<DeadJob>,
    pagination: Pagination,
}

async fn list_dead_jobs(Call { gateway, input, .. }: Call<PageQuery>) -> Result<DeadJobPage, Refusal> {
    let query = Query::from(input);
    let mut jobs =
        gateway.store.list_dead_jobs(query.cursor()?.unwrap_or(0), query.size() as i64 + 1).await?;
    Ok(DeadJobPage { pagination: query.cut(&mut jobs, |job| job.id), jobs })
}

#[derive(Serialize, JsonSchema)]
struct ChangedJob {
    job_id: i64,
}

async fn retry_dead_job(Call { gateway, id, .. }: Call<Nothing>) -> Result<ChangedJob, Refusal> {
    let job_id = id.parse().map_err(|_| build_not_found(&id))?;
    gateway
        .store
        .retry_dead_job(job_id)
        .await?
        .then_some(ChangedJob { job_id })
        .ok_or_else(|| build_not_found(&id))
}

async fn discard_dead_job(Call { gateway, id, .. }: Call<Nothing>) -> Result<ChangedJob, Refusal> {
    let job_id = id.parse().map_err(|_| build_not_found(&id))?;
    gateway
        .store
        .delete_dead_job(job_id)
        .await?
        .then_some(ChangedJob { job_id })
        .ok_or_else(|| build_not_found(&id))
}

fn build_not_found(job_id: &str) -> Refusal {
    Reason::NotFound
        .because(format!("No dead-letter job has the id {job_id:?}. See GET /admin/v1/dead-jobs."))
}
