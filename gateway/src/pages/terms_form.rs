//! The terms form, built from the term set, and read back as people fill it in.

use std::collections::BTreeMap;

use rctp_policy::{
    row::Listing,
    terms::{Problem, Setting, Term, TermSet, TermType, Terms},
};
use rctp_wire::{price::Price, request::Values, time::Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Posted, Site,
    amount::{self, Unclear},
    view::{Choice, Field, Input},
};

/// A message for each term that is wrong.
pub(super) type Faults = BTreeMap<String, String>;

pub(super) struct TermsForm<'a> {
    pub(super) site: &'a Site,
    pub(super) set: &'a TermSet,
    pub(super) setting: Setting<'a>,
    pub(super) listing: &'a Listing,
    /// The agent's suggestions.
    pub(super) prefill: Option<&'a Values>,
}

impl TermsForm<'_> {
    /// The fields as they start, or as they were posted and with what is wrong.
    pub(super) fn fields(&self, posted: Option<(&Posted, &Faults)>) -> Vec<Field> {
        let field = |term: &Term| {
            let typed = match posted {
                Some((form, _)) => form.all(&term.name).map(str::to_owned).collect(),
                None => self.starting(term).map(|value| typed(term, &value)).unwrap_or_default(),
            };
            let currency =
                (term.r#type == TermType::Price).then(|| format!(" ({})", self.setting.list_price.currency));
            let label = self.site.term_label(term) + &currency.unwrap_or_default();
            Field {
                help: self
                    .site
                    .find(&format!("term-{}-help", term.name), &[])
                    .unwrap_or_else(|| term.help.clone()),
                error: posted.and_then(|(_, faults)| faults.get(&term.name).cloned()),
                is_suggested: posted.is_none() && self.suggested(term).is_some(),
                ..Field::new(&term.name, &label, self.input(term, typed))
            }
        };
        let has_nothing_to_choose =
            |term: &Term| term.r#type == TermType::Choices && term.options(self.setting.market).is_empty();
        self.set.terms.iter().filter(|term| !has_nothing_to_choose(term)).map(field).collect()
    }

    pub(super) fn read(&self, form: &Posted) -> Result<Terms, Faults> {
        let (mut values, mut faults) = (Values::new(), Faults::new());
        for term in &self.set.terms {
            match self.value(term, form) {
                Ok(value) => drop(values.insert(term.name.clone(), value)),
                Err(message) => drop(faults.insert(term.name.clone(), message)),
            }
        }
        let checked = self.set.check(&values, self.setting);
        for fault in checked.as_ref().err().into_iter().flatten() {
            let message = self.set.term(&fault.term).map(|term| self.explain(term, &fault.problem));
            faults.entry(fault.term.clone()).or_insert(message.unwrap_or_default());
        }
        checked.ok().filter(|_| faults.is_empty()).ok_or(faults)
    }

    /// A floor that is far under the list price may be a slip, or an agent's trick.
    pub(super) fn low_floor_warning(&self, floor: Option<&Value>) -> Option<String> {
        let (floor, list) = (Price::deserialize(floor?).ok()?, self.setting.list_price);
        (floor.amount * 2 < list.amount)
            .then(|| say!(self.site, "term-low-floor", floor = floor, list = list))
    }

    pub(super) fn suggested(&self, term: &Term) -> Option<Value> {
        term.read(self.prefill?.get(&term.name)?, self.setting)
    }

    /// The agent's suggestion, or what the seller last signed, or the default.
    fn starting(&self, term: &Term) -> Option<Value> {
        let signed = || self.listing.private.as_ref()?.open_for_seller().0.get(&term.name).cloned();
        self.suggested(term)
            .or_else(signed)
            .or_else(|| term.read(&term.default_value(self.setting)?, self.setting))
    }

    fn input(&self, term: &Term, typed: Vec<String>) -> Input {
        let choice = |id: &str, label| Choice {
            value: id.into(),
            label,
            is_chosen: typed.iter().any(|text| text == id),
        };
        let options =
            || term.options(self.setting.market).iter().map(|id| choice(id, self.site.option(id))).collect();
        let text = |kind, mode, decimals| Input::Typed { kind, mode, value: typed.concat(), decimals };
        match term.r#type {
            TermType::Price => text("text", "decimal", Some(self.setting.list_price.currency.decimals())),
            TermType::Integer => text("text", "numeric", None),
            TermType::Time => text("date", "text", None),
            TermType::Boolean => Input::Options {
                kind: "radio",
                options: vec![choice("true", self.site.say("yes")), choice("false", self.site.say("no"))],
            },
            TermType::Choice => Input::Options { kind: "radio", options: options() },
            TermType::Choices => Input::Options { kind: "checkbox", options: options() },
        }
    }

    fn value(&self, term: &Term, form: &Posted) -> Result<Value, String> {
        let (text, wrong) = (amount::plain(form.get(&term.name)), || self.explain(term, &Problem::WrongType));
        Ok(match term.r#type {
            TermType::Choices => form.all(&term.name).collect(),
            _ if text.is_empty() => return Err(self.explain(term, &Problem::Missing)),
            TermType::Price => amount::parse(&text, self.setting.list_price.currency)
                .map_err(|why| self.unclear(term, why))?
                .into(),
            TermType::Integer => text.trim_end_matches('.').parse::<i64>().map_err(|_| wrong())?.into(),
            TermType::Boolean => text.parse::<bool>().map_err(|_| wrong())?.into(),
            TermType::Choice => form.get(&term.name).into(),
            // A date alone keeps the time of day that the field started with.
            TermType::Time => {
                let start = self.starting(term).and_then(|value| Timestamp::deserialize(value).ok());
                let in_full = format!("{text}{}", start.unwrap_or(self.setting.now).format("T%H:%M:%SZ"));
                json!(text.parse::<Timestamp>().or_else(|_| in_full.parse()).map_err(|_| wrong())?)
            }
        })
    }

    fn unclear(&self, term: &Term, why: Unclear) -> String {
        self.site.explain_amount_error(&self.site.term_label(term), self.setting.list_price, why)
    }

    fn explain(&self, term: &Term, problem: &Problem) -> String {
        let (site, label, list) = (self.site, self.site.term_label(term), self.setting.list_price);
        let other = |name: &str| self.set.term(name).map(|other| site.term_label(other)).unwrap_or_default();
        let measure = |limit: &i64| match term.r#type {
            TermType::Price => list.with_amount(limit.unsigned_abs()).to_string(),
            TermType::Time => say!(site, "term-days-from-now", days = limit),
            _ => limit.to_string(),
        };
        match (problem, term.r#type) {
            (Problem::Missing, _) => say!(site, "term-missing", term = label),
            (Problem::WrongType, TermType::Price) => self.unclear(term, Unclear::NotAnAmount),
            (Problem::WrongType, TermType::Integer) => say!(site, "term-not-a-number", term = label),
            (Problem::WrongType, TermType::Time) => say!(site, "term-not-a-date", term = label),
            (Problem::WrongType, _) => say!(site, "term-not-an-option", term = label),
            (Problem::NotInTheFuture, _) => say!(site, "term-not-in-the-future", term = label),
            (Problem::Min(limit), TermType::Choices) => say!(site, "term-too-few", limit = limit),
            (Problem::Max(limit), TermType::Choices) => say!(site, "term-too-many", limit = limit),
            (Problem::Min(limit), _) => say!(site, "term-min", term = label, limit = measure(limit)),
            (Problem::Max(limit), _) => say!(site, "term-max", term = label, limit = measure(limit)),
            (Problem::OverListPrice, _) => say!(site, "term-over-list-price", term = label, list = list),
            (Problem::NotMoreThan(name), _) => say!(site, "term-not-more", term = label, other = other(name)),
            (Problem::NotLessThan(name), _) => say!(site, "term-not-less", term = label, other = other(name)),
        }
    }
}

/// A value as its field holds it.
fn typed(term: &Term, value: &Value) -> Vec<String> {
    match (term.r#type, value) {
        (TermType::Price, _) => Price::deserialize(value).into_iter().map(amount::for_field).collect(),
        (TermType::Time, _) => {
            Timestamp::deserialize(value).into_iter().map(|time| time.format("%Y-%m-%d")).collect()
        }
        (_, Value::Array(options)) => options.iter().flat_map(|option| typed(term, option)).collect(),
        (_, Value::String(text)) => vec![text.clone()],
        _ => vec![value.to_string()],
    }
}
