//! What an object says about its memory.
#![allow(unsafe_code)]

use gxcl::ElementType;
use pyo3::ffi;
use pyo3::prelude::*;

pub struct Memory {
    pub start: *mut u8,
    pub bytes: usize,
    /// It is `None` for a type that gxcl lacks.
    pub element: Option<ElementType>,
    pub is_read_only: bool,
    /// Whether the elements follow each other without gaps, in row-major order.
    pub is_contiguous: bool,
    pub owner: Owner,
}

/// Why an object's memory cannot be used.
pub enum Refusal {
    /// The text completes a sentence that starts with the argument's name.
    Because(String),
    Exception(PyErr),
}

impl From<PyErr> for Refusal {
    fn from(exception: PyErr) -> Self {
        Self::Exception(exception)
    }
}

/// Keeps the memory valid.
pub enum Owner {
    Object { _reference: Py<PyAny> },
    Buffer { _export: BufferExport },
}

/// A buffer that an object has exported. It is boxed, because an exporter may point into it.
pub struct BufferExport(Box<ffi::Py_buffer>);

// SAFETY: the export is not changed after it has been made, and is released with the GIL.
unsafe impl Send for BufferExport {}
// SAFETY: as above.
unsafe impl Sync for BufferExport {}

impl BufferExport {
    pub fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let mut view = Box::new(ffi::Py_buffer::new());
        // SAFETY: both pointers are valid, and the GIL is held.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *view, ffi::PyBUF_FULL_RO) } != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        Ok(Self(view))
    }

    pub fn view(&self) -> &ffi::Py_buffer {
        &self.0
    }
}

impl Drop for BufferExport {
    fn drop(&mut self) {
        // SAFETY: the export is released once, with the GIL. Once the interpreter is shutting down, it is leaked.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&raw mut *self.0) });
    }
}
