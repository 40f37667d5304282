//! One communicator's hold on its device resources.

use super::context::Context;
use super::gpu::Gpu;
use super::resources::{Attachments, DeviceResources, STATE_BYTES};
use super::scratch::DeviceScratch;
use crate::backend::cuda::commands::StagingArea;
use crate::backend::stream::Stream;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::log;
use crate::sys::lock;
use crate::sys::process::PerProcess;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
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
    /// This is `None` unless the rank offers scratch memory in its GPU, or uses that.
    pub(super) scratch: Mutex<Option<DeviceScratch>>,
    pub(super) offers_host_scratch: bool,
    pub(super) attachments: Mutex<Attachments>,
    /// Whether replays of graphs are ordered with the communicator's other launches (`GXCL_GRAPH_MIXING_SUPPORT`).
    pub(super) orders_graphs: bool,
    /// The id of the capture in which `last_captured_launch` was last recorded.
    pub(super) last_capture_id: Mutex<Option<u64>>,
    /// True once the rank makes no more launches.
    has_left: AtomicBool,
    /// Counts the launches outside graphs.
    eager_launches: AtomicU64,
    /// The number of the latest of those that has no collective. Such launches skip the launch barrier.
    latest_transfer_launch: AtomicU64,
}

impl ResourceGuard {
    /// Takes from the GPU all that a communicator of this many ranks will need. The context must be current, in the
    /// relaxed capture mode.
    pub(super) fn acquire(gpu: &'static Gpu, ranks: usize, settings: &Settings) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self::release_peer_memory_on(gpu);
        let resources = gpu.take_resources()?;
        let mut scratch = None;
        if settings.transports.cuda_peer && ranks > 1 && !gpu.has_failed_peer_probe.load(Relaxed) {
            match gpu.take_scratch(resources.stream) {
                Ok(taken) => scratch = Some(taken),
                // If one rank has no scratch memory, all ranks do without.
                Err(failure) => log::warn(Error::from(failure).with_context("no memory for cuda-peer")),
            }
        }
        Ok(Self {
            gpu,
            id: NEXT_ID.fetch_add(1, Relaxed),
            resources: Some(resources),
            scratch: Mutex::new(scratch),
            offers_host_scratch: settings.transports.cuda_host,
            attachments: Mutex::default(),
            orders_graphs: settings.orders_graphs,
            last_capture_id: Mutex::default(),
            has_left: AtomicBool::new(false),
            eager_launches: AtomicU64::new(0),
            latest_transfer_launch: AtomicU64::new(0),
        })
    }

    /// Lets go of the peers' memory that no communicator in this context needs any more.
    pub fn release_peer_memory(context: Context) {
        if let Ok(_relaxed) = context.enter_relaxed()
            && let Some(gpu) = Gpu::if_used(context)
        {
            Self::release_peer_memory_on(gpu);
        }
    }

    fn release_peer_memory_on(gpu: &Gpu) {
        // A kernel of another communicator may be waiting for a call that this thread has yet to make.
        let is_busy = Self::all_on(gpu).iter().any(|guard| guard.has_unfinished_launches());
        gpu.release_peer_memory(!is_busy);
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
        STATE_BYTES + lock(&self.scratch).as_ref().map_or(0, |scratch| scratch.bytes)
    }

    /// Counts a launch outside a graph, and returns its number.
    pub fn count_eager_launch(&self, has_collectives: bool) -> u64 {
        let number = self.eager_launches.fetch_add(1, SeqCst) + 1;
        if !has_collectives {
            self.latest_transfer_launch.store(number, Relaxed);
        }
        number
    }

    pub fn eager_launches(&self) -> u64 {
        self.eager_launches.load(SeqCst)
    }

    /// Returns whether a kernel is running, or one that has been launched outside a graph has yet to. It calls no CUDA.
    pub fn has_unfinished_launches(&self) -> bool {
        self.area().is_running() || self.area().finished_eager_launches() < self.eager_launches()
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

    /// Leaves the scratch memory in the GPU to another communicator. No kernel of any rank may write it again.
    pub fn give_up_scratch(&self) {
        if let Some(scratch) = lock(&self.scratch).take() {
            self.gpu.return_scratch(scratch, None);
        }
    }
}

impl Drop for ResourceGuard {
    /// When a graph is the last owner, this runs on a thread of the driver. So it makes no CUDA call.
    fn drop(&mut self) {
        let attachments = std::mem::take(&mut *lock(&self.attachments));
        if let Some(scratch) = lock(&self.scratch).take() {
            self.gpu.return_scratch(scratch, attachments.users.clone());
        }
        if let Some(mut resources) = self.resources.take() {
            resources.area.abort();
            resources.attachments = attachments;
            self.gpu.return_resources(resources);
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

    pub fn has_guard(&self, guard: &Arc<ResourceGuard>) -> bool {
        self.guard.as_ptr() == Arc::as_ptr(guard)
    }

    /// Returns whether the rank has launched sends or receives that the GPU has not started.
    pub fn has_unstarted_transfers(&self) -> bool {
        let Some(guard) = self.active_guard() else { return false };
        guard.latest_transfer_launch.load(Relaxed) > guard.area().finished_eager_launches()
            && !guard.area().is_running()
    }
}
