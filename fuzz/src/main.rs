//! Fuzzes the parsers that this project wrote. `scripts/fuzz` builds and runs it, and
//! `RCTP_FUZZ_TARGET` picks the target.

#![no_main]

mod amounts;
mod documents;
mod edits;
mod headers;
mod mandates;
mod records;
mod requests;

use std::{env, sync::LazyLock};

use rctp_wire::{
    key::{KeySet, SigningKey},
    time::Timestamp,
};

const NOW: Timestamp = Timestamp::from_unix(1_800_000_000);

static KEY: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::generate().unwrap());
static KEYS: LazyLock<KeySet> = LazyLock::new(|| [KEY.public()].into_iter().collect());

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match env::var("RCTP_FUZZ_TARGET").as_deref() {
    Ok("amounts") => amounts::run,
    Ok("documents") => documents::run,
    Ok("headers") => headers::run,
    Ok("mandates") => mandates::run,
    Ok("records") => records::run,
    Ok("requests") => requests::run,
    _ => panic!("set RCTP_FUZZ_TARGET to the name of a folder in fuzz/seeds"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
