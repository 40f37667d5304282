//! RDMA verbs, through a libibverbs that is opened at run time.

mod abi;
mod device;
mod queue;

pub use device::{Device, Port, Region};
pub use queue::{Completion, Path, QueuePair, Write};

use std::io;

/// For a result that a later library may have made longer.
#[repr(C)]
#[derive(Default)]
struct Roomy<T>(T, [[u64; 32]; 2]);

/// For the calls that return an errno.
fn check(status: i32) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

fn made<T>(object: *mut T) -> io::Result<*mut T> {
    if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(object) }
}
