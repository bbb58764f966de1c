//! Rows at the head of the deadline queue that are locked or unreadable.

use http::Method;
use serde_json::{Value, json};
use sqlx::Executor;

use crate::{
    harness::{eventually, ok, text},
    neighbours::await_metric,
    races::locks::Fixture,
};

/// More than one page of the queue.
const UNREADABLE_ROW_COUNT: i64 = 130;
const DEAD_LETTERS: &str = "deadline_failures where is_dead";

async fn wait_for_log_line(fixture: &Fixture, parts: &[&str]) {
    eventually(&parts.join(", "), async || {
        let log = std::fs::read_to_string(fixture.market.dir.path().join("log")).unwrap();
        log.lines().any(|line| parts.iter().all(|part| line.contains(part))).then_some(())
    })
    .await
}

/// Makes the offer due after every row with `due_at = 1`.
async fn make_offer_due(fixture: &Fixture, offer_id: &str) {
    fixture
        .execute_sql(&format!("update offers set due_at = 2 where state::json->>'id' = '{offer_id}'"))
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn locked_and_unreadable_rows_delay_no_other_deadline_and_only_unreadable_ones_become_dead_letters() {
    let fixture = Fixture::start().await;
    let damaged_offer = text(&ok(fixture.build_offer(0, 0)).await["offer"]["id"]).to_owned();
    let healthy_offer = text(&ok(fixture.build_offer(1, 0)).await["offer"]["id"]).to_owned();

    let mut lock = fixture.lock_first_listing().await;
    fixture
        .execute_sql(&format!(
            "update offers set format = format + 100, due_at = 1 where state::json->>'id' = '{damaged_offer}';
             insert into offers (listing, id, state, due_at, buyer, seller_sees)
             select listing, gen_random_uuid(), '{{}}', 1, buyer, false
             from offers, generate_series(2, {UNREADABLE_ROW_COUNT}) where due_at = 1"
        ))
        .await;
    make_offer_due(&fixture, &healthy_offer).await;
    fixture.wait_for_row_count("offers where due_at = 2", 0).await;
    assert_eq!(fixture.count_rows("offers where due_at = 1").await, UNREADABLE_ROW_COUNT);
    assert_eq!(fixture.count_rows("deadline_failures").await, 0);

    // A full disk is not the row's fault.
    fixture
        .execute_sql(
            "create function fail_write() returns trigger language plpgsql as 'begin raise disk_full; end';
             create trigger fail_write before insert on offers for each row execute function fail_write()",
        )
        .await;
    make_offer_due(&fixture, &healthy_offer).await;
    wait_for_log_line(&fixture, &[&healthy_offer, "disk_full"]).await;
    assert_eq!(fixture.count_rows("deadline_failures").await, 0);
    fixture.execute_sql("drop function fail_write cascade").await;

    lock.execute("commit").await.unwrap();
    fixture.wait_for_row_count("deadline_failures where not is_dead", UNREADABLE_ROW_COUNT).await;
    make_offer_due(&fixture, &healthy_offer).await;
    fixture.wait_for_row_count("offers where due_at <= 2", 0).await;

    // The longest retry delay is 300 s.
    eventually("every unreadable row is a dead letter", async || {
        fixture.market.info.advance(300).await.unwrap();
        (fixture.count_rows(DEAD_LETTERS).await == UNREADABLE_ROW_COUNT).then_some(())
    })
    .await;
    assert_eq!(fixture.count_rows("deadline_failures where attempts <> 10").await, 0);
    await_metric(&fixture.market.info, r#"rctp_backlog{kind="dead_deadlines"} 130"#).await;
    await_metric(&fixture.market.info, r#"rctp_backlog{kind="deadlines"} 0"#).await;
    wait_for_log_line(&fixture, &[&damaged_offer, "dead letter", "has format 10"]).await;

    let call_admin = async |method, path: &str| {
        fixture
            .market
            .info
            .admin(method, &format!("/admin/v1/dead-deadlines{path}"), &json!({}))
            .await
            .unwrap()
    };
    let first_page = call_admin(Method::GET, "").await;
    let second_page =
        call_admin(Method::GET, &format!("?cursor={}", text(&first_page["pagination"]["cursor"]))).await;
    let dead_letters: Vec<&Value> =
        [&first_page, &second_page].iter().flat_map(|page| page["deadlines"].as_array().unwrap()).collect();
    assert_eq!(dead_letters.len() as i64, UNREADABLE_ROW_COUNT);
    let listed = dead_letters.iter().find(|row| row["id"] == damaged_offer).unwrap();
    assert_eq!((text(&listed["kind"]), &listed["attempts"]), ("offer", &json!(10)));
    assert!(text(&listed["error"]).contains("has format 10"), "{listed}");

    fixture.execute_sql("update offers set format = format - 100 where format > 100").await;
    assert_eq!(
        call_admin(Method::POST, "/retry").await,
        json!({"retried": UNREADABLE_ROW_COUNT, "skipped": 0})
    );
    fixture.wait_for_row_count(DEAD_LETTERS, UNREADABLE_ROW_COUNT - 1).await;
    fixture.market.info.advance(1).await.unwrap();
    assert_eq!(fixture.count_rows("deadline_failures").await, UNREADABLE_ROW_COUNT - 1);
}
