//! Sleeps until one of several descriptors is ready.

use rustix::event::Timespec;
use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr;
use std::time::Duration;

/// The descriptors that a thread is about to sleep on. The set does not keep them open.
#[derive(Default)]
pub struct PollSet {
    entries: Vec<libc::pollfd>,
}

impl PollSet {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity) }
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Watches a socket for input, and also for room to write if `writing`.
    pub fn add(&mut self, socket: impl AsFd, writing: bool) {
        self.add_for(socket, true, writing);
    }

    /// Watches a descriptor that is not a socket for input. It is a separate method because simulated sockets have no
    /// descriptors.
    pub fn add_descriptor(&mut self, fd: BorrowedFd) {
        self.add(fd, false);
    }

    /// Watches a socket for input if `reading`, and for room to write if `writing`. An error always ends the wait.
    pub fn add_for(&mut self, socket: impl AsFd, reading: bool, writing: bool) {
        let mut events = 0;
        if reading {
            events |= libc::POLLIN;
        }
        if writing {
            events |= libc::POLLOUT;
        }
        self.entries.push(libc::pollfd { fd: socket.as_fd().as_raw_fd(), events, revents: 0 });
    }

    /// Sleeps until a descriptor is ready, a signal arrives or the limit passes. `None` is no limit.
    pub fn wait(&mut self, limit: Option<Duration>) {
        let timeout = limit.and_then(timespec_of);
        let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the entries and the timeout outlive the call. The kernel merely reports a descriptor that has been closed.
        unsafe { libc::ppoll(self.entries.as_mut_ptr(), self.entries.len() as _, timeout, ptr::null()) };
    }

    /// Returns the descriptors that were ready at the end of the last wait.
    pub fn ready(&self) -> Ready {
        let ready_entries = self.entries.iter().filter(|entry| entry.revents != 0);
        Ready { fds: ready_entries.map(|entry| entry.fd).collect() }
    }
}

/// Returns `None` if the duration is too long for the kernel.
fn timespec_of(duration: Duration) -> Option<libc::timespec> {
    let Timespec { tv_sec, tv_nsec } = duration.try_into().ok()?;
    Some(libc::timespec { tv_sec, tv_nsec })
}

/// The descriptors that were ready at the end of a wait.
pub struct Ready {
    fds: HashSet<RawFd>,
}

impl Ready {
    pub fn contains(&self, socket: impl AsFd) -> bool {
        self.fds.contains(&socket.as_fd().as_raw_fd())
    }
}
