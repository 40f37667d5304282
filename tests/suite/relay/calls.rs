//! The calls that a relay session supports give the usual results, and the others are refused.

use crate::support::call::{Call, Kind};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::relay::{Outcome, Session};
use crate::support::*;
use gxcl::Operator;
use std::ffi::c_int;

fn is_supported(call: &Call) -> bool {
    !matches!(call.kind, Kind::AllGatherv | Kind::ReduceScatterv)
        && !matches!(call.operator, Some(Operator::Average | Operator::PreMulSum))
}

/// Runs the conformance checks that a relay session supports.
pub fn conforms(comm: Comm) {
    for call in of_every_type_and_operator().chain(of_every_size(100_000)).filter(is_supported) {
        call.check(comm);
    }
    ok(comm.barrier());
}

#[test]
fn collectives_have_the_usual_bits() {
    for ranks in [1, 3, 5] {
        Session::new(ranks).run(Outcome::Succeeded, conforms);
    }
}

/// Passes messages around a ring in one group with an all-reduce. They are sent and received in opposite orders.
fn check_matching_by_tag(comm: Comm) {
    const SIZES: [usize; 4] = [0, 1, 70_000, 3 * MIB];
    let sent = SIZES.map(|len| message(comm.rank, len));
    let mut received = SIZES.map(|len| vec![0; len]);
    let mut values = [1.0; 5];
    ok(group(|| {
        for (tag, buffer) in received.iter_mut().enumerate() {
            ok(comm.recv(buffer, comm.previous(), tag as u64));
        }
        ok(comm.sum(&mut values));
        for (tag, bytes) in sent.iter().enumerate().rev() {
            ok(comm.send(bytes, comm.next(), tag as u64));
        }
    }));
    assert!(received == SIZES.map(|len| message(comm.previous(), len)));
    assert_all(&values, comm.ranks as f32);
}

fn check_receives_from_any_source(comm: Comm) {
    if comm.rank > 0 {
        ok(comm.send(&[comm.rank as u8], 0, 9));
        return;
    }
    for _ in 1..comm.ranks {
        let mut byte = [9];
        let mut source = -1;
        ok(comm.recv_any(&mut byte, 9, &mut source));
        assert_eq!(c_int::from(byte[0]), source);
    }
}

#[test]
fn messages_match_by_tag_and_source_on_any_number_of_rails() {
    for rails in [1, 3] {
        isolated(|| {
            set_env("GX1_P2P_RAILS", rails);
            Session::new(3).run(Outcome::Succeeded, |comm| {
                check_matching_by_tag(comm);
                check_receives_from_any_source(comm);
            });
        });
    }
}

#[test]
fn what_a_session_does_not_support_is_refused_without_effect() {
    Session::new(2).run(Outcome::Succeeded, |comm| unsafe {
        let input = [1f32; 2];
        let mut output = [1f32; 2];
        let buffer = output.as_mut_ptr().cast();
        let average = gxclRedOp_t::gxclAvg as c_int;
        fails(gxclAllReduce(buffer, buffer, 2, F32, average, comm.raw, null_mut()), gxclInvalidUsage, &["relay"]);
        let counts = [1, 1];
        let result = gxclAllGatherv(input.as_ptr().cast(), buffer, counts.as_ptr(), null(), F32, comm.raw, null_mut());
        fails(result, gxclInvalidUsage, &["relay", "AlltoAllv"]);
        fails(gxclCommSplit(comm.raw, 0, 0, &mut null_mut(), null_mut()), gxclInvalidUsage, &["relay"]);
        fails(comm.try_shrink(&[comm.next() as c_int], 0).unwrap_err(), gxclInvalidUsage, &["relay"]);
        fails(comm.sum(&mut vec![0.0; 200 * MIB]), gxclInvalidArgument, &["2^30"]);
        fails(gxclCommSetRelayTimeout(comm.raw, 0), gxclInvalidArgument, &["1 or more"]);
        comm.assert_sums(3);
    });
}

#[test]
fn a_direct_communicator_has_no_relay_timeout() {
    processes(1, |comm| fails(gxclCommSetRelayTimeout(comm.raw, 5), gxclInvalidUsage, &["no relay session"]));
}

#[test]
fn a_lone_rank_has_nobody_to_receive_from() {
    Session::new(1).run(Outcome::Failed, |comm| {
        fails(comm.recv_any(&mut [0], 0, &mut 0), gxclInvalidUsage, &["only one rank"]);
    });
}

#[test]
fn a_mismatch_of_collectives_names_both_calls() {
    Session::new(3).run(Outcome::Failed, |comm| {
        let count = if comm.rank == 2 { 5 } else { 4 };
        let result = comm.sum(&mut vec![0.0; count]);
        fails(result, gxclInvalidUsage, &["rank 2 called AllReduce(count 5, float32, sum)", "count 4"]);
    });
}

#[test]
fn a_compressed_sum_is_named_as_the_all_reduce_that_it_is() {
    Session::new(2).run(Outcome::Failed, |comm| {
        let mut op = 0;
        ok(unsafe { gxclRedOpCreateCompressedSum(&mut op, comm.rank as i32 + 1, comm.raw) });
        let mut values = [1f32; 4];
        let buffer = values.as_mut_ptr().cast();
        let result = unsafe { gxclAllReduce(buffer, buffer, 4, F32, op, comm.raw, null_mut()) };
        fails(result, gxclInvalidUsage, &["rank 1 called AllReduce(count 4, float32, int8sum)", "bf16sum"]);
    });
}

#[test]
fn a_mismatch_of_a_send_and_its_receive_names_both_calls() {
    Session::new(2).run(Outcome::Failed, |comm| {
        if comm.rank == 0 {
            // The mismatch may show here already, and does at the latest in the receive.
            let _ = comm.send(&[0; 4], 1, 0);
        }
        fails(comm.recv(&mut [0; 5], comm.next(), 0), gxclInvalidUsage, &["rank 0 called Send(count 4", "count 5"]);
    });
}
