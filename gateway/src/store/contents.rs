//! What sellers deliver. It is stored only sealed, and is in no record.

use rctp_wire::{event::Sha256, id::DealId, time::Timestamp};

use super::{Connection, Error, Result, Store, uuid};
use crate::keys::Keys;

pub(crate) struct Content {
    pub(crate) deal: DealId,
    pub(crate) sha256: Sha256,
    pub(crate) base64: String,
    pub(crate) at: Timestamp,
}

impl Content {
    pub(super) async fn insert(&self, tx: &mut Connection, keys: &Keys) -> Result<()> {
        sqlx::query("insert into contents values ($1, $2, $3, $4, $5) on conflict (listing, deal, sha256) do update set at = $5")
            .bind(uuid(self.deal.listing.0))
            .bind(uuid(self.deal.own))
            .bind(self.sha256.0.0)
            .bind(keys.seal_value(&place(self.deal, self.sha256), &self.base64)?)
            .bind(self.at.unix())
            .execute(tx)
            .await?;
        Ok(())
    }
}

impl Store {
    /// In base64.
    pub(crate) async fn content(&self, deal: DealId, sha256: Sha256) -> Result<Option<String>> {
        let query = sqlx::query_scalar(
            "select sealed from contents where listing = $1 and deal = $2 and sha256 = $3",
        );
        let query = query.bind(uuid(deal.listing.0)).bind(uuid(deal.own)).bind(sha256.0.0);
        let open = |sealed: Vec<u8>| {
            self.keys
                .open_value(&place(deal, sha256), &sealed)
                .ok_or_else(|| Error::Row(format!("a delivery in {deal} does not open")))
        };
        query.fetch_optional(&self.pool).await?.map(open).transpose()
    }
}

fn place(deal: DealId, sha256: Sha256) -> String {
    format!("content {deal} {sha256}")
}
