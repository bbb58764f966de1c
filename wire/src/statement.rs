//! What attesters sign about buyers and items. Each is a plain JWS of its own type, or an SD-JWT.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{digest::Digest, jws::Claims, key, profile::ProfileUrl, request::Values, status_list::Status};

/// Facts about the person that a buyer's agent acts for. It is checked and never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credential {
    pub iss: ProfileUrl,
    pub cnf: Holder,
    /// As in the offer, or absent in both.
    pub buyer_ref: Option<String>,
    /// Unix seconds.
    pub exp: i64,
    pub nbf: Option<i64>,
    pub status: Option<Status>,
    /// The facts and bands that hold, such as `identity_verified`.
    #[serde(default)]
    pub facts: Vec<String>,
}

impl Claims for Credential {
    const TYP: &'static str = "rctp-credential+jwt";
}

/// The buyer agent's key, whole or by its thumbprint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    jkt: Option<Digest>,
    jwk: Option<Value>,
}

impl Holder {
    pub fn is(&self, key: Digest) -> bool {
        self.jwk.as_ref().map_or(self.jkt, key::thumbprint) == Some(key)
    }
}

/// One attester's facts about an item: a page of its passport.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PassportPage {
    pub iss: ProfileUrl,
    /// The gateway's public URL.
    pub aud: String,
    pub item_id: String,
    /// Unix seconds. A later page from the same attester replaces an earlier one.
    pub iat: i64,
    pub exp: Option<i64>,
    pub status: Option<Status>,
    pub vct: Option<String>,
    /// Typed by the listing's term set.
    pub facts: Values,
}

impl Claims for PassportPage {
    const TYP: &'static str = "rctp-passport+jwt";
}
