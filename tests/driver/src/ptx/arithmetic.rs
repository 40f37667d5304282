//! The instructions that only compute.

use super::program::{Computation, LaneValues, SHARED_WINDOW};
use half::f16;

/// Applies a function in each lane, and keeps the bits of its result that are in the mask.
struct PerLane<F> {
    mask: u64,
    function: F,
}

impl<F: Fn(u64, u64, u64) -> u64 + Send + Sync> Computation for PerLane<F> {
    fn of_one_lane(&self, [a, b, c]: [u64; 3]) -> u64 {
        (self.function)(a, b, c) & self.mask
    }

    fn of_all_lanes(&self, [a, b, c]: [&LaneValues; 3]) -> LaneValues {
        std::array::from_fn(|lane| self.of_one_lane([a[lane], b[lane], c[lane]]))
    }
}

type Known = Option<Box<dyn Computation>>;

fn per_lane(mask: u64, function: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Known {
    Some(Box::new(PerLane { mask, function }))
}

/// Returns the number of bits in a PTX type such as `u32`.
pub fn bits_of(type_name: &str) -> Option<u32> {
    if type_name == "pred" {
        return Some(1);
    }
    let bits = type_name.get(1..)?.parse().ok()?;
    [8, 16, 32, 64].contains(&bits).then_some(bits)
}

fn mask_of(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Returns the bits of a result. The hardware gives the same NaN, whatever went in.
fn single_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

fn half_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff } else { f16::from_f32(value).to_bits().into() }
}

/// Returns what an opcode such as `["add", "s32"]` computes, or `None` if the interpreter does not know it.
pub fn computation(opcode: &[&str]) -> Known {
    let (&type_name, operation) = opcode.split_last()?;
    let bits = bits_of(type_name)?;
    let mask = mask_of(bits);
    match operation {
        ["mov"] | ["cvta", "to", "global"] => per_lane(mask, |a, _, _| a),
        ["cvta", "shared"] => per_lane(mask, |a, _, _| a + SHARED_WINDOW),
        ["selp"] => per_lane(mask, |a, b, c| if c != 0 { a } else { b }),
        _ if type_name.starts_with('f') || operation.iter().any(|part| part.starts_with('f')) => float(opcode),
        _ if type_name.starts_with('s') => integer(operation, mask).or_else(|| signed(operation, bits)),
        _ => integer(operation, mask).or_else(|| unsigned(operation, mask)),
    }
}

/// Returns `bfi`, which puts the low `len` bits of its first input into its second, from bit `start` up.
pub fn bit_field_insertion(type_name: &str, start: u32, len: u32) -> Known {
    let field = mask_of(len) << start;
    per_lane(mask_of(bits_of(type_name)?), move |a, b, _| b & !field | a << start & field)
}

fn float(opcode: &[&str]) -> Known {
    let double = f64::from_bits;
    let all = u64::MAX;
    match opcode {
        ["add", "rn", "f32"] => per_lane(all, |a, b, _| single_bits(single(a) + single(b))),
        ["mul", "rn", "f32"] => per_lane(all, |a, b, _| single_bits(single(a) * single(b))),
        ["div", "rn", "f32"] => per_lane(all, |a, b, _| single_bits(single(a) / single(b))),
        ["add", "rn", "f64"] => per_lane(all, move |a, b, _| (double(a) + double(b)).to_bits()),
        ["mul", "rn", "f64"] => per_lane(all, move |a, b, _| (double(a) * double(b)).to_bits()),
        ["div", "rn", "f64"] => per_lane(all, move |a, b, _| (double(a) / double(b)).to_bits()),
        ["setp", "nan", "f32"] => per_lane(all, |a, b, _| (single(a).is_nan() || single(b).is_nan()).into()),
        ["cvt", "f32", "f16"] => per_lane(all, |a, _, _| single_bits(f16::from_bits(a as u16).to_f32())),
        ["cvt", "rn", "f16", "f32"] => per_lane(all, |a, _, _| half_bits(single(a))),
        ["cvt", "rn", "f32", "u32"] => per_lane(all, |a, _, _| single_bits(a as u32 as f32)),
        ["cvt", "rn", "f64", "u32"] => per_lane(all, |a, _, _| f64::from(a as u32).to_bits()),
        _ => None,
    }
}

/// These operations are the same for signed and unsigned integers.
fn integer(operation: &[&str], mask: u64) -> Known {
    match operation {
        ["add"] => per_lane(mask, |a, b, _| a.wrapping_add(b)),
        ["sub"] => per_lane(mask, |a, b, _| a.wrapping_sub(b)),
        ["mul", "lo"] => per_lane(mask, |a, b, _| a.wrapping_mul(b)),
        ["mad", "lo"] => per_lane(mask, |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        ["neg"] => per_lane(mask, |a, _, _| a.wrapping_neg()),
        ["not"] => per_lane(mask, |a, _, _| !a),
        ["and"] => per_lane(mask, |a, b, _| a & b),
        ["or"] => per_lane(mask, |a, b, _| a | b),
        ["xor"] => per_lane(mask, |a, b, _| a ^ b),
        ["shl"] => per_lane(mask, |a, b, _| a.checked_shl(b as u32).unwrap_or(0)),
        ["setp", "eq"] => per_lane(1, move |a, b, _| (a & mask == b & mask).into()),
        ["setp", "ne"] => per_lane(1, move |a, b, _| (a & mask != b & mask).into()),
        _ => None,
    }
}

fn signed(operation: &[&str], bits: u32) -> Known {
    let value = move |register: u64| ((register << (64 - bits)) as i64) >> (64 - bits);
    match operation {
        ["shr"] => per_lane(mask_of(bits), move |a, b, _| (value(a) >> (b as u32).min(63)) as u64),
        ["setp", "lt"] => per_lane(1, move |a, b, _| (value(a) < value(b)).into()),
        ["setp", "gt"] => per_lane(1, move |a, b, _| (value(a) > value(b)).into()),
        ["cvt", to] => per_lane(mask_of(bits_of(to)?), move |a, _, _| value(a) as u64),
        _ => None,
    }
}

fn unsigned(operation: &[&str], mask: u64) -> Known {
    let bits = mask.count_ones();
    let all_ones_if = |condition| if condition { u64::MAX } else { 0 };
    match operation {
        ["shr"] => per_lane(mask, move |a, b, _| (a & mask).checked_shr(b as u32).unwrap_or(0)),
        ["div"] => per_lane(mask, move |a, b, _| (a & mask).checked_div(b & mask).unwrap_or(mask)),
        ["rem"] => per_lane(mask, move |a, b, _| (a & mask).checked_rem(b & mask).unwrap_or(mask)),
        ["min"] => per_lane(mask, move |a, b, _| (a & mask).min(b & mask)),
        ["max"] => per_lane(mask, move |a, b, _| (a & mask).max(b & mask)),
        ["mul", "wide"] => per_lane(u64::MAX, move |a, b, _| (a & mask) * (b & mask)),
        ["mul", "hi"] => per_lane(mask, move |a, b, _| ((u128::from(a & mask) * u128::from(b & mask)) >> bits) as u64),
        ["setp", "lt"] => per_lane(1, move |a, b, _| (a & mask < b & mask).into()),
        ["setp", "le"] => per_lane(1, move |a, b, _| (a & mask <= b & mask).into()),
        ["setp", "gt"] => per_lane(1, move |a, b, _| (a & mask > b & mask).into()),
        ["setp", "ge"] => per_lane(1, move |a, b, _| (a & mask >= b & mask).into()),
        ["set", "eq", "u32"] => per_lane(mask_of(32), move |a, b, _| all_ones_if(a & mask == b & mask)),
        ["set", "ge", "u32"] => per_lane(mask_of(32), move |a, b, _| all_ones_if(a & mask >= b & mask)),
        // PTX has no such comparison. Tests put it in the place of another, to disable a check.
        ["set", "always", "u32"] => per_lane(mask_of(32), |_, _, _| u64::MAX),
        ["cvt", to] => per_lane(mask & mask_of(bits_of(to)?), |a, _, _| a),
        _ => None,
    }
}
