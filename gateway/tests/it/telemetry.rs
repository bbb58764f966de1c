//! Spans, metrics and the decision log.

mod request_ids;

use std::fs;

use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use serde_json::Value;

use crate::{
    harness::{Market, Recorder, eventually, offer, ok, says},
    neighbours::metrics,
};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

pub(crate) fn spans(collector: &Recorder) -> Vec<Span> {
    let exports = collector.seen().into_iter().map(|(head, body)| {
        assert_eq!(head.uri, "/v1/traces");
        ExportTraceServiceRequest::decode(body).unwrap()
    });
    exports
        .flat_map(|export| export.resource_spans)
        .flat_map(|found| found.scope_spans)
        .flat_map(|found| found.spans)
        .collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_callers_trace_goes_on_to_the_upstream_and_each_call_is_counted_and_logged() {
    let (collector, upstream) = (Recorder::agreeable().await, Recorder::agreeable().await);
    let settings = format!("telemetry.otlp_url = '{}'\ntelemetry.sample_ratio = 0", collector.url);
    let market = Market::start(&["--upstream", &upstream.url, "--no-actors"], &settings).await;
    let (mut seller, buyer) = (market.seller("a", market.agent().await).await, market.agent().await);
    let (listing, traceparent) = (seller.list(40_000).await, format!("00-{TRACE}-{PARENT}-01"));
    ok(buyer
        .get("/people/someone@mail.example?secret=1")
        .header("traceparent", &traceparent)
        .header("tracestate", "a=b"))
    .await;
    assert_eq!(says(offer(&buyer, &listing, 100).header("traceparent", &traceparent)).await, "below_floor");

    let series = metrics(&market.info).await;
    for line in [
        r#"rctp_calls_total{station="api",action="offer.create",decision="forbid",reason="below_floor"} 1"#,
        r#"rctp_call_duration_seconds_count{station="proxy"} 1"#,
        r#"rctp_backlog{kind="disputes"} 0"#,
    ] {
        assert!(series.lines().any(|found| found == line), "{line} in {series}");
    }
    for number in 0..5 {
        ok(market.agent().await.get(&format!("/thing-{number}"))).await;
    }
    assert_eq!(metrics(&market.info).await.lines().count(), series.lines().count(), "callers add no series");
    for file in ["alerts.yml", "grafana-dashboard.json"] {
        let text = fs::read_to_string(format!("{}/../deploy/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for name in
            text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("rctp_"))
        {
            let family = ["_total", "_bucket", "_sum", "_count", "_info"]
                .iter()
                .fold(name, |name, end| name.trim_end_matches(end));
            // A family with no series yet is left out.
            let is_unused_here = ["rctp_observed", "rctp_webhooks", "rctp_admin_calls"].contains(&family);
            assert!(is_unused_here || series.contains(&format!("\n{name}")), "{file} reads {name}");
        }
    }

    let spans =
        eventually("four spans", async || Some(spans(&collector)).filter(|spans| spans.len() >= 4)).await;
    assert!(spans.iter().all(|span| hex(&span.trace_id) == TRACE), "only the calls that asked are traced");
    let span = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    for (call, step) in [("proxy", "upstream"), ("offer.create", "decide")] {
        assert_eq!(hex(&span(call).parent_span_id), PARENT);
        assert_eq!(span(step).parent_span_id, span(call).span_id);
    }
    assert!(format!("{:?}", span("offer.create").attributes).contains("below_floor"));
    let sent = upstream
        .seen()
        .into_iter()
        .find(|(head, _)| head.uri.path().starts_with("/people"))
        .unwrap()
        .0
        .headers;
    assert_eq!(sent["traceparent"], format!("00-{TRACE}-{}-01", hex(&span("upstream").span_id)));
    assert_eq!(sent["tracestate"], "a=b");

    let log = fs::read_to_string(market.dir.path().join("log")).unwrap();
    let traced: Vec<Value> = log
        .lines()
        .filter(|line| line.contains(TRACE))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let told: Vec<_> = traced
        .iter()
        .map(|line| format!("{} {} {}", line["path"], line["decision"], line["reason"]))
        .collect();
    assert_eq!(told, [r#""/people/" "auto" null"#, r#""/rctp/v1/offers" "forbid" "below_floor""#]);
    assert!(!format!("{log}{spans:?}").contains("someone"));
}
