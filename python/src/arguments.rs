//! The arguments that the methods of a communicator have in common.

use crate::array::{Access, Array, element_named};
use crate::call::{Arrays, BlockLayout};
use crate::errors::invalid_argument;
use gxcl::{ElementType, Operator, UniqueId};
use pyo3::prelude::*;

/// The `op` of a reduction.
#[derive(Clone, Copy)]
pub struct Op(pub Operator);

impl Op {
    pub const SUM: Self = Self(Operator::Sum);
}

impl FromPyObject<'_, '_> for Op {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: &str = object.extract()?;
        let operators = || Operator::every().filter(|&operator| operator != Operator::PreMulSum);
        operators().find(|operator| operator.name() == name).map(Self).ok_or_else(|| {
            let names = operators().map(Operator::name).collect::<Vec<_>>().join(", ");
            invalid_argument(object.py(), format_args!("`op` is {name:?}, and must be one of {names}"))
        })
    }
}

/// The `dtype` that overrides the type of a call's arrays.
#[derive(Clone, Copy)]
pub struct Dtype(ElementType);

impl FromPyObject<'_, '_> for Dtype {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name: &str = object.extract()?;
        element_named(name).map(Self).ok_or_else(|| {
            invalid_argument(object.py(), format_args!("`dtype` is {name:?}, and must be a name such as \"bfloat16\""))
        })
    }
}

pub struct Id(pub UniqueId);

impl FromPyObject<'_, '_> for Id {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let bytes: &[u8] = object.extract()?;
        let wrong_size =
            |_| invalid_argument(object.py(), format_args!("a unique id has 128 bytes, not {}", bytes.len()));
        Ok(Self(UniqueId(bytes.try_into().map_err(wrong_size)?)))
    }
}

fn borrow(name: &str, object: &Bound<'_, PyAny>, access: Access, dtype: Option<Dtype>) -> PyResult<Array> {
    Array::borrow(name, object, access, dtype.map(|Dtype(element)| element))
}

pub fn in_place(array: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyResult<Arrays> {
    Ok(Arrays::InPlace(borrow("array", array, Access::Write, dtype)?))
}

/// The root of a broadcast names its array as both buffers, and yet gxcl writes nothing there.
pub fn root_of_broadcast(array: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyResult<Arrays> {
    Ok(Arrays::InPlace(borrow("array", array, Access::Read, dtype)?))
}

pub fn send_only(array: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyResult<Arrays> {
    Ok(Arrays::SendOnly(borrow("array", array, Access::Read, dtype)?))
}

pub fn receive_only(name: &str, array: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyResult<Arrays> {
    Ok(Arrays::ReceiveOnly(borrow(name, array, Access::Write, dtype)?))
}

pub fn separate(array: &Bound<'_, PyAny>, out: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyResult<Arrays> {
    let send = borrow("array", array, Access::Read, dtype)?;
    let recv = borrow("out", out, Access::Write, dtype)?;
    if send.element != recv.element {
        let message = format!("`array` is {} and `out` is {}, but they must be alike", send.element, recv.element);
        return Err(invalid_argument(array.py(), message));
    }
    Ok(Arrays::Separate { send, recv })
}

pub fn in_place_or_separate(
    array: &Bound<'_, PyAny>,
    out: Option<&Bound<'_, PyAny>>,
    dtype: Option<Dtype>,
) -> PyResult<Arrays> {
    match out {
        Some(out) => separate(array, out, dtype),
        None => in_place(array, dtype),
    }
}

pub fn block_layout(
    py: Python<'_>,
    counts: Option<Vec<usize>>,
    displacements: Option<Vec<usize>>,
) -> PyResult<Option<BlockLayout>> {
    if counts.is_none() && displacements.is_some() {
        return Err(invalid_argument(py, "displacements need counts; give those too"));
    }
    Ok(counts.map(|counts| BlockLayout { counts, displacements }))
}
