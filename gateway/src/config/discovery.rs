//! The `[discovery]` table.

use rctp_wire::time::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Discovery {
    /// Declare AP2 in the profile on the upstream's behalf, and sign and check checkouts for it.
    pub advertise_ap2: bool,
    /// Overrides `advertise_ap2` with `false`.
    pub without_ap2: bool,
    /// Publish RCTP's own version string, which strict UCP clients reject.
    pub draft_versions: bool,
    /// Where copies of RCTP's schemas and the term sets' schemas are, if not at the gateway.
    pub schema_base_url: Option<Url>,
    pub previous_version: Option<PreviousVersion>,
}

impl Discovery {
    /// Whether the gateway provides AP2 where the upstream does not.
    pub fn is_ap2_advertised(&self) -> bool {
        self.advertise_ap2 && !self.without_ap2
    }
}

/// A capability version that is served beside the current one for a while.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviousVersion {
    pub version: String,
    pub until: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ap2_is_advertised_only_when_enabled_and_not_overridden() {
        for (settings, expected) in [
            ("", false),
            ("without_ap2 = false", false),
            ("advertise_ap2 = true", true),
            ("advertise_ap2 = true\nwithout_ap2 = true", false),
        ] {
            assert_eq!(
                toml::from_str::<Discovery>(settings).unwrap().is_ap2_advertised(),
                expected,
                "{settings}"
            );
        }
    }
}
