//! The rules of reduction, written as plainly as possible and sharing no code with the kernels. It is slow, and
//! meant for checking results.

use crate::types::{ElementType, Operator};
use half::{bf16, f16};

/// The bytes that reducing `inputs`, one for each rank, must give. `scalars` holds each rank's scalar for a
/// pre-multiplied sum, and is otherwise ignored.
///
/// # Panics
/// If the operator does not apply to the type, or the inputs are missing or of unequal length.
pub fn reduce(element: ElementType, operator: Operator, inputs: &[&[u8]], scalars: &[&[u8]]) -> Vec<u8> {
    assert!(operator.applies_to(element) && inputs.iter().all(|input| input.len() == inputs[0].len()));
    let element = match element {
        ElementType::Complex64 => ElementType::F32,
        ElementType::Complex128 => ElementType::F64,
        other => other,
    };
    let width = element.bytes();
    let read =
        |bytes: &[u8]| Value::decode(element, bytes[..width].iter().rfold(0, |all, &byte| all << 8 | u64::from(byte)));
    let mut output = Vec::with_capacity(inputs[0].len());
    for at in (0..inputs[0].len()).step_by(width) {
        let leaf = |rank: usize| match operator {
            Operator::PreMulSum => read(&inputs[rank][at..]).combine(Operator::Product, read(scalars[rank])),
            _ => read(&inputs[rank][at..]),
        };
        let mut value = tree(operator, 0, inputs.len(), &leaf);
        if operator == Operator::Average {
            value = value.divide(element, inputs.len());
        }
        output.extend_from_slice(&value.encode(element).to_le_bytes()[..width]);
    }
    output
}

/// The bits of the element nearest to `value`; for a complex type, of one part. Types that are only moved take
/// it as an integer.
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

/// The number in the bytes of one element; for a complex type, of one part. Types that are only moved count as
/// integers. An integer above 2^53 is rounded.
pub fn value(element: ElementType, bytes: &[u8]) -> f64 {
    use ElementType::*;
    let element = match element {
        Complex64 => F32,
        Complex128 => F64,
        F8E8M0Fnu | F4E2M1FnX2 => U8,
        other => other,
    };
    match Value::decode(element, bytes.iter().rfold(0, |all, &byte| all << 8 | u64::from(byte))) {
        Value::Truth(truth) => truth.into(),
        Value::Integer(integer) => integer as f64,
        Value::Single(single) => single.into(),
        Value::Double(double) => double,
    }
}

fn tree(operator: Operator, first: usize, end: usize, leaf: &impl Fn(usize) -> Value) -> Value {
    if end - first == 1 {
        return leaf(first);
    }
    let split = first + (1 << (end - first - 1).ilog2());
    tree(operator, first, split, leaf).combine(operator, tree(operator, split, end, leaf))
}

#[derive(Clone, Copy)]
enum Value {
    Truth(bool),
    /// Right in as many low bits as the type has.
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
        let unused = 64 - 8 * element.bytes();
        match element {
            Bool => Self::Truth(bits != 0),
            I8 | I16 | I32 | I64 => Self::Integer(((bits << unused) as i64 >> unused).into()),
            U8 | U16 | U32 | U64 => Self::Integer((bits << unused >> unused).into()),
            F64 => Self::Double(f64::from_bits(bits)),
            F32 => Self::Single(f32::from_bits(bits as u32)),
            F16 => Self::Single(f16::from_bits(bits as u16).to_f32()),
            Bf16 => Self::Single(bf16::from_bits(bits as u16).to_f32()),
            _ => Self::Single(Float8::of(element).decode(bits as u8)),
        }
    }

    fn encode(self, element: ElementType) -> u64 {
        match (self, element) {
            (Self::Truth(truth), _) => truth.into(),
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
            (Self::Truth(a), Self::Truth(b)) => Self::Truth(match operator {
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
        // An integer sum wraps to its type first.
        match if element.is_integer() { Self::decode(element, self.encode(element)) } else { self } {
            Self::Integer(sum) => Self::Integer(sum / ranks as i128),
            Self::Single(sum) => Self::Single(sum / ranks as f32),
            Self::Double(sum) => Self::Double(sum / ranks as f64),
            Self::Truth(_) => unreachable!("truth has no average"),
        }
    }
}

struct Float8 {
    mantissa_bits: i32,
    bias: i32,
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

    /// Searches the codes, which rise with their values, for the nearest.
    fn encode(&self, value: f32) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let (mut low, mut high) = (0, self.largest);
        while low < high {
            let code = low + (high - low) / 2;
            let midpoint = (self.decode(code) + self.decode(code + 1)) / 2.0;
            if value.abs() < midpoint || (value.abs() == midpoint && code % 2 == 0) {
                high = code;
            } else {
                low = code + 1;
            }
        }
        let unsigned = self.infinity.filter(|_| value.is_infinite()).unwrap_or(low);
        if value.is_sign_negative() && unsigned | 0x80 != self.nan { unsigned | 0x80 } else { unsigned }
    }
}
