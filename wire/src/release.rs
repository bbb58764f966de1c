//! UCP's releases, and the differences between them that RCTP depends on.

use serde_json::{Value, json};
use strum::VariantArray;

/// A published release of UCP. Releases are ordered by date, and `Display` writes that date.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    VariantArray,
)]
pub enum UcpRelease {
    #[strum(serialize = "2026-01-11")]
    V2026_01_11,
    #[strum(serialize = "2026-01-23")]
    V2026_01_23,
    #[strum(serialize = "2026-04-08")]
    V2026_04_08,
    #[strum(serialize = "2026-08-25")]
    V2026_08_25,
}

impl UcpRelease {
    /// Every known release, oldest first.
    pub const ALL: &[Self] = Self::VARIANTS;
    /// The release that [`crate::UCP_VERSION`] names.
    pub const LATEST: Self = Self::V2026_08_25;

    /// The release whose rules apply to `version`: the latest one that is not after it, or else the first.
    pub fn resolve_version(version: &str) -> Self {
        Self::ALL.iter().copied().rfind(|release| release.as_str() <= version).unwrap_or(Self::V2026_01_11)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The name of the AP2 extension in this release.
    pub const fn ap2_capability_name(self) -> &'static str {
        match self {
            Self::V2026_01_11 | Self::V2026_01_23 | Self::V2026_04_08 => "dev.ucp.shopping.ap2_mandate",
            Self::V2026_08_25 => "dev.ucp.common.payment.ap2_mandate",
        }
    }

    /// Whether `name` is the name of the AP2 extension in any release.
    pub fn is_ap2_capability_name(name: &str) -> bool {
        Self::ALL.iter().any(|release| release.ap2_capability_name() == name)
    }

    /// The top-level member of a profile that lists its public keys.
    pub fn keys_member(self) -> &'static str {
        if self >= Self::V2026_08_25 { "keys" } else { "signing_keys" }
    }

    /// Whether every REST request needs a `Request-Signature` header. Later releases use RFC 9421.
    pub fn requires_request_signature(self) -> bool {
        self < Self::V2026_04_08
    }

    /// Whether `name` matches this release's pattern for reverse-domain names. Before 2026-08-25 a
    /// label cannot contain a hyphen or start with a digit.
    pub fn is_valid_name(self, name: &str) -> bool {
        let is_relaxed = self >= Self::V2026_08_25;
        let is_valid_label = |(index, label): (usize, &str)| {
            let is_valid_character = |(offset, character)| match character {
                'a'..='z' => true,
                '0'..='9' => offset > 0 || (is_relaxed && index > 0),
                '_' => offset > 0 && index > 0,
                '-' => is_relaxed && offset > 0 && offset + 1 < label.len(),
                _ => false,
            };
            !label.is_empty() && label.char_indices().all(is_valid_character)
        };
        name.contains('.') && name.split('.').enumerate().all(is_valid_label)
    }

    /// A profile entry for one of UCP's own capabilities. Both paths are relative to this release's
    /// `specification` and `schemas` directories on ucp.dev.
    pub fn build_capability(self, spec_path: &str, schema_path: &str) -> Value {
        json!({
            "version": self.as_str(),
            "spec": format!("https://ucp.dev/{self}/specification/{spec_path}"),
            "schema": format!("https://ucp.dev/{self}/schemas/{schema_path}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_unknown_version_resolves_to_the_preceding_release() {
        let resolved =
            ["2025-12-01", "2026-01-23", "2026-04-07", "2027-01-01"].map(UcpRelease::resolve_version);
        assert_eq!(
            resolved.map(UcpRelease::as_str),
            ["2026-01-11", "2026-01-23", "2026-01-23", "2026-08-25"]
        );
        assert_eq!(UcpRelease::LATEST.as_str(), crate::UCP_VERSION);
    }

    #[test]
    fn hyphens_and_leading_digits_are_valid_only_from_2026_08_25() {
        for (name, expected) in [
            ("com.example.posted_prices", [true, true]),
            ("com.my-market.disputes", [false, true]),
            ("com.2dehands.disputes", [false, true]),
            ("xn--p1ai.market.disputes", [false, true]),
            ("com.market-.disputes", [false, false]),
            ("com._market.disputes", [false, false]),
            ("com..disputes", [false, false]),
            ("disputes", [false, false]),
        ] {
            let releases = [UcpRelease::V2026_04_08, UcpRelease::V2026_08_25];
            assert_eq!(releases.map(|release| release.is_valid_name(name)), expected, "{name}");
        }
    }

    proptest! {
        /// The strategies are the patterns in UCP's schemas.
        #[test]
        fn every_name_that_matches_the_schema_pattern_is_valid(
            early in r"[a-z][a-z0-9]*(\.[a-z][a-z0-9_]*)+",
            latest in r"[a-z]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9_-]*[a-z0-9_])?)+",
        ) {
            prop_assert!(UcpRelease::V2026_01_11.is_valid_name(&early));
            prop_assert!(UcpRelease::V2026_08_25.is_valid_name(&latest));
        }
    }
}
