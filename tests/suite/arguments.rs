//! Bad arguments get a code and a message, and leave the communicator as it was.

use crate::support::*;
use gxcl::{ElementType, Operator};
use std::ffi::c_void;

/// Only rank 0 makes the calls, so a sequence number that one took would show afterwards.
fn on_one_rank(calls: impl Fn(gxclComm_t, *mut c_void)) {
    processes(2, |comm| {
        let mut memory = [7u64; 512];
        if comm.rank == 0 {
            calls(comm.raw, memory.as_mut_ptr().cast());
        }
        assert_eq!(memory, [7; 512]);
        comm.assert_sums(5);
    });
}

#[track_caller]
fn refused(result: gxclResult_t, word: &str) {
    fails(result, gxclInvalidArgument, &[word]);
}

#[test]
fn collectives() {
    on_one_rank(|comm, a| unsafe {
        let (b, none) = (a.byte_add(2048), null_mut());
        fails(
            gxclAllReduce(null(), b, 1, F32, SUM, comm, none),
            gxclInvalidArgument,
            &["AllReduce", "rank 0", "send buffer is NULL"],
        );
        refused(gxclAllGather(a, none, 1, F32, comm, none), "receive buffer is NULL");
        refused(gxclAllReduce(a, b, 1, F32, SUM, comm, a), "stream");
        for bad in [-1, 12, 63, 73, i32::MAX, i32::MIN] {
            fails(gxclAllReduce(a, b, 1, bad, SUM, comm, none), gxclInvalidArgument, &["rank 0", "gxclDataType_t"]);
            refused(gxclAllReduce(a, b, 0, F32, bad, comm, none), "operator");
            refused(gxclBroadcast(a, b, 1, F32, bad, comm, none), "root");
            refused(gxclSend(a, 1, F32, bad, comm, none), "peer");
            refused(gxclRecv(a, 1, F32, bad, comm, none), "peer");
        }
        for count in [usize::MAX, usize::MAX / 4 + 2, 1 << 60] {
            refused(gxclAllReduce(a, a, count, F32, SUM, comm, none), "overflow");
            refused(gxclSend(a, count, F32, 1, comm, none), "overflow");
        }
        refused(gxclGather(a, none, 1 << 56, U8, 1, comm, none), "overflow");
        refused(gxclAllReduce(a, a.byte_add(4), 2, F32, SUM, comm, none), "overlap");
        refused(gxclAllGather(a.byte_add(8), a, 2, F32, comm, none), "overlap");
        refused(gxclReduceScatter(a, a.byte_add(8), 2, F32, SUM, comm, none), "overlap");
        refused(gxclAlltoAll(a.byte_add(8), a, 2, F32, comm, none), "overlap");
    });
}

#[test]
fn operators_without_a_meaning() {
    on_one_rank(|comm, a| unsafe {
        for (element, operator) in
            ElementType::ALL.into_iter().flat_map(|element| Operator::ALL.map(|it| (element, it)))
        {
            let result = match operator.c_value() {
                _ if operator.applies_to(element) => continue,
                Some(op) => gxclAllReduce(a, a, 1, element.c_value(), op, comm, null_mut()),
                None => gxclRedOpCreatePreMulSum(&mut 0, a, element.c_value(), 1, comm),
            };
            fails(result, gxclInvalidArgument, &["no meaning", element.name()]);
        }
    });
}

#[test]
fn created_operators() {
    on_one_rank(|comm, a| unsafe {
        let (mut op, other) = (0, Comm::all(1)[0].raw);
        refused(gxclRedOpCreatePreMulSum(&mut op, null_mut(), F32, 1, comm), "scalar");
        refused(gxclRedOpCreatePreMulSum(null_mut(), a, F32, 1, comm), "op");
        refused(gxclRedOpCreatePreMulSum(&mut op, a, F32, 2, comm), "Residence");
        ok(gxclRedOpCreatePreMulSum(&mut op, a, F32, 1, comm));
        refused(gxclAllReduce(a, a, 1, I32, op, comm, null_mut()), "created for float32");
        refused(gxclAllReduce(a, a, 1, F32, op, other, null_mut()), "another communicator");
        ok(gxclRedOpDestroy(op, comm));
        refused(gxclRedOpDestroy(op, comm), "destroyed");
        refused(gxclRedOpDestroy(SUM, comm), "operator 0");
    });
}

#[test]
fn variable_counts() {
    on_one_rank(|comm, a| unsafe {
        let (b, none, twos) = (a.byte_add(2048), null_mut(), [2, 2]);
        let exchange = |send: [usize; 2], at: [usize; 2], to, into: [usize; 2]| {
            gxclAlltoAllv(a, send.as_ptr(), at.as_ptr(), to, twos.as_ptr(), into.as_ptr(), F32, comm, none)
        };
        refused(gxclAllGatherv(a, b, null(), null(), F32, comm, none), "NULL");
        refused(exchange([1, 2], [0, 2], b, [0, 2]), "itself");
        refused(exchange([2, usize::MAX], [0, 2], b, [0, 2]), "overflow");
        refused(exchange([2, 2], [0, usize::MAX - 1], b, [0, 2]), "overflow");
        refused(exchange([2, 2], [0, 2], b, [0, 1]), "overlap");
        refused(exchange([2, 2], [0, 2], a, [2, 0]), "overlap");
        refused(gxclReduceScatterv(a, a.byte_add(4), twos.as_ptr(), F32, SUM, comm, none), "overlap");
        refused(gxclAllGatherv(a.byte_add(8), a, twos.as_ptr(), null(), F32, comm, none), "overlap");
    });
}

#[test]
fn init_and_queries() {
    on_one_rank(|comm, _| unsafe {
        let (id, mut made) = (unique_id(), comm);
        for (ranks, rank) in [(0, 0), (-1, 0), (4097, 0), (2, 2), (2, -1)] {
            refused(gxclCommInitRank(&mut made, ranks, id, rank), "out of range");
            assert!(made.is_null());
        }
        refused(gxclCommInitRank(&mut made, 1, gxclUniqueId { internal: [3; 128] }, 0), "unique id");
        refused(gxclCommInitRankConfig(&mut made, 1, id, 0, &mut config(2)), "blocking");
        refused(
            gxclCommInitRankConfig(&mut made, 1, id, 0, &mut gxclConfig_t { magic: 0, ..config(1) }),
            "INITIALIZER",
        );
        refused(gxclCommInitAll(&mut made, 0, null()), "out of range");
        refused(gxclCommSplit(comm, -2, 0, &mut made, null_mut()), "color");
        let null_outputs = [
            gxclGetVersion(null_mut()),
            gxclGetUniqueId(null_mut()),
            gxclCommInitRank(null_mut(), 1, id, 0),
            gxclCommInitFromEnv(null_mut()),
            gxclCommInitAll(null_mut(), 1, null()),
            gxclCommSplit(comm, 0, 0, null_mut(), null_mut()),
            gxclCommCount(comm, null_mut()),
            gxclCommUserRank(comm, null_mut()),
            gxclCommCuDevice(comm, null_mut()),
            gxclCommGetAsyncError(comm, null_mut()),
        ];
        assert_eq!(null_outputs, [gxclInvalidArgument; 10]);
        // None of that has used the id up, and configs from the past and the future are accepted.
        ok(gxclCommInitRankConfig(&mut made, 1, id, 0, &mut gxclConfig_t { size: 20, ..config(1) }));
        ok(gxclCommInitRankConfig(&mut made, 1, unique_id(), 0, &mut gxclConfig_t { size: 4000, ..config(1) }));
    });
}
