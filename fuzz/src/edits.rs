//! A fuzzer cannot forge a signature. So an input says what to sign, and then how to tamper with it.

/// What to sign, and the edits, which follow the first `~~`.
pub fn split(input: &[u8]) -> (&[u8], &[u8]) {
    cut(input, b"~~")
}

/// What comes before and after the first `mark`.
pub fn cut<'a>(bytes: &'a [u8], mark: &[u8]) -> (&'a [u8], &'a [u8]) {
    let at = bytes.windows(mark.len()).position(|window| window == mark);
    at.map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + mark.len()..]))
}

/// Each edit is two bytes of position, a byte that says how much to remove, and text to insert, up to a `~`.
pub fn apply(original: &[u8], mut edits: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    while let [high, low, remove, rest @ ..] = edits {
        let start = usize::from(u16::from_be_bytes([*high, *low])) % (bytes.len() + 1);
        let end = bytes.len().min(start + usize::from(remove % 16));
        let (insert, rest) = cut(rest, b"~");
        bytes.splice(start..end, insert.iter().copied());
        edits = rest;
    }
    bytes
}
