//! A request that was signed, over components of the fuzzer's choice, never verifies with another meaning.

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue, Method, uri::PathAndQuery};
use rctp_wire::{
    digest::Digest,
    httpsig::{self, Message, Signatures},
    key::KeySet,
    profile::ProfileUrl,
};
use sfv::{Dictionary, ListEntry, Parser};

use crate::{KEY, KEYS, NOW, edits};

struct Request {
    method: Method,
    target: PathAndQuery,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Request {
    /// `METHOD target`, header lines, an empty line and the body.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (head, body) = edits::cut(bytes, b"\n\n");
        let mut lines = head.split(|byte| *byte == b'\n');
        let (method, target) = edits::cut(lines.next()?, b" ");
        let mut headers = HeaderMap::new();
        for (name, value) in lines.map(|line| edits::cut(line, b":")) {
            headers.append(HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?);
        }
        let (method, target) = (method.try_into().ok()?, target.try_into().ok()?);
        Some(Self { method, target, headers, body: body.to_vec() })
    }

    fn message(&self) -> Message<'_> {
        Message {
            method: self.method.as_str(),
            scheme: "https",
            authority: "shop.example",
            target: self.target.as_str(),
            status: None,
            headers: &self.headers,
            body: &self.body,
        }
    }

    /// All that the gateway acts on, on the strength of a signature.
    fn meaning(&self) -> impl PartialEq + std::fmt::Debug {
        let field = |name| httpsig::field(&self.headers, name).map(|value| value.escape_ascii().to_string());
        (
            (&self.method, self.target.path(), self.target.query().unwrap_or_default()),
            (ProfileUrl::from_headers(&self.headers).ok(), field("idempotency-key")),
            (&self.body, field("content-type").filter(|_| !self.body.is_empty())),
        )
    }
}

fn verifies(message: &Message<'_>, keys: &KeySet) -> bool {
    Signatures::read(message, NOW).is_ok_and(|signatures| signatures.verify(keys).is_ok())
}

/// The request with one more header line, after its others.
fn with_line(request: &[u8], line: &str) -> Vec<u8> {
    let (head, body) = edits::cut(request, b"\n\n");
    [head, b"\n", line.as_bytes(), b"\n\n", body].concat()
}

pub fn run(input: &[u8]) {
    let _ = check(input);
}

fn check(input: &[u8]) -> Option<()> {
    let (text, edits) = edits::split(input);
    let request = Request::parse(text)?;
    let mut jwk = KEY.public().published();
    jwk["kid"] = "k".into();
    let keys = KeySet::from_jwks(&[jwk]);
    assert!(!verifies(&request.message(), &keys), "it verifies, and was never signed");

    if !request.headers.contains_key("signature-input") && !request.headers.contains_key("content-digest") {
        let headers = httpsig::sign(&request.message(), &[], &KEY, NOW).ok()?;
        assert!(verifies(&Message { headers: &headers, ..request.message() }, &KEYS));
        return Some(());
    }

    let digest = STANDARD.encode(Digest::of(&request.body).0);
    let text = with_line(text, &format!("content-digest: sha-256=:{digest}:"));
    let request = Request::parse(&text)?;
    let inputs: Dictionary =
        Parser::new(&*httpsig::field(&request.headers, "signature-input")?).parse().ok()?;
    let (label, ListEntry::InnerList(covered)) = inputs.first()? else { return None };
    let base = httpsig::signature_base(&request.message(), covered).ok()?;
    let lines = base.split(|byte| *byte == b'\n').count();
    assert_eq!(lines, covered.items.len() + 1, "a component made a line of its own");

    let signature = STANDARD.encode(KEY.sign(&base).unwrap());
    let text = with_line(&text, &format!("signature: {}=:{signature}:", label.as_str()));
    let (signed, tampered) = (Request::parse(&text)?, Request::parse(&edits::apply(&text, edits))?);
    if verifies(&tampered.message(), &keys) && verifies(&signed.message(), &keys) {
        assert_eq!(signed.meaning(), tampered.meaning());
    }
    Some(())
}
