//! Where the bytes of one step are.

use super::Run;
use crate::engine::Collective;
use crate::plan::board::{Algorithm, Ranks, Schedule, peer_index};
use crate::sys::{View, ViewMut};
use crate::transport::shm::{Board, Borrower, Role};

/// With its input and its peers', an output of this size does not stay in a shared cache.
const STREAM_BYTES: usize = 12 << 20;

/// Which of this rank's buffers peers read in place, so that it need not copy them to the board.
#[derive(Clone, Copy, Default)]
pub struct Lent {
    pub input: bool,
    pub output: bool,
}

impl Lent {
    #[inline]
    pub fn any(self) -> bool {
        self.input | self.output
    }
}

pub struct Step<'a> {
    pub board: &'a Board,
    pub call: &'a Collective<'a>,
    pub schedule: &'a Schedule,
    pub lent: Lent,
    /// Within the call.
    pub index: u64,
    number: u64,
    borrower: Option<&'a Borrower>,
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn new(
        board: &'a Board,
        borrower: Option<&'a Borrower>,
        call: &'a Collective,
        run: &'a Run,
        base: u64,
        index: u64,
    ) -> Self {
        Self { board, call, schedule: &run.schedule, lent: run.lent, index, number: base + index, borrower }
    }

    #[inline(always)]
    pub fn post_payload(&self, writer: usize) -> ViewMut<'a> {
        self.board.seat(writer).post(self.number).payload()
    }

    /// Copies a piece to its place in the receive buffer.
    #[inline(always)]
    pub fn deliver(&self, target: ViewMut, piece: View) {
        let Self { call, schedule, .. } = self;
        // An all-to-all in place has just read the target's lines, and a rank that only reads has bandwidth to spare.
        let pays = || {
            schedule.writers == Ranks::All && !(schedule.algorithm == Algorithm::Deal && call.send.overlaps(*call.recv))
        };
        if self.borrower.is_some() && call.recv.len() >= STREAM_BYTES && pays() {
            target.stream_from(piece)
        } else {
            target.copy_from(piece)
        }
    }

    /// Where `writer` puts `len` bytes for everyone.
    #[inline(always)]
    pub fn tile(&self, writer: usize, len: usize) -> ViewMut<'a> {
        let geometry = &self.board.geometry;
        match self.schedule.writers {
            _ if self.schedule.inline => self.post_payload(writer).slice(0, len),
            // Whoever the root is, it has read or written these lines last.
            Ranks::Only(_) => self.board.tiles(geometry.fixed_tile_at(self.number, 0), len),
            _ => self.board.tiles(geometry.tile_at(self.number, writer), len),
        }
    }

    /// Where `writer` puts `len` bytes for `reader`.
    #[inline(always)]
    pub fn cell(&self, writer: usize, reader: usize, len: usize) -> ViewMut<'a> {
        if self.schedule.inline {
            return self.post_payload(writer).slice(peer_index(writer, reader) * self.schedule.piece, len);
        }
        self.board.tiles(self.board.geometry.cell_at(self.number, writer, reader), len)
    }

    /// `len` bytes at `offset` of `writer`'s buffer, if that is lent.
    #[inline(always)]
    pub fn borrowed(&self, writer: usize, role: Role, offset: usize, len: usize) -> Option<View<'a>> {
        Some(self.borrower?.buffer(writer, role)?.clip(offset, len))
    }
}
