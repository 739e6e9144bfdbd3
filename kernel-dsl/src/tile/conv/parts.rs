//! Which part of which tile a block sums, and how it leaves it for the kernel that adds the parts up.
//!
//! A part lies in memory as it lay in registers: slot after slot, and for each 8 columns of a slot, a vector from each
//! lane. So both kernels move whole lines.

use super::geometry::{Geometry, SLOT_CHANNELS};
use crate::Packed;
use crate::instruction::{hint, memory, special, warp};
use crate::tile::block::lane;
use crate::tile::{Claim, Fragments, Scheduler, Tiling, Work};

/// The channel, of 16, at a place among a slot's rows or among 16 columns. Transposed bytes come even ones first.
#[inline(always)]
pub fn channel_at(place: u32, is_transposed_bytes: bool) -> u32 {
    if is_transposed_bytes { place % 8 * 2 + place / 8 } else { place }
}

/// The parts of all tiles, dealt in turn. All tiles' parts of one number run together, and share their pixels in L2.
#[derive(Clone)]
pub struct Shares {
    geometry: Packed<Geometry>,
    passed: u32,
}

impl Shares {
    #[inline(always)]
    pub(crate) fn of(geometry: Packed<Geometry>) -> Self {
        Self { geometry, passed: 0 }
    }
}

// SAFETY: each share has one number, which one block takes. There are no clusters.
unsafe impl Scheduler for Shares {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let (walk, share) = (self.geometry.walk(), special::block_idx_x() + self.passed);
        if share >= walk.shares {
            return None;
        }
        self.passed += special::grid_dim_x();
        let part = self.geometry.cuts().tiles.divide(share).0;
        let start = part * walk.part_boxes + part.min(walk.longer_parts);
        Some(Work::new([share, 0, 0], start..start + walk.part_boxes + u32::from(part < walk.longer_parts)))
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// Stores the sums that count, 16 columns at a time. The output has a plane for each share.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_part(self, sums: Fragments<T>, geometry: Packed<Geometry>) {
        let (cuts, origin, lanes) = (geometry.cuts(), self.origin(), u64::from(warp::LANES));
        let corner = cuts.corner(cuts.tiles.divide(self.plane()).1);
        let (vectors, across) = (sums.values.as_ref().as_chunks::<4>().0, T::SPEC.warp_cols() / 8);
        for band in 0..T::SPEC.bands() {
            let slot = (origin.row + band * T::SPEC.band_rows()) / SLOT_CHANNELS;
            let needed = if slot < cuts.slots { cuts.needed(&corner, slot) } else { 0..0 };
            let slots = u64::from(self.plane()) * u64::from(cuts.slots) + u64::from(slot);
            let first = (slots * u64::from(T::SPEC.cols / 8) + u64::from(origin.col / 8)) * lanes;
            let first =
                hint::opaque_wide(self.output.layout.address() + 16 * (first + u64::from(hint::opaque(lane()))));
            for eighth in 0..across {
                let (col, to) = (origin.col + eighth / 2 * 16, first + 16 * lanes * u64::from(eighth));
                let counts = (col < needed.end) & (col + 16 > needed.start);
                // SAFETY: the runtime provides a plane of all slots for each share, and this one is the claim's.
                unsafe {
                    memory::store_global_vector_if(counts, to as *mut _, vectors[(band * across + eighth) as usize])
                };
            }
        }
        self.duty.done();
    }
}
