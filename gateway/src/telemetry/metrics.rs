//! Prometheus metrics. Every label's value is a `&'static str` or a status, so no caller can add a series.

use std::sync::LazyLock;

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub(crate) struct Metrics {
    pub(crate) calls: Family<Labels<4>, Counter>,
    pub(crate) call_duration: Family<Labels<1>, Histogram>,
    pub(crate) observed: Family<Labels<1>, Counter>,
    pub(crate) admin_calls: Family<[(&'static str, String); 2], Counter>,
    pub(crate) batch_calls: Histogram,
    pub(crate) batch_duration: Histogram,
    pub(crate) queued_calls: Gauge,
    pub(crate) blocked_calls: Gauge,
    pub(crate) task_restarts: Family<Labels<1>, Counter>,
    up: Family<Labels<1>, Gauge>,
    pub(crate) upstream_addresses: Family<Labels<1>, Gauge>,
    pub(crate) webhooks: Family<Labels<2>, Counter>,
    pub(crate) jobs: Family<Labels<1>, Counter>,
    pub(crate) backlog: Family<Labels<1>, Gauge>,
    pub(crate) trading_paused: Gauge,
    pub(crate) guard_index_entries: Gauge,
    pub(crate) open_connections: Gauge,
    pub(super) dropped_log_lines: Counter,
}

impl Metrics {
    fn new() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_25, 2.0, 17));
        Self {
            calls: Family::default(),
            call_duration: Family::new_with_constructor(seconds),
            observed: Family::default(),
            admin_calls: Family::default(),
            batch_calls: Histogram::new(exponential_buckets(1.0, 2.0, 10)),
            batch_duration: seconds(),
            queued_calls: Gauge::default(),
            blocked_calls: Gauge::default(),
            task_restarts: Family::default(),
            up: Family::default(),
            upstream_addresses: Family::default(),
            webhooks: Family::default(),
            jobs: Family::default(),
            backlog: Family::default(),
            trading_paused: Gauge::default(),
            guard_index_entries: Gauge::default(),
            open_connections: Gauge::default(),
            dropped_log_lines: Counter::default(),
        }
    }

    /// Notes whether a part works, and logs the moment at which that changes.
    pub(crate) fn note<T>(&self, part: &'static str, result: &Result<T, impl std::fmt::Display>) {
        let is_new = self.up.get(&[("part", part)]).is_none();
        let was_up = self.up.get_or_create(&[("part", part)]).set(result.is_ok().into()) == 1 || is_new;
        match result {
            Err(error) if was_up => tracing::error!(part, error = format!("{error:#}"), "a part is down"),
            Ok(_) if !was_up => tracing::warn!(part, "a part is up again"),
            _ => {}
        }
    }

    /// In the OpenMetrics text format.
    pub(crate) fn text(&self) -> Result<String, std::fmt::Error> {
        let (mut all, mut text) = (Registry::with_prefix("rctp"), String::new());
        all.register("calls", "Calls on the public listener", self.calls.clone());
        all.register(
            "call_duration_seconds",
            "From a request's head to its answer's",
            self.call_duration.clone(),
        );
        all.register(
            "observed",
            "Calls that observe mode let by, and enforce would refuse",
            self.observed.clone(),
        );
        all.register("admin_calls", "Calls to the admin API", self.admin_calls.clone());
        all.register("batch_calls", "Calls decided in one transaction", self.batch_calls.clone());
        all.register(
            "batch_duration_seconds",
            "From a batch's start to its commit",
            self.batch_duration.clone(),
        );
        all.register("queued_calls", "Calls that wait for a batch", self.queued_calls.clone());
        all.register("blocked_calls", "Calls that wait for a database lock", self.blocked_calls.clone());
        all.register(
            "task_restarts",
            "Background tasks that ended and were restarted",
            self.task_restarts.clone(),
        );
        all.register("up", "Whether a part works", self.up.clone());
        all.register("upstream_addresses", "The upstream's addresses", self.upstream_addresses.clone());
        all.register("webhooks", "Attempts to deliver a webhook", self.webhooks.clone());
        all.register("jobs", "Attempts to run a job", self.jobs.clone());
        all.register("backlog", "Work that waits in the database, counted up to 10000", self.backlog.clone());
        all.register(
            "trading_paused",
            "Whether new listings and offers are stopped",
            self.trading_paused.clone(),
        );
        all.register(
            "log_lines_dropped",
            "Lines that standard output was too slow for",
            self.dropped_log_lines.clone(),
        );
        all.register(
            "guard_index_entries",
            "Listed items and deal sessions in this replica's memory",
            self.guard_index_entries.clone(),
        );
        all.register("open_connections", "Connections on the public listener", self.open_connections.clone());
        all.register("build", "This binary", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        encode(&mut text, &all).map(|()| text)
    }
}
