//! `listing.create`, `listing.set_terms`, `listing.reprice` and `listing.attest`.

use std::sync::Arc;

use rctp_wire::{
    decision::Reason,
    digest::Digest,
    id::ListingId,
    noun::{ListingStatus, Nouns, PublicTerms},
    posted::PostedFormat,
    price::Price,
    record::Head,
    statement::PassportPage,
};

use super::{Judge, Needs, posted::check_post};
use crate::{
    Job, Reply,
    call::{Agent, NewListing},
    floor::Private,
    party::Role,
    row::{Grant, Item, Listing, Menu, Passport, PassportEntry},
    terms::SignedTerms,
    tx::{Chain, Ruled, Tx, refuse},
};

/// The most attesters that one item's passport takes.
const MAX_PASSPORT_PAGES: usize = 8;

impl Tx<'_> {
    /// The live or sold listing through which alone this item may be sold.
    pub fn listing_of_item(&mut self, item_id: &str) -> Ruled<Option<Arc<Listing>>> {
        let id = match item_id.parse::<ListingId>() {
            Ok(id) => self.find::<Listing>(id)?.map(|listing| listing.id),
            Err(_) => self.find::<Item>(Digest::of(item_id))?.and_then(|item| item.listing),
        };
        Ok(id.map(|id| self.listing(id)).transpose()?.filter(|listing| listing.holds_item()))
    }

    pub(super) fn check_new_listing(&mut self, new: &NewListing) -> Ruled<()> {
        let term_set = self.term_set(&new.term_set)?;
        term_set.check_facts(&new.facts)?;
        check_post(new, term_set.digital)?;
        check_list_price(new.list_price)?;
        match &new.item_id {
            Some(item_id) if item_id.parse::<ListingId>().is_ok() => {
                let content =
                    "item_id is a listing's id. Leave it out, or name one of the marketplace's items.";
                Err(Reason::InvalidRequest.because(content).at("$.item_id").into())
            }
            Some(item_id) => self.check_item_is_free(item_id),
            None => Ok(()),
        }
    }

    pub(super) fn check_item_is_free(&mut self, item_id: &str) -> Ruled<()> {
        if self.listing_of_item(item_id)?.is_some() {
            return refuse(Reason::ListingReserved, "This item already has a live listing. Use that one.");
        }
        let own_sale = self.find::<Item>(Digest::of(item_id))?.and_then(|item| item.own_sale);
        if own_sale.is_some_and(|(_, until)| self.now < until) {
            return refuse(Reason::ListingReserved, "The marketplace is selling this item itself.");
        }
        Ok(())
    }

    pub(crate) fn draft(
        &mut self,
        id: ListingId,
        new: &NewListing,
        grant: &Grant,
        agent: &Agent,
    ) -> Ruled<()> {
        let (term_set, post) = (self.term_set(&new.term_set)?, new.posted.as_ref());
        if let Some(items) = post.and_then(|post| post.items.clone()).filter(|items| !items.is_empty()) {
            self.put(Menu::new(id, items));
        }
        self.put(Listing {
            id,
            seller: grant.seller,
            agent: agent.profile.clone(),
            operator: Digest::of(self.registry.operator(&agent.profile, &agent.domain)?.name),
            bands: grant.bands.clone(),
            item_id: new.item_id.clone().unwrap_or_else(|| id.to_string()),
            title: new.title.clone(),
            description: new.description.clone(),
            term_set: new.term_set.clone(),
            list_price: new.list_price,
            facts: term_set.check_facts(&new.facts)?,
            posted: check_post(new, term_set.digital)?,
            invited: post.and_then(|post| post.invited.clone()).unwrap_or_default(),
            order: None,
            status: ListingStatus::Draft,
            deal: None,
            own_sale: None,
            terms: None,
            commitment: None,
            epoch: 0,
            slot_asks: Vec::new(),
            head: Head::default(),
            private: None,
        });
        self.chain = Some(Chain::Listing(id));
        Ok(())
    }

    pub(crate) fn set_terms(&mut self, id: ListingId, signed: &SignedTerms) -> Ruled<()> {
        let before = self.get::<Listing>(id)?;
        let public = self.term_set(&before.term_set)?.public(&signed.terms, &before.facts)?;
        let commitment = signed.commitment()?;
        let list_price = before.list_price.amount;
        let private = match &before.private {
            Some(private) => private.with_terms(signed, list_price),
            None => {
                let predecessor = self.find_predecessor(&before, signed.same_title_listing)?;
                let inherited = predecessor.as_ref().and_then(|listing| listing.private.as_ref());
                Private::new(signed, list_price, inherited, self.rules.floor_guard)
            }
        };
        let listing = self.edit(id, |listing: &mut Listing| {
            listing.private = Some(private);
            listing.terms = Some(PublicTerms { posted: listing.posted, ..public });
            listing.commitment = Some(commitment);
            listing.epoch += 1;
            if listing.status == ListingStatus::Draft {
                listing.status = ListingStatus::Open;
            }
        })?;
        if before.status != ListingStatus::Draft {
            self.jobs.push(Job::Wake(id));
        } else if listing.item_id != id.to_string() {
            self.put(Item { id: Digest::of(&listing.item_id), listing: Some(id), own_sale: None });
        }
        self.note.terms_commitment = Some(commitment);
        self.note.terms = listing.terms.clone();
        self.note.list_price = Some(listing.list_price);
        Ok(())
    }

    /// The same seller's last listing of the item that `draft` lists: by `item_id`, or else by title.
    fn find_predecessor(
        &mut self,
        draft: &Listing,
        same_title: Option<ListingId>,
    ) -> Ruled<Option<Arc<Listing>>> {
        let same_item = self.find::<Item>(Digest::of(&draft.item_id))?.and_then(|item| item.listing);
        let predecessor = same_item.or(same_title).map(|id| self.find::<Listing>(id)).transpose()?.flatten();
        Ok(predecessor.filter(|listing| {
            listing.seller == draft.seller && listing.list_price.currency == draft.list_price.currency
        }))
    }

    pub(super) fn check_reprice(&mut self, id: ListingId, price: Price, judge: Judge) -> Ruled<Needs> {
        let listing = self.get::<Listing>(id)?;
        if listing.format() == Some(PostedFormat::Menu) {
            return refuse(Reason::InvalidDealTerms, "A menu's prices are signed once. Propose a new menu.");
        }
        let currency = listing.list_price.currency;
        if price.currency != currency {
            let content = format!("This listing is priced in {currency}.");
            return Err(Reason::InvalidDealTerms.because(content).at("$.list_price.currency").into());
        }
        self.check_floor(id, price.amount, judge)
    }

    pub(super) fn reprice(&mut self, id: ListingId, price: Price) -> Ruled<()> {
        self.note.list_price = Some(price);
        self.edit(id, |listing: &mut Listing| listing.list_price = price).map(drop)
    }

    /// Adds a page to the item's passport. The page's signature has been verified.
    pub(crate) fn attest(&mut self, id: ListingId, page: &PassportPage, jws: &str) -> Ruled<Reply> {
        let listing = self.listing(id)?;
        if !self.registry.has_role(&page.iss, Role::Attester, None) {
            return refuse(
                Reason::NotTheObserver,
                "Only a registered attester can sign facts about an item.",
            );
        }
        let invalid = |content| Err(Reason::InvalidRequest.because(content).at("$.statement").into());
        if page.item_id != listing.item_id {
            return invalid("The statement is about another item.");
        }
        if self.term_set(&listing.term_set)?.check_facts(&page.facts)?.len() != page.facts.len() {
            return invalid("The statement has a fact that the listing's term set does not.");
        }
        let mut pages = self.find::<Passport>(id)?.map(|passport| passport.pages.clone()).unwrap_or_default();
        // Anyone who has seen a page could send it again with its bad news withheld.
        let rank = |issued_at, jws: &str| (issued_at, jws.matches('~').count());
        let is_bettered =
            |held: &PassportEntry| rank(held.issued_at, &held.jws) >= rank(page.iat, jws) && held.jws != jws;
        if pages.iter().any(|held| held.attester == page.iss && is_bettered(held)) {
            return invalid(
                "The passport has a statement by this attester that is as late, and discloses as much.",
            );
        }
        pages.retain(|held| held.attester != page.iss);
        if pages.len() >= MAX_PASSPORT_PAGES {
            return invalid("An item's passport takes statements from at most 8 attesters.");
        }
        pages.push(PassportEntry { attester: page.iss.clone(), issued_at: page.iat, jws: jws.to_owned() });
        self.put(Passport { listing: id, pages });
        Ok(Reply::Created(Nouns::default()))
    }
}

fn check_list_price(price: Price) -> Ruled<()> {
    if price.amount == 0 {
        let content = "The list price must be more than 0.";
        return Err(Reason::InvalidRequest.because(content).at("$.list_price.amount").into());
    }
    Ok(())
}
