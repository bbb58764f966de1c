//! What the gateway asks the marketplace on its own behalf.

mod mcp_version;

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use rctp_wire::{
    decision::{Reason, Refusal},
    discovery::{ProfileDocument, SHOPPING_SERVICE},
    header::{IDEMPOTENCY_KEY, RCTP_GATEWAY, REQUEST_ID, REQUEST_SIGNATURE, UCP_AGENT},
    httpsig::{self, Message},
    id::SellerId,
    request_signature,
    rpc::CheckoutTool,
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Position, Url};
use uuid::Uuid;

use super::{
    binding::Binding,
    client::{Buffered, away},
    request::Outgoing,
};
use crate::{Gateway, clock::real_time, store::unavailable};

/// Whether `status` says only that the upstream cannot serve the request now.
fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 502..=504)
}

impl Gateway {
    /// The upstream's OAuth metadata or agent card at `path`, or `None` if it has none there.
    pub(crate) async fn upstream_document(&self, path: &'static str) -> Result<Option<Arc<Value>>, Refusal> {
        let fetch = Box::pin(self.fetch_json_document(path));
        self.upstream.documents.try_get_with(path, fetch).await.map_err(Arc::unwrap_or_clone)
    }

    /// The JSON object at `path`, uncached. `Err` means that the failure may be temporary.
    pub(super) async fn fetch_json_document(&self, path: &str) -> Result<Option<Arc<Value>>, Refusal> {
        let response = self.get_from_upstream(path).await?;
        let status = response.status();
        if status.is_server_error() || is_transient(status) {
            return Err(away(format!("{path} answered {status}")));
        }
        let document = serde_json::from_slice::<Value>(response.body()).ok();
        Ok(document.filter(|document| status.is_success() && document.is_object()).map(Arc::new))
    }

    /// A signed GET of `target`, which is a path with an optional query.
    pub(crate) async fn get_from_upstream(&self, target: &str) -> Result<Buffered, Refusal> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        self.own_call(Outgoing { target: target.to_owned(), headers, ..Outgoing::default() }).await
    }

    /// The upstream's profile for each version that the gateway publishes.
    pub(super) async fn list_upstream_profiles(&self) -> Result<Vec<Arc<ProfileDocument>>, Refusal> {
        let Some(current) = self.fetch_upstream_profile().await? else { return Ok(Vec::new()) };
        let mut profiles = vec![current.clone()];
        for (version, _) in current.list_supported_versions() {
            // A profile that cannot be fetched is not published either.
            profiles.extend(self.fetch_upstream_profile_for(version).await.ok().flatten());
        }
        Ok(profiles)
    }

    /// The paths at which the upstream offers shopping over `transport`, in any version that the gateway publishes.
    pub(super) async fn endpoints(&self, transport: &str) -> Result<Vec<String>, Refusal> {
        let profiles = self.list_upstream_profiles().await?;
        let urls = profiles.iter().flat_map(|profile| profile.list_endpoints(SHOPPING_SERVICE, transport));
        Ok(urls.filter_map(|url| Some(Url::parse(url).ok()?.path().to_owned())).collect())
    }

    /// How the gateway reaches the upstream's checkouts: by REST, unless its current profile has only MCP.
    pub(crate) async fn checkout_binding(&self) -> Result<Binding, Refusal> {
        let profile = self.fetch_upstream_profile().await?;
        let find_endpoint = |transport| {
            profile.as_ref()?.list_endpoints(SHOPPING_SERVICE, transport).find_map(|url| Url::parse(url).ok())
        };
        Ok(match (find_endpoint("rest"), find_endpoint("mcp"), &profile) {
            (None, Some(url), Some(profile)) => {
                let target = url[Position::BeforePath..Position::AfterQuery].to_owned();
                let version = self.negotiate_mcp_version(&target).await?;
                Binding::for_mcp(target, &version, profile.release())
            }
            (url, ..) => {
                let base = url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
                Binding::Rest(format!("{base}/checkout-sessions"))
            }
        })
    }

    /// Reads or cancels a session, as the gateway.
    pub(super) async fn own_checkout_call(
        &self,
        binding: &Binding,
        tool: CheckoutTool,
        session: &str,
    ) -> Result<Buffered, Refusal> {
        let fields = [(UCP_AGENT, self.own_profile.header()), (IDEMPOTENCY_KEY, Uuid::new_v4().to_string())];
        let headers =
            fields.into_iter().filter_map(|(name, value)| Some((name, value.try_into().ok()?))).collect();
        let request = self.add_request_signature(binding.call(tool, session, Bytes::new(), headers)).await?;
        Ok(binding.as_rest(self.own_call(request).await?))
    }

    /// Adds `Request-Signature` to a request that the gateway built, if the upstream's release requires it.
    pub(super) async fn add_request_signature(&self, mut request: Outgoing) -> Result<Outgoing, Refusal> {
        let profile = self.fetch_upstream_profile().await?;
        if profile.is_some_and(|profile| profile.release().requires_request_signature()) {
            let signature = request_signature::sign_body(&request.body, &self.keys.ring().signing).ok();
            let value = signature.and_then(|signature| signature.try_into().ok()).ok_or_else(unavailable)?;
            request.headers.insert(REQUEST_SIGNATURE, value);
        }
        Ok(request)
    }

    /// Sends a call to the upstream, signed as UCP says with the gateway's own key.
    pub(super) async fn own_call(&self, call: Outgoing) -> Result<Buffered, Refusal> {
        let url = self.config.public_url.join(&call.target).map_err(|_| unavailable())?;
        let headers = self.sign_as_gateway(&call.method, &url, call.headers, &call.body)?;
        self.upstream.buffer(Outgoing { headers, ..call }).await
    }

    /// Adds UCP's headers and the gateway's signature, which also covers every header in `headers`.
    pub(crate) fn sign_as_gateway(
        &self,
        method: &Method,
        url: &Url,
        mut headers: HeaderMap,
        body: &[u8],
    ) -> Result<HeaderMap, Refusal> {
        let value = |text: String| HeaderValue::try_from(text).map_err(|_| unavailable());
        let also: Vec<_> = ["webhook-id", "webhook-timestamp"]
            .into_iter()
            .filter(|name| headers.contains_key(*name))
            .collect();
        headers.insert(UCP_AGENT, value(self.own_profile.header())?);
        headers.insert(REQUEST_ID, value(Uuid::new_v4().to_string())?);
        if !body.is_empty() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            headers.entry(IDEMPOTENCY_KEY).or_insert(value(Uuid::new_v4().to_string())?);
        }
        let message = Message::request(method, url, &headers, body);
        httpsig::sign(&message, &also, &self.keys.ring().signing, real_time()).map_err(|_| unavailable())
    }

    /// Asks the marketplace whether one of its items is this seller's and is still for sale.
    pub(crate) async fn check_item(&self, item_id: &str, seller: SellerId) -> Result<(), Refusal> {
        self.look_up_item(item_id, &self.store.account_of(seller).await?.unwrap_or_default()).await
    }

    pub(crate) async fn look_up_item(&self, item_id: &str, account: &str) -> Result<(), Refusal> {
        #[derive(Deserialize)]
        struct Answer {
            owned: bool,
            for_sale: bool,
        }
        let Some(url) = &self.config.upstream.item_lookup_url else {
            let content = "This marketplace does not take its existing items. Leave out item_id.";
            return Err(Reason::InvalidRequest.because(content).at("$.item_id"));
        };
        let question = json!({"item_id": item_id, "account": account});
        let request =
            self.upstream.inside.post(url.clone()).header(RCTP_GATEWAY, &self.upstream.sender.secret);
        let response = request.json(&question).send().await.map_err(away)?;
        // A 404 is a fault too, or a mistyped URL would look like an empty catalogue.
        let answer: Answer = response.error_for_status().map_err(away)?.json().await.map_err(away)?;
        match answer {
            Answer { owned: false, .. } => {
                Err(Reason::NotYourListing.because("The seller has no item with this item_id."))
            }
            Answer { for_sale: false, .. } => {
                Err(Reason::ListingClosed.because("This item is no longer for sale."))
            }
            _ => Ok(()),
        }
    }
}
