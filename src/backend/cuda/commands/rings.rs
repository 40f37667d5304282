//! The host's end of the command rings.
//!
//! Commands are numbered in the order in which they are queued, over all channels. A command waits in a backlog until
//! its channel's ring has room. The kernel counts the commands that each channel has completed, from which the host
//! finds the lowest number that is still unfinished. Nothing here blocks, or makes a system call.

use super::area::StagingArea;
use super::command::Command;
use super::sizes::{MAX_COPY_CHANNELS, RING_DEPTH};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A copy is shared among the channels in pieces. A smaller piece than this is not worth a trip over the bus.
const MIN_COPY_BYTES: usize = 32 << 10;
/// A piece of this size is still soon done, so the host sees that the kernel makes progress.
const MAX_COPY_BYTES: usize = 16 << 20;

/// A point in the sequence of commands. It is reached when all commands that were queued before it are complete.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SyncPoint(u64);

#[derive(Default)]
struct Channel {
    /// How many commands have been written to the ring, over all launches.
    written: u64,
    /// The numbers of the commands in the ring that the kernel has yet to complete, oldest first.
    in_flight: VecDeque<u64>,
}

impl Channel {
    fn has_room(&self) -> bool {
        self.in_flight.len() < RING_DEPTH
    }
}

struct QueuedCommand {
    channel: usize,
    command: Command,
}

pub struct CommandRings {
    area: Arc<StagingArea>,
    channels: [Channel; MAX_COPY_CHANNELS],
    /// How many channels the current launch has.
    active_channels: usize,
    /// Whether the current launch has been told to end.
    has_ended: bool,
    /// The latest commands, which have not been written to their rings.
    backlog: VecDeque<QueuedCommand>,
    /// How many commands have been queued, which is the number of the next.
    queued: u64,
    /// All commands with a lower number than this are complete.
    first_unfinished: u64,
    /// The channel that gets the next piece of a copy.
    next_channel: usize,
}

impl CommandRings {
    /// The area's control block must be clear.
    pub fn new(area: Arc<StagingArea>) -> Self {
        Self {
            area,
            channels: Default::default(),
            active_channels: 0,
            has_ended: true,
            backlog: VecDeque::new(),
            queued: 0,
            first_unfinished: 0,
            next_channel: 0,
        }
    }

    /// Starts serving a launch that has this many channels. All commands of the launch before must be complete.
    pub fn begin(&mut self, channels: usize) {
        self.active_channels = channels;
        self.has_ended = false;
        self.next_channel = 0;
    }

    /// Returns whether the current launch has been told to end.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Queues a command, which a later [`Self::progress`] gives to the kernel.
    fn queue(&mut self, channel: usize, command: Command) {
        assert!(!self.has_ended && channel < self.active_channels, "no block would take the command");
        self.backlog.push_back(QueuedCommand { channel, command });
        self.queued += 1;
    }

    /// Queues a copy, shared among the channels. Each address is in the staging area or in the GPU's memory. Copies on
    /// different channels finish in any order.
    pub fn copy(&mut self, to: usize, from: usize, len: usize) {
        let even_share = len.div_ceil(self.active_channels.max(1));
        let piece = even_share.next_multiple_of(256).clamp(MIN_COPY_BYTES, MAX_COPY_BYTES);
        for offset in (0..len).step_by(piece) {
            let to = self.area.to_device_address(to + offset);
            let from = self.area.to_device_address(from + offset);
            self.queue(self.next_channel, Command::copy(to, from, piece.min(len - offset)));
            self.next_channel = (self.next_channel + 1) % self.active_channels;
        }
    }

    /// Returns the point after all commands that have been queued so far.
    pub fn sync_point(&self) -> SyncPoint {
        SyncPoint(self.queued)
    }

    /// Returns whether the kernel had reached the point at the last [`Self::progress`].
    pub fn has_reached(&self, point: SyncPoint) -> bool {
        self.first_unfinished >= point.0
    }

    /// Returns whether all commands were complete at the last [`Self::progress`].
    pub fn is_idle(&self) -> bool {
        self.has_reached(self.sync_point())
    }

    /// Returns a number that keeps changing for as long as the kernel makes progress.
    pub fn activity(&self) -> u64 {
        let flags = &self.area.control().completed[..self.active_channels];
        flags.iter().map(|flag| flag.load(Relaxed)).sum()
    }

    /// Notes which commands the kernel has completed, and gives it those for which there is room. Returns whether
    /// either happened.
    pub fn progress(&mut self) -> bool {
        if self.is_idle() {
            return false;
        }
        let has_retired = self.retire_completed();
        let has_written = self.write_backlog();
        let active = &self.channels[..self.active_channels];
        let oldest_in_flight = active.iter().filter_map(|channel| channel.in_flight.front().copied()).min();
        self.first_unfinished = oldest_in_flight.unwrap_or(self.first_in_backlog());
        has_retired || has_written
    }

    /// Returns the number of the next command that will be written to a ring.
    fn first_in_backlog(&self) -> u64 {
        self.queued - self.backlog.len() as u64
    }

    /// Forgets the commands that the kernel has completed, and returns whether there were any.
    fn retire_completed(&mut self) -> bool {
        let mut has_retired = false;
        for (channel, completed) in self.channels.iter_mut().zip(&self.area.control().completed) {
            if channel.in_flight.is_empty() {
                continue;
            }
            let unfinished = channel.written.saturating_sub(completed.load(Acquire)) as usize;
            let finished = channel.in_flight.len().saturating_sub(unfinished);
            channel.in_flight.drain(..finished);
            has_retired |= finished > 0;
        }
        has_retired
    }

    /// Writes commands to their rings, in order, until one finds no room. Returns whether any was written.
    fn write_backlog(&mut self) -> bool {
        let rings = &self.area.control().commands;
        let mut has_written = false;
        while let Some(&QueuedCommand { channel: index, command }) = self.backlog.front()
            && self.channels[index].has_room()
        {
            let number = self.first_in_backlog();
            let channel = &mut self.channels[index];
            let lap = channel.written / RING_DEPTH as u64 + 1;
            let entry = &rings[index][channel.written as usize % RING_DEPTH];
            for (word, value) in entry.iter().zip(command.encode(lap)) {
                word.store(value, Release);
            }
            channel.written += 1;
            channel.in_flight.push_back(number);
            self.backlog.pop_front();
            has_written = true;
        }
        has_written
    }

    /// Tells the kernel to end after the commands so far, which lets its stream go on. It tells all channels or none,
    /// so that they end alike, and must be repeated until it returns true.
    pub fn end(&mut self, history_hash: u64) -> bool {
        self.progress();
        if !self.has_ended && self.backlog.is_empty() && self.channels.iter().all(Channel::has_room) {
            for channel in 0..self.active_channels {
                self.queue(channel, Command::end(history_hash));
            }
            self.has_ended = true;
            self.progress();
        }
        self.has_ended
    }
}
