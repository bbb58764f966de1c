//! The UCP profile that an agent publishes.

use rctp_wire::{
    RCTP_VERSION,
    action::{DEAL_CAPABILITY, LISTING_CAPABILITY, OPERATOR_CAPABILITY},
    discovery::ProfileDocument,
    key::PublicKey,
    mandate,
    profile::OperatorEntry,
    release::UcpRelease,
};
use serde_json::{Value, json};

/// A profile with these keys, for an agent that lists, negotiates and checks out. Without a
/// `webhook_url` it learns of changes from `GET /events`.
pub fn document(keys: &[&PublicKey], operator: &OperatorEntry, webhook_url: Option<&str>) -> Value {
    build_for_release(UcpRelease::LATEST, keys, operator, webhook_url)
}

/// The same as [`document`], in the form of `release`. A shop may reject the checkouts of a profile
/// that is not at its own release, which [`crate::Agent::discover_marketplace`] reports.
pub fn build_for_release(
    release: UcpRelease,
    keys: &[&PublicKey],
    operator: &OperatorEntry,
    webhook_url: Option<&str>,
) -> Value {
    let mut profile = ProfileDocument::new(release);
    let spec_path = if release >= UcpRelease::V2026_08_25 { "shopping/checkout" } else { "checkout" };
    let checkout = release.build_capability(spec_path, "shopping/checkout.json");
    profile.set_capability("dev.ucp.shopping.checkout", vec![checkout]);
    let deal_config = webhook_url.map_or_else(|| json!({}), |url| json!({"webhook_url": url}));
    for (name, schema_name, config) in [
        (LISTING_CAPABILITY, "listing", json!({})),
        (DEAL_CAPABILITY, "deal", deal_config),
        (OPERATOR_CAPABILITY, "operator", json!(operator)),
    ] {
        let schema = format!("https://rctp.dev/schemas/{schema_name}.json");
        let entry =
            json!({"version": RCTP_VERSION, "spec": "https://rctp.dev/", "schema": schema, "config": config});
        profile.set_capability(name, vec![entry]);
    }
    profile.set_keys(&keys.iter().map(|key| key.published()).collect::<Vec<_>>());
    profile.into_json()
}

/// The same profile, declaring AP2. Each of its checkouts then needs a [mandate](crate::mandate),
/// at a marketplace that declares AP2 too. A `document` that is not a profile is returned unchanged.
pub fn with_ap2(document: Value) -> Value {
    let Ok(mut profile) = ProfileDocument::parse(document.clone()) else { return document };
    let release = profile.release();
    profile.set_capability(release.ap2_capability_name(), vec![mandate::build_capability(release)]);
    profile.into_json()
}
