//! A rank's mapping of its host's board. Ranks here are numbered within the host.
#![allow(unsafe_code)]

use super::lane;
use super::layout::{Hall, Offsets, Seat};
use super::order::{Awaited, Sleepers};
use crate::error::{OrSystem, Result, ensure};
use crate::plan::board::Geometry;
use crate::sys::socket::Doorbell;
use crate::sys::{Access, Mapping, MemoryFile, ViewMut, cpu_model};
use crate::transport::Traffic;
use crate::types::MAX_RANKS;
use std::sync::atomic::{Ordering::*, compiler_fence};

pub struct Board {
    pub rank: usize,
    pub geometry: Geometry,
    pub file: MemoryFile,
    pub doorbell: Doorbell,
    /// See [`cpu_model::claims_pay`].
    pub claims_pay: bool,
    /// See [`cpu_model::streams_pay`].
    pub streams_pay: bool,
    mapping: Mapping,
    offsets: Offsets,
    /// Rank r's doorbell is this plus r.
    first_doorbell: u64,
    /// Each seat's rank in the communicator.
    members: Box<[usize]>,
}

/// Where a board's seats and tiles are. Unlike the board's own fields, a copy stays in registers across atomic stores.
#[derive(Clone, Copy)]
pub struct Chart<'a> {
    pub board: &'a Board,
    pub rank: usize,
    pub geometry: Geometry,
    start: *const u8,
}

impl<'a> Chart<'a> {
    /// The same for a board of two ranks, which the compiler then knows.
    #[inline(always)]
    pub fn of_pair(self) -> Option<Self> {
        (self.ranks() == 2).then_some(Self { rank: self.rank % 2, geometry: Geometry::new(2), ..self })
    }

    #[inline(always)]
    pub fn ranks(self) -> usize {
        self.geometry.ranks
    }

    /// The other ranks, from the next one round, so that they do not all start on the same peer.
    #[inline(always)]
    pub fn peers(self) -> impl Iterator<Item = usize> + use<> {
        let (rank, ranks) = (self.rank, self.ranks());
        (1..ranks).map(move |step| {
            if ranks == 2 {
                rank ^ 1
            } else if rank + step < ranks {
                rank + step
            } else {
                rank + step - ranks
            }
        })
    }

    #[inline(always)]
    pub fn seat(self, rank: usize) -> &'a Seat {
        assert!(rank < self.ranks());
        // SAFETY: a seat for each rank follows the hall. It is all atomics and cells, and valid when zeroed.
        unsafe { &*self.start.add(size_of::<Hall>()).cast::<Seat>().add(rank) }
    }

    #[inline(always)]
    pub fn own_seat(self) -> &'a Seat {
        self.seat(self.rank)
    }

    /// `len` bytes at an offset from [`Geometry`].
    #[inline(always)]
    pub fn tiles(self, offset: usize, len: usize) -> ViewMut<'a> {
        self.board.mapping.view_mut().slice(self.board.offsets.tiles + offset, len)
    }
}

impl Board {
    pub fn create(ranks: usize) -> Result<MemoryFile> {
        let offsets = Offsets::new(&Geometry::new(ranks));
        let file = MemoryFile::create("gxcl-board")?;
        file.set_len(offsets.end)?;
        file.commit(0, offsets.tiles)?;
        Ok(file)
    }

    /// Takes seat `rank`. No peer may use the board until all have attached.
    pub fn attach(file: MemoryFile, rank: usize, members: Box<[usize]>, first_doorbell: u64) -> Result<Self> {
        assert!(rank < members.len() && members.len() <= MAX_RANKS);
        let geometry = Geometry::new(members.len());
        let offsets = Offsets::new(&geometry);
        ensure!(file.len()? == offsets.end, Remote, "the host's shared memory has an unexpected size");
        file.commit((offsets.tiles + rank * geometry.share()) as u64, geometry.share())?;
        let mapping = file.map(0, offsets.lanes, Access::ReadWrite)?.hide_from_children();
        let doorbell = Doorbell::bind(first_doorbell.wrapping_add(rank as u64)).or_system("open a local socket")?;
        Ok(Self {
            rank,
            geometry,
            file,
            doorbell,
            claims_pay: cpu_model::claims_pay(),
            streams_pay: cpu_model::streams_pay(),
            mapping,
            offsets,
            first_doorbell,
            members,
        })
    }

    #[inline(always)]
    fn hall(&self) -> &Hall {
        // SAFETY: the mapping starts with the hall, which is all atomics.
        unsafe { &*self.mapping.view().as_ptr().cast() }
    }

    #[inline(always)]
    pub fn chart(&self) -> Chart<'_> {
        Chart { board: self, rank: self.rank, geometry: self.geometry, start: self.mapping.view().as_ptr() }
    }

    #[inline(always)]
    pub fn seat(&self, rank: usize) -> &Seat {
        self.chart().seat(rank)
    }

    #[inline(always)]
    pub fn own_seat(&self) -> &Seat {
        self.seat(self.rank)
    }

    #[inline(always)]
    pub fn ranks(&self) -> usize {
        self.geometry.ranks
    }

    #[inline(always)]
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        self.chart().peers()
    }

    /// The communicator's rank for a seat.
    pub fn member(&self, rank: usize) -> usize {
        self.members[rank]
    }

    pub fn seat_of(&self, member: usize) -> usize {
        self.members.binary_search(&member).expect("only members of the board are looked up")
    }

    /// Maps the two lanes between this rank and `peer`, and tells it so.
    pub(super) fn open_lanes(&self, peer: usize, traffic: Traffic) -> Result<Mapping> {
        let (low, high, len) = (self.rank.min(peer), self.rank.max(peer), lane::pair_bytes(self.ranks()));
        assert!(low < high && high < self.ranks());
        let offset = (self.offsets.lanes + (high * (high - 1) + 2 * low + traffic as usize) * len) as u64;
        self.file.commit(offset, len)?;
        let mapping = self.file.map(offset, len, Access::ReadWrite)?.hide_from_children();
        if traffic == Traffic::Transfers {
            self.seat(peer).callers[self.rank / 64].fetch_or(1 << (self.rank % 64), Release);
        }
        Ok(mapping)
    }

    pub fn has_called(&self, peer: usize) -> bool {
        self.own_seat().callers[peer / 64].load(Acquire) >> (peer % 64) & 1 == 1
    }

    /// Announces a sleep. The caller must poll once more before it sleeps on the doorbell, and sleep with a time limit.
    ///
    /// [`Self::wake_watchers`] has no fence, which would cost a small call a third of its time. So a peer may miss the
    /// announcement while its own last store is still on its way. That store is given time to land before the last
    /// poll; the time limit covers the case, which the architectures allow, that it takes longer.
    pub fn lie_down(&self, awaited: Awaited) {
        self.sleepers().lie_down(self.rank, awaited);
        (0..64).for_each(|_| std::hint::spin_loop());
    }

    pub fn get_up(&self) {
        self.sleepers().get_up(self.rank);
        self.doorbell.silence();
    }

    #[inline(always)]
    fn sleepers(&self) -> Sleepers<'_> {
        Sleepers { count: &self.hall().sleepers, awaited: &self.hall().awaited }
    }

    /// Wakes those who sleep until this rank acts.
    #[inline(always)]
    pub fn wake_watchers(&self) {
        compiler_fence(SeqCst);
        if self.sleepers().are_any() {
            self.wake(Some(self.rank));
        }
    }

    #[cold]
    pub(super) fn wake(&self, actor: Option<usize>) {
        self.peers().filter(|&peer| self.sleepers().claim(peer, actor)).for_each(|peer| self.ring(peer));
    }

    pub fn ring(&self, rank: usize) {
        self.doorbell.ring(self.first_doorbell.wrapping_add(rank as u64));
    }

    #[inline(always)]
    pub fn alarm_is_raised(&self) -> bool {
        self.hall().alarm.load(Acquire) != 0
    }

    pub fn raise_alarm(&self) {
        self.hall().alarm.store(1, Release);
    }
}
