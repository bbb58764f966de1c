//! The checker is only worth its silence if it speaks up for each kind of fault.

use rctp_wire::{
    decision::Reason,
    digest::Digest,
    event::{Checkpoint, EventType},
    id::{RecordId, Ulid},
    jws::{Claims, Unverified},
    key::SigningKey,
    record::{Content, Entry},
    settlement::Settlement,
};

use super::checker::{Evidence, Finding, makes_a_deal, read};

/// Adds a well-signed, well-chained entry that its caller was told of, as a faulty gateway would.
fn append(evidence: &mut Evidence, key: &SigningKey, record_id: RecordId, like: Entry) {
    let entries = evidence.records.entry(record_id).or_default();
    let prev = entries.last().map(|last| Digest::of(Unverified::parse(last).unwrap().payload()));
    let receipt = Entry { record_id, seq: entries.len() as u32, prev, ..like }.sign(key).unwrap();
    entries.push(receipt.clone());
    evidence.acks.push(super::load::Ack { call: 0, receipt, is_kept: false });
}

pub(super) fn each_kind_is_caught(sound: &Evidence, key: &SigningKey) {
    let mut log = Evidence { acks: Vec::new(), records: Default::default(), ..sound.clone() };
    log.leaves.swap(0, 1);
    assert!(log.check_log().contains(&Finding::ForkedLog));
    log.leaves.swap(0, 1);
    log.indexes[0].1 = None;
    assert_eq!(log.check_log(), [Finding::NotLoggedOnce].into());

    // One listing that was sold, so that each check is quick.
    let mut sound = Evidence { leaves: Vec::new(), indexes: Vec::new(), ..sound.clone() };
    let deal = sound.records.values().flatten().map(|jws| read(jws)).find(makes_a_deal).unwrap();
    sound.records.retain(|id, _| id.listing == deal.record_id.listing);
    sound.acks.retain(|ack| sound.records.values().flatten().any(|jws| *jws == ack.receipt));
    assert!(sound.check().is_empty());
    let find = |wanted: &dyn Fn(&Content) -> bool| {
        sound.records.values().flatten().map(|jws| read(jws)).find(|entry| wanted(&entry.content)).unwrap()
    };
    let (refusal, payment) =
        (find(&|said| said.reason == Some(Reason::BelowFloor)), find(&|said| said.event.is_some()));
    let another_record = || RecordId::new(deal.record_id.listing, Ulid::generate());

    let plant = |kind, change: &dyn Fn(&mut Evidence)| {
        let mut evidence = sound.clone();
        change(&mut evidence);
        assert!(evidence.check().contains_key(&kind), "{kind:?} was not caught");
    };
    plant(Finding::LostDecision, &|evidence| {
        drop(evidence.records.get_mut(&refusal.record_id).unwrap().pop())
    });
    plant(Finding::EffectTwice, &|evidence| append(evidence, key, payment.record_id, payment.clone()));
    plant(Finding::EffectTwice, &|evidence| evidence.acks.iter_mut().for_each(|ack| ack.call = 0));
    plant(Finding::EffectTwice, &|evidence| evidence.acks.clear());
    plant(Finding::ForkedRecord, &|evidence| {
        let other = Entry { at: deal.at + 1, ..deal.clone() };
        evidence.records.get_mut(&deal.record_id).unwrap()[deal.seq as usize] = other.sign(key).unwrap();
    });
    let release = find(&|said| {
        said.event_type == Some(EventType::Checkpoint(Checkpoint::Released)) && said.event.is_some()
    });
    plant(Finding::MoneyNotConserved, &|evidence| append(evidence, key, release.record_id, release.clone()));
    plant(Finding::MoneyNotConserved, &|evidence| {
        let settlement =
            release.content.settlement.map(|shares| Settlement { seller: shares.seller + 1, ..shares });
        let content = Content { settlement, event: None, ..release.content.clone() };
        append(evidence, key, release.record_id, Entry { content, ..release.clone() });
    });
    plant(Finding::SoldTwice, &|evidence| append(evidence, key, another_record(), deal.clone()));
    plant(Finding::BudgetOverspent, &|evidence| append(evidence, key, another_record(), refusal.clone()));
    plant(Finding::LostEvent, &|evidence| evidence.told.retain(|line| !line.ends_with(" released")));
    plant(Finding::LostEvent, &|evidence| evidence.webhook_events[0].received_at = None);
    plant(Finding::EventOutOfOrder, &|evidence| evidence.webhook_events.reverse());
}
