//! A form with one amount, which its seller types and then reads back.

use std::ops::RangeInclusive;

use axum::response::IntoResponse;
use http::StatusCode;
use rctp_wire::price::Price;

use super::{
    Posted, amount,
    site::Site,
    view::{Field, Form, Input, Page},
};

const AMOUNT_FIELD: &str = "amount";

pub(super) struct AmountForm<'a> {
    pub(super) site: &'a Site,
    /// What is shown around the form.
    pub(super) page: Page,
    pub(super) label: String,
    /// The amounts that are allowed, in minor units.
    pub(super) range: RangeInclusive<u64>,
    /// Gives the currency, and is shown in the message for an amount that cannot be parsed.
    pub(super) example: Price,
}

impl AmountForm<'_> {
    pub(super) fn build_page(self, value: &str, error: Option<String>) -> Page {
        let currency = self.example.currency;
        let decimals = Some(currency.decimals());
        let input = Input::Typed { kind: "text", mode: "decimal", value: value.into(), decimals };
        let field =
            Field { error, ..Field::new(AMOUNT_FIELD, &format!("{} ({currency})", self.label), input) };
        let form = Form { fields: vec![field], submit: self.site.say("continue"), deny: None };
        Page { form: Some(form), ..self.page }
    }

    /// The posted amount, or else the form again: with an error, or because the seller asked to edit it.
    pub(super) fn parse_amount(self, posted: &Posted) -> Result<Price, Box<axum::response::Response>> {
        let (site, label, typed) = (self.site, &self.label, posted.get(AMOUNT_FIELD));
        if posted.wants_editing() {
            return Err(Box::new(self.build_page(typed, None).into_response()));
        }
        let [min, max] = [self.range.start(), self.range.end()].map(|limit| self.example.with_amount(*limit));
        let message = match amount::parse(typed, self.example.currency) {
            Ok(amount) if amount < min.amount => say!(site, "term-min", term = label, limit = min),
            Ok(amount) if amount > max.amount => say!(site, "term-max", term = label, limit = max),
            Ok(amount) => return Ok(self.example.with_amount(amount)),
            Err(error) => site.explain_amount_error(label, self.example, error),
        };
        let page = self.build_page(typed, Some(message));
        Err(Box::new((StatusCode::UNPROCESSABLE_ENTITY, page).into_response()))
    }
}
