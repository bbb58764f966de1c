//! Reads an upstream response into memory, within budgets for its bytes and for its parsed JSON.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::response::Response;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
use rctp_wire::decision::{Reason, Refusal};

use super::client::{Buffered, away};
use crate::door::{JsonSize, KeyedLimit, KeyedPermit, MAX_OWN_BODY, MAX_UNBUDGETED_TREE_BYTES};

/// The largest response that is buffered: a checkout or a profile.
const MAX_RESPONSE_BYTES: usize = 4 * 1024 * 1024;
const MAX_RESPONSE_VALUES: usize = 100_000;

static BODY_BYTES: LazyLock<KeyedLimit<()>> = LazyLock::new(|| KeyedLimit::new(64 << 20, u32::MAX));
static TREE_BYTES: LazyLock<KeyedLimit<()>> = LazyLock::new(|| KeyedLimit::new(64 << 20, u32::MAX));

/// Response extension that holds the permits until the response is dropped or written.
#[derive(Clone)]
struct BufferPermits {
    _permits: Arc<[Option<KeyedPermit<()>>; 2]>,
}

/// The upstream has already acted, so this waits for memory until the caller's timeout.
pub(super) async fn buffer_response(response: Response) -> Result<Buffered, Refusal> {
    let (mut head, mut stream) = response.into_parts();
    let declared_length =
        head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    let mut body_permit = None;
    while let Some(frame) = stream.frame().await {
        let Ok(chunk) = frame.map_err(away)?.into_data() else { continue };
        if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
            return Err(Reason::UpstreamUnavailable
                .because("The marketplace's answer is over the limit of 4 MiB. Tell them."));
        }
        if body.len() + chunk.len() > MAX_OWN_BODY && body_permit.is_none() {
            let length = declared_length.unwrap_or(MAX_RESPONSE_BYTES).min(MAX_RESPONSE_BYTES);
            body_permit = BODY_BYTES.acquire(None, length, Duration::MAX).await;
        }
        body.extend_from_slice(&chunk);
    }
    let size = JsonSize::measure_with_embedded_json(&body);
    if size.value_count > MAX_RESPONSE_VALUES {
        check_value_count(&body)?;
    }
    let tree_permit = match size.estimate_tree_bytes() {
        ..=MAX_UNBUDGETED_TREE_BYTES => None,
        tree_bytes => TREE_BYTES.acquire(None, tree_bytes, Duration::MAX).await,
    };
    if body_permit.is_some() || tree_permit.is_some() {
        head.extensions.insert(BufferPermits { _permits: Arc::new([body_permit, tree_permit]) });
    }
    Ok(Buffered::from_parts(head, body.into()))
}

pub(super) fn check_value_count(json: &[u8]) -> Result<(), Refusal> {
    match JsonSize::measure_text(json).value_count {
        ..=MAX_RESPONSE_VALUES => Ok(()),
        count => Err(Reason::UpstreamUnavailable.because(format!(
            "The marketplace's response has {count} JSON values. The limit is {MAX_RESPONSE_VALUES}."
        ))),
    }
}
