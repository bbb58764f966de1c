//! The marketplace's part in listings and deals: its own sales, relayed events and rulings.

use http::Method;
use rctp_policy::{
    Reply, Tx,
    call::{Observed, Op, SaleStep},
    row::{Deal, QuoteRequest},
    state::Stored,
};
use rctp_wire::{
    decision::{Reason, Refusal},
    event::{Checkpoint, Event, Meaning},
    id::{DealId, RecordId, RequestId, SellerId},
    json,
    jws::Claims,
    noun::{self, Nouns, Pagination},
    request::{Text, Values},
};
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Scope, not_found,
    operation::{Call, Nothing, Operation, PageQuery},
};
use crate::{
    Gateway,
    api::{Delivered, Query, RecordPage, RecordQuery},
    store::{Deals, unavailable},
};

/// The claims of a relayed event that the gateway fills in.
const OURS: [&str; 3] = ["iss", "aud", "deal_id"];

#[rustfmt::skip]
pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new("sell", Method::POST, "/sales", &[Scope::Sales], "Reserve, release, mark sold or close an item. On 409, do not sell it", sale)
            .auditing(&["item_id", "step"]),
        Operation::new("find_deals", Method::GET, "/deals", &[Scope::Read], "Deals by item, seller or checkout session, or those that are disputed or frozen", find_deals),
        Operation::new("get_deal", Method::GET, "/deals/{id}", &[Scope::Read], "A deal", deal),
        Operation::new("get_delivery", Method::GET, "/deals/{id}/delivery", &[Scope::Disputes], "What a seller delivered, for judging a dispute", delivery).auditing(&[]),
        Operation::new("relay_event", Method::POST, "/deals/{id}/events", &[Scope::Relay, Scope::Disputes], "Rule on a dispute or file a buyer's complaint (scope disputes), or relay a courier's or escrow's event (scope relay). Move money only on 200", relay)
            .auditing(&["type", "jti", "status", "reason", "amount", "hold"]),
        Operation::new("get_record", Method::GET, "/records/{id}", &[Scope::Read], "A record's signed entries", record),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sale {
    item_id: Text<200>,
    /// Your own id for the order.
    reference: Text<200>,
    step: SaleStep,
}

async fn sale(Call { gateway, input, .. }: Call<Sale>) -> Result<Nouns, Refusal> {
    let Sale { item_id: Text(item_id), reference, step } = input;
    let listing = gateway.engine.read([], |tx| tx.listing_of_item(&item_id)).await?.map(|listing| listing.id);
    let reference = gateway.keys.hash("sale", &[reference.0.as_bytes()]);
    gateway.act(Op::Sale { item_id, listing, reference, step }).await
}

#[derive(Deserialize, JsonSchema)]
#[schemars(with = "Event", transform = without_ours)]
struct Relayed(Values);

fn without_ours(schema: &mut Schema) {
    let is_theirs = |name: &str| !OURS.contains(&name);
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.retain(|name, _| is_theirs(name));
    }
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| name.as_str().is_some_and(is_theirs));
    }
}

/// The gateway signs it with its own key, and so it is stored and verified like any other event.
async fn relay(
    Call { gateway, token, id, input: Relayed(mut claims) }: Call<Relayed>,
) -> Result<Nouns, Refusal> {
    let deal: DealId = id.parse().map_err(|_| not_found())?;
    for (name, value) in
        OURS.into_iter().zip([json!(gateway.own_profile), json!(gateway.origin), json!(deal)])
    {
        if claims.insert(name.into(), value).is_some() {
            return Err(Reason::InvalidRequest
                .because("Leave this out: the gateway fills it in.")
                .at(format!("$.{name}")));
        }
    }
    let event: Event = json::read(json!(claims).to_string().as_bytes())?;
    token.require_scope(&[match event.meaning() {
        Meaning::Checkpoint(Checkpoint::Ruling | Checkpoint::Rejected) => Scope::Disputes,
        _ => Scope::Relay,
    }])?;
    if event.meaning() == Meaning::Checkpoint(Checkpoint::FundsHeld) {
        gateway.refresh_totals(deal).await?;
    }
    let key = gateway.keys.ring().signing.clone();
    let jws = event.sign(&key).map_err(|_| unavailable())?;
    gateway.act(Op::Relay(Box::new(Observed { event, jws, key: key.public().jwk().clone() }))).await
}

/// One of the first five.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    item_id: Option<Text<200>>,
    seller_id: Option<SellerId>,
    /// The upstream's id for the deal's checkout session.
    checkout_id: Option<String>,
    disputed: Option<bool>,
    frozen: Option<bool>,
    cursor: Option<String>,
    limit: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct Found {
    deals: Vec<noun::Deal>,
    pagination: Pagination,
}

async fn find_deals(Call { gateway, input, .. }: Call<Search>) -> Result<Found, Refusal> {
    let query = Query::from(PageQuery { cursor: input.cursor, limit: input.limit });
    let find = |deals| async { Ok::<_, Refusal>(gateway.store.deals(deals, query.page()?).await?) };
    let mut ids = match (&input.item_id, input.seller_id, &input.checkout_id, input.disputed, input.frozen) {
        (Some(item), None, None, None, None) => find(Deals::OfItem(&item.0)).await?,
        (None, Some(seller), None, None, None) => find(Deals::OfSeller(seller)).await?,
        (None, None, Some(session), None, None) => {
            gateway.deal_of_session(session).await?.iter().map(|deal| deal.id).collect()
        }
        (None, None, None, Some(true), None) => find(Deals::Disputed).await?,
        (None, None, None, None, Some(true)) => find(Deals::Frozen).await?,
        _ => {
            return Err(Reason::InvalidRequest
                .because("Send one of item_id, seller_id, checkout_id, disputed=true and frozen=true."));
        }
    };
    let pagination = query.cut(&mut ids, |id| id.own);
    let keys: Vec<_> = ids.iter().copied().map(Deal::key).collect();
    let mut deals =
        gateway.engine.read(keys, |tx| tx.each(&ids, |tx, id| tx.deal_for_marketplace(*id))).await?;
    deals.iter_mut().for_each(|deal| gateway.engine.link_timeline(deal));
    Ok(Found { deals, pagination })
}

async fn deal(Call { gateway, id, .. }: Call<Nothing>) -> Result<Nouns, Refusal> {
    let id = id.parse().unwrap_or_default();
    let mut deal = gateway.engine.read([Deal::key(id)], |tx| tx.deal_for_marketplace(id)).await?;
    gateway.engine.link_timeline(&mut deal);
    Ok(deal.into())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Version {
    /// From 1. The default is the latest.
    version: Option<usize>,
}

async fn delivery(Call { gateway, id, input, .. }: Call<Version>) -> Result<Delivered, Refusal> {
    let id = id.parse().unwrap_or_default();
    let deal = gateway.engine.read([Deal::key(id)], |tx| tx.deal(id)).await?;
    gateway.delivery(&deal, input.version.unwrap_or(deal.deliveries.all().len())).await
}

/// [`RecordQuery`], except that an unknown parameter is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StrictRecordQuery {
    /// The last page's `pagination.cursor`.
    cursor: Option<u32>,
    /// Adds `log`, with a checkpoint and each entry's proof.
    #[serde(default)]
    proofs: bool,
    /// The size of an older checkpoint, which the one in `log` is proven to extend.
    since: Option<u64>,
}

async fn record(Call { gateway, id, input, .. }: Call<StrictRecordQuery>) -> Result<RecordPage, Refusal> {
    let StrictRecordQuery { cursor, proofs, since } = input;
    let id: RecordId = id.parse().unwrap_or_default();
    gateway.store.entries(id, 0, 1).await?.first().ok_or_else(not_found)?;
    let request = RequestId(id.own);
    let is_unsealed = |tx: &mut Tx<'_>| {
        tx.find(request)?.map_or(Ok(()), |request| tx.check_requests_record(&request, None))
    };
    gateway.engine.read([QuoteRequest::key(request)], is_unsealed).await?;
    gateway.record_page(id, RecordQuery { cursor, proofs, since }).await
}

impl Gateway {
    pub(super) async fn act(&self, op: Op) -> Result<Nouns, Refusal> {
        match self.engine.apply(op, None).await? {
            Reply::Done(nouns) => self.engine.complete(nouns, None).map_err(|_| unavailable()),
            _ => Err(unavailable()),
        }
    }
}
