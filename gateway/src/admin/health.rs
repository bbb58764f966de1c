//! What probes and Prometheus read. These need no token.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{Json, Router, extract::State, response::IntoResponse, routing::get};
use http::header::CONTENT_TYPE;
use rctp_wire::decision::Reason;
use serde_json::{Value, json};

use crate::{
    Gateway,
    door::Refused,
    gateway::Routes,
    store::{LACKS_A_KEY, unavailable},
    telemetry::metrics::METRICS,
};

type Shared = State<Arc<Gateway>>;

pub(super) fn routes() -> Routes {
    Router::new()
        .route("/health/live", get(async || Json(json!({"status": "live"}))))
        .route("/health/ready", get(ready))
        .route(
            "/health",
            get(async |gateway: Shared| {
                gateway.store.check_writable().await.map_err(build_refusal)?;
                ready(gateway).await
            }),
        )
        .route("/metrics", get(metrics))
}

/// Postgres is left out. All replicas lose it together, and plain UCP calls work without it.
async fn ready(gateway: Shared) -> Result<Json<Value>, Refused> {
    if gateway.lacks_a_key.load(Relaxed) {
        return Err(Reason::Unavailable.because(LACKS_A_KEY).into());
    }
    gateway.supervisor.check_tasks().map_err(build_refusal)?;
    Ok(Json(json!({"status": "ready"})))
}

fn build_refusal(error: anyhow::Error) -> Refused {
    Reason::Unavailable.because(error.to_string()).into()
}

async fn metrics(gateway: Shared) -> Result<impl IntoResponse, Refused> {
    let feed = gateway.get_marketplace_feed();
    let backlog = gateway.store.backlog(gateway.clock.now(), &feed);
    match tokio::time::timeout(Duration::from_secs(1), backlog).await {
        Ok(Ok(backlog)) => backlog
            .into_iter()
            .for_each(|(kind, count)| _ = METRICS.backlog.get_or_create(&[("kind", kind)]).set(count)),
        _ => METRICS.backlog.clear(),
    }
    METRICS.queued_calls.set(gateway.engine.queued_calls() as i64);
    METRICS.blocked_calls.set(gateway.engine.count_blocked_calls() as i64);
    METRICS.note("tasks", &gateway.supervisor.check_tasks());
    METRICS.trading_paused.set(gateway.engine.registry().rollout.paused.into());
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, kind)], METRICS.text().map_err(|_| unavailable())?))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use axum::body::Body;
    use http::{Request, StatusCode};
    use tokio::sync::Notify;
    use tower::ServiceExt;

    use super::*;
    use crate::{clock::Clock, config::Config, keys::KeyFile};

    fn create_gateway(directory: &std::path::Path) -> Arc<Gateway> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        KeyFile::create(&directory.join("keys.json")).unwrap();
        let settings = format!(
            "public_url = 'http://localhost:1'\nkeys_file = 'keys.json'\nlisten = '127.0.0.1:1'\nadmin.listen = '127.0.0.1:4'\n\
             admin.token = '{}'\nupstream.secret = '{}'\n\
             upstream.url = 'http://127.0.0.1:2'\ndatabase.url = 'postgres://127.0.0.1:3/rctp'\n\
             sellers.marketplace_name = 'Test'\nsellers.sign_in_url = 'http://localhost:1/in'",
            crate::keys::random(),
            crate::keys::random()
        );
        let path = directory.join("rctp.toml");
        std::fs::write(&path, settings).unwrap();
        Arc::new(Gateway::new(Config::load(&path).unwrap(), Clock::default()).unwrap())
    }

    async fn get_readiness(gateway: &Arc<Gateway>) -> StatusCode {
        let request = Request::get("/health/ready").body(Body::empty()).unwrap();
        routes().with_state(gateway.clone()).oneshot(request).await.unwrap().status()
    }

    #[tokio::test]
    async fn a_task_that_panics_or_returns_is_restarted_and_readiness_follows_it() {
        let directory = tempfile::tempdir().unwrap();
        let gateway = create_gateway(directory.path());
        assert_eq!(get_readiness(&gateway).await, StatusCode::OK);

        let is_running = Arc::new(Notify::new());
        let start_count = AtomicUsize::new(0);
        let notifier = is_running.clone();
        gateway.supervisor.spawn_task("test", move || {
            let start_index = start_count.fetch_add(1, Relaxed);
            let notifier = notifier.clone();
            async move {
                assert!(start_index > 0, "the first run panics");
                if start_index > 1 {
                    notifier.notify_one();
                    std::future::pending::<()>().await;
                }
            }
        });
        let recovery = async {
            is_running.notified().await;
            assert_eq!(get_readiness(&gateway).await, StatusCode::SERVICE_UNAVAILABLE);
            while get_readiness(&gateway).await != StatusCode::OK {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), recovery).await.unwrap();
        assert!(METRICS.text().unwrap().contains(r#"rctp_task_restarts_total{task="test"} 2"#));
    }
}
