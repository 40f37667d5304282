//! Small grouped calls over links, which run together.

use crate::support::call::{Call, Kind, Kind::*, Stream};
use crate::support::*;
use gxcl::ElementType;

fn over_tcp(ranks: usize, test: impl Fn(Comm)) {
    isolated(|| {
        set_env("GXCL_TRANSPORTS", "tcp");
        processes(ranks, test);
    });
}

/// Each check wraps the rest, so that it looks at its output only after the group has ended.
fn check_in_one_group(comm: Comm, calls: &[Call]) {
    let Some((call, rest)) = calls.split_first() else { return ok(gxclGroupEnd()) };
    call.check_through(comm, &mut vec![0; call.memory_needed(comm.ranks)], |memory, make| {
        ok(make(memory.as_mut_ptr(), Stream::default()));
        check_in_one_group(comm, rest);
    });
}

#[test]
fn ranks_need_not_group_their_calls_alike() {
    const KINDS: [Kind; 9] =
        [AllReduce, AllGather, ReduceScatter, AlltoAll, Gather, Scatter, Broadcast, Reduce, AlltoAllv];
    for ranks in [2, 3, 4, 7] {
        over_tcp(ranks, |comm| {
            let call = |index: usize| {
                let element = [ElementType::F32, ElementType::Bf16][index % 2];
                let count = if index % 37 == 36 { 20_000 } else { [1, 500, 33, 7, 200][index % 5] };
                // The seed chooses the root, which stays for a while.
                let seed = index * ranks + index / 30;
                Call { in_place: index.is_multiple_of(3), ..Call::new(KINDS[index / 70], element, count, seed) }
            };
            let calls: Vec<_> = (0..70 * KINDS.len()).map(call).collect();
            for turn in 0..3 {
                for calls in calls.chunks([100, 1, 13, 100][(comm.rank * turn + turn / 2) % 4]) {
                    ok(gxclGroupStart());
                    check_in_one_group(comm, calls);
                }
            }
        });
    }
}

#[test]
fn a_call_sees_the_results_of_earlier_ones() {
    over_tcp(3, |comm| {
        let mut values = [1.0; 4];
        ok(group(|| [0..1, 1..3, 3..4, 0..2, 1..4].into_iter().for_each(|part| ok(comm.sum(&mut values[part])))));
        assert_eq!(values, [9.0, 27.0, 9.0, 9.0]);
    });
}

/// The root's writes are cut short once the socket is full, wherever in a frame that is.
#[test]
fn a_late_reader_gets_every_frame() {
    over_tcp(2, |comm| {
        let expected = |index| message(index, 1000 + index % 7000);
        let mut buffers: Vec<_> = (0..6000).map(expected).collect();
        if comm.rank == 1 {
            buffers.iter_mut().for_each(|buffer| buffer.fill(0));
            sleep_ms(500);
        }
        ok(group(|| buffers.iter_mut().for_each(|buffer| ok(comm.broadcast(buffer, 0)))));
        assert!(buffers.iter().enumerate().all(|(index, buffer)| *buffer == expected(index)));
    });
}

/// Rank 1 gets rank 0's wrong packet while rank 0 is still in its first call, waiting for rank 2.
#[test]
fn a_mismatch_in_a_follower_names_both_calls() {
    over_tcp(3, |comm| {
        let (mut sent, mut gathered) = ([[0u8; 8]; 3], [[0u8; 24]; 3]);
        let mut gather = |index: usize| {
            let count = if (index, comm.rank) == (1, 0) { 5 } else { 8 };
            let (from, to) = (sent[index].as_mut_ptr().cast(), gathered[index].as_mut_ptr().cast());
            unsafe {
                match index {
                    0 => gxclGather(from, to, count, U8, 0, comm.raw, null_mut()),
                    _ => gxclAlltoAll(to, to, count, U8, comm.raw, null_mut()),
                }
            }
        };
        sleep_ms(if comm.rank == 2 { 400 } else { 0 });
        fails(group(|| (0..3).for_each(|index| ok(gather(index)))), gxclInvalidUsage, &["count 5", "count 8"]);
    });
}

/// The same, but rank 2 never comes, so the follower never enters rank 0's journal.
#[test]
fn a_wrong_follower_of_a_rank_that_fails_is_no_hang() {
    let finished = Counter::new();
    over_tcp(3, |comm| {
        let mut bytes = [[0u8; 24]; 4];
        let [a, b, c, d] = bytes.each_mut().map(|buffer| buffer.as_mut_ptr().cast());
        let calls = || unsafe {
            ok(gxclGather(a, b, 8, U8, 0, comm.raw, null_mut()));
            ok(gxclScatter(c, d, 8 - comm.rank, U8, 0, comm.raw, null_mut()));
        };
        if comm.rank == 0 {
            ok(gxclCommSetTimeout(comm.raw, 700));
        }
        if comm.rank < 2 {
            fails(group(calls), gxclTimeout, &["rank 2"]);
            finished.add(1);
        }
        finished.wait_for(2);
    });
}
