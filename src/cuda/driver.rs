//! The driver's entry points, found at run time.
//!
//! cudarc gives the types, and checks the signatures. Its own loader is not used: that panics at a missing symbol,
//! prefers a stub named `libcuda.so`, and returns an enum that a newer driver's codes do not fit.

use crate::error::{Error, Result, ensure, error};
use cudarc::driver::sys::{self, *};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

/// The PTX comes from this release's compiler.
const OLDEST_VERSION: c_int = 12_000;

/// A call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    call: &'static str,
    code: u32,
}

impl Refusal {
    pub fn is(self, result: CUresult) -> bool {
        self.code == result as u32
    }
}

impl From<Refusal> for Error {
    fn from(Refusal { call, code }: Refusal) -> Self {
        let mut name = std::ptr::null();
        // SAFETY: the driver takes any code, and gives a static string or none.
        let name = unsafe {
            DRIVER.get().and_then(|driver| driver.error_name).map(|error_name| error_name(code, &mut name));
            if name.is_null() { "an unknown error".into() } else { CStr::from_ptr(name).to_string_lossy() }
        };
        let remedy = match code {
            2 => "free some memory on the GPU",
            900..=908 => "see what is being captured into a graph",
            _ => "look for an earlier CUDA error in this process",
        };
        error!(Cuda, "{call} failed with {name} ({code}); {remedy}")
    }
}

macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[expect(non_snake_case)]
        pub struct Driver {
            error_name: Option<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>,
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        $(const _: unsafe fn($($type),*) -> CUresult = sys::$name;)*

        #[allow(non_snake_case, clippy::too_many_arguments, clippy::missing_transmute_annotations)]
        impl Driver {
            fn resolve(library: *mut c_void) -> Self {
                // SAFETY: the names end in NUL, the library is never closed, and its symbols have these types.
                unsafe {
                    Self {
                        error_name: std::mem::transmute(libc::dlsym(library, c"cuGetErrorName".as_ptr())),
                        $($name: std::mem::transmute(libc::dlsym(library, concat!(stringify!($name), "\0").as_ptr().cast())),)*
                    }
                }
            }

            fn first_missing(&self) -> Option<&'static str> {
                [$((self.$name.is_none(), stringify!($name))),*].into_iter().find(|it| it.0).map(|it| it.1)
            }

            $(pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<(), Refusal> {
                // SAFETY: the conditions are the driver's.
                let code = self.$name.map_or(CUresult::CUDA_ERROR_NOT_FOUND as u32, |it| unsafe { it($($argument),*) });
                if code == 0 { Ok(()) } else { Err(Refusal { call: stringify!($name), code }) }
            })*
        }
    };
}

entry_points! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut CUuuid, device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxGetDevice(device: *mut CUdevice);
    cuCtxGetId(context: CUcontext, id: *mut u64);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
        block_z: c_uint, shared_bytes: c_uint, stream: CUstream, arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostRegister_v2(start: *mut c_void, bytes: usize, flags: c_uint);
    cuMemHostUnregister(start: *mut c_void);
    cuMemHostGetDevicePointer_v2(address: *mut CUdeviceptr, start: *mut c_void, flags: c_uint);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpyHtoD_v2(to: CUdeviceptr, from: *const c_void, bytes: usize);
    cuMemcpyDtoH_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize);
    cuPointerGetAttributes(count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr);
    cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr);
    cuIpcOpenMemHandle_v2(address: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
    cuIpcCloseMemHandle(address: CUdeviceptr);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamGetCaptureInfo_v2(
        stream: CUstream, status: *mut CUstreamCaptureStatus, id: *mut u64, graph: *mut CUgraph,
        dependencies: *mut *const CUgraphNode, count: *mut usize
    );
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: c_uint);
    cuEventQuery(event: CUevent);
    cuUserObjectCreate(object: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, count: c_uint, flags: c_uint);
    cuUserObjectRelease(object: CUuserObject, count: c_uint);
    cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: c_uint, flags: c_uint);
}

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// Makes a call that stores its result.
pub(super) fn fetch<T: Copy>(call: impl FnOnce(*mut T) -> Result<(), Refusal>) -> Result<T, Refusal> {
    let mut value = std::mem::MaybeUninit::zeroed();
    // SAFETY: the driver's results are plain data, for which zeros are valid.
    call(value.as_mut_ptr()).map(|()| unsafe { value.assume_init() })
}

impl Driver {
    fn open(flags: c_int) -> Option<&'static Self> {
        DRIVER.get().or_else(|| {
            // SAFETY: the name ends in NUL.
            let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | flags) };
            let driver = (!library.is_null()).then(|| Self::resolve(library))?;
            Some(DRIVER.get_or_init(|| driver))
        })
    }

    /// If the program has loaded it.
    pub fn if_loaded() -> Option<&'static Self> {
        Self::open(libc::RTLD_NOLOAD)
    }

    /// With the count of GPUs, which is not 0. The error says why there is none.
    pub fn load() -> Result<(&'static Self, usize)> {
        let driver = Self::open(0).ok_or_else(|| error!(Cuda, "the NVIDIA driver, libcuda.so.1, cannot be loaded"))?;
        // SAFETY: the result is a local.
        match unsafe { driver.cuInit(0).and_then(|()| fetch(|count| driver.cuDeviceGetCount(count))) } {
            Ok(count @ 1..) => Ok((driver, count as usize)),
            Err(refusal) if refusal.is(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
                Err(error!(Cuda, "libcuda.so.1 is the toolkit's stub, not a driver"))
            }
            Err(refusal) if !refusal.is(CUresult::CUDA_ERROR_NO_DEVICE) => Err(refusal.into()),
            _ => Err(error!(Cuda, "CUDA sees no GPU")),
        }
    }

    /// Fails unless it has all that a device communicator needs.
    pub(super) fn check_age(&self) -> Result<()> {
        const REMEDY: &str = "update the NVIDIA driver, or set GXCL_DEVICE=host for host buffers";
        // SAFETY: the result is a local.
        let version = fetch(|version| unsafe { self.cuDriverGetVersion(version) })?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        ensure!(
            version >= OLDEST_VERSION,
            Cuda,
            "the driver is for CUDA {major}.{minor}, and gxcl needs 12.0; {REMEDY}"
        );
        self.first_missing().map_or(Ok(()), |name| Err(error!(Cuda, "the driver lacks {name}; {REMEDY}")))
    }
}
