//! The safe, tile-level types over the ring of stages. `ring.rs` describes the mbarrier protocol.

use core::marker::PhantomData;
use core::ops::Range;

use super::block::{Block, Producer};
use super::ring::{Arrivals, Ring, RingShape, release_if};
use super::tensor_memory::{Drained, TensorMemory};
use crate::instruction::warp::{self, WARPGROUP_THREADS, WARPGROUP_WARPS};
use crate::instruction::{SharedAddr, barrier, hint, mbarrier, system, wgmma};
use crate::misuse::{DROPPED_SLOT, Duty};
use crate::schedule::work::Depth;
use crate::tensor::tiling::Tiling;

/// The most pairs of operands that can take turns in one pipeline.
const MAX_PAIRS: usize = 4;

/// The warps of a TMA producer that neither issue TMA copies nor run the dynamic scheduler.
#[inline(always)]
pub(crate) const fn spare_warps<T: Tiling>() -> u32 {
    WARPGROUP_WARPS - 1 - T::SPEC.is_dynamic as u32
}

/// What the producer's spare warps add to each stage, which decides the stage's barriers.
#[derive(Clone, Copy)]
pub(crate) enum SpareWork {
    None,
    /// They add copies of their own.
    Copy,
    /// They rewrite the stage after its copies have landed.
    Rewrite,
    /// One of them multiplies the stage into tensor memory, and the others bring any block scales.
    Multiply,
}

impl<T: Tiling> RingShape for T {
    const STAGES: u32 = T::SPEC.stages;
    const STAGE_BYTES: u32 = T::SPEC.stage_bytes();
}

/// The producer's end of a pipeline that carries `P`.
pub struct Fill<T, P> {
    pub(crate) ring: Ring<T>,
    /// On `sm_100a`, the ring of accumulators that the issuing thread fills, and where they lie.
    pub(crate) accumulators: Ring<Drained<T>>,
    pub(crate) tensor_memory: TensorMemory,
    /// Whether the producer has done its PDL wait for the previous kernel, which it delays until its first load.
    may_read: bool,
    payload: PhantomData<(T, P)>,
}

/// The consumers' end of a pipeline that carries `P`.
pub struct Drain<T, P> {
    pub(crate) ring: Ring<Drained<T>>,
    pub(crate) number: u32,
    /// The K of each pair that the pipeline carries, if `pipeline_for` made it, and how many there are.
    depths: [Depth; MAX_PAIRS],
    pairs: usize,
    payload: PhantomData<(T, P)>,
}

/// An empty stage, which the producer must load.
#[must_use = "the consumers wait for this stage until it is loaded"]
pub struct Slot<T, P> {
    pub(crate) data: SharedAddr,
    pub(crate) full: SharedAddr,
    pub(crate) is_whole_warp: bool,
    pub(crate) is_first_warp: bool,
    pub(crate) duty: Duty<DROPPED_SLOT>,
    payload: PhantomData<(T, P)>,
}

/// A full stage, which an accumulator must take. It does not borrow the pipeline, because at full speed one stage
/// is still being read when the next is taken.
#[must_use = "the producer waits for this stage until an accumulator has multiplied it"]
pub struct Stage<T, P> {
    pub(crate) data: SharedAddr,
    pub(crate) release: Release<T>,
    /// The stages that follow in this task. A `bool` would become the niche of `Option<Stage>`, and slow the mainloop.
    pub(crate) left: u32,
    pub(crate) duty: Unread,
    payload: PhantomData<P>,
}

/// The obligation to multiply a stage. Dropping it traps at run time, because the optimiser cannot always prove that
/// the stages of two pipelines end together.
pub(crate) struct Unread;

impl Unread {
    #[inline(always)]
    pub fn done(self) {
        core::mem::forget(self);
    }
}

impl Drop for Unread {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(true); // Every stage must go to an accumulator, or the producer would wait for ever.
    }
}

/// The obligation to release a stage to the producers. It holds the stage's `empty` barrier.
pub(crate) struct Release<T>(pub(super) SharedAddr, pub(super) PhantomData<T>);

impl<T: Tiling> Block<T> {
    /// Makes a ring with the tile's number of stages. The payload `P` is inferred from its use.
    #[inline(always)]
    #[track_caller]
    pub fn pipeline<P>(&mut self) -> (Fill<T, P>, Drain<T, P>) {
        self.pipeline_with(SpareWork::None)
    }

    /// Makes a ring for one to four pairs of operands of the same types and layouts, each with its own K.
    ///
    /// For each tile the producer loads, pair after pair, the [`k_blocks_within`](crate::tile::Work::k_blocks_within)
    /// that pair's depth. A task then gets all of those stages.
    #[inline(always)]
    #[track_caller]
    pub fn pipeline_for<P, const PAIRS: usize>(&mut self, depths: [Depth; PAIRS]) -> (Fill<T, P>, Drain<T, P>) {
        const { assert!(0 < PAIRS && PAIRS <= MAX_PAIRS, "a pipeline carries one to four pairs of operands") };
        let (fill, mut drain) = self.pipeline();
        drain.depths[..PAIRS].copy_from_slice(&depths);
        (fill, Drain { pairs: PAIRS, ..drain })
    }

    /// As [`pipeline`](Self::pipeline), with barriers that also wait for the producer's spare warps.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn pipeline_with<P>(&mut self, spare: SpareWork) -> (Fill<T, P>, Drain<T, P>) {
        let copiers = if !T::SPEC.uses_tma() || T::SPEC.gather.is_some() { WARPGROUP_THREADS } else { 0 };
        let loaders = copiers + u32::from(T::SPEC.uses_tma());
        let empty = T::SPEC.tile_warps() * T::SPEC.cluster_blocks();
        let (arrivals, stage_barriers) = match spare {
            SpareWork::None => (Arrivals { landed: None, full: loaders, empty }, 2),
            SpareWork::Copy => (Arrivals { landed: None, full: loaders + spare_warps::<T>(), empty }, 2),
            SpareWork::Rewrite => (Arrivals { landed: Some(loaders), full: spare_warps::<T>(), empty }, 3),
            SpareWork::Multiply if T::SPEC.is_microscaled() => {
                (Arrivals { landed: Some(1), full: loaders + T::SPEC.cluster_blocks(), empty: 1 }, 3)
            }
            SpareWork::Multiply => (Arrivals { landed: None, full: loaders, empty: 1 }, 2),
        };
        let stages = self.shared.allocate(T::STAGES * T::STAGE_BYTES, 1024);
        let barriers = self.shared.allocate(stage_barriers * T::STAGES * mbarrier::BYTES, mbarrier::BYTES);
        // SAFETY: the memory is newly allocated, and no role exists before `specialize` synchronises the block.
        let ring = unsafe { Ring::new(stages, barriers, arrivals) };
        let mut drained = ring.fork_as();
        if const { T::SPEC.uses_tensor_memory() } {
            // SAFETY: `specialize` allocates the tensor memory.
            (self.tensor_memory, drained) = unsafe { TensorMemory::with_ring(&mut self.shared) };
        }
        let depths = [Depth::of::<u8>(0); MAX_PAIRS];
        let drain = Drain { ring: drained.fork(), number: self.rings, depths, pairs: 0, payload: PhantomData };
        (self.ring, self.rings) = (stages, self.rings + 1);
        let tensor_memory = self.tensor_memory;
        (Fill { ring, accumulators: drained, tensor_memory, may_read: false, payload: PhantomData }, drain)
    }
}

impl<T: Tiling, P> Fill<T, P> {
    /// Waits until the next stage is empty.
    #[inline(always)]
    #[track_caller]
    pub fn next(&mut self, producer: &Producer<T>) -> Slot<T, P> {
        if const { T::SPEC.can_be_paced() } {
            producer.pacer.count_stage();
        }
        self.next_slot(producer.is_whole_warp, producer.is_first_warp)
    }

    /// After the last load, waits until the cluster's consumers have released every stage. None then arrives on this
    /// block's barriers again, so the block may exit.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn wait_until_released(mut self) {
        if T::SPEC.cluster_blocks() > 1 || T::SPEC.uses_tensor_memory() {
            for _ in 0..hint::opaque(T::SPEC.stages) {
                hint::keep_loop_rolled();
                self.ring.wait_empty::<true>();
            }
        }
    }

    /// The same position in the ring, for the spare warps.
    #[inline(always)]
    pub(crate) fn fork(&self) -> Self {
        Self { ring: self.ring.fork(), accumulators: self.accumulators.fork(), ..*self }
    }

    /// Moves past `count` stages, to which this spare warp adds nothing.
    #[inline(always)]
    pub(crate) fn skip(&mut self, count: u32) {
        self.ring.skip(count);
    }

    /// As [`next`](Self::next), without pacing.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn next_slot(&mut self, is_whole_warp: bool, is_first_warp: bool) -> Slot<T, P> {
        let stage =
            if const { T::SPEC.unified } { self.ring.wait_empty::<false>() } else { self.ring.wait_empty::<true>() };
        if T::SPEC.uses_tma() && !self.may_read {
            barrier::wait_for_previous_kernel();
            self.may_read = true;
        }
        Slot { data: stage.data, full: stage.full, is_whole_warp, is_first_warp, duty: Duty, payload: PhantomData }
    }
}

impl<T: Tiling, P> Drain<T, P> {
    /// The stages that this pipeline has for a task's K blocks.
    #[inline(always)]
    pub(crate) fn count(&self, k_blocks: Range<u32>) -> u32 {
        if const { T::SPEC.uses_tensor_memory() } {
            return 1;
        }
        let len = |range: Range<u32>| range.end - range.start;
        let mut count = if self.pairs == 0 { len(k_blocks.clone()) } else { 0 };
        for pair in 0..MAX_PAIRS {
            count += if pair < self.pairs { len(self.depths[pair].clip(k_blocks.clone())) } else { 0 };
        }
        count
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn take(&mut self, count: u32) -> Stages<'_, T, P> {
        if self.pairs > 0 && T::SPEC.uses_tma() {
            // With no stage, an accumulator's zeros are written here. ptxas allows that only while no wgmma runs.
            // SAFETY: a task's whole warpgroup takes its stages.
            unsafe { wgmma::wait::<0>() };
        }
        Stages { ring: &mut self.ring, left: count, payload: PhantomData }
    }
}

/// The stages of one task.
#[must_use = "the producer waits until an accumulator has multiplied each stage"]
pub struct Stages<'a, T, P> {
    ring: &'a mut Ring<Drained<T>>,
    left: u32,
    payload: PhantomData<(T, P)>,
}

impl<T: Tiling, P> Stages<'_, T, P> {
    #[inline(always)]
    pub(crate) fn left(&self) -> u32 {
        self.left
    }

    /// The next stage, for a loop that has counted them itself.
    #[inline(always)]
    #[track_caller]
    // If rustc inlined this into `next`, `next` would be too large for rustc to inline in turn. LLVM would then fail to
    // remove the `Option`, and every `for stage in ..` loop would get a second branch.
    #[cfg_attr(target_arch = "nvptx64", rustc_no_mir_inline)]
    pub(crate) fn take_one(&mut self) -> Stage<T, P> {
        self.left -= 1;
        let stage = self.ring.wait_full();
        if const { T::SPEC.gather.is_some() && T::SPEC.uses_tma() } {
            // wgmma reads through the async proxy, and `cp.async` does not write through it.
            barrier::fence_async_proxy();
        }
        let release = Release(stage.empty, PhantomData);
        Stage { data: stage.data, release, left: self.left, duty: Unread, payload: PhantomData }
    }
}

impl<T, P> Drop for Stages<'_, T, P> {
    #[inline(always)]
    fn drop(&mut self) {
        system::trap_if(self.left > 0); // A task must take all its stages, or the next task would sum the rest.
    }
}

impl<T: Tiling, P> Iterator for Stages<'_, T, P> {
    type Item = Stage<T, P>;

    #[inline(always)]
    #[track_caller]
    fn next(&mut self) -> Option<Stage<T, P>> {
        if self.left == 0 { None } else { Some(self.take_one()) }
    }
}

impl<T: Tiling, P> Stage<T, P> {
    /// # Safety
    ///
    /// The whole warp calls it, once, after its last read of the stage.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn release_unless_last(&self) {
        // SAFETY: the whole warp is here, has finished reading the stage, and releases it once.
        unsafe {
            warp::sync();
            self.release.arrive_if(self.left > 0);
        }
    }
}

impl<T: Tiling> Release<T> {
    /// Releases the stage in every block of the cluster, if `condition` holds. Of a pair, only the even block waits.
    ///
    /// # Safety
    ///
    /// This warp's wgmmas on the stage have been waited for, and the warp releases the stage once.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn arrive_if(&self, condition: bool) {
        // SAFETY: the caller's contract is that of `release_if`.
        unsafe {
            if const { T::SPEC.is_pair() } {
                mbarrier::arrive_in_block_if(condition & (warp::lane() == 0), self.0, 0);
            } else {
                release_if(condition, self.0, T::SPEC.cluster_blocks());
            }
        }
    }
}
