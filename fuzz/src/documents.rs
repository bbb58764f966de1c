//! JSON that passes the strict check has one reading, and a profile gives only keys that it lists.

use rctp_wire::{
    checkout::Basket,
    json::{self, MAX_DEPTH},
    key::KeySet,
    profile::Profile,
    request::{CreateListing, CreateOffer},
};
use serde_json::Value;

pub fn run(input: &[u8]) {
    let profile = Profile::parse(input);
    let (listing, offer) = (json::read::<CreateListing>(input), json::read::<CreateOffer>(input));
    if let Err(error) = json::check(input) {
        assert!(error.path.starts_with('$') && profile.is_err() && listing.is_err() && offer.is_err());
        return;
    }
    let value: Value = serde_json::from_slice(input).expect("what passes the check is JSON");
    assert!(depth(&value) <= MAX_DEPTH);
    assert_eq!(members(&value), colons(input), "a member was lost or made up");
    assert_eq!(json::read::<Value>(input).is_ok(), value.is_object());
    Basket::read(&value);

    let canonical = json::canonical(&value).unwrap();
    json::check(&canonical).unwrap();
    let again: Value = serde_json::from_slice(&canonical).unwrap();
    assert_eq!(json::canonical(&again).unwrap(), canonical);

    let Ok(profile) = profile else { return };
    assert!(profile.keys.iter().count() <= 32);
    let listed = || ["keys", "signing_keys"].into_iter().filter_map(|name| value[name].as_array()).flatten();
    for (kid, key) in profile.keys.iter() {
        assert!(listed().any(|jwk| jwk["kid"] == kid && jwk["x"] == key.jwk().x && jwk.get("d").is_none()));
        let published = KeySet::from_jwks(&[key.published()]);
        assert_eq!(published.iter().next().map(|(_, key)| key.thumbprint()), Some(key.thumbprint()));
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn members(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(members).sum(),
        Value::Object(all) => all.len() + all.values().map(members).sum::<usize>(),
        _ => 0,
    }
}

/// Counts members with no parser's help: each has one colon outside a string.
fn colons(text: &[u8]) -> usize {
    let (mut count, mut in_string, mut bytes) = (0, false, text.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b':' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}
