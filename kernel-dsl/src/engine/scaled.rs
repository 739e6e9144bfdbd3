//! The kernels behind a family's tiles with `scales`: the dense and the grouped ones, with another loader and multiplier.

use super::{Loader, dense, mainloop};
use crate::epilogue::Epilogue;
use crate::tile::scaled::{BlockScales, ScaledAccumulator};
use crate::tile::{
    Block, Claim, ColMajor, Fragments, Groups, Lhs, Multiplier, Multiplies, Operands, Rhs, RowMajor, Scheduler, Slot,
    Tiling, Work,
};
use crate::{Operand, Packed};

type Problem<A, B> = dense::Problem<A, RowMajor, B, ColMajor>;
/// What follows the epilogue's arguments, ahead of any groups.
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
            slot.load_scales(self.1, work, k_block);
        }
        self.0.load(slot, work, k_block);
    }

    #[inline(always)]
    fn assist(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load_scales(self.1, work, k_block);
        slot.duty.done();
    }
}

#[inline(always)]
fn product<T: Tiling, E: Epilogue, A: Operand, B: Operand>(
    block: Block<T>,
    scheduler: impl Scheduler,
    (a, b, d, scale_a, scale_b): Problem<A, B>,
    arguments: E::Arguments,
    (scales,): Scales,
) where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    mainloop(block, scheduler, Scaled((a, b), scales), d, ScaledAccumulator::zero, |consumer| {
        let scale = scale_a.get(consumer) * scale_b.get(consumer);
        move |tile: Claim<'_, T>, sums: Fragments<T>| E::finish(&arguments, tile, sums.scaled(scale))
    });
}

/// As [`dense::gemm`].
#[inline(always)]
pub fn gemm<T: Tiling, E: Epilogue, A: Operand, B: Operand>(
    block: Block<T>,
    problem: Problem<A, B>,
    arguments: E::Arguments,
    scales: Scales,
) where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    let scheduler = block.persistent();
    product::<T, E, A, B>(block, scheduler, problem, arguments, scales);
}

/// As [`super::grouped::along_m`].
#[inline(always)]
pub fn along_m<T: Tiling, E: Epilogue, A: Operand, B: Operand>(
    block: Block<T>,
    problem: Problem<A, B>,
    arguments: E::Arguments,
    scales: Scales,
    (groups,): (Groups,),
) where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    let scheduler = block.along_m(groups);
    product::<T, E, A, B>(block, scheduler, problem, arguments, scales);
}

/// As [`super::grouped::along_k`].
#[inline(always)]
pub fn along_k<T: Tiling, E: Epilogue, A: Operand, B: Operand>(
    block: Block<T>,
    problem: Problem<A, B>,
    arguments: E::Arguments,
    scales: Scales,
    (groups,): (Groups,),
) where
    Lhs<A, RowMajor>: Multiplies<Rhs<B, ColMajor>>,
{
    let scheduler = block.along_k::<A>(groups);
    product::<T, E, A, B>(block, scheduler, problem, arguments, scales);
}
