//! The marketplace's registry: who may sign which events, and who answers for which agents.

use std::collections::{BTreeSet, HashMap};

use rctp_wire::{
    decision::{Reason, Refusal},
    noun::DealTerms,
    profile::ProfileUrl,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rollout::Rollout;

/// The longest chain of successors that is followed from one holder.
pub const MAX_SUCCESSORS: usize = 16;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Operator,
    Holder,
    Carrier,
    Attester,
    Arbiter,
    // Its credentials count only for facts under its own reverse domain, and it has no part in any deal.
    Marketplace,
}

/// A registered profile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Party {
    pub profile: ProfileUrl,
    #[serde(default)]
    pub roles: BTreeSet<Role>,
    /// Profiles with the same name here are one operator. A domain also takes in the unregistered
    /// profiles under it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// Refuses every call by its operator.
    #[serde(default)]
    pub blocked: bool,
    /// The operator's own ceiling on offers for one listing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer_budget: Option<u32>,
    /// The operator's own ceiling on calls a second. 0 is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<u32>,
    /// Limits its roles to deals with these payment terms.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payment_terms: Option<Vec<String>>,
    /// Limits its roles to deals with these fulfillment options.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fulfillment_options: Option<Vec<String>>,
    /// Your own name for whoever owns the agent. A deal between two agents of one owner is counted as such.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// One of your own test agents, whose deals count for nobody's reputation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test: bool,
    /// The registered holder that takes over this holder's holds, as when its profile moves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<ProfileUrl>,
}

impl Party {
    /// A party with these roles in every deal.
    pub fn new(profile: ProfileUrl, roles: impl IntoIterator<Item = Role>) -> Self {
        Self {
            profile,
            roles: roles.into_iter().collect(),
            operator: None,
            blocked: false,
            offer_budget: None,
            rate_limit: None,
            payment_terms: None,
            fulfillment_options: None,
            owner: None,
            test: false,
            successor: None,
        }
    }

    /// The operator that this entry makes or joins, if any.
    pub fn operator_name(&self) -> Option<&str> {
        let own = self.roles.contains(&Role::Operator) || self.blocked;
        self.operator.as_deref().or(own.then(|| self.profile.as_str()))
    }

    fn covers(&self, terms: &DealTerms) -> bool {
        let allows = |list: &Option<Vec<String>>, id| list.as_ref().is_none_or(|list| list.contains(id));
        allows(&self.payment_terms, &terms.payment_term_id)
            && allows(&self.fulfillment_options, &terms.fulfillment_option_id)
    }
}

/// Whoever answers for an agent.
#[derive(Clone, Copy, Debug)]
pub struct Operator<'a> {
    pub name: &'a str,
    pub is_registered: bool,
    pub rate_limit: Option<u32>,
    pub offer_budget: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Standing {
    blocked: bool,
    rate_limit: Option<u32>,
    offer_budget: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Registry {
    parties: HashMap<ProfileUrl, Party>,
    operators: HashMap<String, Standing>,
    registered_only: bool,
    pub rollout: Rollout,
    /// The gateway's own profile under each public URL that it has had, in order of first use.
    marketplace_profiles: Vec<ProfileUrl>,
}

impl Registry {
    pub fn new(parties: Vec<Party>, registered_only: bool) -> Self {
        let mut operators = HashMap::<String, Standing>::new();
        for party in &parties {
            let Some(name) = party.operator_name() else { continue };
            let standing = operators.entry(name.to_owned()).or_default();
            standing.blocked |= party.blocked;
            standing.offer_budget = standing.offer_budget.into_iter().chain(party.offer_budget).min();
            let rates = standing.rate_limit.into_iter().chain(party.rate_limit);
            standing.rate_limit = rates.min_by_key(|rate| (*rate == 0, *rate));
        }
        let parties = parties.into_iter().map(|party| (party.profile.clone(), party)).collect();
        Self {
            parties,
            operators,
            registered_only,
            rollout: Rollout::default(),
            marketplace_profiles: Vec::new(),
        }
    }

    pub fn with_marketplace_profiles(self, marketplace_profiles: Vec<ProfileUrl>) -> Self {
        Self { marketplace_profiles, ..self }
    }

    pub fn list_marketplace_profiles(&self) -> &[ProfileUrl] {
        &self.marketplace_profiles
    }

    /// The profile that names the marketplace's feed. It is the first, so the feed outlives a change of public URL.
    pub fn get_marketplace_feed(&self) -> Option<&ProfileUrl> {
        self.marketplace_profiles.first()
    }

    /// `profile`, and then each registered successor in turn.
    pub fn list_successors<'a>(&'a self, profile: &'a ProfileUrl) -> impl Iterator<Item = &'a ProfileUrl> {
        let get_successor = |profile: &&ProfileUrl| self.parties.get(*profile)?.successor.as_ref();
        std::iter::successors(Some(profile), get_successor).take(MAX_SUCCESSORS + 1)
    }

    /// The profile that now stands for a holder: its last successor, or for the marketplace the name of its feed.
    pub(crate) fn resolve_successor<'a>(&'a self, profile: &'a ProfileUrl) -> &'a ProfileUrl {
        let feed = self.get_marketplace_feed().filter(|_| self.marketplace_profiles.contains(profile));
        feed.or_else(|| self.list_successors(profile).last()).unwrap_or(profile)
    }

    /// The operator of a profile that is served from `domain`, if it is admitted.
    pub fn operator<'a>(&'a self, profile: &ProfileUrl, domain: &'a str) -> Result<Operator<'a>, Refusal> {
        // Whoever acquires a former public host name must not be able to read the marketplace's feed.
        if self.marketplace_profiles.contains(profile) {
            return Err(
                Reason::OperatorBlocked.because("This profile URL is reserved for the marketplace itself.")
            );
        }
        let party = self.parties.get(profile);
        let name = party.and_then(Party::operator_name).unwrap_or(domain);
        match self.operators.get(name) {
            Some(Standing { blocked: true, .. }) => Err(Reason::OperatorBlocked
                .because("The marketplace has blocked this operator. Contact the marketplace.")),
            None if self.registered_only && party.is_none() => Err(Reason::OperatorUnknown
                .because("This marketplace admits only registered operators. Ask it to register you.")),
            standing => Ok(Operator {
                name,
                is_registered: standing.is_some() || party.is_some(),
                rate_limit: standing.and_then(|s| s.rate_limit),
                offer_budget: standing.and_then(|s| s.offer_budget),
            }),
        }
    }

    pub(crate) fn party(&self, profile: &ProfileUrl) -> Option<&Party> {
        self.parties.get(profile)
    }

    /// Whether the profile has the role: in a deal on these terms, or else in any.
    pub fn has_role(&self, profile: &ProfileUrl, role: Role, terms: Option<&DealTerms>) -> bool {
        self.parties.get(profile).is_some_and(|party| {
            party.roles.contains(&role) && !self.is_blocked(party) && terms.is_none_or(|t| party.covers(t))
        })
    }

    /// Whether the profile is a holder, carrier, attester or arbiter.
    pub fn observes(&self, profile: &ProfileUrl, terms: Option<&DealTerms>) -> bool {
        let roles = [Role::Holder, Role::Carrier, Role::Attester, Role::Arbiter];
        roles.into_iter().any(|role| self.has_role(profile, role, terms))
    }

    /// In no particular order.
    pub(crate) fn with_role(&self, role: Role, terms: &DealTerms) -> impl Iterator<Item = &ProfileUrl> {
        self.parties.keys().filter(move |profile| self.has_role(profile, role, Some(terms)))
    }

    fn is_blocked(&self, party: &Party) -> bool {
        party.operator_name().and_then(|name| self.operators.get(name)).is_some_and(|s| s.blocked)
    }
}
