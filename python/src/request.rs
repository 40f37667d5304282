//! A group that runs in the background. It keeps its arrays and communicators alive until it is done, even if Python
//! drops it sooner.

use crate::call::{Arrays, Call, Rank};
use crate::errors::{self, invalid_argument, invalid_usage};
use crate::group::{self, GroupedCall};
use crate::interrupts;
use gxcl::raw;
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

#[pyclass(frozen, module = "gxcl")]
#[derive(Default)]
pub struct Request {
    /// It is set when the `with` block ends.
    raw: OnceLock<raw::Request>,
    /// No Python code may run while this is locked.
    calls: Mutex<Vec<GroupedCall>>,
}

/// Reads a time limit in seconds.
pub fn duration_of(py: Python<'_>, seconds: f64) -> PyResult<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(invalid_argument(py, format_args!("a timeout of {seconds} s is out of range: give 0 or more")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

#[pymethods]
impl Request {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        if group::is_open() {
            return Err(invalid_usage(this.py(), "a request cannot start inside a group or another request"));
        }
        if this.get().raw.get().is_some() {
            return Err(invalid_usage(this.py(), "the request has started already; make a new one"));
        }
        group::open();
        Ok(this)
    }

    fn __exit__(
        &self,
        exception_type: &Bound<'_, PyAny>,
        _exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.start(exception_type.py(), !exception_type.is_none())
    }

    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<bool> {
        let request = self.started(py)?;
        let limit = timeout.map_or(Ok(Duration::MAX), |seconds| duration_of(py, seconds))?;
        let wait = || request.wait_timeout(limit);
        // Releasing the GIL could cost this thread a whole time slice, so it is kept if there is nothing to wait for.
        let outcome = if request.is_done() { wait() } else { interrupts::wait(py, wait)? };
        let Some(result) = outcome else { return Ok(false) };
        self.release_arrays();
        if let Err(error) = result {
            let handles = group::handles_of(&self.calls());
            return Err(group::exception_for(py, &error, &handles));
        }
        Ok(true)
    }

    fn done(&self, py: Python<'_>) -> PyResult<bool> {
        let request = self.started(py)?;
        let is_done = interrupts::wait(py, || request.test())?.is_some();
        if is_done {
            self.release_arrays();
        }
        Ok(is_done)
    }

    #[getter]
    fn sources(&self, py: Python<'_>) -> PyResult<Vec<i32>> {
        if !self.wait(py, Some(0.0))? {
            return Err(invalid_usage(py, "the request is not done; wait for it first"));
        }
        Ok(self.calls().iter().filter_map(|grouped| grouped.call.source()).collect())
    }

    fn add_done_callback(this: Bound<'_, Self>, callback: Py<PyAny>) -> PyResult<()> {
        let py = this.py();
        let argument = this.clone().unbind();
        let run_callback = move |py: Python<'_>| {
            if let Err(exception) = callback.call1(py, (argument,)) {
                exception.write_unraisable(py, Some(callback.bind(py)));
            }
        };
        let added = this.get().started(py)?.on_completion(|_| {
            Python::try_attach(run_callback);
        });
        added.map_err(|error| errors::to_python(py, &error, None))
    }
}

impl Request {
    /// Starts a request of one call, and waits for it. Returns the sender if the call is a receive.
    pub fn run_alone(communicator: &Bound<'_, PyAny>, comm: Rank, call: Call) -> PyResult<Option<i32>> {
        let py = communicator.py();
        let request = Self::default();
        group::open();
        let added = group::add(communicator, comm, call);
        request.start(py, added.is_err())?;
        added?;
        request.wait(py, None)?;
        Ok(request.calls()[0].call.source())
    }

    /// Ends the thread's open group, and starts its calls as this request.
    fn start(&self, py: Python<'_>, has_exception: bool) -> PyResult<()> {
        let Some((request, calls)) = group::close_as_request(py, has_exception)? else { return Ok(()) };
        if let Err(request) = self.raw.set(request) {
            keep_until_done(&request, calls);
            return Err(invalid_usage(py, "another thread has started the same request; make one for each"));
        }
        *self.calls() = calls;
        Ok(())
    }

    fn started(&self, py: Python<'_>) -> PyResult<&raw::Request> {
        let remedy = "the request has not started; it does when its `with` block ends without an exception";
        self.raw.get().ok_or_else(|| invalid_usage(py, remedy))
    }

    fn calls(&self) -> MutexGuard<'_, Vec<GroupedCall>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The request must be done. Releasing an array can run Python code, so each is taken out under the lock first.
    fn release_arrays(&self) {
        let count = self.calls().len();
        for index in 0..count {
            let arrays = std::mem::replace(&mut self.calls()[index].call.arrays, Arrays::None);
            drop(arrays);
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let calls = std::mem::take(&mut *self.calls());
        if let Some(request) = self.raw.get().filter(|request| !request.is_done()) {
            keep_until_done(request, calls);
        }
    }
}

fn keep_until_done(request: &raw::Request, calls: Vec<GroupedCall>) {
    // If the callback never runs, the calls are leaked, which is safe.
    let calls = std::mem::ManuallyDrop::new(calls);
    let _ = request.on_completion(move |_| {
        Python::try_attach(|_| drop(std::mem::ManuallyDrop::into_inner(calls)));
    });
}
