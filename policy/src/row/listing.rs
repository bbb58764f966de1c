use rctp_wire::{
    digest::Digest,
    id::{ApprovalId, DealId, ListingId, QuestionId, SellerId},
    noun::{ListingStatus, PublicTerms},
    posted::{MenuItem, Order, Posted, PostedFormat},
    price::Price,
    profile::ProfileUrl,
    record::Head,
    request::Values,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use crate::{
    floor::Private,
    state::{Index, Row, Secret},
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    pub id: ListingId,
    pub seller: SellerId,
    /// The agent that proposed it, and a hash of its operator's name.
    pub agent: ProfileUrl,
    pub operator: Digest,
    pub bands: Values,
    pub item_id: String,
    pub title: String,
    pub description: String,
    pub term_set: String,
    pub list_price: Price,
    /// Both the listed facts and those given on request.
    pub facts: Values,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub posted: Option<Posted>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub invited: Vec<ProfileUrl>,
    /// Set on a menu's single-use listing, whose price and terms never change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<Order>,
    pub status: ListingStatus,
    /// The deal that has reserved or bought it.
    pub deal: Option<DealId>,
    /// Or else a hash of the marketplace's reference for a sale of its own.
    pub own_sale: Option<Digest>,
    pub terms: Option<PublicTerms>,
    pub commitment: Option<Digest>,
    /// Counts changes of terms. Counters and guard asks from an earlier epoch are over, so one
    /// write ends any number of them.
    pub epoch: u32,
    /// The pending guard ask to reprice it, and the pending asks about its deals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slot_asks: Vec<ApprovalId>,
    pub head: Head,
    #[serde(skip)]
    pub private: Option<Private>,
}

impl Listing {
    pub fn format(&self) -> Option<PostedFormat> {
        self.posted.map(|posted| posted.format)
    }

    pub(crate) fn is_open_to(&self, buyer: &ProfileUrl) -> bool {
        !self.is_invited_only() || self.invited.contains(buyer)
    }

    pub(crate) fn is_invited_only(&self) -> bool {
        self.posted.is_some_and(|posted| posted.invited_only)
    }

    /// Whether it can never take another offer.
    pub fn is_over(&self) -> bool {
        matches!(self.status, ListingStatus::Sold | ListingStatus::Closed)
    }

    /// Whether its item may be sold only through it.
    pub fn holds_item(&self) -> bool {
        matches!(self.status, ListingStatus::Open | ListingStatus::Reserved | ListingStatus::Sold)
    }
}

impl Row for Listing {
    type Id = ListingId;
    const FORMAT: u16 = 2;

    fn locate(id: ListingId) -> (ListingId, u128) {
        (id, 0)
    }

    fn id(&self) -> ListingId {
        self.id
    }

    fn index(&self) -> Index {
        let open = self.status == ListingStatus::Open;
        let due_at = self.terms.as_ref().filter(|_| open).map(|terms| terms.available_until);
        Index {
            due_at,
            owner: Some(self.seller.0.into()),
            shown: open && !self.is_invited_only(),
            ..Index::default()
        }
    }

    fn secret(&self) -> Option<serde_json::Result<Secret>> {
        self.private.as_ref().map(Private::to_secret)
    }

    fn with_secret(self, secret: &Secret) -> Option<Self> {
        Some(Self { private: Some(Private::from_secret(secret, self.list_price.amount)?), ..self })
    }
}

/// A menu's items, which never change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Menu {
    pub listing: ListingId,
    pub items: Vec<MenuItem>,
    /// What it is found by, with spaces between.
    pub words: String,
}

impl Menu {
    pub(crate) fn new(listing: ListingId, items: Vec<MenuItem>) -> Self {
        let words: Vec<_> = items.iter().flat_map(|item| Self::words(&item.label.0)).collect();
        Self { listing, words: words.join(" "), items }
    }

    /// Letters and digits only, whatever their case, accents or width.
    pub fn words(text: &str) -> Vec<String> {
        let plain: String =
            text.nfkd().filter(|c| !is_combining_mark(*c)).flat_map(char::to_lowercase).collect();
        let words = plain.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(|word| word.chars().take(100).collect()).collect()
    }
}

impl Row for Menu {
    type Id = ListingId;

    fn locate(id: ListingId) -> (ListingId, u128) {
        (id, 0)
    }

    fn id(&self) -> ListingId {
        self.listing
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub id: QuestionId,
    pub asker: ProfileUrl,
    pub fact: String,
    pub value: Option<Value>,
}

impl Row for Question {
    type Id = QuestionId;

    fn locate(id: QuestionId) -> (ListingId, u128) {
        (id.listing, id.own.into())
    }

    fn id(&self) -> QuestionId {
        self.id
    }

    fn index(&self) -> Index {
        Index { due_at: None, owner: Some(super::owner(&self.asker)), shown: true, ..Index::default() }
    }
}

/// What attesters have signed about a listing's item.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Passport {
    pub listing: ListingId,
    pub pages: Vec<PassportEntry>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PassportEntry {
    pub attester: ProfileUrl,
    pub issued_at: i64,
    pub jws: String,
}

impl Row for Passport {
    type Id = ListingId;

    fn locate(id: ListingId) -> (ListingId, u128) {
        (id, 0)
    }

    fn id(&self) -> ListingId {
        self.listing
    }
}
