//! Every other kind of route, page and command, one call at a time.

use std::{
    fs,
    time::{Duration, Instant},
};

use http::Method;
use rctp_client::{Call, oauth};
use rctp_wire::key::SigningKey;
use serde_json::json;

use crate::{
    CONNECTIONS,
    drive::{connect, drive, wire},
    harness::{Recorder, deal_terms, eventually, offer, ok, rctp, redeem, text},
    neighbours::run,
    stage::Stage,
};

/// The median of `count` tries, in milliseconds.
async fn time(count: usize, mut work: impl AsyncFnMut(usize)) -> f64 {
    let mut took = Vec::new();
    for number in 0..count {
        let started = Instant::now();
        work(number).await;
        took.push(started.elapsed());
    }
    median(took)
}

fn median(mut took: Vec<Duration>) -> f64 {
    took.sort();
    took[took.len() / 2].as_secs_f64() * 1000.0
}

/// One buyer, whose agent has a webhook, makes `past` offers on one listing. The rest concern that listing.
pub(crate) async fn measure(stage: &mut Stage, past: usize) -> Vec<(&'static str, f64)> {
    let (hook, key, address) = (Recorder::agreeable().await, SigningKey::generate().unwrap(), stage.address);
    let (buyer, listing) =
        (stage.market.agent_with(&key, &[], Some(&hook.url)).await, stage.listings[0].0.clone());
    let (market, seller, mut found) = (&stage.market, &mut stage.sellers[0], Vec::new());
    let made = |person: usize| json!({"listing_id": listing, "deal_terms": deal_terms(50_000), "buyer_ref": person.to_string()});
    // A call that cannot be read is refused in the listing's own record, which makes that long too.
    let bad = || wire(&buyer.post("/rctp/v1/offers", &json!({"listing_id": listing})));
    let offers = (0..past).map(|person| wire(&buyer.post("/rctp/v1/offers", &made(person))));
    let requests: Vec<_> = (0..past - 10).map(|_| bad()).chain(offers).collect();
    let mut sockets = connect(address, CONNECTIONS).await;
    drive(&mut sockets, &requests[..past - 10], None).await;
    let started = Instant::now();
    drive(&mut sockets, &requests[past - 10..], None).await;
    eventually("every event is pushed", async || (hook.count() == past).then_some(())).await;
    found.push((
        "An offer and its webhook, to one endpoint",
        started.elapsed().as_secs_f64() * 1000.0 / past as f64,
    ));

    let shown = ok(seller.agent.get(&format!("/rctp/v1/listings/{listing}"))).await;
    let record = format!("/rctp/v1/records/{}", text(&shown["listing"]["record_id"]));
    let reads: [(&str, Call<'_>); 8] = [
        ("The UCP profile", buyer.get("/.well-known/ucp")),
        ("A listing", buyer.get(&format!("/rctp/v1/listings/{listing}"))),
        ("100 open listings", buyer.get("/rctp/v1/listings")),
        ("100 of a seller's listings", seller.agent.get("/rctp/v1/listings")),
        ("100 of a listing's offers", seller.agent.get(&format!("/rctp/v1/offers?listing_id={listing}"))),
        ("100 events", buyer.get("/rctp/v1/events")),
        ("The listing's whole record", seller.agent.get(&record)),
        ("A proxied POST of 1 MB", buyer.post("/things", &json!("x".repeat(1_000_000)))),
    ];
    for (name, call) in reads {
        let replies = drive(&mut sockets[..1], &vec![wire(&call); 31], None).await;
        assert!(replies.iter().all(|reply| reply.status() == "200"), "{name}");
        found.push((name, median(replies.iter().map(|reply| reply.took).collect())));
    }
    let server = oauth::Server::discover(&seller.agent).await.unwrap();
    found.push((
        "A token refresh",
        time(31, async |_| drop(server.refresh(&seller.tokens.refresh_token).await.unwrap())).await,
    ));
    for (name, page) in [
        ("A seller's home page", "/rctp".to_owned()),
        ("The listing's page", format!("/rctp/listings/{listing}")),
    ] {
        found.push((name, time(11, async |_| drop(seller.person.read(&page).await.unwrap())).await));
    }
    found.push((
        "Listing an item, with its pages and passkey",
        time(11, async |_| drop(seller.list(40_000).await)).await,
    ));
    let deal = async |number: usize| {
        let deal = seller.agree(&stage.listings[1 + number].0, &stage.buyers[0]).await;
        assert_eq!(
            redeem(&stage.buyers[0], &deal).send().await.unwrap().status,
            502,
            "nginx has no checkout"
        );
    };
    found.push(("Offer, accept, read and a refused checkout", time(11, deal).await));
    let client = crate::harness::http();
    for (name, method, path) in [
        ("Admin: a sale", Method::POST, "sales"),
        (
            "Admin: a seller's deals",
            Method::GET,
            &format!("deals?seller_id={}", text(&shown["listing"]["seller"]["id"])),
        ),
    ] {
        let call = async |number: usize| {
            let request = client
                .request(method.clone(), format!("{}/admin/v1/{path}", market.info.admin_url))
                .bearer_auth(&market.info.admin_token);
            let sale =
                json!({"item_id": stage.listings[20 + number].0, "reference": "order", "step": "reserve"});
            request.json(&sale).send().await.unwrap().error_for_status().unwrap();
        };
        found.push((name, time(31, call).await));
    }
    found.push((
        "An offer",
        time(31, async |number| drop(ok(offer(&stage.buyers[number], &listing, 50_000)).await)).await,
    ));

    let dir = market.dir.path();
    for (file, path) in [("record.json", &*record), ("public.json", "/rctp/v1/keys")] {
        fs::write(dir.join(file), ok(seller.agent.get(path)).await.to_string()).unwrap();
    }
    let verify = async |_| {
        assert!(run(rctp().args(["verify", "record.json", "--keys", "public.json"]).current_dir(dir)).0)
    };
    found.push(("rctp verify, of that record", time(3, verify).await));
    let (replicas, mut running) = ([(); 3].map(|()| market.replica_with("")), Vec::new());
    found.push((
        "rctp serve, until it is ready",
        time(3, async |number| running.push(replicas[number].serve(&[]).await)).await,
    ));
    found
}
