//! What this host offers gxcl, for diagnosis.

pub use crate::bootstrap::status_of;
pub use crate::sys::interfaces::{Interface, interfaces};

use crate::config::Settings;
use crate::error::Result;
use crate::reduce::Kernels;

/// The instruction sets that reductions can use here, the chosen one first.
pub fn kernels() -> Vec<&'static str> {
    Kernels::available().map(|it| it.name).collect()
}

/// The cgroup's limit, in whole CPUs.
pub fn cpu_quota() -> Option<usize> {
    crate::sys::cpu::quota()
}

/// The addresses that a rank would offer to other hosts under the present settings, the preferred one first.
pub fn offered_interfaces() -> Result<Vec<Interface>> {
    crate::bootstrap::usable_interfaces(&Settings::from_process()?)
}

/// The ports and GIDs that a rank would use for RDMA under the present settings. The inner error says why there is none.
pub fn rdma_outlets() -> Result<Result<Vec<String>, String>> {
    let found = crate::transport::rdma::Outlets::find(&Settings::from_process()?.rdma);
    Ok(found.map(|outlets| outlets.all.iter().map(ToString::to_string).collect()))
}
