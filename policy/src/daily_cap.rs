//! The daily cap on the requests that one operator can have stored on one listing.
//!
//! Public requests, those of the listing's own seller, and those of a deal's parties have separate counters, so a
//! flood of one kind blocks no other. A request that advances a deal is never refused.

use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    digest::Digest,
    id::{DealId, ListingId, RecordId},
    time::{DAY, MINUTE, Timestamp},
};
use serde::{Deserialize, Serialize};

use crate::{
    call::{Agent, CheckoutStep, Request, SellerVerb},
    row::{Listing, Standing},
    rules::OfferBudget,
    state::Kind,
    tx::{Chain, Ruled, Tx},
    view::optional,
};

/// The cap is this multiple of the offers that the operator may make on a listing in a day.
const REQUESTS_PER_OFFER: u32 = 10;
/// The seller's agent responds to every operator's offers, so its cap is this multiple of theirs.
const SELLER_MULTIPLE: u32 = 10;

/// The number of requests stored on one UTC day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DailyCount {
    day: i64,
    count: u32,
}

impl DailyCount {
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Another replica's clock may be ahead of this one, so a later day counts as today.
    fn get_count(self, now: Timestamp) -> u32 {
        if self.day >= now.unix() / DAY { self.count } else { 0 }
    }
}

#[derive(Clone, Copy)]
enum Scope {
    Public,
    Seller,
    /// Each action has one counter for its refusals and one for its successes, so neither can block the other.
    Deal {
        id: DealId,
        action: Action,
        is_refused: bool,
    },
}

/// What a decided request did.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Refused,
    /// It succeeded and changed no row, as a repeated question or event does.
    None,
    /// It added an event to a deal's record, and left the deal's state as it was.
    EventOnly,
    Changed,
}

/// One operator's counter, with the cap that applies to it.
struct Counter {
    row: Standing,
    scope: Scope,
    cap: u32,
}

pub(crate) fn build_seller_counter_key(operator: Digest) -> Digest {
    Digest::of_all(&[b"seller", &operator.0])
}

impl Request {
    /// Whether even a success counts, because nothing else bounds how many there are. Every request that can reach
    /// the floor is such a one, so that past the cap it is refused before the floor is read.
    fn is_always_counted(&self) -> bool {
        match self {
            Self::Seller { verb, .. } => verb.deal().is_none(),
            Self::Offer(_) | Self::Take(_) | Self::Ask { .. } | Self::Attest { .. } => true,
            _ => false,
        }
    }

    /// Whether it can change a deal any number of times: a partial refund replaces the last, and the
    /// upstream's refusal of a checkout frees it to be redeemed again.
    fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Seller { verb: SellerVerb::RefundAmount(..), .. }
                | Self::Checkout(_, CheckoutStep::Redeem { .. })
        )
    }
}

impl Tx<'_> {
    /// Refuses a request that would be counted whatever its result, if its counter is full.
    pub(crate) fn check_daily_cap(&mut self, agent: &Agent, request: &Request) -> Ruled<()> {
        self.agrees_to_counter =
            matches!(request, Request::Offer(offer) if self.has_live_counter_for(offer)?);
        if request.is_always_counted() && !self.agrees_to_counter {
            self.load_counter(agent, request, request.subject().listing, false)?.check_cap(self.now)?;
        }
        Ok(())
    }

    /// Counts a request that has an entry in `record`. After an error the caller must discard every change.
    pub(crate) fn count_request(
        &mut self,
        agent: &Agent,
        request: &Request,
        record: RecordId,
        effect: Effect,
    ) -> Ruled<()> {
        let listing = match request {
            // A repeated `listing.create` is recorded in the draft that the first one made.
            Request::Seller { verb: SellerVerb::Create(..), .. } => record.listing,
            // This must be the counter that `check_daily_cap` read. If another one could discard a
            // decision that has read the floor, the 429 would disclose that decision.
            _ if request.is_always_counted() && !self.agrees_to_counter => request.subject().listing,
            _ if effect != Effect::Changed || request.is_repeatable() => record.listing,
            _ => return Ok(()),
        };
        let counter = self.load_counter(agent, request, listing, effect == Effect::Refused)?;
        counter.check_cap(self.now)?;
        let count = counter.row.requests;
        let requests =
            DailyCount { day: count.day.max(self.now.unix() / DAY), count: count.get_count(self.now) + 1 };
        self.put(Standing { requests, ..counter.row });
        Ok(())
    }

    fn load_counter(
        &mut self,
        agent: &Agent,
        request: &Request,
        listing: ListingId,
        is_refused: bool,
    ) -> Ruled<Counter> {
        // A blocked or unknown operator's refusals are recorded too.
        let operator = self.registry.operator(&agent.profile, &agent.domain).ok();
        let name = Digest::of(operator.map_or(&*agent.domain, |operator| operator.name));
        let budget = self.rules.offer_budget;
        let offer_count = operator.and_then(|operator| operator.offer_budget).unwrap_or(budget.per_operator);
        let cap = (offer_count.max(OfferBudget::default().per_operator))
            .saturating_mul(24_u32.div_ceil(budget.window_hours.max(1).into()) * REQUESTS_PER_OFFER);

        let scope = match (self.chain, request.subject().kind) {
            (Some(Chain::Deal(id)), Kind::Deal) => Scope::Deal { id, action: request.action(), is_refused },
            _ if self.is_sellers_agent(agent, listing)? => Scope::Seller,
            _ => Scope::Public,
        };
        let (key, cap) = match scope {
            Scope::Public => (name, cap),
            Scope::Seller => (build_seller_counter_key(name), cap.saturating_mul(SELLER_MULTIPLE)),
            Scope::Deal { id, action, is_refused } => {
                (Digest::of(format!("{id} {action} {is_refused} {name}")), cap)
            }
        };
        Ok(Counter { row: self.standing(listing, key)?, scope, cap })
    }

    fn is_sellers_agent(&mut self, agent: &Agent, listing: ListingId) -> Ruled<bool> {
        let Some(grant) = optional(self.grant(agent, None))?.flatten() else { return Ok(false) };
        Ok(self.find::<Listing>(listing)?.is_some_and(|listing| listing.seller == grant.seller))
    }
}

impl Counter {
    fn check_cap(&self, now: Timestamp) -> Result<(), Refusal> {
        let cap = self.cap;
        if self.row.requests.get_count(now) < cap {
            return Ok(());
        }
        let (counted, retry_after) = match self.scope {
            // The same request is served as soon as the deal allows it.
            Scope::Deal { id, action, is_refused: true } => {
                (format!("refused {action} requests on deal {id}"), Some(MINUTE))
            }
            Scope::Deal { id, action, .. } => (format!("repeated {action} requests on deal {id}"), None),
            Scope::Public | Scope::Seller => ("requests on this listing".to_owned(), None),
        };
        let content = format!(
            "Your operator has reached its daily limit of {cap} {counted}. The count restarts at 00:00 UTC."
        );
        Err(Reason::RateLimited.because(content).retry_after(retry_after.unwrap_or(DAY - now.unix() % DAY)))
    }
}
