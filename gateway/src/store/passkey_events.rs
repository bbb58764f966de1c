//! The events that tell the marketplace of a change to a seller's passkeys.

use rctp_policy::Audience;
use rctp_wire::{digest::Digest, id::SellerId, profile::ProfileUrl, time::Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Connection, QueuedNotice, Result, json, outbox, tables::Statement, uuid};

/// The `passkey` member of `passkey.added` and `passkey.removed`.
#[derive(Serialize, JsonSchema)]
pub(crate) struct PasskeyEvent {
    /// The passkey's id in the address of its page. It is not the credential id.
    id: String,
    seller_id: SellerId,
    cause: PasskeyEventCause,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum PasskeyEventCause {
    /// A session of the seller's added or removed it.
    Seller,
    /// `POST /recoveries` removed it.
    Recovery,
    /// `POST /erasures` removed it.
    Erasure,
}

/// What a change to passkeys needs in order to write its events.
pub(crate) struct PasskeyEventContext {
    pub(crate) marketplace_feed: ProfileUrl,
    /// The event's `at`, by the gateway's clock.
    pub(crate) at: Timestamp,
    pub(crate) real_time: Timestamp,
}

/// A short id for addresses and events. Paths are logged, and `credential_id` must not be.
pub(crate) fn get_passkey_handle(credential_id: &[u8]) -> String {
    format!("{:016x}", Digest::of(credential_id).short() as u64)
}

impl PasskeyEventContext {
    /// Deletes the passkey of `seller` with `credential_id`, or all of them, with an event for each.
    /// Returns their count.
    pub(super) async fn delete_passkeys(
        &self,
        tx: &mut Connection,
        seller: SellerId,
        credential_id: Option<&[u8]>,
        cause: PasskeyEventCause,
    ) -> Result<usize> {
        let query = sqlx::query_scalar(
            "delete from passkeys where seller = $1 and credential_id = coalesce($2, credential_id) returning credential_id",
        );
        let deleted: Vec<Vec<u8>> =
            query.bind(uuid(seller.0)).bind(credential_id).fetch_all(&mut *tx).await?;
        self.insert_events(tx, "passkey.removed", seller, &deleted, cause).await?;
        Ok(deleted.len())
    }

    /// Writes one event of `event_type` to the outbox for each of `credential_ids`.
    pub(super) async fn insert_events(
        &self,
        tx: &mut Connection,
        event_type: &str,
        seller_id: SellerId,
        credential_ids: &[Vec<u8>],
        cause: PasskeyEventCause,
    ) -> Result<()> {
        let build_notice = |credential_id: &Vec<u8>| {
            let passkey = PasskeyEvent { id: get_passkey_handle(credential_id), seller_id, cause };
            let body = json(&serde_json::json!({"type": event_type, "at": self.at, "passkey": passkey}))?;
            Ok(QueuedNotice { to: vec![Audience::Profile(self.marketplace_feed.clone())], body })
        };
        let notices = credential_ids.iter().map(build_notice).collect::<Result<Vec<_>>>()?;
        let mut statement = Statement::default();
        outbox::queue(&mut statement, &notices, self.real_time)?;
        if !statement.is_empty() {
            statement.finish().execute(tx).await?;
        }
        Ok(())
    }
}
