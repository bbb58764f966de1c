//! The `rctp` binary. Its folders are the stations that a call passes: `door`, `identity`, then
//! `api` or `upstream`, and `engine` and `store` behind both. `docs/architecture.md` has the map.

mod admin;
mod api;
mod backoff;
mod bridge;
pub mod cli;
pub mod clock;
pub mod config;
mod consent_listener;
mod door;
mod engine;
mod evidence;
mod gateway;
mod identity;
pub mod keys;
mod oauth;
mod outbox;
mod pages;
mod rpc;
pub mod sandbox;
mod store;
mod supervisor;
mod telemetry;
mod upkeep;
mod upstream;

pub(crate) use gateway::Gateway;
