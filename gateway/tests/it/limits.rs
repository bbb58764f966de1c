//! Rate limits, alone and shared. The submodules cover the other limits.

mod connections;
mod fetches;
mod holder_claims;
mod memory;

use std::time::Instant;

use futures_util::{StreamExt, stream::FuturesUnordered};
use http::Method;
use nix::sys::signal::{SIGCONT, SIGKILL, SIGSTOP};
use rctp_client::{Agent, Answer};
use rctp_gateway::sandbox::throwaway_dir;
use rctp_wire::event::Checkpoint;
use serde_json::json;

use crate::{
    harness::{Market, Recorder, deal_terms, http, ok, redeem, said, says, sgd, text, via},
    neighbours::{await_metric, certify, free_address, redis},
};

/// Calls the replicas in turn until both have refused. Says whether, however long that took, they
/// let by no more than one of them alone may.
async fn share_one_limit(origins: [&str; 2], agent: &Agent, per_second: f64) -> bool {
    let (client, started, mut passed, mut refused) = (http(), Instant::now(), 0.0, [0, 0]);
    for turn in (0..2).cycle() {
        match &*said(&via(&client, origins[turn], &agent.get("/things")).await) {
            "auto" => passed += 1.0,
            "rate_limited" => refused[turn] += 1,
            other => panic!("a call was lost: {other}"),
        }
        if refused.iter().all(|count| *count > 0) {
            break;
        }
    }
    passed <= per_second * (1.0 + started.elapsed().as_secs_f64())
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_limits_through_redis_and_lose_no_call_without_it() {
    let (dir, port, upstream) =
        (throwaway_dir().unwrap(), free_address().port(), Recorder::agreeable().await);
    certify(dir.path(), "redis");
    let mut server = redis(dir.path(), port).await;
    let settings = format!(
        "redis.url = 'rediss://localhost:{port}'\nredis.ca_file = '{}/ca.pem'\nrate_limit.per_operator = 2\nupstream.url = '{}'",
        dir.path().display(),
        upstream.url
    );
    let market = Market::start(&[], &settings).await;
    let replica = market.replica_with("");
    let (_process, origins) = (replica.serve(&[]).await, [market.info.url.as_str(), &replica.origin]);
    let unlimited = market.agent().await;
    let party = json!({"profile": unlimited.profile(), "roles": ["operator"], "rate_limit": 100_000});
    for info in [&market.info, &replica.info] {
        info.admin(Method::PUT, "/admin/v1/parties", &party).await.unwrap();
    }

    for fault in [SIGSTOP, SIGKILL] {
        for info in [&market.info, &replica.info] {
            await_metric(info, r#"rctp_up{part="redis"} 1"#).await;
        }
        assert!(share_one_limit(origins, &market.agent().await, 2.0).await);
        for call in 0..60 {
            if call == 20 {
                server.signal(fault);
            }
            assert_eq!(said(&via(&http(), origins[call % 2], &unlimited.get("/things")).await), "auto");
        }
        await_metric(&replica.info, r#"rctp_up{part="redis"} 0"#).await;
        // It returns, so each replica still refuses by itself.
        share_one_limit(origins, &market.agent().await, 2.0).await;
        server.signal(SIGCONT);
    }
    server.0.wait().unwrap();
    let _again = redis(dir.path(), port).await;
    await_metric(&replica.info, r#"rctp_up{part="redis"} 1"#).await;
}

#[tokio::test]
async fn an_address_is_limited_before_verification_but_never_a_holders_event() {
    let market = Market::start(&["--no-actors"], "").await;
    let (mut seller, buyer, holder) =
        (market.seller("a", market.agent().await).await, market.agent().await, market.agent().await);
    market.register(&holder, "holder").await;
    let listing = seller.list(40_000).await;
    let deal = seller.agree(&listing, &buyer).await;
    ok(redeem(&buyer, &deal)).await;
    let replica = market.replica_with("rate_limit.per_address = 1\nrate_limit.per_operator = 1");
    let (_process, client) = (replica.serve(&[]).await, http());

    let unsigned = async |from: &str| {
        let request = client.get(format!("{}/orders/1", replica.origin)).header("x-forwarded-for", from);
        said(&Answer::read(request.send().await.unwrap()).await.unwrap())
    };
    while unsigned("2001:db8::1").await != "rate_limited" || unsigned("2001:db8::2").await != "rate_limited" {
    }
    assert_eq!(unsigned("2001:db8:0:1::1").await, "signature_missing");

    let mut event = holder.event(text(&deal["id"]).parse().unwrap(), Checkpoint::FundsHeld);
    event.amount = serde_json::from_value(sgd(45_000)).unwrap();
    let body = json!({"event": rctp_wire::jws::Claims::sign(&event, holder.key()).unwrap()});
    let path = format!("/rctp/v1/deals/{}/events", text(&deal["id"]));
    while said(&via(&client, &replica.origin, &holder.get("/rctp/v1/events")).await) != "rate_limited" {}
    for _ in 0..10 {
        assert_eq!(said(&via(&client, &replica.origin, &holder.post(&path, &body)).await), "auto");
    }
    let impostor = buyer.with_identity(holder.profile().clone(), buyer.key().clone());
    assert_eq!(says(impostor.post(&path, &body)).await, "key_not_found");
    assert!(!replica.log().contains("2001:db8"));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_past_its_room_are_shed_with_no_effect_and_plain_traffic_goes_on() {
    let upstream = Recorder::agreeable().await;
    let market = Market::start(&["--upstream", &upstream.url], "offer_budget.per_operator = 1000").await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let listing = seller.list(40_000).await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    // A lock would not do: requests that wait for one are limited before they fill the permits.
    let stall = "create table resume ();
        create function stall() returns trigger language plpgsql as $$ begin
            while not exists (select from resume) loop perform pg_sleep(0.05); end loop; return new;
        end $$;
        create trigger stall before insert on offers for each row execute function stall()";
    sqlx::raw_sql(stall).execute(&database).await.unwrap();

    let body = |person: usize| json!({"listing_id": listing, "deal_terms": deal_terms(50_000), "buyer_ref": person.to_string()});
    let send = async |person| buyer.post("/rctp/v1/offers", &body(person)).send().await.unwrap();
    let mut calls: FuturesUnordered<_> = (0..800).map(send).collect();
    let first = calls.next().await.unwrap();
    assert!(first.status == 503 && first.headers["retry-after"] == "1");
    assert!(String::from_utf8_lossy(&first.body).contains("overloaded"));
    assert_eq!(says(buyer.get("/things")).await, "auto");
    sqlx::query("insert into resume default values").execute(&database).await.unwrap();

    let rest: Vec<_> = calls.collect().await;
    let served = rest.iter().filter(|answer| answer.status == 201).count() as i64;
    assert!(served > 0 && rest.iter().all(|answer| answer.status == 201 || answer.status == 503));
    assert_eq!(
        sqlx::query_scalar::<_, i64>("select count(*) from offers").fetch_one(&database).await.unwrap(),
        served
    );
}
