//! What an admin token may do.

use rctp_wire::decision::{Reason, Refusal};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Scope {
    Read,
    Sales,
    Relay,
    Disputes,
    Accounts,
    Config,
    /// Its holder can open any seller's session, so a token that has it has no other scope.
    SignIn,
}

/// The token that authenticated a request.
#[derive(Clone)]
pub(super) struct AuthenticatedToken {
    pub(super) name: String,
    pub(super) scopes: Vec<Scope>,
}

impl AuthenticatedToken {
    /// Returns 403 unless the token has one of `accepted_scopes`.
    pub(super) fn require_scope(&self, accepted_scopes: &[Scope]) -> Result<(), Refusal> {
        if accepted_scopes.iter().any(|scope| self.scopes.contains(scope)) {
            return Ok(());
        }
        Err(Reason::InsufficientScope.because(format!(
            "This request needs the scope {}. Token {:?} has: {}.",
            join_scopes(accepted_scopes, " or "),
            self.name,
            join_scopes(&self.scopes, ", "),
        )))
    }
}

pub(crate) fn join_scopes(scopes: &[Scope], separator: &str) -> String {
    scopes.iter().map(Scope::to_string).collect::<Vec<_>>().join(separator)
}
