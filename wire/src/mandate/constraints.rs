//! What an open mandate allows.

use std::collections::HashMap;

use petgraph::{algo::dinics, graph::DiGraph};
use serde::Deserialize;
use serde_json::Value;

use crate::{checkout::Basket, json};

const MAX_ENTRIES: usize = 100;
/// The claims that are about an open mandate itself. Any other is a value that the closed one must keep.
const OWN_CLAIMS: [&str; 11] =
    ["vct", "constraints", "cnf", "iss", "sub", "aud", "jti", "iat", "nbf", "exp", "delegate_payload"];

#[derive(Deserialize)]
struct Open {
    constraints: Vec<Constraint>,
}

#[derive(Deserialize)]
#[serde(tag = "type")]
enum Constraint {
    #[serde(rename = "checkout.allowed_merchants")]
    Merchants { allowed: Vec<Merchant> },
    #[serde(rename = "checkout.line_items")]
    Lines { items: Vec<Entry> },
}

#[derive(Deserialize)]
struct Merchant {
    id: Option<String>,
    website: Option<String>,
}

#[derive(Deserialize)]
struct Entry {
    acceptable_items: Vec<Item>,
    quantity: u32,
}

#[derive(Deserialize)]
struct Item {
    id: String,
}

/// `Err` says what does not hold. `origin` is the marketplace's.
pub(super) fn check(open: &Value, closed: &Value, checkout: &Value, origin: &str) -> Result<(), String> {
    let mut preset =
        open.as_object().into_iter().flatten().filter(|(name, _)| !OWN_CLAIMS.contains(&name.as_str()));
    if preset.any(|(name, value)| closed.get(name) != Some(value)) {
        return Err("the closed mandate changes a value that the open one sets".into());
    }
    let Open { constraints } = json::read(open.to_string().as_bytes()).map_err(|error| error.to_string())?;
    let entries = |constraint: &Constraint| {
        if let Constraint::Lines { items } = constraint { items.len().max(1) } else { 0 }
    };
    if !(1..=MAX_ENTRIES).contains(&constraints.iter().map(entries).sum()) {
        return Err("there must be a checkout.line_items, with at most 100 entries".into());
    }
    let (basket, own_id) = (Basket::read(checkout), checkout.pointer("/merchant/id").and_then(Value::as_str));
    let is_us = |merchant: &Merchant| {
        let mut names = merchant.id.iter().chain(&merchant.website);
        names.any(|name| name.trim_end_matches('/') == origin)
            || (own_id.is_some() && merchant.id.as_deref() == own_id)
    };
    constraints.iter().try_for_each(|constraint| match constraint {
        Constraint::Merchants { allowed } if !allowed.iter().any(is_us) => {
            Err("this marketplace's URL is not among the allowed merchants".into())
        }
        Constraint::Lines { items } if fills(items, &basket) != Some(true) => {
            Err("the checkout's items and quantities are not those allowed".into())
        }
        _ => Ok(()),
    })
}

/// Whether each unit in the basket can be given to one entry that accepts it, with every entry filled.
fn fills(entries: &[Entry], basket: &Basket) -> Option<bool> {
    let (mut graph, mut items) = (DiGraph::<(), u64>::new(), HashMap::new());
    let (source, sink, mut units) = (graph.add_node(()), graph.add_node(()), 0);
    for line in basket.lines.as_ref()? {
        let quantity = u64::from(u32::try_from(line.quantity?).ok()?);
        let item = *items.entry(line.item_id.as_ref()?).or_insert_with(|| graph.add_node(()));
        graph.add_edge(item, sink, quantity);
        units += quantity;
    }
    for entry in entries {
        let node = graph.add_node(());
        graph.add_edge(source, node, entry.quantity.into());
        for item in entry.acceptable_items.iter().filter_map(|item| items.get(&item.id)) {
            graph.add_edge(node, *item, entry.quantity.into());
        }
    }
    let wanted: u64 = entries.iter().map(|entry| u64::from(entry.quantity)).sum();
    Some(units > 0 && wanted == units && dinics(&graph, source, sink).0 == units)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::checkout::Line;

    /// Each slot takes one unit of any item in its set.
    fn by_trying(slots: &[&Vec<u8>], units: &[u8]) -> bool {
        let Some((slot, slots)) = slots.split_first() else { return units.is_empty() };
        (0..units.len()).any(|taken| {
            let mut rest = units.to_vec();
            slot.contains(&rest.remove(taken)) && by_trying(slots, &rest)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn line_items_are_met_exactly_when_some_assignment_meets_them(
            wanted in vec((vec(0..3_u8, 0..4), 1..3_u32), 1..4),
            lines in vec((0..3_u8, 1..3_usize), 1..4),
        ) {
            let entry = |(ids, quantity): &(Vec<u8>, u32)| Entry {
                acceptable_items: ids.iter().map(|id| Item { id: id.to_string() }).collect(),
                quantity: *quantity,
            };
            let line = |(id, quantity): &(u8, usize)| Line { item_id: Some(id.to_string()), quantity: Some(*quantity as u64), price: None };
            let basket = Basket { lines: Some(lines.iter().map(line).collect()), ..Basket::default() };
            let slots: Vec<_> = wanted.iter().flat_map(|(ids, quantity)| vec![ids; *quantity as usize]).collect();
            let units: Vec<_> = lines.iter().flat_map(|(id, quantity)| vec![*id; *quantity]).collect();
            prop_assert_eq!(fills(&wanted.iter().map(entry).collect::<Vec<_>>(), &basket), Some(by_trying(&slots, &units)));
        }
    }
}
