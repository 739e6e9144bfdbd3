//! A block's tensor memory on `sm_100a`: its accumulators, and after them the block scales of each stage.
//!
//! The consumers never see the ring of operands there. The accumulators form a second ring, which the issuing thread
//! fills and the consumers drain, with one stage for each tile.

use core::marker::PhantomData;

use super::ring::{Arrivals, Ring, RingShape};
use crate::descriptor::TileSpec;
use crate::instruction::tcgen05::{self, COLUMNS, TensorAddr};
use crate::instruction::{SharedAddr, barrier, mbarrier, memory, warp};
use crate::shared::SharedMemory;
use crate::tensor::tiling::Tiling;

/// The columns that one tile of scales takes.
pub(crate) const SCALE_TILE_COLUMNS: u32 = 4;
const FEWEST_COLUMNS: u32 = 32;
/// The warp that allocates tensor memory. It is also the first spare warp, which issues the MMAs.
const OWNER_WARP: u32 = 1;

impl TileSpec {
    /// The columns of one stage's scales. With its own for each stage, no copy overwrites what an MMA may be reading.
    #[inline(always)]
    const fn scale_columns(&self) -> u32 {
        self.scale_words() * self.scale_bands() * SCALE_TILE_COLUMNS
    }

    /// Two accumulators if they fit, so that the next tile's MMAs need not wait for the consumers.
    #[inline(always)]
    const fn accumulator_buffers(&self) -> u32 {
        if 2 * self.cols + self.stages * self.scale_columns() <= COLUMNS { 2 } else { 1 }
    }

    /// The first column of a stage's scales.
    #[inline(always)]
    pub(crate) const fn scales_column(&self, stage: u32) -> u32 {
        self.accumulator_buffers() * self.cols + stage * self.scale_columns()
    }

    #[inline(always)]
    fn allocated_columns(&self) -> u32 {
        self.scales_column(self.stages).next_power_of_two().max(FEWEST_COLUMNS)
    }
}

/// The shape of the ring that a tile's consumers drain. On `sm_100a` a stage's address is an accumulator's column.
pub(crate) struct Drained<T>(PhantomData<T>);

impl<T: Tiling> RingShape for Drained<T> {
    const STAGES: u32 = if T::SPEC.uses_tensor_memory() { T::SPEC.accumulator_buffers() } else { T::SPEC.stages };
    const STAGE_BYTES: u32 = if T::SPEC.uses_tensor_memory() { T::SPEC.cols } else { T::SPEC.stage_bytes() };
}

/// The word of shared memory that holds the address of the block's tensor memory.
#[derive(Clone, Copy)]
pub(crate) struct TensorMemory(SharedAddr);

impl TensorMemory {
    /// A placeholder for a tile that has none.
    pub const NONE: Self = Self(SharedAddr(0));

    /// Sets aside the word, and makes the ring of accumulators.
    ///
    /// # Safety
    ///
    /// No role uses either before the block has called [`allocate`](Self::allocate).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn with_ring<T: Tiling>(shared: &mut SharedMemory) -> (Self, Ring<Drained<T>>) {
        let barriers = shared.allocate(2 * Drained::<T>::STAGES * mbarrier::BYTES, mbarrier::BYTES);
        let arrivals = Arrivals { landed: None, full: 1, empty: T::SPEC.tile_warps() * T::SPEC.cluster_blocks() };
        // SAFETY: the barriers are newly allocated, and the caller synchronises the block before their use.
        (Self(shared.allocate(4, 4)), unsafe { Ring::new(SharedAddr(0), barriers, arrivals) })
    }

    /// # Safety
    ///
    /// Every thread of the block calls it, with its warp's index, after a barrier over the cluster.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn allocate<T: Tiling>(self, warp: u32) {
        // SAFETY: one whole warp of each block allocates, and every thread reaches the barrier.
        unsafe {
            if warp == OWNER_WARP {
                tcgen05::allocate(T::SPEC.is_pair(), self.0, T::SPEC.allocated_columns());
                tcgen05::stop_allocating(T::SPEC.is_pair());
            }
            tcgen05::fence_before_sync();
            barrier::sync_block();
            tcgen05::fence_after_sync();
        }
    }

    /// The address of the first column. Only a role asks for it, and so only after the allocation.
    #[inline(always)]
    #[track_caller]
    pub fn start(self) -> TensorAddr {
        // SAFETY: the word was written before the roles began, and never changes.
        TensorAddr(unsafe { memory::load_shared(self.0) })
    }

    /// Waits until every thread of the cluster has finished its role, and frees the columns.
    ///
    /// # Safety
    ///
    /// Every thread of the block calls it, with its warp's index.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn free<T: Tiling>(self, warp: u32) {
        // SAFETY: every thread is here. The consumers have waited for every MMA, and for their own loads.
        unsafe {
            warp::sync();
            tcgen05::fence_before_sync();
            if T::SPEC.is_pair() {
                barrier::cluster_arrive();
                barrier::cluster_wait();
            } else {
                barrier::sync_block();
            }
            if warp == OWNER_WARP {
                tcgen05::fence_after_sync();
                tcgen05::free(T::SPEC.is_pair(), self.start(), T::SPEC.allocated_columns());
            }
        }
    }
}
