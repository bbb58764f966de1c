//! OpenTelemetry spans: one for a call, with one under it for each decision and upstream request.
//! With no collector there are none, and a caller's `traceparent` reaches the upstream as it came.

use std::{sync::OnceLock, time::Duration};

use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Sampler, SdkTracer, SdkTracerProvider},
};

use crate::config::Telemetry;

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Sends the last spans when it is dropped.
pub(crate) struct Exporting(SdkTracerProvider);

impl Drop for Exporting {
    fn drop(&mut self) {
        let _ = self.0.shutdown_with_timeout(Duration::from_secs(2));
    }
}

pub(crate) fn start(settings: &Telemetry) -> anyhow::Result<Option<Exporting>> {
    let Some(url) = &settings.otlp_url else { return Ok(None) };
    let base = url.as_str().trim_end_matches('/').trim_end_matches("/v1/traces");
    let exporter = SpanExporter::builder().with_http().with_endpoint(format!("{base}/v1/traces")).build()?;
    let name = std::env::var("OTEL_SERVICE_NAME").unwrap_or_else(|_| "rctp-gateway".into());
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter)
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(settings.sample_ratio))))
        .with_resource(Resource::builder().with_service_name(name).build())
        .build();
    let _ = TRACER.set(provider.tracer("rctp"));
    Ok(Some(Exporting(provider)))
}

/// A call's own span, which continues its caller's trace.
pub(crate) fn arrive(headers: Option<&HeaderMap>) -> Context {
    let Some(tracer) = TRACER.get() else { return Context::new() };
    let theirs = headers.map(|headers| TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
    let theirs = theirs.unwrap_or_default();
    theirs.with_span(
        tracer.span_builder("call").with_kind(SpanKind::Server).start_with_context(tracer, &theirs),
    )
}

/// A span under the current call's, which ends when it is dropped. Background work has none.
pub(crate) fn step(name: &'static str, kind: SpanKind) -> Option<Context> {
    let (tracer, call) = (TRACER.get()?, Context::current());
    call.has_active_span()
        .then(|| call.with_span(tracer.span_builder(name).with_kind(kind).start_with_context(tracer, &call)))
}

/// The headers that make the upstream's spans children of this one.
pub(crate) fn headers(span: &Context) -> HeaderMap {
    let mut headers = HeaderMap::new();
    TraceContextPropagator::new().inject_context(span, &mut HeaderInjector(&mut headers));
    headers
}

/// `None` is no answer at all.
pub(crate) fn note_status(span: &Context, status: Option<http::StatusCode>) {
    let span = span.span();
    span.set_attributes(
        status.map(|status| KeyValue::new("http.response.status_code", i64::from(status.as_u16()))),
    );
    if status.is_none_or(|status| status.is_server_error()) {
        span.set_status(Status::error(""));
    }
}
