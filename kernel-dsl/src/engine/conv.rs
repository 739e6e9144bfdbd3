//! The kernel behind `conv_wgrad!`.

use super::{Loader, mainloop};
use crate::instruction::wgmma::WgmmaOfRegisters;
use crate::tile::conv::{Geometry, Images, Innermost, PatchAccumulator, Patches, Shares};
use crate::tile::{Block, Claim, Consumer, Fragments, Landed, Output, Slot, Tiling, Work};
use crate::{Operand, Packed};

/// What every variant takes: x, dy, the parts' memory and how the work is cut.
pub type Problem = (Images, Images, Output, Packed<Geometry>);

impl<T: Tiling, X: Operand, Y: Operand, L: Innermost> Loader<T> for Patches<X, Y, L> {
    type Payload = Self;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self>, work: &Work, k_block: u32) {
        slot.load_patch(self, work, k_block);
    }

    #[inline(always)]
    fn rewrite(&self, stage: Landed<T, Self>) {
        stage.transpose_dy(self);
    }
}

/// Leaves each part of each tile of dW in `parts`, for another kernel to add up.
#[inline(always)]
pub fn wgrad<T: Tiling<Wide: WgmmaOfRegisters>, const PROMOTES: bool, X: Operand, Y: Operand, L: Innermost>(
    block: Block<T>,
    (x, dy, parts, geometry): Problem,
) {
    geometry.prefetch();
    let zero = |consumer: &Consumer<T>| PatchAccumulator::<T, PROMOTES>::over::<Patches<X, Y, L>>(consumer, geometry);
    mainloop(block, Shares::of(geometry), Patches::<X, Y, L>::new(x, dy, geometry), parts, zero, |_| {
        move |tile: Claim<'_, T>, sums: Fragments<T>| tile.store_part(sums, geometry)
    });
}
