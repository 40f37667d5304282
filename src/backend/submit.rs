//! Handing the operations of one call or group to the back ends of their communicators.

use super::cuda::{self, CudaBackend};
use super::interface::Backend;
use super::queue::Queue;
use crate::error::Result;
use std::any::Any;

/// A communicator whose queue has incoming operations.
pub trait Submitter {
    fn backend_and_queue(&mut self) -> (&mut dyn Backend, &mut Queue);
}

/// Queues the incoming operations of all the communicators, or drops them all if any is refused.
///
/// This is not a method of [`Backend`], because the device communicators of a group share one kernel launch.
pub fn submit(communicators: &mut [impl Submitter]) -> Result<()> {
    let on_devices = communicators.iter_mut().filter_map(|communicator| {
        let (backend, queue) = communicator.backend_and_queue();
        let backend: &mut dyn Any = backend;
        Some((backend.downcast_mut::<CudaBackend>()?, queue))
    });
    let launched = cuda::launch(on_devices);
    for communicator in communicators {
        let (_, queue) = communicator.backend_and_queue();
        match launched {
            Ok(()) => queue.admit(),
            Err(_) => queue.incoming.clear(),
        }
    }
    launched
}
