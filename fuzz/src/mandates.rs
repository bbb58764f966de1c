//! A mandate that verifies is for one checkout, from one issuer. Each line of the input is a link's claims
//! and its disclosures, between `~`, which are signed here so that the fuzzer gets past the signatures.

use std::sync::LazyLock;

use rctp_wire::{
    digest::{Digest, base64url},
    jws,
    key::KeySet,
    mandate::{self, Expected, Mandate},
};
use serde_json::{Value, json};

use crate::{KEY, KEYS, NOW};

static CHECKOUT_JWT: LazyLock<String> = LazyLock::new(|| {
    let mut checkout = session("chk_1");
    checkout["ap2"] = json!({"merchant_authorization": mandate::authorize(&checkout, &KEY).unwrap()});
    mandate::checkout_jwt(&checkout).unwrap()
});

fn session(id: &str) -> Value {
    json!({"id": id, "line_items": [{"item": {"id": "a"}, "quantity": 2}]})
}

pub fn run(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    drop((Mandate::parse(&input), mandate::reference(&input)));

    let mut links: Vec<String> = Vec::new();
    for line in input.lines().take(5) {
        let line = line
            .replace("$JWT", &CHECKOUT_JWT)
            .replace("$HASH", &Digest::of(&*CHECKOUT_JWT).to_string())
            .replace("$JWK", &json!(KEY.public().jwk()).to_string())
            .replace("$LAST", &Digest::of(links.last().map_or("", String::as_str)).to_string());
        let mut parts = line.split('~');
        let (claims, disclosures) = (parts.next().unwrap(), parts.map(base64url).collect::<Vec<_>>());
        let claims =
            claims.replace("$SD", &Digest::of(disclosures.first().map_or("", String::as_str)).to_string());
        let signed = jws::sign_payload("kb+sd-jwt", claims.as_bytes(), &KEY).unwrap();
        links.push([signed].iter().chain(&disclosures).fold(String::new(), |link, part| link + part + "~"));
    }
    let text = links.join("~");
    let Ok(mandate) = Mandate::parse(&text) else { return };
    let verifies = |issuer: &KeySet, id| {
        let expected = Expected {
            origin: "https://market.example",
            merchant_keys: &[&KEYS],
            session: &session(id),
            now: NOW,
        };
        mandate.verify(issuer, expected).is_ok()
    };
    if verifies(&KEYS, "chk_1") {
        assert!(
            input.contains("$JWT") && !verifies(&KEYS, "chk_2") && !verifies(&KeySet::default(), "chk_1")
        );
    }
}
