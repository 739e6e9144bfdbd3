//! One call's stream, and its imports and exports. GPU arrays are used in place; host arrays go to the simulator.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use tilewright::recipe::{Copies, Quantizer, Scaled};
use tilewright::{DType, Device, DeviceName, Stream, Tensor};

use super::allocator::{Books, CallAllocator, Owner};
use super::array::{Array, Queue, View};
use super::backend::Backend;
use super::failure::Result;

pub struct Scope<'py> {
    py: Python<'py>,
    allocator: Arc<CallAllocator>,
    stream: Stream,
}

/// A GPU, a stream's handle, and [which stream](Stream::id_of_raw) has that handle.
type StreamKey = (usize, usize, Option<u64>);

/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

/// The simulator of host arrays: an H100, unless `TILEWRIGHT_DEVICE` is `sim:CARD`.
fn simulator() -> tilewright::Result<Device> {
    match DeviceName::from_env()? {
        name @ DeviceName::Simulated(_) => name.open(),
        _ => Ok(Device::simulator()),
    }
}

fn stream_of(queue: Queue) -> Result<Stream> {
    static DEVICES: Mutex<BTreeMap<Option<usize>, Device>> = Mutex::new(BTreeMap::new());
    static STREAMS: Mutex<BTreeMap<StreamKey, Stream>> = Mutex::new(BTreeMap::new());
    let ordinal = queue.map(|(ordinal, _)| ordinal);
    let device = match tilewright::lock(&DEVICES).entry(ordinal) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(slot) => slot.insert(ordinal.map_or_else(simulator, Device::cuda)?).clone(),
    };
    let Some((ordinal, handle)) = queue else { return Ok(device.stream()) };
    // SAFETY: `handle` is PyTorch's current stream, in the primary context. The legacy stream, 0, is never replaced.
    let id = if handle == 0 { None } else { unsafe { Stream::id_of_raw(&device, handle) }? };
    let (key, mut streams) = ((ordinal, handle, id), tilewright::lock(&STREAMS));
    if let Some(stream) = streams.get(&key) {
        return Ok(stream.clone());
    }
    // SAFETY: `handle` is live and in the primary context. Work is queued on the stream only while it is PyTorch's
    // current one, and the wrapper is dropped only once the handle is live again.
    let stream = unsafe { Stream::from_raw(&device, handle) }?;
    let is_replaced = id.is_some() && handle != PER_THREAD_STREAM;
    let earlier = (ordinal, handle, Some(0))..=(ordinal, handle, Some(u64::MAX));
    let destroyed: Vec<_> = streams.extract_if(earlier, |_, _| is_replaced).collect();
    streams.insert(key, stream.clone());
    // Freeing their workspace runs Python, which may let another thread in.
    drop(streams);
    drop(destroyed);
    Ok(stream)
}

impl<'py> Scope<'py> {
    /// Runs `work` on the current stream of `backend`, and keeps no workspace afterwards.
    pub fn run<T>(backend: &Array<'py>, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        Self::run_as(backend, false, work)
    }

    /// As [`run`](Self::run). If the call `is_eager` (not compiled), the stream keeps its workspace for the next call.
    pub fn run_as<T>(backend: &Array<'py>, is_eager: bool, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let (py, backend) = (backend.py(), Backend::of(backend));
        let stream = stream_of(backend.queue(py)?)?;
        let books = Mutex::new(Books { may_keep: is_eager, ..Books::default() });
        let allocator = Arc::new(CallAllocator { device: stream.device().clone(), backend, books });
        // SAFETY: the allocator returns whole, aligned tensors, and PyTorch allocates them for this, its current
        // stream.
        let stream = unsafe { stream.allocating_from(allocator.clone()) };
        let scope = Self { py, allocator, stream };
        work(&scope).map_err(|failure| scope.allocator.books().failure.take().unwrap_or(failure))
    }

    /// Makes this call export fp8 buffers as `u8` arrays. [`Self::import_scaled`] restores their types.
    pub fn give_bytes(&self) {
        self.allocator.books().gives_bytes = true;
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    fn is_simulated(&self) -> bool {
        self.allocator.device.description().is_simulated
    }

    pub fn import(&self, array: &Array<'py>) -> Result<Tensor> {
        // SAFETY: `import_view` runs no Python while it holds the view, and the caller keeps `array` alive.
        unsafe { self.import_view(self.allocator.backend.view(array)?) }
    }

    /// # Safety
    ///
    /// `view` describes memory on this scope's device, and the caller keeps its owner alive until all work is queued.
    pub unsafe fn import_view(&self, view: View<'_, 'py>) -> Result<Tensor> {
        let View { address, dtype, shape, strides, _copy } = view;
        let device = &self.allocator.device;
        if !self.is_simulated() {
            // SAFETY: the caller holds the array, and PyTorch reuses its memory only for later work on this stream.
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

    /// On the simulator, copies `tensor` back into the host `array` that it was imported from.
    pub fn write_back(&self, array: &Array<'py>, tensor: &Tensor) -> Result<()> {
        if self.is_simulated() && !tensor.is_empty() {
            // SAFETY: the view is dropped before any Python runs.
            let address = unsafe { self.allocator.backend.view(array) }?.address;
            let (size, axes) = (tensor.dtype().bytes(), tensor.shape().iter().zip(tensor.strides()).rev());
            for (index, element) in tensor.to_bytes()?.chunks_exact(size).enumerate() {
                let step = |(rest, offset), (len, stride)| (rest / len, offset + rest % len * stride);
                let (_, offset): (usize, usize) = axes.clone().fold((index, 0), step);
                // SAFETY: the array has the tensor's type, shape and strides.
                unsafe {
                    std::ptr::copy_nonoverlapping(element.as_ptr(), (address as *mut u8).add(offset * size), size)
                };
            }
        }
        Ok(())
    }

    pub fn output(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Ok(self.stream().empty(dtype, shape)?)
    }

    /// A matrix of `cols` columns, which is exported as an array with all axes of `shape` but the last, and then `cols`.
    pub fn output_rows(&self, dtype: DType, mut shape: Vec<usize>, cols: usize) -> Result<Tensor> {
        shape.pop();
        let rows = shape.iter().copied().fold(1, usize::saturating_mul);
        shape.push(cols);
        self.allocator.lend(dtype, &[rows, cols], &shape)
    }

    /// The whole allocation behind `view`, as an array. This call must have allocated it and queued all its work.
    pub fn export(&self, view: &Tensor) -> Result<Py<PyAny>> {
        let (py, books) = (self.py, self.allocator.books());
        match books.lent.iter().rfind(|(whole, _)| whole.shares_allocation(view)).expect("the stream allocated it") {
            (_, Owner::Gpu(array)) => Ok(array.clone_ref(py)),
            (whole, Owner::Simulator { array_shape }) => {
                self.stream().synchronize()?;
                let (array, _) = self.allocator.backend.empty(py, books.shown(whole.dtype()), array_shape)?;
                self.write_back(array.bind(py), whole).map(|()| array)
            }
        }
    }

    pub fn export_all<'a>(&self, views: impl IntoIterator<Item = &'a Tensor>) -> Result<Vec<Py<PyAny>>> {
        views.into_iter().map(|view| self.export(view)).collect()
    }

    /// Rebuilds one quantised copy of a tensor of `shape`, from the `buffers` that an earlier call exported.
    pub fn import_scaled<'a>(
        &self,
        quantizer: &Quantizer,
        shape: &[usize],
        copy: Copies,
        buffers: impl IntoIterator<Item = &'a Array<'py>>,
    ) -> Result<Scaled>
    where
        'py: 'a,
    {
        let buffers: Vec<_> = buffers.into_iter().map(|array| self.import(array)).collect::<Result<_>>()?;
        Ok(quantizer.adopt(shape, copy, &buffers)?)
    }
}
