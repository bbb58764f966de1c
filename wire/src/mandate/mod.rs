//! AP2 v0.2's Checkout Mandate, as UCP's extension carries it: a person's signed leave to pay one checkout.

mod chain;
mod constraints;
mod merchant;

pub use chain::{Expected, Mandate, reference};
pub use merchant::{authorize, checkout_jwt};
use serde_json::{Value, json};

use crate::{
    decision::{Reason, Refusal},
    discovery::ensure_object,
    jws::{self, JwsError},
    key::SigningKey,
    release::UcpRelease,
    time::Timestamp,
};

/// The `vct` of a mandate for one checkout, and of one that an agent may close within its constraints.
pub const CLOSED: &str = "mandate.checkout.1";
pub const OPEN: &str = "mandate.checkout.open.1";
pub const MAX_LEN: usize = 256 * 1024;

const UNRESOLVED: &str = "The open mandate's constraints do not hold";

/// The extension's entry in a profile of `release`.
pub fn build_capability(release: UcpRelease) -> Value {
    let mut entry = if release >= UcpRelease::V2026_08_25 {
        release.build_capability("payment/extensions/ap2-mandates", "common/payment_ap2_mandate.json")
    } else {
        release.build_capability("ap2-mandates", "shopping/ap2_mandate.json")
    };
    ensure_object(&mut entry).extend([
        ("extends".into(), "dev.ucp.shopping.checkout".into()),
        ("config".into(), json!({"vp_formats_supported": {crate::sd_jwt::TYP: {}}})),
    ]);
    entry
}

pub fn required() -> Refusal {
    refusal(Reason::MandateRequired, "This checkout needs the buyer's AP2 Checkout Mandate, as a string")
}

pub fn already_used() -> Refusal {
    refusal(Reason::MandateScopeMismatch, "This mandate was used for another checkout. Get a new one")
}

fn refusal(reason: Reason, content: impl std::fmt::Display) -> Refusal {
    reason.because(format!("{content}.")).at("$.ap2.checkout_mandate")
}

/// How a checkout that came with a mandate ended.
pub enum Ended<'a> {
    Ordered(&'a str),
    /// With the code and the content of its refusal.
    Refused(&'a str, &'a str),
}

/// AP2's Checkout Receipt. Its schema calls the outcome `status` and its prose `result`, so it has both.
pub fn receipt(
    iss: &str,
    mandate: &str,
    ended: Ended<'_>,
    now: Timestamp,
    key: &SigningKey,
) -> Result<String, JwsError> {
    let (iat, reference) = (now.unix(), reference(mandate));
    let claims = match ended {
        Ended::Ordered(order_id) => {
            json!({"iss": iss, "iat": iat, "reference": reference, "status": "Success", "result": "success", "order_id": order_id})
        }
        Ended::Refused(code, content) => {
            let error = match code.parse() {
                _ if content.starts_with(UNRESOLVED) => "unresolved_constraint",
                Ok(Reason::MandateInvalidSignature | Reason::AgentMissingKey | Reason::MandateExpired) => {
                    "invalid_credential"
                }
                _ => "invalid_mandate",
            };
            json!({"iss": iss, "iat": iat, "reference": reference, "status": "Error", "result": "error", "error": error, "error_description": content})
        }
    };
    jws::sign_payload("JWT", claims.to_string().as_bytes(), key)
}
