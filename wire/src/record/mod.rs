//! The deal record: a chain of entries, each signed by the gateway and naming the hash of the last.

mod bids;
mod timeline;
mod verify;

pub use bids::recount_bids;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};
pub use verify::{BadEntry, Fault, Verified, VerifiedEntry, check_receipt, verify};

use crate::{
    action::Action,
    bidding::{AwardReason, RequestStatus, RequestTerms, Salt},
    decision::Reason,
    digest::Digest,
    event::{EventType, Sha256},
    id::{ApprovalId, BidId, DealId, ListingId, OfferId, QuestionId, RecordId, SellerId},
    json,
    jws::Claims,
    key::Jwk,
    noun::{DealStatus, DealTerms, PublicTerms, Side, names},
    posted::Order,
    price::Price,
    profile::ProfileUrl,
    ruling::Ruling,
    settlement::{Settlement, Totals},
    time::Timestamp,
};

/// The payload of an `rctp-entry+jwt`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub record_id: RecordId,
    pub seq: u32,
    /// The SHA-256 of the previous entry's payload.
    pub prev: Option<Digest>,
    pub at: Timestamp,
    pub r#type: EntryType,
    #[serde(flatten)]
    pub content: Content,
}

impl Claims for Entry {
    const TYP: &'static str = "rctp-entry+jwt";
}

names!(EntryType {
    /// The gateway answered an agent's call.
    Decision,
    /// The seller signed something with their passkey.
    Approval,
    /// A time limit ran out, or a change to the listing ended something.
    Deadline,
    /// The upstream said something about the deal's checkout session.
    Checkout,
    /// The marketplace acted through its admin API.
    Marketplace,
    /// The gateway's own arbiter ruled on the record so far.
    Ruling,
    /// A request's result made this deal.
    Award,
});

macro_rules! content {
    ($($(#[$doc:meta])* $member:ident: $type:ty,)*) => {
        /// What an entry says. There is no member for a private term, a listing's text or a person.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Content {
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $member: Option<$type>,)*
        }
    };
}

content! {
    action: Action,
    /// `auto`, `ask` or `forbid`.
    decision: String,
    reason: Reason,
    /// The caller's profile.
    agent: ProfileUrl,
    /// Which side acted, where either can.
    side: Side,
    /// What happened, in an entry that is not a decision: `approved`, `offer_expired`, `bound`…
    outcome: String,
    /// When the time limit ran out, if that was before `at`.
    due_at: Timestamp,
    listing_id: ListingId,
    /// In a negotiation's first entry, the hash of the listing's last.
    listing_head: Digest,
    terms_commitment: Digest,
    terms: PublicTerms,
    list_price: Price,
    question_id: QuestionId,
    offer_id: OfferId,
    deal_terms: DealTerms,
    release_after_hours: u16,
    approval_id: ApprovalId,
    /// The SHA-256 of the seller's stored WebAuthn assertion.
    assertion: Digest,
    deal_id: DealId,
    /// The deal's status after this entry.
    deal_status: DealStatus,
    event_type: EventType,
    /// The observer's own JWS.
    event: String,
    /// The public key that signed `event` or `award`, so that it can be checked after the key is retired.
    event_key: Jwk,
    /// The holders, other than its issuer, whose holds `event` may settle: a successor or the marketplace acts for them.
    represented_holders: Vec<ProfileUrl>,
    /// With this entry, the deal is funded.
    funded: bool,
    /// In the entry that makes a deal: the version of the rules that it began under.
    rules_version: u16,
    /// In the entry that makes a deal: the seller hands the item over with no carrier.
    in_person: bool,
    commission_basis_points: u16,
    /// The totals that the upstream stated for the deal's checkout.
    totals: Totals,
    /// Each party's share after this entry, once the deal has a hold.
    settlement: Settlement,
    /// The `amount` of a `deal.refund`.
    amount: Price,
    ruling: Ruling,
    order: Order,
    /// The single-use listing that a menu has made.
    child_id: ListingId,
    request: RequestTerms,
    /// The request's status after this entry.
    request_status: RequestStatus,
    bid_id: BidId,
    seller_id: SellerId,
    commitment: Sha256,
    salt: Salt,
    /// How many bids were committed, or revealed, when their window closed.
    bids: u16,
    /// The numbers of better bids that could no longer be sold.
    passed_over: Vec<u16>,
    /// The buyer's own JWS.
    award: String,
    award_reason: AwardReason,
    /// The hash that AP2's receipt names the buyer's mandate by.
    mandate: String,
}

/// The end of a chain: all that is needed to add to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub len: u32,
    pub hash: Option<Digest>,
}

/// An entry that has its place in a chain, and is yet to be signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub record_id: RecordId,
    pub seq: u32,
    /// The entry in its RFC 8785 form.
    pub payload: Vec<u8>,
}

impl Head {
    /// Makes the next entry, and moves the head past it.
    pub fn append(
        &mut self,
        record_id: RecordId,
        at: Timestamp,
        r#type: EntryType,
        content: Content,
    ) -> serde_json::Result<Link> {
        let seq = self.len;
        let payload = json::canonical(&Entry { record_id, seq, prev: self.hash, at, r#type, content })?;
        *self = Self { len: seq.saturating_add(1), hash: Some(Digest::of(&payload)) };
        Ok(Link { record_id, seq, payload })
    }
}
