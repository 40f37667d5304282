//! The end of an init, once the ranks know each other's GPUs: it chooses the back end and the path for the data.

use super::backend::CudaBackend;
use super::commands::{MAX_PEER_RANKS, StagingArea};
use super::device::{ColocatedRank, GpuInfo, ResourceGuard};
use super::init::DeviceInit;
use super::peer_access_probe::PeerAccessProbe;
use super::staging::{self, StagedPath};
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::operation::{Call, Operation};
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::error::Result;
use crate::log;
use crate::service::Membership;
use crate::transport::ExitReason;
use crate::types::Progress;
use std::sync::Arc;

/// More blocks than this gain nothing over PCIe.
const MAX_STAGED_CHANNELS: usize = 8;

pub struct DeviceSetup {
    shared: Arc<SharedState>,
    /// Carries the votes of the probe, and later all operations.
    pub host: HostBackend,
    /// Holds a vote, whose buffer is the probe's. So it is dropped before the probe.
    votes: Queue,
    /// Set while peer access is being tested.
    probe: Option<PeerAccessProbe>,
    has_peer_access: bool,
    /// Set if this rank has a GPU.
    own_gpu: Option<OwnGpu>,
    any_rank_has_gpu: bool,
}

struct OwnGpu {
    resources: Arc<ResourceGuard>,
    colocated_ranks: Arc<[ColocatedRank]>,
    max_channels: usize,
}

impl DeviceSetup {
    pub fn new(shared: Arc<SharedState>, membership: Membership, device: DeviceInit) -> Self {
        let gpus: Vec<_> = membership.gpus.iter().map(|encoded| GpuInfo::decode(encoded)).collect();
        let any_rank_has_gpu = gpus.iter().any(Option::is_some);
        let may_have_peer_access = membership.fabric.network.is_none()
            && (2..=MAX_PEER_RANKS).contains(&gpus.len())
            && gpus.iter().all(|gpu| gpu.is_some_and(|gpu| gpu.offers_peer_memory()));
        let own_gpu = device.resources.map(|resources| OwnGpu {
            colocated_ranks: resources.colocated_ranks(&gpus).into(),
            max_channels: resources.max_channels(&gpus),
            resources,
        });
        let probe = own_gpu.as_ref().filter(|_| may_have_peer_access).map(|own| {
            PeerAccessProbe::new(
                own.resources.clone(),
                shared.rank,
                gpus,
                own.colocated_ranks.clone(),
                own.max_channels,
            )
        });
        Self {
            host: HostBackend::new(shared.clone(), membership, device.host_memory, None),
            votes: Queue::untraced(shared.clone()),
            shared,
            probe,
            has_peer_access: false,
            own_gpu,
            any_rank_has_gpu,
        }
    }

    /// Returns whether anything moved.
    pub fn poll(&mut self) -> Result<bool> {
        if !self.votes.is_empty() {
            return self.host.poll(&mut self.votes);
        }
        let Some(probe) = &mut self.probe else { return Ok(false) };
        let progress = probe.poll()?;
        if progress == Progress::Done {
            self.has_peer_access = probe.has_passed();
            self.probe = None;
        } else if progress == Progress::Moved {
            // SAFETY: the queue is emptied or dropped before the probe is.
            #[allow(unsafe_code)]
            if let Some(vote) = unsafe { probe.vote() } {
                self.votes.push(Operation::new(Call::Collective(vote), None));
            }
        }
        Ok(progress != Progress::Idle)
    }

    pub fn is_complete(&self) -> bool {
        self.probe.is_none()
    }

    pub fn check_stall(&mut self) {
        self.host.check_stall(&mut self.votes);
    }

    pub fn exit(&mut self, reason: &ExitReason) {
        self.host.exit(reason);
        self.votes = Queue::untraced(self.shared.clone());
        // Dropping the probe ends its kernel.
        self.probe = None;
        self.own_gpu = None;
    }

    pub fn into_backend(self) -> Result<Box<dyn Backend>> {
        let Self { shared, mut host, has_peer_access, own_gpu, any_rank_has_gpu, .. } = self;
        let fabric = host.fabric().clone();
        let Some(OwnGpu { resources, colocated_ranks, max_channels }) = own_gpu else {
            if any_rank_has_gpu {
                let area = Arc::new(StagingArea::new(staging::HOST_SLOT_BYTES)?);
                host.set_staging(Box::new(StagedPath::for_host_rank(fabric, area)));
            }
            return Ok(Box::new(host));
        };
        let path = if has_peer_access { "cuda-peer and host staging" } else { "host staging" };
        log::info(format_args!("rank {}: GPU {}, with {path}", shared.rank, resources.gpu.context.ordinal));
        let area = resources.area().clone();
        host.set_staging(Box::new(StagedPath::for_device_rank(fabric, area, colocated_ranks.clone(), has_peer_access)));
        let max_channels = if has_peer_access { max_channels } else { max_channels.min(MAX_STAGED_CHANNELS) };
        Ok(Box::new(CudaBackend::new(shared, host, resources, colocated_ranks, max_channels)?))
    }
}
