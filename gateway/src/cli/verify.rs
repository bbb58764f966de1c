//! `rctp verify` and `rctp arbitrate`: an exported record, offline.

use std::{
    fs,
    io::stdout,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rctp_wire::{json, reputation::PublicKeys};

use super::read_keys;
use crate::{
    config::{Sellers, read_text, read_text_within},
    evidence::Exported,
    pages::{Site, Timeline},
};

const MAX_RECORD: u64 = 256 * 1024 * 1024;

#[derive(clap::Args)]
pub(super) struct Files {
    /// The answer of GET /rctp/v1/records/{id}
    file: PathBuf,
    /// The answer of GET /rctp/v1/keys [default: keys.json beside FILE]
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// An RCTP-Receipt, or a file that holds one. Only a receipt shows that a record was cut short
    #[arg(long)]
    receipt: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct Verify {
    #[command(flatten)]
    files: Files,
    /// An older checkpoint of the log, which the one in FILE must extend
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// Also write the timeline as a web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Files {
    fn read(&self) -> Result<(Exported, PublicKeys, Option<String>)> {
        let exported = json::read(read_text_within(&self.file, MAX_RECORD)?.as_bytes())
            .with_context(|| format!("{} is not an exported record", self.file.display()))?;
        let keys = read_keys(&self.keys.clone().unwrap_or_else(|| self.file.with_file_name("keys.json")))?;
        let receipt = self.receipt.as_ref().map(|given| {
            if given.starts_with("eyJ") { Ok(given.clone()) } else { read_text(Path::new(given)) }
        });
        // As it was copied, perhaps with the header's name in front.
        let receipt =
            receipt.transpose()?.map(|text| text.rsplit(':').next().unwrap_or_default().trim().to_owned());
        Ok((exported, keys, receipt))
    }

    pub(super) fn arbitrate(self) -> Result<()> {
        let (exported, keys, receipt) = self.read()?;
        let checked = exported.check(&keys, receipt.as_deref(), &mut std::io::sink())?;
        eprintln!("{}", checked.findings.join("\n"));
        println!("{:#}", checked.ruling()?);
        Ok(())
    }
}

impl Verify {
    pub(super) fn run(self) -> Result<()> {
        let (exported, keys, receipt) = self.files.read()?;
        let mut checked = exported.check(&keys, receipt.as_deref(), &mut stdout())?;
        if let Some(path) = &self.checkpoint {
            // An editor may have changed its line ends, which are signed.
            let older =
                read_text(path)?.trim().lines().fold(String::new(), |note, line| note + line.trim() + "\n");
            checked.findings.push(
                exported.check_extends(&older, &keys).with_context(|| format!("with {}", path.display()))?,
            );
        }
        println!("{}", checked.findings.join("\n"));
        let Some(path) = self.html else { return Ok(()) };
        let site = Site::load(&Sellers { marketplace_name: "RCTP".into(), ..Sellers::default() })?;
        let timeline =
            Timeline::new(&site, &checked.entries, checked.deal.and_then(|deal| deal.state.outcome), None);
        fs::write(&path, site.timeline_file(timeline, checked.findings.join(" "))?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
