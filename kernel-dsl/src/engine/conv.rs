//! The kernel behind `conv_wgrad!`.

use super::mainloop::{Loader, mainloop_with};
use crate::element::Operand;
use crate::load::conv::images::Images;
use crate::load::conv::patches::{Innermost, Patches};
use crate::mma::conv::PatchAccumulator;
use crate::packed::Packed;
use crate::pipeline::block::{Block, Consumer};
use crate::pipeline::spare_warps::SpareWarps;
use crate::pipeline::stages::{Fill, Slot, SpareWork};
use crate::schedule::conv::ConvSplits;
use crate::schedule::work::Work;
use crate::store::claim::Claim;
use crate::tensor::conv_geometry::Geometry;
use crate::tensor::fragments::Fragments;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

/// Every variant's parameters: x, dy, the workspace for split-K's partial sums, and the geometry.
pub type Problem = (Images, Images, Output, Packed<Geometry>);

impl<T: Tiling, X: Operand, Y: Operand, L: Innermost> Loader<T> for Patches<X, Y, L> {
    type Payload = Self;

    #[inline(always)]
    fn load(&self, slot: Slot<T, Self>, work: &Work, k_block: u32) {
        slot.load_patch(self, work, k_block);
    }
}

impl<T: Tiling, X: Operand, Y: Operand, L: Innermost> SpareWarps<T, Self> for Patches<X, Y, L> {
    const WORK: SpareWork = if Self::transposes_dy::<T>() { SpareWork::Rewrite } else { SpareWork::None };

    #[inline(always)]
    fn serve(&self, fill: &mut Fill<T, Self>, warp: u32, work: &Work) {
        for _ in work.k_blocks() {
            fill.rewrite_next(|stage| self.transpose_dy::<T>(stage, warp));
        }
    }
}

/// Writes the partial sums of each K-split of each tile of dW to `partials`, for a reduction kernel to add up.
#[inline(always)]
pub fn wgrad<T: Tiling, const PROMOTES: bool, X: Operand, Y: Operand, L: Innermost>(
    block: Block<T>,
    (x, dy, partials, geometry): Problem,
) {
    geometry.prefetch();
    let zero = |consumer: &Consumer<T>, _: &Work| {
        PatchAccumulator::<T, PROMOTES>::for_geometry::<Patches<X, Y, L>>(consumer, geometry)
    };
    let patches = Patches::<X, Y, L>::new(x, dy, geometry);
    mainloop_with(block, ConvSplits::of(geometry), &patches, &patches, partials, zero, |_| {
        move |tile: Claim<'_, T>, sums: Fragments<T>| tile.store_partials(sums, geometry)
    });
}
