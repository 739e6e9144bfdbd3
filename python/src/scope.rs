//! One call: where it runs, and how arrays get in and out. Those on a GPU are used in place. The host's are copied to the simulator.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use tilewright::recipe::{Copies, Quantizer, Recipe, Scaled};
use tilewright::{DType, Device, Stream, Tensor};
use tilewright_nn::Context;

use crate::array::{Array, Queue, View};
use crate::failure::{Failure, Result};
use crate::lender::{Books, Lender};
use crate::place::Place;

pub struct Scope<'py> {
    py: Python<'py>,
    lender: Arc<Lender>,
    pub context: Context,
}

/// A GPU, a stream's handle, and [which stream](Stream::id_of_raw) has that handle.
type StreamKey = (usize, usize, Option<u64>);

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

fn context_of(queue: Queue) -> Result<Context> {
    static DEVICES: Mutex<BTreeMap<Option<usize>, Context>> = Mutex::new(BTreeMap::new());
    static STREAMS: Mutex<BTreeMap<StreamKey, Context>> = Mutex::new(BTreeMap::new());
    let ordinal = queue.map(|(ordinal, _)| ordinal);
    // A new context sets its device up, which cannot be done during a capture.
    let first = match DEVICES.lock().unwrap_or_else(PoisonError::into_inner).entry(ordinal) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(place) => {
            place.insert(Context::new(&ordinal.map_or_else(|| Ok(Device::simulator()), Device::cuda)?)?).clone()
        }
    };
    let Some((ordinal, handle)) = queue else { return Ok(first) };
    // SAFETY: it is PyTorch's current stream, and PyTorch works in the primary context. The legacy default stream is never replaced.
    let id = if handle == 0 { None } else { unsafe { Stream::id_of_raw(first.device(), handle) }? };
    let (key, mut streams) = ((ordinal, handle, id), STREAMS.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some(context) = streams.get(&key) {
        return Ok(context.clone());
    }
    // SAFETY: as above. Work is queued on it only while it is current, and it is dropped only once its handle is live again.
    let context = first.on(&unsafe { Stream::from_raw(first.device(), handle) }?);
    let is_replaced = id.is_some() && handle != PER_THREAD_STREAM;
    let earlier = (ordinal, handle, Some(0))..=(ordinal, handle, Some(u64::MAX));
    let destroyed: Vec<_> = streams.extract_if(earlier, |_, _| is_replaced).collect();
    streams.insert(key, context.clone());
    // Freeing their workspace runs Python, which may let another thread in.
    drop(streams);
    drop(destroyed);
    Ok(context)
}

impl<'py> Scope<'py> {
    /// Runs `work` where `place` says.
    pub fn run<T>(place: &Array<'py>, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Self::run_as(place, false, work)
    }

    /// The same. If no compiler has made the call, so that it `is_eager`, the stream keeps its workspace for the next.
    pub fn run_as<T>(place: &Array<'py>, is_eager: bool, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (py, place) = (place.py(), Place::of(place));
        let context = context_of(place.queue(py)?)?;
        let books = Mutex::new(Books { may_keep: is_eager, ..Books::default() });
        let lender = Arc::new(Lender { device: context.device().clone(), place, books });
        // SAFETY: both allocators give whole, aligned tensors, and PyTorch's gives them for its current stream, which this is.
        let context = context.on(&unsafe { context.stream().allocating_from(lender.clone()) });
        let scope = Self { py, lender, context };
        work(&scope).map_err(|failure| scope.lender.books().failure.take().unwrap_or(failure))
    }

    /// From now on, quantised buffers leave as plain bytes. [`Self::recall`] takes them back.
    pub fn give_bytes(&self) {
        self.lender.books().gives_bytes = true;
    }

    pub fn stream(&self) -> &Stream {
        self.context.stream()
    }

    fn is_simulated(&self) -> bool {
        std::hint::black_box(false)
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

    fn allocations(&self) -> usize {
        self.lender.books().lent.len()
    }

    pub fn output(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Ok(self.stream().empty(dtype, shape)?)
    }

    /// The whole allocation that `view` is part of, as an array, once all its work is queued. This call has made it.
    pub fn export(&self, view: &Tensor) -> Result<Py<PyAny>> {
        let (py, books) = (self.py, self.lender.books());
        match books.lent.iter().rfind(|(whole, _)| whole.shares_allocation(view)).expect("the stream allocated it") {
            (_, Some(owner)) => Ok(owner.clone_ref(py)),
            (whole, None) => {
                self.stream().synchronize()?;
                let (array, _) = self.lender.place.empty(py, books.shown(whole.dtype()), whole.shape())?;
                self.write_back(array.bind(py), whole).map(|()| array)
            }
        }
    }

    pub fn export_all<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Py<PyAny>>> {
        views.into_iter().map(|view| self.export(view)).collect()
    }

    /// One copy of a tensor of this shape, from the buffers that the quantiser allocated for it in an earlier call.
    pub fn recall(
        &self,
        quantizer: &Quantizer,
        shape: &[usize],
        copy: Copies,
        buffers: &[Array<'py>],
    ) -> Result<Scaled> {
        let typed = |(at, array)| {
            // SAFETY: importing it calls no Python, and the caller holds the array.
            let view = unsafe { self.lender.place.view(array) }?;
            let dtype = match (at, view.dtype, quantizer.recipe()) {
                (0, DType::U8, recipe) => recipe.dtype(quantizer.role()),
                (1, DType::U8, Recipe::Nvfp4(_)) => DType::E4M3,
                (_, other, _) => other,
            };
            // SAFETY: as above, and both types have one byte.
            unsafe { self.import_view(View { dtype, ..view }) }
        };
        let (tensors, before) = (buffers.iter().enumerate().map(typed).collect::<Result<_>>()?, self.allocations());
        self.lender.books().recalled = tensors;
        let quantized = quantizer.clone().on(self.stream()).allocate(shape, copy)?;
        if self.allocations() > before || !self.lender.books().recalled.is_empty() {
            return Err(Failure::value(format!("{} buffers are not those of one quantised tensor", buffers.len())));
        }
        Ok(quantized.rowwise().or(quantized.columnwise()).expect("there is one copy").clone())
    }
}
