//! Checking what a gateway has signed: an exported record, the public export, and a whole database.

mod export;
mod record;
mod survey;

pub(crate) use self::{export::audit, record::Exported};
