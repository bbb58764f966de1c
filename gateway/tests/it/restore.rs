//! Rotating keys, and restoring a backup.

use std::{fs, process::Command};

use http::Method;
use rctp_client::oauth;
use rctp_gateway::sandbox::{Postgres, throwaway_dir};
use rctp_wire::{key::KeySet, record};
use serde_json::Value;

use crate::{
    harness::{Market, eventually, http, offer, ok, rctp, redeem, said, says, text, via},
    neighbours::{await_metric, run},
};

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_from_after_both_keys_were_rotated_serves_every_listing_and_verifies_every_record() {
    let market = Market::start(&["--no-actors"], "").await;
    let (mut seller, buyer, dir) =
        (market.seller("a", market.agent().await).await, market.agent().await, market.dir.path());
    fs::copy(dir.join("keys.json"), dir.join("stale.json")).unwrap();
    let stale = market.replica_with("keys_file = 'stale.json'");
    let _stale_process = stale.serve(&[]).await;
    let signing_key = async || ok(buyer.get("/.well-known/ucp")).await["keys"][0]["kid"].take();
    let rotate = async |more: &[&str]| {
        let before = signing_key().await;
        assert!(run(rctp().args(["keys", "rotate", "--after", "0"]).arg(dir.join("keys.json")).args(more)).0);
        eventually("the new key signs", async || (signing_key().await != before).then_some(())).await;
    };

    let (mut listings, sold) = (vec![seller.list(40_000).await], seller.list(40_000).await);
    let deal = seller.agree(&sold, &buyer).await;
    rotate(&[]).await;
    // The token and the checkout are the old key's.
    listings.push(seller.list(41_000).await);
    ok(redeem(&buyer, &deal)).await;
    await_metric(&stale.info, r#"rctp_up{part="keys"} 0"#).await;
    assert!(!run(&mut stale.command(&["check", "--running"])).0, "a replica that was left out is not ready");

    rotate(&["--compromised"]).await;
    assert_eq!(says(seller.agent.get("/rctp/v1/listings")).await, "identity_required");
    let server = oauth::Server::discover(&seller.agent).await.unwrap();
    seller.agent =
        seller.agent.with_token(&server.refresh(&seller.tokens.refresh_token).await.unwrap().access_token);
    listings.push(seller.list(42_000).await);

    let elsewhere = throwaway_dir().unwrap();
    let (new, dump) = (Postgres::start(elsewhere.path()).unwrap(), elsewhere.path().join("dump"));
    let restored = market.replica_with(&format!("database.url = '{}'", new.url));
    let check = |arguments: &[&str], passes: bool, with: &str| {
        let (passed, printed) = run(&mut restored.command(arguments));
        assert!(passed == passes && printed.contains(with), "{printed}");
    };
    let tool = |name: &str| Command::new(Postgres::program(name).unwrap());
    check(&["serve"], false, "run `rctp migrate`");
    assert!(run(tool("pg_dump").args(["--format=custom", &market.info.database_url, "--file"]).arg(&dump)).0);
    assert!(
        run(tool("pg_restore").args(["--no-owner", "--single-transaction", "--dbname", &new.url]).arg(&dump))
            .0
    );
    check(&["migrate"], true, "already up to date");
    check(&["check", "--data"], true, "4 listings open, and 5 records verify");
    let (started, printed) = run(restored.command(&["serve"]).env("RCTP_KEYS_FILE", dir.join("stale.json")));
    assert!(!started && printed.contains("a key that keys_file lacks"), "{printed}");

    let (process, client) = (restored.serve(&[]).await, http());
    let read = async |path: &str| {
        via(&client, &restored.origin, &buyer.get(path)).await.ok().unwrap().json().unwrap()
    };
    let keys = KeySet::from_jwks(read("/rctp/v1/keys").await["keys"].as_array().unwrap());
    let mut records = vec![deal["record_id"].clone()];
    for listing in &listings {
        for (price, expected) in [(100, "below_floor"), (49_000, "auto")] {
            assert_eq!(said(&via(&client, &restored.origin, &offer(&buyer, listing, price)).await), expected);
        }
        records.push(
            read(&format!("/rctp/v1/offers?listing_id={listing}")).await["offers"][0]["record_id"].take(),
        );
    }
    records.extend(
        listings
            .iter()
            .chain([&sold])
            .map(|id| id.parse::<rctp_wire::id::ListingId>().unwrap().record().to_string().into()),
    );
    for id in &records {
        let mut found = restored
            .info
            .admin(Method::GET, &format!("/admin/v1/records/{}", text(id)), &Value::Null)
            .await
            .unwrap();
        assert!(
            record::verify(&serde_json::from_value(found["record"].take()).unwrap(), &keys).bad.is_none()
        );
    }
    drop(process);

    for (damage, finding) in [
        (
            "delete from entries where (listing, record, seq) = (select listing, record, max(seq) from entries where record in (select id from deals) group by 1, 2)",
            "cut short",
        ),
        ("update entries set jws = jws || 'A' where seq = 1", "entry 1 is bad"),
        ("update listings set sealed = sealed || 'x'", "does not open"),
        ("alter database postgres set synchronous_commit = off", "synchronous_commit off"),
    ] {
        assert!(run(tool("psql").args(["-Xc", damage, &new.url])).0);
        check(&["check", "--data"], false, finding);
    }
}
