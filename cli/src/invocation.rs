//! How the tool was started.

use std::ffi::OsString;

pub struct Invocation {
    /// The words that start the tool: its file, or an interpreter and that one's arguments.
    pub program: Vec<OsString>,
    pub arguments: Vec<OsString>,
}

impl Invocation {
    /// The command line that starts the tool again in the same way.
    pub(crate) fn command_line(&self) -> Vec<OsString> {
        [&self.program[..], &self.arguments[..]].concat()
    }
}
