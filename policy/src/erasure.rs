//! Erasing what a seller put under a listing. Records hold none of it, so they stay as they are.

use rctp_wire::{
    decision::Reason,
    id::{ApprovalId, DealId, ListingId, QuestionId, Ulid},
    noun::{ApprovalStatus, DealStatus, ListingStatus, Nouns},
    record::EntryType,
};

use crate::{
    Job, Reply,
    call::SellerVerb,
    row::{Approval, Deal, Listing, Menu, Passport, Question},
    state::{Key, Kind},
    tx::{Chain, Ruled, Tx, outcome, refuse},
};

impl Tx<'_> {
    /// One row at a time, so that a listing's history does not make one call large.
    pub(crate) fn erase(&mut self, key: Key) -> Ruled<Reply> {
        let (listing, own) = (key.listing, Ulid::from(key.id));
        self.check_erasable(key)?;
        match key.kind {
            Kind::Listing => self.erase_listing(listing)?,
            Kind::Approval => self.erase_approval(ApprovalId::new(listing, own))?,
            Kind::Menu => drop(self.put(Menu::new(listing, Vec::new()))),
            Kind::Passport => drop(self.put(Passport { listing, pages: Vec::new() })),
            Kind::Question => {
                self.edit(QuestionId::new(listing, own), |question: &mut Question| question.value = None)?;
            }
            Kind::Deal => {
                self.edit(DealId::new(listing, own), |deal: &mut Deal| {
                    (deal.private, deal.passport) = (None, None);
                })?;
            }
            _ => {}
        }
        Ok(Reply::Done(Nouns::default()))
    }

    /// While money may still move, the marketplace needs to know whose it is.
    pub fn check_erasable(&mut self, key: Key) -> Ruled<()> {
        use DealStatus::{Cancelled, Lapsed, Refunded, Released};
        let id = DealId::new(key.listing, Ulid::from(key.id));
        let unfinished = match key.kind {
            Kind::Deal
                if !matches!(self.deal(id)?.get_status(), Released | Refunded | Lapsed | Cancelled) =>
            {
                format!("The deal {id} is not settled")
            }
            Kind::Deal if self.deal(id)?.get_repayment_due().is_some() => {
                format!("The deal {id} is yet to be repaid")
            }
            Kind::Deal if self.deal(id)?.is_frozen => format!("The deal {id} is frozen"),
            Kind::Listing if self.listing(key.listing)?.status == ListingStatus::Reserved => {
                format!("The listing {} is reserved", key.listing)
            }
            _ => return Ok(()),
        };
        refuse(Reason::ListingReserved, format!("{unfinished}. Erase the seller once that has ended."))
    }

    fn erase_listing(&mut self, id: ListingId) -> Ruled<()> {
        if self.get::<Listing>(id)?.title.is_empty() {
            return Ok(());
        }
        self.edit(id, |listing: &mut Listing| {
            (listing.title, listing.description, listing.facts, listing.bands, listing.private) =
                Default::default();
            if listing.status == ListingStatus::Open {
                listing.status = ListingStatus::Closed;
            }
        })?;
        self.jobs.push(Job::Wake(id));
        self.record(Chain::Listing(id), EntryType::Marketplace, outcome("erased"))
    }

    fn erase_approval(&mut self, id: ApprovalId) -> Ruled<()> {
        let approval = self.approval(id)?;
        if approval.status == ApprovalStatus::Pending {
            self.turn_down(&approval, ApprovalStatus::Refused, EntryType::Marketplace, outcome("erased"))?;
        }
        self.edit(id, |approval: &mut Approval| {
            approval.result = None;
            match &mut approval.verb {
                SellerVerb::Create(_, new) => {
                    (new.title, new.description, new.facts, new.posted) = Default::default()
                }
                SellerVerb::Bespoke(_, job) => job.title.0 = "-".into(),
                SellerVerb::Answer(_, value) => *value = None,
                _ => {}
            }
        })
        .map(drop)
    }
}
