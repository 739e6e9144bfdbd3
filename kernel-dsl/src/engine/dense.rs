//! The kernel behind `gemm!`.

use super::grouping::Grouping;
use super::mainloop::{Loader, mainloop_with};
use crate::element::Multiplicand;
use crate::epilogue::{Epilogue, Scale};
use crate::instruction::{hint, wgmma};
use crate::load::gather::Gathered;
use crate::load::operand::{Layout, Lhs, Multiplies, Operands, Rhs};
use crate::mma::multiplier::Multiplier;
pub use crate::mma::narrow::NarrowAccumulator;
pub use crate::mma::pipelined::PipelinedAccumulator;
pub use crate::mma::tensor_memory::TensorMemoryAccumulator;
use crate::mma::tensor_memory::WithIssuer;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::spare_warps::Idle;
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::store::claim::Claim;
use crate::tensor::fragments::Fragments;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// What every variant takes, ahead of its epilogue's arguments. `A` is an `Lhs` and `B` an `Rhs`, and one may be gathered.
pub type Problem<A, B> = (A, B, Output, Scale, Scale);

// These are written out: inside a macro, the checker's reports would name the macro's call and not the load.
impl<T: Tiling, A: Multiplicand, LA: Layout, B: Multiplicand, LB: Layout> Loader<T> for (Lhs<A, LA>, Rhs<B, LB>)
where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    type Payload = Operands<Lhs<A, LA>, Rhs<B, LB>>;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load(self.0.tile(work, k_block), self.1.tile(work, k_block));
    }
}

impl<T: Tiling, A: Multiplicand, LA: Layout, B: Multiplicand, LB: Layout> Loader<T>
    for (Gathered<Lhs<A, LA>>, Rhs<B, LB>)
where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    type Payload = Operands<Lhs<A, LA>, Rhs<B, LB>>;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load(self.0.tile(work, k_block), self.1.tile(work, k_block));
    }
}

impl<T: Tiling, A: Multiplicand, LA: Layout, B: Multiplicand, LB: Layout> Loader<T>
    for (Lhs<A, LA>, Gathered<Rhs<B, LB>>)
where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    type Payload = Operands<Lhs<A, LA>, Rhs<B, LB>>;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32) {
        slot.load(self.0.tile(work, k_block), self.1.tile(work, k_block));
    }
}

/// D = epilogue(scale_a * scale_b * A B).
#[inline(always)]
pub fn gemm<T: Tiling, G: Grouping, M: Multiplier<T>, E: Epilogue, A, B>(
    block: Block<T>,
    (a, b, d, scale_a, scale_b): Problem<A, B>,
    arguments: E::Arguments,
    groups: G::Groups,
) where
    (A, B): Loader<T>,
{
    let (scheduler, d) = (G::scheduler(&block, groups), Output { is_stored: E::HAS_OUTPUT.into(), ..d });
    let prepare = |consumer: &Consumer<T>| scaled_epilogue::<T, E>(consumer, scale_a, scale_b, arguments);
    mainloop_with(block, scheduler, &(a, b), &WithIssuer(Idle), d, |consumer, _| M::zero(consumer), prepare);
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
    move |tile: Claim<'_, T>, mut sums: Fragments<T>| {
        // The tensor cores of a cooperative tile wait for its epilogue, so it skips the usual scale of 1.
        if const { T::SPEC.ping_pong || !T::SPEC.fuses_in_registers() } {
            sums = sums.scaled(scale);
        } else if hint::opaque((scale != 1.0).into()) != 0 {
            sums = sums.scaled(scale);
            wgmma::pin(sums.values.as_mut());
        }
        E::finish(&arguments, tile, sums)
    }
}
