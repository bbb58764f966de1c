//! Pins the serialized names of the current deal format. The release fixtures pin every format that a release wrote.

use rctp_policy::{row::Deal, state::Row};
use serde_json::{Value, json};

use crate::money::Story;

/// One stored deal for each of [`STORIES`].
const STORED_DEALS: &str = include_str!("deal_format_2.jsonl");
const STORIES: [&str; 6] = [
    "goods claim +1h",
    "goods claim bind complete +30d",
    "goods claim bind total:48073 funds_held:48073 rejected:not_as_described dispute file",
    "goods pay cancel chargeback:100 ruling:refund",
    "goods pay give_back:100 accepted released:44900 staff:frozen staff:unfrozen",
    "goods call_off",
];

#[test]
fn a_change_to_the_stored_deal_needs_a_new_format() {
    assert_eq!((Deal::FORMAT, STORED_DEALS.lines().count()), (2, STORIES.len()));
    for (story, stored) in STORIES.into_iter().zip(STORED_DEALS.lines()) {
        let Story { mut world, deal } = Story::tell(story);
        let mut expected: Value = serde_json::from_str(stored).unwrap();
        let actual = json!(*world.deal(deal));
        // The hash of the last entry is not part of the format.
        expected["head"]["hash"] = actual["head"]["hash"].clone();
        assert_eq!(actual, expected, "{story}");
        assert_eq!(Deal::parse_stored(2, stored).unwrap().state, world.deal(deal).state);
    }
}
