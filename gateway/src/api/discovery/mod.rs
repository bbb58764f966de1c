//! How agents find their way: the UCP profile, OAuth's metadata, the agent card, and schemas.

mod merge;
mod upstream;

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::get,
};
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL};
use rctp_wire::{
    API_BASE,
    action::VERBS,
    decision::{Reason, Refusal},
    discovery::{PROFILE_PATH, ensure_object},
};
use serde_json::{Value, json};

pub(crate) use self::upstream::UpstreamProfiles;
use self::upstream::build_missing_profile_error;
use super::openapi;
use crate::{Gateway, door::Refused, gateway::Routes};

pub(crate) const RESOURCE: &str = "/.well-known/oauth-protected-resource/rctp/v1";
const ISSUER: &str = "/.well-known/oauth-authorization-server/rctp";
const ROOT_RESOURCE: &str = "/.well-known/oauth-protected-resource";
const ROOT_ISSUER: &str = "/.well-known/oauth-authorization-server";
const OPENID_CONFIGURATION: &str = "/.well-known/openid-configuration";
const CARD: &str = "/rctp/a2a/.well-known/agent-card.json";
const ROOT_CARD: &str = "/.well-known/agent-card.json";
pub(crate) const DISCOVERY_PATHS: [&str; 11] = [
    PROFILE_PATH,
    "/.well-known/ucp/2026-01-11",
    "/.well-known/ucp/2026-01-23",
    "/.well-known/ucp/2026-04-08",
    "/.well-known/ucp/2026-08-25",
    RESOURCE,
    ISSUER,
    ROOT_RESOURCE,
    ROOT_ISSUER,
    CARD,
    ROOT_CARD,
];

type Shared = State<Arc<Gateway>>;

pub(super) fn routes() -> Routes {
    Router::new()
        .route(
            PROFILE_PATH,
            get(async |gateway: Shared| gateway.build_profile().await.map(public).map_err(Refused)),
        )
        .route("/.well-known/ucp/{version}", get(serve_versioned_profile))
        .route("/rctp/v1/profiles/{version}", get(serve_versioned_profile))
        .route(RESOURCE, get(async |gateway: Shared| public(gateway.resource_metadata(gateway.resource()))))
        .route(ISSUER, get(async |gateway: Shared| public(gateway.issuer_metadata())))
        .route(
            ROOT_RESOURCE,
            get(async |gateway: Shared| {
                gateway
                    .serve_root_metadata(ROOT_RESOURCE, gateway.resource_metadata(gateway.origin.clone()))
                    .await
            }),
        )
        .route(
            ROOT_ISSUER,
            get(async |gateway: Shared| {
                gateway.serve_root_metadata(ROOT_ISSUER, gateway.issuer_metadata()).await
            }),
        )
        .route(CARD, get(async |gateway: Shared| public(gateway.build_agent_card().await)))
        .route(
            ROOT_CARD,
            get(async |gateway: Shared| {
                gateway.upstreams_or(ROOT_CARD, gateway.build_agent_card().await).await
            }),
        )
        .route("/rctp/v1/openapi.json", get(async |gateway: Shared| public(openapi::description(&gateway))))
        .route("/rctp/schemas/{*name}", get(schema))
}

pub(super) fn public(document: impl serde::Serialize) -> Response {
    ([(CACHE_CONTROL, "public, max-age=60"), (ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(document))
        .into_response()
}

async fn serve_versioned_profile(gateway: Shared, Path(version): Path<String>) -> Result<Response, Refused> {
    Ok(public(gateway.build_versioned_profile(&version).await?))
}

async fn schema(gateway: Shared, Path(name): Path<String>) -> Result<Response, Refused> {
    let (name, rules) = (name.strip_suffix(".json").unwrap_or_default(), &gateway.engine.rules);
    let schema = match name.strip_prefix("term-sets/") {
        Some(name) => rules.term_sets.get(name).map(|set| set.schema(&rules.market)),
        None => openapi::capability_schema(name, &rules.namespace),
    };
    Ok(public(
        schema
            .ok_or_else(|| Reason::NotFound.because("There is no such schema. The profile links to each."))?,
    ))
}

impl Gateway {
    async fn upstreams_or(&self, path: &'static str, ours: Value) -> Result<Response, Refused> {
        Ok(public(self.upstream_document(path).await?.map_or(ours, Arc::unwrap_or_clone)))
    }

    /// UCP's platforms find a shop's own OAuth server through the 404s at these paths, so `own_metadata`
    /// replaces a missing document only if the upstream has no OAuth server.
    async fn serve_root_metadata(
        &self,
        path: &'static str,
        own_metadata: Value,
    ) -> Result<Response, Refused> {
        if let Some(document) = self.upstream_document(path).await? {
            return Ok(public(&*document));
        }
        for issuer_path in [ROOT_ISSUER, OPENID_CONFIGURATION] {
            if self.upstream_document(issuer_path).await?.is_some() {
                return Err(Refused(Reason::NotFound.because(format!(
                    "The shop publishes {issuer_path}, and not {path}. RCTP's metadata is at {RESOURCE}."
                ))));
            }
        }
        Ok(public(own_metadata))
    }

    fn resource_metadata(&self, resource: String) -> Value {
        json!({
            "resource": resource,
            "authorization_servers": [self.issuer()],
            "scopes_supported": VERBS.iter().map(|verb| self.scope(verb)).collect::<Vec<_>>(),
            "bearer_methods_supported": ["header"],
        })
    }

    fn issuer_metadata(&self) -> Value {
        let (issuer, algorithms) = (self.issuer(), ["ES256", "ES384", "EdDSA", "Ed25519"]);
        json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/oauth/authorize"),
            "token_endpoint": format!("{issuer}/oauth/token"),
            "revocation_endpoint": format!("{issuer}/oauth/revoke"),
            "jwks_uri": format!("{}/keys", self.resource()),
            "scopes_supported": VERBS.iter().map(|verb| self.scope(verb)).collect::<Vec<_>>(),
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["private_key_jwt"],
            "token_endpoint_auth_signing_alg_values_supported": algorithms,
            "revocation_endpoint_auth_methods_supported": ["private_key_jwt"],
            "revocation_endpoint_auth_signing_alg_values_supported": algorithms,
            "authorization_response_iss_parameter_supported": true,
        })
    }

    async fn build_profile(&self) -> Result<Value, Refusal> {
        let upstream = self.fetch_upstream_profile().await?.ok_or_else(build_missing_profile_error)?;
        Ok(self.merge_profile(Arc::unwrap_or_clone(upstream)).into_json())
    }

    async fn build_versioned_profile(&self, version: &str) -> Result<Value, Refusal> {
        let current = self.fetch_upstream_profile().await?.ok_or_else(build_missing_profile_error)?;
        if !current.list_supported_versions().any(|(listed, _)| listed == version) {
            return Err(Reason::NotFound
                .because(format!("This version is not in supported_versions at {PROFILE_PATH}.")));
        }
        let upstream =
            self.fetch_upstream_profile_for(version).await?.ok_or_else(build_missing_profile_error)?;
        let mut profile = self.merge_profile(Arc::unwrap_or_clone(upstream));
        // UCP forbids this member in a version-specific profile.
        ensure_object(profile.ucp_mut()).remove("supported_versions");
        Ok(profile.into_json())
    }
}

/// Where the gateway serves the profile for a `version` in `supported_versions`: at UCP's
/// conventional path if [`DISCOVERY_PATHS`] has it, and otherwise under the gateway's own prefix.
fn build_versioned_profile_path(version: &str) -> String {
    let conventional = format!("{PROFILE_PATH}/{version}");
    if DISCOVERY_PATHS.contains(&conventional.as_str()) {
        conventional
    } else {
        format!("{API_BASE}/profiles/{version}")
    }
}
