//! Ranks of one process, on one GPU or on several.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// With the GPU of each. As in llama.cpp, the thread's own context is none of their business.
pub fn init_all(devices: &[i32]) -> Vec<(Comm, Gpu)> {
    let mut raw = vec![null_mut(); devices.len()];
    ok(unsafe { gxclCommInitAll(raw.as_mut_ptr(), devices.len() as i32, devices.as_ptr()) });
    let comms: Vec<_> = raw.into_iter().map(Comm::of).collect();
    assert_eq!(comms.iter().map(|comm| comm.cuda_device()).collect::<Vec<_>>(), devices);
    comms.into_iter().zip(devices).map(|(comm, &device)| (comm, Gpu::open(device as usize))).collect()
}

pub fn one_thread_drives(devices: &[i32]) {
    let ranks = init_all(devices);
    for (count, shares_a_stream) in [(7, true), (7, false), (150_001, false)] {
        let prepare = |&(comm, gpu): &(Comm, Gpu)| {
            let stream = if shares_a_stream { LEGACY } else { gpu.enter().stream() };
            let [own, theirs] = [0; 2].map(|_| gpu.enter().floats(count, 0.0));
            gpu.add(own, comm.own(), stream);
            (comm, gpu, own, theirs, stream)
        };
        let (all, size): (Vec<_>, _) = (ranks.iter().map(prepare).collect(), ranks.len());
        ok(group(|| {
            for &(comm, _, own, theirs, stream) in &all {
                ok(comm.send_on(own, (comm.rank + 1) % size, stream));
                ok(comm.recv_on(theirs, (comm.rank + size - 1) % size, stream));
            }
        }));
        ok(group(|| all.iter().for_each(|&(comm, _, own, _, stream)| ok(comm.sum_on(own, own, stream)))));
        for (comm, gpu, own, theirs, stream) in all {
            gpu.enter();
            sync(stream);
            own.assert_all(comm.total());
            theirs.assert_all(((comm.rank + size - 1) % size + 1) as f32);
        }
    }
    ranks.into_iter().for_each(|(comm, _)| comm.destroy());
}

#[test]
fn one_thread_drives_ranks_on_one_gpu() {
    on_each_path(|| one_thread_drives(&[0; 3]));
}

#[test]
fn one_thread_drives_a_rank_on_each_gpu() {
    on_each_path(|| {
        cuda(unsafe { cuInit(0) });
        let gpus = fetch(|count| unsafe { cuDeviceGetCount(count) });
        one_thread_drives(&Vec::from_iter((0..gpus.clamp(2, 8)).map(|rank| rank % gpus)));
    });
}

/// Without a meeting, the first rank's kernel would wait for one that is queued behind it.
pub fn share_the_legacy_stream(comm: Comm, gpu: Gpu) {
    let buffer = gpu.floats(1000, comm.own());
    sleep_ms(20 * comm.rank as u64);
    for stream in [LEGACY, PER_THREAD] {
        ok(comm.sum_on(buffer, buffer, stream));
        sync(stream);
    }
    buffer.assert_all(comm.total() * comm.ranks as f32);
}

#[test]
fn threads_may_share_the_legacy_stream() {
    on_each_path(|| gpu_threads(3, share_the_legacy_stream));
}

#[test]
fn ranks_on_one_gpu_are_captured_together_or_not_at_all() {
    on_each_path(|| {
        let ranks = init_all(&[0; 2]);
        let (gpu, stream, buffers) =
            (ranks[0].1, ranks[0].1.stream(), [1.0, 2.0].map(|it| ranks[0].1.floats(5000, it)));
        let call = |rank: usize| ranks[rank].0.sum_on(buffers[rank], buffers[rank], stream);
        let graph = gpu.capture(stream, || {
            fails(call(0), gxclInvalidUsage, &["rank 1 is on the same GPU", "one graph"]);
            ok(group(|| (0..2).for_each(|rank| ok(call(rank)))));
        });
        (0..5).for_each(|_| graph.launch(stream));
        sync(stream);
        buffers.into_iter().for_each(|buffer| buffer.assert_all(48.0));
    });
}

#[test]
fn groups_that_differ_are_an_error() {
    gpu_threads(2, |comm, _| {
        fails(
            group(|| (0..=comm.rank).for_each(|_| ok(comm.barrier()))),
            gxclInvalidUsage,
            &["group their collectives alike"],
        );
    });
}

#[test]
fn a_sibling_that_never_calls_or_has_gone() {
    isolated(|| {
        let ranks = init_all(&[0; 2]);
        ok(gxclCommSetTimeout(ranks[0].0.raw, 100));
        fails(ranks[0].0.barrier(), gxclTimeout, &["for a call of rank 1"]);

        let ranks = init_all(&[0; 2]);
        let (comm, sibling) = (ranks[0].0, ranks[1].0);
        std::thread::spawn(move || (sleep_ms(50), sibling.destroy()));
        ok(comm.barrier());
        fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1 destroyed"]);
    });
}

#[test]
fn a_send_that_is_queued_behind_its_receive_times_out() {
    log_of(&[("GXCL_HOP_BUDGET_MS", "300")], || {
        let ranks = init_all(&[0; 2]);
        let buffers = [0; 2].map(|_| ranks[0].1.floats(10, 0.0));
        ok(ranks[0].0.recv_on(buffers[0], 1, LEGACY));
        ok(ranks[1].0.send_on(buffers[1], 0, LEGACY));
        sync(LEGACY);
        fails(ranks[0].0.status(), gxclTimeout, &["rank 1, on the same GPU", "one group"]);
        buffers[0].assert_marked();
    });
}
