//! Split-K reduced inside a cluster, through distributed shared memory.
//!
//! The launch makes a tile's K-splits one cluster, and gives each block a single task. So when the mainloop ends, the
//! ring of stages is free to hold partial sums. Each block finishes some of the tile's warps: it reads those warps'
//! partial sums from its peers, and adds them in a fixed order.

use crate::instruction::warp::{LANES, lane};
use crate::instruction::{SharedAddr, barrier, cluster, hint, memory, wgmma};
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// The named barrier at which a tile's warps wait until all have read the last stage.
const IDLE_RING_BARRIER: u32 = 15;
const VECTOR_BYTES: u32 = 16;
/// The most vectors that a lane loads before it adds any.
const LOADS_IN_FLIGHT: usize = 12;

/// Whether this launch has made each tile's K-splits a cluster.
#[inline(always)]
pub(crate) fn is_launched<T: Tiling>() -> bool {
    T::SPEC.splits_in_cluster && cluster::blocks() > 1
}

/// Returns whether this block finishes `warp` of the tile, in which case `sums` now holds the total of all K-splits.
/// A warp that `is_inside` is false for has no part in the output.
///
/// # Safety
///
/// [`is_launched`] holds. Every warp of the tile calls it after its last read of a stage, and later calls [`leave`].
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn merge<T: Tiling>(
    ring: SharedAddr,
    (warp, is_inside): (u32, bool),
    sums: &mut Fragments<T>,
    is_integer: bool,
) -> bool {
    let (vectors, splits, own) = (sums.values.as_mut().as_chunks_mut::<4>().0, cluster::blocks(), cluster::rank());
    let warp = hint::opaque(warp);
    let first = ring + (warp * vectors.len() as u32 * LANES + hint::opaque(lane())) * VECTOR_BYTES;
    let slot = |first: SharedAddr, vector: usize| first + vector as u32 * LANES * VECTOR_BYTES;
    let finishes = warp % splits.max(1) == own;
    // SAFETY: the macros have checked that the ring holds a tile of `f32`. A slot is written by one warp, before the
    // cluster's barrier, and read after it.
    unsafe {
        barrier::sync_some(IDLE_RING_BARRIER, T::SPEC.tile_warps() * LANES);
        if is_inside & !finishes {
            for (vector, values) in vectors.iter().enumerate() {
                memory::store_shared_vector(slot(first, vector), *values);
            }
        }
        barrier::cluster_arrive();
        barrier::cluster_wait();
        if !(is_inside & finishes) {
            return false;
        }
        // A small tile loads several K-splits at a time. Otherwise each would cost a round trip.
        let together = (LOADS_IN_FLIGHT / vectors.len()).clamp(1, 3) as u32;
        let zero = if is_integer { 0.0 } else { -0.0 };
        for round in 0..(splits - 1).div_ceil(together) {
            hint::keep_loop_rolled();
            for index in (0..together).map(|offset| round * together + offset) {
                let is_wanted = together == 1 || index < splits - 1;
                let rank = if is_wanted { index + u32::from(index >= own) } else { own };
                let from = cluster::address_in(rank, first);
                for (vector, sums) in vectors.iter_mut().enumerate() {
                    if vector > 0 && vector % LOADS_IN_FLIGHT == 0 {
                        // ptxas would otherwise start more loads than there are registers for.
                        hint::end_block(warp);
                    }
                    let terms = cluster::load_vector_or(is_wanted, slot(from, vector), zero);
                    let add = |sum: f32, term: f32| match is_integer {
                        true => f32::from_bits(sum.to_bits().wrapping_add(term.to_bits())),
                        false => sum + term,
                    };
                    *sums = core::array::from_fn(|index| add(sums[index], terms[index]));
                    wgmma::pin(sums);
                }
            }
        }
    }
    true
}

/// Waits until the peers have read this block's partial sums, so that the block may exit.
///
/// # Safety
///
/// Every warp that called [`merge`] calls it, once.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn leave() {
    // SAFETY: the cluster's other threads all get here or exit.
    unsafe {
        barrier::cluster_arrive();
        barrier::cluster_wait();
    }
}
