//! The business's signature on a checkout, which a mandate then carries back to it.

use serde_json::Value;

use super::{MAX_LEN, refusal};
use crate::{
    decision::{Reason, Refusal},
    digest::base64url,
    json,
    jws::{self, JwsError, Unverified},
    key::{KeySet, SigningKey},
};

/// What the person agreed to. The rest of a checkout, such as its status and messages, moves by itself.
const TERMS: [&str; 5] = ["id", "currency", "line_items", "totals", "fulfillment"];

/// The value of `ap2.merchant_authorization`: a detached JWS.
pub fn authorize(checkout: &Value, key: &SigningKey) -> Result<String, JwsError> {
    let signed = jws::sign_untyped(&payload(checkout).ok_or(JwsError::Signing)?, key)?;
    let mut parts = signed.split('.');
    Ok(format!("{}..{}", parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default()))
}

/// A checkout's `ap2.merchant_authorization` with its payload put back, which is AP2's `checkout_jwt`.
pub fn checkout_jwt(checkout: &Value) -> Option<String> {
    let (header, signature) = checkout.pointer("/ap2/merchant_authorization")?.as_str()?.split_once("..")?;
    Some(format!("{header}.{}.{signature}", base64url(payload(checkout)?)))
}

fn payload(checkout: &Value) -> Option<Vec<u8>> {
    let mut members = checkout.as_object()?.clone();
    members.remove("ap2");
    json::canonical(&members).ok()
}

/// Checks that a mandate's `checkout_jwt` is one that the business signed, on the terms that the session has now.
/// AP2 has the business sign that JWT itself, and UCP has it hold the checkout with its detached signature.
pub(super) fn check(jwt: &str, keys: &[&KeySet], session: &Value) -> Result<(), Refusal> {
    let is_ours = |jwt: &str| {
        Unverified::parse_within(jwt, MAX_LEN)
            .is_ok_and(|jws| keys.iter().any(|keys| jws.verify(keys).is_ok()))
    };
    let checkout: Value =
        Unverified::parse_within(jwt, MAX_LEN).and_then(|jws| jws.claims()).unwrap_or_default();
    match checkout_jwt(&checkout) {
        _ if is_ours(jwt) => {}
        Some(inner) if is_ours(&inner) => {}
        Some(_) => {
            return Err(refusal(
                Reason::MerchantAuthorizationInvalid,
                "The checkout in the mandate is not as this marketplace signed it",
            ));
        }
        None => {
            let content = "checkout_jwt must be this marketplace's signature with its payload, or hold the checkout with its ap2.merchant_authorization";
            return Err(refusal(Reason::MerchantAuthorizationMissing, content));
        }
    }
    let canonical = |of: &Value, name| json::canonical(&of.get(name)).ok();
    match TERMS.into_iter().find(|name| canonical(&checkout, *name) != canonical(session, *name)) {
        Some(name) => Err(refusal(
            Reason::MandateScopeMismatch,
            format_args!("The mandate is for a checkout whose `{name}` is not this one's"),
        )),
        None => Ok(()),
    }
}
