//! Access tokens: RFC 9068 JWTs, bound to the agent's key.

use http::{HeaderMap, header::AUTHORIZATION};
use rctp_policy::call::Token;
use rctp_wire::{
    API_BASE,
    action::Verb,
    checkout::Confirmation,
    decision::{Reason, Refusal},
    id::{GrantId, SellerId},
    jws::{Claims, Unverified},
    profile::ProfileUrl,
    time::HOUR,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Gateway;

pub(crate) const TOKEN_LIFE: i64 = HOUR;

#[derive(Serialize, Deserialize)]
pub(crate) struct AccessToken {
    pub(crate) iss: String,
    pub(crate) aud: String,
    pub(crate) sub: SellerId,
    pub(crate) client_id: ProfileUrl,
    pub(crate) grant_id: GrantId,
    pub(crate) scope: String,
    pub(crate) cnf: Confirmation,
    pub(crate) iat: i64,
    pub(crate) exp: i64,
    pub(crate) jti: Uuid,
}

impl Claims for AccessToken {
    const TYP: &'static str = "at+jwt";
}

/// The token in `Authorization`, if that header was sent.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<Result<&str, Refusal>> {
    let mut lines = headers.get_all(AUTHORIZATION).into_iter();
    let token = lines.next()?.to_str().ok().and_then(|value| value.split_once(' '));
    let token = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer") && lines.next().is_none());
    Some(
        token
            .map(|(_, token)| token.trim())
            .ok_or_else(|| invalid("Send one Authorization: Bearer <token>.")),
    )
}

impl Gateway {
    pub(crate) fn issuer(&self) -> String {
        format!("{}/rctp", self.origin)
    }

    pub(crate) fn resource(&self) -> String {
        format!("{}{API_BASE}", self.origin)
    }

    pub(crate) fn scope(&self, verb: &Verb) -> String {
        verb.scope(&self.engine.rules.namespace)
    }

    pub(super) fn read_token(&self, compact: &str) -> Result<Token, Refusal> {
        let token = self
            .issued_token(compact)
            .ok_or_else(|| invalid("This access token is not this marketplace's."))?;
        if token.exp <= self.clock.get_expiry_time().unix() {
            return Err(invalid("This access token has expired. Refresh it."));
        }
        let verbs =
            token.scope.split(' ').filter_map(|scope| Verb::from_scope(scope, &self.engine.rules.namespace));
        Ok(Token {
            grant: token.grant_id,
            key: token.cnf.jkt,
            verbs: verbs.map(|verb| verb.action).collect(),
        })
    }

    /// A token that this gateway issued, expired or not. A retired key vouches for none.
    pub(crate) fn issued_token(&self, compact: &str) -> Option<AccessToken> {
        let jws = Unverified::parse(compact).and_then(|jws| jws.of_type(AccessToken::TYP)).ok()?;
        jws.verify(&self.keys.ring().current).ok()?;
        let token: AccessToken = jws.claims().ok()?;
        (token.iss == self.issuer() && token.aud == self.resource()).then_some(token)
    }

    /// Whether a header's value holds something that one of our keys claims to have signed.
    pub(crate) fn is_our_token(&self, value: &[u8]) -> bool {
        let words = str::from_utf8(value).unwrap_or_default().split([' ', ',', '\t']);
        let mut tokens = words.filter_map(|word| Unverified::parse(word).ok());
        tokens.any(|jws| jws.kid().is_some_and(|kid| self.keys.ring().all.get(kid).is_some()))
    }
}

fn invalid(content: &'static str) -> Refusal {
    Reason::IdentityRequired.because(content)
}
