//! The host memory that a communicator shares with its kernel.
#![allow(unsafe_code)]

use super::LANES;
use crate::error::Result;
use crate::sys::{Access, Mapping, MemoryFile, ViewMut};
use std::sync::atomic::{AtomicU64, Ordering::*};

/// The commands that a ring holds.
pub(super) const DEPTH: usize = 32;
const POST_BYTES: usize = 64 << 10;

#[repr(C, align(128))]
pub(super) struct Line {
    pub value: AtomicU64,
    /// Moves during a long command.
    pub pulse: AtomicU64,
}

/// As in the kernel.
#[repr(C)]
pub(super) struct Post {
    abort: Line,
    announcement: Line,
    overlap: Line,
    marked: Line,
    pub done: [Line; LANES],
    pub commands: [[[AtomicU64; 4]; DEPTH]; LANES],
}

const _: () = assert!(size_of::<Post>() <= POST_BYTES);

/// A launch has begun. It differs from the one before, even in a replay.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Announcement(u64);

impl Announcement {
    pub fn plan(self) -> u32 {
        (self.0 >> 8) as u32
    }

    pub fn lanes(self) -> usize {
        (self.0 as u8 as usize).min(LANES)
    }
}

/// The memory is gxcl's and only lent to the driver, so it outlasts a reset of the device.
pub struct StagingArea {
    memory: Mapping,
    /// Where the GPU sees it.
    pub device_address: u64,
}

impl StagingArea {
    /// With `bytes` for slots.
    pub fn new(bytes: usize) -> Result<Self> {
        let (file, len) = (MemoryFile::create("gxcl-staging")?, POST_BYTES + bytes);
        file.set_len(len as u64)?;
        file.commit(0, len)?;
        Ok(Self { memory: file.map(0, len, Access::ReadWrite)?.hide_from_children(), device_address: 0 })
    }

    pub fn whole(&self) -> ViewMut<'_> {
        self.memory.view_mut()
    }

    pub fn slots(&self) -> ViewMut<'_> {
        self.whole().clip(POST_BYTES, usize::MAX)
    }

    /// The GPU's address for one in the slots, or in its own memory.
    pub fn translate(&self, address: usize) -> u64 {
        let offset = address.wrapping_sub(self.whole().address());
        if offset < self.whole().len() { self.device_address + offset as u64 } else { address as u64 }
    }

    pub(super) fn post(&self) -> &Post {
        // SAFETY: the mapping is aligned and large enough, and any bits are a valid `Post`.
        unsafe { &*self.whole().as_mut_ptr().cast() }
    }

    /// Only while no kernel uses it.
    pub fn clear(&self) {
        let Post { abort, announcement, overlap, marked, done, commands } = self.post();
        let lines = [abort, announcement, overlap, marked].into_iter().chain(done);
        let words = lines.flat_map(|line| [&line.value, &line.pulse]).chain(commands.iter().flatten().flatten());
        words.for_each(|word| word.store(0, Release));
    }

    /// Makes every launch, running or still to come, mark its outputs and end. No command may follow.
    pub fn abort(&self) {
        self.post().abort.value.store(1, Release);
    }

    pub fn announcement(&self) -> Announcement {
        Announcement(self.post().announcement.value.load(Acquire))
    }

    /// Whether a launch has found another one running.
    pub fn has_overlapped(&self) -> bool {
        self.post().overlap.value.load(Relaxed) != 0
    }

    /// Whether a launch has failed.
    pub fn has_marked(&self) -> bool {
        self.post().marked.value.load(Relaxed) != 0
    }
}
