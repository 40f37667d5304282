//! What the test driver models, and gxcl relies on. These tests do not use gxcl, and must pass on a real driver too.

use crate::gpu::*;
use crate::support::*;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn on_a_gpu(body: impl FnOnce(Gpu)) {
    isolated(|| body(Gpu::open(0)));
}

/// Returns whether the condition is seen to hold within about this many milliseconds.
fn holds_within_ms(millis: usize, condition: impl Fn() -> bool) -> bool {
    for _ in 0..millis {
        sleep_ms(1);
        if condition() {
            return true;
        }
    }
    false
}

/// Holds up `first`, calls `between`, and returns whether a kernel on `second` is then held up too.
fn second_waits_for_first(gpu: Gpu, first: Stream, second: Stream, between: impl FnOnce()) -> bool {
    let buffer = gpu.floats(1, 0.0);
    let gate = gpu.hold(first);
    between();
    gpu.add(buffer, 1.0, second);
    let has_run = holds_within_ms(300, || !is_busy(second));
    gate.open();
    sync(first);
    sync(second);
    buffer.assert_all(1.0);
    !has_run
}

#[test]
fn streams_wait_only_for_events_and_by_the_rules_of_the_legacy_stream() {
    on_a_gpu(|gpu| {
        let one = gpu.stream();
        let other = gpu.stream();
        let event = gpu.event();
        assert!(second_waits_for_first(gpu, one, one, || {}));
        assert!(!second_waits_for_first(gpu, one, other, || {}));
        assert!(!second_waits_for_first(gpu, LEGACY, one, || {}));
        assert!(second_waits_for_first(gpu, LEGACY, PER_THREAD, || {}));
        assert!(second_waits_for_first(gpu, PER_THREAD, LEGACY, || {}));
        assert!(second_waits_for_first(gpu, one, other, || {
            record_event(event, one);
            wait_for_event(other, event);
            // Recording the event again does not change a wait that has been enqueued.
            record_event(event, LEGACY);
        }));
    });
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    on_a_gpu(|gpu| {
        let gate = gpu.hold(PER_THREAD);
        gpu.spawn(|| assert!(!is_busy(PER_THREAD))).join().unwrap();
        assert!(is_busy(PER_THREAD));
        gate.open();
    });
}

#[test]
fn external_event_nodes_order_graphs_and_streams() {
    const EXTERNAL: u32 = 1;
    on_a_gpu(|gpu| {
        let one = gpu.stream();
        let other = gpu.stream();
        let event = gpu.event();
        let graph = gpu.capture(one, || unsafe {
            cuda(cuStreamWaitEvent(one.cast(), event, EXTERNAL));
            cuda(cuEventRecordWithFlags(event, one.cast(), EXTERNAL));
        });
        assert!(second_waits_for_first(gpu, one, other, || {
            record_event(event, one);
            graph.launch(other);
        }));
        assert!(second_waits_for_first(gpu, one, other, || {
            graph.launch(one);
            wait_for_event(other, event);
        }));
    });
}

#[test]
fn a_user_object_lives_as_long_as_a_launch_of_its_graph() {
    static IS_DESTROYED: AtomicBool = AtomicBool::new(false);
    extern "C" fn destroy(_: *mut c_void) {
        IS_DESTROYED.store(true, SeqCst);
    }
    on_a_gpu(|gpu| {
        let stream = gpu.stream();
        let gate = gpu.gate();
        let graph = gpu.capture(stream, || unsafe {
            let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            let mut id = 0;
            let graph = output_of(|graph| {
                cuStreamGetCaptureInfo_v2(stream.cast(), &mut status, &mut id, graph, null_mut(), null_mut())
            });
            let object = output_of(|object| cuUserObjectCreate(object, std::ptr::dangling_mut(), Some(destroy), 1, 1));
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
        assert!(holds_within_ms(5000, || IS_DESTROYED.load(SeqCst)));
    });
}

#[test]
fn a_global_capture_forbids_allocation_in_other_threads_unless_they_are_relaxed() {
    use CUstreamCaptureMode::*;
    on_a_gpu(|gpu| unsafe {
        let allocate_in_another_thread = |mut mode| {
            let thread = gpu.spawn(move || {
                cuda(cuThreadExchangeStreamCaptureMode(&mut mode));
                cuMemAlloc_v2(&mut 0, 64 << 20)
            });
            thread.join().unwrap()
        };
        let stream = gpu.stream().cast();
        cuda(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        cuda(allocate_in_another_thread(CU_STREAM_CAPTURE_MODE_RELAXED));
        assert_eq!(allocate_in_another_thread(CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(cuStreamEndCapture(stream, &mut null_mut()), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
}

#[test]
fn a_free_waits_for_the_device() {
    on_a_gpu(|gpu| {
        let buffer = gpu.device(64 << 20);
        let gate = gpu.hold(gpu.stream());
        let freeing = gpu.spawn(move || buffer.free());
        sleep_ms(200);
        assert!(!freeing.is_finished());
        gate.open();
        freeing.join().unwrap();
    });
}

#[derive(Debug, PartialEq)]
struct PointerAttributes {
    memory_type: u64,
    is_managed: u64,
    has_same_address_on_gpu: bool,
}

/// Asks the driver about an address inside the buffer.
fn attributes_of(buffer: Buffer) -> PointerAttributes {
    use CUpointer_attribute::*;
    let address = buffer.start as u64 + 5;
    let mut names =
        [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_POINTER];
    let mut values = [0u64; 3];
    let mut outputs = values.each_mut().map(|value| std::ptr::from_mut(value).cast());
    cuda(unsafe { cuPointerGetAttributes(3, names.as_mut_ptr(), outputs.as_mut_ptr(), address) });
    let [memory_type, is_managed, device_pointer] = values;
    PointerAttributes { memory_type, is_managed, has_same_address_on_gpu: device_pointer == address }
}

#[test]
fn pointer_attributes_tell_the_kinds_of_memory() {
    on_a_gpu(|gpu| {
        let device = PointerAttributes { memory_type: 2, is_managed: 0, has_same_address_on_gpu: true };
        let unknown = PointerAttributes { memory_type: 0, is_managed: 0, has_same_address_on_gpu: false };
        assert_eq!(attributes_of(gpu.device(64)), device);
        assert_eq!(attributes_of(gpu.managed(64)), PointerAttributes { is_managed: 1, ..device });
        assert_eq!(attributes_of(gpu.pinned(64)), PointerAttributes { memory_type: 1, ..device });
        assert_eq!(attributes_of(gpu.pageable(64)), unknown);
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
    const FLOATS: usize = 1 << 19;
    let handle_words = [0; 8].map(|_| Counter::new());
    let is_exported = Counter::new();
    let is_written = Counter::new();
    let has_owner_exited = Counter::new();
    let owner = Child::spawn(|| unsafe {
        let buffer = Gpu::open(0).floats(FLOATS, 1.0);
        let handle = output_of(|handle| cuIpcGetMemHandle(handle, buffer.start as u64));
        for (word, value) in handle_words.iter().zip(std::mem::transmute::<CUipcMemHandle, [u64; 8]>(handle)) {
            word.add(value);
        }
        is_exported.add(1);
        is_written.wait_for(1);
        buffer.assert_all(3.0);
    });
    let importer = Child::spawn(|| unsafe {
        let gpu = Gpu::open(0);
        is_exported.wait_for(1);
        let handle = std::mem::transmute::<[u64; 8], CUipcMemHandle>(handle_words.map(Counter::get));
        let address = output_of(|address| cuIpcOpenMemHandle_v2(address, handle, 1));
        let buffer = Buffer { start: address as *mut c_void, len: 4 * FLOATS };
        gpu.add(buffer, 2.0, LEGACY);
        sync(LEGACY);
        is_written.add(1);

        has_owner_exited.wait_for(1);
        gpu.add(buffer, 2.0, LEGACY);
        sync(LEGACY);
    });
    owner.join();
    has_owner_exited.add(1);
    importer.join();
}
