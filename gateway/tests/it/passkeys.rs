//! Passkeys and sessions, without a browser. The Python suite has the same pages in Chromium.

use http::Method;
use rctp_gateway::sandbox::{
    Info, Person,
    authenticator::{BACKUP_ELIGIBLE, USER_VERIFIED},
};
use serde_json::{Value, json};

use crate::harness::{Market, Recorder, answers, eventually, http, ok, sgd, text};

#[tokio::test]
async fn only_the_sellers_own_passkey_with_user_verification_approves() {
    let market = Market::start(&[], "").await;
    let mut seller = market.seller("a", market.agent().await).await;
    let body = json!({"title": "Phone", "term_set": "goods.small/1", "list_price": sgd(50_000)});
    let asked = ok(seller.agent.post("/rctp/v1/listings", &body)).await;
    let (url, floor, own) =
        (text(&asked["approval"]["continue_url"]), answers("floor", "40000"), seller.person.passkey.clone());

    seller.person.passkey = Person::sign_in(&market.info, "b").await.unwrap().passkey;
    assert!(seller.person.approve(url, &floor).await.unwrap_err().to_string().contains("not accepted"));
    seller.person.passkey = own.clone();
    seller.person.passkey.flags &= !USER_VERIFIED;
    assert!(seller.person.approve(url, &floor).await.unwrap_err().to_string().contains("not accepted"));

    // Its counter has stayed at 0 throughout, and now it starts to be synced.
    seller.person.passkey.flags = own.flags | BACKUP_ELIGIBLE;
    assert_eq!(seller.person.approve(url, &floor).await.unwrap()["status"], "approved");
    seller.list(40_000).await;
}

#[tokio::test]
async fn a_sign_in_link_works_once_leads_nowhere_else_and_gives_no_other_site_a_form() {
    let market = Market::start(&[], "").await;
    let vouch = json!({"account": "1001", "name": "seller-a", "return_to": "https://elsewhere.example/"});
    let unauthorised =
        http().post(format!("{}/admin/v1/sign-ins", market.info.admin_url)).bearer_auth("guess").json(&vouch);
    assert_eq!(unauthorised.send().await.unwrap().status(), 401);

    let link = market.info.admin(Method::POST, "/admin/v1/sign-ins", &vouch).await.unwrap();
    let opened = http().get(text(&link["url"])).send().await.unwrap();
    let (home, cookie) =
        (format!("{}/rctp", market.info.url), opened.headers()["set-cookie"].to_str().unwrap());
    assert_eq!(opened.headers()["location"], home);
    assert!(["HttpOnly", "SameSite=Lax", "Path=/rctp"].iter().all(|part| cookie.contains(part)));
    assert_eq!(http().get(text(&link["url"])).send().await.unwrap().status(), 401);

    let cookie = cookie.split(';').next().unwrap();
    for (origin, status, then) in
        [("https://elsewhere.example", 400, 200), (market.info.url.as_str(), 200, 303)]
    {
        let sign_out =
            http().post(format!("{home}/sign-out")).header("Cookie", cookie).header("Origin", origin);
        assert_eq!(sign_out.send().await.unwrap().status(), status);
        assert_eq!(http().get(&home).header("Cookie", cookie).send().await.unwrap().status(), then);
    }
}

#[tokio::test]
async fn every_passkey_change_commits_with_an_event_for_the_marketplace() {
    let webhook = Recorder::agreeable().await;
    let market = Market::start(&["--no-actors"], &format!("admin.webhook_url = '{}'", webhook.url)).await;
    let list_events = async || {
        let mut page = market.info.admin(Method::GET, "/admin/v1/events", &Value::Null).await.unwrap();
        serde_json::from_value::<Vec<Value>>(page["events"].take()).unwrap()
    };
    // `Person` keeps its passkey in `Info::dir`, so another directory is another device.
    let sign_in_on_new_device = async || {
        let device = tempfile::tempdir().unwrap();
        Person::sign_in(&Info { dir: device.path().to_owned(), ..market.info.clone() }, "private-account")
            .await
    };
    let call_admin = async |path: &str| {
        market
            .info
            .admin(Method::POST, &format!("/admin/v1/{path}"), &json!({"account": "private-account"}))
            .await
    };

    sign_in_on_new_device().await.unwrap();
    let mut person = sign_in_on_new_device().await.unwrap();
    let first = list_events().await[0]["passkey"].clone();
    let seller_path = format!("/admin/v1/sellers/{}", text(&first["seller_id"]));
    let seller = market.info.admin(Method::GET, &seller_path, &Value::Null).await.unwrap();
    assert_eq!(seller["account"], "private-account");

    market.execute_sql("alter table outbox add constraint reject_all check (false) not valid").await;
    assert!(sign_in_on_new_device().await.is_err());
    assert!(person.remove_passkey(text(&first["id"])).await.is_err());
    assert!(call_admin("recoveries").await.is_err() && call_admin("erasures").await.is_err());
    assert_eq!(market.execute_sql("select from passkeys").await, 2, "no change commits without its event");
    market.execute_sql("alter table outbox drop constraint reject_all").await;

    person.remove_passkey(text(&first["id"])).await.unwrap();
    call_admin("recoveries").await.unwrap();
    sign_in_on_new_device().await.unwrap();
    call_admin("erasures").await.unwrap();

    let events = list_events().await;
    let summaries: Vec<_> = events
        .iter()
        .map(|event| format!("{} {}", text(&event["type"]), text(&event["passkey"]["cause"])))
        .collect();
    let expected = [
        "passkey.added seller",
        "passkey.added seller",
        "passkey.removed seller",
        "passkey.removed recovery",
        "passkey.added seller",
        "passkey.removed erasure",
    ];
    assert_eq!(summaries, expected);
    for (added, removed) in [(0, 2), (1, 3), (4, 5)] {
        assert_eq!(events[added]["passkey"]["id"], events[removed]["passkey"]["id"]);
    }
    assert!(!json!(events).to_string().contains("private-account"));
    eventually("each event is pushed", async || (webhook.count() == events.len()).then_some(())).await;
    let pushed: Vec<Value> =
        webhook.seen().iter().map(|(_, body)| serde_json::from_slice(body).unwrap()).collect();
    assert_eq!(pushed, events);
}
