//! `deal.event` and `deal.deliver`: who may sign what, and which events were seen before.

use rctp_wire::{
    action::Action,
    decision::{Reason, Refusal},
    digest::Digest,
    event::{Addition, Checkpoint, Event, EventType, Meaning},
    id::SellerId,
    json,
    namespace::Namespace,
    profile::ProfileUrl,
};

use crate::{
    Reply, Viewer,
    call::{Agent, Observed},
    daily_cap::Effect,
    deal::Input,
    party::{Registry, Role},
    row::{Deal, SeenEvent},
    tx::{Chain, Ruled, Tx, refuse},
};

impl Tx<'_> {
    pub(crate) fn observe(&mut self, observed: &Observed, agent: &Agent, relayer: &Viewer) -> Ruled<Reply> {
        let event = &observed.event;
        let deal = self.deal_for(event.deal_id, relayer)?;
        self.chain = Some(Chain::Deal(deal.id));
        self.note.event_type = (event.meaning() != Meaning::Informative).then(|| event.r#type.clone());
        check_observer(self.registry, &deal, event).map_err(|refusal| match event.meaning() {
            Meaning::Informative => refusal.reason.because(format!(
                "{} This gateway's own are named {}.",
                refusal.content,
                self.rules.namespace.name("…")
            )),
            _ => refusal,
        })?;
        self.take_event(observed, false)?;
        // A late complaint makes a deadline due at once, and its entry must come before the deadline's.
        let content = std::mem::take(&mut self.note);
        self.record_receipt(Chain::Deal(deal.id), agent, Action::DealEvent, "auto", content)?;
        Ok(Reply::Done(self.show_deal(event.deal_id, relayer)?.into()))
    }

    /// The gateway has checked that the content which came with it has the event's digest.
    pub(crate) fn deliver(&mut self, observed: &Observed, seller: SellerId, agent: &Viewer) -> Ruled<Reply> {
        let event = &observed.event;
        self.own_listing(event.deal_id.listing, seller)?;
        self.chain = Some(Chain::Deal(self.deal(event.deal_id)?.id));
        if event.meaning() != Meaning::Addition(Addition::Delivery) {
            let content =
                format!("The event's type must be {}.", self.rules.namespace.name(Addition::Delivery));
            return Err(Reason::InvalidRequest.because(content).at("$.event").into());
        }
        if !agent.is(&event.iss) {
            return refuse(
                Reason::NotTheObserver,
                "Sign the delivery yourself: its iss must be your profile.",
            );
        }
        self.take_event(observed, false)?;
        Ok(Reply::Created(self.show_deal(event.deal_id, agent)?.into()))
    }

    /// Applies an event whose observer has been checked, and prepares its entry.
    pub(crate) fn take_event(&mut self, observed: &Observed, is_relayed: bool) -> Ruled<()> {
        let event = &observed.event;
        let before = self.deal(event.deal_id)?;
        if self.is_repeated_event(&before, event)? {
            self.note.outcome = Some("repeated".into());
            self.event_effect = Some(Effect::None);
            return Ok(());
        }
        if event.meaning() == Meaning::Checkpoint(Checkpoint::FundsHeld)
            && before.holds.iter().any(|hold| hold.id == event.jti)
        {
            let content = format!(
                "Another holder has reported hold {}. To repeat its event, you must be registered as its successor.",
                event.jti
            );
            return refuse(Reason::IdempotencyConflict, content);
        }
        let represented_holders = list_represented_holders(self.registry, &before, event, is_relayed);
        let input = Input::Event { event, represented_holders: &represented_holders };
        let after = self.change_deal(before.id, self.now, input)?;
        self.event_effect =
            Some(if after.state == before.state { Effect::EventOnly } else { Effect::Changed });
        self.put(SeenEvent { id: observed.id(), claims: hash_claims(event)? });
        self.note.funded = (before.funded_at != after.funded_at).then_some(true);
        self.note.event_type = Some(event.r#type.clone());
        self.note.event = Some(observed.jws.clone());
        self.note.event_key = Some(observed.key.clone());
        self.note.represented_holders = Some(represented_holders).filter(|holders| !holders.is_empty());
        Ok(())
    }

    /// Whether the event is already recorded: as it is, or as its issuer would have signed it before
    /// its profile or the gateway's public URL changed. Another event with the same `jti` is refused.
    fn is_repeated_event(&mut self, deal: &Deal, event: &Event) -> Ruled<bool> {
        let registry = self.registry;
        let issuer = registry.resolve_successor(&event.iss);
        let holders = deal.holds.iter().flat_map(|hold| registry.list_successors(&hold.holder));
        let mut profiles: Vec<_> = (holders.chain(registry.list_marketplace_profiles()))
            .filter(|profile| registry.resolve_successor(profile) == issuer)
            .chain([&event.iss])
            .collect();
        profiles.sort();
        profiles.dedup();
        for profile in profiles {
            let event = Event { iss: profile.clone(), ..event.clone() };
            let Some(seen) = self.find::<SeenEvent>(SeenEvent::build_id(&event))? else { continue };
            let readdressed = registry
                .list_marketplace_profiles()
                .iter()
                .filter_map(|gateway| readdress_event(&event, gateway));
            if readdressed.chain([event.clone()]).any(|event| hash_claims(&event) == Ok(seen.claims)) {
                return Ok(true);
            }
            let content = "An event with this jti is already recorded, and differs. A retry must be the same in every \
                member. Use a new jti only for something else that happened.";
            return refuse(Reason::IdempotencyConflict, content);
        }
        Ok(false)
    }
}

fn hash_claims(event: &Event) -> Result<Digest, Refusal> {
    let canonical =
        json::canonical(event).map_err(|error| Reason::InvalidRequest.because(error.to_string()))?;
    Ok(Digest::of(canonical))
}

/// The same event, addressed to the gateway whose profile is `gateway`.
fn readdress_event(event: &Event, gateway: &ProfileUrl) -> Option<Event> {
    let url = gateway.as_str().parse().ok()?;
    let r#type = match event.meaning() {
        Meaning::Addition(addition) => EventType::Named(Namespace::of(&url).name(addition)),
        _ => event.r#type.clone(),
    };
    Some(Event { aud: url.origin().ascii_serialization(), r#type, ..event.clone() })
}

/// The deal's other holders that an event's issuer acts for. A successor acts for its predecessors.
/// The marketplace acts for a holder that can no longer sign, and for any holder whose hold it names.
fn list_represented_holders(
    registry: &Registry,
    deal: &Deal,
    event: &Event,
    is_relayed: bool,
) -> Vec<ProfileUrl> {
    let is_about_holds =
        event.is_from_holder() && event.meaning() != Meaning::Checkpoint(Checkpoint::FundsHeld);
    let issuer = registry.resolve_successor(&event.iss);
    let represented =
        deal.holds.iter().filter(|hold| is_about_holds && hold.holder != event.iss).filter(|hold| {
            let holder = registry.resolve_successor(&hold.holder);
            let can_sign = registry.has_role(holder, Role::Holder, Some(&deal.terms));
            holder == issuer || (is_relayed && (!can_sign || event.hold == Some(hold.id)))
        });
    let mut holders: Vec<_> = represented.map(|hold| hold.holder.clone()).collect();
    holders.sort();
    holders.dedup();
    holders
}

fn check_observer(registry: &Registry, deal: &Deal, event: &Event) -> Result<(), Refusal> {
    let is = |role| registry.has_role(&event.iss, role, Some(&deal.terms));
    let (is_observer, who) = match event.meaning() {
        Meaning::Addition(Addition::Delivery) => {
            (false, "the seller's agent, with the content at /deliveries,")
        }
        Meaning::Addition(Addition::Received) => (event.iss == deal.buyer, "the buyer's agent"),
        Meaning::Addition(Addition::Repaid | Addition::Chargeback | Addition::ChargebackReversed) => {
            (is(Role::Holder), "a holder")
        }
        Meaning::Addition(Addition::Handover) => {
            (is(Role::Carrier) || is(Role::Attester), "a carrier or an attester")
        }
        Meaning::Informative => (registry.observes(&event.iss, Some(&deal.terms)), "a registered party"),
        Meaning::Checkpoint(checkpoint) => match checkpoint {
            Checkpoint::FundsHeld | Checkpoint::Released | Checkpoint::Refund => {
                (is(Role::Holder), "a holder")
            }
            Checkpoint::Shipped | Checkpoint::Delivered => (is(Role::Carrier), "a carrier"),
            Checkpoint::Return => (is(Role::Carrier) || is(Role::Attester), "a carrier or an attester"),
            Checkpoint::Inspection => (is(Role::Attester), "an attester"),
            Checkpoint::Accepted | Checkpoint::Rejected => (event.iss == deal.buyer, "the buyer's agent"),
            Checkpoint::Ruling => (is(Role::Arbiter), "an arbiter"),
        },
    };
    if is_observer {
        return Ok(());
    }
    Err(Reason::NotTheObserver.because(format!("Only {who} in this deal can sign this event.")))
}
