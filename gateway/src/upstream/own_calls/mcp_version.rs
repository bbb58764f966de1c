//! Negotiating the MCP version of the requests that the gateway originates.

use std::sync::Arc;

use http::HeaderMap;
use rctp_wire::decision::Refusal;
use serde_json::{Map, Value, json};

use super::is_transient;
use crate::{
    Gateway,
    upstream::{
        binding::mcp::{self, STATELESS_VERSION},
        client::away,
    },
};

/// The versions that start with `initialize` and have streamable HTTP, newest first. The last is
/// the one that MCP has a server assume for a client that negotiated none.
const HANDSHAKE_VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
const CACHE_KEY: &str = "mcp-protocol-version";

impl Gateway {
    /// The newest MCP version that both the gateway and the endpoint at `target` support. It is
    /// cached as long as the upstream's other discovery documents.
    pub(super) async fn negotiate_mcp_version(&self, target: &str) -> Result<String, Refusal> {
        let negotiate = async { Ok(Some(Arc::new(self.request_mcp_version(target).await?.into()))) };
        let cached = self.upstream.documents.try_get_with(CACHE_KEY, Box::pin(negotiate)).await;
        let version = cached.map_err(Arc::<Refusal>::unwrap_or_clone)?;
        Ok(version.as_deref().and_then(Value::as_str).unwrap_or_default().to_owned())
    }

    async fn request_mcp_version(&self, target: &str) -> Result<&'static str, Refusal> {
        let envelope = mcp::build_envelope(STATELESS_VERSION);
        let discovered = self.send_mcp_message(target, "server/discover", Map::new(), envelope).await?;
        let supported = discovered.pointer("/result/supportedVersions").and_then(Value::as_array);
        if supported.is_some_and(|versions| versions.iter().any(|version| version == STATELESS_VERSION)) {
            return Ok(STATELESS_VERSION);
        }
        let [newest, .., default] = HANDSHAKE_VERSIONS;
        let params = Map::from_iter([
            ("protocolVersion".into(), newest.into()),
            ("capabilities".into(), json!({})),
            ("clientInfo".into(), mcp::build_client_info()),
        ]);
        let initialized = self.send_mcp_message(target, "initialize", params, Map::new()).await?;
        let selected = initialized.pointer("/result/protocolVersion").and_then(Value::as_str);
        let Some(version) = HANDSHAKE_VERSIONS.into_iter().find(|version| selected == Some(version)) else {
            return Ok(default);
        };
        let envelope = mcp::build_envelope(version);
        self.send_mcp_message(target, "notifications/initialized", Map::new(), envelope).await?;
        Ok(version)
    }

    /// The JSON-RPC response, or `null` if there is none, as when the server does not know `method`.
    async fn send_mcp_message(
        &self,
        target: &str,
        method: &'static str,
        params: Map<String, Value>,
        envelope: Map<String, Value>,
    ) -> Result<Value, Refusal> {
        let response =
            self.own_call(mcp::build_request(target, method, params, envelope, HeaderMap::new())).await?;
        if is_transient(response.status()) {
            return Err(away(format!("MCP method {method} at {target} returned {}", response.status())));
        }
        Ok(mcp::read_response(response.headers(), response.body()).unwrap_or_default())
    }
}
