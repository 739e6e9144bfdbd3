//! Where a call runs, and how that library's arrays are described and made.

use pyo3::intern;
use pyo3::prelude::*;
use tilewright::DType;

use super::array::{Array, Queue, View, dtype};
use super::failure::Result;
use super::torch::TorchDevice;

pub enum Backend {
    Torch(Py<TorchDevice>),
    /// `_arrays.NUMPY`.
    NumPy(Py<PyAny>),
}

impl Backend {
    pub fn of(backend: &Bound<'_, PyAny>) -> Self {
        match backend.cast_exact::<TorchDevice>() {
            Ok(torch) => Self::Torch(torch.clone().unbind()),
            Err(_) => Self::NumPy(backend.clone().unbind()),
        }
    }

    pub fn queue(&self, py: Python<'_>) -> PyResult<Queue> {
        match self {
            Self::Torch(torch) => torch.get().queue(py),
            Self::NumPy(_) => Ok(None),
        }
    }

    /// # Safety
    ///
    /// No Python code runs while the view is held, as the view may borrow the array's shape and strides.
    pub unsafe fn view<'a, 'py>(&self, array: &'a Array<'py>) -> Result<View<'a, 'py>> {
        match self {
            // SAFETY: the caller runs no Python while the view is held.
            Self::Torch(torch) => Ok(unsafe { torch.get().view(array) }?),
            Self::NumPy(numpy) => {
                let (address, name, shape, strides, copy): (_, Array<'py>, Vec<_>, Vec<_>, _) =
                    numpy.bind(array.py()).call_method1(intern!(array.py(), "describe"), (array,))?.extract()?;
                let dtype = dtype(name.extract()?)?;
                Ok(View { address, dtype, shape: shape.into(), strides: strides.into(), _copy: Some(copy) })
            }
        }
    }

    /// A new row-major array, and its address.
    pub fn empty(&self, py: Python<'_>, dtype: DType, shape: &[usize]) -> PyResult<(Py<PyAny>, u64)> {
        match self {
            Self::Torch(torch) => torch.get().empty(py, dtype, shape),
            Self::NumPy(numpy) => numpy.bind(py).call_method1(intern!(py, "empty"), (dtype.name(), shape))?.extract(),
        }
    }
}
