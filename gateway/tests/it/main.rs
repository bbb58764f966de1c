//! The real binary, on a real Postgres. The conformance vectors cover the protocol's rules; these
//! cover what a vector cannot say: sockets, races, restarts, webhooks and leaks.
#![expect(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod admin;
mod check_checkout;
mod commands;
mod discovery;
mod faults;
mod harness;
mod limits;
mod marketplace;
mod neighbours;
mod oauth;
mod outside_signer;
mod passkeys;
mod privacy;
mod proof;
mod proxy;
mod races;
mod refusals;
mod restore;
mod retention;
mod serving;
mod settings;
mod settlement;
mod telemetry;
mod upgrade;
mod webhooks;

/// The most verbose, so that a leak into the log would show.
const LOG_LEVEL: &str = "trace";
