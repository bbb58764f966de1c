//! `rctp check --item`: plays a deal's checkout against the upstream, and reports each duty.

use std::{collections::BTreeSet, pin::Pin};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use rctp_wire::{
    checkout::{Basket, Mismatch},
    id::{DealId, ListingId, Ulid},
    noun::DealTerms,
    price::{Currency, Price},
    release::UcpRelease,
};
use serde_json::json;
use uuid::Uuid;

use super::{check::Report, describe, stop_signal};
use crate::{
    Gateway,
    clock::Clock,
    keys::random,
    upstream::{CreateRequest, TestClient, TestResponse},
};

/// The sessions that a check has created, so that it can cancel them all.
struct Sessions {
    open_ids: BTreeSet<String>,
    /// Requests that got no response, a 5xx or no session id, and so may have created a session.
    unconfirmed_requests: Vec<CreateRequest>,
    interrupt: Pin<Box<dyn Future<Output = ()>>>,
    is_interrupted: bool,
}

struct CheckoutCheck<'a> {
    gateway: &'a Gateway,
    client: TestClient<'a>,
    item_id: &'a str,
    currency: Currency,
    release: UcpRelease,
    sessions: Sessions,
}

/// Adds a line to `report` for each duty. Whatever fails, it tries to cancel every session that it created.
pub(super) async fn check_checkout(
    gateway: &Gateway,
    item_id: &str,
    currency: Currency,
    report: &mut Report,
) -> Result<()> {
    let sessions = Sessions {
        open_ids: BTreeSet::new(),
        unconfirmed_requests: Vec::new(),
        interrupt: Box::pin(stop_signal()?),
        is_interrupted: false,
    };
    let (client, release) =
        (TestClient::for_upstream(gateway).await?, gateway.fetch_upstream_release().await?);
    let mut check = CheckoutCheck { gateway, client, item_id, currency, release, sessions };
    if check.check_duties(report).await.is_none() {
        report.add_skipped("other checkout duties", "they depend on the one that failed");
    }
    report.add_result("cleanup", check.sessions.cancel_all(&check.client).await);
    Ok(())
}

impl CheckoutCheck<'_> {
    /// Returns `None` if a failure left the remaining duties untested.
    async fn check_duties(&mut self, report: &mut Report) -> Option<()> {
        let shop_amount = self.fetch_shop_amount().await;
        let shop_amount = report.add_value("plain checkout", shop_amount, |amount| {
            format!("the shop's own price of {:?} is {amount}", self.item_id)
        })?;
        let amount = if shop_amount < 10 { shop_amount + 1 } else { shop_amount - shop_amount / 10 };
        let price = Price { amount, currency: self.currency };

        let request = self.build_request(self.item_id, Some(price));
        let created = self.sessions.create_checkout(&self.client, &request).await;
        let (id, checkout) =
            report.add_value("deal checkout", created, |(id, _)| format!("created {id:?}"))?;
        let is_priced = report.add_result("deal price", self.check_price(&checkout, price, shop_amount));
        // A wrong price is reported once. The other duties then check only the item.
        let expected_price = is_priced.then_some(price);
        report.add_result("idempotency", self.check_retry(&request, &id).await);
        report.add_result("read", self.check_read(&id, expected_price).await);

        let canceled = self.sessions.check_canceled(self.client.cancel_session(&id).await, &id);
        report.add_result("cancel", canceled);
        let read = self.sessions.check_canceled(self.client.read_session(&id).await, &id);
        report.add_result("read after cancel", read);

        report.add_result("unknown item", self.check_unknown_item(price, expected_price).await);
        if is_priced {
            report.add_result("gateway secret", self.check_secret(price).await);
        } else {
            report.add_skipped("gateway secret", "it depends on the deal price");
        }
        Some(())
    }

    async fn fetch_shop_amount(&mut self) -> Result<u64> {
        let request = self.build_request(self.item_id, None);
        let (_, checkout) = self.sessions.create_checkout(&self.client, &request).await?;
        let amount = checkout.check_item(self.item_id)?.price;
        Ok(amount
            .ok_or_else(|| Mismatch::new("line_items[0].item.price", amount, "an integer in minor units"))?)
    }

    fn check_price(&self, checkout: &Basket, price: Price, shop_amount: u64) -> Result<String> {
        let Err(mismatch) = checkout.check_sale(self.item_id, price) else {
            let totals = checkout.parse_totals(price)?.context("totals has no entry of type total")?;
            ensure!(
                totals.other >= 0,
                "the total in totals is {}, which is {} less than its price, discounts, fulfillment, tax and fees give",
                totals.total,
                -totals.other
            );
            return Ok(format!("the line has the price in RCTP-Deal, {}", price.amount));
        };
        if checkout.check_item(self.item_id).is_ok_and(|line| line.price == Some(shop_amount)) {
            bail!(
                "the upstream does not price the line from RCTP-Deal, and charges its own price: {mismatch}"
            );
        }
        Err(mismatch.into())
    }

    async fn check_retry(&mut self, request: &CreateRequest, first_id: &str) -> Result<String> {
        let (_, checkout) = self.sessions.create_checkout(&self.client, request).await?;
        check_id(&checkout, first_id).context("the same Idempotency-Key gave another session")?;
        Ok("the same Idempotency-Key gave the same session".into())
    }

    async fn check_read(&self, id: &str, expected_price: Option<Price>) -> Result<String> {
        let response = self.client.read_session(id).await?;
        let checkout = response.get_checkout()?;
        check_id(checkout, id)?;
        check_line(checkout, self.item_id, expected_price)?;
        Ok("the session is unchanged when read with RCTP-Gateway alone".into())
    }

    /// A listing that adopted no item is sold under the listing's id.
    async fn check_unknown_item(&mut self, price: Price, expected_price: Option<Price>) -> Result<String> {
        let item_id = ListingId(Ulid::generate()).to_string();
        let request = self.build_request(&item_id, Some(price));
        let created = self.sessions.create_checkout(&self.client, &request).await;
        let (_, checkout) =
            created.context("a deal's item can be a listing's id that the upstream has never seen")?;
        check_line(&checkout, &item_id, expected_price)?;
        Ok("it sells a listing's id that it has never seen".into())
    }

    /// Sends `RCTP-Deal` with a wrong `RCTP-Gateway`, which must not set the price.
    async fn check_secret(&mut self, price: Price) -> Result<String> {
        let mut config = self.gateway.config.clone();
        config.upstream.secret = random().to_string();
        let other_gateway = Gateway::new(config, Clock::default())?;
        let request = self.build_request(self.item_id, Some(price));
        let response =
            self.sessions.send_create(&self.client.with_sender(&other_gateway).await, &request).await?;
        let Ok(checkout) = response.get_checkout() else {
            return Ok(format!("a wrong RCTP-Gateway gets no checkout ({})", response.status));
        };
        ensure!(
            checkout.lines.iter().flatten().all(|line| line.price != Some(price.amount)),
            "with a wrong RCTP-Gateway, line_items[0].item.price is {}, from RCTP-Deal; expected a refusal or the \
             shop's own price. Anyone who can reach the upstream can set a price",
            price.amount
        );
        Ok("with a wrong RCTP-Gateway, RCTP-Deal is ignored".into())
    }

    /// With `deal_price`, the request has an `RCTP-Deal` for a deal that does not exist.
    fn build_request(&self, item_id: &str, deal_price: Option<Price>) -> CreateRequest {
        let market = &self.gateway.config.market;
        let build_deal = |price| {
            let terms = DealTerms {
                price,
                fulfillment_option_id: market.fulfillment_options.first().cloned().unwrap_or_default(),
                payment_term_id: market.payment_terms.first().cloned().unwrap_or_default(),
            };
            (DealId::new(ListingId(Ulid::generate()), Ulid::generate()), terms)
        };
        let body = if self.release == UcpRelease::V2026_01_11 {
            // This release requires `currency` and `payment`, and its sample merchant also `item.title`.
            let line = json!({"item": {"id": item_id, "title": "rctp check"}, "quantity": 1});
            json!({"line_items": [line], "currency": self.currency, "payment": {}})
        } else {
            json!({"line_items": [{"item": {"id": item_id}, "quantity": 1}]})
        };
        CreateRequest { idempotency_key: Uuid::new_v4(), body, deal: deal_price.map(build_deal) }
    }
}

impl Sessions {
    /// Sends `request`, and keeps what is needed to cancel its session.
    async fn send_create(
        &mut self,
        client: &TestClient<'_>,
        request: &CreateRequest,
    ) -> Result<TestResponse> {
        self.is_interrupted = self.is_interrupted || self.interrupt.as_mut().now_or_never().is_some();
        ensure!(!self.is_interrupted, "interrupted by a signal");
        let response = client.create_session(request).await;
        if !self.track_session(&response) {
            self.unconfirmed_requests.push(request.clone());
        }
        response
    }

    /// Adds the session in `response` to `open_ids`. Returns false if a session may exist whose id is unknown.
    fn track_session(&mut self, response: &Result<TestResponse>) -> bool {
        let Ok(response) = response else { return false };
        let Ok(checkout) = response.get_checkout() else { return !response.status.is_server_error() };
        self.open_ids.extend(checkout.id.clone());
        checkout.id.is_some()
    }

    /// Returns the id and the checkout of the open session that `request` creates.
    async fn create_checkout(
        &mut self,
        client: &TestClient<'_>,
        request: &CreateRequest,
    ) -> Result<(String, Basket)> {
        let checkout = self.send_create(client, request).await?.get_checkout()?.clone();
        let id = checkout.check_session_id()?.to_owned();
        ensure!(
            !checkout.has_status("completed") && !checkout.has_status("canceled"),
            Mismatch::new("status", checkout.status, "that of an open session")
        );
        Ok((id, checkout))
    }

    /// Checks that `response` shows the session `id` as canceled, and if so stops tracking it.
    fn check_canceled(&mut self, response: Result<TestResponse>, id: &str) -> Result<String> {
        let response = response?;
        let checkout = response.get_checkout()?;
        check_id(checkout, id)?;
        ensure!(
            checkout.has_status("canceled"),
            Mismatch::new("status", checkout.status.as_deref(), r#""canceled""#)
        );
        self.open_ids.remove(id);
        Ok(r#"status is "canceled""#.into())
    }

    async fn cancel_all(&mut self, client: &TestClient<'_>) -> Result<String> {
        let mut leftovers = Vec::new();
        // A retry returns the session that the first attempt may have created.
        for request in std::mem::take(&mut self.unconfirmed_requests) {
            if !self.track_session(&client.create_session(&request).await) {
                leftovers.push(format!("any with Idempotency-Key {}", request.idempotency_key));
            }
        }
        for id in self.open_ids.clone() {
            if let Err(error) = self.check_canceled(client.cancel_session(&id).await, &id)
                && self.check_canceled(client.read_session(&id).await, &id).is_err()
            {
                leftovers.push(format!("{id:?} ({})", describe(&error)));
            }
        }
        ensure!(leftovers.is_empty(), "cancel these sessions yourself: {}", leftovers.join(", "));
        Ok("no session of this check is left open".into())
    }
}

fn check_id(checkout: &Basket, expected_id: &str) -> Result<()> {
    let id = checkout.id.as_deref();
    ensure!(id == Some(expected_id), Mismatch::new("id", id, json!(expected_id)));
    Ok(())
}

fn check_line(checkout: &Basket, item_id: &str, expected_price: Option<Price>) -> Result<(), Mismatch> {
    match expected_price {
        Some(price) => checkout.check_sale(item_id, price),
        None => checkout.check_item(item_id).map(drop),
    }
}
