//! The authorization server.

use http::Method;
use rctp_client::oauth::Server;
use rctp_gateway::{
    clock::real_time,
    sandbox::{Answers, Person},
};
use rctp_wire::{action::Action, jws, key::SigningKey};
use serde_json::{Value, json};
use url::Url;

use crate::harness::{CALLBACK, Market, http, says, text};

fn with(url: &Url, name: &str, change: impl Fn(&str) -> String) -> Url {
    let pairs = url
        .query_pairs()
        .map(|(key, value)| (key.clone(), if key == name { change(&value) } else { value.into() }));
    Url::parse_with_params(&url[..url::Position::AfterPath], pairs).unwrap()
}

#[tokio::test]
async fn a_bad_request_is_refused_before_the_seller_is_asked() {
    let market = Market::start(&[], "").await;
    let url =
        Server::discover(&market.agent().await).await.unwrap().request(&[Action::OfferAccept], CALLBACK).url;
    let location = async |url: Url| {
        let response = http().get(url).send().await.unwrap();
        response
            .headers()
            .get("location")
            .map(|location| location.to_str().unwrap().to_owned())
            .unwrap_or_default()
    };
    assert!(location(url.clone()).await.contains("/sign-in"));
    let padded = location(with(&url, "code_challenge", |challenge| format!("{challenge}="))).await;
    assert!(
        padded.starts_with(CALLBACK)
            && ["error=invalid_request", "padding", "state=", "iss="]
                .iter()
                .all(|part| padded.contains(part))
    );
    assert!(
        location(with(&url, "code_challenge_method", |_| "plain".into()))
            .await
            .contains("error=invalid_request")
    );
    assert!(
        location(with(&url, "scope", |_| "dev.rctp.deal:sign_contract".into()))
            .await
            .contains("error=invalid_scope")
    );
    assert_eq!(location(with(&url, "redirect_uri", |_| "https://elsewhere.example/".into())).await, "");
}

#[tokio::test]
async fn a_code_works_once_for_its_own_client_and_verifier() {
    let market = Market::start(&[], "").await;
    let (ours, theirs) = (
        Server::discover(&market.agent().await).await.unwrap(),
        Server::discover(&market.agent().await).await.unwrap(),
    );
    let mut person = Person::sign_in(&market.info, "a").await.unwrap();
    let mut consent = async |url: &Url| -> Url {
        text(&person.approve(url.as_str(), &Answers::new()).await.unwrap()["redirect"]).parse().unwrap()
    };

    let pending = ours.request(&[Action::OfferAccept], CALLBACK);
    let redirect = consent(&pending.url).await;
    assert!(theirs.finish(&pending, &redirect).await.err().unwrap().to_string().contains("invalid_grant"));
    assert_eq!(ours.finish(&pending, &redirect).await.unwrap().scope, "dev.rctp.deal:offer_accept");
    assert!(ours.finish(&pending, &redirect).await.err().unwrap().to_string().contains("invalid_grant"));

    let redirect =
        consent(&with(&pending.url, "code_challenge", |_| rctp_gateway::keys::random().to_string())).await;
    assert!(ours.finish(&pending, &redirect).await.err().unwrap().to_string().contains("code_verifier"));
    assert!(
        text(&person.decline(pending.url.as_str()).await.unwrap()["redirect"])
            .contains("error=access_denied")
    );
}

#[tokio::test]
async fn a_refresh_can_race_moves_the_grant_to_a_new_key_and_ends_with_revocation() {
    let (market, old, new) =
        (Market::start(&[], "").await, SigningKey::generate().unwrap(), SigningKey::generate().unwrap());
    let seller = market.seller("a", market.agent_with(&old, &[&new], None).await).await;
    let moved = seller.agent.with_identity(seller.agent.profile().clone(), new);
    let (server, token) = (Server::discover(&moved).await.unwrap(), &seller.tokens.refresh_token);

    let (one, two) = tokio::join!(server.refresh(token), server.refresh(token));
    for tokens in [one.unwrap(), two.unwrap()] {
        assert_eq!(tokens.grant_id, seller.tokens.grant_id);
        assert_eq!(says(moved.with_token(&tokens.access_token).get("/rctp/v1/listings")).await, "auto");
        assert_eq!(
            says(seller.agent.with_token(&tokens.access_token).get("/rctp/v1/listings")).await,
            "key_mismatch"
        );
    }
    let stranger = Server::discover(&market.agent().await).await.unwrap();
    assert!(stranger.refresh(token).await.is_err());
    stranger.revoke(&seller.tokens.access_token).await.unwrap();
    assert_eq!(says(seller.agent.get("/rctp/v1/listings")).await, "auto");

    server.revoke(token).await.unwrap();
    assert_eq!(says(seller.agent.get("/rctp/v1/listings")).await, "grant_revoked");
    assert!(server.refresh(token).await.err().unwrap().to_string().contains("invalid_grant"));
}

#[tokio::test]
async fn a_client_assertion_is_checked_and_an_outage_is_never_a_401() {
    let market = Market::start(&[], "").await;
    let seller = market.seller("a", market.agent().await).await;
    let (id, now, endpoint) =
        (seller.agent.profile(), real_time().unix(), format!("{}/rctp/oauth/token", market.info.url));
    let status = async |changes: Value, key: &SigningKey| {
        let mut claims = json!({"iss": id, "sub": id, "aud": [endpoint], "exp": now + 3600});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let form = json!({
            "grant_type": "refresh_token",
            "refresh_token": seller.tokens.refresh_token,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": jws::sign_payload("JWT", claims.to_string().as_bytes(), key).unwrap(),
        });
        http().post(&endpoint).form(&form).send().await.unwrap().status()
    };
    let key = seller.agent.key();
    assert_eq!(status(json!({}), key).await, 200);
    assert_eq!(status(json!({}), &SigningKey::generate().unwrap()).await, 401);
    for changes in [
        json!({"aud": "https://other.example"}),
        json!({"exp": now - 1}),
        json!({"exp": now + 86_400}),
        json!({"sub": "https://other.example"}),
    ] {
        assert_eq!(status(changes.clone(), key).await, 401, "{changes}");
    }
    let down = crate::harness::serve(axum::Router::new()).await;
    assert_eq!(status(json!({"iss": down, "sub": down}), key).await, 424);
    market.info.admin(Method::POST, "/admin/v1/sandbox/database/stop", &json!({})).await.unwrap();
    assert_eq!(status(json!({}), key).await, 503);
}
