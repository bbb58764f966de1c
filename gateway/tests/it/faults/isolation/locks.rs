//! A listing's row lock that is not released.

use std::time::Duration;

use nix::sys::signal::{SIGCONT, SIGSTOP};
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use super::{FaultContext, LANE_COVERAGE, assert_overlaps, run_under_traffic, select_size};
use crate::{
    faults::deal_steps::{LIST_PRICE, build_offer, build_reprice, parse_listing_key},
    harness::{Process, eventually},
};

/// Another session locks a listing's row, while clients write to that listing through both gateways.
pub(super) async fn lock_listing(context: &FaultContext<'_>) {
    let listing = context.create_listing().await;
    let other_listings = context.create_listings(2 * LANE_COVERAGE).await;
    let mut database = context.connect_to_database().await;
    let mut transaction = database.begin().await.unwrap();
    let lock = sqlx::query("select from listings where listing = $1 for update");
    lock.bind(parse_listing_key(&listing)).fetch_one(&mut *transaction).await.unwrap();

    let buyers = &context.load.buyers;
    let send_offer = async |index: usize| {
        // At full size, one gateway has more of these than it has concurrency permits.
        let gateway = if index < 8 { 1 - context.gateway } else { context.gateway };
        let offer = build_offer(&buyers[index % buyers.len()], &listing, LIST_PRICE);
        context.get_client(gateway).send_with_retries(offer).await.ok().unwrap();
    };
    run_under_traffic(select_size(24, 900), send_offer, async {
        let gateways = [1 - context.gateway, context.gateway];
        for (gateway, listings) in gateways.into_iter().zip(other_listings.chunks(LANE_COVERAGE)) {
            context.assert_serves_others(gateway, listings).await;
        }
        transaction.rollback().await.unwrap();
    })
    .await;
}

/// A process that is stopped until this is dropped.
struct StoppedProcess<'a>(&'a Process);

impl Drop for StoppedProcess<'_> {
    fn drop(&mut self) {
        self.0.signal(SIGCONT);
    }
}

/// One gateway gets SIGSTOP inside a transaction that has locked a listing, which clients then write through the other.
pub(super) async fn freeze_replica(context: &FaultContext<'_>) {
    let process = &context.site.gateways[context.gateway];
    let other_gateway = 1 - context.gateway;
    let mut database = context.connect_to_database().await;
    assert_overlaps("the other gateway's work", async || {
        let listing = context.create_listing().await;
        let other_listings = context.create_listings(LANE_COVERAGE).await;
        let send_reprice = async |gateway| {
            let reprice = build_reprice(
                &context.participants.seller,
                &listing,
                LIST_PRICE + rand::random_range(1..1000),
            );
            context.get_client(gateway).send_with_retries(reprice).await.ok().unwrap();
        };
        run_under_traffic(2, async |_| send_reprice(context.gateway).await, async {
            let (stopped, transaction_id) = eventually("the gateway is stopped with the lock", async || {
                process.signal(SIGSTOP);
                let stopped = StoppedProcess(process);
                // Statements that it has already sent, such as a commit, take effect meanwhile.
                sleep(Duration::from_millis(50)).await;
                Some((stopped, find_idle_lock_holder(&mut database, &listing).await?))
            })
            .await;
            run_under_traffic(8, async |_| send_reprice(other_gateway).await, async {
                context.assert_serves_others(other_gateway, &other_listings).await;
                let is_still_locked =
                    find_idle_lock_holder(&mut database, &listing).await == Some(transaction_id);
                if select_size(0, 1) == 1 {
                    // Postgres must end the frozen transaction, which takes too long for the short run.
                    send_reprice(other_gateway).await;
                }
                drop(stopped);
                is_still_locked
            })
            .await
        })
        .await
    })
    .await;
}

/// The id of the transaction that has locked `listing`'s row and waits for its client.
async fn find_idle_lock_holder(database: &mut PgConnection, listing: &str) -> Option<String> {
    let query = sqlx::query_scalar(
        "select backend_xid::text from listings join pg_stat_activity on backend_xid = listings.xmax
         where listing = $1 and pg_stat_activity.state = 'idle in transaction'",
    );
    query.bind(parse_listing_key(listing)).fetch_optional(database).await.unwrap()
}
