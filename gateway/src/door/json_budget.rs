//! Memory limits for parsed JSON. A tree of small objects takes 60 or more times the bytes of its
//! text, so a document is measured before it is parsed.

use std::sync::LazyLock;

use rctp_wire::decision::{Reason, Refusal};

use super::{
    admission::{MAX_WAIT, create_overload_error},
    keyed_limit::{KeyedLimit, KeyedPermit},
};

const MAX_REQUEST_VALUES: usize = 50_000;
/// A tree up to this size needs no permit. The concurrency limits bound the sum of such trees.
pub(crate) const MAX_UNBUDGETED_TREE_BYTES: usize = 64 * 1024;
/// The smallest allocation of a non-empty `serde_json` object or array, rounded up.
const BYTES_PER_CONTAINER: usize = 384;
/// A member's slot in its container, with spare capacity.
const BYTES_PER_VALUE: usize = 192;
/// The strings in the tree, and the copies of the text that a checkout is rewritten into.
const BYTES_PER_TEXT_BYTE: usize = 3;

/// In estimated bytes, keyed by operator, or by address for an unverified request.
static REQUEST_TREES: LazyLock<KeyedLimit<String>> = LazyLock::new(|| KeyedLimit::new(96 << 20, 32 << 20));

pub(crate) type JsonPermit = KeyedPermit<String>;

/// The size of a JSON text. For a malformed text it covers the part that a parser would read.
pub(crate) struct JsonSize {
    pub(crate) value_count: usize,
    /// Non-empty objects and arrays.
    container_count: usize,
    text_length: usize,
}

impl JsonSize {
    pub(crate) fn measure_text(text: &[u8]) -> Self {
        let mut size = Self { value_count: 1, container_count: 0, text_length: text.len() };
        let mut follows_opening_bracket = false;
        let mut bytes = text.iter();
        while let Some(byte) = bytes.next() {
            if byte.is_ascii_whitespace() {
                continue;
            }
            if follows_opening_bracket && !matches!(byte, b']' | b'}') {
                size.container_count += 1;
                size.value_count += 1;
            }
            follows_opening_bracket = matches!(byte, b'[' | b'{');
            match byte {
                b',' => size.value_count += 1,
                b'"' => {
                    while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                        bytes.next();
                    }
                }
                _ => {}
            }
        }
        size
    }

    /// An upper bound that also covers JSON inside strings, as in an MCP result's `text`.
    pub(crate) fn measure_with_embedded_json(text: &[u8]) -> Self {
        let container_count = text.iter().filter(|byte| matches!(byte, b'[' | b'{')).count();
        let comma_count = text.iter().filter(|byte| **byte == b',').count();
        Self { value_count: 1 + container_count + comma_count, container_count, text_length: text.len() }
    }

    pub(crate) fn estimate_tree_bytes(&self) -> usize {
        self.container_count * BYTES_PER_CONTAINER
            + self.value_count * BYTES_PER_VALUE
            + self.text_length * BYTES_PER_TEXT_BYTE
    }
}

/// Reserves the memory that parsing `body` takes. `get_owner` names whose share is used. The error
/// is `request_too_large` above [`MAX_REQUEST_VALUES`], and otherwise `unavailable`.
pub(crate) async fn reserve_request_tree(
    body: &[u8],
    get_owner: impl FnOnce() -> String,
) -> Result<Option<JsonPermit>, Refusal> {
    let size = JsonSize::measure_text(body);
    if size.value_count > MAX_REQUEST_VALUES {
        return Err(Reason::RequestTooLarge.because(format!(
            "The body has {} JSON values. The limit is {MAX_REQUEST_VALUES}.",
            size.value_count
        )));
    }
    let tree_bytes = size.estimate_tree_bytes();
    if tree_bytes <= MAX_UNBUDGETED_TREE_BYTES {
        return Ok(None);
    }
    let permit = Box::pin(REQUEST_TREES.acquire(Some(get_owner()), tree_bytes, MAX_WAIT)).await;
    permit.map(Some).ok_or_else(create_overload_error)
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    fn count_values(value: &Value) -> usize {
        1 + match value {
            Value::Array(items) => items.iter().map(count_values).sum(),
            Value::Object(members) => members.values().map(count_values).sum(),
            _ => 0,
        }
    }

    fn generate_json() -> impl Strategy<Value = Value> {
        const TEXT: &str = r#"[a,"\\{}\[\] ]{0,6}"#;
        let scalar = prop_oneof![any::<i8>().prop_map(Value::from), TEXT.prop_map(Value::from)];
        scalar.prop_recursive(4, 64, 4, |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                collection::vec((TEXT, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_value_count_equals_the_parsers(value in generate_json()) {
            for text in [value.to_string(), format!("{value:#}")] {
                prop_assert_eq!(JsonSize::measure_text(text.as_bytes()).value_count, count_values(&value));
                let embedded = Value::from(text).to_string();
                let bound = JsonSize::measure_with_embedded_json(embedded.as_bytes());
                prop_assert!(bound.value_count >= count_values(&value));
            }
        }
    }
}
