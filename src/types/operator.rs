//! The operators of reductions, and the element types that each applies to.

use super::element::ElementType;
use std::fmt;

/// How a reduction combines the ranks' elements. The first seven are numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
    BitAnd,
    BitOr,
    BitXor,
    /// The sum divided by the number of ranks.
    Average,
    /// A sum in which each rank's input is first multiplied by that rank's scalar.
    PreMulSum,
    /// A compressed sum, for all-reduce of f32, f16 and bf16. Each input and the result are rounded to bf16.
    Bf16Sum,
    /// A compressed sum, for all-reduce of f32, f16 and bf16. Each input and the result are rounded to 8-bit integers,
    /// with one scale for each block of 32 elements.
    Int8Sum,
}

use Operator::*;

impl Operator {
    /// The operators that every reduction takes.
    pub const ALL: [Self; 9] = [Sum, Product, Min, Max, BitAnd, BitOr, BitXor, Average, PreMulSum];
    /// The operators that only all-reduce takes. They give up precision to send fewer bytes between hosts.
    pub const COMPRESSED_SUMS: [Self; 2] = [Bf16Sum, Int8Sum];
    pub(crate) const COUNT: usize = Self::ALL.len() + Self::COMPRESSED_SUMS.len();

    /// Lists [`Self::ALL`] and then [`Self::COMPRESSED_SUMS`], which is the order of their numbers.
    pub fn every() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().chain(Self::COMPRESSED_SUMS)
    }

    /// Numbers the operators from 1, so that 0 can mean none.
    #[inline(always)]
    pub(crate) fn encode(operator: Option<Self>) -> u64 {
        operator.map_or(0, |operator| operator as u64 + 1)
    }

    /// Reverses [`Self::encode`]. An unknown number gives `None` too.
    pub(crate) fn decode(code: u64) -> Option<Self> {
        Self::every().nth(code.checked_sub(1)? as usize)
    }

    pub const fn is_compressed(self) -> bool {
        matches!(self, Bf16Sum | Int8Sum)
    }

    /// Whether the result has the same bits in whatever order the inputs are combined.
    pub(crate) const fn ignores_order(self, element: ElementType) -> bool {
        element.is_integer() || matches!(element, ElementType::Bool) || matches!(self, Min | Max)
    }

    /// Whether the operator has a meaning for the type.
    pub const fn applies_to(self, element: ElementType) -> bool {
        match element {
            _ if self.is_compressed() => matches!(element, ElementType::F32 | ElementType::F16 | ElementType::Bf16),
            ElementType::F8E8M0Fnu | ElementType::F4E2M1FnX2 => false,
            ElementType::Complex64 | ElementType::Complex128 => matches!(self, Sum | Average),
            ElementType::Bool => !matches!(self, Average | PreMulSum),
            _ => element.is_integer() || !matches!(self, BitAnd | BitOr | BitXor),
        }
    }

    /// Returns the name that messages, traces and the command-line tool use.
    pub const fn name(self) -> &'static str {
        match self {
            Sum => "sum",
            Product => "prod",
            Min => "min",
            Max => "max",
            BitAnd => "band",
            BitOr => "bor",
            BitXor => "bxor",
            Average => "avg",
            PreMulSum => "mulsum",
            Bf16Sum => "bf16sum",
            Int8Sum => "int8sum",
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
