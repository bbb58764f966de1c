//! The paths that the upstream advertises in its UCP profile, agent card and OAuth metadata. Each
//! replica derives them from those documents, so replicas agree without shared state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use rctp_wire::decision::Refusal;
use serde_json::Value;
use tokio::time::timeout;
use url::Url;

use super::origin_rewriter::OriginRewriter;
use crate::Gateway;

const ROOT_DOCUMENTS: [&str; 5] = [
    "/.well-known/agent-card.json",
    "/.well-known/agent.json",
    "/.well-known/oauth-authorization-server",
    "/.well-known/oauth-protected-resource",
    "/.well-known/openid-configuration",
];
/// Members of OAuth metadata and of an agent card's security schemes. These endpoints authenticate
/// their clients themselves.
const OAUTH_ENDPOINT_MEMBERS: [&str; 14] = [
    "authorization_endpoint",
    "backchannel_authentication_endpoint",
    "device_authorization_endpoint",
    "end_session_endpoint",
    "introspection_endpoint",
    "pushed_authorization_request_endpoint",
    "registration_endpoint",
    "revocation_endpoint",
    "token_endpoint",
    "userinfo_endpoint",
    "authorizationUrl",
    "deviceAuthorizationUrl",
    "refreshUrl",
    "tokenUrl",
];
const MAX_DOCUMENTS: usize = 32;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct AdvertisedPaths {
    /// Metadata documents, which are followed for more paths.
    pub(super) documents: BTreeSet<String>,
    /// Key sets and other static resources that the documents link to.
    pub(super) resources: BTreeSet<Url>,
    pub(super) oauth_endpoints: BTreeSet<Url>,
    /// The base paths of the REST, MCP and A2A APIs.
    pub(super) api_endpoints: BTreeSet<String>,
    /// Set if there is no valid copy of the profile, so that `api_endpoints` is incomplete.
    pub(super) profile_error: Option<Refusal>,
    /// The last successful result for each document. `None` means that the upstream has none.
    contents: BTreeMap<String, Option<Arc<Value>>>,
    expires_at: Option<Instant>,
}

impl AdvertisedPaths {
    /// Records the URLs in `value`. `pointer` holds the member names that lead to it.
    fn collect_urls<'a>(&mut self, value: &'a Value, pointer: &mut Vec<&'a str>, origins: &OriginRewriter) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.collect_urls(item, pointer, origins)),
            Value::Object(members) => {
                // Later UCP releases name the transport in a sibling member, and not in the parent.
                let transport = members.get("transport").and_then(Value::as_str);
                for (name, member) in members {
                    let depth = pointer.len();
                    pointer.extend(transport.filter(|_| name == "endpoint"));
                    pointer.push(name);
                    self.collect_urls(member, pointer, origins);
                    pointer.truncate(depth);
                }
            }
            Value::String(text) => {
                Url::parse(text).iter().for_each(|url| self.insert_url(url, pointer, origins))
            }
            _ => {}
        }
    }

    fn insert_url(&mut self, url: &Url, pointer: &[&str], origins: &OriginRewriter) {
        let path = url.path().to_owned();
        match pointer {
            // The merged profile moves these to the gateway, whichever host they name.
            ["ucp", "services", _, transport, "endpoint"] => {
                self.documents.extend((*transport == "a2a").then(|| path.clone()));
                self.api_endpoints.insert(path);
            }
            ["url"] | ["supportedInterfaces" | "additionalInterfaces", "url"] => {
                _ = self.api_endpoints.insert(path)
            }
            _ if !origins.is_local(url) => {}
            [.., "openIdConnectUrl" | "oauth2MetadataUrl"] => {
                self.documents.insert(path);
            }
            ["issuer" | "authorization_servers"] | ["ucp", "capabilities", .., "auth_url"] => {
                let issuer = path.trim_end_matches('/');
                self.documents.insert(format!("/.well-known/oauth-authorization-server{issuer}"));
                self.documents.insert(format!("{issuer}/.well-known/openid-configuration"));
            }
            ["jwks_uri" | "check_session_iframe" | "iconUrl"] => _ = self.resources.insert(url.clone()),
            [.., name] if OAUTH_ENDPOINT_MEMBERS.contains(name) => {
                _ = self.oauth_endpoints.insert(url.clone())
            }
            _ => {}
        }
    }
}

impl Gateway {
    /// The first call fetches the documents. Later calls never wait.
    pub(super) async fn get_advertised_paths(&self) -> Arc<AdvertisedPaths> {
        let load = async || {
            ArcSwap::from_pointee(Box::pin(self.load_advertised_paths(&AdvertisedPaths::default())).await)
        };
        self.upstream.advertised_paths.get_or_init(load).await.load_full()
    }

    /// Fetches the documents again, if they have been used and have expired.
    pub(crate) async fn refresh_advertised_paths(&self) {
        let Some(current) = self.upstream.advertised_paths.get() else { return };
        let previous = current.load_full();
        if previous.expires_at <= Some(Instant::now()) {
            current.store(Arc::new(self.load_advertised_paths(&previous).await));
        }
    }

    /// A document that cannot be fetched keeps its content from `previous`.
    async fn load_advertised_paths(&self, previous: &AdvertisedPaths) -> AdvertisedPaths {
        let origins = &self.upstream.origins;
        let mut paths =
            AdvertisedPaths { documents: ROOT_DOCUMENTS.map(String::from).into(), ..Default::default() };
        match self.list_upstream_profiles().await {
            Ok(profiles) => profiles.into_iter().for_each(|profile| {
                paths.collect_urls(&Arc::unwrap_or_clone(profile).into_json(), &mut Vec::new(), origins)
            }),
            Err(error) => paths.profile_error = Some(error),
        }
        let mut has_failed = paths.profile_error.is_some();
        let mut visited = BTreeSet::new();
        loop {
            let pending: Vec<_> =
                paths.documents.difference(&visited).take(MAX_DOCUMENTS - visited.len()).cloned().collect();
            if pending.is_empty() {
                let interval = if has_failed { RETRY_INTERVAL } else { REFRESH_INTERVAL };
                return AdvertisedPaths { expires_at: Some(Instant::now() + interval), ..paths };
            }
            let results =
                join_all(pending.iter().map(|path| timeout(FETCH_TIMEOUT, self.fetch_json_document(path))))
                    .await;
            for (path, result) in pending.into_iter().zip(results) {
                visited.insert(path.clone());
                let Some(content) =
                    result.ok().and_then(Result::ok).or_else(|| previous.contents.get(&path).cloned())
                else {
                    has_failed = true;
                    continue;
                };
                content.iter().for_each(|content| paths.collect_urls(content, &mut Vec::new(), origins));
                paths.contents.insert(path, content);
            }
        }
    }
}
