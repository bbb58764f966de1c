//! Postgres, the only truth. All SQL is in this folder.

mod checkout_guards;
mod connection;
mod contents;
mod deadlines;
mod durability;
mod erasure;
mod feed;
mod grants;
mod jobs;
mod lists;
mod log;
mod outbox;
mod outcomes;
mod passkey_events;
mod pool;
mod proofs;
mod registry;
mod reports;
mod retention;
mod rows;
mod sellers;
mod setup;
mod survey;
mod tables;
mod webhooks;

use std::sync::Arc;

use rctp_policy::state::{Key, Kind, Row};
use rctp_wire::{
    decision::{Reason, Refusal},
    id::{ApprovalId, DealId, ListingId, OfferId, RequestId, Ulid},
    log::LogError,
};
use uuid::Uuid;

pub(crate) use self::{
    checkout_guards::{GuardChange, GuardFeed},
    contents::Content,
    deadlines::{DeadlineFailure, DueRow},
    feed::*,
    grants::{Code, Consent, Grants},
    jobs::{ClaimedJob, DeadJob},
    lists::{Deals, Page, Shelf, stored_claims},
    outbox::QueuedNotice,
    passkey_events::{PasskeyEvent, PasskeyEventContext, get_passkey_handle},
    reports::{AuditEntry, Counts},
    retention::OBSERVED_DAYS,
    rows::{Attachment, Batch, Line, RowError, SignedEntry, Writes},
    sellers::{Assertion, SellerSession},
    setup::{LACKS_A_KEY, migrate},
    webhooks::*,
};
use self::{connection::Connection, pool::Pool};
use crate::keys::Keys;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    /// A row could not be encoded, decoded, sealed or opened.
    #[error("{0}")]
    Row(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether the database is unreachable, read-only or too slow, or has ended the session.
    pub(crate) fn is_outage(&self) -> bool {
        match self {
            Self::Database(sqlx::Error::Database(_)) => self.has_sqlstate(&["08", "57", "25006", "25P03"]),
            Self::Database(error) => !matches!(error, sqlx::Error::ColumnDecode { .. }),
            Self::Row(_) => false,
        }
    }

    /// Whether a statement exceeded `lock_timeout`.
    pub(crate) fn is_lock_timeout(&self) -> bool {
        self.has_sqlstate(&["55P03"])
    }

    /// Whether the cause is in the rows that the statement read or wrote, and not in the database's state.
    pub(crate) fn is_data_error(&self) -> bool {
        matches!(self, Self::Row(_) | Self::Database(sqlx::Error::ColumnDecode { .. }))
            || self.has_sqlstate(&["22", "23", "XX001", "XX002"])
    }

    fn has_sqlstate(&self, prefixes: &[&str]) -> bool {
        let Self::Database(sqlx::Error::Database(error)) = self else { return false };
        error.code().is_some_and(|code| prefixes.iter().any(|prefix| code.starts_with(prefix)))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Row(error.to_string())
    }
}

impl From<LogError> for Error {
    fn from(error: LogError) -> Self {
        Self::Row(error.to_string())
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Row(error.to_string())
    }
}

/// Fails closed.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        tracing::error!(%error, "the database failed");
        unavailable()
    }
}

pub(crate) fn unavailable() -> Refusal {
    Reason::Unavailable
        .because("The gateway cannot decide just now. Send the same call again.")
        .retry_after(1)
}

#[derive(Clone)]
pub(crate) struct Store {
    pool: Pool,
    keys: Arc<Keys>,
}

/// Keys from rows of kind, listing and id.
fn keys_of(rows: Vec<(String, Uuid, Option<Uuid>)>) -> Vec<Key> {
    rows.into_iter().filter_map(parse_key).collect()
}

fn parse_key((kind, listing, id): (String, Uuid, Option<Uuid>)) -> Option<Key> {
    Some(Key {
        kind: kind.parse().ok()?,
        listing: ListingId(ulid(listing)),
        id: id.map_or(0, |id| id.as_u128()),
    })
}

/// Names a row in an error or a log line: by its public id if its kind has deadlines, and otherwise
/// by its kind and listing, since other ids are hashes of callers' values.
pub(crate) fn format_row_id(key: &Key) -> String {
    let own_id = Ulid::from(key.id);
    match key.kind {
        Kind::Listing => key.listing.to_string(),
        Kind::QuoteRequest => RequestId(key.listing.0).to_string(),
        Kind::Offer => OfferId::new(key.listing, own_id).to_string(),
        Kind::Approval => ApprovalId::new(key.listing, own_id).to_string(),
        Kind::Deal => DealId::new(key.listing, own_id).to_string(),
        kind if key.listing == ListingId::default() => <&str>::from(kind).to_owned(),
        kind => format!("{} of {}", <&str>::from(kind), key.listing),
    }
}

fn uuid(id: impl Into<u128>) -> Uuid {
    Uuid::from_u128(id.into())
}

fn ulid(id: Uuid) -> Ulid {
    Ulid::from(id.as_u128())
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    Ok(serde_json::from_str(json)?)
}

/// Parses a row's `format` and `state` columns.
fn parse_row<R: Row>((format, state): &(i16, String)) -> Result<R> {
    Ok(R::parse_stored(format.cast_unsigned(), state)?)
}
