//! What the gateway says about itself. None of it has a body, a query, a header or an address.

pub(crate) mod log;
pub(crate) mod metrics;
pub(crate) mod request_id;
mod sink;
pub(crate) mod trace;
