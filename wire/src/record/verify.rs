//! Checking an exported record with nothing but the gateway's public keys.

use super::{Entry, Head};
use crate::{
    bidding::Award,
    digest::Digest,
    event::Event,
    id::RecordId,
    jws::{self, Claims, JwsError, Unverified},
    key::{KeySet, PublicKey},
    noun::Record,
};

/// What is wrong with an entry.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Jws(#[from] JwsError),
    #[error("it belongs to another record, {0}")]
    OtherRecord(RecordId),
    #[error("entry {0} stands in its place, so an entry was dropped, repeated or moved")]
    OutOfOrder(u32),
    #[error("it does not follow the entry before it, so the record was forked")]
    Forked,
    #[error("the event inside it is not its observer's signed word about this deal")]
    BadEvent,
    #[error("the award inside it is not the buyer's signed choice of this bid")]
    BadAward,
    #[error("it does not follow from the request's rules: {0}")]
    AgainstTheRules(&'static str),
    #[error("it is missing, and every record has a first entry")]
    Empty,
    #[error("it is missing: the receipt is for entry {0}, so the record was cut short")]
    CutShort(u32),
    #[error("it is not the entry in the receipt, so the record was forked")]
    NotTheReceipt,
}

/// The first entry that is wrong.
#[derive(Debug, thiserror::Error)]
#[error("entry {seq} is bad: {fault}")]
pub struct BadEntry {
    pub seq: u32,
    pub fault: Fault,
}

/// An entry whose signatures hold.
#[derive(Clone, Debug)]
pub struct VerifiedEntry {
    pub entry: Entry,
    pub event: Option<Event>,
    hash: Digest,
}

/// The sound start of a record, and the fault that ended it, if any.
#[derive(Debug)]
pub struct Verified {
    pub entries: Vec<VerifiedEntry>,
    pub bad: Option<BadEntry>,
}

/// Checks every signature and every link, and stops at the first that fails.
pub fn verify(record: &Record, keys: &KeySet) -> Verified {
    let mut entries = Vec::with_capacity(record.entries.len());
    let mut head = Head::default();
    for compact in &record.entries {
        match VerifiedEntry::read(compact, keys).and_then(|read| read.following(head, record.id)) {
            Ok(read) => {
                head = Head { len: head.len + 1, hash: Some(read.hash) };
                entries.push(read);
            }
            Err(fault) => return Verified { entries, bad: Some(BadEntry { seq: head.len, fault }) },
        }
    }
    let bad = entries.is_empty().then_some(BadEntry { seq: 0, fault: Fault::Empty });
    Verified { entries, bad }
}

/// Checks that a sound record holds a receipt's entry. A chain alone cannot show that its end was
/// cut off; a receipt can.
pub fn check_receipt(entries: &[VerifiedEntry], receipt: &VerifiedEntry) -> Result<(), BadEntry> {
    let seq = receipt.entry.seq;
    match entries.get(seq as usize) {
        Some(held) if held.hash == receipt.hash => Ok(()),
        Some(_) => Err(BadEntry { seq, fault: Fault::NotTheReceipt }),
        None => {
            let missing = entries.last().map_or(0, |last| last.entry.seq + 1);
            Err(BadEntry { seq: missing, fault: Fault::CutShort(seq) })
        }
    }
}

impl VerifiedEntry {
    /// Checks one entry or receipt on its own.
    pub fn read(compact: &str, keys: &KeySet) -> Result<Self, Fault> {
        let jws = Unverified::parse_within(compact, 8 * jws::MAX_LEN)?.of_type(Entry::TYP)?;
        jws.verify(keys)?;
        let entry: Entry = jws.claims()?;
        let content = &entry.content;
        let is_this_choice = |award: Award| {
            (Some(award.bid_id), Some(award.reason), Some(&award.iss))
                == (content.bid_id, content.award_reason, content.agent.as_ref())
        };
        if content.award.as_ref().is_some_and(|award| !inside(award, &entry).is_some_and(is_this_choice)) {
            return Err(Fault::BadAward);
        }
        let is_this_deals = |event: &Event| event.deal_id.negotiation().record() == entry.record_id;
        let event = content
            .event
            .as_ref()
            .map(|event| inside(event, &entry).filter(is_this_deals).ok_or(Fault::BadEvent));
        Ok(Self { event: event.transpose()?, hash: Digest::of(jws.payload()), entry })
    }

    fn following(self, head: Head, record: RecordId) -> Result<Self, Fault> {
        match &self.entry {
            entry if entry.record_id != record => Err(Fault::OtherRecord(entry.record_id)),
            entry if entry.seq != head.len => Err(Fault::OutOfOrder(entry.seq)),
            entry if entry.prev != head.hash => Err(Fault::Forked),
            _ => Ok(self),
        }
    }
}

/// The claims of a JWS inside an entry, if the entry's `event_key` signed it.
fn inside<C: Claims>(compact: &str, entry: &Entry) -> Option<C> {
    let key = PublicKey::from_jwk(entry.content.event_key.as_ref()?).ok()?;
    let jws = Unverified::parse(compact).ok()?.of_type(C::TYP).ok()?;
    jws.claims().ok().filter(|_| jws.is_signed_by(&key))
}
