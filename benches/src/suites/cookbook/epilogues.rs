//! Measures what the cookbook's fused epilogues add to a GEMM's time.

use tilewright::{DType, Gemm, Result, Stream, Tensor};
use tilewright_cookbook::{Fp8Output, PartialLogSumExp, SwiGlu, log_sum_exp};

use crate::bench::Bench;
use crate::harness::case::{Case, Precision};
use crate::harness::problem::Problem;
use crate::harness::side::{Operands, Side};
use crate::harness::timing;

/// A square, the gate and up projections of Llama 3 8B and 70B, and an output head.
const SHAPES: [[usize; 3]; 4] = [[8192, 8192, 8192], [4096, 28_672, 4096], [4096, 57_344, 8192], [4096, 32_000, 4096]];
/// The columns that share a scale, and those that share a partial log-sum-exp.
const BLOCK: usize = 128;
const PARTIAL_COLS: usize = 64;

/// One of the cookbook's GEMMs with a strip epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// `SwiGlu`, which saves nothing.
    SwiGlu,
    /// `PartialLogSumExp`, and then `log_sum_exp`.
    LogSumExp,
    /// `Fp8Output`.
    Fp8Output,
}

/// A GEMM with a strip epilogue, in bf16.
#[derive(Clone, Copy, Debug)]
pub struct FusedCase {
    /// What is timed.
    pub fusion: Fusion,
    /// M, N and K.
    pub shape: [usize; 3],
}

/// The tensors that a fusion writes beside those of one set of operands.
struct Outputs {
    /// Half as wide as the product, or the product in e4m3.
    y: Tensor,
    /// A value for each block, and one for each row.
    of_blocks: Tensor,
    of_rows: Tensor,
}

impl FusedCase {
    /// Every fusion at every shape.
    pub(super) fn suite() -> Vec<Self> {
        let of = |fusion| SHAPES.map(|shape| Self { fusion, shape });
        [Fusion::SwiGlu, Fusion::LogSumExp, Fusion::Fp8Output].into_iter().flat_map(of).collect()
    }

    /// Such as `swiglu-4096x28672x4096`.
    pub(super) fn name(&self) -> String {
        let name = match self.fusion {
            Fusion::SwiGlu => "swiglu",
            Fusion::LogSumExp => "log_sum_exp",
            Fusion::Fp8Output => "fp8_output",
        };
        format!("{name}-{}", self.plain().name())
    }

    /// The same GEMM with no epilogue.
    fn plain(&self) -> Case {
        Case::new(self.shape, Precision::Bf16)
    }

    fn outputs(&self, stream: &Stream) -> Result<Outputs> {
        let ([m, n, _], device) = (self.shape, stream.device());
        let y = match self.fusion {
            Fusion::SwiGlu => device.empty(DType::BF16, [m, n / 2])?,
            Fusion::LogSumExp => device.empty(DType::BF16, [0])?,
            Fusion::Fp8Output => device.empty(DType::E4M3, [m, n])?,
        };
        let blocks = n.div_ceil(if self.fusion == Fusion::LogSumExp { PARTIAL_COLS } else { BLOCK });
        let (of_blocks, of_rows) = (device.empty(DType::F32, [m, blocks])?, device.empty(DType::F32, [m])?);
        [&y, &of_blocks, &of_rows].into_iter().try_for_each(|tensor| stream.fill(tensor, 0xFF))?;
        Ok(Outputs { y, of_blocks, of_rows })
    }

    /// The fused form of `gemm`, and its D.
    fn fuse<'a>(&self, gemm: Gemm<'a>, outputs: &'a Outputs) -> (Gemm<'a>, &'a Tensor) {
        match self.fusion {
            Fusion::SwiGlu => (gemm.family::<SwiGlu>((None,)), &outputs.y),
            Fusion::LogSumExp => (gemm.family::<PartialLogSumExp>(()), &outputs.of_blocks),
            Fusion::Fp8Output => (gemm.family::<Fp8Output>((&outputs.of_blocks,)), &outputs.y),
        }
    }

    /// Whether one row of the outputs follows from that row of the product, `sums`.
    fn is_right(&self, outputs: &Outputs, row: usize, sums: &[f64]) -> Result<bool> {
        let read = |tensor: &Tensor| tensor.narrow(0, row..=row)?.to_f64();
        let largest = |values: &[f64]| values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
        // The two GEMMs add in different orders.
        let reach = largest(sums) / 4096.0;
        Ok(match self.fusion {
            Fusion::SwiGlu => sums.chunks(2).zip(read(&outputs.y)?).all(|(pair, found)| {
                let exact = pair[0] / (1.0 + (-pair[0]).exp()) * pair[1];
                (found - exact).abs() <= exact.abs() / 256.0 + reach * (largest(pair) + reach) * 2.0
            }),
            Fusion::LogSumExp => {
                let most = sums.iter().copied().fold(f64::MIN, f64::max);
                let exact = most + sums.iter().map(|sum| (sum - most).exp()).sum::<f64>().ln();
                (read(&outputs.of_rows)?[0] - exact).abs() <= reach
            }
            Fusion::Fp8Output => {
                let (y, scales) = (read(&outputs.y)?, read(&outputs.of_blocks)?);
                let is_close =
                    |col: usize| (y[col] * scales[col / BLOCK] - sums[col]).abs() <= sums[col].abs() / 16.0 + reach;
                (0..sums.len()).all(is_close)
            }
        })
    }
}

impl Bench {
    /// Checks the first and the last row of a case against the stock GEMM's `f32` product, and times it. Returns
    /// the variant, and if the case was right, the median times of the fused GEMM and of the plain one.
    pub(super) fn fused_epilogue(&self, case: FusedCase, portable: bool) -> Result<(&'static str, Option<[f64; 2]>)> {
        let (stream, device) = (&self.stream, self.stream.device());
        let (problem, outputs) = (Problem::new(device, case.plain())?.portable(portable), case.outputs(stream)?);
        let first = &problem.sets()[0];
        let (gemm, d) = case.fuse(problem.gemm(first, stream), &outputs);
        let (plan, total) = (gemm.plan(d)?, device.kernel_for::<log_sum_exp>(device.best_arch(portable))?);
        let launch = |stream: &Stream, set: &Operands| {
            let (gemm, d) = case.fuse(problem.gemm(set, stream), &outputs);
            gemm.launch(&plan, d)?;
            if case.fusion == Fusion::LogSumExp { total.clone().on(stream).run((d, &outputs.of_rows)) } else { Ok(()) }
        };
        let (plain, fused) = (problem.side(None)?, Side::new(plan.variant().name, launch));

        fused.launch(stream, first)?;
        let mut is_right = true;
        for row in [0, case.shape[0] - 1] {
            let sums = Gemm::new(&first.a.narrow(0, row..=row)?, &first.b).run::<f32>()?.to_f64()?;
            is_right &= case.is_right(&outputs, row, &sums)?;
        }
        let times =
            is_right.then(|| timing::interleave(stream, &problem, &[&fused, &plain], self.budget)).transpose()?;
        Ok((plan.variant().name, times.map(|us| [us[0], us[1]])))
    }
}
