//! Growing the transparency log. A step is one transaction under one lock, so a replica that dies has
//! done nothing, and no checkpoint is seen before its leaves are committed.

use rctp_wire::{
    id::Ulid,
    log::{Checkpoint, Node, Tiles},
    reputation::Milestone,
    time::Timestamp,
};
use uuid::Uuid;

use super::{Connection, Error, Result, Store, Writes, json, parse, proofs::tiles, tables::Statement, uuid};

/// Queued batches that one step takes.
const BATCHES: i64 = 1024;

/// Leaves a batch's entries for the log, and gives the id that they name it by.
pub(super) fn queue(statement: &mut Statement, writes: &Writes<'_>) -> Result<Uuid> {
    let batch = uuid(Ulid::generate());
    let leaves: Vec<u8> = writes.entries.iter().flat_map(|entry| Node::leaf(&entry.jws).0).collect();
    let row = [
        statement.array([batch])?,
        statement.array([leaves])?,
        statement.array([json(&writes.milestones)?])?,
    ];
    statement.insert("log_queue (batch, leaves, milestones)", &row);
    Ok(batch)
}

impl Store {
    /// Moves some of the queue into the tree. Says whether more is left.
    pub(crate) async fn sequence(&self, origin: &str, now: Timestamp) -> Result<bool> {
        let has_work = sqlx::query_scalar(
            "select (select min(id) from log_queue) is not null or not starts_with(checkpoint, $1) from log_head where only_row",
        );
        if !has_work.bind(format!("{origin}\n")).fetch_one(&self.pool).await? {
            return Ok(false);
        }
        let mut tx = self.pool.begin().await?;
        // Waiting turns a lock that is never released into a statement timeout, which the health metric reports.
        sqlx::query("select pg_advisory_xact_lock(0, 2)").execute(&mut *tx).await?;
        let mut tree = self.edge(&mut tx).await?;
        let mut batches: Vec<(i64, Uuid, Vec<u8>, String)> = sqlx::query_as(
            "delete from log_queue where id = any(array(select id from log_queue order by id limit $1))
             returning id, batch, leaves, milestones",
        )
        .bind(BATCHES)
        .fetch_all(&mut *tx)
        .await?;
        batches.sort_by_key(|(id, ..)| *id);
        let (mut firsts, mut milestones) = (Vec::new(), Vec::new());
        for (.., leaves, reached) in &batches {
            firsts.push(tree.size().cast_signed());
            leaves.as_chunks().0.iter().try_for_each(|leaf| tree.push(Node(*leaf)))?;
            milestones.extend(parse::<Vec<Milestone>>(reached)?);
        }
        self.add_outcomes(&mut tx, &mut tree, milestones, now).await?;

        let checkpoint = Checkpoint { origin: origin.to_owned(), size: tree.size(), root: tree.root()? }
            .sign(&self.keys.ring().log)?;
        sqlx::query(
            "with placed as (insert into log_batches select unnest($1::uuid[]), unnest($2::bigint[])),
             grown as (insert into log_tiles select unnest($3::smallint[]), unnest($4::bigint[]), unnest($5::bytea[])
                 on conflict (level, number) do update set hashes = excluded.hashes)
             update log_head set checkpoint = $6 where only_row",
        )
        .bind(batches.iter().map(|(_, batch, ..)| *batch).collect::<Vec<_>>())
        .bind(firsts)
        .bind(tree.changed().map(|((level, _), _)| i16::from(level)).collect::<Vec<_>>())
        .bind(tree.changed().map(|((_, number), _)| number.cast_signed()).collect::<Vec<_>>())
        .bind(tree.changed().map(|(_, hashes)| hashes).collect::<Vec<_>>())
        .bind(checkpoint)
        .execute(&mut *tx)
        .await?;
        tx.commit().await?;
        Ok(batches.len() as i64 == BATCHES)
    }

    /// The part of the tree that grows. It must be what was last signed, or a change to the database
    /// would be signed too.
    async fn edge(&self, tx: &mut Connection) -> Result<Tiles> {
        let note: String =
            sqlx::query_scalar("select checkpoint from log_head where only_row").fetch_one(&mut *tx).await?;
        if note.is_empty() {
            // A tile that should not be there fails the first leaf.
            return tiles(tx, 0, [(0, 0)].into()).await;
        }
        let keys = self.keys.ring().published(&Checkpoint::unverified(&note)?.origin);
        let signed = Checkpoint::open(&note, &keys.log_keys)?;
        let tree = tiles(tx, signed.size, Tiles::needed(signed.size, [])).await?;
        if tree.root()? != signed.root {
            return Err(Error::Row("the stored tree is not the one in the last checkpoint".into()));
        }
        Ok(tree)
    }
}
