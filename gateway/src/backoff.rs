//! Exponential backoff with jitter.

use std::time::Duration;

/// The delay doubles from `initial` to `max`.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) initial: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// The delay after `failure_count` consecutive failures, from 1. Jitter shortens it by up to half.
    pub(crate) fn get_delay(self, failure_count: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failure_count.saturating_sub(1));
        self.initial.saturating_mul(factor).min(self.max).mul_f64(rand::random_range(0.5..=1.0))
    }
}
