//! A deal's steps as a picture: a lane for each party, and one for the log. It names no one and quotes no
//! listing, so its seller, its buyer and the marketplace's staff can all be shown the same.

use std::{collections::BTreeSet, sync::Arc};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    extract::{RawQuery, State},
    response::IntoResponse,
};
use rctp_policy::{
    Tx,
    row::{Bid, Deal, QuoteRequest},
    state::Stored,
};
use rctp_wire::{
    action::Action,
    decision::Refusal,
    event::{Addition, Checkpoint, Event, Meaning},
    id::{BidId, DealId, RecordId},
    noun::{Actor, Next, Side},
    price::Price,
    record::{Entry, EntryType},
    reputation::Outcome,
};

use super::{
    Id, Posted, Site,
    view::{Page, Shown, problem},
};
use crate::{Gateway, store::stored_claims};

/// How many of a record's last entries a page looks at, and how many steps it shows.
const LOOKED_AT: u32 = 500;
const SHOWN: usize = 60;

pub(crate) struct Timeline {
    /// The parties that have a mark. The log's lane follows theirs.
    pub(super) lanes: Vec<Actor>,
    pub(super) marks: Vec<Mark>,
    pub(super) is_cut: bool,
}

pub(super) struct Mark {
    /// `None` is the log's own lane.
    lane: Option<Actor>,
    pub(super) shape: Shape,
    pub(super) text: String,
    pub(super) notes: Vec<String>,
    pub(super) amount: Option<Price>,
    /// Whether `amount` is a holder's, which can include the marketplace's share.
    is_payment: bool,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Shape {
    Signed,
    /// What follows from the record and the clock, which nobody signs.
    Passed,
    Coming,
}

/// An entry, with the event inside it and its index in the log.
pub(crate) type Logged = (Entry, Option<Event>, Option<u64>);

impl Timeline {
    pub(crate) fn new(site: &Site, entries: &[Logged], outcome: Option<Outcome>, next: Option<Next>) -> Self {
        let unsigned =
            |lane, shape, text, notes| Mark { lane, shape, text, notes, amount: None, is_payment: false };
        let outcome = outcome.map(|outcome| {
            unsigned(None, Shape::Passed, site.say(&format!("outcome-{outcome}")), Vec::new())
        });
        let next = next.map(|next| {
            unsigned(Some(next.actor), Shape::Coming, site.say("timeline-next"), vec![site.time(next.by)])
        });
        let marks: Vec<_> =
            entries.iter().filter_map(|entry| Mark::of(site, entry)).chain(outcome).chain(next).collect();
        let lanes: BTreeSet<_> =
            marks.iter().filter_map(|mark| mark.lane).chain([Actor::Buyer, Actor::Seller]).collect();
        Self { lanes: lanes.into_iter().collect(), marks, is_cut: false }
    }

    /// For the seller's own page, which shows only their share.
    pub(super) fn hide_payment_amounts(mut self) -> Self {
        self.marks.iter_mut().filter(|mark| mark.is_payment).for_each(|mark| mark.amount = None);
        self
    }

    /// What each lane has beside a mark: the mark, and a line from a signed one to its place in the log.
    pub(super) fn cells(&self, mark: &Mark) -> impl Iterator<Item = &'static str> {
        let is_signed = mark.shape == Shape::Signed;
        self.lanes.iter().copied().map(Some).chain([None]).map(move |lane| match lane {
            _ if lane == mark.lane => "mark",
            None if is_signed => "logged",
            _ if is_signed && lane > mark.lane => "line",
            _ => "",
        })
    }
}

impl Mark {
    /// Refusals, asks and whatever else the catalogue has no words for are not steps.
    fn of(site: &Site, (entry, event, index): &Logged) -> Option<Self> {
        let content = &entry.content;
        let name = match (event, content.decision.as_deref(), content.outcome.as_deref(), content.ruling) {
            _ if content.reason.is_some() => return None,
            (.., Some(ruling)) => format!("finding-{}", ruling.finding),
            _ if entry.r#type == EntryType::Award => "award".into(),
            (Some(event), ..) => match event.meaning() {
                Meaning::Checkpoint(checkpoint @ (Checkpoint::Ruling | Checkpoint::Accepted))
                    if event.amount.is_some() =>
                {
                    format!("{checkpoint}-amount")
                }
                Meaning::Checkpoint(checkpoint) => checkpoint.to_string(),
                Meaning::Addition(Addition::Delivery) if event.revises.is_some() => "revision".into(),
                Meaning::Addition(addition) => addition.to_string(),
                Meaning::Informative => "note".into(),
            },
            _ if content.amount.is_some() => "refund-amount".into(),
            (_, _, Some(outcome), _) if entry.r#type == EntryType::Marketplace => format!("staff-{outcome}"),
            (_, Some("auto"), None, _) | (_, None, Some("approved"), _) => content.action?.to_string(),
            (_, None, outcome, _) => outcome?.to_owned(),
            _ => return None,
        };
        let detail = event
            .as_ref()
            .and_then(|event| event.status.map(<&str>::from).or(event.reason.map(<&str>::from)))
            .or(content.award_reason.map(<&str>::from))
            .or(content.request.as_ref().map(|terms| terms.format.into()))
            .or(content.request_status.map(<&str>::from));
        let in_detail = detail.and_then(|detail| site.find(&format!("happened-{name}-{detail}"), &[]));
        let notes = [
            content.ruling.map(|ruling| site.say(&format!("ruled-{}", ruling.money))),
            content.bid_id.map(|bid| say!(site, "timeline-bid", number = bid.number)),
            content.bids.map(|bids| say!(site, "timeline-bids", bids = bids)),
            event
                .as_ref()
                .filter(|event| event.meaning() == Meaning::Informative)
                .map(|event| event.r#type.to_string()),
            event
                .as_ref()
                .and_then(|event| event.sha256)
                .map(|digest| format!("SHA-256 {:.12}…", digest.to_string())),
            Some(site.time(content.due_at.unwrap_or(entry.at))),
            Some(index.map_or_else(
                || site.say("timeline-unlogged"),
                |index| say!(site, "timeline-index", index = index),
            )),
        ];
        let lane = lane(entry, event.as_ref());
        Some(Self {
            text: in_detail.or_else(|| site.find(&format!("happened-{name}"), &[]))?,
            shape: if lane.is_some() { Shape::Signed } else { Shape::Passed },
            notes: notes.into_iter().flatten().collect(),
            amount: content
                .deal_terms
                .as_ref()
                .map(|terms| terms.price)
                .or(event.as_ref().and_then(|event| event.amount))
                .or(content.amount)
                .or(content.request.as_ref().map(|terms| terms.max_price)),
            is_payment: event.as_ref().is_some_and(Event::is_from_holder),
            lane,
        })
    }
}

fn lane(entry: &Entry, event: Option<&Event>) -> Option<Actor> {
    use {Addition::*, Checkpoint::*};
    let is_a_grants =
        entry.content.action.is_some_and(|action| action.verb().is_some() || action == Action::BidCommit);
    Some(match (entry.r#type, event.map(Event::meaning)) {
        (EntryType::Deadline | EntryType::Award, _) => return None,
        (EntryType::Checkout | EntryType::Marketplace, _) | (_, Some(Meaning::Informative)) => {
            Actor::Marketplace
        }
        (EntryType::Ruling, _) | (_, Some(Meaning::Checkpoint(Ruling))) => Actor::Arbiter,
        _ if event.is_some_and(Event::is_from_holder) => Actor::Holder,
        (_, Some(Meaning::Checkpoint(Shipped | Delivered | Return) | Meaning::Addition(Handover))) => {
            Actor::Carrier
        }
        (_, Some(Meaning::Checkpoint(Inspection))) => Actor::Attester,
        (EntryType::Approval, _) => Actor::Seller,
        _ if is_a_grants || entry.content.side == Some(Side::Seller) => Actor::Seller,
        _ => Actor::Buyer,
    })
}

impl Gateway {
    pub(super) async fn timeline(&self, deal: &Deal) -> Result<Timeline, Refusal> {
        let (record, from) = (deal.id.negotiation().record(), deal.head.len.saturating_sub(LOOKED_AT));
        let read = |(jws, index): (String, _)| {
            let entry: Entry = stored_claims(&jws)?;
            let event = entry.content.event.as_deref().and_then(stored_claims);
            Some((entry, event, index))
        };
        let mut entries = Vec::new();
        for (record, seq) in self.bidding_steps(deal.bid).await? {
            entries.extend(self.store.logged_entries(record, seq.cast_signed(), 1).await?);
        }
        entries.extend(self.store.logged_entries(record, from.cast_signed(), LOOKED_AT.into()).await?);
        let entries: Vec<_> = entries.into_iter().filter_map(read).collect();
        let mut timeline = Timeline::new(&self.site, &entries, deal.outcome, deal.get_next(self.clock.now()));
        let earlier = timeline.marks.drain(..timeline.marks.len().saturating_sub(SHOWN)).count();
        Ok(Timeline { is_cut: earlier > 0 || from > 0, ..timeline })
    }

    /// The request's own steps and its winner's. A link to a timeline must not show what rivals bid.
    async fn bidding_steps(&self, winner: Option<BidId>) -> Result<BTreeSet<(RecordId, u32)>, Refusal> {
        let Some(id) = winner else { return Ok(BTreeSet::new()) };
        let rows = |tx: &mut Tx<'_>| Ok((tx.find::<QuoteRequest>(id.request)?, tx.find::<Bid>(id)?));
        let (request, bid) = self.engine.read([QuoteRequest::key(id.request), Bid::key(id)], rows).await?;
        let steps = request.iter().flat_map(|request| &request.steps).map(|(seq, _)| seq);
        Ok(steps
            .chain(bid.iter().flat_map(|bid| &bid.steps))
            .map(|seq| (id.request.record(), *seq))
            .collect())
    }
}

/// For whoever has the link. Its key is in the query, because paths are logged.
pub(super) async fn show(
    State(gateway): State<Arc<Gateway>>,
    Id(id): Id<DealId>,
    RawQuery(query): RawQuery,
) -> Shown {
    let (query, key) =
        (Posted::parse(query.unwrap_or_default().as_bytes()), gateway.engine.timeline_key(id).to_string());
    if verify_slices_are_equal(query.get("key").as_bytes(), key.as_bytes()).is_err() {
        return Err(Refusal {
            reason: rctp_wire::decision::Reason::NotFound,
            ..problem("problem-timeline-link")
        }
        .into());
    }
    let deal = gateway.engine.read([Deal::key(id)], |tx| tx.deal(id)).await?;
    let mut page = Page::titled(gateway.site.say("timeline-title"));
    page.amount = Some((deal.terms.price, gateway.site.say("agreed-price")));
    page.timeline = Some(gateway.timeline(&deal).await?);
    Ok(page.into_response())
}

impl Site {
    /// One page that needs no other file.
    pub(crate) fn timeline_file(&self, timeline: Timeline, about: String) -> askama::Result<String> {
        let page = Page {
            timeline: Some(timeline),
            lead: vec![about],
            is_file: true,
            ..Page::titled(self.say("timeline-title"))
        };
        self.html(&page)
    }
}
