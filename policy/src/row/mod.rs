//! What is stored. Rows under a listing change only under that listing's lock.
//!
//! Field and variant names are the stored format. To rename one, keep its serialized name with
//! `#[serde(rename)]`. To add, remove or reinterpret one, increment the row's [`crate::state::Row::FORMAT`].

mod approval;
mod bidding;
mod deal;
mod deal_format_1;
mod global;
mod listing;
mod negotiation;

pub use approval::Approval;
pub(crate) use approval::Unseen;
pub use bidding::{Bid, Quote, QuoteRequest, Seat};
pub use deal::{Buyer, Deal, SeenEvent};
pub use global::{Asks, Grant, Item, KeptAnswer, Memo, PendingAsk, Seller, Session, SpentMandate};
pub use listing::{Listing, Menu, Passport, PassportEntry, Question};
pub use negotiation::{Bidder, BidderId, Negotiation, Offer, Standing};

/// The key by which the store finds a profile's rows.
pub fn owner(profile: &rctp_wire::profile::ProfileUrl) -> u128 {
    rctp_wire::digest::Digest::of(profile.as_str()).short()
}
