//! The block of a tile-level kernel, and its warp specialisation into a producer and consumers.

use core::marker::PhantomData;

use super::issue_order::IssueOrder;
use super::roles::{self, RegisterSplit, Roles};
use super::tensor_memory::TensorMemory;
use crate::descriptor::TileSpec;
use crate::instruction::warp::{WARPGROUP_WARPS, lane};
use crate::instruction::{SharedAddr, barrier, bulk, copy, mbarrier, mma, note, special, wgmma};
use crate::parameter::{Context, Kind, Reader};
use crate::schedule::pacing::Pacer;
use crate::schedule::split_k::fix_up::Workspace;
use crate::schedule::split_k::partition::Partition;
use crate::shared::SharedMemory;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{BUFFER_BYTES, Tiling};

/// A block of a tile-level kernel, before it splits into roles. Take it as the kernel's first parameter.
pub struct Block<T> {
    pub(crate) shared: SharedMemory,
    pub(crate) partition: Partition,
    staging: SharedAddr,
    /// The first stage of the latest pipeline.
    pub(crate) ring: SharedAddr,
    /// The number of pipelines made so far.
    pub(crate) rings: u32,
    pub(crate) is_scheduled: bool,
    /// Whether the producer waits until the whole cluster has released every stage, which replaces the final barrier.
    pub(crate) producer_stays: bool,
    pub(crate) tensor_memory: TensorMemory,
    tiling: PhantomData<T>,
}

/// Proof that the holder issues its block's copies: one thread does on `sm_90a`, and a warpgroup does on `sm_80` and in
/// a tile that gathers.
pub struct Producer<T> {
    /// On `sm_90a`, whether a whole warp runs the producer, and so must elect one thread to issue each copy.
    pub(crate) is_whole_warp: bool,
    /// Whether this warp issues the TMA copies. Only in a tile that gathers do other warps run the producer.
    pub(crate) is_first_warp: bool,
    pub(crate) pacer: Pacer,
    tiling: PhantomData<T>,
}

/// Proof that the holder belongs to a warpgroup that multiplies.
pub struct Consumer<T> {
    /// This warp's index among the block's consumer warps.
    warp: u32,
    /// This warp's staging buffers for stores.
    pub(crate) staging: SharedAddr,
    /// In ping-pong, an mbarrier for each consumer, which completes a phase when that consumer's turn comes.
    turns: SharedAddr,
    pub(crate) workspace: Workspace,
    pub(crate) ring: SharedAddr,
    pub(crate) rings: u32,
    pub(crate) tensor_memory: TensorMemory,
    tiling: PhantomData<T>,
}

// SAFETY: `enter` reads exactly the words of a `Kind::Partition`.
unsafe impl<T: Tiling> Context for Block<T> {
    const TILE: Option<TileSpec> = Some(T::SPEC);
    const KINDS: &'static [Kind] = &[Kind::Partition];

    #[inline(always)]
    unsafe fn enter(words: &mut Reader<'_>, kinds: &[Kind]) -> Self {
        note::launch_bounds(T::SPEC.threads(), T::SPEC.cluster_blocks());
        if const { T::SPEC.is_portable() } {
            note::portable();
        }
        // Slices and pointers can be read at once. Other kinds need a consumer or a slot, so their PDL wait is later.
        let reads_early = |kind: &Kind| matches!(kind, Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::Pointer(_));
        if T::SPEC.uses_tma() && kinds.iter().any(reads_early) {
            barrier::wait_for_previous_kernel();
        }
        let mut shared = SharedMemory::new();
        let staging = shared.allocate(T::SPEC.consumers * WARPGROUP_WARPS * T::SPEC.buffers * BUFFER_BYTES, 1024);
        let partition = Partition::read(words);
        Self {
            shared,
            partition,
            staging,
            ring: staging,
            rings: 0,
            is_scheduled: false,
            producer_stays: false,
            tensor_memory: TensorMemory::NONE,
            tiling: PhantomData,
        }
    }
}

impl<T: Tiling> Block<T> {
    /// Warp specialisation: runs `produce` on the producer and `consume` on each consumer warpgroup, concurrently.
    #[inline(always)]
    #[track_caller]
    pub fn specialize(self, produce: impl FnOnce(&Producer<T>), consume: impl FnOnce(&Consumer<T>)) {
        self.specialize_with(false, produce, None::<fn(u32)>, consume);
    }

    /// As [`specialize`](Self::specialize), with the options of [`roles::become_producer`].
    #[inline(always)]
    #[track_caller]
    pub(crate) fn specialize_with(
        mut self,
        is_whole_warp: bool,
        produce: impl FnOnce(&Producer<T>),
        spare: Option<impl FnOnce(u32)>,
        consume: impl FnOnce(&Consumer<T>),
    ) {
        let turns = self.shared.allocate(2 * mbarrier::BYTES, mbarrier::BYTES);
        // SAFETY: every thread holds the block, and this call consumes it.
        unsafe {
            let warp = roles::warp_index();
            if T::SPEC.ping_pong && special::thread_idx_x() == 0 {
                mbarrier::init(turns, WARPGROUP_WARPS);
                mbarrier::init(turns + mbarrier::BYTES, WARPGROUP_WARPS);
            }
            roles::publish_barriers::<Self>();
            if const { T::SPEC.uses_tensor_memory() } {
                self.tensor_memory.allocate::<T>(warp);
            }
            if warp < WARPGROUP_WARPS {
                roles::become_producer(&self, warp, is_whole_warp, produce, spare);
            } else {
                roles::become_consumer::<Self>();
                if Self::USES_TMA {
                    barrier::overlap_neighbours();
                }
                consume(&self.consumer(warp - WARPGROUP_WARPS, turns));
                if Self::USES_TMA {
                    // TMA stores must finish reading the staging buffers before the block exits.
                    bulk::wait_read::<0>();
                }
            }
            if const { T::SPEC.uses_tensor_memory() } {
                self.tensor_memory.free::<T>(warp);
            } else if Self::CLUSTER_BLOCKS > 1 && !self.producer_stays {
                // A peer may still arrive on this block's barriers, so no block exits before the whole cluster is done.
                barrier::cluster_arrive();
                barrier::cluster_wait();
            }
        }
    }

    /// Runs `work` on every thread of a `Unified` tile, in both roles. `work` must fill each stage before it drains
    /// that stage, and must fill less than a whole ring ahead.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn unify(self, work: impl FnOnce(&Producer<T>, &Consumer<T>)) {
        // SAFETY: every thread holds the block.
        let warp = unsafe {
            barrier::sync_block();
            roles::warp_index()
        };
        work(&self.producer(true), &self.consumer(warp, self.staging));
        copy::wait_all();
    }

    #[inline(always)]
    fn producer(&self, is_whole_warp: bool) -> Producer<T> {
        let pacer = Pacer::new(T::SPEC, self.partition.pacing, is_whole_warp);
        // SAFETY: in a tile that gathers, whole warps run the producer.
        let is_first_warp = const { T::SPEC.gather.is_none() } || unsafe { roles::warp_index() } == 0;
        Producer { is_whole_warp, is_first_warp, pacer, tiling: PhantomData }
    }

    #[inline(always)]
    fn consumer(&self, warp: u32, turns: SharedAddr) -> Consumer<T> {
        let staging = self.staging + warp * T::SPEC.buffers * BUFFER_BYTES;
        let workspace = Workspace { partials: self.partition.partials, counters: self.partition.counters };
        let Self { ring, rings, tensor_memory, .. } = *self;
        Consumer { warp, staging, turns, workspace, ring, rings, tensor_memory, tiling: PhantomData }
    }
}

impl<T: Tiling> Roles for Block<T> {
    const USES_TMA: bool = T::SPEC.uses_tma();
    const GATHERS: bool = T::SPEC.gather.is_some();
    const CLUSTER_BLOCKS: u32 = T::SPEC.cluster_blocks();
    const REGISTERS: RegisterSplit = match T::SPEC.consumers {
        1 => RegisterSplit::Unchanged,
        2 if T::SPEC.is_microscaled() => RegisterSplit::Producer56Consumer224,
        2 => RegisterSplit::Producer40Consumer232,
        _ => RegisterSplit::Producer32Consumer160,
    };
    type Producer = Producer<T>;

    #[inline(always)]
    #[track_caller]
    unsafe fn run_producer(&self, is_whole_warp: bool, produce: impl FnOnce(&Producer<T>)) {
        let producer = self.producer(is_whole_warp);
        produce(&producer);
        if Self::USES_TMA {
            producer.pacer.depart(T::SPEC);
        }
    }
}

/// The first of the two named barriers on which the consumers wait to issue.
const FIRST_ISSUE_BARRIER: u32 = 10;

impl<T: Tiling> Consumer<T> {
    /// A copy of this consumer, for a claim to own.
    #[inline(always)]
    pub(crate) fn alias(&self) -> Self {
        Self { ..*self }
    }

    /// Which of the block's consumer warps this is.
    #[inline(always)]
    pub(crate) fn warp(&self) -> u32 {
        self.warp
    }

    /// This warpgroup's index among the block's consumers.
    #[inline(always)]
    pub(crate) fn index(&self) -> u32 {
        self.warp / WARPGROUP_WARPS
    }

    /// This warp's index among the warps that hold one tile.
    #[inline(always)]
    pub(crate) fn tile_warp(&self) -> u32 {
        self.warp % T::SPEC.tile_warps()
    }

    /// In ping-pong, waits until the other consumer has taken every stage that precedes this consumer's task `number`.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn wait_for_turn(&self, number: u32) {
        if T::SPEC.ping_pong {
            // SAFETY: the barrier was initialised. The very first wait asks for the phase before the first, and passes.
            unsafe { mbarrier::wait(self.turns + self.index() * mbarrier::BYTES, (number ^ self.index() ^ 1) & 1) }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub(crate) fn pass_turn(&self) {
        if T::SPEC.ping_pong {
            // SAFETY: the barrier was initialised.
            unsafe { mbarrier::arrive_if(lane() == 0, self.turns + (self.index() ^ 1) * mbarrier::BYTES) }
        }
    }

    /// This warpgroup's place in the order in which two consumers that share each tile issue their wgmmas.
    #[inline(always)]
    pub(crate) fn issue_order(&self) -> IssueOrder {
        let count = if T::SPEC.consumers == 2 && !T::SPEC.ping_pong && T::SPEC.uses_tma() { 2 } else { 1 };
        IssueOrder { first_barrier: FIRST_ISSUE_BARRIER, index: self.index(), count }
    }

    /// The mainloop calls this before its first task, if its accumulator issues in turn.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn begin_issue_order(&self) {
        // SAFETY: whole warpgroups hold consumers, and those that share tiles multiply the same stages.
        unsafe { self.issue_order().begin() }
    }

    /// As [`begin_issue_order`](Self::begin_issue_order), after the last task.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn end_issue_order(&self) {
        // SAFETY: as for `begin_issue_order`.
        unsafe { self.issue_order().end() }
    }

    /// The first row of the tile that this warpgroup multiplies.
    #[inline(always)]
    pub(crate) fn first_row(&self) -> u32 {
        self.tile_warp() / WARPGROUP_WARPS * T::LAYOUT.bands() * wgmma::ROWS
    }

    /// The position in the tile of this warp's first accumulator element, in the accumulator's orientation.
    #[inline(always)]
    pub(crate) fn corner(&self) -> Position {
        if const { T::LAYOUT.is_interleaved() } {
            let (warp, across) = (self.tile_warp(), T::LAYOUT.warps_across());
            Position { row: warp / across * mma::ROWS, col: warp % across * T::LAYOUT.warp_cols() }
        } else if const { T::SPEC.uses_tensor_memory() } {
            // A warp reaches only its quarter of the lanes, and so of the rows. Each consumer takes 16 of that quarter.
            let quarter = self.warp % WARPGROUP_WARPS * (T::SPEC.rows / WARPGROUP_WARPS);
            Position { row: quarter + self.index() * mma::ROWS, col: 0 }
        } else {
            Position { row: self.first_row() + self.warp % WARPGROUP_WARPS * mma::ROWS, col: 0 }
        }
    }
}
