//! A small UCP shop, to stand in for the marketplace's own endpoint. It shows an upstream's duties:
//! trust only calls with the gateway's secret, price a deal's line from `RCTP-Deal`, and hand the
//! deal's id to the holder of funds.

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Request, State},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use http::{HeaderMap, StatusCode};
use rctp_wire::{
    UCP_VERSION,
    checkout::Basket,
    digest::Digest,
    header::{IDEMPOTENCY_KEY, RCTP_DEAL, RCTP_GATEWAY, UCP_AGENT},
    id::DealId,
    price::Price,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Info, replace, shop_pricing::Choices};

const CHECKOUT: &str = "dev.ucp.shopping.checkout";
/// What any item costs when it is bought with no deal, in SGD cents.
const SHELF_PRICE: u64 = 2500;

pub(super) struct Shop {
    sessions: PathBuf,
    url: String,
    secret: String,
    /// The paid deals that the play parties have yet to finish. Its lock also guards the files.
    paid: Mutex<BTreeSet<DealId>>,
}

#[derive(Serialize, Deserialize)]
struct Session {
    id: String,
    status: String,
    lines: Vec<(String, u64)>,
    deal: Option<(DealId, Price)>,
    #[serde(default)]
    choices: Choices,
}

type Answer = Result<(StatusCode, Json<Value>), Refused>;

struct Refused(StatusCode, &'static str, &'static str);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let message =
            json!({"type": "error", "code": self.1, "content": self.2, "severity": "unrecoverable"});
        (self.0, Json(json!({"ucp": {"version": UCP_VERSION, "status": "error"}, "messages": [message]})))
            .into_response()
    }
}

pub(super) fn router(shop: Arc<Shop>) -> Router {
    let only_the_gateway = async |State(shop): State<Arc<Shop>>, request: Request, next: Next| {
        if request.headers().get(RCTP_GATEWAY).is_none_or(|secret| *secret != shop.secret) {
            return Err(Refused(StatusCode::FORBIDDEN, "forbidden", "Call through the gateway."));
        }
        Ok(next.run(request).await)
    };
    Router::new()
        .route("/.well-known/ucp", get(profile))
        .route("/checkout-sessions", post(create))
        .route("/checkout-sessions/{id}", get(read).put(update))
        .route("/checkout-sessions/{id}/complete", post(async |shop, id| end(shop, id, "completed")))
        .route("/checkout-sessions/{id}/cancel", post(async |shop, id| end(shop, id, "canceled")))
        .route("/items", post(async || Json(json!({"owned": true, "for_sale": true}))))
        .fallback(async || Refused(StatusCode::NOT_FOUND, "not_found", "The sample shop has only checkouts."))
        .layer(middleware::from_fn_with_state(shop.clone(), only_the_gateway))
        .with_state(shop)
}

async fn profile() -> Json<Value> {
    let site = format!("https://ucp.dev/{UCP_VERSION}");
    let describe_extension = |name: &str| {
        json!([{
            "version": UCP_VERSION,
            "spec": format!("{site}/specification/shopping/{name}"),
            "schema": format!("{site}/schemas/shopping/{name}.json"),
            "extends": CHECKOUT,
        }])
    };
    Json(json!({"ucp": {
        "version": UCP_VERSION,
        "services": {"dev.ucp.shopping": [{
            "version": UCP_VERSION,
            "spec": format!("{site}/specification/overview"),
            "schema": format!("{site}/services/shopping/rest.openapi.json"),
            "transport": "rest",
            "endpoint": "http://shop.invalid",
        }]},
        "capabilities": {
            CHECKOUT: [{
                "version": UCP_VERSION,
                "spec": format!("{site}/specification/shopping/checkout"),
                "schema": format!("{site}/schemas/shopping/checkout.json"),
            }],
            "dev.ucp.shopping.fulfillment": describe_extension("fulfillment"),
            "dev.ucp.shopping.discount": describe_extension("discount"),
        },
        "payment_handlers": {},
    }}))
}

/// The session's id comes from the idempotency key, so a retry finds the same one.
async fn create(State(shop): State<Arc<Shop>>, headers: HeaderMap, body: Bytes) -> Answer {
    let key = headers.get(IDEMPOTENCY_KEY).ok_or(Refused(
        StatusCode::BAD_REQUEST,
        "invalid",
        "Send Idempotency-Key.",
    ))?;
    let agent = headers.get(UCP_AGENT).map(|agent| agent.as_bytes()).unwrap_or_default();
    let id = format!("chk_{:032x}", Digest::of_all(&[agent, key.as_bytes()]).short());
    let request = serde_json::from_slice(&body).unwrap_or_default();
    let new = Session {
        id,
        status: "ready_for_complete".into(),
        lines: lines(&request)?,
        deal: deal(&headers),
        choices: Choices::parse(&request),
    };
    let _files = shop.paid();
    let session = shop.load(&new.id).unwrap_or(new);
    Ok((StatusCode::CREATED, shop.save(&session)?))
}

async fn read(State(shop): State<Arc<Shop>>, Path(id): Path<String>) -> Answer {
    Ok((StatusCode::OK, shop.checkout(&shop.load(&id)?)))
}

async fn update(State(shop): State<Arc<Shop>>, Path(id): Path<String>, body: Bytes) -> Answer {
    let _files = shop.paid();
    let request = serde_json::from_slice(&body).unwrap_or_default();
    let session = Session { lines: lines(&request)?, choices: Choices::parse(&request), ..shop.load(&id)? };
    session.check_open()?;
    Ok((StatusCode::OK, shop.save(&session)?))
}

fn end(State(shop): State<Arc<Shop>>, Path(id): Path<String>, status: &str) -> Answer {
    let (mut paid, mut session) = (shop.paid(), shop.load(&id)?);
    if session.status != status {
        session.check_open()?;
        session.status = status.into();
    }
    paid.extend(session.paid_deal());
    Ok((StatusCode::OK, shop.save(&session)?))
}

fn lines(request: &Value) -> Result<Vec<(String, u64)>, Refused> {
    let basket = Basket::read(request);
    let line =
        |line: rctp_wire::checkout::Line| line.item_id.zip(line.quantity.filter(|n| (1..=1000).contains(n)));
    let lines = basket.lines.and_then(|lines| lines.into_iter().map(line).collect::<Option<Vec<_>>>());
    let problem = Refused(
        StatusCode::BAD_REQUEST,
        "invalid",
        "Send line_items, each with item.id and a quantity up to 1000.",
    );
    lines.filter(|lines| !lines.is_empty()).ok_or(problem)
}

fn deal(headers: &HeaderMap) -> Option<(DealId, Price)> {
    let field: sfv::Dictionary = sfv::Parser::new(headers.get(RCTP_DEAL)?.as_bytes()).parse().ok()?;
    let item = |name: &str| match field.get(name)? {
        sfv::ListEntry::Item(item) => Some(&item.bare_item),
        sfv::ListEntry::InnerList(_) => None,
    };
    let text = |name| Some(item(name)?.as_string()?.as_str());
    let amount = i64::from(item("price")?.as_integer()?).try_into().ok()?;
    Some((text("id")?.parse().ok()?, Price { amount, currency: text("currency")?.parse().ok()? }))
}

impl Session {
    fn check_open(&self) -> Result<(), Refused> {
        let is_open = self.status == "ready_for_complete";
        if is_open {
            Ok(())
        } else {
            Err(Refused(StatusCode::CONFLICT, "invalid", "This checkout has ended."))
        }
    }

    fn paid_deal(&self) -> Option<DealId> {
        self.deal.filter(|_| self.status == "completed").map(|(id, _)| id)
    }
}

impl Shop {
    pub(super) fn open(info: &Info) -> anyhow::Result<Self> {
        let sessions = info.dir.join("shop");
        fs::create_dir_all(&sessions)?;
        let stored = fs::read_dir(&sessions)?.flatten().filter_map(|file| fs::read(file.path()).ok());
        let paid =
            stored.filter_map(|json| serde_json::from_slice::<Session>(&json).ok()?.paid_deal()).collect();
        Ok(Self {
            sessions,
            url: info.url.clone(),
            secret: info.upstream_secret.clone(),
            paid: Mutex::new(paid),
        })
    }

    pub(super) fn paid(&self) -> MutexGuard<'_, BTreeSet<DealId>> {
        self.paid.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn file(&self, id: &str) -> PathBuf {
        self.sessions.join(format!("{:032x}.json", Digest::of(id).short()))
    }

    fn load(&self, id: &str) -> Result<Session, Refused> {
        let session = fs::read(self.file(id)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        session.ok_or(Refused(StatusCode::NOT_FOUND, "not_found", "There is no such checkout."))
    }

    fn save(&self, session: &Session) -> Result<Json<Value>, Refused> {
        let failed =
            |_| Refused(StatusCode::SERVICE_UNAVAILABLE, "unavailable", "The shop cannot write its files.");
        replace(&self.file(&session.id), session).map(|()| self.checkout(session)).map_err(failed)
    }

    fn checkout(&self, session: &Session) -> Json<Value> {
        let (price, currency) =
            session.deal.map_or((SHELF_PRICE, "SGD"), |(_, price)| (price.amount, price.currency.code()));
        let totals = |amount: u64| json!([{"type": "subtotal", "amount": amount}, {"type": "total", "amount": amount}]);
        let line = |(number, (item, quantity)): (usize, &(String, u64))| {
            let item = json!({"id": item, "title": "Sample item", "price": price});
            json!({"id": format!("li_{number}"), "item": item, "quantity": quantity, "totals": totals(price.saturating_mul(*quantity))})
        };
        let mut checkout = json!({
            "ucp": {"version": UCP_VERSION, "capabilities": {CHECKOUT: [{"version": UCP_VERSION}]}, "payment_handlers": {}},
            "id": session.id,
            "status": session.status,
            "currency": currency,
            "line_items": session.lines.iter().enumerate().map(line).collect::<Vec<_>>(),
            "links": [{"type": "terms_of_service", "url": self.url}],
        });
        let subtotal = price.saturating_mul(session.lines.iter().map(|(_, quantity)| quantity).sum());
        let line_ids: Vec<_> = (0..session.lines.len()).map(|number| format!("li_{number}")).collect();
        if let Some(members) = checkout.as_object_mut() {
            members.extend(session.choices.build_members(subtotal, &line_ids));
            let order = json!({"id": session.id.replace("chk_", "ord_"), "permalink_url": self.url});
            members.extend((session.status == "completed").then(|| ("order".into(), order)));
        }
        Json(checkout)
    }
}
