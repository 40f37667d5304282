//! Reading a peer's `gxclHostAlloc` buffers in place.
//!
//! A loan changes only where a reader finds a writer's bytes, never the algorithm, so each rank decides for itself and
//! any mix of buffers works. A rank lends only once every peer has shown that it can open the rank's arena; until
//! then, and where `/proc` is closed to them, its data goes through the tiles.

use super::{Board, arena};
use crate::error::{Error, Result, error};
use crate::sys::{Access, Mapping, MemoryFile, View, ViewMut, clock};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{Ordering::*, fence};
use std::time::Duration;

/// Beyond this many, cached mappings are dropped and made again on demand.
const CACHED_REGIONS: usize = 1024;

#[derive(Clone, Copy)]
pub enum Role {
    Input,
    Output,
}

/// A loan in a post is three words: the region's offset, its length (0 for no loan), and the buffer's offset in it.
const LOAN_WORDS: usize = 3;

impl Board {
    /// Notes in a post's payload whether peers may read `buffer` in place, and returns that.
    pub fn lend(&self, payload: ViewMut, role: Role, buffer: View) -> bool {
        let seat = self.own_seat();
        let place = arena::locate(buffer).filter(|place| {
            if seat.arena[0].load(Relaxed) == 0 {
                // The process id goes last: it tells peers that the rest is there.
                seat.arena.iter().zip(place.arena).rev().for_each(|(cell, word)| cell.store(word, Release));
            }
            seat.arena_readers.load(Relaxed) as usize == self.ranks() - 1
        });
        let words = place.as_ref().map(|at| [at.region_offset, at.region_len as u64, at.offset_in_region as u64]);
        for (index, word) in words.unwrap_or_default().into_iter().enumerate() {
            payload.set_word(role as usize * LOAN_WORDS + index, word);
        }
        place.is_some()
    }

    /// A dying process loses its entries in `/proc` a moment before its lifeline is cut.
    #[cold]
    fn imminent_loss_of(&self, peer: usize) -> Option<Error> {
        (0..200).find_map(|_| self.loss_of(peer).or_else(|| (clock::sleep(Duration::from_millis(1)), None).1))
    }

    fn open_arena(&self, peer: usize) -> Result<MemoryFile> {
        MemoryFile::open_located(self.seat(peer).arena.each_ref().map(|cell| cell.load(Acquire)), &self.file)
    }
}

#[derive(Clone, Default)]
struct Lender {
    probed: bool,
    /// By role: the region and the buffer's offset in it.
    loans: [Option<(Arc<Mapping>, usize)>; 2],
}

/// The loans that this rank holds in the current call.
pub struct Borrower {
    lenders: Vec<Lender>,
    regions: HashMap<(usize, u64), Arc<Mapping>>,
    holds_any: bool,
}

impl Borrower {
    pub fn new(ranks: usize) -> Self {
        Self { lenders: vec![Lender::default(); ranks], regions: HashMap::new(), holds_any: false }
    }

    /// Tells the peers that would like to lend whether this rank can read their memory.
    pub fn probe(&mut self, board: &Board) {
        for peer in board.peers() {
            let (lender, seat) = (&mut self.lenders[peer], board.seat(peer));
            if !lender.probed && seat.arena[0].load(Acquire) != 0 {
                lender.probed = true;
                if board.open_arena(peer).is_ok() {
                    seat.arena_readers.fetch_add(1, Relaxed);
                }
            }
        }
    }

    /// Maps what the payload of `peer`'s first post lends.
    pub fn borrow(&mut self, board: &Board, peer: usize, payload: View) -> Result<()> {
        for role in [Role::Input, Role::Output] {
            let [region, len, offset] = [0, 1, 2].map(|index| payload.word(role as usize * LOAN_WORDS + index));
            if len == 0 {
                continue;
            }
            if !self.regions.contains_key(&(peer, region)) {
                let mapping = board.open_arena(peer).and_then(|file| file.map(region, len as usize, Access::Read));
                let mapping = mapping.map_err(|cause| board.imminent_loss_of(peer).unwrap_or(cause))?;
                if self.regions.len() >= CACHED_REGIONS {
                    self.regions.clear();
                }
                self.regions.insert((peer, region), Arc::new(mapping.hide_from_children()));
            }
            self.lenders[peer].loans[role as usize] = Some((self.regions[&(peer, region)].clone(), offset as usize));
            self.holds_any = true;
        }
        Ok(())
    }

    /// `peer`'s buffer, if it is lent.
    #[inline]
    pub fn buffer(&self, peer: usize, role: Role) -> Option<View<'_>> {
        if !self.holds_any {
            return None;
        }
        let (region, offset) = self.lenders[peer].loans[role as usize].as_ref()?;
        Some(region.view().clip(*offset, usize::MAX))
    }

    /// Checks, after reading, that no lender had left the call and so might have reused its buffer.
    #[inline]
    pub fn confirm(&self, board: &Board) -> Result<()> {
        if !self.holds_any {
            return Ok(());
        }
        fence(Acquire);
        let left =
            |&peer: &usize| self.lenders[peer].loans.iter().any(Option::is_some) && !board.seat(peer).fate.is_present();
        match board.peers().find(left) {
            Some(peer) => Err(board.loss_of(peer).unwrap_or_else(|| error!(Internal, "a lender came back"))),
            None => Ok(()),
        }
    }

    #[inline]
    pub fn give_back(&mut self) {
        if std::mem::take(&mut self.holds_any) {
            self.lenders.iter_mut().for_each(|lender| lender.loans = [None, None]);
        }
    }
}
