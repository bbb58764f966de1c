//! Opening every listing and verifying every record, as after a restore.

use std::{collections::BTreeMap, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use rctp_wire::{
    id::ListingId,
    noun::Record,
    record::{self, Head},
};

use crate::{Gateway, store::Line};

impl Gateway {
    pub(crate) async fn survey(&self) -> Result<String> {
        let (mut after, mut listings, mut records, mut entries) = (ListingId::default(), 0, 0, 0);
        let mut line = Line::default();
        loop {
            let mut heads = BTreeMap::from_iter(self.store.open_listings(&mut line, after).await?);
            let Some(last) = heads.last_key_value().map(|(record, _)| record.listing) else {
                return Ok(format!(
                    "{listings} listings open, and {records} records verify ({entries} entries)"
                ));
            };
            listings += heads.keys().filter(|record| record.negotiation().is_none()).count();
            let (mut stored, mut next) = (pin!(self.store.all_entries(after, last)), None);
            while let Some((id, first)) = match next.take() {
                None => stored.try_next().await?,
                waiting => waiting,
            } {
                let mut record = Record { id, entries: vec![first] };
                while next.is_none()
                    && let Some((id, jws)) = stored.try_next().await?
                {
                    if id == record.id { record.entries.push(jws) } else { next = Some((id, jws)) }
                }
                self.verify_record(&record, heads.remove(&id).unwrap_or_default())
                    .with_context(|| format!("in {id}"))?;
                (records, entries) = (records + 1, entries + record.entries.len());
            }
            if let Some((id, _)) = heads.iter().find(|(_, head)| head.len > 0) {
                bail!("the record {id} is missing");
            }
            after = last;
        }
    }

    /// A live gateway may have added entries since `head` was read.
    fn verify_record(&self, record: &Record, head: Head) -> Result<()> {
        record::verify(record, &self.keys.ring().all).bad.map_or(Ok(()), Err)?;
        ensure!(
            record.entries.len() >= head.len as usize,
            "it is cut short: it should have {} entries",
            head.len
        );
        Ok(())
    }
}
