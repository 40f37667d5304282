//! Instructions that only compute.

use super::Values;
use half::f16;

pub type Function = Box<dyn Fn(&mut Values, [&Values; 3]) + Send + Sync>;

fn each(mask: u64, function: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Option<Function> {
    Some(Box::new(move |out, [a, b, c]| {
        (0..32).for_each(|lane| out[lane] = function(a[lane], b[lane], c[lane]) & mask)
    }))
}

/// Of a type such as `u32`.
pub fn bits_of(name: &str) -> Option<u32> {
    if name == "pred" { Some(1) } else { name.get(1..)?.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits)) }
}

fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// The hardware gives this NaN, whatever went in.
fn result(value: f32) -> u64 {
    if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
}

/// `parts` are those of an opcode, such as `["add", "s32"]`.
pub fn function(parts: &[&str]) -> Option<Function> {
    let (&kind, modifiers) = parts.split_last()?;
    let bits = bits_of(kind)?;
    let (mask, is_unsigned) = (u64::MAX >> (64 - bits), kind.starts_with('u'));
    let is_integer = !kind.starts_with('f');
    match (modifiers, kind) {
        (["mov"] | ["cvta", "to", "global"], _) => each(mask, |a, _, _| a),
        (["selp"], _) => each(mask, |a, b, c| if c != 0 { a } else { b }),
        (["add", "rn"], "f32") => each(mask, |a, b, _| result(float(a) + float(b))),
        (["div", "rn"], "f32") => each(mask, |a, b, _| result(float(a) / float(b))),
        (["setp", "nan"], "f32") => each(1, |a, b, _| (float(a).is_nan() || float(b).is_nan()).into()),
        (["cvt", "f32"], "f16") => each(u64::MAX, |a, _, _| result(f16::from_bits(a as u16).to_f32())),
        (["cvt", "rn", "f16"], "f32") => {
            each(0xffff, |a, _, _| if float(a).is_nan() { 0x7fff } else { f16::from_f32(float(a)).to_bits().into() })
        }
        (["cvt", "rn", "f32"], "u32") => each(mask, |a, _, _| result(a as u32 as f32)),
        _ if !is_integer => None,
        (["add"], _) => each(mask, |a, b, _| a.wrapping_add(b)),
        (["sub"], _) => each(mask, |a, b, _| a.wrapping_sub(b)),
        (["mul", "lo"], _) => each(mask, |a, b, _| a.wrapping_mul(b)),
        (["mad", "lo"], _) => each(mask, |a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        (["neg"], _) => each(mask, |a, _, _| a.wrapping_neg()),
        (["not"], _) => each(mask, |a, _, _| !a),
        (["and"], _) => each(mask, |a, b, _| a & b),
        (["or"], _) => each(mask, |a, b, _| a | b),
        (["xor"], _) => each(mask, |a, b, _| a ^ b),
        (["shl"], _) => each(mask, |a, b, _| a.checked_shl(b as u32).unwrap_or(0)),
        (["setp", "eq"], _) => each(1, move |a, b, _| (a & mask == b & mask).into()),
        (["setp", "ne"], _) => each(1, move |a, b, _| (a & mask != b & mask).into()),
        _ if !is_unsigned => None,
        (["shr"], _) => each(mask, move |a, b, _| (a & mask).checked_shr(b as u32).unwrap_or(0)),
        (["div"], _) => each(mask, move |a, b, _| (a & mask).checked_div(b & mask).unwrap_or(mask)),
        (["rem"], _) => each(mask, move |a, b, _| (a & mask).checked_rem(b & mask).unwrap_or(mask)),
        (["min"], _) => each(mask, move |a, b, _| (a & mask).min(b & mask)),
        (["max"], _) => each(mask, move |a, b, _| (a & mask).max(b & mask)),
        (["mul", "wide"], "u32") => each(u64::MAX, move |a, b, _| (a & mask) * (b & mask)),
        (["setp", "lt"], _) => each(1, move |a, b, _| (a & mask < b & mask).into()),
        (["setp", "le"], _) => each(1, move |a, b, _| (a & mask <= b & mask).into()),
        (["setp", "gt"], _) => each(1, move |a, b, _| (a & mask > b & mask).into()),
        (["setp", "ge"], _) => each(1, move |a, b, _| (a & mask >= b & mask).into()),
        (["cvt", to], _) if to.starts_with('u') => each(mask & u64::MAX >> (64 - bits_of(to)?), |a, _, _| a),
        _ => None,
    }
}
