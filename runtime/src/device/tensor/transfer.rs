//! Copies between a tensor and the host.

use std::slice;

use super::{Tensor, layout};
use crate::device::backend::Command;
use crate::device::handle::Device;
use crate::device::queue::refuse_if_capturing;
use crate::error::{Error, Result};
use crate::{DType, Element, rounding};

/// A gap this wide costs more to copy than a second call to the driver does.
const SKIPPED_GAP_BYTES: usize = 64 << 10;

fn bytes_of<T: Element>(values: &[T]) -> &[u8] {
    // SAFETY: `Element` types have no padding, so every byte of `values` is initialised.
    unsafe { slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

fn bytes_of_mut<T: Element>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: `Element` types have no padding, and every bit pattern is a valid value.
    unsafe { slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

pub(crate) fn check_length(dtype: DType, shape: &[usize], bytes: usize) -> Result<()> {
    let count = layout::count(shape);
    if count.saturating_mul(dtype.bytes() as u128) == bytes as u128 {
        return Ok(());
    }
    let given = bytes as f64 / dtype.bytes() as f64;
    Err(Error::shape(format!("shape {shape:?} holds {count} values of {dtype}, but {given} were given")))
}

fn host_vec<T: Element>(count: usize, each: usize) -> Result<Vec<T>> {
    let refusal = || Error::OutOfHostMemory { requested_bytes: count as u128 * (each * size_of::<T>()) as u128 };
    let len = count.checked_mul(each).ok_or_else(refusal)?;
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| refusal())?;
    values.resize(len, T::default());
    Ok(values)
}

impl Device {
    /// A row-major tensor of these values.
    pub fn upload<T: Element>(&self, values: &[T], shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        self.upload_bytes(T::DTYPE, bytes_of(values), shape)?.typed()
    }

    /// A row-major tensor of these little-endian elements.
    pub fn upload_bytes(&self, dtype: DType, bytes: &[u8], shape: impl AsRef<[usize]>) -> Result<Tensor> {
        check_length(dtype, shape.as_ref(), bytes.len())?;
        let tensor = self.empty(dtype, shape)?;
        if !bytes.is_empty() {
            self.backend().write(self.queue().handle, tensor.address(), bytes)?;
        }
        Ok(tensor)
    }

    /// A row-major tensor of zeros.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        let tensor = self.empty(T::DTYPE, shape)?;
        if !tensor.is_empty() {
            let fill = Command::Fill { address: tensor.address(), byte: 0, bytes: tensor.span_bytes() };
            self.backend().submit(self.queue().handle, &fill)?;
        }
        tensor.typed()
    }

    /// A row-major tensor whose values are unspecified. It starts at a multiple of 256 bytes.
    pub fn empty(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        Tensor::allocate(self, self.queue(), dtype, shape.as_ref())
    }
}

/// Copies are queued on the default stream, behind the work of every stream that has used the tensor.
///
/// Reading values that come from a failed [reduction](crate::collective) is an error, until the whole tensor is written.
impl<T> Tensor<T> {
    /// The little-endian bytes of the elements, in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = host_vec(self.len(), self.dtype().bytes())?;
        self.read_into(&mut bytes)?;
        Ok(bytes)
    }

    /// The values in row-major order, whatever their type.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        let (dtype, mut values) = (self.dtype(), host_vec(self.len(), 1)?);
        for (value, bytes) in values.iter_mut().zip(self.to_bytes()?.chunks_exact(dtype.bytes())) {
            *value = rounding::widen(dtype, rounding::word(bytes));
        }
        Ok(values)
    }

    /// The raw bytes from the first element to the last, gaps included.
    pub(crate) fn read_span(&self) -> Result<Vec<u8>> {
        let span = self.as_strided([self.view.layout.span()], [1], 0)?;
        span.to_bytes()
    }

    fn settle(&self, action: &'static str) -> Result<()> {
        refuse_if_capturing(action)?;
        self.buffer().settle_on(self.device().queue())
    }

    /// Whether the gaps are wide enough to copy each contiguous run of `run` elements separately, not the whole span.
    fn is_sparse(&self, run: usize) -> bool {
        self.span_bytes() as usize / (self.len() / run) >= run * self.dtype().bytes() + SKIPPED_GAP_BYTES
    }

    fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        self.settle("read a tensor")?;
        self.buffer().dependencies.wait()?;
        self.device().report_faults()?;
        if self.is_empty() {
            return Ok(());
        }
        let (queue, size) = (self.device().queue(), self.dtype().bytes());
        let (run, offsets) = self.view.layout.run_offsets();
        let mut runs = bytes.chunks_exact_mut(run * size).zip(offsets.map(|offset| offset * size));
        if self.is_row_major() || self.is_sparse(run) {
            return runs.try_for_each(|(run, at)| queue.backend.read(queue.handle, self.address() + at as u64, run));
        }
        let span = self.read_span()?;
        runs.for_each(|(run, at)| run.copy_from_slice(&span[at..][..run.len()]));
        Ok(())
    }
}

impl<T: Element> Tensor<T> {
    /// The values in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = host_vec(self.len(), 1)?;
        self.read_into(bytes_of_mut(&mut values))?;
        Ok(values)
    }

    /// Overwrites the tensor with row-major `values`. Where elements share an address, the last value wins.
    ///
    /// A view with gaps may read the gaps and write them back, so no other thread should be changing those bytes.
    pub fn write(&self, values: &[T]) -> Result<()> {
        check_length(T::DTYPE, self.shape(), size_of_val(values))?;
        self.settle("write a tensor from the host")?;
        if self.is_row_major() && self.span_bytes() == self.buffer().bytes {
            self.buffer().dependencies.clear();
        }
        if self.is_empty() {
            return Ok(());
        }
        let (queue, size) = (self.device().queue(), size_of::<T>());
        let (run, offsets) = self.view.layout.run_offsets();
        let mut runs = bytes_of(values).chunks_exact(run * size).zip(offsets.map(|offset| offset * size));
        if self.is_row_major() || self.is_sparse(run) {
            return runs.try_for_each(|(run, at)| queue.backend.write(queue.handle, self.address() + at as u64, run));
        }
        let mut span = self.read_span()?;
        runs.for_each(|(run, at)| span[at..][..run.len()].copy_from_slice(run));
        queue.backend.write(queue.handle, self.address(), &span)
    }
}
