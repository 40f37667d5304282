//! Every collective, type and operator gives the oracle's bits, and writes nothing else.

use crate::support::call::{Call, Kind, MOVING, REDUCING, input};
use crate::support::cases::{of_every_size, of_every_type_and_operator};
use crate::support::*;
use gxcl::{ElementType, Operator, oracle};

pub fn every_size(comm: Comm, largest: usize) {
    of_every_size(largest).for_each(|call| call.check(comm));
}

/// A row gives the same bits alone as at any offset of a batch of any size.
fn batch_invariance(comm: Comm) {
    for element in [ElementType::F32, ElementType::Bf16, ElementType::F16, ElementType::F64] {
        let sum = |bytes: &mut [u8]| {
            let (buffer, count) = (bytes.as_mut_ptr().cast(), bytes.len() / element.bytes());
            ok(unsafe { gxclAllReduce(buffer, buffer, count, element.c_value(), SUM, comm.raw, null_mut()) });
        };
        let row = input(element, comm.rank, 7);
        let mut alone = row.clone();
        sum(&mut alone);
        for (count, offset) in [(128, 1), (1000, 0), (1000, 873), (40_000, 19_950), (300_001, 5), (300_001, 299_874)] {
            let (mut batch, at) = (message(comm.rank, count * element.bytes()), offset * element.bytes());
            batch[at..][..row.len()].copy_from_slice(&row);
            sum(&mut batch);
            assert!(batch[at..][..row.len()] == alone, "{element} at {offset} of {count}");
        }
    }
}

pub fn conforms(comm: Comm) {
    of_every_type_and_operator().for_each(|call| call.check(comm));
    every_size(comm, if comm.ranks > 3 { 100_000 } else { 400_000 });
    batch_invariance(comm);
}

macro_rules! at_rank_counts {
    ($($name:ident: $run:ident $ranks:expr;)*) => {$(
        #[test]
        fn $name() {
            $run($ranks, conforms);
        }
    )*};
}

at_rank_counts! {
    one_process: processes 1;
    two_processes: processes 2;
    three_processes: processes 3;
    five_processes: processes 5;
    eight_processes: processes 8;
    four_threads: threads 4;
}

#[test]
fn the_inputs_of_these_tests_expose_the_order_of_a_sum() {
    for element in [ElementType::F32, ElementType::F64, ElementType::Bf16] {
        for ranks in [3, 5] {
            let inputs: Vec<_> = (0..ranks).map(|rank| input(element, rank, 7)).collect();
            let mut slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
            let in_order = oracle::reduce(element, Operator::Sum, &slices, &[]);
            slices.rotate_left(1);
            assert_ne!(in_order, oracle::reduce(element, Operator::Sum, &slices, &[]), "{element} at {ranks}");
        }
    }
}

#[test]
fn sixty_four_ranks() {
    processes(64, |comm| {
        for (seed, count) in [1, 63, 3000].into_iter().enumerate() {
            REDUCING
                .into_iter()
                .chain(MOVING)
                .for_each(|kind| Call::new(kind, ElementType::F32, count, seed).check(comm));
        }
        Call::new(Kind::AllReduce, ElementType::Bf16, 600_000, 0).check(comm);
    });
}

/// Ranks that only send run ahead of those that are slow, around the rings of posts and slots many times.
#[test]
fn ranks_that_drift_apart_still_agree() {
    processes(3, |comm| {
        for seed in 0..3000 {
            let kind = [Kind::Broadcast, Kind::Gather, Kind::Scatter, Kind::Reduce][seed / 50 % 4];
            Call::new(kind, ElementType::U8, [5, 0, 300, 70_000, 40][seed % 5], seed / 37).check(comm);
            if (seed + comm.rank * 31) % 97 == 0 {
                sleep_ms(2);
            }
        }
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_float_mode_changes_nothing_and_is_kept() {
    // Round toward zero, flush to zero, and treat subnormal inputs as zero.
    const HOSTILE: u32 = 0x1f80 | 0x6000 | 0x8040;
    let swap_mode = |mode: u32| {
        let mut before = 0u32;
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut before, in(reg) &mode) };
        before & !0x3f
    };
    processes(2, |comm| {
        for count in [2, 100_000] {
            let pair = [f32::from_bits(3), [1.0, 1.5 * f32::EPSILON][comm.rank]];
            let mut values = pair.repeat(count / 2);
            let default = swap_mode(HOSTILE);
            let result = comm.sum(&mut values);
            assert_eq!(swap_mode(default), HOSTILE);
            ok(result);
            assert!(values == [f32::from_bits(6), 1.0 + 2.0 * f32::EPSILON].repeat(count / 2));
        }
    });
}

#[test]
#[ignore = "slow tier: needs 9 GiB of memory"]
fn counts_above_two_to_the_32() {
    const COUNT: usize = (1 << 32) + 4099;
    processes(2, |comm| {
        let period = message(0, 4099);
        let scaled = |factor: u8| period.iter().map(|byte| byte.wrapping_mul(factor)).collect::<Vec<_>>();
        let holds = |bytes: &[u8], period: Vec<u8>| bytes.chunks(period.len()).all(|chunk| period.starts_with(chunk));
        let mut bytes = scaled(comm.rank as u8 + 1).repeat(COUNT / period.len() + 1);
        bytes.truncate(COUNT);
        let buffer = bytes.as_mut_ptr().cast();
        ok(unsafe { gxclAllReduce(buffer, buffer, COUNT, U8, SUM, comm.raw, null_mut()) });
        assert!(holds(&bytes, scaled(3)));
        for through_send in [false, true] {
            if comm.rank == 1 {
                bytes.fill(0);
            }
            ok(match (through_send, comm.rank) {
                (false, _) => comm.broadcast(&mut bytes, 0),
                (true, 0) => comm.send(&bytes, 1, 0),
                (true, _) => comm.recv(&mut bytes, 0, 0),
            });
            assert!(holds(&bytes, scaled(3)));
        }
    });
}

#[test]
fn outputs_that_bypass_the_caches() {
    processes(3, |comm| {
        for (seed, kind) in [Kind::AllGather, Kind::AlltoAll, Kind::AllGatherv, Kind::AlltoAllv].into_iter().enumerate()
        {
            for in_place in [false, true] {
                Call { in_place, ..Call::new(kind, ElementType::U8, (9 << 20) + 77, seed) }.check(comm);
            }
        }
    });
}
