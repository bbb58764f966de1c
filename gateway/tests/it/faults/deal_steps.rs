//! The requests of one deal at the list price, step by step. The benchmarks use them too.

use rctp_client::{Agent, Call};
use rctp_gateway::sandbox::{Info, copy_listing};
use rctp_wire::{
    event::{Checkpoint, Event},
    jws::Claims,
};
use serde_json::{Value, json};

use crate::harness::{deal_terms, on_offer, redeem, sgd, text};

/// The price at which `Seller::list` lists an item.
pub(crate) const LIST_PRICE: u64 = 50_000;

pub(crate) trait Sender {
    /// Returns the response's body, and panics unless the request succeeded.
    async fn send_ok(&self, call: Call<'_>) -> Value;
}

pub(crate) struct DealSteps<'a, S> {
    pub(crate) sender: S,
    pub(crate) seller: &'a Agent,
    pub(crate) buyer: &'a Agent,
    /// Registered as both holder and carrier.
    pub(crate) observer: &'a Agent,
}

impl<S: Sender> DealSteps<'_, S> {
    /// Returns the deal's id. The seller's tier for `offer.accept` must be `auto`.
    pub(crate) async fn create_deal(&self, listing: &str) -> String {
        let offer = self.sender.send_ok(build_offer(self.buyer, listing, LIST_PRICE)).await;
        let accepted = self.sender.send_ok(on_offer(self.seller, &offer, "accept")).await;
        text(&accepted["deal"]["id"]).to_owned()
    }

    /// The session's id is `deal_id`.
    pub(crate) async fn open_checkout(&self, deal_id: &str) {
        let response = self.sender.send_ok(self.buyer.get(&format!("/rctp/v1/deals/{deal_id}"))).await;
        self.sender.send_ok(redeem(self.buyer, &response["deal"])).await;
    }

    pub(crate) async fn fund_deal(&self, deal_id: &str) {
        self.open_checkout(deal_id).await;
        let complete = self.buyer.post(&format!("/checkout-sessions/{deal_id}/complete"), &json!({}));
        self.sender.send_ok(complete).await;
        self.sender
            .send_ok(build_event(self.observer, deal_id, Checkpoint::FundsHeld, Some(LIST_PRICE)))
            .await;
    }

    /// Makes a funded deal `release_due`.
    pub(crate) async fn accept_delivery(&self, deal_id: &str) {
        self.sender.send_ok(build_event(self.observer, deal_id, Checkpoint::Delivered, None)).await;
        self.sender.send_ok(build_event(self.buyer, deal_id, Checkpoint::Accepted, None)).await;
    }

    /// Runs every step from the offer to the release, and returns the released deal.
    pub(crate) async fn complete_deal(&self, listing: &str) -> Value {
        let deal_id = self.create_deal(listing).await;
        self.fund_deal(&deal_id).await;
        self.accept_delivery(&deal_id).await;
        let release = build_event(self.observer, &deal_id, Checkpoint::Released, None);
        let deal = self.sender.send_ok(release).await["deal"].take();
        assert_eq!(deal["status"], "released");
        deal
    }
}

/// An offer under a new `buyer_ref`, which opens a negotiation.
pub(crate) fn build_offer<'a>(buyer: &'a Agent, listing: &str, price: u64) -> Call<'a> {
    let body =
        json!({"listing_id": listing, "deal_terms": deal_terms(price), "buyer_ref": uuid::Uuid::new_v4()});
    buyer.post("/rctp/v1/offers", &body)
}

pub(crate) fn build_reprice<'a>(seller: &'a Agent, listing: &str, price: u64) -> Call<'a> {
    seller.post(&format!("/rctp/v1/listings/{listing}/reprice"), &json!({"list_price": sgd(price)}))
}

pub(crate) fn build_event<'a>(
    agent: &'a Agent,
    deal_id: &str,
    checkpoint: Checkpoint,
    amount: Option<u64>,
) -> Call<'a> {
    let amount = amount.map(|amount| serde_json::from_value(sgd(amount)).unwrap());
    let event = Event { amount, ..agent.event(deal_id.parse().unwrap(), checkpoint) };
    agent.post(
        &format!("/rctp/v1/deals/{deal_id}/events"),
        &json!({"event": event.sign(agent.key()).unwrap()}),
    )
}

/// Returns the ids of `count` new listings with the seller and the private terms of `original`.
pub(crate) async fn copy_listings(info: &Info, original: &str, count: usize) -> Vec<String> {
    let copies = copy_listing(info, original.parse().unwrap(), count).await.unwrap();
    copies.iter().map(ToString::to_string).collect()
}

/// The value of the `listing` column for a listing's id.
pub(crate) fn parse_listing_key(listing: &str) -> uuid::Uuid {
    uuid::Uuid::from_u128(listing.parse::<rctp_wire::id::ListingId>().unwrap().0.into())
}
