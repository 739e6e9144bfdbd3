//! The kernel behind `gemm!`.

use super::{Loader, mainloop};
use crate::Operand;
use crate::epilogue::{Epilogue, Scale};
use crate::tile::{Block, Layout, Lhs, Multiplier, Multiplies, Operands, Output, Persistent, Rhs, Slot, Tiling, Work};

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

/// D = epilogue(scale_a * scale_b * A B).
#[inline(always)]
pub fn gemm<T: Tiling, M: Multiplier<T>, E: Epilogue, A: Operand, LA: Layout, B: Operand, LB: Layout>(
    block: Block<T>,
    (a, b, d, scale_a, scale_b): Problem<A, LA, B, LB>,
    arguments: E::Arguments,
) where
    Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
{
    mainloop::<T, M>(block, Persistent::<T>::new(&a, &b), (a, b), d, |sums, tile| {
        let scale = scale_a.get(&tile) * scale_b.get(&tile);
        E::finish(&arguments, sums.map(|sum, _| sum * scale), tile);
    });
}
