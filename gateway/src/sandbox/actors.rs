//! The sandbox's own agents. The play holder and carrier are ordinary clients: they read each paid
//! deal, and sign whatever it is waiting for.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use rctp_client::Agent;
use rctp_policy::party::{Party, Role};
use rctp_wire::{
    event::{Addition, Checkpoint, Event, ScheduleId, Status},
    id::DealId,
    key::{Jwk, PublicKey},
    noun::{Change, Deal, DealStatus, Schedule, Step},
    profile::{OperatorEntry, ProfileUrl},
};
use serde_json::Value;
use url::Url;

use super::{Info, shop::Shop};
use crate::Gateway;

pub(super) const CALLBACK: &str = "/rctp/sandbox/connected";
const AGENTS: [(&str, &str); 7] = [
    ("holder", "Play money"),
    ("carrier", "Play carrier"),
    ("attester", "Play inspector"),
    ("arbiter", "Play arbiter"),
    ("seller-agent", "Demo selling agent"),
    ("buyer-agent", "Demo buying agent"),
    ("ap2-agent", "Demo buying agent with AP2"),
];
/// How long the carrier waits for a seller's `commit_to_ship` before it collects anyway.
const COLLECTS_AFTER: Duration = Duration::from_secs(3);

/// One of the sandbox's own agents: `holder`, `carrier`, `attester`, `arbiter`, `seller-agent`,
/// `buyer-agent` or `ap2-agent`.
pub fn play_agent(info: &Info, name: &str) -> Result<Agent> {
    let profile = format!("{}/rctp/sandbox/agents/{name}", info.url).parse().map_err(anyhow::Error::msg)?;
    Ok(Agent::new(info.url.parse()?, profile, info.key_of(name)?)?)
}

pub(super) fn profiles(info: &Info) -> Result<BTreeMap<&'static str, Value>> {
    let profile = |(name, title): (&'static str, &str)| {
        let document = document(&info.url, title, info.key_of(name)?.public());
        Ok((name, if name == "ap2-agent" { rctp_client::profile::with_ap2(document) } else { document }))
    };
    AGENTS.into_iter().map(profile).collect()
}

/// Where a sandbox serves a profile for any P-256 key. The URL holds the key, so nothing is stored.
pub fn profile_of_key(sandbox: &Url, key: &PublicKey) -> Result<ProfileUrl> {
    let Jwk { x, y, .. } = key.jwk();
    let url = sandbox.join(&format!("/rctp/sandbox/keys/{x}/{}", y.as_deref().unwrap_or_default()))?;
    url.as_str().parse().map_err(anyhow::Error::msg)
}

pub(super) fn document_of_key(url: &str, x: String, y: String) -> Option<Value> {
    let key = PublicKey::from_jwk(&Jwk { kty: "EC".into(), crv: "P-256".into(), x, y: Some(y) }).ok()?;
    Some(document(url, "Your assistant", &key))
}

fn document(url: &str, name: &str, key: &PublicKey) -> Value {
    let operator = OperatorEntry {
        name: name.into(),
        legal_entity: "The RCTP sandbox".into(),
        jurisdiction: "SG".into(),
        incident_contact: url.into(),
        redirect_uris: vec![format!("{url}{CALLBACK}"), "http://127.0.0.1/callback".into()],
    };
    rctp_client::profile::document(&[key], &operator, None)
}

pub(super) struct Actors {
    holder: Agent,
    carrier: Agent,
}

impl Actors {
    pub(super) async fn register(gateway: &Gateway, info: &Info) -> Result<Self> {
        for role in [Role::Holder, Role::Carrier, Role::Attester, Role::Arbiter] {
            let profile = play_agent(info, &role.to_string())?.profile().clone();
            gateway.store.put_party(&Party::new(profile, [role, Role::Operator])).await?;
        }
        gateway.engine.reload_registry().await?;
        Ok(Self { holder: play_agent(info, "holder")?, carrier: play_agent(info, "carrier")? })
    }

    pub(super) async fn play(self, gateway: Arc<Gateway>, shop: Arc<Shop>) {
        // When each deal was first seen and last read. A deal that has waited long is read less often.
        let mut seen = BTreeMap::<DealId, (Instant, Instant)>::new();
        let mut told_up_to = 0;
        loop {
            // A deal that was over comes back if its seller agrees to repay it.
            let page = gateway.store.load_event_page(self.holder.profile(), told_up_to, 100).await;
            for event in page.unwrap_or_default().events {
                let deal =
                    serde_json::from_str::<Change>(&event.body).ok().and_then(|change| change.nouns.deal);
                shop.paid().extend(deal.filter(|deal| deal.repayment.is_some()).map(|deal| deal.id));
                told_up_to = event.number;
            }
            let paid = shop.paid().clone();
            for id in paid {
                let (first, last) = seen.entry(id).or_insert((Instant::now(), Instant::now()));
                if last.elapsed() < (first.elapsed() / 20).min(Duration::from_secs(2)) {
                    continue;
                }
                *last = Instant::now();
                match self.act(id, first.elapsed()).await {
                    Ok(true) => drop((shop.paid().remove(&id), seen.remove(&id))),
                    Ok(false) => {}
                    Err(error) => tracing::debug!(%error, "a play party will try again"),
                }
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Says whether the deal is over.
    async fn act(&self, id: DealId, waited: Duration) -> Result<bool> {
        let answer = self.holder.get(&format!("/rctp/v1/deals/{id}")).send().await?.ok()?;
        let Some(deal) = answer.nouns()?.deal else { return Ok(true) };
        for (agent, event) in self.holding(&deal).into_iter().chain(self.carrying(&deal, waited)) {
            agent.submit(&event).await?.ok()?;
        }
        Ok(deal.next.is_none())
    }

    fn holding(&self, deal: &Deal) -> Vec<(&Agent, Event)> {
        let event =
            |checkpoint, amount| Event { amount: Some(amount), ..self.holder.event(deal.id, checkpoint) };
        let total = deal
            .totals
            .map_or(deal.deal_terms.price, |totals| deal.deal_terms.price.with_amount(totals.total));
        let held: u64 = deal.holds.iter().filter(|hold| !hold.stray).map(|hold| hold.amount.amount).sum();
        let pay = |part: Option<&Schedule>, amount| Event {
            schedule_id: part.map(|part| ScheduleId(part.id.clone())),
            ..event(Checkpoint::FundsHeld, amount)
        };
        let payment = match deal.next.map(|next| next.action) {
            Some(Step::Pay | Step::FundsHeld) => {
                let deposit = deal.schedules.first();
                Some(pay(deposit, deposit.map_or(total, |deposit| deposit.amount)))
            }
            Some(Step::PayBalance) => {
                Some(pay(deal.schedules.last(), total.with_amount(total.amount.saturating_sub(held))))
            }
            Some(Step::Repaid) => Some(Event {
                amount: deal.repayment_due.map(|due| due.amount),
                ..self.holder.addition(deal.id, Addition::Repaid)
            }),
            _ => None,
        };
        let settleable =
            deal.holds.iter().filter(|hold| hold.holder == *self.holder.profile() && !deal.frozen);
        let settlements = settleable.flat_map(|hold| {
            [(Checkpoint::Released, hold.release_due), (Checkpoint::Refund, hold.refund_due)]
                .into_iter()
                .filter_map(|(checkpoint, amount)| {
                    Some(Event { hold: Some(hold.id), ..event(checkpoint, amount?) })
                })
        });
        payment.into_iter().chain(settlements).map(|event| (&self.holder, event)).collect()
    }

    fn carrying(&self, deal: &Deal, waited: Duration) -> Option<(&Agent, Event)> {
        let event = |checkpoint| self.carrier.event(deal.id, checkpoint);
        let event = match (deal.status, deal.next?.action) {
            _ if deal.deal_terms.fulfillment_option_id == "meetup" || deal.digital.is_some() => return None,
            (DealStatus::Funded, _) if deal.committed_to_ship || waited > COLLECTS_AFTER => {
                event(Checkpoint::Shipped)
            }
            (DealStatus::Shipped, _) => event(Checkpoint::Delivered),
            (_, Step::Return) => Event { status: Some(Status::Completed), ..event(Checkpoint::Return) },
            _ => return None,
        };
        Some((&self.carrier, event))
    }
}
