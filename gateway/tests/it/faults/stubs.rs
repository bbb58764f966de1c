//! The servers around the gateway, each of which can be made slow or unresponsive. The benchmarks use them too.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::{Json, Router, body::Bytes};
use http::{HeaderMap, Uri};
use rctp_client::{Agent, profile};
use rctp_wire::{id::DealId, key::SigningKey};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::harness::{eventually, operator, serve, text};

/// Blocks a server's request handlers while it is closed. It is open at first.
#[derive(Clone, Default)]
pub(crate) struct Gate {
    is_closed: watch::Sender<bool>,
    request_count: Arc<AtomicUsize>,
    /// Each blocked request's sequence number, with a sender that closes when its handler is dropped.
    blocked: Arc<Mutex<HashMap<usize, watch::Sender<()>>>>,
}

impl Gate {
    pub(crate) fn set_closed(&self, is_closed: bool) {
        self.is_closed.send_replace(is_closed);
    }

    pub(crate) async fn wait_until_open(&self) {
        let (sender, _receiver) = watch::channel(());
        self.blocked.lock().unwrap().insert(self.request_count.fetch_add(1, Relaxed), sender);
        self.is_closed.subscribe().wait_for(|is_closed| !is_closed).await.unwrap();
    }

    /// The sequence numbers of the blocked requests whose clients are still connected.
    pub(crate) fn list_blocked(&self) -> BTreeSet<usize> {
        let mut blocked = self.blocked.lock().unwrap();
        blocked.retain(|_, sender| !sender.is_closed());
        blocked.keys().copied().collect()
    }

    pub(crate) fn is_any_blocked(&self, requests: &BTreeSet<usize>) -> bool {
        !self.list_blocked().is_disjoint(requests)
    }

    pub(crate) fn get_request_count(&self) -> usize {
        self.request_count.load(Relaxed)
    }

    /// Waits until `total` requests have arrived since the gate was created.
    pub(crate) async fn wait_for_requests(&self, total: usize) {
        eventually("requests reach the gate", async || (self.get_request_count() >= total).then_some(()))
            .await;
    }

    /// Waits until some requests are blocked and their number has stopped growing, and returns them.
    pub(crate) async fn wait_until_saturated(&self) -> BTreeSet<usize> {
        eventually("the number of blocked requests stops growing", async || {
            let earlier_count = self.list_blocked().len();
            tokio::time::sleep(Duration::from_millis(250)).await;
            Some(self.list_blocked()).filter(|blocked| (1..=earlier_count).contains(&blocked.len()))
        })
        .await
    }

    /// Starts a server that responds 200 to any request once this gate is open, and returns its origin.
    pub(crate) async fn start_server(&self) -> String {
        let gate = self.clone();
        serve(Router::new().fallback(async move |_: Bytes| gate.wait_until_open().await)).await
    }
}

/// When each key was first seen.
#[derive(Clone, Default)]
pub(crate) struct Arrivals(Arc<Mutex<HashMap<String, Instant>>>);

impl Arrivals {
    fn record_arrival(&self, key: &str) {
        self.0.lock().unwrap().entry(key.to_owned()).or_insert_with(Instant::now);
    }

    pub(crate) fn get_time(&self, key: &str) -> Option<Instant> {
        self.0.lock().unwrap().get(key).copied()
    }

    pub(crate) async fn wait_for(&self, key: &str) -> Instant {
        eventually(&format!("`{key}` arrives"), async || self.get_time(key)).await
    }
}

/// A stateless UCP shop: a session's id is its deal's, which contains the item's.
#[derive(Clone, Default)]
pub(crate) struct Shop {
    /// A request to cancel one of these sessions waits at `cancel_gate`.
    pub(crate) hung_sessions: Arc<Mutex<HashSet<String>>>,
    pub(crate) cancel_gate: Gate,
    /// By session id.
    pub(crate) cancellations: Arrivals,
}

impl Shop {
    /// Returns its origin.
    pub(crate) async fn start_server(&self) -> String {
        let shop = self.clone();
        let handler =
            async move |uri: Uri, headers: HeaderMap, _: Bytes| shop.handle_request(&uri, &headers).await;
        serve(Router::new().fallback(handler)).await
    }

    async fn handle_request(&self, uri: &Uri, headers: &HeaderMap) -> Json<Value> {
        let deal = headers.get("rctp-deal").map_or("", |deal| deal.to_str().unwrap());
        let id = deal.split('"').nth(1).or(uri.path().split('/').nth(2)).unwrap_or_default();
        let price = deal.split("price=").nth(1).and_then(|rest| rest.split(',').next()?.parse::<u64>().ok());
        let status = match uri.path().rsplit('/').next() {
            Some("complete") => "completed",
            Some("cancel") => {
                if self.hung_sessions.lock().unwrap().contains(id) {
                    self.cancel_gate.wait_until_open().await;
                }
                self.cancellations.record_arrival(id);
                "canceled"
            }
            _ => "ready_for_complete",
        };
        let item = json!({"id": id.parse::<DealId>().unwrap_or_default().listing, "price": price});
        let line_items = json!([{"item": item, "quantity": 1}]);
        Json(json!({"id": id, "status": status, "currency": "SGD", "line_items": line_items}))
    }
}

/// A webhook endpoint that acknowledges every event.
#[derive(Clone, Default)]
pub(crate) struct WebhookReceiver {
    /// How long it takes to process each event.
    pub(crate) latency: Arc<Mutex<Duration>>,
    /// By event id, and by [`describe_event`].
    pub(crate) events: Arrivals,
}

impl WebhookReceiver {
    /// Returns its origin.
    pub(crate) async fn start_server(&self) -> String {
        let receiver = self.clone();
        let handler = async move |Json(event): Json<Value>| {
            receiver.events.record_arrival(text(&event["id"]));
            receiver.events.record_arrival(&describe_event(&event));
            let latency = *receiver.latency.lock().unwrap();
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
        };
        serve(Router::new().fallback(handler)).await
    }
}

/// `DEAL_ID STATUS` for a deal's event, `TYPE OFFER_ID` for an offer's, and otherwise `LISTING_ID LIST_PRICE`.
pub(crate) fn describe_event(event: &Value) -> String {
    let (deal, listing) = (&event["deal"], &event["listing"]);
    match (deal["id"].as_str(), event["offer"]["id"].as_str()) {
        (Some(deal_id), _) => format!("{deal_id} {}", text(&deal["status"])),
        (None, Some(offer_id)) => format!("{} {offer_id}", text(&event["type"])),
        (None, None) => {
            format!("{} {}", listing["id"].as_str().unwrap_or_default(), listing["list_price"]["amount"])
        }
    }
}

/// One origin, and so one operator, that serves the same profile at every path.
pub(crate) struct ProfileHost {
    pub(crate) gate: Gate,
    origin: String,
    template: Agent,
}

impl ProfileHost {
    /// Its agents share `template`'s marketplace and connections.
    pub(crate) async fn start(template: &Agent, webhook_url: Option<&str>) -> Self {
        let key = SigningKey::generate().unwrap();
        let document = profile::document(&[key.public()], &operator(), webhook_url);
        let gate = Gate::default();
        let server_gate = gate.clone();
        let handler = async move || {
            server_gate.wait_until_open().await;
            Json(document)
        };
        let origin = serve(Router::new().fallback(handler)).await;
        Self { gate, origin, template: template.with_identity(template.profile().clone(), key) }
    }

    /// An agent with a new profile URL, which no gateway has cached.
    pub(crate) fn create_agent(&self) -> Agent {
        let url = format!("{}/{}", self.origin, uuid::Uuid::new_v4());
        self.template.with_identity(url.parse().unwrap(), self.template.key().clone())
    }
}
