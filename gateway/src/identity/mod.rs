//! Stage 1: who is calling. A [`Caller`] can be made only here, so holding one proves that the
//! signature verified and the operator is admitted.

mod fetch_cache;
mod fetch_limit;
mod guard;
mod profiles;
mod status;
mod token;

use std::{collections::BTreeSet, sync::Arc};

use http::request::Parts;
use rctp_policy::call::Agent;
use rctp_wire::{
    RCTP_DRAFT_VERSION, RCTP_VERSION, UCP_VERSION,
    decision::{Reason, Refusal},
    httpsig::{Message, Signatures},
    profile::{Profile, ProfileUrl},
};

pub(crate) use self::{
    guard::Outbound,
    profiles::{Fetched, Profiles, operator_domain},
    status::StatusLists,
    token::{AccessToken, TOKEN_LIFE, bearer},
};
use crate::{
    Gateway,
    clock::real_time,
    door::{
        HolderClaim, JsonPermit,
        admission::{Admission, DECISIONS, Room},
        reserve_request_tree,
    },
};

pub(crate) struct Caller {
    agent: Agent,
    operator: String,
    profile: Arc<Profile>,
    kid_is_thumbprint: bool,
    admission: Admission,
    json_permit: Option<JsonPermit>,
}

impl Caller {
    /// For a call that may wait on another host, and so must not keep others waiting.
    pub(crate) fn give_up_turn(&self) {
        self.admission.release_permit();
    }

    pub(crate) fn admission(&self) -> &Admission {
        &self.admission
    }

    pub(crate) fn agent(&self) -> &Agent {
        &self.agent
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.profile
    }

    pub(crate) fn operator(&self) -> &str {
        &self.operator
    }
}

impl Gateway {
    /// Verifies a call as UCP says.
    pub(crate) async fn identify(
        &self,
        room: &'static Room,
        head: &Parts,
        body: &[u8],
    ) -> Result<Caller, Refusal> {
        let message = Message {
            method: head.method.as_str(),
            scheme: self.config.public_url.scheme(),
            authority: self.config.authority(),
            target: crate::door::target(head),
            status: None,
            headers: &head.headers,
            body,
        };
        let signatures = Signatures::read(&message, real_time())?;
        let url = ProfileUrl::from_headers(&head.headers)?;
        // The fetch comes first, so that a slow host holds up only its own callers.
        let registry = self.engine.registry();
        self.profiles.get_or_fetch(&url, &registry).await?;
        let holder_claim = head.extensions.get::<Arc<HolderClaim>>();
        let admission = Admission::default();
        if holder_claim.is_none() {
            admission.acquire_permit(room).await?;
        }
        let verify = self.profiles.check(&url, &registry, |profile| {
            let signer = signatures.verify(&profile.keys).map(|(kid, key)| (kid, key.thumbprint()));
            signer.map_err(|refusal| (refusal, signatures.names_a_key_outside(&profile.keys)))
        });
        let (Fetched { profile, domain }, (kid, key)) = admission.release_while_waiting(verify).await?;
        if let Some(claim) = holder_claim {
            claim.mark_verified();
        }
        let operator = registry.operator(&url, &domain)?;
        self.limit_operator(head, operator).await?;
        let operator = operator.name.to_owned();
        let agent = Agent { profile: url, key, domain, token: None };
        Ok(Caller {
            admission,
            json_permit: None,
            agent,
            operator,
            profile,
            kid_is_thumbprint: kid.parse() == Ok(key),
        })
    }

    /// The operator that a call says it is from, although that is not proven.
    pub(crate) fn claimed_operator(&self, head: &Parts) -> String {
        let Ok(profile) = ProfileUrl::from_headers(&head.headers) else { return "(none)".into() };
        let domain = profile.as_str().parse().map(|url| profiles::operator_domain(&url)).unwrap_or_default();
        self.engine
            .registry()
            .operator(&profile, &domain)
            .map_or(&*domain, |operator| operator.name)
            .to_owned()
    }

    /// Verifies a call with what RCTP's own routes need besides. The access token is read here, and
    /// judged with its grant in stage 2.
    pub(crate) async fn identify_for(&self, head: &Parts, body: &[u8]) -> Result<Caller, Refusal> {
        let mut caller = self.identify(&DECISIONS, head, body).await?;
        if !caller.kid_is_thumbprint {
            let content =
                format!("On RCTP routes a key's kid must be its RFC 7638 thumbprint, {}.", caller.agent.key);
            return Err(Reason::SignatureInvalid.because(content));
        }
        caller.admission.release_while_waiting(self.check_ucp_version(&caller.profile)).await?;
        check_operator_entry(&caller.profile)?;
        let reserve = reserve_request_tree(body, || caller.operator.clone());
        caller.json_permit = caller.admission.release_while_waiting(reserve).await?;
        caller.agent.token = bearer(&head.headers).map(|token| self.read_token(token?));
        Ok(caller)
    }

    /// RCTP's routes accept the release that RCTP is pinned to, and every version that the upstream
    /// serves: a buyer has one profile, and the upstream may reject its checkouts at any other version.
    async fn check_ucp_version(&self, profile: &Profile) -> Result<(), Refusal> {
        let version = profile.ucp_version.as_deref().unwrap_or_default();
        if version == UCP_VERSION {
            return Ok(());
        }
        let upstream = Box::pin(self.fetch_upstream_profile()).await?;
        let mut accepted = BTreeSet::from([UCP_VERSION]);
        if let Some(upstream) = &upstream {
            accepted.insert(upstream.version());
            accepted.extend(upstream.list_supported_versions().map(|(version, _)| version));
        }
        if accepted.contains(version) {
            return Ok(());
        }
        let accepted = Vec::from_iter(accepted).join(" or ");
        Err(Reason::VersionUnsupported.because(format!("RCTP needs ucp.version {accepted}.")))
    }

    pub(crate) fn check_capability(&self, caller: &Caller, capability: Option<&str>) -> Result<(), Refusal> {
        let Some(capability) = capability else { return Ok(()) };
        let served = [Some(RCTP_VERSION), Some(RCTP_DRAFT_VERSION), self.previous_version()];
        let mut declared = caller.profile.capabilities.get(capability).into_iter().flatten();
        if declared.any(|version| served.contains(&Some(version.as_str()))) {
            return Ok(());
        }
        let content = format!(
            "Declare {capability} in your profile, at version {RCTP_VERSION} or {RCTP_DRAFT_VERSION}."
        );
        Err(Reason::CapabilitiesIncompatible.because(content))
    }

    /// The earlier capability version, while it is still served.
    pub(crate) fn previous_version(&self) -> Option<&str> {
        let previous = self.config.discovery.previous_version.as_ref()?;
        (self.clock.now() < previous.until).then_some(&previous.version)
    }
}

fn check_operator_entry(profile: &Profile) -> Result<(), Refusal> {
    if let Err(problem) = &profile.operator {
        return Err(Reason::OperatorUnknown
            .because(format!("Mend the profile's dev.rctp.operator config: {problem}.")));
    }
    Ok(())
}
