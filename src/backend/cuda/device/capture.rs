//! Streams that are being captured into a CUDA graph.

use super::context::Context;
use super::driver::output_of;
use crate::backend::stream::Stream;
use crate::error::{Result, ensure};
use cudarc::driver::sys::{CUgraph, CUstreamCaptureStatus};
use std::ffi::c_void;
use std::ptr::null_mut;

/// A capture that is in progress.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Capture {
    /// CUDA never gives another capture the same id.
    pub(super) id: u64,
    graph: usize,
}

impl Capture {
    /// Returns the capture that `stream` is in, if any. The context must be current.
    pub fn of(context: Context, stream: Stream) -> Result<Option<Self>> {
        // The status is read as a number, since a newer driver may give one that the enum lacks.
        let mut status = 0u32;
        let mut id = 0;
        let mut graph = null_mut();
        // SAFETY: the stream came from CUDA, and each output is a local or may be null.
        unsafe {
            let status = (&raw mut status).cast::<CUstreamCaptureStatus>();
            context.driver.cuStreamGetCaptureInfo_v2(stream.raw(), status, &mut id, &mut graph, null_mut(), null_mut())
        }?;
        ensure!(
            status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED as u32,
            InvalidUsage,
            "the stream's capture has been invalidated; end it, and see the earlier CUDA error"
        );
        let is_capturing = status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32;
        Ok(is_capturing.then_some(Self { id, graph: graph as usize }))
    }

    /// Keeps `value` alive until the graph, and all that was made from it, is gone. A thread of the driver then drops
    /// it, so its drop must not call CUDA. The capture must still be in progress.
    pub fn keep_alive<T: Send + 'static>(self, context: Context, value: T) -> Result<()> {
        const NO_DESTRUCTOR_SYNC: u32 = 1;
        let driver = context.driver;
        let boxed = Box::into_raw(Box::new(value)).cast();
        // SAFETY: the object takes over the box, and the driver calls its destructor once.
        let created = unsafe {
            output_of(|object| driver.cuUserObjectCreate(object, boxed, Some(drop_box::<T>), 1, NO_DESTRUCTOR_SYNC))
        };
        let object = match created {
            Ok(object) => object,
            Err(failure) => {
                // SAFETY: no object has taken over the box.
                unsafe { drop_box::<T>(boxed) };
                return Err(failure.into());
            }
        };
        // SAFETY: the graph exists while it is being captured, and this function holds a reference to the object.
        let retained = unsafe { driver.cuGraphRetainUserObject(self.graph as CUgraph, object, 1, 0) };
        // SAFETY: this gives up the reference that creating the object gave, and the object is not used again.
        let released = unsafe { driver.cuUserObjectRelease(object, 1) };
        Ok(retained.and(released)?)
    }
}

/// # Safety
/// `boxed` must come from `Box::<T>::into_raw`, and must not be used again.
unsafe extern "C" fn drop_box<T>(boxed: *mut c_void) {
    // SAFETY: the caller hands over the box. A panic must not unwind into the driver.
    let _ = std::panic::catch_unwind(|| drop(unsafe { Box::from_raw(boxed.cast::<T>()) }));
}
