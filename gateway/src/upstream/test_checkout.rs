//! The checkout requests of `rctp check --item`. They use the gateway's own connection, binding
//! and signature, and none of them can complete a checkout.

use anyhow::{Result, anyhow};
use http::{HeaderMap, HeaderValue, StatusCode};
use rctp_wire::{
    checkout::{Basket, format_deal_header},
    header::{IDEMPOTENCY_KEY, RCTP_AGENT, RCTP_DEAL, UCP_AGENT},
    id::DealId,
    noun::DealTerms,
    rpc::CheckoutTool,
};
use serde_json::Value;
use uuid::Uuid;

use super::{binding::Binding, checkout::checkout_in, client::Buffered};
use crate::Gateway;

/// The most characters of a response body that an error message quotes.
const MAX_QUOTED_LENGTH: usize = 400;

/// A request that creates a checkout session. Sending it again is a retry.
#[derive(Clone)]
pub(crate) struct CreateRequest {
    pub(crate) idempotency_key: Uuid,
    pub(crate) body: Value,
    /// The contents of `RCTP-Deal`, or `None` for a plain checkout.
    pub(crate) deal: Option<(DealId, DealTerms)>,
}

/// The upstream's response. Over MCP, `status` is the one that the gateway derives from the result.
pub(crate) struct TestResponse {
    pub(crate) status: StatusCode,
    checkout: Option<Basket>,
    quoted_body: String,
}

pub(crate) struct TestClient<'a> {
    gateway: &'a Gateway,
    /// The gateway whose connection and `upstream.secret` a create request uses.
    sender: &'a Gateway,
    binding: Binding,
}

impl<'a> TestClient<'a> {
    pub(crate) async fn for_upstream(gateway: &'a Gateway) -> Result<Self> {
        Ok(Self { gateway, sender: gateway, binding: gateway.checkout_binding().await? })
    }

    /// Returns a client for the same endpoint whose create requests have the `upstream.secret` of `sender`.
    pub(crate) async fn with_sender(&self, sender: &'a Gateway) -> Self {
        sender.upstream.refresh().await;
        Self { gateway: self.gateway, sender, binding: self.binding.clone() }
    }

    /// Sends `request` as the gateway forwards a verified buyer's, with its own profile as the buyer.
    pub(crate) async fn create_session(&self, request: &CreateRequest) -> Result<TestResponse> {
        let profile = &self.gateway.own_profile;
        let key = self.gateway.keys.ring().signing.public().thumbprint();
        let mut fields = vec![
            (UCP_AGENT, profile.header()),
            (IDEMPOTENCY_KEY, request.idempotency_key.to_string()),
            (RCTP_AGENT, format!(r#"profile="{profile}", key="{key}", operator="rctp-check""#)),
        ];
        fields.extend(
            request.deal.as_ref().map(|(id, terms)| (RCTP_DEAL, format_deal_header(*id, terms, None))),
        );
        let headers = fields.into_iter().map(|(name, value)| Ok((name, HeaderValue::try_from(value)?)));
        let (headers, body) = (headers.collect::<Result<HeaderMap>>()?, request.body.to_string().into());
        let outgoing = self.binding.call(CheckoutTool::Create, "", body, headers);
        let response = self.sender.own_call(self.gateway.add_request_signature(outgoing).await?).await;
        self.parse_response(response.map(|response| self.binding.as_rest(response)).ok())
    }

    pub(crate) async fn read_session(&self, id: &str) -> Result<TestResponse> {
        self.parse_response(self.gateway.own_checkout_call(&self.binding, CheckoutTool::Get, id).await.ok())
    }

    pub(crate) async fn cancel_session(&self, id: &str) -> Result<TestResponse> {
        self.parse_response(
            self.gateway.own_checkout_call(&self.binding, CheckoutTool::Cancel, id).await.ok(),
        )
    }

    fn parse_response(&self, response: Option<Buffered>) -> Result<TestResponse> {
        let settings = &self.gateway.config.upstream;
        let response = response.ok_or_else(|| {
            anyhow!(
                "no response of at most 4 MiB within upstream.timeout_seconds ({})",
                settings.timeout_seconds
            )
        })?;
        // An error page may echo the request's headers.
        let body = String::from_utf8_lossy(response.body()).replace(&settings.secret, "[upstream.secret]");
        let printable = body.chars().map(|character| if character.is_control() { ' ' } else { character });
        Ok(TestResponse {
            status: response.status(),
            checkout: checkout_in(&response).ok().flatten(),
            quoted_body: printable.take(MAX_QUOTED_LENGTH).collect(),
        })
    }
}

impl TestResponse {
    /// Returns the checkout, or an error that quotes the response if it contains none.
    pub(crate) fn get_checkout(&self) -> Result<&Basket> {
        self.checkout.as_ref().ok_or_else(|| {
            anyhow!(
                "the response is {} with body `{}`; expected 2xx with a checkout",
                self.status,
                self.quoted_body
            )
        })
    }
}
