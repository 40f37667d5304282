//! What a program does with CUDA beside calling gxcl. It goes through cudarc, so it shares no declaration with either
//! the library or the test driver.

pub use crate::support::call::Stream;
use crate::support::*;
pub use cudarc::driver::sys::{CUresult::*, *};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::JoinHandle;

pub const LEGACY: Stream = null_mut();
pub const PER_THREAD: Stream = 2 as Stream;

/// Asserts that a CUDA call has succeeded.
#[track_caller]
pub fn cuda(result: CUresult) {
    assert_eq!(result as u32, 0, "a CUDA call failed");
}

/// Makes a CUDA call that gives its result through a pointer, and returns that result.
#[track_caller]
pub fn output_of<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = std::mem::MaybeUninit::zeroed();
    cuda(call(value.as_mut_ptr()));
    unsafe { value.assume_init() }
}

/// Returns a function that only the test driver has. `F` must be the type of a pointer to it.
pub fn function_of_test_driver<F: Copy>(name: &CStr) -> F {
    let address = unsafe { libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!address.is_null(), "the driver has no {name:?}");
    unsafe { std::mem::transmute_copy(&address) }
}

/// A GPU's primary context, with the kernels of `helpers.ptx`. The context must be current for the other methods.
#[derive(Clone, Copy)]
pub struct Gpu {
    context: CUcontext,
    gate_kernel: CUfunction,
    add_kernel: CUfunction,
}

unsafe impl Send for Gpu {}
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Opens the GPU whose ordinal is `index` modulo the number of GPUs, and makes its context current.
    pub fn open(index: usize) -> Self {
        const PTX: &str = concat!(include_str!("helpers.ptx"), "\0");
        unsafe {
            cuda(cuInit(0));
            let ordinal = index as i32 % output_of(|count| cuDeviceGetCount(count));
            let context = output_of(|context| cuDevicePrimaryCtxRetain(context, ordinal));
            cuda(cuCtxSetCurrent(context));
            let module = output_of(|module| cuModuleLoadData(module, PTX.as_ptr().cast()));
            let kernel = |name: &CStr| output_of(|function| cuModuleGetFunction(function, module, name.as_ptr()));
            Self { context, gate_kernel: kernel(c"gate"), add_kernel: kernel(c"add") }
        }
    }

    pub fn make_current(self) {
        cuda(unsafe { cuCtxSetCurrent(self.context) });
    }

    /// Starts a thread on which this GPU's context is current.
    pub fn spawn<T: Send + 'static>(self, body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        std::thread::spawn(move || {
            self.make_current();
            body()
        })
    }

    /// Creates a stream that does not synchronise with the legacy stream.
    pub fn stream(self) -> Stream {
        create_stream()
    }

    pub fn event(self) -> CUevent {
        output_of(|event| unsafe { cuEventCreate(event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32) })
    }

    pub fn device(self, len: usize) -> Buffer {
        let address = output_of(|address| unsafe { cuMemAlloc_v2(address, len.max(1)) });
        Buffer { start: address as *mut c_void, len }
    }

    pub fn managed(self, len: usize) -> Buffer {
        let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        let address = output_of(|address| unsafe { cuMemAllocManaged(address, len.max(1), flags) });
        Buffer { start: address as *mut c_void, len }
    }

    pub fn pinned(self, len: usize) -> Buffer {
        Buffer { start: output_of(|start| unsafe { cuMemAllocHost_v2(start, len.max(1)) }), len }
    }

    pub fn pageable(self, len: usize) -> Buffer {
        Buffer { start: vec![0u8; len].leak().as_mut_ptr().cast(), len }
    }

    /// Allocates `count` floats in device memory, and sets each to `value`.
    pub fn floats(self, count: usize, value: f32) -> Buffer {
        let buffer = self.device(4 * count);
        buffer.fill(value);
        buffer
    }

    /// Enqueues a kernel that adds `value` to each float of the buffer.
    pub fn add(self, buffer: Buffer, value: f32, stream: Stream) {
        let count = buffer.len as u64 / 4;
        launch(self.add_kernel, 256, [buffer.start as u64, count, value.to_bits().into()], stream);
    }

    /// Returns a gate that is closed.
    pub fn gate(self) -> Gate {
        let is_open = unsafe { AtomicU64::from_ptr(self.pinned(8).start.cast()) };
        is_open.store(0, SeqCst);
        Gate { gpu: self, is_open }
    }

    /// Holds a stream up until the gate that this returns is opened.
    pub fn hold(self, stream: Stream) -> Gate {
        let gate = self.gate();
        gate.hold(stream);
        gate
    }

    /// Captures what `body` puts on the stream, in the strictest mode.
    pub fn capture(self, stream: Stream, body: impl FnOnce()) -> Graph {
        unsafe {
            cuda(cuStreamBeginCapture_v2(stream.cast(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
            body();
            let graph = output_of(|graph| cuStreamEndCapture(stream.cast(), graph));
            let executable = output_of(|executable| cuGraphInstantiateWithFlags(executable, graph, 0));
            cuda(cuGraphDestroy(graph));
            Graph(executable)
        }
    }
}

fn create_stream() -> Stream {
    output_of(|stream| unsafe { cuStreamCreate(stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) }).cast()
}

/// Launches one block of a kernel of `helpers.ptx`.
fn launch(kernel: CUfunction, threads: u32, mut arguments: [u64; 3], stream: Stream) {
    let mut list = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast());
    cuda(unsafe { cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream.cast(), list.as_mut_ptr(), null_mut()) });
}

/// Holds streams up until it is opened, with a kernel that spins on a word of pinned memory.
#[derive(Clone, Copy)]
pub struct Gate {
    gpu: Gpu,
    is_open: &'static AtomicU64,
}

impl Gate {
    pub fn hold(self, stream: Stream) {
        launch(self.gpu.gate_kernel, 1, [self.is_open.as_ptr() as u64, 0, 0], stream);
    }

    pub fn open(self) {
        self.is_open.store(1, SeqCst);
    }

    /// Returns at once, and has another thread open the gate later.
    pub fn open_after_ms(self, millis: u64) {
        std::thread::spawn(move || {
            sleep_ms(millis);
            self.open();
        });
    }
}

/// An executable graph.
pub struct Graph(CUgraphExec);

impl Graph {
    pub fn launch(&self, stream: Stream) {
        cuda(unsafe { cuGraphLaunch(self.0, stream.cast()) });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        cuda(unsafe { cuGraphExecDestroy(self.0) });
    }
}

/// Waits until the stream is empty.
#[track_caller]
pub fn sync(stream: Stream) {
    cuda(unsafe { cuStreamSynchronize(stream.cast()) });
}

pub fn is_busy(stream: Stream) -> bool {
    unsafe { cuStreamQuery(stream.cast()) == CUDA_ERROR_NOT_READY }
}

#[track_caller]
pub fn record_event(event: CUevent, stream: Stream) {
    cuda(unsafe { cuEventRecordWithFlags(event, stream.cast(), 0) });
}

#[track_caller]
pub fn wait_for_event(stream: Stream, event: CUevent) {
    cuda(unsafe { cuStreamWaitEvent(stream.cast(), event, 0) });
}

/// Memory of any kind. Dropping it frees nothing, since a free waits for the device.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: *mut c_void,
    pub len: usize,
}

unsafe impl Send for Buffer {}
unsafe impl Sync for Buffer {}

/// Copies and waits, on a stream that waits for no other.
fn copy(to: *mut c_void, from: *const c_void, len: usize) {
    thread_local! {
        static COPY_STREAMS: RefCell<BTreeMap<CUcontext, Stream>> = const { RefCell::new(BTreeMap::new()) };
    }
    let context = output_of(|context| unsafe { cuCtxGetCurrent(context) });
    let stream = COPY_STREAMS.with_borrow_mut(|streams| *streams.entry(context).or_insert_with(create_stream));
    if len > 0 {
        cuda(unsafe { cuMemcpyAsync(to as u64, from as u64, len, stream.cast()) });
        sync(stream);
    }
}

impl Buffer {
    pub fn slice(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { start: self.start.wrapping_byte_add(offset), len }
    }

    /// Overwrites the start of the buffer.
    pub fn write(self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len);
        copy(self.start, bytes.as_ptr().cast(), bytes.len());
    }

    /// Sets each float of the buffer.
    pub fn fill(self, value: f32) {
        self.write(&value.to_ne_bytes().repeat(self.len / 4));
    }

    pub fn read(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        copy(bytes.as_mut_ptr().cast(), self.start, self.len);
        bytes
    }

    /// Frees a whole allocation of device memory.
    #[track_caller]
    pub fn free(self) {
        cuda(unsafe { cuMemFree_v2(self.start as u64) });
    }

    /// Asserts that each float of the buffer has this value.
    #[track_caller]
    pub fn assert_all(self, expected: f32) {
        let bytes = self.read();
        let (floats, _) = bytes.as_chunks();
        for (index, &float) in floats.iter().enumerate() {
            let found = f32::from_ne_bytes(float);
            assert!(found == expected, "expected {expected} at index {index}, and found {found}");
        }
    }

    /// Asserts that the buffer is filled as a failed call fills its output.
    #[track_caller]
    pub fn assert_poisoned(self) {
        assert_eq!(self.read().iter().position(|&byte| byte != 0xff), None, "the output is not all 0xFF");
    }
}
