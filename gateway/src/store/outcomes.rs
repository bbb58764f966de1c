//! The public chain of outcomes, and each party's counts of them.

use std::collections::{BTreeMap, HashSet};

use rctp_policy::state::Row;
use rctp_wire::{
    digest::Digest,
    json::canonical,
    jws::{Claims, sign_payload},
    log::{Node, Tiles},
    reputation::{Count, ExportLine, Milestone, OutcomeEntry, Projection, Reputation},
    time::Timestamp,
};
use uuid::Uuid;

use super::{Connection, Result, Store, json, parse_row, proofs::PROOFS_AT_ONCE, uuid};

impl Store {
    /// Signs milestones into the chain and the log, and counts them.
    pub(super) async fn add_outcomes(
        &self,
        tx: &mut Connection,
        tree: &mut Tiles,
        mut milestones: Vec<Milestone>,
        now: Timestamp,
    ) -> Result<()> {
        if milestones.is_empty() {
            return Ok(());
        }
        let ((length, mut prev), first_index, mut entries) =
            (end_of_chain(tx).await?, tree.size(), Vec::new());
        for (seq, milestone) in (length..).zip(&mut milestones) {
            // Keyed, or anyone could try domains until one fits.
            for operator in [&mut milestone.parties.seller_operator, &mut milestone.parties.buyer_operator] {
                *operator = self.keys.hash("public operator", &[&operator.0]);
            }
            let payload = canonical(&OutcomeEntry {
                seq,
                prev,
                on: now.format("%Y-%m-%d"),
                milestone: milestone.clone(),
            })?;
            let jws = sign_payload(OutcomeEntry::TYP, &payload, &self.keys.ring().signing)
                .map_err(anyhow::Error::from)?;
            tree.push(Node::leaf(&jws))?;
            entries.push(jws);
            prev = Some(Digest::of(payload));
        }
        sqlx::query(
            "with added as (insert into outcomes select $1 + n - 1, $2 + n - 1, jws from unnest($3::text[]) with ordinality as given (jws, n))
             update log_head set outcomes = outcomes + cardinality($3), last_outcome = $4 where only_row",
        )
        .bind(length.cast_signed())
        .bind(first_index.cast_signed())
        .bind(entries)
        .bind(prev.map(|hash| hash.0))
        .execute(&mut *tx)
        .await?;
        tally(tx, &milestones).await
    }

    /// Signs a new count, if the chain has grown past the last.
    pub(crate) async fn recount(&self, issuer: &str, now: Timestamp) -> Result<()> {
        let is_behind = "select outcomes > coalesce((select outcomes from outcome_count where only_row), -1) from log_head where only_row";
        if !sqlx::query_scalar(is_behind).fetch_one(&self.pool).await? {
            return Ok(());
        }
        let mut tx = self.pool.begin_with("begin isolation level repeatable read, read only").await?;
        let ((count, head), mut projection, mut after) =
            (end_of_chain(&mut tx).await?, Projection::default(), String::new());
        loop {
            let page = sqlx::query_as(
                "select format, state from reputations where party > $1 order by party limit 500",
            );
            let page: Vec<(i16, String)> = page.bind(&after).fetch_all(&mut *tx).await?;
            for row in &page {
                let reputation: Reputation = parse_row(row)?;
                projection.add(&reputation)?;
                after = reputation.party;
            }
            if page.is_empty() {
                break;
            }
        }
        tx.commit().await?;
        let claims = Count { iss: issuer.to_owned(), at: now, count, head, projection: projection.finish() };
        let jws = claims.sign(&self.keys.ring().signing).map_err(anyhow::Error::from)?;
        let query = "insert into outcome_count values (true, $1, $2)
            on conflict (only_row) do update set outcomes = $1, jws = $2 where outcome_count.outcomes < $1";
        sqlx::query(query).bind(count.cast_signed()).bind(jws).execute(&self.pool).await?;
        Ok(())
    }

    /// The latest signed count, and how many entries it covers.
    pub(crate) async fn outcome_count(&self) -> Result<(String, i64)> {
        Ok(sqlx::query_as("select jws, outcomes from outcome_count where only_row")
            .fetch_one(&self.pool)
            .await?)
    }

    /// The first few of these entries, each with its proof in the tree of this size.
    pub(crate) async fn outcomes(&self, wanted: std::ops::Range<i64>, size: u64) -> Result<Vec<ExportLine>> {
        let query =
            sqlx::query_as("select jws, log_index from outcomes where seq >= $1 and seq < $2 order by seq");
        let query = query.bind(wanted.start).bind(wanted.end.min(wanted.start + PROOFS_AT_ONCE as i64));
        let rows: Vec<(String, i64)> = query.fetch_all(&self.pool).await?;
        let proofs = self
            .inclusions(size, &rows.iter().map(|(_, index)| index.cast_unsigned()).collect::<Vec<_>>())
            .await?;
        Ok(rows.into_iter().zip(proofs).map(|((entry, _), proof)| ExportLine { entry, proof }).collect())
    }
}

async fn end_of_chain(tx: &mut Connection) -> Result<(u64, Option<Digest>)> {
    let query = sqlx::query_as("select outcomes, last_outcome from log_head where only_row");
    let (length, last): (i64, Option<[u8; 32]>) = query.fetch_one(tx).await?;
    Ok((length.cast_unsigned(), last.map(Digest)))
}

async fn tally(tx: &mut Connection, milestones: &[Milestone]) -> Result<()> {
    let tallies: Vec<_> = milestones.iter().flat_map(Milestone::tallies).collect();
    let id = |party: &str| uuid(Digest::of(party).short());
    let pair = |party: &str, other: Digest| uuid(Digest::of_all(&[&other.0, party.as_bytes()]).short());

    let pairs: Vec<_> =
        tallies.iter().filter_map(|(party, tally)| Some(pair(party, tally.once()?))).collect();
    let new = sqlx::query_scalar(
        "insert into acquaintances select unnest($1::uuid[]) on conflict do nothing returning id",
    );
    let mut new: HashSet<Uuid> = new.bind(pairs).fetch_all(&mut *tx).await?.into_iter().collect();
    let known = sqlx::query_as("select id, format, state from reputations where id = any($1)");
    let known: Vec<(Uuid, i16, String)> = known
        .bind(tallies.iter().map(|(party, _)| id(party)).collect::<Vec<_>>())
        .fetch_all(&mut *tx)
        .await?;
    let mut counts = known
        .into_iter()
        .map(|(id, format, state)| Ok((id, parse_row(&(format, state))?)))
        .collect::<Result<BTreeMap<_, Reputation>>>()?;
    for (party, tally) in &tallies {
        if tally.once().is_none_or(|other| new.remove(&pair(party, other))) {
            counts.entry(id(party)).or_insert_with(|| Reputation::of(party)).add(tally);
        }
    }
    sqlx::query(
        "insert into reputations select unnest($1::uuid[]), unnest($2::text[]), unnest($3::text[]), $4
         on conflict (id) do update set format = excluded.format, state = excluded.state",
    )
    .bind(counts.keys().collect::<Vec<_>>())
    .bind(counts.values().map(json).collect::<Result<Vec<_>>>()?)
    .bind(counts.values().map(|reputation| reputation.party.as_str()).collect::<Vec<_>>())
    .bind(Reputation::FORMAT.cast_signed())
    .execute(tx)
    .await?;
    Ok(())
}
