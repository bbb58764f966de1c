//! A record as it is exported, with its proofs in the log.

use std::{sync::LazyLock, time::Duration};

use rctp_policy::{row::Listing, state::Stored};
use rctp_wire::{
    decision::{Reason, Refusal},
    id::{RecordId, RequestId},
    log::Proofs,
    noun::{Pagination, Record},
    record::Entry,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Gateway,
    door::{
        KeyedLimit, KeyedPermit,
        admission::{PROOFS, create_overload_error},
    },
    identity::Caller,
    store::stored_claims,
};

const MAX_ENTRIES: usize = 10_000;
const MAX_PAGE_BYTES: usize = 16 << 20;
/// A page whose entries exceed this size is built only with a permit from [`LARGE_PAGES`].
const MAX_SMALL_PAGE_BYTES: usize = 128 << 10;
const MAX_SMALL_PAGE_ENTRIES: usize = 256;
const LARGE_PAGE_MAX_WAIT: Duration = Duration::from_secs(5);

/// Keyed by operator.
static LARGE_PAGES: LazyLock<KeyedLimit<String>> = LazyLock::new(|| KeyedLimit::new(2, 1));

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct RecordQuery {
    /// The last page's `pagination.cursor`.
    pub(crate) cursor: Option<u32>,
    /// Adds `log`, with a checkpoint and each entry's proof.
    #[serde(default)]
    pub(crate) proofs: bool,
    /// The size of an older checkpoint. It adds `log` too, with the proof that its checkpoint extends that one.
    pub(crate) since: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct RecordPage {
    record: Record,
    pagination: Pagination,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<Proofs>,
    /// Held until the page has been serialized.
    #[serde(skip)]
    _permit: Option<KeyedPermit<String>>,
}

impl Gateway {
    pub(super) async fn record(
        &self,
        caller: &Caller,
        id: RecordId,
        query: RecordQuery,
    ) -> Result<RecordPage, Refusal> {
        let first = self.store.entries(id, 0, 1).await?;
        let first = first.first().and_then(|jws| stored_claims::<Entry>(jws));
        let id = first.as_ref().map_or_else(RecordId::default, |entry| entry.record_id);
        if first.as_ref().is_some_and(|entry| entry.content.request.is_some()) {
            self.bring_up_to_date(RequestId(id.own)).await?;
        }
        let opened_by = first.and_then(|entry| entry.content.agent);
        self.look(caller, [Listing::key(id.listing)], |tx, me| tx.check_record(id, opened_by.as_ref(), me))
            .await?;
        self.build_record_page(id, query, Some(caller)).await
    }

    pub(crate) async fn record_page(&self, id: RecordId, query: RecordQuery) -> Result<RecordPage, Refusal> {
        self.build_record_page(id, query, None).await
    }

    async fn build_record_page(
        &self,
        id: RecordId,
        query: RecordQuery,
        caller: Option<&Caller>,
    ) -> Result<RecordPage, Refusal> {
        let from = i32::try_from(query.cursor.unwrap_or(0)).unwrap_or(i32::MAX);
        let (mut entries, mut has_next_page) =
            self.store.list_logged_entries(id, from, MAX_SMALL_PAGE_ENTRIES, MAX_SMALL_PAGE_BYTES).await?;
        let mut permit = None;
        if has_next_page {
            drop(entries);
            caller.inspect(|caller| caller.give_up_turn());
            let operator = caller.map(|caller| caller.operator().to_owned());
            permit = Some(
                LARGE_PAGES
                    .acquire(operator, 1, LARGE_PAGE_MAX_WAIT)
                    .await
                    .ok_or_else(create_overload_error)?,
            );
            (entries, has_next_page) =
                self.store.list_logged_entries(id, from, MAX_ENTRIES, MAX_PAGE_BYTES).await?;
        }
        let cursor = has_next_page.then(|| (i64::from(from) + entries.len() as i64).to_string());
        let log = match query.proofs || query.since.is_some() {
            true => Some(
                self.proofs(&entries.iter().map_while(|(_, index)| *index).collect::<Vec<_>>(), query.since)
                    .await?,
            ),
            false => None,
        };
        let record = Record { id, entries: entries.into_iter().map(|(jws, _)| jws).collect() };
        Ok(RecordPage { record, pagination: Pagination { has_next_page, cursor }, log, _permit: permit })
    }

    /// The latest checkpoint, with proofs of these leaves and that it extends an older size.
    pub(super) async fn proofs(&self, leaves: &[u64], since: Option<u64>) -> Result<Proofs, Refusal> {
        let _turn = PROOFS.enter().await?;
        let (checkpoint, size) = self.store.checkpoint().await?;
        if leaves.iter().any(|leaf| *leaf >= size) {
            return Err(Reason::NotFound.because(format!("The log has {size} leaves, which count from 0.")));
        }
        let consistency = match since {
            Some(older) if older > size => {
                let content = format!(
                    "The log has only {size} leaves. If it signed a checkpoint of {older}, it has shrunk: keep that as proof."
                );
                return Err(Reason::InvalidRequest.because(content));
            }
            Some(older) => Some(self.store.consistency(size, older).await?),
            None => None,
        };
        Ok(Proofs { checkpoint, proofs: self.store.inclusions(size, leaves).await?, consistency })
    }
}
