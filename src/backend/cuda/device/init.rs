//! Readies a GPU for one communicator, and tests that the kernel works there.

use super::gpu::Gpu;
use super::guard::ResourceGuard;
use super::launch::{KernelLaunch, LaunchEntry};
use crate::backend::cuda::commands::CommandRings;
use crate::backend::cuda::work::LaunchBlocks;
use crate::config::Settings;
use crate::error::{Result, ensure};
use crate::sys::{Deadline, View, clock};
use std::sync::Arc;
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_micros(50);
const TEST_PATTERN: &[u8] = b"there and back again, by way of the GPU";

impl ResourceGuard {
    /// Allocates all that a communicator of this many ranks will need on the GPU, and runs the kernels once.
    pub fn new(gpu: &'static Gpu, ranks: usize, settings: &Settings) -> Result<Arc<Self>> {
        let _relaxed = gpu.context.enter_relaxed()?;
        let guard = Arc::new(Self::acquire(gpu, ranks, settings)?);
        guard.resources().reset()?;
        self_test(&guard, settings.init_timeout)?;
        guard.resources().reset()?;
        guard.register();
        Ok(guard)
    }
}

/// Has the kernel copy some bytes to the GPU and back. This also makes the first launch of each kernel, which can wait
/// for the device, and so is better made at init than in a call.
fn self_test(guard: &Arc<ResourceGuard>, timeout: Option<Duration>) -> Result<()> {
    let len = TEST_PATTERN.len();
    let outgoing = guard.area().slots().slice(0, len);
    let incoming = guard.area().slots().slice(256, len);
    let on_device = guard.resources().self_test_address();
    outgoing.copy_from(View::of(TEST_PATTERN));
    incoming.copy_from(View::of(&[0; TEST_PATTERN.len()]));

    let mut rings = CommandRings::new(guard.area().clone());
    rings.begin(1);
    rings.copy(on_device, outgoing.address(), len);
    rings.copy(incoming.address(), on_device, len);
    rings.end(0);
    let blocks = LaunchBlocks { copy: 1, ..LaunchBlocks::default() };
    KernelLaunch::on_own_stream(LaunchEntry::new(guard.clone(), blocks)).with_both_kernels().enqueue()?;

    let ordinal = guard.gpu.context.ordinal;
    let mut deadline = Deadline::after(timeout);
    while !guard.is_drained()? {
        ensure!(
            !deadline.has_passed(),
            Timeout,
            "GPU {ordinal} has not run a kernel within GXCL_INIT_TIMEOUT_MS; see what occupies it"
        );
        clock::sleep(POLL_INTERVAL);
    }
    ensure!(
        incoming.crc32(0) == View::of(TEST_PATTERN).crc32(0),
        Cuda,
        "GPU {ordinal} does not copy to and from pinned memory correctly; check its driver and the IOMMU"
    );
    Ok(())
}
