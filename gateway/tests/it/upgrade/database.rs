//! Dumping a fixture's database, loading it, and checking what it contains.

use std::{path::Path, process::Command};

use rctp_gateway::sandbox::Postgres;
use rctp_policy::state::{AnyRow, Kind};
use sqlx::{AssertSqlSafe, PgConnection};

use super::offline::capture_stdout;

/// Each kind of row that release 0.1.0 stores, with its table.
const ROW_TABLES: [(Kind, &str); 21] = [
    (Kind::QuoteRequest, "requests"),
    (Kind::Bid, "bids"),
    (Kind::Seat, "seats"),
    (Kind::Listing, "listings"),
    (Kind::Menu, "menus"),
    (Kind::Bidder, "bidders"),
    (Kind::Standing, "standings"),
    (Kind::Offer, "offers"),
    (Kind::Approval, "approvals"),
    (Kind::Question, "questions"),
    (Kind::Passport, "passports"),
    (Kind::Deal, "deals"),
    (Kind::SeenEvent, "seen_events"),
    (Kind::Grant, "grants"),
    (Kind::Asks, "pending_asks"),
    (Kind::Item, "items"),
    (Kind::Session, "checkout_sessions"),
    (Kind::SpentMandate, "spent_mandates"),
    (Kind::Memo, "idempotency_keys"),
    (Kind::Seller, "sellers"),
    (Kind::Reputation, "reputations"),
];

/// Returns the database at `url` as plain SQL, without comments and psql's meta-commands.
pub(super) fn dump_database(url: &str) -> String {
    let options = ["--no-owner", "--no-privileges", "--rows-per-insert=1000", url];
    let dump = capture_stdout(Command::new(Postgres::program("pg_dump").unwrap()).args(options));
    let is_sql =
        |line: &&str| !["--", "\\restrict", "\\unrestrict"].iter().any(|prefix| line.starts_with(prefix));
    dump.split_inclusive('\n').filter(is_sql).collect()
}

pub(super) fn load_database(url: &str, dump_file: &Path) {
    let options = ["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", url, "--file"];
    capture_stdout(Command::new(Postgres::program("psql").unwrap()).args(options).arg(dump_file));
}

/// `from_clause` is a table's name, with an optional `where` clause.
pub(super) async fn count_rows(database: &mut PgConnection, from_clause: &str) -> i64 {
    let query = AssertSqlSafe(format!("select count(*) from {from_clause}"));
    sqlx::query_scalar(query).fetch_one(database).await.unwrap()
}

pub(super) async fn select_strings(database: &mut PgConnection, query: &str) -> Vec<String> {
    sqlx::query_scalar(AssertSqlSafe(query.to_owned())).fetch_all(database).await.unwrap()
}

pub(super) async fn assert_every_table_has_rows(database: &mut PgConnection) {
    let tables =
        select_strings(database, "select tablename::text from pg_tables where schemaname = 'public'").await;
    assert!(tables.len() > ROW_TABLES.len(), "{tables:?}");
    // These have rows only while a deadline or a webhook is failing, which the scenario does not cause.
    for table in
        tables.into_iter().filter(|table| !["deadline_failures", "webhook_queues"].contains(&table.as_str()))
    {
        assert!(count_rows(database, &table).await > 0, "table {table} is empty");
    }
}

/// Decodes the `state` column of every row. The encrypted columns are read through the gateway.
/// A row whose format is still the current one must encode as it was stored, which pins its names.
pub(super) async fn assert_every_row_decodes(database: &mut PgConnection) {
    for (kind, table) in ROW_TABLES {
        let query = sqlx::query_as(AssertSqlSafe(format!("select format, state from {table}")));
        let rows: Vec<(i16, String)> = query.fetch_all(&mut *database).await.unwrap();
        assert!(!rows.is_empty(), "there is no row of kind {kind:?}");
        for (format, state) in rows {
            let format = format.cast_unsigned();
            let row = AnyRow::decode(kind, format, &state, None)
                .unwrap_or_else(|error| panic!("a row of kind {kind:?} does not decode: {error}: {state}"));
            let encoded = row.encode().unwrap();
            // A newer format of any other kind only adds to the older one.
            if encoded.format == format || kind != Kind::Deal {
                let [actual, expected] =
                    [&encoded.json, &state].map(|json| json.parse::<serde_json::Value>().unwrap());
                assert_eq!(actual, expected, "a row of kind {kind:?} changed without a new format");
            }
        }
    }
}
