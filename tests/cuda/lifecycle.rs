//! Which communicators are device communicators, and how those are split, shrunk, grown and destroyed.

use crate::calls::*;
use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// `gxclCommCuDevice` gives this for a host communicator.
const NO_GPU: i32 = -1;

fn cuda_is_loaded() -> bool {
    let library = unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    !library.is_null()
}

fn mem_alloc_gives_device_memory() -> bool {
    let mut start = null_mut();
    ok(unsafe { gxclMemAlloc(&mut start, 1 << 20) });
    // A system call that cannot read its argument fails, where a load would crash.
    let is_unreadable = unsafe { libc::access(start.cast(), 0) < 0 && *libc::__errno_location() == libc::EFAULT };
    ok(unsafe { gxclMemFree(start) });
    is_unreadable
}

#[test]
fn a_host_communicator_never_loads_cuda() {
    processes(2, |comm| {
        comm.assert_sums(100_000);
        comm.split(0, 0).unwrap().assert_sums(1);
        assert_eq!(comm.cuda_device(), NO_GPU);
        assert!(!mem_alloc_gives_device_memory());
        assert!(!cuda_is_loaded());

        set_env("GXCL_DEVICE", "host");
        assert_eq!(Comm::all(2)[1].cuda_device(), NO_GPU);
        assert!(!cuda_is_loaded());

        set_env("GXCL_DEVICE", "");
        assert_eq!(Comm::all(2)[0].cuda_device(), 0);
        assert!(cuda_is_loaded());
    });
}

#[test]
fn a_context_or_the_variable_decides() {
    #[track_caller]
    fn assert_init_chooses(device: i32) {
        assert_eq!(one_rank_comm().cuda_device(), device);
        assert_eq!(mem_alloc_gives_device_memory(), device != NO_GPU);
    }
    isolated(|| {
        cuda(unsafe { cuInit(0) });
        assert_init_chooses(NO_GPU);

        set_env("GXCL_DEVICE", " CUDA ");
        assert_init_chooses(0);
        assert!(output_of(|context| unsafe { cuCtxGetCurrent(context) }).is_null());

        set_env("GXCL_DEVICE", "");
        Gpu::open(0);
        assert_init_chooses(0);

        set_env("GXCL_DEVICE", "host");
        assert_init_chooses(NO_GPU);
    });
}

#[test]
fn a_host_communicator_refuses_device_memory_and_streams() {
    log_of(&[("GXCL_DEVICE", "host")], || {
        let gpu = Gpu::open(0);
        let comm = one_rank_comm();
        let device = gpu.device(40);
        let pinned = gpu.pinned(40);
        fails(comm.sum_on(pinned, device, LEGACY), gxclInvalidArgument, &["no device memory", "rank 0"]);
        fails(comm.send_on(device, 0, LEGACY), gxclInvalidArgument, &["no device memory"]);

        let mut pool = null_mut();
        ok(unsafe { gxclSparePoolCreate(&mut pool, 0, 0) });
        let part = gxclPart_t { data: device.start, bytes: 40, chunkEnds: null(), nChunks: 0 };
        let mut received = gxclPayload_t { parts: null(), nParts: 0 };
        let refused = unsafe { gxclGatherParts(&part, 1, &mut received, 0, pool, comm.raw) };
        fails(refused, gxclInvalidArgument, &["no device memory"]);

        fails(comm.sum_on(pinned, pinned, gpu.stream()), gxclInvalidArgument, &["no CUDA stream"]);
        ok(comm.sum_on(pinned, gpu.managed(40), PER_THREAD));
    });
}

/// The fast path serves small blocking calls and small requests, once the ranks of a host have made a first call.
#[test]
fn the_fast_path_of_a_host_communicator_refuses_device_memory() {
    log_of(&[("GXCL_DEVICE", "host"), ("GXCL_TRANSPORTS", "shm")], || {
        gpu_processes(2, |comm, gpu| {
            let device = gpu.floats(4, 7.0);
            let host = gpu.pageable(16);
            for (send, recv) in [(device, host), (host, device), (device, device)] {
                comm.assert_sums(4);
                // Only one rank makes the calls, so the next sum shows that they have taken no sequence number.
                if comm.rank == 0 {
                    fails(comm.sum_on(send, recv, LEGACY), gxclInvalidArgument, &["no device memory"]);
                    ok(gxclGroupStart());
                    fails(comm.sum_on(send, recv, LEGACY), gxclInvalidArgument, &["no device memory"]);
                    assert_eq!(unsafe { gxclGroupEndAsync(&mut null_mut()) }, gxclInvalidArgument);
                }
            }
            comm.assert_sums(4);
            device.assert_all(7.0);
        });
    });
}

#[test]
fn a_request_on_a_device_communicator_is_refused_with_no_effect() {
    gpu_processes(2, |comm, gpu| {
        set_env("GXCL_DEVICE", "host");
        let host_comm = one_rank_comm();
        let device = gpu.floats(1000, 7.0);
        let mut copied = [0.0];
        // Only one rank makes the group, so the sum below shows that it has taken no sequence number.
        if comm.rank == 0 {
            ok(gxclGroupStart());
            ok(host_comm.sum_into(&[5.0], &mut copied));
            ok(comm.sum_on(device, device, LEGACY));
            ok(comm.send_on(device, 1, LEGACY));
            let mut request = std::ptr::dangling_mut();
            fails(unsafe { gxclGroupEndAsync(&mut request) }, gxclInvalidUsage, &["host communicators only"]);
            assert!(request.is_null());
        }
        comm.assert_sums_on(gpu, 10);
        sync(LEGACY);
        device.assert_all(7.0);
        assert_eq!(copied, [0.0]);
    });
}

#[test]
fn bad_devices_and_freed_memory_are_refused() {
    gpu_processes(1, |comm, gpu| {
        let refused = unsafe { gxclCommInitAll([null_mut(); 2].as_mut_ptr(), 2, [0, 99].as_ptr()) };
        fails(refused, gxclInvalidArgument, &["device 99"]);
        let freed = gpu.device(64 << 20);
        freed.free();
        fails(comm.sum_on(freed, freed, LEGACY), gxclInvalidArgument, &["freed"]);
        comm.assert_sums_on(gpu, 10);
    });
}

pub fn splits_and_finalizes(comm: Comm, gpu: Gpu) {
    let buffer = gpu.floats(1000, comm.own_value());
    let stream = gpu.stream();
    // The split must take its turn behind this call.
    ok(comm.sum_on(buffer, buffer, stream));
    let color = if comm.rank == 0 { GXCL_SPLIT_NOCOLOR } else { 0 };
    if let Some(child) = comm.split(color, 0) {
        assert_eq!(child.cuda_device(), comm.cuda_device());
        child.assert_sums_on(gpu, 1000);
        child.destroy();
    }
    ok(comm.sum_on(buffer, buffer, stream));
    ok(gxclCommFinalize(comm.raw));
    fails(comm.barrier(), gxclInvalidUsage, &["finalized"]);
    comm.destroy();
    buffer.assert_all(comm.sum_of_values() * comm.ranks as f32);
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
            comm.abort();
            pair.assert_sums_on(gpu, 1000);

            let mut joining_rank = None;
            if pair.rank == 0 {
                let mut id = gxclUniqueId { internal: [0; 128] };
                ok(gxclCommGetUniqueId(pair.raw, &mut id));
                joining_rank = Some(gpu.spawn(move || Comm::init(id, 2, 3).assert_sums_on(gpu, 1000)));
            }
            let mut grown = null_mut();
            ok(gxclCommGrow(pair.raw, 3, null(), -1, &mut grown, null_mut()));
            Comm::of(grown).assert_sums_on(gpu, 1000);
            if let Some(thread) = joining_rank {
                thread.join().unwrap();
            }
        })
    });
}

#[test]
fn non_blocking_communicators() {
    on_each_path(|| {
        let gpu = Gpu::open(0);
        let id = unique_id();
        let comms = [0, 1].map(|rank| Comm::begin(id, rank, 2));
        let wait_for_both = || {
            for comm in comms {
                ok(comm.status_after(gxclInProgress));
            }
        };
        wait_for_both();
        for allocate in [Gpu::device, Gpu::pageable] {
            let buffers = [allocate(gpu, 40), allocate(gpu, 40)];
            buffers[0].fill(1.0);
            buffers[1].fill(2.0);
            let gate = gpu.hold(LEGACY);
            let launched = group(|| {
                for (comm, buffer) in comms.iter().zip(buffers) {
                    ok(comm.sum_on(buffer, buffer, LEGACY));
                }
            });
            assert!(matches!(launched, gxclSuccess | gxclInProgress), "{}", last_error());
            gate.open();
            wait_for_both();
            sync(LEGACY);
            buffers[0].assert_all(3.0);
            buffers[1].assert_all(3.0);
        }

        // NCCL's callers wait for a child by asking for its parent's status.
        let mut children = [null_mut(); 3];
        for (comm, child) in comms.iter().zip(&mut children) {
            let _ = unsafe { gxclCommSplit(comm.raw, 0, 0, child, null_mut()) };
        }
        wait_for_both();
        let mut excluded_rank = 1;
        let _ = unsafe { gxclCommShrink(comms[0].raw, &mut excluded_rank, 1, &mut children[2], null_mut(), 0) };
        wait_for_both();
        ok(group(|| {
            for child in children {
                ok(Comm::of(child).barrier());
            }
        }));
        sync(LEGACY);
    });
}

fn staging_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("gxcl-staging").count()
}

fn has_proxy_thread() -> bool {
    std::fs::read_dir("/proc/self/task").unwrap().any(|task| {
        let name = std::fs::read_to_string(task.unwrap().path().join("comm"));
        name.is_ok_and(|name| name == "gxcl-proxy\n")
    })
}

#[test]
fn communicators_that_come_and_go_take_no_more_memory_or_threads() {
    on_each_path(|| {
        for _ in 0..5 {
            let ranks = init_all(&[0; 2]);
            let gpu = ranks[0].gpu;
            let buffers = [gpu.floats(10, 1.0), gpu.floats(10, 1.0)];
            let stream = gpu.stream();
            let sum = || {
                ok(group(|| {
                    for (rank, buffer) in ranks.iter().zip(buffers) {
                        ok(rank.comm.sum_on(buffer, buffer, stream));
                    }
                }))
            };
            gpu.capture(stream, sum).launch(stream);
            sum();
            for rank in &ranks {
                rank.comm.destroy();
            }
            buffers[1].assert_all(4.0);
            while has_proxy_thread() {
                sleep_ms(5);
            }
            sleep_ms(20);
        }
        assert!(staging_mappings() <= 4, "{} are mapped", staging_mappings());
    });
}

/// Gives proxy threads that are ending up to a second to do so.
pub fn has_proxy_thread_after_a_moment() -> bool {
    (0..100).all(|_| {
        sleep_ms(10);
        has_proxy_thread()
    })
}

/// Returns the CPUs that the proxy thread may run on, as the kernel lists them.
fn cpus_of_proxy_thread() -> Option<String> {
    let statuses = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path().join("status"));
    let status = statuses.filter_map(|path| std::fs::read_to_string(path).ok()).find(|it| it.contains("gxcl-proxy"))?;
    Some(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?.trim().to_owned())
}

#[test]
fn the_proxy_thread_does_not_inherit_a_single_cpu() {
    isolated(|| {
        let has_several_cpus = std::thread::available_parallelism().unwrap().get() > 1;
        let gpu = Gpu::open(0);
        let own_cpu = unsafe { libc::sched_getcpu() } as usize;
        unsafe {
            let mut only_own: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(own_cpu, &mut only_own);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&only_own), &only_own), 0);
        }
        one_rank_comm().assert_sums_on(gpu, 10);
        let cpus = cpus_of_proxy_thread().unwrap();
        assert!(!has_several_cpus || cpus != own_cpu.to_string(), "it runs only on CPU {cpus}");
    });
}

/// After `cudaDeviceReset` the destroyed context is still the thread's current one.
#[test]
fn an_init_may_follow_a_reset_of_the_device() {
    isolated(|| {
        Gpu::open(0);
        for _ in 0..3 {
            let comm = one_rank_comm();
            assert_eq!(comm.cuda_device(), 0);
            // The tests keep a stream for each thread, which a reset would destroy.
            let gpu = Gpu::open(0);
            gpu.spawn(move || comm.assert_sums_on(gpu, 10)).join().unwrap();
            comm.destroy();
            cuda(unsafe { cuDevicePrimaryCtxReset_v2(0) });
        }
    });
}
