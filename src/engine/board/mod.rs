//! Collectives on the board.
//!
//! All ranks number the steps of their calls alike. In a call's first step every rank posts, whatever the algorithm,
//! and a rank reads nothing before it has seen every peer's post carry its own history hash: agreement costs no round
//! trip. A rank writes a slot or a post again only when every peer is done with the step that used it last.

mod brief;
mod counts;
mod deal;
mod spread;
mod stall;
mod step;
mod tenancy;
mod two_shot;

pub use brief::Attempt;

use super::Collective;
use crate::error::Result;
use crate::health;
use crate::plan::board::{Algorithm, Ranks, Schedule, WINDOW};
use crate::reduce::{DefaultFloatMode, Folder, widen_scalar};
use crate::sys::{Scratch, View};
use crate::transport::Link;
use crate::transport::shm::{Board, Borrower, Floor, Role};
use crate::types::{Kind, Progress};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use step::{Lent, Step};
use tenancy::Tenancy;

pub struct BoardEngine {
    board: Arc<Board>,
    /// The first step of the current or next call.
    base: u64,
    floor: Floor,
    tenancy: Tenancy,
    pub(super) history: u64,
    /// Whether all peers have been seen to share `history`.
    agreed: bool,
    /// Who held up the last poll.
    awaited: usize,
    folder: Folder,
    borrower: Borrower,
    /// Results that a rank without a receive buffer has yet to publish.
    scratch: Scratch,
    pub(super) lanes: Vec<Option<Box<dyn Link>>>,
}

/// How far one call has come. Steps count from the call's first.
pub struct Run {
    schedule: Schedule,
    posted: u64,
    taken: u64,
    /// The ranks below this have posted step `taken`.
    seen: usize,
    lent: Lent,
}

impl Run {
    fn new(call: &Collective, board: &Board) -> Self {
        let mut schedule = Schedule::choose(&call.descriptor, &board.geometry);
        if call.descriptor.is_empty() {
            schedule.steps = 0;
        }
        Self { schedule, posted: 0, taken: 0, seen: 0, lent: Lent::default() }
    }

    fn step<'a>(&'a self, engine: (&'a Board, &'a Borrower, u64), call: &'a Collective, index: u64) -> Step<'a> {
        let ((board, borrower, base), Self { schedule, lent, .. }) = (engine, self);
        Step {
            board: board.chart(),
            call,
            schedule,
            lent: *lent,
            index,
            number: base + index,
            overwrites_reader: false,
            borrower: Some(borrower),
        }
    }
}

/// The steps that every peer is done with. `laggard` gets the peer that is furthest behind.
#[inline(never)]
fn slowest(board: &Board, laggard: &mut usize) -> u64 {
    let steps;
    (steps, *laggard) = board.peers().map(|peer| (board.seat(peer).done.get(), peer)).min().unwrap_or((u64::MAX, 0));
    steps
}

impl BoardEngine {
    pub fn new(board: Arc<Board>) -> Self {
        let (folder, borrower) = (Folder::new(board.ranks()), Borrower::new(board.ranks()));
        Self {
            lanes: (0..board.ranks()).map(|_| None).collect(),
            board,
            base: 0,
            floor: Floor::default(),
            tenancy: Tenancy::default(),
            history: 0,
            agreed: true,
            awaited: 0,
            folder,
            borrower,
            scratch: Scratch::default(),
        }
    }

    pub fn begin(&mut self, call: &Collective) -> Run {
        self.history = call.recorded().chain(self.history);
        self.agreed = false;
        self.board.own_seat().journal.record(call.recorded(), self.history);
        Run::new(call, &self.board)
    }

    /// Writes and reads what can be, a bounded amount. After any progress the caller must wake the board's watchers.
    pub fn advance(&mut self, call: &Collective, run: &mut Run) -> Result<Progress> {
        let mut moved = false;
        if run.schedule.algorithm == Algorithm::TwoShot && run.posted == 0 {
            self.scratch.reserve(two_shot::scratch_bytes(call, &run.schedule))?;
        }
        while run.posted < run.schedule.steps.min(run.taken + WINDOW) && self.publish(call, run) {
            run.posted += 1;
            moved = true;
        }
        if run.taken < run.posted && self.consume(call, run)? {
            run.taken += 1;
            self.board.own_seat().done.set(self.base + run.taken);
            moved = true;
        }
        let end = self.base + run.schedule.steps;
        if run.taken < run.schedule.steps
            || (run.lent.any() && !self.floor.has_reached(end, || slowest(&self.board, &mut self.awaited)))
        {
            return Ok(Progress::moved_if(moved));
        }
        self.base = end;
        self.borrower.give_back();
        Ok(Progress::Done)
    }

    fn publish(&mut self, call: &Collective, run: &mut Run) -> bool {
        let (index, number) = (run.posted, self.base + run.posted);
        let writes = run.schedule.writers.contains(self.board.rank) && self.board.ranks() > 1;
        let posts = writes || index == 0;
        let reuse_distance = run.schedule.reuse_distance(writes);
        if posts && !self.floor.allows(number, reuse_distance, || slowest(&self.board, &mut self.awaited)) {
            return false;
        }
        if index == 0 && (run.schedule.lendable || call.scalar.is_some()) {
            self.declare(call, run, writes);
        }
        let overwrites_reader = self.tenancy.enter(self.board.chart(), &run.schedule, number);
        let step = Step { overwrites_reader, ..run.step((&self.board, &self.borrower, self.base), call, index) };
        let counts = counts::is_due(&step);
        match run.schedule.algorithm {
            _ if !writes => {}
            Algorithm::Deal if counts => counts::publish(&step),
            Algorithm::Deal => deal::publish(&step),
            Algorithm::TwoShot => two_shot::publish(&step, &self.scratch),
            Algorithm::Spread => spread::publish(&step),
        }
        if posts {
            self.board.own_seat().post(number).stamp.set(number, self.history);
        }
        // After the stamp, so that peers need not wait for it.
        match run.schedule.algorithm {
            _ if counts || call.kernel.is_some() => {}
            Algorithm::Deal => deal::keep_own(&step),
            _ => spread::keep_own(&step),
        }
        true
    }

    /// Adds this rank's scalar and loans to its first post.
    fn declare(&mut self, call: &Collective, run: &mut Run, writes: bool) {
        let (board, schedule) = (&*self.board, &run.schedule);
        let post = board.own_seat().post(self.base);
        if let Some(scalar) = call.scalar {
            post.scalar.store(widen_scalar(call.descriptor.element, scalar.bits()), Relaxed);
        }
        if schedule.lendable {
            // In these, a rank would overwrite input that a peer has yet to read.
            let overwrites = call.send.overlaps(*call.recv)
                && matches!(
                    (call.descriptor.kind, schedule.algorithm),
                    (Kind::AllReduce, Algorithm::Spread) | (Kind::AlltoAll, _)
                );
            let input = if writes && !overwrites { call.send } else { View::EMPTY };
            let output = if schedule.algorithm == Algorithm::TwoShot { *call.recv } else { View::EMPTY };
            run.lent.input = board.lend(post.payload(), Role::Input, input);
            run.lent.output = board.lend(post.payload(), Role::Output, output);
            self.borrower.probe(board);
        }
    }

    fn consume(&mut self, call: &Collective, run: &mut Run) -> Result<bool> {
        if !run.schedule.readers.contains(self.board.rank) {
            return Ok(true);
        }
        if !self.all_posted(run)? {
            return Ok(false);
        }
        let _mode = DefaultFloatMode::enter_if(call.kernel.is_some());
        if run.taken == 0 && (run.schedule.lendable || call.scalar.is_some()) {
            self.read_declarations(call, run)?;
        }
        let step = run.step((&self.board, &self.borrower, self.base), call, run.taken);
        match run.schedule.algorithm {
            Algorithm::Deal if counts::is_due(&step) => {
                let largest = counts::consume(&step)?;
                run.schedule.extend(largest, &self.board.geometry);
            }
            Algorithm::Deal => deal::consume(&step, &mut self.folder),
            Algorithm::TwoShot => two_shot::consume(&step, &mut self.folder, &self.scratch),
            Algorithm::Spread => spread::consume(&step, &mut self.folder),
        }
        self.borrower.confirm(&self.board)?;
        Ok(true)
    }

    fn all_posted(&mut self, run: &mut Run) -> Result<bool> {
        let (board, number) = (&*self.board, self.base + run.taken);
        let posters = if run.taken == 0 { Ranks::All } else { run.schedule.writers };
        for peer in run.seen..board.ranks() {
            if peer == board.rank || !posters.contains(peer) {
                continue;
            }
            match board.seat(peer).post(number).stamp.history_at(number) {
                Some(history) if history == self.history => {}
                Some(_) => return Err(health::mismatch(board, peer)),
                None => {
                    (run.seen, self.awaited) = (peer, peer);
                    return Ok(false);
                }
            }
        }
        run.seen = 0;
        self.agreed = true;
        if posters == Ranks::All {
            self.floor.infer(self.base, run.taken, WINDOW);
        }
        Ok(true)
    }

    fn read_declarations(&mut self, call: &Collective, run: &mut Run) -> Result<()> {
        let board = &*self.board;
        for rank in 0..board.ranks() {
            let post = board.seat(rank).post(self.base);
            if call.scalar.is_some() {
                self.folder.set_scalar(rank, post.scalar.load(Relaxed));
            }
            if run.schedule.lendable && rank != board.rank {
                self.borrower.borrow(board, rank, *post.payload())?;
            }
        }
        let lends_all =
            |peer| [Role::Input, Role::Output].iter().all(|&role| self.borrower.buffer(peer, role).is_some());
        if run.lent.input && run.lent.output && board.peers().all(lends_all) {
            // Every rank has seen the same, and nothing has been copied to the board yet.
            run.schedule.enlarge_pieces(call.descriptor.bytes(), board.ranks());
        }
        Ok(())
    }
}
