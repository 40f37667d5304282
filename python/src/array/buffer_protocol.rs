//! The memory of an object with Python's buffer protocol, such as a NumPy array or a bytearray.
#![allow(unsafe_code)]

use super::element_names::element_named;
use super::memory::{BufferExport, Memory, Owner, Refusal};
use gxcl::ElementType::{self, *};
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use std::ffi::{CStr, c_char};

pub fn is_offered_by(object: &Bound<'_, PyAny>) -> bool {
    // SAFETY: the object is alive, and the GIL is held.
    unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) != 0 }
}

pub fn memory_of(object: &Bound<'_, PyAny>) -> Result<Memory, Refusal> {
    match BufferExport::of(object) {
        Ok(export) => describe(export),
        Err(exception) => memory_of_extension_type(object).unwrap_or(Err(exception.into())),
    }
}

fn describe(export: BufferExport) -> Result<Memory, Refusal> {
    let view = export.view();
    // SAFETY: a format that is not null is a C string, which lives as long as the export.
    let format = if view.format.is_null() { b"B" } else { unsafe { CStr::from_ptr(view.format) }.to_bytes() };
    let element = element_of(format, view.itemsize as usize);
    if element.is_none() && holds_objects(format) {
        return Err(Refusal::Because("holds Python objects, which mean nothing in another process".to_owned()));
    }
    Ok(Memory {
        start: view.buf.cast(),
        bytes: view.len as usize,
        element,
        is_read_only: view.readonly != 0,
        // SAFETY: the view has been filled in by its exporter.
        is_contiguous: unsafe { ffi::PyBuffer_IsContiguous(view, b'C' as c_char) } != 0,
        owner: Owner::Buffer { _export: export },
    })
}

/// NumPy exports no buffer for a type that the protocol lacks, such as the bfloat16 of ml_dtypes. This takes the buffer of
/// a view with integers of the same size. It returns `None` if the object is no such array.
fn memory_of_extension_type(object: &Bound<'_, PyAny>) -> Option<Result<Memory, Refusal>> {
    let py = object.py();
    let dtype = object.getattr(intern!(py, "dtype")).ok()?;
    // The dtype's own `name` is computed in Python, and takes microseconds.
    let scalar_type = dtype.getattr(intern!(py, "type")).ok()?;
    let element = element_named(scalar_type.getattr(intern!(py, "__name__")).ok()?.extract().ok()?)?;
    let integers = if element.bytes() == 2 { intern!(py, "u2") } else { intern!(py, "u1") };
    let view = object.call_method1(intern!(py, "view"), (integers,)).ok()?;
    let memory = describe(BufferExport::of(&view).ok()?);
    Some(memory.map(|memory| Memory { element: Some(element), ..memory }))
}

/// Reads a format in the syntax of Python's `struct` module. gxcl's processors are all little-endian.
fn element_of(format: &[u8], item_bytes: usize) -> Option<ElementType> {
    let code = match format {
        [b'@' | b'=' | b'<', code @ ..] => code,
        code => code,
    };
    let candidates: &[ElementType] = match code {
        b"e" | b"f" | b"d" => &[F32, F16, F64],
        b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => &[I8, I16, I32, I64],
        b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c" => &[U8, U16, U32, U64],
        b"Zf" | b"Zd" | b"F" | b"D" => &[Complex64, Complex128],
        b"?" => &[Bool],
        _ => &[],
    };
    candidates.iter().copied().find(|element| element.bytes() == item_bytes)
}

/// In the format of a struct, the names of the fields stand between colons.
fn holds_objects(format: &[u8]) -> bool {
    let mut parts_outside_names = format.split(|&byte| byte == b':').step_by(2);
    parts_outside_names.any(|codes| codes.contains(&b'O'))
}
