//! Running the jobs that follow a commit. Jobs run concurrently, except that those of one deal run in order.

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use rctp_policy::Job;
use rctp_wire::decision::Refusal;
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Gateway,
    backoff::Backoff,
    store::{self, ClaimedJob},
    telemetry::metrics::METRICS,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Each holds a pooled database connection. They have their own limit, so that a hung upstream delays none.
const MAX_WAKE_JOBS: usize = 4;
const MAX_UPSTREAM_JOBS: usize = 256;
/// A running job renews its lease, so this only bounds the delay after a crash.
const LEASE_DURATION: Duration = Duration::from_secs(10);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RETRY_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(2), max: Duration::from_mins(10) };
const DEAD_LETTER_FAILURE_COUNT: u32 = 10;

#[derive(Default)]
pub(crate) struct JobState {
    /// Held from a claim until its jobs are counted in `running`.
    claim_lock: Mutex<()>,
    /// Each running job holds one receiver.
    running: watch::Sender<()>,
}

#[derive(Debug, thiserror::Error)]
enum JobError {
    #[error("the job is unreadable: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the job panicked")]
    Panicked,
}

pub(super) async fn run_worker(gateway: Arc<Gateway>) {
    let mut wake_tasks = JoinSet::new();
    let mut upstream_tasks = JoinSet::new();
    loop {
        while wake_tasks.try_join_next().or_else(|| upstream_tasks.try_join_next()).is_some() {}
        let claim_guard = gateway.jobs.claim_lock.lock().await;
        let claim = gateway.store.claim_jobs(
            MAX_WAKE_JOBS - wake_tasks.len(),
            MAX_UPSTREAM_JOBS - upstream_tasks.len(),
            LEASE_DURATION,
        );
        for job in
            claim.await.inspect_err(|error| tracing::error!(%error, "cannot claim jobs")).unwrap_or_default()
        {
            let tasks = if job.is_wake { &mut wake_tasks } else { &mut upstream_tasks };
            let gateway = gateway.clone();
            let running = gateway.jobs.running.subscribe();
            tasks.spawn(async move { gateway.run_job(job, running).await });
        }
        drop(claim_guard);
        let next_completion = async {
            tokio::select! {
                Some(_) = wake_tasks.join_next() => {}
                Some(_) = upstream_tasks.join_next() => {}
                else => std::future::pending().await,
            }
        };
        let _ = timeout(POLL_INTERVAL, next_completion).await;
    }
}

impl Gateway {
    /// Runs the jobs that are due, and waits for this replica's running jobs. Returns whether there were any.
    pub(super) async fn drain_jobs(&self) -> Result<bool, Refusal> {
        let claim_guard = self.jobs.claim_lock.lock().await;
        let had_running_jobs = !self.jobs.running.is_closed();
        let jobs = self.store.claim_jobs(MAX_WAKE_JOBS, MAX_UPSTREAM_JOBS, LEASE_DURATION).await?;
        let runs: Vec<_> =
            jobs.into_iter().map(|job| self.run_job(job, self.jobs.running.subscribe())).collect();
        drop(claim_guard);
        let run_count = join_all(runs).await.len();
        self.jobs.running.closed().await;
        Ok(had_running_jobs || run_count > 0)
    }

    async fn run_job(&self, job: ClaimedJob, _running: watch::Receiver<()>) {
        let result = tokio::select! {
            result = AssertUnwindSafe(self.execute_job(&job.job)).catch_unwind() => {
                result.unwrap_or(Err(JobError::Panicked))
            }
            never = self.renew_job_lease(job.id) => match never {},
        };
        let saved = match result {
            Ok(()) => {
                count_attempt("succeeded");
                self.store.finish_job(job.id).await
            }
            Err(JobError::Store(error)) if error.is_lock_timeout() => {
                self.store.postpone_job(job.id, POLL_INTERVAL).await
            }
            Err(error) => self.handle_job_failure(&job, &error).await,
        };
        if let Err(error) = saved {
            tracing::error!(job_id = job.id, %error, "cannot save a job's result, so it runs again when its lease expires");
        }
    }

    async fn execute_job(&self, json: &str) -> Result<(), JobError> {
        match serde_json::from_str(json)? {
            Job::Wake(listing) => self.store.wake(listing).await?,
            Job::CancelSession { deal, session } => self.cancel_session(deal, &session).await?,
            Job::ConfirmTotals(deal) => self.confirm_totals(deal).await?,
        }
        Ok(())
    }

    async fn renew_job_lease(&self, job_id: i64) -> Infallible {
        loop {
            sleep(LEASE_RENEWAL_INTERVAL).await;
            if let Err(error) = self.store.postpone_job(job_id, LEASE_DURATION).await {
                tracing::warn!(job_id, %error, "cannot renew a job's lease");
            }
        }
    }

    /// A dead-letter job is still retried, so that it completes after a long outage without an operator.
    async fn handle_job_failure(&self, job: &ClaimedJob, error: &JobError) -> store::Result<()> {
        let failure_count = job.failure_count.cast_unsigned() + 1;
        let is_dead = job.is_dead
            || failure_count >= DEAD_LETTER_FAILURE_COUNT
            || matches!(error, JobError::Unreadable(_));
        let delay = RETRY_BACKOFF.get_delay(failure_count);
        self.store.record_job_failure(job.id, &error.to_string(), is_dead, delay).await?;
        let subject = job.subject.as_deref();
        if is_dead && !job.is_dead {
            count_attempt("dead_lettered");
            tracing::error!(job_id = job.id, subject, failure_count, %error, "a job was dead-lettered");
        } else {
            count_attempt("failed");
            tracing::warn!(job_id = job.id, subject, failure_count, %error, "a job failed, and will be retried");
        }
        Ok(())
    }
}

fn count_attempt(result: &'static str) {
    METRICS.jobs.get_or_create(&[("result", result)]).inc();
}
