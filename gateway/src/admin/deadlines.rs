//! Rows whose deadlines have failed too often to be retried automatically.

use http::Method;
use rctp_wire::{decision::Refusal, noun::Pagination};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Scope,
    operation::{Call, Nothing, Operation, PageQuery},
};
use crate::{
    api::Query,
    store::{DeadlineFailure, format_row_id},
};

const RETRY_PAGE_SIZE: i64 = 1000;

#[rustfmt::skip]
pub(super) fn list_operations() -> Vec<Operation> {
    vec![
        Operation::new("list_dead_deadlines", Method::GET, "/dead-deadlines", &[Scope::Read], "Rows whose deadline has failed 10 times, oldest first", list_dead_deadlines),
        Operation::new("retry_dead_deadlines", Method::POST, "/dead-deadlines/retry", &[Scope::Config], "Try every dead-letter deadline once more", retry_dead_deadlines),
    ]
}

#[derive(Serialize, JsonSchema)]
struct DeadDeadline {
    /// The id of the listing, request, offer, approval or deal.
    id: String,
    /// `listing`, `quote_request`, `offer`, `approval` or `deal`.
    kind: &'static str,
    attempts: u32,
    /// The cause of the last failure.
    error: String,
}

#[derive(Serialize, JsonSchema)]
struct DeadDeadlinePage {
    deadlines: Vec<DeadDeadline>,
    pagination: Pagination,
}

async fn list_dead_deadlines(
    Call { gateway, input, .. }: Call<PageQuery>,
) -> Result<DeadDeadlinePage, Refusal> {
    let query = Query::from(input);
    let mut failures =
        gateway.store.list_dead_deadlines(query.cursor()?.unwrap_or(0), query.size() as i64 + 1).await?;
    let pagination = query.cut(&mut failures, |(cursor, _)| *cursor);
    let deadlines = failures.into_iter().map(|(_, DeadlineFailure { row, error, .. })| DeadDeadline {
        id: format_row_id(&row.key),
        kind: row.key.kind.into(),
        attempts: row.attempt_count,
        error,
    });
    Ok(DeadDeadlinePage { deadlines: deadlines.collect(), pagination })
}

#[derive(Default, Serialize, JsonSchema)]
struct RetryCounts {
    retried: usize,
    /// Rows that were locked, or had changed since they failed.
    skipped: usize,
}

async fn retry_dead_deadlines(Call { gateway, .. }: Call<Nothing>) -> Result<RetryCounts, Refusal> {
    let mut counts = RetryCounts::default();
    let mut cursor = 0;
    loop {
        let page = gateway.store.list_dead_deadlines(cursor, RETRY_PAGE_SIZE).await?;
        let Some((last_cursor, _)) = page.last() else { return Ok(counts) };
        cursor = *last_cursor;
        let retry_at = Some(gateway.clock.now());
        let failures: Vec<_> =
            page.into_iter().map(|(_, failure)| DeadlineFailure { retry_at, ..failure }).collect();
        let retried_count = gateway.store.reschedule_deadlines(&failures).await?.len();
        counts.retried += retried_count;
        counts.skipped += failures.len() - retried_count;
    }
}
