//! Which communicators are device ones, and their children.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

fn alone() -> Comm {
    Comm::init(unique_id(), 0, 1)
}

fn cuda_is_loaded() -> bool {
    !unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}

fn is_device_memory() -> bool {
    let mut start = null_mut();
    ok(unsafe { gxclMemAlloc(&mut start, 1 << 20) });
    let is_unreadable = unsafe { libc::access(start.cast(), 0) < 0 && *libc::__errno_location() == libc::EFAULT };
    ok(unsafe { gxclMemFree(start) });
    is_unreadable
}

#[test]
fn a_host_communicator_never_loads_cuda() {
    processes(2, |comm| {
        comm.assert_sums(100_000);
        comm.split(0, 0).unwrap().assert_sums(1);
        assert!(comm.cuda_device() == -1 && !is_device_memory() && !cuda_is_loaded());
        set_env("GXCL_DEVICE", "host");
        assert!(Comm::all(2)[1].cuda_device() == -1 && !cuda_is_loaded());
        set_env("GXCL_DEVICE", "");
        assert!(Comm::all(2)[0].cuda_device() == 0 && cuda_is_loaded());
    });
}

#[test]
fn a_context_or_the_variable_decides() {
    isolated(|| {
        cuda(unsafe { cuInit(0) });
        assert!(alone().cuda_device() == -1 && !is_device_memory());
        set_env("GXCL_DEVICE", " CUDA ");
        assert!(alone().cuda_device() == 0 && is_device_memory());
        assert!(fetch(|context| unsafe { cuCtxGetCurrent(context) }).is_null());
        set_env("GXCL_DEVICE", "");
        Gpu::open(0);
        assert!(alone().cuda_device() == 0 && is_device_memory());
        set_env("GXCL_DEVICE", "host");
        assert!(alone().cuda_device() == -1 && !is_device_memory());
    });
}

#[test]
fn a_host_communicator_refuses_device_memory_and_streams() {
    log_of(&[("GXCL_DEVICE", "host")], || {
        let (gpu, comm) = (Gpu::open(0), alone());
        let (device, pinned) = (gpu.device(40), gpu.pinned(40));
        fails(comm.sum_on(pinned, device, LEGACY), gxclInvalidArgument, &["no device memory", "rank 0"]);
        fails(comm.send_on(device, 0, LEGACY), gxclInvalidArgument, &["no device memory"]);
        let (mut pool, mut received) = (null_mut(), gxclPayload_t { parts: std::ptr::null(), nParts: 0 });
        let part = gxclPart_t { data: device.start, bytes: 40, chunkEnds: std::ptr::null(), nChunks: 0 };
        ok(unsafe { gxclSparePoolCreate(&mut pool, 0, 0) });
        let refused = unsafe { gxclGatherParts(&part, 1, &mut received, 0, pool, comm.raw) };
        fails(refused, gxclInvalidArgument, &["no device memory"]);
        fails(comm.sum_on(pinned, pinned, gpu.stream()), gxclInvalidArgument, &["no CUDA stream"]);
        ok(comm.sum_on(pinned, gpu.managed(40), PER_THREAD));
    });
}

#[test]
fn bad_devices_and_freed_memory_are_refused() {
    gpu_processes(1, |comm, gpu| unsafe {
        fails(gxclCommInitAll([null_mut(); 2].as_mut_ptr(), 2, [0, 99].as_ptr()), gxclInvalidArgument, &["device 99"]);
        let freed = gpu.device(64 << 20);
        cuda(cuMemFree_v2(freed.start as u64));
        fails(comm.sum_on(freed, freed, LEGACY), gxclInvalidArgument, &["freed"]);
        comm.assert_sums_on(gpu, 10);
    });
}

pub fn splits_and_finalizes(comm: Comm, gpu: Gpu) {
    // The split must take its turn behind this.
    let (buffer, stream) = (gpu.floats(1000, comm.own()), gpu.stream());
    ok(comm.sum_on(buffer, buffer, stream));
    if let Some(child) = comm.split(if comm.rank == 0 { GXCL_SPLIT_NOCOLOR } else { 0 }, 0) {
        assert_eq!(child.cuda_device(), comm.cuda_device());
        child.assert_sums_on(gpu, 1000);
        child.destroy();
    }
    ok(comm.sum_on(buffer, buffer, stream));
    ok(gxclCommFinalize(comm.raw));
    fails(comm.barrier(), gxclInvalidUsage, &["finalized"]);
    comm.destroy();
    buffer.assert_all(comm.total() * comm.ranks as f32);
}

#[test]
fn children_inherit_the_gpu() {
    on_each_path(|| gpu_processes(3, splits_and_finalizes));
    on_each_path(|| gpu_threads(3, splits_and_finalizes));
}

#[test]
fn survivors_shrink_and_grow_again() {
    on_each_path(|| {
        gpu_processes(3, |comm, gpu| unsafe {
            if comm.rank == 2 {
                libc::_exit(0);
            }
            let buffer = gpu.floats(1000, 1.0);
            ok(comm.sum_on(buffer, buffer, LEGACY));
            sync(LEGACY);
            fails(comm.status(), gxclRemoteError, &["rank 2"]);
            let pair = comm.shrink(&[2]);
            ok(gxclCommAbort(comm.raw));
            pair.assert_sums_on(gpu, 1000);

            let (mut id, mut grown) = (gxclUniqueId { internal: [0; 128] }, null_mut());
            let newcomer = (pair.rank == 0).then(|| {
                ok(gxclCommGetUniqueId(pair.raw, &mut id));
                std::thread::spawn(move || (gpu.enter(), Comm::init(id, 2, 3).assert_sums_on(gpu, 1000)).1)
            });
            ok(gxclCommGrow(pair.raw, 3, null(), -1, &mut grown, null_mut()));
            Comm::of(grown).assert_sums_on(gpu, 1000);
            newcomer.map(|thread| thread.join().unwrap());
        })
    });
}

#[test]
fn non_blocking_communicators() {
    on_each_path(|| {
        let (gpu, id) = (Gpu::open(0), unique_id());
        let comms = [0, 1].map(|rank| Comm::begin(id, rank, 2));
        let settle = || comms.iter().for_each(|comm| ok(comm.status_after(gxclInProgress)));
        settle();
        for allocate in [Gpu::device, Gpu::pageable] {
            let buffers = [1f32, 2.0]
                .map(|value| Some(allocate(gpu, 40)).inspect(|it| it.write(&value.to_ne_bytes().repeat(10))).unwrap());
            let gate = gpu.gate().hold(LEGACY);
            let launched = group(|| comms.iter().zip(buffers).for_each(|(comm, it)| ok(comm.sum_on(it, it, LEGACY))));
            assert!(matches!(launched, gxclSuccess | gxclInProgress), "{}", last_error());
            gate.open();
            settle();
            sync(LEGACY);
            buffers.into_iter().for_each(|buffer| buffer.assert_all(3.0));
        }
        // NCCL's callers wait for a child by asking its parent.
        let mut children = [null_mut(); 3];
        comms
            .iter()
            .zip(&mut children)
            .for_each(|(comm, child)| _ = unsafe { gxclCommSplit(comm.raw, 0, 0, child, null_mut()) });
        settle();
        let _ = unsafe { gxclCommShrink(comms[0].raw, &mut 1, 1, &mut children[2], null_mut(), 0) };
        settle();
        ok(group(|| children.iter().for_each(|&child| ok(Comm::of(child).barrier()))));
        sync(LEGACY);
    });
}

#[test]
fn communicators_that_come_and_go_take_no_more_memory_or_threads() {
    on_each_path(|| {
        let mappings = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("gxcl-staging").count();
        let threads = || {
            let names = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("comm"));
            names.filter(|name| std::fs::read_to_string(name).is_ok_and(|name| name == "gxcl-stream\n")).count()
        };
        for _ in 0..5 {
            let ranks = crate::siblings::init_all(&[0; 2]);
            let (gpu, buffers) = (ranks[0].1, [0; 2].map(|_| ranks[0].1.floats(10, 1.0)));
            let sum = |stream| {
                ok(group(|| ranks.iter().zip(buffers).for_each(|(it, own)| ok(it.0.sum_on(own, own, stream)))))
            };
            let stream = gpu.stream();
            gpu.capture(stream, || sum(stream)).launch(stream);
            sum(stream);
            ranks.iter().for_each(|rank| rank.0.destroy());
            buffers[1].assert_all(4.0);
            while threads() > 0 {
                sleep_ms(5);
            }
            sleep_ms(20);
        }
        assert!(mappings() <= 4, "{} are mapped", mappings());
    });
}
