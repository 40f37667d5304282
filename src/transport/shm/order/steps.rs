//! Passes the steps of collectives through memory that is used again and again.
//!
//! A writer fills its memory and then sets a [`SequenceFlag`]. A reader sees the flag, reads, and then raises its
//! [`CompletedSteps`]. The writer may use the memory again once its [`PeerProgress`] shows that all peers have done so.

use super::atomic::{AtomicU64, Ordering::*};

/// Says that a rank has written a step.
#[derive(Default)]
#[repr(C)]
pub struct SequenceFlag {
    /// The number of the step plus one, so that 0 means none. It is stored last.
    step: AtomicU64,
    /// The rank's history hash, up to the call that the step belongs to.
    history_hash: AtomicU64,
}

impl SequenceFlag {
    /// Publishes everything that this rank has written for `step`.
    #[inline(always)]
    pub fn set(&self, step: u64, history_hash: u64) {
        self.history_hash.store(history_hash, Relaxed);
        self.step.store(step + 1, Release);
    }

    /// The hash that the writer has published with `step`, or `None` if the flag is not set for that step.
    #[inline(always)]
    pub fn history_hash_at(&self, step: u64) -> Option<u64> {
        if self.step.load(Acquire) == step + 1 { Some(self.history_hash.load(Relaxed)) } else { None }
    }
}

/// The number of steps that a rank has finished reading.
#[derive(Default)]
pub struct CompletedSteps(AtomicU64);

impl CompletedSteps {
    #[inline(always)]
    pub fn set(&self, steps: u64) {
        self.0.store(steps, Release);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// How many steps a rank knows all its peers to have completed. It spares the rank most reads of the peers'
/// [`CompletedSteps`], each of which moves a cache line.
///
/// The methods call `read_slowest`, which must return the least count of any peer, only if what is known is too little.
#[derive(Default)]
pub struct PeerProgress {
    completed_steps: u64,
}

impl PeerProgress {
    /// Whether `step` may be written to the memory that was last used `reuse_distance` steps before it.
    #[inline(always)]
    pub fn allows_write(&mut self, step: u64, reuse_distance: u64, read_slowest: impl FnOnce() -> u64) -> bool {
        self.has_reached((step + 1).saturating_sub(reuse_distance), read_slowest)
    }

    /// Whether every peer has completed at least `steps` steps.
    #[inline(always)]
    pub fn has_reached(&mut self, steps: u64, read_slowest: impl FnOnce() -> u64) -> bool {
        if self.completed_steps < steps {
            self.completed_steps = read_slowest();
        }
        self.completed_steps >= steps
    }

    /// Whether every peer is known to have completed this step.
    pub fn is_known_beyond(&self, step: u64) -> bool {
        self.completed_steps > step
    }

    /// Infers the peers' progress once all have set their flags for step `index` of the call that starts at `first_step`.
    /// That works because no rank writes before it has completed its earlier calls, or more than `window` steps ahead of
    /// its reading.
    #[inline(always)]
    pub fn learn_from_flags(&mut self, first_step: u64, index: u64, window: u64) {
        self.completed_steps = self.completed_steps.max(first_step + (index + 1).saturating_sub(window));
    }
}
