//! Who takes part, the switches, and what staff watch.

use std::{cmp::Reverse, collections::BTreeMap};

use http::Method;
use rctp_policy::{
    party::{MAX_SUCCESSORS, Party, Registry, Role},
    rollout::Rollout,
};
use rctp_wire::{
    decision::{Reason, Refusal},
    noun::Pagination,
    time::DAY,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Scope,
    operation::{Call, Nothing, Operation, PageQuery},
};
use crate::{
    api::Query,
    clock::real_time,
    store::{AuditEntry, OBSERVED_DAYS},
};

#[rustfmt::skip]
pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new("list_parties", Method::GET, "/parties", &[Scope::Read], "Every registered party", parties),
        Operation::new("put_party", Method::PUT, "/parties", &[Scope::Config], "Register, change or block a party or an operator", register)
            .auditing(&["profile", "roles", "operator", "blocked", "offer_budget", "rate_limit", "payment_terms", "fulfillment_options", "test", "successor"]),
        Operation::new("get_rollout", Method::GET, "/rollout", &[Scope::Read], "The switches", rollout),
        Operation::new("change_rollout", Method::PATCH, "/rollout", &[Scope::Config], "Set the switches that are named, on every replica", change_rollout)
            .auditing(&["paused", "chosen_sellers_only"]),
        Operation::new("list_observations", Method::GET, "/observations", &[Scope::Read], "What observe mode let by that enforce would refuse", observations),
        Operation::new("list_audit", Method::GET, "/audit", &[Scope::Read], "Changes made through this API, newest first", audit),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Parties {
    parties: Vec<Party>,
}

async fn parties(call: Call<Nothing>) -> Result<Parties, Refusal> {
    Ok(Parties { parties: call.gateway.store.parties().await? })
}

#[derive(Serialize, JsonSchema)]
struct Registered {
    party: Party,
}

async fn register(Call { gateway, input: party, .. }: Call<Party>) -> Result<Registered, Refusal> {
    let has_ceiling = party.offer_budget.is_some() || party.rate_limit.is_some();
    if has_ceiling && party.operator_name().is_none() {
        let content = "A ceiling is an operator's. Add the role operator, or name its operator.";
        return Err(Reason::InvalidRequest.because(content).at("$.roles"));
    }
    gateway.engine.reload_registry().await?;
    check_successor(&gateway.engine.registry(), &party)?;
    gateway.store.put_party(&party).await?;
    gateway.engine.reload_registry().await?;
    Ok(Registered { party })
}

fn check_successor(registry: &Registry, party: &Party) -> Result<(), Refusal> {
    let Some(successor) = &party.successor else { return Ok(()) };
    let chain: Vec<_> = registry.list_successors(successor).collect();
    let problem = if chain.contains(&&party.profile) {
        "it leads back to this profile".to_owned()
    } else if chain.len() > MAX_SUCCESSORS {
        format!("a chain may have at most {MAX_SUCCESSORS} successors")
    } else if !chain.last().is_some_and(|last| registry.has_role(last, Role::Holder, None)) {
        "register it with the role holder first".to_owned()
    } else {
        return Ok(());
    };
    Err(Reason::InvalidRequest
        .because(format!("successor cannot be {successor}: {problem}."))
        .at("$.successor"))
}

#[derive(Serialize, JsonSchema)]
struct Switches {
    rollout: Rollout,
}

async fn rollout(call: Call<Nothing>) -> Result<Switches, Refusal> {
    call.gateway.engine.reload_registry().await?;
    Ok(Switches { rollout: call.gateway.engine.registry().rollout })
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Change {
    paused: Option<bool>,
    chosen_sellers_only: Option<bool>,
}

async fn change_rollout(Call { gateway, token, id, input }: Call<Change>) -> Result<Switches, Refusal> {
    gateway.store.change_rollout(&input).await?;
    rollout(Call { gateway, token, id, input: Nothing {} }).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Period {
    /// How many UTC days, today included: 7 by default, and at most 30.
    days: Option<u8>,
}

#[derive(Serialize, JsonSchema)]
struct Observations {
    /// Those with the most to lose come first.
    operators: Vec<Observed>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Observed {
    /// For a call that did not verify, only what it claimed.
    operator: String,
    passed: i64,
    /// Calls by reason.
    would_refuse: BTreeMap<String, i64>,
}

async fn observations(Call { gateway, input, .. }: Call<Period>) -> Result<Observations, Refusal> {
    let days = i64::from(input.days.unwrap_or(7));
    if !(1..=OBSERVED_DAYS).contains(&days) {
        return Err(Reason::InvalidRequest.because(format!("days must be from 1 to {OBSERVED_DAYS}.")));
    }
    gateway.save_observations().await?;
    let mut by_operator = BTreeMap::<_, Observed>::new();
    for (operator, reason, calls) in gateway.store.observations(real_time().unix() / DAY + 1 - days).await? {
        let observed = by_operator
            .entry(operator.clone())
            .or_insert_with(|| Observed { operator, ..Observed::default() });
        if reason.is_empty() {
            observed.passed = calls;
        } else {
            observed.would_refuse.insert(reason, calls);
        }
    }
    let mut operators: Vec<_> = by_operator.into_values().collect();
    operators.sort_by_key(|observed| Reverse(observed.would_refuse.values().sum::<i64>()));
    Ok(Observations { operators })
}

#[derive(Serialize, JsonSchema)]
struct Audit {
    audit: Vec<AuditEntry>,
    pagination: Pagination,
}

async fn audit(Call { gateway, input, .. }: Call<PageQuery>) -> Result<Audit, Refusal> {
    let query = Query::from(input);
    let mut audit = gateway.store.audit(query.cursor()?.unwrap_or(i64::MAX), query.size() as i64 + 1).await?;
    Ok(Audit { pagination: query.cut(&mut audit, |entry| entry.id), audit })
}
