//! A small market, with one seller and stub servers, for the parts that make whole deals.

use std::net::SocketAddr;

use http::Method;
use rctp_client::{Agent, Call};
use serde_json::{Value, json};

use crate::{
    deal_steps::{DealSteps, Sender, copy_listings},
    harness::{Market, Seller, ok},
    stubs::{Shop, WebhookReceiver},
};

/// Scales a sample count by `RCTP_BENCH_PERCENT`, which is 100 unless it is set.
pub(crate) fn scale_count(count: usize) -> usize {
    let percent = std::env::var("RCTP_BENCH_PERCENT")
        .map_or(100, |percent| percent.parse().expect("RCTP_BENCH_PERCENT must be a whole number"));
    (count * percent).div_ceil(100)
}

pub(crate) struct Fixture {
    pub(crate) market: Market,
    pub(crate) address: SocketAddr,
    pub(crate) seller: Seller,
    pub(crate) buyer: Agent,
    pub(crate) shop: Shop,
    pub(crate) marketplace_webhook: WebhookReceiver,
    observer: Agent,
    original_listing: String,
}

/// Sends each request once, to the market's own gateway.
pub(crate) struct DirectSender;

impl Sender for DirectSender {
    async fn send_ok(&self, call: Call<'_>) -> Value {
        ok(call).await
    }
}

impl Fixture {
    pub(crate) async fn start() -> Self {
        let shop = Shop::default();
        let marketplace_webhook = WebhookReceiver::default();
        let settings = format!(
            "offer_budget.per_operator = 1000000\nadmin.webhook_url = '{}'",
            marketplace_webhook.start_server().await
        );
        let market =
            Market::start(&["--upstream", &shop.start_server().await, "--no-actors"], &settings).await;
        let address = market.info.url.replace("http://localhost", "127.0.0.1").parse().unwrap();
        let mut seller = market.seller("seller", market.agent().await).await;
        let original_listing = seller.list(40_000).await;
        let buyer = market.agent().await;
        let observer = market.agent().await;
        let party = json!({"profile": observer.profile(), "roles": ["holder", "carrier"]});
        market.info.admin(Method::PUT, "/admin/v1/parties", &party).await.unwrap();
        Self { market, address, seller, buyer, shop, marketplace_webhook, observer, original_listing }
    }

    /// Each has a floor of 40,000.
    pub(crate) async fn create_listings(&self, count: usize) -> Vec<String> {
        copy_listings(&self.market.info, &self.original_listing, count).await
    }

    pub(crate) fn get_deal_steps(&self) -> DealSteps<'_, DirectSender> {
        DealSteps {
            sender: DirectSender,
            seller: &self.seller.agent,
            buyer: &self.buyer,
            observer: &self.observer,
        }
    }
}
