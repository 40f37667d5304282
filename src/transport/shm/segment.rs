//! One rank's mapping of its host's shared segment, and how ranks wake each other.
//!
//! Ranks here are local: they are numbered within the host. [`Segment::global_rank`] gives the communicator's rank.
#![allow(unsafe_code)]

use super::layout::{GPU_SCRATCH_BYTES, Offsets, RESERVED_HEADER_BYTES, RankSlot, Reserved, SegmentHeader};
use super::link_layout::{ControlBlock, queue_bytes};
use super::order::{Awaited, Sleepers};
use crate::counters::LiveCounters;
use crate::error::{OrSystem, Result, ensure};
use crate::schedule::shm::Geometry;
use crate::sys::socket::Doorbell;
use crate::sys::{Access, Mapping, MemoryFile, PAGE, ViewMut};
use crate::transport::Traffic;
use crate::types::MAX_RANKS;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, compiler_fence};

/// After announcing a sleep, a rank spins this many times, so that a store that a peer has just made can reach it.
const SPINS_BEFORE_SLEEP: u32 = 64;

pub struct Segment {
    /// This rank's local number.
    pub rank: usize,
    pub geometry: Geometry,
    pub file: MemoryFile,
    /// The socket on which this rank sleeps, and from which it wakes others.
    pub doorbell: Doorbell,
    /// Maps everything but the links.
    mapping: Mapping,
    offsets: Offsets,
    /// The size of each rank's counters.
    counter_words: usize,
    /// The address of the doorbell of local rank r is this plus r.
    first_doorbell: u64,
    /// The communicator's rank for each local rank, in rising order.
    global_ranks: Box<[usize]>,
}

/// A copy of what it takes to find things in a [`Segment`]. The compiler must reload the segment's own fields after
/// each atomic store, but can keep this copy in registers.
#[derive(Clone, Copy)]
pub struct SegmentView<'a> {
    pub segment: &'a Segment,
    pub rank: usize,
    pub geometry: Geometry,
    start: *const u8,
}

impl<'a> SegmentView<'a> {
    /// If there are two ranks, returns an equal view whose rank count and geometry the compiler knows as constants.
    #[inline(always)]
    pub fn specialized_for_two_ranks(self) -> Option<Self> {
        (self.ranks() == 2).then_some(Self { rank: self.rank % 2, geometry: Geometry::new(2), ..self })
    }

    #[inline(always)]
    pub fn ranks(self) -> usize {
        self.geometry.ranks
    }

    /// The other ranks, starting with the next one and wrapping around, so that not all ranks start on the same peer.
    #[inline(always)]
    pub fn peers(self) -> impl Iterator<Item = usize> + use<> {
        let rank = self.rank;
        let ranks = self.ranks();
        (1..ranks).map(move |distance| {
            if ranks == 2 {
                rank ^ 1
            } else if rank + distance < ranks {
                rank + distance
            } else {
                rank + distance - ranks
            }
        })
    }

    #[inline(always)]
    pub fn rank_slot(self, rank: usize) -> &'a RankSlot {
        assert!(rank < self.ranks());
        // SAFETY: the mapping has a slot for each rank after the segment header, and lives as long as the segment. A
        // slot is all atomics and cells, and valid when zeroed.
        unsafe { &*self.start.add(size_of::<SegmentHeader>()).cast::<RankSlot>().add(rank) }
    }

    #[inline(always)]
    pub fn own_slot(self) -> &'a RankSlot {
        self.rank_slot(self.rank)
    }

    /// `len` bytes of the data buffers, at an offset that [`Geometry`] has given.
    #[inline(always)]
    pub fn data_buffers(self, offset: usize, len: usize) -> ViewMut<'a> {
        self.segment.mapping.view_mut().slice(self.segment.offsets.data_buffers + offset, len)
    }
}

impl Segment {
    /// Creates the file of a segment for `ranks` ranks. Memory is committed only for the header. Each rank commits its
    /// own part when it attaches, so that the kernel takes those pages from that rank's NUMA node.
    pub fn create(ranks: usize) -> Result<MemoryFile> {
        let offsets = Offsets::new(&Geometry::new(ranks));
        let file = MemoryFile::create("gxcl-board")?;
        file.set_len(offsets.end)?;
        file.commit(0, size_of::<SegmentHeader>())?;
        Ok(file)
    }

    /// Maps the segment as local rank `rank`, in a communicator of `all_ranks` ranks. No rank may use the segment until
    /// all have attached.
    pub fn attach(
        file: MemoryFile,
        rank: usize,
        global_ranks: Box<[usize]>,
        all_ranks: usize,
        first_doorbell: u64,
    ) -> Result<Self> {
        assert!(rank < global_ranks.len() && global_ranks.len() <= MAX_RANKS);
        let geometry = Geometry::new(global_ranks.len());
        let offsets = Offsets::new(&geometry);
        ensure!(file.len()? == offsets.end, Remote, "the host's shared memory has an unexpected size");
        file.commit(Offsets::slot_of(rank) as u64, size_of::<RankSlot>())?;
        let own_data_buffers = offsets.data_buffers + rank * geometry.bytes_per_rank();
        file.commit(own_data_buffers as u64, geometry.bytes_per_rank())?;
        if rank == 0 && geometry.reply_buffer_bytes() > 0 {
            file.commit((offsets.data_buffers + geometry.reply_buffer_offset()) as u64, geometry.reply_buffer_bytes())?;
        }
        let counter_words = LiveCounters::words_for(all_ranks);
        file.commit(offsets.counters_of(rank) as u64, counter_words * size_of::<u64>())?;
        let mapping = file.map(0, offsets.links, Access::ReadWrite)?.hide_from_children();
        let doorbell = Doorbell::bind(first_doorbell.wrapping_add(rank as u64)).or_system("open a local socket")?;
        let segment =
            Self { rank, geometry, file, doorbell, mapping, offsets, counter_words, first_doorbell, global_ranks };
        segment.counters().start();
        Ok(segment)
    }

    #[inline(always)]
    fn header(&self) -> &SegmentHeader {
        // SAFETY: the mapping starts with the segment header, which is all atomics and cells, and valid when zeroed.
        unsafe { &*self.mapping.view().as_ptr().cast() }
    }

    #[inline(always)]
    pub fn view(&self) -> SegmentView<'_> {
        SegmentView { segment: self, rank: self.rank, geometry: self.geometry, start: self.mapping.view().as_ptr() }
    }

    #[inline(always)]
    pub fn rank_slot(&self, rank: usize) -> &RankSlot {
        self.view().rank_slot(rank)
    }

    #[inline(always)]
    pub fn own_slot(&self) -> &RankSlot {
        self.rank_slot(self.rank)
    }

    #[inline(always)]
    pub fn ranks(&self) -> usize {
        self.geometry.ranks
    }

    #[inline(always)]
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        self.view().peers()
    }

    /// The communicator's rank for a local rank.
    pub fn global_rank(&self, rank: usize) -> usize {
        self.global_ranks[rank]
    }

    /// The local number of a rank of the communicator that is on this host.
    pub fn local_rank_of(&self, member: usize) -> usize {
        self.global_ranks.binary_search(&member).expect("only ranks on this host are looked up")
    }

    /// Maps both directions of a link between this rank and `peer`. Only their control blocks get memory.
    pub(super) fn map_link(&self, peer: usize, traffic: Traffic) -> Result<Mapping> {
        assert!(peer != self.rank && peer < self.ranks());
        let offset = self.offsets.link(self.rank, peer, traffic);
        for queue in 0..2 {
            let start = queue * queue_bytes(self.ranks());
            self.commit_link(peer, traffic, start..start + size_of::<ControlBlock>())?;
        }
        let mapping = self.file.map(offset, self.offsets.link_bytes, Access::ReadWrite)?.hide_from_children();
        if traffic == Traffic::PointToPoint {
            // A receive from any source opens only the links whose other ends are open.
            self.rank_slot(peer).connected_peers.insert(self.rank);
        }
        Ok(mapping)
    }

    /// Gives memory to some bytes of a link. Without that, a shortage would be a SIGBUS at their first use.
    pub(super) fn commit_link(&self, peer: usize, traffic: Traffic, bytes: Range<usize>) -> Result<()> {
        self.file.commit(self.offsets.link(self.rank, peer, traffic) + bytes.start as u64, bytes.len())
    }

    #[inline(always)]
    pub fn counters(&self) -> LiveCounters<'_> {
        self.counters_of(self.rank)
    }

    #[inline(always)]
    pub fn counters_of(&self, rank: usize) -> LiveCounters<'_> {
        let bytes = self.mapping.view().slice(self.offsets.counters_of(rank), self.counter_words * size_of::<u64>());
        // SAFETY: the bytes start a page of the mapping, which lives as long as the segment. All ranks use them as atomics.
        LiveCounters::new(unsafe { std::slice::from_raw_parts(bytes.as_ptr().cast::<AtomicU64>(), self.counter_words) })
    }

    /// Maps a page of zeros that the ranks' GPU code shares. It has a byte for each local rank.
    pub fn map_gpu_flags(&self) -> Result<Mapping> {
        self.map_committed(self.offsets.gpu_memory, PAGE)
    }

    /// Maps the scratch memory of some local ranks' GPUs, which starts as zeros.
    pub fn map_gpu_scratch(&self, ranks: Range<usize>) -> Result<Mapping> {
        let offset = self.offsets.gpu_memory + (PAGE + ranks.start * GPU_SCRATCH_BYTES) as u64;
        self.map_committed(offset, ranks.len() * GPU_SCRATCH_BYTES)
    }

    fn map_committed(&self, offset: u64, len: usize) -> Result<Mapping> {
        self.file.commit(offset, len)?;
        Ok(self.file.map(offset, len, Access::ReadWrite)?.hide_from_children())
    }

    /// Whether `peer` has opened its point-to-point link to this rank.
    pub fn has_opened_link(&self, peer: usize) -> bool {
        self.own_slot().connected_peers.contains(peer)
    }

    /// Announces a sleep. The caller must poll once more before it sleeps on the doorbell, and sleep with a time limit.
    ///
    /// [`Self::wake_sleepers`] has no fence, which would cost a small call a third of its time. So a peer may miss the
    /// announcement while its own last store is still on its way. That store is given time to land before the last
    /// poll; the time limit covers the case, which the architectures allow, that it takes longer.
    pub fn announce_sleep(&self, awaited: Awaited) {
        self.sleepers().announce_sleep(self.rank, awaited);
        for _ in 0..SPINS_BEFORE_SLEEP {
            std::hint::spin_loop();
        }
    }

    /// Withdraws the announcement of a sleep, and discards the wake-ups that have arrived.
    pub fn end_sleep(&self) {
        self.sleepers().end_sleep(self.rank);
        self.doorbell.drain();
    }

    #[inline(always)]
    fn sleepers(&self) -> Sleepers<'_> {
        Sleepers { count: &self.header().sleepers, awaited: &self.header().awaited }
    }

    /// Wakes the peers that sleep until this rank acts. It costs one load if no rank sleeps.
    #[inline(always)]
    pub fn wake_sleepers(&self) {
        compiler_fence(SeqCst);
        if self.sleepers().are_any() {
            self.wake(Some(self.rank));
        }
    }

    /// Wakes every peer that sleeps, whomever it waits for.
    pub fn wake_all_sleepers(&self) {
        self.wake(None);
    }

    #[cold]
    fn wake(&self, actor: Option<usize>) {
        for peer in self.peers() {
            if self.sleepers().claim_wake_up(peer, actor) {
                self.wake_rank(peer);
            }
        }
    }

    /// Wakes a local rank, which may be this one, whether or not it has announced a sleep.
    pub fn wake_rank(&self, rank: usize) {
        self.doorbell.ring(self.first_doorbell.wrapping_add(rank as u64));
    }

    /// The bytes of the segment header that are set aside for `health`.
    #[inline(always)]
    pub fn reserved(&self) -> &Reserved<RESERVED_HEADER_BYTES> {
        &self.header().reserved
    }
}
