//! Selling as posted: `listing.take`, `menu.order` and `menu.bespoke`. The seller signed the price
//! beforehand, so the deal is made by rule.

use std::{collections::BTreeSet, ops::RangeInclusive};

use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    id::{DealId, ListingId, OfferId, Ulid},
    noun::{ListingStatus, PublicTerms},
    posted::{Order, Posted, PostedFormat},
    price::{MAX_AMOUNT, Price},
    record::Head,
    request::{Bespoke, Post},
    time::MINUTE,
};

use super::{Agreement, Judge, Needs, check_purchase, takes_offers};
use crate::{
    Reply, Viewer,
    budget::Spend,
    call::{Agent, NewListing, NewOffer, SellerVerb},
    deal::MAX_HOURS,
    party::Operator,
    row::{Listing, Menu, Offer},
    tx::{Chain, Ruled, Tx, refuse},
};

pub(crate) const MAX_INVITED: usize = 32;
const MAX_ITEMS: usize = 12;
const MAX_QUANTITY: u32 = 10_000;
const MINUTES: RangeInclusive<u16> = 5..=1440;
const MINUTES_TO_PAY: u16 = 60;
pub const MINUTES_TO_TAKE: u16 = 30;

impl Tx<'_> {
    pub(crate) fn take(
        &mut self,
        agent: &Agent,
        operator: Operator<'_>,
        new: &NewOffer,
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let listing = self.listing_open_to(new.listing, &agent.profile)?;
        let table = self.negotiation((listing.id, new.bidder), None, fresh)?;
        is_sold_as(&listing, Some(PostedFormat::FixedPrice))?;
        self.check_buyer_requirements(&listing, new.bidder, &new.proven, &new.doubts)?;
        let hours = check_purchase(&listing, &new.terms, new.release_after_hours)?;
        // A list price has always passed the floor.
        is_priced_at(new, listing.list_price)?;
        self.spend_budget(&listing, new, &table, operator)?;

        let buyer = new.buyer(agent, operator);
        // Or an operator could keep the item reserved for ever, and never pay.
        if self.standing(listing.id, buyer.operator)?.lapsed {
            let offer =
                table.offer(OfferId::new(listing.id, fresh), &listing, buyer, &new.terms, self.expiry(None)?);
            let offer = Offer { release_after_hours: hours, ..offer };
            return self.lay(offer, &table, (Action::ListingTake, agent), Needs::Seller);
        }
        self.clear(&table)?;
        let deal = self.conclude_negotiation(listing.id, buyer, new.terms.clone(), hours)?;
        Ok(Reply::Created(self.show_deal(deal, &Viewer::buyer(agent.profile.clone()))?.into()))
    }

    pub(crate) fn order(
        &mut self,
        agent: &Agent,
        operator: Operator<'_>,
        new: &NewOffer,
        order: &Order,
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let listing = self.listing_open_to(new.listing, &agent.profile)?;
        is_sold_as(&listing, Some(PostedFormat::Menu))?;
        self.check_buyer_requirements(&listing, new.bidder, &new.proven, &new.doubts)?;
        let menu = self.get::<Menu>(listing.id)?;
        let item = menu.items.iter().find(|item| Some(&item.sku) == order.sku.as_ref());
        let item =
            item.ok_or_else(|| unfit("$.sku", "This menu has no such item. Read listing.menu.".into()))?;
        let total = item.price.amount.checked_mul(order.quantity.into());
        let total = total.filter(|total| (1..=MAX_AMOUNT).contains(total) && order.quantity <= MAX_QUANTITY);
        let total = total.ok_or_else(|| unfit("$.quantity", format!("The quantity must be from 1 to {MAX_QUANTITY}, and cost at most {MAX_AMOUNT} minor units.")))?;
        let release_after_hours = check_purchase(&listing, &new.terms, new.release_after_hours)?;
        is_priced_at(new, item.price.with_amount(total))?;
        self.spend(Spend::Order(listing.id, new.bidder), operator)?;

        let title = format!("{} × {}", order.quantity, item.label.0);
        let child = Listing { title, ..listing.child(fresh, order.clone(), new.terms.price, &agent.profile) };
        let (deal, buyer) = (DealId::new(self.put(child).id, fresh), new.buyer(agent, operator));
        let agreed = Agreement {
            deal,
            head: Head::default(),
            buyer,
            terms: new.terms.clone(),
            release_after_hours,
            bid: None,
        };
        (self.note, self.chain) = (self.strike(agreed)?, Some(Chain::Deal(deal)));
        Ok(Reply::Created(self.show_deal(deal, &Viewer::buyer(agent.profile.clone()))?.into()))
    }

    pub(super) fn check_bespoke(&mut self, id: ListingId, job: &Bespoke, judge: Judge) -> Ruled<Needs> {
        let listing = self.get::<Listing>(id)?;
        is_sold_as(&listing, Some(PostedFormat::Menu))?;
        within("$.minutes", job.minutes, &MINUTES)?;
        if job.price.currency != listing.list_price.currency {
            return Err(unfit(
                "$.price.currency",
                format!("This menu is priced in {}.", listing.list_price.currency),
            )
            .into());
        }
        self.check_floor(id, job.price.amount, judge)
    }

    /// The buyer has yet to take it, so nobody can be made to look as if they did not pay.
    pub(super) fn bespoke(&mut self, id: ListingId, job: &Bespoke, fresh: Ulid) -> Ruled<ListingId> {
        let order = Order { menu_id: id, sku: None, quantity: 1, brief_sha256: job.brief_sha256 };
        let mut child = self.get::<Listing>(id)?.child(fresh, order.clone(), job.price, &job.to);
        let until = self.now + i64::from(job.minutes.unwrap_or(MINUTES_TO_TAKE)) * MINUTE;
        child.terms.iter_mut().for_each(|terms| terms.available_until = until);
        child.title.clone_from(&job.title.0);
        (self.note.child_id, self.note.list_price, self.note.order) =
            (Some(child.id), Some(job.price), Some(order));
        Ok(self.put(child).id)
    }

    /// The verb whose tier this one needs too. Nobody accepts a sale at a fixed price, so lowering it is accepting.
    pub(crate) fn acts_as(&mut self, verb: &SellerVerb) -> Ruled<Action> {
        let SellerVerb::Reprice(id, price) = verb else { return Ok(verb.action()) };
        let listing = self.get::<Listing>(*id)?;
        let is_a_sale = listing.posted.is_some() && price.amount < listing.list_price.amount;
        Ok(if is_a_sale { Action::OfferAccept } else { verb.action() })
    }
}

impl Listing {
    /// A menu's listing for one sale to one buyer. Its key is next to `fresh`, which is left for its deal.
    pub(crate) fn child(
        &self,
        fresh: Ulid,
        order: Order,
        price: Price,
        buyer: &rctp_wire::profile::ProfileUrl,
    ) -> Self {
        let id = ListingId(Ulid(fresh.0 ^ (1 << 79)));
        let posted = self.posted.map(|posted| Posted {
            format: PostedFormat::FixedPrice,
            invited_only: true,
            ..posted
        });
        Self {
            id,
            item_id: id.to_string(),
            description: String::new(),
            list_price: price,
            posted,
            invited: vec![buyer.clone()],
            order: Some(order),
            status: ListingStatus::Open,
            terms: self.terms.clone().map(|terms| PublicTerms { posted, ..terms }),
            slot_asks: Vec::new(),
            head: Head::default(),
            ..self.clone()
        }
    }

    /// A child has a copy of its menu's floor guard. If its price could change, each would start a search afresh.
    pub(crate) fn check_is_not_a_child(&self) -> Ruled<()> {
        match self.order {
            Some(_) => {
                refuse(Reason::InvalidDealTerms, "This listing is for one sale as it stands. Use its menu.")
            }
            None => Ok(()),
        }
    }
}

/// Stage 3 for a purchase in this format, where none is haggling.
pub(super) fn is_sold_as(listing: &Listing, format: Option<PostedFormat>) -> Ruled<()> {
    takes_offers(listing)?;
    let content = match listing.format() {
        same if same == format => return Ok(()),
        None => "This listing is sold by offer. POST /offers.",
        Some(PostedFormat::FixedPrice) => "This listing has a fixed price. POST /listings/{id}/take.",
        Some(PostedFormat::Menu) => "This listing is a menu. POST /listings/{id}/orders.",
    };
    refuse(Reason::InvalidDealTerms, content)
}

/// The buyer names the price, so that one which has just changed is not paid unseen.
fn is_priced_at(new: &NewOffer, price: Price) -> Result<(), Refusal> {
    if new.terms.price == price {
        return Ok(());
    }
    Err(unfit(
        "$.deal_terms.price",
        format!("The price must be {price}, which is the amount {}.", price.amount),
    ))
}

/// What a new listing posts, if that holds together.
pub(super) fn check_post(new: &NewListing, is_digital: bool) -> Result<Option<Posted>, Refusal> {
    let Some(Post { format, items, invited, pay_within_minutes, answer_within_hours }) = &new.posted else {
        return Ok(None);
    };
    within("$.posted.invited", invited.as_ref().map(Vec::len), &(1..=MAX_INVITED))?;
    within("$.posted.pay_within_minutes", *pay_within_minutes, &MINUTES)?;
    within("$.posted.answer_within_hours", *answer_within_hours, &(1..=MAX_HOURS))?;
    let (items, is_menu) = (items.as_deref().unwrap_or_default(), *format == PostedFormat::Menu);
    within("$.posted.items", is_menu.then_some(items.len()), &(1..=MAX_ITEMS))?;
    let skus: BTreeSet<_> = items.iter().map(|item| &item.sku.0).collect();
    let cheapest = items.iter().map(|item| item.price.amount).min();
    let faults = [
        (
            answer_within_hours.is_some() && !is_digital,
            "$.posted.answer_within_hours",
            "answer_within_hours is for digital items. For goods the seller sets undisputed_hours.",
        ),
        (!is_menu && !items.is_empty(), "$.posted.items", "Only a menu has items."),
        (is_menu && new.item_id.is_some(), "$.item_id", "A menu's items repeat, so it has no item_id."),
        (skus.len() < items.len(), "$.posted.items", "Each item needs a sku of its own."),
        (
            items.iter().any(|item| item.price.currency != new.list_price.currency),
            "$.posted.items",
            "A menu's prices must be in one currency.",
        ),
        (
            cheapest.is_some_and(|amount| amount != new.list_price.amount),
            "$.list_price",
            "A menu's list price is its cheapest item's. Leave it out.",
        ),
    ];
    if let Some((_, path, content)) = faults.into_iter().find(|(is_wrong, ..)| *is_wrong) {
        return Err(Reason::InvalidRequest.because(content).at(path));
    }
    Ok(Some(Posted {
        format: *format,
        invited_only: invited.is_some(),
        pay_within_minutes: pay_within_minutes.unwrap_or(MINUTES_TO_PAY),
        answer_within_hours: *answer_within_hours,
    }))
}

/// For a number, or the length of a list, that may be left out.
pub(crate) fn within<T: PartialOrd + std::fmt::Display>(
    path: &str,
    given: Option<T>,
    limits: &RangeInclusive<T>,
) -> Result<(), Refusal> {
    match given.filter(|given| !limits.contains(given)) {
        Some(given) => {
            let content =
                format!("{path} takes from {} to {}, and not {given}.", limits.start(), limits.end());
            Err(Reason::InvalidRequest.because(content).at(path))
        }
        None => Ok(()),
    }
}

fn unfit(path: &str, content: String) -> Refusal {
    Reason::InvalidDealTerms.because(content).at(path)
}
