//! The dense and grouped GEMM kernel for quantised weights.

use super::dense::scaled_epilogue;
use super::grouping::Grouping;
use super::mainloop::{Loader, mainloop_with};
use crate::element::Operand;
use crate::epilogue::{Epilogue, Scale};
use crate::load::operand::{Lhs, RowMajor};
use crate::load::weights::{DecodedOperands, Weights};
use crate::mma::weights::DecodingAccumulator;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::spare_warps::Idle;
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// What every variant takes, ahead of its epilogue's arguments.
pub type Problem<X> = (Lhs<X, RowMajor>, Weights, Output, Scale, Scale);

/// The stages that a block prefetches into the L2 under PDL, while the stream's previous kernel ends.
const PREFETCHED_STAGES: u32 = 4;

impl<T: Tiling, X: Operand> Loader<T> for (Lhs<X, RowMajor>, Weights) {
    type Payload = DecodedOperands<X>;
    const PREFETCHES: bool = T::SPEC.rows <= 32 && !T::SPEC.is_portable();

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load_weights(&self.0, self.1, work, k_block);
    }

    #[inline(always)]
    fn prefetch(&self, work: &Work) {
        self.1.prefetch::<T>(work, PREFETCHED_STAGES);
    }
}

/// As [`super::dense::gemm`], with a quantised B.
#[inline(always)]
pub fn gemm<T: Tiling, G: Grouping, E: Epilogue, X: Operand, const EXACT: bool>(
    block: Block<T>,
    (a, weights, d, scale_a, scale_b): Problem<X>,
    arguments: E::Arguments,
    groups: G::Groups,
) {
    let scheduler = G::scheduler(&block, groups);
    let rows = a.rows();
    let zero =
        move |consumer: &Consumer<T>, work: &Work| DecodingAccumulator::<T, EXACT>::for_work(consumer, work, rows);
    mainloop_with(block, scheduler, &(a, weights), &Idle, d, zero, |consumer| {
        scaled_epilogue::<T, E>(consumer, scale_a, scale_b, arguments)
    });
}
