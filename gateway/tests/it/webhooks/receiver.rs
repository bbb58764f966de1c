//! A webhook receiver whose response depends on the event.

use std::sync::{Arc, Mutex};

use axum::{Json, Router};
use http::StatusCode;
use serde_json::Value;

use crate::harness::{eventually, serve};

/// A request's event, and the status of its response.
type Exchange = (Value, Option<StatusCode>);

#[derive(Clone)]
pub(super) struct Receiver {
    pub(super) url: String,
    requests: Arc<Mutex<Vec<Exchange>>>,
}

impl Receiver {
    /// A request for which `get_status` returns `None` never gets a response.
    pub(super) async fn start(
        get_status: impl Fn(&Value) -> Option<StatusCode> + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = requests.clone();
        let handler = async move |Json(event): Json<Value>| {
            let status = get_status(&event);
            recorded.lock().unwrap().push((event, status));
            match status {
                Some(status) => status,
                None => std::future::pending().await,
            }
        };
        Self { url: serve(Router::new().fallback(handler)).await, requests }
    }

    pub(super) fn list_requested(&self) -> Vec<Value> {
        self.requests.lock().unwrap().iter().map(|(event, _)| event.clone()).collect()
    }

    pub(super) fn list_accepted(&self) -> Vec<Value> {
        let requests = self.requests.lock().unwrap();
        requests
            .iter()
            .filter(|(_, status)| *status == Some(StatusCode::OK))
            .map(|(event, _)| event.clone())
            .collect()
    }

    pub(super) async fn wait_for_accepted(&self, count: usize) -> Vec<Value> {
        eventually("the events are accepted", async || {
            Some(self.list_accepted()).filter(|events| events.len() >= count)
        })
        .await
    }
}
