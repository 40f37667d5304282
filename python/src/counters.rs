//! Gives Python a rank's counters, and the class `Range`.

use gxcl::raw::CommHandle;
use gxcl::{Counters, PeerCounters};
use pyo3::prelude::*;
use pyo3::types::PyDict;

type Object<'py> = Bound<'py, PyAny>;

pub fn totals_to_dict<'py>(py: Python<'py>, counters: &Counters) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("elapsed_seconds", counters.elapsed.as_secs_f64())?;
    dict.set_item("calls", counters.calls)?;
    dict.set_item("collectives", counters.collectives)?;
    dict.set_item("bytes", counters.bytes)?;
    dict.set_item("seconds_in_calls", counters.time_in_calls.as_secs_f64())?;
    dict.set_item("seconds_waiting", counters.time_waiting.as_secs_f64())?;
    dict.set_item("reconnects", counters.reconnects)?;
    Ok(dict)
}

pub fn peer_to_dict<'py>(py: Python<'py>, counters: &PeerCounters) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("calls", counters.calls)?;
    dict.set_item("bytes_sent", counters.bytes_sent)?;
    dict.set_item("bytes_received", counters.bytes_received)?;
    dict.set_item("arrival_wait_seconds", counters.arrival_wait.as_secs_f64())?;
    dict.set_item("transfer_wait_seconds", counters.transfer_wait.as_secs_f64())?;
    dict.set_item("late_calls", counters.late_calls)?;
    dict.set_item("reconnects", counters.reconnects)?;
    dict.set_item("link_busy_percent", counters.link_busy_percent)?;
    dict.set_item("round_trip_seconds", counters.round_trip.as_secs_f64())?;
    Ok(dict)
}

/// Its methods ignore errors. Those mean that the communicator has ended, and so has no timeline any more.
#[pyclass(frozen, module = "gxcl")]
pub struct Range {
    pub handle: CommHandle,
    pub name: String,
}

#[pymethods]
impl Range {
    fn __enter__(&self) {
        let _ = self.handle.push_range(&self.name);
    }

    fn __exit__(&self, _exception_type: &Object<'_>, _exception: &Object<'_>, _traceback: &Object<'_>) {
        let _ = self.handle.pop_range();
    }
}
