//! One decision's view of the state: reads see its own writes, and nothing is changed until the
//! caller applies the [`Outcome`].

use std::{collections::BTreeMap, sync::Arc};

use rctp_wire::{
    decision::{Reason, Refusal},
    id::{DealId, ListingId, RequestId},
    record::{Content, EntryType, Link},
    time::Timestamp,
};

use crate::{
    Job,
    daily_cap::Effect,
    party::Registry,
    row::{Bidder, BidderId, Deal, Listing, Offer, QuoteRequest},
    rules::Rules,
    state::{AnyRow, Key, State, Stored},
};

/// Everything besides the rows that a decision depends on.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub rules: &'a Rules,
    pub registry: &'a Registry,
    pub now: Timestamp,
}

/// Rows to load before trying again.
#[derive(Debug)]
pub struct Missing(pub Vec<Key>);

/// Why a rule did not run to its end.
#[derive(Debug)]
pub enum Stop {
    /// It needs a row that is not loaded. The [`Tx`] has noted which.
    Missing,
    Refused(Refusal),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

pub type Ruled<T> = Result<T, Stop>;

pub(crate) fn refuse<T>(reason: Reason, content: impl Into<std::borrow::Cow<'static, str>>) -> Ruled<T> {
    Err(reason.because(content).into())
}

/// The same answer for what does not exist and for what the caller may not see.
pub(crate) fn not_found() -> Stop {
    Reason::NotFound.because("There is no such thing, or it is not yours to see. Check the id.").into()
}

/// Where the head of a record is kept.
#[derive(Clone, Copy)]
pub(crate) enum Chain {
    Listing(ListingId),
    Negotiation(BidderId),
    Deal(DealId),
    Request(RequestId),
}

pub struct Tx<'a> {
    base: &'a State,
    pub(crate) rules: &'a Rules,
    pub(crate) registry: &'a Registry,
    pub(crate) now: Timestamp,
    missing: Vec<Key>,
    pub(crate) changed: BTreeMap<Key, AnyRow>,
    pub(crate) entries: Vec<Link>,
    pub(crate) jobs: Vec<Job>,
    /// The record that takes this call's entry, once the caller is known to be a party to one.
    pub(crate) chain: Option<Chain>,
    /// What that entry says besides the decision.
    pub(crate) note: Content,
    /// The index in `entries` of this call's own entry, once that is written.
    pub(crate) receipt: Option<usize>,
    /// Set by an event's rule, whose entry changes the deal's row whatever the event did.
    pub(crate) event_effect: Option<Effect>,
    /// Whether the request is an offer at a live counter's terms, whose price has passed the floor already.
    pub(crate) agrees_to_counter: bool,
}

impl<'a> Tx<'a> {
    /// Runs `look` against the state with every passed deadline applied, and keeps no change.
    pub fn read<T>(
        state: &'a State,
        context: Context<'a>,
        look: impl FnOnce(&mut Self) -> Ruled<T>,
    ) -> Result<Result<T, Refusal>, Missing> {
        let Context { rules, registry, now } = context;
        let (missing, changed, entries, jobs, chain, note, receipt, event_effect, agrees_to_counter) =
            Default::default();
        let mut tx = Self {
            base: state,
            rules,
            registry,
            now,
            missing,
            changed,
            entries,
            jobs,
            chain,
            note,
            receipt,
            event_effect,
            agrees_to_counter,
        };
        match look(&mut tx) {
            Ok(value) if tx.missing.is_empty() => Ok(Ok(value)),
            Err(Stop::Refused(refusal)) if tx.missing.is_empty() => Ok(Err(refusal)),
            _ => Err(Missing(tx.missing)),
        }
    }

    /// A row as it is stored. For one that has deadlines, use the method named after it.
    pub fn find<R: Stored>(&mut self, id: R::Id) -> Ruled<Option<Arc<R>>> {
        let key = R::key(id);
        match self.changed.get(&key).map(Some).or_else(|| self.base.get(&key).map(Option::as_ref)) {
            Some(row) => Ok(row.and_then(R::unwrap).cloned()),
            None => {
                self.missing.push(key);
                Err(Stop::Missing)
            }
        }
    }

    pub(crate) fn get<R: Stored>(&mut self, id: R::Id) -> Ruled<Arc<R>> {
        self.find(id)?.ok_or_else(not_found)
    }

    /// Whether any row differs from what it was before this decision.
    pub(crate) fn has_changes(&self) -> bool {
        self.changed.iter().any(|(key, row)| self.base.get(key).and_then(Option::as_ref) != Some(row))
    }

    /// The row as it was before this decision.
    pub(crate) fn before<R: Stored>(&self, id: R::Id) -> Option<&'a Arc<R>> {
        self.base.get(&R::key(id))?.as_ref().and_then(R::unwrap)
    }

    pub(crate) fn put<R: Stored>(&mut self, row: R) -> Arc<R> {
        let row = Arc::new(row);
        self.changed.insert(R::key(row.id()), R::wrap(row.clone()));
        row
    }

    pub(crate) fn edit<R: Stored>(&mut self, id: R::Id, change: impl FnOnce(&mut R)) -> Ruled<Arc<R>> {
        let mut row = R::clone(&*self.get(id)?);
        change(&mut row);
        Ok(self.put(row))
    }

    /// The record that an offer belongs to, which its deal takes over.
    pub(crate) fn chain_of(&mut self, offer: &Offer) -> Ruled<Chain> {
        let bidder_id = (offer.id.listing, offer.bidder);
        Ok(match self.find::<Bidder>(bidder_id)?.and_then(|bidder| bidder.negotiation) {
            Some(negotiation) if negotiation.id == offer.negotiation => Chain::Negotiation(bidder_id),
            // If there is no deal either, the negotiation has been deleted and the offer is about to be.
            _ => Chain::Deal(self.get::<Deal>(offer.negotiation.deal())?.id),
        })
    }

    pub(crate) fn record(&mut self, chain: Chain, kind: EntryType, mut content: Content) -> Ruled<()> {
        let now = self.now;
        let mut link = None;
        match chain {
            Chain::Listing(id) => {
                content.listing_id = Some(id);
                self.edit(id, |listing: &mut Listing| {
                    link = listing.head.append(id.record(), now, kind, content).ok();
                })?;
            }
            Chain::Negotiation(id) => {
                let listing = self.get::<Listing>(id.0)?;
                self.edit(id, |bidder: &mut Bidder| {
                    let Some(negotiation) = &mut bidder.negotiation else { return };
                    if negotiation.head.len == 0 {
                        content.listing_id = Some(listing.id);
                        content.listing_head = listing.head.hash;
                        content.terms_commitment = listing.commitment;
                    }
                    link = negotiation.head.append(negotiation.id.record(), now, kind, content).ok();
                })?;
            }
            Chain::Deal(id) => {
                self.edit(id, |deal: &mut Deal| {
                    // The entry of a refusal or an ask has no amount.
                    let has_effect = content.reason.is_none() && content.decision.as_deref() != Some("ask");
                    content.deal_id = Some(id);
                    content.deal_status = Some(deal.get_status());
                    content.settlement =
                        (has_effect && !deal.holds.is_empty()).then(|| deal.compute_settlement());
                    link = deal.head.append(id.negotiation().record(), now, kind, content).ok();
                })?;
            }
            Chain::Request(id) => {
                self.edit(id, |request: &mut QuoteRequest| {
                    content.request_status = Some(request.status);
                    if request.steps.last().is_none_or(|(_, status)| *status != request.status) {
                        request.steps.push((request.head.len, request.status));
                    }
                    link = request.head.append(id.record(), now, kind, content).ok();
                })?;
            }
        }
        self.entries.push(link.ok_or_else(|| Reason::Unavailable.because("The record cannot be written."))?);
        Ok(())
    }
}

/// The content of an entry that is not a decision.
pub(crate) fn outcome(what: &str) -> Content {
    Content { outcome: Some(what.to_owned()), ..Content::default() }
}
