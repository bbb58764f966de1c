//! The rows that a decision may read. A row that has not been loaded is not the same as one that
//! does not exist: [`crate::decide`] names the ones it lacks, and is then called again.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use rctp_wire::{id::ListingId, reputation::Reputation, time::Timestamp};
use serde::{Serialize, de::DeserializeOwned};

use crate::row::{
    Approval, Asks, Bid, Bidder, Deal, Grant, Item, Listing, Memo, Menu, Offer, Passport, Question,
    QuoteRequest, Seat, SeenEvent, Seller, Session, SpentMandate, Standing,
};

/// Names one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    /// The listing or request whose lock guards the row. The default for a row that belongs to none.
    pub listing: ListingId,
    pub id: u128,
}

impl Key {
    /// The row that is locked for this one.
    pub fn root(self) -> Self {
        let is_requests = matches!(self.kind, Kind::QuoteRequest | Kind::Bid | Kind::Seat);
        Self { kind: if is_requests { Kind::QuoteRequest } else { Kind::Listing }, id: 0, ..self }
    }
}

/// Bytes that may leave memory only under encryption.
pub struct Secret(Vec<u8>);

impl Secret {
    pub(crate) fn of(value: &impl Serialize) -> serde_json::Result<Self> {
        serde_json::to_vec(value).map(Self)
    }

    /// Appends `length` spaces, which the parser ignores.
    pub(crate) fn with_padding(mut self, length: usize) -> Self {
        self.0.resize(self.0.len() + length, b' ');
        self
    }

    /// The parser's error is dropped, because it may quote what it read.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    /// Hands the bytes, which are JSON, to a cipher.
    pub fn seal_with<T>(self, cipher: impl FnOnce(Vec<u8>) -> T) -> T {
        cipher(self.0)
    }

    pub fn unsealed(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }
}

/// What the store needs to find a row by something other than its key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Index {
    /// When a deadline next changes the row.
    pub due_at: Option<Timestamp>,
    /// Whose list it is in.
    pub owner: Option<u128>,
    /// Whether it is in the other side's list, or the public one.
    pub shown: bool,
    /// For a deal, whether it is in staff's list of disputes, and of frozen deals.
    pub is_disputed: bool,
    pub is_frozen: bool,
}

/// A kind of row.
pub trait Row: Clone + PartialEq + Serialize + DeserializeOwned {
    type Id: Copy;
    /// The version of the row's JSON and sealed part, which is stored beside them. Version 0.1.0 wrote format 1.
    const FORMAT: u16 = 1;

    /// Parses a row of a format before [`Self::FORMAT`]. The default suits a format that only adds
    /// optional fields or enum variants.
    fn parse_older_format(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    /// Parses a row that was stored in `format`. A newer format is refused, because writing the row
    /// back would lose what this process does not know.
    fn parse_stored(format: u16, json: &str) -> serde_json::Result<Self> {
        match format.cmp(&Self::FORMAT) {
            Ordering::Less => Self::parse_older_format(json),
            Ordering::Equal => serde_json::from_str(json),
            Ordering::Greater => Err(serde::de::Error::custom(format!(
                "a stored {} has format {format}, and this version of rctp reads up to format {}: upgrade it",
                std::any::type_name::<Self>(),
                Self::FORMAT
            ))),
        }
    }

    /// The listing and own halves of its key.
    fn locate(id: Self::Id) -> (ListingId, u128);

    fn id(&self) -> Self::Id;

    fn index(&self) -> Index {
        Index::default()
    }

    fn secret(&self) -> Option<serde_json::Result<Secret>> {
        None
    }

    fn with_secret(self, _: &Secret) -> Option<Self> {
        None
    }
}

/// Ties a [`Row`] to its variant of [`AnyRow`].
pub trait Stored: Row {
    const KIND: Kind;

    fn wrap(row: Arc<Self>) -> AnyRow;

    fn unwrap(row: &AnyRow) -> Option<&Arc<Self>>;

    fn key(id: Self::Id) -> Key {
        let (listing, id) = Self::locate(id);
        Key { kind: Self::KIND, listing, id }
    }
}

/// A row as the store keeps it.
pub struct Encoded {
    pub format: u16,
    pub json: String,
    pub secret: Option<Secret>,
    pub index: Index,
}

macro_rules! kinds {
    ($($row:ident = $name:literal),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumString, strum::IntoStaticStr)]
        pub enum Kind {
            $(#[strum(serialize = $name)] $row),*
        }

        #[derive(Clone, PartialEq)]
        pub enum AnyRow {
            $($row(Arc<$row>)),*
        }

        $(impl Stored for $row {
            const KIND: Kind = Kind::$row;

            fn wrap(row: Arc<Self>) -> AnyRow {
                AnyRow::$row(row)
            }

            fn unwrap(row: &AnyRow) -> Option<&Arc<Self>> {
                if let AnyRow::$row(row) = row { Some(row) } else { None }
            }
        })*

        impl AnyRow {
            pub fn encode(&self) -> serde_json::Result<Encoded> {
                match self {
                    $(Self::$row(row) => encode(&**row)),*
                }
            }

            pub fn decode(kind: Kind, format: u16, json: &str, secret: Option<Secret>) -> serde_json::Result<Self> {
                match kind {
                    $(Kind::$row => decode::<$row>(format, json, secret)),*
                }
            }

            pub fn index(&self) -> Index {
                match self {
                    $(Self::$row(row) => row.index()),*
                }
            }
        }
    };
}

// Locks are taken in this order. Each name is in SQL and in sealed parts' associated data, so it never changes.
kinds!(
    QuoteRequest = "quote_request",
    Bid = "bid",
    Seat = "seat",
    Listing = "listing",
    Menu = "menu",
    Bidder = "bidder",
    Standing = "standing",
    Offer = "offer",
    Approval = "approval",
    Question = "question",
    Passport = "passport",
    Deal = "deal",
    SeenEvent = "seen_event",
    Grant = "grant",
    Asks = "asks",
    Item = "item",
    Session = "session",
    SpentMandate = "spent_mandate",
    Memo = "memo",
    Seller = "seller",
    Reputation = "reputation"
);

fn encode<R: Row>(row: &R) -> serde_json::Result<Encoded> {
    Ok(Encoded {
        format: R::FORMAT,
        json: serde_json::to_string(row)?,
        secret: row.secret().transpose()?,
        index: row.index(),
    })
}

fn decode<R: Stored>(format: u16, json: &str, secret: Option<Secret>) -> serde_json::Result<AnyRow> {
    let row = R::parse_stored(format, json)?;
    let row = match secret {
        Some(secret) => {
            row.with_secret(&secret).ok_or_else(|| serde::de::Error::custom("bad sealed part"))?
        }
        None => row,
    };
    Ok(R::wrap(Arc::new(row)))
}

/// The rows loaded so far. `None` is a row that is known not to exist.
#[derive(Clone, Default)]
pub struct State(BTreeMap<Key, Option<AnyRow>>);

impl State {
    pub fn get(&self, key: &Key) -> Option<&Option<AnyRow>> {
        self.0.get(key)
    }

    pub fn set(&mut self, key: Key, row: Option<AnyRow>) {
        self.0.insert(key, row);
    }

    /// Adds or replaces a row, and gives its key.
    pub fn put<R: Stored>(&mut self, row: R) -> Key {
        let key = R::key(row.id());
        self.set(key, Some(R::wrap(Arc::new(row))));
        key
    }

    /// Takes the rows of one kind from another state.
    pub fn extend(&mut self, other: &Self, kind: Kind) {
        self.0
            .extend(other.0.iter().filter(|(key, _)| key.kind == kind).map(|(key, row)| (*key, row.clone())));
    }

    pub fn rows(&self) -> impl Iterator<Item = (&Key, &AnyRow)> {
        self.0.iter().filter_map(|(key, row)| Some((key, row.as_ref()?)))
    }
}
