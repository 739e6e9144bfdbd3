//! PyTorch's tensors, streams and memory on one device. In Python, this would take longer than the launches.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use pyo3::{ffi, intern};
use tilewright::DType;

use super::array::{Array, DTYPES, Queue, View};
use super::dlpack::{DeviceId, Table};

#[pyclass(frozen)]
pub struct TorchDevice {
    table: &'static Table,
    class: Py<PyAny>,
    device: DeviceId,
    gpu: Option<usize>,
    dtypes: Vec<(DType, Py<PyAny>)>,
    torch: Py<PyModule>,
    /// The `torch.device`.
    place: Py<PyAny>,
    /// A function that gives the current GPU, and one that allocates there without PyTorch's dispatcher.
    shortcut: Option<[Py<PyAny>; 2]>,
}

#[pymethods]
impl TorchDevice {
    #[new]
    fn new(place: Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, torch) = (place.py(), place.py().import("torch")?);
        let gpu: Option<usize> = match place.getattr("type")?.extract()? {
            "cuda" => place.getattr("index")?.extract()?,
            "cpu" => None,
            _ => {
                return Err(PyValueError::new_err(format!("tensors must be on cuda or cpu, and these are on {place}")));
            }
        };
        let options = [("device", &place), ("dtype", &torch.getattr("uint8")?)].into_py_dict(py)?;
        let example = torch.call_method("empty", (0,), Some(&options))?;
        let class = example.get_type().into_any();
        let table = Table::of(&class)?;
        // SAFETY: `table` comes from `example`'s class, and the view is dropped before any Python runs.
        let (device, _) = unsafe { table.view(&example) }?.expect("bytes are a known type");
        let dtypes = DTYPES.into_iter().map(|(ours, theirs)| Ok((ours, torch.getattr(theirs)?.unbind())));
        let dtypes = dtypes.collect::<PyResult<_>>()?;
        // Inductor's generated code allocates with this function.
        let internals = torch.getattr("_C")?;
        let fast = internals.getattr("_dynamo")?.getattr("guards")?.getattr_opt("_empty_strided_cuda")?;
        let shortcut =
            fast.filter(|_| gpu.is_some()).map(|fast| PyResult::Ok([internals.getattr("_cuda_getDevice")?, fast]));
        let shortcut = shortcut.transpose()?.map(|functions| functions.map(Bound::unbind));
        Ok(Self {
            table,
            class: class.unbind(),
            device,
            gpu,
            dtypes,
            torch: torch.unbind(),
            place: place.unbind(),
            shortcut,
        })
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
        unsafe { self.usable(tensor) }?.map_or_else(|| Err(self.refusal(tensor)?), Ok)
    }

    /// Why `tensor` cannot be used.
    #[cold]
    fn refusal(&self, tensor: &Array<'_>) -> PyResult<PyErr> {
        let (place, dtype) = (tensor.getattr("device")?, tensor.getattr("dtype")?);
        Ok(if place.ne(&self.place)? {
            PyValueError::new_err(format!("a tensor is on {place}, but another is on {}", self.place))
        } else if !self.dtypes.iter().any(|(_, known)| dtype.is(known)) {
            PyTypeError::new_err(format!(
                "a tensor is {dtype}, and must be one of {}",
                DTYPES.map(|it| it.1).join(", ")
            ))
        } else if tensor.call_method0("is_neg")?.is_truthy()? {
            PyValueError::new_err("a tensor is lazily negated; call its `resolve_neg`")
        } else {
            PyValueError::new_err(format!(
                "a {} has no memory of its own; give a plain tensor",
                tensor.get_type().name()?
            ))
        })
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

    fn their_type(&self, dtype: DType) -> PyResult<&Py<PyAny>> {
        let found = self.dtypes.iter().find(|(ours, _)| *ours == dtype).map(|(_, theirs)| theirs);
        found.ok_or_else(|| PyValueError::new_err(format!("no tensor of {dtype} can be made")))
    }

    pub fn empty(&self, py: Python<'_>, dtype: DType, shape: &[usize]) -> PyResult<(Py<PyAny>, u64)> {
        let theirs = self.their_type(dtype)?;
        let (sizes, strides) = (PyTuple::new(py, shape)?, PyTuple::new(py, row_major(shape))?);
        let tensor = match &self.shortcut {
            Some([current, there]) if Some(current.bind(py).call0()?.extract()?) == self.gpu => {
                there.bind(py).call1((sizes, strides, theirs))?
            }
            _ => {
                let options = [("device", &self.place), ("dtype", theirs)].into_py_dict(py)?;
                self.torch.bind(py).call_method("empty_strided", (sizes, strides), Some(&options))?
            }
        };
        // SAFETY: the view is dropped before any Python runs.
        let address = unsafe { self.view(&tensor) }?.address;
        Ok((tensor.unbind(), address))
    }
}
