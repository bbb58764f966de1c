//! Asks: putting a question to the seller, and acting on their answer.

use std::{mem, sync::Arc};

use rctp_wire::{
    action::Action,
    decision::Reason,
    digest::Digest,
    id::{ApprovalId, SellerId, Ulid},
    noun::{ApprovalStatus, Nouns, OfferStatus},
    record::{Content, EntryType},
    request::Values,
};

use crate::{
    Reply, Viewer,
    call::{Agent, SellerVerb},
    floor::FloorCheckResult,
    row::{Approval, Grant, Listing, Offer, Question, Unseen},
    seller::{Signer, create_under_floor_error},
    terms::SignedTerms,
    tx::{Chain, Ruled, Stop, Tx, not_found, refuse},
    verb::{Judge, Needs},
};

pub(crate) struct NewAsk<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) verb: &'a SellerVerb,
    pub(crate) prefill: &'a Values,
    pub(crate) needs: Needs,
    pub(crate) fresh: Ulid,
}

impl Tx<'_> {
    /// The answer for an ask that this grant already has pending.
    pub(crate) fn same_ask(
        &mut self,
        grant: &Grant,
        verb: &SellerVerb,
        fingerprint: Digest,
    ) -> Ruled<Option<Reply>> {
        let Some(approval) = self.find_same_ask(grant, verb, fingerprint)? else { return Ok(None) };
        if matches!(verb, SellerVerb::Create(..)) {
            self.chain = Some(Chain::Listing(approval.id.listing));
        }
        self.asked(&approval, &Viewer::of(grant)).map(Some)
    }

    /// Asks on behalf of a seller's agent.
    pub(crate) fn ask_for(&mut self, grant: &Grant, fingerprint: Digest, new: NewAsk<'_>) -> Ruled<Reply> {
        self.admit_ask(new.verb, new.needs == Needs::SellerByGuard, grant.id)?;
        if let SellerVerb::Create(id, listing) = new.verb {
            self.draft(*id, listing, grant, new.agent)?;
        }
        let approval = self.ask(new.verb.action(), Some(grant), &new)?;
        self.enqueue_ask(&approval, grant.id, fingerprint)?;
        self.asked(&approval, &Viewer::of(grant))
    }

    pub(crate) fn ask(
        &mut self,
        action: Action,
        grant: Option<&Grant>,
        new: &NewAsk<'_>,
    ) -> Ruled<Arc<Approval>> {
        let listing = self.get::<Listing>(new.verb.listing())?;
        let id = ApprovalId::new(listing.id, new.fresh);
        let mut expires_at = self.now + i64::from(self.rules.asks.seconds);
        if let Some(offer) = new.verb.offer() {
            let offer = self.edit(offer, |offer: &mut Offer| {
                offer.asks.push(id);
                if matches!(new.verb, SellerVerb::Accept(_)) {
                    offer.status = OfferStatus::AwaitingApproval;
                }
            })?;
            expires_at = expires_at.min(offer.expires_at);
        }
        if let SellerVerb::Counter { expires_at: Some(counter_ends), .. } = new.verb {
            expires_at = expires_at.min(*counter_ends);
        }
        if let SellerVerb::Reveal(reveal) = new.verb {
            expires_at = expires_at.min(self.request(reveal.bid.request)?.terms.reveal_by);
        }
        if let SellerVerb::Answer(question, _) = new.verb {
            // Writing the question again extends its retention past the ask's expiry.
            self.edit(*question, |_: &mut Question| ())?;
        }
        let term_set = self.term_set(&listing.term_set).ok();
        Ok(self.put(Approval {
            id,
            seller: listing.seller,
            action,
            asker: new.agent.profile.clone(),
            asker_domain: new.agent.domain.to_string(),
            grant: grant.map(|grant| grant.id),
            verb: new.verb.clone(),
            guard: (new.needs == Needs::SellerByGuard).then_some(listing.epoch),
            status: ApprovalStatus::Pending,
            expires_at,
            result: None,
            unseen: Unseen {
                prefill: term_set.map(|set| set.known_terms(new.prefill)).unwrap_or_default(),
                dismissed: false,
            },
        }))
    }

    /// The 202 answer: the approval, and the noun that it is about.
    pub(crate) fn asked(&mut self, approval: &Approval, viewer: &Viewer) -> Ruled<Reply> {
        let subject = match (&approval.verb, approval.verb.offer(), approval.verb.deal()) {
            (SellerVerb::Answer(question, _), ..) => self.show_question(*question, viewer)?.into(),
            (SellerVerb::Reveal(reveal), ..) => self.show_bid(reveal.bid, viewer)?.into(),
            (_, Some(offer), _) => self.show_offer(offer, viewer)?.into(),
            (_, _, Some(deal)) => self.show_deal(deal, viewer)?.into(),
            _ => self.show_listing(approval.id.listing, viewer)?.into(),
        };
        self.note.approval_id = Some(approval.id);
        Ok(Reply::Asked(Nouns { approval: Some(Box::new(self.approval_noun(approval))), ..subject }))
    }

    /// The ask, if it is this seller's and still waits for them.
    fn waiting_ask(&mut self, id: ApprovalId, seller: SellerId) -> Ruled<Arc<Approval>> {
        let approval = self.approval(id)?;
        if approval.seller != seller {
            return Err(not_found());
        }
        if approval.status_for_seller() != ApprovalStatus::Pending {
            return refuse(Reason::OfferNotOpen, "This request is no longer waiting for an answer.");
        }
        Ok(approval)
    }

    pub(crate) fn decline_ask(&mut self, id: ApprovalId, by: Signer) -> Ruled<()> {
        let approval = self.waiting_ask(id, by.seller)?;
        self.turn_down(&approval, ApprovalStatus::Declined, EntryType::Approval, by.signed("declined"))
    }

    pub(crate) fn approve_ask(
        &mut self,
        id: ApprovalId,
        terms: Option<&SignedTerms>,
        by: Signer,
    ) -> Ruled<Reply> {
        let approval = self.waiting_ask(id, by.seller)?;
        self.check_rollout(approval.verb.action(), Some(by.seller))?;
        self.check_signed_terms(&approval.verb, terms)?;
        let new_terms = terms.filter(|_| approval.guard.is_some());
        let listing = self.get::<Listing>(id.listing)?;
        let proposed = listing.private.as_ref().map(|private| match new_terms {
            Some(terms) => private.with_terms(terms, listing.list_price.amount),
            None => private.clone(),
        });
        if let Some((price, mut private)) = self.find_price(&approval.verb)?.zip(proposed.clone()) {
            match private.check_signed_price(price, self.rules.floor_guard) {
                FloorCheckResult::Passes => {}
                // A new floor has overtaken the ask, and the guard lets agents know that.
                FloorCheckResult::BelowFloor if approval.guard.is_none() => {}
                _ => return Err(create_under_floor_error().into()),
            }
        }
        let checked = match new_terms {
            None => self.check_again(&approval),
            // The checks run under the new terms, which take effect only if all of them pass.
            Some(_) => {
                self.edit(listing.id, |edited: &mut Listing| edited.private = proposed)?;
                let checked = self.check_again(&approval);
                self.edit(listing.id, |edited: &mut Listing| edited.private = listing.private.clone())?;
                checked
            }
        };
        match checked {
            Ok(viewer) => {
                if let Some(terms) = new_terms {
                    self.set_terms_for_approval(&approval, terms, by)?;
                }
                self.carry_out(&approval, terms, &viewer, by)
            }
            Err(Stop::Refused(refusal)) => {
                let content = Content { reason: Some(refusal.reason), ..by.signed("approved") };
                self.turn_down(&approval, ApprovalStatus::Refused, EntryType::Approval, content)?;
                Err(refusal.into())
            }
            Err(missing) => Err(missing),
        }
    }

    /// Records the terms that came with the approval of a guard ask, and checks its price under them.
    fn set_terms_for_approval(&mut self, approval: &Approval, terms: &SignedTerms, by: Signer) -> Ruled<()> {
        let (listing, approval_note) = (approval.id.listing, mem::take(&mut self.note));
        self.set_terms(listing, terms)?;
        let terms_note = mem::replace(&mut self.note, approval_note);
        self.record_signed_in(Chain::Listing(listing), Action::ListingSetTerms, terms_note, by)?;
        let price = self.find_price(&approval.verb)?.ok_or_else(not_found)?;
        self.check_floor(listing, price, Judge::BySeller).map(drop)
    }

    /// Checks the terms that the seller signed with `verb`. An error changes nothing, so they can try again.
    pub(crate) fn check_signed_terms(
        &mut self,
        verb: &SellerVerb,
        signed: Option<&SignedTerms>,
    ) -> Ruled<()> {
        let Some(signed) = signed else {
            let needs_terms = matches!(verb, SellerVerb::Create(..) | SellerVerb::SetTerms(_));
            return if needs_terms { refuse(Reason::InvalidRequest, "Fill in the terms.") } else { Ok(()) };
        };
        let listing = self.listing(verb.listing())?;
        let setting = self.setting(&listing);
        let checked = self.term_set(&listing.term_set)?.check(signed.terms.open_for_seller(), setting);
        checked.map_err(|_| Reason::InvalidDealTerms.because("The terms no longer fit the listing."))?;
        Ok(())
    }

    /// The amount that `verb` compares with the floor, if it has one.
    pub(crate) fn find_price(&mut self, verb: &SellerVerb) -> Ruled<Option<u64>> {
        let price = match verb {
            SellerVerb::Reprice(_, price) => *price,
            SellerVerb::Counter { terms, .. } => terms.price,
            SellerVerb::Bespoke(_, job) => job.price,
            SellerVerb::Reveal(reveal) => reveal.price,
            SellerVerb::Accept(offer) => self.get::<Offer>(*offer)?.terms.price,
            _ => return Ok(None),
        };
        Ok(Some(price.amount))
    }

    /// The stages again, as things stand now. Gives the asker, as a viewer.
    fn check_again(&mut self, approval: &Approval) -> Ruled<Viewer> {
        self.registry.operator(&approval.asker, &approval.asker_domain)?;
        let grant = approval.grant.map(|id| self.live_grant(id)).transpose()?;
        if grant.as_ref().is_some_and(|grant| !grant.tiers.contains_key(&approval.action)) {
            return refuse(Reason::InsufficientScope, "The agent is no longer allowed to do this.");
        }
        self.listing_allows(&approval.verb, approval.seller)?;
        self.check_terms(&approval.verb, Judge::BySeller)?;
        Ok(Viewer { profile: Some(approval.asker.clone()), seller: grant.map(|grant| grant.seller) })
    }

    fn carry_out(
        &mut self,
        approval: &Approval,
        terms: Option<&SignedTerms>,
        viewer: &Viewer,
        by: Signer,
    ) -> Ruled<Reply> {
        self.close_ask(approval, ApprovalStatus::Approved)?;
        let (Reply::Done(result) | Reply::Created(result)) =
            self.perform(&approval.verb, terms, by.fresh, viewer)?
        else {
            return refuse(Reason::Unavailable, "The approval could not be carried out.");
        };
        let note = mem::take(&mut self.note);
        let content = Content { assertion: Some(by.assertion), outcome: Some("approved".into()), ..note };
        self.record_about(approval, self.chain, EntryType::Approval, content)?;
        self.edit(approval.id, |approval: &mut Approval| approval.result = Some(result.clone()))?;
        Ok(Reply::Done(result))
    }

    /// Ends an ask without carrying it out. An offer that was waiting on it ends too.
    pub(crate) fn turn_down(
        &mut self,
        approval: &Approval,
        status: ApprovalStatus,
        kind: EntryType,
        content: Content,
    ) -> Ruled<()> {
        self.drop_ask(approval, status, kind, content)?;
        if let SellerVerb::Accept(offer) = approval.verb {
            let refused = status == ApprovalStatus::Refused;
            self.end_offer(offer, if refused { OfferStatus::Refused } else { OfferStatus::Declined })?;
        }
        Ok(())
    }

    /// Ends an ask without carrying it out, and records that.
    pub(crate) fn drop_ask(
        &mut self,
        approval: &Approval,
        status: ApprovalStatus,
        kind: EntryType,
        content: Content,
    ) -> Ruled<()> {
        self.close_ask(approval, status)?;
        self.record_about(approval, None, kind, content)
    }

    fn close_ask(&mut self, approval: &Approval, status: ApprovalStatus) -> Ruled<()> {
        self.edit(approval.id, |approval: &mut Approval| {
            approval.status = status;
            approval.unseen.prefill.clear();
        })?;
        self.dequeue_ask(approval)
    }

    /// In the verb's own record, unless carrying it out has named another.
    fn record_about(
        &mut self,
        approval: &Approval,
        chain: Option<Chain>,
        kind: EntryType,
        content: Content,
    ) -> Ruled<()> {
        let chain = chain.map_or_else(|| self.chain_for(&approval.verb), Ok)?;
        let (action, approval_id) = (Some(approval.verb.action()), Some(approval.id));
        self.record(chain, kind, Content { action, approval_id, ..content })
    }
}
