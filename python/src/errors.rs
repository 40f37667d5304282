//! Turns errors into the exceptions that `python/gxcl/_errors.py` defines.

use gxcl::raw::CommHandle;
use gxcl::{Error, ErrorKind};
use pyo3::prelude::*;
use std::fmt::Display;

/// `comm` is the communicator that the error has happened on, if there is one.
pub fn to_python(py: Python<'_>, error: &Error, comm: Option<CommHandle>) -> PyErr {
    let class = match error.kind() {
        ErrorKind::InvalidArgument => "InvalidArgumentError",
        ErrorKind::InvalidUsage => "InvalidUsageError",
        ErrorKind::Remote => "RemoteError",
        ErrorKind::Timeout => "TimeoutError",
        _ => "Error",
    };
    let involves_peers = matches!(error.kind(), ErrorKind::Remote | ErrorKind::Timeout);
    let known_to_communicator = comm.filter(|_| involves_peers).and_then(|comm| py.detach(|| comm.failed_ranks().ok()));
    let failed_ranks = known_to_communicator.unwrap_or_else(|| error.lost_rank().into_iter().collect());
    exception(py, class, error.message(), failed_ranks)
}

pub fn invalid_argument(py: Python<'_>, message: impl Display) -> PyErr {
    exception(py, "InvalidArgumentError", &message.to_string(), Vec::new())
}

pub fn invalid_usage(py: Python<'_>, message: &str) -> PyErr {
    exception(py, "InvalidUsageError", message, Vec::new())
}

#[cold]
fn exception(py: Python<'_>, class: &str, message: &str, failed_ranks: Vec<usize>) -> PyErr {
    let made = py.import("gxcl._errors").and_then(|errors| errors.call_method1(class, (message, failed_ranks)));
    made.map_or_else(|other_error| other_error, PyErr::from_value)
}
