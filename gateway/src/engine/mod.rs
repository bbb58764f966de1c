//! Runs calls through the rules, in batches, and answers only after the commit.
//!
//! A listing's calls all go to one lane, so lanes seldom wait for each other. Correctness does not
//! depend on that: the row locks give it, across replicas too.

mod guard_index;
mod lane;
mod lock_queue;
mod reader;
mod render;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use opentelemetry::trace::SpanKind;
use rctp_policy::{
    Call, Context, Missing, Reply, Ruled, Tx,
    call::Op,
    party::Registry,
    row::KeptAnswer,
    rules::Rules,
    state::{Key, Kind, State},
};
use rctp_wire::{
    decision::Refusal,
    id::{ListingId, Ulid},
};
use tokio::{
    sync::{Mutex, Notify, mpsc, oneshot},
    time::timeout,
};

pub(crate) use self::render::envelope;
use self::{guard_index::GuardIndex, lock_queue::LockQueues};
use crate::{
    clock::Clock,
    config::Config,
    keys::Keys,
    store::{self, Assertion, Attachment, Store, unavailable},
    supervisor::Supervisor,
    telemetry::trace,
};

/// Calls that may wait in one lane. More are shed with 503.
const QUEUE: usize = 4096;
/// How long a caller waits for a decision or a read, including its time in queues.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(crate) struct Decided {
    pub(crate) reply: Reply,
    /// For an agent's call, the answer as it goes on the wire.
    pub(crate) answer: Option<KeptAnswer>,
}

pub(crate) enum CallError {
    /// A lock is contended, and the call has [`LockPolicy::Skip`]. Nothing was committed.
    Locked,
    /// This call alone failed. Nothing was committed.
    Store(store::Error),
    /// The call was shed or timed out, or its whole batch failed. It may have been committed.
    Unavailable,
}

impl From<CallError> for Refusal {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Store(error) => error.into(),
            CallError::Locked | CallError::Unavailable => unavailable(),
        }
    }
}

/// What a call does about a lock that is still held after one retry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LockPolicy {
    Wait,
    Skip,
}

struct Waiting {
    call: Call,
    attachment: Option<Box<Attachment>>,
    lock_policy: LockPolicy,
    tell: oneshot::Sender<Result<Decided, CallError>>,
}

/// A queue's receiver, which outlives a restart of the task that reads it.
type SharedReceiver<T> = Arc<Mutex<mpsc::Receiver<T>>>;

fn create_queue<T>() -> (mpsc::Sender<T>, SharedReceiver<T>) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (sender, Arc::new(Mutex::new(receiver)))
}

pub(crate) struct Engine {
    core: Arc<Core>,
    lanes: Vec<mpsc::Sender<Waiting>>,
    lock_queues: Vec<Arc<LockQueues>>,
    readers: Vec<mpsc::Sender<reader::Wanted>>,
}

/// What every lane shares.
pub(crate) struct Core {
    store: Store,
    keys: Arc<Keys>,
    clock: Clock,
    origin: String,
    pub(crate) rules: Rules,
    registry: ArcSwap<Registry>,
    registered_only: bool,
    /// The version that is loaded. Its lock keeps a slow reload from replacing a newer one.
    registry_version: Mutex<Option<i64>>,
    /// Rung when a batch leaves something in the outbox.
    pub(crate) has_effects: Notify,
    pub(crate) guard_index: GuardIndex,
}

impl std::ops::Deref for Engine {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

impl Engine {
    pub(crate) fn start(
        config: &Config,
        rules: Rules,
        store: Store,
        keys: Arc<Keys>,
        clock: Clock,
        supervisor: &Supervisor,
    ) -> Self {
        let core = Arc::new(Core {
            store,
            keys,
            clock,
            origin: config.origin(),
            rules,
            registry: ArcSwap::default(),
            registered_only: config.operators.registered_only,
            registry_version: Mutex::default(),
            has_effects: Notify::new(),
            guard_index: GuardIndex::new(config.proxy.guard_index_capacity as usize),
        });
        let mut engine = Self { core, lanes: Vec::new(), lock_queues: Vec::new(), readers: Vec::new() };
        for _ in 0..config.database.lanes {
            engine.start_lane(config.database.lanes as usize, supervisor);
        }
        engine
    }

    fn start_lane(&mut self, lane_count: usize, supervisor: &Supervisor) {
        let lock_queues = Arc::new(LockQueues::new(lane_count));
        let (sender, receiver) = create_queue();
        supervisor.spawn_task("lane", {
            let core = self.core.clone();
            let lock_queues = lock_queues.clone();
            move || lane::run(core.clone(), receiver.clone(), lock_queues.clone())
        });
        self.lanes.push(sender);
        self.lock_queues.push(lock_queues.clone());

        let core = self.core.clone();
        supervisor.spawn_task("lock_retry", move || {
            lock_queue::retry_blocked_calls(core.clone(), lock_queues.clone())
        });

        let (sender, receiver) = create_queue();
        let store = self.store.clone();
        supervisor.spawn_task("reader", move || reader::run(store.clone(), receiver.clone()));
        self.readers.push(sender);
    }

    async fn submit_call(
        &self,
        op: Op,
        attachment: Option<Attachment>,
        lock_policy: LockPolicy,
    ) -> Result<Decided, CallError> {
        let (call, attachment) = (Call { fresh: Ulid::generate(), op }, attachment.map(Box::new));
        let listing = call.subject().listing;
        let result = hand_to(&self.lanes, listing, |tell| Waiting { call, attachment, lock_policy, tell });
        result.map_err(|_| CallError::Unavailable)?.await.unwrap_or(Err(CallError::Unavailable))
    }

    /// Applies the row's deadlines that have passed.
    pub(crate) async fn tick_row(&self, key: Key, lock_policy: LockPolicy) -> Result<Reply, CallError> {
        Ok(self.submit_call(Op::Tick(key), None, lock_policy).await?.reply)
    }

    /// `Err` means that the call may or may not have been committed.
    pub(crate) async fn decide(&self, op: Op, attachment: Option<Attachment>) -> Result<Decided, Refusal> {
        let _span = trace::step("decide", SpanKind::Internal);
        let mut decided = self.submit_call(op, attachment, LockPolicy::Wait).await?;
        // A kept answer only names its receipt, which the record has.
        if let (Reply::Replay(memo), Some(answer @ KeptAnswer { receipt: None, .. })) =
            (&decided.reply, &mut decided.answer)
            && let Some((record, seq)) = memo.entry
        {
            answer.receipt = self.store.entries(record, seq.cast_signed(), 1).await?.pop();
        }
        Ok(decided)
    }

    pub(crate) fn queued_calls(&self) -> usize {
        self.lanes.iter().map(|lane| QUEUE - lane.capacity()).sum()
    }

    pub(crate) fn count_blocked_calls(&self) -> usize {
        self.lock_queues.iter().map(|queues| queues.count_calls()).sum()
    }

    /// For a call whose caller is not an agent: the reply, with a refusal as an error.
    pub(crate) async fn apply(&self, op: Op, assertion: Option<Assertion>) -> Result<Reply, Refusal> {
        match self.decide(op, assertion.map(Attachment::Assertion)).await?.reply {
            Reply::Refused(refusal) => Err(refusal),
            reply => Ok(reply),
        }
    }

    /// Runs `look` against one moment of the database, loading rows until it has all that it needs.
    pub(crate) async fn read<T>(
        &self,
        likely: impl IntoIterator<Item = Key>,
        look: impl Fn(&mut Tx<'_>) -> Ruled<T>,
    ) -> Result<T, Refusal> {
        let _span = trace::step("read", SpanKind::Internal);
        let (mut keys, registry) = (BTreeSet::from_iter(likely), self.registry());
        let mut state = self.load(keys.clone()).await?;
        loop {
            match Tx::read(&state, self.context(&registry), &look) {
                Ok(seen) => return seen,
                // Counts follow their deals by a moment anyway.
                Err(Missing(more)) if more.iter().all(|key| key.kind == Kind::Reputation) => {
                    let counts = self.load(more.into_iter().collect()).await?;
                    Arc::make_mut(&mut state).extend(&counts, Kind::Reputation);
                }
                // All of them again, so that they are of one moment.
                Err(Missing(more)) => {
                    keys.extend(more);
                    state = self.load(keys.clone()).await?;
                }
            }
        }
    }

    async fn load(&self, keys: BTreeSet<Key>) -> Result<Arc<State>, Refusal> {
        let Some(first) = keys.first() else { return Ok(Arc::default()) };
        hand_to(&self.readers, first.listing, |tell| reader::Wanted { keys, tell })?.await
    }
}

/// Puts work in the listing's queue at once, and gives the wait for its result.
fn hand_to<Work, T, Make: FnOnce(oneshot::Sender<T>) -> Work>(
    queues: &[mpsc::Sender<Work>],
    listing: ListingId,
    work: Make,
) -> Result<impl Future<Output = Result<T, Refusal>> + use<Work, T, Make>, Refusal> {
    let (queue, (tell, told)) = (queues.get(listing.0.random() as usize % queues.len()), oneshot::channel());
    // This runs in the request's span, so the line has its id.
    let report_failure = move |cause: &str| {
        tracing::warn!(%listing, cause, "the database did not serve a request");
        unavailable()
    };
    queue
        .and_then(|queue| queue.try_send(work(tell)).ok())
        .ok_or_else(|| report_failure("the queue is full"))?;
    Ok(async move {
        match timeout(CALL_TIMEOUT, told).await {
            Ok(result) => result.map_err(|_| {
                report_failure(
                    "its batch failed, as an earlier line says, or too many requests wait for its lock",
                )
            }),
            Err(_) => Err(report_failure("it timed out, waiting for a lock or for Postgres")),
        }
    })
}

impl Core {
    pub(crate) fn registry(&self) -> Arc<Registry> {
        self.registry.load_full()
    }

    pub(crate) async fn reload_registry(&self) -> store::Result<()> {
        let mut loaded = self.registry_version.lock().await;
        let (version, rollout) = self.store.registry().await?;
        if *loaded != Some(version) {
            let mut registry = Registry::new(self.store.parties().await?, self.registered_only)
                .with_marketplace_profiles(self.store.list_marketplace_profiles().await?);
            registry.rollout = rollout;
            self.registry.store(Arc::new(registry));
            *loaded = Some(version);
        }
        Ok(())
    }

    fn context<'a>(&'a self, registry: &'a Registry) -> Context<'a> {
        Context { rules: &self.rules, registry, now: self.clock.now() }
    }
}
