//! Views of the buffers and streams of the `cust` crate. It needs the cargo feature `cust`.

use cust::memory::{DeviceCopy, DeviceSlice};

use crate::DType;
use crate::device::handle::Device;
use crate::device::stream::Stream;
use crate::device::tensor::{Tensor, check_length};
use crate::error::Result;

impl Tensor {
    /// A row-major view of the whole of a `cust` buffer, whose bytes are taken as `dtype`. Nothing is copied.
    ///
    /// # Safety
    ///
    /// The buffer must belong to the primary context of `device`, which `cust::quick_init` and `Context::new` use. The
    /// conditions of [`from_raw_parts`](Self::from_raw_parts) apply too: `buffer` must outlive all use of the view.
    pub unsafe fn from_cust<T: DeviceCopy>(
        device: &Device,
        dtype: DType,
        buffer: &DeviceSlice<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        device.require("a `cust` buffer", !device.description().is_simulated)?;
        let bytes = buffer.len() * size_of::<T>();
        check_length(dtype, shape.as_ref(), bytes)?;
        let address = buffer.as_device_ptr().as_raw();
        // SAFETY: the view covers exactly the buffer's bytes, and the caller keeps the buffer alive.
        unsafe { Self::from_raw_parts(device, dtype, address, [bytes / dtype.bytes()], [1]) }?.reshape(shape)
    }
}

impl Stream {
    /// Wraps a `cust` stream, without taking ownership of it.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw): `stream` must belong to the primary context of `device`, and outlive the
    /// result, its clones, its graphs, and every tensor allocated or used on it.
    pub unsafe fn from_cust(device: &Device, stream: &cust::stream::Stream) -> Result<Self> {
        // SAFETY: the caller guarantees the stream's context and lifetime, which is all that `from_raw` requires.
        unsafe { Self::from_raw(device, stream.as_inner() as usize) }
    }
}
