//! A forged claim to be a holder gains no lasting exemption, and does not cost the holder its own.

use rctp_client::{Agent, Answer};
use rctp_wire::id::DealId;
use serde_json::json;

use crate::harness::{Market, http, said};

#[tokio::test]
async fn a_forger_is_rate_limited_and_the_holder_is_not() {
    let market = Market::start(&["--no-actors"], "").await;
    let (holder, other_agent) = (market.agent().await, market.agent().await);
    market.register(&holder, "holder").await;
    let forger = other_agent.with_identity(holder.profile().clone(), other_agent.key().clone());
    let replica = market.replica_with("rate_limit.per_address = 1\nrate_limit.per_operator = 1");
    let _process = replica.serve(&[]).await;
    let path = format!("/rctp/v1/deals/{}/events", DealId::default());
    let post_event = async |client: &reqwest::Client, agent: &Agent, address: &str| {
        let mut request = agent.post(&path, &json!({})).header("x-forwarded-for", address).sign().unwrap();
        *request.url_mut() = format!("{}{path}", replica.origin).parse().unwrap();
        said(&Answer::read(client.execute(request).await.unwrap()).await.unwrap())
    };
    // The body has no event, so this is the response once the signature is verified.
    const VERIFIED: &str = "invalid_request";

    let (holder_client, forger_client) = (http(), http());
    assert_eq!(post_event(&holder_client, &holder, "192.0.2.1").await, VERIFIED);
    for address in ["192.0.2.2", "192.0.2.1"] {
        let mut results = Vec::new();
        for _ in 0..20 {
            results.push(post_event(&forger_client, &forger, address).await);
            assert_eq!(post_event(&holder_client, &holder, "192.0.2.1").await, VERIFIED);
            assert_eq!(post_event(&forger_client, &holder, "192.0.2.3").await, VERIFIED);
        }
        assert_eq!(results[0], "key_not_found");
        assert!(results.iter().any(|result| result == "rate_limited"), "{results:?}");
    }
}
