//! UCP's rules for a signed request. Everything that needs no key is checked first, so that a
//! hopeless call never makes the verifier fetch a profile.

use sfv::{Dictionary, InnerList, ListEntry, Parser};

use super::{Message, field, required_components, signature_base};
use crate::{
    decision::{Reason, Refusal},
    digest::Digest,
    key::{Algorithm, KeySet, PublicKey},
    time::{MINUTE, Timestamp},
};

/// The most signatures that one request may carry.
pub const MAX_SIGNATURES: usize = 8;
/// How far a signer's clock may be off, and how long `created` without `expires` lasts.
pub const SKEW: i64 = 5 * MINUTE;
const WEB_BOT_AUTH: &str = "web-bot-auth";

/// The signatures on a request that could authenticate it, given the right key.
pub struct Signatures {
    candidates: Vec<Candidate>,
    first_fault: Option<Refusal>,
}

struct Candidate {
    keyid: String,
    alg: Option<String>,
    web_bot_auth: bool,
    base: Vec<u8>,
    signature: Vec<u8>,
}

impl Signatures {
    /// Checks each signature's coverage, age and digest. One that passes is enough.
    pub fn read(message: &Message<'_>, now: Timestamp) -> Result<Self, Refusal> {
        let inputs = dictionary(message, "Signature-Input")?;
        let values = dictionary(message, "Signature")?;
        if inputs.len() > MAX_SIGNATURES {
            return Err(invalid(format!("Send at most {MAX_SIGNATURES} signatures.")));
        }
        let digest = check_digest(message);
        let mut read = Self { candidates: Vec::with_capacity(1), first_fault: None };
        for (label, input) in &inputs {
            match Candidate::read(message, input, values.get(label), now) {
                Ok(candidate) => read.candidates.push(candidate),
                Err(fault) => read.first_fault = read.first_fault.or(Some(fault)),
            }
        }
        match read.first_fault {
            Some(fault) if read.candidates.is_empty() => Err(fault),
            _ => digest.map(|()| read),
        }
    }

    /// The `kid` and key of a signature that verifies.
    pub fn verify<'k>(&self, keys: &'k KeySet) -> Result<(&str, &'k PublicKey), Refusal> {
        let mut faults = Vec::new();
        for candidate in &self.candidates {
            match candidate.verify(keys) {
                Ok(key) => return Ok((&candidate.keyid, key)),
                Err(fault) => faults.push(fault),
            }
        }
        // A signature by someone else's key, such as a proxy's, says least about what went wrong.
        let faults = faults.into_iter().chain(self.first_fault.clone());
        Err(faults.min_by_key(|fault| fault.reason == Reason::KeyNotFound).unwrap_or_else(missing))
    }

    /// Whether a signature names a key that the set lacks, so that a fresh copy may help.
    pub fn names_a_key_outside(&self, keys: &KeySet) -> bool {
        self.candidates.iter().any(|candidate| keys.get(&candidate.keyid).is_none())
    }
}

impl Candidate {
    fn read(
        message: &Message<'_>,
        input: &ListEntry,
        value: Option<&ListEntry>,
        now: Timestamp,
    ) -> Result<Self, Refusal> {
        let ListEntry::InnerList(input) = input else {
            return Err(invalid("Each member of Signature-Input must be a list of components."));
        };
        let signature = value
            .and_then(bytes)
            .ok_or_else(|| invalid("Each label in Signature-Input needs a byte sequence in Signature."))?;
        let keyid = text(input, "keyid")?.ok_or_else(|| invalid("The signature needs a keyid."))?;
        let tag = text(input, "tag")?;
        if tag.is_some_and(|tag| tag != WEB_BOT_AUTH) {
            return Err(invalid("UCP skips a signature whose tag is not \"web-bot-auth\"."));
        }
        check_coverage(message, input)?;
        check_age(input, now)?;
        let base = signature_base(message, input)
            .map_err(|error| invalid(format!("The signature cannot be checked: {error}.")))?;
        Ok(Self {
            keyid: keyid.to_owned(),
            alg: text(input, "alg")?.map(str::to_owned),
            web_bot_auth: tag.is_some(),
            base,
            signature: signature.to_vec(),
        })
    }

    fn verify<'k>(&self, keys: &'k KeySet) -> Result<&'k PublicKey, Refusal> {
        let key = match keys.get(&self.keyid) {
            Some(Ok(key)) => key,
            Some(Err(error)) => {
                let content = format!("The signature's key cannot be used: {error}.");
                return Err(Reason::AlgorithmUnsupported.because(content));
            }
            None => {
                let content = "The signature's keyid is the kid of no signing key in the profile.";
                return Err(Reason::KeyNotFound.because(content));
            }
        };
        let algorithm = key.algorithm();
        if self.alg.as_deref().is_some_and(|alg| alg != algorithm.http_name()) {
            let name = algorithm.http_name();
            return Err(invalid(format!("Leave out alg, or send \"{name}\" for this key.")));
        }
        if self.web_bot_auth && self.keyid != key.thumbprint().to_string() {
            return Err(invalid("A web-bot-auth keyid must be the key's RFC 7638 thumbprint."));
        }
        if key.verifies(&self.base, &self.signature) {
            return Ok(key);
        }
        let length = algorithm.signature_len();
        let is_der = algorithm != Algorithm::Ed25519
            && self.signature.len() != length
            && self.signature.starts_with(&[0x30]);
        Err(invalid(if is_der {
            format!("The signature is in DER. Send raw r||s, {length} bytes.")
        } else {
            let base = String::from_utf8_lossy(&self.base);
            let names = base.lines().filter(|line| line.starts_with("\"@")).collect::<Vec<_>>();
            format!(
                "The signature does not verify. Check that you signed these, the host above all: {}",
                names.join(", ")
            )
        }))
    }
}

fn check_coverage(message: &Message<'_>, input: &InnerList) -> Result<(), Refusal> {
    // Covering one member of a dictionary leaves the rest unsigned. Only Web Bot Auth's header,
    // which is never read here, is meant to be covered that way.
    // `sf` gives many spellings one signature, so it does not cover a field that is used as it is spelled.
    let covers = |name: &str| {
        let is_structured = !matches!(name, "idempotency-key" | "content-type");
        input.items.iter().any(|item| {
            item.bare_item.as_string().is_some_and(|covered| covered.as_str() == name)
                && (name == "signature-agent" || !item.params.contains_key("key"))
                && (is_structured || !item.params.contains_key("sf"))
        })
    };
    match required_components(message).find(|name| !covers(name)) {
        Some(name) => Err(invalid(format!("The signature must also cover \"{name}\"."))),
        None => Ok(()),
    }
}

fn check_age(input: &InnerList, now: Timestamp) -> Result<(), Refusal> {
    let time = |name: &str| match input.params.get(name).map(|value| value.as_integer()) {
        Some(None) => Err(invalid(format!("The signature's {name} must be whole Unix seconds."))),
        seconds => Ok(seconds.flatten().map(|seconds| Timestamp::from_unix(seconds.into()))),
    };
    let (created, expires) = (time("created")?, time("expires")?);
    if created.is_some_and(|created| created > now + SKEW) {
        return Err(invalid(format!("The signature was created in the future. It is now {now}.")));
    }
    if expires.or(created).is_some_and(|end| now > end + SKEW) {
        return Err(invalid(format!("The signature has expired. It is now {now}. Sign again.")));
    }
    Ok(())
}

/// A digest that is sent is checked even with no body, so that a body cannot be stripped.
fn check_digest(message: &Message<'_>) -> Result<(), Refusal> {
    let Some(value) = field(message.headers, "content-digest") else { return Ok(()) };
    let digests = Parser::new(&*value).parse::<Dictionary>().unwrap_or_default();
    match digests.get("sha-256").and_then(bytes) {
        Some(digest) if digest == Digest::of(message.body).0 => Ok(()),
        Some(_) => Err("Content-Digest is not the SHA-256 of the body's bytes as they arrived."),
        None => Err("Content-Digest must have the form sha-256=:<base64>:."),
    }
    .map_err(|content| Reason::DigestMismatch.because(content))
}

fn dictionary(message: &Message<'_>, name: &str) -> Result<Dictionary, Refusal> {
    let value = field(message.headers, name).filter(|value| !value.is_empty()).ok_or_else(missing)?;
    let parsed = Parser::new(&*value).parse();
    parsed.map_err(|error| invalid(format!("{name} is not a structured dictionary: {error}.")))
}

fn text<'a>(input: &'a InnerList, name: &str) -> Result<Option<&'a str>, Refusal> {
    match input.params.get(name).map(|value| value.as_string()) {
        Some(None) => Err(invalid(format!("The signature's {name} must be a quoted string."))),
        value => Ok(value.flatten().map(|value| value.as_str())),
    }
}

fn bytes(entry: &ListEntry) -> Option<&[u8]> {
    match entry {
        ListEntry::Item(item) => item.bare_item.as_byte_sequence(),
        ListEntry::InnerList(_) => None,
    }
}

fn missing() -> Refusal {
    Reason::SignatureMissing
        .because("Sign the request as RFC 9421 says, and send Signature-Input and Signature.")
}

fn invalid(content: impl Into<std::borrow::Cow<'static, str>>) -> Refusal {
    Reason::SignatureInvalid.because(content)
}
