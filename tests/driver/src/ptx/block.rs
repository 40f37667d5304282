//! Running one block: its warps take turns in random order, and go on together when all have reached a barrier.

use super::access::BlockMemory;
use super::cache::Cache;
use super::program::{Launch, WARP_SIZE};
use super::warp::Warp;
use crate::regions::AddressSpace;
use crate::settings::SETTINGS;
use crate::status::*;
use std::sync::Arc;
use std::time::Duration;

/// A block that pauses sits out up to this many turns.
const LONGEST_PAUSE: u32 = 100;
/// A late store is on its way for only microseconds, in which a busy machine may run no other thread. So in the mode
/// `extreme` the GPU sleeps now and then while a store is late, and the other threads get to see that it is missing.
const TURNS_PER_SLEEP: u32 = 32;
const SLEEP: Duration = Duration::from_micros(300);

pub struct Block {
    warps: Vec<Warp>,
    memory: BlockMemory,
    /// The turns that the block has yet to sit out.
    pause: u32,
    has_ended: bool,
}

/// Returns a pause once in `period` times, and otherwise 0.
fn random_pause(period: u32) -> u32 {
    if fastrand::u32(..period) == 0 { fastrand::u32(..LONGEST_PAUSE) } else { 0 }
}

/// Returns the pause before a block starts, or after its threads have ended.
fn pause_at_edge() -> u32 {
    if SETTINGS.is_extreme && fastrand::bool() { fastrand::u32(..10 * LONGEST_PAUSE) } else { random_pause(4) }
}

impl Block {
    /// `index` counts the launch's blocks row by row.
    pub fn new(launch: Arc<Launch>, index: usize, address_space: &'static AddressSpace) -> Self {
        let first_threads = (0..launch.threads).step_by(WARP_SIZE);
        let warps = first_threads.map(|first_thread| Warp::new(&launch, index as u32, first_thread)).collect();
        // Shared memory starts as rubbish.
        let shared = vec![0xcd; launch.kernel.program.shared_bytes];
        let memory = BlockMemory { shared, cache: Cache::new(address_space), has_stored: false, launch };
        Self { warps, memory, pause: pause_at_edge(), has_ended: false }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Gives about three warps in four a turn. Returns whether the block did more than wait.
    pub fn step(&mut self) -> Outcome<bool> {
        let has_late_stores = self.memory.cache.advance_late_stores();
        if has_late_stores && SETTINGS.is_extreme && fastrand::u32(..TURNS_PER_SLEEP) == 0 {
            std::thread::sleep(SLEEP);
        }
        if self.pause > 0 {
            self.pause -= 1;
            return Ok(true);
        }
        if self.warps.iter().all(Warp::has_ended) {
            self.memory.cache.write_back_all();
            self.has_ended = true;
            return Ok(true);
        }
        let program = self.memory.launch.kernel.program.clone();
        self.memory.has_stored = false;
        let first = fastrand::usize(..self.warps.len());
        self.warps.rotate_left(first);
        for warp in &mut self.warps {
            if warp.can_run() && fastrand::u8(..4) > 0 {
                warp.run(&program.code, &mut self.memory)?;
            }
        }
        if self.warps.iter().any(Warp::can_run) {
            return Ok(self.memory.has_stored || has_late_stores);
        }
        // What a block has written last can stay in its cache for a while after its threads have ended.
        self.pause = if self.warps.iter().all(Warp::has_ended) { pause_at_edge() } else { random_pause(32) };
        self.pass_barrier()?;
        Ok(true)
    }

    /// Lets all threads go on. Every thread that has not returned must be waiting at the same barrier.
    fn pass_barrier(&mut self) -> Outcome {
        let kernel = &self.memory.launch.kernel;
        let barriers = || self.warps.iter().flat_map(Warp::barriers);
        if barriers().min() != barriers().max() {
            eprintln!("test driver: threads of {} wait at different barriers", kernel.name);
            return Err(ILLEGAL_STATE);
        }
        let vote = self.warps.iter().any(|warp| warp.barrier_vote);
        for warp in &mut self.warps {
            warp.pass_barrier(&kernel.program.code, vote);
        }
        Ok(())
    }
}
