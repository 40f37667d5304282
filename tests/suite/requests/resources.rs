//! Requests take no CPU time while they wait, and no allocations in steady state.

use crate::support::request::{Request, wait_all};
use crate::support::*;

#[test]
fn an_outstanding_request_takes_next_to_no_cpu_time() {
    on_each_transport(|_| {
        processes(3, |comm| {
            ok(comm.barrier());
            let before = read_clock(libc::CLOCK_PROCESS_CPUTIME_ID);
            if comm.rank == 0 {
                sleep_ms(1500);
            }
            let request = Request::of(|| comm.barrier());
            // The background thread drives rank 1's request, and the waiting thread drives rank 2's.
            if comm.rank == 1 {
                sleep_ms(1500);
            }
            ok(request.wait());
            let used = read_clock(libc::CLOCK_PROCESS_CPUTIME_ID) - before;
            assert!(used < Duration::from_millis(100), "rank {}: {used:?}", comm.rank);
        });
    });
}

/// Asserts that `calls` allocate nothing once they have run a few times. They get three buffers of one length.
fn assert_no_allocations(calls: impl Fn(Comm, [&mut [f32]; 3])) {
    const COUNTS: [usize; 3] = [SMALL_COUNT, 5000, 100_000];
    on_each_transport(|transport| {
        processes(2, |comm| {
            let mut buffers = [(); 3].map(|()| vec![0.0; 100_000]);
            let mut count_allocations = || {
                let before = malloc::count();
                for round in 0..30 {
                    // A late rank sends the other to sleep, and so wakes its background thread.
                    if comm.rank == 0 && round % 5 == 0 {
                        sleep_ms(2);
                    }
                    let count = COUNTS[round % COUNTS.len()];
                    calls(comm, buffers.each_mut().map(|buffer| &mut buffer[..count]));
                }
                malloc::count() - before
            };
            // The first counts warm up. A rank that the machine holds up for tens of milliseconds is probed, which may
            // allocate too.
            let allocation_counts = [(); 8].map(|()| count_allocations());
            assert!(allocation_counts.contains(&0), "on {transport}: {allocation_counts:?}");
            ok(comm.barrier());
        });
    });
}

#[test]
fn a_request_that_is_waited_for_at_once_allocates_nothing() {
    assert_no_allocations(|comm, [values, _, _]| ok(Request::of(|| comm.sum(values)).wait()));
}

#[test]
fn overlapping_requests_allocate_nothing() {
    assert_no_allocations(|comm, [values, sent, received]| {
        let recv = Request::of(|| comm.recv_values(received, comm.next(), 0));
        let sum_and_send = Request::start(|| {
            ok(comm.sum(values));
            ok(comm.send_values(sent, comm.next(), 0));
        });
        recv.is_done();
        wait_all([sum_and_send, recv]);
    });
}
