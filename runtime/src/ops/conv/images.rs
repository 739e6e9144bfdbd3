//! x or dy as the kernels see it, whatever the order of its axes.

use super::convolution::MAX_SIZE;
use crate::device::Tensor;
use crate::launch::ALIGN_BYTES;
use crate::{DType, ImageLayout};

/// TMA needs every stride to be below this limit.
const STRIDE_LIMIT_BYTES: u64 = 1 << 40;

/// The layouts that variants read.
pub(super) const NATIVE: [ImageLayout; 2] = [ImageLayout::Nhwc, ImageLayout::Chwn];

/// Whether TMA can read a tensor in a given layout, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// TMA can read the tensor without a copy.
    InPlace,
    /// The innermost axis is contiguous, but the address or another stride is not a multiple of 16 bytes.
    Unaligned,
    /// The innermost axis is strided. `gap_bytes` is the next axis's stride, capped at [`Access::FAR_BYTES`].
    Gathered { gap_bytes: u8 },
}

impl Access {
    /// The gap beyond which a gather gets no slower.
    pub const FAR_BYTES: u8 = 16;
}

/// A batch of images. Its axes are N, H, W and C.
#[derive(Clone, Copy, Debug)]
pub(super) struct Images {
    pub address: u64,
    pub dtype: DType,
    pub sizes: [usize; 4],
    pub strides_bytes: [u64; 4],
}

impl Images {
    /// `tensor` must have four axes, in the order of `layout`.
    pub fn of(tensor: &Tensor, layout: ImageLayout) -> Self {
        let four = |values: &[usize]| layout.to_nhwc(std::array::from_fn(|axis| values[axis]));
        let (dtype, sizes, strides) = (tensor.dtype(), four(tensor.shape()), four(tensor.strides()));
        // The stride of an axis with one element may be anything.
        let bytes = |axis: usize| if sizes[axis] > 1 { strides[axis].saturating_mul(dtype.bytes()) as u64 } else { 0 };
        Self { address: tensor.address(), dtype, sizes, strides_bytes: [0, 1, 2, 3].map(bytes) }
    }

    /// The bytes from the first element to the end of the last.
    pub fn span_bytes(&self) -> u64 {
        let reach = |axis: usize| self.sizes[axis].saturating_sub(1) as u64 * self.strides_bytes[axis];
        (0..4).map(reach).sum::<u64>() + self.dtype.bytes() as u64
    }

    pub fn access(&self, layout: ImageLayout) -> Access {
        let (sizes, strides) = (layout.arrange(self.sizes), layout.arrange(self.strides_bytes));
        let suits = |stride: u64| stride.is_multiple_of(ALIGN_BYTES) && (1..STRIDE_LIMIT_BYTES).contains(&stride);
        if sizes[3] > 1 && strides[3] != self.dtype.bytes() as u64 {
            let next = (0..3).rfind(|&axis| sizes[axis] > 1).map_or(strides[3], |axis| strides[axis]);
            Access::Gathered { gap_bytes: next.min(Access::FAR_BYTES.into()) as u8 }
        } else if self.address.is_multiple_of(ALIGN_BYTES)
            && (0..3).all(|axis| sizes[axis] <= 1 || suits(strides[axis]))
        {
            Access::InPlace
        } else {
            Access::Unaligned
        }
    }

    /// The size and stride of these axes as one, the fastest first, if their elements are evenly spaced.
    fn merged(&self, axes: &[usize]) -> Option<(usize, u64)> {
        axes.iter().try_fold((1usize, 0u64), |(size, stride), &axis| match (size, self.sizes[axis]) {
            (_, 1) => Some((size, stride)),
            (1, next) => Some((next, self.strides_bytes[axis])),
            (_, next) => {
                let is_even = stride.checked_mul(size as u64) == Some(self.strides_bytes[axis]);
                (is_even && size * next <= MAX_SIZE).then_some((size * next, stride))
            }
        })
    }

    /// Merges x's and dy's pixel axes into N as far as strides allow. A 1x1 filter permits it, and boxes then pad less.
    pub fn flattened(both: [Self; 2]) -> [Self; 2] {
        let orders: [(&[usize], &[usize]); 3] = [(&[2, 1, 0], &[]), (&[0, 2, 1], &[]), (&[2, 1], &[0])];
        let flatten = |(along, down): (&[usize], &[usize])| {
            let [x, dy] = both.map(|it| {
                let (along, down) = (it.merged(along)?, it.merged(down)?);
                let strides_bytes = [along.1, down.1, 0, it.strides_bytes[3]];
                Some(Self { sizes: [along.0, down.0, 1, it.sizes[3]], strides_bytes, ..it })
            });
            Some([x?, dy?])
        };
        orders.into_iter().find_map(flatten).unwrap_or(both)
    }
}
