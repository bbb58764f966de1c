//! Pages of ids. The rules then say what each caller sees of them.

use rctp_policy::row::{Listing, owner};
use rctp_wire::{
    id::{DealId, ListingId, OfferId, QuestionId, RecordId, RequestId, SellerId, Ulid},
    jws::Unverified,
    profile::ProfileUrl,
};
use serde::de::DeserializeOwned;
use sqlx::{Encode, Postgres, Type};
use uuid::Uuid;

use super::{Result, Store, ulid, uuid};

/// Where a page starts, and how many rows to read.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub(crate) after: Option<Ulid>,
    pub(crate) limit: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Shelf {
    /// Those about deals come first.
    Asks,
    /// Those that the seller can answer.
    Offers,
    Deals,
    /// Those whose terms were signed.
    Listings,
}

/// Which deals the marketplace is looking for.
pub(crate) enum Deals<'a> {
    OfItem(&'a str),
    OfSeller(SellerId),
    Disputed,
    Frozen,
}

impl Store {
    /// The newest come first.
    pub(crate) async fn deals(&self, deals: Deals<'_>, page: Page) -> Result<Vec<DealId>> {
        let (query, item, seller) = match deals {
            Deals::OfItem(item) => (
                "select listing, id from deals where state::json->>'item_id' = $3 and id < $1 order by id desc limit $2",
                Some(item),
                None,
            ),
            Deals::OfSeller(seller) => (
                "select listing, id from deals where seller = $4 and id < $1 order by id desc limit $2",
                None,
                Some(uuid(seller.0)),
            ),
            Deals::Disputed => (
                "select listing, id from deals where is_disputed and id < $1 order by id desc limit $2",
                None,
                None,
            ),
            Deals::Frozen => (
                "select listing, id from deals where is_frozen and id < $1 order by id desc limit $2",
                None,
                None,
            ),
        };
        let query = sqlx::query_as(query)
            .bind(page.after.map_or(Uuid::max(), uuid))
            .bind(page.limit)
            .bind(item)
            .bind(seller);
        let ids: Vec<(Uuid, Uuid)> = query.fetch_all(&self.pool).await?;
        Ok(ids.into_iter().map(|(listing, id)| DealId::new(ListingId(ulid(listing)), ulid(id))).collect())
    }

    /// A seller's listings, or else the open ones. The newest come first.
    pub(crate) async fn listings(&self, seller: Option<SellerId>, page: Page) -> Result<Vec<ListingId>> {
        let query = match seller {
            Some(_) => {
                "select listing from listings where seller = $3 and listing < $1 order by listing desc limit $2"
            }
            None => {
                "select listing from listings where is_open and listing < $1 order by listing desc limit $2"
            }
        };
        Ok(self.newest(query, page, seller.map(|seller| uuid(seller.0))).await?.map(ListingId).collect())
    }

    /// The latest of the seller's 1,000 latest listings that is closed and has the title of `draft`.
    pub(crate) async fn find_same_title_listing(&self, draft: &Listing) -> Result<Option<ListingId>> {
        let query = r#"select listing from (select * from listings where seller = $1 order by listing desc limit 1000) as latest
            where not is_open and strpos(state, '"status":"closed"') > 0 and strpos(state, $2) > 0
            order by listing desc limit 1"#;
        let title_member = format!("\"title\":{}", super::json(&draft.title)?);
        let query = sqlx::query_scalar(query).bind(uuid(draft.seller.0)).bind(title_member);
        Ok(query.fetch_optional(&self.pool).await?.map(|id| ListingId(ulid(id))))
    }

    /// The open menus that have a word which starts with each of these. The newest come first.
    pub(crate) async fn menus(&self, words: &[String], page: Page) -> Result<Vec<ListingId>> {
        // Materialised, so that the index on words is used however few have them.
        let query = "with found as materialized (select listing from menus where words @@ $3::text::tsquery)
            select listing from (select listing from found where listing < $1 order by listing desc offset 0) as found
            where (select is_open from listings where listing = found.listing) limit $2";
        let words: Vec<_> = words.iter().map(|word| format!("'{word}':*")).collect();
        Ok(self.newest(query, page, words.join(" & ")).await?.map(ListingId).collect())
    }

    /// Those that any seller can bid on. The newest come first.
    pub(crate) async fn requests(&self, page: Page) -> Result<Vec<RequestId>> {
        let query =
            "select listing from requests where is_open and listing < $1 order by listing desc limit $2";
        Ok(self.newest(query, page, "").await?.map(RequestId).collect())
    }

    async fn newest<T>(
        &self,
        query: &'static str,
        page: Page,
        third: T,
    ) -> Result<impl Iterator<Item = Ulid> + use<T>>
    where
        T: for<'q> Encode<'q, Postgres> + Type<Postgres>,
    {
        let query =
            sqlx::query_scalar(query).bind(page.after.map_or(Uuid::max(), uuid)).bind(page.limit).bind(third);
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(ulid))
    }

    /// A buyer's offers on a listing, or else the ones that its seller's agent sees.
    pub(crate) async fn offers(
        &self,
        listing: ListingId,
        buyer: Option<&ProfileUrl>,
        page: Page,
    ) -> Result<Vec<OfferId>> {
        let query = match buyer {
            Some(_) => {
                "select id from offers where listing = $1 and buyer = $4 and id > $2 order by id limit $3"
            }
            None => {
                "select id from offers where listing = $1 and seller_sees and id > $2 order by id limit $3"
            }
        };
        Ok(self.children(query, listing, buyer, page).await?.map(|id| OfferId::new(listing, id)).collect())
    }

    /// A buyer's questions about a listing, or else all of them.
    pub(crate) async fn questions(
        &self,
        listing: ListingId,
        asker: Option<&ProfileUrl>,
        page: Page,
    ) -> Result<Vec<QuestionId>> {
        let query = match asker {
            Some(_) => {
                "select id from questions where listing = $1 and asker = $4 and id > $2 order by id limit $3"
            }
            None => "select id from questions where listing = $1 and id > $2 order by id limit $3",
        };
        Ok(self.children(query, listing, asker, page).await?.map(|id| QuestionId::new(listing, id)).collect())
    }

    async fn children(
        &self,
        query: &'static str,
        listing: ListingId,
        profile: Option<&ProfileUrl>,
        page: Page,
    ) -> Result<impl Iterator<Item = Ulid> + use<>> {
        let ids: Vec<Uuid> = sqlx::query_scalar(query)
            .bind(uuid(listing.0))
            .bind(page.after.map_or(Uuid::nil(), uuid))
            .bind(page.limit)
            .bind(profile.map(|profile| uuid(owner(profile))))
            .fetch_all(&self.pool)
            .await?;
        Ok(ids.into_iter().map(ulid))
    }

    /// Part of one of the lists on a seller's own page.
    pub(crate) async fn shelf(
        &self,
        shelf: Shelf,
        seller: SellerId,
        skip: i64,
        limit: i64,
    ) -> Result<Vec<(ListingId, Ulid)>> {
        let query = match shelf {
            Shelf::Asks => {
                "select listing, id from approvals where seller = $1 and is_pending
                 order by strpos(state, '\"action\":\"deal.') > 0 desc, id desc offset $2 limit $3"
            }
            Shelf::Offers => {
                "select listing, id from listings, lateral (
                     select id from offers where offers.listing = listings.listing and coalesce(offers.due_at, -1) >= 0
                         and seller_sees and offers.state::json->>'side' = 'buyer' and offers.state::json->>'status' <> 'countered'
                     order by id desc limit $2 + $3) as offers
                 where seller = $1 and is_open order by id desc offset $2 limit $3"
            }
            Shelf::Deals => {
                "select listing, id from deals where seller = $1 order by is_live desc, id desc offset $2 limit $3"
            }
            Shelf::Listings => {
                "select listing, listing from listings where seller = $1 and sealed is not null
                 order by is_open desc, listing desc offset $2 limit $3"
            }
        };
        let ids: Vec<(Uuid, Uuid)> =
            sqlx::query_as(query).bind(uuid(seller.0)).bind(skip).bind(limit).fetch_all(&self.pool).await?;
        Ok(ids.into_iter().map(|(listing, id)| (ListingId(ulid(listing)), ulid(id))).collect())
    }

    /// A record's entries from `seq` on.
    pub(crate) async fn entries(&self, record: RecordId, seq: i32, limit: i64) -> Result<Vec<String>> {
        let query =
            "select jws from entries where listing = $1 and record = $2 and seq >= $3 order by seq limit $4";
        let query = sqlx::query_scalar(query).bind(uuid(record.listing.0)).bind(uuid(record.own));
        Ok(query.bind(seq).bind(limit).fetch_all(&self.pool).await?)
    }
}

/// What a JWS from this store says. It was checked on the way in, so it is not checked again.
pub(crate) fn stored_claims<T: DeserializeOwned>(jws: &str) -> Option<T> {
    Unverified::parse_within(jws, usize::MAX).ok()?.claims().ok()
}
