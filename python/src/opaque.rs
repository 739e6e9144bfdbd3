//! Attributes that `torch.compile` cannot look into.

use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};

/// An object whose attribute `"of KEY"` evaluates `compute("KEY")` on every read.
///
/// Dynamo would trace a Python property once. It takes an extension's attribute for data, and so reads it again, outside the
/// graph, before every run of the compiled code.
#[pyclass(frozen)]
pub struct OpaqueAttributes {
    compute: Py<PyAny>,
}

#[pymethods]
impl OpaqueAttributes {
    #[new]
    fn new(compute: Py<PyAny>) -> Self {
        Self { compute }
    }

    fn __getattr__<'py>(&self, name: Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        // Libraries probe every object for names of their own.
        match name.to_str()?.strip_prefix("of ") {
            Some(key) => self.compute.bind(name.py()).call1((key,)),
            None => Err(PyAttributeError::new_err(name.unbind())),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.compute)
    }
}
