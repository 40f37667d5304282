//! Groups, and non-blocking communicators.

use crate::support::*;

#[test]
fn only_the_outermost_end_runs_the_calls() {
    processes(3, |comm| {
        let (mut small, mut large, mut got) = ([1.0], vec![2.0; 200_000], vec![0; 100_000]);
        let (sent, previous) = (message(comm.rank, got.len()), (comm.rank + 2) % 3);
        ok(group(|| {
            ok(comm.send(&sent, (comm.rank + 1) % 3, 0));
            ok(group(|| (ok(comm.sum(&mut small)), ok(comm.sum(&mut large))).1));
            assert_eq!(unsafe { small.as_ptr().read_volatile() }, 1.0);
            ok(comm.recv(&mut got, previous, 0));
            ok(comm.sum(&mut small));
        }));
        assert!(small == [9.0] && large.iter().all(|&sum| sum == 6.0) && got == message(previous, got.len()));
    });
}

#[test]
pub fn one_thread_drives_many_ranks_from_init_to_destroy() {
    isolated(|| {
        let (id, mut raw, mut children) = (unique_id(), [null_mut(); 4], [null_mut(); 4]);
        ok(group(|| (0..4).for_each(|rank| ok(unsafe { gxclCommInitRank(&mut raw[rank], 4, id, rank as i32) }))));
        ok(group(|| {
            (0..4).for_each(|at| ok(unsafe { gxclCommSplit(raw[at], at as i32 % 2, 0, &mut children[at], null_mut()) }))
        }));
        let comms: Vec<_> = raw.into_iter().chain(children).map(Comm::of).collect();
        for count in [1, 500_000] {
            let mut values = vec![vec![1.0; count]; 8];
            ok(group(|| comms.iter().zip(&mut values).for_each(|(comm, values)| ok(comm.sum(values)))));
            assert!(comms.iter().zip(&values).all(|(comm, values)| values.iter().all(|&sum| sum == comm.ranks as f32)));
        }
        for comm in comms {
            ok(gxclCommFinalize(comm.raw));
            comm.destroy();
        }
    });
}

#[test]
fn communicators_in_one_group_may_be_listed_in_any_order() {
    processes(2, |comm| {
        let mut both = [comm, comm.split(0, 0).unwrap()];
        both.rotate_left(comm.rank);
        let mut values = [vec![1.0; 300_000], vec![1.0; 300_000]];
        ok(group(|| both.iter().zip(&mut values).for_each(|(comm, values)| ok(comm.sum(values)))));
        assert!(values.concat().iter().all(|&sum| sum == 2.0));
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
fn a_group_holds_one_sort_of_call() {
    isolated(|| {
        let (blocking, other, mut made) = (Comm::all(1)[0], Comm::begin(unique_id(), 0, 1), null_mut());
        ok(other.status_after(gxclInProgress));
        fails(group(|| (ok(blocking.barrier()), _ = other.barrier()).0), gxclInvalidArgument, &["non-blocking"]);
        let with_init =
            group(|| (ok(unsafe { gxclCommInitRank(&mut made, 1, unique_id(), 0) }), _ = blocking.barrier()).0);
        fails(with_init, gxclInvalidUsage, &["init"]);
        assert!(made.is_null());
    });
}

#[test]
fn a_group_keeps_what_it_needs_of_operators_and_counts() {
    isolated(|| unsafe {
        let (comm, mut op, mut scalar, mut values, mut counts) = (Comm::all(1)[0].raw, 0, 3f32, [2f32, 5.0], [1]);
        let buffer = values.as_mut_ptr().cast();
        ok(gxclRedOpCreatePreMulSum(&mut op, (&raw mut scalar).cast(), F32, 1, comm));
        ok(group(|| {
            ok(gxclReduceScatterv(buffer, buffer, counts.as_ptr(), F32, op, comm, null_mut()));
            ok(gxclRedOpDestroy(op, comm));
            counts.as_mut_ptr().write_volatile(2);
            (&raw mut scalar).write_volatile(0.0);
        }));
        assert_eq!(values, [6.0, 5.0]);
    });
}

#[test]
pub fn non_blocking_calls_advance_in_the_background() {
    isolated(|| {
        let id = unique_id();
        let first = Comm::begin(id, 0, 2);
        assert_eq!(first.status(), gxclInProgress);
        fails(first.barrier(), gxclInvalidArgument, &["in progress"]);
        let second = Comm::init(id, 1, 2);
        ok(first.status_after(gxclInProgress));

        for count in [1, 1_000_000, 7] {
            let mut values = vec![1.0; count];
            assert_eq!(first.sum(&mut values), gxclInProgress);
            fails(gxclCommDestroy(first.raw), gxclInvalidArgument, &["in progress"]);
            ok(second.sum(&mut vec![2.0; count]));
            ok(first.status_after(gxclInProgress));
            assert!(values.iter().all(|&sum| sum == 3.0));
        }

        let mut child = null_mut();
        assert_eq!(unsafe { gxclCommSplit(first.raw, 0, 0, &mut child, null_mut()) }, gxclInProgress);
        assert!(child.is_null());
        let sibling = second.split(0, 0).unwrap();
        ok(first.status_after(gxclInProgress));
        let child = Comm::of(unsafe { (&raw const child).read_volatile() });
        assert_eq!(group(|| [first, child].iter().for_each(|comm| ok(comm.barrier()))), gxclInProgress);
        [sibling, second].iter().for_each(|comm| ok(comm.barrier()));
        [first, child].iter().for_each(|comm| (ok(comm.status_after(gxclInProgress)), comm.destroy()).1);
    });
}

#[test]
fn a_background_failure_shows_in_the_status_and_abort_ends_a_background_call() {
    isolated(|| {
        let id = unique_id();
        let comms = [0, 1, 2].map(|rank| Comm::begin(id, rank, 3));
        comms.iter().for_each(|comm| ok(comm.status_after(gxclInProgress)));
        assert_eq!([comms[0].barrier(), comms[1].barrier()], [gxclInProgress; 2]);
        ok(gxclCommAbort(comms[1].raw));
        fails(comms[0].status_after(gxclInProgress), gxclRemoteError, &["rank 1 aborted"]);
        ok(gxclCommAbort(Comm::begin(unique_id(), 0, 2).raw));
    });
}
