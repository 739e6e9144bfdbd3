//! Measures what a fused bias and GELU add to a GEMM's time.

use tilewright::reference::GemmCheck;
use tilewright::{Activation, DType, Gemm, Result, Stream, Tensor};

use crate::bench::{Bench, Measurement};
use crate::harness::problem::{CHECKED_MULTIPLY_ADDS, Problem};
use crate::harness::side::{Operands, Side};
use crate::harness::timing;

fn with_bias_and_gelu<'a>(problem: &Problem, set: &'a Operands, stream: &'a Stream, bias: &'a Tensor) -> Gemm<'a> {
    problem.gemm(set, stream).bias(bias).activation(Activation::Gelu)
}

impl Bench {
    /// Measures the plain GEMM, and then the GEMM with a bf16 bias and GELU, each on the selector's choice. They are
    /// timed, interleaved, only if both results are correct.
    pub fn fused(&self, problem: &Problem) -> Result<[Measurement; 2]> {
        let (stream, first) = (&self.stream, &problem.sets()[0]);
        let bias = stream.device().random(DType::BF16, [problem.case().shape[1]], 3)?;
        let gemm = with_bias_and_gelu(problem, first, stream, &bias);
        let plan = gemm.plan(&first.d)?;
        let launch =
            |stream: &Stream, set: &Operands| with_bias_and_gelu(problem, set, stream, &bias).launch(&plan, &set.d);
        let (plain, fused) = (problem.side(None)?, Side::new(plan.variant().name, launch));

        let plain_report = self.check(problem, &plain)?;
        let d = fused.result(stream, first)?;
        let fused_report = GemmCheck::of(&gemm)?.budget(CHECKED_MULTIPLY_ADDS).check(d)?;
        let times = match plain_report.passed && fused_report.passed {
            true => timing::interleave(stream, problem, &[&plain, &fused], self.budget)?,
            false => Vec::new(),
        };
        let us = |side: usize| times.get(side).copied();
        Ok([Measurement::new(&plain, plain_report, us(0)), Measurement::new(&fused, fused_report, us(1))])
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::case::{Case, Precision};
    use tilewright::Device;

    #[test]
    fn both_sides_are_right_and_timed() -> Result<()> {
        let device = Device::best()?;
        let problem = Problem::new(&device, Case::new([40, 48, 64], Precision::E4m3))?;
        for side in Bench::new(&device).budget(Duration::ZERO).fused(&problem)? {
            assert!(side.report.passed && side.us.is_some(), "{side:?}");
        }
        Ok(())
    }
}
