//! Where threads wait for the chunks of an overlapped exchange, while the background thread moves them.

use crate::sys::lock;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// A communicator has one, which serves its exchanges in turn.
#[derive(Default)]
pub struct ExchangeProgress {
    state: Mutex<State>,
    changed: Condvar,
}

/// Chunks are counted over all exchanges, so that a thread that wakes late does not mistake the next for its own.
#[derive(Default)]
struct State {
    /// The count of chunks in the exchange that is open.
    open_chunks: Option<usize>,
    /// The running number of the latest exchange's first chunk.
    first_chunk: u64,
    /// The chunks below this running number have arrived.
    arrived: u64,
    has_early_parts: bool,
    /// The operation is still queued, and may use the buffers.
    is_running: bool,
    waiting_threads: usize,
}

/// The running exchange's way to report. Dropping it says that the exchange has completed or failed.
pub struct ProgressReporter(Arc<ExchangeProgress>);

impl ExchangeProgress {
    pub fn start(self: &Arc<Self>) -> ProgressReporter {
        let mut state = lock(&self.state);
        state.first_chunk = state.arrived;
        state.has_early_parts = false;
        state.is_running = true;
        ProgressReporter(self.clone())
    }

    pub fn has_early_parts(&self) -> bool {
        lock(&self.state).has_early_parts
    }

    /// Lets threads wait for the exchange that has been started.
    pub fn open(&self, chunks: usize) {
        lock(&self.state).open_chunks = Some(chunks);
    }

    pub fn close(&self) {
        lock(&self.state).open_chunks = None;
    }

    /// The count of chunks in the exchange that is open, if one is.
    pub fn open_chunks(&self) -> Option<usize> {
        lock(&self.state).open_chunks
    }

    /// Returns false if the exchange has stopped before the chunk arrived.
    pub fn wait_for_chunk(&self, chunk: usize) -> bool {
        let state = lock(&self.state);
        let wanted = state.first_chunk + chunk as u64;
        self.wait(state, wanted).arrived > wanted
    }

    /// Returns once nothing uses the exchange's buffers.
    pub fn wait_until_stopped(&self) {
        drop(self.wait(lock(&self.state), u64::MAX));
    }

    fn wait<'a>(&self, mut state: MutexGuard<'a, State>, wanted: u64) -> MutexGuard<'a, State> {
        let first_chunk = state.first_chunk;
        let is_pending =
            |state: &mut State| state.is_running && state.first_chunk == first_chunk && state.arrived <= wanted;
        state.waiting_threads += 1;
        state = self.changed.wait_while(state, is_pending).unwrap_or_else(PoisonError::into_inner);
        state.waiting_threads -= 1;
        state
    }
}

impl ProgressReporter {
    /// Reports that the early parts, and so many chunks, have arrived from all partners.
    pub fn report(&self, chunks: usize) {
        let mut state = lock(&self.0.state);
        let arrived = state.first_chunk + chunks as u64;
        if arrived != state.arrived && state.waiting_threads > 0 {
            self.0.changed.notify_all();
        }
        state.arrived = arrived;
        state.has_early_parts = true;
    }

    /// Whether the caller is doing its own work, and no thread waits for the exchange.
    pub fn caller_is_computing(&self) -> bool {
        let state = lock(&self.0.state);
        state.open_chunks.is_some() && state.waiting_threads == 0
    }
}

impl Drop for ProgressReporter {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_running = false;
        if state.waiting_threads > 0 {
            self.0.changed.notify_all();
        }
    }
}
