//! Moves a deal forward by doing what `deal.next.action` names, as each party would.

use rctp_client::{Answer, mandate};
use rctp_wire::digest::{Digest, base64url};
use serde_json::{Value, json};

use super::{
    deployment::{AP2_BUYER, Deployment, merge_objects},
    manifest::Resource,
};
use crate::harness::{ok, redeem, text};

const MAX_STEP_COUNT: usize = 20;

impl Deployment {
    pub(super) async fn get_deal(&self, deal: &Resource) -> Value {
        self.send_get(&deal.reader, &format!("deals/{}", deal.id)).await["deal"].take()
    }

    /// Performs steps until `next.action` is `stop_action`, or with `None` until `next` is null.
    /// Returns the deal in that state.
    pub(super) async fn drive_deal(&self, deal: &Resource, stop_action: Option<&str>) -> Value {
        for _ in 0..MAX_STEP_COUNT {
            let view = self.get_deal(deal).await;
            if view["next"]["action"].as_str() == stop_action {
                return view;
            }
            self.perform_step(deal, &view).await;
        }
        panic!(
            "expected next.action {stop_action:?} in {MAX_STEP_COUNT} steps: {}",
            self.get_deal(deal).await
        )
    }

    async fn perform_step(&self, deal: &Resource, view: &Value) {
        let action = view["next"]["action"].as_str().unwrap_or_else(|| panic!("the deal has ended: {view}"));
        let (price, schedules) = (&view["deal_terms"]["price"], &view["schedules"]);
        let build_hold = |index: usize| {
            let schedule =
                json!({"amount": schedules[index]["amount"], "schedule_id": schedules[index]["id"]});
            merge_objects(json!({"type": "funds_held", "amount": price}), schedule)
        };
        let (agent, claims) = match action {
            "accept_deposit" | "commit_to_ship" => {
                let path = format!("deals/{}/{}", deal.id, action.replace('_', "-"));
                return drop(self.post_and_approve(&deal.seller, &path, json!({})).await);
            }
            "redeem_checkout" => return drop(self.redeem_checkout(deal, view).await.ok().unwrap()),
            "pay" => return self.complete_checkout(deal, view).await,
            "deliver" | "revise" => return self.deliver_content(deal, view).await,
            "released" | "refund" => return self.settle_holds(deal, view).await,
            "ruling" => return self.relay_event(deal, json!({"type": "ruling", "status": "release"})).await,
            "funds_held" => ("holder", build_hold(0)),
            "pay_balance" => ("holder", build_hold(1)),
            "repaid" => {
                // Release 0.1.0, which the fixture's generator also drives, has no `repayment_due`.
                let amount = view.pointer("/repayment_due/amount").unwrap_or(&view["holds"][0]["amount"]);
                ("holder", json!({"type": "localhost:repaid", "amount": amount}))
            }
            "inspection" => ("attester", json!({"type": "inspection", "status": "passed"})),
            "hand_over" => ("carrier", json!({"type": "shipped"})),
            "delivered" => ("carrier", json!({"type": "delivered"})),
            "return" => ("carrier", json!({"type": "return", "status": "completed"})),
            "accepted" => (&*deal.reader, json!({"type": "accepted"})),
            _ => panic!("next.action {action} is not supported: {view}"),
        };
        self.submit_event(agent, deal, claims).await;
    }

    /// The idempotency key is the deal's id, so a call after a lost response is a retry.
    pub(super) async fn redeem_checkout(&self, deal: &Resource, view: &Value) -> Answer {
        redeem(&self.get_agent(&deal.reader), view).header("Idempotency-Key", &deal.id).send().await.unwrap()
    }

    async fn complete_checkout(&self, deal: &Resource, view: &Value) {
        let buyer = self.get_agent(&deal.reader);
        let path = format!("/checkout-sessions/{}", text(&view["checkout"]["session_id"]));
        let mut body = json!({"payment": {"instruments": []}});
        if deal.reader == AP2_BUYER {
            let checkout = ok(buyer.get(&path)).await;
            body["ap2"] = json!({"checkout_mandate": mandate::direct(&checkout, 600, buyer.key()).unwrap()});
        }
        ok(buyer.post(&format!("{path}/complete"), &body)).await;
    }

    async fn deliver_content(&self, deal: &Resource, view: &Value) {
        let deliveries = view["deliveries"].as_array().cloned().unwrap_or_default();
        let content = format!("Version {}", deliveries.len() + 1);
        let revision = json!({
            "revises": deliveries.last().map(|latest| &latest["sha256"]), "answers": view["complaint"]["id"],
        });
        let claims = json!({"type": "localhost:delivery", "sha256": Digest::of(&content)});
        let event = self.sign_event(&deal.seller, deal, merge_objects(claims, revision));
        let body = json!({"event": event, "content": base64url(content)});
        self.send_post(&deal.seller, &format!("deals/{}/deliveries", deal.id), body).await;
    }

    /// A holder that signs names each hold and its amount. For one that cannot, the marketplace
    /// relays a bare `released` or `refund`.
    async fn settle_holds(&self, deal: &Resource, view: &Value) {
        for hold in view["holds"].as_array().unwrap() {
            let claims = match text(&hold["status"]) {
                "release_due" => json!({"type": "released"}),
                "refund_due" => json!({"type": "refund"}),
                _ => continue,
            };
            if hold["holder"] == json!(self.get_agent("holder").profile()) {
                let claims = merge_objects(claims, json!({"hold": hold["id"], "amount": hold["amount"]}));
                self.submit_event("holder", deal, claims).await;
            } else {
                self.relay_event(deal, claims).await;
            }
        }
    }
}
