//! From a rank's choice of GPU to a communicator that takes calls.

use super::Front;
use super::trial::Trial;
use crate::bootstrap::Join;
use crate::comm::core::Core;
use crate::comm::task::{Task, Work};
use crate::config::Settings;
use crate::cuda::{Context, Driver, Gpu, GpuCard, Lease, Sibling, Wish};
use crate::engine::staging::{self, PacketSlots, Staging, peer};
use crate::error::Result;
use crate::log;
use crate::transport::gpu::StagingArea;
use crate::types::Progress;
use std::sync::Arc;

/// More blocks than this gain nothing over PCIe.
const STAGED_LANES: usize = 8;

/// What a rank brings to an init.
#[derive(Default)]
pub struct Outfit {
    /// For a device communicator.
    lease: Option<Arc<Lease>>,
    /// For a host communicator in a process that uses CUDA: it tells device pointers.
    driver: Option<&'static Driver>,
    trial: Option<Trial>,
}

impl Outfit {
    pub fn choose(wish: Wish, ranks: usize, settings: &Settings) -> Result<Self> {
        let outfit = Self::on(Context::choose(wish, settings.wants_cuda)?, ranks, settings)?;
        Ok(Self { driver: outfit.driver.filter(|_| wish != Wish::Host), ..outfit })
    }

    pub fn on(context: Option<Context>, ranks: usize, settings: &Settings) -> Result<Self> {
        let lease = context.map(|context| Lease::new(Gpu::of(context)?, ranks, settings)).transpose()?;
        Ok(Self { driver: Driver::if_loaded().filter(|_| lease.is_none()), lease, trial: None })
    }

    /// With the bytes that it takes there.
    pub fn gpu(&self) -> Option<(&'static Gpu, usize)> {
        self.lease.as_ref().map(|lease| (lease.gpu, lease.device_bytes()))
    }

    pub fn announce(&self, join: &mut Join) {
        join.gpu = self.lease.as_ref().map(|lease| lease.card().encode()).unwrap_or_default();
    }
}

/// Takes a seated core's outfit a step further. It is done when the core takes calls.
pub fn fit_out(core: &mut Core) -> Result<Progress> {
    let (Some(outfit), Some(seated)) = (&mut core.outfit, &mut core.seated) else { return Ok(Progress::Done) };
    let fabric = seated.membership.fabric.clone();
    let cards: Vec<_> = seated.membership.gpus.iter().map(|card| GpuCard::decode(card)).collect();
    let Some(lease) = outfit.lease.clone() else {
        if cards.iter().any(Option::is_some) {
            seated.staging = Some(Box::new(Staging::new(fabric, Arc::new(StagingArea::new(staging::HOST_BYTES)?))));
        }
        core.driver = outfit.driver;
        core.runs_in_place = core.control.blocking
            && core.control.recorder.get().is_none()
            && core.driver.is_none()
            && seated.staging.is_none();
        core.outfit = None;
        return Ok(Progress::Done);
    };
    let (siblings, mut lanes): (Arc<[Sibling]>, _) = (lease.siblings(&cards).into(), lease.most_lanes(&cards));
    let mut staging = Staging::new(fabric.clone(), lease.area().clone());
    let may_use_peers = fabric.network.is_none() && (2..=peer::MOST_RANKS).contains(&cards.len());
    if may_use_peers && cards.iter().all(|card| card.is_some_and(|card| card.offers_peer_memory())) {
        let trial =
            outfit.trial.get_or_insert_with(|| Trial::new(lease.clone(), fabric.rank, cards, siblings.clone(), lanes));
        let (progress, vote) = trial.poll()?;
        if progress != Progress::Done {
            vote.into_iter().for_each(|vote| core.queue(Work::Task(Task::Collective(vote, None))));
            return Ok(progress);
        }
        staging.has_peer_memory = trial.has_passed();
    }
    if !staging.has_peer_memory {
        lanes = lanes.min(STAGED_LANES);
    }
    let path = if staging.has_peer_memory { "cuda-peer and host staging" } else { "host staging" };
    log::info(format_args!("rank {}: GPU {}, with {path}", fabric.rank, lease.gpu.context.ordinal));
    seated.mailbox.stage_through(PacketSlots::new(lease.area().clone()));
    (seated.staging, seated.siblings) = (Some(Box::new(staging)), siblings.clone());
    core.outfit = None;
    core.front = Some(Box::new(Front::new(core.split_off_engines(), fabric.board.clone(), lease, siblings, lanes)?));
    Ok(Progress::Done)
}
