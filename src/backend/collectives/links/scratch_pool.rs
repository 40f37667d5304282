//! The scratch memory of the stripes in flight.

use crate::error::Result;
use crate::sys::Scratch;

/// A stripe takes a buffer only when it is about to write to it, and gets the one that was returned last. So while data
/// is consumed as fast as it arrives, the same few buffers serve a whole call and stay in cache.
#[derive(Default)]
pub(super) struct ScratchPool {
    free: Vec<Scratch>,
}

impl ScratchPool {
    pub fn take(&mut self, bytes: usize) -> Result<Scratch> {
        let mut scratch = self.free.pop().unwrap_or_default();
        scratch.reserve(bytes)?;
        Ok(scratch)
    }

    pub fn give_back(&mut self, scratch: Scratch) {
        self.free.push(scratch);
    }
}
