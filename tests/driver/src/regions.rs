//! The table of all memory that the driver knows.
//!
//! Memory that only a GPU may touch has two ranges of addresses. The program gets one that faults on any access, and
//! the bytes are in the other, its *backing*.

use crate::status::*;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, RwLock};

static REGIONS: RwLock<BTreeMap<u64, Region>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Device {
        owner: usize,
    },
    /// Device memory of another process.
    Imported,
    Managed,
    Pinned,
    /// Registered host memory, at the CPU's address. The GPU has another address for it.
    Registered {
        device_address: u64,
    },
    /// Registered host memory, at the GPU's address.
    RegisteredAlias,
}

#[derive(Clone)]
pub struct Region {
    pub start: u64,
    pub len: usize,
    /// The address at which the bytes really are.
    pub backing: usize,
    pub kind: MemoryKind,
    /// The file that is mapped at `backing`. It is `None` if the memory is the program's own.
    pub file: Option<Arc<File>>,
}

impl Region {
    /// Returns the region that contains an address.
    pub fn at(address: u64) -> Option<Self> {
        let regions = REGIONS.read().unwrap();
        let (_, region) = regions.range(..=address).next_back()?;
        (address < region.start + region.len as u64).then(|| region.clone())
    }

    /// Adds the region to the table, and returns its start.
    pub fn insert(self) -> u64 {
        let start = self.start;
        REGIONS.write().unwrap().insert(start, self);
        start
    }

    /// Forgets all memory of a device, as a reset does.
    pub fn remove_all_of(device: usize) {
        REGIONS.write().unwrap().retain(|_, region| region.kind != MemoryKind::Device { owner: device });
    }

    pub fn remove(start: u64) {
        REGIONS.write().unwrap().remove(&start);
    }
}

/// Returns where the bytes at an address really are. An address that the driver does not know is pageable memory.
pub fn backing_of(address: u64, len: usize) -> Outcome<*mut u8> {
    let Some(region) = Region::at(address) else { return Ok(address as *mut u8) };
    let offset = (address - region.start) as usize;
    require(offset + len <= region.len, INVALID_VALUE)?;
    Ok((region.backing + offset) as *mut u8)
}

/// Which memory one device may access.
#[derive(Default)]
pub struct AddressSpace {
    ordinal: usize,
    /// Bit n is set if access to device n has been enabled.
    peers: AtomicU64,
}

impl AddressSpace {
    pub fn of_device(ordinal: usize) -> Self {
        Self { ordinal, peers: AtomicU64::new(0) }
    }

    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    pub fn enable_peer_access(&self, peer: usize) -> Outcome {
        let bit = 1 << peer;
        let before = self.peers.fetch_or(bit, SeqCst);
        require(before & bit == 0, PEER_ACCESS_ALREADY_ENABLED)
    }

    pub fn can_access(&self, region: &Region) -> bool {
        match region.kind {
            MemoryKind::Device { owner } => owner == self.ordinal || self.peers.load(SeqCst) & (1 << owner) != 0,
            MemoryKind::Registered { .. } => false,
            _ => true,
        }
    }

    pub fn is_peer_memory(&self, region: &Region) -> bool {
        match region.kind {
            MemoryKind::Device { owner } => owner != self.ordinal,
            kind => kind == MemoryKind::Imported,
        }
    }
}
