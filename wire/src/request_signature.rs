//! The `Request-Signature` header, which UCP 2026-01-11 and 2026-01-23 require on every REST request.
//! Those releases define its format only for webhooks, as a detached JWS (RFC 7797) over the body,
//! so requests use that format.

use serde_json::json;

use crate::{
    digest::base64url,
    key::{KeyError, SigningKey},
};

/// The value of `Request-Signature` for a request with this `body`, which may be empty.
pub fn sign_body(body: &[u8], key: &SigningKey) -> Result<String, KeyError> {
    let header = json!({
        "alg": key.public().algorithm().jose_name(),
        "kid": key.public().thumbprint(),
        "b64": false,
        "crit": ["b64"],
    });
    // josekit has no detached form, and rejects an unencoded payload that contains a period.
    let header = base64url(header.to_string());
    let signature = key.sign(&[header.as_bytes(), b".", body].concat())?;
    Ok(format!("{header}..{}", base64url(signature)))
}
