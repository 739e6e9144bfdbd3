//! A whole row of the output, held by part of a warp, a block or a cluster.

use super::division::{Division, MAX_CLUSTER_BLOCKS, MAX_ROW_THREADS};
use super::frame::{Frame, Launched, Layout, Place, Slots, State, Vectors, exchange};
use super::passes::{self, Chunk};
use crate::descriptor::RegionSpec;
use crate::element::Number;
use crate::instruction::special::{block_dim_x, block_dim_y, block_idx_x, is_hopper, thread_idx_x, thread_idx_y};
use crate::instruction::warp::{self, LANES};
use crate::instruction::{SharedAddr, barrier, bulk, hint, mbarrier, memory, note, system};
use crate::tensor::piece::PIECE_BYTES;

/// The most warps that share a row.
const MAX_WARPS: u32 = MAX_CLUSTER_BLOCKS * MAX_ROW_THREADS / LANES;
/// Shared memory holds two mbarriers, two sets of partial results, and then the results of a long row's passes.
/// Successive reductions alternate between the sets, so that each needs only one barrier.
const PARTIALS_AT: u32 = 2 * mbarrier::BYTES;
const PARTIAL_BYTES: u32 = 8;
const RESULTS_AT: u32 = PARTIALS_AT + 2 * MAX_WARPS * PARTIAL_BYTES;

/// One row of the output, of any length. Each thread holds `N` of its values.
///
/// The launch gives a short row to part of a warp, and a longer one to a block of up to 512 threads, or on Hopper to a
/// cluster of up to 16 blocks. A kernel that keeps more than two or three [`Values`](super::Values) alive is faster with
/// an `N` of 16 or 8, which needs fewer registers.
///
/// A row beyond even that goes through the registers in chunks, in one pass for each reduction and one more to store.
/// The kernel function then runs several times on each chunk. Until a reduction's own pass has ended, it returns the
/// result for the chunk alone, and stores and atomics do nothing. Such a row may have at most 128 reductions.
///
/// A kernel that never reduces has no such limits: its rows are simply divided among blocks.
#[derive(Clone, Copy)]
pub struct Row<const N: usize = 32> {
    frame: Frame,
    /// This thread's number within its block's share of the row, and the threads of that share.
    thread: u32,
    threads: u32,
    /// This block's rank in the cluster, and the cluster's blocks.
    rank: u32,
    blocks: u32,
    chunk: Chunk,
    /// The number of the block's share among all shares of the row, over all chunks.
    share: u32,
    /// The elements before the row's first aligned vector, and the whole vectors after them.
    head: u32,
    vectors: u32,
    /// The distance to the row to prefetch, or 0.
    ahead: u32,
}

impl<const N: usize> Row<N> {
    /// The row's number, counted over all leading axes.
    #[inline(always)]
    pub fn index(self) -> u32 {
        self.frame.flat_row
    }

    /// The row's index along each of the output's leading axes, or along the last `AXES` of them: `let [token, head] = ..`.
    #[inline(always)]
    pub fn coordinates<const AXES: usize>(self) -> [u32; AXES] {
        const { assert!(AXES <= 4, "a tensor has at most four leading axes") };
        let mut coordinates = [0; AXES];
        coordinates.iter_mut().enumerate().for_each(|(axis, index)| *index = self.frame.index[4 - AXES + axis]);
        coordinates
    }

    /// Combines the values of the threads that hold the row, or its current chunk.
    #[inline(always)]
    #[track_caller]
    fn combine_threads<T: Number>(&self, mut value: T, identity: T, combine: &impl Fn(T, T) -> T) -> T {
        // SAFETY: all threads of a row run the same reductions, and a barrier separates each partial result's write
        // from its reads. The next reduction's barrier separates those reads from the slot's next write.
        unsafe {
            if self.threads < LANES {
                // The rows of a warp may have taken different branches.
                let members = ((1 << self.threads) - 1) << (thread_idx_y() * self.threads % LANES);
                for step in 0..LANES.ilog2() - 1 {
                    if 1 << step < self.threads {
                        value = combine(value, exchange(members, value, 1 << step));
                    }
                }
                return value;
            }
            for step in 0..LANES.ilog2() {
                value = combine(value, exchange(u32::MAX, value, 1 << step));
            }
            let (warps, lane) = (self.threads / LANES, self.thread % LANES);
            let count = warps * self.blocks;
            if count == 1 {
                return value;
            }
            let turn = self.frame.state().exchanges.replace(self.frame.state().exchanges.get() + 1);
            let partials = memory::shared_base() + PARTIALS_AT + turn % 2 * MAX_WARPS * PARTIAL_BYTES;
            let own = partials + (self.rank * warps + self.thread / LANES) * PARTIAL_BYTES;
            if const { is_hopper() } && self.blocks > 1 {
                let arrived = memory::shared_base() + turn % 2 * mbarrier::BYTES;
                if turn == 0 {
                    barrier::cluster_wait();
                }
                if self.thread == 0 {
                    mbarrier::arrive_expecting(arrived, count * PARTIAL_BYTES);
                }
                warp::sync();
                mbarrier::send_if(lane < self.blocks, lane, own, value.to_word(), arrived);
                mbarrier::wait(arrived, turn / 2 % 2);
            } else {
                if lane == 0 {
                    memory::store_shared(own, value);
                }
                barrier::sync_block();
            }
            let (mut total, mut index) = (identity, lane);
            while index < count {
                hint::keep_loop_rolled();
                total = combine(total, memory::load_shared(partials + index * PARTIAL_BYTES));
                index += LANES;
            }
            for step in 0..LANES.ilog2() {
                total = combine(total, exchange(u32::MAX, total, 1 << step));
            }
            total
        }
    }
}

/// Makes the two mbarriers ready, and tells the cluster. The first reduction waits for that, with its loads in flight.
///
/// # Safety
///
/// Every thread of the cluster calls it once, in a kernel that has the shared memory of a reduction.
#[inline(always)]
unsafe fn join_cluster() {
    // SAFETY: the caller guarantees that the whole cluster is here.
    unsafe {
        if thread_idx_x() == 0 {
            mbarrier::init(memory::shared_base(), 1);
            mbarrier::init(memory::shared_base() + mbarrier::BYTES, 1);
            mbarrier::fence_init();
        }
        barrier::cluster_arrive_relaxed();
    }
}

#[inline(always)]
fn results() -> SharedAddr {
    memory::shared_base() + RESULTS_AT
}

// SAFETY: each share of a row has its own vectors, each thread its own among them, and share 0 alone has the ends.
unsafe impl<const N: usize> Layout for Row<N> {
    const SPEC: RegionSpec = {
        assert!(N >= 1 && N <= 128, "a thread holds 1 to 128 values of a `Row`");
        RegionSpec { tile: None, values: N as u32 }
    };
    const SLOTS: usize = N + 2;
    type Registers<T: Copy> = Slots<T, N>;

    #[inline(always)]
    fn frame(&self) -> &Frame {
        &self.frame
    }

    #[inline(always)]
    fn place(&self, slot: usize) -> Place {
        let Frame { vector, cols, .. } = self.frame;
        if slot < N {
            let number = (self.share * (N as u32 / vector) + slot as u32 / vector) * self.threads + self.thread;
            let col = self.head + number * vector + slot as u32 % vector;
            return Place { row: 0, col, exists: number < self.vectors };
        }
        // The host gives a row enough threads for each to take at most one element of either end.
        let (col, end) =
            if slot == N { (self.thread, self.head) } else { (self.head + self.vectors * vector + self.thread, cols) };
        Place { row: 0, col, exists: (self.frame.is_skewed != 0) & (self.share == 0) & (col < end) }
    }

    #[inline(always)]
    fn leads(&self) -> bool {
        (self.share == 0) & (self.thread == 0)
    }

    /// The blocks of a long row load, reduce and store in step, which would leave the memory idle in between.
    #[inline(always)]
    fn prefetch(&self, start: u64, row_bytes: u64, element_bytes: u32) {
        let (first, len) = (self.share * N as u32 * self.threads, N as u32 * self.threads);
        if const { is_hopper() } && self.frame.vector > 1 {
            let from = start + u64::from(self.ahead) * row_bytes + u64::from(first) * u64::from(element_bytes);
            let skipped_bytes = from.wrapping_neg() as u32 % PIECE_BYTES;
            let bytes = (len.min(self.frame.cols.saturating_sub(first)) * element_bytes).saturating_sub(skipped_bytes);
            let is_wanted = (self.ahead != 0) & (self.thread == 0) & (bytes >= PIECE_BYTES);
            // SAFETY: these are whole, aligned pieces of a row that exists.
            unsafe { bulk::prefetch_bytes_if(is_wanted, from + u64::from(skipped_bytes), bytes - bytes % PIECE_BYTES) };
        }
    }

    #[inline(always)]
    fn combine<T: Number>(&self, own: T, identity: T, combine: &impl Fn(T, T) -> T) -> T {
        note::shared_bytes(RESULTS_AT + passes::RESULTS_BYTES);
        let state = self.frame.state();
        if let Some(known) = self.chunk.known_result(state, results()) {
            return T::from_word(known);
        }
        let total = self.combine_threads(own, identity, combine);
        self.chunk.include(state, results(), total, combine);
        total
    }
}

impl<const N: usize> Launched for Row<N> {
    #[inline(always)]
    unsafe fn run(
        division: &Division,
        Vectors { len: vector, are_skewed, has_passes }: Vectors,
        state: &State,
        body: impl Fn(Self),
    ) {
        if !has_passes {
            hint::limit_threads::<MAX_ROW_THREADS>();
        }
        let (first, across) = division.across.divide(block_idx_x());
        let flat_row = first * block_dim_y() + thread_idx_y();
        // Only rows that share a warp can be missing, and those use no barrier.
        // SAFETY: the block's first row exists, so its threads stay to wait for the previous kernel.
        unsafe { system::exit_if(flat_row >= division.all_rows) };
        let is_clustered = const { is_hopper() } && division.is_clustered;
        if is_clustered {
            // SAFETY: a cluster shares one row, and the host makes one only for a kernel that reduces.
            unsafe { join_cluster() };
        }
        let (index, cols, steps) = (division.index(flat_row), division.cols, division.skew_steps);
        let skew = (0..4).fold(division.skew, |skew, axis| skew.wrapping_add(index[axis].wrapping_mul(steps[axis])));
        let head = if are_skewed { (skew.wrapping_neg() % vector).min(cols) } else { 0 };
        let (rank, blocks) = if is_clustered { (across, division.across.value) } else { (0, 1) };
        passes::run(
            if has_passes { division.chunks } else { 1 },
            state,
            #[inline(always)]
            |chunk, commits| {
                body(Self {
                    frame: Frame {
                        index,
                        flat_row,
                        cols,
                        vector,
                        is_skewed: are_skewed.into(),
                        commits: commits.into(),
                        state,
                    },
                    thread: thread_idx_x(),
                    threads: block_dim_x(),
                    rank,
                    blocks,
                    chunk,
                    share: chunk.number * division.across.value + across,
                    head,
                    vectors: (cols - head) / vector,
                    ahead: if division.ahead < division.rows - index[3] { division.ahead } else { 0 },
                });
            },
        );
    }
}
