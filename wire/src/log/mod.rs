//! The transparency log: an RFC 6962 tree over every entry, and C2SP's signed checkpoints of it.

mod tiles;

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use signed_note::{Note, StandardSigner, StandardVerifier, Verifier, VerifierList};
pub use tiles::{TileId, Tiles};
use tlog_tiles::Hash;

use crate::{digest::Digest, text::travels_as_text};

/// The byte that says Ed25519 in a signed note's key.
const ED25519: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("it is not a checkpoint, which is three lines, an empty one, and a signature")]
    Malformed,
    #[error("none of the log's keys signed the checkpoint")]
    Unsigned,
    #[error("its proof does not lead to the checkpoint, so it is not shown to be in the log")]
    NotIncluded,
    #[error("the newer checkpoint is not shown to extend the older one")]
    NotExtended,
    #[error("the tree lacks a hash that it should have")]
    Incomplete,
    #[error("the log's key cannot be used")]
    Key,
}

/// A hash in the tree, written in base64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node(pub [u8; 32]);

impl Node {
    /// An entry's leaf. The JWS has a randomised signature, so its hash cannot be guessed.
    pub fn leaf(jws: &str) -> Self {
        Self::of_data(&Digest::of(jws).0)
    }

    pub fn of_data(data: &[u8]) -> Self {
        Self(tlog_tiles::record_hash(data).0)
    }
}

impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Hash(self.0).fmt(out)
    }
}

impl FromStr for Node {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Hash::parse_hash(text).map(|hash| Self(hash.0)).map_err(|_| "expected 32 bytes in base64")
    }
}

travels_as_text!(Node, {"type": "string", "contentEncoding": "base64"});

/// That one leaf is in the tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub index: u64,
    pub hashes: Vec<Node>,
}

/// A checkpoint, with proofs that lead to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Proofs {
    /// A C2SP signed note.
    pub checkpoint: String,
    /// For a record's entries in order, up to the first that is not in the log yet.
    #[serde(default)]
    pub proofs: Vec<Proof>,
    /// That it extends the tree of the size that was sent as `since`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consistency: Option<Vec<Node>>,
}

/// The tree at one size.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Node,
}

impl Checkpoint {
    /// One that was signed by one of these verifier keys, under its own origin.
    pub fn open(note: &str, keys: &[String]) -> Result<Self, LogError> {
        let (note, checkpoint) = Self::parse(note)?;
        let keys = keys.iter().filter_map(|key| StandardVerifier::new(key).ok());
        let keys =
            keys.filter(|key| key.name() == checkpoint.origin).map(|key| Box::new(key) as Box<dyn Verifier>);
        note.verify(&VerifierList::new(keys.collect())).map(|_| checkpoint).map_err(|_| LogError::Unsigned)
    }

    /// What a note says, whoever signed it.
    pub fn unverified(note: &str) -> Result<Self, LogError> {
        Self::parse(note).map(|(_, checkpoint)| checkpoint)
    }

    fn parse(note: &str) -> Result<(Note, Self), LogError> {
        let note = Note::from_bytes(note.as_bytes()).map_err(|_| LogError::Malformed)?;
        let body = tlog_tiles::Checkpoint::from_bytes(note.text()).map_err(|_| LogError::Malformed)?;
        Ok((note, Self { origin: body.origin().to_owned(), size: body.size(), root: Node(body.hash().0) }))
    }

    pub fn sign(&self, key: &LogKey) -> Result<String, LogError> {
        let body = tlog_tiles::Checkpoint::new(&self.origin, self.size, Hash(self.root.0), "");
        let body = body.map_err(|_| LogError::Malformed)?.to_bytes();
        let mut note = Note::new(&body, &[]).map_err(|_| LogError::Malformed)?;
        note.add_sigs(&[&key.signer(&self.origin)?]).map_err(|_| LogError::Key)?;
        String::from_utf8(note.to_bytes()).map_err(|_| LogError::Malformed)
    }

    pub fn check_inclusion(&self, leaf: Node, proof: &Proof) -> Result<(), LogError> {
        tlog_tiles::check_record(
            &hashes(&proof.hashes),
            self.size,
            Hash(self.root.0),
            proof.index,
            Hash(leaf.0),
        )
        .map_err(|_| LogError::NotIncluded)
    }

    /// RFC 6962 has no proof from the empty tree.
    pub fn check_extends(&self, older: &Self, proof: &[Node]) -> Result<(), LogError> {
        let (root, old_root) = (Hash(self.root.0), Hash(older.root.0));
        let holds = older.size > 0
            && self.origin == older.origin
            && tlog_tiles::check_tree(&hashes(proof), self.size, root, older.size, old_root).is_ok();
        if holds { Ok(()) } else { Err(LogError::NotExtended) }
    }
}

fn hashes(nodes: &[Node]) -> Vec<Hash> {
    nodes.iter().map(|node| Hash(node.0)).collect()
}

/// A private Ed25519 key, as its seed.
#[derive(Clone, Serialize, Deserialize)]
pub struct LogKey(pub Digest);

/// Its public half.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PublicLogKey(Digest);

impl LogKey {
    pub fn public(&self) -> PublicLogKey {
        PublicLogKey(Digest(ed25519_dalek::SigningKey::from_bytes(&self.0.0).verifying_key().to_bytes()))
    }

    fn signer(&self, origin: &str) -> Result<StandardSigner, LogError> {
        StandardSigner::new(&format!("PRIVATE+KEY+{}", self.public().encode(origin, self.0)))
            .map_err(|_| LogError::Key)
    }
}

impl PublicLogKey {
    /// As it is published, for the log of this origin.
    pub fn verifier_key(self, origin: &str) -> String {
        self.encode(origin, self.0)
    }

    fn encode(self, origin: &str, half: Digest) -> String {
        let typed = |key: Digest| [&[ED25519][..], &key.0].concat();
        format!(
            "{origin}+{:08x}+{}",
            signed_note::key_id(origin, &typed(self.0)),
            BASE64_STANDARD.encode(typed(half))
        )
    }
}
