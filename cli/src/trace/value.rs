//! Reads and prints the single numbers in a record.

use gxcl::trace::Record;
use gxcl::{ElementType, oracle};
use std::fmt;

/// One element, or one part of a complex element.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub element: ElementType,
    pub bytes: &'a [u8],
}

pub fn values<'a>(record: &Record<'a>) -> impl ExactSizeIterator<Item = Value<'a>> + use<'a> {
    values_in(record.data, record.element())
}

pub fn values_in(data: &[u8], element: ElementType) -> impl ExactSizeIterator<Item = Value<'_>> {
    data.chunks_exact(value_bytes(element)).map(move |bytes| Value { element, bytes })
}

pub fn value_bytes(element: ElementType) -> usize {
    element.bytes() / element.parts()
}

impl Value<'_> {
    pub fn to_f64(self) -> f64 {
        oracle::value(self.element, self.bytes)
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.element, <[u8; 8]>::try_from(self.bytes)) {
            // An f64 would round these two.
            (ElementType::I64, Ok(word)) => i64::from_le_bytes(word).fmt(f),
            (ElementType::U64, Ok(word)) => u64::from_le_bytes(word).fmt(f),
            (_, Ok(_double)) => write!(f, "{:?}", self.to_f64()),
            (element, _) if element.is_integer() => self.to_f64().fmt(f),
            // As an f32, a narrower float prints without spurious digits.
            _ => write!(f, "{:?}", self.to_f64() as f32),
        }
    }
}
