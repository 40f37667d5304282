//! One tensor of a trace, as a view of the file's bytes.

use super::{Fault, Label};
use crate::types::ElementType;

/// The format's code. Its low byte is the size of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType(u64);

/// Quantised types come last, so that they are read as integers and never written.
const CODES: [(u64, ElementType); 13] = {
    use ElementType::*;
    [
        (0x101, I8),
        (0x102, I16),
        (0x104, I32),
        (0x108, I64),
        (0x201, U8),
        (0x202, U16),
        (0x204, U32),
        (0x208, U64),
        (0x402, F16),
        (0x404, F32),
        (0x408, F64),
        (0x4101, I8),
        (0x4102, I16),
    ]
};

impl ValueType {
    pub fn from_code(code: u64) -> Option<Self> {
        CODES.iter().any(|known| known.0 == code).then_some(Self(code))
    }

    /// A type that has no code is written as unsigned integers; a complex number as two.
    pub fn of(element: ElementType) -> Self {
        let unsigned = 0x200 | (element.bytes() / element.parts()) as u64;
        Self(CODES.iter().find(|known| known.1 == element).map_or(unsigned, |known| known.0))
    }

    pub fn code(self) -> u64 {
        self.0
    }

    pub fn element(self) -> ElementType {
        CODES.iter().find(|known| known.0 == self.0).expect("checked when it was made").1
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub id: u64,
    pub operation: &'a str,
    pub name: &'a str,
    pub value_type: ValueType,
    /// Little-endian, and not aligned.
    pub data: &'a [u8],
    pub(super) shape: &'a [[u8; 4]],
    pub(super) children: &'a [[u8; 8]],
}

impl<'a> Record<'a> {
    /// Outermost first.
    pub fn shape(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + use<'a> {
        self.shape.iter().map(|&extent| u32::from_le_bytes(extent) as usize)
    }

    /// The ids of its inputs.
    pub fn children(&self) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        self.children.iter().map(|&id| u64::from_le_bytes(id))
    }

    /// The type that the name gives, if the data can be of that; else the format's.
    pub fn element(&self) -> ElementType {
        let named = Label::field(self.name, "type").and_then(ElementType::named);
        let fits =
            |&it: &ElementType| ValueType::of(it) == self.value_type && self.data.len().is_multiple_of(it.bytes());
        named.filter(fits).unwrap_or(self.value_type.element())
    }

    /// The data, if it is of this type: the format's, or the name's.
    pub fn data_as(&self, element: ElementType) -> Result<&'a [u8], Fault> {
        let is_of_type = [self.value_type.element(), self.element()].contains(&element);
        is_of_type.then_some(self.data).ok_or(Fault::OtherType { asked: element, found: self.element() })
    }
}
