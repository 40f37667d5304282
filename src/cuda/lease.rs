//! One communicator's hold on a rig. It lasts until the communicator and all graphs with its calls are gone.

use super::peer::Scratch;
use super::rig::{Rig, STATE_BYTES};
use super::{Gpu, Launch, Part, Stream};
use crate::config::Settings;
use crate::error::{Result, ensure};
use crate::health::Stopwatch;
use crate::sys::{View, clock, lock};
use crate::transport::gpu::{CommandRings, StagingArea};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

pub struct Lease {
    pub gpu: &'static Gpu,
    /// Its number in this process.
    pub(super) serial: u64,
    /// `None` only while it is dropped.
    rig: Option<Rig>,
    pub(super) scratch: Option<Scratch>,
    pub(super) imports: Mutex<Vec<u64>>,
    pub(super) orders_graphs: bool,
    /// The capture that `captured_order` belongs to.
    pub(super) capture: Mutex<Option<u64>>,
    /// The rank makes no more launches.
    has_left: AtomicBool,
    /// No peer can still be writing to the scratch memory.
    is_clean: AtomicBool,
    /// Launches that met no sibling first, and have yet to start.
    pub unmet_launches: AtomicU64,
    pub is_running: AtomicBool,
}

/// Another rank of the communicator in the same context.
#[derive(Clone)]
pub struct Sibling {
    pub rank: usize,
    pub(super) lease: Weak<Lease>,
}

impl Sibling {
    pub(super) fn if_present(&self) -> Option<Arc<Lease>> {
        self.lease.upgrade().filter(|lease| !lease.has_left.load(Acquire))
    }

    /// Whether it has launched sends or receives that the GPU has not started.
    pub fn is_held_back(&self) -> bool {
        self.if_present().is_some_and(|it| it.unmet_launches.load(Relaxed) > 0 && !it.is_running.load(Relaxed))
    }
}

impl Lease {
    /// Allocates all that the communicator will need, and runs the kernels once.
    pub fn new(gpu: &'static Gpu, ranks: usize, settings: &Settings) -> Result<Arc<Self>> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let _entered = gpu.context.enter_relaxed()?;
        let wants_scratch = settings.transports.cuda_peer && ranks > 1 && !gpu.doubts_peer_memory.load(Relaxed);
        let rig = gpu.reclaim(true).map_or_else(|| Rig::new(gpu.context), Ok)?;
        let lease = Arc::new(Self {
            gpu,
            serial: SERIALS.fetch_add(1, Relaxed),
            scratch: wants_scratch.then(|| Scratch::take(gpu, rig.stream)).flatten(),
            rig: Some(rig),
            imports: Mutex::default(),
            orders_graphs: settings.orders_graphs,
            capture: Mutex::default(),
            has_left: AtomicBool::new(false),
            is_clean: AtomicBool::new(true),
            unmet_launches: AtomicU64::new(0),
            is_running: AtomicBool::new(false),
        });
        lease.check(settings.init_timeout)?;
        let leases = &mut *lock(&gpu.leases);
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(&lease));
        Ok(lease)
    }

    /// Sends bytes to the GPU and back. A kernel's first launch can wait for the device, so it is better made now.
    fn check(self: &Arc<Self>, limit: Option<Duration>) -> Result<()> {
        const PROBE: &[u8] = b"there and back again, by way of the GPU";
        self.restart(false)?;
        let (slots, mut rings) = (self.area().slots(), CommandRings::new(self.area().clone()));
        let (far, back) = (self.rig().state as usize + STATE_BYTES / 2, slots.slice(256, PROBE.len()));
        slots.copy_from(View::of(PROBE));
        back.copy_from(View::of(&[0; PROBE.len()]));
        rings.begin(1);
        rings.copy(far, slots.address(), PROBE.len());
        rings.copy(back.address(), far, PROBE.len());
        rings.end();
        Launch::alone(Part::bare(self.clone(), 1)).with_idle_mark().go()?;
        let (mut stopwatch, ordinal) = (Stopwatch::default(), self.gpu.context.ordinal);
        while !self.is_drained()? {
            let is_in_time = limit.is_none_or(|limit| stopwatch.read(clock::now()) < limit);
            ensure!(
                is_in_time,
                Timeout,
                "GPU {ordinal} has not run a kernel within GXCL_INIT_TIMEOUT_MS; see what occupies it"
            );
            clock::sleep(Duration::from_micros(50));
        }
        let is_right = back.crc32(0) == View::of(PROBE).crc32(0);
        ensure!(
            is_right,
            Cuda,
            "GPU {ordinal} does not copy to and from pinned memory correctly; check its driver and the IOMMU"
        );
        self.restart(false)
    }

    pub(super) fn rig(&self) -> &Rig {
        self.rig.as_ref().expect("there until the drop")
    }

    pub fn area(&self) -> &Arc<StagingArea> {
        &self.rig().area
    }

    pub fn own_stream(&self) -> Stream {
        self.rig().stream
    }

    pub fn device_bytes(&self) -> usize {
        STATE_BYTES + self.scratch.as_ref().map_or(0, |_| Scratch::BYTES)
    }

    /// Whether all launches so far have ended. It fails if the context has.
    pub fn is_drained(&self) -> Result<bool> {
        let _entered = self.gpu.context.enter_relaxed()?;
        self.rig().order.has_passed(self.gpu.context)
    }

    /// Makes the next launch like a first one, once it is drained. It may keep what the kernel knows of peer memory.
    pub fn restart(&self, keeps_peers: bool) -> Result<()> {
        let _entered = self.gpu.context.enter_relaxed()?;
        self.rig().reset(self.gpu.context, keeps_peers)
    }

    /// Siblings stop waiting for this rank's launches.
    pub fn leave(&self) {
        self.has_left.store(true, Release);
    }

    /// A peer may go on writing to the scratch memory, which must then never serve again.
    pub fn taint(&self) {
        self.is_clean.store(false, Relaxed);
    }
}

impl Gpu {
    /// Closes what ended communicators had opened, and may return a rig. The context must be current, and relaxed.
    fn reclaim(&self, takes_one: bool) -> Option<Rig> {
        let mut idle: Vec<_> =
            lock(&self.spare_rigs).extract_if(.., |rig| rig.order.has_passed(self.context).unwrap_or(false)).collect();
        idle.iter_mut().for_each(|rig| rig.close_imports(self.context));
        let taken = idle.pop_if(|_| takes_one);
        lock(&self.spare_rigs).append(&mut idle);
        taken
    }

    /// Lets go of peers' memory that no communicator needs any more.
    pub fn tidy(&self) {
        if let Ok(_entered) = self.context.enter_relaxed() {
            self.reclaim(false);
        }
    }
}

/// It may run on a thread of the driver, so it makes no CUDA call.
impl Drop for Lease {
    fn drop(&mut self) {
        self.area().abort();
        let imports = std::mem::take(&mut *lock(&self.imports));
        lock(&self.gpu.spare_rigs).extend(self.rig.take().map(|rig| Rig { imports, ..rig }));
        lock(&self.gpu.spare_scratch).extend(self.scratch.take().filter(|_| self.is_clean.load(Relaxed)));
    }
}
