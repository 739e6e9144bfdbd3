//! The bias gradient of a grouped wgrad: a second kernel that sums each group's rows of dy.

use tilewright_kernels::column_sums::{COLS, THREADS, column_sums};

use crate::DType;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Call, Grid, Grouping, Value, for_float, may_overlap, overlaps_itself};
use crate::ops::gemm::Gemm;

/// The arguments of the bias gradient's kernel.
#[derive(Clone, Copy)]
pub(crate) struct BiasGradient<'a> {
    /// dy transposed, \[N, T\].
    pub dy: &'a Tensor,
    /// The scale of dy, which broadcasts to \[G, N, 1\].
    pub scale: Option<&'a Tensor>,
    /// The output, \[G, N\].
    pub sums: &'a Tensor,
    pub adds: bool,
    groups: Grouping<'a>,
}

impl<'a> Gemm<'a> {
    pub(crate) fn bias_gradient(&self) -> Option<BiasGradient<'a>> {
        let scale = self.options.single_scales[0].or(self.options.broadcast_scales[0]);
        let ((sums, adds), groups) = (self.bias_gradient?, self.groups?);
        Some(BiasGradient { dy: self.a, scale, sums, adds, groups })
    }
}

impl BiasGradient<'_> {
    /// Checks that the output is row-major, and overlaps no tensor of the GEMM's `call`.
    pub(in crate::ops::gemm) fn check(&self, call: &Call<'_>) -> Result<()> {
        let (name, sums) = ("the bias's gradient", self.sums);
        if !sums.is_row_major() || overlaps_itself(sums) {
            let reason = format!("has strides {:?}, but must be contiguous and row-major", sums.strides());
            return Err(Error::BadArgument { kernel: call.kernel, argument: name.to_owned(), reason });
        }
        match call.tensors().find(|(_, _, other)| may_overlap(sums, other) && other.device() == sums.device()) {
            Some((other, ..)) => {
                Err(Error::Overlap { kernel: call.kernel, written: name.to_owned(), other: call.name(other) })
            }
            None => Ok(()),
        }
    }

    /// Queues the kernel on `stream`, or only loads it if there is none.
    pub(in crate::ops::gemm) fn queue(&self, stream: Option<&Stream>) -> Result<()> {
        let kernel = summing_kernel(self.dy.dtype());
        let Some(stream) = stream else { return kernel.load_all(self.dy.device()) };
        let (dy, shape @ [groups, cols]) = (self.dy.plane(0)?.t(), [self.groups.count(), self.dy.extents()[1]]);
        let scale = self.scale.map(|scale| scale.as_strided(shape, &scale.steps()[..2], 0)).transpose()?;
        let values = [(&dy).into(), scale.as_ref().into(), self.sums.into(), Value::Word(self.adds.into())];
        let grid = Grid::new([(cols as u32).div_ceil(COLS), groups as u32], [THREADS]);
        kernel.run_grouped(stream, grid, &values, self.groups)
    }
}

/// The kernel that sums a dy of this float type.
pub(crate) fn summing_kernel(dtype: DType) -> &'static AnyKernel {
    for_float!(column_sums, dtype)
}
