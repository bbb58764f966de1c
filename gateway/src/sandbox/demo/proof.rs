//! What a story leaves behind, checked as an outsider would.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use rctp_wire::noun::Deal;
use serde::Deserialize;

use super::{Stage, Story};
use crate::evidence::{Exported, audit};

impl Stage<'_> {
    pub(super) async fn show_record(&mut self, deal: &Deal, story: Story, dir: Option<&Path>) -> Result<()> {
        self.scene("The record, checked with nothing but the gateway's public keys.")?;
        // This waits for the log.
        self.info.advance(0).await?;
        let saved = self
            .buyer
            .get(&format!("/rctp/v1/records/{}?proofs=true", deal.record_id))
            .send()
            .await?
            .ok()?
            .json()?;
        let (exported, keys) =
            (Exported::deserialize(&saved)?, self.buyer.get("/rctp/v1/keys").send().await?.ok()?.json()?);
        // A receipt is an entry that someone has kept. This is the one that the holder was given.
        let receipt =
            exported.record.as_ref().and_then(|record| record.entries.last()).context("an empty record")?;
        let checked = exported.check(&Deserialize::deserialize(&keys)?, Some(receipt), self.out)?;
        writeln!(self.out, "{}", checked.findings.join("\n"))?;
        if let Some(deal) = checked.deal.filter(|_| story == Story::Dispute) {
            writeln!(
                self.out,
                "From the record alone, the ruling is the same: {}.",
                deal.state.compute_ruling(deal.at)
            )?;
        }
        writeln!(self.out, "\nThe timeline, while this sandbox runs:\n  {}", deal.timeline_url)?;

        let Some(dir) = dir else { return Ok(()) };
        let save = |name: &str, contents: String| {
            fs::create_dir_all(dir)
                .and_then(|()| fs::write(dir.join(name), contents))
                .with_context(|| format!("cannot write in {}", dir.display()))
        };
        save("record.json", format!("{saved:#}"))?;
        save("keys.json", format!("{keys:#}"))?;
        save("receipt.txt", receipt.clone())?;
        let dir = dir.display();
        Ok(writeln!(
            self.out,
            "\nCheck it yourself:\n  rctp verify {dir}/record.json --receipt {dir}/receipt.txt --html {dir}/timeline.html"
        )?)
    }

    pub(super) async fn save_export(&mut self, file: &Path) -> Result<()> {
        self.info.advance(0).await?;
        let export = self.buyer.get("/rctp/v1/outcomes").send().await?.ok()?.body;
        fs::write(file, &export).with_context(|| format!("cannot write {}", file.display()))?;
        let (audited, file) = (audit(&*export, None)?, file.display());
        Ok(writeln!(
            self.out,
            "\nThe public export has {} entries. `rctp audit {file}` should end with their projection hash:\n{}",
            audited.entries, audited.projection
        )?)
    }
}
