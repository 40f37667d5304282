//! One piece of work on a device, from its submission to its end.

use crate::ptx::{Block, Launch};
use crate::regions::{AddressSpace, backing_of};
use crate::status::Outcome;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub enum Work {
    Nothing,
    /// Does nothing, and keeps a value alive until it has run.
    KeepAlive(#[expect(dead_code)] Arc<dyn Any + Send + Sync>),
    Kernel(Arc<Launch>),
    Copy {
        to: u64,
        from: u64,
        len: usize,
    },
    Fill {
        to: u64,
        value: u8,
        len: usize,
    },
}

/// Tells whether a job has ended.
#[derive(Clone, Default)]
pub struct Completion(Arc<AtomicBool>);

impl Completion {
    pub fn is_done(&self) -> bool {
        self.0.load(SeqCst)
    }

    pub fn signal(self) {
        self.0.store(true, SeqCst);
    }
}

/// What one turn of a job has achieved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    Moved,
    Ended,
}

pub struct Job {
    work: Work,
    dependencies: Vec<Completion>,
    pub completion: Completion,
    /// This is chosen when the last dependency has ended.
    start_time: Option<Instant>,
    started_blocks: usize,
    running_blocks: Vec<Block>,
}

/// One job in eight starts up to 300 µs late.
fn random_delay() -> Duration {
    if fastrand::u8(..8) == 0 { Duration::from_micros(fastrand::u64(..300)) } else { Duration::ZERO }
}

impl Job {
    pub fn new(work: Work, dependencies: Vec<Completion>) -> Self {
        let completion = Completion::default();
        Self { work, dependencies, completion, start_time: None, started_blocks: 0, running_blocks: Vec::new() }
    }

    pub fn running_blocks(&self) -> usize {
        self.running_blocks.len()
    }

    /// Returns whether the dependencies have ended, and the random delay after them has passed.
    pub fn is_due(&mut self) -> bool {
        self.dependencies.retain(|dependency| !dependency.is_done());
        if !self.dependencies.is_empty() {
            return false;
        }
        let start_time = *self.start_time.get_or_insert_with(|| Instant::now() + random_delay());
        start_time <= Instant::now()
    }

    /// Gives the job a turn. A block that starts takes one of the free multiprocessors.
    pub fn advance(&mut self, memory: &'static AddressSpace, free_multiprocessors: &mut usize) -> Outcome<Progress> {
        match self.work {
            Work::Nothing | Work::KeepAlive(_) => {}
            // SAFETY: `backing_of` checks the bounds of the driver's memory, and the program vouches for its own.
            Work::Copy { to, from, len } => unsafe { backing_of(from, len)?.copy_to(backing_of(to, len)?, len) },
            // SAFETY: the destination is the driver's memory, whose bounds `backing_of` checks.
            Work::Fill { to, value, len } => unsafe { backing_of(to, len)?.write_bytes(value, len) },
            Work::Kernel(ref launch) => return self.advance_kernel(launch.clone(), memory, free_multiprocessors),
        }
        Ok(Progress::Ended)
    }

    fn advance_kernel(
        &mut self,
        launch: Arc<Launch>,
        memory: &'static AddressSpace,
        free_multiprocessors: &mut usize,
    ) -> Outcome<Progress> {
        let blocks = launch.blocks();
        let mut has_moved = false;
        // At most one block starts in a turn, so that late blocks find what the early ones have done.
        if self.started_blocks < blocks
            && *free_multiprocessors > 0
            && self.running_blocks.len() < launch.multiprocessors
        {
            let position = fastrand::usize(..=self.running_blocks.len());
            self.running_blocks.insert(position, Block::new(launch, self.started_blocks, memory));
            self.started_blocks += 1;
            *free_multiprocessors -= 1;
            has_moved = true;
        }
        for block in &mut self.running_blocks {
            has_moved |= block.step()?;
        }
        self.running_blocks.retain(|block| !block.has_ended());
        if self.running_blocks.is_empty() && self.started_blocks == blocks {
            return Ok(Progress::Ended);
        }
        Ok(if has_moved { Progress::Moved } else { Progress::Waiting })
    }

    /// Drops the work and what it keeps alive, and returns the completion that must then be signalled.
    pub fn finish(self) -> Completion {
        self.completion
    }
}
