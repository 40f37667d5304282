//! Every collective, type and operator gives the oracle's bits, and writes nothing but its output.

use crate::support::call::{Call, Kind, input};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::{ElementType, Operator, oracle};

pub fn check_every_size(comm: Comm, largest_count: usize) {
    for call in of_every_size(largest_count) {
        call.check(comm);
    }
}

/// Checks that a row gives the same bits alone as at any offset of a batch of any size.
fn check_batch_invariance(comm: Comm) {
    for element in [ElementType::F32, ElementType::Bf16, ElementType::F16, ElementType::F64] {
        let sum = |bytes: &mut [u8]| {
            let buffer = bytes.as_mut_ptr().cast();
            let count = bytes.len() / element.bytes();
            ok(unsafe { gxclAllReduce(buffer, buffer, count, element.c_value(), SUM, comm.raw, null_mut()) });
        };
        let row = input(element, comm.rank, 7);
        let mut alone = row.clone();
        sum(&mut alone);
        for (count, offset) in [(128, 1), (1000, 0), (1000, 873), (40_000, 19_950), (300_001, 5), (300_001, 299_874)] {
            let mut batch = message(comm.rank, count * element.bytes());
            let start = offset * element.bytes();
            batch[start..][..row.len()].copy_from_slice(&row);
            sum(&mut batch);
            assert!(batch[start..][..row.len()] == alone, "{element} at {offset} of {count}");
        }
    }
}

/// Runs all the conformance checks on one rank.
pub fn conforms(comm: Comm) {
    for call in of_every_type_and_operator() {
        call.check(comm);
    }
    let largest_count = if comm.ranks > 3 { 100_000 } else { 400_000 };
    check_every_size(comm, largest_count);
    check_batch_invariance(comm);
}

#[test]
fn one_process() {
    processes(1, conforms);
}

#[test]
fn two_processes() {
    processes(2, conforms);
}

#[test]
fn three_processes() {
    processes(3, conforms);
}

#[test]
fn five_processes() {
    processes(5, conforms);
}

#[test]
fn eight_processes() {
    processes(8, conforms);
}

#[test]
fn four_threads() {
    threads(4, conforms);
}

#[test]
fn the_inputs_of_these_tests_expose_the_order_of_a_sum() {
    for element in [ElementType::F32, ElementType::F64, ElementType::Bf16] {
        for ranks in [3, 5] {
            let inputs: Vec<_> = (0..ranks).map(|rank| input(element, rank, 7)).collect();
            let mut slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
            let in_order = oracle::reduce(element, Operator::Sum, &slices, &[]);
            slices.rotate_left(1);
            let rotated = oracle::reduce(element, Operator::Sum, &slices, &[]);
            assert_ne!(in_order, rotated, "{element} at {ranks}");
        }
    }
}

#[test]
fn sixty_four_ranks() {
    processes(64, |comm| {
        for (seed, count) in [1, 63, 3000].into_iter().enumerate() {
            for kind in Kind::ALL {
                Call::new(kind, ElementType::F32, count, seed).check(comm);
            }
        }
        Call::new(Kind::AllReduce, ElementType::Bf16, 600_000, 0).check(comm);
    });
}

/// Ranks that only send run ahead of slow ones, and reuse their step headers and data buffers many times.
#[test]
fn ranks_that_drift_apart_still_agree() {
    const KINDS: [Kind; 4] = [Kind::Broadcast, Kind::Gather, Kind::Scatter, Kind::Reduce];
    const COUNTS: [usize; 5] = [5, 0, 300, 70_000, 40];
    processes(3, |comm| {
        for index in 0..3000 {
            let kind = KINDS[index / 50 % KINDS.len()];
            let count = COUNTS[index % COUNTS.len()];
            Call::new(kind, ElementType::U8, count, index / 37).check(comm);
            if (index + comm.rank * 31) % 97 == 0 {
                sleep_ms(2);
            }
        }
    });
}

/// Sets the MXCSR register, and returns its earlier control bits.
#[cfg(target_arch = "x86_64")]
fn swap_float_mode(mode: u32) -> u32 {
    const EXCEPTION_FLAGS: u32 = 0x3f;
    let mut before = 0u32;
    unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut before, in(reg) &mode) };
    before & !EXCEPTION_FLAGS
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_float_mode_changes_nothing_and_is_kept() {
    const MASK_ALL_EXCEPTIONS: u32 = 0x1f80;
    const ROUND_TOWARD_ZERO: u32 = 0x6000;
    const FLUSH_TO_ZERO: u32 = 0x8000;
    const SUBNORMALS_ARE_ZERO: u32 = 0x0040;
    const UNUSUAL_MODE: u32 = MASK_ALL_EXCEPTIONS | ROUND_TOWARD_ZERO | FLUSH_TO_ZERO | SUBNORMALS_ARE_ZERO;
    processes(2, |comm| {
        for count in [2, 100_000] {
            let subnormal = f32::from_bits(3);
            let term_of_inexact_sum = if comm.rank == 0 { 1.0 } else { 1.5 * f32::EPSILON };
            let mut values = [subnormal, term_of_inexact_sum].repeat(count / 2);
            let default_mode = swap_float_mode(UNUSUAL_MODE);
            let result = comm.sum(&mut values);
            let mode_after_call = swap_float_mode(default_mode);
            assert_eq!(mode_after_call, UNUSUAL_MODE);
            ok(result);
            assert!(values == [f32::from_bits(6), 1.0 + 2.0 * f32::EPSILON].repeat(count / 2));
        }
    });
}

#[test]
#[ignore = "slow tier: needs 9 GiB of memory"]
fn counts_above_two_to_the_32() {
    const PERIOD: usize = 4099;
    const COUNT: usize = (1 << 32) + PERIOD;
    let period_times =
        |factor: u8| -> Vec<u8> { message(0, PERIOD).iter().map(|byte| byte.wrapping_mul(factor)).collect() };
    let sum = period_times(3);
    let holds_the_sum = |bytes: &[u8]| bytes.chunks(PERIOD).all(|chunk| sum.starts_with(chunk));
    processes(2, |comm| {
        let mut bytes = period_times(comm.rank as u8 + 1).repeat(COUNT / PERIOD + 1);
        bytes.truncate(COUNT);
        let buffer = bytes.as_mut_ptr().cast();
        ok(unsafe { gxclAllReduce(buffer, buffer, COUNT, U8, SUM, comm.raw, null_mut()) });
        assert!(holds_the_sum(&bytes));

        if comm.rank == 1 {
            bytes.fill(0);
        }
        ok(comm.broadcast(&mut bytes, 0));
        assert!(holds_the_sum(&bytes));

        if comm.rank == 1 {
            bytes.fill(0);
        }
        ok(comm.transfer(&mut bytes, 0, 1));
        assert!(holds_the_sum(&bytes));
    });
}

/// Outputs of this size are written with streaming stores.
#[test]
fn outputs_that_bypass_the_caches() {
    const KINDS: [Kind; 4] = [Kind::AllGather, Kind::AlltoAll, Kind::AllGatherv, Kind::AlltoAllv];
    processes(3, |comm| {
        for (seed, kind) in KINDS.into_iter().enumerate() {
            for in_place in [false, true] {
                Call { in_place, ..Call::new(kind, ElementType::U8, 9 * MIB + 77, seed) }.check(comm);
            }
        }
    });
}
