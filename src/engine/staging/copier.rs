//! Copies to and from a caller's buffers: by the kernel where they are on the GPU, and otherwise at once.

use crate::sys::{View, ViewMut};
use crate::transport::gpu::{CommandRings, StagingArea};
use std::ops::Range;
use std::sync::Arc;

pub struct Copier {
    pub area: Arc<StagingArea>,
    pub rings: CommandRings,
    /// The launch's buffers that only the kernel may touch. Sorted, and apart.
    pub on_device: Vec<Range<usize>>,
}

impl Copier {
    pub fn new(area: Arc<StagingArea>) -> Self {
        Self { rings: CommandRings::new(area.clone()), area, on_device: Vec::new() }
    }

    pub fn is_on_device(&self, view: View) -> bool {
        let index = self.on_device.partition_point(|range| range.end <= view.address());
        self.on_device.get(index).is_some_and(|range| range.start <= view.address())
    }

    /// To the start of `to`. Where one side is on the GPU, the other must be too, or be a slot.
    pub fn copy(&mut self, to: ViewMut, from: View) {
        if self.is_on_device(*to) || self.is_on_device(from) {
            self.rings.copy(to.slice(0, from.len()).address(), from.address(), from.len());
        } else {
            to.copy_from(from);
        }
    }
}
