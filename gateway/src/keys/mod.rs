//! The gateway's keys, which live in a file and never in the database.

mod file;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use arc_swap::{ArcSwap, Guard};
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use rctp_wire::{
    digest::Digest,
    key::{KeySet, PublicKey, SigningKey},
    log::{LogKey, PublicLogKey},
    reputation::PublicKeys,
    time::Timestamp,
};
use serde::Serialize;

pub(crate) use self::file::write_secret;
pub use self::file::{KeyFile, Rotation};
use crate::clock::real_time;

/// Sealed text is padded to a multiple of this, so that its length says nothing of a floor's digits.
const BLOCK: usize = 1024;
const SHORT_BLOCK: usize = 128;

pub struct Keys {
    path: PathBuf,
    ring: ArcSwap<Ring>,
    hashing: hmac::Key,
}

/// The key file as it applies at one moment.
pub struct Ring {
    pub signing: SigningKey,
    /// The signing key, any that is about to take over, and any whose tokens may still be about.
    pub current: KeySet,
    /// Those and the retired ones, which old records need.
    pub all: KeySet,
    pub(crate) log: LogKey,
    all_logs: Vec<PublicLogKey>,
    sealing: Vec<LessSafeKey>,
    /// Counted from 1.
    seals_with: u8,
    /// A hash of each key in the file.
    pub(crate) held: Vec<Digest>,
    /// Those of the keys that are being used.
    pub(crate) in_use: [Digest; 3],
}

/// 32 bytes from the system's generator.
pub fn random() -> Digest {
    Digest(rand::random())
}

impl Ring {
    /// If this clock is behind the one that wrote the file, the oldest usable key serves.
    fn at(file: &KeyFile, now: Timestamp) -> Result<Self> {
        let mut usable = file.signing.iter().filter_map(|key| Some((key.from, key.private.as_ref()?)));
        let newest = usable.clone().rfind(|(from, _)| *from <= now).or_else(|| usable.next());
        let (_, private) = newest.context("it has no private signing key")?;
        let signing = SigningKey::from_jwk(&private.jwk)?;
        let public = file.signing.iter().rev().map(|key| Ok((PublicKey::from_jwk(&key.public)?, key.until)));
        let public = public.collect::<Result<Vec<_>>>()?;
        let is_signing = |key: &PublicKey| key.thumbprint() == signing.public().thumbprint();
        let others =
            public.iter().filter(|(key, until)| !is_signing(key) && until.is_none_or(|until| now < until));

        let seals_with = u8::try_from(file.sealing.iter().rposition(|key| key.from <= now).unwrap_or(0) + 1)?;
        let sealing = file
            .sealing
            .iter()
            .map(|key| UnboundKey::new(&AES_256_GCM_SIV, &key.key.0).map(LessSafeKey::new));
        // Sealed text names its key by number, so the number is part of what must not change.
        let fingerprint = |number: u8, key: Digest| Digest::of_all(&[b"fingerprint", &[number], &key.0]);
        let mut held: Vec<_> =
            (1..=u8::MAX).zip(&file.sealing).map(|(number, key)| fingerprint(number, key.key)).collect();
        let sealing_now = *held.get(usize::from(seals_with) - 1).context("it has no encryption key")?;
        let in_use = [fingerprint(0, file.hashing), signing.public().thumbprint(), sealing_now];
        held.extend(public.iter().map(|(key, _)| key.thumbprint()).chain(in_use));
        Ok(Self {
            current: [signing.public()].into_iter().chain(others.map(|(key, _)| key)).collect(),
            all: public.iter().map(|(key, _)| key).collect(),
            sealing: sealing.collect::<Result<_, _>>()?,
            signing,
            log: private.log.clone(),
            all_logs: file.signing.iter().rev().map(|key| key.log_public).collect(),
            seals_with,
            held,
            in_use,
        })
    }

    /// Retired ones too.
    pub fn published(&self, log_origin: &str) -> PublicKeys {
        PublicKeys {
            keys: self.all.iter().map(|(_, key)| key.published()).collect(),
            log_keys: self.all_logs.iter().map(|key| key.verifier_key(log_origin)).collect(),
        }
    }
}

impl Keys {
    pub fn load(path: &Path) -> Result<Self> {
        let file = KeyFile::read(path)?;
        let ring = Ring::at(&file, real_time()).with_context(|| format!("in {}", path.display()))?;
        let hashing = hmac::Key::new(hmac::HMAC_SHA256, &file.hashing.0);
        Ok(Self { path: path.to_owned(), ring: ArcSwap::from_pointee(ring), hashing })
    }

    /// Takes up the file as it is now, unless it has lost a key that is being used.
    pub(crate) fn reload(&self, now: Timestamp) -> Result<()> {
        let ring = Ring::at(&KeyFile::read(&self.path)?, now)?;
        let is_whole = self.ring().in_use.iter().all(|key| ring.held.contains(key));
        ensure!(is_whole, "{} lacks a key that is in use: put the newest file back", self.path.display());
        self.ring.store(Arc::new(ring));
        Ok(())
    }

    pub fn ring(&self) -> Guard<Arc<Ring>> {
        self.ring.load()
    }

    /// HMAC-SHA-256 over a purpose and its parts, each with its length.
    pub fn hash(&self, purpose: &str, parts: &[&[u8]]) -> Digest {
        let mut context = hmac::Context::with_key(&self.hashing);
        for part in [purpose.as_bytes()].iter().chain(parts) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut digest = [0; 32];
        digest.copy_from_slice(context.sign().as_ref());
        Digest(digest)
    }

    /// Encrypts JSON so that it opens only in the same `place`. The result is the key's number, a
    /// random nonce, and AES-256-GCM-SIV's output.
    pub fn seal(&self, place: &[u8], mut json: Vec<u8>) -> Result<Vec<u8>> {
        let block = if json.len() <= SHORT_BLOCK { SHORT_BLOCK } else { BLOCK };
        json.resize(json.len().next_multiple_of(block), b' ');
        let nonce: [u8; NONCE_LEN] = rand::random();
        let ring = self.ring();
        let key = ring.sealing.get(usize::from(ring.seals_with) - 1).context("no sealing key")?;
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(place), &mut json)?;
        Ok([&[ring.seals_with][..], &nonce, &json].concat())
    }

    pub fn open(&self, place: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        let (number, rest) = sealed.split_first()?;
        let (nonce, text) = rest.split_first_chunk::<NONCE_LEN>()?;
        let ring = self.ring();
        let key = ring.sealing.get(usize::from(*number).checked_sub(1)?)?;
        let mut text = text.to_vec();
        let opened = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), &mut text);
        opened.ok().map(|json| json.to_vec())
    }

    pub(crate) fn seal_value(&self, place: &str, value: &impl Serialize) -> Result<Vec<u8>> {
        self.seal(place.as_bytes(), serde_json::to_vec(value)?)
    }

    pub(crate) fn open_value<T: serde::de::DeserializeOwned>(&self, place: &str, sealed: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.open(place.as_bytes(), sealed)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> Keys {
        let dir = tempfile::tempdir().unwrap();
        KeyFile::create(&dir.path().join("keys.json")).unwrap();
        assert!(KeyFile::create(&dir.path().join("keys.json")).is_err(), "an existing file is kept");
        Keys::load(&dir.path().join("keys.json")).unwrap()
    }

    #[test]
    fn sealed_text_opens_only_in_its_place_and_with_its_key() {
        let (ours, theirs) = (keys(), keys());
        let sealed = ours.seal_value("listing a", &40_000).unwrap();
        assert_eq!(ours.open_value("listing a", &sealed), Some(40_000));
        assert_eq!(ours.open_value::<u64>("listing b", &sealed), None);
        assert_eq!(theirs.open_value::<u64>("listing a", &sealed), None);
        assert_eq!(sealed.len(), ours.seal_value("listing a", &9).unwrap().len());
    }

    #[test]
    fn a_new_key_is_known_before_it_is_used_and_an_old_one_for_as_long_as_it_is_needed() {
        let dir = tempfile::tempdir().unwrap();
        let (path, from) = (dir.path().join("keys.json"), real_time() + 600);
        KeyFile::create(&path).unwrap();
        let (early, late, first_file) =
            (Keys::load(&path).unwrap(), Keys::load(&path).unwrap(), std::fs::read(&path).unwrap());
        let (old, sealed_before) =
            (early.ring().signing.public().thumbprint(), early.seal_value("a", &1).unwrap());
        KeyFile::rotate(&path, &Rotation { signing: true, sealing: true, from, is_compromised: false })
            .unwrap();
        let state = |keys: &Keys, now| {
            keys.reload(now).unwrap();
            let ring = keys.ring();
            (
                ring.signing.public().thumbprint() == old,
                ring.seals_with,
                ring.current.iter().count(),
                ring.all.iter().count(),
            )
        };
        assert_eq!(state(&early, from + -1), (true, 1, 2, 2));
        assert_eq!(state(&late, from), (false, 2, 2, 2));
        assert_eq!(state(&late, from + 3600), (false, 2, 1, 2));
        assert_eq!(early.open_value("a", &late.seal_value("a", &2).unwrap()), Some(2));
        assert_eq!(late.open_value("a", &sealed_before), Some(1));

        std::fs::write(&path, first_file).unwrap();
        assert!(late.reload(from).unwrap_err().to_string().contains("lacks a key"));
        assert_eq!(late.ring().seals_with, 2);
    }

    #[test]
    fn parts_cannot_be_shifted_into_one_another() {
        let keys = keys();
        assert_ne!(keys.hash("p", &[b"ab", b"c"]), keys.hash("p", &[b"a", b"bc"]));
    }
}
