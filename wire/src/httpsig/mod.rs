//! RFC 9421 HTTP message signatures, as UCP uses them.

mod base;
mod sign;
mod verify;

pub use base::{BaseError, Message, field, signature_base};
pub use sign::{SignError, sign};
pub use verify::{MAX_SIGNATURES, SKEW, Signatures};

use crate::header;

/// The components that UCP requires a signature over this request to cover.
fn required_components(message: &Message<'_>) -> impl Iterator<Item = &'static str> {
    let sent = |name| message.headers.contains_key(name);
    [
        ("@method", true),
        ("@authority", true),
        ("@path", true),
        ("@query", !message.query().is_empty()),
        ("signature-agent", sent(header::SIGNATURE_AGENT)),
        ("ucp-agent", sent(header::UCP_AGENT)),
        ("idempotency-key", sent(header::IDEMPOTENCY_KEY)),
        ("content-digest", !message.body.is_empty()),
        ("content-type", !message.body.is_empty()),
    ]
    .into_iter()
    .filter_map(|(name, required)| required.then_some(name))
}
