//! Listings that are sold as posted, with no haggling: at a fixed price, or from a menu.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use crate::{
    event::Sha256,
    id::ListingId,
    noun::names,
    price::Price,
    request::{Code, Text},
};

names!(PostedFormat { FixedPrice, Menu });

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Posted {
    pub format: PostedFormat,
    pub invited_only: bool,
    pub pay_within_minutes: u16,
    /// For a digital item, the buyer's `release_after_hours`, if the seller has fixed them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer_within_hours: Option<u16>,
}

/// Something that can be ordered any number of times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MenuItem {
    pub sku: Code<1>,
    pub label: Text<100>,
    /// For one.
    pub price: Price,
    /// What one is, such as `page`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Text<40>>,
}

/// What a menu's single-use listing is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    pub menu_id: ListingId,
    /// A job that is not on the menu has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sku: Option<Code<1>>,
    pub quantity: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief_sha256: Option<Sha256>,
}
