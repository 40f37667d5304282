//! Calls return at once, and take their place on the stream.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

const COUNT: usize = 3000;

#[test]
fn a_call_returns_at_once_and_runs_between_its_neighbours() {
    on_each_path(|| {
        gpu_processes(2, |comm, gpu| {
            for stream in [gpu.stream(), LEGACY, 1 as Stream, PER_THREAD] {
                let (buffer, gate) = (gpu.floats(COUNT, 0.0), gpu.gate().hold(stream));
                gpu.add(buffer, comm.own(), stream);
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
    let (streams, buffer, gate) = ([gpu.stream(), gpu.stream()], gpu.floats(COUNT, comm.own()), gpu.gate());
    let (first, second) = (gpu.floats(COUNT, 0.0), gpu.floats(COUNT, 0.0));
    gate.hold(streams[0]);
    ok(comm.sum_on(buffer, first, streams[0]));
    ok(comm.sum_on(first, second, streams[1]));
    sleep_ms(50);
    gate.open();
    streams.into_iter().for_each(sync);
    second.assert_all(comm.total() * comm.ranks as f32);
}

#[test]
fn calls_on_different_streams_keep_their_order() {
    gpu_processes(2, calls_keep_their_order);
}

/// All streams of a group wait for all, and its second call reads what its first has written.
pub fn a_group_joins_its_streams(comm: Comm, gpu: Gpu) {
    let streams = [gpu.stream(), gpu.stream()];
    for held in streams {
        let (buffers, gate) = ([0; 3].map(|_| gpu.floats(COUNT, 0.0)), gpu.gate().hold(held));
        gpu.add(buffers[0], comm.own(), held);
        ok(group(|| (0..2).for_each(|call| ok(comm.sum_on(buffers[call], buffers[call + 1], streams[call])))));
        streams.into_iter().zip(&buffers[1..]).for_each(|(stream, &output)| gpu.add(output, 0.5, stream));
        sleep_ms(50);
        gate.open();
        streams.into_iter().for_each(sync);
        buffers[1].assert_all(comm.total() + 0.5);
        buffers[2].assert_all(comm.total() * comm.ranks as f32 + 0.5);
    }
}

#[test]
fn groups() {
    on_each_path(|| gpu_processes(2, a_group_joins_its_streams));
}

#[test]
fn a_group_of_two_communicators_in_either_order_on_one_stream() {
    gpu_processes(2, |parent, gpu| {
        let mut comms = [parent, parent.split(0, 0).unwrap()];
        let buffers = [1.0, 2.0].map(|value| gpu.floats(COUNT, value));
        let mut calls: Vec<_> = comms.iter_mut().zip(buffers).collect();
        calls.rotate_left(parent.rank);
        ok(group(|| calls.iter().for_each(|(comm, buffer)| ok(comm.sum_on(*buffer, *buffer, LEGACY)))));
        sync(LEGACY);
        buffers[0].assert_all(2.0);
        buffers[1].assert_all(4.0);
    });
}

pub fn many_calls_without_waiting(comm: Comm, gpu: Gpu) {
    let (buffer, sum, stream) = (gpu.floats(100, 0.0), gpu.floats(100, 0.0), gpu.stream());
    for _ in 0..200 {
        gpu.add(buffer, comm.own(), stream);
        ok(comm.sum_on(buffer, sum, stream));
    }
    sync(stream);
    sum.assert_all(200.0 * comm.total());
}

#[test]
fn a_long_queue() {
    on_each_path(|| gpu_threads(2, many_calls_without_waiting));
}

#[test]
fn a_call_on_pageable_memory_waits_for_the_stream_and_completes() {
    gpu_processes(2, |comm, gpu| {
        let (input, stream, mut output) = (gpu.floats(COUNT, 0.0), gpu.stream(), vec![0f32; COUNT]);
        let gate = gpu.gate().hold(stream);
        gpu.add(input, comm.own(), stream);
        std::thread::spawn(move || (sleep_ms(50), gate.open()));
        ok(comm.sum_on(input, Buffer { start: output.as_mut_ptr().cast(), len: 4 * COUNT }, stream));
        assert_eq!(output, [3.0; COUNT]);
    });
}

#[test]
fn a_call_on_pinned_memory_is_ordered_on_the_stream() {
    gpu_processes(2, |comm, gpu| {
        let (buffer, stream) = (gpu.pinned(4 * COUNT), gpu.stream());
        buffer.write(&[0; 4 * COUNT]);
        let gate = gpu.gate().hold(stream);
        gpu.add(buffer, comm.own(), stream);
        ok(comm.sum_on(buffer, buffer, stream));
        gpu.add(buffer, 1.0, stream);
        gate.open();
        sync(stream);
        buffer.assert_all(4.0);
    });
}

/// Each of these may wait for the device with the driver's lock held.
pub fn frees_and_loads_during_calls(comm: Comm, gpu: Gpu) {
    let (buffer, sum, stream) = (gpu.floats(50_000, comm.own()), gpu.floats(50_000, 0.0), gpu.stream());
    for round in 0..9 {
        let spare = gpu.device(1 << 20);
        sleep_ms(((round + comm.rank) % 3) as u64 * 5);
        ok(comm.sum_on(buffer, sum, stream));
        match round % 3 {
            0 => cuda(unsafe { cuMemFree_v2(spare.start as u64) }),
            1 => _ = Gpu::open(comm.cuda_device() as usize),
            _ => cuda(unsafe { cuCtxSynchronize() }),
        }
    }
    sum.assert_all(comm.total());
}

#[test]
fn the_program_may_free_and_load_while_a_call_runs() {
    on_each_path(|| gpu_threads(2, frees_and_loads_during_calls));
    gpu_processes(2, frees_and_loads_during_calls);
}

#[test]
fn the_event_of_a_config_is_recorded_on_the_stream() {
    gpu_processes(1, |comm, gpu| unsafe {
        let (buffer, stream, event) = (gpu.floats(1, 1.0), gpu.stream(), gpu.event());
        let (size, gate) = (size_of::<gxclCollConfig_t>(), gpu.gate().hold(stream));
        let config =
            gxclCollConfig_t { size, magic: GXCL_API_MAGIC, launchCompletionEvent: event.cast(), ..std::mem::zeroed() };
        ok(gxclAllReduceConfig(buffer.start, buffer.start, 1, F32, SUM, comm.raw, stream, &config));
        assert_eq!(cuEventQuery(event), CUDA_ERROR_NOT_READY);
        gate.open();
        sync(stream);
        cuda(cuEventQuery(event));
    });
}
