//! Small collectives of one group, which TCP fuses so that they share system calls and round trips.

use crate::support::call::{Call, Kind, Kind::*};
use crate::support::*;
use gxcl::ElementType;

fn tcp_processes(ranks: usize, body: impl Fn(Comm)) {
    over_tcp(|| processes(ranks, body));
}

/// Adds these calls to the open group, ends it, and checks them. The check of each call encloses those of the later
/// ones, so that it compares its output only after the group has ended.
fn check_in_open_group(comm: Comm, calls: &[Call]) {
    let Some((call, later_calls)) = calls.split_first() else {
        ok(gxclGroupEnd());
        return;
    };
    call.check_through(comm, &mut vec![0; call.memory_needed(comm.ranks)], |memory, make| {
        ok(make(memory.as_mut_ptr(), null_mut()));
        check_in_open_group(comm, later_calls);
    });
}

/// Lists a long run of each kind of collective. Most calls are small enough to be fused.
fn runs_of_small_calls(ranks: usize) -> Vec<Call> {
    const KINDS: [Kind; 9] =
        [AllReduce, AllGather, ReduceScatter, AlltoAll, Gather, Scatter, Broadcast, Reduce, AlltoAllv];
    const RUN_LENGTH: usize = 70;
    const SMALL_COUNTS: [usize; 5] = [1, 500, 33, 7, 200];
    let mut calls = Vec::new();
    for index in 0..RUN_LENGTH * KINDS.len() {
        let element = if index % 2 == 0 { ElementType::F32 } else { ElementType::Bf16 };
        let count = if index % 37 == 36 { 20_000 } else { SMALL_COUNTS[index % SMALL_COUNTS.len()] };
        // The seed chooses the root, which stays the same for 30 calls.
        let seed = index * ranks + index / 30;
        calls.push(Call { in_place: index % 3 == 0, ..Call::new(KINDS[index / RUN_LENGTH], element, count, seed) });
    }
    calls
}

#[test]
fn ranks_need_not_group_their_calls_alike() {
    const GROUP_SIZES: [usize; 4] = [100, 1, 13, 100];
    for ranks in [2, 3, 4, 7] {
        tcp_processes(ranks, |comm| {
            let calls = runs_of_small_calls(ranks);
            for round in 0..3 {
                let group_size = GROUP_SIZES[(comm.rank * round + round / 2) % GROUP_SIZES.len()];
                for calls_of_group in calls.chunks(group_size) {
                    ok(gxclGroupStart());
                    check_in_open_group(comm, calls_of_group);
                }
            }
        });
    }
}

#[test]
fn a_call_sees_the_results_of_earlier_ones() {
    tcp_processes(3, |comm| {
        let mut values = [1.0; 4];
        ok(group(|| {
            for range in [0..1, 1..3, 3..4, 0..2, 1..4] {
                ok(comm.sum(&mut values[range]));
            }
        }));
        assert_eq!(values, [9.0, 27.0, 9.0, 9.0]);
    });
}

/// Once the socket is full, the root's writes are cut short at arbitrary places in a frame.
#[test]
fn a_late_reader_gets_every_frame() {
    tcp_processes(2, |comm| {
        let expected = |index| message(index, 1000 + index % 7000);
        let mut buffers: Vec<_> = (0..6000).map(expected).collect();
        if comm.rank == 1 {
            for buffer in &mut buffers {
                buffer.fill(0);
            }
            sleep_ms(500);
        }
        ok(group(|| {
            for buffer in &mut buffers {
                ok(comm.broadcast(buffer, 0));
            }
        }));
        for (index, buffer) in buffers.iter().enumerate() {
            assert!(*buffer == expected(index), "broadcast {index}");
        }
    });
}

/// Rank 1 gets the frame of rank 0's wrong second call while rank 0 is still in its first, waiting for rank 2.
#[test]
fn a_mismatch_in_a_later_fused_call_names_both_calls() {
    tcp_processes(3, |comm| {
        let input = [0u8; 8];
        let mut outputs = [[0u8; 24]; 3];
        let [gathered, second, third] = outputs.each_mut().map(|output| output.as_mut_ptr().cast());
        let second_count = if comm.rank == 0 { 5 } else { 8 };
        if comm.rank == 2 {
            sleep_ms(400);
        }
        let result = group(|| unsafe {
            ok(gxclGather(input.as_ptr().cast(), gathered, 8, U8, 0, comm.raw, null_mut()));
            ok(gxclAlltoAll(second, second, second_count, U8, comm.raw, null_mut()));
            ok(gxclAlltoAll(third, third, 8, U8, comm.raw, null_mut()));
        });
        fails(result, gxclInvalidUsage, &["count 5", "count 8"]);
    });
}

/// Rank 2 never makes the first call, so rank 0's mismatched second call never enters its flight recorder.
#[test]
fn a_mismatch_behind_a_call_that_times_out_is_no_hang() {
    let finished = Counter::new();
    tcp_processes(3, |comm| {
        let mut buffers = [[0u8; 24]; 4];
        let [gather_input, gather_output, scatter_input, scatter_output] =
            buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast());
        if comm.rank == 0 {
            comm.set_timeout_ms(700);
        }
        if comm.rank < 2 {
            let result = group(|| unsafe {
                ok(gxclGather(gather_input, gather_output, 8, U8, 0, comm.raw, null_mut()));
                ok(gxclScatter(scatter_input, scatter_output, 8 - comm.rank, U8, 0, comm.raw, null_mut()));
            });
            fails(result, gxclTimeout, &["rank 2"]);
            finished.add(1);
        }
        finished.wait_for(2);
    });
}
