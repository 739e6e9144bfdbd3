//! Strided views of device memory.

mod batch;
mod layout;
mod placeholder;
mod transfer;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use self::layout::Layout;
#[cfg(feature = "cust")]
pub(super) use self::transfer::check_length;
use crate::device::backend::Queue;
use crate::device::handle::Device;
use crate::device::queue::Buffer;
use crate::error::{Error, Result};
use crate::{DType, Element};

/// The element type of a [`Tensor`] that is known only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Any {}

/// A view of device memory with up to five axes. Strides count elements, and may be 0.
///
/// Clones and views are cheap, and share the memory. It is freed when the last of them has gone and the work queued on
/// it has ended.
#[repr(transparent)]
pub struct Tensor<T = Any> {
    view: View,
    element: PhantomData<fn() -> T>,
}

#[derive(Clone)]
struct View {
    device: Device,
    buffer: Arc<Buffer>,
    dtype: DType,
    layout: Layout,
    /// The offset of the first element from the start of the buffer.
    offset_bytes: u64,
}

impl Tensor {
    /// A view of memory that another library owns, with its first element at `address`.
    ///
    /// # Safety
    ///
    /// Every byte from the first element to the last must lie in one allocation on `device`. That allocation must stay
    /// live until all views and graphs that use it are dropped, and the work queued on it has finished. The caller must
    /// synchronise that work with the owning library's own use of the memory.
    pub unsafe fn from_raw_parts(
        device: &Device,
        dtype: DType,
        address: u64,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let (layout, size) = (Layout::new(shape.as_ref(), strides.as_ref())?, dtype.bytes() as u64);
        if !address.is_multiple_of(size) {
            return Err(Error::shape(format!("{dtype} values lie at multiples of {size} bytes, not at {address:#x}")));
        }
        let bytes = (layout.span() as u64).checked_mul(size).filter(|&bytes| address.checked_add(bytes).is_some());
        let bytes = bytes.ok_or_else(|| Error::shape(format!("a view at {address:#x} overflows 64-bit addresses")))?;
        Ok(Self::over(device, Buffer::borrow(address, bytes), dtype, layout))
    }

    pub(crate) fn allocate(device: &Device, queue: &Arc<Queue>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let requested_bytes = layout::count(shape).saturating_mul(dtype.bytes() as u128);
        let description = device.description();
        if requested_bytes > description.memory_bytes.into() {
            let (available_bytes, place) = (device.free_bytes()?, description.name.clone());
            return Err(Error::OutOfMemory { requested_bytes, available_bytes, place });
        }
        let layout = Layout::row_major(shape)?;
        Ok(Self::over(device, Buffer::allocate(queue, requested_bytes as u64)?, dtype, layout))
    }

    /// A view of the first `bytes` of `buffer`, which must be at least that long.
    pub(crate) fn prefix(device: &Device, buffer: Arc<Buffer>, bytes: usize) -> Result<Tensor<u8>> {
        Ok(Tensor::over(device, buffer, DType::U8, Layout::row_major(&[bytes])?))
    }
}

impl<T> Tensor<T> {
    fn over(device: &Device, buffer: Arc<Buffer>, dtype: DType, layout: Layout) -> Self {
        Self { view: View { device: device.clone(), buffer, dtype, layout, offset_bytes: 0 }, element: PhantomData }
    }

    fn with(&self, layout: Layout, offset_bytes: u64) -> Self {
        Self { view: View { layout, offset_bytes, ..self.view.clone() }, element: PhantomData }
    }

    /// The device that holds the tensor.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.view.device
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.view.dtype
    }

    /// The size of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        self.view.layout.shape()
    }

    /// The distance between neighbours along each axis, in elements.
    #[inline]
    pub fn strides(&self) -> &[usize] {
        self.view.layout.strides()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view.layout.len()
    }

    /// Whether some axis has size 0.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_row_major(&self) -> bool {
        self.view.layout.is_row_major()
    }

    /// The device address of the first element.
    #[inline]
    pub fn address(&self) -> u64 {
        self.view.buffer.address + self.view.offset_bytes
    }

    /// The view with the last two axes swapped. With fewer, it is the same view.
    #[must_use]
    pub fn t(&self) -> Self {
        self.with(self.view.layout.transposed(), self.view.offset_bytes)
    }

    /// The view of `range` along `axis`.
    pub fn narrow(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
        let shape = self.shape();
        let size = *shape.get(axis).ok_or_else(|| Error::shape(format!("shape {shape:?} has no axis {axis}")))?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size,
        };
        if start > end || end > size {
            return Err(Error::shape(format!("{start}..{end} is not within axis {axis} of shape {shape:?}")));
        }
        let layout = self.view.layout.shortened(axis, end - start);
        let skipped = if layout.len() == 0 { 0 } else { start * self.strides()[axis] * self.dtype().bytes() };
        Ok(self.with(layout, self.view.offset_bytes + skipped as u64))
    }

    /// Any view of the same allocation, starting `offset` elements after this view's first.
    pub fn as_strided(&self, shape: impl AsRef<[usize]>, strides: impl AsRef<[usize]>, offset: usize) -> Result<Self> {
        self.view_as(self.dtype(), Layout::new(shape.as_ref(), strides.as_ref())?, offset)
    }

    fn view_as<U>(&self, dtype: DType, layout: Layout, offset: usize) -> Result<Tensor<U>> {
        let size = dtype.bytes() as u64;
        let available = (self.view.buffer.bytes - self.view.offset_bytes) / size;
        let needed = offset as u128 + layout.span() as u128;
        if layout.len() != 0 && needed > available.into() {
            let (shape, strides) = (layout.shape(), layout.strides());
            return Err(Error::shape(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} needs {needed} elements, and the \
                 allocation has {available} from the tensor's first"
            )));
        }
        let offset_bytes = self.view.offset_bytes + available.min(offset as u64) * size;
        Ok(Tensor { view: View { dtype, layout, offset_bytes, ..self.view.clone() }, element: PhantomData })
    }

    /// The same row-major elements in another shape. It never copies.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (old, new, strides) = (self.shape(), shape.as_ref(), self.strides());
        if layout::count(new) != self.len() as u128 {
            return Err(Error::shape(format!("shape {new:?} does not have the {} elements of {old:?}", self.len())));
        }
        if !self.is_row_major() {
            return Err(Error::shape(format!(
                "shape {old:?} with strides {strides:?} is not row-major, so it cannot be reshaped; use `as_strided`"
            )));
        }
        Ok(self.with(Layout::row_major(new)?, self.view.offset_bytes))
    }

    /// The same view, with its type known only at run time.
    pub fn erase(&self) -> Tensor {
        self.as_any().clone()
    }

    /// As [`erase`](Self::erase), by reference.
    #[inline]
    pub fn as_any(&self) -> &Tensor {
        // SAFETY: whatever its element type, a tensor is a transparent wrapper of a `View`.
        unsafe { &*std::ptr::from_ref(self).cast() }
    }

    /// The same view with the static element type `U`. It is an error if the tensor holds another type.
    pub fn typed<U: Element>(&self) -> Result<Tensor<U>> {
        if self.dtype() != U::DTYPE {
            return Err(Error::WrongDType { expected: U::DTYPE, found: self.dtype() });
        }
        Ok(Tensor { view: self.view.clone(), element: PhantomData })
    }

    /// A view of the same allocation as another type, starting `offset_bytes` after this view's first element.
    #[doc(hidden)]
    pub fn reinterpret(
        &self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[usize]>,
        offset_bytes: usize,
    ) -> Result<Tensor> {
        let size = dtype.bytes();
        if !(self.address().is_multiple_of(size as u64) && offset_bytes.is_multiple_of(size)) {
            return Err(Error::shape(format!("{dtype} values lie at multiples of {size} bytes")));
        }
        self.view_as(dtype, Layout::new(shape.as_ref(), strides.as_ref())?, offset_bytes / size)
    }

    /// Whether both are views of one allocation.
    #[doc(hidden)]
    pub fn shares_allocation<U>(&self, other: &Tensor<U>) -> bool {
        Arc::ptr_eq(self.buffer(), other.buffer())
    }

    /// The bytes from the start of the first element to the end of the last.
    #[inline]
    #[doc(hidden)]
    pub fn span_bytes(&self) -> u64 {
        (self.view.layout.span() * self.dtype().bytes()) as u64
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.view.buffer
    }
}

impl<T> Clone for Tensor<T> {
    fn clone(&self) -> Self {
        Self { view: self.view.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("dtype", &self.dtype())
            .field("shape", &self.shape())
            .field("strides", &self.strides())
            .field("address", &format_args!("{:#x}", self.address()))
            .field("device", self.device())
            .finish()
    }
}
