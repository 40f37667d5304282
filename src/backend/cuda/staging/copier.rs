//! Copies to and from a caller's buffers: by the kernel where they are on the GPU, and otherwise at once by the CPU.

use crate::backend::cuda::commands::{CommandRings, StagingArea};
use crate::backend::cuda::work::BufferMap;
use crate::error::{Error, Result, error};
use crate::sys::{View, ViewMut};
use std::sync::Arc;

pub struct Copier {
    pub area: Arc<StagingArea>,
    pub rings: CommandRings,
    /// Where the buffers of the current launch live.
    pub buffers: Arc<BufferMap>,
}

impl Copier {
    pub fn new(area: Arc<StagingArea>) -> Self {
        Self { rings: CommandRings::new(area.clone()), area, buffers: Arc::default() }
    }

    pub fn is_on_device(&self, view: View) -> bool {
        self.buffers.is_on_device(view)
    }

    /// Copies `from` to the start of `to`. If one of them is on the GPU, the other must be on the GPU or in a slot, and
    /// the copy is only queued.
    pub fn copy(&mut self, to: ViewMut, from: View) {
        if self.is_on_device(*to) || self.is_on_device(from) {
            self.rings.copy(to.slice(0, from.len()).address(), from.address(), from.len());
        } else {
            to.copy_from(from);
        }
    }

    /// Fails if a second launch has started beside the current one. That launch waits for this one to end.
    pub fn check_no_overlap(&self) -> Result<()> {
        if self.area.has_overlapped() { Err(launches_overlapped()) } else { Ok(()) }
    }
}

pub fn launches_overlapped() -> Error {
    error!(
        InvalidUsage,
        "two launches of one communicator ran at once; order its graphs and calls with events, or leave \
         GXCL_GRAPH_MIXING_SUPPORT at 1"
    )
}
