//! Calls that depend on every fence, flag and barrier of the kernels. Each function checks its results.
//!
//! A stale read shows only where a block uses the same memory twice in one launch, so most of these are groups or take
//! many steps.

use crate::conformance::check_calls;
use crate::gpu::*;
use crate::jobs::*;
use crate::kernel_path::{compressed_sum, reduce_in_place};
use crate::support::call::{Call, Kind};
use crate::support::*;
use crate::transfers::with_message;
use gxcl::ElementType;

/// The kernel reads the spans of a call with variable counts, and a pre-multiplied sum's scalar, in a second step.
pub fn collectives(comm: Comm, gpu: Gpu) {
    let calls = [(Kind::AllReduce, 600_000), (Kind::AllGather, 3000), (Kind::AlltoAllv, 2000), (Kind::AllGatherv, 999)];
    let calls = calls.into_iter().map(|(kind, count)| Call::new(kind, ElementType::F32, count, 0));
    check_calls(comm, gpu, if comm.rank == 0 { Gpu::device } else { Gpu::pageable }, calls);
}

/// Each call of a group reads what other blocks have written in the call before. With `is_proxied`, a message with a tag
/// makes the launch a proxied one.
fn chain_of_sums(comm: Comm, gpu: Gpu, count: usize, is_proxied: bool) {
    const SHIFT: usize = 1024;
    let buffer = gpu.floats(count + SHIFT, 1.0);
    ok(group(|| {
        for index in 0..8 {
            ok(reduce_in_place(comm, buffer.slice(index % 2 * 4 * SHIFT, 4 * count), SUM, LEGACY));
        }
        if is_proxied {
            ok(comm.send(&[], comm.next(), 1));
            ok(comm.recv(&mut [], comm.next(), 1));
        }
    }));
    sync(LEGACY);
    buffer.slice(0, 4 * SHIFT).assert_all(16.0);
    buffer.slice(4 * SHIFT, 4 * (count - SHIFT)).assert_all(256.0);
}

pub fn chains(comm: Comm, gpu: Gpu) {
    chain_of_sums(comm, gpu, 4096, false);
    chain_of_sums(comm, gpu, 17_000, true);
}

/// There are more messages than slots, in lines and in tiles. The receiver starts late, so the sender needs its
/// acknowledgements.
pub fn messages(comm: Comm, gpu: Gpu) {
    for len in [2048, 4096] {
        let buffer = with_message(gpu.device(70 * len), len + comm.rank);
        sleep_ms(10 * comm.rank as u64);
        let transfer = if comm.rank == 0 { Comm::send_on } else { Comm::recv_on };
        ok(group(|| (0..70).for_each(|index| ok(transfer(comm, buffer.slice(index * len, len), comm.next(), LEGACY)))));
        sync(LEGACY);
        assert!(buffer.read() == message(len, buffer.len));
    }
}

/// In each lap of the ring, a message's length and its number differ from those of the lap before in the same bit.
pub fn messages_that_look_alike(comm: Comm, gpu: Gpu) {
    let transfer = if comm.rank == 0 { Comm::send_on } else { Comm::recv_on };
    for lap in 0..4 {
        let len = 4096 + lap % 2 * 32;
        let buffer = with_message(gpu.device(32 * len), lap + 100 * comm.rank);
        ok(group(|| (0..32).for_each(|slot| ok(transfer(comm, buffer.slice(slot * len, len), comm.next(), LEGACY)))));
        sync(LEGACY);
        assert!(buffer.read() == message(lap, buffer.len));
    }
}

/// The proxy thread posts a receive, a sum of what that has brought, and a send of the sum, again and again.
pub fn dependent_calls(comm: Comm, gpu: Gpu) {
    const LEN: usize = 1024;
    let parts = gpu.floats(9 * LEN / 4, 1.0);
    let part = |index: usize| parts.slice(index * LEN, LEN);
    ok(group(|| {
        for index in 1..=8 {
            ok(comm.send_on(part(index - 1), comm.next(), LEGACY));
            ok(comm.recv_on(part(index), comm.next(), LEGACY));
            ok(comm.sum_on(part(index), part(index), LEGACY));
        }
    }));
    sync(LEGACY);
    part(8).assert_all(256.0);
}

/// A staged call of four chunks uses each slot twice.
pub fn staged_call(comm: Comm, gpu: Gpu) {
    let floats = |factor: f32| (0..262_144).flat_map(move |index| (factor * (index / 2048) as f32).to_ne_bytes());
    let buffer = gpu.device(1 << 20);
    buffer.write(&Vec::from_iter(floats(1.0)));
    ok(reduce_in_place(comm, buffer, compressed_sum(comm), LEGACY));
    sync(LEGACY);
    assert!(buffer.read().into_iter().eq(floats(2.0)));
}

/// The replay of a graph after a destroy makes its copy with several blocks, and only then finds that it must fail.
pub fn poison(comm: Comm, gpu: Gpu) {
    let stream = gpu.stream();
    let input = gpu.floats(130_000, 1.0);
    let output = gpu.device(input.len);
    let graph = gpu.capture(stream, || {
        ok(group(|| {
            ok(comm.send_on(input, comm.rank, stream));
            ok(comm.recv_on(output, comm.rank, stream));
        }))
    });
    comm.destroy();
    graph.launch(stream);
    sync(stream);
    output.assert_poisoned();
}

/// Runs all of the above on two ranks.
pub fn all() {
    // While one thread captures a graph, CUDA lets no other allocate or wait.
    let both_have_finished = std::sync::Barrier::new(2);
    gpu_threads_on_own_gpus(2, |comm, gpu| {
        for part in [chains, messages, dependent_calls, collectives, staged_call] {
            part(comm, gpu);
            ok(comm.status());
        }
        both_have_finished.wait();
        if comm.rank == 0 {
            poison(comm, gpu);
        }
    });
}

/// Sends long messages in lines, with so many short ones in between that flags of four bits come round again.
pub fn rarely_used_lines() {
    gpu_threads_on_own_gpus(2, |comm, gpu| {
        let short = gpu.floats(1, 0.0);
        for round in 0..4 {
            // The steps take turns on three buffers.
            let long = gpu.floats(1024, round as f32);
            ok(comm.sum_on(long, long, LEGACY));
            for calls in [23, 24] {
                ok(group(|| (0..calls).for_each(|_| ok(comm.sum_on(short, short, LEGACY)))));
            }
            sync(LEGACY);
            long.assert_all(2.0 * round as f32);
        }
    });
}

/// The same for the lines of sends and receives, whose flags count the laps of a ring of 32 slots.
pub fn rarely_used_lines_of_messages() {
    gpu_threads_on_own_gpus(2, |comm, gpu| {
        let transfer = if comm.rank == 0 { Comm::send_on } else { Comm::recv_on };
        for lap in 0..=16 {
            let len = if lap % 16 == 0 { 2048 } else { 8 };
            let buffer = with_message(gpu.device(32 * len), lap + 100 * comm.rank);
            ok(group(|| {
                (0..32).for_each(|slot| ok(transfer(comm, buffer.slice(slot * len, len), comm.next(), LEGACY)))
            }));
            sync(LEGACY);
            assert!(buffer.read() == message(lap, buffer.len));
        }
    });
}
