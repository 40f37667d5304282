//! Running one block: its warps take turns in random order, and go on together when all have reached a barrier.

use super::cache::Cache;
use super::program::{Launch, WARP_SIZE};
use super::warp::{BlockState, Warp};
use crate::regions::AddressSpace;
use crate::status::*;
use std::sync::Arc;

pub struct Block {
    warps: Vec<Warp>,
    state: BlockState,
}

impl Block {
    /// `index` counts the launch's blocks row by row.
    pub fn new(launch: Arc<Launch>, index: usize, memory: &'static AddressSpace) -> Self {
        let warps =
            (0..launch.threads).step_by(WARP_SIZE).map(|first_thread| Warp::new(&launch, first_thread)).collect();
        let state = BlockState {
            index_x: index as u64 % u64::from(launch.grid_x),
            index_y: index as u64 / u64::from(launch.grid_x),
            // Shared memory starts as rubbish.
            shared_memory: vec![0xcd; launch.kernel.shared_bytes],
            cache: Cache::new(memory),
            barrier_vote: false,
            has_stored: false,
            launch,
        };
        Self { warps, state }
    }

    pub fn has_ended(&self) -> bool {
        self.warps.iter().all(Warp::has_ended)
    }

    /// Gives about three warps in four a turn. Returns whether the block did more than wait.
    pub fn step(&mut self) -> Outcome<bool> {
        let kernel = self.state.launch.kernel.clone();
        self.state.has_stored = false;
        fastrand::shuffle(&mut self.warps);
        for warp in &mut self.warps {
            if fastrand::u8(..4) > 0 {
                warp.run(&kernel.code, &mut self.state)?;
            }
        }
        if self.warps.iter().any(Warp::can_run) {
            return Ok(self.state.has_stored);
        }
        if self.has_ended() {
            self.state.cache.release();
        } else {
            self.pass_barrier()?;
        }
        Ok(true)
    }

    /// Lets all threads go on. Every thread that has not returned must be waiting at the same barrier.
    fn pass_barrier(&mut self) -> Outcome {
        let kernel = &self.state.launch.kernel;
        let barriers = || self.warps.iter().flat_map(Warp::barriers);
        if barriers().min() != barriers().max() {
            eprintln!("test driver: threads of {} wait at different barriers", kernel.name);
            return Err(ILLEGAL_STATE);
        }
        for warp in &mut self.warps {
            warp.pass_barrier(&kernel.code, self.state.barrier_vote);
        }
        self.state.barrier_vote = false;
        Ok(())
    }
}
