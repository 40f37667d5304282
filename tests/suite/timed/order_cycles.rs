//! A cycle between ranks that the order in a group makes is invalid usage, and never a hang.

use super::cycles::fails_in_a_cycle;
use super::stopwatch::{promptly, taking};
use crate::support::relay::Session;
use crate::support::request::{Request, group_as_request};
use crate::support::*;

const COUNTS: [usize; 2] = [1, LARGE_COUNT];

/// Makes the calls that forward a buffer around the ring. No rank can send before it has received.
fn receive_and_forward(comm: Comm, values: &mut [f32]) {
    ok(comm.recv_values(values, comm.previous(), 0));
    ok(comm.send_values(values, comm.next(), 0));
}

#[test]
#[ignore = "timed tier"]
fn every_rank_forwards_what_it_has_yet_to_receive() {
    for ranks in [2, 5] {
        for count in COUNTS {
            fails_in_a_cycle(ranks, &["rank 0", "rank 1"], |comm| {
                let mut values = comm.own_values(count);
                group(|| receive_and_forward(comm, &mut values))
            });
        }
    }
}

#[test]
#[ignore = "timed tier"]
fn an_all_reduce_needs_a_message_that_is_sent_after_it() {
    for count in COUNTS {
        fails_in_a_cycle(2, &["rank 0", "rank 1"], |comm| {
            let mut values = comm.own_values(count);
            if comm.rank == 1 {
                return comm.sum(&mut values);
            }
            group(|| {
                ok(comm.recv_values(&mut values, 1, 0));
                ok(comm.sum(&mut values));
            })
        });
    }
}

#[test]
#[ignore = "timed tier"]
fn a_send_needs_an_all_reduce_that_the_peer_joins_after_receiving() {
    for count in COUNTS {
        fails_in_a_cycle(2, &["rank 0", "rank 1"], |comm| {
            let mut values = comm.own_values(count);
            if comm.rank == 1 {
                return comm.recv_values(&mut values, 0, 0);
            }
            group(|| {
                ok(comm.sum(&mut values));
                ok(comm.send_values(&values, 1, 0));
            })
        });
    }
}

/// Rank 0 can take the message with tag 2 only after that with tag 1, and rank 1 sends them the other way round.
#[test]
#[ignore = "timed tier"]
fn two_large_receives_into_one_buffer_are_sent_in_the_opposite_order() {
    completes_or_fails_in_a_cycle(|comm| {
        let mut values = comm.own_values(LARGE_COUNT);
        if comm.rank == 1 {
            check(comm.send_values(&vec![20.0; LARGE_COUNT], 0, 2))?;
            return check(comm.send_values(&vec![10.0; LARGE_COUNT], 0, 1));
        }
        check(group(|| {
            ok(comm.recv_values(&mut values, 1, 1));
            ok(comm.recv_values(&mut values, 1, 2));
        }))?;
        assert_all(&values, 20.0);
        Ok(())
    });
}

/// Rank 0's receive may overwrite the input only after the all-reduce, which rank 1 joins only after its send.
#[test]
#[ignore = "timed tier"]
fn a_large_receive_overwrites_the_input_of_an_all_reduce_that_follows_its_send() {
    completes_or_fails_in_a_cycle(|comm| {
        let mut input = comm.own_values(LARGE_COUNT);
        let mut output = vec![0.0; LARGE_COUNT];
        if comm.rank == 1 {
            check(comm.send_values(&input, 0, 0))?;
            check(comm.sum_into(&input, &mut output))?;
        } else {
            check(group(|| {
                ok(comm.sum_into(&input, &mut output));
                ok(comm.recv_values(&mut input, 1, 0));
            }))?;
        }
        assert_all(&input, 2.0);
        assert_all(&output, 3.0);
        Ok(())
    });
}

/// Checks a program that can complete only if the library keeps a copy of a message. It need not, but it must not hang.
fn completes_or_fails_in_a_cycle(program: impl Fn(Comm) -> Result<(), gxclResult_t>) {
    on_each_transport(|_| {
        processes(2, |comm| {
            ok(comm.barrier());
            if let Err(failure) = promptly(|| program(comm)) {
                fails(failure, gxclInvalidUsage, &["cycle"]);
            }
        });
    });
}

#[test]
#[ignore = "timed tier"]
fn a_cycle_in_requests_that_are_waited_for() {
    fails_in_a_cycle(2, &["rank 0", "rank 1"], |comm| {
        let mut values = comm.own_values(1);
        group_as_request(|| receive_and_forward(comm, &mut values))
    });
}

#[test]
#[ignore = "timed tier"]
fn a_cycle_in_requests_that_are_only_tested() {
    fails_in_a_cycle(2, &["rank 0", "rank 1"], |comm| {
        let mut values = comm.own_values(1);
        let request = Request::start(|| receive_and_forward(comm, &mut values));
        request.poll_until_done();
        request.wait()
    });
}

/// Runs `calls` as a group on two ranks that have two communicators. Both ranks must find the cycle within 5 s.
fn fails_in_a_cycle_through_two_communicators(calls: impl Fn(Comm, Comm, &mut [f32])) {
    on_each_transport(|_| {
        for count in COUNTS {
            let failed = Counter::new();
            processes(2, |comm| {
                let second = comm.duplicate();
                let mut values = comm.own_values(count);
                let start = now();
                fails(group(|| calls(comm, second, &mut values)), gxclInvalidUsage, &["cycle"]);
                assert!(now() - start < Duration::from_secs(5));
                // Neither rank's exit may be what ends the other's wait.
                failed.arrive_and_wait_for(2);
            });
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn one_buffer_is_reduced_on_two_communicators_in_opposite_orders() {
    fails_in_a_cycle_through_two_communicators(|comm, second, values| {
        let in_own_order = if comm.rank == 0 { [comm, second] } else { [second, comm] };
        for comm in in_own_order {
            ok(comm.sum(values));
        }
    });
}

#[test]
#[ignore = "timed tier"]
fn each_rank_forwards_from_one_communicator_to_the_other() {
    fails_in_a_cycle_through_two_communicators(|comm, second, values| {
        let both = [comm, second];
        ok(both[comm.rank].recv_values(values, comm.next(), 0));
        ok(both[comm.next()].send_values(values, comm.next(), 0));
    });
}

#[test]
#[ignore = "timed tier"]
fn a_cycle_between_ranks_that_one_thread_drives() {
    on_each_transport(|_| {
        let comms = Comm::all(2);
        let mut buffers = [[1.0], [2.0]];
        let result = promptly(|| {
            group(|| {
                for (&comm, values) in comms.iter().zip(&mut buffers) {
                    receive_and_forward(comm, values);
                }
            })
        });
        fails(result, gxclInvalidUsage, &["cycle"]);
    });
}

/// The protocol gives a relay rank no view of what its peers wait for.
#[test]
#[ignore = "timed tier"]
fn only_the_arrival_timeout_ends_a_cycle_in_a_relay_session() {
    join_all(Session::new(2).start_all(|comm| {
        ok(comm.barrier());
        comm.set_timeout_ms(500);
        let mut values = comm.own_values(1);
        fails(group(|| receive_and_forward(comm, &mut values)), gxclTimeout, &["has waited 500 ms"]);
    }));
}

/// Ranks 1 and 2 hold their sends back for as long as rank 0 is late.
#[test]
#[ignore = "timed tier"]
fn a_chain_that_waits_for_a_late_rank_is_no_cycle() {
    const DELAY: Duration = Duration::from_millis(1500);
    on_each_transport(|_| {
        processes(3, |comm| {
            let second = comm.duplicate();
            let mut values = comm.own_values(LARGE_COUNT);
            let mut byte = [0];
            let result = taking(DELAY - Duration::from_millis(200), || {
                if comm.rank == 0 {
                    std::thread::sleep(DELAY);
                }
                group(|| {
                    for sender in [0, 1] {
                        if comm.rank == sender {
                            ok(comm.send_values(&values, sender + 1, 0));
                        } else if comm.rank == sender + 1 {
                            ok(comm.recv_values(&mut values, sender, 0));
                        }
                    }
                    ok(second.sum(&mut values));
                    ok(comm.sum(&mut values));
                    ok(comm.transfer(&mut byte, 2, 1));
                })
            });
            ok(result);
            assert_all(&values, 9.0);
        });
    });
}
