//! Checking an authorization request before the seller is asked anything.

use rctp_wire::{
    action::Verb,
    decision::{Reason, Refusal},
    digest::Digest,
    namespace::Namespace,
    profile::{OperatorEntry, ProfileUrl},
};
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::{Error, Parameters};
use crate::{Gateway, config::is_loopback};

const MAX_STATE: usize = 2048;

/// A request that may be put to the seller.
pub(crate) struct Authorization {
    pub(crate) profile: ProfileUrl,
    pub(crate) entry: OperatorEntry,
    /// Where its profile is served from. Unlike the entry, the agent cannot just claim this.
    pub(crate) domain: String,
    pub(crate) is_registered: bool,
    pub(crate) verbs: Vec<&'static Verb>,
    pub(crate) challenge: Digest,
    pub(crate) callback: Callback,
}

/// Where the seller goes back to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Callback {
    /// As it was sent, since the token request must repeat it exactly.
    pub(crate) redirect_uri: String,
    url: Url,
    state: Option<String>,
}

pub(crate) enum Unauthorized {
    /// The redirect cannot be trusted, so the seller is told and goes nowhere.
    Here(Refusal),
    Back(Url),
}

impl Callback {
    pub(crate) fn with(&self, gateway: &Gateway, answer: &[(&str, &str)]) -> Url {
        let mut url = self.url.clone();
        let state = self.state.as_ref().map(|state| ("state", state));
        url.query_pairs_mut().extend_pairs(answer).extend_pairs(state).append_pair("iss", &gateway.issuer());
        url
    }
}

impl Gateway {
    pub(crate) async fn authorization(&self, query: &str) -> Result<Authorization, Unauthorized> {
        let invalid = |problem: String| Unauthorized::Here(Reason::InvalidRequest.because(problem));
        let query = Parameters::parse(query.as_bytes()).map_err(|error| invalid(error.description))?;
        let profile: ProfileUrl =
            (query.get("client_id").unwrap_or_default().parse()).map_err(|problem| {
                invalid(format!("The agent's client_id is not its profile's URL: {problem}."))
            })?;
        let fetched = self
            .profiles
            .get_or_fetch(&profile, &self.engine.registry())
            .await
            .map_err(Unauthorized::Here)?;
        let is_registered = self
            .engine
            .registry()
            .operator(&profile, &fetched.domain)
            .map_err(Unauthorized::Here)?
            .is_registered;
        let domain = fetched.domain.to_string();
        let entry = (fetched.profile.operator.clone()).map_err(|problem| {
            invalid(format!("The agent's dev.rctp.operator entry cannot be used: {problem}."))
        })?;

        let redirect_uri = query.get("redirect_uri").unwrap_or_default();
        let url = registered_redirect(redirect_uri, &entry.redirect_uris).ok_or_else(|| {
            invalid("The agent's redirect_uri is not a safe one that its profile lists.".into())
        })?;
        let state = query.get("state").map(str::to_owned);
        if state.as_ref().is_some_and(|state| state.len() > MAX_STATE) {
            return Err(invalid(format!("The agent's state is over {MAX_STATE} characters.")));
        }
        let callback = Callback { redirect_uri: redirect_uri.to_owned(), url, state };
        match read_request(&query, &self.engine.rules.namespace) {
            Ok((verbs, challenge)) => {
                Ok(Authorization { profile, entry, domain, is_registered, verbs, challenge, callback })
            }
            Err(Error { code, description, .. }) => Err(Unauthorized::Back(
                callback.with(self, &[("error", code), ("error_description", &description)]),
            )),
        }
    }
}

fn read_request(query: &Parameters, ours: &Namespace) -> Result<(Vec<&'static Verb>, Digest), Error> {
    if query.need("response_type")? != "code" {
        return Err(Error::new("unsupported_response_type", "response_type must be code."));
    }
    let invalid = |description| Error::new("invalid_request", description);
    let challenge = query.need("code_challenge")?;
    if query.get("code_challenge_method") != Some("S256") {
        return Err(invalid("code_challenge_method must be S256."));
    }
    if challenge.ends_with('=') {
        return Err(invalid("code_challenge must have no padding: leave out the final =."));
    }
    let challenge =
        challenge.parse().map_err(|_| invalid("code_challenge must be a SHA-256 digest in base64url."))?;
    let verbs: Option<Vec<_>> = query
        .get("scope")
        .unwrap_or_default()
        .split_whitespace()
        .map(|scope| Verb::from_scope(scope, ours))
        .collect();
    let verbs = verbs.filter(|verbs| !verbs.is_empty());
    Ok((
        verbs
            .ok_or_else(|| Error::new("invalid_scope", "scope must name one or more of scopes_supported."))?,
        challenge,
    ))
}

/// An exact match, except that a loopback address may use any port, as RFC 8252 lets native apps do.
fn registered_redirect(sent: &str, registered: &[String]) -> Option<Url> {
    let url = Url::parse(sent).ok().filter(|url| url.fragment().is_none())?;
    let without_port = |text: &str| {
        let mut url = Url::parse(text).ok()?;
        let is_loopback_address = is_loopback(&url) && !matches!(url.host(), Some(Host::Domain(_)));
        url.set_port(None).ok().filter(|()| is_loopback_address).map(|()| url)
    };
    let is_listed = |listed: &String| {
        listed == sent || without_port(sent).is_some_and(|sent| without_port(listed) == Some(sent))
    };
    let is_safe = match url.scheme() {
        "https" => true,
        "http" => is_loopback(&url),
        // A native app's own scheme is a reversed domain name.
        scheme => scheme.contains('.'),
    };
    (is_safe && registered.iter().any(is_listed)).then_some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_matches_exactly_but_for_a_loopback_addresss_port() {
        let listed = [
            "https://a.example/cb",
            "http://127.0.0.1/cb",
            "http://localhost:1/cb",
            "javascript:alert(1)",
            "http://a.example/",
        ];
        let allows = |sent| registered_redirect(sent, &listed.map(String::from)).is_some();
        for sent in ["https://a.example/cb", "http://127.0.0.1:5555/cb", "http://localhost:1/cb"] {
            assert!(allows(sent), "{sent}");
        }
        let refused = "https://a.example/cb/ https://a.example/cb?x https://a.example:8443/cb https://A.example/cb \
            http://localhost:2/cb http://127.0.0.1:5555/other javascript:alert(1) http://a.example/";
        for sent in refused.split_whitespace() {
            assert!(!allows(sent), "{sent}");
        }
    }
}
