//! The form on which a seller offers a partial refund, or repays part of what they were paid.

use axum::{body::Bytes, response::IntoResponse};
use rctp_policy::{call::SellerVerb, row::Deal};
use rctp_wire::{id::DealId, price::Price};
use serde_json::json;

use super::{
    Id, Posted,
    amount_form::AmountForm,
    session::Seller,
    view::{Detour, Shown},
};

/// The most that the seller can give back on this form, or `None` if the deal allows no partial refund.
pub(super) fn get_max_refund(deal: &Deal) -> Option<Price> {
    let limit = match deal.terminal {
        None => deal.funded_at.map_or(0, |_| deal.get_max_refund_offer()),
        Some(_) => deal.get_repayable_amount(),
    };
    (limit > 0).then(|| deal.to_price(limit))
}

async fn load_form(seller: &Seller, id: DealId) -> Result<AmountForm<'_>, Detour> {
    let (site, deal_path) = (seller.site(), format!("/rctp/deals/{id}"));
    let (_, deal) = seller.deal(id).await?;
    let Some(limit) = get_max_refund(&deal) else { return Err(Detour::Elsewhere(deal_path)) };
    let title_id = if deal.terminal.is_none() { "refund-offer" } else { "refund-repay" };
    let mut page = seller.page(site.say(title_id));
    page.lead.push(site.say(&format!("{title_id}-effect")));
    page.detail(site.say("agreed-price"), deal.terms.price);
    page.detail(site.say("seller-share"), deal.to_price(deal.get_repayable_amount()));
    page.link(site.say("follow-deal"), deal_path);
    let example = limit.with_amount(limit.amount / 2);
    Ok(AmountForm { site, page, label: site.say("refund-amount"), range: 1..=limit.amount, example })
}

pub(super) async fn show_form(seller: Seller, Id(id): Id<DealId>) -> Shown {
    Ok(load_form(&seller, id).await?.build_page("", None).into_response())
}

pub(super) async fn review_form(seller: Seller, Id(id): Id<DealId>, body: Bytes) -> Shown {
    let posted = Posted::parse(&body);
    let verb = match load_form(&seller, id).await?.parse_amount(&posted) {
        Ok(amount) => SellerVerb::RefundAmount(id, amount),
        Err(response) => return Ok(*response),
    };
    seller.review_in_person(verb, json!({"deal_id": id}), &posted).await
}
