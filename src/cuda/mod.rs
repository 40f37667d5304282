//! Everything that calls the CUDA driver. The threads that serve kernels never come here while a kernel waits for them:
//! any CUDA call may block behind that very kernel. The trial at init must, and so it has a watchdog.
#![allow(unsafe_code)]

mod context;
mod driver;
mod gpu;
mod launch;
mod lease;
mod meeting;
pub mod memory;
mod peer;
mod rig;

pub use context::{Context, Current, Wish};
pub use driver::Driver;
pub use gpu::Gpu;
pub use launch::{Capture, Launch, Part};
pub use lease::{Lease, Sibling};
pub use meeting::Arrival;
pub use peer::GpuCard;

/// A `cudaStream_t`. 0, 1 and 2 are the default streams; the last differs from thread to thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub usize);

impl Stream {
    #[inline(always)]
    pub fn is_default(self) -> bool {
        self.0 <= 2
    }

    fn raw(self) -> cudarc::driver::sys::CUstream {
        self.0 as _
    }
}
