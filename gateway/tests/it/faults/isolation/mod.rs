//! Faults that must affect only the caller, listing or host that they concern. Each asserts that
//! unrelated work completes while the fault is in force. None asserts a duration: `scripts/bench isolation` measures those.

mod callers;
mod database;
mod locks;
mod memory;
mod outbox;
mod quotas;

use std::cell::Cell;

use futures_util::future::join_all;
use http::{Method, StatusCode};
use rctp_client::Agent;
use rctp_gateway::sandbox::Info;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{
    deal_steps::{DealSteps, LIST_PRICE, Sender, build_offer, build_reprice, copy_listings},
    load::Load,
    pinned_client::PinnedClient,
    setting,
    site::Site,
};
use crate::{
    harness::{Market, Seller},
    neighbours::metrics,
};

/// Enough listings that every lane is very likely to have one.
const LANE_COVERAGE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, strum::VariantArray)]
pub(super) enum Trigger {
    LockedListing,
    FrozenReplica,
    SlowProfileHost,
    LargeCheckouts,
    UnreadResponses,
    ConnectionFlood,
    ForgedHolderEvents,
    OperatorFlood,
    PendingAskFlood,
    ReadOnlyPostgres,
    SilentPostgres,
    UnreadableDeadlines,
    HungCancel,
    HungWebhookHost,
    BusyMarketplaceFeed,
    FailingWebhook,
}

/// Returns `full` if `RCTP_FAULTS_FULL_SIZE` is 1, as in the long run, and otherwise `reduced`.
pub(super) fn select_size(reduced: usize, full: usize) -> usize {
    if setting("FULL_SIZE", 0) == 1 { full } else { reduced }
}

/// The gateways' `connections.per_address`. At full size it is the default.
pub(super) fn get_connection_limit() -> usize {
    select_size(100, 1024)
}

/// The sellers and buyers that only these faults use.
pub(super) struct Participants {
    /// Its agent accepts at `auto`, and has no daily cap within reach.
    seller: Agent,
    original_listing: String,
    /// Approves each accept by passkey.
    approving_seller: Seller,
    approving_sellers_listing: String,
    /// The path of a long record, once one has been written.
    long_record_path: Option<String>,
    /// Agents outside `Load::buyers` that made offers, so that the checker reads their feeds too.
    pub(super) extra_buyers: Vec<Agent>,
}

impl Participants {
    pub(super) async fn from_market(market: &Market) -> Self {
        let mut seller = market.seller("bystander", market.agent().await).await;
        let party = json!({"profile": seller.agent.profile(), "roles": ["operator"], "offer_budget": 10_000});
        market.info.admin(Method::PUT, "/admin/v1/parties", &party).await.unwrap();
        let mut approving_seller = market.seller_at("approver", market.agent().await, "ask").await;
        Self {
            original_listing: seller.list(40_000).await,
            seller: seller.agent,
            approving_sellers_listing: approving_seller.list(40_000).await,
            approving_seller,
            long_record_path: None,
            extra_buyers: Vec::new(),
        }
    }
}

pub(super) struct FaultContext<'a> {
    pub(super) site: &'a mut Site,
    pub(super) load: &'a Load,
    pub(super) participants: &'a mut Participants,
    /// The index of the gateway that the fault concerns.
    pub(super) gateway: usize,
}

impl<'a> FaultContext<'a> {
    pub(super) async fn inject_fault(mut self, trigger: Trigger) {
        let max_deals = match trigger {
            // Other deals would add rows to the tables that are counted, or compete for the slow webhook.
            Trigger::OperatorFlood | Trigger::BusyMarketplaceFeed => 0,
            // A saturated gateway may shed any request, which would hide whether the fault was isolated.
            _ => select_size(1, 4),
        };
        let _limit = self.load.limit_trading(max_deals).await;
        self.wait_until_recovered().await;
        match trigger {
            Trigger::LockedListing => locks::lock_listing(&self).await,
            Trigger::FrozenReplica => locks::freeze_replica(&self).await,
            Trigger::SlowProfileHost => callers::stall_profile_host(&self).await,
            Trigger::LargeCheckouts => memory::send_large_checkouts(&self).await,
            Trigger::UnreadResponses => memory::leave_responses_unread(&mut self).await,
            Trigger::ConnectionFlood => memory::flood_connections(&self).await,
            Trigger::ForgedHolderEvents => callers::forge_holder_events(&mut self).await,
            Trigger::FailingWebhook => outbox::fail_webhook(&mut self).await,
            Trigger::OperatorFlood => quotas::flood_listing(&mut self).await,
            Trigger::PendingAskFlood => quotas::fill_pending_asks(&mut self).await,
            Trigger::ReadOnlyPostgres => database::make_read_only(&self).await,
            Trigger::SilentPostgres => database::silence_connections(&self).await,
            Trigger::UnreadableDeadlines => database::insert_unreadable_deadlines(&self).await,
            Trigger::HungCancel => outbox::hang_cancels(&self).await,
            Trigger::HungWebhookHost => outbox::hang_webhook_host(&mut self).await,
            Trigger::BusyMarketplaceFeed => outbox::overload_marketplace_feed(&self).await,
        }
    }

    fn get_client(&self, gateway: usize) -> PinnedClient<'a> {
        PinnedClient { load: self.load, gateway }
    }

    /// A buyer without a webhook.
    fn get_buyer(&self) -> &'a Agent {
        &self.load.buyers[1]
    }

    fn get_deal_steps(&self, gateway: usize) -> DealSteps<'_, PinnedClient<'a>> {
        DealSteps {
            sender: self.get_client(gateway),
            seller: &self.participants.seller,
            buyer: self.get_buyer(),
            observer: &self.load.observer,
        }
    }

    /// The `Info` of the gateway under test, with a direct URL of the current primary.
    fn get_info(&self) -> Info {
        Info { database_url: self.site.postgres.url.clone(), ..self.load.replicas[self.gateway].info.clone() }
    }

    async fn connect_to_database(&self) -> PgConnection {
        PgConnection::connect(&self.site.postgres.url).await.unwrap()
    }

    async fn get_probe_status(&self, gateway: usize, path: &str) -> StatusCode {
        let url = format!("{}{path}", self.load.replicas[gateway].info.admin_url);
        self.load.http.get(url).send().await.unwrap().status()
    }

    /// The value of one series, such as `rctp_backlog{kind="jobs"}`, or 0 if the gateway does not report it.
    async fn get_metric(&self, gateway: usize, series: &str) -> usize {
        let metrics = metrics(&self.load.replicas[gateway].info).await;
        metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or(0)
    }

    pub(super) async fn create_listings(&self, count: usize) -> Vec<String> {
        copy_listings(&self.get_info(), &self.participants.original_listing, count).await
    }

    async fn create_listing(&self) -> String {
        self.create_listings(1).await.remove(0)
    }

    /// Returns once each gateway has written and read listings in every lane, and fetched the profiles that these faults use.
    async fn wait_until_recovered(&self) {
        let listings = self.create_listings(LANE_COVERAGE).await;
        let agents = [self.get_buyer(), &self.load.observer];
        for client in [0, 1].map(|gateway| self.get_client(gateway)) {
            let exercise = async |(listing, agent): (&String, &Agent)| {
                let reprice = build_reprice(&self.participants.seller, listing, LIST_PRICE + 1);
                client.send_with_retries(reprice).await.ok().unwrap();
                client
                    .send_with_retries(agent.get(&format!("/rctp/v1/listings/{listing}")))
                    .await
                    .ok()
                    .unwrap();
            };
            join_all(listings.iter().zip(agents.into_iter().cycle()).map(exercise)).await;
        }
    }

    /// Asserts that a gateway serves writes and reads in every lane, a feed and a whole deal, all without a retry.
    /// `listings` are `LANE_COVERAGE` open ones, and the first of them is sold.
    async fn assert_serves_others(&self, gateway: usize, listings: &[String]) {
        let client = self.get_client(gateway);
        let buyer = self.get_buyer();
        join_all(listings.iter().map(async |listing| {
            client.send_ok(build_offer(buyer, listing, LIST_PRICE)).await;
            client.send_ok(buyer.get(&format!("/rctp/v1/listings/{listing}"))).await;
        }))
        .await;
        client.send_ok(buyer.get("/rctp/v1/events?limit=1")).await;
        self.get_deal_steps(gateway).complete_deal(&listings[0]).await;
    }
}

/// Runs `work` while `client_count` clients each repeat `send_request`, which gets the client's index.
/// Every request that has started is awaited, so that the checker has its receipt.
async fn run_under_traffic<T>(
    client_count: usize,
    send_request: impl AsyncFn(usize),
    work: impl Future<Output = T>,
) -> T {
    let is_done = Cell::new(false);
    let run_client = async |index| {
        while !is_done.get() {
            send_request(index).await;
        }
    };
    let run_work = async {
        let result = work.await;
        is_done.set(true);
        result
    };
    tokio::join!(join_all((0..client_count).map(run_client)), run_work).1
}

/// For a fault that one of the gateway's timeouts ends. `attempt` returns whether the fault was still in force
/// when the unrelated work had completed. A slow machine can fail an attempt, but a gateway that waits fails them all.
async fn assert_overlaps(description: &str, mut attempt: impl AsyncFnMut() -> bool) {
    const MAX_ATTEMPTS: usize = 5;
    for _ in 0..MAX_ATTEMPTS {
        if attempt().await {
            return;
        }
    }
    panic!("in {MAX_ATTEMPTS} attempts, {description} completed only after the fault had ended");
}
