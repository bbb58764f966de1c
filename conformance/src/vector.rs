//! The vectors' files. `docs/conformance.md` describes their form.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::{Map, Value};

static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/vectors");

/// A step as it is written, before its `{names}` are filled in.
pub(crate) type Written = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Suite {
    #[serde(rename = "vector")]
    pub(crate) vectors: Vec<Vector>,
    #[serde(rename = "phrase")]
    pub(crate) phrases: BTreeMap<String, Phrase>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vector {
    pub(crate) id: String,
    /// Fixed rules, invariants, or a topic. The reason in `right` counts too.
    pub(crate) rules: Vec<String>,
    pub(crate) says: String,
    /// Whether it needs a gateway that has the settings in `conformance/settings.toml`.
    #[serde(default)]
    pub(crate) custom_settings: bool,
    #[serde(default)]
    pub(crate) agents: BTreeMap<String, Oddity>,
    /// The last is the call that `right` judges.
    pub(crate) steps: Vec<Written>,
    /// Steps that run even if the vector fails.
    #[serde(default)]
    pub(crate) after: Vec<Written>,
    pub(crate) right: Value,
    pub(crate) wrong: Wrong,
}

/// Steps with a name, and the defaults of their arguments.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Phrase {
    #[serde(default)]
    pub(crate) with: Written,
    pub(crate) steps: Vec<Written>,
}

/// How an agent differs from an ordinary one.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Oddity {
    /// Values to set in its profile, by JSON pointer.
    pub(crate) profile: Map<String, Value>,
    /// Another agent, whose operator it shares.
    pub(crate) beside: Option<String>,
    pub(crate) unserved: bool,
    /// Its profile declares AP2.
    pub(crate) ap2: bool,
}

/// What a careless implementation would answer instead.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Wrong {
    pub(crate) why: String,
    pub(crate) is: Option<String>,
    #[serde(default)]
    pub(crate) body: Map<String, Value>,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tamper {
    Unsigned,
    /// Changes a byte of the body after signing.
    Body,
    /// Adds a query after signing.
    Target,
}

/// A step that is ready to run. Exactly one of its first group of members is set.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Step {
    /// A method and a path, which is under `/rctp/v1` unless it starts with `/`.
    pub(crate) call: Option<String>,
    /// The name under which to keep a JWS of `typ` over `body`.
    pub(crate) sign: Option<String>,
    /// The name under which to keep the SHA-256 of `raw`.
    pub(crate) hash: Option<String>,
    /// The name under which to keep `body` in base64url, as an SD-JWT's disclosure is.
    pub(crate) encode: Option<String>,
    /// Verbs to ask the seller for, each with a tier.
    pub(crate) connect: Option<BTreeMap<String, String>>,
    /// Arguments for the driver.
    pub(crate) drive: Option<Vec<Value>>,

    #[serde(rename = "as")]
    pub(crate) agent: String,
    /// `second` is its profile's other key, and `unlisted` is in no profile.
    pub(crate) key: Option<String>,
    /// The agent whose access token to send, if not its own, or `none`.
    pub(crate) token: Option<String>,
    pub(crate) typ: String,
    pub(crate) body: Option<Value>,
    /// A body as exact text, sent `times` over.
    pub(crate) raw: Option<String>,
    pub(crate) times: Option<usize>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) tamper: Option<Tamper>,
    pub(crate) terms: Map<String, Value>,
    /// Whether the driver is expected to be turned away.
    pub(crate) fails: bool,
    pub(crate) expect: Option<Value>,
    pub(crate) save: Option<String>,
}

impl Suite {
    pub(crate) fn load() -> Result<Self> {
        let mut suite = Self::default();
        for file in FILES.files() {
            let text = file.contents_utf8().unwrap_or_default();
            let part: Self = toml::from_str(text).with_context(|| format!("in {}", file.path().display()))?;
            suite.vectors.extend(part.vectors);
            suite.phrases.extend(part.phrases);
        }
        Ok(suite)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rctp_wire::decision::Reason;
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_rule_invariant_and_reason_has_a_vector() {
        let vectors = Suite::load().unwrap().vectors;
        assert!(vectors.len() >= 80);
        assert_eq!(vectors.iter().map(|vector| &vector.id).collect::<BTreeSet<_>>().len(), vectors.len());

        let reasons = vectors.iter().filter_map(|vector| vector.right["is"].as_str()?.split(' ').nth(2));
        let covered: BTreeSet<_> =
            vectors.iter().flat_map(|vector| &vector.rules).map(String::as_str).chain(reasons).collect();
        let rules = (1..=6).map(|n| format!("FR-{n}")).chain((1..=9).map(|n| format!("INV-{n}")));
        // These need a raw socket, or a switch that would reach every other vector. The gateway's own
        // tests have them.
        let elsewhere = [Reason::RequestTimeout, Reason::TradingPaused, Reason::SellerNotChosen];
        let reasons =
            Reason::VARIANTS.iter().filter(|reason| !elsewhere.contains(reason)).map(Reason::to_string);
        let missing: Vec<_> = rules.chain(reasons).filter(|rule| !covered.contains(rule.as_str())).collect();
        assert_eq!(missing, [""; 0]);
    }
}
