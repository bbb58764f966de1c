//! A slow profile host delays only its own callers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::{Json, Router};
use futures_util::{StreamExt, stream::FuturesUnordered};
use rctp_client::{Agent, profile};
use rctp_wire::key::SigningKey;
use tokio::sync::watch;

use crate::harness::{Market, eventually, operator, said, says, serve};

/// Serves one profile at every path. Except at `/fast`, and for the first `/rotating`, it responds only
/// once `release` is set.
struct SlowHost {
    origin: String,
    key: SigningKey,
    blocked_count: Arc<AtomicUsize>,
    release: watch::Sender<bool>,
}

impl SlowHost {
    async fn start() -> Self {
        let key = SigningKey::generate().unwrap();
        let document = profile::document(&[key.public()], &operator(), None);
        let (release, released) = watch::channel(false);
        let blocked_count = Arc::new(AtomicUsize::new(0));
        let counter = blocked_count.clone();
        let rotating_count = Arc::new(AtomicUsize::new(0));
        let handler = async move |uri: http::Uri| {
            let is_fast = uri == "/fast" || (uri == "/rotating" && rotating_count.fetch_add(1, SeqCst) == 0);
            if !is_fast {
                counter.fetch_add(1, SeqCst);
                released.clone().wait_for(|is_released| *is_released).await.unwrap();
            }
            Json(document)
        };
        Self { origin: serve(Router::new().fallback(handler)).await, key, blocked_count, release }
    }

    fn create_agent(&self, template: &Agent, path: &str) -> Agent {
        template.with_identity(format!("{}{path}", self.origin).parse().unwrap(), self.key.clone())
    }
}

async fn list_listings(agent: Agent) -> String {
    says(agent.get("/rctp/v1/listings")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn three_hundred_profiles_on_a_slow_host_block_neither_other_hosts_nor_a_registered_party() {
    let market = Market::start(&["--no-actors"], "").await;
    let (host, other_agent) = (SlowHost::start().await, market.agent().await);
    let holder = host.create_agent(&other_agent, "/fast");
    market.register(&holder, "holder").await;

    let send = |index| tokio::spawn(list_listings(host.create_agent(&other_agent, &format!("/{index}"))));
    let mut requests: FuturesUnordered<_> = (0..300).map(send).collect();
    assert_eq!(requests.next().await.unwrap().unwrap(), "unavailable");
    assert_eq!(host.blocked_count.load(SeqCst), 8);
    assert_eq!(list_listings(holder).await, "auto");
    assert_eq!(list_listings(other_agent).await, "auto");

    host.release.send_replace(true);
    let results: Vec<_> = requests.map(Result::unwrap).collect().await;
    assert!(results.iter().any(|result| result == "auto"), "{results:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registered_party_is_fetched_while_slow_hosts_fill_the_unregistered_pool() {
    let market = Market::start(&["--no-actors"], "").await;
    let holder = market.agent().await;
    market.register(&holder, "holder").await;
    let mut hosts = Vec::new();
    for _ in 0..33 {
        hosts.push(SlowHost::start().await);
    }
    let agents =
        hosts.iter().flat_map(|host| (0..8).map(|index| host.create_agent(&holder, &format!("/{index}"))));
    let mut requests: FuturesUnordered<_> = agents.map(|agent| tokio::spawn(list_listings(agent))).collect();
    assert_eq!(requests.next().await.unwrap().unwrap(), "unavailable");
    assert_eq!(list_listings(holder).await, "auto");
    assert_eq!(hosts.iter().map(|host| host.blocked_count.load(SeqCst)).sum::<usize>(), 256);
    for host in &hosts {
        host.release.send_replace(true);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_wait_for_a_refresh_hold_no_admission_permit() {
    let market = Market::start(&["--no-actors"], "").await;
    let (host, other_agent) = (SlowHost::start().await, market.agent().await);
    let agent = host.create_agent(&other_agent, "/rotating");
    assert_eq!(list_listings(agent.clone()).await, "auto");

    // More requests than there are permits. Each names an unknown key, which forces a refresh.
    let agent = agent.with_identity(agent.profile().clone(), SigningKey::generate().unwrap());
    let request = agent.get("/rctp/v1/listings").sign().unwrap();
    let client = crate::harness::http();
    let send = |_| tokio::spawn(client.execute(request.try_clone().unwrap()));
    let requests: FuturesUnordered<_> = (0..800).map(send).collect();
    eventually("every request is connected", async || {
        let metrics = crate::neighbours::metrics(&market.info).await;
        let count = metrics.lines().find_map(|line| line.strip_prefix("rctp_open_connections "))?;
        (count.parse::<usize>().unwrap() >= 800 || requests.iter().any(|task| task.is_finished()))
            .then_some(())
    })
    .await;
    assert_eq!(list_listings(other_agent).await, "auto");

    host.release.send_replace(true);
    for response in requests.collect::<Vec<_>>().await {
        assert_eq!(
            said(&rctp_client::Answer::read(response.unwrap().unwrap()).await.unwrap()),
            "key_not_found"
        );
    }
}
