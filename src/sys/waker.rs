//! Lets one thread end another thread's `poll`.

use super::process::{PrivateFd, install_fork_handler};
use crate::error::{OrSystem, Result};
use rustix::event::{EventfdFlags, eventfd};
use std::os::fd::{AsFd, BorrowedFd};

/// An eventfd that is readable from a call of [`Self::wake`] until the next call of [`Self::reset`].
///
/// It is closed on exec and in forked children.
#[derive(Debug)]
pub struct Waker(PrivateFd);

impl Waker {
    pub fn new() -> Result<Self> {
        install_fork_handler();
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).or_system("create an eventfd")?;
        Ok(Self(fd.into()))
    }

    /// Makes the descriptor readable, without blocking.
    pub fn wake(&self) {
        // The write fails only if the counter is full, and then the descriptor is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Forgets all wake-ups so far. To miss none, reset first and then check for work.
    pub fn reset(&self) {
        let mut counter = [0; size_of::<u64>()];
        // The read fails only if there has been no wake-up.
        let _ = rustix::io::read(&self.0, &mut counter);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
