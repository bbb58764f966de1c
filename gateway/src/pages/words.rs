//! The protocol's values, in a seller's words.

use rctp_policy::{
    floor::Private,
    row::{Listing, Menu},
    terms::{Term, TermSet, TermType},
};
use rctp_wire::{
    noun::DealTerms,
    price::Price,
    request::Values,
    time::{DAY, HOUR, MINUTE, Timestamp},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Site,
    amount::{self, Unclear},
    view::Page,
};

impl Site {
    /// Without a string of its own, `like_new` is "Like new". A reverse domain in front is left out.
    pub(super) fn option(&self, full: &str) -> String {
        let id = full.rsplit(':').next().unwrap_or(full);
        [full, id].iter().find_map(|id| self.find(&format!("option-{id}"), &[])).unwrap_or_else(|| {
            let mut letters = id.chars().map(|letter| if letter == '_' { ' ' } else { letter });
            letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
        })
    }

    pub(super) fn date(&self, time: Timestamp) -> String {
        time.format(&self.say("date-format"))
    }

    pub(super) fn time(&self, time: Timestamp) -> String {
        time.format(&self.say("time-format"))
    }

    pub(super) fn time_left(&self, seconds: i64) -> String {
        say!(self, "time-left", days = seconds / DAY, hours = seconds / HOUR, minutes = seconds / MINUTE)
    }

    /// Why the text in the field `label` is not an amount in the currency of `example`.
    pub(super) fn explain_amount_error(&self, label: &str, example: Price, error: Unclear) -> String {
        let currency = example.currency;
        match error {
            Unclear::NotAnAmount => {
                let example = amount::for_field(example);
                say!(self, "term-not-an-amount", term = label, currency = currency, example = example)
            }
            Unclear::TooManyDecimals => {
                say!(self, "term-decimals", term = label, currency = currency, decimals = currency.decimals())
            }
            Unclear::TooLarge => say!(self, "term-too-large", term = label),
            Unclear::Ambiguous(whole, last) => {
                let exact = format!(
                    "{whole}.{}",
                    if currency.decimals() > 2 { format!("{last}0") } else { last.chars().take(2).collect() }
                );
                say!(
                    self,
                    "term-ambiguous",
                    term = label,
                    large = format!("{whole}{last}"),
                    small = whole,
                    exact = exact
                )
            }
        }
    }

    pub(super) fn term_label(&self, term: &Term) -> String {
        self.find(&format!("term-{}", term.name), &[]).unwrap_or_else(|| term.label.clone())
    }

    /// A fact's label, and its value.
    pub(super) fn fact(&self, set: &TermSet, name: &str, value: &Value) -> (String, String) {
        let fact = set.fact(name).ok();
        let label = self.find(&format!("fact-{name}"), &[]).or_else(|| fact.map(|fact| fact.label.clone()));
        let text = value.as_str().filter(|_| fact.is_none_or(|fact| fact.options.is_empty()));
        (label.unwrap_or_else(|| name.to_owned()), text.map_or_else(|| self.value(value), str::to_owned))
    }

    pub(super) fn terms(&self, set: &TermSet, values: &Values) -> Vec<(String, String)> {
        let row = |term: &Term| {
            let value = values.get(&term.name)?;
            let text = match term.r#type {
                TermType::Price => Price::deserialize(value).ok()?.to_string(),
                TermType::Time => self.time(Timestamp::deserialize(value).ok()?),
                _ => self.value(value),
            };
            Some((self.term_label(term), text))
        };
        set.terms.iter().filter_map(row).collect()
    }

    fn value(&self, value: &Value) -> String {
        match value {
            Value::Bool(true) => self.say("yes"),
            Value::Bool(false) => self.say("no"),
            Value::String(option) => self.option(option),
            Value::Array(options) if options.is_empty() => self.say("none"),
            Value::Array(options) => {
                options.iter().map(|option| self.value(option)).collect::<Vec<_>>().join(", ")
            }
            other => other.to_string(),
        }
    }

    pub(super) fn choices(&self, page: &mut Page, terms: &DealTerms) {
        page.detail(self.say("delivery"), self.option(&terms.fulfillment_option_id));
        page.detail(self.say("payment"), self.option(&terms.payment_term_id));
    }

    pub(super) fn purchase(&self, page: &mut Page, terms: &DealTerms, hours_to_complain: Option<u16>) {
        self.choices(page, terms);
        self.time_to_complain(page, hours_to_complain);
    }

    fn time_to_complain(&self, page: &mut Page, hours: Option<u16>) {
        page.details
            .extend(hours.map(|hours| (self.say("time-to-complain"), say!(self, "hours", hours = hours))));
    }

    /// All that a seller agrees to beforehand, when they sell as posted.
    pub(super) fn posted(&self, page: &mut Page, listing: &Listing, menu: Option<&Menu>) {
        let Some(posted) = listing.posted else { return };
        page.detail(self.say("posted-as"), self.say(&format!("format-{}", posted.format)));
        for item in menu.iter().flat_map(|menu| &menu.items) {
            let each =
                item.unit.as_ref().map(|unit| say!(self, "price-each", price = item.price, unit = unit.0));
            page.detail(&item.label.0, each.unwrap_or_else(|| item.price.to_string()));
        }
        let invited: Vec<_> = listing.invited.iter().map(|profile| profile.as_str()).collect();
        page.detail(
            self.say("posted-for"),
            if posted.invited_only { invited.join(" ") } else { self.say("posted-for-anyone") },
        );
        page.detail(self.say("time-to-pay"), say!(self, "minutes", minutes = posted.pay_within_minutes));
        self.time_to_complain(page, posted.answer_within_hours);
    }

    /// Where a price stands against the floor: `Err` if it is under.
    pub(super) fn standing(&self, price: Price, private: &Private) -> Result<String, String> {
        let floor = price.with_amount(private.floor_for_seller());
        // A line must not break between a currency and its amount.
        let whole = |price: Price| price.to_string().replace(' ', "\u{a0}");
        match price.amount.checked_sub(floor.amount) {
            None => Err(say!(self, "under-floor", floor = whole(floor))),
            Some(0) => Ok(self.say("at-floor")),
            Some(over) => Ok(say!(
                self,
                "over-floor",
                difference = whole(price.with_amount(over)),
                floor = whole(floor)
            )),
        }
    }
}
