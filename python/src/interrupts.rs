//! Waits without the GIL, and still lets Python's signal handlers run, so that Ctrl-C ends any wait.

use pyo3::marker::Ungil;
use pyo3::prelude::*;
use std::cell::Cell;

thread_local! {
    /// What a signal handler has raised during this thread's current wait.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
    static IS_IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// Runs an action that may wait in gxcl. If a signal handler raises an exception meanwhile, the wait ends with that.
#[inline]
pub fn wait<T: Ungil>(py: Python<'_>, action: impl Ungil + FnOnce() -> T) -> PyResult<T> {
    let outcome = py.detach(action);
    match RAISED.take() {
        Some(exception) => Err(exception),
        None => Ok(outcome),
    }
}

/// gxcl calls this now and then during a wait. It returns true if a handler has raised an exception.
pub fn run_signal_handlers() -> bool {
    // Python runs handlers on its main thread only, so the others need not compete for the GIL.
    if rustix::thread::gettid() != rustix::process::getpid() {
        return false;
    }
    // An earlier exception stays aside while the handlers run, since they may wait in gxcl themselves.
    let earlier = RAISED.take();
    let was_in_handler = IS_IN_HANDLER.replace(true);
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    IS_IN_HANDLER.set(was_in_handler);
    let is_interrupted = raised.is_some();
    RAISED.set(earlier.or(raised));
    is_interrupted
}

/// True in a signal handler that runs during a wait. The thread may then have a communicator locked.
pub fn is_in_handler() -> bool {
    IS_IN_HANDLER.get()
}
