//! Registering buffers, which lets RDMA send from them in place, and suspending, which frees nothing.

use super::registry::Handle;
use crate::error::{Result, ensure, error};
use crate::sys::lock;
use crate::transport::rdma::Kept;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Registered {
    Buffer,
    Window,
}

/// The address of each, by its token.
#[derive(Default)]
pub struct Registrations(Mutex<BTreeMap<(Registered, usize), (usize, Kept)>>);

impl Registrations {
    /// The program may free its buffers once the communicator has ended.
    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Returns a token, which is never 0. Like the next two, it works from any thread, and on a failed communicator.
pub fn register(handle: Handle, kind: Registered, address: usize, len: usize) -> Result<usize> {
    // One count for the process, so that a token of another communicator is refused.
    static TOKENS: AtomicUsize = AtomicUsize::new(1 << 12);
    let token = TOKENS.fetch_add(1, Relaxed);
    lock(&handle.control()?.registrations.0).insert((kind, token), (address, Kept::new(address, len)));
    Ok(token)
}

pub fn deregister(handle: Handle, kind: Registered, token: usize) -> Result<()> {
    let control = handle.control()?;
    let is_known = token == 0 || lock(&control.registrations.0).remove(&(kind, token)).is_some();
    let unknown = || error!(InvalidUsage, "{token:#x} is not registered with this communicator; deregister it once");
    is_known.then_some(()).ok_or_else(|| control.sign(unknown()))
}

pub fn address_of_window(handle: Handle, token: usize) -> Result<usize> {
    let control = handle.control()?;
    let address = lock(&control.registrations.0).get(&(Registered::Window, token)).map(|it| it.0);
    address.ok_or_else(|| control.sign(error!(InvalidArgument, "{token:#x} is not a window of this communicator")))
}

pub fn set_suspended(handle: Handle, suspends: bool) -> Result<()> {
    let control = handle.enter()?.control.clone();
    let change = || {
        let state = if suspends { "suspended already" } else { "not suspended" };
        ensure!(control.is_suspended.swap(suspends, Relaxed) != suspends, InvalidUsage, "the communicator is {state}");
        Ok(())
    };
    change().map_err(|refusal| control.sign(refusal))
}
