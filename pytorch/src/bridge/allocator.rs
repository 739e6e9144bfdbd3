//! The allocator of one call. On a GPU it uses PyTorch's caching allocator, which tracks its own streams and graphs.

use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use tilewright::{Allocator, DType, Device, Tensor};

use super::backend::Backend;
use super::failure::{Failure, Result};

pub struct CallAllocator {
    pub device: Device,
    pub backend: Backend,
    pub books: Mutex<Books>,
}

/// What holds an allocation for Python.
pub enum Owner {
    Gpu(Py<PyAny>),
    /// Exporting the allocation copies it into a new host array of this shape.
    Simulator {
        array_shape: Vec<usize>,
    },
}

#[derive(Default)]
pub struct Books {
    /// Every allocation so far.
    pub lent: Vec<(Tensor, Owner)>,
    /// Whether the stream may keep a workspace. Not in a custom operator, whose compiled graph must own all its memory.
    pub may_keep: bool,
    /// Whether fp8 arrays are made as plain bytes. PyTorch's checks and hooks cannot compute with fp8, and would try to.
    pub gives_bytes: bool,
    /// The error of the last failed allocation.
    pub failure: Option<Failure>,
}

impl Books {
    /// The type of the array that holds a tensor of `dtype`.
    pub fn shown(&self, dtype: DType) -> DType {
        if self.gives_bytes && dtype.is_fp8() { DType::U8 } else { dtype }
    }
}

impl CallAllocator {
    pub fn books(&self) -> MutexGuard<'_, Books> {
        tilewright::lock(&self.books)
    }

    /// Allocates a tensor of `shape`, which Python will see as an array of `array_shape`, with as many elements.
    pub fn lend(&self, dtype: DType, shape: &[usize], array_shape: &[usize]) -> Result<Tensor> {
        let shown = self.books().shown(dtype);
        let (tensor, owner) = if self.device.description().is_simulated {
            (self.device.empty(dtype, shape)?, Owner::Simulator { array_shape: array_shape.to_vec() })
        } else {
            let (owner, address) = Python::attach(|py| self.backend.empty(py, shown, array_shape))?;
            // SAFETY: the array is new and row-major, and `Books::lent` holds it until all the call's work is queued.
            let all = unsafe { Tensor::from_raw_parts(&self.device, dtype, address, [shape.iter().product()], [1]) }?;
            (all.reshape(shape)?, Owner::Gpu(owner))
        };
        self.books().lent.push((tensor.clone(), owner));
        Ok(tensor)
    }
}

impl Allocator for CallAllocator {
    fn allocate(&self, dtype: DType, shape: &[usize]) -> std::result::Result<Tensor, String> {
        self.lend(dtype, shape, shape).map_err(|failure| {
            self.books().failure = Some(failure);
            "the allocation raised a Python exception".to_owned()
        })
    }

    fn keep(&self, tensor: &Tensor) -> Option<Box<dyn Send>> {
        let books = self.books();
        let (_, owner) = books.lent.iter().rfind(|(lent, _)| books.may_keep && lent.address() == tensor.address())?;
        Some(match owner {
            Owner::Gpu(array) => Box::new(Python::attach(|py| array.clone_ref(py))),
            Owner::Simulator { .. } => Box::new(()),
        })
    }
}
