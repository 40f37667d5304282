//! Passing the steps of collectives through memory that is used again and again.

use super::atomic::{AtomicU64, Ordering::*};

/// Says that a rank has written a step.
#[derive(Default)]
#[repr(C)]
pub struct Stamp {
    /// The step plus one, stored last.
    step: AtomicU64,
    /// The hash of all the rank's calls, up to the one that this step belongs to.
    history: AtomicU64,
}

impl Stamp {
    #[inline(always)]
    pub fn set(&self, step: u64, history: u64) {
        self.history.store(history, Relaxed);
        self.step.store(step + 1, Release);
    }

    /// The writer's history, once it has written `step`.
    #[inline(always)]
    pub fn history_at(&self, step: u64) -> Option<u64> {
        (self.step.load(Acquire) == step + 1).then(|| self.history.load(Relaxed))
    }
}

/// The count of steps that a rank has finished reading.
#[derive(Default)]
pub struct Done(AtomicU64);

impl Done {
    #[inline(always)]
    pub fn set(&self, steps: u64) {
        self.0.store(steps, Release);
    }

    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// A writer's knowledge that every peer is done with the steps below some number.
#[derive(Default)]
pub struct Floor(u64);

impl Floor {
    /// Whether `step` may be written where the step `distance` before it was. `slowest` reads the peers' [`Done`].
    #[inline(always)]
    pub fn allows(&mut self, step: u64, distance: u64, slowest: impl FnOnce() -> u64) -> bool {
        self.has_reached((step + 1).saturating_sub(distance), slowest)
    }

    #[inline(always)]
    pub fn has_reached(&mut self, steps: u64, slowest: impl FnOnce() -> u64) -> bool {
        if self.0 < steps {
            self.0 = slowest();
        }
        self.0 >= steps
    }

    /// Learns from all peers' stamps on step `index` of the call that starts at `base`: nobody writes before it is done
    /// with earlier calls, or further ahead than `window`.
    #[inline(always)]
    pub fn infer(&mut self, base: u64, index: u64, window: u64) {
        self.0 = self.0.max(base + (index + 1).saturating_sub(window));
    }
}
