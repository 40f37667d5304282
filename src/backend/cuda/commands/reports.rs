//! Reads what a kernel tells the host about itself. The kernel never waits for the host to read any of it.

use super::area::StagingArea;
use super::control_block::LengthMismatch;
use super::sizes::{CALL_RECORDS, MAX_GROUP_RANKS};
use crate::types::{Descriptor, mix};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// The launch that has started last. Launches count from 1, replays of graphs included.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct StartedLaunch {
    pub number: u64,
    copy_blocks: usize,
    pub(super) collective_blocks: usize,
    transfer_blocks: usize,
}

impl StartedLaunch {
    pub fn is_proxied(self) -> bool {
        self.copy_blocks > 0
    }

    /// Names something that is posted to the launch, so that it differs from all that was posted to earlier ones.
    pub(super) fn name_of_post(self, number: u64) -> u64 {
        self.number << 32 | u64::from(number as u32)
    }

    /// Returns the blocks that work with the kernels of peers.
    pub fn peer_blocks(self) -> Range<usize> {
        self.copy_blocks..self.copy_blocks + self.collective_blocks + self.transfer_blocks
    }
}

/// The members of the group that a block, or a whole launch, waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct AwaitedPeers(u32);

impl AwaitedPeers {
    pub fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn in_collective(self, member: usize) -> bool {
        self.0 >> member & 1 != 0
    }

    pub fn in_direction(self, direction: usize) -> bool {
        self.0 >> (MAX_GROUP_RANKS + direction) & 1 != 0
    }
}

/// What a block has last reported in a launch. The default value stands for a block that has yet to report.
#[derive(Clone, Copy, Default)]
pub struct BlockStatus {
    /// It changes whenever the block gets further.
    pub progress: u16,
    /// Counts the reports of waits, and wraps.
    pub reports: u8,
    pub awaited: AwaitedPeers,
    pub has_ended: bool,
}

/// A collective that a direct launch has begun.
pub enum CallRecord {
    Known {
        call: Descriptor,
        history_hash: u64,
    },
    /// The kernel has made so many calls since that the record is gone.
    Overwritten,
}

/// The lengths that the two ends of a message or a block have given.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub sent: usize,
    pub expected: usize,
}

impl LengthMismatch {
    fn read(&self) -> Option<Lengths> {
        let sent = self.sent.load(Relaxed).checked_sub(1)? as usize;
        let expected = self.expected.load(Relaxed).checked_sub(1)? as usize;
        Some(Lengths { sent, expected })
    }
}

impl StagingArea {
    pub fn started_launch(&self) -> StartedLaunch {
        let word = self.control().started.load(Relaxed);
        let count_at = |shift: u32| (word >> shift & 63) as usize;
        StartedLaunch {
            number: word >> 18,
            copy_blocks: count_at(0),
            collective_blocks: count_at(6),
            transfer_blocks: count_at(12),
        }
    }

    pub fn has_finished(&self, launch: StartedLaunch) -> bool {
        self.control().finished.load(Acquire) >= launch.number
    }

    pub fn is_running(&self) -> bool {
        !self.has_finished(self.started_launch())
    }

    /// Returns how many launches outside graphs have ended.
    pub fn finished_eager_launches(&self) -> u64 {
        self.control().finished_eager.load(Relaxed)
    }

    pub fn block_status(&self, launch: StartedLaunch, block: usize) -> BlockStatus {
        const LAUNCH_SHIFT: u32 = 44;
        const AWAITED_MASK: u32 = 0xff_ffff;
        // A block that has ended says so by setting all bits of its awaited peers.
        const HAS_ENDED: u32 = AWAITED_MASK;
        let word = self.control().block_status[block].load(Relaxed);
        if word >> LAUNCH_SHIFT << LAUNCH_SHIFT != launch.number << LAUNCH_SHIFT {
            return BlockStatus::default();
        }
        let awaited = word as u32 & AWAITED_MASK;
        let has_ended = awaited == HAS_ENDED;
        BlockStatus {
            progress: (word >> 32) as u16 & 0xfff,
            reports: (word >> 24) as u8,
            awaited: AwaitedPeers(if has_ended { 0 } else { awaited }),
            has_ended,
        }
    }

    /// Returns `None` until all of the record has arrived. The calls of direct launches count from 0.
    pub fn call_record(&self, number: u64) -> Option<CallRecord> {
        let words = self.control().records[number as usize % CALL_RECORDS].each_ref().map(|word| word.load(Relaxed));
        let [found_number, history_hash, packed, count, layout_hash, checksum] = words;
        if checksum != words[..5].iter().fold(0, |hash, &word| mix(hash, word)) || found_number < number {
            return None;
        }
        Some(match Descriptor::unpack(packed, count, layout_hash) {
            Some(call) if found_number == number => CallRecord::Known { call, history_hash },
            _ => CallRecord::Overwritten,
        })
    }

    /// Returns the lengths of the block of an AlltoAllv that a member sends, if this rank expects another.
    pub fn block_mismatch(&self, member: usize) -> Option<Lengths> {
        self.control().block_mismatches[member].read()
    }

    /// Returns the lengths of a message that a member sends, if this rank expects another.
    pub fn message_mismatch(&self, member: usize) -> Option<Lengths> {
        self.control().message_mismatches[member].read()
    }

    /// Returns the length of the message that the kernel waits with, and the number of the tile that it is at.
    pub fn awaited_message(&self, direction: usize) -> (usize, u64) {
        let control = self.control();
        (control.awaited_lens[direction].load(Relaxed) as usize, control.awaited_tiles[direction].load(Relaxed))
    }

    /// Returns how many tiles have passed in a direction that the kernel does not wait in.
    pub fn finished_tiles(&self, direction: usize) -> u64 {
        self.control().finished_tiles[direction].load(Relaxed)
    }
}
