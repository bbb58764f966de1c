//! SD-JWT (RFC 9901): a JWS, and those of its claims that the holder has chosen to disclose.

use std::collections::HashSet;

use affinidi_sd_jwt::{
    Disclosure, SdHasher, Sha256Hasher, Sha384Hasher, Sha512Hasher, holder::resolve_claims,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    digest::from_base64url,
    json,
    jws::{JwsError, Unverified},
};

/// The `typ` of an SD-JWT credential.
pub const TYP: &str = "dc+sd-jwt";

/// One that has been read, and whose signature is yet to be checked.
pub struct SdJwt<'a> {
    pub jws: Unverified<'a>,
    /// With each disclosure in its place, and nothing where one is withheld.
    pub claims: Value,
    /// The JWS and its disclosures, as `sd_hash` covers them.
    pub presented: &'a str,
    /// The JWT that follows the last `~`.
    pub key_binding: Option<&'a str>,
    signed: Value,
    disclosures: Vec<Disclosure>,
    hasher: &'static (dyn SdHasher + Sync),
}

impl<'a> SdJwt<'a> {
    /// A plain JWS is read as one with nothing to disclose.
    pub fn parse(text: &'a str, limit: usize) -> Result<Self, JwsError> {
        if text.len() > limit {
            return Err(JwsError::Malformed);
        }
        let key_binding = text.rsplit_once('~').map(|(_, last)| last).filter(|last| !last.is_empty());
        let presented = text.strip_suffix(key_binding.unwrap_or_default()).unwrap_or(text);
        let mut parts = presented.split_terminator('~');
        let jws = Unverified::parse_within(parts.next().unwrap_or_default(), limit)?;
        let mut signed: Value = jws.claims()?;
        let hasher: &(dyn SdHasher + Sync) = match signed.get("_sd_alg").map(Value::as_str) {
            None | Some(Some("sha-256")) => &Sha256Hasher,
            Some(Some("sha-384")) => &Sha384Hasher,
            Some(Some("sha-512")) => &Sha512Hasher,
            _ => return Err(JwsError::Disclosures),
        };
        // Some wallets list what they delegate as bare digests.
        for item in signed.get_mut("delegate_payload").and_then(Value::as_array_mut).into_iter().flatten() {
            if item.is_string() {
                *item = json!({"...": item});
            }
        }
        let disclosure = |part| {
            json::check(&from_base64url(part)?).ok()?;
            Disclosure::parse(part, hasher).ok()
        };
        let disclosures = parts.map(disclosure).collect::<Option<Vec<_>>>().ok_or(JwsError::Disclosures)?;
        let claims = resolve_claims(&signed, &disclosures).map_err(|_| JwsError::Disclosures)?;
        Ok(Self { jws, claims, presented, key_binding, signed, disclosures, hasher })
    }

    pub fn read<T: for<'de> Deserialize<'de>>(&self) -> Result<T, JwsError> {
        Ok(json::read(self.claims.to_string().as_bytes())?)
    }

    /// A digest by its own `_sd_alg`, in base64url.
    pub fn hash(&self, text: &str) -> String {
        self.hasher.hash_b64(text.as_bytes())
    }

    /// Whether an array under this name, at any depth, has an element that is withheld.
    pub fn withholds_from(&self, name: &str) -> bool {
        let shown: HashSet<_> = self.disclosures.iter().map(|disclosure| &*disclosure.digest).collect();
        let is_withheld = |item: &Value| {
            item.get("...").and_then(Value::as_str).is_some_and(|digest| !shown.contains(digest))
        };
        let disclosed = self.disclosures.iter().map(|one| (one.claim_name.as_deref(), &one.claim_value));
        let mut unseen: Vec<_> = disclosed.chain([(None, &self.signed)]).collect();
        while let Some((under, value)) = unseen.pop() {
            match value {
                Value::Array(items) if under == Some(name) && items.iter().any(is_withheld) => return true,
                Value::Array(items) => unseen.extend(items.iter().map(|item| (None, item))),
                Value::Object(members) => {
                    unseen.extend(members.iter().map(|(name, value)| (Some(&**name), value)))
                }
                _ => {}
            }
        }
        false
    }
}

/// An array whose elements can each be withheld, and the text that follows its JWS to disclose them all.
/// It is padded to `length` and sorted, so that it says nothing of what is withheld.
pub fn conceal(values: &[Value], length: usize) -> Result<(Value, String), JwsError> {
    let padded = values.iter().cloned().chain(std::iter::repeat(Value::Null)).take(length.max(values.len()));
    let disclosures = padded.map(|value| Disclosure::new_array_element(value, &Sha256Hasher));
    let disclosures = disclosures.collect::<Result<Vec<_>, _>>().map_err(|_| JwsError::Signing)?;
    let mut digests: Vec<_> = disclosures.iter().map(|disclosure| &disclosure.digest).collect();
    digests.sort();
    let text =
        disclosures.iter().take(values.len()).fold("~".to_owned(), |text, one| text + &one.serialized + "~");
    Ok((digests.into_iter().map(|digest| json!({"...": digest})).collect(), text))
}
