//! Runs the background tasks, and restarts any that panics or returns.

use std::{
    any::Any,
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{backoff::Backoff, telemetry::metrics::METRICS};

const RESTART_BACKOFF: Backoff =
    Backoff { initial: Duration::from_millis(100), max: Duration::from_secs(30) };
/// A restarted task counts as down until it has run this long, so that a crash loop stays unready.
const RECOVERY_PERIOD: Duration = Duration::from_secs(3);
/// A task that ran this long restarts with the initial delay.
const BACKOFF_RESET_PERIOD: Duration = Duration::from_secs(120);

/// Dropping it aborts its tasks.
#[derive(Default)]
pub(crate) struct Supervisor {
    tasks: Mutex<JoinSet<()>>,
    /// One entry for each task that is down. Tasks may share a name.
    down_tasks: Arc<Mutex<Vec<&'static str>>>,
}

impl Supervisor {
    /// Runs the future that `start` returns, and calls `start` again whenever that future ends.
    pub(crate) fn spawn_task<Task: Future<Output = ()> + Send>(
        &self,
        name: &'static str,
        start: impl Fn() -> Task + Send + Sync + 'static,
    ) {
        let down_tasks = self.down_tasks.clone();
        let restart_count = METRICS.task_restarts.get_or_create(&[("task", name)]).clone();
        lock_mutex(&self.tasks).spawn(async move {
            let mut failure_count = 0;
            let mut is_down = false;
            loop {
                let started_at = Instant::now();
                let mut task = pin!(AssertUnwindSafe(async { start().await }).catch_unwind());
                let result = match timeout(RECOVERY_PERIOD, &mut task).await {
                    Ok(result) => result,
                    Err(_) => {
                        if std::mem::take(&mut is_down) {
                            remove_first(&mut lock_mutex(&down_tasks), name);
                            tracing::warn!(task = name, "a background task has recovered");
                        }
                        task.await
                    }
                };
                if !std::mem::replace(&mut is_down, true) {
                    lock_mutex(&down_tasks).push(name);
                }
                failure_count =
                    if started_at.elapsed() < BACKOFF_RESET_PERIOD { failure_count + 1 } else { 1 };
                let delay = RESTART_BACKOFF.get_delay(failure_count);
                let cause = result.map_or_else(|panic| format_panic(&*panic), |()| "it returned".into());
                tracing::error!(task = name, cause, ?delay, "a background task ended, and will be restarted");
                restart_count.inc();
                sleep(delay).await;
            }
        });
    }

    /// Fails while any task is down.
    pub(crate) fn check_tasks(&self) -> Result<()> {
        let down_tasks = lock_mutex(&self.down_tasks);
        ensure!(down_tasks.is_empty(), "background tasks are restarting: {}", down_tasks.join(", "));
        Ok(())
    }

    pub(crate) async fn stop_tasks(&self) {
        let mut tasks = std::mem::take(&mut *lock_mutex(&self.tasks));
        tasks.shutdown().await;
    }
}

pub(crate) fn format_panic(payload: &(dyn Any + Send)) -> String {
    let message = payload.downcast_ref::<String>().map(String::as_str);
    format!("panic: {}", message.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message"))
}

fn remove_first(names: &mut Vec<&str>, name: &str) {
    if let Some(index) = names.iter().position(|other| *other == name) {
        names.remove(index);
    }
}

fn lock_mutex<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
