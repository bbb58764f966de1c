//! Compact JWS. josekit assembles and parses them; the signatures come from [`crate::key`], so
//! one implementation of each algorithm serves both JWS and HTTP signatures.

use josekit::{
    JoseError,
    jws::{self, JwsAlgorithm, JwsHeader, JwsSigner, JwsVerifier},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    digest::from_base64url,
    json::{self, JsonError},
    key::{Algorithm, KeySet, PublicKey, SigningKey},
};

/// The longest JWS that is read from a caller.
pub const MAX_LEN: usize = 8 * 1024;

/// A JWS could not be made, read or trusted.
#[derive(Debug, thiserror::Error)]
pub enum JwsError {
    #[error("it is not a compact JWS of at most {MAX_LEN} characters")]
    Malformed,
    #[error("its header must have typ \"{0}\"")]
    WrongType(&'static str),
    #[error("its kid names none of the signer's keys")]
    UnknownKey,
    #[error("its signature does not verify")]
    BadSignature,
    #[error("each disclosure must be well formed, and match one digest by sha-256, sha-384 or sha-512")]
    Disclosures,
    #[error("{0}")]
    Claims(#[from] JsonError),
    #[error("signing failed")]
    Signing,
}

/// The claims of one kind of JWS. Each kind has its own `typ`, so none passes for another.
pub trait Claims: Serialize + DeserializeOwned {
    const TYP: &'static str;

    /// Signs the claims, in their RFC 8785 form.
    fn sign(&self, key: &SigningKey) -> Result<String, JwsError> {
        sign_payload(Self::TYP, &json::canonical(self).map_err(|_| JwsError::Signing)?, key)
    }

    /// The claims of a JWS of this kind that one of `keys` signed.
    fn verify(compact: &str, keys: &KeySet) -> Result<Self, JwsError> {
        let jws = Unverified::parse(compact)?.of_type(Self::TYP)?;
        jws.verify(keys)?;
        jws.claims()
    }
}

/// Signs bytes that are already serialised.
pub fn sign_payload(typ: &str, payload: &[u8], key: &SigningKey) -> Result<String, JwsError> {
    let mut header = JwsHeader::new();
    header.set_token_type(typ);
    sign_under(header, payload, key)
}

/// The same with no `typ`, which nothing else of ours accepts.
pub(crate) fn sign_untyped(payload: &[u8], key: &SigningKey) -> Result<String, JwsError> {
    sign_under(JwsHeader::new(), payload, key)
}

fn sign_under(mut header: JwsHeader, payload: &[u8], key: &SigningKey) -> Result<String, JwsError> {
    header.set_key_id(key.public().thumbprint().to_string());
    jws::serialize_compact(payload, &header, key).map_err(|_| JwsError::Signing)
}

/// A JWS that has been read but not yet checked: its claims say whose keys to check it with.
pub struct Unverified<'a> {
    compact: &'a str,
    header: JwsHeader,
    payload: Vec<u8>,
}

impl<'a> Unverified<'a> {
    pub fn parse(compact: &'a str) -> Result<Self, JwsError> {
        Self::parse_within(compact, MAX_LEN)
    }

    /// For a JWS that carries another inside it.
    pub fn parse_within(compact: &'a str, limit: usize) -> Result<Self, JwsError> {
        if compact.len() > limit {
            return Err(JwsError::Malformed);
        }
        // josekit keeps the last of a repeated name. A JWS is stored as signed, with all the others.
        let header = compact.split('.').next().and_then(from_base64url);
        header.and_then(|header| json::check(&header).ok()).ok_or(JwsError::Malformed)?;
        let (payload, header) = jws::deserialize_compact_with_selector(compact, |header| {
            let reader = READERS.iter().find(|reader| header.algorithm() == Some(reader.0));
            Ok(reader.map(|reader| reader as &dyn JwsVerifier))
        })
        .map_err(|_| JwsError::Malformed)?;
        Ok(Self { compact, header, payload })
    }

    pub fn of_type(self, typ: &'static str) -> Result<Self, JwsError> {
        if self.typ() == Some(typ) { Ok(self) } else { Err(JwsError::WrongType(typ)) }
    }

    pub fn typ(&self) -> Option<&str> {
        self.header.token_type()
    }

    pub fn compact(&self) -> &'a str {
        self.compact
    }

    /// What was signed. Unlike the signature, nobody can change it and still have it verify.
    pub fn signing_input(&self) -> &'a str {
        self.compact.rsplit_once('.').unwrap_or_default().0
    }

    pub fn kid(&self) -> Option<&str> {
        self.header.key_id()
    }

    pub fn header_names(&self) -> impl Iterator<Item = &str> {
        self.header.claims_set().keys().map(String::as_str)
    }

    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    pub fn claims<T: DeserializeOwned>(&self) -> Result<T, JwsError> {
        Ok(json::read(&self.payload)?)
    }

    /// Finds the key that signed it: the one that `kid` names, or without a `kid` any of them.
    pub fn verify<'k>(&self, keys: &'k KeySet) -> Result<&'k PublicKey, JwsError> {
        let mut named = keys.iter().filter(|(kid, _)| self.kid().is_none_or(|k| k == *kid)).peekable();
        named.peek().ok_or(JwsError::UnknownKey)?;
        named.map(|(_, key)| key).find(|key| self.is_signed_by(key)).ok_or(JwsError::BadSignature)
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        // RFC 9864 gave EdDSA over this curve a second name, which newer libraries send.
        let name = match (key.algorithm(), self.header.algorithm()) {
            (Algorithm::Ed25519, Some("Ed25519")) => "Ed25519",
            (algorithm, _) => algorithm.jose_name(),
        };
        let (message, signature) = self.compact.rsplit_once('.').unwrap_or_default();
        self.header.algorithm() == Some(name)
            && from_base64url(signature).is_some_and(|signature| key.verifies(message.as_bytes(), &signature))
    }
}

#[derive(Clone, Copy, Debug)]
struct Name(&'static str);

impl JwsAlgorithm for Name {
    fn name(&self) -> &str {
        self.0
    }

    fn box_clone(&self) -> Box<dyn JwsAlgorithm> {
        Box::new(*self)
    }
}

/// josekit parses only through a verifier, so a bare name is one that checks nothing.
static READERS: [Name; 4] = [Name("ES256"), Name("ES384"), Name("EdDSA"), Name("Ed25519")];

impl JwsVerifier for Name {
    fn algorithm(&self) -> &dyn JwsAlgorithm {
        self
    }

    fn key_id(&self) -> Option<&str> {
        None
    }

    fn verify(&self, _: &[u8], _: &[u8]) -> Result<(), JoseError> {
        Ok(())
    }

    fn box_clone(&self) -> Box<dyn JwsVerifier> {
        Box::new(*self)
    }
}

impl JwsSigner for SigningKey {
    fn algorithm(&self) -> &dyn JwsAlgorithm {
        &Name("ES256")
    }

    fn key_id(&self) -> Option<&str> {
        None
    }

    fn signature_len(&self) -> usize {
        Algorithm::Es256.signature_len()
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, JoseError> {
        SigningKey::sign(self, message).map_err(|error| JoseError::InvalidSignature(error.into()))
    }

    fn box_clone(&self) -> Box<dyn JwsSigner> {
        Box::new(self.clone())
    }
}
