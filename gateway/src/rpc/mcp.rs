//! MCP over streamable HTTP. It keeps no session and opens no stream, so any replica can take any call.

use axum::response::Response;
use http::StatusCode;
use rctp_wire::decision::{Reason, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Envelope, INVALID_PARAMS,
    answer::{Answer, failure, success},
    error,
    tool::{Arguments, TOOLS, Tool},
};
use crate::{
    Gateway,
    door::{MAX_OWN_BODY, json_answer},
};

/// Newest first. Those after the first begin with `initialize`.
const VERSIONS: [&str; 4] = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26"];
const HEADER_MISMATCH: i32 = -32020;
const UNSUPPORTED_VERSION: i32 = -32022;

pub(super) const INSTRUCTIONS: &str = "Buy and sell on a second-hand marketplace, for a person. Amounts are in minor units: \
    45000 SGD is SGD 450.00. To buy: get_listings, offer_create, get_offer until it is accepted, get_deal, create_checkout, \
    complete_checkout, and once the item has come deal_event. To sell: listing_create, get_offers, offer_counter or \
    offer_accept, and deal_commit_to_ship. A call is done, or refused with the reason and what to do next, or an ask: \
    it then waits for the seller, who must open approval.continue_url.";
const ASKED: &str = "This is an ask, and nothing has been done yet. The seller must approve it on their page, at \
    approval.continue_url. Do not call again: follow it with get_approval.";

/// Marks the refusal of a `tools/call` that names no tool.
#[derive(Clone)]
struct NoSuchTool;

impl Gateway {
    pub(super) async fn mcp(&self, call: &Envelope) -> Response {
        let header = |name| call.head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if let Some(version) = header("mcp-protocol-version").filter(|version| !VERSIONS.contains(version)) {
            let data = json!({"supported": VERSIONS, "requested": version});
            let body = error(&call.id, UNSUPPORTED_VERSION, "This version of MCP is not served.", &data);
            return json_answer(StatusCode::BAD_REQUEST, body.to_string());
        }
        if header("mcp-method").is_some_and(|method| method != call.method) {
            return failure(
                &call.id,
                HEADER_MISMATCH,
                &Reason::InvalidRequest.because("Mcp-Method must be the body's method."),
            );
        }
        let server = || json!({"name": "rctp-gateway", "version": env!("CARGO_PKG_VERSION")});
        match &*call.method {
            "tools/call" => self.mcp_tool(call, header("mcp-name")).await,
            "tools/list" => success(&call.id, self.tools()),
            "ping" => success(&call.id, json!({})),
            "server/discover" => success(
                &call.id,
                json!({
                    "resultType": "complete", "cacheScope": "public", "ttlMs": 60_000, "supportedVersions": VERSIONS,
                    "capabilities": {"tools": {}}, "instructions": INSTRUCTIONS,
                    "_meta": {"io.modelcontextprotocol/serverInfo": server()},
                }),
            ),
            "initialize" => {
                // The request is unsigned, so no other member is parsed into a tree.
                #[derive(Deserialize)]
                #[serde(rename_all = "camelCase")]
                struct Params {
                    protocol_version: String,
                }
                let params =
                    (call.body.len() <= MAX_OWN_BODY).then(|| call.params::<Params>().ok()).flatten();
                let [_, older @ ..] = VERSIONS;
                let version = older.into_iter().find(|version| {
                    params.as_ref().is_some_and(|params| params.protocol_version == *version)
                });
                success(
                    &call.id,
                    json!({
                        "protocolVersion": version.unwrap_or(older[0]), "capabilities": {"tools": {}},
                        "serverInfo": server(), "instructions": INSTRUCTIONS,
                    }),
                )
            }
            _ => call.no_such_method("server/discover, initialize, ping, tools/list and tools/call"),
        }
    }

    fn tools(&self) -> Value {
        let listed = |(name, tool): (&String, &Tool)| {
            let description = tool.description(&self.engine.rules);
            let hints = json!({"readOnlyHint": tool.is_read()});
            json!({"name": name, "description": description, "inputSchema": tool.schema(), "annotations": hints})
        };
        let tools: Vec<_> = TOOLS.iter().map(listed).collect();
        json!({"resultType": "complete", "cacheScope": "public", "ttlMs": 60_000, "tools": tools})
    }

    async fn mcp_tool(&self, call: &Envelope, named: Option<&str>) -> Response {
        #[derive(Deserialize)]
        struct Params {
            name: String,
            arguments: Option<Arguments>,
        }
        let work = async |caller| {
            let Params { name, arguments } = call.params()?;
            let (code, content) = match Tool::named(&name) {
                _ if named.is_some_and(|named| named != name) => {
                    (HEADER_MISMATCH, "Mcp-Name must be the tool's name.")
                }
                Some(tool) => {
                    return self.call_tool(caller, call, tool, arguments.unwrap_or_default(), None).await;
                }
                None => (INVALID_PARAMS, "There is no such tool. See tools/list."),
            };
            let mut response = failure(&call.id, code, &Reason::InvalidRequest.because(content));
            response.extensions_mut().insert(NoSuchTool);
            Ok(response)
        };
        match self.signed(call, work).await {
            response if response.extensions().get::<NoSuchTool>().is_some() => response,
            response => tool_result(&call.id, response).await,
        }
    }
}

/// An answer, as the response to a `tools/call`.
pub(crate) async fn tool_result(id: &Value, response: Response) -> Response {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct ToolResult<'a> {
        result_type: &'static str,
        content: Vec<Text<'a>>,
        structured_content: &'a RawValue,
        is_error: bool,
        #[serde(rename = "_meta")]
        meta: Map<String, Value>,
    }
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "text")]
    struct Text<'a> {
        text: &'a str,
    }

    let answer = Answer::of(response).await;
    if let Some(code) = answer.error_code() {
        return answer.into_error(id, code);
    }
    let hint = matches!(answer.decision.verdict, Verdict::Ask { .. }).then_some(ASKED);
    let result = ToolResult {
        result_type: "complete",
        content: [answer.body.get()].into_iter().chain(hint).map(|text| Text { text }).collect(),
        structured_content: &answer.body,
        is_error: answer.is_error(),
        meta: answer.metadata(),
    };
    answer.with_result(id, result)
}
