//! What is where in the shared segment.
//!
//! The segment is one memory file. It holds, in this order: the segment header, which all ranks write; a slot for each
//! rank; each rank's data buffers; each rank's counters; the links of each pair of ranks; and memory for GPUs.
//! Everything in it is valid when zeroed, and starts that way.
#![allow(unsafe_code)]

use super::link_layout;
use super::order::{CompletedSteps, SequenceFlag};
use crate::counters::LiveCounters;
use crate::schedule::shm::{Geometry, HEADERS_PER_RANK, INLINE_BYTES};
use crate::sys::{PAGE, ViewMut, cache};
use crate::transport::Traffic;
use crate::types::MAX_RANKS;
use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const RESERVED_BYTES_PER_RANK: usize = 37 * 128;
pub(super) const RESERVED_HEADER_BYTES: usize = 128;
/// The data buffers start this far into a page, which keeps copies clear of 4 KiB aliasing with page-aligned buffers.
const DATA_BUFFERS_PAGE_OFFSET: usize = 1024;
/// A pair of ranks has one link for each kind of [`Traffic`].
const LINKS_PER_PAIR: usize = 2;

// Processes share this layout, so it must not change with the version of crossbeam. A padded value takes two cache
// lines, since CPUs fetch them in pairs.
const _: () = assert!(size_of::<CachePadded<u8>>() == 128 && align_of::<CachePadded<u8>>() == 128);

/// Bytes of the segment that start as zeros, and that the transport never reads or writes.
#[repr(C, align(128))]
pub struct Reserved<const BYTES: usize>(UnsafeCell<[u8; BYTES]>);

impl<const BYTES: usize> Reserved<BYTES> {
    /// Views the bytes as a `T`. It does not compile unless a `T` fits.
    ///
    /// # Safety
    /// `T` must be valid when zeroed and safe for several processes to use at once, as atomics are. Every user of
    /// these bytes must name the same `T`.
    #[inline(always)]
    pub unsafe fn view_as<T>(&self) -> &T {
        const { assert!(size_of::<T>() <= BYTES && align_of::<T>() <= align_of::<Self>()) };
        // SAFETY: a `T` fits and is aligned, the bytes are in a cell, and the caller vouches for their contents.
        unsafe { &*self.0.get().cast() }
    }
}

/// The start of the segment.
#[repr(C)]
pub(super) struct SegmentHeader {
    /// Holds the status that all ranks write, which only `health` interprets.
    pub reserved: Reserved<RESERVED_HEADER_BYTES>,
    /// Counts the ranks that sleep. See [`super::order::Sleepers`].
    pub sleepers: CachePadded<AtomicU32>,
    /// Holds, for each sleeping rank, the peer that it waits for.
    pub awaited: [AtomicU32; MAX_RANKS],
}

/// What a rank publishes for one step of a collective, apart from its data buffer. The flag and the start of the
/// payload share a cache line, so a small call moves a single line between cores.
#[repr(C, align(128))]
pub struct StepHeader {
    pub flag: SequenceFlag,
    payload: UnsafeCell<[u8; INLINE_BYTES]>,
    /// The rank's widened scalar, in the first step of a pre-multiplied sum.
    pub scalar: AtomicU64,
}

impl StepHeader {
    /// Holds the data of a small call. In the first step of a large call, it says which buffers can be read directly.
    #[inline(always)]
    pub fn payload(&self) -> ViewMut<'_> {
        // SAFETY: the bytes are in a cell that outlives the view, and the flag orders their use between ranks.
        unsafe { ViewMut::from_raw(self.payload.get().cast(), INLINE_BYTES) }
    }

    /// Prefetches for writing the cache lines of the flag and of a payload of `bytes`, so that the stores need not wait.
    #[inline(always)]
    pub fn prefetch_for_write(&self, bytes: usize) {
        cache::prefetch_for_write(std::ptr::from_ref(self).cast());
        if let Some(line) = self.second_line(bytes) {
            cache::prefetch_for_write(line);
        }
    }

    /// Starts to fetch the part of a payload of `bytes` that is not in the flag's cache line.
    #[inline(always)]
    pub fn prefetch_payload(&self, bytes: usize) {
        if let Some(line) = self.second_line(bytes) {
            cache::prefetch(line);
        }
    }

    /// The address of the header's second cache line, if a payload of `bytes` reaches into it.
    #[inline(always)]
    fn second_line(&self, bytes: usize) -> Option<*const u8> {
        let is_reached = std::mem::offset_of!(Self, payload) + bytes > cache::LINE_BYTES;
        is_reached.then_some(std::ptr::from_ref(self).cast::<u8>().wrapping_add(cache::LINE_BYTES))
    }
}

/// Tells peers how to open the file behind a rank's `gxclHostAlloc` memory, and counts those that can.
#[repr(C)]
pub(super) struct PublishedArena {
    /// The process id is 0 until the rank has used such memory in a call.
    process_id: AtomicU64,
    descriptor: AtomicU64,
    inode: AtomicU64,
    /// The number of peers that have been able to open the file.
    pub readers: AtomicU32,
}

impl PublishedArena {
    /// Publishes a [`crate::sys::MemoryFile::location`], unless that has been done.
    pub fn publish(&self, [process_id, descriptor, inode]: [u64; 3]) {
        if self.process_id.load(Relaxed) == 0 {
            self.inode.store(inode, Relaxed);
            self.descriptor.store(descriptor, Relaxed);
            // The process id goes last, because it tells peers that the rest is there.
            self.process_id.store(process_id, Release);
        }
    }

    pub fn is_published(&self) -> bool {
        self.process_id.load(Acquire) != 0
    }

    pub fn location(&self) -> [u64; 3] {
        [self.process_id.load(Acquire), self.descriptor.load(Relaxed), self.inode.load(Relaxed)]
    }
}

/// A set of ranks, with one bit for each, to which any rank can add.
#[repr(C)]
pub struct AtomicRankSet([AtomicU64; MAX_RANKS / 64]);

impl AtomicRankSet {
    pub fn insert(&self, rank: usize) {
        self.0[rank / 64].fetch_or(1 << (rank % 64), Release);
    }

    pub fn contains(&self, rank: usize) -> bool {
        self.0[rank / 64].load(Acquire) & (1 << (rank % 64)) != 0
    }

    /// Lists the ranks in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().map(|word| word.load(Acquire)).enumerate().filter(|&(_, word)| word != 0);
        words.flat_map(|(index, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * index + bit))
    }
}

/// The CPU on which a rank last waited. It holds the number plus one, so that 0 means none.
#[repr(C)]
pub struct LastCpu(AtomicU32);

impl LastCpu {
    pub fn set(&self, cpu: usize) {
        // Even a store of the same value would take the cache line from the peers.
        if self.get() != Some(cpu) {
            self.0.store(cpu as u32 + 1, Relaxed);
        }
    }

    pub fn get(&self) -> Option<usize> {
        (self.0.load(Relaxed) as usize).checked_sub(1)
    }
}

/// The part of the segment that describes one rank.
#[repr(C)]
pub struct RankSlot {
    step_headers: [StepHeader; HEADERS_PER_RANK as usize],
    /// Counts the steps that the rank has completed. Where collectives run over links, it counts whole calls instead.
    pub completed_steps: CachePadded<CompletedSteps>,
    /// Only a rank that has a CPU balancer sets this.
    pub last_cpu: CachePadded<LastCpu>,
    /// Holds the status of this rank, which only `health` interprets.
    pub reserved: Reserved<RESERVED_BYTES_PER_RANK>,
    pub(super) arena: PublishedArena,
    /// The peers that have opened their point-to-point link to this rank.
    pub(super) connected_peers: AtomicRankSet,
}

impl RankSlot {
    #[inline(always)]
    pub fn step_header(&self, step: u64) -> &StepHeader {
        &self.step_headers[(step % HEADERS_PER_RANK) as usize]
    }
}

/// The room for one GPU's scratch memory. Like a link, it takes no memory unless it is used.
pub const GPU_SCRATCH_BYTES: usize = 14 << 20;

/// The room for one rank's counters. Only the part for the peers that it has takes memory.
const COUNTER_BYTES: usize = (LiveCounters::words_for(MAX_RANKS) * size_of::<u64>()).next_multiple_of(PAGE);

/// Where the parts of the segment begin in its file.
pub(super) struct Offsets {
    pub data_buffers: usize,
    counters: usize,
    pub links: usize,
    /// One page for the ranks' GPUs, and then the scratch memory of each.
    pub gpu_memory: u64,
    pub end: u64,
    /// The size of one link, with both its directions.
    pub link_bytes: usize,
}

impl Offsets {
    pub fn new(geometry: &Geometry) -> Self {
        let ranks = geometry.ranks;
        let data_buffers = Self::slot_of(ranks).next_multiple_of(PAGE) + DATA_BUFFERS_PAGE_OFFSET;
        let counters = (data_buffers + geometry.total_bytes()).next_multiple_of(PAGE);
        let links = counters + ranks * COUNTER_BYTES;
        let link_bytes = link_layout::link_bytes(ranks);
        let gpu_memory = links + pairs_among(ranks) * LINKS_PER_PAIR * link_bytes;
        let end = gpu_memory + PAGE + ranks * GPU_SCRATCH_BYTES;
        Self { data_buffers, counters, links, gpu_memory: gpu_memory as u64, end: end as u64, link_bytes }
    }

    pub fn slot_of(rank: usize) -> usize {
        size_of::<SegmentHeader>() + rank * size_of::<RankSlot>()
    }

    #[inline(always)]
    pub fn counters_of(&self, rank: usize) -> usize {
        self.counters + rank * COUNTER_BYTES
    }

    /// Where a link between two different ranks begins. Pairs are sorted by their higher rank, and then their lower.
    pub fn link(&self, one: usize, other: usize, traffic: Traffic) -> u64 {
        let pair = pairs_among(one.max(other)) + one.min(other);
        (self.links + (pair * LINKS_PER_PAIR + traffic as usize) * self.link_bytes) as u64
    }
}

fn pairs_among(ranks: usize) -> usize {
    ranks * (ranks - 1) / 2
}
