//! The typed facts that an item may have.

use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    event::Sha256,
    request::{Text, Values},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::TermSet;

pub(super) const MAX_TEXT: usize = 100;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fact {
    pub name: String,
    pub label: String,
    pub(super) r#type: FactType,
    #[serde(default)]
    pub options: Vec<String>,
    pub(super) min: Option<i64>,
    pub(super) max: Option<i64>,
    pub(super) disclosure: Disclosure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum FactType {
    Text,
    Integer,
    Boolean,
    Choice,
    /// The digest of what will be delivered.
    Sha256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Disclosure {
    Listed,
    OnRequest,
}

impl Fact {
    /// The least and the most that an integer may be.
    pub(super) fn bounds(&self) -> (i64, i64) {
        (self.min.unwrap_or(0), self.max.unwrap_or(i32::MAX.into()))
    }

    pub(crate) fn is_promise(&self) -> bool {
        self.r#type == FactType::Sha256
    }

    pub(crate) fn check(&self, value: &Value) -> Result<(), Refusal> {
        let (min, max) = self.bounds();
        let wanted = match self.r#type {
            FactType::Text if Text::<MAX_TEXT>::deserialize(value).is_err() => {
                format!("text of 1 to {MAX_TEXT} characters")
            }
            FactType::Integer if !value.as_i64().is_some_and(|number| (min..=max).contains(&number)) => {
                format!("a whole number from {min} to {max}")
            }
            FactType::Boolean if !value.is_boolean() => "true or false".to_owned(),
            FactType::Choice if !self.options.iter().any(|option| value == option) => {
                format!("one of: {}", self.options.join(", "))
            }
            FactType::Sha256 if Sha256::deserialize(value).is_err() => {
                "a SHA-256 digest in hex or base64url".to_owned()
            }
            _ => return Ok(()),
        };
        Err(Reason::InvalidRequest.because(format!("The fact {} must be {wanted}.", self.name)))
    }
}

impl TermSet {
    pub fn fact(&self, name: &str) -> Result<&Fact, Refusal> {
        self.facts.iter().find(|fact| fact.name == name).ok_or_else(|| {
            let names: Vec<_> = self.facts.iter().map(|fact| fact.name.as_str()).collect();
            Reason::InvalidRequest.because(format!("The facts of {} are: {}.", self.name, names.join(", ")))
        })
    }

    /// The members that are facts of this set, if each has its type.
    pub(crate) fn check_facts(&self, given: &Values) -> Result<Values, Refusal> {
        let known = self.facts.iter().filter_map(|fact| Some((fact, given.get(&fact.name)?)));
        let checked = |(fact, value): (&Fact, &Value)| match fact.check(value) {
            Ok(()) => Ok((fact.name.clone(), value.clone())),
            Err(refusal) => Err(refusal.at(format!("$.facts.{}", fact.name))),
        };
        known.filter(|(_, value)| !value.is_null()).map(checked).collect()
    }

    /// The listed facts, each text as a digest that ignores its case and spacing.
    pub(crate) fn comparable_facts(&self, all: &Values) -> Values {
        let mut facts = self.listed_facts(all);
        for fact in &self.facts {
            let Some(Value::String(text)) = facts.get_mut(&fact.name) else { continue };
            let digest = match fact.r#type {
                FactType::Text => Some(Sha256(Digest::of(
                    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase(),
                ))),
                _ => text.parse().ok().filter(|_| fact.is_promise()),
            };
            digest.inspect(|digest| *text = digest.to_string());
        }
        facts
    }

    pub(crate) fn listed_facts(&self, all: &Values) -> Values {
        let listed = self.facts.iter().filter(|fact| fact.disclosure == Disclosure::Listed);
        listed.filter_map(|fact| Some((fact.name.clone(), all.get(&fact.name)?.clone()))).collect()
    }
}
