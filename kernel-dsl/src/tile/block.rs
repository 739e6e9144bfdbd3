//! A block, and the roles that its warpgroups take.

use core::marker::PhantomData;

use super::fragments::Position;
use super::pacing::Pacer;
use super::partition::Partition;
use super::strips::BUFFER_BYTES;
use super::tiling::{Tiling, WARPGROUP_WARPS};
use crate::descriptor::TileSpec;
use crate::instruction::{SharedAddr, barrier, bulk, copy, mbarrier, mma, note, special, warp, wgmma};
use crate::kernel::Context;
use crate::parameter::{Kind, Reader};
use crate::shared::SharedMemory;

/// A block of a tile-level kernel, before it splits into roles. Take it as the kernel's first parameter.
pub struct Block<T> {
    pub(super) shared: SharedMemory,
    pub(super) partition: Partition,
    staging: SharedAddr,
    /// The pipelines made so far.
    pub(super) rings: u32,
    pub(super) is_scheduled: bool,
    tiling: PhantomData<T>,
}

/// Proof that the holder issues its block's copies: one thread does on `sm_90a`, and a warpgroup on `sm_80`.
pub struct Producer<T> {
    /// On `sm_90a`, whether that thread's whole warp holds it, and so must elect one to issue.
    pub(super) is_whole_warp: bool,
    pub(super) pacer: Pacer,
    tiling: PhantomData<T>,
}

/// Proof that the holder belongs to a warpgroup that multiplies.
pub struct Consumer<T> {
    /// Among all of the block's consumer warps.
    warp: u32,
    /// This warp's buffers for output.
    pub(super) staging: SharedAddr,
    /// In ping-pong, an mbarrier for each consumer that ends a phase when its turn comes.
    turns: SharedAddr,
    /// Those of the launch's partition.
    pub(super) partials: u64,
    pub(super) tickets: u64,
    /// The block's pipelines.
    pub(super) rings: u32,
    tiling: PhantomData<T>,
}

/// This block's place in its cluster, along M and along N.
#[inline(always)]
pub(super) fn place_in_cluster<T: Tiling>() -> [u32; 2] {
    let rank = special::block_idx_x() % T::SPEC.cluster_blocks();
    [rank % T::SPEC.cluster[0], rank / T::SPEC.cluster[0]]
}

// SAFETY: it reads a partition.
unsafe impl<T: Tiling> Context for Block<T> {
    const TILE: Option<TileSpec> = Some(T::SPEC);
    const KINDS: &'static [Kind] = &[Kind::Partition];

    #[inline(always)]
    unsafe fn enter(words: &mut Reader<'_>, kinds: &[Kind]) -> Self {
        note::launch_bounds(T::SPEC.threads(), T::SPEC.cluster_blocks());
        if const { T::SPEC.is_portable() } {
            note::portable();
        }
        // Every other kind is reached through a consumer or a slot, so its wait can come after the set-up.
        let reads_early = |kind: &Kind| matches!(kind, Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::Pointer(_));
        if !T::SPEC.is_portable() && kinds.iter().any(reads_early) {
            barrier::wait_for_previous_kernel();
        }
        let mut shared = SharedMemory::new();
        let staging = shared.allocate(T::SPEC.consumers * WARPGROUP_WARPS * T::SPEC.buffers * BUFFER_BYTES, 1024);
        Self { shared, partition: words.partition(), staging, rings: 0, is_scheduled: false, tiling: PhantomData }
    }
}

impl<T: Tiling> Block<T> {
    /// Runs `produce` on the producer and `consume` on each consumer warpgroup, at the same time.
    #[inline(always)]
    #[track_caller]
    pub fn specialize(self, produce: impl FnOnce(&Producer<T>), consume: impl FnOnce(&Consumer<T>)) {
        self.specialize_with(false, produce, |_| {}, consume);
    }

    /// The same, with a choice of whether the producer is at least a whole warp, and so may use collectives. If the
    /// tile rewrites its stages or has block scales, the producer's spare warps run `rewrite`, each with its number.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn specialize_with(
        mut self,
        is_whole_warp: bool,
        produce: impl FnOnce(&Producer<T>),
        rewrite: impl FnOnce(u32),
        consume: impl FnOnce(&Consumer<T>),
    ) {
        let clustered = T::SPEC.cluster_blocks() > 1;
        let turns = self.shared.allocate(2 * mbarrier::BYTES, mbarrier::BYTES);
        // SAFETY: every thread holds the block, and each branch below is taken by whole warpgroups.
        unsafe {
            // The number is then known to be uniform, which keeps descriptors in uniform registers.
            let warp = warp::broadcast(special::thread_idx_x() / warp::LANES);
            if T::SPEC.ping_pong && special::thread_idx_x() == 0 {
                mbarrier::init(turns, WARPGROUP_WARPS);
                mbarrier::init(turns + mbarrier::BYTES, WARPGROUP_WARPS);
            }
            if const { !T::SPEC.is_portable() } {
                mbarrier::fence_init();
            }
            if clustered {
                barrier::cluster_arrive_relaxed();
                barrier::cluster_wait();
            } else {
                barrier::sync_block();
            }

            let consumer = || self.consumer(warp - WARPGROUP_WARPS, turns);
            if const { T::SPEC.is_portable() } {
                if warp < WARPGROUP_WARPS {
                    produce(&self.producer(is_whole_warp));
                    copy::wait_all();
                } else {
                    consume(&consumer());
                }
            } else if warp < WARPGROUP_WARPS {
                match T::SPEC.consumers {
                    1 => {}
                    2 => barrier::shrink_registers::<40>(),
                    _ => barrier::shrink_registers::<32>(),
                }
                if (T::SPEC.rewrites || T::SPEC.scales.is_some()) && warp > 0 {
                    rewrite(warp - 1);
                } else if warp == 0 && (is_whole_warp || warp::elect()) {
                    let producer = self.producer(is_whole_warp);
                    produce(&producer);
                    producer.pacer.depart(T::SPEC);
                }
            } else {
                match T::SPEC.consumers {
                    1 => {}
                    2 => barrier::grow_registers::<232>(),
                    _ => barrier::grow_registers::<160>(),
                }
                barrier::overlap_neighbours();
                consume(&consumer());
                bulk::wait_read::<0>();
            }

            // A peer may still arrive on our barriers, so no block leaves before the whole cluster is done.
            if clustered {
                barrier::cluster_arrive();
                barrier::cluster_wait();
            }
        }
    }

    /// Runs `work` on every thread of a `Unified` tile, in both roles. It must fill each stage before it drains it, and
    /// stay less than a whole ring ahead.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn unify(self, work: impl FnOnce(&Producer<T>, &Consumer<T>)) {
        // SAFETY: every thread holds the block.
        let warp = unsafe {
            barrier::sync_block();
            warp::broadcast(special::thread_idx_x() / warp::LANES)
        };
        work(&self.producer(true), &self.consumer(warp, self.staging));
    }

    #[inline(always)]
    fn producer(&self, is_whole_warp: bool) -> Producer<T> {
        let pacer = Pacer::new(T::SPEC, self.partition.pacing, is_whole_warp);
        Producer { is_whole_warp, pacer, tiling: PhantomData }
    }

    #[inline(always)]
    fn consumer(&self, warp: u32, turns: SharedAddr) -> Consumer<T> {
        let staging = self.staging + warp * T::SPEC.buffers * BUFFER_BYTES;
        let Partition { partials, tickets, .. } = self.partition;
        Consumer { warp, staging, turns, partials, tickets, rings: self.rings, tiling: PhantomData }
    }
}

impl<T: Tiling> Consumer<T> {
    /// A second proof, for a claim.
    #[inline(always)]
    pub(super) fn alias(&self) -> Self {
        Self { ..*self }
    }

    /// Which of the block's consumer warps this is.
    #[inline(always)]
    pub(super) fn warp(&self) -> u32 {
        self.warp
    }

    /// Which of the block's consumers it is.
    #[inline(always)]
    pub(super) fn index(&self) -> u32 {
        self.warp / WARPGROUP_WARPS
    }

    /// This warp's place among those that hold a tile.
    #[inline(always)]
    pub(super) fn tile_warp(&self) -> u32 {
        self.warp % T::SPEC.tile_warps()
    }

    /// In ping-pong, waits until the other consumer has taken all stages before this one's task `number`.
    #[inline(always)]
    #[track_caller]
    pub(super) fn wait_for_turn(&self, number: u32) {
        if T::SPEC.ping_pong {
            // SAFETY: the barrier was initialised. The very first wait asks for the phase before the first, and passes.
            unsafe { mbarrier::wait(self.turns + self.index() * mbarrier::BYTES, (number ^ self.index() ^ 1) & 1) }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn pass_turn(&self) {
        if T::SPEC.ping_pong {
            // SAFETY: the barrier was initialised.
            unsafe { mbarrier::arrive_if(lane() == 0, self.turns + (self.index() ^ 1) * mbarrier::BYTES) }
        }
    }

    /// The first row of the tile that this warpgroup multiplies.
    #[inline(always)]
    pub(super) fn first_row(&self) -> u32 {
        self.tile_warp() / WARPGROUP_WARPS * T::SPEC.bands() * wgmma::ROWS
    }

    /// The first element of the tile whose sum this warp holds, as its registers see the tile.
    #[inline(always)]
    pub(super) fn corner(&self) -> Position {
        if const { T::SPEC.interleaves() } {
            let (warp, across) = (self.tile_warp(), T::SPEC.warps_across());
            Position { row: warp / across * mma::ROWS, col: warp % across * T::SPEC.warp_cols() }
        } else {
            Position { row: self.first_row() + self.warp % WARPGROUP_WARPS * mma::ROWS, col: 0 }
        }
    }
}

/// This thread's number in its warp.
#[inline(always)]
pub(crate) fn lane() -> u32 {
    special::thread_idx_x() % warp::LANES
}

/// Starts fetching a tensor map, so that the first copy does not wait for it.
#[inline(always)]
pub(super) fn prefetch(map: bulk::TensorMap) {
    if special::is_hopper() && special::thread_idx_x() == 0 {
        // SAFETY: the map is a parameter of this kernel.
        unsafe { bulk::prefetch(map) }
    }
}
