//! Finds out whether a kernel of gxcl's context can run on a caller's stream, and on how many multiprocessors.
//!
//! A stream of a green context runs on only some of them. The blocks of a launch wait for each other, so a launch with
//! more blocks than that would never end.

use super::context::Context;
use super::driver::output_of;
use crate::backend::stream::Stream;
use crate::error::{Error, Result, error};
use cudarc::driver::sys::{CUcontext, CUresult, CUstream};
use std::ffi::c_void;
use std::ptr::null_mut;

const RESOURCE_TYPE_MULTIPROCESSORS: u32 = 1;
/// A `CUdevResource` is 36 numbers, and this one is the count of multiprocessors.
const RESOURCE_NUMBERS: usize = 36;
const MULTIPROCESSOR_COUNT_INDEX: usize = 24;

/// A part of a GPU.
struct GreenContext {
    /// The ordinary context that stands for it.
    context: CUcontext,
    multiprocessors: usize,
}

impl Context {
    /// Returns the green context of a stream. A driver before CUDA 12.4 has none, and lacks these entry points.
    fn green_context_of(self, stream: Stream) -> Option<GreenContext> {
        type OfStream = unsafe extern "C" fn(CUstream, *mut *mut c_void) -> u32;
        type GetResource = unsafe extern "C" fn(*mut c_void, *mut u32, u32) -> u32;
        type ToContext = unsafe extern "C" fn(*mut CUcontext, *mut c_void) -> u32;
        let mut green = null_mut();
        let mut context = null_mut();
        let mut resource = [0u64; RESOURCE_NUMBERS / 2];
        let resource = resource.as_mut_ptr().cast::<u32>();
        // SAFETY: the types are those of cuda.h, and each pointer is to a local of the size that the call fills.
        unsafe {
            let of_stream: OfStream = self.driver.optional_entry_point(c"cuStreamGetGreenCtx")?;
            let get_resource: GetResource = self.driver.optional_entry_point(c"cuGreenCtxGetDevResource")?;
            let to_context: ToContext = self.driver.optional_entry_point(c"cuCtxFromGreenCtx")?;
            let is_green = of_stream(stream.raw(), &mut green) == 0
                && !green.is_null()
                && get_resource(green, resource, RESOURCE_TYPE_MULTIPROCESSORS) == 0
                && to_context(&mut context, green) == 0;
            is_green
                .then(|| GreenContext { context, multiprocessors: *resource.add(MULTIPROCESSOR_COUNT_INDEX) as usize })
        }
    }

    /// Returns how many multiprocessors the context has, if it is itself a green one. It must be current.
    pub(super) fn green_multiprocessors(self) -> Option<usize> {
        Some(self.green_context_of(Stream::default())?.multiprocessors)
    }

    /// Refuses a stream of another context, unless that is a green context of the same GPU. In that case it returns how
    /// many multiprocessors the stream has. The context must be current.
    pub fn check_stream(self, stream: Stream) -> Result<Option<usize>> {
        if stream.is_default() {
            return Ok(None);
        }
        // SAFETY: the stream came from CUDA, and the other pointer is to the output.
        let found = unsafe { output_of(|context| self.driver.cuStreamGetCtx(stream.raw(), context)) };
        match found {
            Ok(context) if context == self.raw() => return Ok(None),
            Err(failure) if failure.is(CUresult::CUDA_ERROR_INVALID_HANDLE) => {
                return Err(error!(InvalidArgument, "{:#x} is not a CUDA stream, or has been destroyed", stream.0));
            }
            _ => {}
        }
        let Some(green) = self.green_context_of(stream) else {
            return Err(self.refusal(stream, self.ordinal_of(found?)?));
        };
        match self.ordinal_of(green.context)? {
            ordinal if ordinal == self.ordinal => Ok(Some(green.multiprocessors)),
            ordinal => Err(self.refusal(stream, ordinal)),
        }
    }

    fn refusal(self, stream: Stream, ordinal: i32) -> Error {
        let owner = if ordinal == self.ordinal { "another context".to_owned() } else { format!("GPU {ordinal}") };
        error!(
            InvalidArgument,
            "the CUDA stream {:#x} belongs to {owner}, and the communicator is on GPU {}; pass a stream that was created \
             where the communicator was",
            stream.0,
            self.ordinal
        )
    }
}
