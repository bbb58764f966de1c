//! The key file. Each key says from when it is used, so a new one can reach every replica first.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, OpenOptionsExt, chown},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use rctp_wire::{
    digest::Digest,
    key::{Jwk, PrivateJwk, SigningKey},
    log::{LogKey, PublicLogKey},
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::random;
use crate::{clock::real_time, config::read_text, identity::TOKEN_LIFE};

/// Sealed text names its key in one byte.
const MAX_SEALING_KEYS: usize = 255;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyFile {
    /// For entries, checkouts, access tokens and webhooks. Oldest first.
    pub(super) signing: Vec<Signing>,
    /// For private terms. Oldest first, and each opens what it sealed.
    pub(super) sealing: Vec<Sealing>,
    /// For the hashes that rows are found by, and so it cannot change.
    pub(super) hashing: Digest,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Signing {
    pub(super) from: Timestamp,
    /// After this it vouches only for old records.
    pub(super) until: Option<Timestamp>,
    pub(super) public: Jwk,
    pub(super) log_public: PublicLogKey,
    pub(super) private: Option<Private>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Private {
    pub(super) jwk: PrivateJwk,
    /// For checkpoints, which witnesses expect in Ed25519.
    pub(super) log: LogKey,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Sealing {
    pub(super) from: Timestamp,
    pub(super) key: Digest,
}

pub struct Rotation {
    pub signing: bool,
    pub sealing: bool,
    /// When the new keys take over.
    pub from: Timestamp,
    /// Whether the old signing keys' tokens must stop working then, and not an hour later.
    pub is_compromised: bool,
}

/// Writes a new file that only its owner can read. It never replaces one.
pub(crate) fn write_secret(path: &Path, contents: &[u8]) -> Result<()> {
    let file = fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot create {}", path.display()))
}

impl KeyFile {
    pub fn create(path: &Path) -> Result<()> {
        let mut file = Self { signing: Vec::new(), sealing: Vec::new(), hashing: random() };
        file.add(&Rotation { signing: true, sealing: true, from: real_time(), is_compromised: false })?;
        write_secret(path, &serde_json::to_vec_pretty(&file)?)
    }

    /// Adds keys. The file is replaced whole, with the same owner and mode.
    pub fn rotate(path: &Path, rotation: &Rotation) -> Result<()> {
        let path = path.canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
        let dir = path.with_file_name("");
        let one_at_a_time = fs::File::open(&dir)?;
        one_at_a_time.lock()?;
        let (mut file, was) = (Self::read(&path)?, fs::metadata(&path)?);
        file.add(rotation)?;

        let mut new = tempfile::NamedTempFile::new_in(&dir)
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        new.write_all(&serde_json::to_vec_pretty(&file)?)?;
        chown(&new, Some(was.uid()), Some(was.gid()))
            .context("cannot give the new key file the old one's owner")?;
        fs::set_permissions(&new, was.permissions())?;
        new.as_file().sync_all()?;
        new.persist(&path)?;
        Ok(one_at_a_time.sync_all()?)
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let mode = fs::metadata(path)
            .with_context(|| format!("cannot read the keys in {name} (`rctp keys create` makes them)"))?
            .mode();
        ensure!(mode & 0o007 == 0, "anyone on this machine can use {name}: run `chmod o= {name}`");
        // The parser's message may quote a key, so only the place is given.
        serde_json::from_str(&read_text(path)?)
            .map_err(|error| anyhow!("{name} is not a key file: see line {}", error.line()))
    }

    fn add(&mut self, rotation: &Rotation) -> Result<()> {
        let from = rotation.from;
        if rotation.sealing {
            ensure!(
                self.sealing.len() < MAX_SEALING_KEYS,
                "there can be at most {MAX_SEALING_KEYS} encryption keys"
            );
            self.sealing.push(Sealing { from, key: random() });
        }
        if rotation.signing {
            let until = from + if rotation.is_compromised { 0 } else { TOKEN_LIFE };
            for old in &mut self.signing {
                let until = *old.until.insert(old.until.map_or(until, |earlier| earlier.min(until)));
                old.private.take_if(|_| until <= real_time());
            }
            let (key, log) = (SigningKey::generate()?, LogKey(random()));
            self.signing.push(Signing {
                from,
                until: None,
                public: key.public().jwk().clone(),
                log_public: log.public(),
                private: Some(Private { jwk: key.to_jwk()?, log }),
            });
        }
        Ok(())
    }
}
