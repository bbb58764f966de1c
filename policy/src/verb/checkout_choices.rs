//! Whether the delivery and payment that a checkout selects are the deal's.

use rctp_wire::checkout::{Basket, FulfillmentMethod, Mismatch};

use crate::{deal::DealState, rules::Market};

const OPTION_MEMBER: &str = "fulfillment.methods[].groups[].selected_option_id";
/// The fulfillment method types that UCP defines.
const SHIPPING: &str = "shipping";
const PICKUP: &str = "pickup";

/// What a checkout document is, which determines how a missing method type is treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Document {
    /// A buyer's request, which may leave a method's type to the session.
    Request,
    Session,
}

pub(super) fn check_choices(
    market: &Market,
    deal: &DealState,
    basket: &Basket,
    document: Document,
) -> Result<(), Mismatch> {
    basket.fulfillment_methods.iter().try_for_each(|method| check_method(market, deal, method, document))?;
    match &basket.payment_term_id {
        Some(id) if *id != deal.terms.payment_term_id => Err(Mismatch::new(
            "payment.selected_term_id",
            id.as_str(),
            format!("{:?}", deal.terms.payment_term_id),
        )),
        _ => Ok(()),
    }
}

/// The deal's option stands for the upstream's option of the same id, and for those that
/// `market.upstream_options` lists for it. With no such list, it also stands for each option of a
/// method whose type is the deal's option, unless that one belongs to another of the marketplace's.
fn check_method(
    market: &Market,
    deal: &DealState,
    method: &FulfillmentMethod,
    document: Document,
) -> Result<(), Mismatch> {
    let agreed = deal.terms.fulfillment_option_id.as_str();
    let listed_ids = market.upstream_options.get(agreed);
    let agreed_type = if deal.in_person { PICKUP } else { agreed };
    let method_type = method.method_type.as_deref();
    let is_agreed_type =
        method_type.map_or(document == Document::Request, |given| [agreed, agreed_type].contains(&given));

    if method.selected_option_ids.is_empty() {
        let is_carried = !deal.in_person && deal.listed.digital.is_none();
        let contradicts_deal = match method_type {
            Some(SHIPPING) => !is_carried,
            Some(PICKUP) => !is_agreed_type,
            _ => false,
        };
        if contradicts_deal {
            return Err(Mismatch::new(
                "fulfillment.methods[].type",
                method_type,
                format!("a method for {agreed:?}"),
            ));
        }
    }
    for id in method.selected_option_ids.iter().filter(|id| *id != agreed) {
        let is_other_option = || {
            market
                .fulfillment_options
                .iter()
                .chain(market.upstream_options.values().flatten())
                .any(|other| other == id)
        };
        match listed_ids {
            Some(ids) if ids.contains(id) => {}
            Some(ids) => return Err(Mismatch::new(OPTION_MEMBER, id.as_str(), format!("one of {ids:?}"))),
            None if is_agreed_type && !is_other_option() => {}
            None => {
                return Err(Mismatch::new(OPTION_MEMBER, id.as_str(), format!("an option for {agreed:?}")));
            }
        }
    }
    Ok(())
}
