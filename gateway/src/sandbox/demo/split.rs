//! A checkout with shipping and a voucher, and a dispute that a ruling splits.

use anyhow::{Context, Result};
use http::Method;
use rctp_wire::{
    event::{Checkpoint, Event, Rejection, Status},
    id::DealId,
    noun::{Deal, DealStatus},
};
use serde_json::{Value, json};

use super::Stage;
use crate::sandbox::{play_agent, shop_pricing::VOUCHER_CODE};

/// The part of the payment that the ruling refunds, in minor units.
const REFUND_AMOUNT: u64 = 10_000;

impl Stage<'_> {
    pub(super) async fn choose_shipping_and_voucher(&mut self, deal: &Deal, session: &Value) -> Result<()> {
        let buyer = self.buyer.clone();
        let id = session.get("id").and_then(Value::as_str).context("the checkout has no id")?;
        let update = json!({
            "line_items": [{"item": {"id": deal.item_id}, "quantity": 1}],
            "fulfillment": {"methods": [{"type": "shipping", "groups": [{"selected_option_id": "express"}]}]},
            "discounts": {"codes": [VOUCHER_CODE]},
        });
        let request = buyer.call(Method::PUT, &format!("/checkout-sessions/{id}")).body(update.to_string());
        self.send("buyer's agent", &format!("picks express, and the voucher {VOUCHER_CODE}"), request)
            .await?
            .ok()?;
        Ok(())
    }

    pub(super) async fn dispute_and_split(&mut self, id: DealId) -> Result<()> {
        self.print_shares(&self.wait_for(id, DealStatus::Funded).await?)?;
        self.scene("Hand over.")?;
        self.on_deal("commits to ship", id, "commit-to-ship").await?;
        self.see(id, DealStatus::Delivered, "carrier", "signs shipped and delivered").await?;

        self.scene("Dispute. Staff hold the deal, and an arbiter refunds part of the payment.")?;
        self.info.admin(Method::POST, &format!("/admin/v1/deals/{id}/dispute"), &json!({})).await?;
        self.see(id, DealStatus::Disputed, "staff", "open a dispute").await?;
        let rejected =
            Event { reason: Some(Rejection::NotAsDescribed), ..self.buyer.event(id, Checkpoint::Rejected) };
        let deal = self.as_buyer("signs rejected: not_as_described", rejected).await?;
        let arbiter = play_agent(self.info, "arbiter")?;
        let amount = deal.deal_terms.price.with_amount(REFUND_AMOUNT);
        let ruling = Event {
            status: Some(Status::Refund),
            amount: Some(amount),
            ..arbiter.event(id, Checkpoint::Ruling)
        };
        self.report("arbiter", &format!("signs ruling: refund {amount}"), arbiter.submit(&ruling).await?)?
            .ok()?;

        self.scene("Settle. The holder settles each part once.")?;
        self.see(id, DealStatus::Released, "holder", "signs released and refund").await?;
        let holder = play_agent(self.info, "holder")?;
        let repeated = Event { amount: Some(amount), ..holder.event(id, Checkpoint::Refund) };
        self.report("holder", "tries the refund again", holder.submit(&repeated).await?)?;
        self.print_shares(&self.wait_for(id, DealStatus::Released).await?)
    }

    fn print_shares(&mut self, deal: &Deal) -> Result<()> {
        let settlement = deal.settlement.context("the deal has no settlement")?;
        Ok(writeln!(self.out, "  The shares: {settlement}.")?)
    }
}
