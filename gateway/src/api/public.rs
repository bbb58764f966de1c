//! What anyone may read unsigned, so as to check the marketplace: its keys, the log, and reputation.

use std::{
    net::IpAddr,
    sync::{Arc, LazyLock},
};

use axum::{
    Router,
    body::Body,
    extract::{Path, RawQuery, State},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{StreamExt, stream};
use http::{
    Extensions, HeaderValue,
    header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, CONTENT_TYPE},
};
use ipnet::IpNet;
use rctp_policy::state::Stored;
use rctp_wire::{
    decision::{Reason, Refusal},
    digest::Digest,
    id::SellerId,
    log::Proofs,
    reputation::{Count, EXPORT_FORMAT, ExportHeader, Reputation},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{discovery::public, parse_query, reads::ok};
use crate::{
    Gateway,
    door::{
        KeyedLimit, Refused,
        admission::{MAX_WAIT, PROOFS, create_overload_error},
        get_block,
    },
    gateway::Routes,
    store::{stored_claims, unavailable},
};

pub(crate) const EXPORT_PATH: &str = "/rctp/v1/outcomes";

/// An export holds its permit for as long as its client reads, so one address gets only half of them.
static EXPORTS: LazyLock<KeyedLimit<IpNet>> = LazyLock::new(|| KeyedLimit::new(4, 2));

type Shared = State<Arc<Gateway>>;

pub(super) fn routes() -> Routes {
    Router::new()
        .route(
            "/rctp/v1/keys",
            get(async |gateway: Shared| public(gateway.keys.ring().published(&gateway.config.log_origin()))),
        )
        .route("/rctp/v1/log", get(log))
        .route("/rctp/v1/log/checkpoint", get(checkpoint))
        .route(EXPORT_PATH, get(export))
        .route("/rctp/v1/outcomes/count", get(count))
        .route("/rctp/v1/reputation/{id}", get(reputation))
        .layer(map_response(async |mut response: Response| {
            response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            response
        }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct LogQuery {
    /// The size of an older checkpoint, for the proof that the latest extends it.
    since: Option<u64>,
    /// A leaf to prove.
    index: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct LogAnswer {
    log: Proofs,
}

async fn log(gateway: Shared, RawQuery(query): RawQuery) -> Result<Response, Refused> {
    let LogQuery { since, index } = parse_query(query.unwrap_or_default().as_bytes())?;
    Ok(ok(&LogAnswer { log: gateway.proofs(index.as_slice(), since).await? })?)
}

async fn checkpoint(gateway: Shared) -> Result<Response, Refused> {
    Ok(([(CACHE_CONTROL, "no-store")], gateway.proofs(&[], None).await?.checkpoint).into_response())
}

#[derive(Serialize, JsonSchema)]
pub(super) struct CountAnswer {
    #[serde(flatten)]
    claims: Count,
    /// The same, as a compact JWS.
    signed: String,
}

async fn count(gateway: Shared) -> Result<Response, Refused> {
    let _turn = PROOFS.enter().await?;
    let (signed, _) = gateway.store.outcome_count().await?;
    Ok(ok(&CountAnswer { claims: stored_claims(&signed).ok_or_else(unavailable)?, signed })?)
}

async fn export(State(gateway): Shared, extensions: Extensions) -> Result<Response, Refused> {
    let address = extensions.get::<IpAddr>().copied().map(get_block);
    let permit = EXPORTS.acquire(address, 1, MAX_WAIT).await.ok_or_else(create_overload_error)?;
    // In this order, so that the checkpoint covers all that is counted.
    let (count, length) = gateway.store.outcome_count().await?;
    let (checkpoint, size) = gateway.store.checkpoint().await?;
    let keys = gateway.keys.ring().published(&gateway.config.log_origin());
    let header = lines(&[ExportHeader { format: EXPORT_FORMAT.into(), keys, checkpoint, count }]);
    let pages = stream::try_unfold((0, gateway, permit), move |(from, gateway, permit)| async move {
        let page = gateway.store.outcomes(from..length, size).await?;
        Ok((!page.is_empty()).then_some((lines(&page)?, (from + page.len() as i64, gateway, permit))))
    });
    let body = Body::from_stream(stream::iter([header]).chain(pages));
    Ok(([(CONTENT_TYPE, "application/jsonl"), (CACHE_CONTROL, "no-store")], body).into_response())
}

fn lines(values: &[impl Serialize]) -> Result<Vec<u8>, Refusal> {
    let mut text = Vec::new();
    for value in values {
        serde_json::to_writer(&mut text, value).map_err(|_| unavailable())?;
        text.push(b'\n');
    }
    Ok(text)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ReputationAnswer {
    reputation: Arc<Reputation>,
    /// A seller's on-time rate, or a buyer's reliability, as so many deals of so many.
    rate: (u64, u64),
}

async fn reputation(gateway: Shared, Path(id): Path<String>) -> Result<Response, Refused> {
    let is_seller = id.parse::<SellerId>().is_ok();
    if !is_seller && id.strip_prefix("buy_").is_none_or(|rest| rest.parse::<Digest>().is_err()) {
        return Err(Reason::NotFound.because("Name a listing's seller.id, or a deal's buyer_id.").into());
    }
    let _turn = PROOFS.enter().await?;
    let reputation = gateway.engine.read([Reputation::key(Digest::of(&id))], |tx| tx.reputation(&id)).await?;
    Ok(ok(&ReputationAnswer {
        rate: if is_seller { reputation.on_time() } else { reputation.reliability() },
        reputation,
    })?)
}
