//! Term sets. One data file per category says which terms a seller signs and which facts an item
//! may have. It drives the form, the checks here, and the published schema.

mod check;
mod fact;
mod load;
mod schema;

use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    json,
    noun::{Digital, PublicTerms},
    price::Price,
    request::Values,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    check::{Fault, Problem},
    fact::Fact,
    load::BadTermSet,
};
use crate::rules::Market;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TermSet {
    /// Such as `goods.small/1`.
    pub name: String,
    pub title: String,
    /// Whether its items are delivered through the gateway.
    #[serde(default)]
    pub digital: bool,
    pub terms: Vec<Term>,
    #[serde(default)]
    pub facts: Vec<Fact>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Term {
    pub name: String,
    pub label: String,
    #[serde(default)]
    pub help: String,
    pub r#type: TermType,
    pub visibility: Visibility,
    /// For a price, a share of the list price. For a time, days from now. For choices, a list or
    /// `"all"`.
    pub default: Option<Value>,
    /// The three terms that a marketplace configures take theirs from there.
    #[serde(default)]
    pub options: Vec<String>,
    #[serde(default)]
    pub constraints: Constraints,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TermType {
    Price,
    Time,
    Integer,
    Boolean,
    /// One of the options.
    Choice,
    /// Any number of the options.
    Choices,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Visibility {
    Public,
    Private,
}

/// RCTP's closed set. A price is measured in minor units, a time in days from now, and choices by
/// their number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gt_term: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lt_term: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lte_list_price: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_ratio_of_list_price: Option<f64>,
}

/// What terms are judged against.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub market: &'a Market,
    pub list_price: Price,
    pub now: Timestamp,
}

/// A whole set of terms that passed [`TermSet::check`]. Like [`crate::floor::Private`], it cannot
/// be printed or serialised.
#[derive(Clone)]
pub struct Terms {
    values: Values,
    floor: u64,
}

impl Terms {
    pub fn open_for_seller(&self) -> &Values {
        &self.values
    }

    pub(crate) fn floor(&self) -> u64 {
        self.floor
    }
}

/// Terms as a seller signs them.
#[derive(Clone)]
pub struct SignedTerms {
    pub terms: Terms,
    /// Secret random bytes.
    pub salt: Digest,
    /// For a first approval, the seller's latest closed listing with the same title.
    pub same_title_listing: Option<rctp_wire::id::ListingId>,
}

impl SignedTerms {
    pub fn commitment(&self) -> Result<Digest, Refusal> {
        commitment(&self.terms.values, self.salt)
    }
}

/// SHA-256 over the salt and the terms' RFC 8785 form.
pub fn commitment(terms: &Values, salt: Digest) -> Result<Digest, Refusal> {
    Ok(Digest::of_all(&[&salt.0, &json::canonical(terms).map_err(|_| unusable())?]))
}

impl TermSet {
    /// The members that are terms of this set. Others are never stored.
    pub(crate) fn known_terms(&self, values: &Values) -> Values {
        self.pick(values, |_| true)
    }

    pub(crate) fn public(&self, terms: &Terms, facts: &Values) -> Result<PublicTerms, Refusal> {
        let public = self.pick(&terms.values, |term| term.visibility == Visibility::Public);
        let public =
            serde_json::from_value(Value::Object(public.into_iter().collect())).map_err(|_| unusable())?;
        let promise = self.facts.iter().find(|fact| fact.is_promise()).and_then(|fact| facts.get(&fact.name));
        let sha256 = promise.map(Deserialize::deserialize).transpose().map_err(|_| unusable())?;
        Ok(PublicTerms { digital: self.digital.then_some(Digital { sha256 }), ..public })
    }

    fn pick(&self, values: &Values, wanted: impl Fn(&Term) -> bool) -> Values {
        let wanted = self.terms.iter().filter(|term| wanted(term));
        wanted.filter_map(|term| Some((term.name.clone(), values.get(&term.name)?.clone()))).collect()
    }

    pub fn term(&self, name: &str) -> Option<&Term> {
        self.terms.iter().find(|term| term.name == name)
    }
}

impl Term {
    pub fn options<'a>(&'a self, market: &'a Market) -> &'a [String] {
        match self.name.as_str() {
            _ if !self.options.is_empty() => &self.options,
            "fulfillment_options" => &market.fulfillment_options,
            "payment_terms" => &market.payment_terms,
            "buyer_requirements" => &market.buyer_requirements,
            _ => &[],
        }
    }
}

fn unusable() -> Refusal {
    Reason::Unavailable.because("These terms cannot be used. Tell the marketplace.")
}
