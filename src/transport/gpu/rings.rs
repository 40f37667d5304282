//! The host's end of the command rings.

use super::area::DEPTH;
use super::{LANES, StagingArea};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const TAG_SHIFT: u32 = 57;
const END: Command = Command { order: 0, to: 0, from: 0, len: 0 };
const COPY: u64 = 1;
/// A copy is shared among the lanes in parts of this size: worth a trip over the bus, and soon done.
const PART_BYTES: [usize; 2] = [32 << 10, 16 << 20];

#[derive(Clone, Copy)]
pub struct Command {
    pub order: u64,
    pub to: u64,
    pub from: u64,
    pub len: u64,
}

/// Stands for all commands that had been queued at some moment.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

#[derive(Default)]
struct Lane {
    posted: u64,
    /// The numbers of the commands that the kernel has yet to finish.
    outstanding: VecDeque<u64>,
}

pub struct CommandRings {
    area: Arc<StagingArea>,
    lanes: [Lane; LANES],
    /// Those of the current launch.
    width: usize,
    has_ended: bool,
    /// With their lanes: the latest commands, for which there has been no room.
    backlog: VecDeque<(usize, Command)>,
    queued: u64,
    /// All commands below this are done.
    settled: u64,
    turn: usize,
}

impl CommandRings {
    /// For an area that is clear.
    pub fn new(area: Arc<StagingArea>) -> Self {
        let (lanes, backlog) = Default::default();
        Self { area, lanes, width: 0, has_ended: true, backlog, queued: 0, settled: 0, turn: 0 }
    }

    /// The launch before must have settled.
    pub fn begin(&mut self, lanes: usize) {
        (self.width, self.has_ended, self.turn) = (lanes, false, 0);
    }

    pub fn lanes(&self) -> usize {
        self.width
    }

    pub fn queue(&mut self, lane: usize, command: Command) {
        assert!(!self.has_ended && lane < self.width, "no block would take the command");
        self.backlog.push_back((lane, command));
        self.queued += 1;
    }

    /// Copies on different lanes finish in any order.
    pub fn copy(&mut self, to: usize, from: usize, len: usize) {
        let part = len.div_ceil(self.width.max(1)).next_multiple_of(256).clamp(PART_BYTES[0], PART_BYTES[1]);
        for at in (0..len).step_by(part) {
            let (to, from) = (self.area.translate(to + at), self.area.translate(from + at));
            self.queue(self.turn, Command { order: COPY, to, from, len: part.min(len - at) as u64 });
            self.turn = (self.turn + 1) % self.width;
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.queued)
    }

    /// As of the last pump.
    pub fn has_done(&self, mark: Mark) -> bool {
        self.settled >= mark.0
    }

    pub fn is_idle(&self) -> bool {
        self.has_done(self.mark())
    }

    /// Changes for as long as the kernel gets anywhere.
    pub fn activity(&self) -> u64 {
        let lines = self.area.post().done[..self.width].iter();
        lines.map(|line| line.value.load(Relaxed) + line.pulse.load(Relaxed)).sum()
    }

    /// Notes what the kernel has done, and gives it what there is room for. Returns whether either happened.
    pub fn pump(&mut self) -> bool {
        if self.is_idle() {
            return false;
        }
        let (post, mut moved) = (self.area.post(), false);
        let mut number = self.queued - self.backlog.len() as u64;
        for (lane, done) in self.lanes.iter_mut().zip(&post.done).filter(|(lane, _)| !lane.outstanding.is_empty()) {
            let left = lane.posted.saturating_sub(done.value.load(Acquire)) as usize;
            moved |= lane.outstanding.drain(..lane.outstanding.len().saturating_sub(left)).count() > 0;
        }
        while let Some(&(index, Command { order, to, from, len })) = self.backlog.front()
            && self.lanes[index].outstanding.len() < DEPTH
        {
            let lane = &mut self.lanes[index];
            let tag = (lane.posted / DEPTH as u64 + 1) << TAG_SHIFT;
            let words = &post.commands[index][lane.posted as usize % DEPTH];
            words.iter().zip([order, to, from, len]).for_each(|(word, value)| word.store(value | tag, Release));
            lane.outstanding.push_back(number);
            (lane.posted, number, moved) = (lane.posted + 1, number + 1, true);
            self.backlog.pop_front();
        }
        let oldest = self.lanes[..self.width].iter().filter_map(|lane| lane.outstanding.front().copied()).min();
        self.settled = oldest.unwrap_or(number);
        moved
    }

    /// Lets the stream go on after the commands so far. It tells all lanes or none, so that they end alike, and must be
    /// repeated until it returns true.
    pub fn end(&mut self) -> bool {
        self.pump();
        if !self.has_ended && self.backlog.is_empty() && self.lanes.iter().all(|lane| lane.outstanding.len() < DEPTH) {
            (0..self.width).for_each(|lane| self.queue(lane, END));
            self.has_ended = true;
            self.pump();
        }
        self.has_ended
    }
}
