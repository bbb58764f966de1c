//! Calls that need a lock which another transaction holds. A lane never waits for a lock: it puts
//! such calls here, in one FIFO queue for each lock, and a task with its own connection retries them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use rctp_policy::state::Key;
use tokio::{sync::Notify, time::timeout};

use super::{
    CallError, Core, LockPolicy, QUEUE, Waiting,
    lane::{self, MAX_BATCH},
};
use crate::store::Line;

/// A lock that has admitted no call for this long is stalled. It is then only polled, and its queue is cut.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_CALLS_PER_STALLED_LOCK: usize = 64;
/// Each waiting call holds one of the replica's concurrency permits, so these limits leave some for other
/// calls. Each is a minimum time since a lock admitted a call, and the most calls behind such locks in all lanes.
const SLOW_LOCK_LIMITS: [(Duration, usize); 2] = [(Duration::from_millis(200), 512), (STALL_THRESHOLD, 256)];

pub(super) struct BlockedCall {
    /// `None` if a statement exceeded `lock_timeout`, as on a unique key or a table lock.
    pub(super) lock: Option<Key>,
    pub(super) call: Waiting,
}

struct LockQueue {
    calls: VecDeque<Waiting>,
    /// Calls of this queue that are in the running transaction.
    in_flight_count: usize,
    blocked_since: Instant,
    retry_at: Instant,
    /// Retries that were blocked again.
    failure_count: u32,
    /// Retries that waited for this lock in Postgres.
    wait_count: u32,
}

impl LockQueue {
    fn new(calls: VecDeque<Waiting>) -> Self {
        let now = Instant::now();
        Self { calls, in_flight_count: 0, blocked_since: now, retry_at: now, failure_count: 0, wait_count: 0 }
    }

    fn is_stalled(&self) -> bool {
        self.blocked_since.elapsed() >= STALL_THRESHOLD
    }

    fn is_due(&self) -> bool {
        self.retry_at <= Instant::now()
    }

    fn record_result(&mut self, is_blocked: bool) {
        self.in_flight_count = 0;
        self.retry_at = Instant::now();
        if is_blocked {
            self.failure_count += 1;
            if self.is_stalled() {
                self.retry_at += POLL_INTERVAL;
            }
        } else {
            *self = Self::new(std::mem::take(&mut self.calls));
        }
    }
}

/// The calls of one transaction, and the locks whose queues they came from.
#[derive(Default)]
struct Retry {
    calls: Vec<Waiting>,
    locks: Vec<Option<Key>>,
    awaited_lock: Option<Key>,
}

impl Retry {
    fn take_calls(&mut self, lock: Option<Key>, queue: &mut LockQueue, max_count: usize) {
        queue.in_flight_count = max_count.min(queue.calls.len());
        self.calls.extend(queue.calls.drain(..queue.in_flight_count));
        self.locks.push(lock);
    }
}

type QueuesByLock = BTreeMap<Option<Key>, LockQueue>;

/// One lane's blocked calls.
pub(super) struct LockQueues {
    queues: Mutex<QueuesByLock>,
    has_calls: Notify,
    lane_count: usize,
}

impl LockQueues {
    pub(super) fn new(lane_count: usize) -> Self {
        Self { queues: Mutex::default(), has_calls: Notify::new(), lane_count }
    }

    pub(super) fn count_calls(&self) -> usize {
        self.lock_queues().values().map(|queue| queue.calls.len() + queue.in_flight_count).sum()
    }

    /// Moves each of `calls` whose listing has a queue to the end of that queue, so that it overtakes no earlier call.
    pub(super) fn divert_calls(&self, calls: &mut Vec<Waiting>) {
        let get_lock = |waiting: &Waiting| Some(waiting.call.subject().root());
        let diverted = match self.lock_queues() {
            queues if queues.is_empty() => return,
            queues => calls
                .extract_if(.., |call| queues.contains_key(&get_lock(call)))
                .map(|call| BlockedCall { lock: get_lock(&call), call })
                .collect(),
        };
        self.add_calls(diverted);
    }

    pub(super) fn add_calls(&self, blocked_calls: Vec<BlockedCall>) {
        if blocked_calls.is_empty() {
            return;
        }
        let mut queues = self.lock_queues();
        for BlockedCall { lock, call } in blocked_calls {
            get_or_create_queue(&mut queues, lock).calls.push_back(call);
        }
        self.enforce_limits(&mut queues);
        self.has_calls.notify_one();
    }

    /// One transaction waits in Postgres for one lock, which makes it next in line for a listing that
    /// replicas share, and tries the other locks without waiting.
    fn take_calls_with_known_locks(&self) -> Retry {
        let mut queues = self.lock_queues();
        let mut due_queues: Vec<_> =
            queues.iter_mut().filter(|(lock, queue)| lock.is_some() && queue.is_due()).collect();
        due_queues.sort_by_cached_key(|(_, queue)| (queue.is_stalled(), queue.wait_count, queue.retry_at));
        let mut retry = Retry::default();
        for (lock, queue) in due_queues {
            let free_count = MAX_BATCH - retry.calls.len();
            if free_count == 0 {
                break;
            }
            let is_awaited = retry.locks.is_empty() && !queue.is_stalled();
            if is_awaited {
                retry.awaited_lock = *lock;
                queue.wait_count += 1;
            }
            // One call is enough to find out whether a lock is still held.
            retry.take_calls(
                *lock,
                queue,
                if is_awaited || queue.failure_count == 0 { free_count } else { 1 },
            );
        }
        retry
    }

    /// Any one of these calls may have caused its batch's lock timeout, so each failure halves the batch.
    fn take_calls_with_unknown_locks(&self) -> Retry {
        let mut retry = Retry::default();
        if let Some(queue) = self.lock_queues().get_mut(&None).filter(|queue| queue.is_due()) {
            let max_count = queue.calls.len().min(MAX_BATCH).unbounded_shr(queue.failure_count + 1).max(1);
            retry.take_calls(None, queue, max_count);
        }
        retry
    }

    fn finish_retry(&self, locks: &[Option<Key>], blocked_calls: Vec<BlockedCall>) {
        let mut queues = self.lock_queues();
        for lock in locks {
            let is_blocked = blocked_calls.iter().any(|blocked| blocked.lock == *lock);
            get_or_create_queue(&mut queues, *lock).record_result(is_blocked);
        }
        for BlockedCall { lock, call } in blocked_calls.into_iter().rev() {
            let calls = &mut get_or_create_queue(&mut queues, lock).calls;
            // Calls with an unknown lock rotate, so that the blocked one does not hold up the rest.
            if lock.is_some() { calls.push_front(call) } else { calls.push_back(call) }
        }
        self.enforce_limits(&mut queues);
    }

    /// Drops the newest calls over a limit, whose callers get 503, and removes idle queues.
    fn enforce_limits(&self, queues: &mut QueuesByLock) {
        let [slow, stalled] =
            SLOW_LOCK_LIMITS.map(|(min_age, max_count)| (min_age, max_count / self.lane_count));
        let mut free_counts = [(Duration::ZERO, QUEUE), slow, stalled];
        queues.retain(|_, queue| {
            for waiting in std::mem::take(&mut queue.calls) {
                if waiting.lock_policy == LockPolicy::Skip && queue.failure_count > 0 {
                    let _ = waiting.tell.send(Err(CallError::Locked));
                } else if !waiting.tell.is_closed() {
                    queue.calls.push_back(waiting);
                }
            }
            let age = queue.blocked_since.elapsed();
            let own_limit = if queue.is_stalled() { MAX_CALLS_PER_STALLED_LOCK } else { QUEUE };
            let shared_limits = free_counts.iter().filter(|(min_age, _)| age >= *min_age);
            let limit = shared_limits.fold(own_limit, |limit, (_, free_count)| limit.min(*free_count));
            queue.calls.truncate(limit.saturating_sub(queue.in_flight_count));
            let call_count = queue.calls.len() + queue.in_flight_count;
            for (_, free_count) in free_counts.iter_mut().filter(|(min_age, _)| age >= *min_age) {
                *free_count = free_count.saturating_sub(call_count);
            }
            call_count > 0
        });
    }

    fn lock_queues(&self) -> MutexGuard<'_, QueuesByLock> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn get_or_create_queue(queues: &mut QueuesByLock, lock: Option<Key>) -> &mut LockQueue {
    queues.entry(lock).or_insert_with(|| LockQueue::new(VecDeque::new()))
}

pub(super) async fn retry_blocked_calls(core: Arc<Core>, queues: Arc<LockQueues>) {
    let mut line = Line::default();
    loop {
        let mut is_idle = true;
        for take_calls in [LockQueues::take_calls_with_known_locks, LockQueues::take_calls_with_unknown_locks]
        {
            let Retry { calls, locks, awaited_lock } = take_calls(&queues);
            if !locks.is_empty() {
                is_idle = false;
                queues.finish_retry(&locks, lane::serve(&core, &mut line, calls, awaited_lock).await);
            }
        }
        if is_idle && queues.count_calls() == 0 {
            queues.has_calls.notified().await;
        } else if is_idle {
            let _ = timeout(POLL_INTERVAL, queues.has_calls.notified()).await;
        }
    }
}
