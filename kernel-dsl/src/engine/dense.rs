//! The kernel behind `gemm!`.

use super::{Loader, mainloop};
use crate::Operand;
use crate::epilogue::{Epilogue, Scale};
use crate::tile::{
    Block, Claim, Consumer, Fragments, Layout, Lhs, Multiplier, Multiplies, Operands, Output, PipelinedAccumulator,
    Rhs, Scheduler, Slot, Tiling, Work,
};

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
pub fn gemm<T: Tiling, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    problem: Problem<A, LA, B, LB>,
    arguments: E::Arguments,
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    let scheduler = block.persistent();
    product::<T, M, E, A, LA, B, LB>(block, scheduler, problem, arguments);
}

/// The same, on the work that `scheduler` deals.
#[inline(always)]
pub(super) fn product<T: Tiling, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    scheduler: impl Scheduler,
    (a, b, d, scale_a, scale_b): Problem<A, LA, B, LB>,
    arguments: E::Arguments,
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    let prepare = |consumer: &Consumer<T>| {
        let scale = scale_a.get(consumer) * scale_b.get(consumer);
        move |tile: Claim<'_, T>, sums: Fragments<T>| E::finish(&arguments, tile, sums.scaled(scale))
    };
    if const { T::SPEC.is_portable() } {
        mainloop(block, scheduler, (a, b), d, PipelinedAccumulator::zero, prepare);
    } else {
        mainloop(block, scheduler, (a, b), d, M::zero, prepare);
    }
}
