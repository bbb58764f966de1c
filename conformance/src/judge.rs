//! Comparing an answer with what is expected of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use rctp_client::Answer;
use rctp_wire::{
    digest::from_base64url,
    key::KeySet,
    noun::Record,
    record::{self, VerifiedEntry},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::template::{find, set};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Expectation {
    /// The status, the decision and the reason: `403 forbid below_floor`. Without it, any success.
    is: Option<String>,
    /// Values by dotted path.
    body: Map<String, Value>,
    /// Paths that must be missing or null.
    absent: Vec<String>,
    /// Text that each header must contain.
    headers: BTreeMap<String, String>,
    /// Text that must be nowhere in the answer, not even inside a JWS.
    lacks: Vec<String>,
}

/// Checks what must hold for every answer. Gives its body, with the payloads of its receipt and
/// its record's entries added as `receipt` and `entries`.
pub(crate) fn read(answer: &Answer, keys: &KeySet) -> Result<Value> {
    let mut body = answer.json().unwrap_or_default();
    if let Some(reason) = answer.decision.verdict.reason() {
        let code = find(&body, "messages.0.code").or_else(|| find(&body, "code"));
        ensure!(
            code == Some(reason.to_string().into()),
            "the body's code is not the decision's reason, {reason}"
        );
    }
    if let Some(receipt) = answer.receipt() {
        let entry = VerifiedEntry::read(receipt, keys).context("the receipt does not verify")?.entry;
        set(&mut body, "receipt", serde_json::to_value(entry)?);
    }
    if let Some(record) = body.get("record") {
        let verified = record::verify(&Record::deserialize(record)?, keys);
        let entries: Vec<_> = verified.entries.into_iter().map(|verified| verified.entry).collect();
        set(&mut body, "entries", serde_json::to_value(entries)?);
        set(&mut body, "sound", verified.bad.is_none().into());
    }
    Ok(body)
}

impl Expectation {
    pub(crate) fn check(&self, answer: &Answer, body: &Value) -> Result<()> {
        let verdict = answer.decision.verdict;
        let reason = verdict.reason().map(|reason| format!(" {reason}")).unwrap_or_default();
        let is = format!("{} {}{reason}", answer.status.as_u16(), verdict.name());
        let as_expected = self.is.as_ref().map_or(answer.status.is_success(), |expected| *expected == is);
        let (expected, text) =
            (self.is.as_deref().unwrap_or("success"), String::from_utf8_lossy(&answer.body));
        ensure!(as_expected, "expected {expected}, and got {is}: {text:.400}");

        for (path, expected) in &self.body {
            let found = find(body, path).unwrap_or_default();
            ensure!(found == *expected, "expected {path} to be {expected}, and it is {found}");
        }
        for path in &self.absent {
            ensure!(find(body, path).unwrap_or_default().is_null(), "expected no {path}");
        }
        for (name, part) in &self.headers {
            let value = answer.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            ensure!(value.contains(part), "expected {name} to contain {part}, and it is {value:?}");
        }
        let everything = with_payloads(&format!("{:?} {text}", answer.headers));
        match self.lacks.iter().find(|secret| everything.contains(*secret)) {
            Some(secret) => anyhow::bail!("the answer holds {secret}"),
            None => Ok(()),
        }
    }
}

/// The text, and then every JSON payload in it, decoded.
fn with_payloads(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_'));
    let payloads = words.filter(|word| word.starts_with("eyJ")).filter_map(from_base64url);
    payloads.fold(text.to_owned(), |all, payload| all + &with_payloads(&String::from_utf8_lossy(&payload)))
}
