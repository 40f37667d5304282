//! Bad request handles are refused, and so are groups that cannot become a request.

use crate::support::request::{Request, group_as_request};
use crate::support::*;

/// Asserts that every call that takes a request refuses this one.
#[track_caller]
fn assert_invalid(request: Request) {
    fails(unsafe { gxclRequestTest(request.raw, &mut 0) }, gxclInvalidArgument, &["request"]);
    fails(request.wait(), gxclInvalidArgument, &["request"]);
    fails(request.wait_at_most_ms(0), gxclInvalidArgument, &["request"]);
    fails(request.set_callback(|_| panic!("the refused callback ran")), gxclInvalidArgument, &["request"]);
}

#[test]
fn a_null_or_foreign_handle_is_refused() {
    isolated(|| {
        let comms = Comm::all(2);
        let live = Request::of(|| comms[0].barrier());
        let mut other_memory = [0u64; 64];
        let addresses = [0, 1, usize::MAX, other_memory.as_mut_ptr().addr(), comms[0].raw.addr(), comms[1].raw.addr()];
        for address in addresses {
            assert_invalid(Request { raw: address as gxclRequest_t });
        }
        fails(Comm { raw: live.raw.cast(), ..comms[0] }.barrier(), gxclInvalidArgument, &["communicator"]);
        fails(unsafe { gxclRequestTest(live.raw, null_mut()) }, gxclInvalidArgument, &["NULL"]);
        ok(comms[1].barrier());
        ok(live.wait());
    });
}

#[test]
fn a_freed_handle_stays_invalid_however_many_requests_follow() {
    isolated(|| {
        let comm = Comm::all(1)[0];
        let freed = Request::of(|| comm.barrier());
        ok(freed.wait());
        assert_invalid(freed);
        // This is more than a generation count of 16 bits could tell apart.
        for _ in 0..70_000 {
            let successor = Request::of(|| comm.barrier());
            assert_ne!(successor.raw, freed.raw);
            ok(successor.wait());
        }
        let successor = Request::of(|| comm.barrier());
        assert_invalid(freed);
        ok(successor.wait());
    });
}

#[test]
fn testing_never_frees_and_waiting_frees_a_failed_request_too() {
    isolated(|| {
        let comm = Comm::all(2)[0];
        let request = Request::of(|| comm.barrier());
        comm.abort();
        for _ in 0..3 {
            assert!(request.is_done());
        }
        fails(request.wait(), gxclInvalidUsage, &["aborted"]);
        assert_invalid(request);
    });
}

#[test]
fn an_empty_group_gives_a_request_that_is_done() {
    isolated(|| {
        let request = Request::start(|| ());
        assert!(request.is_done());
        ok(request.wait());
        assert_invalid(request);
    });
}

#[test]
fn ending_a_group_that_was_never_started_is_invalid_usage() {
    isolated(|| fails(unsafe { gxclGroupEndAsync(&mut null_mut()) }, gxclInvalidUsage, &["no group"]));
}

#[test]
fn a_null_pointer_or_a_nested_group_is_refused_and_leaves_the_group_open() {
    processes(2, |comm| {
        let mut outer = comm.own_values(1);
        let mut inner = comm.own_values(1);
        let request = Request::start(|| {
            ok(comm.sum(&mut outer));
            fails(unsafe { gxclGroupEndAsync(null_mut()) }, gxclInvalidArgument, &["NULL"]);
            ok(group(|| {
                ok(comm.sum(&mut inner));
                assert_eq!(unsafe { gxclGroupEndAsync(&mut null_mut()) }, gxclInvalidUsage);
            }));
        });
        ok(request.wait());
        assert_eq!([outer[0], inner[0]], [3.0; 2]);
        fails(gxclGroupEnd(), gxclInvalidUsage, &["no group"]);
    });
}

#[test]
fn a_refused_group_has_no_effect_and_spares_the_outstanding_requests() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut byte = [0];
            let outstanding = Request::of(|| comm.recv(&mut byte, comm.next(), 0));
            let mut values = comm.own_values(1);
            if comm.rank == 0 {
                let result = group_as_request(|| {
                    ok(comm.sum(&mut values));
                    ok(comm.send(&[1], 1, 0));
                    assert_eq!(comm.broadcast(&mut [0], 2), gxclInvalidArgument);
                });
                fails(result, gxclInvalidArgument, &["root 2"]);
                let result = group_as_request(|| {
                    ok(comm.sum(&mut values));
                    ok(comm.send(&[1], 0, 0));
                });
                fails(result, gxclInvalidUsage, &["same group"]);
                assert_eq!(values, [1.0]);
            }
            comm.assert_sums(5);
            ok(comm.send(&[9], comm.next(), 0));
            ok(outstanding.wait());
            assert_eq!(byte, [9]);
        });
    });
}

#[test]
fn a_request_can_be_waited_for_while_another_group_is_open() {
    processes(2, |comm| {
        let mut first = comm.own_values(LARGE_COUNT);
        let earlier = Request::of(|| comm.sum(&mut first));
        ok(group(|| {
            ok(comm.barrier());
            ok(earlier.wait());
            assert_all(&first, 3.0);
        }));
    });
}

#[test]
fn a_forked_child_cannot_use_its_parents_requests_and_can_make_its_own() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut bytes = vec![0; MIB];
            let request = Request::of(|| comm.recv(&mut bytes, comm.next(), 0));
            // This starts the parent's callback thread, which the child does not inherit.
            let callbacks = Counter::new();
            ok(request.set_callback(move |_| callbacks.add(1)));
            isolated(|| {
                assert_invalid(request);
                let comms = Comm::all(2);
                let mut values = comms[0].own_values(LARGE_COUNT);
                let own = Request::of(|| comms[0].sum(&mut values));
                let own_callbacks = Counter::new();
                ok(own.set_callback(move |_| own_callbacks.add(1)));
                comms[1].assert_sums(LARGE_COUNT);
                own_callbacks.wait_for(1);
                assert_invalid(request);
                ok(own.wait());
                assert_all(&values, 3.0);
            });
            ok(comm.send(&message(comm.rank, MIB), comm.next(), 0));
            ok(request.wait());
            assert!(bytes == message(comm.next(), MIB));
            callbacks.wait_for(1);
            assert_eq!(callbacks.get(), 1);
        });
    });
}
