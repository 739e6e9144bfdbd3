//! GEMMs whose B is quantised weights.

use super::{Family, Gemm};
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::ops::weights::QuantizedWeights;
use crate::{Accumulation, DType, WeightFormat};

/// Whether rounding weights to the type of A costs no more precision than rounding the output does.
pub(crate) fn may_round(a: DType, output: DType) -> bool {
    output != DType::F32 && (output, a) != (DType::F16, DType::BF16)
}

impl<'a> Gemm<'a> {
    /// D\[M, N\] = A\[M, K\] Wᵀ, for an A of `f16` or `bf16` and weights \[N, K\], which are decoded inside the kernel.
    ///
    /// The accumulator is `f32`. Each weight is used exactly if D is more precise than A. Otherwise, or under
    /// [`Accumulation::Fast`], a GEMM of many rows rounds the weights to A's type, and is about 1.5 times as fast.
    ///
    /// Batches and every option work as in any GEMM. A family of your own needs `inputs` such as `(bf16, q4_0)`.
    pub fn quantized<A>(a: &'a Tensor<A>, weights: &'a QuantizedWeights) -> Self {
        Self { weights: Some(weights), family: Family::stock_quantized(false), ..Self::new(a, &weights.outlines()[1]) }
    }

    pub(super) fn format(&self) -> Option<WeightFormat> {
        self.weights.map(QuantizedWeights::format)
    }

    /// The least exact accumulation mode that the GEMM into `d` may use.
    pub(super) fn allowed(&self, d: &Tensor) -> Accumulation {
        if self.weights.is_some() && may_round(self.a.dtype(), d.dtype()) {
            Accumulation::Fast
        } else {
            self.accumulation
        }
    }

    pub(super) fn check_weights(&self) -> Result<()> {
        let Some(format) = self.format() else { return Ok(()) };
        let (operand, reason) = match self.a.dtype() {
            _ if self.block_scales.is_some() => {
                (1, format!("is {format}, which has scales of its own; leave out the block scales"))
            }
            _ if self.swap == Some(true) => {
                (1, format!("is {format}, which must stay the second operand; do not swap the operands"))
            }
            DType::F16 | DType::BF16 => return Ok(()),
            other => (0, format!("holds {other}, but {format} weights multiply f16 or bf16; convert it")),
        };
        Err(Error::BadArgument { kernel: self.family.name, argument: self.names[operand].to_owned(), reason })
    }
}
