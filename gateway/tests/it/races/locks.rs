//! A lock that another transaction holds delays only the calls that need it.

use nix::sys::signal::{SIGCONT, SIGSTOP};
use rctp_client::{Agent, Answer, Call};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool};
use tokio::task::{JoinHandle, JoinSet};

use super::tally;
use crate::{
    harness::{Market, Process, Seller, deal_terms, eventually, http, offer, ok, said, says, text, via},
    neighbours::await_metric,
};

/// One lane, so that every call shares it with the blocked ones.
const SETTINGS: &str = "database.lanes = 1\noffer_budget = { per_agent = 1000, per_operator = 1000 }\n\
    rate_limit.per_operator = 0\nrate_limit.per_address = 0";

pub(crate) struct Fixture {
    pub(crate) market: Market,
    pub(crate) database: PgPool,
    pub(crate) seller: Seller,
    pub(crate) buyer: Agent,
    pub(crate) listings: [String; 2],
}

impl Fixture {
    pub(crate) async fn start() -> Self {
        let market = Market::start(&["--no-actors"], SETTINGS).await;
        let database = PgPool::connect(&market.info.database_url).await.unwrap();
        let mut seller = market.seller("a", market.agent().await).await;
        let buyer = market.agent().await;
        let listings = [seller.list(40_000).await, seller.list(40_000).await];
        Self { market, database, seller, buyer, listings }
    }

    /// Runs `statement` in a transaction that stays open on the returned connection.
    pub(crate) async fn begin_transaction(&self, statement: &str) -> PgConnection {
        let mut connection = PgConnection::connect(&self.market.info.database_url).await.unwrap();
        connection.execute(AssertSqlSafe(format!("begin; {statement}"))).await.unwrap();
        connection
    }

    pub(crate) async fn lock_first_listing(&self) -> PgConnection {
        let listing = &self.listings[0];
        self.begin_transaction(&format!(
            "select from listings where state::json->>'id' = '{listing}' for update"
        ))
        .await
    }

    pub(crate) async fn execute_sql(&self, statement: &str) {
        self.database.execute(AssertSqlSafe(statement.to_owned())).await.unwrap();
    }

    pub(crate) async fn count_rows(&self, from_clause: &str) -> i64 {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("select count(*) from {from_clause}")));
        query.fetch_one(&self.database).await.unwrap()
    }

    pub(crate) async fn wait_for_row_count(&self, from_clause: &str, expected: i64) {
        eventually(from_clause, async || (self.count_rows(from_clause).await == expected).then_some(())).await
    }

    pub(crate) fn build_offer(&self, listing_index: usize, buyer_ref: usize) -> Call<'_> {
        let listing = &self.listings[listing_index];
        let body = json!({"listing_id": listing, "deal_terms": deal_terms(45_000), "buyer_ref": buyer_ref.to_string()});
        self.buyer.post("/rctp/v1/offers", &body)
    }

    async fn wait_for_blocked_calls(&self, expected: usize) {
        await_metric(&self.market.info, &format!("rctp_blocked_calls {expected}")).await
    }
}

fn send_call(client: &reqwest::Client, call: &Call<'_>) -> impl Future<Output = Answer> + use<> {
    let response = client.execute(call.sign().unwrap());
    async { Answer::read(response.await.unwrap()).await.unwrap() }
}

fn spawn_call(call: &Call<'_>) -> JoinHandle<Answer> {
    tokio::spawn(send_call(&http(), call))
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_on_a_locked_listing_wait_in_a_bounded_ordered_queue_and_others_proceed() {
    let fixture = Fixture::start().await;
    let mut lock = fixture.lock_first_listing().await;
    let mut first_calls = Vec::new();
    for index in 0..4 {
        first_calls.push(spawn_call(&fixture.build_offer(0, index)));
        fixture.wait_for_blocked_calls(index + 1).await;
    }
    let client = http();
    let mut later_calls: JoinSet<_> =
        (4..70).map(|index| send_call(&client, &fixture.build_offer(0, index))).collect();
    for _ in 64..70 {
        assert_eq!(said(&later_calls.join_next().await.unwrap().unwrap()), "unavailable");
    }

    assert_eq!(says(fixture.build_offer(1, 0)).await, "auto");
    assert_eq!(says(fixture.buyer.get(&format!("/rctp/v1/listings/{}", fixture.listings[0]))).await, "auto");
    let absent_listing = rctp_wire::id::ListingId(rctp_wire::id::Ulid::generate()).to_string();
    assert_eq!(says(offer(&fixture.buyer, &absent_listing, 45_000)).await, "not_found");
    fixture.wait_for_blocked_calls(64).await;

    lock.execute("commit").await.unwrap();
    assert_eq!(tally(&later_calls.join_all().await), "60 auto");
    let events = ok(fixture.buyer.get("/rctp/v1/events")).await;
    // The first event is the other listing's.
    for (call, event) in first_calls.into_iter().zip(&events["events"].as_array().unwrap()[1..5]) {
        assert_eq!(text(&call.await.unwrap().json().unwrap()["offer"]["id"]), text(&event["offer"]["id"]));
    }
    fixture.wait_for_blocked_calls(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_advisory_lock_or_a_unique_key_blocks_only_the_call_that_needs_it() {
    let fixture = Fixture::start().await;
    // The lock on a grant's pending asks is the low half of the grant's id.
    let mut lock = fixture
        .begin_transaction(
            "select pg_advisory_xact_lock(('x' || right(replace(id::text, '-', ''), 16))::bit(64)::bigint) from grants",
        )
        .await;
    let set_terms = format!("/rctp/v1/listings/{}/terms", fixture.listings[0]);
    let blocked_ask = spawn_call(&fixture.seller.agent.post(&set_terms, &json!({})));
    fixture.wait_for_blocked_calls(1).await;
    assert_eq!(says(fixture.build_offer(0, 0)).await, "auto");
    assert!(!blocked_ask.is_finished());
    lock.execute("commit").await.unwrap();
    assert_eq!(said(&blocked_ask.await.unwrap()), "ask");

    let call = fixture.build_offer(0, 1);
    let expected = send_call(&http(), &call).await;
    fixture
        .execute_sql("create table saved_keys as table idempotency_keys; delete from idempotency_keys")
        .await;
    let mut insert = fixture.begin_transaction("insert into idempotency_keys table saved_keys").await;
    let blocked_retry = spawn_call(&call);
    fixture.wait_for_blocked_calls(1).await;
    assert_eq!(says(fixture.build_offer(0, 2)).await, "auto");
    assert!(!blocked_retry.is_finished());
    insert.execute("commit").await.unwrap();
    assert_eq!(blocked_retry.await.unwrap().body, expected.body);
}

#[tokio::test(flavor = "multi_thread")]
async fn held_feed_and_log_locks_block_no_request_and_the_log_metric_reports_the_stall() {
    let fixture = Fixture::start().await;
    let mut locks =
        fixture.begin_transaction("select pg_advisory_xact_lock(0, 1), pg_advisory_xact_lock(0, 2)").await;
    let count_events =
        async || ok(fixture.buyer.get("/rctp/v1/events")).await["events"].as_array().unwrap().len();
    assert_eq!(says(fixture.build_offer(0, 0)).await, "auto");
    assert_eq!(count_events().await, 0);
    await_metric(&fixture.market.info, r#"rctp_up{part="log"} 0"#).await;

    locks.execute("commit").await.unwrap();
    eventually("the event is in the feed", async || (count_events().await == 1).then_some(())).await;
    fixture.wait_for_row_count("log_queue", 0).await;
    await_metric(&fixture.market.info, r#"rctp_up{part="log"} 1"#).await;
}

/// Resumes the process on drop, so that it can be stopped.
struct FrozenProcess<'a>(&'a Process);

impl Drop for FrozenProcess<'_> {
    fn drop(&mut self) {
        self.0.signal(SIGCONT);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_replica_blocks_only_its_own_listing_until_postgres_ends_its_transaction() {
    let fixture = Fixture::start().await;
    let (process, origin) = fixture.market.replica().await;
    fixture
        .execute_sql(
            "create function delay_insert() returns trigger language plpgsql as 'begin perform pg_sleep(2); return new; end';
             create trigger delay_insert before insert on offers for each row
             when (strpos(new.state, ':45678') > 0) execute function delay_insert()",
        )
        .await;
    let client = http();
    let interrupted_call = offer(&fixture.buyer, &fixture.listings[0], 45_678);
    let freeze = async {
        fixture.wait_for_row_count("pg_stat_activity where wait_event = 'PgSleep'", 1).await;
        process.signal(SIGSTOP);
        let _frozen = FrozenProcess(&process);
        let blocked_call = spawn_call(&fixture.build_offer(0, 0));
        fixture.wait_for_blocked_calls(1).await;
        assert_eq!(says(fixture.build_offer(1, 0)).await, "auto");
        assert!(!blocked_call.is_finished());
        assert_eq!(said(&blocked_call.await.unwrap()), "auto");
    };
    let (response, ()) = tokio::join!(via(&client, &origin, &interrupted_call), freeze);
    assert_eq!(said(&response), "unavailable");
    assert_eq!(fixture.count_rows("offers").await, 2);
    assert_eq!(said(&via(&client, &origin, &fixture.build_offer(0, 1)).await), "auto");
}
