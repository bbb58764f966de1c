//! Calls whose signature base and signature come from the `httpsig` crate.

use httpsig::prelude::{
    AlgorithmName, HttpSignatureBase, HttpSignatureParams, SecretKey, message_component::HttpMessageComponent,
};
use rctp_client::{Agent, Answer, Call};
use rctp_wire::{digest::from_base64url, event::Checkpoint, jws::Claims};
use serde_json::{Value, json};

use crate::harness::{Market, eventually, http, offer, on_offer, redeem, text};

/// Puts the crate's signature, over every header, in place of our client's, and sends the call.
async fn send(agent: &Agent, call: Call<'_>) -> Value {
    let mut request = call.sign().unwrap();
    request.headers_mut().remove("signature").unwrap();
    request.headers_mut().remove("signature-input").unwrap();
    let url = request.url();
    let derived =
        [("@method", request.method().as_str()), ("@authority", url.authority()), ("@path", url.path())];
    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
    let components: Vec<_> = (derived.into_iter().chain(headers))
        .map(|(name, value)| HttpMessageComponent::try_from(format!("\"{name}\": {value}").as_str()).unwrap())
        .collect();

    let private = from_base64url(text(&json!(agent.key().to_jwk().unwrap())["d"])).unwrap();
    let key = SecretKey::from_bytes(&AlgorithmName::EcdsaP256Sha256, &private).unwrap();
    let covered: Vec<_> = components.iter().map(|component| component.id.clone()).collect();
    let mut parameters = HttpSignatureParams::try_new(&covered).unwrap();
    parameters
        .set_key_info(&key)
        .set_keyid(&agent.key().public().thumbprint().to_string())
        .set_random_nonce();
    let base = HttpSignatureBase::try_new(&components, &parameters).unwrap();
    let signed = base.build_signature_headers(&key, Some("outside")).unwrap();

    request.headers_mut().insert("signature-input", signed.signature_input_header_value().parse().unwrap());
    request.headers_mut().insert("signature", signed.signature_header_value().parse().unwrap());
    Answer::read(http().execute(request).await.unwrap()).await.unwrap().ok().unwrap().json().unwrap()
}

#[tokio::test]
async fn calls_that_the_httpsig_crate_signed_complete_a_deal() {
    let market = Market::start(&[], "").await;
    let (mut seller, buyer) = (market.seller("seller", market.agent().await).await, market.agent().await);
    assert_eq!(send(&buyer, buyer.get("/rctp/v1/listings")).await["listings"], json!([]));
    let listing = seller.list(40_000).await;

    let offered = send(&buyer, offer(&buyer, &listing, 45_000)).await;
    let accepted = send(&seller.agent, on_offer(&seller.agent, &offered, "accept")).await;
    let id = text(&accepted["deal"]["id"]);
    let path = format!("/rctp/v1/deals/{id}");
    let reach = async |statuses: &[&str]| {
        let read = async || Some(send(&buyer, buyer.get(&path)).await["deal"].take());
        eventually(statuses[0], async || {
            read().await.filter(|deal| statuses.contains(&text(&deal["status"])))
        })
        .await
    };

    let session = send(&buyer, redeem(&buyer, &reach(&["awaiting_payment"]).await)).await;
    let complete = format!("/checkout-sessions/{}/complete", text(&session["id"]));
    send(&buyer, buyer.post(&complete, &json!({"payment": {"instruments": []}}))).await;
    // The play carrier waits only so long for the seller.
    reach(&["funded", "shipped", "delivered"]).await;
    send(&seller.agent, seller.agent.post(&format!("{path}/commit-to-ship"), &json!({}))).await;
    reach(&["delivered"]).await;
    let verdict = buyer.event(id.parse().unwrap(), Checkpoint::Accepted).sign(buyer.key()).unwrap();
    send(&buyer, buyer.post(&format!("{path}/events"), &json!({"event": verdict}))).await;
    assert_eq!(reach(&["released"]).await["holds"][0]["status"], "released");
}
