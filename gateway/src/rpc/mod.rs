//! MCP and A2A. Both are JSON-RPC, and both only translate: a call goes to the same code as over REST.

mod a2a;
mod answer;
mod card;
pub(crate) mod mcp;
mod tool;

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::State,
    response::{IntoResponse, Response},
    routing::post,
};
use http::{StatusCode, request::Parts};
use rctp_wire::{
    decision::{Reason, Refusal},
    json,
    rpc::{A2A_PATH, MCP_PATH},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use self::answer::{failure, fault};
use crate::{
    Gateway,
    door::{Called, MAX_OWN_BODY, Refused},
    gateway::Routes,
    identity::Caller,
};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
/// UCP's codes for a call that was not taken, and for a profile that could not be used.
const NOT_TAKEN: i32 = -32000;
const DISCOVERY_FAILED: i32 = -32001;
const MAX_ID: usize = 256;

/// A request, read only as far as is needed before its signature is checked.
struct Envelope {
    id: Value,
    method: String,
    head: Parts,
    body: Bytes,
}

/// Neither looks at `Origin`, since no call has any authority but its own signature.
pub(crate) fn routes() -> Routes {
    let mcp = async |State(gateway): State<Arc<Gateway>>, head: Parts, body: Bytes| match Envelope::open(
        head, body,
    ) {
        Ok(call) => gateway.mcp(&call).await,
        Err(response) => *response,
    };
    let a2a = async |State(gateway): State<Arc<Gateway>>, head: Parts, body: Bytes| match Envelope::open(
        head, body,
    ) {
        Ok(call) => gateway.a2a(&call).await,
        Err(response) => *response,
    };
    Router::new().route(MCP_PATH, post(mcp)).route(A2A_PATH, post(a2a))
}

impl Envelope {
    /// `Err` is the answer to a notification, or to what is not JSON-RPC.
    fn open(head: Parts, body: Bytes) -> Result<Self, Box<Response>> {
        #[derive(Deserialize)]
        struct Outside<'a> {
            jsonrpc: String,
            method: String,
            #[serde(borrow)]
            id: Option<&'a RawValue>,
        }
        let refuse = |code, refusal: Refusal| Box::new(failure(&Value::Null, code, &refusal));
        let outside = serde_json::from_slice::<Outside<'_>>(&body).map_err(|error| match error {
            _ if body.len() > MAX_OWN_BODY => refuse(NOT_TAKEN, too_large(MAX_OWN_BODY)),
            error => refuse(
                if error.is_data() { INVALID_REQUEST } else { PARSE_ERROR },
                Reason::InvalidRequest.because(format!("Send one JSON-RPC request, and no batch: {error}.")),
            ),
        })?;
        let Some(id) = outside.id else { return Err(Box::new(StatusCode::ACCEPTED.into_response())) };
        let id = (id.get().len() <= MAX_ID).then(|| serde_json::from_str::<Value>(id.get()).ok()).flatten();
        match id.filter(|id| outside.jsonrpc == "2.0" && (id.is_string() || id.is_number())) {
            Some(id) => Ok(Self { id, method: outside.method, head, body }),
            None => {
                let content = format!(
                    "jsonrpc must be \"2.0\", and id a number or a string of at most {MAX_ID} characters."
                );
                Err(refuse(INVALID_REQUEST, Reason::InvalidRequest.because(content)))
            }
        }
    }

    fn params<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        #[derive(Deserialize)]
        struct Inside<T> {
            params: T,
        }
        Ok(json::read::<Inside<T>>(&self.body)?.params)
    }

    fn no_such_method(&self, known: &str) -> Response {
        fault(
            &self.id,
            METHOD_NOT_FOUND,
            &Reason::NotFound.because(format!("The methods here are {known}.")),
            StatusCode::OK,
        )
    }
}

impl Gateway {
    /// Stage 1, and then `work`. Its refusals come back as responses, for the transport to put in its own form.
    async fn signed(
        &self,
        call: &Envelope,
        work: impl AsyncFnOnce(Caller) -> Result<Response, Refusal>,
    ) -> Response {
        let caller = match self.identify_for(&call.head, &call.body).await {
            Ok(caller) => caller,
            Err(refusal) => return Refused(refusal).into_response(),
        };
        let called = Called::by(&caller);
        let mut response = work(caller).await.map_err(Refused).into_response();
        response.extensions_mut().insert(called);
        response
    }
}

fn too_large(limit: usize) -> Refusal {
    Reason::RequestTooLarge.because(format!("This call's body may have at most {limit} bytes."))
}

fn error(id: &Value, code: i32, message: &str, data: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, "data": data}})
}
