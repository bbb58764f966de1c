//! A connection between its requests. Pingora's own loop keeps 32 KB for one that is idle, for its
//! handshake and for the next request. This one keeps a small task, and makes the rest when bytes come.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::{Buf, BufMut, BytesMut};
use pingora::{
    apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp},
    protocols::{
        ALPN, Stream,
        http::{
            ServerSession,
            v2::server::{H2Options, default_h2_options},
        },
    },
    server::ShutdownWatch,
};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{
    connection_limit::{ConnectionLimits, ConnectionPermit},
    session::{IDLE, TO_SEND},
};

const H2_PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Pingora would buffer 1 MiB of an unfinished head for each connection.
const MAX_BUFFERED_HEAD_BYTES: usize = 128 * 1024;
pub(super) const H2_SEND_BUFFER_BYTES: usize = 64 * 1024;

pub(super) struct Connections<App> {
    pub(super) app: Arc<App>,
    /// `None` on a TLS listener, which admits each connection before its handshake.
    pub(super) limits: Option<Arc<ConnectionLimits>>,
}

#[async_trait]
impl<App: HttpServerApp + Send + Sync + 'static> ServerApp for Connections<App> {
    async fn process_new(self: &Arc<Self>, mut stream: Stream, shutdown: &ShutdownWatch) -> Option<Stream> {
        let permit = match &self.limits {
            Some(limits) => Some(limits.admit_connection(stream.get_socket_digest())?),
            None => None,
        };
        let mut start = [0; H2_PREFACE.len()];
        if self.app.server_options().is_some_and(|options| options.h2c) {
            timeout(TO_SEND, stream.try_peek(&mut start)).await.ok()?.ok()?;
        }
        if start == *H2_PREFACE || stream.selected_alpn_proto() == Some(ALPN::H2) {
            return Box::pin(serve_http2(self.app.clone(), stream, shutdown)).await;
        }
        tokio::spawn(serve_http1(self.app.clone(), stream, shutdown.clone(), permit));
        None
    }
}

struct Http2Connection<App> {
    app: Arc<App>,
    has_request: AtomicBool,
}

#[async_trait]
impl<App: HttpServerApp + Send + Sync + 'static> HttpServerApp for Http2Connection<App> {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        self.has_request.store(true, Relaxed);
        self.app.process_new_http(session, shutdown).await
    }

    fn h2_options(&self) -> Option<H2Options> {
        let mut options = default_h2_options();
        options.max_send_buffer_size(H2_SEND_BUFFER_BYTES);
        Some(options)
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        self.app.server_options()
    }
}

/// Pingora has no timeout for the HTTP/2 preface, so a silent peer would hold its permit indefinitely.
async fn serve_http2<App: HttpServerApp + Send + Sync + 'static>(
    app: Arc<App>,
    stream: Stream,
    shutdown: &ShutdownWatch,
) -> Option<Stream> {
    let connection = Arc::new(Http2Connection { app, has_request: AtomicBool::new(false) });
    let mut serve = connection.process_new(stream, shutdown);
    match timeout(IDLE, &mut serve).await {
        Ok(stream) => stream,
        Err(_) if connection.has_request.load(Relaxed) => serve.await,
        Err(_) => None,
    }
}

async fn serve_http1<App: HttpServerApp>(
    app: Arc<App>,
    mut stream: Stream,
    shutdown: ShutdownWatch,
    _permit: Option<ConnectionPermit>,
) -> Option<()> {
    let mut patience = TO_SEND;
    loop {
        let start = first_bytes(&mut stream, patience).await?;
        let start = timeout(TO_SEND, read_head(&mut stream, start)).await.ok()??;
        let request = {
            let mut session = ServerSession::new_http1(stream);
            session.set_keepalive(Some(IDLE.as_secs()));
            session.set_pipelined_prefix(start);
            app.process_new_http(session, &shutdown)
        };
        (stream, patience) = (request.await?.consume().0, IDLE);
    }
}

/// Reads until `buffer` holds a whole request head, or bytes that Pingora rejects without reading more.
async fn read_head(stream: &mut Stream, mut buffer: BytesMut) -> Option<BytesMut> {
    let mut scanned_length = 0_usize;
    loop {
        // RFC 9112 section 2.2 allows empty lines before a request.
        buffer.advance(buffer.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count());
        let mut lines =
            buffer.get(scanned_length.saturating_sub(2)..)?.split_inclusive(|byte| *byte == b'\n').skip(1);
        if lines.any(|line| matches!(line, b"\r\n" | b"\n"))
            || buffer.first().is_some_and(|byte| !byte.is_ascii_graphic())
        {
            return Some(buffer);
        }
        if buffer.len() >= MAX_BUFFERED_HEAD_BYTES {
            // No method starts with NUL, so the client gets the response to a malformed request.
            return Some(BytesMut::zeroed(1));
        }
        scanned_length = buffer.len();
        if stream.read_buf(&mut (&mut buffer).limit(MAX_BUFFERED_HEAD_BYTES - scanned_length)).await.ok()?
            == 0
        {
            return None;
        }
    }
}

/// It holds no buffer while it waits.
async fn first_bytes(stream: &mut Stream, patience: Duration) -> Option<BytesMut> {
    let read = poll_fn(|context| {
        let mut bytes = BytesMut::with_capacity(4096);
        let read = pin!(stream.read_buf(&mut bytes)).poll(context);
        read.map(|length| length.is_ok_and(|length| length > 0).then_some(bytes))
    });
    timeout(patience, read).await.ok()?
}
