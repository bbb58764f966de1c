//! A seller's own page: what waits for them first, then their offers, deals, listings and agents.

use axum::response::IntoResponse;
use rctp_policy::{Ruled, Tx, call::SellerVerb, row::Grant};
use rctp_wire::{
    decision::Refusal,
    id::{ApprovalId, DealId, ListingId, OfferId, Ulid},
    noun::{ApprovalStatus, ListingStatus, OfferStatus},
};
use strum::VariantArray;
use url::Url;

use super::{
    session::Seller,
    view::{Button, Item, List, Shown, Target},
};
use crate::store::Shelf;

/// How many rows a list has on the home page, and on a page of its own.
const ROWS: (usize, usize) = (8, 25);
/// How many rows are looked at to fill one. A row that has ended since it was stored is left out.
const SCANNED: usize = 200;
const MAX_SCANNED: usize = 10_000;
const MAX_TITLE: usize = 80;

pub(super) async fn show(seller: Seller) -> Shown {
    let (site, query) = (seller.site(), seller.query());
    let mut page = seller.page(site.say("go-home"));
    if let Ok(shelf) = query.get("list").parse() {
        page.lists
            .push(seller.list(shelf, query.get("skip").parse::<u32>().unwrap_or(0) as usize, ROWS.1).await?);
        page.link(site.say("go-home"), "/rctp");
        return Ok(page.into_response());
    }
    for shelf in Shelf::VARIANTS {
        page.lists.push(seller.list(*shelf, 0, ROWS.0).await?);
    }
    let agents = seller.grants().await?.iter().map(|(grant, name)| seller.agent(grant, name)).collect();
    page.lists.push(List { title: site.say("home-agents"), items: agents });
    page.lists.retain(|list| !list.items.is_empty());
    page.lead.extend(page.lists.is_empty().then(|| site.say("home-empty")));

    let sign_out = Button {
        action: "/rctp/sign-out".into(),
        label: site.say("sign-out"),
        full_label: site.say("sign-out"),
    };
    let account =
        Item { target: Target::Nothing, button: Some(sign_out), ..Item::link(&seller.name, "", "") };
    page.lists.push(List {
        title: site.say("home-account"),
        items: vec![Item::link(site.say("passkeys"), "/rctp/passkeys", ""), account],
    });
    Ok(page.into_response())
}

impl Seller {
    async fn list(&self, shelf: Shelf, skip: usize, rows: usize) -> Result<List, Refusal> {
        let (site, mut found) = (self.site(), Vec::new());
        // As a rule every row is shown, and the first look is enough.
        let further = (skip + rows + 1..skip + MAX_SCANNED).step_by(SCANNED).map(|start| (start, SCANNED));
        for (start, count) in [(skip, rows + 1)].into_iter().chain(further) {
            let ids = self.gateway.store.shelf(shelf, self.id, start as i64, count as i64).await?;
            let row = |tx: &mut Tx<'_>, (at, (listing, own)): (usize, &(ListingId, Ulid))| {
                Ok(self.row(tx, shelf, *listing, *own)?.map(|item| (at, item)))
            };
            found.extend(
                self.gateway
                    .engine
                    .read([], |tx| tx.each((start..).zip(&ids), row))
                    .await?
                    .into_iter()
                    .flatten(),
            );
            if found.len() > rows || ids.len() < count {
                break;
            }
        }
        let more = found
            .get(rows)
            .map(|(at, _)| Item::link(site.say("home-more"), format!("/rctp?list={shelf}&skip={at}"), ""));
        let items = found.into_iter().take(rows).map(|(_, item)| item).chain(more).collect();
        Ok(List { title: site.say(&format!("home-{shelf}")), items })
    }

    fn row(&self, tx: &mut Tx<'_>, shelf: Shelf, id: ListingId, own: Ulid) -> Ruled<Option<Item>> {
        let (site, listing) = (self.site(), self.own(tx, id)?);
        let title = shortened(&listing.title);
        let (amount, item) = match shelf {
            Shelf::Asks => {
                let (approval, sheet) = self.ask(tx, ApprovalId::new(id, own))?;
                if approval.status_for_seller() != ApprovalStatus::Pending {
                    return Ok(None);
                }
                let note = match sheet.standing {
                    Some(Err(under_floor)) => format!("{title}. {under_floor}"),
                    _ => title,
                };
                (
                    sheet.amount,
                    Item::link(
                        site.say(&format!("ask-{}", approval.verb.action())),
                        format!("/rctp/approvals/{}", approval.id),
                        note,
                    ),
                )
            }
            Shelf::Offers => {
                let offer = tx.offer(OfferId::new(id, own))?;
                if !matches!(offer.status, OfferStatus::Open | OfferStatus::AwaitingApproval) {
                    return Ok(None);
                }
                let standing = self.sheet(tx, &SellerVerb::Accept(offer.id))?.standing;
                let note =
                    standing.map(|standing| standing.unwrap_or_else(|under| under)).unwrap_or_default();
                (Some(offer.terms.price), Item::link(title, format!("/rctp/offers/{}", offer.id), note))
            }
            Shelf::Deals => {
                let deal = tx.deal(DealId::new(id, own))?;
                (
                    Some(deal.terms.price),
                    Item::link(title, format!("/rctp/deals/{}", deal.id), site.format_deal_status(&deal)),
                )
            }
            // It is shown as its deal.
            Shelf::Listings if listing.order.is_some() && listing.status != ListingStatus::Open => {
                return Ok(None);
            }
            Shelf::Listings => (
                Some(listing.list_price),
                Item::link(
                    title,
                    format!("/rctp/listings/{id}"),
                    site.say(&format!("listing-{}", listing.status)),
                ),
            ),
        };
        Ok(Some(Item { amount, ..item }))
    }

    fn agent(&self, grant: &Grant, name: &str) -> Item {
        let (site, name) = (self.site(), shortened(name));
        let domain = Url::parse(grant.profile.as_str())
            .ok()
            .and_then(|url| url.host_str().map(str::to_owned))
            .unwrap_or_default();
        let action = format!("/rctp/grants/{}/revoke", grant.id);
        let button = Button {
            action,
            label: site.say("agent-stop"),
            full_label: say!(site, "agent-stop-named", agent = name),
        };
        let note = say!(site, "agent-until", domain = domain, date = site.date(grant.expires_at));
        Item { button: Some(button), ..Item::link(name, format!("/rctp/grants/{}", grant.id), note) }
    }
}

fn shortened(text: &str) -> String {
    let mut letters = text.chars();
    let start: String = letters.by_ref().take(MAX_TITLE).collect();
    if letters.next().is_some() { start + "…" } else { start }
}
