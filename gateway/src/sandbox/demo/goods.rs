//! Listing, haggling and paying, which every story has, and handing over goods.

use anyhow::{Context, Result, ensure};
use rctp_client::Answer;
use rctp_wire::{
    decision::Reason,
    event::{Checkpoint, Event, Rejection, Status},
    id::DealId,
    noun::{Deal, DealStatus, Listing, Offer},
    price::Price,
};
use serde_json::{Value, json};

use super::{Stage, Story};
use crate::sandbox::{Answers, play_agent};

impl Stage<'_> {
    pub(super) async fn list(&mut self, story: Story) -> Result<Listing> {
        self.scene("List. The agent proposes, and the seller sets a floor that no agent is told.")?;
        let (title, term_set, amount) = match story {
            Story::Vehicle => ("Hatchback, 2019", "vehicles/1", 5_000_000),
            Story::Digital | Story::Dispute => ("A poem about the first frost", "digital/1", 2_000),
            Story::Menu => ("Poems to order", "digital/1", 200),
            _ => ("Phone, 128 GB", "goods.small/1", 50_000),
        };
        let list_price = Price { amount, currency: "SGD".parse().map_err(anyhow::Error::msg)? };
        let posted = match story {
            Story::FixedPrice => json!({"format": "fixed_price", "pay_within_minutes": 30}),
            Story::Menu => json!({"format": "menu", "items": [
                {"sku": "haiku", "label": "A haiku", "price": list_price, "unit": "poem"},
                {"sku": "sonnet", "label": "A sonnet", "price": list_price.with_amount(900), "unit": "poem"},
            ]}),
            _ => Value::Null,
        };
        let body = json!({"title": title, "term_set": term_set, "list_price": list_price, "posted": posted});
        let floor = Answers::from([("floor".into(), (amount * 4 / 5).to_string())]);
        let nouns = self
            .as_seller(&format!("lists “{title}” at {list_price}"), "/rctp/v1/listings", &body, &floor)
            .await?;
        Ok(*nouns.listing.context("no listing")?)
    }

    pub(super) async fn negotiate(&mut self, listing: &Listing) -> Result<Deal> {
        self.scene("Negotiate.")?;
        let at = |percent: u64| listing.list_price.with_amount(listing.list_price.amount * percent / 100);
        let terms = |percent| deal_terms(listing, at(percent));
        let buyer = self.buyer.clone();
        let offer = |percent| {
            buyer.post("/rctp/v1/offers", &json!({"listing_id": listing.id, "deal_terms": terms(percent)}))
        };

        let low = self.send("buyer's agent", &format!("offers {}", at(30)), offer(30)).await?;
        ensure!(
            low.decision.verdict.reason() == Some(Reason::BelowFloor),
            "the floor is under {}: choose a higher one",
            at(30)
        );
        let first = offer_in(self.send("buyer's agent", &format!("offers {}", at(84)), offer(84)).await?)?;
        let counter = format!("/rctp/v1/offers/{}/counter", first.id);
        self.as_seller(
            &format!("counters at {}", at(90)),
            &counter,
            &json!({"deal_terms": terms(90)}),
            &Answers::new(),
        )
        .await?;
        let agreed = offer_in(self.send("buyer's agent", &format!("offers {}", at(90)), offer(90)).await?)?;

        self.scene("Accept. The listing is reserved, and the offer becomes a single-use checkout.")?;
        let accept = format!("/rctp/v1/offers/{}/accept", agreed.id);
        Ok(*self.as_seller("accepts", &accept, &json!({}), &Answers::new()).await?.deal.context("no deal")?)
    }

    pub(super) async fn pay(&mut self, deal: &Deal, story: Story) -> Result<()> {
        self.scene("Pay. The checkout goes through to the shop, and the holder signs for the money.")?;
        if story == Story::Vehicle {
            self.on_deal("takes the deposit", deal.id, "accept-deposit").await?;
        }
        let checkout =
            self.wait_for(deal.id, DealStatus::AwaitingPayment).await?.checkout.context("no checkout")?;
        let (buyer, basket) =
            (self.buyer.clone(), json!({"line_items": [{"item": {"id": deal.item_id}, "quantity": 1}]}));
        let redeem = buyer.post("/checkout-sessions", &basket).header("RCTP-Checkout", &checkout.token);
        let session = self.send("buyer's agent", "redeems the checkout", redeem).await?.ok()?.json()?;
        if story == Story::Split {
            self.choose_shipping_and_voucher(deal, &session).await?;
        }
        if story == Story::Ap2 {
            self.pay_by_mandate(deal, &session).await?;
        } else {
            self.complete("pays", &session, None).await?.ok()?;
        }

        if story == Story::Vehicle {
            self.see(deal.id, DealStatus::DepositHeld, "holder", "signs funds_held: deposit").await?;
            let attester = play_agent(self.info, "attester")?;
            let passed =
                Event { status: Some(Status::Passed), ..attester.event(deal.id, Checkpoint::Inspection) };
            self.report("attester", "signs inspection: passed", attester.submit(&passed).await?)?.ok()?;
        }
        self.see(deal.id, DealStatus::Funded, "holder", "signs funds_held").await
    }

    pub(super) async fn complete(
        &mut self,
        what: &str,
        session: &Value,
        mandate: Option<String>,
    ) -> Result<Answer> {
        let (buyer, id) =
            (self.buyer.clone(), session.get("id").and_then(Value::as_str).context("no session")?);
        let mut body = serde_json::Map::from_iter([("payment".into(), json!({"instruments": []}))]);
        body.extend(mandate.map(|mandate| ("ap2".into(), json!({"checkout_mandate": mandate}))));
        self.send(
            "buyer's agent",
            what,
            buyer.post(&format!("/checkout-sessions/{id}/complete"), &body.into()),
        )
        .await
    }

    pub(super) async fn hand_over(&mut self, deal: DealId, story: Story) -> Result<()> {
        self.scene("Hand over.")?;
        self.on_deal("commits to ship", deal, "commit-to-ship").await?;
        self.see(deal, DealStatus::Delivered, "carrier", "signs shipped and delivered").await?;

        self.scene("Confirm. Money moves only on signed proof.")?;
        let holder = play_agent(self.info, "holder")?;
        self.report(
            "holder",
            "tries released, too early",
            holder.submit(&holder.event(deal, Checkpoint::Released)).await?,
        )?;
        if story == Story::Refund {
            let rejected = Event {
                reason: Some(Rejection::NotAsDescribed),
                ..self.buyer.event(deal, Checkpoint::Rejected)
            };
            self.as_buyer("signs rejected: not_as_described", rejected).await?;
            return self
                .see(deal, DealStatus::Refunded, "carrier, holder", "sign return, and then refund")
                .await;
        }
        self.as_buyer("signs accepted", self.buyer.event(deal, Checkpoint::Accepted)).await?;
        self.see(deal, DealStatus::Released, "holder", "signs released").await
    }
}

fn offer_in(answer: Answer) -> Result<Offer> {
    Ok(*answer.ok()?.nouns()?.offer.context("no offer")?)
}

pub(super) fn deal_terms(listing: &Listing, price: Price) -> Value {
    let is_digital = listing.terms.as_ref().is_some_and(|terms| terms.digital.is_some());
    let delivery = if is_digital { "digital" } else { "shipping" };
    json!({"price": price, "fulfillment_option_id": delivery, "payment_term_id": "protected"})
}
