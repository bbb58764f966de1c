//! Filling a sandbox with listings faster than people could sign them.

use std::sync::Arc;

use anyhow::{Context, Result};
use rctp_policy::{row::Listing, state::Stored};
use rctp_wire::{
    id::{ListingId, Ulid},
    record::Head,
};

use super::Info;
use crate::{
    clock::real_time,
    config::Database,
    keys::Keys,
    store::{Line, Store, Writes},
};

/// New listings with the seller and terms of an open one. Their records start empty.
pub async fn copy_listing(info: &Info, original: ListingId, copies: usize) -> Result<Vec<ListingId>> {
    let database = Database { url: info.database_url.clone(), connections: 1, lanes: 1 };
    let store = Store::new(&database, Arc::new(Keys::load(&info.dir.join("keys.json"))?))?;
    let (key, ids): (_, Vec<_>) =
        (Listing::key(original), (0..copies).map(|_| ListingId(Ulid::generate())).collect());
    let mut line = Line::default();
    for ids in ids.chunks(2000) {
        let (mut batch, mut writes) = (store.begin(&mut line).await?, Writes::default());
        batch.load([key].into()).await?;
        let original = batch
            .state
            .get(&key)
            .and_then(|row| Listing::unwrap(row.as_ref()?))
            .context("no such listing")?
            .clone();
        for id in ids {
            let copy = Listing {
                id: *id,
                item_id: id.to_string(),
                head: Head::default(),
                ..Listing::clone(&original)
            };
            writes.rows.insert(batch.state.put(copy));
        }
        batch.write(&writes, real_time()).await?;
        batch.commit().await?;
    }
    Ok(ids)
}
