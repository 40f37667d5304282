//! The memory, stream and events that one communicator needs on a GPU.

use super::driver::{Driver, output_of};
use super::scratch::{OpenScratch, ScratchUsers};
use super::stream::{Event, EventScope};
use crate::backend::cuda::commands::{DEVICE_SLOT_BYTES, MAX_COPY_CHANNELS, StagingArea};
use crate::backend::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::CU_MEMHOSTREGISTER_DEVICEMAP;
use std::ffi::c_void;
use std::sync::Arc;

/// The size of the allocation that holds the kernel's `DeviceState`. Its second half is room for the self-test at init.
pub const STATE_BYTES: usize = 4 << 10;
/// In `DeviceState`, the peer table follows eight words and a cursor for each copy channel.
const PEER_TABLE_OFFSET: usize = 8 * (8 + MAX_COPY_CHANNELS);

/// What ties a communicator's kernels to the scratch memory of its peers.
#[derive(Default)]
pub struct Attachments {
    pub open_scratch: Vec<OpenScratch>,
    /// Set if the peers may have opened this rank's scratch memory in its GPU.
    pub users: Option<Arc<ScratchUsers>>,
}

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
    /// What an ended communicator has left open, since a kernel might still use it.
    pub attachments: Attachments,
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
        Ok(Self {
            driver,
            area,
            state,
            stream,
            last_launch,
            last_captured_launch,
            stream_join,
            attachments: Attachments::default(),
        })
    }

    pub fn state_address(&self) -> u64 {
        self.state
    }

    /// Tells the next kernel its number in its group, and where each member's scratch memory is. It borrows the start of
    /// the slots until that kernel has started.
    pub fn upload_peer_table(&self, member: usize, addresses: &[u64]) -> Result<()> {
        let words = [&[member as u64, addresses.len() as u64], addresses].concat();
        let table = self.area.slots().slice(0, size_of_val(&words[..]));
        for (index, &word) in words.iter().enumerate() {
            table.set_word(index, word);
        }
        let to = self.state + PEER_TABLE_OFFSET as u64;
        // SAFETY: neither the state nor the area is ever freed, and the state has room for a whole group.
        Ok(unsafe { self.driver.cuMemcpyAsync(to, table.address() as u64, table.len(), self.stream.raw()) }?)
    }

    /// Returns the address of some device memory that the kernel has no use for.
    pub fn self_test_address(&self) -> usize {
        self.state as usize + STATE_BYTES / 2
    }

    /// Tells the peers that this rank will not write their scratch memory again. Returns that memory, to be closed.
    ///
    /// # Safety
    /// No kernel may use that memory again.
    pub unsafe fn detach(&mut self) -> Vec<OpenScratch> {
        let Attachments { open_scratch, users } = std::mem::take(&mut self.attachments);
        if let Some(users) = users {
            users.leave();
        }
        open_scratch
    }

    /// Makes the next launch like a first one. No kernel may be running.
    pub fn reset(&self) -> Result<()> {
        self.clear_state(STATE_BYTES)
    }

    /// Does as [`Self::reset`], but keeps the peer table, and the counts that go with the headers in the scratch memory.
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
