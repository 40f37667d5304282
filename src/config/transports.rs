//! Which transports a communicator may use, and how it sets up RDMA.

use super::environment::{Environment, Variable};
use crate::error::Result;

/// The transports that `GXCL_TRANSPORTS` allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transports {
    pub shm: bool,
    pub tcp: bool,
    pub rdma: bool,
    /// Whether GPUs may access each other's memory directly.
    pub cuda_peer: bool,
}

impl Transports {
    pub(super) fn read(environment: &Environment) -> Result<Self> {
        if let Some(variable) = environment.trimmed("GXCL_TRANSPORTS") {
            return Self::from_list(&variable);
        }
        let disables_shm = environment.parse("SHM_DISABLE", Variable::flag)?.unwrap_or(false);
        let disables_rdma = environment.parse("IB_DISABLE", Variable::flag)?.unwrap_or(false);
        Ok(Self { shm: !disables_shm, tcp: true, rdma: !disables_rdma, cuda_peer: false })
    }

    fn from_list(variable: &Variable) -> Result<Self> {
        #[derive(Clone, Copy, PartialEq)]
        enum Kind {
            Shm,
            Tcp,
            Rdma,
            CudaPeer,
        }
        let listed = variable.keywords(&[
            ("shm", Kind::Shm),
            ("tcp", Kind::Tcp),
            ("rdma", Kind::Rdma),
            ("cuda-peer", Kind::CudaPeer),
        ])?;
        let cuda_peer = listed.contains(&Kind::CudaPeer);
        Ok(Self {
            // GPUs that access each other's memory need shared memory too, to agree on each call.
            shm: listed.contains(&Kind::Shm) || cuda_peer,
            tcp: listed.contains(&Kind::Tcp),
            rdma: listed.contains(&Kind::Rdma),
            cuda_peer,
        })
    }
}

/// The `GXCL_IB_` variables, which mean what NCCL's do.
#[derive(Clone)]
pub(crate) struct RdmaSettings {
    /// `GXCL_IB_HCA` is a filter for devices and their ports.
    pub devices: Option<String>,
    /// `GXCL_IB_GID_INDEX` overrides the choice of a port's GID.
    pub gid_index: Option<u8>,
    pub traffic_class: u8,
    /// A packet is sent again if no acknowledgement comes within 4.096 µs times two to this power. Zero is no limit.
    pub timeout: u8,
    /// A connection fails once a packet has been sent again this many times.
    pub retries: u8,
}

impl RdmaSettings {
    const DEFAULT_TIMEOUT: u8 = 20;
    const MAX_RETRIES: u8 = 7;

    pub(super) fn read(environment: &Environment) -> Result<Self> {
        let number = |suffix| match environment.gxcl_or_nccl(suffix) {
            // To NCCL, -1 means unset.
            Some(variable) if variable.value != "-1" => variable.number::<u8>("a number from 0 to 255").map(Some),
            _ => Ok(None),
        };
        Ok(Self {
            devices: environment.gxcl_or_nccl("IB_HCA").map(|variable| variable.value),
            gid_index: number("IB_GID_INDEX")?,
            traffic_class: number("IB_TC")?.unwrap_or(0),
            timeout: match number("IB_TIMEOUT")? {
                None => Self::DEFAULT_TIMEOUT,
                // To NCCL, 32 and more mean no limit, as 0 does.
                Some(32..) => 0,
                Some(timeout) => timeout,
            },
            retries: number("IB_RETRY_CNT")?.unwrap_or(Self::MAX_RETRIES).min(Self::MAX_RETRIES),
        })
    }
}
