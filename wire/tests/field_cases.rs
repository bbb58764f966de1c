//! Inputs of the kinds that have broken other verifiers. Each signature base here is written out by
//! hand, so that the verifier is not checked against itself.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName};
use proptest::{prelude::*, test_runner::RngSeed};
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::{Digest, base64url},
    httpsig::{Message, Signatures},
    id::RecordId,
    json,
    jws::{self, Claims},
    key::{KeySet, PublicKey, SigningKey},
    noun::Record,
    profile::Profile,
    record::{self, Content, Entry, EntryType, Head},
    time::Timestamp,
};
use serde_json::json;

const NOW: i64 = 1_800_000_000;
const AGENT: &str = r#"profile="https://agent.example/ucp""#;

struct Request {
    key: SigningKey,
    target: &'static str,
    body: &'static str,
    lines: Vec<(&'static str, String)>,
    covered: Vec<(&'static str, String)>,
}

impl Request {
    fn new() -> Self {
        let covered =
            [("@method", "POST"), ("@authority", "shop.example"), ("@path", "/a"), ("ucp-agent", AGENT)];
        let covered = covered.map(|(name, value)| (name, value.to_owned())).into();
        Self {
            key: SigningKey::generate().unwrap(),
            target: "/a",
            body: "",
            lines: vec![("ucp-agent", AGENT.into())],
            covered,
        }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.lines.push((name, value.into()));
        self.covered.push((name, value.into()));
        self
    }

    fn sign_as(mut self, label: &str, parameters: &str, encode: impl Fn(Vec<u8>) -> Vec<u8>) -> Self {
        let names: Vec<_> = self.covered.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        let input = format!(
            "({}){}",
            names.join(" "),
            parameters.replace("KID", &self.key.public().thumbprint().to_string())
        );
        let lines: Vec<_> =
            self.covered.iter().map(|(name, value)| format!("\"{name}\": {value}\n")).collect();
        let signature =
            self.key.sign(format!("{}\"@signature-params\": {input}", lines.concat()).as_bytes()).unwrap();
        self.lines.push(("signature-input", format!("{label}={input}")));
        self.lines.push(("signature", format!("{label}=:{}:", STANDARD.encode(encode(signature)))));
        self
    }

    fn sign(self, parameters: &str) -> Self {
        self.sign_as("sig1", parameters, |raw| raw)
    }

    fn verify(&self) -> Result<(), Refusal> {
        let headers: HeaderMap = self
            .lines
            .iter()
            .map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()))
            .collect();
        let (target, body) = (self.target, self.body.as_bytes());
        let message = Message {
            method: "POST",
            scheme: "https",
            authority: "shop.example",
            target,
            status: None,
            headers: &headers,
            body,
        };
        Signatures::read(&message, Timestamp::from_unix(NOW))?
            .verify(&KeySet::from_iter([self.key.public()]))
            .map(drop)
    }

    fn fault(&self) -> String {
        self.verify().unwrap_err().to_string()
    }
}

const KEYID: &str = r#";keyid="KID""#;

#[test]
fn parameters_in_any_order_and_under_any_label_verify() {
    for parameters in [
        r#";created=1800000000;keyid="KID";alg="ecdsa-p256-sha256";expires=1800000060;nonce="n";tag="web-bot-auth""#,
        r#";nonce="n";unknown=?0;keyid="KID";other=1.5"#,
        KEYID,
    ] {
        assert_eq!(Request::new().sign_as("my-label_1", parameters, |raw| raw).verify(), Ok(()));
    }
    assert!(Request::new().sign(r#";keyid="KID";alg="ed25519""#).fault().contains("ecdsa-p256-sha256"));
}

#[test]
fn a_parameter_added_after_signing_is_refused() {
    let mut request = Request::new().sign(KEYID);
    request
        .lines
        .iter_mut()
        .filter(|(name, _)| *name == "signature-input")
        .for_each(|(_, input)| input.push_str(";x=1"));
    assert!(request.fault().starts_with("signature_invalid"));
}

#[test]
fn created_and_expires_hold_to_the_second_with_five_minutes_of_skew() {
    for (times, is_valid) in [
        (";created=1799999700", true),
        (";created=1799999699", false),
        (";created=1800000300", true),
        (";created=1800000301", false),
        (";created=1700000000;expires=1799999700", true),
        (";created=1800000000;expires=1799999699", false),
    ] {
        assert_eq!(Request::new().sign(&format!("{KEYID}{times}")).verify().is_ok(), is_valid, "{times}");
    }
}

#[test]
fn a_der_signature_is_told_to_be_raw() {
    let der = |raw: Vec<u8>| {
        let (r, s) = raw.split_at(32);
        [&[0x30, 0x46, 0x02, 0x21, 0], r, &[0x02, 0x21, 0], s].concat()
    };
    let fault = Request::new().sign_as("sig1", KEYID, der).fault();
    assert!(fault.starts_with("signature_invalid") && fault.contains("raw r||s"), "{fault}");
}

#[test]
fn the_target_is_signed_as_it_was_on_the_wire() {
    let mut request = Request { target: "/listings/a%20b?q=a%2Db", ..Request::new() };
    request.covered.retain(|(name, _)| *name != "@path");
    request.covered.extend([("@path", "/listings/a%20b".into()), ("@query", "?q=a%2Db".into())]);
    let request = request.sign(KEYID);
    assert_eq!(request.verify(), Ok(()));
    assert!(Request { target: "/listings/a%20b?q=a-b", ..request }.verify().is_err());
}

#[test]
fn lines_are_joined_and_one_good_signature_is_enough() {
    let mut request = Request::new();
    request.lines.extend([("accept", "a/b".into()), ("accept", "c/d".into())]);
    request.covered.push(("accept", "a/b, c/d".into()));
    let request =
        request.sign_as("proxy", r#";keyid="another""#, |raw| raw).sign_as("bad", KEYID, |_| vec![1; 64]);
    assert!(request.fault().starts_with("signature_invalid"));
    assert_eq!(request.sign(KEYID).verify(), Ok(()));
}

#[test]
fn a_header_that_is_sent_but_not_covered_is_named() {
    let mut request = Request::new();
    request.covered.pop();
    assert!(request.sign(KEYID).fault().contains("\"ucp-agent\""));
}

#[test]
fn a_good_signature_over_another_bodys_digest_is_a_mismatch() {
    let digest = format!("sha-256=:{}:", STANDARD.encode(Digest::of("{}").0));
    let request =
        Request::new().with("content-digest", &digest).with("content-type", "application/json").sign(KEYID);
    let request = Request { body: "{}", ..request };
    assert_eq!(request.verify(), Ok(()));
    for body in ["{ }", ""] {
        let (key, lines, covered) = (request.key.clone(), request.lines.clone(), Vec::new());
        assert_eq!(
            Request { body, key, lines, covered, target: "/a" }.verify().unwrap_err().reason,
            Reason::DigestMismatch
        );
    }
}

#[test]
fn a_coordinate_with_a_leading_zero_keeps_it() {
    let jwk = json!({
        "kty": "EC", "crv": "P-256",
        "x": "APgYG5BNQBWVT-w7yW51bi9M5hVluuqPOGXXl5if_NM", "y": "QmnCr5fkc5hvPAHJlus28hFl9fvENm3BAHbt7YcDakQ",
    });
    let key = PublicKey::from_jwk(&serde_json::from_value(jwk).unwrap()).unwrap();
    assert_eq!(key.thumbprint().to_string(), "blYhrm9qF1QjcvW-PCH4EI6gqOq6p1fcH8eCuxaT0WU");
}

#[test]
fn an_older_ucp_profile_gives_its_keys() {
    let key = SigningKey::generate().unwrap().public().published();
    let old = json!({"ucp": {"version": "2026-01-11", "capabilities": [{"name": "dev.ucp.shopping.checkout"}]}, "signing_keys": [key]});
    assert_eq!(Profile::parse(old.to_string().as_bytes()).unwrap().keys.iter().count(), 1);
}

#[test]
fn canonical_json_writes_awkward_numbers_and_sorts_by_utf_16() {
    let value = json!({"\u{fb33}": -0.0, "\u{1f602}": [0.000_001, 2_f64.powi(68)]});
    let canonical = String::from_utf8(json::canonical(&value).unwrap()).unwrap();
    assert_eq!(canonical, "{\"\u{1f602}\":[0.000001,295147905179352830000],\"\u{fb33}\":0}");
}

#[test]
fn json_may_nest_32_levels_and_repeat_no_name_in_any_spelling() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(json::check(nested(32).as_bytes()).is_ok() && json::check(nested(33).as_bytes()).is_err());
    assert_eq!(json::check(br#"{"a":[{"b":1,"\u0062":2}]}"#).unwrap_err().path, "$.a[0].b");
}

#[test]
fn json_cannot_be_smuggled_in_a_string() {
    let smuggled = br#"{"a":{"$serde_json::private::RawValue":"[1]"}}"#;
    assert!(json::check(smuggled).unwrap_err().problem.contains("reserved"));
}

#[test]
fn a_jws_header_may_repeat_no_name() {
    let is_read = |header| jws::Unverified::parse(&format!("{}.e30.AAAA", base64url(header))).is_ok();
    assert!(is_read(r#"{"alg":"ES256","kid":"b"}"#));
    assert!(!is_read(r#"{"alg":"ES256","kid":"a","kid":"b"}"#));
}

#[test]
fn an_idempotency_key_is_not_covered_in_a_form_that_lets_it_be_respelled() {
    let mut request = Request::new();
    let input = r#"s=("@method" "@authority" "@path" "ucp-agent" "idempotency-key";sf);keyid="k""#;
    let lines = [("idempotency-key", "a=?1"), ("signature-input", input), ("signature", "s=:AAAA:")];
    request.lines.extend(lines.map(|(name, value)| (name, value.into())));
    assert!(request.fault().contains(r#"must also cover "idempotency-key""#));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_changed_character_in_a_record_names_its_entry(bad in 0_usize..3, at in 0_usize..10_000, with in "[A-Za-z0-9._-]") {
        let (key, id, mut head) = (SigningKey::generate().unwrap(), RecordId::default(), Head::default());
        let mut next = || head.append(id, Timestamp::from_unix(NOW), EntryType::Decision, Content::default()).unwrap();
        let mut record = Record { id, entries: (0..3).map(|_| jws::sign_payload(Entry::TYP, &next().payload, &key).unwrap()).collect() };
        let (sound, entry) = (record.clone(), &mut record.entries[bad]);
        entry.replace_range(at % entry.len()..=at % entry.len(), &with);
        let named = record::verify(&record, &KeySet::from_iter([key.public()])).bad.map(|entry| entry.seq as usize);
        prop_assert_eq!(named, (record != sound).then_some(bad));
    }

    #[test]
    fn no_signature_input_verifies_or_panics(input in r#"[a-z]{1,2}=\((("@?[a-z-]{0,12}"(;(sf|bs|key="a"|name="q"))?) ?){0,6}\)(;[a-z]{1,7}=("a"|-?[0-9]{1,16}))*"#) {
        let mut request = Request::new();
        request.lines.extend([("signature-input", input), ("signature", "a=:AAAA:".into())]);
        prop_assert!(request.verify().is_err());
    }
}
