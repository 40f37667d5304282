//! Ranks that disagree on a collective all get invalid usage, and none accepts data.

use crate::support::*;
use Collective::*;
use std::ffi::c_int;

/// A call of this many elements takes the two-shot algorithm, unlike a small one.
pub const TWO_SHOT_COUNT: usize = 200_000;

#[derive(Clone, Copy)]
pub enum Collective {
    AllReduce { count: usize, datatype: c_int, op: c_int },
    BroadcastFromFirst { count: usize },
    BroadcastFromLast { count: usize },
    Barrier,
}

impl Collective {
    /// Returns how many elements of four bytes the call may touch.
    pub fn count(self) -> usize {
        match self {
            AllReduce { count, .. } | BroadcastFromFirst { count } | BroadcastFromLast { count } => count,
            Barrier => 0,
        }
    }

    fn make(self, comm: Comm, values: &mut [f32]) -> gxclResult_t {
        let buffer = values.as_mut_ptr().cast();
        let last_rank = comm.ranks as c_int - 1;
        match self {
            AllReduce { count, datatype, op } => unsafe {
                gxclAllReduce(buffer, buffer, count, datatype, op, comm.raw, null_mut())
            },
            BroadcastFromFirst { count } => unsafe { gxclBcast(buffer, count, F32, 0, comm.raw, null_mut()) },
            BroadcastFromLast { count } => unsafe { gxclBcast(buffer, count, F32, last_rank, comm.raw, null_mut()) },
            Barrier => comm.barrier(),
        }
    }
}

const fn sum(count: usize) -> Collective {
    AllReduce { count, datatype: F32, op: SUM }
}

/// A call by which a rank whose own collective succeeded must learn of the mismatch.
pub type WayToLearn = fn(Comm) -> gxclResult_t;

pub const WAYS_TO_LEARN: [WayToLearn; 3] =
    [Comm::barrier, |comm| gxclCommFinalize(comm.raw), |comm| comm.status_after(gxclSuccess)];

pub struct Mismatch {
    /// All ranks but the last make this call.
    usual: Collective,
    /// The last rank makes this call instead.
    odd: Collective,
    /// The error message must contain these words.
    pub words: [&'static str; 2],
}

impl Mismatch {
    pub fn call_of(&self, comm: Comm) -> Collective {
        if comm.rank + 1 == comm.ranks { self.odd } else { self.usual }
    }

    /// Makes this rank's call, and returns its error. If it succeeds, returns the result of `learn` instead.
    pub fn make(&self, comm: Comm, values: &mut [f32], learn: WayToLearn) -> gxclResult_t {
        let result = self.call_of(comm).make(comm, values);
        if result == gxclSuccess { learn(comm) } else { result }
    }
}

pub const MISMATCHES: [Mismatch; 9] = [
    Mismatch { usual: sum(4), odd: sum(5), words: ["count 4", "count 5"] },
    Mismatch { usual: sum(4), odd: sum(TWO_SHOT_COUNT), words: ["count 4", "count 200000"] },
    Mismatch { usual: sum(4), odd: sum(0), words: ["count 4", "count 0"] },
    Mismatch { usual: sum(4), odd: AllReduce { count: 4, datatype: I32, op: SUM }, words: ["float32", "int32"] },
    Mismatch { usual: sum(4), odd: AllReduce { count: 4, datatype: F32, op: MAX }, words: ["sum", "max"] },
    Mismatch { usual: sum(4), odd: Barrier, words: ["AllReduce", "Barrier"] },
    Mismatch {
        usual: BroadcastFromFirst { count: 4 },
        odd: BroadcastFromLast { count: 4 },
        words: ["root 0", "Broadcast"],
    },
    Mismatch {
        usual: BroadcastFromFirst { count: TWO_SHOT_COUNT },
        odd: BroadcastFromFirst { count: 4 },
        words: ["count 4", "count 200000"],
    },
    Mismatch {
        usual: BroadcastFromLast { count: 4 },
        odd: BroadcastFromFirst { count: 4 },
        words: ["root 0", "Broadcast"],
    },
];

fn check_mismatch(comm: Comm, mismatch: &Mismatch, learn: WayToLearn) {
    let own_value = comm.own_value();
    let mut values = vec![own_value; TWO_SHOT_COUNT];
    let result = mismatch.make(comm, &mut values, learn);
    fails(result, gxclInvalidUsage, &mismatch.words);
    fails(result, gxclInvalidUsage, &[&format!("rank {}", comm.ranks - 1)]);
    assert_all(&values, own_value);
    // The error is sticky.
    fails(comm.barrier(), gxclInvalidUsage, &mismatch.words);
    comm.destroy();
}

#[test]
fn every_rank_learns_of_a_mismatch_and_none_accepts_data() {
    for mismatch in &MISMATCHES {
        for ranks in [2, 3] {
            for learn in WAYS_TO_LEARN {
                processes(ranks, |comm| check_mismatch(comm, mismatch, learn));
            }
        }
    }
}

#[test]
pub fn a_long_run_of_empty_calls_neither_waits_nor_hides_a_mismatch() {
    let make_empty_calls = |comm: Comm| {
        for _ in 0..1000 {
            ok(comm.sum(&mut []));
        }
    };
    isolated(|| {
        let comms = Comm::all(2);
        make_empty_calls(comms[0]);
        make_empty_calls(comms[1]);
        ok(group(|| {
            ok(comms[0].barrier());
            ok(comms[1].barrier());
        }));
        make_empty_calls(comms[0]);
        fails(comms[1].barrier(), gxclInvalidUsage, &["out of step", "Barrier", "count 0"]);
    });
}

#[test]
fn calls_that_only_move_data_agree_on_bytes_and_not_on_types() {
    processes(2, |comm| {
        let mut value = [comm.rank as i32 + 5];
        let datatype = if comm.rank == 0 { I32 } else { U8 };
        let count = if comm.rank == 0 { 1 } else { 4 };
        ok(unsafe { gxclBcast(value.as_mut_ptr().cast(), count, datatype, 1, comm.raw, null_mut()) });
        assert_eq!(value, [6]);
    });
}

#[test]
fn variable_counts_must_agree_too() {
    processes(3, |comm| {
        let second_comm = comm.duplicate();
        let input = [0u8; 32];
        let mut output = [0u8; 32];
        let send = input.as_ptr().cast();
        let recv = output.as_mut_ptr().cast();

        let send_counts = [1, 1, 1];
        let recv_counts = if comm.rank == 2 { [1, 4, 1] } else { [1, 1, 1] };
        let result = unsafe {
            gxclAlltoAllv(
                send,
                send_counts.as_ptr(),
                null(),
                recv,
                recv_counts.as_ptr(),
                null(),
                U8,
                comm.raw,
                null_mut(),
            )
        };
        fails(result, gxclInvalidUsage, &["rank 1 sends 1 bytes to rank 2, which expects 4"]);

        let counts = if comm.rank == 2 { [2, 1, 3] } else { [1, 2, 3] };
        let result = unsafe { gxclAllGatherv(send, recv, counts.as_ptr(), null(), U8, second_comm.raw, null_mut()) };
        fails(result, gxclInvalidUsage, &["AllGatherv", "rank 2"]);
    });
}

#[test]
fn compressed_sums_of_different_formats() {
    on_each_transport(|_| {
        processes(2, |comm| {
            let mut op = 0;
            ok(unsafe { gxclRedOpCreateCompressedSum(&mut op, comm.rank as c_int + 1, comm.raw) });
            let result = AllReduce { count: 64, datatype: F32, op }.make(comm, &mut [1.0; 64]);
            fails(result, gxclInvalidUsage, &["bf16sum", "int8sum"]);
        });
    });
}
