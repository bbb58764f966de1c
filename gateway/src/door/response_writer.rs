//! Writes a response, and limits the time and memory that a client which does not read it can take.

use std::{pin::pin, time::Duration};

use axum::{body::HttpBody, response::Response};
use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use http_body_util::BodyExt;
use pingora::{apps::ReusedHttpStream, http::ResponseHeader, protocols::http::ServerSession};
use tokio::time::timeout;

use super::{
    body_budget::{ClientBudget, HasBodyPermit},
    connection::H2_SEND_BUFFER_BYTES,
    session::{IDLE, is_event_stream},
};

/// The write timeout applies to each slice of this size, so it is also a minimum transfer rate.
const WRITE_SLICE_BYTES: usize = 256 * 1024;
/// A write without a body permit needs one once it has been blocked this long.
const MAX_UNBUDGETED_BLOCK: Duration = Duration::from_millis(250);
/// What a blocked response holds besides its chunk: the send buffer, and an upstream read buffer.
const BLOCKED_WRITE_OVERHEAD_BYTES: usize = H2_SEND_BUFFER_BYTES + 64 * 1024;

/// `budget` is `None` if `chunk` already holds a permit. Returns `None` if the response must be aborted.
async fn write_chunk(
    session: &mut ServerSession,
    mut chunk: Bytes,
    write_timeout: Duration,
    budget: Option<&ClientBudget>,
) -> Option<()> {
    let blocked_bytes = chunk.len() + BLOCKED_WRITE_OVERHEAD_BYTES;
    while !chunk.is_empty() {
        let slice = chunk.split_to(chunk.len().min(WRITE_SLICE_BYTES));
        let mut write = pin!(timeout(write_timeout, session.write_response_body(slice, false)));
        let result = match budget {
            None => write.await,
            Some(budget) => match timeout(MAX_UNBUDGETED_BLOCK, &mut write).await {
                Ok(result) => result,
                Err(_) => {
                    let _permit = budget.try_reserve_response_bytes(blocked_bytes)?;
                    write.await
                }
            },
        };
        result.ok()?.ok()?;
    }
    Some(())
}

pub(super) async fn write_response(
    mut session: ServerSession,
    response: Response,
    keep_open: bool,
    write_timeout: Duration,
    budget: &ClientBudget,
) -> Option<ReusedHttpStream> {
    let (mut head, mut body) = response.into_parts();
    let budget = head.extensions.get::<HasBodyPermit>().is_none().then_some(budget);
    // Extensions may hold permits and a copy of the body, which a slow client must not keep.
    head.extensions.clear();
    if !head.headers.contains_key(CONTENT_LENGTH)
        && !matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    {
        match body.size_hint().exact() {
            Some(length) => drop(head.headers.insert(CONTENT_LENGTH, length.into())),
            // HTTP/1.0 has no chunks: there, closing the connection ends the body.
            None if session.req_header().version == http::Version::HTTP_11 => {
                head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
            None => {}
        }
    }
    let wants_more = keep_open && session.get_keepalive().is_some();
    session.set_keepalive(wants_more.then_some(IDLE.as_secs()));
    session.set_write_timeout(Some(write_timeout));
    let is_still_sending = head.status == StatusCode::PAYLOAD_TOO_LARGE;
    let is_event_stream = is_event_stream(&head.headers);

    timeout(write_timeout, session.write_response_header(Box::new(head.into()))).await.ok()?.ok()?;
    loop {
        let frame = tokio::select! {
            biased;
            frame = body.frame() => frame,
            // An idle stream has no write that could fail, so the client's disconnect is read instead.
            _ = session.read_body_or_idle(true), if is_event_stream => return None,
        };
        let Some(frame) = frame else { break };
        // An upstream that breaks off must not look finished, so the connection is dropped.
        if let Ok(data) = frame.ok()?.into_data() {
            write_chunk(&mut session, data, write_timeout, budget).await?;
        }
    }
    if is_still_sending {
        // Closing on unread bytes resets the connection, and the caller may lose the answer.
        timeout(write_timeout, session.finish_body()).await.ok()?.ok()?;
        let _ = timeout(Duration::from_secs(2), session.drain_request_body()).await;
    }
    let stream = timeout(write_timeout, session.finish()).await.ok()?.ok()??;
    Some(ReusedHttpStream::new(stream.into_parts().0, None))
}

/// Responds to a request that could not be parsed, and closes the connection.
pub(super) async fn write_final_response(
    mut session: ServerSession,
    response: Response,
) -> Option<ReusedHttpStream> {
    let (mut head, body) = response.into_parts();
    let body = body.collect().await.ok()?.to_bytes();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    timeout(IDLE, session.write_error_response(ResponseHeader::from(head), body)).await.ok().and(None)
}
