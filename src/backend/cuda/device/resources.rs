//! The memory, stream and events that one communicator needs on a GPU.

use super::driver::{Driver, output_of};
use super::scratch::ImportedScratch;
use super::stream::{Event, EventScope};
use crate::backend::cuda::commands::{DEVICE_SLOT_BYTES, MAX_CHANNELS, StagingArea};
use crate::backend::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::CU_MEMHOSTREGISTER_DEVICEMAP;
use std::ffi::c_void;
use std::sync::Arc;

/// The size of the allocation that holds the kernel's `DeviceState`. Its second half is room for the self-test at init.
pub const STATE_BYTES: usize = 4 << 10;
/// In `DeviceState`, the peer table follows a cursor for each channel and two more words.
const PEER_TABLE_OFFSET: usize = 8 * (MAX_CHANNELS + 2);

/// These are never freed: when a communicator ends, its GPU keeps them for the next.
///
/// For every method that calls CUDA, the context must be current and the thread in the relaxed capture mode.
pub struct DeviceResources {
    driver: &'static Driver,
    pub area: Arc<StagingArea>,
    /// The GPU's address of the kernel's `DeviceState`.
    state: u64,
    /// The stream for launches for which no caller has given one.
    pub stream: Stream,
    /// This is recorded after each launch, so that the next launch can wait for it.
    pub last_launch: Event,
    /// This orders the launches within one capture, as `last_launch` does outside.
    pub last_captured_launch: Event,
    /// This makes one stream wait for another.
    pub stream_join: Event,
    /// Peers' memory that an ended communicator has left open, since a kernel might still use it.
    pub imports: Vec<ImportedScratch>,
}

impl DeviceResources {
    pub fn new(driver: &'static Driver) -> Result<Self> {
        let mut area = StagingArea::new(DEVICE_SLOT_BYTES)?;
        let start = area.whole().as_mut_ptr().cast();
        // SAFETY: the area stays mapped while it is registered: for good, or else until `undo` has been dropped.
        unsafe { driver.cuMemHostRegister_v2(start, area.whole().len(), CU_MEMHOSTREGISTER_DEVICEMAP) }?;
        let undo = UnregisterOnDrop { driver, start };
        // SAFETY: the memory has just been registered, and the address is the one that the driver gives for it.
        unsafe {
            area.set_device_address(output_of(|address| driver.cuMemHostGetDevicePointer_v2(address, start, 0))?)
        };
        // SAFETY: the only pointer is to the output.
        let state = unsafe { output_of(|state| driver.cuMemAlloc_v2(state, STATE_BYTES)) }?;
        let stream = Stream::create(driver)?;
        let last_launch = Event::create(driver)?;
        let last_captured_launch = Event::create(driver)?;
        let stream_join = Event::create(driver)?;
        std::mem::forget(undo);
        let area = Arc::new(area);
        Ok(Self { driver, area, state, stream, last_launch, last_captured_launch, stream_join, imports: Vec::new() })
    }

    pub fn state_address(&self) -> u64 {
        self.state
    }

    pub fn peer_table_address(&self) -> usize {
        self.state as usize + PEER_TABLE_OFFSET
    }

    /// Returns the address of some device memory that the kernel has no use for.
    pub fn self_test_address(&self) -> usize {
        self.state as usize + STATE_BYTES / 2
    }

    /// # Safety
    /// No kernel may use the imported memory again.
    pub unsafe fn close_imports(&mut self) {
        for import in self.imports.drain(..) {
            // SAFETY: it was opened in this context, and the caller vouches that it is not in use.
            unsafe { import.close(self.driver) };
        }
    }

    /// Makes the next launch like a first one. No kernel may be running.
    pub fn reset(&self) -> Result<()> {
        self.clear_state(STATE_BYTES)
    }

    /// Does as [`Self::reset`], but keeps the peer table, and the step counts that go with the peers' flags.
    pub fn reset_keeping_peers(&self) -> Result<()> {
        self.clear_state(PEER_TABLE_OFFSET)
    }

    fn clear_state(&self, bytes: usize) -> Result<()> {
        self.area.clear();
        // SAFETY: the state is never freed, and both callers stay within its size.
        unsafe { self.driver.cuMemsetD8Async(self.state, 0, bytes, self.stream.raw()) }?;
        self.last_launch.record(self.stream, EventScope::Default)
    }
}

/// Undoes the registration of a staging area if a later step of [`DeviceResources::new`] fails.
struct UnregisterOnDrop {
    driver: &'static Driver,
    start: *mut c_void,
}

impl Drop for UnregisterOnDrop {
    fn drop(&mut self) {
        // SAFETY: the area is registered and still mapped, and no kernel has been given it.
        let _ = unsafe { self.driver.cuMemHostUnregister(self.start) };
    }
}
