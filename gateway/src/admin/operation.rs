//! One operation of the admin API. Its types give both its parsing and its description, and it is
//! written to the audit before it has any effect.

use std::sync::Arc;

use axum::{
    Extension,
    body::Bytes,
    extract::{RawPathParams, RawQuery, State, rejection::RawPathParamsRejection},
    response::IntoResponse,
    routing::{MethodFilter, on},
};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use rctp_wire::{
    decision::{Reason, Refusal},
    json,
    request::Values,
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::scope::{AuthenticatedToken, Scope};
use crate::{
    Gateway,
    api::{Query, parse_query},
    clock::real_time,
    door::{Refused, json_answer},
    gateway::Routes,
    store::unavailable,
    telemetry::metrics::METRICS,
};

/// What an operation is given: the id in its path, and its body or query.
pub(super) struct Call<In> {
    pub(super) gateway: Arc<Gateway>,
    pub(super) token: AuthenticatedToken,
    pub(super) id: String,
    pub(super) input: In,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

/// Which page of a list to return.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PageQuery {
    /// The last page's `pagination.cursor`.
    #[serde(alias = "after")]
    pub(super) cursor: Option<String>,
    /// At most 100, which is the default.
    pub(super) limit: Option<u32>,
}

impl From<PageQuery> for Query {
    fn from(PageQuery { cursor, limit }: PageQuery) -> Self {
        Self { q: None, buyer_ref: None, listing_id: None, cursor, limit }
    }
}

/// The work of a call whose input has been read.
type Work = BoxFuture<'static, Result<Value, Refusal>>;
type Prepare = dyn Fn(Call<&[u8]>) -> Result<Work, Refusal> + Send + Sync;

pub(super) struct Operation {
    pub(super) name: &'static str,
    pub(super) method: Method,
    pub(super) path: &'static str,
    /// A token needs one of these.
    pub(super) scopes: &'static [Scope],
    pub(super) summary: &'static str,
    pub(super) input: fn(&mut SchemaGenerator) -> Schema,
    pub(super) output: fn(&mut SchemaGenerator) -> Schema,
    /// The members of its body that the audit keeps. `None` is a read that only the log tells of.
    audited: Option<&'static [&'static str]>,
    prepare: Box<Prepare>,
}

impl Operation {
    pub(super) fn new<In, Out, Answer>(
        name: &'static str,
        method: Method,
        path: &'static str,
        scopes: &'static [Scope],
        summary: &'static str,
        run: fn(Call<In>) -> Answer,
    ) -> Self
    where
        In: DeserializeOwned + JsonSchema + 'static,
        Out: Serialize + JsonSchema,
        Answer: Future<Output = Result<Out, Refusal>> + Send + 'static,
    {
        let is_read = method == Method::GET;
        let prepare = move |Call { gateway, token, id, input }: Call<&[u8]>| {
            let input = match input {
                query if is_read => parse_query(query)?,
                [] => json::read(b"{}")?,
                body => json::read(body)?,
            };
            let work = run(Call { gateway, token, id, input });
            Ok(work.map(|answer| serde_json::to_value(answer?).map_err(|_| unavailable())).boxed())
        };
        let audited = (!is_read).then_some(&[][..]);
        Self {
            name,
            method,
            path,
            scopes,
            summary,
            input: In::json_schema,
            output: Out::json_schema,
            audited,
            prepare: Box::new(prepare),
        }
    }

    /// Members are kept by name, so that an account or a name never is.
    pub(super) fn auditing(self, members: &'static [&'static str]) -> Self {
        Self { audited: Some(members), ..self }
    }

    pub(super) fn add_to(&'static self, router: Routes) -> Routes {
        let handler = move |State(gateway),
                            Extension(token): Extension<AuthenticatedToken>,
                            ids: Result<RawPathParams, RawPathParamsRejection>,
                            RawQuery(query),
                            body: Bytes| async move {
            let id = ids.iter().flatten().map(|(_, id)| id.to_owned()).next().unwrap_or_default();
            let query: String = Option::unwrap_or_default(query);
            let input = if self.method == Method::GET { query.as_bytes() } else { &body };
            let answer = if let Err(refusal) = token.require_scope(self.scopes) {
                Err(refusal)
            } else if self.method == Method::GET || query.is_empty() {
                self.serve(&token.name, Call { gateway, token: token.clone(), id, input }).await
            } else {
                Err(Reason::InvalidRequest
                    .because("This operation takes no query. Send its members in a JSON body."))
            };
            let response = answer
                .map(|body| json_answer(StatusCode::OK, body.to_string()))
                .map_err(Refused)
                .into_response();
            report(self.name, Some(&token.name), response.status());
            response
        };
        let method = MethodFilter::try_from(self.method.clone()).unwrap_or(MethodFilter::GET);
        router.route(&format!("{}{}", super::BASE, self.path), on(method, handler))
    }

    async fn serve(&self, token: &str, call: Call<&[u8]>) -> Result<Value, Refusal> {
        let (store, id, body) = (call.gateway.store.clone(), call.id.clone(), call.input);
        let work = (self.prepare)(call)?;
        let Some(members) = self.audited else { return work.await };
        let mut details: Values = serde_json::from_slice(body).unwrap_or_default();
        details.retain(|name, _| members.contains(&name.as_str()));
        details.extend((!id.is_empty()).then(|| ("id".into(), id.into())));

        let entry = store.begin_audit(real_time(), token, self.name, &details).await?;
        let answer = work.await;
        let status = answer.as_ref().map_or_else(|refusal| refusal.reason.status(), |_| StatusCode::OK);
        let seller = answer.as_ref().ok().and_then(|answer| answer.get("seller_id")?.as_str()?.parse().ok());
        // The effect stands, so its caller is told whether or not this is written.
        let _ = store.finish_audit(entry, status.as_u16(), seller, details).await.map_err(Refusal::from);
        answer
    }
}

pub(super) fn report(operation: &'static str, token: Option<&str>, status: StatusCode) {
    METRICS
        .admin_calls
        .get_or_create(&[("operation", operation.into()), ("status", status.as_str().into())])
        .inc();
    tracing::info!(target: "rctp::admin", operation, token, status = status.as_u16());
}
