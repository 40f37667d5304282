//! What a program does with CUDA beside calling gxcl. It goes through cudarc, so it shares no declaration with either
//! the library or the test driver.

pub use crate::support::call::Stream;
use crate::support::*;
pub use cudarc::driver::sys::{CUresult::*, *};
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

pub const LEGACY: Stream = null_mut();
pub const PER_THREAD: Stream = 2 as Stream;

#[track_caller]
pub fn cuda(result: CUresult) {
    assert_eq!(result as u32, 0, "a CUDA call failed");
}

#[track_caller]
pub fn fetch<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut value = std::mem::MaybeUninit::zeroed();
    cuda(call(value.as_mut_ptr()));
    unsafe { value.assume_init() }
}

#[derive(Clone, Copy)]
pub struct Gpu {
    context: CUcontext,
    gate: CUfunction,
    add: CUfunction,
}

unsafe impl Send for Gpu {}
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Goes round the GPUs, and makes its context current.
    pub fn open(index: usize) -> Self {
        unsafe {
            cuda(cuInit(0));
            let context = fetch(|it| cuDevicePrimaryCtxRetain(it, index as i32 % fetch(|it| cuDeviceGetCount(it))));
            cuda(cuCtxSetCurrent(context));
            let module = fetch(|it| cuModuleLoadData(it, concat!(include_str!("helpers.ptx"), "\0").as_ptr().cast()));
            let function = |name: &CStr| fetch(|it| cuModuleGetFunction(it, module, name.as_ptr()));
            Self { context, gate: function(c"gate"), add: function(c"add") }
        }
    }

    pub fn enter(self) -> Self {
        (cuda(unsafe { cuCtxSetCurrent(self.context) }), self).1
    }

    pub fn stream(self) -> Stream {
        fetch(|it| unsafe { cuStreamCreate(it, 1) }).cast()
    }

    pub fn event(self) -> CUevent {
        fetch(|it| unsafe { cuEventCreate(it, 2) })
    }

    pub fn device(self, len: usize) -> Buffer {
        Buffer { start: fetch(|it| unsafe { cuMemAlloc_v2(it, len.max(1)) }) as _, len }
    }

    pub fn managed(self, len: usize) -> Buffer {
        Buffer { start: fetch(|it| unsafe { cuMemAllocManaged(it, len.max(1), 1) }) as _, len }
    }

    pub fn pinned(self, len: usize) -> Buffer {
        Buffer { start: fetch(|it| unsafe { cuMemAllocHost_v2(it, len.max(1)) }), len }
    }

    pub fn pageable(self, len: usize) -> Buffer {
        Buffer { start: vec![0u8; len].leak().as_mut_ptr().cast(), len }
    }

    /// In device memory.
    pub fn floats(self, count: usize, value: f32) -> Buffer {
        let buffer = self.device(4 * count);
        (buffer.write(&value.to_ne_bytes().repeat(count)), buffer).1
    }

    fn launch(self, function: CUfunction, threads: u32, mut arguments: [u64; 3], stream: Stream) {
        let mut list = arguments.each_mut().map(|argument| std::ptr::from_mut(argument).cast());
        cuda(unsafe {
            cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream.cast(), list.as_mut_ptr(), null_mut())
        });
    }

    /// To each float.
    pub fn add(self, buffer: Buffer, value: f32, stream: Stream) {
        self.launch(self.add, 256, [buffer.start as u64, buffer.len as u64 / 4, value.to_bits().into()], stream);
    }

    pub fn gate(self) -> Gate {
        let word = unsafe { AtomicU64::from_ptr(self.pinned(8).start.cast()) };
        word.store(0, SeqCst);
        Gate(self, word)
    }

    /// Captures what `body` puts on the stream, in the strictest mode.
    pub fn capture(self, stream: Stream, body: impl FnOnce()) -> Graph {
        unsafe {
            cuda(cuStreamBeginCapture_v2(stream.cast(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
            body();
            let graph = fetch(|it| cuStreamEndCapture(stream.cast(), it));
            let executable = fetch(|it| cuGraphInstantiateWithFlags(it, graph, 0));
            cuda(cuGraphDestroy(graph));
            Graph(executable)
        }
    }
}

/// Holds streams up until it is opened.
#[derive(Clone, Copy)]
pub struct Gate(Gpu, &'static AtomicU64);

impl Gate {
    pub fn hold(self, stream: Stream) -> Self {
        (self.0.launch(self.0.gate, 1, [self.1.as_ptr() as u64, 0, 0], stream), self).1
    }

    pub fn open(self) {
        self.1.store(1, SeqCst);
    }
}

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

#[track_caller]
pub fn sync(stream: Stream) {
    cuda(unsafe { cuStreamSynchronize(stream.cast()) });
}

pub fn is_busy(stream: Stream) -> bool {
    unsafe { cuStreamQuery(stream.cast()) == CUDA_ERROR_NOT_READY }
}

/// It is never freed, since that waits for the device.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: *mut c_void,
    pub len: usize,
}

unsafe impl Send for Buffer {}
unsafe impl Sync for Buffer {}

thread_local! {
    /// Copies go on a stream that waits for no other.
    static COPIES: std::cell::RefCell<Vec<(CUcontext, CUstream)>> = const { std::cell::RefCell::new(Vec::new()) };
}

fn copy(to: *mut c_void, from: *const c_void, len: usize) {
    let context = fetch(|it| unsafe { cuCtxGetCurrent(it) });
    let stream = COPIES.with_borrow_mut(|streams| {
        let known = streams.iter().find(|it| it.0 == context).map(|it| it.1);
        known.unwrap_or_else(|| {
            (streams.push((context, fetch(|it| unsafe { cuStreamCreate(it, 1) }))), streams[streams.len() - 1].1).1
        })
    });
    if len > 0 {
        cuda(unsafe { cuMemcpyAsync(to as u64, from as u64, len, stream) });
        sync(stream.cast());
    }
}

impl Buffer {
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { start: self.start.wrapping_byte_add(offset), len }
    }

    pub fn write(self, bytes: &[u8]) {
        copy(self.part(0, bytes.len()).start, bytes.as_ptr().cast(), bytes.len());
    }

    pub fn read(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len];
        (copy(bytes.as_mut_ptr().cast(), self.start, self.len), bytes).1
    }

    #[track_caller]
    pub fn assert_all(self, value: f32) {
        let wrong =
            self.read().as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it)).enumerate().find(|it| it.1 != value);
        assert_eq!(wrong, None, "expected {value}");
    }

    #[track_caller]
    pub fn assert_marked(self) {
        assert_eq!(self.read().iter().position(|&byte| byte != 0xff), None, "the output is not all 0xFF");
    }
}

/// Calls on a stream.
impl Comm {
    pub fn sum_on(self, send: Buffer, recv: Buffer, stream: Stream) -> gxclResult_t {
        unsafe { gxclAllReduce(send.start, recv.start, send.len / 4, F32, SUM, self.raw, stream) }
    }

    pub fn send_on(self, buffer: Buffer, to: usize, stream: Stream) -> gxclResult_t {
        unsafe { gxclSend(buffer.start, buffer.len, U8, to as i32, self.raw, stream) }
    }

    pub fn recv_on(self, buffer: Buffer, from: usize, stream: Stream) -> gxclResult_t {
        unsafe { gxclRecv(buffer.start, buffer.len, U8, from as i32, self.raw, stream) }
    }

    /// The sum of what the ranks have, if each has its number plus one.
    pub fn total(self) -> f32 {
        (self.ranks * (self.ranks + 1) / 2) as f32
    }

    pub fn own(self) -> f32 {
        self.rank as f32 + 1.0
    }

    pub fn cuda_device(self) -> i32 {
        let mut device = -2;
        (ok(unsafe { gxclCommCuDevice(self.raw, &mut device) }), device).1
    }

    #[track_caller]
    pub fn assert_sums_on(self, gpu: Gpu, count: usize) {
        let (buffer, stream) = (gpu.floats(count, self.own()), gpu.stream());
        ok(self.sum_on(buffer, buffer, stream));
        sync(stream);
        buffer.assert_all(self.total());
    }
}
