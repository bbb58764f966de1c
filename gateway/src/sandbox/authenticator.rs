//! A passkey in software. It makes the same bytes as a phone's, so the pages cannot tell.

use anyhow::{Context, Result};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use ciborium::cbor;
use rctp_wire::digest::{Digest, base64url, from_base64url};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const USER_PRESENT: u8 = 0x01;
pub const USER_VERIFIED: u8 = 0x04;
pub const BACKUP_ELIGIBLE: u8 = 0x08;
const HAS_CREDENTIAL: u8 = 0x40;

/// Its counter stays 0, as a synced passkey's does.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authenticator {
    id: Digest,
    pkcs8: String,
    /// WebAuthn's flags, as it reports them.
    pub flags: u8,
}

impl Authenticator {
    pub fn generate() -> Result<Self> {
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &SystemRandom::new())?;
        Ok(Self { id: crate::keys::random(), pkcs8: base64url(pkcs8), flags: USER_PRESENT | USER_VERIFIED })
    }

    /// Whether an enrolment's options list it among the passkeys that the seller already has.
    pub(super) fn is_among(&self, options: Option<&Value>) -> bool {
        let held = options.and_then(|options| options.pointer("/publicKey/excludeCredentials")?.as_array());
        held.into_iter().flatten().any(|credential| credential.get("id") == Some(&json!(self.id)))
    }

    /// What `navigator.credentials.create` would give.
    pub(super) fn create(&self, options: &Value, origin: &str) -> Result<Value> {
        let pair = self.pair()?;
        let (x, y) = pair.public_key().as_ref().get(1..).context("no public key")?.split_at(32);
        let bytes = |bytes: &[u8]| ciborium::Value::Bytes(bytes.to_vec());
        let key = cbor!({1 => 2, 3 => -7, -1 => 1, -2 => bytes(x), -3 => bytes(y)})?;

        let mut data = self.data(options, "/publicKey/rp/id", HAS_CREDENTIAL)?;
        data.extend([&[0; 16][..], &32_u16.to_be_bytes(), &self.id.0].concat());
        ciborium::into_writer(&key, &mut data)?;
        let mut attestation = Vec::new();
        ciborium::into_writer(
            &cbor!({"fmt" => "none", "attStmt" => {}, "authData" => bytes(&data)})?,
            &mut attestation,
        )?;
        let client = client_data("webauthn.create", options, origin);
        Ok(self.credential(
            json!({"clientDataJSON": base64url(client), "attestationObject": base64url(attestation)}),
        ))
    }

    /// What `navigator.credentials.get` would give.
    pub(super) fn get(&self, options: &Value, origin: &str) -> Result<Value> {
        let (data, client) =
            (self.data(options, "/publicKey/rpId", 0)?, client_data("webauthn.get", options, origin));
        let signature =
            self.pair()?.sign(&SystemRandom::new(), &[&data[..], &Digest::of(&client).0].concat())?;
        Ok(self.credential(json!({
            "clientDataJSON": base64url(client),
            "authenticatorData": base64url(data),
            "signature": base64url(signature),
        })))
    }

    fn data(&self, options: &Value, site: &str, also: u8) -> Result<Vec<u8>> {
        let site = options.pointer(site).and_then(Value::as_str).context("the options name no site")?;
        Ok([&Digest::of(site).0[..], &[self.flags | also], &[0; 4]].concat())
    }

    fn credential(&self, response: Value) -> Value {
        json!({"id": self.id, "rawId": self.id, "type": "public-key", "response": response})
    }

    fn pair(&self) -> Result<EcdsaKeyPair> {
        let pkcs8 = from_base64url(&self.pkcs8).context("the passkey's file is damaged")?;
        Ok(EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &pkcs8)?)
    }
}

fn client_data(kind: &str, options: &Value, origin: &str) -> String {
    json!({"type": kind, "challenge": options.pointer("/publicKey/challenge"), "origin": origin}).to_string()
}
