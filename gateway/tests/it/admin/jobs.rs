//! A hung, failing or unreadable job delays only its own deal.

use std::sync::{Arc, Mutex};

use axum::{Json, Router, extract::Path, routing::post};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    harness::{Market, eventually, serve, text},
    neighbours::await_metric,
};

/// A sandbox with two deals. Until `is_healthy` is set, its upstream does not respond to the cancellation of
/// a session whose id starts with `hung`, and responds 500 for one that starts with `failing`.
struct Fixture {
    market: Market,
    deals: Vec<Value>,
    is_healthy: watch::Sender<bool>,
    requested_sessions: Arc<Mutex<Vec<String>>>,
}

impl Fixture {
    async fn start() -> Self {
        let (is_healthy, health) = watch::channel(false);
        let requested_sessions = Arc::new(Mutex::new(Vec::new()));
        let recorded = requested_sessions.clone();
        let cancel = async move |Path(id): Path<String>| {
            recorded.lock().unwrap().push(id.clone());
            if id.starts_with("hung") {
                let _ = health.clone().wait_for(|is_healthy| *is_healthy).await;
            }
            if id.starts_with("failing") && !*health.borrow() {
                return Err(StatusCode::INTERNAL_SERVER_ERROR);
            }
            Ok(Json(
                json!({"id": id, "status": "canceled", "currency": "SGD", "line_items": [], "totals": []}),
            ))
        };
        let router = Router::new()
            .route("/checkout-sessions/{id}/cancel", post(cancel))
            .route("/checkout-sessions/{id}", axum::routing::get(async || StatusCode::INTERNAL_SERVER_ERROR));
        let arguments = ["--no-actors", "--upstream", &serve(router).await];
        let market = Market::start(&arguments, "upstream.timeout_seconds = 240").await;
        let mut seller = market.seller("a", market.agent().await).await;
        let mut deals = Vec::new();
        for _ in 0..2 {
            let listing = seller.list(40_000).await;
            deals.push(seller.agree(&listing, &market.agent().await).await);
        }
        Self { market, deals, is_healthy, requested_sessions }
    }

    async fn insert_job(&self, job: impl std::fmt::Display) {
        self.market.execute_sql(&format!("insert into jobs (job) values ('{job}')")).await;
    }

    async fn insert_cancel_job(&self, deal: &Value, session: &str) {
        self.insert_job(json!({"cancel_session": {"deal": deal, "session": session}})).await;
    }

    fn count_requests(&self, prefix: &str) -> usize {
        self.requested_sessions.lock().unwrap().iter().filter(|id| id.starts_with(prefix)).count()
    }

    async fn wait_for_requests(&self, prefix: &str, count: usize) {
        eventually(prefix, async || (self.count_requests(prefix) >= count).then_some(())).await;
    }

    async fn wait_until_no_job(&self, condition: &str) {
        let query = format!("select from jobs where {condition}");
        eventually(&query, async || (self.market.execute_sql(&query).await == 0).then_some(())).await;
    }
}

#[tokio::test]
async fn hung_cancellations_delay_only_later_jobs_of_their_own_deals() {
    const HUNG_COUNT: usize = 40;
    let fixture = Fixture::start().await;
    let [first, second] = [0, 1].map(|index| &fixture.deals[index]["id"]);
    fixture.insert_cancel_job(first, "hung").await;
    fixture.insert_cancel_job(first, "same-deal").await;
    for index in 1..HUNG_COUNT {
        fixture.insert_cancel_job(&json!(format!("deal_{index:052}")), "hung").await;
    }
    fixture.wait_for_requests("hung", HUNG_COUNT).await;

    fixture.insert_cancel_job(second, "other-deal").await;
    fixture.insert_job(json!({"wake": fixture.deals[0]["listing_id"]})).await;
    fixture.wait_until_no_job("is_wake or job like '%other-deal%'").await;
    // A renewal restores a shortened lease, so a running job is not started twice.
    fixture
        .market
        .execute_sql("update jobs set run_at = now() + interval '1h' where job like '%hung%'")
        .await;
    fixture.wait_until_no_job("run_at > now() + interval '1min'").await;
    assert_eq!([fixture.count_requests("hung"), fixture.count_requests("same-deal")], [HUNG_COUNT, 0]);

    fixture.is_healthy.send_replace(true);
    fixture.wait_for_requests("same-deal", 1).await;
}

#[tokio::test]
async fn unreadable_and_failing_jobs_are_dead_lettered_listed_and_retried() {
    let fixture = Fixture::start().await;
    let market = &fixture.market;
    let deal = &fixture.deals[0]["id"];
    fixture.insert_job("not JSON").await;
    fixture.insert_job(json!({"unknown_kind": deal})).await;
    fixture.insert_cancel_job(deal, "failing").await;
    fixture.insert_cancel_job(deal, "later").await;

    let failure = market.wait_for_log_line(&["a job failed", "responded 500"]).await;
    assert!(failure.contains(text(deal)), "{failure}");
    fixture.wait_for_requests("failing", 2).await;
    assert_eq!(fixture.count_requests("later"), 0);
    market.execute_sql("update jobs set attempts = 9 where job like '%failing%'").await;
    market.wait_for_log_line(&["a job was dead-lettered", "responded 500"]).await;
    fixture.wait_until_no_job("job like '%later%'").await;
    await_metric(&market.info, r#"rctp_jobs_total{result="dead_lettered"} 3"#).await;
    await_metric(&market.info, r#"rctp_backlog{kind="dead_jobs"} 3"#).await;

    let first_page = market.get("dead-jobs?limit=2").await;
    assert_eq!(first_page["jobs"][0]["job"], "not JSON");
    assert!(
        text(&first_page["jobs"][1]["last_error"]).contains("unreadable: unknown variant `unknown_kind`")
    );
    let second_page =
        market.get(&format!("dead-jobs?cursor={}", text(&first_page["pagination"]["cursor"]))).await;
    let failing = &second_page["jobs"][0];
    assert_eq!(failing["subject"], *deal);

    fixture.is_healthy.send_replace(true);
    for (job, action) in
        [(failing, "retry"), (&first_page["jobs"][0], "discard"), (&first_page["jobs"][1], "discard")]
    {
        let path = format!("dead-jobs/{}/{action}", job["id"]);
        assert_eq!(market.admin(Method::POST, &path, json!({})).await["job_id"], job["id"]);
        assert!(text(&market.admin(Method::POST, &path, json!({})).await).contains("No dead-letter job"));
    }
    fixture.wait_until_no_job("true").await;
}
