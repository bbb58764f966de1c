//! The buyer's side of bidding: `request.create`, `request.award` and `request.cancel`.

use std::{ops::RangeInclusive, sync::Arc};

use rctp_wire::{
    bidding::{Award, RequestFormat, RequestStatus, RequestTerms},
    decision::{Reason, Refusal},
    digest::Digest,
    id::{RequestId, Ulid},
    key::Jwk,
    noun::Nouns,
    record::{Content, Head},
    request::CreateRequest,
};

use super::posted::{MAX_INVITED, within};
use crate::{
    Reply, Viewer,
    budget::Spend,
    call::Agent,
    deal::release_after_hours,
    party::Operator,
    row::{Bid, Buyer, QuoteRequest},
    tx::{Chain, Ruled, Tx, not_found, refuse},
};

const WINDOW: RangeInclusive<u32> = 60..=604_800;
const DEFAULT_WINDOW: u32 = 3600;

impl Tx<'_> {
    pub(crate) fn post(
        &mut self,
        agent: &Agent,
        operator: Operator<'_>,
        new: &CreateRequest,
        (bidder, proven): (Digest, &[String]),
        fresh: Ulid,
    ) -> Ruled<Reply> {
        let (terms, id) = (self.request_terms(new)?, RequestId(fresh));
        let (set, wanted) = (self.term_set(&new.term_set)?, new.facts.clone().unwrap_or_default());
        let facts = set.comparable_facts(&set.check_facts(&wanted)?);
        // To drop one would let a listing win that lacks it.
        if let Some(name) = wanted.keys().find(|name| !facts.contains_key(*name)) {
            set.fact(name).map_err(|refusal| refusal.at("$.facts"))?;
            return Err(invalid(
                "$.facts",
                format!("The fact {name} is null, or given only on request. Leave it out."),
            )
            .into());
        }
        within("$.invited", new.invited.as_ref().map(Vec::len), &(1..=MAX_INVITED))?;
        self.spend(Spend::Request, operator)?;

        (self.note.request, self.chain) = (Some(terms.clone()), Some(Chain::Request(id)));
        let required =
            set.term("buyer_requirements").map(|term| term.options(&self.rules.market)).unwrap_or_default();
        self.put(QuoteRequest {
            id,
            buyer: Buyer::of(agent, bidder, operator),
            buyer_domain: agent.domain.to_string(),
            proven: required.iter().filter(|name| proven.contains(name)).cloned().collect(),
            facts,
            invited: new.invited.clone().unwrap_or_default(),
            terms,
            status: RequestStatus::Bidding,
            bids: 0,
            quotes: 0,
            winner: None,
            passed_up: None,
            head: Head::default(),
            steps: Vec::new(),
        });
        Ok(Reply::Created(self.show_request(id, &Viewer::buyer(agent.profile.clone()))?.into()))
    }

    fn request_terms(&self, new: &CreateRequest) -> Ruled<RequestTerms> {
        let (set, is_rfq) = (self.term_set(&new.term_set)?, new.format == RequestFormat::Rfq);
        for (term, member, chosen) in [
            ("fulfillment_options", "$.fulfillment_option_id", &new.fulfillment_option_id),
            ("payment_terms", "$.payment_term_id", &new.payment_term_id),
        ] {
            let options = set.term(term).map(|term| term.options(&self.rules.market)).unwrap_or_default();
            if !options.contains(chosen) {
                return Err(invalid(
                    member,
                    format!("For {}, {member} must be {}.", set.name, options.join(" or ")),
                )
                .into());
            }
        }
        if new.max_price.amount == 0 {
            return Err(invalid("$.max_price.amount", "The highest price must be more than 0.".into()).into());
        }
        if !is_rfq && new.award_seconds.is_some() {
            return Err(invalid(
                "$.award_seconds",
                "The lowest sealed bid wins by rule. Leave out award_seconds.".into(),
            )
            .into());
        }
        release_after_hours(set.digital, new.release_after_hours)?;
        let window = |path, seconds: Option<u32>| {
            within(path, seconds, &WINDOW).map(|()| i64::from(seconds.unwrap_or(DEFAULT_WINDOW)))
        };
        let commit_by = self.now + window("$.commit_seconds", new.commit_seconds)?;
        let reveal_by = commit_by + window("$.reveal_seconds", new.reveal_seconds)?;
        Ok(RequestTerms {
            format: new.format,
            term_set: new.term_set.clone(),
            max_price: new.max_price,
            fulfillment_option_id: new.fulfillment_option_id.clone(),
            payment_term_id: new.payment_term_id.clone(),
            release_after_hours: new.release_after_hours,
            brief_sha256: new.brief_sha256,
            commit_by,
            reveal_by,
            award_by: is_rfq.then_some(reveal_by + window("$.award_seconds", new.award_seconds)?),
        })
    }

    pub(crate) fn award(&mut self, (award, jws, key): &(Award, String, Jwk), buyer: &Viewer) -> Ruled<Reply> {
        let request = self.own_request(award.bid_id.request, buyer)?;
        if award.iss != request.buyer.profile {
            return refuse(Reason::NotTheObserver, "Sign the award yourself: its iss must be your profile.");
        }
        if request.terms.format == RequestFormat::SealedBid {
            return refuse(Reason::OfferNotOpen, "The lowest sealed bid wins by rule, so nobody awards it.");
        }
        request.is_in(RequestStatus::Awarding, self.now)?;
        let bid = self.get::<Bid>(award.bid_id)?;
        self.check_quote(&request, &bid)?;
        let deal = self.make_winner(&request, &bid)?;
        self.note = Content {
            bid_id: Some(bid.id),
            award: Some(jws.clone()),
            award_reason: Some(award.reason),
            event_key: Some(key.clone()),
            ..Content::default()
        };
        let request = Some(Box::new(self.show_request(request.id, buyer)?));
        Ok(Reply::Created(Nouns { request, ..self.show_deal(deal, buyer)?.into() }))
    }

    pub(crate) fn cancel(&mut self, id: RequestId, buyer: &Viewer) -> Ruled<Reply> {
        let request = self.own_request(id, buyer)?;
        if request.due_at().is_none() {
            return refuse(
                Reason::OfferNotOpen,
                format!("This request has ended: it is {}.", request.status),
            );
        }
        if request.terms.format == RequestFormat::SealedBid && request.status != RequestStatus::Bidding {
            return refuse(
                Reason::OfferNotOpen,
                "Bidding has closed, so a request for sealed bids must run to its result.",
            );
        }
        self.end_unawarded(&request, RequestStatus::Cancelled)?;
        Ok(Reply::Done(self.show_request(id, buyer)?.into()))
    }

    fn own_request(&mut self, id: RequestId, buyer: &Viewer) -> Ruled<Arc<QuoteRequest>> {
        let request = Some(self.request(id)?)
            .filter(|request| buyer.is(&request.buyer.profile))
            .ok_or_else(not_found)?;
        self.chain = Some(Chain::Request(id));
        Ok(request)
    }
}

fn invalid(path: &str, content: String) -> Refusal {
    Reason::InvalidRequest.because(content).at(path)
}
