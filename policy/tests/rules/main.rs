//! The rules, tested with no database and no network.
#![expect(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, reason = "a test fails by panicking")]

mod bank;
mod bidding;
mod checkout_choices;
mod guard;
mod guard_equivalence;
mod history;
mod in_person;
mod limits;
mod model;
mod money;
mod pipeline;
mod posted;
mod row_formats;
mod settlement;
mod simulation;
mod term_sets;
mod world;
