//! JSON lines on standard output.

use std::{fmt, io::Write};

use serde::Serialize;
use tracing::{Event, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    EnvFilter,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use super::{
    request_id::RequestId,
    sink::{self, Flushing, Sink},
};

/// Adds `request_id` to each JSON line that is logged while a request is served. A `tracing` span
/// would nest the field, and would cost every request an allocation.
struct WithRequestId<Format>(Format);

impl<Registry, Fields, Format> FormatEvent<Registry, Fields> for WithRequestId<Format>
where
    Registry: Subscriber + for<'a> LookupSpan<'a>,
    Fields: for<'a> FormatFields<'a> + 'static,
    Format: FormatEvent<Registry, Fields>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, Fields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let Some(id) = RequestId::get_current() else { return self.0.format_event(context, writer, event) };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        let members = line.trim_end().strip_suffix('}').ok_or(fmt::Error)?;
        writeln!(writer, r#"{members},"request_id":"{id}"}}"#)
    }
}

/// The level is `RUST_LOG`'s. Libraries are held to warnings whatever it says, because lower down
/// they print headers, bodies and query parameters. Pingora's listener names callers' addresses.
pub(crate) fn start() -> Flushing {
    let allowed = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("pingora_core::services::listening", LevelFilter::OFF)
        // It reports the normal wait in an upgrade as an error.
        .with_target("pingora_core::server::transfer_fd", LevelFilter::OFF)
        .with_target("rctp", LevelFilter::TRACE);
    tracing_subscriber::registry()
        .with(EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy())
        .with(allowed)
        .with(
            tracing_subscriber::fmt::layer()
                .json()
                .flatten_event(true)
                .map_event_format(WithRequestId)
                .with_writer(|| Sink),
        )
        .init();
    sink::start()
}

/// A call's line, in the same form as the others. It is the one line that is worth making directly.
pub(crate) fn decision(fields: impl Serialize) {
    #[derive(Serialize)]
    struct Line<T> {
        timestamp: jiff::Timestamp,
        level: &'static str,
        #[serde(flatten)]
        fields: T,
        target: &'static str,
    }
    if tracing::enabled!(target: "rctp::decision", tracing::Level::INFO) {
        let (timestamp, mut text) = (crate::clock::exact_time(), Vec::with_capacity(512));
        if serde_json::to_writer(
            &mut text,
            &Line { timestamp, level: "INFO", fields, target: "rctp::decision" },
        )
        .is_ok()
        {
            text.push(b'\n');
            let _ = Sink.write(&text);
        }
    }
}

/// Our own warnings as plain lines on standard error, since they hold the causes that callers are not told.
pub(crate) fn start_for_people() {
    let lines = tracing_subscriber::fmt::layer()
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(Targets::new().with_target("rctp_gateway::upstream", LevelFilter::WARN))
        .with(lines)
        .init();
}
