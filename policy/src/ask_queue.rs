//! Which asks may be pending together. A grant has a limit on its asks. Some asks also take a slot, which holds
//! one at a time. A deal's asks are bounded by their slots alone, so no other ask can delay them.

use std::sync::Arc;

use rctp_wire::{
    action::Action,
    decision::Reason,
    digest::Digest,
    id::{DealId, GrantId, OfferId},
    noun::ApprovalStatus,
    record::EntryType,
};

use crate::{
    call::SellerVerb,
    row::{Approval, Asks, Grant, Listing, Offer, PendingAsk},
    rules::MAX_PENDING_ASKS,
    tx::{Ruled, Tx, outcome},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Slot {
    /// The guard ask of a negotiation, which has one open offer at a time.
    Negotiation(OfferId),
    /// The guard ask to reprice a listing.
    Reprice,
    Deal(DealId, Action, Option<GrantId>),
}

impl Slot {
    pub(crate) fn find(verb: &SellerVerb, is_guard_ask: bool, grant: Option<GrantId>) -> Option<Self> {
        match (verb, verb.deal()) {
            (_, Some(deal)) => Some(Self::Deal(deal, verb.action(), grant)),
            (SellerVerb::Reprice(..), _) if is_guard_ask => Some(Self::Reprice),
            _ => verb.offer().filter(|_| is_guard_ask).map(Self::Negotiation),
        }
    }
}

impl Approval {
    fn find_slot(&self) -> Option<Slot> {
        Slot::find(&self.verb, self.guard.is_some(), self.grant)
    }
}

impl Tx<'_> {
    /// The pending ask of `grant` that has this verb and `fingerprint`.
    pub(crate) fn find_same_ask(
        &mut self,
        grant: &Grant,
        verb: &SellerVerb,
        fingerprint: Digest,
    ) -> Ruled<Option<Arc<Approval>>> {
        let same = self.list_grant_asks(grant.id)?.into_iter().find(|ask| ask.fingerprint == fingerprint);
        let same = match (same, Slot::find(verb, false, Some(grant.id))) {
            (Some(same), _) => Some(self.approval(same.id)?),
            (None, Some(slot)) => self.find_ask_in_slot(verb, slot)?.filter(|ask| ask.verb == *verb),
            (None, None) => None,
        };
        Ok(same.filter(|ask| ask.status == ApprovalStatus::Pending))
    }

    /// Ends the ask that a new one for `verb` replaces, or else refuses the new one if `grant` is at its limit.
    pub(crate) fn admit_ask(&mut self, verb: &SellerVerb, is_guard_ask: bool, grant: GrantId) -> Ruled<()> {
        let slot = Slot::find(verb, is_guard_ask, Some(grant));
        let replaced = slot.map(|slot| self.find_ask_in_slot(verb, slot)).transpose()?.flatten();
        let mut pending = self.list_grant_asks(grant)?;
        pending.retain(|ask| replaced.as_ref().is_none_or(|replaced| replaced.id != ask.id));
        if let Some(first_expiry) = pending.iter().map(|ask| ask.expires_at).min()
            && pending.len() >= MAX_PENDING_ASKS
            && verb.deal().is_none()
        {
            let content = format!("This grant has {MAX_PENDING_ASKS} asks pending. Wait for the seller.");
            return Err(Reason::RateLimited.because(content).retry_after(first_expiry - self.now).into());
        }
        let Some(replaced) = replaced else { return Ok(()) };
        self.drop_ask(&replaced, ApprovalStatus::Refused, EntryType::Deadline, outcome("superseded"))
    }

    /// Adds a seller's agent's new ask to its slot, and to its grant's count.
    pub(crate) fn enqueue_ask(&mut self, ask: &Approval, grant: GrantId, fingerprint: Digest) -> Ruled<()> {
        if matches!(ask.find_slot(), Some(Slot::Reprice | Slot::Deal(..))) {
            self.edit(ask.id.listing, |listing: &mut Listing| listing.slot_asks.push(ask.id))?;
        }
        if ask.verb.deal().is_none() {
            let mut pending = self.list_grant_asks(grant)?;
            pending.push(PendingAsk { id: ask.id, fingerprint, expires_at: ask.expires_at });
            self.put(Asks { grant, pending });
        }
        Ok(())
    }

    /// Removes an ask that has ended from its offer, its slot and its grant's count.
    pub(crate) fn dequeue_ask(&mut self, ask: &Approval) -> Ruled<()> {
        if let Some(offer) = ask.verb.offer() {
            self.edit(offer, |offer: &mut Offer| offer.asks.retain(|id| *id != ask.id))?;
        } else if self.get::<Listing>(ask.id.listing)?.slot_asks.contains(&ask.id) {
            self.edit(ask.id.listing, |listing: &mut Listing| listing.slot_asks.retain(|id| *id != ask.id))?;
        }
        // One that has expired is already left out of its grant's count.
        if let Some(grant) = ask.grant.filter(|_| ask.expires_at > self.now)
            && self.list_grant_asks(grant)?.iter().any(|pending| pending.id == ask.id)
        {
            self.edit(grant, |asks: &mut Asks| asks.pending.retain(|pending| pending.id != ask.id))?;
        }
        Ok(())
    }

    fn find_ask_in_slot(&mut self, verb: &SellerVerb, slot: Slot) -> Ruled<Option<Arc<Approval>>> {
        let ids = match slot {
            Slot::Negotiation(offer) => self.get::<Offer>(offer)?.asks.clone(),
            Slot::Reprice | Slot::Deal(..) => self.get::<Listing>(verb.listing())?.slot_asks.clone(),
        };
        let asks = self.each(ids, Self::approval)?;
        Ok(asks
            .into_iter()
            .find(|ask| ask.status == ApprovalStatus::Pending && ask.find_slot() == Some(slot)))
    }

    fn list_grant_asks(&mut self, grant: GrantId) -> Ruled<Vec<PendingAsk>> {
        let asks = self.find::<Asks>(grant)?;
        let pending = asks.iter().flat_map(|asks| &asks.pending);
        Ok(pending.filter(|ask| ask.expires_at > self.now).copied().collect())
    }
}
