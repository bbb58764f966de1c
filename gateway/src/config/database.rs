//! The `[database]` settings.

use schemars::JsonSchema;
use serde::Deserialize;

use super::number;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub url: String,
    #[serde(default = "number::<16>")]
    pub connections: u32,
    /// How many batches of writes, and of reads, may be in the database at once.
    #[serde(default = "number::<2>")]
    pub lanes: u32,
}
