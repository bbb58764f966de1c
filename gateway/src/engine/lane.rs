//! One lane: take the calls that are waiting, lock and load, decide each in turn, commit once.
//! A call that needs a contended lock leaves the batch for the lane's lock queues.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use rctp_policy::{
    Missing, Outcome, Reply, decide,
    row::Memo,
    state::{Key, State},
};
use rctp_wire::{
    jws::{self, Claims},
    record::Entry,
};

use super::{
    CallError, Core, Decided, SharedReceiver, Waiting,
    lock_queue::{BlockedCall, LockQueues},
};
use crate::{
    clock::real_time,
    store::{Attachment, Batch, Error, Line, Result, RowError, SignedEntry, Writes},
    supervisor::format_panic,
    telemetry::metrics::METRICS,
};

pub(super) const MAX_BATCH: usize = 256;

enum Failure {
    /// Nothing was committed, so the calls can be decided again.
    Undone(Error),
    /// The commit may have happened. The callers hear 503, and their idempotency keys settle it.
    InDoubt(Error),
}

type CallResult = std::result::Result<Decided, RowError>;

pub(super) async fn run(core: Arc<Core>, queue: SharedReceiver<Waiting>, lock_queues: Arc<LockQueues>) {
    let mut queue = queue.lock().await;
    let (mut line, mut calls) = (Line::default(), Vec::new());
    while queue.recv_many(&mut calls, MAX_BATCH).await > 0 {
        // Nothing is done for a caller who has been told 503.
        calls.retain(|waiting| !waiting.tell.is_closed());
        lock_queues.divert_calls(&mut calls);
        lock_queues.add_calls(serve(&core, &mut line, std::mem::take(&mut calls), None).await);
    }
}

/// Decides `calls`, after a short wait for `awaited_lock`, and returns those that are blocked by a lock.
/// A call that is dropped here is answered 503.
pub(super) async fn serve(
    core: &Core,
    line: &mut Line,
    calls: Vec<Waiting>,
    mut awaited_lock: Option<Key>,
) -> Vec<BlockedCall> {
    let mut blocked_calls = Vec::new();
    // One bad call must not fail its neighbours, so a batch that fails is split until it is alone.
    // Alone it is tried again, since a lost race for a key ends the same way.
    let mut work = vec![(calls, 2)];
    while let Some((mut calls, retries)) = work.pop().filter(|(calls, _)| !calls.is_empty()) {
        let result = AssertUnwindSafe(attempt(core, line, &calls, awaited_lock.take())).catch_unwind().await;
        // A panic fails the call that causes it, and not the lane.
        match result.unwrap_or_else(|panic| Err(Failure::Undone(Error::Row(format_panic(&*panic))))) {
            Ok(results) => {
                for (call, result) in calls.into_iter().zip(results) {
                    match result {
                        Ok(decided) => _ = call.tell.send(Ok(decided)),
                        Err(RowError::Unreadable(error)) => _ = call.tell.send(Err(CallError::Store(error))),
                        Err(RowError::Locked(lock)) => {
                            blocked_calls.push(BlockedCall { lock: Some(lock), call })
                        }
                    }
                }
            }
            Err(Failure::Undone(error)) if error.is_lock_timeout() => {
                blocked_calls.extend(calls.into_iter().map(|call| BlockedCall { lock: None, call }))
            }
            Err(Failure::Undone(error)) if !error.is_outage() => {
                if calls.len() > 1 {
                    work.push((calls.split_off(calls.len() / 2), retries));
                    work.push((calls, retries));
                } else if retries > 0 {
                    work.push((calls, retries - 1));
                } else if let Some(call) = calls.pop() {
                    let _ = call.tell.send(Err(CallError::Store(error)));
                }
            }
            Err(Failure::Undone(error) | Failure::InDoubt(error)) => {
                tracing::error!(%error, calls = calls.len(), "a batch failed");
            }
        }
    }
    blocked_calls
}

async fn attempt(
    core: &Core,
    line: &mut Line,
    calls: &[Waiting],
    awaited_lock: Option<Key>,
) -> std::result::Result<Vec<CallResult>, Failure> {
    let started = Instant::now();
    let mut batch = core.store.begin_nonblocking(line).await.map_err(Failure::Undone)?;
    if let Some(lock) = awaited_lock
        && let Err(error) = batch.wait_for_lock(lock).await
    {
        batch.roll_back().await;
        if !error.is_lock_timeout() {
            return Err(Failure::Undone(error));
        }
        batch = core.store.begin_nonblocking(line).await.map_err(Failure::Undone)?;
    }
    let mut writes = Writes::default();
    let decisions = match decide_all(core, &mut batch, calls, &mut writes).await {
        Ok(decisions) => decisions,
        Err(error) => {
            batch.roll_back().await;
            return Err(Failure::Undone(error));
        }
    };
    // Before the commit, whose result can be lost.
    core.guard_index.insert_written(&writes.rows, &batch.state);
    batch.commit().await.map_err(Failure::InDoubt)?;
    let decided_count = decisions.iter().flatten().count();
    if decided_count > 0 {
        METRICS.batch_calls.observe(decided_count as f64);
        METRICS.batch_duration.observe(started.elapsed().as_secs_f64());
    }
    if !writes.jobs.is_empty() || !writes.notices.is_empty() {
        core.has_effects.notify_one();
    }
    Ok(decisions)
}

/// A call that needs a row which is not loaded waits for the next round, with the others that do.
async fn decide_all<'a>(
    core: &Core,
    batch: &mut Batch<'_>,
    calls: &'a [Waiting],
    writes: &mut Writes<'a>,
) -> Result<Vec<CallResult>> {
    let registry = core.registry();
    let mut decisions: Vec<Option<CallResult>> = calls.iter().map(|_| None).collect();
    let likely = calls.iter().flat_map(|waiting| waiting.call.likely_keys(core.context(&registry)));
    let (mut wanted, mut to_lock): (BTreeSet<_>, _) = (likely.collect(), BTreeSet::new());
    while !(wanted.is_empty() && to_lock.is_empty()) {
        batch.load(std::mem::take(&mut wanted)).await?;
        batch.lock(std::mem::take(&mut to_lock)).await?;
        // The clock is read under the locks, so that time never runs backwards in a record.
        let context = core.context(&registry);
        for (waiting, slot) in calls.iter().zip(&mut decisions).filter(|(_, slot)| slot.is_none()) {
            if let Some(error) = batch.find_row_error(&waiting.call.subject().root()) {
                *slot = Some(Err(error));
                continue;
            }
            let result = decide(&batch.state, &waiting.call, context);
            let row_error = match &result {
                Ok(outcome) => outcome.rows.keys().find_map(|key| batch.find_row_error(key)),
                Err(Missing(keys)) => keys.iter().find_map(|key| batch.find_row_error(key)),
            };
            match result {
                _ if row_error.is_some() => *slot = row_error.map(Err),
                Ok(outcome) if outcome.rows.keys().any(|key| batch.needs_lock(key)) => {
                    to_lock.extend(outcome.rows.keys().filter(|key| batch.needs_lock(key)));
                }
                Ok(outcome) => {
                    *slot =
                        Some(Ok(take_effect(core, waiting, outcome, &mut batch.state, writes, context.now)?))
                }
                Err(Missing(keys)) => wanted.extend(keys),
            }
        }
    }
    batch.write(writes, real_time()).await?;
    decisions.into_iter().collect::<Option<_>>().ok_or_else(|| Error::Row("a call was left undecided".into()))
}

/// Signs an outcome's entries, and makes it visible to the rest of the batch.
fn take_effect<'a>(
    core: &Core,
    waiting: &'a Waiting,
    outcome: Outcome,
    state: &mut State,
    writes: &mut Writes<'a>,
    now: rctp_wire::time::Timestamp,
) -> Result<Decided> {
    let mut receipt = None;
    for (index, link) in outcome.entries.iter().enumerate() {
        let jws = jws::sign_payload(Entry::TYP, &link.payload, &core.keys.ring().signing)
            .map_err(anyhow::Error::from)?;
        if outcome.receipt == Some(index) {
            receipt = Some(jws.clone());
        }
        writes.entries.push(SignedEntry { record: link.record_id, seq: link.seq, jws });
    }
    writes.attachments.extend(waiting.attachment.as_deref().filter(|attachment| match attachment {
        // An approval of a price under the floor leaves no entry, and must leave no other trace.
        Attachment::Assertion(_) => !outcome.entries.is_empty(),
        Attachment::Content(_) => matches!(outcome.reply, Reply::Created(_)),
    }));
    writes.milestones.extend(outcome.milestones);
    writes.jobs.extend(outcome.jobs);
    for notice in outcome.notices {
        writes.notices.push(core.queued(notice, now)?);
    }
    for (key, row) in outcome.rows {
        writes.deletion_times.insert(key, row.compute_deletion_time(&core.rules, now));
        state.set(key, Some(row));
        writes.rows.insert(key);
    }
    let answer = core.answer(&waiting.call.op, &outcome.reply, receipt, now)?;
    if let Some(memo) = outcome.memo {
        writes.rows.insert(state.put(Memo { answer: answer.clone(), ..memo }));
    }
    Ok(Decided { reply: outcome.reply, answer })
}
