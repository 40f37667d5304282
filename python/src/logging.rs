//! Passes gxcl's log lines to a Python function.
//!
//! gxcl logs while it has a communicator locked, and a thread that holds the GIL may be waiting for that lock. So a line
//! is only queued there, and a short-lived thread delivers it.

use crate::errors;
use gxcl::Severity;
use pyo3::prelude::*;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The levels of Python's `logging`.
const INFO: u8 = 20;
const WARNING: u8 = 30;

struct Sink {
    function: Py<PyAny>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<(u8, String)>,
    has_thread: bool,
}

/// Delivers the queued lines at once when it is called.
#[pyclass(frozen, module = "gxcl._native")]
pub struct FlushLogs(Arc<Sink>);

#[pymethods]
impl FlushLogs {
    fn __call__(&self, py: Python<'_>) {
        self.0.deliver(py);
    }
}

/// Has `function(level, line)` called for each log line of this process.
#[pyfunction]
pub fn send_logs_to(py: Python<'_>, function: Py<PyAny>) -> PyResult<FlushLogs> {
    let sink = Arc::new(Sink { function, queue: Mutex::default() });
    let flush = FlushLogs(sink.clone());
    let callback = Box::new(move |severity, line: &str| sink.push(severity, line));
    gxcl::set_log_callback(Some(callback)).map_err(|error| errors::to_python(py, &error, None))?;
    Ok(flush)
}

impl Sink {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn push(self: &Arc<Self>, severity: Severity, line: &str) {
        let level = if severity == Severity::Warning { WARNING } else { INFO };
        let mut queue = self.queue();
        queue.lines.push_back((level, line.to_owned()));
        if !queue.has_thread {
            let sink = self.clone();
            let thread = std::thread::Builder::new().name("gxcl-log".to_owned());
            // If no thread can be started, the line waits for the next one, or for the exit.
            queue.has_thread = thread.spawn(move || sink.deliver_until_empty()).is_ok();
        }
    }

    fn deliver_until_empty(&self) {
        // Attaching fails only once the interpreter is shutting down.
        while Python::try_attach(|py| self.deliver(py)).is_some() {
            let mut queue = self.queue();
            if queue.lines.is_empty() {
                queue.has_thread = false;
                return;
            }
        }
    }

    fn deliver(&self, py: Python<'_>) {
        while let Some(level_and_line) = self.pop() {
            if let Err(error) = self.function.call1(py, level_and_line) {
                error.write_unraisable(py, None);
            }
        }
    }

    fn pop(&self) -> Option<(u8, String)> {
        self.queue().lines.pop_front()
    }
}
