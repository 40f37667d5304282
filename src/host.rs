//! What this host offers gxcl, for diagnosis.

pub use crate::counters::CounterReport;
pub use crate::health::{CommunicatorStatus, ProcessStatus, RankSummary, process_status, status_of, uses_gxcl};
pub use crate::sys::interfaces::{Interface, interfaces};

use crate::config::{self, Environment, Lookup};
use crate::error::Result;
use crate::log;
use crate::reduce::Kernels;
use std::ops::RangeInclusive;
use std::time::Duration;

/// Returns the instruction sets that reductions can use here, the chosen one first.
pub fn kernels() -> Vec<&'static str> {
    Kernels::available().map(|kernels| kernels.name).collect()
}

/// Returns the cgroup's CPU limit in whole CPUs, if it has one.
pub fn cpu_quota() -> Option<usize> {
    crate::sys::cpu::quota()
}

/// Returns the addresses that a rank would offer to other hosts under the present settings, the preferred one first.
pub fn offered_interfaces() -> Result<Vec<Interface>> {
    crate::transport::connection::addresses::offered_interfaces(&log::read_settings()?)
}

/// Describes the ports and GIDs that a rank would use for RDMA under the present settings.
///
/// The outer error means that a setting is invalid. The inner error says why there is no such port.
pub fn rdma_outlets() -> Result<Result<Vec<String>, String>> {
    let found = crate::transport::rdma::RdmaPorts::find(&log::read_settings()?.rdma);
    Ok(found.map(|ports| ports.all.iter().map(ToString::to_string).collect()))
}

/// Returns the ports that a rank may listen on under the present settings. `None` is any.
pub fn port_range() -> Result<Option<RangeInclusive<u16>>> {
    config::port_range(&Environment::of_process())
}

/// Returns the init timeout of a rank on this host, whose environment variables `lookup` gives. `None` is no limit.
pub fn init_timeout(lookup: Lookup) -> Result<Option<Duration>> {
    config::init_timeout(&Environment::on_this_host(lookup))
}

/// Like [`init_timeout`], for the liveness timeout.
pub fn liveness_timeout(lookup: Lookup) -> Result<Option<Duration>> {
    config::liveness_timeout(&Environment::on_this_host(lookup))
}
