//! The constants of the format: how a file starts, and the codes of the element types.

use crate::types::ElementType;

/// A file starts with these bytes, and then with [`VERSION`] in little-endian order.
pub const MAGIC: [u8; 4] = *b"MTRC";
pub const VERSION: u32 = 1;
pub const FILE_HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// A type's code is the sum of its class and the size of one element.
const SIGNED: u64 = 0x100;
const UNSIGNED: u64 = 0x200;
const FLOAT: u64 = 0x400;
const QUANTISED: u64 = 0x4100;

/// One of the element types that the format has a code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueType(u64);

/// Quantised types are read as integers. They come last, so that a search by element type never chooses them for writing.
const CODES: [(u64, ElementType); 13] = [
    (SIGNED + 1, ElementType::I8),
    (SIGNED + 2, ElementType::I16),
    (SIGNED + 4, ElementType::I32),
    (SIGNED + 8, ElementType::I64),
    (UNSIGNED + 1, ElementType::U8),
    (UNSIGNED + 2, ElementType::U16),
    (UNSIGNED + 4, ElementType::U32),
    (UNSIGNED + 8, ElementType::U64),
    (FLOAT + 2, ElementType::F16),
    (FLOAT + 4, ElementType::F32),
    (FLOAT + 8, ElementType::F64),
    (QUANTISED + 1, ElementType::I8),
    (QUANTISED + 2, ElementType::I16),
];

fn element_of(code: u64) -> Option<ElementType> {
    let &(_, element) = CODES.iter().find(|&&(known, _)| known == code)?;
    Some(element)
}

impl ValueType {
    /// Returns `None` for an unknown code.
    pub fn from_code(code: u64) -> Option<Self> {
        element_of(code).is_some().then_some(Self(code))
    }

    /// Returns the type as which an element is written.
    ///
    /// An element that the format has no code for is written as an unsigned integer, and a complex number as two.
    pub fn of(element: ElementType) -> Self {
        match CODES.iter().find(|&&(_, known)| known == element) {
            Some(&(code, _)) => Self(code),
            None => Self(UNSIGNED + (element.bytes() / element.parts()) as u64),
        }
    }

    /// Returns the code in the file. Its low byte is the size of an element.
    pub fn code(self) -> u64 {
        self.0
    }

    pub fn element(self) -> ElementType {
        element_of(self.0).expect("the code was checked when the value was made")
    }
}
