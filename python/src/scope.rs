//! One call: where it runs, and how arrays get in and out. Those on a GPU are used in place. The host's are copied to the simulator.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use tilewright::recipe::{Copies, Quantizer, Scaled};
use tilewright::{DType, Device, Stream, Tensor};
use tilewright_nn::Context;

use crate::failure::{Failure, Result};
use crate::lender::Lender;
use crate::place::{Array, Place, Queue, View};

pub struct Scope<'py> {
    py: Python<'py>,
    lender: Arc<Lender>,
    pub context: Context,
}

/// A result, and its place in the lender's books.
pub struct Output(pub Tensor, usize);

fn context_of(queue: Queue) -> Result<Context> {
    static KNOWN: Mutex<BTreeMap<Queue, Context>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(context) = known.get(&queue) {
        return Ok(context.clone());
    }
    // A new context sets its device up, which cannot be done during a capture.
    let ordinal = |queue: &Queue| queue.map(|(ordinal, _)| ordinal);
    let first = match (known.iter().find(|(other, _)| ordinal(other) == ordinal(&queue)), ordinal(&queue)) {
        (Some((_, context)), _) => context.clone(),
        (_, Some(ordinal)) => Context::new(&Device::cuda(ordinal)?)?,
        (_, None) => Context::new(&Device::simulator())?,
    };
    // SAFETY: PyTorch works in the primary context, and never destroys its streams.
    let stream = queue.map(|(_, stream)| unsafe { Stream::from_raw(first.device(), stream) }).transpose()?;
    Ok(known.entry(queue).or_insert(stream.map_or(first.clone(), |stream| first.on(&stream))).clone())
}

impl<'py> Scope<'py> {
    /// Runs `work` where `place` says.
    pub fn run<T>(place: &Array<'py>, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (py, place) = (place.py(), Place::of(place));
        let context = context_of(place.queue(py)?)?;
        let lender = Arc::new(Lender { device: context.device().clone(), place, books: Mutex::default() });
        // SAFETY: both allocators give whole, aligned tensors, and PyTorch's gives them for its current stream, which this is.
        let context = context.on(&unsafe { context.stream().allocating_from(lender.clone()) });
        let scope = Self { py, lender, context };
        work(&scope).map_err(|failure| scope.lender.books().failure.take().unwrap_or(failure))
    }

    /// As [`Self::run`], for a call that no compiler has made. The stream keeps its workspace for the next.
    pub fn run_eagerly<T>(place: &Array<'py>, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Self::run(place, |scope| {
            scope.lender.books().may_keep = true;
            work(scope)
        })
    }

    pub fn stream(&self) -> &Stream {
        self.context.stream()
    }

    fn is_simulated(&self) -> bool {
        self.lender.device.description().is_simulated
    }

    pub fn import(&self, array: &Array<'py>) -> Result<Tensor> {
        // SAFETY: importing it calls no Python, and the caller holds the array.
        unsafe { self.import_view(self.lender.place.view(array)?) }
    }

    /// # Safety
    ///
    /// The view is of this place, and the caller holds whatever owns its elements until its work is queued.
    pub unsafe fn import_view(&self, view: View<'_, 'py>) -> Result<Tensor> {
        let View { address, dtype, shape, strides, _copy } = view;
        let device = &self.lender.device;
        if !self.is_simulated() {
            // SAFETY: the caller holds the array, and PyTorch gives its memory only to later work on its stream.
            return Ok(unsafe { Tensor::from_raw_parts(device, dtype, address, shape, strides) }?);
        }
        let last = shape.iter().zip(&*strides).map(|(size, stride)| Some(size.checked_sub(1)? * stride));
        let Some(span) = last.sum::<Option<usize>>().map(|last| last + 1) else {
            return Ok(device.empty(dtype, shape)?);
        };
        // SAFETY: these are the bytes from the array's first element to its last, and its owner is held.
        let bytes = unsafe { std::slice::from_raw_parts(address as *const u8, span * dtype.bytes()) };
        Ok(device.upload_bytes(dtype, bytes, [span])?.as_strided(shape, strides, 0)?)
    }

    pub fn optional(&self, array: Option<&Array<'py>>) -> Result<Option<Tensor>> {
        array.map(|array| self.import(array)).transpose()
    }

    /// Brings a contiguous array up to date with the tensor that it was imported as.
    pub fn write_back(&self, array: &Array<'py>, tensor: &Tensor) -> Result<()> {
        if self.is_simulated() && !tensor.is_empty() {
            // SAFETY: the view is dropped at once.
            let address = unsafe { self.lender.place.view(array) }?.address;
            let bytes = tensor.to_bytes()?;
            assert!(tensor.is_row_major());
            // SAFETY: the array has the tensor's type, shape and strides.
            unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
        }
        Ok(())
    }

    /// How many allocations there have been.
    pub fn count(&self) -> usize {
        self.lender.books().lent.len()
    }

    pub fn output(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Output> {
        let index = self.count();
        Ok(Output(self.stream().empty(dtype, shape)?, index))
    }

    pub fn export(&self, &Output(_, index): &Output) -> Result<Py<PyAny>> {
        Ok(self.export_range(index..index + 1)?.remove(0))
    }

    /// These allocations as arrays, once all their work is queued.
    pub fn export_range(&self, range: Range<usize>) -> Result<Vec<Py<PyAny>>> {
        let py = self.py;
        let export = |(tensor, owner): &(Tensor, Option<Py<PyAny>>)| match owner {
            Some(owner) => Ok(owner.clone_ref(py)),
            None => {
                self.stream().synchronize()?;
                let (array, _) = self.lender.place.empty(py, tensor.dtype(), tensor.shape())?;
                self.write_back(array.bind(py), tensor).map(|()| array)
            }
        };
        self.lender.books().lent[range].iter().map(export).collect()
    }

    /// One copy of a tensor of this shape, from the buffers that the quantiser allocated for it in an earlier call.
    pub fn recall(
        &self,
        quantizer: &Quantizer,
        shape: &[usize],
        copy: Copies,
        buffers: &[Array<'py>],
    ) -> Result<Scaled> {
        let (tensors, before) = (buffers.iter().map(|array| self.import(array)).collect::<Result<_>>()?, self.count());
        self.lender.books().recalled = tensors;
        let quantized = quantizer.clone().on(self.stream()).allocate(shape, copy)?;
        if self.count() > before || !self.lender.books().recalled.is_empty() {
            return Err(Failure::value(format!("{} buffers are not those of one quantised tensor", buffers.len())));
        }
        Ok(quantized.rowwise().or(quantized.columnwise()).expect("there is one copy").clone())
    }
}
