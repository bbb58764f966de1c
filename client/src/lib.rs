//! The agent's side of RCTP: a profile, signed calls, and the OAuth flow that gets a seller's grant.
//!
//! ```no_run
//! use rctp_client::{Agent, wire::key::SigningKey};
//! use serde_json::json;
//!
//! # async fn offer(key: SigningKey) -> Result<(), Box<dyn std::error::Error>> {
//! // The profile at this URL lists `key`. `rctp keygen` makes both.
//! let profile = "https://agent.example/.well-known/ucp".parse()?;
//! let buyer = Agent::new("https://market.example".parse()?, profile, key)?;
//!
//! let listings = buyer.get("/rctp/v1/listings").send().await?.ok()?.json()?;
//! let offer = json!({
//!     "listing_id": listings["listings"][0]["id"],
//!     "deal_terms": {
//!         "price": {"amount": 45000, "currency": "SGD"},
//!         "fulfillment_option_id": "shipping",
//!         "payment_term_id": "protected",
//!     },
//! });
//! let answer = buyer.post("/rctp/v1/offers", &offer).send().await?;
//! println!("{}", answer.decision); // auto, ask or forbid
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod agent;
mod discovery;
pub mod mandate;
pub mod oauth;
pub mod profile;
pub mod rpc;

pub use agent::{Agent, Answer, Call};
pub use discovery::Marketplace;
pub use rctp_wire as wire;
pub use rpc::Transport;

/// A call could not be made, or did not get the answer that was needed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No answer arrived. A write may still have happened: send it again with the same key.
    #[error("the call got no answer")]
    Http(#[from] reqwest::Error),
    /// The request could not be built or signed.
    #[error("{0}")]
    Request(String),
    /// The answer is not one that RCTP or OAuth allows.
    #[error("unexpected answer: {0}")]
    Answer(String),
    /// The call was refused: the decision or OAuth error, and the body.
    #[error("{0}: {1}")]
    Refused(String, String),
}

fn unbuilt(error: impl ToString) -> Error {
    Error::Request(error.to_string())
}

#[expect(clippy::disallowed_methods, reason = "signatures carry the real time")]
fn now() -> wire::time::Timestamp {
    std::time::SystemTime::now().into()
}
