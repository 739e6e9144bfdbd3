//! Split-K with a reduction kernel, which adds the partial sums that the GEMM leaves in workspace.

use tilewright_dsl::Kernel;
use tilewright_kernels::reduce_split_k::{ELEMENTS, THREADS, WIDTH, reduce_split_k};

use super::repack::CACHE_LINE_BYTES;
use crate::device::{Stream, Tensor};
use crate::error::Result;
use crate::launch::Grid;
use crate::{DType, Float, bf16, e4m3, e5m2, f16};

/// The shape `[K-splits, rows, pitch]` of the `f32` partial sums: D as the kernel sees it, padded to whole vectors.
#[derive(Clone, Copy, Debug)]
pub(super) struct PartialSums([usize; 3]);

impl PartialSums {
    pub fn new(count: usize, [rows, cols]: [usize; 2]) -> Self {
        Self([count, rows, cols.next_multiple_of(WIDTH as usize)])
    }

    pub fn count(self) -> usize {
        self.0[0]
    }

    /// The workspace bytes, rounded up to a cache line so that an operand copy after them is aligned.
    pub fn bytes(self) -> usize {
        (self.0.iter().product::<usize>() * size_of::<f32>()).next_multiple_of(CACHE_LINE_BYTES)
    }

    /// Views the start of `workspace` as the partial sums.
    pub fn view(self, workspace: &Tensor<u8>) -> Result<Tensor> {
        let [_, rows, pitch] = self.0;
        workspace.reinterpret(DType::F32, self.0, [rows * pitch, pitch, 1], 0)
    }
}

/// Queues the reduction of the partial sums `parts` into `d`. With `None`, it only loads the kernel.
pub(super) fn sum(parts: Option<(&Stream, &Tensor)>, d: &Tensor) -> Result<()> {
    match d.dtype() {
        DType::F16 => sum_as::<f16>(parts, d),
        DType::BF16 => sum_as::<bf16>(parts, d),
        DType::E4M3 => sum_as::<e4m3>(parts, d),
        DType::E5M2 => sum_as::<e5m2>(parts, d),
        _ => sum_as::<f32>(parts, d),
    }
}

fn sum_as<T: Float>(parts: Option<(&Stream, &Tensor)>, d: &Tensor) -> Result<()>
where
    reduce_split_k<T>: Kernel<Parameters = (*const f32, u32, u32, u32, u32, *mut T, u64, u64)>,
{
    let kernel = d.device().kernel::<reduce_split_k<T>>()?;
    let Some((stream, parts)) = parts else { return Ok(()) };
    let ([planes, rows, pitch], [_, row_stride, col_stride]) =
        (parts.extents().map(|size| size as u32), d.axis_strides());
    let grid = Grid::new([(rows * pitch).div_ceil(ELEMENTS)], [THREADS]);
    let arguments = (parts, planes, rows, d.extents()[2] as u32, pitch, d, row_stride as u64, col_stride as u64);
    // SAFETY: `parts` has the dense layout of `PartialSums::view`, with `d`'s rows and at least its columns. All its tiles
    // ran in one wave, so `rows * pitch` fits in a `u32`.
    unsafe { kernel.on(stream).launch_unchecked(grid, arguments) }
}
