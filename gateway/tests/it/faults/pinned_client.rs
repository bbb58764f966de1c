//! Sends requests to one gateway only, so that the other cannot hide its failures.

use std::time::Duration;

use rctp_client::{Answer, Call};
use serde_json::Value;

use super::{
    deal_steps::Sender,
    load::{Load, is_transient_error},
};
use crate::harness::said;

const MAX_ATTEMPTS: usize = 120;
/// The gateway's `Retry-After` for a 503.
pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct PinnedClient<'a> {
    pub(super) load: &'a Load,
    pub(super) gateway: usize,
}

impl PinnedClient<'_> {
    pub(super) async fn send_once(&self, call: Call<'_>) -> Answer {
        self.load.send_attempt(self.load.allocate_call_number(), self.gateway, &call).await.unwrap()
    }

    /// Retries after transient errors. `rate_limited` is a result.
    pub(super) async fn send_with_retries(&self, call: Call<'_>) -> Answer {
        let number = self.load.allocate_call_number();
        let mut last_error = String::new();
        for _ in 0..MAX_ATTEMPTS {
            last_error = match self.load.send_attempt(number, self.gateway, &call).await {
                Ok(answer) if !is_transient_error(&answer) => return answer,
                Ok(answer) => said(&answer),
                Err(error) => error,
            };
            tokio::time::sleep(RETRY_DELAY).await;
        }
        panic!("gateway {} failed {MAX_ATTEMPTS} attempts, the last with: {last_error}", self.gateway);
    }
}

/// Each request must succeed at its first attempt.
impl Sender for PinnedClient<'_> {
    async fn send_ok(&self, call: Call<'_>) -> Value {
        self.send_once(call).await.ok().unwrap().json().unwrap()
    }
}
