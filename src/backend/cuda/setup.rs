//! The end of an init, once the ranks know each other's GPUs: it chooses the back end and the path for the data.

use super::backend::CudaBackend;
use super::commands::StagingArea;
use super::device::{ColocatedRank, GpuInfo, ResourceGuard, ScratchPlace};
use super::init::DeviceInit;
use super::probe::{Probe, TestedGroup};
use super::staging::{self, StagedPath};
use super::work::GpuGroup;
use crate::backend::host::HostBackend;
use crate::backend::interface::Backend;
use crate::backend::operation::{Call, Operation};
use crate::backend::queue::Queue;
use crate::backend::shared_state::SharedState;
use crate::config::Timeouts;
use crate::error::Result;
use crate::health::Fabric;
use crate::log;
use crate::service::Membership;
use crate::transport::ExitReason;
use crate::types::Progress;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

pub struct DeviceSetup {
    shared: Arc<SharedState>,
    /// Carries the votes of the probe, and later all operations.
    pub host: HostBackend,
    /// Holds a vote, whose buffer is the probe's. So it is dropped before the probe.
    votes: Queue,
    /// Set while the kernel path is being tested.
    probe: Option<Probe>,
    tested: Option<TestedGroup>,
    /// Set if this rank has a GPU.
    own_gpu: Option<OwnGpu>,
    any_rank_has_gpu: bool,
}

struct OwnGpu {
    resources: Arc<ResourceGuard>,
    colocated_ranks: Arc<[ColocatedRank]>,
    /// The most blocks for one launch of this rank.
    max_blocks: usize,
}

/// Returns the probe, unless the kernel path is out of the question. All ranks decide alike.
fn probe_for(fabric: &Fabric, gpus: &[Option<GpuInfo>], own: &OwnGpu) -> Option<Probe> {
    let all: Vec<GpuInfo> = gpus.iter().copied().collect::<Option<_>>()?;
    let group = GpuGroup::of(fabric.rank, &fabric.segment_owners)?;
    let mut places = vec![ScratchPlace::Peer, ScratchPlace::Host];
    places.retain(|place| all.iter().all(|gpu| place.is_offered_by(gpu)));
    if places.is_empty() {
        return None;
    }
    let members = all[group.ranks()].to_vec();
    let max_channels = members.iter().map(|member| member.max_blocks(gpus)).min()?;
    let group = GpuGroup { max_channels, ..group };
    Some(Probe::new(
        own.resources.clone(),
        fabric.segment.clone(),
        own.colocated_ranks.clone(),
        group,
        members,
        &places,
    ))
}

impl DeviceSetup {
    pub fn new(shared: Arc<SharedState>, membership: Membership, device: DeviceInit) -> Self {
        let gpus: Vec<_> = membership.gpus.iter().map(|encoded| GpuInfo::decode(encoded)).collect();
        let own_gpu = device.resources().map(|resources| OwnGpu {
            colocated_ranks: resources.colocated_ranks(&gpus).into(),
            max_blocks: resources.gpu_info().max_blocks(&gpus),
            resources,
        });
        Self {
            probe: own_gpu.as_ref().and_then(|own| probe_for(&membership.fabric, &gpus, own)),
            host: HostBackend::new(shared.clone(), membership, device.host_memory, None),
            votes: Queue::internal(shared.clone()),
            shared,
            tested: None,
            own_gpu,
            any_rank_has_gpu: gpus.iter().any(Option::is_some),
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
            self.tested = probe.outcome();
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

    pub fn check_stall(&mut self, init_timeout: Option<Duration>) {
        if self.votes.is_empty() {
            return;
        }
        // A peer that has yet to vote looks like one that is stuck in the vote, but may only be waiting for its GPU.
        let timeouts = self.shared.timeouts();
        let hop_budget = timeouts.hop_budget.zip(init_timeout).map(|(budget, timeout)| budget.max(timeout));
        self.host.check_stall_with(Timeouts { hop_budget, ..timeouts }, &mut self.votes);
    }

    pub fn exit(&mut self, reason: &ExitReason) {
        self.host.exit(reason);
        self.votes = Queue::internal(self.shared.clone());
        // Dropping the probe ends its kernel.
        self.probe = None;
        self.own_gpu = None;
    }

    pub fn into_backend(self) -> Result<Box<dyn Backend>> {
        let Self { shared, mut host, tested, own_gpu, any_rank_has_gpu, .. } = self;
        let fabric = host.fabric().clone();
        let Some(OwnGpu { resources, colocated_ranks, max_blocks }) = own_gpu else {
            if any_rank_has_gpu {
                let area = Arc::new(StagingArea::new(staging::HOST_SLOT_BYTES)?);
                host.set_staging(Box::new(StagedPath::for_host_rank(fabric, area)));
            }
            return Ok(Box::new(host));
        };
        log_path(shared.rank, resources.gpu.context.ordinal, tested);
        if tested.is_none_or(|tested| tested.place != ScratchPlace::Peer) {
            resources.give_up_scratch();
        }
        shared.device_bytes.store(resources.device_bytes(), Release);
        let group = tested.map(|tested| tested.group);
        if let Some(group) = group.filter(|group| !group.is_whole) {
            host.collectives().set_rail(group.size);
        }
        let area = resources.area().clone();
        host.set_staging(Box::new(StagedPath::for_device_rank(fabric, area, colocated_ranks.clone(), group)));
        Ok(Box::new(CudaBackend::new(shared, host, resources, colocated_ranks, group, max_blocks)?))
    }
}

fn log_path(rank: usize, ordinal: i32, tested: Option<TestedGroup>) {
    let kernel_path = match tested {
        None => String::new(),
        Some(TestedGroup { group, place }) if group.is_whole => format!("{} and ", place.name()),
        Some(TestedGroup { group, place }) => format!("{} in groups of {}, and ", place.name(), group.size),
    };
    log::info(format_args!("rank {rank}: GPU {ordinal}, with {kernel_path}host staging"));
}
