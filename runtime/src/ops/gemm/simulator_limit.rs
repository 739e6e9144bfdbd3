//! Refuses a planned GEMM that would keep the simulator busy for too long.

use super::candidates::Choice;
use super::{Gemm, GemmPlan, plan};
use crate::GroupAxis;
use crate::device::Tensor;
use crate::device::simulator_cost::{SimulatedTiling, SimulatorCost};
use crate::error::Result;

impl Gemm<'_> {
    pub(super) fn admit(&self, plan: &GemmPlan, d: &Tensor) -> Result<()> {
        if !d.device().description().is_simulated {
            return Ok(());
        }
        let (tiling, [batch, m, n], k) = (SimulatedTiling::of(plan.variant), self.extents(d), self.a.extents()[2]);
        let whole = |pieces: usize, size: usize| pieces.saturating_mul(size);
        // A group takes a whole number of tiles or stages, however few rows it has.
        let tiles = tiling.gemm(match self.groups {
            None if plan.transposed => [batch, n, m, k],
            None => [batch, m, n, k],
            Some(groups) if groups.axis == GroupAxis::M => {
                [1, whole(groups.most_pieces(tiling.tile[0]), tiling.tile[0]), n, k]
            }
            Some(groups) => [batch, m, n, whole(groups.most_pieces(64), 64) / batch.max(1)],
        });
        let copy = |(matrix, _): (&Tensor, _)| {
            let [_, rows, cols] = matrix.extents();
            SimulatorCost::copy([matrix.distinct_planes(), rows, cols])
        };
        let copies = [self.a, self.b].into_iter().zip(plan.copies).filter(|(_, copy)| copy.is_some()).map(copy).sum();
        let choice = Choice { variant: plan.variant, transposed: plan.transposed, split: 1 };
        let has_slow_store = self.options.first_fused().is_some() || plan::strided_store(d, choice, false).is_some();
        let store = if has_slow_store { SimulatorCost::elementwise(d.shape()) } else { SimulatorCost::default() };
        d.device().admit_work(tiles + copies + store)
    }
}
