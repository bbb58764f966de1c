//! The upstream that the gateway under test must be pointed at. A call's `Shop` header makes it
//! misbehave, and `/echo` answers with what it received.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use axum::{Json, Router, body::Bytes, extract::State};
use http::{HeaderMap, Method, StatusCode, Uri};
use rctp_wire::{UCP_VERSION, digest::Digest};
use serde_json::{Map, Value, json};

use crate::template::{find, set};

type Sessions = Arc<Mutex<HashMap<String, Value>>>;

pub(crate) fn router() -> Router {
    Router::new().fallback(answer).with_state(Sessions::default())
}

async fn answer(
    State(sessions): State<Sessions>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, Json<Value>) {
    let mut sessions = sessions.lock().unwrap_or_else(PoisonError::into_inner);
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let refusal = json!({"ucp": {"version": UCP_VERSION, "status": "error"}, "messages": []});
    let path: Vec<_> = uri.path().split('/').skip(1).collect();

    let (status, answer) = match (path.as_slice(), header("shop")) {
        ([".well-known", "ucp"], _) => (StatusCode::OK, json!({"ucp": {"version": UCP_VERSION}})),
        (["echo", ..], _) => {
            let headers: Map<_, _> =
                headers.keys().map(|name| (name.to_string(), header(name.as_str()).into())).collect();
            (
                StatusCode::OK,
                json!({"target": uri.to_string(), "headers": headers, "body": String::from_utf8_lossy(&body)}),
            )
        }
        (_, "refuse") => (StatusCode::OK, refusal),
        (_, "flood") => (StatusCode::OK, "x".repeat(8 << 20).into()),
        (["checkout-sessions"], mode) => {
            let id = format!(
                "chk_{:x}",
                Digest::of(header("idempotency-key").to_owned() + header("ucp-agent")).short()
            );
            let session = sessions
                .entry(id.clone())
                .or_insert_with(|| checkout(&id, &request, header("rctp-deal"), mode));
            if mode == "lose" {
                (StatusCode::GATEWAY_TIMEOUT, refusal)
            } else {
                (StatusCode::CREATED, session.clone())
            }
        }
        (["checkout-sessions", id], "expire") => {
            sessions.remove(*id);
            (StatusCode::OK, json!({}))
        }
        (["checkout-sessions", id, ..], _)
            if sessions.get(*id).is_some_and(|session| session.get("outage").is_some()) =>
        {
            (StatusCode::SERVICE_UNAVAILABLE, refusal)
        }
        (["checkout-sessions", id, rest @ ..], mode) if let Some(session) = sessions.get_mut(*id) => {
            let is_open = find(session, "status") == Some("ready_for_complete".into());
            match (rest, mode) {
                (["complete"], _) if is_open => set(session, "status", "completed".into()),
                (["cancel"], _) if is_open => set(session, "status", "canceled".into()),
                // A person pays on the marketplace's own page, which the gateway never sees.
                (_, "pay-on-the-page") => {
                    let before = session.clone();
                    set(session, "status", "completed".into());
                    return (StatusCode::OK, Json(before));
                }
                // The person enters a voucher there.
                (_, "voucher-on-the-page") => {
                    let before = session.clone();
                    apply_mode(session, "voucher");
                    return (StatusCode::OK, Json(before));
                }
                (_, "reprice") if method == Method::PUT => set(session, "line_items.0.item.price", 1.into()),
                ([], _) => {
                    apply_mode(session, mode);
                    for member in ["fulfillment", "payment"] {
                        find(&request, member).into_iter().for_each(|choice| set(session, member, choice));
                    }
                }
                _ => {}
            }
            (StatusCode::OK, session.clone())
        }
        _ => (StatusCode::NOT_FOUND, refusal),
    };
    (status, Json(answer))
}

/// A cart's id stands for its one item.
fn checkout(id: &str, request: &Value, deal: &str, mode: &str) -> Value {
    let members = sfv::Parser::new(deal).parse::<sfv::Dictionary>().unwrap_or_default();
    let price = match members.get("price") {
        Some(sfv::ListEntry::Item(price)) if mode != "misprice" => {
            price.bare_item.as_integer().map_or(0, i64::from)
        }
        _ => 2500,
    };
    let item = find(request, "cart_id").or_else(|| find(request, "line_items.0.item.id"));
    let mut session = json!({
        "id": id,
        "status": "ready_for_complete",
        "currency": "SGD",
        "line_items": [{"id": "1", "item": {"id": item, "title": "Item", "price": price}, "quantity": 1}],
        "totals": [{"type": "subtotal", "amount": price}, {"type": "total", "amount": price}],
        "rctp_deal": deal,
    });
    find(request, "fulfillment").into_iter().for_each(|choice| set(&mut session, "fulfillment", choice));
    apply_mode(&mut session, mode);
    session
}

/// Changes a session as the `Shop` header says.
fn apply_mode(session: &mut Value, mode: &str) {
    let price = find(session, "line_items.0.item.price").and_then(|price| price.as_i64()).unwrap_or(0);
    let build_totals = |extras: &[(&str, i64)]| {
        let total = price + extras.iter().map(|(_, amount)| amount).sum::<i64>();
        let entries = [&[("subtotal", price)], extras, &[("total", total)]].concat();
        entries.iter().map(|(name, amount)| json!({"type": name, "amount": amount})).collect()
    };
    match mode {
        "voucher" => set(session, "totals", build_totals(&[("discount", -4500)])),
        "extras" => set(session, "totals", build_totals(&[("fulfillment", 800), ("fee", 2200), ("tax", 73)])),
        "usd" => set(session, "currency", "USD".into()),
        "preselect-term" => set(session, "payment.selected_term_id", "instalments".into()),
        "preselect-shipping" => set(session, "fulfillment.methods", json!([{"type": "shipping"}])),
        // Every later request about the session gets 503.
        "outage" => set(session, "outage", true.into()),
        _ => {}
    }
}
