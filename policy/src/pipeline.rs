//! The decision: six stages in a fixed order, and the first that fails answers.

use std::{mem, sync::Arc};

use rctp_wire::{
    action::{Action, Tier},
    decision::{Reason, Refusal},
    digest::Digest,
    id::{GrantId, Ulid},
    record::{Content, EntryType},
    request::Values,
};

use crate::{
    Call, Context, Missing, Outcome, Reply, Viewer,
    ask::NewAsk,
    call::{Agent, Once, Op, Request, SellerVerb},
    daily_cap::Effect,
    row::{Grant, Memo},
    seller::Signer,
    state::State,
    tx::{Chain, Ruled, Stop, Tx, refuse},
    verb::{Judge, Needs},
};

/// Decides one call. `Err` names rows to add to `state` before calling again.
pub fn decide(state: &State, call: &Call, context: Context<'_>) -> Result<Outcome, Missing> {
    let decided = Tx::read(state, context, |tx| {
        let reply = match run(tx, call) {
            Err(Stop::Refused(refusal)) => Reply::Refused(refusal),
            other => other?,
        };
        let mut memo = None;
        if let (Op::Agent { agent, request, once }, false) = (&call.op, matches!(reply, Reply::Replay(_))) {
            let effect = match reply {
                Reply::Refused(_) => Effect::Refused,
                _ => tx.event_effect.unwrap_or(if tx.has_changes() { Effect::Changed } else { Effect::None }),
            };
            let has_effect = !matches!(effect, Effect::Refused | Effect::None);
            if tx.receipt.is_none() {
                tx.record_decision(agent, request, &reply)?;
            }
            let entry =
                tx.receipt.and_then(|index| tx.entries.get(index)).map(|link| (link.record_id, link.seq));
            if let Some((record, _)) = entry {
                tx.count_request(agent, request, record, effect)?;
            }
            // A request that has neither an effect nor an entry stores nothing.
            memo = once.filter(|_| (has_effect || entry.is_some()) && is_kept(request, &reply)).map(|once| {
                Memo {
                    id: once.key,
                    request: once.request,
                    grant: agent.grant_id(),
                    at: tx.now,
                    entry,
                    is_temporary: !has_effect,
                    answer: None,
                }
            });
        }
        let (notices, milestones) = (tx.notices()?, tx.milestones());
        let (rows, entries) = (mem::take(&mut tx.changed), mem::take(&mut tx.entries));
        Ok(Outcome {
            reply,
            rows,
            entries,
            receipt: tx.receipt,
            notices,
            jobs: mem::take(&mut tx.jobs),
            milestones,
            memo,
        })
    })?;
    // A decision that is over the daily cap, or cannot be recorded, has no effect at all.
    Ok(decided.unwrap_or_else(|refusal| {
        let reply = Reply::Refused(match refusal.reason {
            Reason::RateLimited => refusal,
            _ => Reason::Unavailable.because(refusal.content),
        });
        let (rows, entries, receipt, notices, jobs, milestones, memo) = Default::default();
        Outcome { reply, rows, entries, receipt, notices, jobs, milestones, memo }
    }))
}

fn run(tx: &mut Tx<'_>, call: &Call) -> Ruled<Reply> {
    match &call.op {
        Op::Agent { agent, request, once } => agent_call(tx, agent, request, *once, call.fresh),
        Op::Seller { seller, assertion, act } => {
            tx.seller_act(act, Signer { seller: *seller, assertion: *assertion, fresh: call.fresh })
        }
        Op::Upstream { deal, report } => tx.apply_session_report(*deal, report),
        Op::Sale { item_id, reference, step, .. } => tx.own_sale(item_id, *reference, *step),
        Op::Relay(observed) => tx.relay(observed),
        Op::Staff { deal, act } => tx.apply_staff_act(*deal, *act),
        Op::StateTotals { deal, session } => tx.state_totals(*deal, session),
        Op::Takedown(listing) => tx.take_down_listing(*listing),
        Op::Tick(key) => tx.tick(*key),
        Op::Erase(key) => tx.erase(*key),
    }
}

/// Stages 1 and 2, which every verb shares. The signature was checked before the call was made.
fn agent_call(
    tx: &mut Tx<'_>,
    agent: &Agent,
    request: &Request,
    once: Option<Once>,
    fresh: Ulid,
) -> Ruled<Reply> {
    let operator = tx.registry.operator(&agent.profile, &agent.domain)?; // 1 operator
    let earlier = tx.earlier_use(once, request)?;
    let grant = tx.grant(agent, scopes(request))?; // 2 grant
    if let Some(memo) = earlier {
        return replay(memo, agent);
    }
    tx.check_daily_cap(agent, request)?;
    let viewer =
        Viewer { profile: Some(agent.profile.clone()), seller: grant.as_ref().map(|grant| grant.seller) };
    tx.check_rollout(request.action(), viewer.seller)?;
    match (request, &grant) {
        (Request::Seller { verb, prefill, fingerprint }, Some(grant)) => {
            seller_call(tx, agent, grant, verb, (prefill, *fingerprint), fresh)
        }
        (Request::Deliver(observed), Some(grant)) => tx.deliver(observed, grant.seller, &viewer),
        (Request::Commit { request, listing, commitment }, Some(grant)) => {
            tx.commit(*request, *listing, *commitment, grant, fresh)
        }
        (Request::Seller { .. } | Request::Deliver(_) | Request::Commit { .. }, None) => {
            Err(identity_required().into())
        }
        (Request::Offer(offer), _) => tx.make_offer(agent, operator, offer, fresh),
        (Request::Take(offer), _) => tx.take(agent, operator, offer, fresh),
        (Request::Order(offer, order), _) => tx.order(agent, operator, offer, order, fresh),
        (Request::Post { request, bidder, proven }, _) => {
            tx.post(agent, operator, request, (*bidder, proven), fresh)
        }
        (Request::Award(signed), _) => tx.award(signed, &Viewer::buyer(agent.profile.clone())),
        (Request::Cancel(request), _) => tx.cancel(*request, &Viewer::buyer(agent.profile.clone())),
        (Request::Ask { listing, bidder, fact }, _) => tx.ask_about((*listing, *bidder), agent, fact, fresh),
        (Request::Attest { listing, page, jws }, _) => tx.attest(*listing, page, jws),
        (Request::Decline(offer), _) => tx.decline(*offer, &viewer),
        (Request::Withdraw(offer), _) => tx.withdraw(*offer, &viewer),
        (Request::Event(observed), _) => tx.observe(observed, agent, &viewer),
        (Request::Arbitrate(deal), _) => tx.file(*deal, &viewer),
        (Request::Checkout(deal, step), _) => tx.checkout(*deal, agent, step),
        (Request::Pay(mandate), _) => tx.spend_mandate(mandate).map(|()| Reply::Done(Default::default())),
        (Request::Refused { refusal, .. }, _) => Err(refusal.clone().into()),
    }
}

/// Stages 3 to 6 for a seller's verb. A buyer's offer has its own, in [`Tx::make_offer`].
fn seller_call(
    tx: &mut Tx<'_>,
    agent: &Agent,
    grant: &Grant,
    verb: &SellerVerb,
    (prefill, fingerprint): (&Values, Digest),
    fresh: Ulid,
) -> Ruled<Reply> {
    tx.check_listing(verb, grant.seller, Judge::ThroughTheGuard)?; // 3 listing
    if let Some(reply) = tx.same_ask(grant, verb, fingerprint)? {
        return Ok(reply);
    }
    let needs = tx.check_terms(verb, Judge::ThroughTheGuard)?; // 5 terms
    let is_auto = |action| grant.tiers.get(&action) == Some(&Tier::Auto); // 6 tier
    if needs == Needs::Nothing && is_auto(verb.action()) && is_auto(tx.acts_as(verb)?) {
        tx.perform(verb, None, fresh, &Viewer::of(grant))
    } else {
        tx.ask_for(grant, fingerprint, NewAsk { agent, verb, prefill, needs, fresh })
    }
}

/// The verbs of which a caller's grant must allow one.
fn scopes(request: &Request) -> Option<[Action; 2]> {
    match request {
        Request::Seller { verb, .. } => Some([verb.action(); 2]),
        Request::Decline(_) => Some([Action::OfferCounter, Action::OfferAccept]),
        Request::Deliver(_) => Some([Action::DealDeliver; 2]),
        Request::Commit { .. } => Some([Action::BidReveal; 2]),
        Request::Arbitrate(_) => Some([Action::DealCommitToShip, Action::DealDeliver]),
        _ => None,
    }
}

fn replay(memo: Arc<Memo>, agent: &Agent) -> Ruled<Reply> {
    if memo.grant != agent.grant_id() {
        return Err(conflict().into());
    }
    if memo.answer.is_none() {
        let content =
            "This Idempotency-Key took effect over 48 hours ago. Read the result, or use a new key.";
        return refuse(Reason::IdempotencyConflict, content);
    }
    Ok(Reply::Replay(memo))
}

/// An answer is kept unless the same call may fare better later.
fn is_kept(request: &Request, reply: &Reply) -> bool {
    let Reply::Refused(Refusal { reason, retry_after, .. }) = reply else { return true };
    let is_passing = reason.is_temporary()
        || retry_after.is_some()
        || reason.is_token_fault()
        || matches!(
            reason,
            Reason::IdempotencyConflict
                | Reason::OperatorBlocked
                | Reason::OperatorUnknown
                | Reason::SellerNotChosen
        );
    !is_passing && !matches!(request, Request::Event(_) | Request::Deliver(_) | Request::Refused { .. })
}

fn conflict() -> Refusal {
    Reason::IdempotencyConflict.because("This Idempotency-Key was used for a different call. Use a new one.")
}

fn identity_required() -> Refusal {
    Reason::IdentityRequired.because("This call needs the seller's access token, as Authorization: Bearer.")
}

impl Grant {
    /// Whether it stands at this moment.
    pub fn check(&self, now: rctp_wire::time::Timestamp) -> Result<(), Refusal> {
        if self.revoked {
            Err(Reason::GrantRevoked.because("The grant was revoked. Ask the seller to connect again."))
        } else if self.expires_at <= now {
            Err(Reason::GrantExpired.because("The grant has expired. Ask the seller to connect again."))
        } else {
            Ok(())
        }
    }
}

impl Tx<'_> {
    /// Stage 2. A token that is sent is always checked, even where none is needed.
    pub(crate) fn grant(&mut self, agent: &Agent, any_of: Option<[Action; 2]>) -> Ruled<Option<Arc<Grant>>> {
        let Some(token) = &agent.token else { return Ok(None) };
        let token = token.as_ref().map_err(Refusal::clone)?;
        let grant = self.live_grant(token.grant)?;
        if token.key != agent.key || grant.profile != agent.profile {
            let content = "This token is bound to another key. Sign with that key, or refresh the token.";
            return refuse(Reason::KeyMismatch, content);
        }
        let allowed = |verb: &Action| token.verbs.contains(verb) && grant.tiers.contains_key(verb);
        match any_of {
            Some(verbs @ [wanted, _]) if !verbs.iter().any(allowed) => {
                let scope = wanted.verb().map(|verb| verb.scope(&self.rules.namespace));
                let content = format!("Ask the seller for the scope {}.", scope.unwrap_or_default());
                refuse(Reason::InsufficientScope, content)
            }
            _ => Ok(Some(grant)),
        }
    }

    pub(crate) fn live_grant(&mut self, id: GrantId) -> Ruled<Arc<Grant>> {
        let grant = self.find::<Grant>(id)?.ok_or_else(identity_required)?;
        grant.check(self.now)?;
        Ok(grant)
    }

    /// Reading the call: what this idempotency key did before, if it was this same call.
    fn earlier_use(&mut self, once: Option<Once>, request: &Request) -> Ruled<Option<Arc<Memo>>> {
        let memo = once.map(|once| self.find::<Memo>(once.key)).transpose()?.flatten();
        match (memo, request) {
            (Some(memo), _) if once.is_some_and(|once| once.request == memo.request) => Ok(Some(memo)),
            (_, Request::Refused { refusal, .. }) => Err(refusal.clone().into()),
            (Some(_), _) => Err(conflict().into()),
            (None, _) => Ok(None),
        }
    }

    /// Writes the call's entry, if it concerns a listing.
    fn record_decision(&mut self, agent: &Agent, request: &Request, reply: &Reply) -> Ruled<()> {
        let chain = match self.chain {
            Some(chain) => chain,
            None => match self.chain_for_refusal(agent, request)? {
                Some(chain) => chain,
                None => return Ok(()),
            },
        };
        let note = mem::take(&mut self.note);
        // Only `auto` may carry a price.
        let Content { offer_id, approval_id, question_id, .. } = note;
        let event_type = note.event_type.clone();
        let ids = Content { offer_id, approval_id, question_id, event_type, ..Content::default() };
        let (decision, content) = match reply {
            Reply::Refused(refusal) => ("forbid", Content { reason: Some(refusal.reason), ..ids }),
            Reply::Asked(_) => ("ask", ids),
            _ => ("auto", note),
        };
        self.record_receipt(chain, agent, request.action(), decision, content)
    }

    pub(crate) fn record_receipt(
        &mut self,
        chain: Chain,
        agent: &Agent,
        action: Action,
        decision: &str,
        content: Content,
    ) -> Ruled<()> {
        let agent = Some(agent.profile.clone());
        self.record(
            chain,
            EntryType::Decision,
            Content { action: Some(action), agent, decision: Some(decision.into()), ..content },
        )?;
        self.receipt = Some(self.entries.len() - 1);
        Ok(())
    }

    /// A caller who is party to nothing is refused in the listing's own record.
    fn chain_for_refusal(&mut self, agent: &Agent, request: &Request) -> Ruled<Option<Chain>> {
        let Some(listing) = self.find::<crate::row::Listing>(request.subject().listing)? else {
            return Ok(None);
        };
        if let Request::Refused { subject, .. } = request {
            let as_party = self.viewer(agent).and_then(|viewer| self.deal_for(*subject, &viewer));
            if crate::view::optional(as_party)?.is_some() {
                return Ok(Some(Chain::Deal(*subject)));
            }
        }
        Ok(Some(Chain::Listing(listing.id)))
    }
}
