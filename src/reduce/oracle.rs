//! The rules of reduction, written as plainly as possible and sharing no code with the kernels. It is slow, and
//! meant for checking results.

use crate::types::{ElementType, Operator};
use half::{bf16, f16};

/// Returns the bytes that reducing `inputs`, one for each rank, must give.
///
/// `scalars` holds each rank's factor in a pre-multiplied sum, and is otherwise ignored.
///
/// # Panics
/// It panics if the operator does not apply to the type, or if the inputs are missing or of unequal length.
pub fn reduce(element: ElementType, operator: Operator, inputs: &[&[u8]], scalars: &[&[u8]]) -> Vec<u8> {
    assert!(operator.applies_to(element));
    assert!(inputs.iter().all(|input| input.len() == inputs[0].len()));
    match operator {
        Operator::Bf16Sum => return compressed_sum(element, inputs, round_to_bf16),
        Operator::Int8Sum => return compressed_sum(element, inputs, round_to_int8),
        _ => {}
    }
    let element = match element {
        ElementType::Complex64 => ElementType::F32,
        ElementType::Complex128 => ElementType::F64,
        other => other,
    };
    let width = element.bytes();
    let read = |bytes: &[u8]| Value::decode(element, little_endian(&bytes[..width]));
    let mut output = Vec::with_capacity(inputs[0].len());
    for offset in (0..inputs[0].len()).step_by(width) {
        let leaf = |rank: usize| match operator {
            Operator::PreMulSum => read(&inputs[rank][offset..]).combine(Operator::Product, read(scalars[rank])),
            _ => read(&inputs[rank][offset..]),
        };
        let mut value = tree(operator, 0, inputs.len(), &leaf);
        if operator == Operator::Average {
            value = value.divide(element, inputs.len());
        }
        output.extend_from_slice(&value.encode(element).to_le_bytes()[..width]);
    }
    output
}

/// Rounds each input, adds them by the tree, and rounds the sum: first as the inputs were, and then to the element type.
fn compressed_sum(element: ElementType, inputs: &[&[u8]], round: fn(&mut [f32])) -> Vec<u8> {
    let width = element.bytes();
    let mut rounded_inputs = Vec::new();
    for input in inputs {
        let mut values: Vec<f32> = input.chunks(width).map(|bytes| value(element, bytes) as f32).collect();
        round(&mut values);
        rounded_inputs.push(values);
    }
    let sum_at = |index: usize| {
        let leaf = |rank: usize| Value::Single(rounded_inputs[rank][index]);
        let Value::Single(sum) = tree(Operator::Sum, 0, inputs.len(), &leaf) else {
            unreachable!("the leaves are f32")
        };
        sum
    };
    let mut sums: Vec<f32> = (0..inputs[0].len() / width).map(sum_at).collect();
    round(&mut sums);
    let mut output = Vec::new();
    for sum in sums {
        output.extend_from_slice(&Value::Single(sum).encode(element).to_le_bytes()[..width]);
    }
    output
}

fn round_to_bf16(values: &mut [f32]) {
    for value in values {
        *value = bf16::from_f32(*value).to_f32();
    }
}

fn round_to_int8(values: &mut [f32]) {
    for block in values.chunks_mut(32) {
        if block.iter().any(|value| !value.is_finite()) {
            block.fill(f32::NAN);
            continue;
        }
        let scale = block.iter().map(|value| value.abs()).fold(0.0, f32::max) / 127.0;
        for value in block {
            let integer = if scale == 0.0 { 0 } else { (*value / scale).round_ties_even() as i32 };
            *value = integer.clamp(-127, 127) as f32 * scale;
        }
    }
}

/// Returns the bits of the element that is nearest to `value`.
///
/// For a complex type these are the bits of one part. Types that have no arithmetic take the value as an integer.
pub fn nearest(element: ElementType, value: f64) -> u64 {
    use ElementType::*;
    match element {
        F64 | Complex128 => value.to_bits(),
        Bool => u64::from(value > 0.0),
        Complex64 => Value::Single(value as f32).encode(F32),
        _ if element.is_integer() || matches!(element, F8E8M0Fnu | F4E2M1FnX2) => value as i64 as u64,
        _ => Value::Single(value as f32).encode(element),
    }
}

/// Returns the number that the bytes of one element stand for.
///
/// For a complex type `bytes` is one part. Types that have no arithmetic count as integers. An integer above 2^53 is
/// rounded.
pub fn value(element: ElementType, bytes: &[u8]) -> f64 {
    use ElementType::*;
    let element = match element {
        Complex64 => F32,
        Complex128 => F64,
        F8E8M0Fnu | F4E2M1FnX2 => U8,
        other => other,
    };
    match Value::decode(element, little_endian(bytes)) {
        Value::Boolean(boolean) => boolean.into(),
        Value::Integer(integer) => integer as f64,
        Value::Single(single) => single.into(),
        Value::Double(double) => double,
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    let mut bits = 0;
    for &byte in bytes.iter().rev() {
        bits = (bits << 8) | u64::from(byte);
    }
    bits
}

/// Reduces the ranks from `first` to just before `end`, splitting them after the largest power of two.
fn tree(operator: Operator, first: usize, end: usize, leaf: &impl Fn(usize) -> Value) -> Value {
    if end - first == 1 {
        return leaf(first);
    }
    let split = first + (1 << (end - first - 1).ilog2());
    let left = tree(operator, first, split, leaf);
    let right = tree(operator, split, end, leaf);
    left.combine(operator, right)
}

/// One element, in the type that the reduction accumulates in.
#[derive(Clone, Copy)]
enum Value {
    Boolean(bool),
    /// Only as many low bits count as the element type has.
    Integer(i128),
    Single(f32),
    Double(f64),
}

macro_rules! combine_floats {
    ($operator:expr, $a:expr, $b:expr) => {
        match $operator {
            Operator::Product => $a * $b,
            Operator::Min | Operator::Max if $a.is_nan() => $b,
            Operator::Min | Operator::Max if $b.is_nan() => $a,
            Operator::Min => std::cmp::min_by($a, $b, |a, b| a.total_cmp(b)),
            Operator::Max => std::cmp::max_by($a, $b, |a, b| a.total_cmp(b)),
            _ => $a + $b,
        }
    };
}

impl Value {
    fn decode(element: ElementType, bits: u64) -> Self {
        use ElementType::*;
        let unused_bits = 64 - 8 * element.bytes();
        match element {
            Bool => Self::Boolean(bits != 0),
            I8 | I16 | I32 | I64 => Self::Integer(((bits << unused_bits) as i64 >> unused_bits).into()),
            U8 | U16 | U32 | U64 => Self::Integer((bits << unused_bits >> unused_bits).into()),
            F64 => Self::Double(f64::from_bits(bits)),
            F32 => Self::Single(f32::from_bits(bits as u32)),
            F16 => Self::Single(f16::from_bits(bits as u16).to_f32()),
            Bf16 => Self::Single(bf16::from_bits(bits as u16).to_f32()),
            _ => Self::Single(Float8::of(element).decode(bits as u8)),
        }
    }

    fn encode(self, element: ElementType) -> u64 {
        match (self, element) {
            (Self::Boolean(boolean), _) => boolean.into(),
            (Self::Integer(integer), _) => integer as u64,
            (Self::Double(x), _) if x.is_nan() => 0x7ff8_0000_0000_0000,
            (Self::Double(x), _) => x.to_bits(),
            (Self::Single(x), ElementType::F32) if x.is_nan() => 0x7fc0_0000,
            (Self::Single(x), ElementType::F32) => x.to_bits().into(),
            (Self::Single(x), ElementType::F16) if x.is_nan() => 0x7e00,
            (Self::Single(x), ElementType::F16) => f16::from_f32(x).to_bits().into(),
            (Self::Single(x), ElementType::Bf16) if x.is_nan() => 0x7fc0,
            (Self::Single(x), ElementType::Bf16) => bf16::from_f32(x).to_bits().into(),
            (Self::Single(x), _) => Float8::of(element).encode(x).into(),
        }
    }

    fn combine(self, operator: Operator, other: Self) -> Self {
        use Operator::*;
        match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => Self::Boolean(match operator {
                Product | Min | BitAnd => a && b,
                BitXor => a != b,
                _ => a || b,
            }),
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(match operator {
                Product => a.wrapping_mul(b),
                Min => a.min(b),
                Max => a.max(b),
                BitAnd => a & b,
                BitOr => a | b,
                BitXor => a ^ b,
                _ => a.wrapping_add(b),
            }),
            (Self::Single(a), Self::Single(b)) => Self::Single(combine_floats!(operator, a, b)),
            (Self::Double(a), Self::Double(b)) => Self::Double(combine_floats!(operator, a, b)),
            _ => unreachable!("all leaves have one type"),
        }
    }

    fn divide(self, element: ElementType, ranks: usize) -> Self {
        // An integer sum wraps to the range of its type before it is divided.
        let sum = if element.is_integer() { Self::decode(element, self.encode(element)) } else { self };
        match sum {
            Self::Integer(sum) => Self::Integer(sum / ranks as i128),
            Self::Single(sum) => Self::Single(sum / ranks as f32),
            Self::Double(sum) => Self::Double(sum / ranks as f64),
            Self::Boolean(_) => unreachable!("booleans have no average"),
        }
    }
}

/// The bit layout of an 8-bit float.
struct Float8 {
    mantissa_bits: i32,
    bias: i32,
    /// The code of the largest finite value.
    largest: u8,
    infinity: Option<u8>,
    nan: u8,
}

impl Float8 {
    fn of(element: ElementType) -> Self {
        match element {
            ElementType::F8E4M3Fn => Self { mantissa_bits: 3, bias: 7, largest: 0x7e, infinity: None, nan: 0x7f },
            ElementType::F8E5M2 => Self { mantissa_bits: 2, bias: 15, largest: 0x7b, infinity: Some(0x7c), nan: 0x7e },
            ElementType::F8E4M3Fnuz => Self { mantissa_bits: 3, bias: 8, largest: 0x7f, infinity: None, nan: 0x80 },
            ElementType::F8E5M2Fnuz => Self { mantissa_bits: 2, bias: 16, largest: 0x7f, infinity: None, nan: 0x80 },
            _ => unreachable!("{element} is not an 8-bit float with arithmetic"),
        }
    }

    fn decode(&self, code: u8) -> f32 {
        let unsigned = code & 0x7f;
        let exponent = i32::from(unsigned) >> self.mantissa_bits;
        let mantissa = i32::from(unsigned) % (1 << self.mantissa_bits);
        let significand = if exponent == 0 { mantissa } else { mantissa + (1 << self.mantissa_bits) };
        let magnitude = match unsigned {
            _ if Some(unsigned) == self.infinity => f32::INFINITY,
            _ if unsigned > self.largest || code == self.nan => f32::NAN,
            _ => significand as f32 * 2f32.powi(exponent.max(1) - self.bias - self.mantissa_bits),
        };
        if code == unsigned { magnitude } else { -magnitude }
    }

    /// Finds the nearest code by bisection, which works because the codes rise with their values.
    fn encode(&self, value: f32) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let mut low = 0;
        let mut high = self.largest;
        while low < high {
            let code = low + (high - low) / 2;
            let midpoint = (self.decode(code) + self.decode(code + 1)) / 2.0;
            if value.abs() < midpoint || (value.abs() == midpoint && code.is_multiple_of(2)) {
                high = code;
            } else {
                low = code + 1;
            }
        }
        let unsigned = match self.infinity {
            Some(infinity) if value.is_infinite() => infinity,
            _ => low,
        };
        // In a type without negative zero, that code is the NaN.
        let negated = unsigned | 0x80;
        if value.is_sign_negative() && negated != self.nan { negated } else { unsigned }
    }
}
