use super::*;
use crate::types::ElementType::{self, *};
use crate::types::Operator::{self, *};

/// Runs a kernel on buffers that are off every alignment, and checks that it writes nothing beyond its output.
fn fold(kernels: &Kernels, element: ElementType, operator: Operator, inputs: &[Vec<u8>]) -> Vec<u8> {
    let (mut folder, len) = (Folder::new(inputs.len()), inputs[0].len());
    let shifted: Vec<Vec<u8>> =
        inputs.iter().enumerate().map(|(rank, input)| [&vec![0; rank % 7][..], input].concat()).collect();
    for (rank, input) in inputs.iter().enumerate() {
        let bits = input[..element.bytes().min(8)].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        folder.set_scalar(rank, widen_scalar(element, bits));
    }
    let mut output = vec![0xa5; len + 131];
    let (kernel, target) = (kernels.get(element, operator).unwrap(), ViewMut::of(&mut output).slice(3, len));
    folder.fold(kernel, target, |rank| View::of(&shifted[rank][rank % 7..]));
    assert!(output[..3].iter().chain(&output[3 + len..]).all(|&byte| byte == 0xa5));
    output[3..3 + len].to_vec()
}

/// Each rank's first element is also its scalar.
fn assert_kernels_match(element: ElementType, operator: Operator, inputs: &[Vec<u8>]) {
    let slices: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    let expected = oracle::reduce(element, operator, &slices, &slices);
    for kernels in Kernels::available() {
        let got = fold(kernels, element, operator, inputs);
        if let Some(byte) = got.iter().zip(&expected).position(|(got, expected)| got != expected) {
            let at = byte / element.bytes() * element.bytes()..(byte / element.bytes() + 1) * element.bytes();
            let leaves: Vec<_> = inputs.iter().map(|input| &input[at.clone()]).collect();
            panic!(
                "{} {element} {operator} of {leaves:02x?}: {:02x?}, not {:02x?}",
                kernels.name,
                &got[at.clone()],
                &expected[at]
            );
        }
    }
}

fn operators(element: ElementType) -> impl Iterator<Item = Operator> {
    Operator::ALL.into_iter().filter(move |operator| operator.applies_to(element))
}

/// Arbitrary bits, edge cases, and moderate values whose sums cancel.
fn values(element: ElementType, count: usize, state: &mut u64) -> Vec<u8> {
    const EDGES: [f64; 10] =
        [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-40, -1e-7, 3.3e38, 65504.0, 5e-324];
    let width = element.bytes() >> usize::from(matches!(element, Complex64 | Complex128));
    let parts = std::iter::repeat_with(|| {
        *state = crate::types::mix(*state, 1);
        match *state % 8 {
            0 => state.rotate_left(17),
            1 => oracle::nearest(element, EDGES[(*state >> 8) as usize % EDGES.len()]),
            _ => oracle::nearest(element, *state as i64 as f64 / 2f64.powi(55 + (*state >> 8 & 15) as i32)),
        }
    });
    parts.flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).take(count * element.bytes()).collect()
}

#[test]
fn there_is_a_kernel_exactly_where_the_operator_has_a_meaning() {
    for (kernels, element) in
        Kernels::available().flat_map(|kernels| ElementType::ALL.map(|element| (kernels, element)))
    {
        for operator in Operator::ALL {
            assert_eq!(kernels.get(element, operator).is_some(), operator.applies_to(element), "{element} {operator}");
        }
    }
}

#[test]
fn every_kernel_matches_the_oracle() {
    let mut state = 1;
    for element in ElementType::ALL {
        for ranks in (1..=9).chain([13, 16, 23, 130]) {
            for count in [1, 7, 64, 333] {
                let inputs: Vec<_> = (0..ranks).map(|_| values(element, count, &mut state)).collect();
                operators(element).for_each(|operator| assert_kernels_match(element, operator, &inputs));
            }
        }
    }
}

#[test]
fn the_deepest_trees_match_the_oracle() {
    let mut state = 2;
    for ranks in [crate::types::MAX_RANKS - 1, crate::types::MAX_RANKS] {
        let moderate = |_| {
            state = crate::types::mix(state, 1);
            (0..17).flat_map(|lane| (state.rotate_left(lane) as i32 as f32 / 7e3).to_le_bytes()).collect()
        };
        let inputs: Vec<Vec<u8>> = (0..ranks).map(moderate).collect();
        [F32, I16, U8].into_iter().for_each(|element| assert_kernels_match(element, Average, &inputs));
    }
}

#[test]
fn every_pair_of_bytes_matches_the_oracle() {
    let inputs = [0, 8].map(|shift| (0..=u16::MAX).map(|pair| (pair >> shift) as u8).collect());
    for element in ElementType::ALL.into_iter().filter(|element| element.bytes() == 1) {
        operators(element).for_each(|operator| assert_kernels_match(element, operator, &inputs));
    }
}

#[test]
fn every_16_bit_float_matches_the_oracle() {
    let all = |change: fn(u16) -> u16| (0..=u16::MAX).flat_map(|bits| change(bits).to_le_bytes()).collect::<Vec<u8>>();
    let partners: [fn(u16) -> u16; 4] =
        [|x| x ^ 0x8000, |x| x ^ 1, |x| x.wrapping_sub(0x0403), |x| x.wrapping_mul(40503)];
    for element in [F16, Bf16] {
        for operator in operators(element) {
            assert_kernels_match(element, operator, &[all(|x| x)]);
            partners.iter().for_each(|&partner| assert_kernels_match(element, operator, &[all(|x| x), all(partner)]));
        }
    }
}

/// Worked out from the rules, not from either implementation.
#[test]
fn the_oracle_and_the_kernels_give_known_answers() {
    let single = |x: f32| u64::from(x.to_bits());
    let big = (1 << 24) as f32;
    let cases: &[(ElementType, Operator, &[u64], u64)] = &[
        // ((0+1)+(2+3))+4; from the left, each 1 would be lost.
        (F32, Sum, &[big, 0.0, 1.0, 1.0, -big].map(single), single(2.0)),
        // (0+1)+2, and (0+1+2+3)+(4+5).
        (F32, Sum, &[big, 1.0, 1.0].map(single), single(big)),
        (F32, Sum, &[big, 0.0, 0.0, 0.0, 1.0, 1.0].map(single), single(big + 2.0)),
        (F32, Sum, &[-0.0, -0.0].map(single), single(-0.0)),
        (F32, Sum, &[0xffc0_0123], 0x7fc0_0000),
        (F32, Min, &[0.0, -0.0, f32::NAN].map(single), single(-0.0)),
        (F32, Max, &[0x7f80_0001, single(-0.0), single(0.0)], single(0.0)),
        (F64, Sum, &[f64::INFINITY, f64::NEG_INFINITY].map(f64::to_bits), 0x7ff8 << 48),
        // 2048 + 1 + 1: rounded once, not at each step.
        (F16, Sum, &[0x6800, 0x3c00, 0x3c00], 0x6801),
        (F16, Sum, &[0x7bff, 0x7bff], 0x7c00),
        (F16, Average, &[0x7bff, 0x7bff], 0x7bff),
        (Bf16, Sum, &[0x0001, 0x0001], 0x0002),
        // 256 + 1 is a tie, and goes to even; 258 + 1 too.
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
            fold(Kernels::best(), element, operator, &inputs),
            bytes(&expected),
            "{element} {operator} of {leaves:x?}"
        );
        assert_kernels_match(element, operator, &inputs);
    }
}
