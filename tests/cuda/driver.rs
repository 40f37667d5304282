//! What the test driver models, and gxcl relies on. These tests do not use gxcl, and must pass on a real driver too.

use crate::gpu::*;
use crate::support::*;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn on_a_gpu(body: impl FnOnce(Gpu)) {
    isolated(|| body(Gpu::open(0)));
}

/// Whether work on `second` waits for a gate on `first`.
fn waits(gpu: Gpu, first: Stream, second: Stream, between: impl FnOnce()) -> bool {
    let (buffer, gate) = (gpu.floats(1, 0.0), gpu.gate());
    gate.hold(first);
    between();
    gpu.add(buffer, 1.0, second);
    let has_waited = (0..300).all(|_| (sleep_ms(1), is_busy(second)).1);
    gate.open();
    [first, second].into_iter().for_each(sync);
    buffer.assert_all(1.0);
    has_waited
}

#[test]
fn streams_wait_only_for_events_and_by_the_rules_of_the_legacy_stream() {
    on_a_gpu(|gpu| unsafe {
        let ([one, other], event) = ([gpu.stream(), gpu.stream()], gpu.event());
        assert!(waits(gpu, one, one, || {}));
        assert!(!waits(gpu, one, other, || {}) && !waits(gpu, LEGACY, one, || {}));
        assert!(waits(gpu, LEGACY, PER_THREAD, || {}) && waits(gpu, PER_THREAD, LEGACY, || {}));
        assert!(waits(gpu, one, other, || {
            cuda(cuEventRecordWithFlags(event, one.cast(), 0));
            cuda(cuStreamWaitEvent(other.cast(), event, 0));
            // The wait is for the record that it has seen.
            cuda(cuEventRecordWithFlags(event, LEGACY.cast(), 0));
        }));
    });
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    on_a_gpu(|gpu| {
        let gate = gpu.gate().hold(PER_THREAD);
        std::thread::spawn(move || (gpu.enter(), assert!(!is_busy(PER_THREAD))).1).join().unwrap();
        assert!(is_busy(PER_THREAD));
        gate.open();
    });
}

#[test]
fn external_event_nodes_order_graphs_and_streams() {
    on_a_gpu(|gpu| unsafe {
        let ([one, other], event) = ([gpu.stream(), gpu.stream()], gpu.event());
        let graph = gpu.capture(one, || {
            cuda(cuStreamWaitEvent(one.cast(), event, 1));
            cuda(cuEventRecordWithFlags(event, one.cast(), 1));
        });
        assert!(waits(gpu, one, other, || (cuda(cuEventRecordWithFlags(event, one.cast(), 0)), graph.launch(other)).1));
        assert!(waits(gpu, one, other, || (graph.launch(one), cuda(cuStreamWaitEvent(other.cast(), event, 0))).1));
    });
}

#[test]
fn a_user_object_lives_as_long_as_a_launch_of_its_graph() {
    static IS_DESTROYED: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy(_: *mut c_void) {
        IS_DESTROYED.store(true, SeqCst);
    }
    on_a_gpu(|gpu| unsafe {
        let (stream, gate) = (gpu.stream(), gpu.gate());
        let graph = gpu.capture(stream, || {
            let (mut status, mut id) = std::mem::zeroed();
            let graph =
                fetch(|it| cuStreamGetCaptureInfo_v2(stream.cast(), &mut status, &mut id, it, null_mut(), null_mut()));
            let object = fetch(|it| cuUserObjectCreate(it, std::ptr::dangling_mut(), Some(destroy), 1, 1));
            cuda(cuGraphRetainUserObject(graph, object, 1, 0));
            cuda(cuUserObjectRelease(object, 1));
            gate.hold(stream);
        });
        graph.launch(stream);
        drop(graph);
        sleep_ms(100);
        assert!(!IS_DESTROYED.load(SeqCst));
        gate.open();
        sync(stream);
        assert!((0..5000).any(|_| (sleep_ms(1), IS_DESTROYED.load(SeqCst)).1));
    });
}

#[test]
fn a_global_capture_forbids_allocation_in_other_threads_unless_they_are_relaxed() {
    on_a_gpu(|gpu| unsafe {
        let allocate = move |mut mode| {
            let attempt =
                move || (gpu.enter(), cuThreadExchangeStreamCaptureMode(&mut mode), cuMemAlloc_v2(&mut 0, 64 << 20)).2;
            std::thread::spawn(attempt).join().unwrap()
        };
        let stream = gpu.stream().cast();
        cuda(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
        cuda(allocate(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED));
        assert_eq!(allocate(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(cuStreamEndCapture(stream, &mut null_mut()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

#[test]
fn a_free_waits_for_the_device() {
    on_a_gpu(|gpu| {
        let (buffer, stream, gate) = (gpu.device(64 << 20), gpu.stream(), gpu.gate());
        gate.hold(stream);
        let freeing =
            std::thread::spawn(move || (gpu.enter(), cuda(unsafe { cuMemFree_v2({ buffer }.start as u64) })).1);
        sleep_ms(200);
        assert!(!freeing.is_finished());
        gate.open();
        freeing.join().unwrap();
    });
}

#[test]
fn pointer_attributes_tell_the_kinds_of_memory() {
    use CUpointer_attribute::*;
    on_a_gpu(|gpu| {
        let attributes = |buffer: Buffer| {
            let mut names = [
                CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                CU_POINTER_ATTRIBUTE_IS_MANAGED,
                CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            ];
            let (mut values, address) = ([0u64; 3], buffer.start as u64 + 5);
            let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
            cuda(unsafe { cuPointerGetAttributes(3, names.as_mut_ptr(), places.as_mut_ptr(), address) });
            (values[0], values[1], values[2] == address)
        };
        let found =
            [Gpu::device, Gpu::managed, Gpu::pinned, Gpu::pageable].map(|allocate| attributes(allocate(gpu, 64)));
        assert_eq!(found, [(2, 0, true), (2, 1, true), (1, 0, true), (0, 0, false)]);
    });
}

#[test]
fn a_host_access_to_device_memory_faults() {
    let mut child = Child::spawn(|| unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed());
        Gpu::open(0).device(64).start.cast::<u8>().read_volatile();
    });
    assert_eq!(libc::WTERMSIG(child.status()), libc::SIGSEGV);
}

#[test]
fn another_process_opens_memory_that_then_outlives_its_owner() {
    let (words, step) = ([0; 8].map(|_| Counter::new()), Counter::new());
    let owner = Child::spawn(|| unsafe {
        let buffer = Gpu::open(0).floats(1 << 19, 1.0);
        let handle: [u64; 8] = std::mem::transmute(fetch(|it| cuIpcGetMemHandle(it, buffer.start as u64)));
        words.iter().zip(handle).for_each(|(word, value)| word.add(value));
        step.add(1);
        step.wait_for(2);
        buffer.assert_all(3.0);
    });
    let guest = Child::spawn(|| unsafe {
        let (gpu, ()) = (Gpu::open(0), step.wait_for(1));
        let handle = std::mem::transmute::<[u64; 8], CUipcMemHandle>(words.map(Counter::get));
        let buffer = Buffer { start: fetch(|it| cuIpcOpenMemHandle_v2(it, handle, 1)) as _, len: 4 << 19 };
        for next in [3, 3] {
            gpu.add(buffer, 2.0, LEGACY);
            sync(LEGACY);
            step.add(1);
            step.wait_for(next);
        }
    });
    owner.join();
    step.add(1);
    guest.join();
}
