//! The bias gradient of a grouped wgrad: a second kernel that sums each group's rows of dy.

use tilewright_dsl::Kernel;
use tilewright_kernels::column_sums::{COLS, THREADS, column_sums};

use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{Call, Grid, Grouping, Value, may_overlap, overlaps_itself};
use crate::ops::gemm::Gemm;
use crate::{DType, Float, bf16, e4m3, e5m2, f16};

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
        let (sums, groups) = (self.bias_gradient?, self.groups?);
        Some(BiasGradient { dy: self.a, scale, sums, adds: self.options.c.is_some(), groups })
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
        match self.dy.dtype() {
            DType::F16 => self.queue_as::<f16>(stream),
            DType::BF16 => self.queue_as::<bf16>(stream),
            DType::E4M3 => self.queue_as::<e4m3>(stream),
            DType::E5M2 => self.queue_as::<e5m2>(stream),
            _ => self.queue_as::<f32>(stream),
        }
    }

    fn queue_as<T: Float>(&self, stream: Option<&Stream>) -> Result<()>
    where
        column_sums<T>: Kernel,
    {
        let function = self.dy.device().function_of::<column_sums<T>>()?;
        let Some(stream) = stream else { return Ok(()) };
        let ([_, cols, _], [_, col_stride, row_stride]) = (self.dy.extents(), self.dy.axis_strides());
        let [scale_group_stride, scale_col_stride, _] = self.scale.map_or([0; 3], Tensor::steps);
        let word = |number: usize| Value::Word(number as u64);
        let values = [
            Value::Tensor(self.dy),
            word(cols),
            word(row_stride),
            word(col_stride),
            Value::Tensor(self.scale.unwrap_or(self.sums)),
            word(scale_group_stride),
            word(scale_col_stride),
            word(self.scale.is_some().into()),
            Value::Tensor(self.sums),
            word(self.adds.into()),
        ];
        let call = Call::grouped::<column_sums<T>>(&values, self.groups);
        let blocks = [(cols as u32).div_ceil(COLS), self.groups.count() as u32];
        call.launch(stream, &function, Grid::new(blocks, [THREADS]))
    }
}
