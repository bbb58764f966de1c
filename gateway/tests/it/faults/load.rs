//! Whole deals, as careful agents make them: each call goes to either gateway, and is sent again with
//! the same key until it gets a definite answer.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rctp_client::{Agent, Answer, Call};
use rctp_wire::event::Checkpoint;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{deal_steps::build_event, relay::address_of};
use crate::{
    harness::{Seller, deal_terms, offer, on_offer, redeem, said, sgd, text},
    neighbours::Replica,
};

/// An answer that a caller was given.
#[derive(Clone)]
pub(super) struct Ack {
    /// The same for every try of one call.
    pub(super) call: usize,
    pub(super) receipt: String,
    /// Whether a retry must get this very answer.
    pub(super) is_kept: bool,
}

pub(super) struct Load {
    pub(super) replicas: [Replica; 2],
    pub(super) http: reqwest::Client,
    pub(super) buyers: Vec<Agent>,
    pub(super) prober: Agent,
    /// Both the holder and the carrier.
    pub(super) observer: Agent,
    pub(super) acks: Mutex<Vec<Ack>>,
    pub(super) calls: AtomicUsize,
    /// Decisions that each gateway has committed.
    pub(super) decided: [AtomicUsize; 2],
    pub(super) random: Mutex<StdRng>,
    /// Has `seller_count` permits. Each deal in progress holds one.
    pub(super) deal_permits: Semaphore,
    pub(super) seller_count: usize,
}

pub(super) fn is_transient_error(answer: &Answer) -> bool {
    matches!(answer.status.as_u16(), 424 | 502 | 503) || said(answer) == "profile_malformed"
}

impl Load {
    fn chance(&self, one_in: u32) -> bool {
        self.random.lock().unwrap().random_ratio(1, one_in)
    }

    /// Tries one gateway and then the other, for as long as that takes.
    async fn insist<T>(&self, mut attempt: impl AsyncFnMut(usize) -> Result<T, String>) -> T {
        let (first, mut last) = (usize::from(self.chance(2)), String::new());
        for turn in 0..2000 {
            match attempt((first + turn) % 2).await {
                Ok(answer) => return answer,
                Err(failure) => last = failure,
            }
            tokio::time::sleep(Duration::from_millis(20 * turn.min(10) as u64)).await;
        }
        panic!("a call was never answered: {last}");
    }

    /// Waits until at most `max_deals` are in progress, and keeps that limit until the result is dropped.
    pub(super) async fn limit_trading(&self, max_deals: usize) -> SemaphorePermit<'_> {
        self.deal_permits.acquire_many(self.seller_count.saturating_sub(max_deals) as u32).await.unwrap()
    }

    /// Identifies a call in its [`Ack`]s.
    pub(super) fn allocate_call_number(&self) -> usize {
        self.calls.fetch_add(1, Relaxed)
    }

    /// Signs `call` for the public URL, and addresses it to one gateway.
    pub(super) fn build_request(&self, gateway: usize, call: &Call<'_>) -> reqwest::Request {
        let mut request = call.sign().unwrap();
        request.url_mut().set_port(Some(address_of(&self.replicas[gateway].origin).port())).unwrap();
        request
    }

    /// Makes one attempt, and keeps its receipt for the checker. `Err` means that no response arrived.
    pub(super) async fn send_attempt(
        &self,
        number: usize,
        gateway: usize,
        call: &Call<'_>,
    ) -> Result<Answer, String> {
        let response =
            self.http.execute(self.build_request(gateway, call)).await.map_err(|error| error.to_string())?;
        let answer = Answer::read(response).await.map_err(|error| error.to_string())?;
        if let Some(receipt) = answer.receipt() {
            let is_offer = answer.decision.action.is_some_and(|action| action.name().starts_with("offer."));
            let is_kept = is_offer && !is_transient_error(&answer) && answer.status != 429;
            self.acks.lock().unwrap().push(Ack { call: number, receipt: receipt.into(), is_kept });
            self.decided[gateway].fetch_add(1, Relaxed);
        }
        Ok(answer)
    }

    async fn send_as(&self, number: usize, call: &Call<'_>) -> Answer {
        self.insist(async |gateway| {
            let answer = self.send_attempt(number, gateway, call).await?;
            let outcome = said(&answer);
            if is_transient_error(&answer) || outcome == "rate_limited" { Err(outcome) } else { Ok(answer) }
        })
        .await
    }

    /// Some offers, counters and accepts are sent twice at once.
    pub(super) async fn send(&self, call: Call<'_>) -> Answer {
        let number = self.allocate_call_number();
        if self.chance(10) && call.sign().unwrap().url().path().starts_with("/rctp/v1/offers") {
            let (one, other) = tokio::join!(self.send_as(number, &call), self.send_as(number, &call));
            return if one.status == 429 { other } else { one };
        }
        self.send_as(number, &call).await
    }

    pub(super) async fn ok(&self, call: Call<'_>) -> Value {
        self.send(call).await.ok().unwrap().json().unwrap_or_default()
    }

    pub(super) async fn admin(&self, method: http::Method, path: &str, body: &Value) -> Option<Value> {
        self.insist(async |gateway| {
            let info = &self.replicas[gateway].info;
            let request = self.http.request(method.clone(), format!("{}/admin/v1/{path}", info.admin_url));
            let response = request
                .bearer_auth(&info.admin_token)
                .json(body)
                .send()
                .await
                .map_err(|error| error.to_string())?;
            match response.status().as_u16() {
                409 => Ok(None),
                200 => response.json().await.map(Some).map_err(|error| error.to_string()),
                status => Err(status.to_string()),
            }
        })
        .await
    }

    /// More offers under the floor than one person's budget allows, and than the operator's.
    pub(super) async fn probe(&self, listing: &str) {
        let probe = |person: u8| json!({"listing_id": listing, "deal_terms": deal_terms(100), "buyer_ref": person.to_string()});
        join_all(
            [0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]
                .map(|person| self.send(self.prober.post("/rctp/v1/offers", &probe(person)))),
        )
        .await;
    }

    /// Two buyers and the marketplace's own app race for one item.
    pub(super) async fn deal(&self, seller: &mut Seller, listing: &str) {
        let _permit = self.deal_permits.acquire().await.unwrap();
        let mut random = StdRng::from_rng(&mut *self.random.lock().unwrap());
        let buyers: Vec<_> = self.buyers.sample(&mut random, 2).collect();
        let (first, second, ()) = tokio::join!(
            self.ok(offer(buyers[0], listing, 50_000)),
            self.ok(offer(buyers[1], listing, 51_000)),
            self.probe(listing)
        );
        self.ok(on_offer(&seller.agent, &first, "counter")
            .body(json!({"deal_terms": deal_terms(52_000)}).to_string()))
            .await;
        let offers = [self.ok(offer(buyers[0], listing, 52_000)).await, second];

        let sale = json!({"item_id": listing, "reference": "order", "step": "reserve"});
        let own_app =
            async { self.chance(4) && self.admin(http::Method::POST, "sales", &sale).await.is_some() };
        let (accepts, is_sold_in_app) = tokio::join!(
            join_all(offers.iter().map(|made| self.send(on_offer(&seller.agent, made, "accept")))),
            own_app
        );
        for ask in accepts
            .iter()
            .filter(|answer| said(answer) == "ask")
            .map(|answer| answer.json().unwrap()["approval"].take())
        {
            let path = format!("/rctp/v1/approvals/{}", text(&ask["id"]));
            // An approval is tried only while the page offers it, so one that lost the race stays pending.
            while self.ok(seller.agent.get(&path)).await["approval"]["status"] == "pending"
                && self.ok(buyers[0].get(&format!("/rctp/v1/listings/{listing}"))).await["listing"]["status"]
                    == "open"
            {
                if seller.person.approve(text(&ask["continue_url"]), &Default::default()).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
        let mut sales = usize::from(is_sold_in_app);
        for (buyer, made) in buyers.into_iter().zip(&offers) {
            let made = self.ok(buyer.get(&format!("/rctp/v1/offers/{}", text(&made["offer"]["id"])))).await;
            if let Some(deal) = made["offer"]["deal_id"].as_str() {
                sales += 1;
                self.pay(buyer, deal).await;
            } else {
                // Or its ask would stay pending, and a grant may have only so many.
                self.send(on_offer(&seller.agent, &made, "decline")).await;
            }
        }
        assert!(sales > 0, "nobody got {listing}");
    }

    async fn pay(&self, buyer: &Agent, id: &str) {
        let path = format!("/rctp/v1/deals/{id}");
        let session = self.ok(redeem(buyer, &self.ok(buyer.get(&path)).await["deal"])).await;
        // An upstream's nonsense is passed on once it cannot matter.
        if let Some(session) = session["id"].as_str() {
            self.ok(buyer.post(&format!("/checkout-sessions/{session}/complete"), &json!({}))).await;
        }
        let observer = &self.observer;
        let report = async |agent: &Agent, checkpoint, amount: Option<u64>| {
            said(&self.send(build_event(agent, id, checkpoint, amount)).await)
        };
        let is_split = self.chance(3);
        let holds: &[u64] = if is_split { &[12_000, 40_000] } else { &[52_000] };
        for outcome in
            join_all(holds.iter().map(|amount| report(observer, Checkpoint::FundsHeld, Some(*amount)))).await
        {
            assert_eq!(outcome, "auto", "funds_held in {id}");
        }
        assert_eq!(report(observer, Checkpoint::Delivered, None).await, "auto", "delivered in {id}");
        if is_split {
            let ruling = json!({
                "type": "ruling", "status": "refund", "amount": sgd(10_000),
                "jti": uuid::Uuid::new_v4(), "occurred_at": "2027-01-01T00:00:00Z",
            });
            for (route, body) in [("dispute", json!({})), ("events", ruling)] {
                self.admin(http::Method::POST, &format!("deals/{id}/{route}"), &body).await.unwrap();
            }
        } else {
            assert_eq!(report(buyer, Checkpoint::Accepted, None).await, "auto", "accepted in {id}");
        }

        // Each part is requested twice at once, under different jtis.
        let parts = [
            (Checkpoint::Released, is_split.then_some(42_000)),
            (Checkpoint::Refund, is_split.then_some(10_000)),
        ];
        let outcomes = join_all(
            [parts, parts].concat().into_iter().map(|(part, amount)| report(observer, part, amount)),
        )
        .await;
        let [mut releases, mut refunds] = [0, 1].map(|index| [&*outcomes[index], &*outcomes[index + 2]]);
        releases.sort_unstable();
        refunds.sort_unstable();
        assert_eq!(releases, ["already_settled", "auto"], "{id}");
        assert_eq!(refunds, if is_split { releases } else { ["release_condition_unmet"; 2] }, "{id}");
    }
}
