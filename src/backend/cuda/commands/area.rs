//! The host memory that a communicator shares with its kernel: a control block, and after it the staging slots.
#![allow(unsafe_code)]

use super::sizes::{COMMAND_WORDS, MAX_CHANNELS, RING_DEPTH};
use crate::error::Result;
use crate::sys::{Access, Mapping, MemoryFile, ViewMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const CONTROL_BYTES: usize = 64 << 10;

/// A word that has a cache line to itself.
#[repr(C, align(128))]
pub(super) struct Flag {
    pub value: AtomicU64,
    /// In a `completed` flag, the kernel advances this during a long command.
    pub heartbeat: AtomicU64,
}

impl Flag {
    fn clear(&self) {
        self.value.store(0, Release);
        self.heartbeat.store(0, Release);
    }
}

/// The kernel's `ControlBlock`. The host writes `abort` and `commands`, and the kernel writes the rest.
#[repr(C)]
pub(super) struct ControlBlock {
    abort: Flag,
    announcement: Flag,
    overlapped: Flag,
    poisoned: Flag,
    /// The number of commands that each channel has completed.
    pub completed: [Flag; MAX_CHANNELS],
    pub commands: [[[AtomicU64; COMMAND_WORDS]; RING_DEPTH]; MAX_CHANNELS],
}

const _: () = assert!(size_of::<ControlBlock>() <= CONTROL_BYTES);

/// The kernel's notice that a launch has started. The default value means that none has.
///
/// Bits 0 to 7 are the number of channels, and bits 8 to 39 the id of the work. The rest counts commands, so that each
/// announcement differs from the one before, even when a graph is replayed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Announcement(u64);

impl Announcement {
    /// Returns the id under which the launch's calls were stored when it was enqueued.
    pub fn batch_number(self) -> u32 {
        (self.0 >> 8) as u32
    }

    pub fn channels(self) -> usize {
        usize::from(self.0 as u8).min(MAX_CHANNELS)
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
        let len = CONTROL_BYTES + slot_bytes;
        let file = MemoryFile::create("gxcl-staging")?;
        file.set_len(len as u64)?;
        file.commit(0, len)?;
        let memory = file.map(0, len, Access::ReadWrite)?.hide_from_children();
        Ok(Self { memory, device_address: 0 })
    }

    /// Returns the control block and the slots together.
    pub fn whole(&self) -> ViewMut<'_> {
        self.memory.view_mut()
    }

    pub fn slots(&self) -> ViewMut<'_> {
        self.whole().clip(CONTROL_BYTES, usize::MAX)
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
        let ControlBlock { abort, announcement, overlapped, poisoned, completed, commands } = self.control();
        for flag in [abort, announcement, overlapped, poisoned].into_iter().chain(completed) {
            flag.clear();
        }
        for word in commands.iter().flatten().flatten() {
            word.store(0, Release);
        }
    }

    /// Makes every launch, running or still to come, poison its outputs and end. No command may follow.
    pub fn abort(&self) {
        self.control().abort.value.store(1, Release);
    }

    /// Returns the announcement of the launch that started last.
    pub fn announcement(&self) -> Announcement {
        Announcement(self.control().announcement.value.load(Acquire))
    }

    /// Returns whether a launch has found another one running.
    pub fn has_overlapped(&self) -> bool {
        self.control().overlapped.value.load(Relaxed) != 0
    }

    /// Returns whether a launch has failed, and so fills its outputs with 0xFF bytes.
    pub fn has_poisoned_outputs(&self) -> bool {
        self.control().poisoned.value.load(Relaxed) != 0
    }
}
