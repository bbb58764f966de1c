//! Paying under AP2.

use anyhow::{Context, Result, ensure};
use rctp_client::mandate;
use rctp_wire::{jws::Unverified, key::KeySet, noun::Deal, time::HOUR};
use serde_json::{Value, json};

use super::Stage;

impl Stage<'_> {
    pub(super) async fn pay_by_mandate(&mut self, deal: &Deal, session: &Value) -> Result<()> {
        let published = self.buyer.get("/rctp/v1/keys").send().await?.ok()?.json()?;
        let keys = KeySet::from_jwks(published.get("keys").and_then(Value::as_array).context("no keys")?);
        let signed = rctp_wire::mandate::checkout_jwt(session).context("the checkout is not signed")?;
        Unverified::parse(&signed)?.verify(&keys)?;
        self.line("buyer's agent", "checks ap2.merchant_authorization", "it is the marketplace's")?;

        // A real platform keeps the key that speaks for the person apart from the agent's.
        let (key, url) = (self.buyer.key().clone(), &self.info.url);
        let allow = |item: &str| {
            let constraints = json!([
                {"type": "checkout.allowed_merchants", "allowed": [{"id": url, "name": "RCTP sandbox"}]},
                {"type": "checkout.line_items", "items": [{"id": "1", "acceptable_items": [{"id": item, "title": "Phone"}], "quantity": 1}]},
            ]);
            mandate::close(&mandate::open(&constraints, key.public(), HOUR, &key)?, session, url, &key)
        };
        for (what, mandate) in [
            ("pays with no mandate", None),
            ("pays with a mandate for another item", Some(allow("another")?)),
        ] {
            ensure!(
                self.complete(what, session, mandate).await?.ok().is_err(),
                "that should have been refused"
            );
        }
        let paid = self
            .complete("pays with a mandate for this one", session, Some(allow(&deal.item_id)?))
            .await?
            .ok()?
            .json()?;
        let receipt = Unverified::parse(
            paid.pointer("/ap2/checkout_receipt").and_then(Value::as_str).context("no receipt")?,
        )?;
        receipt.verify(&keys)?;
        let receipt: Value = receipt.claims()?;
        let text = |name| receipt.get(name).and_then(Value::as_str).unwrap_or_default();
        self.line(
            "buyer's agent",
            "checks AP2's receipt",
            &format!("{}, for mandate {:.12}…", text("status"), text("reference")),
        )
    }
}
