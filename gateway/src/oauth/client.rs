//! `private_key_jwt`: a client proves itself with a JWT signed by a key in its profile.

use rctp_wire::{
    decision::Reason,
    digest::Digest,
    httpsig::SKEW,
    jws::{JwsError, Unverified},
    profile::ProfileUrl,
    time::HOUR,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Error, Parameters};
use crate::{Gateway, clock::real_time};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) struct Client {
    pub(super) profile: ProfileUrl,
    /// The key that signed the assertion, which its access tokens are bound to.
    pub(super) key: Digest,
}

#[derive(Deserialize)]
struct Assertion {
    iss: ProfileUrl,
    sub: ProfileUrl,
    aud: Value,
    exp: f64,
    nbf: Option<f64>,
}

impl Gateway {
    pub(super) async fn authenticate(&self, form: &Parameters) -> Result<Client, Error> {
        let refuse = |problem: String| Error::new("invalid_client", problem);
        let jws = form
            .get("client_assertion")
            .filter(|_| form.get("client_assertion_type") == Some(ASSERTION_TYPE));
        let jws = jws.ok_or_else(|| {
            refuse(format!("Send client_assertion, with client_assertion_type {ASSERTION_TYPE}."))
        })?;
        let unreadable = |error| refuse(format!("Mend client_assertion: {error}."));
        let jws = Unverified::parse(jws).map_err(unreadable)?;
        let assertion: Assertion = jws.claims().map_err(unreadable)?;
        self.check_assertion(&assertion, form.get("client_id")).map_err(refuse)?;

        let forged = |error: JwsError| {
            // Without a kid, a signature that no known key made may be by a new one.
            let may_be_new = jws.kid().is_none() || matches!(error, JwsError::UnknownKey);
            (Reason::SignatureInvalid.because(format!("Mend client_assertion: {error}.")), may_be_new)
        };
        let signer = |profile: &rctp_wire::profile::Profile| {
            jws.verify(&profile.keys).map(|key| key.thumbprint()).map_err(forged)
        };
        let (fetched, key) = self.profiles.check(&assertion.iss, &self.engine.registry(), signer).await?;
        self.engine.registry().operator(&assertion.iss, &fetched.domain)?;
        Ok(Client { profile: assertion.iss, key })
    }

    fn check_assertion(&self, assertion: &Assertion, client_id: Option<&str>) -> Result<(), String> {
        let (issuer, now) = (self.issuer(), real_time().unix() as f64);
        let ours = ["", "/oauth/token", "/oauth/revoke"].map(|path| format!("{issuer}{path}"));
        let audiences = assertion.aud.as_array().map_or(std::slice::from_ref(&assertion.aud), Vec::as_slice);
        if assertion.sub != assertion.iss
            || client_id.is_some_and(|id| id.parse().as_ref() != Ok(&assertion.iss))
        {
            Err("The assertion's iss and sub, and client_id, must all be the profile's URL.".into())
        } else if audiences.is_empty()
            || !audiences.iter().all(|audience| ours.iter().any(|url| audience == url))
        {
            Err(format!("The assertion's aud must be {issuer}, or the token endpoint."))
        } else if assertion.exp <= now || assertion.nbf.is_some_and(|start| start > now + SKEW as f64) {
            Err(format!("The assertion has expired, or is not valid yet. It is now {}.", real_time()))
        } else if assertion.exp > now + (HOUR + SKEW) as f64 {
            Err("The assertion may last at most an hour.".into())
        } else {
            Ok(())
        }
    }
}
