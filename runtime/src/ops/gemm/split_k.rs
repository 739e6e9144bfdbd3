//! Split-K with a reduction kernel, which adds the partial sums that the GEMM leaves in workspace.

use tilewright_dsl::Divisor;
use tilewright_kernels::reduce_split_k::{ELEMENTS, THREADS, WIDTH, reduce_split_k};

use super::repack::CACHE_LINE_BYTES;
use crate::DType;
use crate::device::{Stream, Tensor};
use crate::error::Result;
use crate::launch::{AnyKernel, Grid, Value, for_float};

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

/// The reduction kernel for an output of this float type.
pub(crate) fn reduction_kernel(dtype: DType) -> &'static AnyKernel {
    for_float!(reduce_split_k, dtype)
}

/// Queues the reduction of the partial sums `parts` into `d`. With `None`, it only loads the kernel.
pub(super) fn sum(parts: Option<(&Stream, &Tensor)>, d: &Tensor) -> Result<()> {
    let kernel = reduction_kernel(d.dtype());
    let Some((stream, parts)) = parts else { return kernel.load_all(d.device()) };
    // All tiles ran in one wave, so `rows * pitch` fits in a `u32`.
    let [splits, rows, pitch] = parts.extents();
    let (parts, d) = (parts.reshape([splits, rows * pitch])?, d.plane(0)?);
    let grid = Grid::new([((rows * pitch) as u32).div_ceil(ELEMENTS)], [THREADS]);
    kernel.run(stream, Some(grid), &[(&parts).into(), Value::Data(&Divisor::new(pitch as u32)), (&d).into()])
}
