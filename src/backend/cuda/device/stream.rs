//! CUDA streams and events.

use super::context::Context;
use super::driver::{Driver, output_of};
use crate::backend::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags};

/// A stream's handle is passed to the driver unchecked, so whoever makes a `Stream` must give a valid `cudaStream_t`.
impl Stream {
    /// Creates a stream that does not synchronise with the legacy default stream. The context must be current.
    pub(super) fn create(driver: &Driver) -> Result<Self> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the only pointer is to the output.
        let handle = unsafe { output_of(|handle| driver.cuStreamCreate(handle, flags)) }?;
        Ok(Self(handle as usize))
    }

    pub(super) fn raw(self) -> CUstream {
        self.0 as CUstream
    }
}

/// How far the effect of recording an event, or of waiting for one, reaches. The numbers are CUDA's flags.
#[derive(Clone, Copy)]
pub(super) enum EventScope {
    /// During a capture, it only orders the nodes of that graph.
    Default = 0,
    /// During a capture, it becomes a node that reaches outside the graph at each replay.
    External = 1,
}

/// An event of gxcl's own. It is never destroyed, so its handle stays valid. Its context must be current for every use.
#[derive(Clone, Copy)]
pub(super) struct Event {
    driver: &'static Driver,
    handle: usize,
}

impl Event {
    pub fn create(driver: &'static Driver) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the only pointer is to the output.
        let handle = unsafe { output_of(|handle| driver.cuEventCreate(handle, flags)) }?;
        Ok(Self { driver, handle: handle as usize })
    }

    fn raw(self) -> CUevent {
        self.handle as CUevent
    }

    /// Makes the event stand for all that is on `stream` so far.
    pub fn record(self, stream: Stream, scope: EventScope) -> Result<()> {
        // SAFETY: both handles came from CUDA.
        Ok(unsafe { self.driver.cuEventRecordWithFlags(self.raw(), stream.raw(), scope as u32) }?)
    }

    /// Makes later work on `stream` wait for what the event stands for at this moment.
    pub fn make_stream_wait(self, stream: Stream, scope: EventScope) -> Result<()> {
        // SAFETY: both handles came from CUDA.
        Ok(unsafe { self.driver.cuStreamWaitEvent(stream.raw(), self.raw(), scope as u32) }?)
    }

    /// Returns whether the work that the event stands for has ended. The thread must be in the relaxed capture mode.
    pub fn is_complete(self) -> Result<bool> {
        // SAFETY: the handle came from CUDA.
        match unsafe { self.driver.cuEventQuery(self.raw()) } {
            Ok(()) => Ok(true),
            Err(failure) if failure.is(CUresult::CUDA_ERROR_NOT_READY) => Ok(false),
            Err(failure) => Err(failure.into()),
        }
    }
}

impl Context {
    /// Records an event of the program's on a stream. `event` must be a `cudaEvent_t`.
    pub fn record_event(self, event: usize, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the program has passed both handles to gxcl as CUDA's.
        Ok(unsafe { self.driver.cuEventRecordWithFlags(event as CUevent, stream.raw(), 0) }?)
    }

    /// Waits for all that is on the stream.
    pub fn synchronize(self, stream: Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the handle came from CUDA.
        Ok(unsafe { self.driver.cuStreamSynchronize(stream.raw()) }?)
    }
}
