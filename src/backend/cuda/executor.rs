//! The host back end on which the proxy thread runs batches, and from which it watches direct launches.

use super::batch::Batch;
use super::staging::StagedPath;
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::backend::wait::{WaitStyle, Waitable, drive};
use crate::error::{Error, Result};
use crate::sys::socket::PollSet;
use crate::sys::wait_until;
use crate::types::Progress;
use std::any::Any;
use std::sync::Arc;

pub struct Executor {
    shared: Arc<SharedState>,
    pub host: HostBackend,
    queue: Queue,
    /// The latest batch has ended well, and so has its kernel.
    has_completed_batch: bool,
}

impl Executor {
    pub fn new(shared: Arc<SharedState>, host: HostBackend) -> Self {
        Self { queue: Queue::internal(shared.clone()), shared, host, has_completed_batch: false }
    }

    fn staged_path(&mut self) -> &mut StagedPath {
        let staging: &mut dyn Any = self.host.staging().expect("a device rank stages its data");
        staging.downcast_mut().expect("there is one kind of staging")
    }

    /// Runs a batch whose kernel has announced itself, with so many blocks to copy with. Returns the error of a call
    /// that has left the communicator usable.
    pub fn run(&mut self, batch: Batch, copy_channels: usize, poll_set: &mut PollSet) -> Result<Option<Error>> {
        // The calls of the direct launches so far come before those of the batch.
        self.host.poll(&mut self.queue)?;
        self.host.check_for_mismatch()?;
        let final_history_hash = batch.extend_history_hash(self.host.collectives().history_hash());
        self.has_completed_batch = false;
        self.staged_path().begin_launch(batch.buffers, copy_channels, final_history_hash);
        if !batch.stream_waits {
            self.staged_path().end_kernel();
        }
        for operation in batch.operations {
            self.queue.push(operation);
        }
        drive(self, poll_set);
        if !self.has_completed_batch {
            self.shared.check()?;
        }
        self.staged_path().end_launch();
        Ok(self.queue.take_call_result().err())
    }

    /// Between batches, this follows the direct launches, and sends what the last batch could not, such as a credit.
    pub fn watch(&mut self) -> Result<()> {
        let has_moved = self.host.poll(&mut self.queue)?;
        if self.host.is_in_direct_launch() {
            self.host.check_for_mismatch()?;
            if !has_moved {
                self.host.check_stall(&mut self.queue);
            }
        }
        Ok(())
    }

    pub fn fail(&mut self, failure: &Error) {
        self.host.exit(&self.shared.exit_reason());
        self.queue.fail_all(failure);
        wait_until(None, || self.host.peers_know_of_exit());
    }
}

/// The wait ends when the batch and its kernel are done, or when the communicator has failed.
impl Waitable for Executor {
    fn poll(&mut self) -> Progress {
        if self.shared.has_failed() {
            return Progress::Done;
        }
        match self.host.poll(&mut self.queue) {
            Ok(moved) => {
                self.has_completed_batch = self.queue.is_empty() && self.staged_path().end_kernel();
                if self.has_completed_batch { Progress::Done } else { Progress::moved_if(moved) }
            }
            Err(failure) => {
                self.shared.fail(failure);
                Progress::Done
            }
        }
    }

    fn wait_style(&self) -> WaitStyle {
        self.host.wait_style(&self.queue)
    }

    fn check_stall(&mut self) {
        self.host.check_stall(&mut self.queue);
    }

    fn announce_sleep(&mut self) {
        self.host.announce_sleep(&self.queue);
    }

    fn add_to_poll_set(&self, set: &mut PollSet) -> bool {
        self.host.add_to_poll_set(&self.queue, set)
    }

    fn end_sleep(&mut self) {
        self.host.end_sleep();
    }
}
