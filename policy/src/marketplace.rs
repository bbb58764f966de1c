//! What the marketplace does through its admin API. None of it reads or shows a private term.

use std::mem;

use rctp_wire::{
    decision::Reason,
    digest::Digest,
    event::{Addition, Checkpoint, Meaning},
    id::{DealId, ListingId},
    noun::{self, ListingStatus},
    record::{Content, EntryType},
    time::HOUR,
};

use crate::{
    Job, Reply,
    call::{Observed, SaleStep},
    deal::{CheckoutPhase, Input, StaffAct},
    row::{Item, Listing},
    tx::{Chain, Ruled, Stop, Tx, outcome, refuse},
    verb::takes_offers,
};

impl Tx<'_> {
    /// A sale in the marketplace's own app takes the same reservation as an accept, so the item is
    /// sold once. Each step can be repeated.
    pub(crate) fn own_sale(&mut self, item_id: &str, reference: Digest, step: SaleStep) -> Ruled<Reply> {
        let Some(listing) = self.listing_of_item(item_id)? else {
            return self.sell_unlisted(Digest::of(item_id), reference, step);
        };
        let (id, is_this_sale) = (listing.id, listing.own_sale == Some(reference));
        let (what, status) = match (step, listing.status) {
            (SaleStep::Release, ListingStatus::Reserved) if is_this_sale => ("released", ListingStatus::Open),
            (SaleStep::Release, status) => ("", status),
            (SaleStep::Reserve, status) if is_this_sale => ("", status),
            (SaleStep::Reserve, _) => ("reserved", ListingStatus::Reserved),
            (SaleStep::Sold, _) => ("sold", ListingStatus::Sold),
            (SaleStep::Close, _) => ("closed", ListingStatus::Closed),
        };
        if !is_this_sale && step != SaleStep::Release {
            takes_offers(&listing)?;
        }
        if status != listing.status {
            let changed = self.edit(id, |listing: &mut Listing| {
                listing.status = status;
                listing.own_sale =
                    (listing.holds_item() && status != ListingStatus::Open).then_some(reference);
            })?;
            self.jobs.extend(changed.is_over().then_some(Job::Wake(id)));
            self.record(Chain::Listing(id), EntryType::Marketplace, outcome(what))?;
        }
        let listing = self.listing(id)?;
        Ok(Reply::Done(self.listing_noun(&listing)?.into()))
    }

    /// The marketplace may sell it as it likes. But a seller may be signing a listing for it just
    /// now, on an item lookup that came before this sale, and that listing must not open.
    fn sell_unlisted(&mut self, id: Digest, reference: Digest, step: SaleStep) -> Ruled<Reply> {
        let before = self.find::<Item>(id)?.and_then(|item| item.own_sale);
        let own_sale = match step {
            SaleStep::Reserve | SaleStep::Sold => Some((reference, self.now + HOUR)),
            SaleStep::Release | SaleStep::Close => before.filter(|(held_for, _)| *held_for != reference),
        };
        if own_sale != before {
            self.put(Item { id, listing: None, own_sale });
        }
        Ok(Reply::Done(noun::Nouns::default()))
    }

    /// The entry says that it is the marketplace's word, and not its observer's.
    pub(crate) fn relay(&mut self, observed: &Observed) -> Ruled<Reply> {
        let (id, kind) = (observed.event.deal_id, &observed.event.r#type);
        self.deal(id)?;
        let taken = match observed.event.meaning() {
            Meaning::Checkpoint(Checkpoint::Accepted)
            | Meaning::Addition(Addition::Delivery | Addition::Received) => refuse(
                Reason::NotTheObserver,
                "Only the buyer's and the seller's agents can sign this. Staff can relay a buyer's rejected, or rule on a dispute.",
            ),
            _ => self.take_event(observed, true),
        };
        let reason = match &taken {
            Ok(()) => None,
            Err(Stop::Refused(refusal)) => Some(refusal.reason),
            Err(Stop::Missing) => return Err(Stop::Missing),
        };
        let note = mem::take(&mut self.note);
        let content =
            Content { outcome: Some("relayed".into()), reason, event_type: Some(kind.clone()), ..note };
        self.record(Chain::Deal(id), EntryType::Marketplace, content)?;
        taken.and_then(|()| self.deal_for_marketplace(id)).map(|deal| Reply::Done(deal.into()))
    }

    /// A repeated act changes nothing, and has no entry.
    pub(crate) fn apply_staff_act(&mut self, id: DealId, act: StaffAct) -> Ruled<Reply> {
        let before = self.deal(id)?;
        let after = self.change_deal(id, self.now, Input::Staff(act))?;
        if after != before {
            self.record(Chain::Deal(id), EntryType::Marketplace, outcome(act.into()))?;
        }
        // The upstream is still asked to cancel a session that staff have ended.
        if let (CheckoutPhase::Open { cancelling: false, .. }, None, Some(session)) =
            (before.checkout, after.session(), before.session().filter(|_| !before.is_secured))
        {
            self.jobs.push(Job::CancelSession { deal: id, session: session.to_owned() });
        }
        Ok(Reply::Done(self.deal_for_marketplace(id)?.into()))
    }

    /// Closes an open or reserved listing. The deal that has reserved it is cancelled, and any deposit refunded.
    pub(crate) fn take_down_listing(&mut self, id: ListingId) -> Ruled<Reply> {
        let listing = self.listing(id)?;
        match listing.status {
            ListingStatus::Draft => {
                return refuse(Reason::NoTerms, "The listing is a draft, so it is not on sale.");
            }
            ListingStatus::Sold => {
                return refuse(
                    Reason::ListingClosed,
                    "The listing is sold. To undo the sale, cancel its deal.",
                );
            }
            ListingStatus::Closed => {}
            ListingStatus::Open | ListingStatus::Reserved => {
                self.edit(id, |listing: &mut Listing| {
                    listing.status = ListingStatus::Closed;
                    listing.own_sale = None;
                })?;
                self.jobs.push(Job::Wake(id));
                self.record(Chain::Listing(id), EntryType::Marketplace, outcome("taken_down"))?;
                listing.deal.map(|deal| self.apply_staff_act(deal, StaffAct::Cancel)).transpose()?;
            }
        }
        let deal = listing.deal.map(|deal| self.deal_for_marketplace(deal)).transpose()?.map(Box::new);
        let listing = self.listing(id)?;
        Ok(Reply::Done(noun::Nouns { deal, ..self.listing_noun(&listing)?.into() }))
    }

    pub fn deal_for_marketplace(&mut self, id: DealId) -> Ruled<noun::Deal> {
        self.deal(id).map(|deal| self.deal_noun(&deal, false, false))
    }
}
