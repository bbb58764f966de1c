//! The token and revocation endpoints.

use std::sync::Arc;

use axum::{body::Bytes, extract::State, response::Response};
use http::StatusCode;
use rctp_policy::row::Grant;
use rctp_wire::{checkout::Confirmation, digest::Digest, jws::Claims};
use serde_json::json;
use uuid::Uuid;

use super::{Error, Parameters, client::Client};
use crate::{
    Gateway,
    clock::real_time,
    door::json_answer,
    identity::{AccessToken, TOKEN_LIFE},
    keys::random,
    store::{Grants, unavailable},
};

pub(super) async fn issue(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Error> {
    let form = Parameters::parse(&body)?;
    let client = gateway.authenticate(&form).await?;
    let (grant, refresh_token, narrowed) = match form.need("grant_type")? {
        "authorization_code" => {
            let (grant, token) = (redeem_code(&gateway, &form, &client).await?, random().to_string());
            gateway.store.add_refresh_token(&token, grant.id).await?;
            (grant, token, None)
        }
        // It does not rotate, so two workers can refresh at once. Alone it is useless: it needs the key.
        "refresh_token" => {
            let token = form.need("refresh_token")?;
            let grant = gateway.store.grant_of_refresh_token(token, &client.profile).await?;
            (
                grant.ok_or_else(|| invalid("This refresh token is not this client's."))?,
                token.to_owned(),
                form.get("scope"),
            )
        }
        _ => return Err(Error::new("unsupported_grant_type", "Use authorization_code or refresh_token.")),
    };
    grant.check(gateway.clock.now()).map_err(|refusal| invalid(&refusal.content))?;

    let granted: Vec<_> =
        grant.tiers.keys().filter_map(|action| Some(gateway.scope(action.verb()?))).collect();
    let scopes = narrowed
        .map_or_else(|| granted.clone(), |scope| scope.split_whitespace().map(str::to_owned).collect());
    if !scopes.iter().all(|scope| granted.contains(scope)) {
        return Err(Error::new("invalid_scope", "A refresh cannot add a scope. Ask the seller for it."));
    }
    let now = real_time().unix();
    let token = AccessToken {
        iss: gateway.issuer(),
        aud: gateway.resource(),
        sub: grant.seller,
        client_id: client.profile,
        grant_id: grant.id,
        scope: scopes.join(" "),
        cnf: Confirmation { jkt: client.key },
        iat: now,
        exp: now + TOKEN_LIFE,
        jti: Uuid::new_v4(),
    };
    let answer = json!({
        "access_token": token.sign(&gateway.keys.ring().signing).map_err(|_| unavailable())?,
        "token_type": "Bearer",
        "expires_in": TOKEN_LIFE,
        "refresh_token": refresh_token,
        "scope": token.scope,
        "grant_id": grant.id,
    });
    Ok(json_answer(StatusCode::OK, answer.to_string()))
}

async fn redeem_code(gateway: &Gateway, form: &Parameters, client: &Client) -> Result<Grant, Error> {
    let (secret, redirect_uri) = (form.need("code")?, form.need("redirect_uri")?);
    let taken = gateway.store.take_code(secret, &client.profile).await?;
    let (code, grant) = taken.ok_or_else(|| invalid("This code is used, or is not this client's."))?;
    let verifier = form.get("code_verifier").unwrap_or_default();
    if code.expires_at <= real_time() {
        Err(invalid("This code has expired."))
    } else if code.redirect_uri != redirect_uri {
        Err(invalid("redirect_uri is not the one in the authorization request."))
    } else if !(43..=128).contains(&verifier.len()) || Digest::of(verifier).to_string() != code.challenge {
        Err(invalid("code_verifier must have 43 to 128 characters, and match the code_challenge."))
    } else {
        Ok(grant)
    }
}

/// RFC 7009. Either kind of token ends the whole grant, and one that is not known is no error.
pub(super) async fn revoke(State(gateway): State<Arc<Gateway>>, body: Bytes) -> Result<Response, Error> {
    let form = Parameters::parse(&body)?;
    let (client, token) = (gateway.authenticate(&form).await?, form.need("token")?);
    let grant = match gateway.issued_token(token) {
        Some(token) => (token.client_id == client.profile).then_some(token.grant_id),
        None => gateway.store.grant_of_refresh_token(token, &client.profile).await?.map(|grant| grant.id),
    };
    if let Some(grant) = grant {
        gateway.store.revoke(Grants::One(grant)).await?;
    }
    Ok(json_answer(StatusCode::OK, "{}".into()))
}

fn invalid(description: &str) -> Error {
    Error::new("invalid_grant", description)
}
