//! `listing.ask` and `listing.answer_buyer`. A question is the key of a fact, so no buyer's prose
//! reaches a seller's agent.

use rctp_wire::{
    decision::Reason,
    id::{QuestionId, Ulid},
};
use serde_json::Value;

use super::{Needs, is_on_sale};
use crate::{
    Reply, Viewer,
    call::Agent,
    row::{Bidder, BidderId, Listing, Question},
    tx::{Ruled, Tx},
};

impl Tx<'_> {
    pub(crate) fn ask_about(
        &mut self,
        bidder: BidderId,
        agent: &Agent,
        fact: &str,
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let listing = self.listing_open_to(bidder.0, &agent.profile)?;
        is_on_sale(&listing)?;
        self.term_set(&listing.term_set)?.fact(fact).map_err(|refusal| refusal.at("$.fact"))?;

        let mut bidder = self.bidder(bidder)?;
        // An old question may have been deleted.
        let existing = bidder.questions.get(fact).map(|id| self.find::<Question>(*id)).transpose()?.flatten();
        let is_new = existing.is_none();
        let id = existing.map_or(QuestionId::new(listing.id, fresh), |question| question.id);
        if is_new {
            bidder.questions.insert(fact.to_owned(), id);
            self.put(bidder);
            self.put(Question { id, asker: agent.profile.clone(), fact: fact.to_owned(), value: None });
        }
        self.note.question_id = Some(id);
        let question = self.show_question(id, &Viewer::buyer(agent.profile.clone()))?.into();
        Ok(if is_new { Reply::Created(question) } else { Reply::Done(question) })
    }

    /// A value that the seller has not confirmed always goes to them.
    pub(super) fn check_answer(&mut self, id: QuestionId, value: Option<&Value>) -> Ruled<Needs> {
        let (question, listing) = (self.get::<Question>(id)?, self.get::<Listing>(id.listing)?);
        self.note.question_id = Some(id);
        let confirmed = listing.facts.get(&question.fact);
        match value {
            None if confirmed.is_none() => Err(Reason::InvalidRequest
                .because("The seller has not confirmed this fact. Send a value for them to approve.")
                .at("$.value")
                .into()),
            Some(value) if Some(value) != confirmed => {
                let fact = self.term_set(&listing.term_set)?.fact(&question.fact)?;
                if fact.is_promise() {
                    let content =
                        "A digest is promised when the item is listed, and cannot change under an offer.";
                    return Err(Reason::InvalidRequest.because(content).at("$.value").into());
                }
                fact.check(value).map_err(|refusal| refusal.at("$.value"))?;
                Ok(Needs::Seller)
            }
            _ => Ok(Needs::Nothing),
        }
    }

    pub(super) fn answer(&mut self, id: QuestionId, value: Option<&Value>) -> Ruled<()> {
        let fact = self.get::<Question>(id)?.fact.clone();
        let listing = self.edit(id.listing, |listing: &mut Listing| {
            listing.facts.extend(value.map(|value| (fact.clone(), value.clone())));
        })?;
        self.edit(id, |question: &mut Question| question.value = listing.facts.get(&fact).cloned()).map(drop)
    }

    pub(crate) fn bidder(&mut self, id: BidderId) -> Ruled<Bidder> {
        Ok(self.find::<Bidder>(id)?.map_or_else(|| Bidder::new(id), |bidder| Bidder::clone(&bidder)))
    }
}
