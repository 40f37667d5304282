//! Tells the user why a subcommand failed.

use std::fmt::Display;
use std::io::{self, Write};

/// Prints the error and its causes on stderr. A broken pipe is not reported: a reader such as `head` has had enough.
pub fn report(error: &anyhow::Error) {
    if !is_broken_pipe(error) {
        print_message(format_args!("{error:#}"));
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let kind = match error.downcast_ref::<serde_json::Error>() {
        Some(json) => json.io_error_kind(),
        None => error.downcast_ref::<io::Error>().map(io::Error::kind),
    };
    kind == Some(io::ErrorKind::BrokenPipe)
}

/// Prints a line on stderr. `eprintln!` would panic if the reader has gone.
pub fn print_message(message: impl Display) {
    // One write keeps the lines of several ranks apart.
    let _ = io::stderr().write_all(format!("gxcl: {message}\n").as_bytes());
}
