//! TLS, several upstreams, probes, stopping and upgrading.

mod database;
mod deadlines;

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use axum::Router;
use futures_util::future::join_all;
use http::{Method, StatusCode, Version};
use nix::sys::signal::SIGTERM;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    harness::{Market, Recorder, eventually, http, said, serve, via},
    neighbours::{await_metric, certify, free_address, run},
};

#[tokio::test]
async fn clients_and_postgres_get_tls_and_a_renewed_certificate_needs_no_restart() {
    let market = Market::start(&[], "").await;
    let (dir, data) = (market.dir.path(), market.dir.path().join("postgres/data"));
    ["first", "second", "postgres"].iter().for_each(|name| certify(dir, name));
    for (from, to) in [("postgres.pem", "server.crt"), ("postgres.key", "server.key")] {
        fs::copy(dir.join(from), data.join(to)).unwrap();
        chown(data.join(to), Some(fs::metadata(&data).unwrap().uid()), None).unwrap();
    }
    let url =
        format!("{}?sslmode=verify-full&sslrootcert={}/ca.pem", market.info.database_url, dir.display());
    let mut replica = market.replica_with(&format!(
        "public_url = 'https://localhost'\ndatabase.url = '{url}'\ntls.cert_file = 'first.pem'\ntls.key_file = 'first.key'\n\
         admin.tls.cert_file = 'second.pem'\nadmin.tls.key_file = 'second.key'"
    ));
    let (passed, printed) = run(&mut replica.command(&["check", "--data"]));
    assert!(!passed && printed.contains("TLS"), "{printed}");
    fs::write(data.join("postgresql.auto.conf"), "ssl = on").unwrap();
    market.info.admin(Method::POST, "/admin/v1/sandbox/database/start", &json!({})).await.unwrap();
    let _process = replica.serve(&[]).await;
    assert_eq!(run(&mut replica.command(&["check", "--running"])), (true, "ready\n".into()));

    replica.origin = replica.origin.replace("http:", "https:");
    let client = || {
        let authority = reqwest::Certificate::from_pem(&fs::read(dir.join("ca.pem")).unwrap()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([authority]).tls_info(true)
    };
    let agent = market.agent().await;
    let agent = rctp_client::Agent::new(
        "https://localhost".parse().unwrap(),
        agent.profile().clone(),
        agent.key().clone(),
    )
    .unwrap();
    for client in [client().http1_only(), client()] {
        assert_eq!(
            said(&via(&client.build().unwrap(), &replica.origin, &agent.get("/rctp/v1/listings")).await),
            "auto"
        );
    }
    let served = async || {
        let response =
            client().build().unwrap().get(format!("{}/rctp/v1/keys", replica.origin)).send().await.unwrap();
        assert_eq!(response.version(), Version::HTTP_2);
        response.extensions().get::<reqwest::tls::TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
    };
    let first = served().await;
    fs::copy(dir.join("second.pem"), dir.join("first.pem")).unwrap();
    eventually("half a renewal is reported", async || {
        replica.log().contains("is not the key of").then_some(())
    })
    .await;
    assert_eq!(served().await, first);
    fs::copy(dir.join("second.key"), dir.join("first.key")).unwrap();
    eventually("the new certificate is served", async || (served().await != first).then_some(())).await;
}

#[tokio::test]
async fn calls_go_to_each_healthy_upstream_and_readiness_outlasts_the_database() {
    let is_sick = Arc::new(AtomicBool::new(false));
    let flag = is_sick.clone();
    let ailing = Recorder::start(move |_, head, _| {
        let fails = head.uri == "/health" && flag.load(SeqCst);
        (if fails { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }, json!({}))
    });
    let upstreams = [ailing.await, Recorder::agreeable().await];
    let addresses =
        json!([upstreams[0].url, upstreams[1].url, free_address()]).to_string().replace("http://", "");
    let market =
        Market::start(&[], &format!("upstream.addresses = {addresses}\nupstream.health_path = '/health'"))
            .await;
    let agent = market.agent().await;
    let spread = async |path: &str| {
        for _ in 0..12 {
            let call = agent.post(path, &json!({})).header("x-forwarded-for", "192.0.2.9, 192.0.2.1");
            assert_eq!(said(&call.send().await.unwrap()), "auto");
        }
        upstreams.each_ref().map(|one| one.seen().iter().filter(|(head, _)| head.uri == path).count())
    };
    assert!(spread("/one").await.iter().all(|calls| *calls >= 4));
    assert_eq!(
        upstreams[1].seen().iter().find(|(head, _)| head.uri == "/one").unwrap().0.headers["x-forwarded-for"],
        "192.0.2.1"
    );
    is_sick.store(true, SeqCst);
    await_metric(&market.info, r#"rctp_upstream_addresses{health="unhealthy"} 2"#).await;

    market.info.admin(Method::POST, "/admin/v1/sandbox/database/stop", &json!({})).await.unwrap();
    assert_eq!(spread("/two").await, [0, 12]);
    for (probe, status) in
        [("/health/live", 200), ("/health/ready", 200), ("/health", 503), ("/admin/v1/parties", 401)]
    {
        assert_eq!(
            http().get(format!("{}{probe}", market.info.admin_url)).send().await.unwrap().status(),
            status,
            "{probe}"
        );
    }
    await_metric(&market.info, r#"rctp_up{part="database"} 0"#).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_loses_no_call_and_a_stop_answers_the_one_in_flight() {
    let (arrived, go_on) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (arrived.clone(), go_on.clone());
    let slow = axum::routing::post(async move || {
        signals.0.notify_one();
        signals.1.notified().await;
    });
    let upstream = serve(Router::new().route("/slow", slow).fallback(async || "{}")).await;
    let market = Market::start(&[], "rate_limit.per_operator = 0\nrate_limit.per_address = 0").await;
    let (replica, agent) = (
        market.replica_with(&format!("pid_file = 'pid'\nupstream.url = '{upstream}'")),
        market.agent().await,
    );
    let fails = |arguments: &[&str], with: &str| {
        let (started, printed) = run(&mut replica.command(arguments));
        assert!(!started && printed.contains(with), "{printed}");
    };
    fails(&["serve", "--upgrade"], "start without --upgrade");
    let mut old = replica.serve(&[]).await;
    eventually("its pid is written", async || fs::read(market.dir.path().join("pid")).ok()).await;
    fails(&["serve"], "add --upgrade");

    let is_upgraded = AtomicBool::new(false);
    let load = join_all((0..4).map(async |_| {
        let (client, mut calls) = (http(), 0);
        while !is_upgraded.load(SeqCst) {
            assert_eq!(
                said(&via(&client, &replica.origin, &agent.post("/things", &json!({}))).await),
                "auto"
            );
            calls += 1;
        }
        calls
    }));
    let upgrade = async {
        let new = replica.serve(&["--upgrade"]).await;
        assert!(eventually("the old one ends", async || old.0.try_wait().unwrap()).await.success());
        is_upgraded.store(true, SeqCst);
        new
    };
    let (calls, mut new) = tokio::join!(load, upgrade);
    assert!(calls.iter().all(|calls| *calls > 1));

    let stop = async {
        arrived.notified().await;
        new.signal(SIGTERM);
        eventually("it takes no new connection", async || {
            std::net::TcpStream::connect(replica.origin.replace("http://", "")).err()
        })
        .await;
        go_on.notify_one();
    };
    let (client, call) = (http(), agent.post("/slow", &json!({})));
    assert_eq!(said(&tokio::join!(via(&client, &replica.origin, &call), stop).0), "auto");
    assert!(new.0.wait().unwrap().success());
}
