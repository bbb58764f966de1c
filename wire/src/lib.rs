//! What crosses the network in RCTP: its objects, UCP's request signatures, JWS, and the deal
//! record with its verifier. Nothing here does I/O or reads a clock.

pub mod action;
pub mod bidding;
pub mod checkout;
pub mod decision;
pub mod digest;
pub mod discovery;
pub mod event;
pub mod httpsig;
pub mod id;
pub mod json;
pub mod jws;
pub mod key;
pub mod log;
pub mod mandate;
pub mod namespace;
pub mod noun;
pub mod posted;
pub mod price;
pub mod profile;
pub mod record;
pub mod release;
pub mod reputation;
pub mod request;
pub mod request_signature;
pub mod route;
pub mod rpc;
pub mod ruling;
pub mod sd_jwt;
pub mod settlement;
pub mod statement;
pub mod status_list;
mod text;
pub mod time;

/// The UCP release that RCTP is pinned to.
pub const UCP_VERSION: &str = "2026-08-25";
/// RCTP's own name for its version, which does not fit UCP's date pattern.
pub const RCTP_DRAFT_VERSION: &str = "2026-11-draft5";
/// The same version as a date, for UCP clients that check the pattern.
pub const RCTP_VERSION: &str = "2026-11-01";
/// Where the agent API lives, under the public URL.
pub const API_BASE: &str = "/rctp/v1";

/// Names of the header fields that UCP and RCTP define.
pub mod header {
    use http::HeaderName;

    pub const CONTENT_DIGEST: HeaderName = HeaderName::from_static("content-digest");
    pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
    pub const REQUEST_ID: HeaderName = HeaderName::from_static("request-id");
    pub const REQUEST_SIGNATURE: HeaderName = HeaderName::from_static("request-signature");
    pub const SIGNATURE: HeaderName = HeaderName::from_static("signature");
    pub const SIGNATURE_AGENT: HeaderName = HeaderName::from_static("signature-agent");
    pub const SIGNATURE_INPUT: HeaderName = HeaderName::from_static("signature-input");
    pub const UCP_AGENT: HeaderName = HeaderName::from_static("ucp-agent");

    pub const RCTP_AGENT: HeaderName = HeaderName::from_static("rctp-agent");
    pub const RCTP_CHECKOUT: HeaderName = HeaderName::from_static("rctp-checkout");
    pub const RCTP_DEAL: HeaderName = HeaderName::from_static("rctp-deal");
    pub const RCTP_DECISION: HeaderName = HeaderName::from_static("rctp-decision");
    pub const RCTP_GATEWAY: HeaderName = HeaderName::from_static("rctp-gateway");
    pub const RCTP_RECEIPT: HeaderName = HeaderName::from_static("rctp-receipt");
}
