//! The only place that reads the time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::SystemTime,
};

use rctp_wire::time::Timestamp;

/// The real time, for the lifetimes of signatures, tokens and sessions.
#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub fn real_time() -> Timestamp {
    SystemTime::now().into()
}

/// The same, to the microsecond, for the log.
#[expect(clippy::disallowed_methods, reason = "this is the clock")]
pub(crate) fn exact_time() -> jiff::Timestamp {
    let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    jiff::Timestamp::from_microsecond(since.as_micros() as i64).unwrap_or_default()
}

/// The time for deadlines, budgets and grants. Only the sandbox moves it.
#[derive(Clone, Default)]
pub struct Clock {
    ahead: Arc<AtomicI64>,
}

impl Clock {
    pub fn now(&self) -> Timestamp {
        real_time() + self.ahead.load(Ordering::Relaxed)
    }

    /// The time against which access tokens and retention periods expire. It is the real time,
    /// unless a sandbox's `clock.json` has a negative offset, as when it runs on an old database.
    pub(crate) fn get_expiry_time(&self) -> Timestamp {
        real_time() + self.ahead.load(Ordering::Relaxed).min(0)
    }

    /// Moves it forward, and says how far ahead it now is.
    pub(crate) fn advance(&self, seconds: i64) -> i64 {
        self.ahead.fetch_add(seconds, Ordering::Relaxed) + seconds
    }
}
