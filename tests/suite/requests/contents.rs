//! Any group of host calls can become a request, on any kind of host communicator.

use crate::exchange::layer::{CHUNK_MAP, Layer, NO_PAYLOAD, early_part, first_part, new_pool};
use crate::support::call::{Call, Kind};
use crate::support::cases::{of_counts, of_every_type_and_operator};
use crate::support::relay::{Outcome, Session};
use crate::support::request::{Request, wait_all};
use crate::support::*;

/// Checks these calls as a request each, all outstanding at once. The check of each call encloses those of the later
/// ones, so the requests are waited for in reverse order.
fn check_as_requests(comm: Comm, calls: &[Call]) {
    let Some((call, later_calls)) = calls.split_first() else { return };
    call.check_through(comm, &mut vec![0; call.memory_needed(comm.ranks)], |memory, make| {
        let request = Request::of(|| make(memory.as_mut_ptr(), null_mut()));
        check_as_requests(comm, later_calls);
        ok(request.wait());
    });
}

#[test]
fn every_collective_has_the_usual_bits() {
    let mut calls: Vec<_> = of_counts([0, 1, 100, 5000, 70_000]).collect();
    calls.extend(of_every_type_and_operator().filter(|call| call.kind == Kind::AllReduce && call.count == 130));
    on_each_transport(|_| {
        for ranks in [1, 2, 3] {
            processes(ranks, |comm| {
                for outstanding_together in calls.chunks(11) {
                    check_as_requests(comm, outstanding_together);
                }
            });
        }
    });
}

#[test]
fn peers_read_host_alloc_buffers_of_a_request_in_place() {
    processes(3, |comm| {
        let calls: Vec<_> = of_counts([150_000]).collect();
        let memory = host_alloc(calls.iter().map(|call| call.memory_needed(comm.ranks)).max().unwrap());
        for call in calls {
            call.check_through(comm, memory, |memory, make| {
                let request = Request::of(|| make(memory.as_mut_ptr(), null_mut()));
                request.poll_until_done();
                ok(request.wait());
            });
        }
    });
}

/// Rank 1 makes its call only after rank 0 has overwritten everything but the buffers.
#[test]
fn a_request_copies_its_operators_and_counts_when_the_call_is_made() {
    on_each_transport(|_| {
        let overwritten = Counter::new();
        processes(2, |comm| unsafe {
            let mut scalar = 3f32;
            let mut op = 0;
            ok(gxclRedOpCreatePreMulSum(&mut op, (&raw mut scalar).cast(), F32, 1, comm.raw));
            let input = [1f32, 2.0, 4.0];
            let mut output = [0f32; 2];
            let mut counts = [1, 2];
            overwritten.wait_for(comm.rank as u64);
            let request = Request::start(|| {
                // The barrier keeps the reduction from starting.
                ok(comm.barrier());
                let recv = output.as_mut_ptr().cast();
                ok(gxclReduceScatterv(input.as_ptr().cast(), recv, counts.as_ptr(), F32, op, comm.raw, null_mut()));
            });
            ok(gxclRedOpDestroy(op, comm.raw));
            (&raw mut counts).write_volatile([0, 0]);
            (&raw mut scalar).write_volatile(0.0);
            ok(gxclRedOpCreatePreMulSum(&mut op, (&raw mut scalar).cast(), F32, 1, comm.raw));
            overwritten.add(1);
            ok(request.wait());
            assert_eq!(output, [[6.0, 0.0], [12.0, 24.0]][comm.rank]);
        });
    });
}

#[test]
fn a_split_can_be_a_request_between_other_collectives() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        let mut before = [[1.0]; 3];
        let mut after = [[2.0]; 3];
        let mut children = [null_mut(); 3];
        let mut requests = Vec::new();
        for comm in &comms {
            let rank = comm.rank;
            let color = rank as i32 / 2;
            requests.push(Request::of(|| comm.sum(&mut before[rank])));
            requests
                .push(Request::of(|| unsafe { gxclCommSplit(comm.raw, color, 0, &mut children[rank], null_mut()) }));
            requests.push(Request::of(|| comm.sum(&mut after[rank])));
        }
        wait_all(requests);
        assert_eq!(before, [[3.0]; 3]);
        assert_eq!(after, [[6.0]; 3]);
        let children = children.map(Comm::of);
        assert_eq!(children.map(|child| child.ranks), [2, 2, 1]);
        // The children block, as their parents do.
        let request = Request::of(|| children[0].barrier());
        ok(children[1].barrier());
        ok(request.wait());
    });
}

#[test]
fn an_init_can_be_a_request() {
    on_each_transport(|_| {
        let id = unique_id();
        let mut handle = null_mut();
        let request = Request::of(|| unsafe { gxclCommInitRank(&mut handle, 2, id, 0) });
        assert!(!request.is_done());
        let second = Comm::init(id, 1, 2);
        ok(request.wait());
        let first = Comm::of(handle);
        let request = Request::of(|| second.barrier());
        ok(first.barrier());
        ok(request.wait());
    });
}

#[test]
fn a_shrink_can_be_a_request() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        comms[2].abort();
        let mut excluded = 2;
        let mut handle = null_mut();
        let request = Request::of(|| unsafe {
            gxclCommShrink(comms[0].raw, &mut excluded, 1, &mut handle, null_mut(), GXCL_SHRINK_DEFAULT)
        });
        let second = comms[1].shrink(&[2]);
        ok(request.wait());
        let first = Comm::of(handle);
        let request = Request::of(|| second.barrier());
        ok(first.barrier());
        ok(request.wait());
    });
}

#[test]
fn an_exchange_and_a_gather_of_parts_can_be_requests() {
    on_each_transport(|_| {
        let started = Counter::new();
        processes(3, |comm| {
            let pool = new_pool();
            let data = message(comm.rank, 3 * MIB);
            let mut exchanged = [NO_PAYLOAD; 3];
            let mut gathered = [NO_PAYLOAD; 3];
            let part = early_part(&data);
            let mut sends = [NO_PAYLOAD; 3];
            sends[comm.next()] = gxclPayload_t { parts: &part, nParts: 1 };
            started.wait_for(comm.rank as u64);
            let requests = [
                Request::of(|| unsafe { gxclExchange(sends.as_ptr(), exchanged.as_mut_ptr(), pool, comm.raw) }),
                Request::of(|| unsafe { gxclGatherParts(&part, 1, gathered.as_mut_ptr(), 0, pool, comm.raw) }),
            ];
            started.add(1);
            wait_all(requests);
            assert!(first_part(&exchanged[comm.previous()]) == message(comm.previous(), 3 * MIB));
            if comm.rank == 0 {
                for (rank, payload) in gathered.iter().enumerate() {
                    assert!(first_part(payload) == message(rank, 3 * MIB));
                }
            }
        });
    });
}

#[test]
fn a_layer_exchange_can_begin_while_requests_are_outstanding() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut values = comm.own_values(LARGE_COUNT);
            let mut byte = [0];
            let recv = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
            let sum = Request::of(|| comm.sum(&mut values));
            let mut layer = Layer::new(comm, message(comm.rank, 4 * MIB));
            ok(layer.begin(4 * MIB, &CHUNK_MAP));
            ok(sum.wait());
            ok(gxclExchangeEnd(comm.raw));
            assert!(first_part(&layer.received[comm.next()]) == message(comm.next(), 4 * MIB));
            ok(comm.send(&[9], comm.next(), 0));
            ok(recv.wait());
            assert_all(&values, 3.0);
            assert_eq!(byte, [9]);
        });
    });
}

#[test]
fn a_non_blocking_communicator_can_have_many_requests_outstanding() {
    on_each_transport(|_| {
        let comms = Comm::all_non_blocking(2);
        let mut buffers = vec![vec![vec![1.0; 50_000]; 5]; 2];
        let mut requests = Vec::new();
        for (comm, buffers_of_rank) in comms.iter().zip(&mut buffers) {
            for values in buffers_of_rank {
                requests.push(Request::of(|| comm.sum(values)));
            }
        }
        // A wait blocks even here, rather than returning gxclInProgress.
        wait_all(requests);
        assert_all(&buffers.concat().concat(), 2.0);
        for comm in comms {
            ok(comm.status());
            comm.destroy();
        }
    });
}

#[test]
fn an_outstanding_receive_does_not_keep_a_non_blocking_communicator_in_progress() {
    on_each_transport(|_| {
        let comms = Comm::all_non_blocking(2);
        let mut byte = [0];
        let recv = Request::of(|| comms[0].recv(&mut byte, 1, 0));
        assert_eq!(comms[0].barrier(), gxclInProgress);
        assert!(matches!(comms[1].barrier(), gxclInProgress | gxclSuccess));
        for comm in &comms {
            ok(comm.status_after(gxclInProgress));
        }
        assert!(!recv.is_done());
        ok(Request::of(|| comms[1].send(&[9], 0, 0)).wait());
        ok(recv.wait());
        assert_eq!(byte, [9]);
    });
}

#[test]
fn requests_in_a_relay_session_advance_without_calls_and_hold_up_nothing() {
    let peer_finished = Counter::new();
    Session::new(2).run(Outcome::Succeeded, |comm| {
        let mut values = comm.own_values(LARGE_COUNT);
        let mut bytes = vec![0; MIB];
        let recv = Request::of(|| comm.recv(&mut bytes, comm.next(), 0));
        let sum = Request::of(|| comm.sum(&mut values));
        if comm.rank == 0 {
            peer_finished.wait_for(1);
        }
        ok(sum.wait());
        peer_finished.add(1);
        assert_all(&values, 3.0);
        comm.assert_sums(SMALL_COUNT);
        ok(comm.send(&message(comm.rank, MIB), comm.next(), 0));
        ok(recv.wait());
        assert!(bytes == message(comm.next(), MIB));
    });
}

#[test]
fn a_lost_rank_or_an_abort_fails_the_requests_of_a_relay_session() {
    let started = Counter::new();
    Session::new(2).run(Outcome::Failed, |comm| {
        let mut byte = [0];
        let recv = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
        started.arrive_and_wait_for(2);
        if comm.rank == 1 {
            comm.abort();
            fails(recv.wait(), gxclInvalidUsage, &["aborted"]);
        } else {
            recv.poll_until_done();
            fails(recv.wait(), gxclRemoteError, &["rank 1"]);
        }
    });
}

#[test]
fn destroy_fails_an_unmatched_receive_in_a_relay_session() {
    let session = Session::new(2);
    let _absent = session.start(1, |_| sleep_until_killed());
    let receiver = session.start(0, |comm| {
        let mut byte = [0];
        let recv = Request::of(|| comm.recv(&mut byte, 1, 0));
        let start = now();
        comm.destroy();
        assert!(now() - start < Duration::from_secs(10));
        fails(recv.wait(), gxclInvalidUsage, &["destroy"]);
    });
    receiver.join();
}
