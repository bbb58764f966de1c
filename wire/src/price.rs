//! UCP prices: integer minor units of an ISO 4217 currency.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de::Error};

use crate::text::travels_as_text;

/// UCP's largest amount, which JSON carries exactly in every language.
pub const MAX_AMOUNT: u64 = (1 << 53) - 1;

/// An amount of money.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "a price, with an amount in minor units and a currency")]
pub struct Price {
    /// In minor units: 45000 is SGD 450.00, and JPY 45,000.
    #[serde(deserialize_with = "minor_units")]
    #[schemars(range(max = MAX_AMOUNT))]
    pub amount: u64,
    pub currency: Currency,
}

pub(crate) fn minor_units<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    u64::deserialize(input).ok().filter(|amount| *amount <= MAX_AMOUNT).ok_or_else(|| {
        D::Error::custom(format!("expected a whole number of minor units, from 0 to {MAX_AMOUNT}"))
    })
}

impl Price {
    /// Another amount of the same currency.
    pub fn with_amount(self, amount: u64) -> Self {
        Self { amount, ..self }
    }

    /// The amount in major units with no grouping, as a form field holds it: `1200.50`.
    pub fn decimal(self) -> String {
        let (major, minor) = self.parts();
        format!("{major}{minor}")
    }

    fn parts(self) -> (u64, String) {
        let decimals = self.currency.decimals();
        let scale = 10_u64.pow(decimals);
        let minor = match decimals as usize {
            0 => String::new(),
            width => format!(".{:0width$}", self.amount % scale),
        };
        (self.amount / scale, minor)
    }
}

/// As a person reads it: `SGD 1,200.50`.
impl fmt::Display for Price {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (major, minor) = self.parts();
        let digits = major.to_string();
        write!(out, "{} ", self.currency)?;
        for (index, digit) in digits.chars().enumerate() {
            let starts_group = index > 0 && (digits.len() - index) % 3 == 0;
            write!(out, "{}{digit}", if starts_group { "," } else { "" })?;
        }
        out.write_str(&minor)
    }
}

/// An ISO 4217 currency that has a minor unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Currency(iso_currency::Currency);

impl Currency {
    pub fn code(self) -> &'static str {
        self.0.code()
    }

    /// Digits after the decimal mark: 2 for SGD, 0 for JPY, 3 for KWD.
    pub fn decimals(self) -> u32 {
        self.0.exponent().map_or(0, u32::from)
    }

    /// The sign that people write for it, such as `S$` or `€`.
    pub fn symbol(self) -> String {
        self.0.symbol().symbol
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.code())
    }
}

impl FromStr for Currency {
    type Err = &'static str;

    fn from_str(code: &str) -> Result<Self, Self::Err> {
        iso_currency::Currency::from_code(code)
            .filter(|currency| currency.exponent().is_some())
            .map(Self)
            .ok_or("expected an ISO 4217 currency code in capitals, such as SGD")
    }
}

travels_as_text!(Currency, {"type": "string", "pattern": "^[A-Z]{3}$"});
