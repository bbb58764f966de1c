//! Public and private keys, as JWKs and ready to use.

use std::{fmt, sync::Arc};

use aws_lc_rs::{
    encoding::AsBigEndian,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, KeyPair, ParsedPublicKey},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    digest::{Digest, base64url, from_base64url},
    json,
};

/// A key could not be read or used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("only P-256, P-384 and Ed25519 keys are supported")]
    Unsupported,
    #[error("the key's coordinates are not a point on its curve")]
    Malformed,
    #[error("expected a private P-256 key as a JWK, with its `d`")]
    NotPrivate,
    #[error("the cryptography library failed")]
    Failed,
}

/// The signature algorithms that UCP names. A key's curve fixes which one it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Es256,
    Es384,
    Ed25519,
}

impl Algorithm {
    /// Its name in a JWS or JWK.
    pub fn jose_name(self) -> &'static str {
        match self {
            Self::Es256 => "ES256",
            Self::Es384 => "ES384",
            Self::Ed25519 => "EdDSA",
        }
    }

    /// Its name in RFC 9421's registry.
    pub fn http_name(self) -> &'static str {
        match self {
            Self::Es256 => "ecdsa-p256-sha256",
            Self::Es384 => "ecdsa-p384-sha384",
            Self::Ed25519 => "ed25519",
        }
    }

    /// Bytes in a signature.
    pub fn signature_len(self) -> usize {
        match self {
            Self::Es256 | Self::Ed25519 => 64,
            Self::Es384 => 96,
        }
    }
}

/// The members of a JWK that make up a public key, and nothing else that its owner put there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Jwk {
    pub kty: String,
    pub crv: String,
    pub x: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub y: Option<String>,
}

/// The RFC 7638 thumbprint of a JWK of any registered public type.
pub fn thumbprint(jwk: &Value) -> Option<Digest> {
    let names: &[&str] = match jwk.get("kty")?.as_str()? {
        "EC" => &["crv", "kty", "x", "y"],
        "OKP" => &["crv", "kty", "x"],
        "RSA" => &["e", "kty", "n"],
        _ => return None,
    };
    let required: Option<Map<_, _>> =
        names.iter().map(|name| Some(((*name).to_owned(), jwk.get(name)?.clone()))).collect();
    json::canonical(&required?).ok().map(Digest::of)
}

/// A public key, parsed once and cheap to clone.
#[derive(Clone)]
pub struct PublicKey(Arc<Parsed>);

struct Parsed {
    jwk: Jwk,
    algorithm: Algorithm,
    thumbprint: Digest,
    key: ParsedPublicKey,
}

impl PublicKey {
    pub fn from_jwk(jwk: &Jwk) -> Result<Self, KeyError> {
        let (algorithm, verifier): (_, &'static dyn signature::VerificationAlgorithm) =
            match (jwk.kty.as_str(), jwk.crv.as_str()) {
                ("EC", "P-256") => (Algorithm::Es256, &signature::ECDSA_P256_SHA256_FIXED),
                ("EC", "P-384") => (Algorithm::Es384, &signature::ECDSA_P384_SHA384_FIXED),
                ("OKP", "Ed25519") => (Algorithm::Ed25519, &signature::ED25519),
                _ => return Err(KeyError::Unsupported),
            };
        let key = ParsedPublicKey::new(verifier, point(jwk, algorithm).ok_or(KeyError::Malformed)?)
            .map_err(|_| KeyError::Malformed)?;
        let jwk = Jwk { y: jwk.y.clone().filter(|_| jwk.kty == "EC"), ..jwk.clone() };
        let thumbprint = thumbprint(&serde_json::json!(jwk)).ok_or(KeyError::Malformed)?;
        Ok(Self(Arc::new(Parsed { jwk, algorithm, thumbprint, key })))
    }

    pub fn jwk(&self) -> &Jwk {
        &self.0.jwk
    }

    pub fn algorithm(&self) -> Algorithm {
        self.0.algorithm
    }

    pub fn thumbprint(&self) -> Digest {
        self.0.thumbprint
    }

    /// The JWK as a profile lists it, with the thumbprint as its `kid`.
    pub fn published(&self) -> Value {
        #[derive(Serialize)]
        struct Published<'a> {
            kid: Digest,
            #[serde(flatten)]
            jwk: &'a Jwk,
            r#use: &'static str,
            alg: &'static str,
        }
        let alg = self.algorithm().jose_name();
        serde_json::json!(Published { kid: self.thumbprint(), jwk: self.jwk(), r#use: "sig", alg })
    }

    /// Whether `signature` (raw r‖s for ECDSA) is this key's, over `message`.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        self.0.key.verify_sig(message, signature).is_ok()
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "PublicKey({})", self.thumbprint())
    }
}

/// The key as the cryptography library takes it: an uncompressed point, or Ed25519's 32 bytes.
fn point(jwk: &Jwk, algorithm: Algorithm) -> Option<Vec<u8>> {
    let coordinate = |text: &str| from_base64url(text).filter(|c| c.len() == algorithm.signature_len() / 2);
    let x = coordinate(&jwk.x)?;
    match algorithm {
        Algorithm::Ed25519 => Some(x),
        _ => Some([vec![4], x, coordinate(jwk.y.as_deref()?)?].concat()),
    }
}

/// A private P-256 key as a key file holds it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateJwk {
    #[serde(flatten)]
    public: Jwk,
    d: String,
}

/// A private ES256 key, cheap to clone.
#[derive(Clone)]
pub struct SigningKey {
    pair: Arc<EcdsaKeyPair>,
    public: PublicKey,
}

impl SigningKey {
    pub fn generate() -> Result<Self, KeyError> {
        let pair = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING)
            .map_err(|_| KeyError::Failed)?;
        let coordinates = pair.public_key().as_ref().get(1..).and_then(|p| p.split_at_checked(32));
        let (x, y) = coordinates.ok_or(KeyError::Failed)?;
        let jwk = Jwk { kty: "EC".into(), crv: "P-256".into(), x: base64url(x), y: Some(base64url(y)) };
        Ok(Self { public: PublicKey::from_jwk(&jwk)?, pair: Arc::new(pair) })
    }

    pub fn from_jwk(jwk: &PrivateJwk) -> Result<Self, KeyError> {
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            &signature::ECDSA_P256_SHA256_FIXED_SIGNING,
            &from_base64url(&jwk.d).ok_or(KeyError::NotPrivate)?,
            &point(&jwk.public, Algorithm::Es256).ok_or(KeyError::NotPrivate)?,
        )
        .map_err(|_| KeyError::NotPrivate)?;
        Ok(Self { public: PublicKey::from_jwk(&jwk.public)?, pair: Arc::new(pair) })
    }

    pub fn to_jwk(&self) -> Result<PrivateJwk, KeyError> {
        let d = self.pair.private_key().as_be_bytes().map_err(|_| KeyError::Failed)?;
        Ok(PrivateJwk { public: self.public.jwk().clone(), d: base64url(d.as_ref()) })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// Signs `message`, giving raw r‖s.
    pub fn sign(&self, message: &[u8]) -> Result<Vec<u8>, KeyError> {
        let signature = self.pair.sign(&SystemRandom::new(), message);
        signature.map(|s| s.as_ref().to_vec()).map_err(|_| KeyError::Failed)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "SigningKey({})", self.public.thumbprint())
    }
}

/// The signing keys that a profile or a JWK Set lists, by `kid`.
#[derive(Clone, Debug, Default)]
pub struct KeySet(Vec<(String, Result<PublicKey, KeyError>)>);

impl KeySet {
    /// Skips keys that are not for verifying. One that we cannot use is remembered as such, and
    /// does not spoil the rest.
    pub fn from_jwks(jwks: &[Value]) -> Self {
        let for_verifying = |jwk: &&Value| {
            let operations = jwk.get("key_ops").and_then(Value::as_array);
            jwk.get("use").is_none_or(|purpose| purpose != "enc")
                && operations.is_none_or(|all| all.iter().any(|operation| operation == "verify"))
        };
        let named = |jwk: &Value| {
            let key = Jwk::deserialize(jwk).map_err(|_| KeyError::Unsupported);
            Some((jwk.get("kid")?.as_str()?.to_owned(), key.and_then(|k| PublicKey::from_jwk(&k))))
        };
        Self(jwks.iter().filter(for_verifying).filter_map(named).collect())
    }

    /// The key with this `kid`, or why it cannot be used.
    pub fn get(&self, kid: &str) -> Option<&Result<PublicKey, KeyError>> {
        self.0.iter().find(|(name, _)| name == kid).map(|(_, key)| key)
    }

    /// Every usable key, with its `kid`.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &PublicKey)> {
        self.0.iter().filter_map(|(kid, key)| Some((kid.as_str(), key.as_ref().ok()?)))
    }
}

impl<'a> FromIterator<&'a PublicKey> for KeySet {
    fn from_iter<I: IntoIterator<Item = &'a PublicKey>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key.thumbprint().to_string(), Ok(key.clone()))).collect())
    }
}
