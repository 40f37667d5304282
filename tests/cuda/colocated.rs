//! Ranks of one process, on one GPU or on several.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// One rank's share of [`pass_round_and_sum`].
#[derive(Clone, Copy)]
struct RankBuffers {
    comm: Comm,
    gpu: Gpu,
    own: Buffer,
    received: Buffer,
    stream: Stream,
}

/// In one group every rank sends to the next, and in another all ranks sum.
fn pass_round_and_sum(ranks: &[LocalRank], count: usize, stream_on: fn(Gpu) -> Stream) {
    let mut all = Vec::new();
    for &LocalRank { comm, gpu } in ranks {
        gpu.make_current();
        let stream = stream_on(gpu);
        let own = gpu.floats(count, 0.0);
        let received = gpu.floats(count, 0.0);
        gpu.add(own, comm.own_value(), stream);
        all.push(RankBuffers { comm, gpu, own, received, stream });
    }
    ok(group(|| {
        for &RankBuffers { comm, own, received, stream, .. } in &all {
            ok(comm.send_on(own, comm.next(), stream));
            ok(comm.recv_on(received, comm.previous(), stream));
        }
    }));
    ok(group(|| {
        for &RankBuffers { comm, own, stream, .. } in &all {
            ok(comm.sum_on(own, own, stream));
        }
    }));
    for RankBuffers { comm, gpu, own, received, stream } in all {
        gpu.make_current();
        sync(stream);
        own.assert_all(comm.sum_of_values());
        received.assert_all(comm.previous() as f32 + 1.0);
    }
}

/// Makes a rank on each of these devices, and drives them all from the calling thread.
pub fn one_thread_drives(devices: &[i32]) {
    let ranks = init_all(devices);
    pass_round_and_sum(&ranks, 7, |_| LEGACY);
    pass_round_and_sum(&ranks, 7, Gpu::stream);
    pass_round_and_sum(&ranks, 150_001, Gpu::stream);
    for rank in ranks {
        rank.comm.destroy();
    }
}

#[test]
fn one_thread_drives_ranks_on_one_gpu() {
    on_each_path(|| one_thread_drives(&[0; 3]));
}

#[test]
fn one_thread_drives_a_rank_on_each_gpu() {
    on_each_path(|| {
        cuda(unsafe { cuInit(0) });
        let gpus = output_of(|count| unsafe { cuDeviceGetCount(count) });
        let devices: Vec<_> = (0..gpus.clamp(2, 8)).map(|rank| rank % gpus).collect();
        one_thread_drives(&devices);
    });
}

/// Without the launch barrier, the first rank's kernel would wait for one that is queued behind it.
pub fn share_the_legacy_stream(comm: Comm, gpu: Gpu) {
    let buffer = gpu.floats(1000, comm.own_value());
    sleep_ms(20 * comm.rank as u64);
    for stream in [LEGACY, PER_THREAD] {
        ok(comm.sum_on(buffer, buffer, stream));
        sync(stream);
    }
    buffer.assert_all(comm.sum_of_values() * comm.ranks as f32);
}

#[test]
fn threads_may_share_the_legacy_stream() {
    on_each_path(|| gpu_threads(3, share_the_legacy_stream));
}

#[test]
fn ranks_on_one_gpu_are_captured_together_or_not_at_all() {
    on_each_path(|| {
        let ranks = init_all(&[0; 2]);
        let gpu = ranks[0].gpu;
        let stream = gpu.stream();
        let buffers = [1.0, 2.0].map(|value| gpu.floats(5000, value));
        let sum = |rank: usize| ranks[rank].comm.sum_on(buffers[rank], buffers[rank], stream);
        let graph = gpu.capture(stream, || {
            fails(sum(0), gxclInvalidUsage, &["rank 1 is on the same GPU", "one graph"]);
            ok(group(|| {
                ok(sum(0));
                ok(sum(1));
            }));
        });
        for _ in 0..5 {
            graph.launch(stream);
        }
        sync(stream);
        // The first replay gives 3, and each of the other four doubles it.
        for buffer in buffers {
            buffer.assert_all(48.0);
        }
    });
}

#[test]
fn groups_that_differ_are_an_error() {
    gpu_threads(2, |comm, _| {
        let result = group(|| {
            for _ in 0..=comm.rank {
                ok(comm.barrier());
            }
        });
        fails(result, gxclInvalidUsage, &["group their collectives alike"]);
    });
}

#[test]
fn a_colocated_rank_that_never_calls_or_has_gone() {
    isolated(|| {
        let comm = init_all(&[0; 2])[0].comm;
        ok(gxclCommSetTimeout(comm.raw, 100));
        fails(comm.barrier(), gxclTimeout, &["for a call of rank 1"]);

        let ranks = init_all(&[0; 2]);
        let comm = ranks[0].comm;
        let other = ranks[1].comm;
        std::thread::spawn(move || {
            sleep_ms(50);
            other.destroy();
        });
        ok(comm.barrier());
        fails(comm.status_after(gxclSuccess), gxclRemoteError, &["rank 1 destroyed"]);
    });
}

#[test]
fn a_send_that_is_queued_behind_its_receive_times_out() {
    log_of(&[("GXCL_HOP_BUDGET_MS", "300")], || {
        let ranks = init_all(&[0; 2]);
        let received = ranks[0].gpu.floats(10, 0.0);
        let sent = ranks[1].gpu.floats(10, 0.0);
        ok(ranks[0].comm.recv_on(received, 1, LEGACY));
        ok(ranks[1].comm.send_on(sent, 0, LEGACY));
        sync(LEGACY);
        fails(ranks[0].comm.status(), gxclTimeout, &["rank 1, on the same GPU", "one group"]);
        received.assert_poisoned();
    });
}
