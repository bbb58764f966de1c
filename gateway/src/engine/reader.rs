//! Reads are batched as writes are: the rows that all waiting reads want come in one statement.

use std::{collections::BTreeSet, sync::Arc};

use rctp_policy::state::{Key, State};
use tokio::sync::oneshot;

use super::SharedReceiver;
use crate::store::{Line, Store};

const MAX_BATCH: usize = 64;

pub(super) struct Wanted {
    pub(super) keys: BTreeSet<Key>,
    pub(super) tell: oneshot::Sender<Arc<State>>,
}

/// A read that is dropped here is answered 503.
pub(super) async fn run(store: Store, queue: SharedReceiver<Wanted>) {
    let mut queue = queue.lock().await;
    let (mut line, mut reads) = (Line::default(), Vec::new());
    while queue.recv_many(&mut reads, MAX_BATCH).await > 0 {
        reads.retain(|read| !read.tell.is_closed());
        let mut work = vec![std::mem::take(&mut reads)];
        while let Some(mut reads) = work.pop() {
            let keys = reads.iter().flat_map(|read| &read.keys).copied().collect();
            match store.load(&mut line, keys).await.map(Arc::new) {
                Ok(state) => reads.into_iter().for_each(|read| _ = read.tell.send(state.clone())),
                // A damaged row must fail only the reads that want it.
                Err(error) if !error.is_outage() && reads.len() > 1 => {
                    work.extend([reads.split_off(reads.len() / 2), reads])
                }
                Err(error) => tracing::error!(%error, reads = reads.len(), "a read failed"),
            }
        }
    }
}
