//! The `[connections]` table.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Connections {
    /// The most open connections on the public listener.
    pub max: NonZeroU32,
    /// The most connections of one address that is not in `trusted_proxies`. 0 is no limit.
    pub per_address: u32,
    /// How long a client may take to receive each 256 KiB of a response.
    pub write_timeout_seconds: NonZeroU32,
}

impl Connections {
    const DEFAULT: Self = Self {
        max: NonZeroU32::new(16_384).unwrap(),
        per_address: 1024,
        write_timeout_seconds: NonZeroU32::new(30).unwrap(),
    };

    /// The admin listener's limits, which are not configurable.
    pub(crate) const ADMIN: Self = Self { max: NonZeroU32::new(2048).unwrap(), ..Self::DEFAULT };
}

impl Default for Connections {
    fn default() -> Self {
        Self::DEFAULT
    }
}
