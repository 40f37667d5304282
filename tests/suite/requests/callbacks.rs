//! A request's completion callback runs once, on a thread of the library, and may call the library.

use crate::support::request::Request;
use crate::support::*;
use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, channel};

/// Sets a callback that passes on the result that it gets, and asserts that it does not run on the calling thread.
fn result_through_callback(request: Request) -> Receiver<gxclResult_t> {
    let (sender, receiver) = channel();
    let calling_thread = unsafe { libc::gettid() };
    ok(request.set_callback(move |result| {
        assert_ne!(unsafe { libc::gettid() }, calling_thread);
        sender.send(result).unwrap();
    }));
    receiver
}

#[test]
fn the_callback_runs_without_further_calls_once_the_output_is_complete() {
    on_each_transport(|_| {
        let callback_is_set = Counter::new();
        processes(2, |comm| {
            for (round, count) in (1..).zip([SMALL_COUNT, LARGE_COUNT]) {
                if comm.rank == 1 {
                    callback_is_set.wait_for(round);
                }
                let mut values = comm.own_values(count);
                let request = Request::of(|| comm.sum(&mut values));
                let results = result_through_callback(request);
                if comm.rank == 0 {
                    assert!(results.recv_timeout(Duration::from_millis(30)).is_err());
                    callback_is_set.add(1);
                }
                ok(results.recv().unwrap());
                assert_all(&values, 3.0);
                assert!(request.is_done());
                ok(request.wait());
            }
        });
    });
}

#[test]
fn a_callback_that_is_set_on_a_finished_request_runs_too() {
    isolated(|| {
        let comm = Comm::all(1)[0];
        for request in [Request::start(|| ()), Request::of(|| comm.barrier())] {
            request.poll_until_done();
            ok(result_through_callback(request).recv().unwrap());
            ok(request.wait());
        }
    });
}

/// Setting the callback races with the completion, and the wait that frees the request races with the callback.
#[test]
fn each_callback_runs_exactly_once_whatever_it_races_with() {
    const REQUESTS: usize = 3000;
    static RUNS: [AtomicU32; REQUESTS] = [const { AtomicU32::new(0) }; REQUESTS];
    unsafe extern "C" fn count_run(result: gxclResult_t, user: *mut c_void) {
        ok(result);
        RUNS[user.addr()].fetch_add(1, SeqCst);
    }
    on_each_transport(|_| {
        processes(2, |comm| {
            for index in 0..REQUESTS {
                let request = Request::of(|| comm.barrier());
                ok(unsafe { gxclRequestSetCallback(request.raw, Some(count_run), index as *mut c_void) });
                ok(request.wait());
            }
            while RUNS.iter().any(|runs| runs.load(SeqCst) == 0) {
                sleep_ms(1);
            }
            sleep_ms(50);
            assert!(RUNS.iter().all(|runs| runs.load(SeqCst) == 1));
        });
    });
}

#[test]
fn a_request_can_have_several_callbacks() {
    isolated(|| {
        let comms = Comm::all(2);
        let request = Request::of(|| comms[0].barrier());
        let first = result_through_callback(request);
        let second = result_through_callback(request);
        ok(comms[1].barrier());
        ok(first.recv().unwrap());
        ok(second.recv().unwrap());
        ok(request.wait());
    });
}

#[test]
fn a_null_callback_is_refused() {
    isolated(|| {
        let request = Request::start(|| ());
        fails(unsafe { gxclRequestSetCallback(request.raw, None, null_mut()) }, gxclInvalidArgument, &["NULL"]);
        ok(result_through_callback(request).recv().unwrap());
        ok(request.wait());
    });
}

#[test]
fn the_callback_gets_the_error_of_a_failed_request() {
    on_each_transport(|_| {
        let comms = Comm::all(3);
        let requests = [0, 1].map(|rank| Request::of(|| comms[rank].barrier()));
        let [on_aborted_rank, on_peer] = requests.map(result_through_callback);
        comms[0].abort();
        assert_eq!(on_aborted_rank.recv().unwrap(), gxclInvalidUsage);
        assert_eq!(on_peer.recv().unwrap(), gxclRemoteError);
        fails(requests[0].wait(), gxclInvalidUsage, &["aborted"]);
        fails(requests[1].wait(), gxclRemoteError, &["rank 0 aborted"]);
    });
}

/// Starts a barrier whose callback frees its request and starts the next, until none remain. The last one destroys the
/// communicator.
fn start_chain_of_barriers(comm: Comm, remaining: usize, finished: Counter) {
    let request = Request::of(|| comm.barrier());
    ok(request.set_callback(move |result| {
        ok(result);
        ok(request.wait());
        fails(request.wait(), gxclInvalidArgument, &["request"]);
        if remaining > 0 {
            start_chain_of_barriers(comm, remaining - 1, finished);
        } else {
            comm.destroy();
            finished.add(1);
        }
    }));
}

#[test]
fn a_callback_may_wait_for_its_request_start_another_and_destroy_the_communicator() {
    on_each_transport(|_| {
        let finished = Counter::new();
        processes(2, |comm| {
            start_chain_of_barriers(comm, 200, finished);
            finished.wait_for(2);
        });
    });
}

#[test]
fn requests_advance_while_a_callback_blocks() {
    on_each_transport(|_| {
        let in_callback = Counter::new();
        let received = Counter::new();
        processes(2, |comm| {
            let mut bytes = message(comm.rank, 4 * MIB);
            if comm.rank == 1 {
                in_callback.wait_for(1);
                ok(comm.recv(&mut bytes, 0, 0));
                assert!(bytes == message(0, 4 * MIB));
                received.add(1);
                comm.assert_sums(LARGE_COUNT);
                return;
            }
            let send = Request::of(|| comm.send(&bytes, 1, 0));
            let (finished, has_finished) = channel();
            let empty = Request::start(|| ());
            ok(empty.set_callback(move |_| {
                in_callback.add(1);
                received.wait_for(1);
                ok(send.wait());
                comm.assert_sums(LARGE_COUNT);
                finished.send(()).unwrap();
            }));
            has_finished.recv().unwrap();
            ok(empty.wait());
        });
    });
}
