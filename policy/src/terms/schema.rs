//! A term set as a JSON Schema, for agents that fill in `prefill` and `facts`.

use rctp_wire::event::Sha256;
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

use super::{
    Fact, Term, TermSet, TermType,
    fact::{FactType, MAX_TEXT},
};
use crate::rules::Market;

impl TermSet {
    pub fn schema(&self, market: &Market) -> Value {
        let terms: Map<_, _> =
            self.terms.iter().map(|term| (term.name.clone(), term.schema(market))).collect();
        let facts: Map<_, _> = self.facts.iter().map(|fact| (fact.name.clone(), fact.schema())).collect();
        json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": self.name,
            "description": self.title,
            "type": "object",
            "properties": {
                "prefill": {"type": "object", "properties": terms},
                "facts": {"type": "object", "properties": facts},
            },
        })
    }
}

impl Term {
    fn schema(&self, market: &Market) -> Value {
        let options = self.options(market);
        let shape = match self.r#type {
            TermType::Price => json!({"type": ["object", "integer"], "required": ["amount", "currency"]}),
            TermType::Time => json!({"type": "string", "format": "date-time"}),
            TermType::Integer => json!({"type": "integer"}),
            TermType::Boolean => json!({"type": "boolean"}),
            TermType::Choice => json!({"enum": options}),
            TermType::Choices => json!({"type": "array", "items": {"enum": options}}),
        };
        let about = json!({
            "title": self.label,
            "description": self.help,
            "x-visibility": self.visibility,
            "x-constraints": self.constraints,
        });
        merged(shape, about)
    }
}

impl Fact {
    fn schema(&self) -> Value {
        let shape = match self.r#type {
            FactType::Text => json!({"type": "string", "minLength": 1, "maxLength": MAX_TEXT}),
            FactType::Integer => {
                let (min, max) = self.bounds();
                json!({"type": "integer", "minimum": min, "maximum": max})
            }
            FactType::Boolean => json!({"type": "boolean"}),
            FactType::Choice => json!({"enum": self.options}),
            FactType::Sha256 => Sha256::json_schema(&mut Default::default()).into(),
        };
        merged(shape, json!({"title": self.label, "x-disclosure": self.disclosure}))
    }
}

fn merged(first: Value, second: Value) -> Value {
    let members = [first, second].into_iter().filter_map(|value| value.as_object().cloned());
    Value::Object(members.flatten().collect())
}
