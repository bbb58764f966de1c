//! Finding a seller's rows, and removing the account itself.

use rctp_policy::state::Key;
use rctp_wire::id::{ListingId, SellerId};
use uuid::Uuid;

use super::{PasskeyEventContext, Result, Store, keys_of, passkey_events::PasskeyEventCause, uuid};

impl Store {
    /// The rows of these listings that hold something of their seller's. The listings come first.
    pub(crate) async fn sellers_rows(&self, listings: &[ListingId]) -> Result<Vec<Key>> {
        let rows = sqlx::query_as(
            "select 'listing', unnest($1), null::uuid
             union all select 'deal', listing, id from deals where listing = any($1)
             union all select 'approval', listing, id from approvals where listing = any($1)
             union all select 'question', listing, id from questions where listing = any($1)
             union all select 'menu', listing, null from menus where listing = any($1)
             union all select 'passport', listing, null from passports where listing = any($1)",
        )
        .bind(listings.iter().map(|listing| uuid(listing.0)).collect::<Vec<Uuid>>())
        .fetch_all(&self.pool)
        .await?;
        Ok(keys_of(rows))
    }

    /// Leaves the seller's id, which names no one any more.
    pub(crate) async fn erase_account(&self, seller: SellerId, events: &PasskeyEventContext) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        for statement in [
            "update sellers set account_hash = null, sealed_account = null, bands = '{}' where id = $1",
            "delete from seller_sessions where seller = $1",
            "delete from contents where listing = any(array(select listing from deals where seller = $1))",
            "delete from assertions where seller = $1",
            "delete from refresh_tokens where grant_id = any(array(select id from grants where seller = $1))",
            r#"update grants set is_current = false, state = (state::jsonb || '{"revoked": true, "bands": {}}')::text where seller = $1"#,
        ] {
            sqlx::query(statement).bind(uuid(seller.0)).execute(&mut *tx).await?;
        }
        events.delete_passkeys(&mut tx, seller, None, PasskeyEventCause::Erasure).await?;
        Ok(tx.commit().await?)
    }
}
