//! Takes everything that a fixture left open to its end, through the public interfaces.

use std::collections::BTreeMap;

use rctp_wire::time::{DAY, HOUR};
use serde_json::{Value, json};

use super::{
    database::count_rows,
    deployment::{BUYER, Deployment},
    manifest::{Manifest, Resource},
    scenario::{ASK_SELLER, AUTO_SELLER, FLOOR, GUARD_ASK_BELOW_FLOOR, IDLE_SELLER, build_order},
};
use crate::harness::{answers, deal_terms, eventually, offer, says};

type States = BTreeMap<String, Value>;

/// Returns the final state of each deal and ask by name, for comparison between releases.
pub(super) async fn finish_all(deployment: &mut Deployment, manifest: &Manifest) -> Value {
    let mut database = deployment.connect_database().await;
    eventually("the queued jobs have run", async || {
        (count_rows(&mut database, "jobs").await == 0).then_some(())
    })
    .await;
    let mut deals = manifest.deals.clone();
    let ask_states = deployment.approve_asks(manifest, &mut deals).await;
    let Manifest { open_offer, open_question, .. } = manifest;
    let answered =
        deployment.send_post(&open_question.seller, &format!("{}/answer", open_question.id), json!({})).await;
    assert_eq!(answered["question"]["value"], true);
    deals.insert("from_open_offer".into(), deployment.accept_offer(open_offer).await);

    // The checkouts expire within an hour, so these deals end before the clock advances.
    let mut deal_states = deployment.finish_deals(deals).await;
    // So do the fixture's access tokens.
    deployment.refresh_tokens().await;
    deal_states.append(&mut deployment.finish_deals(deployment.award_requests(manifest).await).await);
    deal_states.append(&mut deployment.finish_deals(deployment.sell_listings(manifest).await).await);
    deployment.end_grants().await;

    let mut floors = Vec::new();
    for listing in &manifest.listings {
        let page = deployment
            .sign_in(&listing.seller)
            .await
            .read(&format!("/rctp/listings/{}/opening", listing.id))
            .await;
        let opening: Value = serde_json::from_str(&page.unwrap()).unwrap();
        floors.push(opening["terms"]["floor"].clone());
    }
    for open_rows in [
        "listings where is_open or due_at is not null",
        "offers where due_at is not null",
        "approvals where is_pending",
        "deals where is_live",
        "requests where is_open",
        "jobs",
    ] {
        assert_eq!(count_rows(&mut database, open_rows).await, 0, "expected no {open_rows}");
    }
    json!({"deals": deal_states, "asks": ask_states, "floors": floors})
}

impl Deployment {
    /// Approves each pending ask, and adds the deals that this creates to `deals`.
    async fn approve_asks(&self, manifest: &Manifest, deals: &mut BTreeMap<String, Resource>) -> States {
        let mut states = States::new();
        for (name, ask) in &manifest.asks {
            let path = format!("approvals/{}", ask.id);
            if name == GUARD_ASK_BELOW_FLOOR {
                let page = format!("/rctp/approvals/{}", ask.id);
                assert!(self.sign_in(&ask.seller).await.approve(&page, &Default::default()).await.is_err());
            } else if self.send_get(&ask.reader, &path).await["approval"]["status"] == "pending" {
                let result = match name.as_str() {
                    "set_terms" => self.approve_ask_with(ask, &answers("floor", "31000")).await,
                    _ => self.approve_ask(ask).await,
                };
                let deal_id = &result["deal"]["id"];
                if deal_id.is_string() && deals.values().all(|deal| *deal_id != deal.id) {
                    deals.insert(format!("from_ask_{name}"), Resource::new(deal_id, &ask.seller, BUYER));
                }
            }
            states.insert(name.clone(), self.send_get(&ask.reader, &path).await["approval"]["status"].take());
        }
        states
    }

    /// Accepts `offer` as its seller, and returns the deal.
    pub(super) async fn accept_offer(&self, offer: &Resource) -> Resource {
        let accepted =
            self.post_and_approve(&offer.seller, &format!("offers/{}/accept", offer.id), json!({})).await;
        Resource::new(&accepted["deal"]["id"], &offer.seller, &offer.reader)
    }

    async fn finish_deals(&self, deals: BTreeMap<String, Resource>) -> States {
        let mut states = States::new();
        for (name, deal) in deals {
            let view = self.drive_deal(&deal, None).await;
            let holds = view["holds"].as_array().unwrap().iter();
            let holds: Vec<_> = holds.map(|hold| json!([hold["amount"]["amount"], hold["status"]])).collect();
            let [status, outcome, repayment] = ["status", "outcome", "repayment"].map(|member| &view[member]);
            states.insert(
                name,
                json!({"status": status, "outcome": outcome, "repayment": repayment, "holds": holds}),
            );
        }
        states
    }

    /// Reveals the committed bid and closes both requests, each of which has one sealed bid.
    async fn award_requests(&self, manifest: &Manifest) -> BTreeMap<String, Resource> {
        let (bid, reveal_body) = &manifest.committed_bid;
        self.advance_clock(HOUR / 2).await;
        self.send_post(&bid.seller, &format!("bids/{}/reveal", bid.id), reveal_body.clone()).await;
        self.advance_clock(HOUR / 2).await;
        let mut deals = BTreeMap::new();
        for (path, seller) in manifest.requests.iter().zip([ASK_SELLER, AUTO_SELLER]) {
            let request = self.send_get(BUYER, path).await["request"].take();
            assert_eq!(request["status"], "awarded", "{request}");
            deals.insert(format!("from_bid_of_{seller}"), Resource::new(&request["deal_id"], seller, BUYER));
        }
        deals
    }

    /// Creates a deal on each listing that is still open, and checks that its floor still applies.
    async fn sell_listings(&self, manifest: &Manifest) -> BTreeMap<String, Resource> {
        let mut deals = BTreeMap::new();
        for (index, Resource { id, seller, .. }) in manifest.listings.iter().enumerate() {
            let listing = self.send_get(seller, &format!("listings/{id}")).await["listing"].take();
            if listing["status"] != "open" {
                continue;
            }
            let terms = deal_terms(listing["list_price"]["amount"].as_u64().unwrap());
            let deal = match listing["terms"]["posted"]["format"].as_str() {
                Some(format) => {
                    let (action, body) = match format {
                        "menu" => ("orders", build_order()),
                        _ => ("take", json!({"deal_terms": terms})),
                    };
                    let created = self.send_post(BUYER, &format!("listings/{id}/{action}"), body).await;
                    Resource::new(&created["deal"]["id"], seller, BUYER)
                }
                None => {
                    assert_eq!(says(offer(&self.get_agent(BUYER), id, FLOOR / 2)).await, "below_floor");
                    let created =
                        self.send_post(BUYER, "offers", json!({"listing_id": id, "deal_terms": terms})).await;
                    self.accept_offer(&Resource::new(&created["offer"]["id"], seller, BUYER)).await
                }
            };
            deals.insert(format!("from_listing_{index}"), deal);
        }
        deals
    }

    /// Ends one grant by RFC 7009, one on the seller's page, and one by expiry, which also closes the menu.
    async fn end_grants(&self) {
        let server = self.discover_oauth_server().await;
        let get_decision = async |seller| says(self.get_agent(seller).get("/rctp/v1/listings")).await;
        assert_eq!([get_decision(AUTO_SELLER).await, get_decision(ASK_SELLER).await], ["auto", "auto"]);

        server.revoke(&self.tokens[AUTO_SELLER].refresh_token).await.unwrap();
        assert_eq!(get_decision(AUTO_SELLER).await, "grant_revoked");
        let revoked = self.sign_in(IDLE_SELLER).await.revoke().await.unwrap();
        assert_eq!(revoked["revoked"].as_array().unwrap().len(), 1);
        self.advance_clock(90 * DAY).await;
        let error = server.refresh(&self.tokens[ASK_SELLER].refresh_token).await.err().unwrap().to_string();
        assert!(error.contains("invalid_grant") && error.contains("expired"), "{error}");
    }
}
