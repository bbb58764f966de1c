//! The authorization server: the code flow with PKCE, for clients that are UCP profiles.

mod authorize;
mod client;
mod token;

use std::collections::BTreeMap;

use axum::{
    Router,
    response::{IntoResponse, Response},
    routing::post,
};
use http::StatusCode;
use rctp_wire::decision::Refusal;
use serde_json::json;

pub(crate) use self::authorize::{Authorization, Callback, Unauthorized};
use crate::{door::json_answer, gateway::Routes};

pub(crate) fn routes() -> Routes {
    Router::new()
        .route("/rctp/oauth/token", post(token::issue))
        .route("/rctp/oauth/revoke", post(token::revoke))
}

/// One of RFC 6749's errors.
pub(crate) struct Error {
    status: StatusCode,
    code: &'static str,
    description: String,
}

impl Error {
    fn new(code: &'static str, description: impl Into<String>) -> Self {
        let status =
            if code == "invalid_client" { StatusCode::UNAUTHORIZED } else { StatusCode::BAD_REQUEST };
        Self { status, code, description: description.into() }
    }
}

/// An outage must not look like a bad credential, or the client would throw its grant away.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        if refusal.reason.is_temporary() {
            return Self {
                status: refusal.reason.status(),
                ..Self::new("temporarily_unavailable", refusal.content)
            };
        }
        Self::new("invalid_client", refusal.content)
    }
}

impl From<crate::store::Error> for Error {
    fn from(error: crate::store::Error) -> Self {
        Refusal::from(error).into()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        json_answer(
            self.status,
            json!({"error": self.code, "error_description": self.description}).to_string(),
        )
    }
}

/// A request's parameters. As RFC 6749 says, an empty one is absent and none may be repeated.
struct Parameters(BTreeMap<String, String>);

impl Parameters {
    fn parse(form: &[u8]) -> Result<Self, Error> {
        let mut parameters = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(form).filter(|(_, value)| !value.is_empty()) {
            if parameters.insert(name.into_owned(), value.into_owned()).is_some() {
                return Err(Error::new("invalid_request", "A parameter is repeated."));
            }
        }
        Ok(Self(parameters))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn need(&self, name: &str) -> Result<&str, Error> {
        self.get(name)
            .ok_or_else(|| Error::new("invalid_request", format!("The form parameter {name} is missing.")))
    }
}
