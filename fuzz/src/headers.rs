//! What travels as one string reads back as it was written, and an id has only one spelling.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use http::{HeaderMap, HeaderValue};
use rctp_wire::{
    decision::Decision,
    digest::Digest,
    event::EventType,
    header::UCP_AGENT,
    id::{DealId, ListingId},
    price::Currency,
    profile::ProfileUrl,
    time::Timestamp,
};

pub fn run(input: &[u8]) {
    if let Some(profile) = agent(input) {
        assert_eq!(agent(profile.header().as_bytes()), Some(profile));
    }
    let Ok(text) = str::from_utf8(input) else { return };
    round_trip::<Decision>(text);
    round_trip::<Timestamp>(text);
    if let Some(profile) = round_trip::<ProfileUrl>(text) {
        assert_eq!(agent(profile.header().as_bytes()), Some(profile));
    }
    one_spelling::<ListingId>(text);
    one_spelling::<DealId>(text);
    one_spelling::<Digest>(text);
    one_spelling::<Currency>(text);
    one_spelling::<EventType>(text);
}

fn agent(lines: &[u8]) -> Option<ProfileUrl> {
    let mut headers = HeaderMap::new();
    for line in lines.split(|byte| *byte == b'\n') {
        headers.append(UCP_AGENT, HeaderValue::from_bytes(line).ok()?);
    }
    ProfileUrl::from_headers(&headers).ok()
}

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}

fn one_spelling<T: FromStr + Display>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string(), text);
    }
}
