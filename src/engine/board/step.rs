//! Where the bytes of one step are.

use crate::engine::Collective;
use crate::plan::board::{Algorithm, Ranks, Schedule, peer_index};
use crate::reduce::{Folder, Kernel};
use crate::sys::cache::Way;
use crate::sys::{View, ViewMut};
use crate::transport::shm::{Borrower, Chart, Role};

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
    pub board: Chart<'a>,
    pub call: &'a Collective<'a>,
    pub schedule: &'a Schedule,
    pub lent: Lent,
    /// Within the call.
    pub index: u64,
    /// On the board.
    pub number: u64,
    /// The lines that this rank writes are likely to be in a reader's cache.
    pub overwrites_reader: bool,
    /// `None` in a brief call.
    pub borrower: Option<&'a Borrower>,
}

impl<'a> Step<'a> {
    #[inline(always)]
    pub fn post_payload(&self, writer: usize) -> ViewMut<'a> {
        self.board.seat(writer).post(self.number).payload()
    }

    #[inline(always)]
    fn way(&self, may_stream: bool) -> Option<Way> {
        // A brief call is small, and this lets its compiled form drop the question.
        self.borrower.and(Way::of_buffer(self.call.recv.len().max(self.call.send.len()), may_stream))
    }

    /// Copies a piece of the send buffer to the board.
    #[inline(always)]
    pub fn put(&self, target: ViewMut, piece: View) {
        let way = Way::over_readers_lines(piece.len(), self.overwrites_reader && self.board.board.streams_pay);
        target.copy_by(way.or(self.way(false).filter(|_| self.call.kernel.is_none())), piece);
    }

    /// Copies a piece to its place in the receive buffer.
    #[inline(always)]
    pub fn deliver(&self, target: ViewMut, piece: View) {
        // A call in place has just read the target's lines, and a rank that only reads has bandwidth to spare.
        let may_stream = match self.schedule.algorithm {
            _ if self.schedule.writers != Ranks::All => false,
            Algorithm::Spread => true,
            Algorithm::Deal => !self.call.send.overlaps(*self.call.recv),
            Algorithm::TwoShot => false,
        };
        target.copy_by(self.way(may_stream), piece);
    }

    #[inline(always)]
    pub fn fold(&self, folder: &mut Folder, kernel: Kernel, output: ViewMut, input_of: impl Fn(usize) -> View<'a>) {
        // Of two ranks, each reads the lines that it writes on the next lap.
        let is_traded = self.board.ranks() == 2 && !self.schedule.inline && self.schedule.writers == Ranks::All;
        let peer = self.board.rank ^ 1;
        let claims = is_traded && self.board.board.claims_pay && self.borrowed(peer, Role::Input, 0, 0).is_none();
        folder.fold_some(kernel, self.board.ranks(), claims.then_some(peer), output, input_of);
    }

    /// Folds the ranks' pieces into the output at `offset`, or else copies each writer's to its destination.
    #[inline(always)]
    pub fn consume(
        &self,
        folder: &mut Folder,
        offset: usize,
        destination: impl Fn(usize) -> ViewMut<'a>,
        piece_from: impl Fn(usize, usize) -> View<'a>,
    ) {
        if let Some(kernel) = self.call.kernel {
            let output = self.call.recv.clip(offset, self.schedule.piece);
            return self.fold(
                folder,
                kernel,
                output,
                #[inline(always)]
                |rank| piece_from(rank, output.len()),
            );
        }
        for writer in self.board.peers() {
            if self.schedule.writers.contains(writer) {
                let target = destination(writer);
                self.deliver(target, piece_from(writer, target.len()));
            }
        }
    }

    /// Where `writer` puts `len` bytes for everyone.
    #[inline(always)]
    pub fn tile(&self, writer: usize, len: usize) -> ViewMut<'a> {
        let geometry = &self.board.geometry;
        match self.schedule.writers {
            _ if self.schedule.inline => self.post_payload(writer).slice(0, len),
            // A root that has just been a reader finds these lines in its own cache.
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
