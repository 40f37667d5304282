//! What the host back end needs of the code that carries data to and from a GPU.

use crate::backend::collective::Collective;
use crate::backend::collectives::Collectives;
use crate::backend::operation::Call;
use crate::backend::p2p::PacketStaging;
use crate::backend::queue::{OperationId, Queue};
use crate::config::Timeouts;
use crate::error::{Error, Result};
use crate::health::deadlock::QueueSnapshot;
use crate::health::{AwaitedPeer, WaitDescription};
use crate::types::Progress;
use std::any::Any;
use std::time::Duration;

/// Where any rank has a GPU, every rank runs its collectives through this, so that all cut them into the same steps.
pub trait Staging: Any + Send {
    /// As [`Collectives::advance`]. When it is done, the last of the output may still be on its way to the GPU.
    fn advance(&mut self, call: &Collective, collectives: &mut Collectives) -> Result<Progress>;

    /// Whether a collective has been recorded, and is not done.
    fn is_in_call(&self) -> bool;

    /// The collective on host memory that `call` is running at present, if any.
    fn current_step<'a>(&'a self, call: &'a Collective) -> Option<Collective<'a>>;

    /// What this rank's kernel does together with the kernels of its peers, if they share scratch memory.
    fn kernels(&self) -> Option<&dyn KernelWork>;

    fn kernels_mut(&mut self) -> Option<&mut dyn KernelWork>;

    /// The way to the buffers of sends and receives, on a rank that has a GPU.
    fn packets(&mut self) -> Option<&mut dyn PacketStaging>;

    /// Moves packets to and from the GPU, and returns whether anything moved.
    fn copy_packets(&mut self) -> Result<bool>;

    /// Whether all output so far has reached the callers' buffers.
    fn has_delivered_all(&self) -> bool;

    /// Whether the GPU has commands to finish. It cannot wake a thread that waits for them.
    fn waits_for_gpu(&self) -> bool;

    /// Whether the rank's own copies are under way, which may be all that holds up its calls.
    fn is_copying(&self) -> bool;

    /// Why the GPU's part can never finish. `wait` is all that the rank waits for.
    fn pending_error(&mut self, wait: &WaitDescription, timeouts: Timeouts) -> Option<Error>;
}

/// The calls that kernels carry out among themselves. Those of a direct launch are in no queue.
///
/// A stall check may run only after a poll that has made no progress. A kernel polls by itself, so the sign of such a
/// poll is that all its blocks have reported their waits again since the last check.
pub trait KernelWork {
    /// Whether the kernels carry this send or receive.
    fn carries(&self, call: &Call) -> bool;

    fn post(&mut self, id: OperationId, queue: &Queue);

    /// Follows the kernel, and completes the sends and receives that it has finished. Returns whether anything moved.
    fn poll(&mut self, queue: &mut Queue, collectives: &mut Collectives) -> Result<bool>;

    fn is_in_direct_launch(&self) -> bool;

    /// Whether the kernel has polled without progress since [`Self::await_fresh_reports`], or has nothing to do.
    fn is_stalled(&self) -> bool;

    fn await_fresh_reports(&mut self);

    /// Takes the place of a stall check while the kernel is not known to be stalled. If it has not moved or reported for
    /// the hop budget, the next poll fails.
    fn check_for_silence(&mut self, hop_budget: Option<Duration>);

    /// Adds the peers that the kernel waits for.
    fn describe_wait(&self, queue: &Queue, wait: &mut WaitDescription);

    /// Adds the peers that the kernel waits for, for the counters.
    fn list_awaited(&self, awaited: &mut Vec<AwaitedPeer>);

    /// The exit of a peer that the kernel waits for.
    fn pending_error(&self) -> Option<Error>;

    /// Adds what the kernel knows to a snapshot that lists the queue's operations.
    fn add_to_snapshot(&self, queue: &Queue, snapshot: &mut QueueSnapshot);
}
