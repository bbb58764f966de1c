//! Working a request's result out again from its record, without the code that decided it.

use std::collections::BTreeMap;

use super::{BadEntry, Content, Entry, Fault};
use crate::{
    action::Action,
    bidding::{RequestFormat, RequestStatus, RequestTerms, commitment},
};

struct Count<'a> {
    terms: &'a RequestTerms,
    commits: Vec<&'a Content>,
    /// Amounts, by their bid's number.
    quotes: BTreeMap<u16, u64>,
}

/// What was found, or `None` for a record that is not a request's.
pub fn recount_bids<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Result<Option<String>, BadEntry> {
    let mut entries = entries.into_iter().filter(|entry| entry.content.reason.is_none());
    let Some(terms) = entries.next().and_then(|first| first.content.request.as_ref()) else {
        return Ok(None);
    };
    let (mut count, mut result) =
        (Count { terms, commits: Vec::new(), quotes: BTreeMap::new() }, String::new());
    for entry in entries {
        count.note(entry).map_err(|rule| BadEntry { seq: entry.seq, fault: Fault::AgainstTheRules(rule) })?;
        let content = &entry.content;
        if let (Some(RequestStatus::Awarded), Some(bid)) = (content.request_status, content.bid_id) {
            result = match content.passed_over.as_ref().map_or(0, Vec::len) {
                _ if terms.format == RequestFormat::Rfq => format!(" The buyer chose bid {}.", bid.number),
                0 => format!(" Bid {} is the lowest, and wins.", bid.number),
                gone => format!(
                    " Bid {} wins, on the gateway's word that {gone} before it were no longer for sale.",
                    bid.number
                ),
            };
        }
    }
    let (commits, quotes) = (count.commits.len(), count.quotes.len());
    Ok(Some(format!(
        "Of {commits} bids, {quotes} were revealed in time and match their commitments.{result}"
    )))
}

fn rule(holds: bool, broken: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(broken) }
}

impl<'a> Count<'a> {
    fn note(&mut self, entry: &'a Entry) -> Result<(), &'static str> {
        let (content, at, terms) = (&entry.content, entry.at, self.terms);
        let number = content.bid_id.map(|bid| bid.number);
        match (content.action, content.outcome.as_deref()) {
            (Some(Action::BidCommit), _) => {
                self.commits.push(content);
                rule(at < terms.commit_by, "the commit is late")?;
                rule(number.map(usize::from) == Some(self.commits.len()), "the bid is out of turn")
            }
            (Some(Action::BidReveal), _) => {
                let (number, amount) =
                    number.zip(self.opened(content)).ok_or("it does not open its commitment")?;
                rule(at < terms.reveal_by, "the reveal is late")?;
                rule(amount <= terms.max_price.amount, "the price is over the highest")?;
                rule(self.quotes.insert(number, amount).is_none(), "the bid was revealed before")
            }
            (Some(Action::RequestAward), _) => rule(
                content.award.is_some()
                    && terms.award_by.is_some_and(|end| at < end)
                    && number.is_some_and(|number| self.quotes.contains_key(&number)),
                "no quote could be awarded then",
            ),
            (Some(Action::RequestCancel), _) => rule(
                terms.format == RequestFormat::Rfq || at < terms.commit_by,
                "a request for sealed bids cannot be cancelled once bidding has closed",
            ),
            (_, Some("bidding_closed")) => rule(at >= terms.commit_by, "bidding closed early"),
            (_, Some("reveals_closed")) if at < terms.reveal_by => Err("reveals closed early"),
            (_, Some("reveals_closed")) if terms.format == RequestFormat::SealedBid => {
                let gone = content.passed_over.as_deref().unwrap_or_default();
                let left = self.quotes.iter().filter(|(number, _)| !gone.contains(number));
                let lowest = left.min_by_key(|(number, amount)| (**amount, **number));
                rule(number == lowest.map(|(number, _)| *number), "another bid is the lowest")
            }
            _ => Ok(()),
        }
    }

    fn opened(&self, reveal: &Content) -> Option<u64> {
        let (bid, price) = (reveal.bid_id?, reveal.deal_terms.as_ref()?.price);
        let commit = self.commits.get(usize::from(bid.number).checked_sub(1)?)?;
        let made =
            commitment(bid.request, commit.seller_id?, commit.listing_id?, price, reveal.salt.as_ref()?);
        (commit.commitment == Some(made) && price.currency == self.terms.max_price.currency)
            .then_some(price.amount)
    }
}
