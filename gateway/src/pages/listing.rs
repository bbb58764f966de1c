//! A listing and its offers, for a seller who acts in person.

use axum::{body::Bytes, response::IntoResponse};
use rctp_policy::{
    Tx,
    call::SellerVerb,
    floor::Private,
    row::{Listing, Offer},
    state::Stored,
    terms::commitment,
};
use rctp_wire::{
    decision::Refusal,
    id::{ListingId, OfferId},
    noun::{ListingStatus, OfferStatus, Side},
};
use serde_json::json;

use super::{
    Id, Posted,
    passkey::Intent,
    session::Seller,
    sheet::Sheet,
    view::{Shown, Weight, download, go_to, not_found},
};

impl Seller {
    async fn terms_sheet(&self, id: ListingId) -> Result<Sheet, Refusal> {
        let sheet = self
            .gateway
            .engine
            .read([Listing::key(id)], |tx| self.sheet(tx, &SellerVerb::SetTerms(id)))
            .await?;
        if sheet.listing.private.is_some() { Ok(sheet) } else { Err(not_found()) }
    }
}

pub(super) async fn show(seller: Seller, Id(id): Id<ListingId>) -> Shown {
    let (site, sheet) = (seller.site(), seller.terms_sheet(id).await?);
    let listing = &sheet.listing;
    let mut page = sheet.page(&seller, site.say(&format!("listing-{}", listing.status)));
    if listing.status == ListingStatus::Open {
        let buttons = seller.buttons(&page, json!({"listing_id": id})).await?;
        page.ceremonies.push(buttons.make(
            "close",
            site.say("listing-close"),
            Weight::Quiet,
            Intent::Close(id),
        )?);
    }
    let set = seller.terms_form(listing, None)?.set;
    page.details
        .extend(listing.private.iter().flat_map(|private| site.terms(set, private.open_for_seller().0)));
    if let Some(deal) = listing.deal {
        page.link(site.say("follow-deal"), format!("/rctp/deals/{deal}"));
    }
    if !listing.is_over() && listing.order.is_none() {
        page.link(site.say("listing-change"), format!("/rctp/listings/{id}/terms"));
    }
    page.link(site.say("listing-opening"), format!("/rctp/listings/{id}/opening"));
    page.link(site.say("go-home"), "/rctp");
    Ok(page.into_response())
}

pub(super) async fn show_terms(seller: Seller, Id(id): Id<ListingId>) -> Shown {
    let sheet = seller.terms_sheet(id).await?;
    if sheet.listing.is_over() {
        return go_to(&format!("/rctp/listings/{id}"));
    }
    Ok(sheet.terms_question(&seller, &seller.terms_form(&sheet.listing, None)?, None).into_response())
}

pub(super) async fn review_terms(seller: Seller, Id(id): Id<ListingId>, body: Bytes) -> Shown {
    let sheet = seller.terms_sheet(id).await?;
    let intent = |terms| Intent::InPerson(SellerVerb::SetTerms(id), Some(terms));
    sheet
        .review_terms(
            &seller,
            &seller.terms_form(&sheet.listing, None)?,
            (&Posted::parse(&body), json!(id)),
            intent,
        )
        .await
}

pub(super) async fn opening(seller: Seller, Id(id): Id<ListingId>) -> Shown {
    download_opening(id, seller.listing(id).await?.private.as_ref())
}

/// The salt and terms that open a `terms_commitment`.
pub(super) fn download_opening(id: ListingId, private: Option<&Private>) -> Shown {
    let (terms, salt) = private.ok_or_else(not_found)?.open_for_seller();
    let commitment = commitment(terms, salt)?;
    download(
        &format!("{id}-terms"),
        json!({"listing_id": id, "terms_commitment": commitment, "salt": salt, "terms": terms}),
    )
}

pub(super) async fn offer(seller: Seller, Id(id): Id<OfferId>) -> Shown {
    let (site, accept) = (seller.site(), SellerVerb::Accept(id));
    let look = |tx: &mut Tx<'_>| Ok((seller.sheet(tx, &accept)?, tx.offer(id)?));
    let (sheet, offer) = seller.gateway.engine.read([Offer::key(id), Listing::key(id.listing)], look).await?;
    match offer.status {
        // An offer that the guard hid is answered through its ask.
        _ if offer.hidden || offer.side == Side::Seller => Err(not_found().into()),
        OfferStatus::Accepted => go_to(&format!("/rctp/deals/{}", offer.negotiation.deal())),
        OfferStatus::Open | OfferStatus::AwaitingApproval => {
            let mut page = sheet.question(&seller);
            let buttons = seller.buttons(&page, json!({"offer_id": id})).await?;
            if !sheet.is_under_floor() {
                page.ceremonies.push(buttons.make(
                    "approve",
                    site.say("offer-accept"),
                    Weight::Main,
                    Intent::InPerson(accept, None),
                )?);
            }
            page.ceremonies.push(buttons.make(
                "decline",
                site.say("ask-decline"),
                Weight::Quiet,
                Intent::DeclineOffer(id),
            )?);
            page.link(site.say("counter"), format!("/rctp/offers/{id}/counter"));
            page.deadline = Some(site.time_left(offer.expires_at - seller.gateway.clock.now()));
            Ok(page.into_response())
        }
        status => {
            let title = if status == OfferStatus::Declined {
                site.say("offer-declined")
            } else {
                site.say("offer-ended")
            };
            let mut page = sheet.page(&seller, title);
            page.link(site.say("go-home"), "/rctp");
            Ok(page.into_response())
        }
    }
}
