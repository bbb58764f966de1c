//! RCTP's rules, as a pure function: [`decide`] takes what is stored and a [`Call`], and gives a
//! reply and what to store. It does no I/O, reads no clock and draws no random number.
//!
//! Start at `pipeline.rs`, which has the six stages in order. Each verb's rule is under `verb/`,
//! and the deal state machine is `deal/`.

mod ask;
mod ask_queue;
mod bidding;
mod budget;
pub mod call;
mod daily_cap;
mod deadline;
pub mod deal;
mod erasure;
pub mod floor;
mod marketplace;
mod notice;
pub mod party;
mod pipeline;
pub mod reputation;
pub mod retention;
pub mod rollout;
pub mod row;
pub mod rules;
mod seller;
pub mod state;
pub mod terms;
mod tx;
mod verb;
mod view;

pub use call::{Call, Job, Outcome, Reply};
pub use notice::{Audience, Notice};
pub use pipeline::decide;
pub use tx::{Context, Missing, Ruled, Stop, Tx};
pub use verb::MINUTES_TO_TAKE;
pub use view::Viewer;
