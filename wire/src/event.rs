//! Events: what a party observed about a deal, signed by that party.
//!
//! An event is stored as it was signed, so each member has a closed form with no room for prose, a
//! tracking number or a name.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
use uuid::Uuid;

use crate::{
    digest::Digest,
    id::DealId,
    jws::Claims,
    namespace::Namespace,
    noun::names,
    price::{Currency, Price},
    profile::ProfileUrl,
    text::travels_as_text,
    time::Timestamp,
};

/// The claims of an `rctp-event+jwt`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// The observer's profile.
    pub iss: ProfileUrl,
    /// The gateway's public URL.
    pub aud: String,
    pub jti: Uuid,
    pub deal_id: DealId,
    pub r#type: EventType,
    pub occurred_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "closed_price")]
    pub amount: Option<Price>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<ScheduleId>,
    /// The `jti` of the `funds_held` that a `released`, a `refund` or a chargeback is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Rejection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    /// The digest of a digital delivery, or of evidence that is kept elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Sha256>,
    /// In a revised delivery, the digest of the one that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revises: Option<Sha256>,
    /// In a revised delivery, the `jti` of the buyer's `rejected`. In a handover, that of the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Uuid>,
}

/// What an event means to the gateway that it is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Checkpoint(Checkpoint),
    Addition(Addition),
    /// It is recorded, and changes nothing.
    Informative,
}

impl Event {
    pub fn meaning(&self) -> Meaning {
        let addition = |name| Namespace::of(&self.aud.parse().ok()?).local(name)?.parse().ok();
        match &self.r#type {
            EventType::Checkpoint(checkpoint) => Meaning::Checkpoint(*checkpoint),
            EventType::Named(name) => addition(name).map_or(Meaning::Informative, Meaning::Addition),
        }
    }

    /// Whether its type is one that a holder of funds signs.
    pub fn is_from_holder(&self) -> bool {
        use {Addition::*, Checkpoint::*};
        matches!(
            self.meaning(),
            Meaning::Checkpoint(FundsHeld | Released | Refund)
                | Meaning::Addition(Repaid | Chargeback | ChargebackReversed)
        )
    }
}

impl Claims for Event {
    const TYP: &'static str = "rctp-event+jwt";
}

fn closed_price<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Price>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        deny_unknown_fields,
        expecting = "an object with amount (an integer in minor units) and currency"
    )]
    struct Closed {
        #[serde(deserialize_with = "crate::price::minor_units")]
        amount: u64,
        currency: Currency,
    }
    let price = Option::<Closed>::deserialize(input)?;
    Ok(price.map(|Closed { amount, currency }| Price { amount, currency }))
}

names!(
    /// The events that RCTP acts on.
    Checkpoint {
        FundsHeld,
        Shipped,
        Delivered,
        Return,
        Inspection,
        Accepted,
        Rejected,
        Released,
        Refund,
        Ruling,
    }
);
names!(
    /// The events that this gateway adds, each as `example.market:delivery`.
    Addition { Delivery, Received, Repaid, Handover, Chargeback, ChargebackReversed }
);
names!(Rejection { NotAsDescribed, NotReceived });
names!(
    /// How a return, an inspection or a ruling came out.
    Status {
        Pending,
        Completed,
        #[serde(alias = "pass")]
        Passed,
        #[serde(alias = "fail")]
        Failed,
        Release,
        Refund,
    }
);

/// An event's `type`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventType {
    Checkpoint(Checkpoint),
    /// A reverse-domain name, such as `example.carrier:picked_up_sealed`.
    Named(String),
}

impl FromStr for EventType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(checkpoint) => Ok(Self::Checkpoint(checkpoint)),
            Err(_) if text.contains(['.', ':']) && is_name(text, 288, ".:-") => Ok(Self::Named(text.into())),
            Err(_) => Err(
                "expected funds_held, shipped, delivered, return, inspection, accepted, rejected, released, \
                refund, ruling, or a reverse-domain name in lower case, such as example.market:chargeback",
            ),
        }
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint(checkpoint) => checkpoint.fmt(out),
            Self::Named(name) => out.write_str(name),
        }
    }
}

travels_as_text!(EventType, {"type": "string"});

/// Whether the text is a short name: a lower-case letter, then letters, digits, `_` and `also`.
pub fn is_name(text: &str, max_len: usize, also: &str) -> bool {
    text.len() <= max_len
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_') || also.contains(c))
}

/// The name of a payment schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ScheduleId(pub String);

impl TryFrom<String> for ScheduleId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if is_name(&text, 32, "-") { Ok(Self(text)) } else { Err("expected a schedule's id") }
    }
}

/// A SHA-256 digest, which is read in hex or base64url and written in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sha256(pub Digest);

impl FromStr for Sha256 {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digest = hex::FromHex::from_hex(text).map(Digest).or_else(|_| text.parse());
        digest.map(Self).map_err(|_| "expected a SHA-256 digest in hex or base64url")
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.0.0))
    }
}

travels_as_text!(Sha256, {"type": "string", "pattern": "^([0-9a-fA-F]{64}|[A-Za-z0-9_-]{43})$"});
