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
}

use Operator::*;

impl Operator {
    pub const ALL: [Self; 9] = [Sum, Product, Min, Max, BitAnd, BitOr, BitXor, Average, PreMulSum];

    /// Whether the operator has a meaning for the type.
    pub const fn applies_to(self, element: ElementType) -> bool {
        match element {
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
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
