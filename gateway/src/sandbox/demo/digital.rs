//! Delivering a file, and falling out over it.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rctp_wire::{
    digest::Digest,
    event::{Addition, Checkpoint, Event, Rejection, Sha256},
    id::DealId,
    noun::{Deal, DealStatus},
};
use serde_json::{Value, json};

use super::Stage;

const DRAFT: &str = "Frost on the gate.\n";
const POEM: &str = "Frost on the gate.\nThe cat steps out, thinks again,\nand takes back its paw.\n";

impl Stage<'_> {
    pub(super) async fn deliver_and_revise(&mut self, id: DealId) -> Result<()> {
        self.scene("Deliver. The file goes through the gateway, and only its hash enters the record.")?;
        self.deliver(&self.wait_for(id, DealStatus::Funded).await?, "delivers", DRAFT).await?;

        self.scene("Dispute, and revise. A complaint stops the clock that would release the money.")?;
        let deal = self.reject(id, Rejection::NotAsDescribed).await?;
        let sha256 = self.deliver(&deal, "delivers a revision", POEM).await?;
        self.accept(id, Some(sha256)).await
    }

    pub(super) async fn deliver_and_accept(&mut self, id: DealId) -> Result<()> {
        self.scene("Deliver.")?;
        let sha256 = self.deliver(&self.wait_for(id, DealStatus::Funded).await?, "delivers", POEM).await?;
        self.accept(id, Some(sha256)).await
    }

    async fn accept(&mut self, id: DealId, sha256: Option<Sha256>) -> Result<()> {
        self.scene("Accept. That is final.")?;
        self.as_buyer("signs accepted", Event { sha256, ..self.buyer.event(id, Checkpoint::Accepted) })
            .await?;
        self.see(id, DealStatus::Released, "holder", "signs released").await
    }

    pub(super) async fn deliver_and_dispute(&mut self, id: DealId) -> Result<()> {
        self.scene("Deliver. The buyer signs for the hash of what it got.")?;
        self.deliver(&self.wait_for(id, DealStatus::Funded).await?, "delivers", POEM).await?;

        self.scene("Dispute. The arbiter reads the signatures, and it does not matter who asks.")?;
        self.reject(id, Rejection::NotReceived).await?;
        for (who, agent) in [("seller's agent", self.seller.clone()), ("buyer's agent", self.buyer.clone())] {
            let filing = agent.post(&format!("/rctp/v1/deals/{id}/arbitrate"), &json!({}));
            let deal = self.send(who, "files with the arbiter", filing).await?.ok()?.nouns()?.deal;
            self.line(
                "arbiter",
                "rules",
                &deal.and_then(|deal| deal.ruling).context("no ruling")?.to_string(),
            )?;
        }
        self.see(id, DealStatus::Released, "holder", "signs released").await
    }

    /// The seller's agent sends it. The buyer's fetches it, and signs for it.
    async fn deliver(&mut self, deal: &Deal, what: &str, text: &str) -> Result<Sha256> {
        let (seller, buyer) = (self.seller.clone(), self.buyer.clone());
        self.send("seller's agent", what, seller.deliver(deal, text.as_bytes())?).await?.ok()?;
        let fetch =
            buyer.get(&format!("/rctp/v1/deals/{}/deliveries/{}", deal.id, deal.deliveries.len() + 1));
        let fetched = self.send("buyer's agent", "fetches it", fetch).await?.ok()?.json()?;
        let content = BASE64_STANDARD
            .decode(fetched.pointer("/delivery/content").and_then(Value::as_str).context("no content")?)?;
        ensure!(content == text.as_bytes(), "the content changed on its way");
        let sha256 = Sha256(Digest::of(content));
        let receipt = Event { sha256: Some(sha256), ..buyer.addition(deal.id, Addition::Received) };
        self.as_buyer(&format!("signs received: {:.12}…", sha256.to_string()), receipt).await.map(|_| sha256)
    }

    async fn reject(&mut self, id: DealId, reason: Rejection) -> Result<Deal> {
        let rejected = Event { reason: Some(reason), ..self.buyer.event(id, Checkpoint::Rejected) };
        self.as_buyer(&format!("signs rejected: {reason}"), rejected).await
    }
}
