//! What this host offers gxcl, for diagnosis.

pub use crate::counters::CounterReport;
pub use crate::health::{CommunicatorStatus, ProcessStatus, RankSummary, process_status, status_of, uses_gxcl};
pub use crate::sys::interfaces::{Interface, interfaces};

use crate::bootstrap::{InitArguments, UniqueId};
use crate::config::{self, Environment, Lookup};
use crate::error::Result;
use crate::log;
use crate::reduce::Kernels;
use crate::service::{Reach, Service};
use std::net::SocketAddr;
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

/// Listens as a rank with peers on other hosts does, until the process exits, and returns the addresses.
pub fn listen_for_other_hosts() -> Result<Vec<SocketAddr>> {
    let endpoints = Service::get()?.listen_on_tcp(&log::read_settings()?, Reach::OtherHosts, 1)?;
    Ok(endpoints.iter().map(|endpoint| endpoint.address).collect())
}

/// Makes a fresh id for ranks that are all on this host. Unlike [`UniqueId::fresh`], it opens no TCP port.
pub fn local_unique_id() -> Result<UniqueId> {
    UniqueId::for_this_host(&log::read_settings()?)
}

/// Returns the id of a communicator of two ranks: rank 0 of the launcher's job, and its rank `peer`, which joins as rank 1.
///
/// Both derive the id from the launcher's variables. They meet at the job's address, whether or not its other ranks come.
pub fn unique_id_of_rank_0_and(peer: usize) -> Result<UniqueId> {
    let job = InitArguments::read(&Environment::of_process(), &log::read_settings()?)?;
    Ok(job.into_id_of_rank_0_and(peer))
}

/// Returns the init timeout of a rank on this host, whose environment variables `lookup` gives. `None` is no limit.
pub fn init_timeout(lookup: Lookup) -> Result<Option<Duration>> {
    config::init_timeout(&Environment::on_this_host(lookup))
}

/// Like [`init_timeout`], for the liveness timeout.
pub fn liveness_timeout(lookup: Lookup) -> Result<Option<Duration>> {
    config::liveness_timeout(&Environment::on_this_host(lookup))
}
