//! Getting a seller's grant: OAuth's authorization code flow, with PKCE and `private_key_jwt`.

use std::collections::HashMap;

use rctp_wire::{
    API_BASE,
    action::Action,
    digest::{Digest, base64url},
    id::GrantId,
    jws,
    namespace::Namespace,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use url::Url;
use uuid::Uuid;

use crate::{Agent, Error, now, unbuilt};

/// A marketplace's authorization server, as one agent uses it.
pub struct Server {
    agent: Agent,
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: Url,
    token_endpoint: Url,
    revocation_endpoint: Url,
}

/// A request for consent that the seller has yet to answer.
pub struct Pending {
    /// Send the seller here.
    pub url: Url,
    redirect_uri: String,
    state: String,
    verifier: String,
}

/// What the token endpoint gives.
#[derive(Clone, Deserialize)]
pub struct Tokens {
    /// For [`Agent::with_token`]. It works only with the key that asked for it.
    pub access_token: String,
    /// It lasts as long as the grant.
    pub refresh_token: String,
    /// Seconds that the access token lasts.
    pub expires_in: u32,
    /// The scopes, with spaces between.
    pub scope: String,
    /// Events about this seller carry the same id.
    pub grant_id: GrantId,
}

impl Server {
    /// Finds the server through RFC 9728 and RFC 8414.
    pub async fn discover(agent: &Agent) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Resource {
            authorization_servers: Vec<String>,
        }
        let url = agent.marketplace.join(&format!("/.well-known/oauth-protected-resource{API_BASE}"));
        let resource: Resource = answer(agent.http.get(url.map_err(unbuilt)?)).await?;
        let issuer = resource.authorization_servers.first().ok_or_else(|| odd("no authorization server"))?;
        let mut url = Url::parse(issuer).map_err(unbuilt)?;
        url.set_path(&format!("/.well-known/oauth-authorization-server{}", url.path().trim_end_matches('/')));
        let metadata: Metadata = answer(agent.http.get(url)).await?;
        if metadata.issuer != *issuer {
            return Err(odd("the metadata is another issuer's"));
        }
        Ok(Self { agent: agent.clone(), metadata })
    }

    /// Asks for these verbs. `redirect_uri` must be in the agent's profile.
    pub fn request(&self, verbs: &[Action], redirect_uri: &str) -> Pending {
        let random = || base64url([Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat());
        let (state, verifier) = (random(), random());
        let namespace = Namespace::of(&self.agent.marketplace);
        let scopes: Vec<_> =
            verbs.iter().filter_map(|action| Some(action.verb()?.scope(&namespace))).collect();
        let mut url = self.metadata.authorization_endpoint.clone();
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", self.agent.profile.as_str()),
            ("redirect_uri", redirect_uri),
            ("scope", &scopes.join(" ")),
            ("state", &state),
            ("code_challenge", &Digest::of(&verifier).to_string()),
            ("code_challenge_method", "S256"),
        ]);
        Pending { url, redirect_uri: redirect_uri.to_owned(), state, verifier }
    }

    /// Finishes with the URL that the seller was sent back to.
    pub async fn finish(&self, pending: &Pending, redirect: &Url) -> Result<Tokens, Error> {
        let query: HashMap<_, _> = redirect.query_pairs().into_owned().collect();
        if query.get("state") != Some(&pending.state) || query.get("iss") != Some(&self.metadata.issuer) {
            return Err(odd("the redirect's state or iss is not this request's"));
        }
        let text = |name: &str| query.get(name).cloned().unwrap_or_default();
        let code =
            query.get("code").ok_or_else(|| Error::Refused(text("error"), text("error_description")))?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &pending.redirect_uri),
            ("code_verifier", &pending.verifier),
        ];
        answer(self.post(&self.metadata.token_endpoint, &form)?).await
    }

    /// A new access token, bound to this agent's key. That is also how a grant moves to a new key.
    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens, Error> {
        let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        answer(self.post(&self.metadata.token_endpoint, &form)?).await
    }

    /// Ends the grant that either kind of token belongs to.
    pub async fn revoke(&self, token: &str) -> Result<(), Error> {
        answer::<serde::de::IgnoredAny>(self.post(&self.metadata.revocation_endpoint, &[("token", token)])?)
            .await?;
        Ok(())
    }

    fn post(&self, url: &Url, form: &[(&str, &str)]) -> Result<reqwest::RequestBuilder, Error> {
        let (id, now) = (self.agent.profile.as_str(), now().unix());
        let claims = json!({
            "iss": id, "sub": id, "aud": self.metadata.issuer, "iat": now, "exp": now + 60, "jti": Uuid::new_v4(),
        });
        let assertion =
            jws::sign_payload("JWT", claims.to_string().as_bytes(), &self.agent.key).map_err(unbuilt)?;
        let client = [
            ("client_id", id),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &assertion),
        ];
        Ok(self.agent.http.post(url.clone()).form(&[form, &client].concat()))
    }
}

async fn answer<T: DeserializeOwned>(request: reqwest::RequestBuilder) -> Result<T, Error> {
    let response = request.send().await?;
    let (status, body) = (response.status(), response.text().await?);
    if !status.is_success() {
        return Err(Error::Refused(status.to_string(), body));
    }
    serde_json::from_str(&body).map_err(|error| odd(&error.to_string()))
}

fn odd(problem: &str) -> Error {
    Error::Answer(problem.to_owned())
}
