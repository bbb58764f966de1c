//! The requests that fill a fixture's database.

use std::process::Command;

use http::Method;
use rctp_gateway::{clock::real_time, sandbox::Answers};
use rctp_wire::{
    action::VERBS,
    digest::Digest,
    jws,
    time::{DAY, HOUR, MINUTE},
};
use serde_json::{Value, json};

use super::{
    deployment::{AP2_BUYER, BUYER, Deployment, merge_objects},
    manifest::{Exchange, Manifest, Resource, Tokens},
    offline::capture_stdout,
    upstream::{SHIPPING, TAX, TAXED_ITEM_PREFIX},
};
use crate::harness::{CALLBACK, answers, deal_terms, eventually, http, sgd, text};

/// This seller's agent has the tier `auto` wherever a verb allows it.
pub(super) const AUTO_SELLER: &str = "auto-seller";
/// This seller's agent has the tier `ask` wherever a verb allows it.
pub(super) const ASK_SELLER: &str = "ask-seller";
/// This seller's agent has not redeemed its authorization code.
pub(super) const IDLE_SELLER: &str = "idle-seller";
pub(super) const GUARD_ASK_BELOW_FLOOR: &str = "guard_below_floor";
/// The floor guard's band ends below `PRICE`, wherever it lies around this floor.
pub(super) const FLOOR: u64 = 30_000;
const PRICE: u64 = 45_000;
/// How far the scenario advances the clock in total.
pub(super) const DURATION: i64 = 3 * DAY + 3 * MINUTE;

pub(super) struct Scenario {
    pub(super) deployment: Deployment,
    pub(super) manifest: Manifest,
}

/// Returns the body of an order from the scenario's menu.
pub(super) fn build_order() -> Value {
    json!({"sku": "print", "quantity": 1, "deal_terms": deal_terms(PRICE)})
}

fn build_rejection(reason: &str) -> Value {
    json!({"type": "rejected", "reason": reason})
}

impl Scenario {
    pub(super) async fn fill_database(&mut self) {
        self.register_parties().await;
        self.create_history().await;
        self.rotate_keys().await;
        self.create_bids().await;
        self.create_funded_deals().await;
        self.create_unpaid_deals().await;
        self.create_pending_asks().await;
        self.create_open_listings().await;
    }

    async fn register_parties(&mut self) {
        for role in ["holder", "carrier", "attester", "arbiter"] {
            self.deployment.market.register(&self.deployment.get_agent(role), role).await;
        }
        let server = self.deployment.discover_oauth_server().await;
        for (seller, tier) in [(AUTO_SELLER, "auto"), (ASK_SELLER, "ask"), ("erased-seller", "ask")] {
            let verbs = [
                "listing.reprice",
                "offer.counter",
                "offer.accept",
                "deal.commit_to_ship",
                "deal.refund",
                "deal.disclose_passport",
                "menu.bespoke",
                "bid.reveal",
            ];
            let tiers = Answers::from(verbs.map(|verb| (verb.into(), tier.into())));
            let pending = server.request(&VERBS.each_ref().map(|verb| verb.action), CALLBACK);
            let consent =
                self.deployment.sign_in(seller).await.approve(pending.url.as_str(), &tiers).await.unwrap();
            let tokens = server.finish(&pending, &text(&consent["redirect"]).parse().unwrap()).await.unwrap();
            let tokens = Tokens { access_token: tokens.access_token, refresh_token: tokens.refresh_token };
            self.deployment.tokens.insert(seller.into(), tokens);
        }
        self.deployment
            .call_admin(Method::PUT, "sellers", json!({"account": AUTO_SELLER, "chosen": true}))
            .await;
    }

    /// Creates what has ended three days before the dump.
    async fn create_history(&mut self) {
        self.create_listing("erased-seller", json!({})).await;
        self.manifest.listings.clear();
        self.deployment.call_admin(Method::POST, "erasures", json!({"account": "erased-seller"})).await;
        self.deployment.tokens.remove("erased-seller");

        self.create_deal("lapsed", AUTO_SELLER, json!({}), Some("redeem_checkout")).await;
        let listing = self.create_listing(AUTO_SELLER, json!({})).await;
        let deal = self.negotiate_deal("released_with_mandate", &listing, AP2_BUYER).await;
        self.deployment.drive_deal(&deal, None).await;
        let deal = self.create_deal("refunded", AUTO_SELLER, json!({}), Some("commit_to_ship")).await;
        self.request_refund(&deal).await;
        self.deployment.drive_deal(&deal, None).await;

        let deal = self.create_overpaid_deal("repaid", "holder").await;
        self.deployment.drive_deal(&deal, None).await;
        self.request_refund(&deal).await;
        self.deployment.drive_deal(&deal, None).await;
        let deal = self.create_deal("repayment_due", AUTO_SELLER, json!({}), None).await;
        self.request_refund(&deal).await;

        // The built-in arbiter refers this one to staff, and a registered arbiter rules on it.
        let deal = self.create_rejected_deal("ruled", "not_received").await;
        self.deployment.send_post(BUYER, &format!("deals/{}/arbitrate", deal.id), json!({})).await;
        self.deployment.submit_event("arbiter", &deal, json!({"type": "ruling", "status": "refund"})).await;

        let (request, bid, reveal_body) = self.commit_bid(AUTO_SELLER, MINUTE, MINUTE).await;
        self.deployment.advance_clock(MINUTE).await;
        self.deployment.send_post(AUTO_SELLER, &format!("bids/{}/reveal", bid.id), reveal_body).await;
        self.deployment.advance_clock(MINUTE).await;
        let deal_id = &self.deployment.send_get(BUYER, &request).await["request"]["deal_id"];
        let deal = self.add_deal("shipped_from_bid", Resource::new(deal_id, AUTO_SELLER, BUYER));
        self.deployment.drive_deal(&deal, Some("delivered")).await;
        self.deployment.submit_event("carrier", &deal, json!({"type": "localhost:handover"})).await;
        self.deployment.advance_clock(3 * DAY).await;
    }

    /// Rotates the signing and encryption keys, so the fixture has data under old and new keys.
    async fn rotate_keys(&mut self) {
        let Deployment { binary, market, .. } = &self.deployment;
        let get_key_count =
            async || self.deployment.send_get(BUYER, "keys").await["keys"].as_array().unwrap().len();
        let key_file = market.dir.path().join("keys.json");
        capture_stdout(Command::new(binary).args(["keys", "rotate", "--after", "0"]).arg(key_file));
        eventually("the new key is published", async || (get_key_count().await == 2).then_some(())).await;

        self.deployment.refresh_tokens().await;
    }

    /// Leaves one request in `revealing` with a pending ask, and one in `bidding` with a committed bid.
    async fn create_bids(&mut self) {
        let (revealing, bid, reveal_body) = self.commit_bid(ASK_SELLER, MINUTE, HOUR).await;
        self.deployment.advance_clock(MINUTE).await;
        self.create_ask("reveal_bid", &format!("bids/{}/reveal", bid.id), reveal_body).await;
        let (bidding, bid, reveal_body) = self.commit_bid(AUTO_SELLER, HOUR / 2, HOUR / 2).await;
        self.manifest.committed_bid = (bid, reveal_body);
        self.manifest.requests = vec![revealing, bidding];
    }

    async fn create_funded_deals(&mut self) {
        self.create_overpaid_deal("funded_above_price", "marketplace").await;
        let deal =
            self.create_deal("delivered_with_stray_hold", AUTO_SELLER, json!({}), Some("accepted")).await;
        self.deployment
            .submit_event("holder", &deal, json!({"type": "funds_held", "amount": sgd(700)}))
            .await;
        self.create_deal("release_due", AUTO_SELLER, json!({}), Some("released")).await;
        self.create_rejected_deal("disputed", "not_received").await;
        self.create_rejected_deal("rejected_without_return", "not_as_described").await;
        let deal = self.create_rejected_deal("rejected_with_return", "not_as_described").await;
        self.deployment.drive_deal(&deal, Some("refund")).await;

        let vehicle = json!({"term_set": "vehicles/1"});
        self.create_deal("vehicle_with_deposit", AUTO_SELLER, vehicle.clone(), Some("inspection")).await;
        let deal =
            self.create_deal("vehicle_with_balance", ASK_SELLER, vehicle, Some("commit_to_ship")).await;
        let (view, attester) = (self.deployment.get_deal(&deal).await, self.deployment.get_agent("attester"));
        let page = json!({
            "iss": attester.profile(), "aud": self.deployment.market.info.url, "item_id": view["item_id"],
            "iat": real_time().unix(), "facts": {"accident_free": true},
        });
        let statement =
            jws::sign_payload("rctp-passport+jwt", page.to_string().as_bytes(), attester.key()).unwrap();
        let path = format!("listings/{}/attestations", text(&view["listing_id"]));
        self.deployment.send_post("attester", &path, json!({"statement": statement})).await;
        self.create_ask("disclose_passport", &format!("deals/{}/disclose-passport", deal.id), json!({}))
            .await;
        self.create_ask("commit_to_ship", &format!("deals/{}/commit-to-ship", deal.id), json!({})).await;

        let digital = json!({"term_set": "digital/1"});
        let deal = self.create_deal("digital_with_complaint", AUTO_SELLER, digital, Some("accepted")).await;
        self.deployment.submit_event(BUYER, &deal, build_rejection("not_as_described")).await;
        self.add_read(BUYER, format!("deals/{}/deliveries/1", deal.id));
    }

    async fn create_unpaid_deals(&mut self) {
        self.create_deal("checkout_open", AUTO_SELLER, json!({}), Some("pay")).await;
        self.create_deal("checkout_completed", AUTO_SELLER, json!({}), Some("funds_held")).await;
        let order = self.create_menu_order().await;
        self.deployment.drive_deal(&order, Some("funds_held")).await;
        let vehicle = json!({"term_set": "vehicles/1"});
        let deal =
            self.create_deal("deposit_not_accepted", ASK_SELLER, vehicle, Some("accept_deposit")).await;
        self.create_ask("accept_deposit", &format!("deals/{}/accept-deposit", deal.id), json!({})).await;

        // While the upstream is unavailable, a claim stays unanswered and a cancellation stays a job.
        let claimed =
            self.create_deal("checkout_claimed", AUTO_SELLER, json!({}), Some("redeem_checkout")).await;
        let cancelled = self.create_deal("cancelled", AUTO_SELLER, json!({}), Some("pay")).await;
        self.deployment.upstream.set_available(false);
        let view = self.deployment.get_deal(&claimed).await;
        assert!(self.deployment.redeem_checkout(&claimed, &view).await.status.is_server_error());
        self.deployment.sign_in(AUTO_SELLER).await.sign_step(&cancelled.id, "cancelled").await.unwrap();
    }

    async fn create_menu_order(&mut self) -> Resource {
        let item = json!({"sku": "print", "label": "A framed print", "price": sgd(PRICE), "unit": "print"});
        let posted = json!({"list_price": sgd(PRICE), "posted": {"format": "menu", "items": [item]}});
        let menu = self.create_listing(AUTO_SELLER, posted).await;
        let ordered =
            self.deployment.send_post(BUYER, &format!("listings/{}/orders", menu.id), build_order()).await;
        self.add_read(BUYER, "listings?q=framed".into());
        self.add_deal("menu_order", Resource::new(&ordered["deal"]["id"], AUTO_SELLER, BUYER))
    }

    async fn create_pending_asks(&mut self) {
        let body = json!({"title": "Draft", "term_set": "goods.small/1", "list_price": sgd(50_000), "prefill": {"floor": sgd(32_000)}});
        let draft = self.create_ask("create_listing", "listings", body).await;
        self.manifest.listings.push(Resource::new(&draft["listing"]["id"], ASK_SELLER, ASK_SELLER));

        let listing = self.create_listing(ASK_SELLER, json!({"facts": {"has_receipt": true}})).await;
        let path = format!("listings/{}", listing.id);
        self.create_ask("reprice", &format!("{path}/reprice"), json!({"list_price": sgd(48_000)})).await;
        self.create_ask("set_terms", &format!("{path}/terms"), json!({})).await;
        let create_question = async |fact: &str| {
            let created =
                self.deployment.send_post(BUYER, &format!("{path}/questions"), json!({"fact": fact})).await;
            format!("{path}/questions/{}", text(&created["question"]["id"]))
        };
        let (confirmed, unconfirmed) =
            (create_question("has_receipt").await, create_question("repaired").await);
        self.manifest.open_question = Resource { id: confirmed, ..listing.clone() };
        self.create_ask("answer_buyer", &format!("{unconfirmed}/answer"), json!({"value": false})).await;
        self.add_read(BUYER, format!("{path}/questions"));
        let offer = self.create_offer(&listing, BUYER).await;
        self.create_ask(
            "counter",
            &format!("offers/{}/counter", offer.id),
            json!({"deal_terms": deal_terms(47_000)}),
        )
        .await;

        let listing = self.create_listing(ASK_SELLER, json!({})).await;
        let offer = self.create_offer(&listing, BUYER).await;
        self.create_ask("accept", &format!("offers/{}/accept", offer.id), json!({})).await;

        let listing = self.create_listing(ASK_SELLER, json!({})).await;
        let offer = self.create_offer(&listing, BUYER).await;
        self.create_ask("approved_accept", &format!("offers/{}/accept", offer.id), json!({})).await;
        let result = self.deployment.approve_ask(&self.manifest.asks["approved_accept"]).await;
        self.add_deal("checkout_unredeemed", Resource::new(&result["deal"]["id"], ASK_SELLER, BUYER));

        self.create_guard_asks().await;
    }

    /// Uses up the floor guard's three exact answers, and then offers just under and at the floor.
    async fn create_guard_asks(&mut self) {
        let listing = self.create_listing(AUTO_SELLER, json!({})).await;
        for price in [FLOOR + 3, FLOOR + 2, FLOOR + 1, FLOOR - 4, FLOOR - 3, FLOOR - 2, FLOOR - 1, FLOOR] {
            let name = if price < FLOOR { GUARD_ASK_BELOW_FLOOR } else { "guard" };
            if self.manifest.asks.contains_key(name) {
                continue;
            }
            let body = json!({"listing_id": listing.id, "deal_terms": deal_terms(price), "buyer_ref": price.to_string()});
            let response =
                self.deployment.get_agent(BUYER).post("/rctp/v1/offers", &body).send().await.unwrap();
            if let Some(approval) = response.json().unwrap().get("approval") {
                self.manifest.asks.insert(name.into(), Resource::new(&approval["id"], AUTO_SELLER, BUYER));
            }
        }
        assert!(self.manifest.asks.contains_key("guard"));
    }

    async fn create_open_listings(&mut self) {
        self.create_listing(AUTO_SELLER, json!({"posted": {"format": "fixed_price"}})).await;

        let listing = self.create_listing(AUTO_SELLER, json!({"item_id": "bike-7"})).await;
        self.manifest.open_offer = self.create_offer(&listing, BUYER).await;
        let body = json!({"listing_id": listing.id, "deal_terms": deal_terms(100), "buyer_ref": "refused"});
        assert_eq!(self.send_write(BUYER, "offers", body).await["messages"][0]["code"], "below_floor");

        let sale = json!({"item_id": "lamp-2", "reference": "order-551", "step": "reserve"});
        self.deployment.call_admin(Method::POST, "sales", sale).await;
        let server = self.deployment.discover_oauth_server().await;
        let consent_url = server.request(&[VERBS[0].action], CALLBACK).url;
        self.deployment
            .sign_in(IDLE_SELLER)
            .await
            .approve(consent_url.as_str(), &Answers::new())
            .await
            .unwrap();
        // Observe mode counts this unsigned request.
        http().get(format!("{}/catalog", self.deployment.market.info.url)).send().await.unwrap();
    }

    /// `overrides` are members of the `POST /listings` body.
    async fn create_listing(&mut self, seller: &str, overrides: Value) -> Resource {
        let body = json!({"title": "Test item", "term_set": "goods.small/1", "list_price": sgd(50_000)});
        let created = self.deployment.send_post(seller, "listings", merge_objects(body, overrides)).await;
        let ask = Resource::new(&created["approval"]["id"], seller, seller);
        self.deployment.approve_ask_with(&ask, &answers("floor", &FLOOR.to_string())).await;
        let listing = Resource::new(&created["listing"]["id"], seller, seller);
        self.manifest.listings.push(listing.clone());
        listing
    }

    async fn create_offer(&self, listing: &Resource, buyer: &str) -> Resource {
        let view = self.deployment.send_get(buyer, &format!("listings/{}", listing.id)).await;
        let option = if view["listing"]["term_set"] == "digital/1" { "digital" } else { "shipping" };
        let terms = merge_objects(deal_terms(PRICE), json!({"fulfillment_option_id": option}));
        let created = self
            .deployment
            .send_post(buyer, "offers", json!({"listing_id": listing.id, "deal_terms": terms}))
            .await;
        Resource::new(&created["offer"]["id"], &listing.seller, buyer)
    }

    async fn negotiate_deal(&mut self, name: &str, listing: &Resource, buyer: &str) -> Resource {
        let deal = self.deployment.accept_offer(&self.create_offer(listing, buyer).await).await;
        self.add_deal(name, deal)
    }

    /// Creates a listing with `overrides`, and drives a deal on it until `stop_action`.
    async fn create_deal(
        &mut self,
        name: &str,
        seller: &str,
        overrides: Value,
        stop_action: Option<&str>,
    ) -> Resource {
        let listing = self.create_listing(seller, overrides).await;
        let deal = self.negotiate_deal(name, &listing, BUYER).await;
        self.deployment.drive_deal(&deal, stop_action).await;
        deal
    }

    /// Creates a deal whose one hold is the checkout's total, which includes shipping and tax.
    /// `holder` is `holder`, which signs, or `marketplace`, which relays.
    async fn create_overpaid_deal(&mut self, name: &str, holder: &str) -> Resource {
        let item = json!({"item_id": format!("{TAXED_ITEM_PREFIX}{name}")});
        let deal = self.create_deal(name, AUTO_SELLER, item, Some("funds_held")).await;
        let claims = json!({"type": "funds_held", "amount": sgd(PRICE + SHIPPING + TAX)});
        match holder {
            "marketplace" => self.deployment.relay_event(&deal, claims).await,
            _ => self.deployment.submit_event(holder, &deal, claims).await,
        }
        deal
    }

    /// Creates a deal that the carrier has delivered and the buyer has rejected for `reason`.
    async fn create_rejected_deal(&mut self, name: &str, reason: &str) -> Resource {
        let deal = self.create_deal(name, AUTO_SELLER, json!({}), Some("accepted")).await;
        self.deployment.submit_event(BUYER, &deal, build_rejection(reason)).await;
        deal
    }

    async fn request_refund(&self, deal: &Resource) {
        self.deployment.send_post(&deal.seller, &format!("deals/{}/refund", deal.id), json!({})).await;
    }

    /// Creates a sealed-bid request and commits one bid. Returns the request's path, the bid, and
    /// the body that reveals it.
    async fn commit_bid(
        &mut self,
        seller: &str,
        commit_seconds: i64,
        reveal_seconds: i64,
    ) -> (String, Resource, Value) {
        let listing = self.create_listing(seller, json!({})).await;
        let body = json!({
            "format": "sealed_bid", "term_set": "goods.small/1", "max_price": sgd(60_000), "payment_term_id": "protected",
            "fulfillment_option_id": "shipping", "commit_seconds": commit_seconds, "reveal_seconds": reveal_seconds,
        });
        let created = self.deployment.send_post(BUYER, "requests", body).await;
        let view = self.deployment.send_get(seller, &format!("listings/{}", listing.id)).await;
        let (request_id, seller_id) =
            (text(&created["request"]["id"]), text(&view["listing"]["seller"]["id"]));
        let (path, salt) = (format!("requests/{request_id}"), uuid::Uuid::new_v4());
        let commitment =
            Digest::of(format!("bid/1 {request_id} {seller_id} {} {PRICE} SGD {salt}", listing.id));
        let body = json!({"listing_id": listing.id, "commitment": commitment});
        let committed = self.deployment.send_post(seller, &format!("{path}/bids"), body).await;
        let reveal_body = json!({"listing_id": listing.id, "price": sgd(PRICE), "salt": salt});
        (path, Resource::new(&committed["bid"]["id"], seller, seller), reveal_body)
    }

    /// Sends a request of `ASK_SELLER`'s agent that is answered `ask`, and returns the response.
    async fn create_ask(&mut self, name: &str, path: &str, body: Value) -> Value {
        let response = self.send_write(ASK_SELLER, path, body).await;
        self.manifest
            .asks
            .insert(name.into(), Resource::new(&response["approval"]["id"], ASK_SELLER, ASK_SELLER));
        response
    }

    /// Sends a POST, keeps it in the manifest for replay, and returns the response's body.
    pub(super) async fn send_write(&mut self, agent: &str, path: &str, body: Value) -> Value {
        let write = Some((uuid::Uuid::new_v4().to_string(), body));
        let mut exchange = Exchange { agent: agent.into(), path: path.into(), write, response: Value::Null };
        exchange.response = self.deployment.send_request(&exchange).await;
        let response_body = serde_json::from_str(text(&exchange.response["body"])).unwrap();
        self.manifest.writes.push(exchange);
        response_body
    }

    /// Adds a GET whose response is captured when the database is dumped.
    pub(super) fn add_read(&mut self, agent: &str, path: String) {
        self.manifest.reads.push(Exchange { agent: agent.into(), path, write: None, response: Value::Null });
    }

    fn add_deal(&mut self, name: &str, deal: Resource) -> Resource {
        self.manifest.deals.insert(name.into(), deal.clone());
        deal
    }
}
