//! Reading everything, a page at a time, as after a restore.

use futures_util::{Stream, TryStreamExt, stream};
use rctp_policy::{
    row::{Deal, Listing},
    state::{AnyRow, Key},
};
use rctp_wire::{
    id::{ListingId, RecordId},
    record::Head,
};
use uuid::Uuid;

use super::{Error, Line, Result, Store, keys_of, ulid, uuid};

const PAGE: i64 = 500;

impl Store {
    /// Opens the listings and requests after this one, with their deals. Gives where each one's record should end.
    pub(crate) async fn open_listings(
        &self,
        line: &mut Line,
        after: ListingId,
    ) -> Result<Vec<(RecordId, Head)>> {
        let rows = sqlx::query_as(
            "with page as ((select 'listing' as kind, listing from listings where listing > $1 order by listing limit $2)
                 union all (select 'quote_request', listing from requests where listing > $1 order by listing limit $2) order by listing limit $2)
             select kind, listing, null::uuid from page union all select 'deal', listing, id from page join deals using (listing)",
        );
        let keys: Vec<Key> = keys_of(rows.bind(uuid(after.0)).bind(PAGE).fetch_all(&self.pool).await?);
        let state = self.load(line, keys.into_iter().collect()).await?;
        let of_listing = |listing: &Listing| (listing.id.record(), listing.head);
        let of_deal = |deal: &Deal| (deal.id.negotiation().record(), deal.head);
        let heads = state.rows().filter_map(|(_, row)| match row {
            AnyRow::Listing(listing) => Some(of_listing(listing)),
            AnyRow::Deal(deal) => Some(of_deal(deal)),
            AnyRow::QuoteRequest(request) => Some((request.id.record(), request.head)),
            _ => None,
        });
        Ok(heads.collect())
    }

    /// Every entry of the listings after `after` and up to `last`, record by record.
    pub(crate) fn all_entries(
        &self,
        after: ListingId,
        last: ListingId,
    ) -> impl Stream<Item = Result<(RecordId, String)>> {
        let pages =
            stream::try_unfold((uuid(after.0), Uuid::max(), 0), move |(listing, record, seq)| async move {
                let query = "select listing, record, seq, jws from entries
                where (listing, record, seq) > ($1, $2, $3) and listing <= $4 order by 1, 2, 3 limit 5000";
                let query = sqlx::query_as(query).bind(listing).bind(record).bind(seq).bind(uuid(last.0));
                let rows: Vec<(Uuid, Uuid, i32, String)> = query.fetch_all(&self.pool).await?;
                let next = rows.last().map(|(listing, record, seq, _)| (*listing, *record, *seq));
                let entries = rows.into_iter().map(|(listing, record, _, jws)| {
                    Ok((RecordId::new(ListingId(ulid(listing)), ulid(record)), jws))
                });
                Ok::<_, Error>(next.map(|next| (stream::iter(entries), next)))
            });
        pages.try_flatten()
    }
}
