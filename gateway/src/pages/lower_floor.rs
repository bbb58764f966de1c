//! The form on which a seller lowers their floor, to approve a guard ask whose price is under it.

use axum::{body::Bytes, response::IntoResponse};
use rctp_policy::terms::SignedTerms;
use rctp_wire::{id::ApprovalId, noun::ApprovalStatus};
use serde_json::json;

use super::{
    Id, Posted,
    amount_form::AmountForm,
    passkey::Intent,
    session::Seller,
    sheet::{ReviewedTerms, Sheet},
    view::{Detour, Shown, Weight, not_found},
};
use crate::keys::random;

async fn load_form(seller: &Seller, id: ApprovalId) -> Result<(AmountForm<'_>, Sheet), Detour> {
    let (approval, sheet) = seller.load_ask(id).await?;
    let approval_path = format!("/rctp/approvals/{id}");
    let is_pending = approval.guard.is_some() && approval.status_for_seller() == ApprovalStatus::Pending;
    let Some(price) = sheet.amount.filter(|_| is_pending && sheet.is_under_floor()) else {
        return Err(Detour::Elsewhere(approval_path));
    };
    let site = seller.site();
    let floor = sheet.listing.private.as_ref().ok_or_else(not_found)?.floor_for_seller();
    let mut page = sheet.page(seller, site.say("lower-floor"));
    page.lead.push(say!(site, "lower-floor-effect", price = price));
    page.detail(site.say("current-floor"), price.with_amount(floor));
    page.link(site.say("lower-floor-back"), approval_path);
    let label = site.say("lower-floor-amount");
    Ok((AmountForm { site, page, label, range: 1..=price.amount, example: price }, sheet))
}

pub(super) async fn show_form(seller: Seller, Id(id): Id<ApprovalId>) -> Shown {
    let (form, _) = load_form(&seller, id).await?;
    let price = form.example.decimal();
    Ok(form.build_page(&price, None).into_response())
}

/// Shows what the approval does under the new floor, with the one button that signs both.
pub(super) async fn review_form(seller: Seller, Id(id): Id<ApprovalId>, body: Bytes) -> Shown {
    let (form, sheet) = load_form(&seller, id).await?;
    let posted = Posted::parse(&body);
    let floor = match form.parse_amount(&posted) {
        Ok(floor) => floor,
        Err(response) => return Ok(*response),
    };
    let (site, terms_form) = (seller.site(), seller.terms_form(&sheet.listing, None)?);
    let mut values = sheet.listing.private.as_ref().ok_or_else(not_found)?.open_for_seller().0.clone();
    values.insert("floor".into(), json!(floor));
    let terms = match terms_form.set.check(&values, terms_form.setting) {
        Ok(terms) => SignedTerms { terms, salt: random(), same_title_listing: None },
        // The terms form names the term that does not fit.
        Err(_) => {
            let mut page = sheet.page(&seller, site.say("lower-floor"));
            page.warnings.push(site.say("lower-floor-unfit"));
            page.link(site.say("listing-change"), format!("/rctp/listings/{}/terms", id.listing));
            return Ok((http::StatusCode::UNPROCESSABLE_ENTITY, page).into_response());
        }
    };
    let low_floor_warning = terms_form.low_floor_warning(values.get("floor"));
    let mut page = sheet.without_standing().question(&seller);
    let buttons =
        seller.buttons(&page, json!({"approval_id": id, "terms_commitment": terms.commitment()?})).await?;
    let intent = Intent::Approve(id, Some(ReviewedTerms::from(&terms)));
    page.ceremonies.push(buttons.make("approve", site.say("ask-approve"), Weight::Main, intent)?);
    page.detail(site.say("lower-floor-amount"), floor);
    page.warnings.extend(low_floor_warning);
    page.to_edit.clone_from(&posted.0);
    Ok(page.into_response())
}
