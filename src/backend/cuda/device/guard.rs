//! One communicator's hold on its device resources.

use super::gpu::Gpu;
use super::resources::{DeviceResources, STATE_BYTES};
use super::scratch::{ImportedScratch, PeerScratch};
use crate::backend::cuda::commands::StagingArea;
use crate::backend::stream::Stream;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::log;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

/// The guards of this process, through which ranks in one context find each other.
static GUARDS: PerProcess<Mutex<Vec<Weak<ResourceGuard>>>> = PerProcess::new();

/// Holds device resources until the communicator, and every graph with a call of it, is gone. They then go back to the
/// GPU's pool.
pub struct ResourceGuard {
    pub gpu: &'static Gpu,
    /// No other guard of this process has the same id.
    pub(super) id: u64,
    /// This is `None` only while the guard is being dropped.
    resources: Option<DeviceResources>,
    /// This is `None` if the rank offers no peer memory.
    pub(super) scratch: Option<PeerScratch>,
    pub(super) imports: Mutex<Vec<ImportedScratch>>,
    /// Whether replays of graphs are ordered with the communicator's other launches (`GXCL_GRAPH_MIXING_SUPPORT`).
    pub(super) orders_graphs: bool,
    /// The id of the capture in which `last_captured_launch` was last recorded.
    pub(super) last_capture_id: Mutex<Option<u64>>,
    /// True once the rank makes no more launches.
    has_left: AtomicBool,
    /// False if a peer may still be writing to the scratch memory.
    is_scratch_reusable: AtomicBool,
    /// Counts the launches without a collective that the GPU has yet to start. Such launches skip the launch barrier.
    pub unstarted_transfer_launches: AtomicU64,
    /// True while the proxy thread serves a launch.
    pub is_running: AtomicBool,
}

impl ResourceGuard {
    /// Takes from the GPU all that a communicator of this many ranks will need. The context must be current, in the
    /// relaxed capture mode.
    pub(super) fn acquire(gpu: &'static Gpu, ranks: usize, settings: &Settings) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let resources = gpu.take_resources()?;
        let mut scratch = None;
        if settings.transports.cuda_peer && ranks > 1 && !gpu.has_failed_peer_probe.load(Relaxed) {
            match gpu.take_scratch(resources.stream) {
                Ok(taken) => scratch = Some(taken),
                // If one rank has no scratch memory, all ranks do without peer memory.
                Err(failure) => log::warn(Error::from(failure).with_context("no memory for cuda-peer")),
            }
        }
        Ok(Self {
            gpu,
            id: NEXT_ID.fetch_add(1, Relaxed),
            resources: Some(resources),
            scratch,
            imports: Mutex::default(),
            orders_graphs: settings.orders_graphs,
            last_capture_id: Mutex::default(),
            has_left: AtomicBool::new(false),
            is_scratch_reusable: AtomicBool::new(true),
            unstarted_transfer_launches: AtomicU64::new(0),
            is_running: AtomicBool::new(false),
        })
    }

    /// Makes the guard one of those that [`Self::all_on`] returns.
    pub(super) fn register(self: &Arc<Self>) {
        let mut guards = lock(GUARDS.get());
        guards.retain(|guard| guard.strong_count() > 0);
        guards.push(Arc::downgrade(self));
    }

    /// Returns the guards of all communicators in a GPU's context.
    pub(super) fn all_on(gpu: &Gpu) -> Vec<Arc<Self>> {
        let mut guards: Vec<_> = lock(GUARDS.get()).iter().filter_map(Weak::upgrade).collect();
        guards.retain(|guard| std::ptr::eq(guard.gpu, gpu));
        guards
    }

    pub(super) fn resources(&self) -> &DeviceResources {
        self.resources.as_ref().expect("a guard has its resources until it is dropped")
    }

    pub fn area(&self) -> &Arc<StagingArea> {
        &self.resources().area
    }

    /// Returns the stream for launches for which no caller has given one.
    pub fn own_stream(&self) -> Stream {
        self.resources().stream
    }

    /// Returns how much device memory the communicator takes.
    pub fn device_bytes(&self) -> usize {
        if self.scratch.is_some() { STATE_BYTES + PeerScratch::BYTES } else { STATE_BYTES }
    }

    /// Returns whether all launches so far have ended. It fails if the context has failed.
    pub fn is_drained(&self) -> Result<bool> {
        let _relaxed = self.gpu.context.enter_relaxed()?;
        self.resources().last_launch.is_complete()
    }

    /// Makes the next launch like a first one. All launches must have ended. With `keeps_peers`, the kernel still knows
    /// the peers' memory afterwards.
    pub fn reset(&self, keeps_peers: bool) -> Result<()> {
        let _relaxed = self.gpu.context.enter_relaxed()?;
        if keeps_peers { self.resources().reset_keeping_peers() } else { self.resources().reset() }
    }

    /// Says that this rank makes no more launches, so that colocated ranks stop waiting for it at the launch barrier.
    pub fn stop_launching(&self) {
        self.has_left.store(true, Release);
    }

    /// Says that a peer may go on writing to the scratch memory, so that no other communicator ever gets it.
    pub fn forbid_scratch_reuse(&self) {
        self.is_scratch_reusable.store(false, Relaxed);
    }
}

impl Drop for ResourceGuard {
    /// When a graph is the last owner, this runs on a thread of the driver. So it makes no CUDA call.
    fn drop(&mut self) {
        if let Some(mut resources) = self.resources.take() {
            resources.area.abort();
            resources.imports = std::mem::take(&mut *lock(&self.imports));
            self.gpu.return_resources(resources);
        }
        if let Some(scratch) = self.scratch.take()
            && self.is_scratch_reusable.load(Relaxed)
        {
            self.gpu.return_scratch(scratch);
        }
    }
}

/// A colocated rank: another rank of the communicator that is in this process and in the same context.
#[derive(Clone)]
pub struct ColocatedRank {
    pub rank: usize,
    pub(super) guard: Weak<ResourceGuard>,
}

impl ColocatedRank {
    /// Returns the rank's guard, unless the rank makes no more launches.
    pub(super) fn active_guard(&self) -> Option<Arc<ResourceGuard>> {
        self.guard.upgrade().filter(|guard| !guard.has_left.load(Acquire))
    }

    /// Returns whether the rank has launched sends or receives that the GPU has not started.
    pub fn has_unstarted_transfers(&self) -> bool {
        let Some(guard) = self.active_guard() else { return false };
        guard.unstarted_transfer_launches.load(Relaxed) > 0 && !guard.is_running.load(Relaxed)
    }
}
