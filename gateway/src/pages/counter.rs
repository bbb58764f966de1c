//! The form on which a seller counters an offer in person.

use std::sync::Arc;

use axum::{body::Bytes, response::IntoResponse};
use rctp_policy::{
    Tx,
    call::SellerVerb,
    row::{Listing, Offer},
    state::Stored,
};
use rctp_wire::{
    id::OfferId,
    noun::{DealTerms, OfferStatus, Side},
    price::MAX_AMOUNT,
};

use super::{
    Id, Posted,
    amount_form::AmountForm,
    session::Seller,
    view::{Detour, Shown, not_found},
};

async fn load_form(seller: &Seller, id: OfferId) -> Result<(AmountForm<'_>, Arc<Offer>), Detour> {
    let read = |tx: &mut Tx<'_>| Ok((seller.own(tx, id.listing)?, tx.offer(id)?));
    let (listing, offer) =
        seller.gateway.engine.read([Offer::key(id), Listing::key(id.listing)], read).await?;
    if offer.side == Side::Seller
        || !matches!(offer.status, OfferStatus::Open | OfferStatus::AwaitingApproval)
    {
        return Err(Detour::Elsewhere(format!("/rctp/listings/{}", id.listing)));
    }
    let site = seller.site();
    let floor = listing.private.as_ref().ok_or_else(not_found)?.floor_for_seller();
    let mut page = seller.page(site.say("counter"));
    page.lead.push(site.say("counter-advice"));
    page.detail(site.say("item"), &listing.title);
    page.detail(site.say("list-price"), listing.list_price);
    page.detail(site.say("their-offer"), offer.terms.price);
    page.detail(site.say("current-floor"), listing.list_price.with_amount(floor));
    page.link(site.say("go-home"), "/rctp");
    let label = site.say("counter-amount");
    Ok((AmountForm { site, page, label, range: floor..=MAX_AMOUNT, example: listing.list_price }, offer))
}

pub(super) async fn show_form(seller: Seller, Id(id): Id<OfferId>) -> Shown {
    Ok(load_form(&seller, id).await?.0.build_page("", None).into_response())
}

pub(super) async fn review_form(seller: Seller, Id(id): Id<OfferId>, body: Bytes) -> Shown {
    let (form, offer) = load_form(&seller, id).await?;
    let posted = Posted::parse(&body);
    let terms = match form.parse_amount(&posted) {
        Ok(price) => DealTerms { price, ..offer.terms.clone() },
        Err(response) => return Ok(*response),
    };
    let verb = SellerVerb::Counter { offer: id, terms, expires_at: None };
    seller.review_in_person(verb, serde_json::json!({"offer_id": id}), &posted).await
}
