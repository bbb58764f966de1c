//! Checking the terms that a seller is about to sign. Faults are for that seller alone.

use rctp_wire::{
    price::{MAX_AMOUNT, Price},
    request::Values,
    time::{DAY, Timestamp},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Setting, Term, TermSet, TermType, Terms};

/// What is wrong with one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub term: String,
    pub problem: Problem,
}

/// A limit is in the term's own measure: minor units, days from now, or a count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Problem {
    Missing,
    WrongType,
    NotInTheFuture,
    Min(i64),
    Max(i64),
    OverListPrice,
    NotMoreThan(String),
    NotLessThan(String),
}

impl TermSet {
    /// Fills in the defaults, and checks every type and constraint.
    pub fn check(&self, given: &Values, setting: Setting<'_>) -> Result<Terms, Vec<Fault>> {
        let (mut values, mut faults) = (Values::new(), Vec::new());
        for term in &self.terms {
            let value = given.get(&term.name).cloned().or_else(|| term.default_value(setting));
            match value
                .ok_or(Problem::Missing)
                .and_then(|value| term.read(&value, setting).ok_or(Problem::WrongType))
            {
                Ok(value) => drop(values.insert(term.name.clone(), value)),
                Err(problem) => faults.push(term.fault(problem)),
            }
        }
        let broken = |term: &Term| Some(term.fault(self.broken_constraint(term, &values, setting)?));
        faults.extend(self.terms.iter().filter_map(broken));
        match values.get("floor").and_then(|floor| floor.get("amount")?.as_u64()) {
            Some(floor) if faults.is_empty() => Ok(Terms { values, floor }),
            _ => Err(faults),
        }
    }

    fn broken_constraint(&self, term: &Term, values: &Values, setting: Setting<'_>) -> Option<Problem> {
        let limits = &term.constraints;
        let size = term.measure(values.get(&term.name)?, setting.now)?;
        let other = |name: &Option<String>| {
            let other = self.term(name.as_ref()?)?;
            Some((other.measure(values.get(&other.name)?, setting.now)?, other.name.clone()))
        };
        let list_price = setting.list_price;
        let least_share = limits.min_ratio_of_list_price.map(|ratio| share(list_price.amount, ratio));
        let min = limits.min.max(least_share.map(u64::cast_signed));

        if term.r#type == TermType::Time && size <= 0 {
            Some(Problem::NotInTheFuture)
        } else if let Some(min) = min.filter(|min| size < term.in_units(*min)) {
            Some(Problem::Min(min))
        } else if let Some(max) = limits.max.filter(|max| size > term.in_units(*max)) {
            Some(Problem::Max(max))
        } else if limits.lte_list_price && size > list_price.amount.cast_signed() {
            Some(Problem::OverListPrice)
        } else if let Some((_, name)) = other(&limits.gt_term).filter(|(other, _)| size <= *other) {
            Some(Problem::NotMoreThan(name))
        } else {
            other(&limits.lt_term)
                .filter(|(other, _)| size >= *other)
                .map(|(_, name)| Problem::NotLessThan(name))
        }
    }
}

impl Term {
    fn fault(&self, problem: Problem) -> Fault {
        Fault { term: self.name.clone(), problem }
    }

    pub fn default_value(&self, setting: Setting<'_>) -> Option<Value> {
        let default = self.default.as_ref()?;
        Some(match self.r#type {
            TermType::Price => json!(share(setting.list_price.amount, default.as_f64()?)),
            TermType::Time => json!(setting.now + default.as_i64()?.saturating_mul(DAY)),
            TermType::Choices if default == "all" => json!(self.options(setting.market)),
            _ => default.clone(),
        })
    }

    /// The value in its one stored form, if it has the term's type.
    pub fn read(&self, value: &Value, setting: Setting<'_>) -> Option<Value> {
        let options = self.options(setting.market);
        let is_option = |value: &Value| options.iter().any(|option| value == option);
        let currency = setting.list_price.currency;
        match self.r#type {
            TermType::Price => (value.as_u64().filter(|amount| *amount <= MAX_AMOUNT))
                .map(|amount| Price { amount, currency })
                .or_else(|| Price::deserialize(value).ok().filter(|price| price.currency == currency))
                .map(|price| json!(price)),
            TermType::Time => Timestamp::deserialize(value).ok().map(|time| json!(time)),
            TermType::Integer => {
                value.as_i64().filter(|number| number.unsigned_abs() <= MAX_AMOUNT).map(Value::from)
            }
            TermType::Boolean => value.as_bool().map(Value::from),
            TermType::Choice => is_option(value).then(|| value.clone()),
            TermType::Choices => {
                let chosen = value.as_array().filter(|chosen| chosen.iter().all(is_option))?;
                Some(
                    options
                        .iter()
                        .map(|option| json!(option))
                        .filter(|option| chosen.contains(option))
                        .collect(),
                )
            }
        }
    }

    /// The number that constraints compare: minor units, seconds from now, or a count.
    fn measure(&self, value: &Value, now: Timestamp) -> Option<i64> {
        match self.r#type {
            TermType::Price => value.get("amount")?.as_i64(),
            TermType::Time => Some(Timestamp::deserialize(value).ok()? - now),
            TermType::Integer => value.as_i64(),
            TermType::Choices => value.as_array()?.len().try_into().ok(),
            TermType::Boolean | TermType::Choice => None,
        }
    }

    fn in_units(&self, limit: i64) -> i64 {
        if self.r#type == TermType::Time { limit.saturating_mul(DAY) } else { limit }
    }
}

/// Rounded up, and exact for any ratio with up to six decimals.
fn share(amount: u64, ratio: f64) -> u64 {
    const MILLION: u128 = 1_000_000;
    let millionths = (ratio.clamp(0.0, 1.0) * 1e6).round() as u128;
    (u128::from(amount) * millionths).div_ceil(MILLION) as u64
}
