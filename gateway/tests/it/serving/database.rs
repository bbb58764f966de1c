//! A database that is read-only, silent, or not durable.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use http::Method;
use rctp_gateway::sandbox::Info;
use serde_json::json;
use sqlx::Executor;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::{
    harness::{Market, eventually, http, said, says, via},
    neighbours::{await_metric, run},
    races::locks::Fixture,
};

async fn wait_for_health(info: &Info, expected_status: u16, expected_text: &str) {
    eventually(&format!("/health is {expected_status}"), async || {
        let response = http().get(format!("{}/health", info.admin_url)).send().await.unwrap();
        (response.status() == expected_status && response.text().await.unwrap().contains(expected_text))
            .then_some(())
    })
    .await
}

async fn assert_read_only(fixture: &Fixture) {
    wait_for_health(&fixture.market.info, 503, "read-only").await;
    assert_eq!(says(fixture.build_offer(0, 0)).await, "unavailable");
    assert_eq!(says(fixture.buyer.get("/rctp/v1/listings")).await, "auto");
    await_metric(&fixture.market.info, r#"rctp_up{part="database"} 0"#).await;
}

/// Once `/health` is 200, the first write on a lane and on each pooled connection must succeed.
async fn assert_recovered(fixture: &Fixture, buyer_ref: usize) {
    wait_for_health(&fixture.market.info, 200, "ready").await;
    assert_eq!(says(fixture.build_offer(0, buyer_ref)).await, "auto");
    for _ in 0..16 {
        fixture.market.register(&fixture.buyer, "operator").await;
    }
    for part in ["database", "guard_index"] {
        await_metric(&fixture.market.info, &format!(r#"rctp_up{{part="{part}"}} 1"#)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_resume_after_a_read_only_period_and_after_a_standby_is_promoted() {
    let fixture = Fixture::start().await;
    let mut session = fixture
        .begin_transaction(
            "alter database postgres set default_transaction_read_only = on; commit;
             select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'rctp'",
        )
        .await;
    assert_read_only(&fixture).await;
    session.execute("alter database postgres reset default_transaction_read_only").await.unwrap();
    assert_recovered(&fixture, 1).await;

    std::fs::write(fixture.market.dir.path().join("postgres/data/standby.signal"), "").unwrap();
    fixture.market.info.admin(Method::POST, "/admin/v1/sandbox/database/start", &json!({})).await.unwrap();
    assert_read_only(&fixture).await;
    fixture.execute_sql("select pg_promote()").await;
    assert_recovered(&fixture, 2).await;
}

/// A TCP relay to Postgres. A connection that it silences stays open, and carries no more bytes.
#[derive(Default)]
struct Relay {
    /// While it is true, every connection is silenced. None of those recovers when it becomes false.
    is_silent: watch::Sender<bool>,
    has_silenced_log_query: AtomicBool,
    /// Silent connections that the gateway has not closed.
    silent_count: AtomicUsize,
}

impl Relay {
    /// Returns the database URL that leads through the relay.
    async fn start(self: Arc<Self>, database_url: &str) -> url::Url {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut url = url::Url::parse(database_url).unwrap();
        let database_port = url.port().unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(self.clone().relay_connection(client, database_port));
            }
        });
        url
    }

    async fn relay_connection(self: Arc<Self>, mut client: TcpStream, database_port: u16) -> io::Result<()> {
        let mut is_silent = self.is_silent.subscribe();
        let mut server = TcpStream::connect(("127.0.0.1", database_port)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (mut client_reader, mut client_writer) = client.split();
        let (mut server_reader, mut server_writer) = server.split();
        let forward_until_log_query = async {
            let mut buffer = vec![0; 65_536];
            while let length @ 1.. = client_reader.read(&mut buffer).await? {
                let is_log_query =
                    memchr::memmem::find(&buffer[..length], b"min(id) from log_queue").is_some();
                if is_log_query && !self.has_silenced_log_query.swap(true, SeqCst) {
                    return Ok(());
                }
                server_writer.write_all(&buffer[..length]).await?;
            }
            Err(io::Error::from(io::ErrorKind::UnexpectedEof))
        };
        tokio::select! {
            biased;
            () = async { drop(is_silent.wait_for(|is_silent| *is_silent).await) } => {}
            result = forward_until_log_query => result?,
            result = io::copy(&mut server_reader, &mut client_writer) => return result.map(drop),
        }
        self.silent_count.fetch_add(1, SeqCst);
        let _ = io::copy(&mut client_reader, &mut io::sink()).await;
        self.silent_count.fetch_sub(1, SeqCst);
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_connections_time_out_and_are_replaced_and_the_metrics_report_it() {
    let fixture = Fixture::start().await;
    let relay = Arc::new(Relay::default());
    let database_url = relay.clone().start(&fixture.market.info.database_url).await;
    let replica = fixture.market.replica_with(&format!("database.url = '{database_url}'"));
    let _process = replica.serve(&[]).await;
    let assert_serving = async |buyer_ref| {
        for call in [fixture.build_offer(0, buyer_ref), fixture.buyer.get("/rctp/v1/listings")] {
            assert_eq!(said(&via(&http(), &replica.origin, &call).await), "auto");
        }
    };

    // The sequencer's first query gets no response.
    assert_serving(0).await;
    await_metric(&replica.info, r#"rctp_up{part="log"} 1"#).await;
    eventually("the timeout is logged", async || {
        let is_timeout =
            |line: &str| line.contains(r#""part":"log""#) && line.contains("did not respond within 12s");
        replica.log().lines().any(is_timeout).then_some(())
    })
    .await;

    relay.is_silent.send_replace(true);
    wait_for_health(&replica.info, 503, "").await;
    await_metric(&replica.info, r#"rctp_up{part="log"} 0"#).await;
    assert_ne!(relay.silent_count.load(SeqCst), 0);

    relay.is_silent.send_replace(false);
    wait_for_health(&replica.info, 200, "ready").await;
    assert_serving(1).await;
    await_metric(&replica.info, r#"rctp_up{part="log"} 1"#).await;
    eventually("the silent connections are closed", async || {
        (relay.silent_count.load(SeqCst) == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn check_refuses_settings_that_can_lose_a_commit_and_a_running_gateway_reports_them() {
    let market = Market::start(&["--no-actors"], "").await;
    let database = sqlx::PgPool::connect(&market.info.database_url).await.unwrap();
    let assert_check = |setting: &str, expected: &str| {
        let url = format!("{}?options=-c%20{setting}", market.info.database_url);
        let replica = market.replica_with(&format!("database.url = '{url}'"));
        let (is_success, output) = run(&mut replica.command(&["check", "--data"]));
        assert!(output.contains(expected) && is_success == expected.starts_with("ok"), "{setting}: {output}");
    };
    assert_check("synchronous_commit=local", "ok      database");
    assert_check("default_transaction_read_only=on", "read-only");

    database.execute("alter table jobs set unlogged").await.unwrap();
    assert_check("synchronous_commit=on", "unlogged tables: jobs");
    await_metric(&market.info, r#"rctp_up{part="durability"} 0"#).await;
    database.execute("alter table jobs set logged").await.unwrap();

    for statement in ["alter system set synchronous_standby_names = 'standby'", "select pg_reload_conf()"] {
        database.execute(statement).await.unwrap();
    }
    for level in ["local", "remote_write"] {
        let expected = format!("synchronous_commit = {level} and synchronous_standby_names = 'standby'");
        assert_check(&format!("synchronous_commit={level}"), &expected);
    }
    for level in ["on", "remote_apply"] {
        assert_check(&format!("synchronous_commit={level}"), "ok      database");
    }
}
