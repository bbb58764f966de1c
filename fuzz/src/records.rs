//! Claims survive signing, and whatever verifies of a tampered record is the start of the true one.

use std::{fmt::Debug, sync::LazyLock};

use rctp_wire::{
    digest::base64url,
    event::Event,
    id::RecordId,
    json,
    jws::{self, Claims, Unverified},
    noun::Record,
    record::{self, Content, Entry, EntryType, Head, VerifiedEntry},
};

use crate::{KEY, KEYS, NOW, edits};

/// Three entries, of which the last holds an event.
static SOUND: LazyLock<(Record, Vec<VerifiedEntry>)> = LazyLock::new(|| {
    let record =
        chain([Content::default(), Content::default(), holding(include_bytes!("../seeds/records/event"))]);
    let verified = record::verify(&record, &KEYS);
    assert!(verified.bad.is_none());
    (record, verified.entries)
});

fn holding(event: &[u8]) -> Content {
    let event = jws::sign_payload(Event::TYP, event, &KEY).unwrap();
    Content { event: Some(event), event_key: Some(KEY.public().jwk().clone()), ..Content::default() }
}

fn chain(contents: impl IntoIterator<Item = Content>) -> Record {
    let (id, mut head) = (RecordId::default(), Head::default());
    let entries = contents.into_iter().map(|content| {
        let link = head.append(id, NOW, EntryType::Decision, content).unwrap();
        jws::sign_payload(Entry::TYP, &link.payload, &KEY).unwrap()
    });
    Record { id, entries: entries.collect() }
}

pub fn run(input: &[u8]) {
    let (text, edits) = edits::split(input);
    if let Some(event) = round_trip::<Event>(text) {
        let verified = record::verify(&chain([holding(text)]), &KEYS);
        if let Some(entry) = verified.entries.first() {
            assert_eq!(event.deal_id.negotiation().record(), entry.entry.record_id);
            assert_eq!(entry.event, Some(event));
            assert!(!entry.to_string().contains(char::is_control), "an event broke the timeline's line");
        }
    }
    if let Some(entry) = round_trip::<Entry>(text)
        && let Ok(read) = VerifiedEntry::read(&entry.sign(&KEY).unwrap(), &KEYS)
    {
        assert_eq!(read.entry, entry);
        read.to_string();
    }
    with_header(text);
    if !edits.is_empty() {
        tamper(edits);
    }
}

fn round_trip<T: Claims + Debug + PartialEq>(text: &[u8]) -> Option<T> {
    let claims: T = json::read(text).ok()?;
    assert_eq!(json::read::<T>(&json::canonical(&claims).unwrap()).unwrap(), claims);
    Some(claims)
}

/// A header of the fuzzer's own never verifies with another's signature.
fn with_header(header: &[u8]) {
    let sound = &SOUND.0.entries[0];
    let compact = format!("{}.{}", base64url(header), sound.split_once('.').unwrap().1);
    if let Ok(jws) = Unverified::parse(&compact) {
        assert!(jws.verify(&KEYS).is_err() || compact == *sound);
        json::check(header).expect("a header that is read has one reading");
    }
}

/// The first byte picks the entries and their order, and the rest edits their text.
fn tamper(edits: &[u8]) {
    let (sound, entries) = &*SOUND;
    let picked = (0..4).filter_map(|place| sound.entries.get(usize::from(edits[0] >> (2 * place) & 3)));
    let text = picked.map(String::as_str).collect::<Vec<_>>().join("\n");
    let Ok(text) = String::from_utf8(edits::apply(text.as_bytes(), &edits[1..])) else { return };
    let tampered = Record { id: sound.id, entries: text.split('\n').map(str::to_owned).collect() };

    let verified = record::verify(&tampered, &KEYS);
    assert!(verified.entries.len() <= entries.len());
    assert_eq!(verified.bad.is_none(), verified.entries.len() == tampered.entries.len());
    for (read, written) in verified.entries.iter().zip(entries) {
        assert_eq!((&read.entry, &read.event), (&written.entry, &written.event));
    }
    let is_whole = verified.entries.len() == entries.len();
    assert_eq!(record::check_receipt(&verified.entries, entries.last().unwrap()).is_ok(), is_whole);
}
