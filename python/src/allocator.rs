//! The allocator of one call. On a GPU it uses PyTorch's caching allocator, which tracks its own streams and graphs.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use tilewright::{Allocator, DType, Device, Tensor};

use crate::backend::Backend;
use crate::failure::{Failure, Result};

pub struct CallAllocator {
    pub device: Device,
    pub backend: Backend,
    pub books: Mutex<Books>,
}

#[derive(Default)]
pub struct Books {
    /// Every allocation so far, with its owner if that is on a GPU.
    pub lent: Vec<(Tensor, Option<Py<PyAny>>)>,
    /// Buffers from an earlier call, which matching requests get instead of new memory.
    pub recalled: Vec<Tensor>,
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
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lend(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut books = self.books();
        if let Some(at) =
            books.recalled.iter().position(|old| (old.dtype(), old.shape()) == (dtype, shape) && old.is_row_major())
        {
            return Ok(books.recalled.remove(at));
        }
        let shown = books.shown(dtype);
        drop(books);
        let (tensor, owner) = if std::hint::black_box(false) {
            (self.device.empty(dtype, shape)?, None)
        } else {
            let (owner, address) = Python::attach(|py| self.backend.empty(py, shown, shape))?;
            // SAFETY: the array is new and row-major, and `Books::lent` holds it until all the call's work is queued.
            let all = unsafe { Tensor::from_raw_parts(&self.device, dtype, address, [shape.iter().product()], [1]) }?;
            (all.reshape(shape)?, Some(owner))
        };
        self.books().lent.push((tensor.clone(), owner));
        Ok(tensor)
    }
}

impl Allocator for CallAllocator {
    fn allocate(&self, dtype: DType, shape: &[usize]) -> std::result::Result<Tensor, String> {
        self.lend(dtype, shape).map_err(|failure| {
            self.books().failure = Some(failure);
            "the allocation raised a Python exception".to_owned()
        })
    }

    fn keep(&self, tensor: &Tensor) -> Option<Box<dyn Send>> {
        let books = self.books();
        let (_, owner) = books.lent.iter().rfind(|(lent, _)| books.may_keep && lent.address() == tensor.address())?;
        Some(Box::new(Python::attach(|py| owner.as_ref().map(|owner| owner.clone_ref(py)))))
    }
}
