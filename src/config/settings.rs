//! All settings of one communicator, with their variables and defaults.

use super::encryption::Encryption;
use super::environment::{Environment, Variable};
use super::log_level::LogLevel;
use super::transports::{RdmaSettings, Transports};
use crate::error::Result;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_INIT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_LIVENESS_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_HOP_BUDGET: Duration = Duration::from_secs(30);

/// The time limits of a communicator's calls. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timeouts {
    /// `GXCL_LIVENESS_MS` limits how long a peer may show no sign of life.
    pub liveness: Option<Duration>,
    /// `GXCL_TIMEOUT_MS` limits how long a call waits for a live peer to make the matching call.
    pub arrival: Option<Duration>,
    /// If this is set, `arrival` applies to collectives only, and not to sends and receives.
    pub arrival_exempts_transfers: bool,
    /// `GXCL_HOP_BUDGET_MS` is the time for one hop, once both ranks are in the call. A packet gets it once for each hop
    /// that it depends on, its own included.
    pub hop_budget: Option<Duration>,
}

impl Timeouts {
    /// How long a rank that is ending waits for its requests, and for the network to take what it has sent. This is
    /// the liveness timeout, except that it cannot be turned off.
    pub fn shutdown_limit(&self) -> Duration {
        self.liveness.unwrap_or(DEFAULT_LIVENESS_TIMEOUT)
    }
}

/// Where a rank writes its trace.
#[derive(Clone)]
pub(crate) struct TraceDestination {
    /// This is the value of `GXCL_TRACE`.
    pub folder: PathBuf,
    /// A communicator that is made from another gives its file this name, in place of the usual `rank<N>`.
    pub stem: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// `GXCL_INIT_TIMEOUT_MS` limits how long init may take. `None` is no limit.
    pub init_timeout: Option<Duration>,
    pub timeouts: Timeouts,
    pub transports: Transports,
    pub rdma: RdmaSettings,
    /// `GXCL_COMM_ID` is the `host:port` of the rendezvous, for ranks that exchange no unique id.
    pub comm_id: Option<Variable>,
    /// `GXCL_SECRET` must be the same on all ranks. It is empty if the variable is unset.
    pub secret: String,
    /// `GXCL_ENCRYPTION` or a key from the program turns this on.
    pub encryption: Option<Encryption>,
    /// `GXCL_SOCKET_IFNAME` is a filter for network interfaces.
    pub interfaces: Option<Variable>,
    /// `GXCL_PORT_RANGE` limits the TCP ports that a rank listens at.
    pub ports: Option<RangeInclusive<u16>>,
    /// `GXCL_COMM_BLOCKING` overrides the `blocking` field of the program's config.
    pub blocking: Option<bool>,
    /// `GXCL_DEVICE` chooses CUDA (true) or the host (false).
    pub wants_cuda: Option<bool>,
    /// Whether calls that are captured into CUDA graphs get nodes that make them wait for the communicator's other launches.
    /// `GXCL_GRAPH_MIXING_SUPPORT=0` turns that off.
    pub orders_graphs: bool,
    /// Whether a rank may move its thread to a CPU with fewer ranks. `GXCL_CPU_BALANCING=0` turns that off.
    pub balances_cpus: bool,
    /// This is `None` unless `GXCL_TRACE` turns tracing on.
    pub trace: Option<TraceDestination>,
    /// `GXCL_TIMELINE` is the folder in which each rank records its timeline.
    pub timeline: Option<PathBuf>,
}

impl Settings {
    pub fn read(environment: &Environment) -> Result<Self> {
        // The log level belongs to the process. It is read here only so that a bad value makes init fail.
        LogLevel::read(environment)?;
        Ok(Self {
            init_timeout: init_timeout(environment)?,
            timeouts: Timeouts {
                liveness: liveness_timeout(environment)?,
                arrival: timeout(environment, "TIMEOUT_MS", None)?,
                arrival_exempts_transfers: false,
                hop_budget: timeout(environment, "HOP_BUDGET_MS", Some(DEFAULT_HOP_BUDGET))?,
            },
            transports: Transports::read(environment)?,
            rdma: RdmaSettings::read(environment)?,
            interfaces: environment.gxcl_or_nccl("SOCKET_IFNAME").and_then(Variable::into_interface_filter),
            ports: port_range(environment)?,
            comm_id: environment.gxcl_or_nccl("COMM_ID").map(Variable::into_address),
            secret: environment.exact("GXCL_SECRET").map(|variable| variable.value).unwrap_or_default(),
            encryption: Encryption::read(environment)?,
            blocking: environment.parse("COMM_BLOCKING", Variable::flag_in_either_spelling)?,
            wants_cuda: wants_cuda(environment)?,
            orders_graphs: environment
                .parse("GRAPH_MIXING_SUPPORT", Variable::flag_in_either_spelling)?
                .unwrap_or(true),
            balances_cpus: balances_cpus(environment)?,
            trace: environment.path("GXCL_TRACE").map(|folder| TraceDestination { folder, stem: None }),
            timeline: environment.path("GXCL_TIMELINE"),
        })
    }
}

fn timeout(environment: &Environment, suffix: &str, default: Option<Duration>) -> Result<Option<Duration>> {
    Ok(environment.parse(suffix, Variable::timeout)?.unwrap_or(default))
}

pub(crate) fn init_timeout(environment: &Environment) -> Result<Option<Duration>> {
    timeout(environment, "INIT_TIMEOUT_MS", Some(DEFAULT_INIT_TIMEOUT))
}

pub(crate) fn liveness_timeout(environment: &Environment) -> Result<Option<Duration>> {
    timeout(environment, "LIVENESS_MS", Some(DEFAULT_LIVENESS_TIMEOUT))
}

pub(crate) fn port_range(environment: &Environment) -> Result<Option<RangeInclusive<u16>>> {
    environment.parse("PORT_RANGE", Variable::port_range)
}

fn balances_cpus(environment: &Environment) -> Result<bool> {
    let Some(variable) = environment.trimmed("GXCL_CPU_BALANCING") else { return Ok(true) };
    variable.flag()
}

/// Returns whether `GXCL_DEVICE` asks for CUDA rather than the host, or `None` if it is unset.
pub(crate) fn wants_cuda(environment: &Environment) -> Result<Option<bool>> {
    let Some(variable) = environment.trimmed("GXCL_DEVICE") else { return Ok(None) };
    variable.keyword(&[("host", false), ("cuda", true)]).map(Some)
}
