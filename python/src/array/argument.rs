//! An array that is an argument of a call.
#![allow(unsafe_code)]

use super::memory::{Memory, Owner, Refusal};
use super::{buffer_protocol, dlpack, torch};
use crate::errors::invalid_argument;
use gxcl::ElementType;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Contiguous host memory, which stays valid for as long as this lives.
pub struct Array {
    pub start: *mut u8,
    /// The number of elements.
    pub len: usize,
    pub element: ElementType,
    _owner: Owner,
}

// SAFETY: this type never follows the pointer, and the owner can be dropped on any thread.
unsafe impl Send for Array {}
// SAFETY: as above.
unsafe impl Sync for Array {}

impl Array {
    /// `name` is that of the argument. With `dtype`, the bytes count as that type, whatever the object's own is.
    pub fn borrow(name: &str, object: &Bound<'_, PyAny>, access: Access, dtype: Option<ElementType>) -> PyResult<Self> {
        let py = object.py();
        let Some(memory) = find_memory(object) else {
            let type_name = object.get_type().name()?;
            let message = format!("`{name}` is a {type_name}, and must have the buffer protocol or DLPack");
            return Err(PyTypeError::new_err(message));
        };
        match memory.and_then(|memory| Self::check(memory, access, dtype)) {
            Ok(array) => Ok(array),
            Err(Refusal::Because(reason)) => Err(invalid_argument(py, format_args!("`{name}` {reason}"))),
            Err(Refusal::Exception(cause)) => {
                let refusal = invalid_argument(py, format_args!("`{name}` does not give its memory: {cause}"));
                refusal.set_cause(py, Some(cause));
                Err(refusal)
            }
        }
    }

    fn check(memory: Memory, access: Access, dtype: Option<ElementType>) -> Result<Self, Refusal> {
        let refuse = |reason: &str| Err(Refusal::Because(reason.to_owned()));
        if !memory.is_contiguous {
            return refuse("is not contiguous in row-major order; pass a contiguous copy");
        }
        if access == Access::Write && memory.is_read_only {
            return refuse("is read-only, and the call writes to it");
        }
        let Some(element) = dtype.or(memory.element) else {
            return refuse("has a type or a byte order that gxcl lacks; pass dtype=\"uint8\" to move its bytes");
        };
        if !memory.bytes.is_multiple_of(element.bytes()) {
            return refuse(&format!("has {} bytes, which is no whole number of {element} elements", memory.bytes));
        }
        Ok(Self { start: memory.start, len: memory.bytes / element.bytes(), element, _owner: memory.owner })
    }
}

/// Returns `None` if the object is no array of any kind. The fastest way comes first.
fn find_memory(object: &Bound<'_, PyAny>) -> Option<Result<Memory, Refusal>> {
    if buffer_protocol::is_offered_by(object) {
        return Some(buffer_protocol::memory_of(object));
    }
    if let Some(torch) = torch::Torch::if_tensor(object) {
        return Some(torch.memory_of(object));
    }
    dlpack::is_offered_by(object).then(|| dlpack::memory_of(object))
}
