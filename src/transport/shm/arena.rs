//! The memory behind `gxclHostAlloc`: regions of one file for the whole process, so that any number of them costs one
//! descriptor. Offsets are never reused, so a peer's cached mapping can be outdated but never wrong, and a freed region
//! takes no memory however many peers still map it.

use crate::error::{Result, ensure, error};
use crate::sys::process::PerProcess;
use crate::sys::{self, Access, Mapping, MemoryFile, PAGE, View};
use crate::transport::rdma::Kept;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

static ARENA: PerProcess<RwLock<Option<Arena>>> = PerProcess::new();

struct Arena {
    file: MemoryFile,
    location: [u64; 3],
    end: u64,
    /// By address: the offset in the file, and the mapping.
    regions: BTreeMap<usize, (u64, Kept, Mapping)>,
}

/// Where a buffer lies in its process's arena.
pub struct Place {
    pub arena: [u64; 3],
    pub region_offset: u64,
    pub region_len: usize,
    pub offset_in_region: usize,
}

pub fn allocate(bytes: usize) -> Result<*mut u8> {
    let limit = sys::total_memory();
    ensure!(bytes <= limit, System, "cannot allocate {bytes} bytes: the host has {limit}");
    let len = bytes.max(1).next_multiple_of(PAGE);
    let mut arena = ARENA.get().write().unwrap_or_else(PoisonError::into_inner);
    let arena = match &mut *arena {
        Some(arena) => arena,
        none => {
            let file = MemoryFile::create("gxcl-host-alloc")?;
            none.insert(Arena { location: file.location()?, file, end: 0, regions: BTreeMap::new() })
        }
    };
    let offset = arena.end;
    arena.file.set_len(offset + len as u64)?;
    arena.end = offset + len as u64;
    let mapping = arena.file.map(offset, len, Access::ReadWrite)?;
    arena.file.commit(offset, len).inspect_err(|_| arena.file.discard(offset, len))?;
    let start = mapping.view_mut().as_mut_ptr();
    arena.regions.insert(start as usize, (offset, Kept::new(start as usize, len), mapping));
    Ok(start)
}

pub fn free(address: usize) -> Result<()> {
    let mut arena = ARENA.get().write().unwrap_or_else(PoisonError::into_inner);
    let freed = arena.as_mut().and_then(|arena| {
        let (offset, kept, mapping) = arena.regions.remove(&address)?;
        drop(kept);
        arena.file.discard(offset, mapping.view().len());
        Some(())
    });
    freed.ok_or_else(|| {
        error!(InvalidArgument, "{address:#x} is not from this process's gxclHostAlloc, or is already freed")
    })
}

/// Finds a buffer that lies wholly in one region. It never waits for another thread's allocation.
pub fn locate(buffer: View) -> Option<Place> {
    let arena = ARENA.get().try_read().ok()?;
    let arena = arena.as_ref()?;
    let (start, (region_offset, _, mapping)) = arena.regions.range(..=buffer.address()).next_back()?;
    let (offset_in_region, region_len) = (buffer.address() - start, mapping.view().len());
    let place = Place { arena: arena.location, region_offset: *region_offset, region_len, offset_in_region };
    (!buffer.is_empty() && offset_in_region + buffer.len() <= region_len).then_some(place)
}
