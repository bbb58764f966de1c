//! What Postgres keeps of a request, and for how long.

use rctp_wire::time::DAY;
use serde_json::json;
use sqlx::{AssertSqlSafe, PgPool};

use crate::harness::{Market, offer, ok, on_offer, says, text};

const WORKING_TABLES: [&str; 5] = ["offers", "approvals", "questions", "bidders", "standings"];

async fn count_rows<const N: usize>(database: &PgPool, tables: [&str; N]) -> [i64; N] {
    let mut counts = [0; N];
    for (count, table) in counts.iter_mut().zip(tables) {
        let query = AssertSqlSafe(format!("select count(*) from {table}"));
        *count = sqlx::query_scalar(query).fetch_one(database).await.unwrap();
    }
    counts
}

#[tokio::test]
async fn working_rows_expire_and_records_stay() {
    let market = Market::start(&["--no-actors"], "").await;
    let database = PgPool::connect(&market.info.database_url).await.unwrap();
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let first_offer = offer(&buyer, &listing, 45_000);
    let created = ok(first_offer.clone()).await;
    ok(buyer.post(&format!("/rctp/v1/listings/{listing}/questions"), &json!({"fact": "has_receipt"}))).await;
    let [key_count] = count_rows(&database, ["idempotency_keys"]).await;

    assert_eq!(says(offer(&buyer, &listing, 100)).await, "below_floor");
    let unknown_listing = rctp_wire::id::ListingId(rctp_wire::id::Ulid(7)).to_string();
    assert_eq!(says(offer(&buyer, &unknown_listing, 45_000)).await, "not_found");
    assert_eq!(count_rows(&database, ["idempotency_keys"]).await, [key_count + 1]);
    market.info.advance(3 * DAY as u32).await.unwrap();
    assert_eq!(count_rows(&database, ["idempotency_keys"]).await, [key_count]);

    market.info.advance(26 * DAY as u32).await.unwrap();
    assert_eq!(count_rows(&database, WORKING_TABLES).await, [1, 1, 1, 1, 2]);
    let record_path = format!("/rctp/v1/records/{}", text(&created["offer"]["record_id"]));
    let record = ok(buyer.get(&record_path)).await;
    market.info.advance(13 * DAY as u32).await.unwrap();
    assert_eq!(count_rows(&database, WORKING_TABLES).await, [0; 5]);
    assert_eq!(ok(buyer.get(&record_path)).await, record);
    assert_eq!(says(on_offer(&buyer, &created, "withdraw")).await, "not_found");
    assert_eq!(says(first_offer).await, "idempotency_conflict", "a request never takes effect twice");
}
