//! A2A's agent card, with the members of both versions that are served.

use rctp_wire::{
    RCTP_VERSION, UCP_VERSION,
    action::{DEAL_CAPABILITY, LISTING_CAPABILITY},
    mandate,
    release::UcpRelease,
    rpc::A2A_PATH,
};
use serde_json::{Map, Value, json};

use super::{
    mcp::INSTRUCTIONS,
    tool::{TOOLS, Tool},
};
use crate::Gateway;

impl Gateway {
    pub(crate) async fn build_agent_card(&self) -> Value {
        // RCTP's skills do not need the upstream, so the card is served without its profile too.
        let release = self.fetch_upstream_release().await.unwrap_or(UcpRelease::LATEST);
        let url = format!("{}{A2A_PATH}", self.origin);
        let interface =
            |version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version});
        let skill = |(name, tool): (&String, &Tool)| {
            let (description, tag) =
                (tool.description(&self.engine.rules), if tool.is_read() { "read" } else { "write" });
            json!({"id": name, "name": name, "description": description, "tags": [tag]})
        };
        let how = "Send a skill's id as `action` in a data part, beside its arguments.";
        json!({
            "name": self.config.sellers.marketplace_name,
            "description": format!("{INSTRUCTIONS} {how}"),
            "version": env!("CARGO_PKG_VERSION"),
            "supportedInterfaces": [interface("1.0"), interface("0.3")],
            "url": url,
            "protocolVersion": "0.3.0",
            "preferredTransport": "JSONRPC",
            "capabilities": {"streaming": false, "pushNotifications": false, "extensions": [self.build_ucp_extension(release)]},
            "defaultInputModes": ["application/json"],
            "defaultOutputModes": ["application/json"],
            "skills": TOOLS.iter().map(skill).collect::<Vec<_>>(),
        })
    }

    /// Checkouts have the form of `release`, which is the upstream's.
    fn build_ucp_extension(&self, release: UcpRelease) -> Value {
        let served = [
            ("dev.ucp.shopping.checkout", release.as_str()),
            (LISTING_CAPABILITY, RCTP_VERSION),
            (DEAL_CAPABILITY, RCTP_VERSION),
        ];
        let mut capabilities =
            Map::from_iter(served.map(|(name, version)| (name.into(), json!([{"version": version}]))));
        if self.config.discovery.is_ap2_advertised() {
            capabilities
                .insert(release.ap2_capability_name().into(), json!([mandate::build_capability(release)]));
        }
        let schemas: Map<_, _> = TOOLS.iter().map(|(name, tool)| (name.clone(), tool.schema())).collect();
        json!({
            "uri": format!("https://ucp.dev/{UCP_VERSION}/specification/reference"),
            "description": "Sign each request as UCP says (RFC 9421). A seller's agent adds its access token.",
            "params": {"capabilities": capabilities, "arguments": schemas},
        })
    }
}
