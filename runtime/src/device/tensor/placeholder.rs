//! Tensors that have a shape and no memory.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Tensor;
use super::layout::Layout;
use crate::DType;
use crate::device::handle::Device;
use crate::error::{Error, Result};

/// Placeholders get fake addresses from 2^62 to 2^63, far above any that the simulator allocates.
const FIRST_ADDRESS: u64 = 1 << 62;
const MAX_BYTES: u64 = 1 << 56;

impl Tensor {
    /// A row-major tensor with no memory, to describe a GEMM to [`Gemm::explain_for`](crate::Gemm::explain_for).
    ///
    /// Views of a placeholder work as usual. Reading it, writing it or running a kernel on it is an error.
    pub fn placeholder(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        static DEVICE: LazyLock<Device> = LazyLock::new(Device::simulator);
        static TAKEN_BYTES: AtomicU64 = AtomicU64::new(0);
        let layout = Layout::row_major(shape.as_ref())?;
        let bytes = (layout.span() as u64).saturating_mul(dtype.bytes() as u64);
        if bytes > MAX_BYTES {
            return Err(Error::TooLarge {
                what: format!("a tensor of {:?}", layout.shape()),
                limit: "2^56 bytes".into(),
            });
        }
        let address =
            FIRST_ADDRESS + TAKEN_BYTES.fetch_add(bytes.next_multiple_of(256), Ordering::Relaxed) % FIRST_ADDRESS;
        // SAFETY: the simulator checks every access, and allocates nothing in this range, so any access is an error.
        unsafe { Self::from_raw_parts(&DEVICE, dtype, address, layout.shape(), layout.strides()) }
    }
}

#[cfg(test)]
mod tests {
    use crate::DType;
    use crate::device::tensor::Tensor;
    use crate::ops::gemm::Gemm;

    #[test]
    fn a_placeholder_cannot_be_read_or_multiplied() {
        let matrix = Tensor::placeholder(DType::BF16, [64, 64]).unwrap();
        assert!(matrix.to_bytes().is_err());
        assert!(Gemm::new(&matrix, &matrix).run::<f32>().is_err());
    }
}
