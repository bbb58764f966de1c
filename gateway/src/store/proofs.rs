//! Reading the transparency log. Tiles only grow, so a checkpoint's proofs can be read at any later time.

use std::collections::BTreeSet;

use rctp_wire::{
    id::RecordId,
    log::{Checkpoint, Node, Proof, TileId, Tiles},
};
use sqlx::PgExecutor;

use super::{Error, Result, Store, uuid};

/// Proofs that are made from one reading of tiles, which is at most 2 MiB a level.
pub(super) const PROOFS_AT_ONCE: usize = 256;

pub(super) async fn tiles(
    database: impl PgExecutor<'_>,
    size: u64,
    wanted: BTreeSet<TileId>,
) -> Result<Tiles> {
    let (levels, numbers): (Vec<_>, Vec<_>) =
        wanted.into_iter().map(|(level, number)| (i16::from(level), number.cast_signed())).unzip();
    let query = "select key.level, key.number, hashes from unnest($1::smallint[], $2::bigint[]) as key (level, number),
        lateral (select hashes from log_tiles where level = key.level and number = key.number limit 1) as found";
    let rows: Vec<(i16, i64, Vec<u8>)> =
        sqlx::query_as(query).bind(levels).bind(numbers).fetch_all(database).await?;
    Ok(Tiles::new(
        size,
        rows.into_iter()
            .map(|(level, number, hashes)| ((level as u8, number.cast_unsigned()), hashes))
            .collect(),
    ))
}

impl Store {
    /// The latest, and its tree's size.
    pub(crate) async fn checkpoint(&self) -> Result<(String, u64)> {
        let note: String = sqlx::query_scalar("select checkpoint from log_head where only_row")
            .fetch_one(&self.pool)
            .await?;
        let checkpoint =
            Checkpoint::unverified(&note).map_err(|_| Error::Row("the log has no checkpoint yet".into()))?;
        Ok((note, checkpoint.size))
    }

    pub(crate) async fn inclusions(&self, size: u64, leaves: &[u64]) -> Result<Vec<Proof>> {
        let mut proofs = Vec::with_capacity(leaves.len());
        for leaves in leaves.chunks(PROOFS_AT_ONCE) {
            let tree = tiles(&self.pool, size, Tiles::needed(size, leaves.iter().copied())).await?;
            proofs.extend(
                leaves
                    .iter()
                    .map(|leaf| tree.inclusion(*leaf))
                    .collect::<std::result::Result<Vec<_>, _>>()?,
            );
        }
        Ok(proofs)
    }

    pub(crate) async fn consistency(&self, size: u64, older: u64) -> Result<Vec<Node>> {
        Ok(tiles(&self.pool, size, Tiles::needed(size, older.checked_sub(1))).await?.consistency(older)?)
    }

    /// [`Self::list_logged_entries`] for a small `limit`, which needs no limit in bytes.
    pub(crate) async fn logged_entries(
        &self,
        record: RecordId,
        seq: i32,
        limit: i64,
    ) -> Result<Vec<(String, Option<u64>)>> {
        Ok(self.list_logged_entries(record, seq, limit as usize, i64::MAX as usize).await?.0)
    }

    /// A record's entries from `seq` on, each with its index in the log if it has one yet, and whether more
    /// follow. The page ends at `max_count` entries, or with the entry that takes it to `max_bytes`.
    pub(crate) async fn list_logged_entries(
        &self,
        record: RecordId,
        seq: i32,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<(Vec<(String, Option<u64>)>, bool)> {
        // An entry past either limit is returned as a null, which only shows that it exists.
        let query = "select case when row_number() over page <= $4
                    and sum(octet_length(jws)) over page - octet_length(jws) < $5 then jws end,
                (select first from log_batches where batch = entries.batch) + place
            from entries where listing = $1 and record = $2 and seq >= $3
            window page as (order by seq rows unbounded preceding) order by seq limit $4 + 1";
        let query = sqlx::query_as(query).bind(uuid(record.listing.0)).bind(uuid(record.own)).bind(seq);
        let rows: Vec<(Option<String>, Option<i64>)> =
            query.bind(max_count as i64).bind(max_bytes as i64).fetch_all(&self.pool).await?;
        let has_more = rows.last().is_some_and(|(jws, _)| jws.is_none());
        let entries = rows.into_iter().map_while(|(jws, index)| Some((jws?, index.map(i64::cast_unsigned))));
        Ok((entries.collect(), has_more))
    }
}
