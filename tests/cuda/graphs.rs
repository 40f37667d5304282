//! Capturing calls into CUDA graphs, and replaying those.

use crate::calls::*;
use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// Between the replays come eager calls on another stream, and the program never waits, so gxcl must order them.
pub fn replays_mixed_with_eager_calls(comm: Comm, gpu: Gpu) {
    const COUNT: usize = 2500;
    const REPLAYS: usize = 100;
    let stream = gpu.stream();
    let eager_stream = gpu.stream();
    let input = gpu.floats(COUNT, 0.0);
    let sum = gpu.floats(COUNT, 0.0);
    let eager_input = gpu.floats(COUNT, comm.own_value());
    let eager_sum = gpu.floats(COUNT, 0.0);
    let saved_sums = gpu.floats(REPLAYS * COUNT, 0.0);
    let saved_sum = |replay: usize| saved_sums.slice(replay * sum.len, sum.len);
    let graph = gpu.capture(stream, || {
        gpu.add(input, comm.own_value(), stream);
        ok(comm.sum_on(input, sum, stream));
        ok(comm.sum_on(sum, sum, stream));
    });
    for replay in 0..REPLAYS {
        graph.launch(stream);
        cuda(unsafe { cuMemcpyAsync(saved_sum(replay).start as u64, sum.start as u64, sum.len, stream.cast()) });
        if replay % 3 == 0 {
            ok(comm.sum_on(eager_input, eager_sum, eager_stream));
        }
    }
    sync(stream);
    sync(eager_stream);
    for replay in 0..REPLAYS {
        saved_sum(replay).assert_all((replay + 1) as f32 * comm.sum_of_values() * comm.ranks as f32);
    }
    eager_sum.assert_all(comm.sum_of_values());
    assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
}

#[test]
fn an_all_reduce_replays_100_times_on_changing_input() {
    on_each_path(|| gpu_processes(2, replays_mixed_with_eager_calls));
}

#[test]
fn a_group_with_transfers_on_two_streams_replays_after_a_pause() {
    const COUNT: usize = 100_000;
    gpu_processes(2, |comm, gpu| {
        let peer = 1 - comm.rank;
        let stream = gpu.stream();
        let forked = gpu.stream();
        let event = gpu.event();
        let own = gpu.floats(COUNT, 0.0);
        let received = gpu.floats(COUNT, 0.0);
        let gathered = gpu.floats(2 * COUNT, 0.0);
        let graph = gpu.capture(stream, || {
            gpu.add(own, comm.own_value(), stream);
            record_event(event, stream);
            wait_for_event(forked, event);
            ok(group(|| unsafe {
                ok(comm.send_on(own, peer, stream));
                ok(comm.recv_on(received, peer, forked));
                ok(gxclAllGatherv(own.start, gathered.start, [COUNT; 2].as_ptr(), null(), F32, comm.raw, forked));
            }));
            record_event(event, forked);
            wait_for_event(stream, event);
        });
        for replay in 1..4 {
            // The pause is long enough for the proxy thread to go to sleep.
            sleep_ms(60);
            graph.launch(stream);
            sync(stream);
            received.assert_all((replay * (peer + 1)) as f32);
            gathered.slice(own.len, own.len).assert_all(2.0 * replay as f32);
        }
    });
}

#[test]
fn killing_a_peer_during_a_replay_drains_the_stream_with_an_error() {
    let logs = on_each_path(|| {
        let rounds = Counter::new();
        let mut ranks = start_on_gpus(2, |comm, gpu| {
            let input = gpu.floats(300_000, comm.own_value());
            let sum = gpu.floats(300_000, 0.0);
            let stream = gpu.stream();
            let graph = gpu.capture(stream, || ok(comm.sum_on(input, sum, stream)));
            while comm.status() == gxclSuccess {
                for _ in 0..3 {
                    graph.launch(stream);
                }
                sync(stream);
                rounds.add(1);
            }
            fails(comm.status(), gxclRemoteError, &["rank 1"]);
            sum.assert_poisoned();

            // Every later replay fails too.
            sum.write(&[0; 64]);
            graph.launch(stream);
            sync(stream);
            sum.assert_poisoned();
            input.assert_all(comm.own_value());
        });
        rounds.wait_for(4);
        sleep_ms(3);
        // Dropping a child kills it.
        drop(ranks.pop());
        ranks.remove(0).join();
    });
    for log in logs {
        assert_eq!(log.matches("its output is 0xFF bytes").count(), 1, "{log}");
    }
}

#[test]
fn a_graph_may_outlive_its_communicator() {
    for end_communicator in [gxclCommDestroy, gxclCommAbort] {
        let log = log_of(&[], || {
            gpu_processes(1, |comm, gpu| {
                let buffer = gpu.floats(1001, 1.0);
                let stream = gpu.stream();
                let graph = gpu.capture(stream, || ok(comm.sum_on(buffer, buffer, stream)));
                ok(end_communicator(comm.raw));
                // The next communicator must not get the resources that the graph still uses.
                let next = one_rank_comm();
                graph.launch(stream);
                graph.launch(stream);
                sync(stream);
                buffer.assert_poisoned();
                next.assert_sums_on(gpu, 10);
                sleep_ms(200);
            })
        });
        assert_eq!(log.matches("its output is 0xFF bytes").count(), 1, "{log}");
    }
}

#[test]
fn replays_that_overlap_are_an_error() {
    // The counts take one block, and several.
    for count in [10, 100_000] {
        on_each_path(|| check_overlapping_replays(count));
    }
}

fn check_overlapping_replays(count: usize) {
    set_env("NCCL_GRAPH_MIXING_SUPPORT", "0");
    isolated(|| {
        let has_failed = Counter::new();
        gpu_processes(2, |comm, gpu| {
            if comm.rank == 1 {
                has_failed.wait_for(1);
                return;
            }
            let streams = [gpu.stream(), gpu.stream()];
            let buffers = [gpu.floats(count, 1.0), gpu.floats(count, 1.0)];
            let capture_sum = |buffer, stream| gpu.capture(stream, || ok(comm.sum_on(buffer, buffer, stream)));
            let graphs = [capture_sum(buffers[0], streams[0]), capture_sum(buffers[1], streams[1])];
            graphs[0].launch(streams[0]);
            graphs[1].launch(streams[1]);
            sync(streams[0]);
            sync(streams[1]);
            fails(comm.status(), gxclInvalidUsage, &["ran at once"]);
            buffers[0].assert_poisoned();
            buffers[1].assert_poisoned();
            has_failed.add(1);
        })
    });
}

#[test]
fn what_cannot_be_captured_is_refused_without_harm() {
    gpu_processes(1, |comm, gpu| {
        let buffer = gpu.floats(10, 1.0);
        let stream = gpu.stream();
        let eager_stream = gpu.stream();
        let graph = gpu.capture(stream, || {
            fails(comm.sum_on(buffer, gpu.pageable(40), stream), gxclInvalidUsage, &["pageable"]);
            let mixed = group(|| {
                ok(comm.sum_on(buffer, buffer, stream));
                ok(comm.sum_on(buffer, buffer, eager_stream));
            });
            fails(mixed, gxclInvalidUsage, &["captured into one graph"]);
            gpu.add(buffer, 1.0, stream);
        });
        graph.launch(stream);
        ok(comm.sum_on(buffer, buffer, stream));
        sync(stream);
        buffer.assert_all(2.0);
    });
}

/// A framework's watchdog thread makes such calls at any time.
#[test]
fn another_thread_may_init_query_and_destroy_during_a_capture() {
    gpu_processes(1, |comm, gpu| {
        let buffer = gpu.floats(10, 1.0);
        let stream = gpu.stream();
        let graph = gpu.capture(stream, || {
            let watchdog = gpu.spawn(move || {
                one_rank_comm().destroy();
                assert_eq!(comm.status(), gxclSuccess);
            });
            watchdog.join().unwrap();
            gpu.add(buffer, 1.0, stream);
            ok(comm.sum_on(buffer, buffer, stream));
        });
        graph.launch(stream);
        sync(stream);
        buffer.assert_all(2.0);
    });
}
