//! An ask, put to its seller. The link alone shows nothing: the agent holds it too.

use std::sync::Arc;

use axum::{body::Bytes, response::IntoResponse};
use rctp_policy::{
    Ruled, Tx,
    row::{Approval, Listing},
    state::Stored,
};
use rctp_wire::{decision::Refusal, id::ApprovalId, noun::ApprovalStatus};
use serde_json::json;

use super::{
    Id, Posted,
    passkey::Intent,
    session::Seller,
    sheet::Sheet,
    view::{Page, Shown, Weight, go_to},
};

impl Seller {
    pub(super) fn ask(&self, tx: &mut Tx<'_>, id: ApprovalId) -> Ruled<(Arc<Approval>, Sheet)> {
        let approval = tx.approval(id)?;
        self.sheet(tx, &approval.verb).map(|sheet| (approval, sheet))
    }

    pub(super) async fn load_ask(&self, id: ApprovalId) -> Result<(Arc<Approval>, Sheet), Refusal> {
        self.gateway.engine.read([Approval::key(id), Listing::key(id.listing)], |tx| self.ask(tx, id)).await
    }
}

pub(super) async fn show(seller: Seller, Id(id): Id<ApprovalId>) -> Shown {
    let (site, (approval, sheet)) = (seller.site(), seller.load_ask(id).await?);
    if approval.status_for_seller() != ApprovalStatus::Pending {
        return Ok(answered(&seller, &approval, &sheet).into_response());
    }
    let mut page = match sheet.has_terms() {
        true => sheet.terms_question(
            &seller,
            &seller.terms_form(&sheet.listing, Some(approval.prefill_for_seller()))?,
            None,
        ),
        false => sheet.question(&seller),
    };
    let buttons = seller.buttons(&page, json!({"approval_id": id, "action": approval.action})).await?;
    let approve =
        |weight| buttons.make("approve", site.say("ask-approve"), weight, Intent::Approve(id, None));
    let decline = |weight| buttons.make("decline", site.say("ask-decline"), weight, Intent::Decline(id));
    page.ceremonies = match (sheet.is_under_floor(), approval.guard) {
        _ if sheet.has_terms() => vec![decline(Weight::Quiet)?],
        (false, _) => vec![approve(Weight::Main)?, decline(Weight::Quiet)?],
        (true, Some(_)) => vec![decline(Weight::Main)?],
        // A new floor has overtaken it. Approving ends it `refused`, and tells the agent why.
        (true, None) => vec![decline(Weight::Main)?, approve(Weight::Tucked)?],
    };
    // Counter and decline are offered on both sides of the floor, so neither tells the agent which side it is.
    if approval.guard.is_some() {
        if let Some(offer) = approval.verb.offer() {
            page.link(site.say("counter"), format!("/rctp/offers/{offer}/counter"));
        }
        if sheet.is_under_floor() {
            page.link(site.say("lower-floor"), format!("/rctp/approvals/{id}/floor"));
        }
    }
    page.deadline = Some(say!(
        site,
        "ask-deadline",
        left = site.time_left(approval.expires_at - seller.gateway.clock.now())
    ));
    page.status = Some(approval.status.to_string());
    Ok(page.into_response())
}

fn answered(seller: &Seller, approval: &Approval, sheet: &Sheet) -> Page {
    let (site, status) = (seller.site(), approval.status_for_seller());
    let mut page =
        Page { status: Some(status.to_string()), ..sheet.page(seller, site.say(&format!("ask-{status}"))) };
    match approval.result.as_ref().and_then(|result| result.deal.as_ref()) {
        Some(deal) => page.link(site.say("follow-deal"), format!("/rctp/deals/{}", deal.id)),
        None if sheet.listing.private.is_some() => {
            page.link(site.say("see-listing"), format!("/rctp/listings/{}", sheet.listing.id))
        }
        None => {}
    }
    if sheet.has_terms() && status == ApprovalStatus::Approved {
        page.link(site.say("listing-opening"), format!("/rctp/listings/{}/opening", sheet.listing.id));
    }
    page.link(site.say("go-home"), "/rctp");
    page
}

pub(super) async fn review(seller: Seller, Id(id): Id<ApprovalId>, body: Bytes) -> Shown {
    let (approval, sheet) = seller.load_ask(id).await?;
    if !sheet.has_terms() || approval.status != ApprovalStatus::Pending {
        return go_to(&seller.here);
    }
    let form = seller.terms_form(&sheet.listing, Some(approval.prefill_for_seller()))?;
    sheet
        .review_terms(&seller, &form, (&Posted::parse(&body), json!(id)), |terms| {
            Intent::Approve(id, Some(terms))
        })
        .await
}
