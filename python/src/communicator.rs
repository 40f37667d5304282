//! The class `Communicator`. `python/gxcl/_native.pyi` says what each method does.
#![allow(unsafe_code)]

use crate::arguments::{self, Dtype, Id, Op};
use crate::call::{Action, Arrays, BlockLayout, Call, Rank};
use crate::counters::{self, Range};
use crate::errors::{self, invalid_argument, invalid_usage};
use crate::request::{Request, duration_of};
use crate::{group, interrupts};
use gxcl::raw::{Blocking, CollectiveKind, CommHandle, HandleOutput, InitOptions, Status};
use gxcl::{DevicePreference, Operator};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, weakref, module = "gxcl")]
pub struct Communicator {
    comm: Rank,
    is_closed: AtomicBool,
    /// If this is set, a call outside a group starts a request and waits for it, and so leaves other threads their turn.
    is_shared_by_threads: AtomicBool,
}

fn collective(kind: CollectiveKind, operator: Option<Operator>, root: i32) -> Action {
    Action::Collective { kind, operator, root }
}

fn init_options(py: Python<'_>, timeout: Option<f64>) -> PyResult<InitOptions> {
    let timeout = timeout.map(|seconds| duration_of(py, seconds)).transpose()?;
    Ok(InitOptions { blocking: Blocking::Always, device: DevicePreference::Host, timeout })
}

#[pymethods]
impl Communicator {
    #[new]
    #[pyo3(signature = (unique_id, rank, size, *, timeout=None))]
    fn new(py: Python<'_>, unique_id: Id, rank: i64, size: i64, timeout: Option<f64>) -> PyResult<Self> {
        let options = init_options(py, timeout)?;
        Self::join(py, None, |output| CommHandle::init_rank(unique_id.0, rank, size, options, output, None))
    }

    #[staticmethod]
    #[pyo3(signature = (*, timeout=None))]
    fn from_env(py: Python<'_>, timeout: Option<f64>) -> PyResult<Self> {
        let options = init_options(py, timeout)?;
        Self::join(py, None, |output| CommHandle::init_from_environment(options, output, None))
    }

    #[staticmethod]
    fn init_all(py: Python<'_>, size: i64) -> PyResult<Vec<Self>> {
        let init_all = || CommHandle::init_all(size, Blocking::Always, |_| DevicePreference::Host);
        let adopt_all = || init_all()?.into_iter().map(Self::adopt).collect::<gxcl::Result<_>>();
        interrupts::wait(py, adopt_all)?.map_err(|error| errors::to_python(py, &error, None))
    }

    #[getter]
    fn rank(&self) -> usize {
        self.comm.rank
    }

    #[getter]
    fn size(&self) -> usize {
        self.comm.ranks
    }

    fn __repr__(&self) -> String {
        format!("<gxcl.Communicator, rank {} of {}>", self.comm.rank, self.comm.ranks)
    }

    fn barrier(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::run(this, collective(CollectiveKind::Barrier, None, 0), Arrays::None)
    }

    #[pyo3(signature = (array, root=0, *, dtype=None))]
    fn broadcast(this: &Bound<'_, Self>, array: &Object<'_>, root: i32, dtype: Option<Dtype>) -> PyResult<()> {
        let borrow = if this.get().has_rank(root) { arguments::root_of_broadcast } else { arguments::in_place };
        Self::run(this, collective(CollectiveKind::Broadcast, None, root), borrow(array, dtype)?)
    }

    #[pyo3(signature = (array, out=None, *, op=Op::SUM, dtype=None))]
    fn all_reduce(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: Option<&Object<'_>>,
        op: Op,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let arrays = arguments::in_place_or_separate(array, out, dtype)?;
        Self::run(this, collective(CollectiveKind::AllReduce, Some(op.0), 0), arrays)
    }

    #[pyo3(signature = (array, out=None, *, root=0, op=Op::SUM, dtype=None))]
    fn reduce(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: Option<&Object<'_>>,
        root: i32,
        op: Op,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let arrays = if this.get().has_rank(root) {
            arguments::in_place_or_separate(array, out, dtype)?
        } else {
            arguments::send_only(array, dtype)?
        };
        Self::run(this, collective(CollectiveKind::Reduce, Some(op.0), root), arrays)
    }

    #[pyo3(signature = (array, out, *, op=Op::SUM, counts=None, dtype=None))]
    fn reduce_scatter(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: &Object<'_>,
        op: Op,
        counts: Option<Vec<usize>>,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let action = match counts {
            Some(counts) => Action::ReduceScatterv(BlockLayout { counts, displacements: None }, op.0),
            None => collective(CollectiveKind::ReduceScatter, Some(op.0), 0),
        };
        Self::run(this, action, arguments::separate(array, out, dtype)?)
    }

    #[pyo3(signature = (array, out, *, counts=None, displacements=None, dtype=None))]
    fn all_gather(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: &Object<'_>,
        counts: Option<Vec<usize>>,
        displacements: Option<Vec<usize>>,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let action = match arguments::block_layout(this.py(), counts, displacements)? {
            Some(layout) => Action::AllGatherv(layout),
            None => collective(CollectiveKind::AllGather, None, 0),
        };
        Self::run(this, action, arguments::separate(array, out, dtype)?)
    }

    #[pyo3(signature = (array, out=None, *, root=0, dtype=None))]
    fn gather(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: Option<&Object<'_>>,
        root: i32,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let arrays = match out {
            _ if !this.get().has_rank(root) => arguments::send_only(array, dtype)?,
            Some(out) => arguments::separate(array, out, dtype)?,
            None => return Err(invalid_argument(this.py(), "`out` is None on the root")),
        };
        Self::run(this, collective(CollectiveKind::Gather, None, root), arrays)
    }

    #[pyo3(signature = (array, out, *, root=0, dtype=None))]
    fn scatter(
        this: &Bound<'_, Self>,
        array: Option<&Object<'_>>,
        out: &Object<'_>,
        root: i32,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let arrays = match array {
            _ if !this.get().has_rank(root) => arguments::receive_only("out", out, dtype)?,
            Some(array) => arguments::separate(array, out, dtype)?,
            None => return Err(invalid_argument(this.py(), "`array` is None on the root")),
        };
        Self::run(this, collective(CollectiveKind::Scatter, None, root), arrays)
    }

    #[pyo3(signature = (
        array, out, *, send_counts=None, recv_counts=None, send_displacements=None, recv_displacements=None, dtype=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
    fn all_to_all(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        out: &Object<'_>,
        send_counts: Option<Vec<usize>>,
        recv_counts: Option<Vec<usize>>,
        send_displacements: Option<Vec<usize>>,
        recv_displacements: Option<Vec<usize>>,
        dtype: Option<Dtype>,
    ) -> PyResult<()> {
        let py = this.py();
        let send = arguments::block_layout(py, send_counts, send_displacements)?;
        let recv = arguments::block_layout(py, recv_counts, recv_displacements)?;
        let action = match (send, recv) {
            (Some(send), Some(recv)) => Action::AlltoAllv { send, recv },
            (None, None) => collective(CollectiveKind::AlltoAll, None, 0),
            _ => return Err(invalid_argument(py, "give both `send_counts` and `recv_counts`, or neither")),
        };
        Self::run(this, action, arguments::separate(array, out, dtype)?)
    }

    #[pyo3(signature = (array, peer, *, tag=0, dtype=None))]
    fn send(this: &Bound<'_, Self>, array: &Object<'_>, peer: i32, tag: u64, dtype: Option<Dtype>) -> PyResult<()> {
        Self::run(this, Action::Send { to: peer, tag }, arguments::send_only(array, dtype)?)
    }

    #[pyo3(signature = (array, peer=None, *, tag=0, dtype=None))]
    fn recv(
        this: &Bound<'_, Self>,
        array: &Object<'_>,
        peer: Option<i32>,
        tag: u64,
        dtype: Option<Dtype>,
    ) -> PyResult<Option<i32>> {
        let action = match peer {
            Some(from) => Action::Receive { from, tag },
            None => Action::ReceiveFromAny { tag, source: Box::new(AtomicI32::new(-1)) },
        };
        Self::run_and_get_source(this, Call { action, arrays: arguments::receive_only("array", array, dtype)? })
    }

    #[pyo3(signature = (color, key=0))]
    fn split(&self, py: Python<'_>, color: Option<i32>, key: i32) -> PyResult<Option<Self>> {
        const NO_COLOR: i32 = -1;
        let parent = self.open_handle(py)?;
        Self::make(py, Some(parent), |output| parent.split(color.unwrap_or(NO_COLOR), key, None, output, None))
    }

    fn shrink(&self, py: Python<'_>, excluded: Vec<i32>) -> PyResult<Self> {
        let parent = self.open_handle(py)?;
        let revokes_parent = false;
        Self::join(py, Some(parent), |output| parent.shrink(&excluded, revokes_parent, None, output, None))
    }

    fn shrink_to_survivors(&self, py: Python<'_>) -> PyResult<Self> {
        let parent = self.open_handle(py)?;
        Self::join(py, Some(parent), |output| parent.shrink_to_survivors(None, output).map(Into::into))
    }

    fn unique_id(&self, py: Python<'_>) -> PyResult<[u8; 128]> {
        Ok(self.with_handle(py, CommHandle::unique_id)?.0)
    }

    fn grow(&self, py: Python<'_>, size: i64) -> PyResult<Self> {
        let parent = self.open_handle(py)?;
        Self::join(py, Some(parent), |output| parent.grow(size, None, None, output, None))
    }

    #[pyo3(signature = (seconds, *, collectives_only=false))]
    fn set_timeout(&self, py: Python<'_>, seconds: Option<f64>, collectives_only: bool) -> PyResult<()> {
        let limit = seconds.map(|seconds| duration_of(py, seconds)).transpose()?;
        let set = if collectives_only { CommHandle::set_timeout_of_collectives } else { CommHandle::set_timeout };
        self.with_handle(py, |handle| set(handle, limit))
    }

    fn share_between_threads(&self) {
        self.is_shared_by_threads.store(true, Relaxed);
    }

    fn failed_ranks(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.with_handle(py, CommHandle::failed_ranks)
    }

    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        counters::totals_to_dict(py, &self.with_handle(py, CommHandle::counters)?)
    }

    fn peer_counters<'py>(&self, py: Python<'py>, peer: usize) -> PyResult<Bound<'py, PyDict>> {
        counters::peer_to_dict(py, &self.with_handle(py, |handle| handle.peer_counters(peer))?)
    }

    fn range(&self, name: String) -> Range {
        Range { handle: self.comm.handle, name }
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.with_handle(py, |handle| handle.status()?)?;
        Ok(())
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        self.with_handle(py, |handle| handle.finalize(None))?;
        Ok(())
    }

    fn revoke(&self, py: Python<'_>) -> PyResult<()> {
        self.end_calls(py, CommHandle::revoke)
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_closed.load(Relaxed) {
            return Ok(());
        }
        // The abort fails only if another thread has just ended the communicator.
        self.end_calls(py, |handle| handle.abort().or(Ok(())))?;
        self.is_closed.store(true, Relaxed);
        Ok(())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if !self.is_closed.load(Relaxed) {
            self.with_handle(py, CommHandle::destroy)?;
            self.is_closed.store(true, Relaxed);
        }
        Ok(())
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, exception_type: &Object<'_>, _exception: &Object<'_>, _traceback: &Object<'_>) -> PyResult<()> {
        let py = exception_type.py();
        if exception_type.is_none() { self.close(py) } else { self.abort(py) }
    }
}

impl Communicator {
    fn adopt(handle: CommHandle) -> gxcl::Result<Self> {
        let comm = Rank { handle, rank: handle.rank()?, ranks: handle.ranks()? };
        Ok(Self { comm, is_closed: AtomicBool::new(false), is_shared_by_threads: AtomicBool::new(false) })
    }

    /// Runs a blocking call that may make a communicator.
    fn make(
        py: Python<'_>,
        parent: Option<CommHandle>,
        call: impl Send + FnOnce(HandleOutput) -> gxcl::Result<Status>,
    ) -> PyResult<Option<Self>> {
        if group::is_open() {
            return Err(invalid_usage(py, "a communicator cannot be made inside a group or a request"));
        }
        let made = interrupts::wait(py, || {
            let mut handle = 0;
            // SAFETY: the call is complete when it returns.
            call(unsafe { HandleOutput::new(&raw mut handle) })?;
            (handle != 0).then(|| Self::adopt(CommHandle(handle))).transpose()
        })?;
        made.map_err(|error| errors::to_python(py, &error, parent))
    }

    /// [`Self::make`] for a call that always makes one.
    fn join(
        py: Python<'_>,
        parent: Option<CommHandle>,
        call: impl Send + FnOnce(HandleOutput) -> gxcl::Result<Status>,
    ) -> PyResult<Self> {
        Ok(Self::make(py, parent, call)?.expect("only a split can leave a rank out"))
    }

    fn has_rank(&self, rank: i32) -> bool {
        usize::try_from(rank) == Ok(self.comm.rank)
    }

    #[inline]
    fn open_handle(&self, py: Python<'_>) -> PyResult<CommHandle> {
        if self.is_closed.load(Relaxed) {
            return Err(invalid_usage(py, "the communicator has been closed or aborted"));
        }
        Ok(self.comm.handle)
    }

    /// Runs an action that may wait.
    #[inline]
    fn with_handle<T: Send>(
        &self,
        py: Python<'_>,
        action: impl Send + FnOnce(CommHandle) -> gxcl::Result<T>,
    ) -> PyResult<T> {
        let handle = self.open_handle(py)?;
        interrupts::wait(py, || action(handle))?.map_err(|error| errors::to_python(py, &error, Some(handle)))
    }

    /// Runs an abort or a revoke. Those wait for a call that is under way to leave, which the call that a signal handler
    /// has interrupted cannot do before the handler returns. So there another thread runs them.
    fn end_calls(&self, py: Python<'_>, action: fn(CommHandle) -> gxcl::Result<()>) -> PyResult<()> {
        if !interrupts::is_in_handler() {
            return self.with_handle(py, action);
        }
        let handle = self.open_handle(py)?;
        std::thread::Builder::new().spawn(move || action(handle))?;
        Ok(())
    }

    #[inline]
    fn run(this: &Bound<'_, Self>, action: Action, arrays: Arrays) -> PyResult<()> {
        Self::run_and_get_source(this, Call { action, arrays })?;
        Ok(())
    }

    /// Makes the call, or adds it to the open group. Returns the sender if it is a receive that has completed.
    fn run_and_get_source(this: &Bound<'_, Self>, call: Call) -> PyResult<Option<i32>> {
        let py = this.py();
        let communicator = this.get();
        communicator.open_handle(py)?;
        if group::is_open() {
            group::add(this.as_any(), communicator.comm, call)?;
            return Ok(None);
        }
        if communicator.is_shared_by_threads.load(Relaxed) {
            return Request::run_alone(this.as_any(), communicator.comm, call);
        }
        // SAFETY: the call is in no group.
        communicator.with_handle(py, |_| unsafe { call.issue(communicator.comm, None) })?;
        Ok(call.source())
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if self.is_closed.load(Relaxed) {
            return;
        }
        let handle = self.comm.handle;
        // The destroy may wait for the network. It fails only in a forked child, which does not own the communicator.
        let destroy = move || drop(handle.destroy());
        if Python::try_attach(|py| py.detach(destroy)).is_none() {
            destroy();
        }
    }
}
