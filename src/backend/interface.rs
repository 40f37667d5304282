//! The interface between a communicator and whatever carries out its operations.

use super::fast_path::FastPath;
use super::operation::Operation;
use super::queue::Queue;
use super::wait::WaitStyle;
use crate::error::Result;
use crate::sys::socket::PollSet;
use crate::transport::ExitReason;
use std::any::Any;

/// A back end is a state machine. No method waits for a peer, except where it says so.
///
/// A call goes through [`Self::check`], then [`submit`](super::submit), then [`Self::poll`] until the back end has
/// completed it in the queue. A thread that has nothing to do calls [`Self::check_stall`] and
/// [`Self::announce_sleep`], polls once more, and sleeps on what [`Self::add_to_poll_set`] adds.
pub trait Backend: Any + Send {
    /// Refuses an operation that this back end cannot carry out. A refusal has no effect.
    fn check(&self, operation: &Operation) -> Result<()>;

    /// Refuses to let its operations be part of a request, if it cannot tell when they are complete.
    fn check_request(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if a peer is known to have contradicted this rank's calls so far.
    fn check_for_mismatch(&self) -> Result<()> {
        Ok(())
    }

    /// The shortcut for small collectives, if the back end has one. The queue must hold no collective.
    fn fast_path(&mut self) -> Option<FastPath<'_>> {
        None
    }

    /// Does a bounded amount of work on the queue, and returns whether anything moved. An error fails the communicator,
    /// and the back end is not polled again.
    fn poll(&mut self, queue: &mut Queue) -> Result<bool>;

    /// Whether it needs polling even though the queue is empty.
    fn has_pending_output(&self) -> bool {
        false
    }

    /// The back end that takes over once this one has completed the init.
    fn take_successor(&mut self) -> Option<Box<dyn Backend>> {
        None
    }

    fn wait_style(&self, queue: &Queue) -> WaitStyle;

    /// Looks for a reason why the operations can never complete, such as a dead peer or a timeout. The next poll
    /// returns that error, unless it makes progress.
    fn check_stall(&mut self, _queue: &mut Queue) {}

    /// Asks the peers to wake this rank when they act.
    fn announce_sleep(&mut self, _queue: &Queue) {}

    /// Adds the descriptors to sleep on. Returns false if the thread must poll again instead of sleeping.
    fn add_to_poll_set(&self, queue: &Queue, set: &mut PollSet) -> bool;

    /// Takes back [`Self::announce_sleep`], if that is still in force.
    fn end_sleep(&mut self) {}

    /// Fails the receives that no message has matched, before a destroy.
    fn cancel_receives(&mut self, _queue: &mut Queue) {}

    /// Waits for the operations that are on CUDA streams. After a failure it waits for a second at most.
    fn wait_for_streams(&mut self) {}

    /// Ends this rank's part for good, and starts to tell the peers why. Only the first reason counts. Nothing touches
    /// the callers' buffers after this.
    fn exit(&mut self, reason: &ExitReason);

    /// Whether the peers have heard of the exit, or the time limit for telling them has passed.
    fn peers_know_of_exit(&mut self) -> bool {
        true
    }

    /// After an exit: waits until what completed calls have sent is safe with the peers, and closes the connections.
    fn close(&mut self) {}
}
