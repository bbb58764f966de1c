//! Whether the latency of a guard ask, or of the next poll, reveals on which side of the floor its price is.

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{
    deal_steps::{build_offer, copy_listings},
    drive::{connect, drive, wire},
    fixture::{Fixture, scale_count},
    sign_test::{ALPHA, SignTest},
};

const PAIR_COUNT: usize = 3000;
/// Listings are copied this many at a time, so that no group has a region of the table to itself.
const CHUNK_SIZE: usize = 50;
/// Offers at these prices leave the bracket (39,000, 41,500] for any floor in it.
const BRACKET_PRICES: [u64; 2] = [39_000, 41_500];

/// One side of a comparison: an offer at `price` on a listing with `floor`.
#[derive(Clone, Copy)]
struct Case {
    floor: u64,
    price: u64,
    expected_decision: &'static str,
}

const ASK_OVER_FLOOR: Case = Case { floor: 39_500, price: 40_000, expected_decision: "ask;" };
const ASK_UNDER_FLOOR: Case = Case { floor: 41_000, ..ASK_OVER_FLOOR };
/// It writes no notification, so both of its latencies are known to differ from an ask's.
const REFUSAL: Case = Case {
    floor: 41_000,
    price: 38_000,
    expected_decision: r#"forbid;action="offer.create";reason=below_floor"#,
};

const COMPARISONS: [(&str, [Case; 2]); 3] = [
    ("over the floor - under it", [ASK_OVER_FLOOR, ASK_UNDER_FLOOR]),
    ("null control: over - over", [ASK_OVER_FLOOR, ASK_OVER_FLOOR]),
    ("positive control: ask - refusal", [ASK_OVER_FLOOR, REFUSAL]),
];

/// The samples of one side of one comparison. Each sample has a listing of its own.
struct Group {
    case: Case,
    original_listing: String,
    unused_listings: Vec<String>,
    /// The microseconds that each offer and its following poll took.
    latencies: Vec<[f64; 2]>,
}

pub(crate) async fn measure_guard() {
    let mut fixture = Fixture::start().await;
    let mut random = StdRng::seed_from_u64(1);
    let pair_count = scale_count(PAIR_COUNT);
    let mut groups = Vec::new();
    for case in COMPARISONS.iter().flat_map(|(_, cases)| *cases) {
        groups.push(create_group(&mut fixture, case).await);
    }
    let mut group_indexes = Vec::from_iter(0..groups.len());
    for _ in 0..pair_count.div_ceil(CHUNK_SIZE) {
        group_indexes.shuffle(&mut random);
        for index in &group_indexes {
            let group = &mut groups[*index];
            let copies = copy_listings(&fixture.market.info, &group.original_listing, CHUNK_SIZE).await;
            group.unused_listings.extend(copies);
        }
    }

    let mut socket = connect(fixture.address, 1).await;
    for pair_index in 0..pair_count * COMPARISONS.len() {
        let first_group = 2 * (pair_index % COMPARISONS.len());
        let mut pair = [first_group, first_group + 1];
        pair.shuffle(&mut random);
        for index in pair {
            let group = &mut groups[index];
            let offer = build_offer(&fixture.buyer, &group.unused_listings.pop().unwrap(), group.case.price);
            let requests = [wire(&offer), wire(&fixture.buyer.get("/rctp/v1/events?limit=1"))];
            let responses = drive(&mut socket, &requests, None).await;
            let decision = responses[0].header("rctp-decision").unwrap();
            let expected = group.case.expected_decision;
            assert!(decision.starts_with(expected), "the decision is `{decision}`, expected `{expected}`");
            assert_eq!(responses[1].status(), "200");
            group.latencies.push([0, 1].map(|request| responses[request].took.as_secs_f64() * 1e6));
        }
    }
    print_results(&groups);
}

async fn create_group(fixture: &mut Fixture, case: Case) -> Group {
    let original_listing = fixture.seller.list(case.floor).await;
    for price in BRACKET_PRICES {
        build_offer(&fixture.buyer, &original_listing, price).send().await.unwrap();
    }
    Group { case, original_listing, unused_listings: Vec::new(), latencies: Vec::new() }
}

fn print_results(groups: &[Group]) {
    println!(
        "\n{:<44}{:>7}{:>10}{:>10}{:>11}{:>22}   at p < {ALPHA}",
        "The floor guard, by a sign test", "pairs", "positive", "p", "median µs", "interval µs"
    );
    for (request, request_name) in ["Offer", "Next poll"].into_iter().enumerate() {
        for ((name, _), [first, second]) in COMPARISONS.iter().zip(groups.as_chunks().0) {
            let pairs = first.latencies.iter().zip(&second.latencies);
            let test = SignTest::from_differences(
                pairs.map(|(first, second)| first[request] - second[request]).collect(),
            );
            println!(
                "{:<44}{:>7}{:>10}{:>10.4}{:>11.1}{:>22}   {}",
                format!("{request_name}, {name}"),
                test.pair_count,
                test.positive_count,
                test.p_value,
                test.median,
                format!("{:.1} to {:.1}", test.interval.0, test.interval.1),
                if test.p_value < ALPHA { "differs" } else { "no difference found" },
            );
        }
    }
}
