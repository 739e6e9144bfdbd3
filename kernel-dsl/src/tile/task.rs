//! A consumer's duty to sum a piece of work, and how the parts of a cut tile meet.
//!
//! Each warp leaves its share of a part in global memory and draws a ticket. Whoever draws the last adds the shares
//! up in the order of their parts, and finishes the tile. So no block waits for another, and the bits do not depend
//! on who came last.

use core::marker::PhantomData;
use core::ops::Deref;

use super::accumulator::Multiplier;
use super::block::{Consumer, lane};
use super::fragments::Fragments;
use super::output::{Claim, Output};
use super::schedule::Work;
use super::tiling::Tiling;
use crate::instruction::{hint, memory, special, warp, wgmma};

/// The duty to sum the stages of one [`Work`]. Only a schedule makes one.
#[must_use = "the tile is written, and the other consumer gets its turn, only through `finish`"]
pub struct Task<'a, T> {
    claim: Claim<'a, T>,
    /// The tasks that this consumer had before.
    pub(super) number: u32,
    /// The stages since its last that belong to the other consumer.
    pub(super) skipped: u32,
}

impl<T> Deref for Task<'_, T> {
    type Target = Work;

    #[inline(always)]
    fn deref(&self) -> &Work {
        &self.claim.work
    }
}

impl<'a, T: Tiling> Task<'a, T> {
    #[inline(always)]
    pub(super) fn new(work: Work, [number, skipped]: [u32; 2], output: &Output, consumer: &Consumer<T>) -> Self {
        let claim = Claim { work, output: output.alias(), consumer: consumer.alias(), role: PhantomData };
        Self { claim, number, skipped }
    }

    #[inline(always)]
    pub(super) fn consumer(&self) -> &Consumer<T> {
        &self.claim.consumer
    }

    #[inline(always)]
    pub(super) fn fragments(&self, values: T::Sums) -> Fragments<T> {
        self.claim.fragments(values)
    }

    /// Waits for the sums, and calls `store` with the tile's whole sums, unless another block holds its last part.
    #[inline(always)]
    #[track_caller]
    pub fn finish(mut self, sums: impl Multiplier<T>, store: impl FnOnce(Claim<'a, T>, Fragments<T>)) {
        self.consumer().pass_turn();
        let kept = sums.kept_stage();
        if let Some(kept) = &kept {
            self.claim.consumer.staging = kept.buffer(self.consumer());
        }
        let mut sums = sums.finish(&self);
        // A warp whose rows all lie beyond the output has nothing to do.
        let is_inside = sums.origin.row < sums.shape[0];
        if is_inside
            && (self.part()[2] == 1 || self.gather(sums.values.as_mut(), sums.shape[1].saturating_sub(sums.origin.col)))
        {
            store(self.claim, sums);
        }
        // SAFETY: the whole warp holds the task. Unless it meets here, ptxas treats the loop over tiles as divergent.
        unsafe { warp::sync() };
        if let Some(kept) = kept {
            kept.release();
        }
    }

    /// Returns whether this warp came last, and so now holds the sums of all parts in its first `cols` columns.
    #[inline(always)]
    #[track_caller]
    fn gather(&self, sums: &mut [f32], cols: u32) -> bool {
        let (blocks, consumer, [cut, own, parts]) = (T::SPEC.cluster_blocks(), self.consumer(), self.part());
        // Worked out here, it holds no register while the tile is multiplied.
        let (block, warp) = (hint::opaque(special::block_idx_x()), hint::opaque(consumer.warp()));
        let share = (cut * blocks + block % blocks) * T::SPEC.tile_warps() + warp % T::SPEC.tile_warps();
        let ticket = (consumer.tickets as *mut u32).wrapping_add(share as usize);
        let (share_vectors, lanes) = (sums.len() / 4 * warp::LANES as usize, warp::LANES as usize);
        let first = (consumer.partials as *mut [f32; 4])
            .wrapping_add((share * parts) as usize * share_vectors + hint::opaque(lane()) as usize);
        let slot = |part: u32, vector: usize| first.wrapping_add(part as usize * share_vectors + vector * lanes);
        // The first two terms of a sum can change places, so these parts need not go through memory.
        let starts_the_sum = own <= 1;

        // SAFETY: the runtime provides the slots and tickets. A slot is written by one warp, which then draws its
        // ticket with release, and is read only after an acquire has seen all tickets drawn.
        unsafe {
            let is_last = starts_the_sum && warp::broadcast(memory::load_acquire(ticket)) == parts - 1;
            if !is_last {
                for (vector, values) in sums.as_chunks().0.iter().enumerate() {
                    memory::store_global_vector(slot(own, vector), *values);
                }
                warp::sync();
                if warp::broadcast(memory::fetch_add_if(lane() == 0, ticket, 1)) != parts - 1 {
                    return false;
                }
            }
            warp::sync();
            memory::store_global_if(lane() == 0, ticket, 0);
            for sum in sums.iter_mut() {
                *sum = if starts_the_sum { *sum } else { -0.0 };
            }
            // Several parts at a time, as registers allow, or each would cost a round trip.
            let (terms, together) = (parts - u32::from(starts_the_sum), (128 / sums.len() as u32).clamp(1, 4));
            let (band_vectors, group_vectors) =
                (T::SPEC.warp_cols() as usize / 8, ((216 - sums.len().min(200)) / 4).min(16));
            let band_groups = band_vectors.div_ceil(group_vectors);
            let groups = T::SPEC.bands() as usize * band_groups;
            for round in 0..terms.div_ceil(together) {
                hint::keep_loop_rolled();
                for index in (0..together).map(|offset| round * together + offset) {
                    let part = index + u32::from(starts_the_sum && index >= own);
                    for group in 0..groups {
                        let (band, start) = (group / band_groups, group % band_groups * group_vectors);
                        // The branch also keeps ptxas from starting more loads than there are registers for.
                        if groups > 1 && 8 * start as u32 >= hint::opaque(cols) {
                            continue;
                        }
                        for vector in
                            band * band_vectors + start..band * band_vectors + band_vectors.min(start + group_vectors)
                        {
                            let terms =
                                memory::load_global_vector_if(together == 1 || index < terms, slot(part, vector));
                            let sums = &mut sums.as_chunks_mut::<4>().0[vector];
                            *sums = core::array::from_fn(|index| sums[index] + terms[index]);
                            wgmma::pin(sums);
                        }
                    }
                }
            }
        }
        true
    }
}
