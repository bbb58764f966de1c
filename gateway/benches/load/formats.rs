//! The other ways to agree a price, each beside an offer.

use std::{collections::BTreeMap, net::SocketAddr, time::Instant};

use http::Method;
use rctp_client::Call;
use rctp_gateway::sandbox::copy_listing;
use rctp_wire::{bidding::AwardReason, record::VerifiedEntry};
use serde_json::{Value, json};

use crate::{
    CONNECTIONS, LISTINGS, ROUNDS,
    drive::{Figures, Meter, connect, drive, heading, report, wire},
    harness::{deal_terms, offer, ok, request, sgd, text},
    stage::Stage,
};

const EACH: usize = 3000;
const BIDS: usize = 1000;

/// Each action's rounds.
#[derive(Default)]
struct Costs(BTreeMap<String, Vec<Figures>>);

impl Costs {
    /// Every call must be `auto`, with a receipt that verifies. Gives the answers.
    async fn of<'a>(&mut self, stage: &Stage, calls: impl Iterator<Item = Call<'a>>) -> Vec<Value> {
        let (requests, mut sockets) =
            (calls.map(|call| wire(&call)).collect::<Vec<_>>(), connect(stage.address, CONNECTIONS).await);
        let meter = Meter::start(stage.pid());
        let replies = drive(&mut sockets, &requests, None).await;
        stage.drain().await;
        let (figures, mut action) =
            (meter.stop(replies.len(), replies.iter().map(|reply| reply.took)), String::new());
        let mut answers = Vec::new();
        for reply in &replies {
            assert!(
                reply.header("rctp-decision").unwrap().starts_with("auto"),
                "{}",
                String::from_utf8_lossy(&reply.body)
            );
            let said = VerifiedEntry::read(reply.header("rctp-receipt").unwrap(), &stage.keys)
                .unwrap()
                .entry
                .content;
            action = said.action.unwrap().to_string();
            answers.push(serde_json::from_slice(&reply.body).unwrap());
        }
        self.0.entry(action).or_default().push(figures);
        answers
    }
}

pub(crate) async fn measure(upstream: SocketAddr) {
    let (mut stage, mut costs) = (Stage::set(upstream, LISTINGS).await, Costs::default());
    let (mut fixed, mut menus, each) = (Vec::new(), Vec::new(), ROUNDS * EACH / stage.sellers.len());
    for seller in &mut stage.sellers {
        let first = seller.post(40_000, json!({"format": "fixed_price"})).await.parse().unwrap();
        fixed.extend(copy_listing(&stage.market.info, first, each).await.unwrap());
        menus.push(
            seller
                .post(
                    40_000,
                    json!({"format": "menu", "items": [{"sku": "a", "label": "A", "price": sgd(50_000)}]}),
                )
                .await,
        );
    }
    let (buyers, info) = (|| stage.buyers.iter().cycle().take(EACH), &stage.market.info);
    let menus = || menus.iter().zip(&stage.sellers).cycle();
    for (listings, fixed) in stage.listings.chunks(EACH).zip(fixed.chunks(EACH)) {
        let on = |listing: &dyn std::fmt::Display, verb| format!("/rctp/v1/listings/{listing}/{verb}");
        let purchase = json!({"sku": "a", "deal_terms": deal_terms(50_000)});
        costs
            .of(&stage, buyers().zip(listings).map(|(buyer, (listing, _))| offer(buyer, listing, 51_000)))
            .await;
        costs
            .of(
                &stage,
                buyers().zip(fixed).map(|(buyer, listing)| buyer.post(&on(listing, "take"), &purchase)),
            )
            .await;
        costs
            .of(
                &stage,
                buyers().zip(menus()).map(|(buyer, (menu, _))| buyer.post(&on(menu, "orders"), &purchase)),
            )
            .await;
        let jobs = buyers().zip(menus()).map(|(buyer, (menu, seller))| {
            seller.agent.post(
                &on(menu, "bespoke"),
                &json!({"to": buyer.profile(), "title": "A job", "price": sgd(51_000)}),
            )
        });
        costs.of(&stage, jobs).await;

        let dropped = costs.of(&stage, buyers().map(|buyer| request(buyer, "rfq"))).await;
        let cancel =
            |request: &Value| format!("/rctp/v1/requests/{}/cancel", text(&request["request"]["id"]));
        costs
            .of(
                &stage,
                buyers().zip(&dropped).map(|(buyer, request)| buyer.post(&cancel(request), &json!({}))),
            )
            .await;
        let requests = costs.of(&stage, buyers().map(|buyer| request(buyer, "rfq"))).await;
        let sellers = || listings.iter().map(|(listing, seller)| (listing, &stage.sellers[*seller]));
        let (commits, openings): (Vec<_>, Vec<_>) = sellers()
            .zip(&requests)
            .map(|((listing, seller), request)| seller.commit(request, listing, 51_000))
            .unzip();
        let bids = costs.of(&stage, commits.into_iter()).await;
        info.advance(300).await.unwrap();
        costs
            .of(
                &stage,
                sellers()
                    .zip(bids.iter().zip(&openings))
                    .map(|((_, seller), (bid, opening))| seller.reveal(bid, opening)),
            )
            .await;
        info.advance(300).await.unwrap();
        let awards = buyers().zip(&bids).map(|(buyer, bid)| {
            buyer.award(text(&bid["bid"]["id"]).parse().unwrap(), AwardReason::Price).unwrap()
        });
        costs.of(&stage, awards).await;
    }
    heading("Other formats");
    let costs: BTreeMap<_, _> =
        costs.0.iter().map(|(action, rounds)| (&**action, report(action, rounds).machine_us)).collect();
    let ratios: Vec<_> =
        costs.iter().map(|(action, cost)| format!("{action} {:.2}", cost / costs["offer.create"])).collect();
    println!("The machine's CPU for a call, as a multiple of an offer's: {}.", ratios.join(", "));
    drop(stage);
    close(Stage::set(upstream, LISTINGS).await).await;
}

/// Timed until the result is in the bidders' feeds and the log. The last time, no bid can be sold.
async fn close(stage: Stage) {
    let (mut bidders, mut costs) = (Vec::new(), Costs::default());
    for number in 0..BIDS {
        let mut seller = stage.market.seller(&format!("bidder-{number}"), stage.buyers[1].clone()).await;
        bidders.push((seller.list(40_000).await, seller));
    }
    let (buyer, info) = (&stage.buyers[0], &stage.market.info);
    for round in 0..=ROUNDS {
        let request = ok(request(buyer, "sealed_bid")).await;
        let (commits, openings): (Vec<_>, Vec<_>) = (51_000..)
            .zip(&bidders)
            .map(|(amount, (listing, seller))| seller.commit(&request, listing, amount))
            .unzip();
        let bids = costs.of(&stage, commits.into_iter()).await;
        info.advance(300).await.unwrap();
        costs
            .of(
                &stage,
                bidders
                    .iter()
                    .zip(bids.iter().zip(&openings))
                    .map(|((_, seller), (bid, opening))| seller.reveal(bid, opening)),
            )
            .await;
        if round == ROUNDS {
            info.admin(Method::POST, "/admin/v1/revocations", &json!({"profile": stage.buyers[1].profile()}))
                .await
                .unwrap();
        }
        let started = Instant::now();
        info.advance(300).await.unwrap();
        let (took, ended) = (
            started.elapsed(),
            ok(buyer.get(&format!("/rctp/v1/requests/{}", text(&request["request"]["id"])))).await,
        );
        // Each earlier winner's listing is still reserved.
        assert_eq!(
            ended["request"]["winner"],
            if round < ROUNDS { bids[round]["bid"]["id"].clone() } else { Value::Null }
        );
        println!("A request with {BIDS} bids closed as {} in {took:.0?}.", ended["request"]["status"]);
    }
    heading("1,000 bids on one request");
    costs.0.iter().for_each(|(action, rounds)| _ = report(action, rounds));
}
