//! Whom a call on the board waits for. Without a run, it is a finalize, which waits for the peers to make this rank's
//! calls.

use super::{BoardEngine, Run};
use crate::error::Error;
use crate::health;
use crate::plan::board::{Algorithm, Ranks, WINDOW};
use crate::transport::shm::Awaited;

impl Run {
    /// Otherwise a stalled run waits for a peer to be done with a slot or a loan.
    pub fn awaits_posts(&self) -> bool {
        self.taken < self.posted
    }
}

impl BoardEngine {
    pub fn is_settled(&mut self) -> bool {
        let laggard = self.board.peers().find(|&peer| self.needs(None, peer));
        self.awaited = laggard.unwrap_or(0);
        laggard.is_none()
    }

    pub fn awaited(&self) -> Awaited {
        Awaited::Rank(self.awaited)
    }

    /// Whether `peer` has yet to finish its part.
    fn needs(&self, run: Option<&Run>, peer: usize) -> bool {
        let seat = self.board.seat(peer);
        match run {
            Some(run) => seat.done.get() < self.base + run.schedule.steps,
            None => !self.agreed && seat.journal.calls() < self.board.own_seat().journal.calls(),
        }
    }

    /// The peers that hold up the very next step, each with the step's chain depth.
    pub fn blockers(&self, run: Option<&Run>) -> impl Iterator<Item = (usize, u32)> {
        let is_result = |run: &Run| run.schedule.algorithm == Algorithm::TwoShot && run.taken % (2 * WINDOW) >= WINDOW;
        let depth = 1 + u32::from(run.is_some_and(is_result));
        let blocks = move |&peer: &usize| match run {
            Some(run) if run.awaits_posts() => {
                let (number, posters) =
                    (self.base + run.taken, if run.taken == 0 { Ranks::All } else { run.schedule.writers });
                posters.contains(peer) && self.board.seat(peer).post(number).stamp.history_at(number).is_none()
            }
            Some(_) => peer == self.awaited,
            None => self.needs(None, peer),
        };
        self.board.peers().filter(blocks).map(move |peer| (peer, depth))
    }

    /// Why the call can never finish, if that is so.
    #[cold]
    pub fn obstacle(&self, run: Option<&Run>) -> Option<Error> {
        let board = &*self.board;
        board.peers().filter(|&peer| self.needs(run, peer)).find_map(|peer| {
            // The peer may do its part at any moment, so the need is checked again after the finding.
            let loss = board.loss_of(peer);
            let overtook = board.seat(peer).journal.calls() > board.own_seat().journal.calls();
            self.needs(run, peer).then(|| loss.or_else(|| overtook.then(|| health::mismatch(board, peer))))?
        })
    }
}
