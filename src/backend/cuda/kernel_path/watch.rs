//! Follows the blocks of the running launch, to tell one that moves from one that waits, and both from one that is dead.

use crate::backend::cuda::commands::{AwaitedPeers, BlockStatus, MAX_BLOCKS, StagingArea, StartedLaunch};
use crate::sys::Deadline;
use std::time::Duration;

/// A block counts as stalled after this many new reports. The first may still be of an earlier poll, but the second
/// cannot be.
const FRESH_REPORTS: u8 = 2;
/// A block that has not reported for this long, while others have, is waiting for room on the GPU.
const LONGEST_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct WatchedBlock {
    status: BlockStatus,
    /// The reports since [`KernelWatch::await_fresh_reports`].
    fresh_reports: u8,
}

pub struct KernelWatch {
    pub launch: StartedLaunch,
    pub is_running: bool,
    blocks: [WatchedBlock; MAX_BLOCKS],
    /// Runs while the kernel is not known to move or to wait.
    silence: Deadline,
    is_start_overdue: bool,
}

impl KernelWatch {
    pub fn new() -> Self {
        Self {
            launch: StartedLaunch::default(),
            is_running: false,
            blocks: [WatchedBlock::default(); _],
            silence: Deadline::after(None),
            is_start_overdue: false,
        }
    }

    /// Reads the kernel's reports, and returns whether it has got further.
    pub fn poll(&mut self, area: &StagingArea) -> bool {
        let launch = area.started_launch();
        let is_running = !area.has_finished(launch);
        let mut has_moved = launch != self.launch || is_running != self.is_running;
        if launch != self.launch {
            self.blocks.fill(WatchedBlock::default());
        }
        self.launch = launch;
        self.is_running = is_running;
        for index in launch.peer_blocks() {
            let block = &mut self.blocks[index];
            let old = std::mem::replace(&mut block.status, area.block_status(launch, index));
            let new = block.status;
            has_moved |= new.progress != old.progress || new.awaited != old.awaited || new.has_ended != old.has_ended;
            block.fresh_reports = block.fresh_reports.saturating_add(new.reports.wrapping_sub(old.reports));
        }
        if has_moved {
            self.await_fresh_reports();
        }
        self.is_start_overdue = is_running && !has_moved && self.silence.elapsed() > LONGEST_START;
        has_moved
    }

    /// Forgets the reports up to the last poll.
    pub fn await_fresh_reports(&mut self) {
        for block in &mut self.blocks[self.launch.peer_blocks()] {
            block.fresh_reports = 0;
        }
        self.silence.restart();
        self.is_start_overdue = false;
    }

    fn unfinished_blocks(&self) -> impl Iterator<Item = &WatchedBlock> {
        self.blocks[self.launch.peer_blocks()].iter().filter(|block| !block.status.has_ended)
    }

    /// Whether some blocks are left, and all of them that run have polled without progress.
    pub fn is_stalled(&self) -> bool {
        let reports = || self.unfinished_blocks().map(|block| block.fresh_reports);
        if self.is_start_overdue && self.awaited() != AwaitedPeers::default() {
            return reports().any(|count| count >= FRESH_REPORTS);
        }
        reports().min().is_some_and(|fewest| fewest >= FRESH_REPORTS)
    }

    pub fn awaited(&self) -> AwaitedPeers {
        self.unfinished_blocks().fold(AwaitedPeers::default(), |all, block| all.and(block.status.awaited))
    }

    pub fn has_been_silent_for(&mut self, limit: Duration) -> bool {
        self.silence.set_limit(Some(limit));
        self.silence.has_passed()
    }
}
