//! `rctp check --item`, against a mock upstream that fails each duty in turn.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
};

use axum::body::Bytes;
use http::{StatusCode, request::Parts};
use serde_json::{Value, json};

use crate::{
    harness::{Recorder, rctp, text},
    neighbours::run,
};

const SHOP_PRICE: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    RefusesEveryItem,
    OmitsSessionId,
    IgnoresDealPrice,
    ChangesCurrency,
    KeepsOwnSubtotal,
    OmitsTotal,
    UnderstatesTotal,
    IgnoresIdempotencyKey,
    LosesFirstDealResponse,
    RepricesOnRead,
    RequiresAgentHeader,
    IgnoresCancel,
    OmitsCheckoutOnCancel,
    DeletesCanceledSession,
    RefusesUnknownItem,
    TrustsAnySecret,
}

struct MockShop {
    fault: Fault,
    transport: &'static str,
    secret: String,
    sessions: BTreeMap<String, Value>,
}

impl MockShop {
    fn handle_request(&mut self, head: &Parts, body: &Bytes) -> (StatusCode, Value) {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
        match segments[..] {
            [".well-known", "ucp"] => {
                let endpoint = format!("http://shop.invalid/{}", self.transport);
                let service =
                    json!({"version": "2026-04-08", "transport": self.transport, "endpoint": endpoint});
                (
                    StatusCode::OK,
                    json!({"ucp": {"version": "2026-04-08", "services": {"dev.ucp.shopping": [service]}}}),
                )
            }
            ["rest", "checkout-sessions"] => self.create_session(head, &body),
            ["rest", "checkout-sessions", id] => self.read_session(head, id),
            ["rest", "checkout-sessions", id, "cancel"] => self.cancel_session(id),
            ["mcp"] if body["method"] != "tools/call" => {
                let error = json!({"code": -32601, "message": "Method not found"});
                (StatusCode::OK, json!({"jsonrpc": "2.0", "id": body["id"], "error": error}))
            }
            ["mcp"] => {
                let arguments = &body["params"]["arguments"];
                let (status, content) = match text(&body["params"]["name"]) {
                    "create_checkout" => self.create_session(head, &arguments["checkout"]),
                    "get_checkout" => self.read_session(head, text(&arguments["id"])),
                    "cancel_checkout" => self.cancel_session(text(&arguments["id"])),
                    name => panic!("unexpected tool {name}"),
                };
                let result = json!({"structuredContent": content, "isError": !status.is_success()});
                (StatusCode::OK, json!({"jsonrpc": "2.0", "id": body["id"], "result": result}))
            }
            _ => panic!("unexpected request {} {}", head.method, head.uri),
        }
    }

    fn create_session(&mut self, head: &Parts, body: &Value) -> (StatusCode, Value) {
        let get_header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap());
        let is_trusted =
            get_header("rctp-gateway") == Some(&self.secret) || self.fault == Fault::TrustsAnySecret;
        let deal_price = get_header("rctp-deal").filter(|_| is_trusted).and_then(|deal| {
            deal.split(", ").find_map(|member| member.strip_prefix("price=")?.parse::<u64>().ok())
        });
        let item_id = &body["line_items"][0]["item"]["id"];
        if self.fault == Fault::RefusesEveryItem
            || (self.fault == Fault::RefusesUnknownItem && item_id != "bike-7")
        {
            return (StatusCode::NOT_FOUND, json!({"detail": "unknown item", "secret": self.secret}));
        }
        let id = match self.fault {
            Fault::IgnoresIdempotencyKey => format!("chk_{}", self.sessions.len()),
            _ => format!("chk_{}", get_header("idempotency-key").unwrap()),
        };
        let price = deal_price.filter(|_| self.fault != Fault::IgnoresDealPrice).unwrap_or(SHOP_PRICE);
        let mut checkout = json!({
            "id": id, "status": "incomplete", "currency": "SGD",
            "totals": [{"type": "subtotal", "amount": price}, {"type": "total", "amount": price}],
            "line_items": [{"item": {"id": item_id, "price": price}, "quantity": 1}],
        });
        match self.fault {
            Fault::OmitsSessionId if deal_price.is_some() => {
                checkout["id"].take();
                return (StatusCode::CREATED, checkout);
            }
            Fault::ChangesCurrency => checkout["currency"] = "USD".into(),
            Fault::KeepsOwnSubtotal => checkout["totals"][0]["amount"] = SHOP_PRICE.into(),
            Fault::OmitsTotal => checkout["totals"] = json!([]),
            Fault::UnderstatesTotal => checkout["totals"][1]["amount"] = (price - 100).into(),
            _ => {}
        }
        let is_new = self.sessions.insert(id, checkout.clone()).is_none();
        if self.fault == Fault::LosesFirstDealResponse && is_new && deal_price.is_some() {
            return (StatusCode::GATEWAY_TIMEOUT, json!({}));
        }
        (StatusCode::CREATED, checkout)
    }

    fn read_session(&self, head: &Parts, id: &str) -> (StatusCode, Value) {
        let mut checkout = self.sessions[id].clone();
        match self.fault {
            Fault::RequiresAgentHeader if !head.headers.contains_key("rctp-agent") => {
                return (StatusCode::UNAUTHORIZED, json!({}));
            }
            Fault::DeletesCanceledSession if checkout["status"] == "canceled" => {
                return (StatusCode::NOT_FOUND, json!({}));
            }
            Fault::RepricesOnRead => checkout["line_items"][0]["item"]["price"] = SHOP_PRICE.into(),
            _ => {}
        }
        (StatusCode::OK, checkout)
    }

    fn cancel_session(&mut self, id: &str) -> (StatusCode, Value) {
        let checkout = self.sessions.get_mut(id).unwrap();
        if self.fault != Fault::IgnoresCancel {
            checkout["status"] = "canceled".into();
        }
        (
            StatusCode::OK,
            if self.fault == Fault::OmitsCheckoutOnCancel { json!({}) } else { checkout.clone() },
        )
    }
}

/// Runs the check, and asserts that exactly the duties in `expected_failures` fail, each with its message.
async fn assert_failures(
    transport: &'static str,
    fault: Fault,
    expected_failures: &[(&str, &str)],
) -> String {
    let directory = tempfile::tempdir().unwrap();
    assert!(run(rctp().args(["init", "--public-url", "http://localhost:1"]).arg(directory.path())).0);
    let secret = fs::read_to_string(directory.path().join("secrets/upstream-secret")).unwrap();
    let shop = MockShop { fault, transport, secret: secret.clone(), sessions: BTreeMap::new() };
    let shop = Arc::new(Mutex::new(shop));
    let handler_shop = shop.clone();
    let upstream =
        Recorder::start(move |_, head, body| handler_shop.lock().unwrap().handle_request(head, body)).await;
    let mut command = rctp();
    command.args(["check", "--item", "bike-7", "--currency", "SGD"]).current_dir(&directory);
    // Nothing listens at this socket path, so the database's check fails at once.
    let database_url = format!("postgres://localhost/rctp?host={}", directory.path().display());
    let (_, output) =
        run(command.env("RCTP_UPSTREAM_URL", &upstream.url).env("RCTP_DATABASE_URL", database_url));

    let failures = output.lines().filter_map(|line| line.strip_prefix("FAILED  ")?.split_once(": "));
    let failures: Vec<_> = failures.filter(|(duty, _)| *duty != "database").collect();
    assert_eq!(failures.len(), expected_failures.len(), "{fault:?} over {transport}:\n{output}");
    for ((duty, message), (expected_duty, expected_message)) in failures.iter().zip(expected_failures) {
        assert!(
            duty == expected_duty && message.contains(expected_message),
            "{fault:?} over {transport}:\n{output}"
        );
    }
    assert!(output.contains(&format!("{} of the checks failed", failures.len() + 1)), "{output}");
    assert!(!output.contains(&secret), "{output}");
    let sessions = &shop.lock().unwrap().sessions;
    let are_all_canceled = sessions.values().all(|checkout| checkout["status"] == "canceled");
    assert_eq!(are_all_canceled, fault != Fault::IgnoresCancel, "{fault:?} over {transport}: {sessions:?}");
    output
}

#[tokio::test(flavor = "multi_thread")]
async fn correct_upstream_passes_every_duty_over_rest_and_mcp() {
    for transport in ["rest", "mcp"] {
        let output = assert_failures(transport, Fault::None, &[]).await;
        let duties: Vec<_> = output
            .lines()
            .filter_map(|line| Some(line.strip_prefix("ok      ")?.split_once(':')?.0))
            .collect();
        let expected = "plain checkout, deal checkout, deal price, idempotency, read, cancel, read after cancel, \
                        unknown item, gateway secret, cleanup";
        assert!(duties.join(", ").ends_with(expected), "{output}");
        assert!(output.contains("UCP 2026-04-08"), "{output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_duty_is_named_with_its_actual_and_expected_value() {
    let not_canceled = r#"status is "incomplete"; expected "canceled""#;
    let own_price = "line_items[0].item.price is 5000; expected 4500";
    let ignored_deal =
        format!("does not price the line from RCTP-Deal, and charges its own price: {own_price}");
    let cases: [(Fault, &[(&str, &str)]); _] = [
        (
            Fault::RefusesEveryItem,
            &[("plain checkout", r#"404 Not Found with body `{"detail":"unknown item""#)],
        ),
        (
            Fault::OmitsSessionId,
            &[
                ("deal checkout", "id is missing; expected a string of 1 to 256 bytes"),
                ("cleanup", "any with Idempotency-Key"),
            ],
        ),
        (Fault::LosesFirstDealResponse, &[("deal checkout", "504 Gateway Timeout")]),
        (Fault::IgnoresDealPrice, &[("deal price", &ignored_deal)]),
        (Fault::ChangesCurrency, &[("deal price", r#"currency is "USD"; expected "SGD""#)]),
        (Fault::KeepsOwnSubtotal, &[("deal price", "the subtotal in totals is 5000; expected 4500")]),
        (Fault::OmitsTotal, &[("deal price", "totals has no entry of type total")]),
        (Fault::UnderstatesTotal, &[("deal price", "the total in totals is 4400, which is 100 less")]),
        (Fault::IgnoresIdempotencyKey, &[("idempotency", r#"id is "chk_2"; expected "chk_1""#)]),
        (Fault::RepricesOnRead, &[("read", own_price)]),
        (
            Fault::RequiresAgentHeader,
            &[("read", "401 Unauthorized"), ("read after cancel", "401 Unauthorized")],
        ),
        (Fault::OmitsCheckoutOnCancel, &[("cancel", "id is missing")]),
        (Fault::DeletesCanceledSession, &[("read after cancel", "404 Not Found")]),
        (Fault::RefusesUnknownItem, &[("unknown item", "404 Not Found")]),
        (Fault::TrustsAnySecret, &[("gateway secret", "price is 4500, from RCTP-Deal; expected a refusal")]),
        (
            Fault::IgnoresCancel,
            &[
                ("cancel", not_canceled),
                ("read after cancel", not_canceled),
                ("cleanup", r#"yourself: "chk_"#),
            ],
        ),
    ];
    for (fault, expected_failures) in cases {
        assert_failures("rest", fault, expected_failures).await;
    }
    assert_failures("mcp", Fault::IgnoresDealPrice, &[("deal price", &ignored_deal)]).await;
    assert_failures("mcp", Fault::RepricesOnRead, &[("read", own_price)]).await;
}

#[test]
fn item_requires_a_valid_currency_and_excludes_the_other_modes() {
    for (arguments, expected) in [
        ("--item bike-7", "--currency"),
        ("--currency SGD", "--item"),
        ("--item bike-7 --currency dollars", "invalid value 'dollars'"),
        ("--item bike-7 --currency SGD --offline", "cannot be used with"),
    ] {
        let (has_passed, output) = run(rctp().arg("check").args(arguments.split(' ')));
        assert!(!has_passed && output.contains(expected), "{output}");
    }
}
