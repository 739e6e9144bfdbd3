//! The dense and grouped GEMM kernel for block-scaled fp8: a family's tiles with `scales`.

use super::dense::{self, scaled_epilogue};
use super::grouping::Grouping;
use super::mainloop::{Loader, mainloop_with};
use crate::element::Operand;
use crate::epilogue::Epilogue;
use crate::instruction::special::thread_idx_x;
use crate::instruction::warp::WARPGROUP_THREADS;
use crate::load::block_scales::{BlockScales, ScaleCopies};
use crate::load::operand::{ColMajor, Lhs, Multiplies, Operands, Rhs, RowMajor};
use crate::mma::block_scaled::ScaledAccumulator;
use crate::packed::Packed;
use crate::pipeline::block::Block;
use crate::pipeline::spare_warps::SpareWarps;
use crate::pipeline::stages::{Fill, Slot, SpareWork};
use crate::schedule::work::Work;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// The block scales: the parameter that follows the epilogue's arguments, ahead of any groups.
pub type Scales = (Packed<BlockScales>,);

struct Scaled<A, B>((Lhs<A, RowMajor>, Rhs<B, ColMajor>), Packed<BlockScales>);

impl<T: Tiling, A: Operand, B: Operand> Loader<T> for Scaled<A, B>
where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    type Payload = Operands<Lhs<A, RowMajor>, Rhs<B, ColMajor>>;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        if const { T::SPEC.is_portable() } {
            ScaleCopies::new(self.1, work).start_singly(&slot, [thread_idx_x(), WARPGROUP_THREADS], k_block);
        }
        self.0.load(slot, work, k_block);
    }
}

impl<T: Tiling, P> SpareWarps<T, P> for Packed<BlockScales> {
    const WORK: SpareWork = if T::SPEC.is_portable() { SpareWork::None } else { SpareWork::Copy };

    #[inline(always)]
    fn serve(&self, fill: &mut Fill<T, P>, warp: u32, work: &Work) {
        ScaleCopies::new(*self, work).serve(fill, warp);
    }
}

/// As [`dense::gemm`], with block scales.
#[inline(always)]
pub fn gemm<T: Tiling, G: Grouping, E: Epilogue, A: Operand, B: Operand>(
    block: Block<T>,
    (a, b, d, scale_a, scale_b): dense::Problem<Lhs<A, RowMajor>, Rhs<B, ColMajor>>,
    arguments: E::Arguments,
    (scales,): Scales,
    groups: G::Groups,
) where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    let (scheduler, d) = (G::scheduler(&block, groups), Output { is_stored: E::HAS_OUTPUT.into(), ..d });
    mainloop_with(block, scheduler, &Scaled((a, b), scales), &scales, d, ScaledAccumulator::for_work, |consumer| {
        scaled_epilogue::<T, E>(consumer, scale_a, scale_b, arguments)
    });
}
