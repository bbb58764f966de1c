//! Standard output, written a few times a second. Waking a writer for each line would cost more than
//! making the line, and a reader that stalls must not stall the calls.

use std::{
    io::{self, Write},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use super::metrics::METRICS;

const MAX_WAITING: usize = 16 << 20;

static WAITING: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Takes whole lines.
pub(super) struct Sink;

/// Writes what is left when it is dropped.
pub(crate) struct Flushing;

pub(super) fn start() -> Flushing {
    thread::spawn(|| {
        let mut lines = Vec::new();
        loop {
            thread::sleep(Duration::from_millis(50));
            flush(&mut lines);
        }
    });
    Flushing
}

impl Drop for Flushing {
    fn drop(&mut self) {
        flush(&mut Vec::new());
    }
}

fn flush(lines: &mut Vec<u8>) {
    let mut out = io::stdout().lock();
    std::mem::swap(lines, &mut waiting());
    let _ = out.write_all(lines);
    lines.clear();
}

fn waiting() -> MutexGuard<'static, Vec<u8>> {
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match waiting() {
            mut waiting if waiting.len() < MAX_WAITING => waiting.extend_from_slice(line),
            _ => _ = METRICS.dropped_log_lines.inc(),
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
