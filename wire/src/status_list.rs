//! Revocation, by the IETF's Token Status List: an issuer signs a compressed array with an entry for each credential.

use std::io::Read;

use flate2::{
    Compression,
    read::{ZlibDecoder, ZlibEncoder},
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    digest::{base64url, from_base64url},
    jws::Claims,
};

/// The largest list, once it is inflated.
pub const MAX_BYTES: usize = 2 << 20;

/// A credential's `status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub status_list: Place,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub idx: usize,
    pub uri: Url,
}

/// The claims of a `statuslist+jwt`.
#[derive(Serialize, Deserialize)]
pub struct Token {
    /// The URL that it is served at.
    pub sub: Url,
    pub iat: i64,
    pub exp: Option<i64>,
    /// How many seconds it may be kept.
    pub ttl: Option<u64>,
    pub status_list: Packed,
}

impl Claims for Token {
    const TYP: &'static str = "statuslist+jwt";
}

#[derive(Serialize, Deserialize)]
pub struct Packed {
    bits: usize,
    lst: String,
}

pub struct List {
    bits: usize,
    bytes: Vec<u8>,
}

impl Packed {
    /// A list with one entry.
    pub fn of_one(is_valid: bool) -> std::io::Result<Self> {
        let mut packed = Vec::new();
        ZlibEncoder::new(&[u8::from(!is_valid)][..], Compression::best()).read_to_end(&mut packed)?;
        Ok(Self { bits: 1, lst: base64url(packed) })
    }

    pub fn inflate(&self) -> Option<List> {
        let (packed, mut bytes) = (from_base64url(&self.lst)?, Vec::new());
        ZlibDecoder::new(&*packed).take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() <= MAX_BYTES && matches!(self.bits, 1 | 2 | 4 | 8))
            .then_some(List { bits: self.bits, bytes })
    }
}

impl List {
    /// An entry that is revoked, suspended or past the end is not.
    pub fn is_valid(&self, index: usize) -> bool {
        let (per_byte, mask) = (8 / self.bits, u8::MAX >> (8 - self.bits));
        self.bytes
            .get(index / per_byte)
            .is_some_and(|byte| byte >> (index % per_byte * self.bits) & mask == 0)
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(bits: usize, bytes: &[u8]) -> Packed {
        let mut packed = Vec::new();
        ZlibEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
        Packed { bits, lst: base64url(packed) }
    }

    #[test]
    fn entries_count_from_the_lowest_bit_and_none_is_valid_past_the_end() {
        let valid = |bits, bytes: &[u8]| {
            let list = packed(bits, bytes).inflate().unwrap();
            (0..20).filter(|index| list.is_valid(*index)).collect::<Vec<_>>()
        };
        assert_eq!(valid(1, &[0b1011_1001, 0b1010_0011]), [1, 2, 6, 10, 11, 12, 14]);
        assert_eq!(valid(2, &[0b1100_1001, 0b0100_0100]), [2, 4, 6]);
        assert_eq!(valid(8, &[2, 0]), [1]);
    }

    #[test]
    fn a_list_that_inflates_past_the_limit_or_has_odd_bits_is_not_read() {
        assert!(packed(1, &vec![0; MAX_BYTES]).inflate().is_some());
        assert!(packed(1, &vec![0; MAX_BYTES + 1]).inflate().is_none());
        assert!([0, 3, 16].iter().all(|bits| packed(*bits, &[0]).inflate().is_none()));
    }
}
