//! The CUDA driver's entry points, found at run time.
//!
//! cudarc gives the types, and checks the signatures. Its own loader is not used: that panics at a missing symbol,
//! prefers a stub named `libcuda.so`, and returns an enum that a newer driver's codes do not fit.

use crate::error::{Error, Result, ensure, error};
use cudarc::driver::sys::{self, *};
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

/// CUDA 12.0's compiler made the PTX, so an older driver cannot load it.
const OLDEST_VERSION: c_int = 12_000;

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// A call of the driver that did not succeed.
#[derive(Clone, Copy, Debug)]
pub(super) struct DriverError {
    call: &'static str,
    code: u32,
}

impl DriverError {
    pub fn is(self, result: CUresult) -> bool {
        self.code == result as u32
    }

    /// Returns the driver's name for the code, such as `CUDA_ERROR_OUT_OF_MEMORY`.
    fn name(self) -> Option<&'static str> {
        let get_error_name = DRIVER.get()?.get_error_name?;
        let mut name = std::ptr::null();
        // SAFETY: the driver takes any code, and writes only `name`.
        unsafe { get_error_name(self.code, &mut name) };
        if name.is_null() {
            return None;
        }
        // SAFETY: the name is a static C string in a library that is never closed.
        unsafe { CStr::from_ptr(name) }.to_str().ok()
    }

    fn remedy(self) -> &'static str {
        const OUT_OF_MEMORY: u32 = 2;
        const FIRST_CAPTURE_ERROR: u32 = 900;
        const LAST_CAPTURE_ERROR: u32 = 908;
        match self.code {
            OUT_OF_MEMORY => "free some memory on the GPU",
            FIRST_CAPTURE_ERROR..=LAST_CAPTURE_ERROR => "see what is being captured into a graph",
            _ => "look for an earlier CUDA error in this process",
        }
    }
}

impl From<DriverError> for Error {
    fn from(failure: DriverError) -> Self {
        let DriverError { call, code } = failure;
        let name = failure.name().unwrap_or("an unknown error");
        error!(Cuda, "{call} failed with {name} ({code}); {}", failure.remedy())
    }
}

/// Defines [`Driver`], with a method for each entry point that has the same name and arguments as in `cuda.h`.
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        /// The loaded `libcuda.so.1`. An entry point that it lacks is `None`, and calling that is an error.
        #[expect(non_snake_case)]
        pub struct Driver {
            /// What `dlopen` has returned.
            library: usize,
            get_error_name: Option<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>,
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        // These fail to compile if a signature differs from cudarc's.
        $(const _: unsafe fn($($type),*) -> CUresult = sys::$name;)*

        #[allow(non_snake_case, clippy::too_many_arguments, clippy::missing_transmute_annotations)]
        impl Driver {
            /// # Safety
            /// `library` must be `dlopen`'s handle for the CUDA driver, and must never be closed.
            unsafe fn resolve(library: *mut c_void) -> Self {
                // SAFETY: the names end in NUL, the symbols have these types, and a null pointer becomes `None`.
                unsafe {
                    Self {
                        library: library as usize,
                        get_error_name: std::mem::transmute(libc::dlsym(library, c"cuGetErrorName".as_ptr())),
                        $($name: {
                            let symbol = concat!(stringify!($name), "\0");
                            std::mem::transmute(libc::dlsym(library, symbol.as_ptr().cast()))
                        },)*
                    }
                }
            }

            fn first_missing_entry_point(&self) -> Option<&'static str> {
                $(if self.$name.is_none() {
                    return Some(stringify!($name));
                })*
                None
            }

            $(
                /// # Safety
                /// The arguments must meet the conditions that CUDA documents for this call.
                pub(super) unsafe fn $name(&self, $($argument: $type),*) -> Result<(), DriverError> {
                    let code = match self.$name {
                        // SAFETY: the caller vouches for the arguments.
                        Some(entry_point) => unsafe { entry_point($($argument),*) },
                        None => CUresult::CUDA_ERROR_NOT_FOUND as u32,
                    };
                    if code == 0 { Ok(()) } else { Err(DriverError { call: stringify!($name), code }) }
                }
            )*
        }
    };
}

// tests/cuda/model/driver_errors.rs reads this list, and makes each call fail in turn.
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
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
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
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuPointerGetAttributes(count: c_uint, attributes: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr);
    cuIpcGetMemHandle(handle: *mut CUipcMemHandle, address: CUdeviceptr);
    cuIpcOpenMemHandle_v2(address: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
    cuIpcCloseMemHandle(address: CUdeviceptr);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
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

/// Makes a call that gives its result through a pointer, and returns that result.
///
/// # Safety
/// `T` must be valid with all bits zero, and with whatever the call stores. CUDA's handles and numbers are.
pub(super) unsafe fn output_of<T: Copy>(
    call: impl FnOnce(*mut T) -> Result<(), DriverError>,
) -> Result<T, DriverError> {
    let mut value = std::mem::MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: the value is zeros or what the call has stored, and the caller vouches for both.
    Ok(unsafe { value.assume_init() })
}

impl Driver {
    fn open(dlopen_flags: c_int) -> Option<&'static Self> {
        if let Some(driver) = DRIVER.get() {
            return Some(driver);
        }
        // SAFETY: the name ends in NUL.
        let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | dlopen_flags) };
        if library.is_null() {
            return None;
        }
        // SAFETY: the handle is the driver's, and nothing closes it.
        let driver = unsafe { Self::resolve(library) };
        Some(DRIVER.get_or_init(|| driver))
    }

    /// Returns the driver if the program has loaded it, and never loads it.
    pub fn if_loaded() -> Option<&'static Self> {
        Self::open(libc::RTLD_NOLOAD)
    }

    /// Loads and initialises the driver, and returns it with the number of GPUs. If there is no GPU, the error says
    /// why.
    pub fn load() -> Result<(&'static Self, usize)> {
        let driver = Self::open(0).ok_or_else(|| error!(Cuda, "the NVIDIA driver, libcuda.so.1, cannot be loaded"))?;
        match driver.count_gpus() {
            Ok(count @ 1..) => Ok((driver, count as usize)),
            Err(failure) if failure.is(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
                Err(error!(Cuda, "libcuda.so.1 is the toolkit's stub, not a driver"))
            }
            Err(failure) if !failure.is(CUresult::CUDA_ERROR_NO_DEVICE) => Err(failure.into()),
            _ => Err(error!(Cuda, "CUDA sees no GPU")),
        }
    }

    pub(super) fn count_gpus(&self) -> Result<c_int, DriverError> {
        // SAFETY: the only pointer is to the output.
        unsafe {
            self.cuInit(0)?;
            output_of(|count| self.cuDeviceGetCount(count))
        }
    }

    /// Fails unless the driver is recent enough, and has every entry point that a device communicator needs.
    pub(super) fn check_supported(&self) -> Result<()> {
        const REMEDY: &str = "update the NVIDIA driver, or set GXCL_DEVICE=host for host buffers";
        // SAFETY: the only pointer is to the output.
        let version = unsafe { output_of(|version| self.cuDriverGetVersion(version)) }?;
        let major = version / 1000;
        let minor = version % 1000 / 10;
        ensure!(
            version >= OLDEST_VERSION,
            Cuda,
            "the driver is for CUDA {major}.{minor}, and gxcl needs 12.0; {REMEDY}"
        );
        match self.first_missing_entry_point() {
            Some(name) => Err(error!(Cuda, "the driver lacks {name}; {REMEDY}")),
            None => Ok(()),
        }
    }

    /// Returns an entry point that only newer drivers have.
    ///
    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub(super) unsafe fn optional_entry_point<F: Copy>(&self, name: &CStr) -> Option<F> {
        // SAFETY: the library is never closed, and the name is a C string.
        let address = unsafe { libc::dlsym(self.library as *mut c_void, name.as_ptr()) };
        // SAFETY: the caller vouches for the type.
        (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Returns a GPU's name, and its memory in bytes. It makes no context.
    pub fn describe(&self, ordinal: usize) -> Result<(String, usize)> {
        let mut name = [0u8; 256];
        // SAFETY: the driver checks the ordinal, and the name has room for the length given and a final NUL.
        let bytes = unsafe {
            let device = output_of(|device| self.cuDeviceGet(device, ordinal as i32))?;
            self.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device)?;
            output_of(|bytes| self.cuDeviceTotalMem_v2(bytes, device))?
        };
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok((name.to_string_lossy().into_owned(), bytes))
    }
}
