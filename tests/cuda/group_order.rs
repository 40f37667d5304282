//! The order of the calls in a group that share device memory: the earlier call takes effect first.

use crate::gpu::*;
use crate::jobs::*;
use crate::support::*;

/// These counts of floats make an eager message, and a message of several packets and chunks.
const COUNTS: [usize; 2] = [5, 300_001];

/// One of two ranks, with a buffer that the calls of a group share.
#[derive(Clone, Copy)]
struct Rank {
    comm: Comm,
    /// A second device communicator of the same two ranks.
    second_comm: Comm,
    /// It holds 1 on rank 0 and 2 on rank 1 when the group starts.
    buffer: Buffer,
    stream: Stream,
}

impl Rank {
    fn sum_in_place(self, comm: Comm) {
        ok(comm.sum_on(self.buffer, self.buffer, self.stream));
    }

    fn send(self) {
        ok(self.comm.send_on(self.buffer, self.comm.next(), self.stream));
    }

    fn receive(self) {
        ok(self.comm.recv_on(self.buffer, self.comm.next(), self.stream));
    }

    fn pass_from_rank_0(self) {
        if self.comm.rank == 0 { self.send() } else { self.receive() }
    }
}

/// Runs a group on each path and with each count: once directly, and then twice as the replay of a graph. `expected`
/// has the value that the buffer must then hold on each rank.
fn check_group(expected: [f32; 2], calls: fn(Rank)) {
    on_each_path(|| {
        gpu_processes(2, |comm, gpu| {
            let second_comm = comm.duplicate();
            let stream = gpu.stream();
            for count in COUNTS {
                let rank = Rank { comm, second_comm, buffer: gpu.floats(count, 0.0), stream };
                let enqueue_group = || {
                    // The input is there only when the stream reaches the group.
                    gpu.add(rank.buffer, comm.own_value(), stream);
                    ok(group(|| calls(rank)));
                };
                let check_and_reset = || {
                    sync(stream);
                    assert_eq!(comm.status(), gxclSuccess, "{}", last_error());
                    rank.buffer.assert_all(expected[comm.rank]);
                    rank.buffer.fill(0.0);
                };
                enqueue_group();
                check_and_reset();
                let graph = gpu.capture(stream, enqueue_group);
                for _ in 0..2 {
                    graph.launch(stream);
                    check_and_reset();
                }
            }
        });
    });
}

#[test]
fn a_send_carries_the_result_of_the_all_reduce_before_it() {
    check_group([3.0, 3.0], |rank| {
        rank.sum_in_place(rank.comm);
        rank.pass_from_rank_0();
    });
}

#[test]
fn an_all_reduce_takes_what_the_receive_before_it_has_brought() {
    check_group([2.0, 2.0], |rank| {
        rank.pass_from_rank_0();
        rank.sum_in_place(rank.comm);
    });
}

#[test]
fn two_ranks_that_send_a_buffer_and_receive_into_it_swap_it() {
    check_group([2.0, 1.0], |rank| {
        rank.send();
        rank.receive();
    });
}

#[test]
fn all_reduces_of_one_buffer_on_two_communicators_run_in_turn() {
    check_group([6.0, 6.0], |rank| {
        rank.sum_in_place(rank.second_comm);
        rank.sum_in_place(rank.comm);
    });
}

#[test]
fn a_chain_of_every_kind_of_call_runs_in_order() {
    check_group([8.0, 8.0], |rank| {
        rank.send();
        rank.receive();
        // The swap has left 2 on rank 0, which gives that to both.
        rank.pass_from_rank_0();
        rank.sum_in_place(rank.second_comm);
        rank.sum_in_place(rank.comm);
    });
}

/// Runs two processes that share a host communicator and a device communicator, which `body` gets in that order.
fn with_host_and_device_comms(body: impl Fn(Comm, Comm, Gpu)) {
    processes_before_init(2, |rank| {
        let host_comm = Comm::from_env();
        let mut id = id_to_bytes(unique_id());
        ok(host_comm.broadcast(&mut id, 0));
        let gpu = Gpu::open(rank);
        let device_comm = Comm::init(id_from_bytes(id), rank, 2);
        assert!(host_comm.cuda_device() < 0 && device_comm.cuda_device() >= 0);
        body(host_comm, device_comm, gpu);
    });
}

#[test]
fn a_chain_passes_between_a_host_and_a_device_communicator() {
    on_each_path(|| {
        with_host_and_device_comms(|host_comm, device_comm, gpu| {
            let stream = gpu.stream();
            for count in COUNTS {
                let first = gpu.floats(count, host_comm.own_value());
                let pinned = gpu.pinned(first.len);
                let last = gpu.floats(count, 0.0);
                pinned.fill(0.0);
                ok(group(|| {
                    ok(device_comm.sum_on(first, pinned, stream));
                    ok(host_comm.sum_on(pinned, pinned, LEGACY));
                    ok(device_comm.sum_on(pinned, last, stream));
                }));
                sync(stream);
                pinned.assert_all(6.0);
                last.assert_all(12.0);
            }
        });
    });
}

#[test]
fn a_graph_cannot_hold_only_a_part_of_a_chain() {
    with_host_and_device_comms(|host_comm, device_comm, gpu| {
        let stream = gpu.stream();
        let pinned = gpu.pinned(40);
        pinned.fill(7.0);
        gpu.capture(stream, || {
            let refused = group(|| {
                ok(device_comm.sum_on(pinned, pinned, stream));
                ok(host_comm.sum_on(pinned, pinned, LEGACY));
            });
            fails(refused, gxclInvalidUsage, &["all must be captured or none"]);
        });
        pinned.assert_all(7.0);
        host_comm.assert_sums(10);
        device_comm.assert_sums_on(gpu, 10);
    });
}
