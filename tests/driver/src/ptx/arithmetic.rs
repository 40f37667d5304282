//! The instructions that only compute.

use super::program::{Computation, WARP_SIZE};
use half::f16;

/// Makes a computation that applies `function` in each lane, and keeps the bits of its result that are in `mask`.
fn per_lane(mask: u64, function: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Option<Computation> {
    Some(Box::new(move |result, [a, b, c]| {
        for lane in 0..WARP_SIZE {
            result[lane] = function(a[lane], b[lane], c[lane]) & mask;
        }
    }))
}

/// Returns the number of bits in a PTX type such as `u32`.
pub fn bits_of(type_name: &str) -> Option<u32> {
    if type_name == "pred" {
        return Some(1);
    }
    let bits = type_name.get(1..)?.parse().ok()?;
    [8, 16, 32, 64].contains(&bits).then_some(bits)
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// Returns the bits of a result. The hardware gives the same NaN, whatever went in.
fn float_bits(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

/// Returns what an opcode such as `["add", "s32"]` computes, or `None` if the interpreter does not know it.
pub fn computation(opcode: &[&str]) -> Option<Computation> {
    let (&type_name, operation) = opcode.split_last()?;
    let mask = u64::MAX >> (64 - bits_of(type_name)?);
    let is_integer = !type_name.starts_with('f');
    let is_unsigned = type_name.starts_with('u');
    match (operation, type_name) {
        (["mov"] | ["cvta", "to", "global"], _) => per_lane(mask, |a, _, _| a),
        (["selp"], _) => per_lane(mask, |a, b, c| if c != 0 { a } else { b }),
        (["add", "rn"], "f32") => per_lane(mask, |a, b, _| float_bits(float(a) + float(b))),
        (["div", "rn"], "f32") => per_lane(mask, |a, b, _| float_bits(float(a) / float(b))),
        (["setp", "nan"], "f32") => per_lane(1, |a, b, _| (float(a).is_nan() || float(b).is_nan()).into()),
        (["cvt", "f32"], "f16") => per_lane(u64::MAX, |a, _, _| float_bits(f16::from_bits(a as u16).to_f32())),
        (["cvt", "rn", "f16"], "f32") => {
            per_lane(
                0xffff,
                |a, _, _| if float(a).is_nan() { 0x7fff } else { f16::from_f32(float(a)).to_bits().into() },
            )
        }
        (["cvt", "rn", "f32"], "u32") => per_lane(mask, |a, _, _| float_bits(a as u32 as f32)),
        // The operations below are the same for signed and unsigned integers.
        _ if !is_integer => None,
        (["add"], _) => per_lane(mask, |a, b, _| a.wrapping_add(b)),
        (["sub"], _) => per_lane(mask, |a, b, _| a.wrapping_sub(b)),
        (["mul", "lo"], _) => per_lane(mask, |a, b, _| a.wrapping_mul(b)),
        (["mad", "lo"], _) => per_lane(mask, |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        (["neg"], _) => per_lane(mask, |a, _, _| a.wrapping_neg()),
        (["not"], _) => per_lane(mask, |a, _, _| !a),
        (["and"], _) => per_lane(mask, |a, b, _| a & b),
        (["or"], _) => per_lane(mask, |a, b, _| a | b),
        (["xor"], _) => per_lane(mask, |a, b, _| a ^ b),
        (["shl"], _) => per_lane(mask, |a, b, _| a.checked_shl(b as u32).unwrap_or(0)),
        (["setp", "eq"], _) => per_lane(1, move |a, b, _| (a & mask == b & mask).into()),
        (["setp", "ne"], _) => per_lane(1, move |a, b, _| (a & mask != b & mask).into()),
        // The operations below are modelled only for unsigned integers.
        _ if !is_unsigned => None,
        (["shr"], _) => per_lane(mask, move |a, b, _| (a & mask).checked_shr(b as u32).unwrap_or(0)),
        (["div"], _) => per_lane(mask, move |a, b, _| (a & mask).checked_div(b & mask).unwrap_or(mask)),
        (["rem"], _) => per_lane(mask, move |a, b, _| (a & mask).checked_rem(b & mask).unwrap_or(mask)),
        (["min"], _) => per_lane(mask, move |a, b, _| (a & mask).min(b & mask)),
        (["max"], _) => per_lane(mask, move |a, b, _| (a & mask).max(b & mask)),
        (["mul", "wide"], "u32") => per_lane(u64::MAX, move |a, b, _| (a & mask) * (b & mask)),
        (["setp", "lt"], _) => per_lane(1, move |a, b, _| (a & mask < b & mask).into()),
        (["setp", "le"], _) => per_lane(1, move |a, b, _| (a & mask <= b & mask).into()),
        (["setp", "gt"], _) => per_lane(1, move |a, b, _| (a & mask > b & mask).into()),
        (["setp", "ge"], _) => per_lane(1, move |a, b, _| (a & mask >= b & mask).into()),
        (["cvt", to], _) if to.starts_with('u') => per_lane(mask & u64::MAX >> (64 - bits_of(to)?), |a, _, _| a),
        _ => None,
    }
}
