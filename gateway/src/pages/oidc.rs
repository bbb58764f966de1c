//! Signing in through the marketplace's OpenID provider: the code flow, with PKCE and a nonce.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{RawQuery, State},
    response::{IntoResponse, Redirect},
};
use http::HeaderMap;
use openidconnect::{
    AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet,
    HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreProviderMetadata, CoreUserInfoClaims},
};
use rctp_wire::{
    decision::Refusal,
    digest::{Digest, base64url, from_base64url},
    time::{MINUTE, Timestamp},
};
use serde::{Deserialize, Serialize};

use super::{
    Posted,
    session::{Account, FRESH, cookie_value, not_signed_in},
    view::{Shown, not_found},
};
use crate::{Gateway, clock::real_time, store::unavailable};

const ATTEMPT_LIFE: i64 = 15 * MINUTE;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// It waits sealed in a cookie, which ties the answer to the browser that asked.
#[derive(Serialize, Deserialize)]
struct Attempt {
    nonce: Nonce,
    verifier: PkceCodeVerifier,
    then: String,
    until: Timestamp,
}

pub(super) async fn start(State(gateway): State<Arc<Gateway>>, RawQuery(query): RawQuery) -> Shown {
    let (query, client) = (Posted::parse(query.unwrap_or_default().as_bytes()), gateway.provider().await?);
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    // Any max_age makes the provider say when the person signed in, which adding a passkey depends on.
    let max_age =
        if query.get("afresh").is_empty() { u64::from(u32::MAX >> 1) } else { FRESH.unsigned_abs() / 2 };
    let request = client.authorize_url(
        CoreAuthenticationFlow::AuthorizationCode,
        CsrfToken::new_random,
        Nonce::new_random,
    );
    let request = request.add_scope(Scope::new("profile".into())).set_pkce_challenge(challenge);
    let (url, state, nonce) = request.set_max_age(Duration::from_secs(max_age)).url();

    let attempt = Attempt {
        nonce,
        verifier,
        then: gateway.own_page(query.get("return_to")),
        until: real_time() + ATTEMPT_LIFE,
    };
    let name = cookie_name(state.secret());
    let sealed = gateway.keys.seal_value(state.secret(), &attempt).map_err(failed)?;
    Ok((gateway.cookie(&name, base64url(sealed), ATTEMPT_LIFE), Redirect::to(url.as_str())).into_response())
}

pub(super) async fn finish(
    State(gateway): State<Arc<Gateway>>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
) -> Shown {
    let query = Posted::parse(query.unwrap_or_default().as_bytes());
    let name = cookie_name(query.get("state"));
    let sealed = cookie_value(&headers, &name).and_then(|value| from_base64url(&value));
    let attempt = sealed.and_then(|sealed| gateway.keys.open_value::<Attempt>(query.get("state"), &sealed));
    let attempt = attempt
        .filter(|attempt| attempt.until > real_time() && !query.get("code").is_empty())
        .ok_or_else(not_signed_in)?;

    let (client, http) = (gateway.provider().await?, |request| send(gateway.site.http.clone(), request));
    let exchange = client.exchange_code(AuthorizationCode::new(query.get("code").into())).map_err(failed)?;
    let tokens = exchange.set_pkce_verifier(attempt.verifier).request_async(&http).await.map_err(refused)?;
    let id_token = tokens.id_token().ok_or_else(|| refused("the provider gave no ID token"))?;
    let claims = id_token.claims(&client.id_token_verifier(), &attempt.nonce).map_err(refused)?;

    // Many providers give a person's name only here. It is only ever shown back to them.
    let info: Option<CoreUserInfoClaims> =
        match client.user_info(tokens.access_token().clone(), Some(claims.subject().clone())) {
            Ok(request) => request.request_async(&http).await.ok(),
            Err(_) => None,
        };
    let names = info.as_ref().and_then(|info| info.name()).or(claims.name()).and_then(|name| name.get(None));
    let shown: String =
        names.map_or(claims.subject().as_str(), |name| name.as_str()).chars().take(200).collect();
    let signed_in_at = Timestamp::from_unix(claims.auth_time().map_or(0, |time| time.timestamp()));
    let account = Account { id: claims.subject().as_str(), name: &shown, bands: None, signed_in_at };
    let (_, link) = gateway.sign_in_link(account, &attempt.then).await?;
    Ok((gateway.cookie(&name, String::new(), 0), Redirect::to(&link)).into_response())
}

impl Gateway {
    /// Its metadata and keys are read for each sign-in, so a rotation there needs nothing here.
    async fn provider(&self) -> Result<Client, Refusal> {
        let settings = self.config.sellers.oidc.as_ref().ok_or_else(not_found)?;
        let http = |request| send(self.site.http.clone(), request);
        let metadata = CoreProviderMetadata::discover_async(
            IssuerUrl::new(settings.issuer.clone()).map_err(failed)?,
            &http,
        )
        .await;
        let (id, secret) =
            (ClientId::new(settings.client_id.clone()), ClientSecret::new(settings.client_secret.clone()));
        let callback = RedirectUrl::new(format!("{}/oidc/callback", self.issuer())).map_err(failed)?;
        Ok(CoreClient::from_provider_metadata(metadata.map_err(failed)?, id, Some(secret))
            .set_redirect_uri(callback))
    }
}

async fn send(client: reqwest::Client, request: HttpRequest) -> Result<HttpResponse, reqwest::Error> {
    let response = client.execute(request.try_into()?).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut answer = HttpResponse::new(response.bytes().await?.into());
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
    Ok(answer)
}

/// Each attempt has its own, so that two tabs can sign in at once.
fn cookie_name(state: &str) -> String {
    format!("rctp_oidc_{:08x}", Digest::of(state).short() as u32)
}

fn failed(error: impl std::fmt::Display) -> Refusal {
    tracing::error!(%error, "the OpenID provider cannot be used");
    unavailable()
}

fn refused(error: impl std::fmt::Display) -> Refusal {
    tracing::warn!(%error, "an OpenID sign-in failed");
    not_signed_in()
}
