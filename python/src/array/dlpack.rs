//! The memory of an object with DLPack, the array libraries' protocol for sharing tensors.
//!
//! The object gives a capsule that points to a description of the tensor. gxcl keeps the capsule as it is, so the
//! capsule's own destructor frees the tensor.
#![allow(unsafe_code)]

use super::memory::{Memory, Owner, Refusal};
use gxcl::ElementType::{self, *};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use std::ffi::c_void;

const MAJOR_VERSION: u32 = 1;
const FLAG_READ_ONLY: u64 = 1;
/// These kinds of device are host memory: the CPU's, and that which CUDA or ROCm has pinned.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

/// DLPack's `DLTensor`. A capsule without a version points to a struct that starts with this.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_kind: i32,
    _device_number: i32,
    dimensions: i32,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    shape: *const i64,
    /// In elements. If it is null, the tensor is contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// DLPack's `DLManagedTensorVersioned`.
#[repr(C)]
struct VersionedTensor {
    major_version: u32,
    _minor_version: u32,
    _context: *mut c_void,
    _deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

pub fn is_offered_by(object: &Bound<'_, PyAny>) -> bool {
    object.hasattr(intern!(object.py(), "__dlpack__")).unwrap_or(false)
}

pub fn memory_of(object: &Bound<'_, PyAny>) -> Result<Memory, Refusal> {
    let capsule = export(object)?;
    let (tensor, flags) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
        let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<VersionedTensor>();
        // SAFETY: every version of the struct starts with this field, and the capsule keeps the struct alive.
        let major_version = unsafe { (*versioned.as_ptr()).major_version };
        if major_version != MAJOR_VERSION {
            return Err(Refusal::Because(format!("has DLPack {major_version}, and gxcl knows {MAJOR_VERSION}")));
        }
        // SAFETY: the version has this layout.
        let versioned = unsafe { versioned.as_ref() };
        (&versioned.tensor, versioned.flags)
    } else {
        // SAFETY: a capsule with this name points to such a struct, and keeps it alive.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, 0)
    };
    if !HOST_DEVICES.contains(&tensor.device_kind) {
        return Err(Refusal::Because("is not in host memory; copy it to the CPU first".to_owned()));
    }
    let elements: usize = tensor.shape().iter().map(|&length| length as usize).product();
    Ok(Memory {
        start: tensor.data.wrapping_add(tensor.byte_offset as usize),
        bytes: elements * tensor.element_bits() / 8,
        element: tensor.element(),
        is_read_only: flags & FLAG_READ_ONLY != 0,
        is_contiguous: elements == 0 || tensor.is_contiguous(),
        owner: Owner::Object { _reference: capsule.into_any().unbind() },
    })
}

fn export<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
    let py = object.py();
    let method = object.getattr(intern!(py, "__dlpack__"))?;
    let options = PyDict::new(py);
    options.set_item(intern!(py, "max_version"), (MAJOR_VERSION, 0))?;
    options.set_item(intern!(py, "copy"), false)?;
    let capsule = match method.call((), Some(&options)) {
        // A library from before DLPack 1.0 knows neither option, and never copies.
        Err(exception) if exception.is_instance_of::<PyTypeError>(py) => method.call0()?,
        outcome => outcome?,
    };
    Ok(capsule.cast_into()?)
}

impl Tensor {
    fn shape(&self) -> &[i64] {
        self.one_for_each_dimension(self.shape)
    }

    fn one_for_each_dimension(&self, values: *const i64) -> &[i64] {
        if values.is_null() {
            return &[];
        }
        // SAFETY: the shape and the strides have this length, and live as long as the tensor.
        unsafe { std::slice::from_raw_parts(values, self.dimensions as usize) }
    }

    fn is_contiguous(&self) -> bool {
        let strides = self.one_for_each_dimension(self.strides);
        let mut contiguous_stride = 1;
        for (&length, &stride) in self.shape().iter().zip(strides).rev() {
            if length != 1 && stride != contiguous_stride {
                return false;
            }
            contiguous_stride *= length;
        }
        true
    }

    fn element_bits(&self) -> usize {
        usize::from(self.type_bits) * usize::from(self.type_lanes)
    }

    /// The codes are those of DLPack's `DLDataTypeCode`.
    fn element(&self) -> Option<ElementType> {
        let candidates: &[ElementType] = match (self.type_code, self.type_lanes) {
            (0, 1) => &[I8, I16, I32, I64],
            (1, 1) => &[U8, U16, U32, U64],
            (2, 1) => &[F16, F32, F64],
            (4, 1) => &[Bf16],
            (5, 1) => &[Complex64, Complex128],
            (6, 1) => &[Bool],
            (10, 1) => &[F8E4M3Fn],
            (11, 1) => &[F8E4M3Fnuz],
            (12, 1) => &[F8E5M2],
            (13, 1) => &[F8E5M2Fnuz],
            (14, 1) => &[F8E8M0Fnu],
            (17, 2) => &[F4E2M1FnX2],
            _ => &[],
        };
        candidates.iter().copied().find(|element| element.bytes() * 8 == self.element_bits())
    }
}
