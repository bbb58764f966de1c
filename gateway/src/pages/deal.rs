//! A deal, as its seller follows it. They can take it to its end with no agent.

use std::sync::Arc;

use axum::{extract::Path, response::IntoResponse};
use http::StatusCode;
use rctp_policy::{
    Tx,
    call::{DealAct, SellerVerb},
    deal::{SellerProceeds, TerminalState, Verdict},
    row::{Deal, Listing},
    state::Stored,
};
use rctp_wire::{decision::Refusal, event::Rejection, id::DealId, noun::Step};
use serde_json::json;

use super::{
    Id, Site,
    listing::download_opening,
    passkey::{Buttons, Intent},
    refund::get_max_refund,
    session::Seller,
    view::{Ceremony, Page, Shown, Weight, download},
};
use crate::api::RecordQuery;

impl Seller {
    pub(super) async fn deal(&self, id: DealId) -> Result<(Arc<Listing>, Arc<Deal>), Refusal> {
        let look = |tx: &mut Tx<'_>| Ok((self.own(tx, id.listing)?, tx.deal(id)?));
        self.gateway.engine.read([Deal::key(id), Listing::key(id.listing)], look).await
    }
}

pub(super) async fn show(seller: Seller, Id(id): Id<DealId>) -> Shown {
    let (site, (listing, deal)) = (seller.site(), seller.deal(id).await?);
    let next = deal.get_next(seller.gateway.clock.now());
    let mut page = seller.page(site.format_deal_status(&deal));
    page.status = Some(deal.get_status().to_string());
    page.amount = Some((deal.terms.price, listing.title.clone()));
    match deal.verdict {
        Some(Verdict::Accepted) if deal.in_person && deal.is_sold() => {
            page.good_news = Some(site.say("deal-let-go"))
        }
        _ if deal.terminal.is_some() => {}
        Some(Verdict::Rejected(reason, ..)) => page.warnings.push(site.say(&format!("deal-{reason}"))),
        _ if deal.in_person && deal.is_sold() && deal.dispute.is_none() => {
            page.warnings.push(site.say("deal-keep-hold"))
        }
        _ => {}
    }
    if deal.is_frozen {
        page.warnings.push(say!(site, "deal-frozen", marketplace = site.name));
    }
    if let Some(next) = next {
        page.lead.push(say!(
            site,
            "deal-next",
            time = site.time(next.by),
            step = site.say(&format!("next-{}", next.action))
        ));
        page.watch = Some(format!("/rctp/deals/{id}/since/{}", deal.head.len));
    }
    site.choices(&mut page, &deal.terms);
    deal.list_schedules()
        .iter()
        .for_each(|part| page.detail(site.say(&format!("schedule-{}", part.id)), part.amount));
    add_money_details(site, &mut page, &deal);
    if deal.terminal.is_none() || deal.plan_refund(None).is_ok() {
        page.caution =
            Some(site.say(if deal.terminal.is_none() { "deal-problem-effect" } else { "deal-repay-effect" }));
        let buttons = seller.buttons(&page, json!({"deal_id": id})).await?;
        page.ceremonies = steps(site, &buttons, &deal, next.map(|next| next.action))?;
    }
    page.timeline = Some(seller.gateway.timeline(&deal).await?.hide_payment_amounts());
    if get_max_refund(&deal).is_some() {
        let label = if deal.terminal.is_none() { "refund-offer" } else { "refund-repay" };
        page.link(site.say(label), format!("/rctp/deals/{id}/refund"));
    }
    page.link(site.say("deal-record"), format!("/rctp/deals/{id}/record"));
    page.link(site.say("listing-opening"), format!("/rctp/deals/{id}/opening"));
    page.link(site.say("go-home"), "/rctp");
    Ok(page.into_response())
}

impl Site {
    pub(super) fn format_deal_status(&self, deal: &Deal) -> String {
        let is_repaid_in_full = deal.repaid > 0 && deal.get_seller_share() == 0;
        if is_repaid_in_full {
            self.say("deal-repaid")
        } else if deal.is_frozen && deal.terminal.is_some() && deal.is_secured && !deal.is_settled {
            self.say("deal-frozen-status")
        } else {
            self.say(&format!("deal-{}", deal.get_status()))
        }
    }
}

/// The seller's own share, and each deduction from the price that leads to it. What the buyer pays
/// for delivery, tax and fees is the marketplace's, and is not shown.
fn add_money_details(site: &Site, page: &mut Page, deal: &Deal) {
    let proceeds = match deal.terminal {
        Some(TerminalState::Release { partial_refund }) => {
            let proceeds = deal.compute_seller_proceeds(partial_refund);
            // The heading says that this amount is the seller's.
            if let Some((amount, _)) =
                page.amount.as_mut().filter(|_| proceeds.net != deal.terms.price.amount)
            {
                amount.amount = proceeds.net;
                page.detail(site.say("agreed-price"), deal.terms.price);
            }
            proceeds
        }
        None => SellerProceeds::compute(deal.terms.price.amount, 0, deal.commission_basis_points),
        Some(_) => return,
    };
    for (label, amount) in [
        ("refund-offered", deal.refund_offer.unwrap_or(0)),
        ("refund-given", proceeds.refund),
        ("commission", proceeds.commission),
        ("repayment-agreed", deal.repayment_agreed),
    ] {
        if amount > 0 {
            page.detail(site.say(label), deal.to_price(amount));
        }
    }
    page.detail(
        site.say("seller-share"),
        deal.to_price((proceeds.net + deal.returned_to_seller).saturating_sub(deal.repayment_agreed)),
    );
}

/// What the deal waits for from the seller, and then what they can do if something is wrong.
fn steps(
    site: &Site,
    buttons: &Buttons<'_>,
    deal: &Deal,
    next: Option<Step>,
) -> Result<Vec<Ceremony>, Refusal> {
    let verb = match next {
        Some(Step::AcceptDeposit) => {
            Some(("accept_deposit", Weight::Main, SellerVerb::AcceptDeposit(deal.id)))
        }
        Some(Step::CommitToShip) => Some(("commit_to_ship", Weight::Main, SellerVerb::CommitToShip(deal.id))),
        _ if deal.terminal.is_some() => Some(("repay", Weight::Tucked, SellerVerb::Refund(deal.id))),
        _ => None,
    };
    let verb = verb.map(|(step, weight, verb)| (step.to_owned(), weight, Intent::InPerson(verb, None)));
    let is_claimed_missing = matches!(deal.verdict, Some(Verdict::Rejected(Rejection::NotReceived, ..)));
    let acts = [
        // It matters only against a claim that the item never came.
        (DealAct::HandedOver, if is_claimed_missing { Weight::Main } else { Weight::Tucked }),
        (DealAct::ConfirmedReturn, Weight::Quiet),
        (DealAct::Filed, Weight::Tucked),
        (DealAct::Disputed, Weight::Tucked),
        (DealAct::Cancelled, Weight::Tucked),
    ];
    let acts = acts
        .into_iter()
        .filter(|(act, _)| deal.allows_act(*act))
        .map(|(act, weight)| (act.to_string(), weight, Intent::Deal(deal.id, act)));
    verb.into_iter()
        .chain(acts)
        .map(|(id, weight, intent)| buttons.make(&id, site.say(&format!("step-{id}")), weight, intent))
        .collect()
}

pub(super) async fn has_changed(seller: Seller, Path((id, entries)): Path<(DealId, u32)>) -> Shown {
    let has_changed = seller.deal(id).await?.1.head.len != entries;
    Ok(if has_changed { StatusCode::RESET_CONTENT } else { StatusCode::NO_CONTENT }.into_response())
}

pub(super) async fn record(seller: Seller, Id(id): Id<DealId>) -> Shown {
    let (record, query) = (
        seller.deal(id).await?.1.id.negotiation().record(),
        RecordQuery { proofs: true, ..RecordQuery::default() },
    );
    download(&record.to_string(), json!(seller.gateway.record_page(record, query).await?))
}

pub(super) async fn opening(seller: Seller, Id(id): Id<DealId>) -> Shown {
    download_opening(id.listing, seller.deal(id).await?.1.private.as_ref())
}
