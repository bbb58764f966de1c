//! Auditing the public export. It is read once, and then sorted on disk by deal and by party, so memory
//! stays flat. `docs/reputation.md` numbers the rules.

use std::io::{self, BufRead, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use extsort::{ExternalSorter, Sortable};
use rayon::prelude::*;
use rctp_wire::{
    digest::Digest,
    json,
    jws::{Claims, Unverified},
    key::KeySet,
    log::{Checkpoint, Node},
    reputation::{
        Count, EXPORT_FORMAT, ExportHeader, ExportLine, Milestone, OutcomeEntry, Projection, PublicKeys,
        Reputation, Tally,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

const MAX_LINE: usize = 64 * 1024;
/// Lines whose signatures are checked side by side.
const LINES_AT_ONCE: usize = 1024;
const SORTED_AT_ONCE: usize = 100_000;

pub(crate) struct Audited {
    pub(crate) entries: u64,
    pub(crate) parties: u64,
    pub(crate) projection: String,
}

pub(crate) fn audit(file: impl BufRead, keys: Option<PublicKeys>) -> Result<Audited> {
    let mut lines = lines(file);
    let (number, header) = lines.next().context("the file is empty")??;
    let (keys, checkpoint, count) = read_header(&header, keys).with_context(|| format!("line {number}"))?;

    let mut by_deal = sorter().pushed_by(OnDisk::order);
    let (mut length, mut head, mut last_index) = (0, None, None);
    while let lines @ [_, ..] = &*lines.by_ref().take(LINES_AT_ONCE).collect::<Result<Vec<_>>>()? {
        let read: Vec<_> = lines.par_iter().map(|(_, line)| read_entry(line, &keys, &checkpoint)).collect();
        for ((number, _), read) in lines.iter().zip(read) {
            let (entry, hash, index) = read.with_context(|| format!("line {number}"))?;
            ensure!(
                entry.seq == length,
                "line {number}: entry {} stands where {length} is due, so one was dropped, repeated or moved",
                entry.seq
            );
            ensure!(entry.prev == head, "line {number}: it does not follow the entry before it");
            ensure!(Some(index) > last_index, "line {number}: its index in the log does not rise");
            by_deal.push(OnDisk((entry.milestone.deal, entry.seq), entry.milestone))?;
            (length, head, last_index) = (length + 1, Some(hash), Some(index));
        }
    }
    ensure!(
        length == count.count,
        "the file has {length} entries, and its signed count says {}",
        count.count
    );
    ensure!(head == count.head, "the last entry is not the one in the signed count");

    let (parties, projection) = project(by_deal.done()?)?;
    ensure!(
        projection == count.projection,
        "the signed count's projection is not what the entries add up to"
    );
    Ok(Audited { entries: length, parties, projection })
}

/// Each that is not blank, with its number.
fn lines(mut file: impl BufRead) -> impl Iterator<Item = Result<(u64, Vec<u8>)>> {
    let read = move |number: u64| {
        let mut line = Vec::new();
        if file.by_ref().take(MAX_LINE as u64 + 8).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(&line);
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        ensure!(text.len() <= MAX_LINE, "line {number} is longer than 64 KiB");
        Ok(Some((number, text.to_vec())))
    };
    (1..)
        .map(read)
        .map_while(Result::transpose)
        .filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim_ascii().is_empty()))
}

fn read_header(line: &[u8], trusted: Option<PublicKeys>) -> Result<(KeySet, Checkpoint, Count)> {
    let header: ExportHeader = json::read(line).context("it is not the header of an export")?;
    ensure!(header.format == EXPORT_FORMAT, "its format is not {EXPORT_FORMAT}");
    let keys = trusted.unwrap_or(header.keys);
    let count = Count::verify(&header.count, &keys.signing()).context("the count is bad")?;
    Ok((keys.signing(), Checkpoint::open(&header.checkpoint, &keys.log_keys)?, count))
}

/// The entry, its payload's hash, and its index in the log.
fn read_entry(line: &[u8], keys: &KeySet, checkpoint: &Checkpoint) -> Result<(OutcomeEntry, Digest, u64)> {
    let line: ExportLine = json::read(line)?;
    let jws = Unverified::parse(&line.entry)?.of_type(OutcomeEntry::TYP)?;
    jws.verify(keys)?;
    checkpoint.check_inclusion(Node::leaf(&line.entry), &line.proof)?;
    let entry: OutcomeEntry = jws.claims()?;
    let has_only_its_claims =
        serde_json::to_value(&entry)? == serde_json::from_slice::<Value>(jws.payload())?;
    ensure!(has_only_its_claims, "it has a claim that its type does not, or lacks one");
    let parties = &entry.milestone.parties;
    ensure!(
        parties.seller.starts_with("sel_") && parties.buyer.starts_with("buy_"),
        "its parties are not a seller and a buyer"
    );
    Ok((entry, Digest::of(jws.payload()), line.proof.index))
}

/// The number of parties, and the projection hash.
fn project(
    by_deal: impl Iterator<Item = io::Result<OnDisk<(Digest, u64), Milestone>>>,
) -> Result<(u64, String)> {
    let (mut by_party, mut last) = (sorter().pushed_by(OnDisk::order), None::<Milestone>);
    for next in by_deal {
        let OnDisk((_, seq), milestone) = next?;
        let before = last.take().filter(|last| last.deal == milestone.deal);
        if !milestone.stage.follows(before.as_ref().map(|before| before.stage))
            || before.is_some_and(|before| before.parties != milestone.parties)
        {
            bail!(
                "entry {seq} does not fit its deal's earlier entries, or its outcome does not fit its money"
            );
        }
        for (party, tally) in milestone.tallies() {
            by_party.push(OnDisk((party.to_owned(), tally.once(), seq), tally))?;
        }
        last = Some(milestone);
    }

    let (mut projection, mut parties, mut current) =
        (Projection::default(), 0, None::<(Reputation, Option<Digest>)>);
    for next in by_party.done()? {
        let OnDisk((party, once, _), tally): OnDisk<_, Tally> = next?;
        if let Some((finished, _)) = current.take_if(|(counts, _)| counts.party != party) {
            projection.add(&finished)?;
        }
        parties += u64::from(current.is_none());
        let (counts, counted) = current.get_or_insert_with(|| (Reputation::of(&party), None));
        if once.is_none() || std::mem::replace(counted, once) != once {
            counts.add(&tally);
        }
    }
    current.map(|(finished, _)| projection.add(&finished)).transpose()?;
    Ok((parties, projection.finish()))
}

fn sorter() -> ExternalSorter {
    ExternalSorter::new().with_segment_size(SORTED_AT_ONCE)
}

/// A value with the key that it is sorted by.
struct OnDisk<Key, T>(Key, T);

impl<Key: Ord, T> OnDisk<Key, T> {
    fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl<Key: Serialize + DeserializeOwned + Send, T: Serialize + DeserializeOwned + Send> Sortable
    for OnDisk<Key, T>
{
    fn encode<W: Write>(&self, out: &mut W) -> io::Result<()> {
        let json = serde_json::to_vec(&(&self.0, &self.1))?;
        out.write_all(&json.len().to_ne_bytes()).and_then(|()| out.write_all(&json))
    }

    fn decode<R: Read>(input: &mut R) -> io::Result<Self> {
        let mut length = [0; size_of::<usize>()];
        input.read_exact(&mut length)?;
        let mut json = vec![0; usize::from_ne_bytes(length)];
        input.read_exact(&mut json)?;
        Ok(serde_json::from_slice(&json).map(|(key, value)| Self(key, value))?)
    }
}
