//! Calls return at once, and take their place on the stream.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

const COUNT: usize = 3000;

#[test]
fn a_call_returns_at_once_and_runs_between_its_neighbours() {
    const EXPLICIT_LEGACY: Stream = 1 as Stream;
    on_each_path(|| {
        gpu_processes(2, |comm, gpu| {
            for stream in [gpu.stream(), LEGACY, EXPLICIT_LEGACY, PER_THREAD] {
                let buffer = gpu.floats(COUNT, 0.0);
                let gate = gpu.hold(stream);
                gpu.add(buffer, comm.own_value(), stream);
                ok(comm.sum_on(buffer, buffer, stream));
                gpu.add(buffer, 10.0, stream);
                assert!(is_busy(stream));
                gate.open();
                sync(stream);
                buffer.assert_all(13.0);
            }
        })
    });
}

/// The first stream is held up, so only gxcl's own ordering keeps the second call behind the first.
pub fn calls_keep_their_order(comm: Comm, gpu: Gpu) {
    let streams = [gpu.stream(), gpu.stream()];
    let input = gpu.floats(COUNT, comm.own_value());
    let first_sum = gpu.floats(COUNT, 0.0);
    let second_sum = gpu.floats(COUNT, 0.0);
    let gate = gpu.hold(streams[0]);
    ok(comm.sum_on(input, first_sum, streams[0]));
    ok(comm.sum_on(first_sum, second_sum, streams[1]));
    sleep_ms(50);
    gate.open();
    sync(streams[0]);
    sync(streams[1]);
    second_sum.assert_all(comm.sum_of_values() * comm.ranks as f32);
}

#[test]
fn calls_on_different_streams_keep_their_order() {
    gpu_processes(2, calls_keep_their_order);
}

/// Each stream of a group waits for all the others, and the group's second call reads what its first has written.
pub fn a_group_joins_its_streams(comm: Comm, gpu: Gpu) {
    let streams = [gpu.stream(), gpu.stream()];
    for held in streams {
        let input = gpu.floats(COUNT, 0.0);
        let first_sum = gpu.floats(COUNT, 0.0);
        let second_sum = gpu.floats(COUNT, 0.0);
        let gate = gpu.hold(held);
        gpu.add(input, comm.own_value(), held);
        ok(group(|| {
            ok(comm.sum_on(input, first_sum, streams[0]));
            ok(comm.sum_on(first_sum, second_sum, streams[1]));
        }));
        gpu.add(first_sum, 0.5, streams[0]);
        gpu.add(second_sum, 0.5, streams[1]);
        sleep_ms(50);
        gate.open();
        sync(streams[0]);
        sync(streams[1]);
        first_sum.assert_all(comm.sum_of_values() + 0.5);
        second_sum.assert_all(comm.sum_of_values() * comm.ranks as f32 + 0.5);
    }
}

#[test]
fn the_streams_of_a_group_wait_for_each_other() {
    on_each_path(|| gpu_processes(2, a_group_joins_its_streams));
}

#[test]
fn a_group_of_two_communicators_in_either_order_on_one_stream() {
    gpu_processes(2, |parent, gpu| {
        let comms = [parent, parent.split(0, 0).unwrap()];
        let buffers = [1.0, 2.0].map(|value| gpu.floats(COUNT, value));
        ok(group(|| {
            for index in [parent.rank, 1 - parent.rank] {
                ok(comms[index].sum_on(buffers[index], buffers[index], LEGACY));
            }
        }));
        sync(LEGACY);
        buffers[0].assert_all(2.0);
        buffers[1].assert_all(4.0);
    });
}

pub fn many_calls_without_waiting(comm: Comm, gpu: Gpu) {
    let input = gpu.floats(100, 0.0);
    let sum = gpu.floats(100, 0.0);
    let stream = gpu.stream();
    for _ in 0..200 {
        gpu.add(input, comm.own_value(), stream);
        ok(comm.sum_on(input, sum, stream));
    }
    sync(stream);
    sum.assert_all(200.0 * comm.sum_of_values());
}

#[test]
fn a_long_queue() {
    on_each_path(|| gpu_threads(2, many_calls_without_waiting));
}

#[test]
fn a_call_on_pageable_memory_waits_for_the_stream_and_completes() {
    gpu_processes(2, |comm, gpu| {
        let input = gpu.floats(COUNT, 0.0);
        let mut output = vec![0f32; COUNT];
        let stream = gpu.stream();
        let gate = gpu.hold(stream);
        gpu.add(input, comm.own_value(), stream);
        gate.open_after_ms(50);
        ok(comm.sum_on(input, Buffer { start: output.as_mut_ptr().cast(), len: 4 * COUNT }, stream));
        assert_eq!(output, [3.0; COUNT]);
    });
}

#[test]
fn a_call_on_pinned_memory_is_ordered_on_the_stream() {
    gpu_processes(2, |comm, gpu| {
        let buffer = gpu.pinned(4 * COUNT);
        buffer.fill(0.0);
        let stream = gpu.stream();
        let gate = gpu.hold(stream);
        gpu.add(buffer, comm.own_value(), stream);
        ok(comm.sum_on(buffer, buffer, stream));
        gpu.add(buffer, 1.0, stream);
        gate.open();
        sync(stream);
        buffer.assert_all(4.0);
    });
}

/// Freeing memory, loading a module and synchronising may each wait for the device with the driver's lock held.
pub fn frees_and_loads_during_calls(comm: Comm, gpu: Gpu) {
    let input = gpu.floats(50_000, comm.own_value());
    let sum = gpu.floats(50_000, 0.0);
    let stream = gpu.stream();
    for round in 0..9 {
        let spare = gpu.device(1 << 20);
        sleep_ms(((round + comm.rank) % 3) as u64 * 5);
        ok(comm.sum_on(input, sum, stream));
        match round % 3 {
            0 => spare.free(),
            1 => {
                // Opening the GPU again loads a module.
                Gpu::open(comm.cuda_device() as usize);
            }
            _ => cuda(unsafe { cuCtxSynchronize() }),
        }
    }
    sum.assert_all(comm.sum_of_values());
}

#[test]
fn the_program_may_free_and_load_while_a_call_runs() {
    on_each_path(|| gpu_threads(2, frees_and_loads_during_calls));
    gpu_processes(2, frees_and_loads_during_calls);
}

#[test]
fn the_event_of_a_config_is_recorded_on_the_stream() {
    gpu_processes(1, |comm, gpu| unsafe {
        let buffer = gpu.floats(1, 1.0);
        let stream = gpu.stream();
        let event = gpu.event();
        let config = gxclCollConfig_t {
            size: size_of::<gxclCollConfig_t>(),
            magic: GXCL_API_MAGIC,
            launchCompletionEvent: event.cast(),
            ..std::mem::zeroed()
        };
        let gate = gpu.hold(stream);
        ok(gxclAllReduceConfig(buffer.start, buffer.start, 1, F32, SUM, comm.raw, stream, &config));
        assert_eq!(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        gate.open();
        sync(stream);
        cuda(cuEventQuery(event));
    });
}
