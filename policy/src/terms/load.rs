//! Reading a term set's file. A mistake in one is found at start-up, and never by a seller.

use rctp_wire::{event::is_name, noun::ReleaseCondition, price::Price, time::Timestamp};

use super::{Setting, Term, TermSet, TermType, Visibility, fact::FactType};
use crate::rules::Market;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadTermSet(String);

const MAX_MEMBERS: usize = 64;

/// The terms that the rules act on: name, type, and whether every set must have it.
const BUILT_IN: [(&str, TermType, bool); 10] = [
    ("floor", TermType::Price, true),
    ("available_until", TermType::Time, true),
    ("fulfillment_options", TermType::Choices, true),
    ("payment_terms", TermType::Choices, true),
    ("release_condition", TermType::Choice, true),
    ("deliver_within_days", TermType::Integer, true),
    ("undisputed_hours", TermType::Integer, false),
    ("buyer_requirements", TermType::Choices, false),
    ("deposit", TermType::Price, false),
    ("balance_within_days", TermType::Integer, false),
];

impl TermSet {
    pub fn parse(toml: &str, market: &Market) -> Result<Self, BadTermSet> {
        let set: Self = toml::from_str(toml).map_err(|error| BadTermSet(error.to_string()))?;
        set.validate(market).map_err(BadTermSet)?;
        Ok(set)
    }

    fn validate(&self, market: &Market) -> Result<(), String> {
        let (category, version) = self.name.split_once('/').unwrap_or_default();
        if !is_name(category, 100, ".-") || version.parse::<u16>().is_err() {
            return Err("name must be a category and a version, such as goods.small/1".into());
        }
        check_names("term", self.terms.iter().map(|term| &term.name).collect())?;
        check_names("fact", self.facts.iter().map(|fact| &fact.name).collect())?;
        if let Some((name, ..)) =
            BUILT_IN.iter().find(|(name, _, needed)| *needed && self.term(name).is_none())
        {
            return Err(format!("every term set needs the term {name}"));
        }
        if let Some(fact) = self.facts.iter().find(|f| (f.r#type == FactType::Choice) == f.options.is_empty())
        {
            return Err(format!("fact {}: a choice needs options, and nothing else takes them", fact.name));
        }
        self.validate_digital()?;
        for term in &self.terms {
            self.validate_built_in(term)
                .and_then(|()| self.validate_term(term, market))
                .map_err(|problem| format!("term {}: {problem}", term.name))?;
        }
        Ok(())
    }

    fn validate_digital(&self) -> Result<(), &'static str> {
        let conditions =
            self.term("release_condition").map(|term| term.options.as_slice()).unwrap_or_default();
        if self.term("digital").or(self.term("posted")).is_some() {
            Err("no term can be named digital or posted")
        } else if self.facts.iter().filter(|fact| fact.is_promise()).count() > usize::from(self.digital) {
            Err("only a digital set can have a fact of type sha256, and only one")
        } else if self.digital && conditions != ["undisputed"] {
            Err("a digital set's release_condition has the one option undisputed")
        } else if self.digital && self.term("undisputed_hours").or(self.term("deposit")).is_some() {
            Err("a digital set has no deposit, and no undisputed_hours, which the buyer picks")
        } else {
            Ok(())
        }
    }

    fn validate_built_in(&self, term: &Term) -> Result<(), String> {
        let Some((name, kind, _)) = BUILT_IN.iter().find(|(name, ..)| *name == term.name) else {
            return Ok(());
        };
        let limits = &term.constraints;
        let is_bounded =
            limits.min.is_some_and(|min| min >= 1) && limits.max.is_some_and(|max| max <= 10_000);
        let conditions = || term.options.iter().map(|option| option.parse::<ReleaseCondition>());
        let problem = match *name {
            _ if term.r#type != *kind => return Err(format!("its type must be {kind:?}").to_lowercase()),
            "floor" if term.visibility != Visibility::Private => "it must be private",
            "floor" if !limits.lte_list_price => {
                "it needs lte_list_price, or the list price could be refused"
            }
            "floor" if term.default.is_some() => "it can have no default, which every agent would know",
            "floor" => return Ok(()),
            _ if term.visibility != Visibility::Public => "it must be public",
            "fulfillment_options" | "payment_terms" if limits.min < Some(1) => "it needs min = 1",
            "release_condition" if conditions().any(|condition| condition.is_err()) => {
                "its options must be among accepted, delivered and undisputed"
            }
            "release_condition"
                if !self.digital && conditions().flatten().any(|c| c == ReleaseCondition::Undisputed) =>
            {
                return self
                    .term("undisputed_hours")
                    .map(drop)
                    .ok_or("undisputed needs undisputed_hours".into());
            }
            "deposit" if self.term("balance_within_days").is_none() => "it needs balance_within_days",
            _ if *kind == TermType::Integer && !is_bounded => {
                "it needs min of at least 1, and max of at most 10000"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }

    fn validate_term(&self, term: &Term, market: &Market) -> Result<(), String> {
        let limits = &term.constraints;
        for name in limits.gt_term.iter().chain(&limits.lt_term) {
            if self.term(name).is_none_or(|other| other.r#type != term.r#type || other.name == term.name) {
                return Err(format!(
                    "it is compared with {name}, which must be another term of the same type"
                ));
            }
        }
        let ratio = limits.min_ratio_of_list_price;
        if (limits.lte_list_price || ratio.is_some()) && term.r#type != TermType::Price {
            return Err("only a price can be compared with the list price".into());
        }
        let default_share =
            term.default.as_ref().filter(|_| term.r#type == TermType::Price).and_then(|d| d.as_f64());
        if ratio.into_iter().chain(default_share).any(|share| !(0.0..=1.0).contains(&share)) {
            return Err("a share of the list price must be from 0 to 1".into());
        }
        if limits.min.zip(limits.max).is_some_and(|(min, max)| min > max) {
            return Err("its min is more than its max".into());
        }
        if term.r#type == TermType::Choice && term.options.is_empty() {
            return Err("a choice needs options".into());
        }
        let currency = "USD".parse()?;
        let setting =
            Setting { market, list_price: Price { amount: 100_000, currency }, now: Timestamp::from_unix(0) };
        match (&term.default, term.default_value(setting)) {
            (None, _) => Ok(()),
            (_, None) => Err("its default must be a number".into()),
            (_, Some(value)) => term
                .read(&value, setting)
                .map(drop)
                .ok_or("its default must have its type, and be among any options".into()),
        }
    }
}

fn check_names(what: &str, names: Vec<&String>) -> Result<(), String> {
    if names.len() > MAX_MEMBERS {
        return Err(format!("a term set may have at most {MAX_MEMBERS} {what}s"));
    }
    for (index, name) in names.iter().enumerate() {
        if !is_name(name, 64, ".:-") {
            return Err(format!("{what} {name:?}: a name is up to 64 lower-case letters, digits and _"));
        }
        if names.iter().take(index).any(|earlier| earlier == name) {
            return Err(format!("{what} {name} is listed twice"));
        }
    }
    Ok(())
}
