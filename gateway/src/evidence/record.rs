//! An exported record: its chain, its proofs in the log, and the ruling that follows from it.

use std::io::Write;

use anyhow::{Context, Result, anyhow, ensure};
use rctp_policy::deal::{Replay, replay};
use rctp_wire::{
    event::Event,
    log::{Checkpoint, Node, Proofs},
    noun::{Pagination, Record},
    record::{self, Entry, VerifiedEntry},
    reputation::PublicKeys,
};
use serde::Deserialize;
use serde_json::{Value, json};

/// The answer of `GET /records/{id}`, or of `GET /log`.
#[derive(Deserialize)]
pub(crate) struct Exported {
    pub(crate) record: Option<Record>,
    pagination: Option<Pagination>,
    pub(crate) log: Option<Proofs>,
}

pub(crate) struct Checked {
    /// Each with its event, and its proven index in the log.
    pub(crate) entries: Vec<(Entry, Option<Event>, Option<u64>)>,
    /// The deal as its entries leave it, if the record has one.
    pub(crate) deal: Option<Replay>,
    /// What is now known, and what is not.
    pub(crate) findings: Vec<String>,
}

impl Exported {
    /// Prints the entries as far as they are sound. An error names the first bad one.
    pub(crate) fn check(
        &self,
        keys: &PublicKeys,
        receipt: Option<&str>,
        out: &mut (dyn Write + Send),
    ) -> Result<Checked> {
        ensure!(
            self.pagination.as_ref().is_none_or(|pages| !pages.has_next_page),
            "this is only the record's first page: add the entries of the others"
        );
        let checkpoint =
            self.log.as_ref().map(|log| Checkpoint::open(&log.checkpoint, &keys.log_keys)).transpose()?;
        let Some(record) = &self.record else {
            let size = checkpoint.context("the file has neither `record` nor `log`")?.size;
            return Ok(Checked {
                entries: Vec::new(),
                deal: None,
                findings: vec![format!("The log signed this checkpoint, of {size} leaves.")],
            });
        };
        let signing = keys.signing();
        ensure!(
            signing.iter().next().is_some(),
            "the keys have no public key: pass --keys, with /rctp/v1/keys saved as a file"
        );
        let (verified, proofs) =
            (record::verify(record, &signing), self.log.as_ref().map_or(&[][..], |log| &log.proofs));
        for (seq, (entry, jws)) in verified.entries.iter().zip(&record.entries).enumerate() {
            let mut place = String::new();
            if let Some((checkpoint, proof)) = checkpoint.as_ref().zip(proofs.get(seq)) {
                checkpoint
                    .check_inclusion(Node::leaf(jws), proof)
                    .with_context(|| format!("entry {seq} is bad"))?;
                place = format!("#{:<6} ", proof.index);
            }
            writeln!(out, "{seq:>4}  {}  {place}{entry}", entry.entry.at)?;
        }
        verified.bad.map_or(Ok(()), Err)?;
        let count = verified.entries.len();
        ensure!(
            proofs.len() <= count,
            "entry {count} is bad: it has a proof and is missing, so the record was cut short"
        );
        let end = match receipt {
            Some(receipt) => {
                let receipt = VerifiedEntry::read(receipt, &signing)
                    .map_err(|fault| anyhow!("the receipt is bad: {fault}"))?;
                ensure!(
                    receipt.entry.record_id == record.id,
                    "the receipt is for another record, {}",
                    receipt.entry.record_id
                );
                record::check_receipt(&verified.entries, &receipt)?;
                format!(
                    "The receipt shows that nothing was cut up to entry {}, and cannot speak for later ones.",
                    receipt.entry.seq
                )
            }
            None => "Without --receipt, entries cut off its end would not show.".to_owned(),
        };
        let logged = match checkpoint {
            Some(Checkpoint { origin, size, .. }) => format!(
                "{} of {count} entries are proven to be in the log {origin}, of {size} leaves.",
                proofs.len()
            ),
            None => "Nothing here shows that it is in the log: export it with ?proofs=true.".to_owned(),
        };
        let recount = record::recount_bids(verified.entries.iter().map(|read| &read.entry))?;
        let deal = replay(verified.entries.iter().map(|read| (&read.entry, read.event.as_ref())))?;
        let money_findings = deal.as_ref().map(describe_money).unwrap_or_default();
        let indexes = (0..).map(|seq| proofs.get(seq).map(|proof| proof.index));
        Ok(Checked {
            entries: verified
                .entries
                .into_iter()
                .zip(indexes)
                .map(|(read, index)| (read.entry, read.event, index))
                .collect(),
            deal,
            findings: [
                format!("The record is sound: {count} entries, each signed and chained. {end}"),
                logged,
            ]
            .into_iter()
            .chain(recount)
            .chain(money_findings)
            .collect(),
        })
    }

    pub(crate) fn check_extends(&self, older: &str, keys: &PublicKeys) -> Result<String> {
        let older = Checkpoint::open(older, &keys.log_keys)?;
        if older.size == 0 {
            return Ok("The older checkpoint is of an empty log, so it shows nothing.".into());
        }
        let fetch = || format!("fetch the record, or /rctp/v1/log, with ?since={}", older.size);
        let log = self.log.as_ref().with_context(fetch)?;
        let newer = Checkpoint::open(&log.checkpoint, &keys.log_keys)?;
        let proof =
            if newer.size == older.size { &[] } else { log.consistency.as_deref().with_context(fetch)? };
        newer.check_extends(&older, proof).with_context(|| {
            format!("the log has forked, unless the file's ?since= was not {}", older.size)
        })?;
        Ok(format!("The log of {} leaves extends the older one of {}.", newer.size, older.size))
    }
}

impl Checked {
    /// As of the last entry, so that it does not depend on when it is asked for.
    pub(crate) fn ruling(&self) -> Result<Value> {
        let Replay { state, at, .. } =
            self.deal.as_ref().context("this record has no deal, so there is nothing to rule on")?;
        Ok(json!({"as_of": at, "ruling": state.compute_ruling(*at), "outcome": state.outcome}))
    }
}

/// The checkout's totals and the last settlement, for a record that states one.
fn describe_money(Replay { state, settlement, is_recomputed, .. }: &Replay) -> Vec<String> {
    let Some(settlement) = settlement else { return Vec::new() };
    let totals = state.totals.map(|totals| {
        let items = [
            ("price", totals.price.cast_signed()),
            ("discount", -totals.discount.cast_signed()),
            ("fulfillment", totals.fulfillment.cast_signed()),
            ("tax", totals.tax.cast_signed()),
            ("fee", totals.fee.cast_signed()),
            ("other", totals.other),
        ];
        let items = items.iter().filter(|(_, amount)| *amount != 0);
        let items: Vec<_> =
            items.map(|(name, amount)| format!("{name} {}", settlement.format_amount(*amount))).collect();
        format!("The checkout's total is {}: {}.", state.to_price(totals.total), items.join(", "))
    });
    let basis = match is_recomputed {
        true => "Each status and share follows from the entries before it.",
        false => "The deal began under other rules than this version's, so only the sum was checked.",
    };
    let held = state.to_price(state.sum_holds());
    totals
        .into_iter()
        .chain([format!("The shares add up to the {held} held: {settlement}. {basis}")])
        .collect()
}
