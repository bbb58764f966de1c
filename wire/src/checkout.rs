//! The signed checkout that an accepted offer becomes, and what a UCP checkout says it sells.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    digest::Digest,
    id::{DealId, ListingId},
    jws::Claims,
    noun::DealTerms,
    posted::Order,
    price::{MAX_AMOUNT, Price},
    settlement::Totals,
};

/// The longest session id, in bytes, that the gateway binds to a deal.
const MAX_SESSION_ID_LENGTH: usize = 256;

/// The value of `RCTP-Deal`. Each part is an id or a number, so none needs escaping.
pub fn format_deal_header(id: DealId, terms: &DealTerms, deposit: Option<Price>) -> String {
    let DealTerms { price, fulfillment_option_id, payment_term_id } = terms;
    let deposit = deposit.map(|deposit| format!(", deposit={}", deposit.amount)).unwrap_or_default();
    format!(
        r#"id="{id}", price={}, currency="{}", fulfillment_option_id="{fulfillment_option_id}", payment_term_id="{payment_term_id}"{deposit}"#,
        price.amount, price.currency
    )
}

/// The key that a token is bound to (RFC 7800), by its thumbprint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confirmation {
    pub jkt: Digest,
}

/// The claims of `checkout.token`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckoutToken {
    pub iss: String,
    pub deal_id: DealId,
    pub listing_id: ListingId,
    pub item_id: String,
    pub deal_terms: DealTerms,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    pub cnf: Confirmation,
    pub nonce: Digest,
    /// Unix seconds.
    pub exp: i64,
}

impl Claims for CheckoutToken {
    const TYP: &'static str = "rctp-checkout+jwt";
}

/// The parts of a UCP checkout, as a request or as an answer, that a deal fixes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Basket {
    /// The session's id, in an answer.
    pub id: Option<String>,
    pub status: Option<String>,
    /// `None` when the document has no `line_items`.
    pub lines: Option<Vec<Line>>,
    pub currency: Option<String>,
    /// The `type` and `amount` of each entry of `totals`.
    pub totals: Vec<(String, Value)>,
    pub fulfillment_methods: Vec<FulfillmentMethod>,
    pub payment_term_id: Option<String>,
}

/// One of `fulfillment.methods`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FulfillmentMethod {
    /// Such as `shipping` or `pickup`. An update request may leave it out.
    pub method_type: Option<String>,
    /// The `selected_option_id` of each group that has one.
    pub selected_option_ids: Vec<String>,
}

/// A member of a checkout whose value differs from the deal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{member} is {actual}; expected {expected}")]
pub struct Mismatch {
    pub member: &'static str,
    pub actual: String,
    pub expected: String,
}

impl Mismatch {
    /// The longest value that an error message quotes, in characters.
    const MAX_QUOTED_LENGTH: usize = 200;

    pub fn new(member: &'static str, actual: impl Into<Value>, expected: impl ToString) -> Self {
        let actual = match actual.into() {
            Value::Null => "missing".to_owned(),
            value => value.to_string().chars().take(Self::MAX_QUOTED_LENGTH).collect(),
        };
        Self { member, actual, expected: expected.to_string() }
    }
}

fn check_equal(
    member: &'static str,
    actual: impl Into<Value>,
    expected: impl Into<Value>,
) -> Result<(), Mismatch> {
    let (actual, expected) = (actual.into(), expected.into());
    if actual == expected { Ok(()) } else { Err(Mismatch::new(member, actual, expected)) }
}

/// One of `line_items`. What is absent or of the wrong type is `None`, and so matches nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line {
    pub item_id: Option<String>,
    pub quantity: Option<u64>,
    pub price: Option<u64>,
}

impl Basket {
    pub fn read(checkout: &Value) -> Self {
        fn each<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
            value.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
        }
        // An upstream may take the number 7 for the id "7", so ids are compared as text.
        let text = |value: &Value, pointer: &str| match value.pointer(pointer)? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let line = |line: &Value| Line {
            item_id: text(line, "/item/id"),
            quantity: line.get("quantity").and_then(Value::as_u64),
            price: line.pointer("/item/price").and_then(Value::as_u64),
        };
        let read_method = |method: &Value| FulfillmentMethod {
            method_type: text(method, "/type"),
            selected_option_ids: each(method, "/groups")
                .filter_map(|group| text(group, "/selected_option_id"))
                .collect(),
        };
        Self {
            id: text(checkout, "/id"),
            status: text(checkout, "/status"),
            lines: checkout.get("line_items").map(|_| each(checkout, "/line_items").map(line).collect()),
            currency: text(checkout, "/currency"),
            totals: each(checkout, "/totals")
                .filter_map(|total| Some((text(total, "/type")?, total.get("amount")?.clone())))
                .collect(),
            fulfillment_methods: each(checkout, "/fulfillment/methods").map(read_method).collect(),
            payment_term_id: text(checkout, "/payment/selected_term_id"),
        }
    }

    /// Checks that an upstream's checkout has a usable session id, and returns it.
    pub fn check_session_id(&self) -> Result<&str, Mismatch> {
        let id = self.id.as_deref();
        id.filter(|id| (1..=MAX_SESSION_ID_LENGTH).contains(&id.len()))
            .ok_or_else(|| Mismatch::new("id", id, format!("a string of 1 to {MAX_SESSION_ID_LENGTH} bytes")))
    }

    /// Checks that `line_items` is one line with one unit of `item_id`, and returns that line.
    pub fn check_item(&self, item_id: &str) -> Result<&Line, Mismatch> {
        let [line] = self.lines.as_deref().unwrap_or_default() else {
            return Err(Mismatch::new("the length of line_items", self.lines.as_ref().map(Vec::len), 1));
        };
        check_equal("line_items[0].item.id", line.item_id.as_deref(), item_id)?;
        check_equal("line_items[0].quantity", line.quantity, 1)?;
        Ok(line)
    }

    /// Checks that an upstream's checkout sells one unit of `item_id` at `price`, and has readable totals.
    pub fn check_sale(&self, item_id: &str, price: Price) -> Result<(), Mismatch> {
        let line = self.check_item(item_id)?;
        check_equal("currency", self.currency.as_deref(), price.currency.code())?;
        check_equal("line_items[0].item.price", line.price, price.amount)?;
        self.find_amounts("subtotal")
            .try_for_each(|subtotal| check_equal("the subtotal in totals", subtotal.clone(), price.amount))?;
        self.parse_totals(price).map(drop)
    }

    /// The itemised totals of a checkout that sells one item at `price`, or `None` if it states no `total`.
    pub fn parse_totals(&self, price: Price) -> Result<Option<Totals>, Mismatch> {
        let total_count = self.find_amounts("total").count();
        if total_count > 1 {
            return Err(Mismatch::new("the number of entries of type total in totals", total_count, 1));
        }
        let Some(total) = self.find_amounts("total").next() else { return Ok(None) };
        let total = total.as_u64().filter(|total| *total <= MAX_AMOUNT).ok_or_else(|| {
            Mismatch::new("the total in totals", total.clone(), format!("an integer from 0 to {MAX_AMOUNT}"))
        })?;
        // Discounts are positive in UCP's early releases, and negative in later ones.
        let sum_amounts = |types: &[&str]| {
            types.iter().flat_map(|total_type| self.find_amounts(total_type)).try_fold(
                0,
                |sum: u64, amount| {
                    let sum = amount.as_i64().and_then(|amount| sum.checked_add(amount.unsigned_abs()));
                    sum.filter(|sum| *sum <= MAX_AMOUNT).ok_or_else(|| {
                        Mismatch::new(
                            "an amount in totals",
                            amount.clone(),
                            format!("an integer of at most {MAX_AMOUNT}"),
                        )
                    })
                },
            )
        };
        let discount = sum_amounts(&["discount", "items_discount"])?;
        let fulfillment = sum_amounts(&["fulfillment"])?;
        let tax = sum_amounts(&["tax"])?;
        let fee = sum_amounts(&["fee"])?;
        let other = (total + discount).cast_signed() - (price.amount + fulfillment + tax + fee).cast_signed();
        Ok(Some(Totals { price: price.amount, discount, fulfillment, tax, fee, other, total }))
    }

    fn find_amounts<'a>(&'a self, total_type: &'a str) -> impl Iterator<Item = &'a Value> {
        self.totals.iter().filter(move |(name, _)| name == total_type).map(|(_, amount)| amount)
    }

    pub fn item_ids(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().flatten().filter_map(|line| line.item_id.as_deref())
    }

    pub fn has_status(&self, status: &str) -> bool {
        self.status.as_deref() == Some(status)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_price() -> Price {
        Price { amount: 45_000, currency: "SGD".parse().unwrap() }
    }

    fn build_basket(member: &str, value: Value) -> Basket {
        let line = json!({"item": {"id": "bike", "price": 45_000}, "quantity": 1});
        let mut checkout = json!({"currency": "SGD", "line_items": [line], "totals": []});
        *checkout.pointer_mut(member).unwrap() = value;
        Basket::read(&checkout)
    }

    fn build_totals(entries: &[(&str, Value)]) -> Value {
        entries.iter().map(|(name, amount)| json!({"type": name, "amount": amount})).collect()
    }

    #[test]
    fn totals_are_the_same_whichever_sign_a_discount_has() {
        for discount in [4500, -4500] {
            let entries = [
                ("discount", discount),
                ("fulfillment", 500),
                ("fulfillment", 300),
                ("tax", 73),
                ("fee", 2200),
                ("gift_card", -1000),
                ("total", 42_573),
            ];
            let basket =
                build_basket("/totals", build_totals(&entries.map(|(name, amount)| (name, amount.into()))));
            let expected = Totals {
                price: 45_000,
                discount: 4500,
                fulfillment: 800,
                tax: 73,
                fee: 2200,
                other: -1000,
                total: 42_573,
            };
            assert_eq!(basket.parse_totals(get_price()), Ok(Some(expected)));
        }
        assert_eq!(build_basket("/totals", Value::Null).parse_totals(get_price()), Ok(None));
    }

    #[test]
    fn a_mismatch_names_the_member_the_value_and_the_expected_value() {
        let total = || ("total", json!(45_000));
        for (member, value, expected) in [
            ("/currency", json!("USD"), r#"currency is "USD"; expected "SGD""#),
            ("/currency", Value::Null, r#"currency is missing; expected "SGD""#),
            ("/line_items", json!([]), "the length of line_items is 0; expected 1"),
            ("/line_items/0/item/id", json!(7), r#"line_items[0].item.id is "7"; expected "bike""#),
            ("/line_items/0/quantity", json!(2), "line_items[0].quantity is 2; expected 1"),
            ("/line_items/0/item/price", json!(2500), "line_items[0].item.price is 2500; expected 45000"),
            (
                "/totals",
                build_totals(&[("subtotal", json!(1))]),
                "the subtotal in totals is 1; expected 45000",
            ),
            ("/totals", build_totals(&[total(), total()]), "of type total in totals is 2; expected 1"),
            (
                "/totals",
                build_totals(&[("total", json!(-1))]),
                "the total in totals is -1; expected an integer",
            ),
            (
                "/totals",
                build_totals(&[("tax", json!("7%")), total()]),
                r#"an amount in totals is "7%"; expected"#,
            ),
        ] {
            let error = build_basket(member, value).check_sale("bike", get_price()).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
