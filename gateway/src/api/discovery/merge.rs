//! The profile that the gateway publishes: the upstream's, with its endpoints moved to the public
//! origin and RCTP added in the form that the upstream's UCP release defines.

use rctp_wire::{
    RCTP_DRAFT_VERSION, RCTP_VERSION,
    action::{DEAL_CAPABILITY, LISTING_CAPABILITY, VERBS},
    discovery::{Layout, ProfileDocument, RCTP_SERVICE, ensure_member, ensure_object},
    mandate,
    release::UcpRelease,
    rpc::MCP_PATH,
};
use serde_json::{Map, Value, json};
use url::Url;

use super::{CARD, build_versioned_profile_path};
use crate::Gateway;

const IDENTITY_LINKING: &str = "dev.ucp.common.identity_linking";
/// The version of the capabilities under the marketplace's own reverse domain.
const ADDITIONS_VERSION: &str = "2027-01-01";
/// UCP makes a platform drop a `dev.rctp` entry whose `spec` or `schema` is on any other host.
const RCTP_SITE: &str = "https://rctp.dev/";

impl Gateway {
    pub(super) fn merge_profile(&self, mut profile: ProfileDocument) -> ProfileDocument {
        move_endpoints(ensure_member(profile.ucp_mut(), "services"), &self.origin);
        let links: Map<_, _> = profile
            .list_supported_versions()
            .map(|(version, _)| {
                (version.into(), format!("{}{}", self.origin, build_versioned_profile_path(version)).into())
            })
            .collect();
        if !links.is_empty() {
            *ensure_member(profile.ucp_mut(), "supported_versions") = links.into();
        }
        if profile.layout() == Layout::Registry {
            ensure_object(ensure_member(profile.ucp_mut(), "payment_handlers"));
        }
        let service = self.build_rctp_service(profile.layout());
        *ensure_member(ensure_member(profile.ucp_mut(), "services"), RCTP_SERVICE) = service;
        self.add_rctp_capabilities(&mut profile);
        // A `dev.ucp` entry must have the profile's own version, so none is added for an unknown one.
        if let Ok(release) = profile.version().parse::<UcpRelease>() {
            let name = release.ap2_capability_name();
            if self.config.discovery.is_ap2_advertised() && !profile.has_capability(name) {
                profile.set_capability(name, vec![mandate::build_capability(release)]);
            }
            self.add_identity_linking(&mut profile, release);
        }
        let mut keys: Vec<_> = self.keys.ring().current.iter().map(|(_, key)| key.published()).collect();
        keys.extend(profile.list_keys());
        profile.set_keys(&keys);
        profile
    }

    fn build_rctp_service(&self, layout: Layout) -> Value {
        let rest_url = self.resource();
        let mcp_url = format!("{}{MCP_PATH}", self.origin);
        let card_url = format!("{}{CARD}", self.origin);
        let openapi_url = format!("{rest_url}/openapi.json");
        match layout {
            // This release requires each `schema`, and binds only capabilities' URLs to a namespace.
            // The OpenAPI document describes the MCP tools too, by their `operationId`.
            Layout::List => json!({
                "version": self.get_published_rctp_version(),
                "spec": RCTP_SITE,
                "rest": {"schema": openapi_url, "endpoint": rest_url},
                "mcp": {"schema": openapi_url, "endpoint": mcp_url},
                "a2a": {"endpoint": card_url},
            }),
            Layout::Registry => [
                ("rest", rest_url, json!({"schema_url": openapi_url})),
                ("mcp", mcp_url, json!({})),
                ("a2a", card_url, json!({})),
            ]
            .into_iter()
            .flat_map(|(transport, endpoint, config)| {
                self.build_rctp_entries(&json!({"transport": transport, "endpoint": endpoint}), &config)
            })
            .collect(),
        }
    }

    fn add_rctp_capabilities(&self, profile: &mut ProfileDocument) {
        let rules = &self.engine.rules;
        let base_url = self.config.discovery.schema_base_url.as_ref();
        let base_url = base_url.map_or_else(|| format!("{}/rctp/schemas", self.origin), Url::to_string);
        let build_schema_url = |name: &str| format!("{}/{name}.json", base_url.trim_end_matches('/'));
        let term_set_schemas: Map<_, _> = rules
            .term_sets
            .keys()
            .map(|name| (name.clone(), build_schema_url(&format!("term-sets/{name}")).into()))
            .collect();
        let listing_config = json!({"term_sets": rules.term_sets.keys().collect::<Vec<_>>(), "term_set_schemas": term_set_schemas});
        let mut deal_config = json!({
            "offer_expiry": rules.offer_expiry,
            "offer_budget": rules.offer_budget,
            "floor_guard": rules.floor_guard,
        });
        for (name, entry) in self.build_additions() {
            // One invalid name, as from a hyphen in the public host, would invalidate the whole profile.
            if profile.release().is_valid_name(&name) {
                profile.set_capability(&name, vec![entry]);
            } else {
                *ensure_member(ensure_member(&mut deal_config, "additions"), &name) = json!([entry]);
            }
        }
        for (name, schema_name, mut config) in
            [(LISTING_CAPABILITY, "listing", listing_config), (DEAL_CAPABILITY, "deal", deal_config)]
        {
            *ensure_member(&mut config, "schema_url") = build_schema_url(schema_name).into();
            let entry = json!({"schema": format!("{RCTP_SITE}schemas/{schema_name}.json")});
            profile.set_capability(name, self.build_rctp_entries(&entry, &config));
        }
    }

    /// The capabilities that this gateway adds to RCTP. They are named and hosted under the public host.
    fn build_additions(&self) -> [(String, Value); 7] {
        let (rules, api_url) = (&self.engine.rules, self.resource());
        [
            (
                "transparency_log",
                json!({"origin": self.config.log_origin(), "checkpoint_url": format!("{api_url}/log/checkpoint")}),
            ),
            ("digital_delivery", json!({})),
            ("posted_prices", json!({})),
            ("bidding", json!({})),
            ("credentials", json!({})),
            ("disputes", json!({"arbiters": rules.arbiters})),
            ("reputation", json!({"export_url": format!("{api_url}/outcomes")})),
        ]
        .map(|(name, config)| {
            let entry = json!({
                "version": ADDITIONS_VERSION,
                "spec": format!("{api_url}/openapi.json"),
                "schema": format!("{}/rctp/schemas/{name}.json", self.origin),
                "config": config,
            });
            (rules.namespace.capability(name), entry)
        })
    }

    fn add_identity_linking(&self, profile: &mut ProfileDocument, release: UcpRelease) {
        let spec_path = match release {
            // These have no `config.scopes`: the entry would promise a checkout scope that the gateway does not grant.
            UcpRelease::V2026_01_11 | UcpRelease::V2026_01_23 => return,
            UcpRelease::V2026_04_08 => "identity-linking",
            UcpRelease::V2026_08_25 => "common/identity-linking/",
        };
        let declared = profile.list_capabilities().filter(|(name, _)| *name == IDENTITY_LINKING);
        let mut entries: Vec<_> = declared.map(|(_, entry)| entry.clone()).collect();
        if entries.is_empty() {
            entries.push(release.build_capability(spec_path, "common/identity_linking.json"));
        }
        for entry in &mut entries {
            let scopes = ensure_member(ensure_member(entry, "config"), "scopes");
            for verb in &VERBS {
                let scope = self.scope(verb);
                if scope.split_once(':').is_some_and(|(capability, _)| release.is_valid_name(capability)) {
                    *ensure_member(scopes, &scope) = json!({
                        "description": {"plain": verb.words},
                        "default_tier": verb.default_tier,
                        "allowed_tiers": verb.allowed_tiers,
                    });
                }
            }
        }
        profile.set_capability(IDENTITY_LINKING, entries);
    }

    fn get_published_rctp_version(&self) -> &'static str {
        if self.config.discovery.draft_versions { RCTP_DRAFT_VERSION } else { RCTP_VERSION }
    }

    /// One copy of `entry`, with `config`, for each RCTP version that is served.
    fn build_rctp_entries(&self, entry: &Value, config: &Value) -> Vec<Value> {
        let current = (self.get_published_rctp_version(), RCTP_DRAFT_VERSION);
        let previous = self.previous_version().map(|version| (version, version));
        let build_entry = |(version, rctp_version): (&str, &str)| {
            let (mut entry, mut config) = (entry.clone(), config.clone());
            *ensure_member(&mut config, "rctp_version") = rctp_version.into();
            ensure_object(&mut entry).extend([
                ("version".into(), version.into()),
                ("spec".into(), RCTP_SITE.into()),
                ("config".into(), config),
            ]);
            entry
        };
        [current].into_iter().chain(previous).map(build_entry).collect()
    }
}

/// Replaces the origin of each `endpoint` under `value`. A `config` belongs to its entry and is skipped.
fn move_endpoints(value: &mut Value, origin: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_endpoints(item, origin)),
        Value::Object(members) => {
            for (name, value) in members.iter_mut().filter(|(name, _)| *name != "config") {
                let endpoint = value.as_str().filter(|_| name == "endpoint");
                match endpoint.and_then(|endpoint| replace_origin(endpoint, origin)) {
                    Some(moved) => *value = moved.into(),
                    None => move_endpoints(value, origin),
                }
            }
        }
        _ => {}
    }
}

/// `url` with `origin` in place of its scheme and authority. The rest is copied from the text,
/// because parsing normalizes it: for example, an empty path becomes `/`.
fn replace_origin(url: &str, origin: &str) -> Option<String> {
    let (_, after_scheme) = url.split_once("://").filter(|_| Url::parse(url).is_ok())?;
    let suffix = after_scheme.find(['/', '?', '#']).and_then(|index| after_scheme.get(index..));
    Some(format!("{origin}{}", suffix.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_unchanged_apart_from_its_origin() {
        for suffix in ["", "/", "/api/mcp", "/api/mcp/", "/a%2Db//c", "?shop=1", "/mcp/?next=https://a/"] {
            let moved = replace_origin(&format!("http://user@[::1]:3000{suffix}"), "https://market.example");
            assert_eq!(moved, Some(format!("https://market.example{suffix}")));
        }
    }
}
