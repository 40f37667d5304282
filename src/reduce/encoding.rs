//! The forms in which the values of a reduction travel between ranks.

use super::compression::{COMPRESSION_BLOCK_ELEMENTS, INT8_BLOCK_BYTES};
use crate::types::{ElementType, Operator};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// An array of elements.
    Plain(ElementType),
    /// The blocks of an int8 compressed sum. The last is padded.
    Int8Blocks,
}

impl Encoding {
    /// The size of so many values.
    #[inline]
    pub fn bytes(self, values: usize) -> usize {
        match self {
            Self::Plain(element) => values * element.bytes(),
            Self::Int8Blocks => values.div_ceil(COMPRESSION_BLOCK_ELEMENTS) * INT8_BLOCK_BYTES,
        }
    }
}

/// The smallest encodings that keep the bits of a reduction's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encodings {
    /// For one rank's input.
    pub input: Encoding,
    /// For a result over some of the ranks.
    pub partial: Encoding,
    /// For the result over all ranks.
    pub result: Encoding,
}

impl Encodings {
    /// Those of a call that only moves data.
    pub const BYTES: Self = Self::all(Encoding::Plain(ElementType::U8));

    const fn all(encoding: Encoding) -> Self {
        Self { input: encoding, partial: encoding, result: encoding }
    }

    pub fn of(element: ElementType, operator: Operator) -> Self {
        let plain = Encoding::Plain(element);
        let wide = Encoding::Plain(element.widened());
        match operator {
            // The result is one of the inputs, so nothing is rounded.
            Operator::Min | Operator::Max => Self::all(plain),
            // Only its own rank knows an input's scalar, so the input travels as the product.
            Operator::PreMulSum => Self { result: plain, ..Self::all(wide) },
            Operator::Bf16Sum => Self { partial: wide, ..Self::all(Encoding::Plain(ElementType::Bf16)) },
            Operator::Int8Sum => Self { partial: wide, ..Self::all(Encoding::Int8Blocks) },
            _ => Self { partial: wide, ..Self::all(plain) },
        }
    }
}
