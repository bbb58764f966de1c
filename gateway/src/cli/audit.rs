//! `rctp audit`.

use std::{fs::File, io::BufReader, path::PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::read_keys;
use crate::evidence;

#[derive(clap::Args)]
pub(super) struct Audit {
    /// The answer of GET /rctp/v1/outcomes
    file: PathBuf,
    /// The answer of GET /rctp/v1/keys, in place of the keys in FILE
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
}

impl Audit {
    pub(super) fn run(self) -> Result<()> {
        let keys = self.keys.as_deref().map(read_keys).transpose()?;
        let file = File::open(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
        let bar =
            ProgressBar::new(file.metadata()?.len()).with_style(style).with_finish(ProgressFinish::AndClear);
        let whose =
            if keys.is_some() { "from --keys" } else { "from the file itself, so anyone could have made it" };
        let audited = evidence::audit(BufReader::with_capacity(1 << 20, bar.wrap_read(file)), keys);
        drop(bar);
        let audited = audited?;
        println!(
            "entries: {}\nparties: {}\nkeys: {whose}\n{}",
            audited.entries, audited.parties, audited.projection
        );
        Ok(())
    }
}
