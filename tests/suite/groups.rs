//! What a group may hold, and when its calls run.

use crate::support::*;

#[test]
fn only_the_outermost_end_runs_the_calls() {
    processes(3, |comm| {
        let mut small = [1.0];
        let mut large = vec![2.0; 200_000];
        let sent = message(comm.rank, 100_000);
        let mut received = vec![0; sent.len()];
        ok(group(|| {
            ok(comm.send(&sent, comm.next(), 0));
            ok(group(|| {
                ok(comm.sum(&mut small));
                ok(comm.sum(&mut large));
            }));
            assert_eq!(unsafe { small.as_ptr().read_volatile() }, 1.0);
            ok(comm.recv(&mut received, comm.previous(), 0));
            ok(comm.sum(&mut small));
        }));
        assert_eq!(small, [9.0]);
        assert_all(&large, 6.0);
        assert!(received == message(comm.previous(), sent.len()));
    });
}

/// All-reduces `count` ones on each of these communicators, all in one group, and checks the sums.
fn assert_grouped_sums(comms: &[Comm], count: usize) {
    let mut buffers = vec![vec![1.0; count]; comms.len()];
    ok(group(|| {
        for (comm, values) in comms.iter().zip(&mut buffers) {
            ok(comm.sum(values));
        }
    }));
    for (comm, values) in comms.iter().zip(&buffers) {
        assert_all(values, comm.ranks as f32);
    }
}

#[test]
pub fn one_thread_drives_many_ranks_from_init_to_destroy() {
    isolated(|| {
        let id = unique_id();
        let mut parents = [null_mut(); 4];
        ok(group(|| {
            for (rank, parent) in parents.iter_mut().enumerate() {
                ok(unsafe { gxclCommInitRank(parent, 4, id, rank as i32) });
            }
        }));
        let mut children = [null_mut(); 4];
        ok(group(|| {
            for (rank, child) in children.iter_mut().enumerate() {
                ok(unsafe { gxclCommSplit(parents[rank], rank as i32 % 2, 0, child, null_mut()) });
            }
        }));
        let comms: Vec<_> = parents.into_iter().chain(children).map(Comm::of).collect();
        assert_grouped_sums(&comms, 1);
        assert_grouped_sums(&comms, 500_000);
        for comm in comms {
            ok(gxclCommFinalize(comm.raw));
            comm.destroy();
        }
    });
}

#[test]
fn communicators_in_one_group_may_be_listed_in_any_order() {
    processes(2, |comm| {
        let second = comm.duplicate();
        let in_own_order = if comm.rank == 0 { [comm, second] } else { [second, comm] };
        assert_grouped_sums(&in_own_order, 300_000);
    });
}

#[test]
fn a_refused_call_fails_its_whole_group_and_the_next_is_clean() {
    processes(2, |comm| {
        fails(gxclGroupEnd(), gxclInvalidUsage, &["no group"]);
        let mut value = [1.0];
        if comm.rank == 0 {
            let result = group(|| {
                ok(comm.sum(&mut value));
                assert_eq!(comm.broadcast(&mut [0], 2), gxclInvalidArgument);
            });
            fails(result, gxclInvalidArgument, &["root 2"]);
        }
        ok(group(|| ok(comm.sum(&mut value))));
        assert_eq!(value, [2.0]);
    });
}

#[test]
fn a_group_cannot_mix_blocking_and_non_blocking_communicators() {
    isolated(|| {
        let blocking = Comm::all(1)[0];
        let non_blocking = Comm::all_non_blocking(1)[0];
        let result = group(|| {
            ok(blocking.barrier());
            let _ = non_blocking.barrier();
        });
        fails(result, gxclInvalidArgument, &["non-blocking"]);
    });
}

#[test]
fn a_group_cannot_mix_an_init_with_communication() {
    isolated(|| {
        let comm = Comm::all(1)[0];
        let mut made = null_mut();
        let result = group(|| {
            ok(unsafe { gxclCommInitRank(&mut made, 1, unique_id(), 0) });
            let _ = comm.barrier();
        });
        fails(result, gxclInvalidUsage, &["init"]);
        assert!(made.is_null());
    });
}

#[test]
fn a_group_copies_its_operators_and_counts_when_the_call_is_made() {
    isolated(|| unsafe {
        let comm = Comm::all(1)[0].raw;
        let mut scalar = 3f32;
        let mut op = 0;
        ok(gxclRedOpCreatePreMulSum(&mut op, (&raw mut scalar).cast(), F32, 1, comm));
        let mut values = [2f32, 5.0];
        let buffer = values.as_mut_ptr().cast();
        let mut counts = [1];
        ok(group(|| {
            ok(gxclReduceScatterv(buffer, buffer, counts.as_ptr(), F32, op, comm, null_mut()));
            ok(gxclRedOpDestroy(op, comm));
            counts.as_mut_ptr().write_volatile(2);
            (&raw mut scalar).write_volatile(0.0);
        }));
        assert_eq!(values, [6.0, 5.0]);
    });
}
