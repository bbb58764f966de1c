//! `manifest.json`: what a fixture's clients hold, and what the release responded.

use std::collections::BTreeMap;

use rctp_wire::time::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The public URL's port, which is part of stored profile URLs, signed entries and tokens.
    pub(super) port: u16,
    /// The gateway's clock when the database was dumped.
    pub(super) dumped_at: Option<Timestamp>,
    /// The tokens of each seller's agent, by the seller's name.
    pub(super) tokens: BTreeMap<String, Tokens>,
    /// By scenario name, as are `asks`.
    pub(super) deals: BTreeMap<String, Resource>,
    pub(super) asks: BTreeMap<String, Resource>,
    pub(super) listings: Vec<Resource>,
    /// An offer that its seller's agent has yet to accept.
    pub(super) open_offer: Resource,
    /// A question that its seller's agent has yet to answer. Its `id` is its path.
    pub(super) open_question: Resource,
    /// A committed bid, and the request body that reveals it.
    pub(super) committed_bid: (Resource, Value),
    /// The paths of the open requests for bids.
    pub(super) requests: Vec<String>,
    pub(super) reads: Vec<Exchange>,
    pub(super) writes: Vec<Exchange>,
    /// What `rctp arbitrate` printed for each deal's record, by scenario name.
    pub(super) rulings: BTreeMap<String, Value>,
    /// The standard output of each of `OFFLINE_COMMANDS`.
    pub(super) command_outputs: BTreeMap<String, String>,
    /// What `finish_all` returned when the release itself ran it after the dump.
    pub(super) final_states: Value,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub(super) access_token: String,
    pub(super) refresh_token: String,
}

/// A deal, ask, listing, offer or bid.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Resource {
    pub(super) id: String,
    pub(super) seller: String,
    /// The agent that reads it: a seller's name, or the name of one of the sandbox's agents.
    pub(super) reader: String,
}

/// A request, and the release's response to it. A write has an idempotency key and a body.
#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    pub(super) agent: String,
    pub(super) path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) write: Option<(String, Value)>,
    pub(super) response: Value,
}

impl Resource {
    pub(super) fn new(id: &Value, seller: &str, reader: &str) -> Self {
        Self { id: crate::harness::text(id).into(), seller: seller.into(), reader: reader.into() }
    }
}
