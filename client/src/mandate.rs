//! AP2 Checkout Mandates. They stand for a person's consent, so sign them only where the person has given it,
//! with a key in the profile that the agent's model cannot use.

use rctp_wire::{
    digest::Digest,
    jws,
    key::{PublicKey, SigningKey},
    mandate::{CLOSED, OPEN, checkout_jwt},
    sd_jwt,
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Error, now, unbuilt};

/// The person's leave to pay this checkout, which must have its `ap2.merchant_authorization`.
pub fn direct(checkout: &Value, seconds: i64, key: &SigningKey) -> Result<String, Error> {
    link(
        sd_jwt::TYP,
        &json!({"iat": now().unix(), "exp": now().unix() + seconds, "delegate_payload": [closed(checkout)?]}),
        key,
    )
}

/// Their leave for the holder of `agent` to pay any one checkout within these constraints.
pub fn open(constraints: &Value, agent: &PublicKey, seconds: i64, key: &SigningKey) -> Result<String, Error> {
    let content = json!({"vct": OPEN, "constraints": constraints, "cnf": {"jwk": agent.jwk()}, "exp": now().unix() + seconds});
    link(sd_jwt::TYP, &json!({"iat": now().unix(), "delegate_payload": [content]}), key)
}

/// Binds an open mandate to a checkout. `marketplace` is the gateway's public URL, and `key` the agent's.
pub fn close(open: &str, checkout: &Value, marketplace: &str, key: &SigningKey) -> Result<String, Error> {
    let claims = json!({
        "iat": now().unix(), "aud": marketplace, "nonce": Uuid::new_v4(), "sd_hash": Digest::of(open), "delegate_payload": [closed(checkout)?],
    });
    Ok(format!("{open}~{}", link("kb+sd-jwt", &claims, key)?))
}

fn closed(checkout: &Value) -> Result<Value, Error> {
    let jwt =
        checkout_jwt(checkout).ok_or_else(|| unbuilt("the checkout has no ap2.merchant_authorization"))?;
    Ok(json!({"vct": CLOSED, "checkout_hash": Digest::of(&jwt), "checkout_jwt": jwt}))
}

fn link(typ: &str, claims: &Value, key: &SigningKey) -> Result<String, Error> {
    Ok(jws::sign_payload(typ, claims.to_string().as_bytes(), key).map_err(unbuilt)? + "~")
}
