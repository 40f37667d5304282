//! The operators, for the values that a reduction accumulates in: scalars, and arrays of them.

/// The operators as numbers, because a const generic cannot be an enum.
pub mod op {
    pub const SUM: u8 = 0;
    pub const PRODUCT: u8 = 1;
    pub const MIN: u8 = 2;
    pub const MAX: u8 = 3;
    pub const AND: u8 = 4;
    pub const OR: u8 = 5;
    pub const XOR: u8 = 6;
    pub const AVERAGE: u8 = 7;
    pub const PRE_MUL_SUM: u8 = 8;
}

/// A partial result of a reduction, for one element or for a block of them.
pub trait Accumulator: Copy {
    /// Returns a value in which every element is the scalar with these bits.
    fn splat(bits: u64) -> Self;
    /// Computes one node of the reduction tree. Averages and pre-multiplied sums add.
    fn combine<const OP: u8>(self, other: Self) -> Self;
    /// Turns a sum into an average.
    fn divide(self, ranks: u32) -> Self;
}

macro_rules! integers {
    ($($type:ty => $divided_as:ty),*) => {$(
        impl Accumulator for $type {
            #[inline(always)]
            fn splat(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                match OP {
                    op::PRODUCT => self.wrapping_mul(other),
                    op::MIN => self.min(other),
                    op::MAX => self.max(other),
                    op::AND => self & other,
                    op::OR => self | other,
                    op::XOR => self ^ other,
                    _ => self.wrapping_add(other),
                }
            }

            #[inline(always)]
            fn divide(self, ranks: u32) -> Self {
                (self as $divided_as / ranks as $divided_as) as Self
            }
        }
    )*};
}

// Small integers are divided in f32, which the compiler can vectorise. The result is exact: a quotient that is not whole
// is at least 1/ranks from a whole number, which is far more than the rounding error.
integers!(u8 => f32, i8 => f32, u16 => f32, i16 => f32, u32 => u32, i32 => i32, u64 => u64, i64 => i64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Accumulator for $type {
            #[inline(always)]
            fn splat(bits: u64) -> Self {
                Self::from_bits(bits as _)
            }

            #[inline(always)]
            fn combine<const OP: u8>(self, other: Self) -> Self {
                // A NaN loses against a number. Equal values differ at most in the sign of zero, and -0 counts as the smaller.
                let choose = |self_wins: bool, bits_on_tie| {
                    if self == other {
                        Self::from_bits(bits_on_tie)
                    } else if self_wins | other.is_nan() {
                        self
                    } else {
                        other
                    }
                };
                match OP {
                    op::PRODUCT => self * other,
                    op::MIN => choose(self < other, self.to_bits() | other.to_bits()),
                    op::MAX => choose(self > other, self.to_bits() & other.to_bits()),
                    _ => self + other,
                }
            }

            #[inline(always)]
            fn divide(self, ranks: u32) -> Self {
                self / ranks as Self
            }
        }
    )*};
}

floats!(f32, f64);

// These are plain loops, because a closure would not inherit the kernel's instruction set and so could not inline
// intrinsics.
impl<T: Accumulator, const N: usize> Accumulator for [T; N] {
    #[inline(always)]
    fn splat(bits: u64) -> Self {
        [T::splat(bits); N]
    }

    #[inline(always)]
    fn combine<const OP: u8>(mut self, other: Self) -> Self {
        for index in 0..N {
            self[index] = self[index].combine::<OP>(other[index]);
        }
        self
    }

    #[inline(always)]
    fn divide(mut self, ranks: u32) -> Self {
        for element in &mut self {
            *element = element.divide(ranks);
        }
        self
    }
}
