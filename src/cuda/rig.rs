//! The memory, stream and events that one communicator needs on a GPU.

use super::driver::fetch;
use super::{Context, Stream};
use crate::engine::staging;
use crate::error::Result;
use crate::transport::gpu::{LANES, StagingArea};
use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CUevent, CUevent_flags, CUresult, CUstream_flags};
use std::sync::Arc;

/// The kernel's `State`, and after it room for the check at init.
pub(super) const STATE_BYTES: usize = 4 << 10;
/// The part of that which comes before what is known of peer memory.
pub(super) const CURSOR_BYTES: usize = 8 * (LANES + 2);

#[derive(Clone, Copy)]
pub(super) struct Event(usize);

pub(super) struct Rig {
    pub area: Arc<StagingArea>,
    pub state: u64,
    /// For launches that no caller has given a stream for.
    pub stream: Stream,
    /// Follows the latest launch, so that the next one can wait for it.
    pub order: Event,
    /// The same within one capture.
    pub captured_order: Event,
    /// Ties one stream to another.
    pub joint: Event,
    /// Peers' memory, which is closed once no kernel can use it.
    pub imports: Vec<u64>,
}

impl Event {
    pub fn raw(self) -> CUevent {
        self.0 as _
    }

    /// The context must be current, and relaxed.
    pub fn has_passed(self, context: Context) -> Result<bool> {
        // SAFETY: the event came from the driver.
        match unsafe { context.driver.cuEventQuery(self.raw()) } {
            Err(refusal) if refusal.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}

/// The context must be current, and relaxed, for all of these.
impl Rig {
    pub fn new(context: Context) -> Result<Self> {
        let (driver, mut area) = (context.driver, StagingArea::new(staging::DEVICE_BYTES)?);
        let (start, len) = (area.whole().as_mut_ptr().cast(), area.whole().len());
        // SAFETY: the results are locals. The area stays mapped for as long as it is registered: a rig is never dropped.
        unsafe {
            driver.cuMemHostRegister_v2(start, len, CU_MEMHOSTREGISTER_DEVICEMAP)?;
            let event = || fetch(|it| driver.cuEventCreate(it, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
            let event = || event().map(|event| Event(event as usize));
            let rest = || -> Result<_> {
                let address = fetch(|address| driver.cuMemHostGetDevicePointer_v2(address, start, 0))?;
                let state = fetch(|state| driver.cuMemAlloc_v2(state, STATE_BYTES))?;
                let stream = fetch(|it| driver.cuStreamCreate(it, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
                Ok((address, state, Stream(stream as usize), [event()?, event()?, event()?]))
            };
            let (address, state, stream, [order, captured_order, joint]) =
                rest().inspect_err(|_| _ = driver.cuMemHostUnregister(start))?;
            area.device_address = address;
            Ok(Self { area: Arc::new(area), state, stream, order, captured_order, joint, imports: Vec::new() })
        }
    }

    /// Once no kernel uses it.
    pub fn close_imports(&mut self, context: Context) {
        for address in self.imports.drain(..) {
            // SAFETY: it was opened in this context.
            let _ = unsafe { context.driver.cuIpcCloseMemHandle(address) };
        }
    }

    /// Makes it as new for the next launch, once no kernel uses it.
    pub fn reset(&self, context: Context, keeps_peers: bool) -> Result<()> {
        let bytes = if keeps_peers { CURSOR_BYTES } else { STATE_BYTES };
        self.area.clear();
        // SAFETY: the memory, the stream and the event are the rig's.
        unsafe {
            context.driver.cuMemsetD8Async(self.state, 0, bytes, self.stream.raw())?;
            Ok(context.driver.cuEventRecordWithFlags(self.order.raw(), self.stream.raw(), 0)?)
        }
    }
}
