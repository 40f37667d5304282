//! The tool's standard output and standard error.

use crate::run::terminal::{self, WindowSize};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    /// Every variant, at the index of its discriminant.
    pub const ALL: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// Writes without the standard library's buffer and lock, so that a blocked write does not keep the tool from exiting.
    pub fn write_all(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => write_all(io::stdout().as_fd(), bytes),
            Self::Stderr => write_all(io::stderr().as_fd(), bytes),
        }
    }
}

/// Prints one of the tool's own messages on standard error. A failure is ignored, since the reader may have gone.
///
/// Unlike `failure::print_message`, it takes no lock, so a stalled reader holds up only the calling thread.
pub fn print_message(message: &str) {
    let _ = Stream::Stderr.write_all(format!("gxcl: {message}\n").as_bytes());
}

fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            // Another program that shares the file may have made it non-blocking. The next write reports any error.
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&file, PollFlags::OUT)], None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// What the ranks' output streams should be like, in order to resemble the tool's.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OutputSettings {
    pub is_tagged: bool,
    /// True if both streams are the same file. A rank then gets one pipe for both, which keeps its writes in order.
    pub is_merged: bool,
    /// This has a size for each stream that is a terminal. Programs print line by line only to a terminal.
    pub terminals: [Option<WindowSize>; 2],
}

impl OutputSettings {
    pub fn of_this_process(is_tagged: bool) -> Self {
        let is_merged = match (rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr())) {
            (Ok(stdout), Ok(stderr)) => stdout.st_dev == stderr.st_dev && stdout.st_ino == stderr.st_ino,
            _ => false,
        };
        let terminals = [terminal::window_size(io::stdout()), terminal::window_size(io::stderr())];
        Self { is_tagged, is_merged, terminals }
    }
}
