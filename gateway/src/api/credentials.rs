//! Credentials: those that buyers show, the pages of an item's passport, and the one that this marketplace issues.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    response::IntoResponse,
    routing::get,
};
use futures_util::future::join_all;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use rctp_policy::{
    call::Request,
    party::Role,
    reputation::{MAX_FACTS, Requirement},
    row::Grant,
    state::Stored,
};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::{base64url, from_base64url},
    id::{GrantId, ListingId},
    jws::{self, Claims, JwsError},
    namespace::Namespace,
    profile::ProfileUrl,
    sd_jwt::{self, SdJwt},
    statement::{Credential, PassportPage},
    status_list::{Packed, Token},
    time::{DAY, Timestamp},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    statements::{check_header, unreadable},
    writes::invalid,
};
use crate::{
    Gateway, clock::real_time, door::Refused, gateway::Routes, identity::Caller, store::unavailable,
};

const MAX_CREDENTIALS: usize = 8;
const STATUS: &str = "status";

#[derive(Serialize, JsonSchema)]
pub(crate) struct Issued {
    credential: Reputation,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Reputation {
    /// With a disclosure for each fact. Leave out those that you need not show.
    sd_jwt: String,
    /// In the order of their disclosures.
    facts: Vec<String>,
    expires_at: Timestamp,
}

pub(super) fn routes() -> Routes {
    let serve = async |State(gateway): State<Arc<Gateway>>, Path(sealed): Path<String>| {
        let headers = [(CONTENT_TYPE, "application/statuslist+jwt"), (CACHE_CONTROL, "no-store")];
        gateway.own_status_list(&sealed).await.map(|token| (headers, token)).map_err(Refused).into_response()
    };
    Router::new().route("/rctp/v1/status/{id}", get(serve))
}

impl Gateway {
    /// What this caller has shown of this person: the facts in the credentials that hold, and why any
    /// other does not.
    pub(super) async fn proven(
        &self,
        caller: &Caller,
        buyer_ref: Option<&str>,
        credentials: &[String],
    ) -> Result<(Vec<String>, Vec<String>), Refusal> {
        if credentials.len() > MAX_CREDENTIALS {
            return Err(invalid("$.credentials", format!("Send at most {MAX_CREDENTIALS} credentials.")));
        }
        let mandate = || self.engine.rules.namespace.name(Requirement::Ap2Mandate);
        let (mut proven, mut doubts) =
            (Vec::from_iter(caller.profile().speaks_ap2.then(mandate)), Vec::new());
        for (number, credential) in credentials.iter().enumerate() {
            match Box::pin(self.facts_in(credential, caller, buyer_ref)).await {
                Ok(facts) => proven.extend(facts),
                Err(refusal) if refusal.reason.is_temporary() => return Err(refusal),
                // It proves nothing, which matters only if the listing requires what it says.
                Err(refusal) => {
                    doubts.push(format!("credentials[{number}] does not count. {}", refusal.content))
                }
            }
        }
        Ok((proven, doubts))
    }

    /// The call's own signature is the proof that the caller holds the credential's key.
    async fn facts_in(
        &self,
        text: &str,
        caller: &Caller,
        buyer_ref: Option<&str>,
    ) -> Result<Vec<String>, Refusal> {
        let (token, credential) = read::<Credential>(text).map_err(unreadable("$.credentials"))?;
        let Credential { iss, cnf, buyer_ref: bound, exp, nbf, status, mut facts } = credential;
        let is_attester = self.has_role(&iss, Role::Attester);
        let theirs = iss
            .as_str()
            .parse()
            .ok()
            .filter(|_| self.has_role(&iss, Role::Marketplace))
            .map(|url| Namespace::of(&url));
        facts
            .retain(|fact| is_attester || theirs.as_ref().is_some_and(|theirs| theirs.local(fact).is_some()));
        let require = |holds: bool, content: &'static str| {
            if holds { Ok(()) } else { Err(Reason::BuyerRequirementsUnmet.because(content)) }
        };
        require(is_attester || theirs.is_some(), "Its iss is not a registered attester or marketplace.")?;
        require(token.key_binding.is_none_or(|last| last.contains('.')), "End it with `~`.")?;
        require(!facts.is_empty(), "It discloses no fact that its issuer can vouch for.")?;
        require(
            (nbf.unwrap_or(i64::MIN)..exp).contains(&real_time().unix()),
            "It has expired, or does not hold yet.",
        )?;
        require(cnf.is(caller.agent().key), "Its cnf is not the key that signed this call.")?;
        require(bound.as_deref() == buyer_ref, "Its buyer_ref is not this call's.")?;
        caller.give_up_turn();
        self.signer(&token.jws, &iss).await?;
        require(self.is_unrevoked(&iss, status.as_ref()).await?, "It has been revoked.").map(|()| facts)
    }

    pub(super) async fn attest(&self, listing: ListingId, jws: String) -> Result<Request, Refusal> {
        let path = "$.statement";
        let (token, page) = read::<PassportPage>(&jws).map_err(unreadable(path))?;
        check_header(&token.jws, path)?;
        if token.key_binding.is_some() {
            return Err(invalid(path, "End it with `~`: a passport's page takes no key binding.".into()));
        }
        if !self.has_role(&page.iss, Role::Attester) {
            return Err(Reason::NotTheObserver.because("The statement's iss is not a registered attester."));
        }
        self.signer(&token.jws, &page.iss).await?;
        self.check_audience(&page.aud, path)?;
        if !self.stands(&page).await? {
            return Err(invalid(path, "The statement has expired, or its attester has revoked it.".into()));
        }
        Ok(Request::Attest { listing, page, jws })
    }

    /// A page whose status cannot be told is left out too.
    pub(super) async fn standing_pages(&self, pages: Vec<String>) -> Vec<String> {
        let check = async |text: String| {
            let (_, page) = read::<PassportPage>(&text).ok()?;
            (self.stands(&page).await == Ok(true)).then_some(text)
        };
        join_all(pages.into_iter().map(check)).await.into_iter().flatten().collect()
    }

    async fn stands(&self, page: &PassportPage) -> Result<bool, Refusal> {
        let is_current =
            page.exp.is_none_or(|exp| real_time().unix() < exp) && self.has_role(&page.iss, Role::Attester);
        Ok(is_current && self.is_unrevoked(&page.iss, page.status.as_ref()).await?)
    }

    fn has_role(&self, issuer: &ProfileUrl, role: Role) -> bool {
        self.engine.registry().has_role(issuer, role, None)
    }

    /// It names no seller, and is revoked with the grant that it was asked for under.
    pub(super) async fn issue_credential(
        &self,
        caller: &Caller,
        buyer_ref: Option<&str>,
    ) -> Result<Issued, Refusal> {
        let facts = self
            .look(caller, [], |tx, me| me.seller.map(|seller| tx.reputation_facts(seller)).transpose())
            .await?;
        let (Some(facts), Some(grant)) = (facts, caller.agent().grant_id()) else {
            return Err(Reason::IdentityRequired
                .because("This call needs the seller's access token, as Authorization: Bearer."));
        };
        let key = caller
            .profile()
            .keys
            .iter()
            .map(|(_, key)| key)
            .find(|key| key.thumbprint() == caller.agent().key);
        let (now, values) = (real_time(), facts.iter().map(|fact| json!(fact)).collect::<Vec<Value>>());
        let issue = || {
            let (concealed, disclosures) = sd_jwt::conceal(&values, MAX_FACTS).ok()?;
            let mut claims = json!({
                "iss": self.own_profile,
                "vct": self.engine.rules.namespace.name("reputation"),
                "iat": now.unix(),
                "exp": (now + DAY).unix(),
                "cnf": {"jwk": key?.jwk()},
                "status": {"status_list": {"idx": 0, "uri": self.status_url(&base64url(self.keys.seal_value(STATUS, &grant).ok()?))}},
                "facts": concealed,
                "_sd_alg": "sha-256",
            });
            claims.as_object_mut()?.extend(buyer_ref.map(|text| ("buyer_ref".into(), text.into())));
            Some(
                jws::sign_payload(sd_jwt::TYP, claims.to_string().as_bytes(), &self.keys.ring().signing)
                    .ok()?
                    + &disclosures,
            )
        };
        Ok(Issued {
            credential: Reputation { sd_jwt: issue().ok_or_else(unavailable)?, facts, expires_at: now + DAY },
        })
    }

    async fn own_status_list(&self, sealed: &str) -> Result<String, Refusal> {
        let grant =
            from_base64url(sealed).and_then(|sealed| self.keys.open_value::<GrantId>(STATUS, &sealed));
        let grant = grant.ok_or_else(|| Reason::NotFound.because("There is no such status list."))?;
        let now = self.clock.now();
        let stands = self.engine.read([Grant::key(grant)], |tx| {
            Ok(tx.find::<Grant>(grant)?.is_some_and(|grant| grant.check(now).is_ok()))
        });
        let (status_list, iat) =
            (Packed::of_one(stands.await?).map_err(|_| unavailable())?, real_time().unix());
        let sub = self.status_url(sealed).parse().map_err(|_| unavailable())?;
        let token = Token { sub, iat, exp: Some(iat + 300), ttl: Some(5), status_list };
        token.sign(&self.keys.ring().signing).map_err(|_| unavailable())
    }

    fn status_url(&self, sealed: &str) -> String {
        format!("{}/status/{sealed}", self.resource())
    }
}

fn read<C: Claims>(text: &str) -> Result<(SdJwt<'_>, C), JwsError> {
    let token = SdJwt::parse(text, jws::MAX_LEN)?;
    if token.jws.typ() != Some(C::TYP) && token.jws.typ() != Some(sd_jwt::TYP) {
        return Err(JwsError::WrongType(sd_jwt::TYP));
    }
    token.read().map(|claims| (token, claims))
}
