//! Shedding load. A call waits for its turn before its signature is checked, so what is refused has
//! cost almost nothing, and what is taken is served at full speed.

use std::{
    pin::pin,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures_util::FutureExt;
use rctp_wire::decision::{Reason, Refusal};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

/// Long enough to ride out a burst.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(1);
/// A caller that ignores `Retry-After` comes straight back, and refusing it often would take the
/// time that the others need. So a refusal is held this long.
const HOLD: Duration = Duration::from_secs(2);

/// Each kind has room of its own, so that a slow upstream stops no decision, and the reverse.
pub(crate) static DECISIONS: Room = Room::new(768);
pub(crate) static PROXIED: Room = Room::new(4096);
/// Anyone may ask for proofs and exports, so together they can take only half of the database's default pool.
pub(crate) static PROOFS: Room = Room::new(4);

pub(crate) type Turn = SemaphorePermit<'static>;

pub(crate) struct Room(Semaphore);

impl Room {
    const fn new(size: usize) -> Self {
        Self(Semaphore::const_new(size))
    }

    pub(crate) async fn enter(&'static self) -> Result<Turn, Refusal> {
        if let Ok(Ok(permit)) = timeout(MAX_WAIT, self.0.acquire()).await {
            return Ok(permit);
        }
        sleep(HOLD).await;
        Err(create_overload_error())
    }
}

pub(crate) fn create_overload_error() -> Refusal {
    Reason::Unavailable.because("The gateway is overloaded. Send the same call again.").retry_after(1)
}

/// A request's concurrency permit, if it holds one.
#[derive(Default)]
pub(crate) struct Admission(Mutex<Option<(&'static Room, Turn)>>);

impl Admission {
    /// Releases any permit that is held, and waits for one from `limit`.
    pub(crate) async fn acquire_permit(&self, limit: &'static Room) -> Result<(), Refusal> {
        self.release_permit();
        let permit = limit.enter().await?;
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((limit, permit));
        Ok(())
    }

    /// Returns the limit that the permit came from.
    pub(crate) fn release_permit(&self) -> Option<&'static Room> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take().map(|(limit, _)| limit)
    }

    /// If `work` has to wait, as for a fetch, other requests can use the permit until it is done.
    pub(crate) async fn release_while_waiting<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let mut work = pin!(work);
        if let Some(result) = work.as_mut().now_or_never() {
            return result;
        }
        let limit = self.release_permit();
        let value = work.await?;
        if let Some(limit) = limit {
            self.acquire_permit(limit).await?;
        }
        Ok(value)
    }
}
