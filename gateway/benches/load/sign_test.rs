//! The exact two-sided sign test, on the differences within pairs.

/// The significance level, and one minus the confidence of [`SignTest::interval`].
pub(crate) const ALPHA: f64 = 0.01;

pub(crate) struct SignTest {
    /// The number of pairs that are not tied.
    pub(crate) pair_count: usize,
    pub(crate) positive_count: usize,
    pub(crate) p_value: f64,
    pub(crate) median: f64,
    /// The confidence interval of the median difference.
    pub(crate) interval: (f64, f64),
}

impl SignTest {
    pub(crate) fn from_differences(mut differences: Vec<f64>) -> Self {
        differences.retain(|difference| *difference != 0.0);
        differences.sort_by(f64::total_cmp);
        let pair_count = differences.len();
        let positive_count = differences.iter().filter(|difference| **difference > 0.0).count();
        let distribution = compute_binomial_cdf(pair_count);
        let p_value = (2.0 * distribution[positive_count.min(pair_count - positive_count)]).min(1.0);
        // With too few pairs for this confidence, the interval is unbounded.
        let interval = match distribution.iter().rposition(|probability| *probability <= ALPHA / 2.0) {
            Some(index) => (differences[index], differences[pair_count - 1 - index]),
            None => (f64::NEG_INFINITY, f64::INFINITY),
        };
        Self { pair_count, positive_count, p_value, median: differences[pair_count / 2], interval }
    }
}

/// Element `k` is the probability of at most `k` successes in `trial_count` trials of probability 1/2.
fn compute_binomial_cdf(trial_count: usize) -> Vec<f64> {
    // In logarithms, since 2^-3000 underflows.
    let mut log_probability = -(trial_count as f64) * std::f64::consts::LN_2;
    let mut total = 0.0;
    (0..=trial_count)
        .map(|success_count| {
            total += log_probability.exp();
            log_probability += ((trial_count - success_count) as f64 / (success_count + 1) as f64).ln();
            total
        })
        .collect()
}
