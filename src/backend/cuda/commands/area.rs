//! The host memory that a communicator shares with its kernel: a control block, the bounce buffers, and the staging slots.
#![allow(unsafe_code)]

use super::control_block::ControlBlock;
use super::sizes::MAX_COPY_CHANNELS;
use crate::error::Result;
use crate::sys::{Access, Mapping, MemoryFile, ViewMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const CONTROL_BYTES: usize = 64 << 10;
/// The kernel has one bounce buffer for collectives, and one for sends and receives.
const BOUNCE_BYTES: usize = 2 * (512 << 10);

/// The kernel's notice that a proxied launch has started. The default value means that none has.
///
/// Bits 0 to 7 are the number of channels, and bits 8 to 39 the batch's number. The rest counts commands, so that each
/// announcement differs from the one before, even when a graph is replayed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LaunchAnnouncement(u64);

impl LaunchAnnouncement {
    /// Returns the number under which the launch's calls are in the batch table.
    pub fn batch_number(self) -> u32 {
        (self.0 >> 8) as u32
    }

    pub fn channels(self) -> usize {
        usize::from(self.0 as u8).min(MAX_COPY_CHANNELS)
    }
}

/// Host memory through which data passes to and from a GPU.
///
/// gxcl maps the memory itself and only registers it with the driver, so it outlasts a reset of the device.
pub struct StagingArea {
    memory: Mapping,
    /// The GPU's address for the memory, or 0 if it is not registered.
    device_address: u64,
}

impl StagingArea {
    pub fn new(slot_bytes: usize) -> Result<Self> {
        let len = CONTROL_BYTES + BOUNCE_BYTES + slot_bytes;
        let file = MemoryFile::create("gxcl-staging")?;
        file.set_len(len as u64)?;
        file.commit(0, len)?;
        let memory = file.map(0, len, Access::ReadWrite)?.hide_from_children();
        Ok(Self { memory, device_address: 0 })
    }

    /// Returns the control block and all that follows it.
    pub fn whole(&self) -> ViewMut<'_> {
        self.memory.view_mut()
    }

    pub fn slots(&self) -> ViewMut<'_> {
        self.whole().clip(CONTROL_BYTES + BOUNCE_BYTES, usize::MAX)
    }

    pub(super) fn bounce_buffers(&self) -> ViewMut<'_> {
        self.whole().slice(CONTROL_BYTES, BOUNCE_BYTES)
    }

    pub fn device_address(&self) -> u64 {
        self.device_address
    }

    /// # Safety
    /// The memory must be registered with the driver, which has given it this address. The kernel writes there.
    pub unsafe fn set_device_address(&mut self, address: u64) {
        self.device_address = address;
    }

    /// Converts an address in this area to the GPU's. Any other address is taken for the GPU's already.
    pub fn to_device_address(&self, address: usize) -> u64 {
        let offset = address.wrapping_sub(self.whole().address());
        if offset < self.whole().len() { self.device_address + offset as u64 } else { address as u64 }
    }

    pub(super) fn control(&self) -> &ControlBlock {
        // SAFETY: the mapping is page-aligned and large enough, and a `ControlBlock` is atomics, valid with any bits.
        unsafe { &*self.whole().as_mut_ptr().cast() }
    }

    /// Zeroes the control block. No kernel may be using it.
    pub fn clear(&self) {
        for index in 0..size_of::<ControlBlock>() / size_of::<u64>() {
            self.whole().set_word(index, 0);
        }
    }

    /// Makes every launch, running or still to come, poison its outputs and end. No command may follow.
    pub fn abort(&self) {
        self.control().abort.store(1, Release);
    }

    pub fn is_aborted(&self) -> bool {
        self.control().abort.load(Relaxed) != 0
    }

    /// Returns the announcement of the proxied launch that started last.
    pub fn announcement(&self) -> LaunchAnnouncement {
        LaunchAnnouncement(self.control().announcement.load(Acquire))
    }

    /// Returns whether a launch has found another one running.
    pub fn has_overlapped(&self) -> bool {
        self.control().overlapped.load(Relaxed) != 0
    }

    /// Returns whether a launch has failed, and so fills its outputs with 0xFF bytes.
    pub fn has_poisoned_outputs(&self) -> bool {
        self.control().poisoned.load(Relaxed) != 0
    }
}
