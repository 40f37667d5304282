//! The group that a thread has open, inside `with Group():` or `with Request():`.
#![allow(unsafe_code)]

use crate::call::{Call, Rank};
use crate::errors::{self, invalid_usage};
use crate::interrupts;
use gxcl::raw::{self, CommHandle};
use pyo3::prelude::*;
use std::cell::Cell;

thread_local! {
    /// How many `with` blocks of groups and requests this thread is in.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// It is kept between groups, for its memory. Whoever uses it takes it out, since Python code may run meanwhile.
    static COLLECTED: Cell<Option<Box<Collected>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct Collected {
    /// It is dropped before the calls, whose arrays it points to.
    raw: raw::Group,
    calls: Vec<GroupedCall>,
    /// An exception has left an inner block, so the calls are not all that the program meant to make.
    is_incomplete: bool,
}

// SAFETY: a raw group is tied to a thread only while it is being ended, and it is never moved to another
// thread. `Python::detach` asks for `Send`, but runs its closure on the same thread.
unsafe impl Send for Collected {}

pub struct GroupedCall {
    pub call: Call,
    pub handle: CommHandle,
    /// Dropping the Python object would destroy the communicator.
    pub _communicator: Py<PyAny>,
}

#[inline]
pub fn is_open() -> bool {
    DEPTH.get() != 0
}

pub fn open() {
    DEPTH.set(DEPTH.get() + 1);
}

/// Checks the call, and adds it to the open group.
pub fn add(communicator: &Bound<'_, PyAny>, comm: Rank, call: Call) -> PyResult<()> {
    let mut collected = COLLECTED.take().unwrap_or_default();
    // SAFETY: the call is kept below, and then by whoever ends the group, until the group is complete.
    let outcome = unsafe { call.issue(comm, Some(&mut collected.raw)) };
    if outcome.is_ok() {
        collected.calls.push(GroupedCall { call, handle: comm.handle, _communicator: communicator.clone().unbind() });
    }
    COLLECTED.set(Some(collected));
    outcome.map_err(|error| errors::to_python(communicator.py(), &error, Some(comm.handle)))
}

/// Leaves a block. It returns the calls to run if that was the outermost one, and has ended without an exception.
fn close(py: Python<'_>, has_exception: bool) -> PyResult<Option<Box<Collected>>> {
    let Some(depth) = DEPTH.get().checked_sub(1) else {
        return Err(invalid_usage(py, "no group is open on this thread"));
    };
    DEPTH.set(depth);
    let mut collected = COLLECTED.take().unwrap_or_default();
    if depth > 0 {
        collected.is_incomplete |= has_exception;
        COLLECTED.set(Some(collected));
        return Ok(None);
    }
    if has_exception {
        return Ok(None);
    }
    if collected.is_incomplete {
        return Err(invalid_usage(py, "an exception has left an inner group, so no call of the outer one has run"));
    }
    Ok(Some(collected))
}

/// Leaves the outermost block, and starts its calls. The caller must keep them until the request is done.
pub fn close_as_request(py: Python<'_>, has_exception: bool) -> PyResult<Option<(raw::Request, Vec<GroupedCall>)>> {
    let Some(mut collected) = close(py, has_exception)? else { return Ok(None) };
    let started = collected.raw.end_async();
    let calls = std::mem::take(&mut collected.calls);
    keep_for_next_group(collected);
    match started {
        Ok(request) => Ok(Some((request, calls))),
        Err(error) => Err(exception_for(py, &error, &handles_of(&calls))),
    }
}

/// A signal handler may have opened another group meanwhile, which must stay.
fn keep_for_next_group(empty: Box<Collected>) {
    let other = COLLECTED.take();
    COLLECTED.set(other.or(Some(empty)));
}

/// The exception carries the failed ranks of the first communicator that has failed.
pub fn exception_for(py: Python<'_>, error: &gxcl::Error, handles: &[CommHandle]) -> PyErr {
    let has_failed = |handle: &CommHandle| matches!(handle.status(), Ok(Err(_)));
    let failed = py.detach(|| handles.iter().copied().find(has_failed));
    errors::to_python(py, error, failed)
}

pub fn handles_of(calls: &[GroupedCall]) -> Vec<CommHandle> {
    let mut handles: Vec<_> = calls.iter().map(|grouped| grouped.handle).collect();
    handles.dedup();
    handles
}

#[pyclass(frozen, module = "gxcl")]
pub struct Group;

#[pymethods]
impl Group {
    #[new]
    fn new() -> Self {
        Self
    }

    fn __enter__(&self) {
        open();
    }

    fn __exit__(
        &self,
        exception_type: &Bound<'_, PyAny>,
        _exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let py = exception_type.py();
        let Some(mut collected) = close(py, !exception_type.is_none())? else { return Ok(()) };
        let whole = &mut *collected;
        let outcome = interrupts::wait(py, move || whole.end())?;
        let calls = std::mem::take(&mut collected.calls);
        keep_for_next_group(collected);
        outcome.map_err(|error| exception_for(py, &error, &handles_of(&calls)))
    }
}

impl Collected {
    fn end(&mut self) -> gxcl::Result<()> {
        self.raw.end()?;
        Ok(())
    }
}
