//! The `[admin]` settings.

use std::{collections::BTreeMap, fmt, net::SocketAddr};

use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};
use url::Url;

use super::{Config, Tls};
use crate::admin::Scope;

/// The scopes of a token that is given as a secret alone.
const DEFAULT_SCOPES: &[Scope] =
    &[Scope::Read, Scope::Sales, Scope::Relay, Scope::Disputes, Scope::Accounts, Scope::Config];

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    pub listen: SocketAddr,
    pub tls: Option<Tls>,
    /// A token with every scope except `sign_in`.
    pub token: Option<String>,
    /// Tokens by the name that the audit gives their calls.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(super) tokens: BTreeMap<String, Token>,
    /// Where the marketplace is told of asks, listings, deals and passkeys.
    pub webhook_url: Option<Url>,
}

/// `Config::check` reports a missing member.
#[derive(Clone, Default, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub(super) struct Token {
    pub(super) secret: String,
    pub(super) scopes: Vec<Scope>,
}

/// Accepts a string or a table. An untagged enum would lose the path and cause of an error in the table.
impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TokenVisitor;

        impl<'de> Visitor<'de> for TokenVisitor {
            type Value = Token;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a string, or a table with secret and scopes")
            }

            fn visit_str<E: de::Error>(self, secret: &str) -> Result<Token, E> {
                Ok(Token { secret: secret.to_owned(), scopes: DEFAULT_SCOPES.to_vec() })
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Token, A::Error> {
                Token::deserialize(MapAccessDeserializer::new(table))
            }
        }

        deserializer.deserialize_any(TokenVisitor)
    }
}

impl Admin {
    /// The name, secret and scopes of each token.
    pub(crate) fn list_tokens(&self) -> impl Iterator<Item = (&str, &str, &[Scope])> {
        let named = self.tokens.iter().map(|(name, token)| (&**name, &*token.secret, &*token.scopes));
        named.chain(self.token.as_deref().map(|secret| ("admin", secret, DEFAULT_SCOPES)))
    }

    /// The name and secret of the first token that has the scope `sign_in`.
    pub(crate) fn find_sign_in_token(&self) -> Option<(&str, &str)> {
        let mut tokens = self.list_tokens();
        tokens.find_map(|(name, secret, scopes)| scopes.contains(&Scope::SignIn).then_some((name, secret)))
    }
}

impl Config {
    /// Describes how sellers sign in, or returns why they cannot.
    pub(crate) fn check_sign_in(&self) -> anyhow::Result<String> {
        match (&self.sellers.oidc, self.admin.find_sign_in_token()) {
            (Some(_), _) => Ok("through sellers.oidc".into()),
            (None, Some((name, _))) => Ok(format!("through sellers.sign_in_url, with admin.tokens.{name}")),
            (None, None) => anyhow::bail!(
                "sellers.sign_in_url is set, but no admin token has the scope sign_in, so no seller can sign in. \
                 Add admin.tokens.sign_in = {{ secret = {{ file = \"secrets/sign-in-token\" }}, scopes = [\"sign_in\"] }}, \
                 and give that secret to your sign-in page"
            ),
        }
    }
}
