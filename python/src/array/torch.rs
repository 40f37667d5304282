//! The memory of a PyTorch tensor. Its DLPack export is written in Python, and takes ten times as long as this.

use super::element_names::element_named;
use super::memory::{Memory, Owner, Refusal};
use gxcl::ElementType;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyModule;

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

pub struct Torch {
    tensor_class: Py<PyAny>,
    /// The `__torch_dispatch__` of that class. A subclass with another one, such as DTensor, has no memory of its own.
    plain_dispatch: Py<PyAny>,
    dtypes: Vec<(Py<PyAny>, ElementType)>,
}

impl Torch {
    pub fn if_tensor(object: &Bound<'_, PyAny>) -> Option<&'static Self> {
        let py = object.py();
        let torch = TORCH.get_or_try_init(py, || Self::find_if_imported(py)).ok()?;
        object.is_instance(torch.tensor_class.bind(py)).ok()?.then_some(torch)
    }

    fn find_if_imported(py: Python<'_>) -> PyResult<Self> {
        let torch = py.import("sys")?.getattr("modules")?.get_item("torch")?.cast_into::<PyModule>()?;
        let tensor_class = torch.getattr("Tensor")?;
        let plain_dispatch = tensor_class.getattr("__torch_dispatch__")?.unbind();
        let mut dtypes = Vec::new();
        for (name, value) in torch.dict() {
            if let Some(element) = element_named(name.extract()?) {
                dtypes.push((value.unbind(), element));
            }
        }
        Ok(Self { tensor_class: tensor_class.unbind(), plain_dispatch, dtypes })
    }

    pub fn memory_of(&self, tensor: &Bound<'_, PyAny>) -> Result<Memory, Refusal> {
        let py = tensor.py();
        let class = tensor.get_type();
        if !class.is(&self.tensor_class) && !class.getattr(intern!(py, "__torch_dispatch__"))?.is(&self.plain_dispatch)
        {
            return Err(Refusal::Because(format!("is a {}, which only wraps other tensors", class.name()?)));
        }
        if !tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            let device = tensor.getattr("device")?;
            return Err(Refusal::Because(format!("is on the device {device}; copy it to the CPU first")));
        }
        let dtype = tensor.getattr(intern!(py, "dtype"))?;
        let element = self.dtypes.iter().find(|(known, _)| known.is(&dtype)).map(|&(_, element)| element);
        let may_be_complex = element.is_none_or(|element| element.parts() == 2);
        let is_conjugated = may_be_complex && tensor.call_method0(intern!(py, "is_conj"))?.is_truthy()?;
        if is_conjugated || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            let reason = "is a conjugated or negated view, whose memory has other values; pass a clone";
            return Err(Refusal::Because(reason.to_owned()));
        }
        Ok(Memory {
            start: std::ptr::with_exposed_provenance_mut(tensor.call_method0(intern!(py, "data_ptr"))?.extract()?),
            bytes: tensor.getattr(intern!(py, "nbytes"))?.extract()?,
            element,
            is_read_only: false,
            is_contiguous: tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()?,
            owner: Owner::Object { _reference: tensor.clone().unbind() },
        })
    }
}
