//! Standard output, which may be a terminal, or a pipe whose reader goes early as `head` does.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{self, Write};

/// Writes to standard output, and drops what comes after the reader has gone.
///
/// It is for a subcommand whose exit status is a verdict, which a closed pipe must not change.
pub struct UntilClosed;

impl Write for UntilClosed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, if_closed: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(if_closed),
        other => other,
    }
}

/// Replaces the control characters in text from outside, which a terminal would obey.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// True if standard output is a pipe or a socket that nobody reads any more.
pub fn has_reader_gone() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    let is_ready = poll(&mut watched, Some(&Timespec::default())) == Ok(1);
    is_ready && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
