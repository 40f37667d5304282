//! Capture and replay.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// Between replays come eager calls on another stream, with no waiting of the program's.
pub fn replays_mixed_with_eager_calls(comm: Comm, gpu: Gpu) {
    const COUNT: usize = 2500;
    let (stream, other) = (gpu.stream(), gpu.stream());
    let [input, sum, eager] = [0.0, 0.0, comm.own()].map(|value| gpu.floats(COUNT, value));
    let (eager_sum, history) = (gpu.floats(COUNT, 0.0), gpu.floats(100 * COUNT, 0.0));
    let graph = gpu.capture(stream, || {
        gpu.add(input, comm.own(), stream);
        ok(comm.sum_on(input, sum, stream));
        ok(comm.sum_on(sum, sum, stream));
    });
    let nth = |replay: usize| history.part(replay * sum.len, sum.len);
    for replay in 0..100 {
        graph.launch(stream);
        cuda(unsafe { cuMemcpyAsync(nth(replay).start as u64, sum.start as u64, sum.len, stream.cast()) });
        if replay % 3 == 0 {
            ok(comm.sum_on(eager, eager_sum, other));
        }
    }
    [stream, other].into_iter().for_each(sync);
    (0..100).for_each(|replay| nth(replay).assert_all((replay + 1) as f32 * comm.total() * comm.ranks as f32));
    eager_sum.assert_all(comm.total());
    assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
}

#[test]
fn an_all_reduce_replays_100_times_on_changing_input() {
    on_each_path(|| gpu_processes(2, replays_mixed_with_eager_calls));
}

#[test]
fn a_group_with_transfers_on_two_streams_replays_after_a_rest() {
    gpu_processes(2, |comm, gpu| unsafe {
        let ([stream, fork], event, peer) = ([gpu.stream(), gpu.stream()], gpu.event(), 1 - comm.rank);
        let [own, theirs, gathered] = [100_000, 100_000, 200_000].map(|count| gpu.floats(count, 0.0));
        let graph = gpu.capture(stream, || {
            gpu.add(own, comm.own(), stream);
            cuda(cuEventRecordWithFlags(event, stream.cast(), 0));
            cuda(cuStreamWaitEvent(fork.cast(), event, 0));
            ok(group(|| {
                ok(comm.send_on(own, peer, stream));
                ok(comm.recv_on(theirs, peer, fork));
                ok(gxclAllGatherv(own.start, gathered.start, [100_000; 2].as_ptr(), null(), F32, comm.raw, fork));
            }));
            cuda(cuEventRecordWithFlags(event, fork.cast(), 0));
            cuda(cuStreamWaitEvent(stream.cast(), event, 0));
        });
        for replay in 1..4 {
            sleep_ms(60);
            graph.launch(stream);
            sync(stream);
            theirs.assert_all((replay * (peer + 1)) as f32);
            gathered.part(own.len, own.len).assert_all(2.0 * replay as f32);
        }
    });
}

#[test]
fn killing_a_peer_during_a_replay_drains_the_stream_with_an_error() {
    let logs = on_each_path(|| {
        let replays = Counter::new();
        let mut ranks = start_on_gpus(2, |comm, gpu| {
            let (input, sum, stream) = (gpu.floats(300_000, comm.own()), gpu.floats(300_000, 0.0), gpu.stream());
            let graph = gpu.capture(stream, || ok(comm.sum_on(input, sum, stream)));
            while comm.status() == gxclSuccess {
                (0..3).for_each(|_| graph.launch(stream));
                sync(stream);
                replays.add(1);
            }
            fails(comm.status(), gxclRemoteError, &["rank 1"]);
            sum.assert_marked();
            sum.write(&[0; 64]);
            graph.launch(stream);
            sync(stream);
            sum.assert_marked();
            input.assert_all(comm.own());
        });
        replays.wait_for(4);
        sleep_ms(3);
        drop(ranks.pop());
        ranks.remove(0).join();
    });
    logs.iter().for_each(|log| assert_eq!(log.matches("its output is 0xFF bytes").count(), 1, "{log}"));
}

#[test]
fn a_graph_may_outlive_its_communicator() {
    for end in [gxclCommDestroy, gxclCommAbort] {
        let log = log_of(&[], || {
            gpu_processes(1, |comm, gpu| {
                let (buffer, stream) = (gpu.floats(1001, 1.0), gpu.stream());
                let graph = gpu.capture(stream, || ok(comm.sum_on(buffer, buffer, stream)));
                ok(end(comm.raw));
                // It must not get the memory that the graph still uses.
                let next = Comm::init(unique_id(), 0, 1);
                (0..2).for_each(|_| graph.launch(stream));
                sync(stream);
                buffer.assert_marked();
                next.assert_sums_on(gpu, 10);
                sleep_ms(200);
            })
        });
        assert_eq!(log.matches("its output is 0xFF bytes").count(), 1, "{log}");
    }
}

#[test]
fn replays_that_overlap_are_an_error() {
    log_of(&[("NCCL_GRAPH_MIXING_SUPPORT", "0")], || {
        let has_failed = Counter::new();
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                return has_failed.wait_for(1);
            }
            let (streams, buffers) = ([gpu.stream(), gpu.stream()], [0; 2].map(|_| gpu.floats(10, 1.0)));
            let graphs =
                [0, 1].map(|it| gpu.capture(streams[it], || ok(comm.sum_on(buffers[it], buffers[it], streams[it]))));
            graphs.iter().zip(streams).for_each(|(graph, stream)| graph.launch(stream));
            streams.into_iter().for_each(sync);
            fails(comm.status(), gxclInvalidUsage, &["ran at once"]);
            buffers.into_iter().for_each(Buffer::assert_marked);
            has_failed.add(1);
        })
    });
}

#[test]
fn what_cannot_be_captured_is_refused_without_harm() {
    gpu_processes(1, |comm, gpu| {
        let (buffer, stream, eager) = (gpu.floats(10, 1.0), gpu.stream(), gpu.stream());
        let graph = gpu.capture(stream, || {
            fails(comm.sum_on(buffer, gpu.pageable(40), stream), gxclInvalidUsage, &["pageable"]);
            let mixed = group(|| [stream, eager].into_iter().for_each(|it| ok(comm.sum_on(buffer, buffer, it))));
            fails(mixed, gxclInvalidUsage, &["captured into one graph"]);
            gpu.add(buffer, 1.0, stream);
        });
        graph.launch(stream);
        ok(comm.sum_on(buffer, buffer, stream));
        sync(stream);
        buffer.assert_all(2.0);
    });
}

/// As a watchdog does.
#[test]
fn another_thread_may_init_query_and_destroy_during_a_capture() {
    gpu_processes(1, |comm, gpu| {
        let (buffer, stream) = (gpu.floats(10, 1.0), gpu.stream());
        let graph = gpu.capture(stream, || {
            let meddle = move || {
                (gpu.enter(), Comm::init(unique_id(), 0, 1).destroy(), assert_eq!(comm.status(), gxclSuccess)).1
            };
            std::thread::spawn(meddle).join().unwrap();
            gpu.add(buffer, 1.0, stream);
            ok(comm.sum_on(buffer, buffer, stream));
        });
        graph.launch(stream);
        sync(stream);
        buffer.assert_all(2.0);
    });
}
