//! The sample shop's shipping options and voucher, and the totals that they give.

use rctp_wire::checkout::Basket;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// It takes 10% off the items.
pub(super) const VOUCHER_CODE: &str = "TENOFF";
/// Each option's id, title and price in minor units.
const SHIPPING_OPTIONS: [(&str, &str, u64); 2] =
    [("standard", "Standard shipping", 500), ("express", "Express shipping", 1500)];

/// What a buyer has chosen in a checkout session, besides its items.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Choices {
    has_shipping: bool,
    shipping_option_id: Option<String>,
    has_voucher: bool,
}

impl Choices {
    pub(super) fn parse(request: &Value) -> Self {
        let mut methods = Basket::read(request).fulfillment_methods.into_iter();
        let shipping = methods.find(|method| method.method_type.as_deref() == Some("shipping"));
        let mut codes = request.pointer("/discounts/codes").and_then(Value::as_array).into_iter().flatten();
        Self {
            has_shipping: shipping.is_some(),
            shipping_option_id: shipping.and_then(|mut method| method.selected_option_ids.pop()),
            has_voucher: codes
                .any(|code| code.as_str().is_some_and(|code| code.eq_ignore_ascii_case(VOUCHER_CODE))),
        }
    }

    /// The `totals`, `fulfillment` and `discounts` members of a checkout whose items cost `subtotal`.
    pub(super) fn build_members(&self, subtotal: u64, line_ids: &[String]) -> Map<String, Value> {
        let build_total = |name: &str, amount: Value| json!({"type": name, "amount": amount});
        let mut members = Map::new();
        let mut totals = vec![build_total("subtotal", subtotal.into())];
        let discount = if self.has_voucher { subtotal / 10 } else { 0 };
        if discount > 0 {
            totals.push(build_total("discount", (-discount.cast_signed()).into()));
            let applied = json!({"code": VOUCHER_CODE, "title": "10% off", "amount": discount});
            members.insert("discounts".into(), json!({"codes": [VOUCHER_CODE], "applied": [applied]}));
        }
        let selected =
            SHIPPING_OPTIONS.iter().find(|(id, ..)| Some(*id) == self.shipping_option_id.as_deref());
        let shipping_price = selected.map(|(.., price)| *price);
        totals.extend(shipping_price.map(|price| build_total("fulfillment", price.into())));
        if self.has_shipping {
            let options = SHIPPING_OPTIONS
                .map(|(id, title, price)| json!({"id": id, "title": title, "totals": [build_total("total", price.into())]}));
            let group = json!({"id": "package", "line_item_ids": line_ids, "options": options, "selected_option_id": selected.map(|(id, ..)| id)});
            let method =
                json!({"id": "shipping", "type": "shipping", "line_item_ids": line_ids, "groups": [group]});
            members.insert("fulfillment".into(), json!({"methods": [method]}));
        }
        totals.push(build_total(
            "total",
            (subtotal - discount).saturating_add(shipping_price.unwrap_or(0)).into(),
        ));
        members.insert("totals".into(), totals.into());
        members
    }
}
