//! One tensor of a trace.

use super::fault::Fault;
use super::format::ValueType;
use super::label::Label;
use crate::types::ElementType;

/// One tensor, which borrows the trace's bytes.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// Later records name this one as their input by this id. Several records may have the same id.
    pub id: u64,
    /// The name of the operation that computed the tensor.
    pub operation: &'a str,
    pub name: &'a str,
    pub value_type: ValueType,
    /// The elements are little-endian, and not aligned.
    pub data: &'a [u8],
    pub(super) shape: &'a [[u8; 4]],
    pub(super) children: &'a [[u8; 8]],
}

impl<'a> Record<'a> {
    /// Returns the extent of each dimension, outermost first.
    pub fn shape(&self) -> impl ExactSizeIterator<Item = usize> + DoubleEndedIterator + use<'a> {
        self.shape.iter().map(|&extent| u32::from_le_bytes(extent) as usize)
    }

    /// Returns the ids of the record's inputs.
    pub fn children(&self) -> impl ExactSizeIterator<Item = u64> + use<'a> {
        self.children.iter().map(|&id| u64::from_le_bytes(id))
    }

    /// Returns the type of the elements.
    ///
    /// A type that the format has no code for is given by a field `type=` in the record's name. That field counts only if it
    /// fits the record's code and data.
    pub fn element(&self) -> ElementType {
        match Label::field(self.name, "type").and_then(ElementType::named) {
            Some(named) if self.could_hold(named) => named,
            _ => self.value_type.element(),
        }
    }

    fn could_hold(&self, element: ElementType) -> bool {
        ValueType::of(element) == self.value_type && self.data.len().is_multiple_of(element.bytes())
    }

    /// Returns the data if `element` is its type, according to either the record's code or its name.
    pub fn data_as(&self, element: ElementType) -> Result<&'a [u8], Fault> {
        if element == self.value_type.element() || element == self.element() {
            Ok(self.data)
        } else {
            Err(Fault::OtherType { asked: element, found: self.element() })
        }
    }
}
