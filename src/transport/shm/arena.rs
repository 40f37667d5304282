//! The memory behind `gxclHostAlloc`.
//!
//! Every allocation is a region of one memory file for the whole process, the arena, so any number of them costs one
//! descriptor. Offsets in the file are never reused. A peer's cached mapping can therefore be outdated but never wrong,
//! and a freed region takes no memory however many peers still map it.

use crate::error::{Result, ensure, error};
use crate::sys::process::PerProcess;
use crate::sys::{self, Access, Mapping, MemoryFile, PAGE, View};
use crate::transport::rdma::RegisteredRegion;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

/// The first allocation creates the arena.
static ARENA: PerProcess<RwLock<Option<Arena>>> = PerProcess::new();

struct Arena {
    file: MemoryFile,
    /// Caches [`MemoryFile::location`].
    location: [u64; 3],
    /// The length of the file, and so the offset of the next region.
    file_bytes: u64,
    /// The allocations that have not been freed, by their address.
    regions: BTreeMap<usize, Region>,
}

struct Region {
    file_offset: u64,
    /// Lets RDMA keep the region registered between calls.
    registration: RegisteredRegion,
    mapping: Mapping,
}

/// Where a buffer lies in its process's arena.
pub(super) struct ArenaBuffer {
    /// Lets another process open the arena's file.
    pub arena_location: [u64; 3],
    pub region_offset: u64,
    pub region_bytes: usize,
    pub offset_in_region: usize,
}

impl Arena {
    fn create() -> Result<Self> {
        let file = MemoryFile::create("gxcl-host-alloc")?;
        Ok(Self { location: file.location()?, file, file_bytes: 0, regions: BTreeMap::new() })
    }

    fn add_region(&mut self, len: usize) -> Result<*mut u8> {
        let file_offset = self.file_bytes;
        self.file.set_len(file_offset + len as u64)?;
        self.file_bytes += len as u64;
        let mapping = self.file.map(file_offset, len, Access::ReadWrite)?;
        if let Err(failure) = self.file.commit(file_offset, len) {
            self.file.discard(file_offset, len);
            return Err(failure);
        }
        let start = mapping.view_mut().as_mut_ptr();
        let registration = RegisteredRegion::new(start as usize, len);
        self.regions.insert(start as usize, Region { file_offset, registration, mapping });
        Ok(start)
    }
}

/// Allocates whole pages that hold at least `bytes`.
pub fn allocate(bytes: usize) -> Result<*mut u8> {
    let limit = sys::total_memory();
    ensure!(bytes <= limit, System, "cannot allocate {bytes} bytes: the host has {limit}");
    let mut arena = ARENA.get().write().unwrap_or_else(PoisonError::into_inner);
    let arena = match &mut *arena {
        Some(arena) => arena,
        absent => absent.insert(Arena::create()?),
    };
    arena.add_region(bytes.max(1).next_multiple_of(PAGE))
}

/// Frees the allocation that starts at `address`.
pub fn free(address: usize) -> Result<()> {
    let mut arena = ARENA.get().write().unwrap_or_else(PoisonError::into_inner);
    if let Some(arena) = &mut *arena
        && let Some(region) = arena.regions.remove(&address)
    {
        // The registration must end before the pages are taken away.
        drop(region.registration);
        arena.file.discard(region.file_offset, region.mapping.view().len());
        return Ok(());
    }
    Err(error!(InvalidArgument, "{address:#x} is not from this process's gxclHostAlloc, or is already freed"))
}

/// Finds a buffer that lies wholly in one region. It gives up rather than wait for another thread's allocation.
pub(super) fn locate(buffer: View) -> Option<ArenaBuffer> {
    let arena = ARENA.get().try_read().ok()?;
    let arena = arena.as_ref()?;
    let (region_start, region) = arena.regions.range(..=buffer.address()).next_back()?;
    let offset_in_region = buffer.address() - region_start;
    let region_bytes = region.mapping.view().len();
    if buffer.is_empty() || offset_in_region + buffer.len() > region_bytes {
        return None;
    }
    let region_offset = region.file_offset;
    Some(ArenaBuffer { arena_location: arena.location, region_offset, region_bytes, offset_in_region })
}
