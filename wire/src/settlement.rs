//! A deal's money: the totals of its checkout, and each party's share of what is held.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::price::{Currency, Price};

/// The totals of a deal's checkout, in minor units of the deal's currency.
/// `price - discount + fulfillment + tax + fee + other` equals `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// The agreed price of the item.
    pub price: u64,
    /// The sum of all discounts, as a positive number.
    pub discount: u64,
    pub fulfillment: u64,
    pub tax: u64,
    pub fee: u64,
    /// The part of `total` that the other members do not explain, such as a gift card.
    pub other: i64,
    /// What the buyer pays.
    pub total: u64,
}

/// Each party's share, in signed minor units. The shares sum to the deal's holds in `currency`.
/// Until a deal ends, they are what a release would give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settlement {
    pub currency: Currency,
    /// The agreed price, less commission and whatever the seller has given back.
    pub seller: i64,
    /// What goes back to the buyer: refunds, chargebacks and any payment past the total.
    pub buyer: i64,
    /// The remainder. It is negative when the marketplace must add its own money, as for a discount.
    pub marketplace: i64,
}

impl Settlement {
    /// The sum of the three shares.
    pub fn sum_shares(&self) -> i128 {
        [self.seller, self.buyer, self.marketplace].into_iter().map(i128::from).sum()
    }

    /// A signed amount of this settlement's currency, as a person reads it: `-SGD 45.00`.
    pub fn format_amount(&self, amount: i64) -> String {
        let sign = if amount < 0 { "-" } else { "" };
        format!("{sign}{}", Price { amount: amount.unsigned_abs(), currency: self.currency })
    }
}

impl fmt::Display for Settlement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [seller, buyer, marketplace] =
            [self.seller, self.buyer, self.marketplace].map(|share| self.format_amount(share));
        write!(out, "seller {seller}, buyer {buyer}, marketplace {marketplace}")
    }
}

/// The part of a repayment that the holder has yet to collect from the seller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RepaymentDue {
    pub amount: Price,
    /// The part of `amount` that goes to the buyer, who never gets more than they paid. The rest is the marketplace's.
    pub to_buyer: Price,
}
