//! How far one call in shared memory has come.

use super::copy_tuning::StepChoice;
use crate::backend::Collective;
use crate::schedule::cost_model::choose_shm_schedule;
use crate::schedule::shm::{Geometry, ShmSchedule, WINDOW};

/// Says which of this rank's buffers peers read directly, so that it need not copy them to its data buffers.
#[derive(Clone, Copy, Default)]
pub(super) struct OfferedBuffers {
    pub input: bool,
    pub output: bool,
}

impl OfferedBuffers {
    #[inline]
    pub fn any(self) -> bool {
        self.input | self.output
    }
}

/// A rank first publishes each step, which is to write it, and later consumes it, which is to read its peers' parts.
pub struct ShmCallState {
    pub(super) schedule: ShmSchedule,
    pub(super) published_steps: u64,
    pub(super) consumed_steps: u64,
    /// The ranks below this one are known to have published the step that is consumed next.
    pub(super) first_unseen_rank: usize,
    pub(super) offered: OfferedBuffers,
    /// How the steps that are published and not yet consumed copy their bytes, by their index modulo the window.
    pub(super) choices: [Option<StepChoice>; WINDOW as usize],
}

impl ShmCallState {
    pub(super) fn new(call: &Collective, geometry: &Geometry) -> Self {
        let mut schedule = choose_shm_schedule(&call.descriptor, geometry);
        if call.descriptor.is_empty() {
            schedule.steps = 0;
        }
        let offered = OfferedBuffers::default();
        Self {
            schedule,
            published_steps: 0,
            consumed_steps: 0,
            first_unseen_rank: 0,
            offered,
            choices: Default::default(),
        }
    }

    /// Whether a stalled call waits for its peers' flags. If not, it waits for them to finish reading its memory.
    pub(super) fn awaits_flags(&self) -> bool {
        self.consumed_steps < self.published_steps
    }
}
