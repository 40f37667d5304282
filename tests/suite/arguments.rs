//! A call with bad arguments gets an error code and a message, and leaves the communicator as it was.

use crate::support::*;
use gxcl::{ElementType, Operator};
use std::ffi::c_void;

const NO_STREAM: *mut c_void = null_mut();

/// Gives `calls` a communicator and a buffer of 4096 bytes, and checks that they change neither. Only rank 0 makes the
/// calls, so if one of them took a sequence number, the next collective would be a mismatch.
fn without_effect(calls: impl Fn(gxclComm_t, *mut c_void)) {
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
fn collectives_and_transfers() {
    without_effect(|comm, buffer| unsafe {
        let output = buffer.byte_add(2048);
        let result = gxclAllReduce(null(), output, 1, F32, SUM, comm, NO_STREAM);
        fails(result, gxclInvalidArgument, &["AllReduce", "rank 0", "send buffer is NULL"]);
        refused(gxclAllGather(buffer, null_mut(), 1, F32, comm, NO_STREAM), "receive buffer is NULL");
        let not_a_stream = buffer;
        refused(gxclAllReduce(buffer, output, 1, F32, SUM, comm, not_a_stream), "stream");
        for bad in [-1, 12, 63, 73, i32::MAX, i32::MIN] {
            let result = gxclAllReduce(buffer, output, 1, bad, SUM, comm, NO_STREAM);
            fails(result, gxclInvalidArgument, &["rank 0", "gxclDataType_t"]);
            refused(gxclAllReduce(buffer, output, 0, F32, bad, comm, NO_STREAM), "operator");
            refused(gxclBroadcast(buffer, output, 1, F32, bad, comm, NO_STREAM), "root");
            refused(gxclSend(buffer, 1, F32, bad, comm, NO_STREAM), "peer");
            refused(gxclRecv(buffer, 1, F32, bad, comm, NO_STREAM), "peer");
        }
        for count in [usize::MAX, usize::MAX / 4 + 2, 1 << 60] {
            refused(gxclAllReduce(buffer, buffer, count, F32, SUM, comm, NO_STREAM), "overflow");
            refused(gxclSend(buffer, count, F32, 1, comm, NO_STREAM), "overflow");
        }
        refused(gxclGather(buffer, null_mut(), 1 << 56, U8, 1, comm, NO_STREAM), "overflow");
        refused(gxclAllReduce(buffer, buffer.byte_add(4), 2, F32, SUM, comm, NO_STREAM), "overlap");
        refused(gxclAllGather(buffer.byte_add(8), buffer, 2, F32, comm, NO_STREAM), "overlap");
        refused(gxclReduceScatter(buffer, buffer.byte_add(8), 2, F32, SUM, comm, NO_STREAM), "overlap");
        refused(gxclAlltoAll(buffer.byte_add(8), buffer, 2, F32, comm, NO_STREAM), "overlap");
    });
}

#[test]
fn operators_that_have_no_meaning_for_a_type() {
    without_effect(|comm, buffer| unsafe {
        for element in ElementType::ALL {
            for operator in Operator::ALL {
                if operator.applies_to(element) {
                    continue;
                }
                let result = match operator.c_value() {
                    Some(op) => gxclAllReduce(buffer, buffer, 1, element.c_value(), op, comm, NO_STREAM),
                    None => gxclRedOpCreatePreMulSum(&mut 0, buffer, element.c_value(), 1, comm),
                };
                fails(result, gxclInvalidArgument, &["no meaning", element.name()]);
            }
        }
    });
}

#[test]
fn compressed_sums() {
    without_effect(|comm, buffer| unsafe {
        let mut op = 0;
        refused(gxclRedOpCreateCompressedSum(null_mut(), 1, comm), "op");
        for format in [0, 3, -1] {
            refused(gxclRedOpCreateCompressedSum(&mut op, format, comm), "gxclCompression_t");
        }
        ok(gxclRedOpCreateCompressedSum(&mut op, 2, comm));
        refused(gxclAllReduce(buffer, buffer, 1, U8, op, comm, NO_STREAM), "no meaning");
        refused(gxclReduce(buffer, buffer, 1, F32, op, 0, comm, NO_STREAM), "only AllReduce");
        refused(gxclReduceScatter(buffer, buffer, 1, F32, op, comm, NO_STREAM), "only AllReduce");
        ok(gxclRedOpDestroy(op, comm));
        refused(gxclAllReduce(buffer, buffer, 1, F32, op, comm, NO_STREAM), "destroyed");
    });
}

#[test]
fn created_operators() {
    without_effect(|comm, buffer| unsafe {
        let other_comm = Comm::all(1)[0].raw;
        let mut op = 0;
        refused(gxclRedOpCreatePreMulSum(&mut op, null_mut(), F32, 1, comm), "scalar");
        refused(gxclRedOpCreatePreMulSum(null_mut(), buffer, F32, 1, comm), "op");
        refused(gxclRedOpCreatePreMulSum(&mut op, buffer, F32, 2, comm), "Residence");
        ok(gxclRedOpCreatePreMulSum(&mut op, buffer, F32, 1, comm));
        refused(gxclAllReduce(buffer, buffer, 1, I32, op, comm, NO_STREAM), "created for float32");
        refused(gxclAllReduce(buffer, buffer, 1, F32, op, other_comm, NO_STREAM), "another communicator");
        ok(gxclRedOpDestroy(op, comm));
        refused(gxclRedOpDestroy(op, comm), "destroyed");
        refused(gxclRedOpDestroy(SUM, comm), "operator 0");
    });
}

#[test]
fn variable_counts() {
    without_effect(|comm, buffer| unsafe {
        let output = buffer.byte_add(2048);
        let two_each = [2, 2];
        let counts = two_each.as_ptr();
        let all_to_all = |send_counts: [usize; 2], send_starts: [usize; 2], recv, recv_starts: [usize; 2]| {
            let send_counts = send_counts.as_ptr();
            let send_starts = send_starts.as_ptr();
            gxclAlltoAllv(buffer, send_counts, send_starts, recv, counts, recv_starts.as_ptr(), F32, comm, NO_STREAM)
        };
        refused(gxclAllGatherv(buffer, output, null(), null(), F32, comm, NO_STREAM), "NULL");
        refused(all_to_all([1, 2], [0, 2], output, [0, 2]), "itself");
        refused(all_to_all([2, usize::MAX], [0, 2], output, [0, 2]), "overflow");
        refused(all_to_all([2, 2], [0, usize::MAX - 1], output, [0, 2]), "overflow");
        refused(all_to_all([2, 2], [0, 2], output, [0, 1]), "overlap");
        refused(all_to_all([2, 2], [0, 2], buffer, [2, 0]), "overlap");
        refused(gxclReduceScatterv(buffer, buffer.byte_add(4), counts, F32, SUM, comm, NO_STREAM), "overlap");
        refused(gxclAllGatherv(buffer.byte_add(8), buffer, counts, null(), F32, comm, NO_STREAM), "overlap");
    });
}

#[test]
fn init_and_queries() {
    without_effect(|comm, _| unsafe {
        let id = unique_id();
        // This starts as a valid handle, to show that a failed init stores NULL.
        let mut made = comm;
        for (ranks, rank) in [(0, 0), (-1, 0), (4097, 0), (2, 2), (2, -1)] {
            refused(gxclCommInitRank(&mut made, ranks, id, rank), "out of range");
            assert!(made.is_null());
        }
        refused(gxclCommInitRank(&mut made, 1, gxclUniqueId { internal: [3; 128] }, 0), "unique id");
        refused(gxclCommInitRankConfig(&mut made, 1, id, 0, &mut config(2)), "blocking");
        let mut uninitialized = gxclConfig_t { magic: 0, ..config(1) };
        refused(gxclCommInitRankConfig(&mut made, 1, id, 0, &mut uninitialized), "INITIALIZER");
        refused(gxclCommInitAll(&mut made, 0, null()), "out of range");
        refused(gxclCommSplit(comm, -2, 0, &mut made, null_mut()), "color");
        let results_with_null_output = [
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
        assert_eq!(results_with_null_output, [gxclInvalidArgument; 10]);
        // The refused calls have not used the id up, and the configs of older and later headers are accepted.
        let mut older = gxclConfig_t { size: 20, ..config(1) };
        ok(gxclCommInitRankConfig(&mut made, 1, id, 0, &mut older));
        let mut later = gxclConfig_t { size: 4000, ..config(1) };
        ok(gxclCommInitRankConfig(&mut made, 1, unique_id(), 0, &mut later));
    });
}
