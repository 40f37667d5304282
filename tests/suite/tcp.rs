//! What holds on shared memory also holds on TCP, here over loopback.

use crate::support::call::{Call, Kind};
use crate::support::*;
use crate::{conformance, failures, groups, lifecycle, mismatches, non_blocking, resources, transfers};

/// Defines a test for each line, which runs its expression with TCP as the only transport.
macro_rules! tests_over_tcp {
    ($($name:ident: $test:expr;)*) => {$(
        #[test]
        fn $name() {
            over_tcp(|| $test);
        }
    )*};
}

tests_over_tcp! {
    two_processes: processes(2, conformance::conforms);
    three_processes: processes(3, conformance::conforms);
    five_processes: processes(5, conformance::conforms);
    eight_processes: processes(8, conformance::conforms);
    grouped_sends_and_receives: threads(5, transfers::every_pair_exchanges_every_size);
    tags: processes(2, transfers::tags_match_out_of_order);
    any_source: processes(4, transfers::any_source_takes_each_senders_messages_in_order);
    split: processes(5, lifecycle::split_orders_by_key_then_rank);
    allocations: processes(3, resources::steady_state_allocates_nothing);
    cpu_time_of_waiting: processes(3, resources::a_long_wait_takes_under_two_percent_of_a_core);
    leaks: processes(2, resources::making_and_ending_communicators_leaks_nothing);
    a_small_send_never_waits: transfers::one_send_of_64_kib_never_waits_whatever_came_before();
    a_send_outlives_its_sender: transfers::an_unreceived_send_does_not_hold_up_a_collective_and_outlives_its_sender();
    late_credit: transfers::a_small_send_that_ran_out_of_credit_goes_when_the_earlier_ones_are_received();
    exit_without_destroy: transfers::completed_sends_survive_an_exit_without_destroy();
    death_in_a_split: failures::a_death_in_the_middle_of_a_split_is_noticed();
    one_thread_drives_many_ranks: groups::one_thread_drives_many_ranks_from_init_to_destroy();
    non_blocking_calls: non_blocking::calls_advance_in_the_background();
    abort: lifecycle::abort_is_safe_against_a_stream_of_calls();
    nobody_left: failures::a_receive_from_any_source_fails_when_nobody_is_left();
    forked_child: failures::a_death_is_noticed_although_a_forked_child_lives_on();
    empty_calls: mismatches::a_long_run_of_empty_calls_neither_waits_nor_hides_a_mismatch();
    status_reaches_waiters: failures::a_failure_that_only_the_status_shows_reaches_the_ranks_that_wait();
    blame_follows_the_chain: failures::the_blame_follows_the_chain_and_does_not_wait_for_a_late_rank();
}

#[test]
fn sixty_four_ranks() {
    over_tcp(|| {
        processes(64, |comm| {
            for (seed, count) in [1, 9000].into_iter().enumerate() {
                for kind in Kind::ALL {
                    Call::new(kind, gxcl::ElementType::Bf16, count, seed).check(comm);
                }
            }
            comm.assert_sums(500_000);
        })
    });
}

#[test]
fn alltoallv_counts_must_match_in_pairs() {
    over_tcp(|| {
        processes(2, |comm| {
            let input = [0u8; 32];
            let mut output = [0u8; 32];
            let send = input.as_ptr().cast();
            let recv = output.as_mut_ptr().cast();
            let own_counts = if comm.rank == 0 { [1, 4] } else { [5, 1] };
            let counts = own_counts.as_ptr();
            let result = unsafe { gxclAlltoAllv(send, counts, null(), recv, counts, null(), U8, comm.raw, null_mut()) };
            fails(result, gxclInvalidUsage, &["counts of AlltoAllv", " 5", " 4"]);
        })
    });
}

#[test]
fn a_rank_that_has_finished_is_named_whether_or_not_it_was_connected() {
    for is_connected in [false, true] {
        over_tcp(|| {
            let destroyed = Counter::new();
            let noticed = Counter::new();
            processes(2, |comm| {
                if is_connected {
                    let mut bytes = message(comm.rank, MIB);
                    ok(comm.broadcast(&mut bytes, 1));
                    assert!(bytes == message(1, MIB));
                }
                if comm.rank == 1 {
                    comm.destroy();
                    destroyed.add(1);
                    noticed.wait_for(1);
                } else {
                    destroyed.wait_for(1);
                    fails(comm.barrier(), gxclRemoteError, &["rank 1 destroyed"]);
                    noticed.add(1);
                }
            })
        });
    }
}

#[test]
fn ranks_may_differ_in_their_transports_if_each_pair_has_one_in_common() {
    let transports = ["", "tcp", "shm,tcp"];
    join_all(launch(3, |rank| {
        set_env("GXCL_TRANSPORTS", transports[rank]);
        conformance::check_every_size(Comm::from_env(), 40_000);
    }));
}

#[test]
fn a_pair_without_a_common_transport_fails_the_init_of_all_ranks() {
    let transports = ["shm", "tcp", ""];
    join_all(launch(3, |rank| {
        set_env("GXCL_TRANSPORTS", transports[rank]);
        let result = unsafe { gxclCommInitFromEnv(&mut null_mut()) };
        fails(result, gxclInvalidUsage, &["GXCL_TRANSPORTS on rank 0"]);
    }));
}
