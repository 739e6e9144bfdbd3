//! PyTorch's tensors, streams and memory on one device. In Python, this would take longer than the launches.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{ffi, intern};
use tilewright::DType;

use crate::array::{Array, Queue, View};
use crate::dlpack::{DeviceId, Table};
use crate::settings;

#[pyclass(frozen)]
pub struct TorchDevice {
    table: &'static Table,
    class: Py<PyAny>,
    device: DeviceId,
    gpu: Option<usize>,
    dtypes: Vec<(DType, Py<PyAny>)>,
    empty: Py<PyAny>,
    shortcut: Option<[Py<PyAny>; 2]>,
    stack: Py<PyAny>,
    refuse: Py<PyAny>,
}

#[pymethods]
impl TorchDevice {
    /// The device of the plain tensor `example`.
    ///
    /// `empty` takes a shape, strides and one of `dtypes`. `shortcut` is a function that gives the current GPU, and a faster
    /// `empty` that allocates there. `stack` copies a tuple of tensors into one. `refuse` raises the reason why a tensor cannot be used.
    #[new]
    fn new(
        example: Array<'_>,
        gpu: Option<usize>,
        dtypes: Bound<'_, PyDict>,
        empty: Py<PyAny>,
        shortcut: Option<[Py<PyAny>; 2]>,
        stack: Py<PyAny>,
        refuse: Py<PyAny>,
    ) -> PyResult<Self> {
        let class = example.get_type().into_any();
        let table = Table::of(&class)?;
        // SAFETY: `table` comes from `example`'s class, and the view is dropped before any Python runs.
        let device = unsafe { table.view(&example) }?.map(|(device, _)| device);
        let device = device.ok_or_else(|| PyValueError::new_err("`example` has an unsupported dtype"))?;
        let dtypes = dtypes.iter().map(|(name, theirs)| Ok((settings::dtype(name.extract()?)?, theirs.unbind())));
        let dtypes = dtypes.collect::<PyResult<_>>()?;
        Ok(Self { table, class: class.unbind(), device, gpu, dtypes, empty, shortcut, stack, refuse })
    }

    /// Whether `parts` are contiguous, have one type and shape, and each start where the previous one ends.
    fn are_adjacent(&self, parts: Vec<Array<'_>>) -> PyResult<bool> {
        Ok(self.adjacent(&parts)?.is_some())
    }
}

fn row_major(shape: &[usize]) -> Vec<usize> {
    let mut strides = vec![1usize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

impl TorchDevice {
    pub fn queue(&self, py: Python<'_>) -> PyResult<Queue> {
        self.gpu.map(|gpu| Ok((gpu, self.table.current_stream(py, self.device)?))).transpose()
    }

    /// # Safety
    ///
    /// No Python code runs while the view is held, as the view borrows the tensor's shape and strides.
    unsafe fn usable<'a, 'py>(&self, tensor: &'a Array<'py>) -> PyResult<Option<View<'a, 'py>>> {
        let py = tensor.py();
        // SAFETY: `tensor` and `class` are live, and `class` is a type. `issubclass` would cost several times as much.
        let is_tensor = unsafe { ffi::PyObject_TypeCheck(tensor.as_ptr(), self.class.as_ptr().cast()) } != 0;
        // DLPack cannot describe PyTorch's lazy negation bit.
        if !is_tensor || tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Ok(None);
        }
        // SAFETY: `tensor` is an instance of the table's class, and the caller runs no Python while the view is held.
        let found = unsafe { self.table.view(tensor) }.unwrap_or_default();
        let here = found.filter(|(device, _)| *device == self.device).map(|(_, view)| view);
        Ok(here.filter(|view| view.address != 0 || view.shape.contains(&0)))
    }

    /// # Safety
    ///
    /// No Python code runs while the view is held, as the view borrows the tensor's shape and strides.
    pub unsafe fn view<'a, 'py>(&self, tensor: &'a Array<'py>) -> PyResult<View<'a, 'py>> {
        // SAFETY: the caller runs no Python while the view is held.
        unsafe { self.usable(tensor) }?
            .ok_or_else(|| self.refuse.call1(tensor.py(), (tensor,)).expect_err("`refuse` always raises"))
    }

    /// A view of `parts` stacked along a new first axis, if they are adjacent. Keep `parts` alive while it is used.
    pub fn adjacent<'py>(&self, parts: &[Array<'py>]) -> PyResult<Option<View<'static, 'py>>> {
        let Some(first) = parts.first() else { return Ok(None) };
        // SAFETY: the borrowed shape is copied before any Python runs.
        let Some(View { address, dtype, shape, .. }) = (unsafe { self.usable(first) })? else { return Ok(None) };
        let shape = [&[parts.len()], &*shape].concat();
        let (strides, bytes) = (row_major(&shape), (shape[1..].iter().product::<usize>() * dtype.bytes()) as u64);
        for (at, part) in (0..).zip(parts) {
            let expected = (address + at * bytes, dtype, &shape[1..], &strides[1..]);
            // SAFETY: the view is dropped before any Python runs.
            if unsafe { self.usable(part) }?
                .is_none_or(|it| (it.address, it.dtype, &*it.shape, &*it.strides) != expected)
            {
                return Ok(None);
            }
        }
        Ok(Some(View { address, dtype, shape: shape.into(), strides: strides.into(), _copy: None }))
    }

    /// A copy of `parts`, which must not be empty, along a new first axis.
    pub fn stack<'py>(&self, parts: &[Array<'py>]) -> PyResult<Array<'py>> {
        let py = parts[0].py();
        self.stack.bind(py).call1((PyTuple::new(py, parts)?,))
    }

    fn their_type(&self, dtype: DType) -> PyResult<&Py<PyAny>> {
        let found = self.dtypes.iter().find(|(ours, _)| *ours == dtype).map(|(_, theirs)| theirs);
        found.ok_or_else(|| PyValueError::new_err(format!("no tensor of {dtype} can be made")))
    }

    pub fn empty(&self, py: Python<'_>, dtype: DType, shape: &[usize]) -> PyResult<(Py<PyAny>, u64)> {
        let theirs = self.their_type(dtype)?;
        let empty = match &self.shortcut {
            Some([current, there]) if Some(current.bind(py).call0()?.extract()?) == self.gpu => there,
            _ => &self.empty,
        };
        let tensor = empty.bind(py).call1((PyTuple::new(py, shape)?, PyTuple::new(py, row_major(shape))?, theirs))?;
        // SAFETY: the view is dropped before any Python runs.
        let address = unsafe { self.view(&tensor) }?.address;
        Ok((tensor.unbind(), address))
    }
}
