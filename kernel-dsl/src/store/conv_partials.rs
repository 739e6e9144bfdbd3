//! Stores one split's partial sums of a weight gradient, for the reduction kernel to add up.
//!
//! The partial sums keep their register order in memory: slot after slot, and for each 8 columns of a slot, one vector
//! from each lane. Both kernels therefore access whole cache lines.

use super::claim::Claim;
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, memory};
use crate::packed::Packed;
use crate::tensor::conv_geometry::{Geometry, SLOT_CHANNELS};
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

impl<T: Tiling> Claim<'_, T> {
    /// Stores the partial sums that dW needs, 16 columns at a time. Each tile's K-split has its own batch index.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_partials(self, sums: Fragments<T>, geometry: Packed<Geometry>) {
        let (cuts, origin, lanes) = (geometry.cuts(), self.origin(), u64::from(warp::LANES));
        let corner = cuts.corner(cuts.tiles.divide(self.plane()).1);
        let (vectors, across) = (sums.values.as_ref().as_chunks::<4>().0, T::LAYOUT.warp_cols() / 8);
        for band in 0..T::LAYOUT.bands() {
            let slot = (origin.row + band * T::LAYOUT.band_rows()) / SLOT_CHANNELS;
            let needed = if slot < cuts.slots { cuts.needed(&corner, slot) } else { 0..0 };
            let slots = u64::from(self.plane()) * u64::from(cuts.slots) + u64::from(slot);
            let first = (slots * u64::from(T::SPEC.cols / 8) + u64::from(origin.col / 8)) * lanes;
            let first =
                hint::opaque_wide(self.output.layout.address() + 16 * (first + u64::from(hint::opaque(lane()))));
            for eighth in 0..across {
                let (col, to) = (origin.col + eighth / 2 * 16, first + 16 * lanes * u64::from(eighth));
                let counts = (col < needed.end) & (col + 16 > needed.start);
                // SAFETY: the runtime provides all slots for each tile's K-split, and the claim owns this one.
                unsafe {
                    memory::store_global_vector_if(counts, to as *mut _, vectors[(band * across + eighth) as usize])
                };
            }
        }
        self.duty.done();
    }
}
