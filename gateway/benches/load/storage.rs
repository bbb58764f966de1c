//! The bytes that an offer, a refusal and a deal take in Postgres, and how many of them remain after expiry.

use std::collections::BTreeMap;

use rctp_wire::time::DAY;

use crate::{
    deal_steps::{LIST_PRICE, build_offer},
    fixture::{Fixture, scale_count},
    harness::{offer, says},
    peers::sql,
};

const REQUEST_COUNT: usize = 5000;
const REQUESTS_PER_LISTING: usize = 100;
const DEAL_COUNT: usize = 1000;
/// Longer than every retention period. The clock gets there in steps, since one expiry can start the next period.
const EXPIRY_STEPS: [i64; 4] = [3 * DAY, 100 * DAY, 200 * DAY, 200 * DAY];
/// Their rows expire by the real time, which the sandbox cannot move, so they are counted as expired.
const REAL_TIME_TABLES: [&str; 2] = ["notices", "feed_runs"];

#[derive(Clone, Copy)]
enum Workload {
    Offers,
    FloorRefusals,
    BudgetRefusals,
    Deals,
}

/// Bytes by table, with indexes and TOAST.
type TableSizes = BTreeMap<String, f64>;

pub(crate) async fn measure_storage() {
    for (name, workload) in [
        ("An offer from a new buyer", Workload::Offers),
        ("A new buyer's refusal, below_floor", Workload::FloorRefusals),
        ("A refusal, offer_budget_exhausted", Workload::BudgetRefusals),
        ("A whole deal, with its listing's row", Workload::Deals),
    ] {
        // Moving the clock ends the grants, so each workload has its own database.
        let fixture = Fixture::start().await;
        let request_count = scale_count(REQUEST_COUNT);
        let listings = fixture.create_listings(request_count.div_ceil(REQUESTS_PER_LISTING)).await;
        let [_, initial_sizes] = measure_and_compact(&fixture).await;
        let unit_count = run_workload(&fixture, workload, &listings, request_count).await;
        let [written_sizes, live_sizes] = measure_and_compact(&fixture).await;
        for seconds in EXPIRY_STEPS {
            fixture.market.info.advance(seconds.try_into().unwrap()).await.unwrap();
        }
        let [_, mut permanent_sizes] = measure_and_compact(&fixture).await;
        permanent_sizes.extend(REAL_TIME_TABLES.map(|table| (table.to_owned(), 0.0)));

        println!(
            "\n{name:<44}{:>11}{:>11}{:>11}   bytes each, of {unit_count}",
            "written", "compacted", "permanent"
        );
        let mut totals = [0.0; 3];
        for (table, initial_size) in &initial_sizes {
            let unit_sizes = [&written_sizes, &live_sizes, &permanent_sizes]
                .map(|sizes| (sizes[table] - initial_size).max(0.0) / unit_count as f64);
            totals = std::array::from_fn(|column| totals[column] + unit_sizes[column]);
            if unit_sizes.iter().any(|size| *size >= 20.0) {
                print_row(table, unit_sizes);
            }
        }
        print_row("all tables", totals);
    }
}

fn print_row(name: &str, [written, compacted, permanent]: [f64; 3]) {
    println!("  {name:<42}{written:>11.0}{compacted:>11.0}{permanent:>11.0}");
}

/// Sends one request at a time, so that no two share a batch's rows. Returns the number of offers, refusals or deals.
async fn run_workload(
    fixture: &Fixture,
    workload: Workload,
    listings: &[String],
    request_count: usize,
) -> usize {
    let buyer = &fixture.buyer;
    if let Workload::Deals = workload {
        let listings = fixture.create_listings(scale_count(DEAL_COUNT)).await;
        for listing in &listings {
            fixture.get_deal_steps().complete_deal(listing).await;
        }
        return listings.len();
    }
    if let Workload::BudgetRefusals = workload {
        while says(offer(buyer, &listings[0], 100)).await == "below_floor" {}
    }
    for listing in listings.iter().cycle().take(request_count) {
        let (call, expected) = match workload {
            Workload::FloorRefusals => (build_offer(buyer, listing, 100), "below_floor"),
            Workload::BudgetRefusals => (offer(buyer, &listings[0], 100), "offer_budget_exhausted"),
            _ => (build_offer(buyer, listing, LIST_PRICE), "auto"),
        };
        assert_eq!(says(call).await, expected);
    }
    request_count
}

/// Waits for the background work, and returns the sizes before and after `vacuum full`.
async fn measure_and_compact(fixture: &Fixture) -> [TableSizes; 2] {
    fixture.market.info.advance(0).await.unwrap();
    let sizes_before = get_table_sizes(fixture);
    sql(&fixture.market, "vacuum full");
    [sizes_before, get_table_sizes(fixture)]
}

fn get_table_sizes(fixture: &Fixture) -> TableSizes {
    let query = "select relname, pg_total_relation_size(relid) from pg_stat_user_tables";
    let parse_row =
        |row: &str| row.split_once('|').map(|(table, size)| (table.into(), size.parse().unwrap()));
    sql(&fixture.market, query).lines().filter_map(parse_row).collect()
}
