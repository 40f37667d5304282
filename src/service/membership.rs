//! What a finished init hands to the communicator.

use super::registration::ServiceRegistration;
use crate::config::TraceDestination;
use crate::health::Fabric;
use crate::schedule::cost_model::LinkParameters;
use crate::transport::connection::AddressTable;
use std::path::PathBuf;
use std::sync::Arc;

/// Everything that a rank knows and holds as a member of a communicator.
pub struct Membership {
    pub fabric: Arc<Fabric>,
    pub address_table: Arc<AddressTable>,
    /// True if the ranks on this machine, with their proxy threads, outnumber their CPUs.
    pub is_oversubscribed: bool,
    /// False if the user has turned CPU balancing off, or if the CPUs are shared with ranks of a parent communicator.
    pub may_balance_cpus: bool,
    /// True if some ranks cannot reach this rank's local sockets.
    pub spans_hosts: bool,
    /// What all ranks assume of the links between hosts, until they have measured them.
    pub link_parameters: LinkParameters,
    /// Each rank's encoded description of its GPU, which is empty for a rank without one.
    pub gpus: Vec<Vec<u8>>,
    /// Where to write the trace, if tracing is on.
    pub trace: Option<TraceDestination>,
    /// The folder for the timeline, if that is on.
    pub timeline: Option<PathBuf>,
    /// The service thread serves the rank for as long as this is held.
    pub _registration: Arc<ServiceRegistration>,
}
