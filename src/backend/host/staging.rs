//! What the host back end needs of the code that carries data to and from a GPU.

use crate::backend::collective::Collective;
use crate::backend::collectives::Collectives;
use crate::backend::p2p::PacketStaging;
use crate::config::Timeouts;
use crate::error::{Error, Result};
use crate::health::WaitDescription;
use crate::types::Progress;
use std::any::Any;

/// Where any rank has a GPU, every rank runs its collectives through this, so that all cut them into the same steps.
pub trait Staging: Any + Send {
    /// As [`Collectives::advance`]. When it is done, the last of the output may still be on its way to the GPU.
    fn advance(&mut self, call: &Collective, collectives: &mut Collectives) -> Result<Progress>;

    /// The collective on host memory that `call` is running at present.
    fn current_step<'a>(&'a self, call: &'a Collective) -> Collective<'a>;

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

    /// Adds the peers whose kernels this rank waits for.
    fn describe_wait(&self, wait: &mut WaitDescription);

    /// Why the GPU's part can never finish. `wait` is all that the rank waits for.
    fn pending_error(&mut self, wait: &WaitDescription, timeouts: Timeouts) -> Option<Error>;
}
