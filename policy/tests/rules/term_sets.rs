//! Term sets as data: each constraint, and the mistakes that a file can have.

use rctp_policy::{
    rules::Market,
    terms::{Setting, TermSet},
};
use serde_json::{Value, json};

use crate::world::{DIGITAL, GOODS, START, rules, sgd};

fn faults(set: &str, terms: Value) -> String {
    let rules = rules();
    let setting = Setting { market: &rules.market, list_price: sgd(50_000), now: START };
    let checked = rules.term_sets[set].check(&serde_json::from_value(terms).unwrap(), setting);
    checked
        .err()
        .into_iter()
        .flatten()
        .map(|fault| format!("{} {:?}", fault.term, fault.problem))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_of_the_six_constraints_holds_at_its_edge() {
    for (set, terms, expected) in [
        ("goods.small/1", json!({}), "floor Missing"),
        (
            "goods.small/1",
            json!({"floor": 50_000, "deliver_within_days": 60, "available_until": START + 1}),
            "",
        ),
        ("goods.small/1", json!({"floor": 0}), "floor Min(1)"),
        ("goods.small/1", json!({"floor": 1, "deliver_within_days": 61}), "deliver_within_days Max(60)"),
        ("goods.small/1", json!({"floor": 50_001}), "floor OverListPrice"),
        ("goods.small/1", json!({"floor": {"amount": 1, "currency": "USD"}}), "floor WrongType"),
        ("goods.small/1", json!({"floor": 1, "available_until": START}), "available_until NotInTheFuture"),
        ("goods.small/1", json!({"floor": 1, "payment_terms": []}), "payment_terms Min(1)"),
        ("vehicles/1", json!({"floor": 501, "deposit": 500}), ""),
        ("vehicles/1", json!({"floor": 501, "deposit": 499}), "deposit Min(500)"),
        (
            "vehicles/1",
            json!({"floor": 5000}),
            r#"floor NotMoreThan("deposit") deposit NotLessThan("floor")"#,
        ),
    ] {
        assert_eq!(faults(set, terms), expected);
    }
}

#[test]
fn a_mistake_in_a_file_is_named_at_start_up() {
    for (from, to, expected) in [
        ("visibility = \"private\"", "visibility = \"public\"", "term floor: it must be private"),
        ("lte_list_price = true", "lte_list_prize = true", "unknown field `lte_list_prize`"),
        ("lte_list_price = true", "lte_list_price = true, gt_term = \"bond\"", "compared with bond"),
        ("name = \"payment_terms\"", "name = \"payment\"", "needs the term payment_terms"),
        ("name = \"brand\"", "name = \"model\"", "fact model is listed twice"),
        ("default = \"accepted\"", "default = \"paid\"", "its default must have its type"),
        ("goods.small/1", "Goods", "a category and a version"),
    ] {
        let error = TermSet::parse(&GOODS.replace(from, to), &Market::default()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    for (from, to, expected) in [
        ("digital = true", "", "only a digital set can have a fact of type sha256"),
        (
            r#"options = ["undisputed"]"#,
            r#"options = ["undisputed", "delivered"]"#,
            "the one option undisputed",
        ),
    ] {
        let error = TermSet::parse(&DIGITAL.replace(from, to), &Market::default()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
