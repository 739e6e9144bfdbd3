//! The kernel behind `gemm!`.

use super::grouping::Grouping;
use super::mainloop::{Loader, mainloop};
use crate::element::Operand;
use crate::epilogue::{Epilogue, Scale};
use crate::load::operand::{Layout, Lhs, Multiplies, Operands, Rhs};
use crate::mma::multiplier::Multiplier;
use crate::mma::pipelined::PipelinedAccumulator;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::store::claim::Claim;
use crate::tensor::fragments::Fragments;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// What every variant takes, ahead of its epilogue's arguments.
pub type Problem<A, LA, B, LB> = (Lhs<A, LA>, Rhs<B, LB>, Output, Scale, Scale);

impl<T: Tiling, A: Operand, LA: Layout, B: Operand, LB: Layout> Loader<T> for (Lhs<A, LA>, Rhs<B, LB>)
where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    type Payload = Operands<Lhs<A, LA>, Rhs<B, LB>>;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load(self.0.tile(work, k_block), self.1.tile(work, k_block));
    }
}

/// D = epilogue(scale_a * scale_b * A B). `M` is the accumulator on `sm_90a`.
#[inline(always)]
pub fn gemm<T: Tiling, G: Grouping, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    (a, b, d, scale_a, scale_b): Problem<A, LA, B, LB>,
    arguments: E::Arguments,
    groups: G::Groups,
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    let scheduler = G::scheduler(&block, groups);
    let prepare = |consumer: &Consumer<T>| scaled_epilogue::<T, E>(consumer, scale_a, scale_b, arguments);
    if const { T::SPEC.is_portable() } {
        mainloop(block, scheduler, (a, b), d, PipelinedAccumulator::zero, prepare);
    } else {
        mainloop(block, scheduler, (a, b), d, M::zero, prepare);
    }
}

/// Reads the per-tensor scales once, and returns the function that scales each finished tile and runs its epilogue.
#[inline(always)]
pub(super) fn scaled_epilogue<T: Tiling, E: Epilogue>(
    consumer: &Consumer<T>,
    scale_a: Scale,
    scale_b: Scale,
    arguments: E::Arguments,
) -> impl Fn(Claim<'_, T>, Fragments<T>) + use<T, E> {
    let scale = scale_a.get(consumer) * scale_b.get(consumer);
    move |tile: Claim<'_, T>, sums: Fragments<T>| E::finish(&arguments, tile, sums.scaled(scale))
}
