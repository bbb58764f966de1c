//! A mock upstream. A session's id holds its item and price, so it serves a fixture's sessions too.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{
    Json, Router,
    extract::Path,
    routing::{get, post},
};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::harness::{serve, text};

/// Checkouts of this item cost `SHIPPING` and `TAX` on top of the price.
pub(super) const TAXED_ITEM_PREFIX: &str = "taxed-";
pub(super) const SHIPPING: u64 = 500;
pub(super) const TAX: u64 = 2573;

pub(super) struct Upstream {
    pub(super) url: String,
    is_available: Arc<AtomicBool>,
}

impl Upstream {
    pub(super) async fn start() -> Self {
        let is_available = Arc::new(AtomicBool::new(true));
        let statuses = Arc::new(Mutex::new(BTreeMap::<String, &str>::new()));
        let flag = is_available.clone();
        let respond = move |id: String, new_status: Option<&'static str>| {
            if !flag.load(Ordering::SeqCst) {
                return Err(StatusCode::SERVICE_UNAVAILABLE);
            }
            let mut statuses = statuses.lock().unwrap();
            statuses.extend(new_status.map(|status| (id.clone(), status)));
            Ok(Json(build_checkout(&id, statuses.get(&id).unwrap_or(&"ready_for_complete"))))
        };
        let (create, read, end) = (respond.clone(), respond.clone(), respond);
        let service =
            json!({"version": "2026-08-25", "transport": "rest", "endpoint": "http://shop.invalid"});
        let profile = json!({"ucp": {
            "version": "2026-08-25", "services": {"dev.ucp.shopping": [service]}, "payment_handlers": {},
            "capabilities": {"dev.ucp.shopping.checkout": [{"version": "2026-08-25"}]},
        }});
        let router = Router::new()
            .route("/.well-known/ucp", get(async move || Json(profile)))
            .route(
                "/checkout-sessions",
                post(async move |headers: HeaderMap, Json(body): Json<Value>| {
                    create(build_session_id(&headers, &body), None)
                }),
            )
            .route("/checkout-sessions/{id}", get(async move |Path(id)| read(id, None)))
            .route(
                "/checkout-sessions/{id}/{action}",
                post(async move |Path((id, action)): Path<(String, String)>| {
                    end(id, Some(if action == "cancel" { "canceled" } else { "completed" }))
                }),
            );
        Self { url: serve(router).await, is_available }
    }

    /// While `is_available` is false, every checkout request gets 503.
    pub(super) fn set_available(&self, is_available: bool) {
        self.is_available.store(is_available, Ordering::SeqCst);
    }
}

/// Returns `ITEM_ID~PRICE~IDEMPOTENCY_KEY`.
fn build_session_id(headers: &HeaderMap, body: &Value) -> String {
    let deal = headers["rctp-deal"].to_str().unwrap();
    let price = deal.split(", ").find_map(|member| member.strip_prefix("price=")).unwrap();
    let item_id = text(&body["line_items"][0]["item"]["id"]);
    format!("{item_id}~{price}~{}", headers["idempotency-key"].to_str().unwrap())
}

fn build_checkout(id: &str, status: &str) -> Value {
    let fields: Vec<_> = id.split('~').collect();
    let (item_id, price) = (fields[0], fields[1].parse::<u64>().unwrap());
    let mut totals = vec![("subtotal", price)];
    if item_id.starts_with(TAXED_ITEM_PREFIX) {
        totals.extend([("fulfillment", SHIPPING), ("tax", TAX)]);
    }
    totals.push(("total", totals.iter().map(|(_, amount)| amount).sum()));
    let totals: Vec<_> =
        totals.iter().map(|(name, amount)| json!({"type": name, "amount": amount})).collect();
    json!({
        "ucp": {"version": "2026-08-25"}, "id": id, "status": status, "currency": "SGD", "totals": totals, "links": [],
        "line_items": [{"id": "1", "item": {"id": item_id, "title": "Item", "price": price}, "quantity": 1}],
    })
}
