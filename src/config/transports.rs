//! Which transports a communicator may use, and how it sets up RDMA.

use super::environment::{Environment, Variable};
use crate::error::Result;

/// The transports that `GXCL_TRANSPORTS` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transports {
    pub shm: bool,
    pub tcp: bool,
    pub rdma: bool,
    /// Whether the kernels of a host's GPUs may work together through scratch memory in those GPUs.
    pub cuda_peer: bool,
    /// Whether they may do so through scratch memory in the host.
    pub cuda_host: bool,
}

impl Transports {
    pub(super) fn read(environment: &Environment) -> Result<Self> {
        if let Some(variable) = environment.trimmed("GXCL_TRANSPORTS") {
            return Self::from_list(&variable);
        }
        // NCCL turns shared memory off only for 1, and RDMA for any number but 0.
        let disables_shm = read_flag(environment, "SHM_DISABLE", |number| number == 1)?;
        let disables_rdma = read_flag(environment, "IB_DISABLE", |number| number != 0)?;
        let wants_sockets = environment.trimmed("NCCL_NET").is_some_and(|net| net.value.eq_ignore_ascii_case("Socket"));
        let uses_kernels =
            !read_flag(environment, "P2P_DISABLE", |number| number == 1)? && !has_local_p2p_level(environment);
        let rdma = !disables_rdma && !wants_sockets;
        Ok(Self { shm: !disables_shm, tcp: true, rdma, cuda_peer: uses_kernels, cuda_host: uses_kernels })
    }

    fn from_list(variable: &Variable) -> Result<Self> {
        #[derive(Clone, Copy, PartialEq)]
        enum Kind {
            Shm,
            Tcp,
            Rdma,
            CudaPeer,
            CudaHost,
        }
        let listed = variable.keywords(&[
            ("shm", Kind::Shm),
            ("tcp", Kind::Tcp),
            ("rdma", Kind::Rdma),
            ("cuda-peer", Kind::CudaPeer),
            ("cuda-host", Kind::CudaHost),
        ])?;
        let cuda_peer = listed.contains(&Kind::CudaPeer);
        let cuda_host = listed.contains(&Kind::CudaHost);
        Ok(Self {
            // Kernels that work together need shared memory too, for their ranks' status and for the other calls.
            shm: listed.contains(&Kind::Shm) || cuda_peer || cuda_host,
            tcp: listed.contains(&Kind::Tcp),
            rdma: listed.contains(&Kind::Rdma),
            cuda_peer,
            cuda_host,
        })
    }
}

/// To NCCL, this level is another way to say that no two GPUs may access each other.
fn has_local_p2p_level(environment: &Environment) -> bool {
    environment.trimmed("NCCL_P2P_LEVEL").is_some_and(|level| level.value == "LOC" || level.nccl_number() == Some(0))
}

/// Reads a flag that is off by default. `is_on_in_nccl` says which numbers turn it on in its `NCCL_` spelling.
fn read_flag(environment: &Environment, suffix: &str, is_on_in_nccl: fn(i64) -> bool) -> Result<bool> {
    match environment.gxcl_or_nccl(suffix) {
        None => Ok(false),
        Some(variable) if variable.has_nccl_spelling() => Ok(variable.nccl_number().is_some_and(is_on_in_nccl)),
        Some(variable) => variable.flag(),
    }
}

/// The `GXCL_IB_` variables, which mean what NCCL's do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RdmaSettings {
    /// `GXCL_IB_HCA` is a filter for devices and their ports.
    pub devices: Option<String>,
    /// `GXCL_IB_GID_INDEX` overrides the choice of a RoCE port's GID.
    pub roce_gid_index: Option<u8>,
    /// Only the `GXCL_` spelling of the index also applies to InfiniBand, because NCCL's is meant for RoCE alone.
    pub infiniband_gid_index: Option<u8>,
    pub traffic_class: u8,
    pub service_level: u8,
    /// `GXCL_IB_PKEY` is an index into the port's table of partition keys, and not a key.
    pub partition_key_index: u16,
    /// Whether the adapter may reorder its accesses to memory on the PCI bus.
    pub relaxed_ordering: bool,
    /// A packet is sent again if no acknowledgement comes within 4.096 µs times two to this power. Zero is no limit.
    /// `None` leaves the value to the transport, which derives it from the communicator's timeouts.
    pub timeout: Option<u8>,
    /// A connection fails once a packet has been sent again this many times. `None` leaves that to the transport.
    pub retries: Option<u8>,
}

impl RdmaSettings {
    const MAX_SERVICE_LEVEL: u8 = 15;
    const MAX_TIMEOUT: u8 = 31;
    const MAX_RETRIES: u8 = 7;

    pub(super) fn read(environment: &Environment) -> Result<Self> {
        let gid_index = read_number(environment, "IB_GID_INDEX", u8::MAX, Excess::Ignore)?;
        let has_gxcl_gid_index = environment.trimmed("GXCL_IB_GID_INDEX").is_some();
        let timeout = read_number(environment, "IB_TIMEOUT", u8::MAX, Excess::Clamp)?;
        let retries = read_number(environment, "IB_RETRY_CNT", u8::MAX, Excess::Clamp)?;
        Ok(Self {
            devices: environment
                .gxcl_or_nccl("IB_HCA")
                .and_then(Variable::into_device_filter)
                .map(|filter| filter.value),
            roce_gid_index: gid_index,
            infiniband_gid_index: if has_gxcl_gid_index { gid_index } else { None },
            traffic_class: read_number(environment, "IB_TC", u8::MAX, Excess::Truncate)?.unwrap_or(0),
            service_level: read_number(environment, "IB_SL", Self::MAX_SERVICE_LEVEL, Excess::Truncate)?.unwrap_or(0),
            partition_key_index: read_number(environment, "IB_PKEY", u16::MAX, Excess::Truncate)?.unwrap_or(0),
            relaxed_ordering: read_relaxed_ordering(environment)?,
            // NCCL documents that a larger timeout means no limit, as 0 does.
            timeout: timeout.map(|timeout| if timeout > Self::MAX_TIMEOUT { 0 } else { timeout }),
            retries: retries.map(|retries| retries.min(Self::MAX_RETRIES)),
        })
    }
}

/// What becomes of a number in an `NCCL_` variable that is too large for its field.
enum Excess {
    /// The variable counts as unset.
    Ignore,
    Clamp,
    /// The low bits count, as they do when NCCL stores the number in the field.
    Truncate,
}

/// Reads a number from 0 to `max`. Any other value is an error in the `GXCL_` spelling, and never in the `NCCL_` one.
fn read_number<T>(environment: &Environment, suffix: &str, max: T, excess: Excess) -> Result<Option<T>>
where
    T: Into<i64> + TryFrom<i64>,
{
    let Some(variable) = environment.gxcl_or_nccl(suffix) else { return Ok(None) };
    let max: i64 = max.into();
    let number = if variable.has_nccl_spelling() {
        match (variable.nccl_number(), excess) {
            (None | Some(..0), _) => return Ok(None),
            (Some(number), _) if number <= max => number,
            (Some(_), Excess::Ignore) => return Ok(None),
            (Some(_), Excess::Clamp) => max,
            (Some(number), Excess::Truncate) => number % (max + 1),
        }
    } else {
        match variable.value.parse() {
            // To NCCL, -1 means unset.
            Ok(-1) => return Ok(None),
            Ok(number) if (0..=max).contains(&number) => number,
            _ => return Err(variable.invalid(format_args!("a number from 0 to {max}"))),
        }
    };
    Ok(T::try_from(number).ok())
}

/// Both 1 and 2, the default, ask for relaxed ordering where it is available.
fn read_relaxed_ordering(environment: &Environment) -> Result<bool> {
    match environment.gxcl_or_nccl("IB_PCI_RELAXED_ORDERING") {
        None => Ok(true),
        Some(variable) if variable.has_nccl_spelling() => Ok(matches!(variable.nccl_number(), None | Some(1 | 2))),
        Some(variable) => variable.keyword(&[("0", false), ("1", true), ("2", true)]),
    }
}
