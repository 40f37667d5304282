//! Compares every kernel that this CPU can run with the oracle, and both with answers worked out by hand.

use super::encoding::Encoding;
use super::format::widen_scalar;
use super::oracle;
use super::reducer::Reducer;
use super::table::Kernels;
use crate::sys::{View, ViewMut};
use crate::types::ElementType::{self, *};
use crate::types::Operator::{self, *};
use crate::types::{MAX_RANKS, mix};

/// Runs a kernel on misaligned buffers, and checks that it writes nothing outside its output.
///
/// Each rank's first element is also its scalar in a pre-multiplied sum.
fn run_kernel(kernels: &Kernels, element: ElementType, operator: Operator, inputs: &[Vec<u8>]) -> Vec<u8> {
    const GUARD_BYTE: u8 = 0xa5;
    const GUARD_BEFORE: usize = 3;
    const GUARD_AFTER: usize = 128;
    let misalignment = |rank: usize| rank % 7;

    let mut reducer = Reducer::new(inputs.len());
    let mut padded_inputs = Vec::new();
    for (rank, input) in inputs.iter().enumerate() {
        let mut padded = vec![0; misalignment(rank)];
        padded.extend(input);
        padded_inputs.push(padded);

        let mut scalar = [0; 8];
        let scalar_bytes = element.bytes().min(scalar.len());
        scalar[..scalar_bytes].copy_from_slice(&input[..scalar_bytes]);
        reducer.set_scalar(rank, widen_scalar(element, u64::from_le_bytes(scalar)));
    }

    let len = inputs[0].len();
    let mut guarded = vec![GUARD_BYTE; GUARD_BEFORE + len + GUARD_AFTER];
    let output = ViewMut::of(&mut guarded).slice(GUARD_BEFORE, len);
    let kernel = kernels.get(element, operator).unwrap();
    reducer.reduce(kernel, output, |rank| View::of(&padded_inputs[rank][misalignment(rank)..]));
    assert_eq!(guarded[..GUARD_BEFORE], [GUARD_BYTE; GUARD_BEFORE]);
    assert_eq!(guarded[GUARD_BEFORE + len..], [GUARD_BYTE; GUARD_AFTER]);
    guarded[GUARD_BEFORE..][..len].to_vec()
}

fn assert_kernels_match(element: ElementType, operator: Operator, inputs: &[Vec<u8>]) {
    let slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    let expected = oracle::reduce(element, operator, &slices, &slices);
    for kernels in Kernels::available() {
        let actual = run_kernel(kernels, element, operator, inputs);
        if let Some(wrong_byte) = actual.iter().zip(&expected).position(|(actual, expected)| actual != expected) {
            let start = wrong_byte - wrong_byte % element.bytes();
            let wrong_element = start..start + element.bytes();
            let leaves: Vec<_> = inputs.iter().map(|input| &input[wrong_element.clone()]).collect();
            panic!(
                "{} {element} {operator} of {leaves:02x?}: {:02x?}, not {:02x?}",
                kernels.name,
                &actual[wrong_element.clone()],
                &expected[wrong_element]
            );
        }
    }
}

fn assert_all_operators_match(element: ElementType, inputs: &[Vec<u8>]) {
    for operator in Operator::every() {
        if operator.applies_to(element) {
            assert_kernels_match(element, operator, inputs);
        }
    }
}

/// Returns a mix of arbitrary bits, edge cases, and moderate values whose sums cancel.
fn random_elements(element: ElementType, count: usize, random: &mut u64) -> Vec<u8> {
    const EDGES: [f64; 10] =
        [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-40, -1e-7, 3.3e38, 65504.0, 5e-324];
    let part_bytes = element.bytes() / element.parts();
    let mut bytes = Vec::new();
    for _ in 0..count * element.parts() {
        *random = mix(*random, 1);
        let choice = (*random >> 8) as usize;
        let bits = match *random % 8 {
            0 => random.rotate_left(17),
            1 => oracle::nearest(element, EDGES[choice % EDGES.len()]),
            _ => oracle::nearest(element, *random as i64 as f64 / 2f64.powi(55 + (choice % 16) as i32)),
        };
        bytes.extend(&bits.to_le_bytes()[..part_bytes]);
    }
    bytes
}

#[test]
fn there_is_a_kernel_exactly_where_the_operator_has_a_meaning() {
    for kernels in Kernels::available() {
        for element in ElementType::ALL {
            for operator in Operator::every() {
                let has_kernel = kernels.get(element, operator).is_some();
                assert_eq!(has_kernel, operator.applies_to(element), "{element} {operator}");
            }
        }
    }
}

#[test]
fn every_kernel_matches_the_oracle() {
    let mut random = 1;
    for element in ElementType::ALL {
        for ranks in (1..=9).chain([13, 16, 23, 130]) {
            for count in [1, 7, 64, 333] {
                let inputs: Vec<_> = (0..ranks).map(|_| random_elements(element, count, &mut random)).collect();
                assert_all_operators_match(element, &inputs);
            }
        }
    }
}

/// Blocks whose scale is 1, subnormal, 0 and near the largest f32, with values on and beside the ties, and a short last one.
fn int8_edge_cases() -> Vec<f32> {
    let mut values = Vec::new();
    for unit in [1.0, 0.3, f32::from_bits(2), f32::from_bits(3), f32::MAX / 127.0] {
        for first in (-127..127).step_by(10) {
            values.extend([127.0 * unit, -0.0]);
            for tie in (first..first + 10).map(|integer| (integer.min(126) as f32 + 0.5) * unit) {
                values.extend([tie.next_down(), tie, tie.next_up()]);
            }
        }
    }
    for largest in [1, 63, 64, 190, 191] {
        values.extend((0..32).map(|index| -f32::from_bits(largest * index / 31)));
    }
    for spoiler in [f32::NAN, f32::NEG_INFINITY] {
        values.extend((0..32).map(|index| if index == 17 { spoiler } else { 1.0 }));
    }
    values.extend([3.0, -1.0, 0.01]);
    values
}

fn f32_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[test]
fn compressed_sums_give_the_answers_worked_out_by_hand() {
    // The scale is 2 for the first rank and 1 for the second, and 2 again for the sum.
    let inputs = [f32_bytes(&[254.0, 1.0, 3.0, -0.5, 5.0]), f32_bytes(&[0.0, 0.5, 1.5, -0.0, -127.0])];
    let slices = [&inputs[0][..], &inputs[1][..]];
    assert_eq!(oracle::reduce(F32, Int8Sum, &slices, &[]), f32_bytes(&[254.0, 0.0, 6.0, 0.0, -124.0]));
    // A bf16 has eight significant bits.
    let inputs = [f32_bytes(&[257.0, 259.0, -0.0]), f32_bytes(&[1.0, 3.0, -0.0])];
    let slices = [&inputs[0][..], &inputs[1][..]];
    assert_eq!(oracle::reduce(F32, Bf16Sum, &slices, &[]), f32_bytes(&[256.0, 264.0, -0.0]));
}

#[test]
fn compressed_sums_of_ties_and_extreme_scales_match_the_oracle() {
    let input = f32_bytes(&int8_edge_cases());
    for ranks in 1..=3 {
        for operator in Operator::COMPRESSED_SUMS {
            assert_kernels_match(F32, operator, &vec![input.clone(); ranks]);
        }
    }
}

#[test]
fn a_value_that_travels_compressed_is_rounded_as_the_kernels_round_it() {
    let convert = |kernels: &Kernels, from, input: &[u8], to: Encoding, count| {
        let mut output = vec![0; to.bytes(count)];
        kernels.convert(from, View::of(input), to, ViewMut::of(&mut output));
        output
    };
    let mut random = 3;
    let mut cases = vec![(F32, f32_bytes(&int8_edge_cases()))];
    for element in [F32, F16, Bf16] {
        cases.extend([1, 31, 32, 33, 5000].map(|count| (element, random_elements(element, count, &mut random))));
    }
    for (element, input) in cases {
        let count = input.len() / element.bytes();
        for (operator, encoding) in [(Int8Sum, Encoding::Int8Blocks), (Bf16Sum, Encoding::Plain(Bf16))] {
            if encoding == Encoding::Plain(element) {
                continue;
            }
            let expected = oracle::reduce(element, operator, &[&input], &[]);
            for kernels in Kernels::available() {
                let sent = convert(kernels, Encoding::Plain(element), &input, encoding, count);
                let sum = convert(kernels, encoding, &sent, Encoding::Plain(F32), count);
                let result = convert(kernels, Encoding::Plain(F32), &sum, encoding, count);
                let actual = convert(kernels, encoding, &result, Encoding::Plain(element), count);
                assert!(actual == expected, "{} {element} {operator} of {count}", kernels.name);
            }
        }
    }
}

#[test]
fn the_deepest_trees_match_the_oracle() {
    let mut random = 2;
    for ranks in [MAX_RANKS - 1, MAX_RANKS] {
        let mut inputs = Vec::new();
        for _ in 0..ranks {
            random = mix(random, 1);
            let moderate_value = |index| random.rotate_left(index) as i32 as f32 / 7e3;
            inputs.push((0..17).map(moderate_value).flat_map(f32::to_le_bytes).collect());
        }
        for element in [F32, I16, U8] {
            assert_kernels_match(element, Average, &inputs);
        }
    }
}

#[test]
fn every_pair_of_bytes_matches_the_oracle() {
    let low_bytes = (0..=u16::MAX).map(|pair| pair as u8).collect();
    let high_bytes = (0..=u16::MAX).map(|pair| (pair >> 8) as u8).collect();
    let inputs = [low_bytes, high_bytes];
    for element in ElementType::ALL {
        if element.bytes() == 1 {
            assert_all_operators_match(element, &inputs);
        }
    }
}

#[test]
fn every_16_bit_float_matches_the_oracle() {
    let every_value: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    // Each value meets its negation, its neighbour, a somewhat smaller value, and an unrelated one.
    let partners: [fn(u16) -> u16; 4] =
        [|bits| bits ^ 0x8000, |bits| bits ^ 1, |bits| bits.wrapping_sub(0x0403), |bits| bits.wrapping_mul(40503)];
    for element in [F16, Bf16] {
        assert_all_operators_match(element, std::slice::from_ref(&every_value));
        for partner in partners {
            let every_partner = (0..=u16::MAX).map(partner).flat_map(u16::to_le_bytes).collect();
            assert_all_operators_match(element, &[every_value.clone(), every_partner]);
        }
    }
}

/// The answers come from the rules, and from neither implementation.
#[test]
fn the_oracle_and_the_kernels_give_known_answers() {
    let single = |x: f32| u64::from(x.to_bits());
    let big = (1 << 24) as f32;
    let cases: &[(ElementType, Operator, &[u64], u64)] = &[
        // Five ranks are summed as ((0+1)+(2+3))+4. A sum from the left would lose each 1.
        (F32, Sum, &[big, 0.0, 1.0, 1.0, -big].map(single), single(2.0)),
        // Three ranks are summed as (0+1)+2, and six as (0+1+2+3)+(4+5).
        (F32, Sum, &[big, 1.0, 1.0].map(single), single(big)),
        (F32, Sum, &[big, 0.0, 0.0, 0.0, 1.0, 1.0].map(single), single(big + 2.0)),
        (F32, Sum, &[-0.0, -0.0].map(single), single(-0.0)),
        (F32, Sum, &[0xffc0_0123], 0x7fc0_0000),
        (F32, Min, &[0.0, -0.0, f32::NAN].map(single), single(-0.0)),
        (F32, Max, &[0x7f80_0001, single(-0.0), single(0.0)], single(0.0)),
        (F64, Sum, &[f64::INFINITY, f64::NEG_INFINITY].map(f64::to_bits), 0x7ff8 << 48),
        // 2048 + 1 + 1 is rounded once, and not at each step.
        (F16, Sum, &[0x6800, 0x3c00, 0x3c00], 0x6801),
        (F16, Sum, &[0x7bff, 0x7bff], 0x7c00),
        (F16, Average, &[0x7bff, 0x7bff], 0x7bff),
        (Bf16, Sum, &[0x0001, 0x0001], 0x0002),
        // 256 + 1 and 258 + 1 are ties, which go to even.
        (Bf16, Sum, &[0x4380, 0x3f80], 0x4380),
        (Bf16, Sum, &[0x4381, 0x3f80], 0x4382),
        (F8E4M3Fn, Sum, &[0xfe, 0xfe], 0xfe),
        (F8E4M3Fn, Sum, &[0x38, 0x38], 0x40),
        (F8E4M3Fn, Sum, &[0xff, 0x38], 0x7f),
        (F8E5M2, Sum, &[0x7b, 0x7b], 0x7b),
        (F8E5M2, Sum, &[0x7c, 0x3c], 0x7c),
        (F8E5M2, Sum, &[0x7c, 0xfc], 0x7e),
        (F8E4M3Fnuz, Product, &[0x40, 0x48], 0x48),
        (F8E4M3Fnuz, Product, &[0x81, 0x01], 0x00),
        (F8E5M2Fnuz, Product, &[0x40, 0x7f], 0x7f),
        (F8E5M2Fnuz, Max, &[0x80, 0x80], 0x80),
        (I8, Average, &[100, 100], -28i8 as u8 as u64),
        (I8, Average, &[-7i8 as u8 as u64, 0], -3i8 as u8 as u64),
        // The divisor is 257, not 1.
        (U8, Average, &[255; 257], 0),
        (U8, PreMulSum, &[20, 3], 153),
        (Bool, BitAnd, &[2, 1], 1),
        (Bool, BitXor, &[2, 1], 0),
    ];
    for &(element, operator, leaves, expected) in cases {
        let bytes = |bits: &u64| bits.to_le_bytes()[..element.bytes()].to_vec();
        let inputs: Vec<_> = leaves.iter().map(bytes).collect();
        assert_eq!(
            run_kernel(Kernels::best(), element, operator, &inputs),
            bytes(&expected),
            "{element} {operator} of {leaves:x?}"
        );
        assert_kernels_match(element, operator, &inputs);
    }
}
