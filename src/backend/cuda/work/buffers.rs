//! Where the buffers of a launch live, and how the kernel addresses them.

use crate::sys::View;
use std::ops::Range;

/// With this bit in an address, the kernel asks the proxy thread to copy the bytes.
const PAGEABLE: u64 = 1 << 63;

#[derive(Clone, Default)]
pub struct BufferMap {
    /// The buffers that only the kernel may touch. They are sorted, and do not overlap.
    pub on_device: Vec<Range<usize>>,
    /// The host's address for each pinned buffer that the GPU can reach, and the GPU's. They are sorted.
    pub pinned: Vec<(usize, usize)>,
}

impl BufferMap {
    pub fn is_on_device(&self, view: View) -> bool {
        let index = self.on_device.partition_point(|range| range.end <= view.address());
        self.on_device.get(index).is_some_and(|range| range.start <= view.address())
    }

    /// Returns the kernel's address for a whole buffer of an operation.
    pub fn gpu_address(&self, buffer: View) -> u64 {
        if buffer.is_empty() {
            return 0;
        }
        if self.is_on_device(buffer) {
            return buffer.address() as u64;
        }
        match self.pinned.binary_search_by_key(&buffer.address(), |&(host_address, _)| host_address) {
            Ok(index) => self.pinned[index].1 as u64,
            Err(_) => buffer.address() as u64 | PAGEABLE,
        }
    }

    pub fn is_reachable(&self, buffer: View) -> bool {
        self.gpu_address(buffer) & PAGEABLE == 0
    }
}
