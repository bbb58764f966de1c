//! Each admin token is limited to its scopes.

use std::{collections::BTreeSet, fs};

use http::{Method, StatusCode};
use serde_json::{Value, json};

use crate::{
    harness::{Market, http, ok, rctp, redeem, sgd, text},
    neighbours::run,
};

/// The tokens that `rctp init` writes, each with its scopes.
const TOKENS: [(&str, &[&str]); 8] = [
    ("read", &["read"]),
    ("sales", &["sales"]),
    ("relay", &["relay"]),
    ("disputes", &["disputes"]),
    ("accounts", &["accounts"]),
    ("config", &["config"]),
    ("sign-in", &["sign_in"]),
    ("admin", &["read", "sales", "relay", "disputes", "accounts", "config"]),
];

/// Starts a sandbox with the `[admin]` tokens of a new `rctp init`.
async fn start_with_init_tokens() -> (Market, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    assert!(run(rctp().arg("init").arg(directory.path())).0);
    let template = fs::read_to_string(directory.path().join("rctp.toml")).unwrap();
    let mut settings: toml::Table = template
        .replace("\"secrets/", &format!("\"{}/secrets/", directory.path().display()))
        .parse()
        .unwrap();
    settings.retain(|name, _| name == "admin");
    settings["admin"].as_table_mut().unwrap().remove("listen");
    (Market::start(&["--no-actors"], &settings.to_string()).await, directory)
}

fn read_token(directory: &tempfile::TempDir, name: &str) -> String {
    fs::read_to_string(directory.path().join(format!("secrets/{name}-token"))).unwrap()
}

async fn send_request(
    market: &Market,
    token: &str,
    method: Method,
    path: &str,
    body: &Value,
) -> (StatusCode, Value) {
    let request = http().request(method, format!("{}{path}", market.info.admin_url));
    let response = request.bearer_auth(token).json(body).send().await.unwrap();
    (response.status(), response.json().await.unwrap())
}

/// `METHOD /path scope` for each row of the manual's table of operations.
fn list_documented_scopes() -> BTreeSet<String> {
    let mut documented = BTreeSet::new();
    for row in include_str!("../../../../docs/admin.md").lines() {
        let cells: Vec<_> = row.split('|').collect();
        let ["", operations, scopes, _, ""] = cells[..] else { continue };
        for operation in operations.split('`').filter(|code| code.contains(" /")) {
            let operation = operation.split('?').next().unwrap();
            documented
                .extend(scopes.split('`').skip(1).step_by(2).map(|scope| format!("{operation} {scope}")));
        }
    }
    documented
}

#[tokio::test]
async fn each_token_is_refused_on_every_operation_outside_its_scopes() {
    let (market, directory) = start_with_init_tokens().await;
    let document = market.get("openapi.json").await;
    let mut declared = BTreeSet::new();
    // No operation accepts this member, so an authorized write has no effect.
    let body = json!({"unknown_member": true});
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let requirements = operation["security"].as_array().unwrap();
            let scopes: Vec<_> =
                requirements.iter().map(|requirement| text(&requirement["token"][0])).collect();
            let short_path = path.trim_start_matches("/admin/v1");
            declared.extend(scopes.iter().map(|scope| format!("{method} {short_path} {scope}")));
            assert_eq!(scopes.contains(&"sign_in"), matches!(short_path, "/sign-ins" | "/recoveries"));
            assert!(!scopes.is_empty() && (method == Method::GET || !scopes.contains(&"read")), "{path}");

            for (name, token_scopes) in TOKENS {
                let token = read_token(&directory, name);
                let (status, response) =
                    send_request(&market, &token, method.clone(), &path.replace("{id}", "1"), &body).await;
                let context = format!("{name}: {method} {path}: {response}");
                if scopes.iter().any(|scope| token_scopes.contains(scope)) {
                    assert!(matches!(status.as_u16(), 200 | 400 | 404), "{context}");
                } else {
                    assert_eq!(status, StatusCode::FORBIDDEN, "{context}");
                    let expected = format!("needs the scope {}.", scopes.join(" or "));
                    assert!(text(&response["messages"][0]["content"]).contains(&expected), "{context}");
                }
            }
        }
    }
    assert_eq!(declared, list_documented_scopes());

    for (name, expected) in [("read", 403), ("sign-in", 403), ("config", 200)] {
        let token = read_token(&directory, name);
        let body = json!({"seconds": 0});
        let (status, _) =
            send_request(&market, &token, Method::POST, "/admin/v1/sandbox/advance", &body).await;
        assert_eq!(status, expected, "{name}");
    }
}

#[tokio::test]
async fn only_disputes_scope_rules_and_only_relay_scope_reports_money() {
    let (market, directory) = start_with_init_tokens().await;
    let mut seller = market.seller("a", market.agent().await).await;
    let buyer = market.agent().await;
    let listing = seller.list(40_000).await;
    let deal = seller.agree(&listing, &buyer).await;
    ok(redeem(&buyer, &deal)).await;
    let path = format!("/admin/v1/deals/{}/events", text(&deal["id"]));
    for (mut event, accepted, refused) in [
        (json!({"type": "funds_held", "amount": sgd(45_000)}), "relay", "disputes"),
        (json!({"type": "delivered"}), "relay", "disputes"),
        (json!({"type": "rejected", "reason": "not_received"}), "disputes", "relay"),
        (json!({"type": "ruling", "status": "refund"}), "disputes", "relay"),
        (json!({"type": "refund"}), "relay", "disputes"),
    ] {
        event["jti"] = json!(uuid::Uuid::new_v4());
        event["occurred_at"] = json!("2027-01-01T00:00:00Z");
        let (status, response) =
            send_request(&market, &read_token(&directory, refused), Method::POST, &path, &event).await;
        assert_eq!(status, StatusCode::FORBIDDEN, "{event}");
        assert!(response.to_string().contains(&format!("needs the scope {accepted}.")), "{response}");
        let (status, response) =
            send_request(&market, &read_token(&directory, accepted), Method::POST, &path, &event).await;
        assert_eq!(status, StatusCode::OK, "{event}: {response}");
    }
}

#[tokio::test]
async fn token_without_scopes_cannot_sign_in_or_recover() {
    let secret = "s".repeat(32);
    let market = Market::start(&["--no-actors"], &format!("admin.tokens.support = '{secret}'")).await;
    for (path, body) in [
        ("/admin/v1/sign-ins", json!({"account": "a", "name": "A"})),
        ("/admin/v1/recoveries", json!({"account": "a"})),
    ] {
        for (token, expected) in
            [(&secret, 403), (&market.info.admin_token, 403), (&market.info.sign_in_token, 200)]
        {
            assert_eq!(send_request(&market, token, Method::POST, path, &body).await.0, expected, "{path}");
        }
    }
}
