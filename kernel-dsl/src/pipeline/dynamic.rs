//! The dynamic tile scheduler: one warp of the producer's warpgroup runs the schedule, ahead of the block's other roles,
//! and posts each work to them through shared memory.
//!
//! A cluster's first tile, and the K-splits of a dense GEMM, are assigned statically. For each later tile the cluster
//! draws a *ticket*, the next value of a counter in global memory. So a cluster that is slow, or that starts late
//! because another kernel holds its SMs, takes fewer tiles. No result depends on which cluster computes a tile.

use core::marker::PhantomData;

use super::block::{Block, Producer};
use super::ring::{Arrivals, Ring, RingShape};
use super::stages::{SpareWork, spare_warps};
use crate::descriptor::GroupAxis;
use crate::instruction::warp::{self, WARPGROUP_WARPS, lane};
use crate::instruction::{SharedAddr, barrier, cluster, mbarrier, memory, special};
use crate::schedule::counter;
use crate::schedule::work::{Scheduler, Work};
use crate::tensor::tiling::Tiling;

const VECTOR_BYTES: u32 = 16;
/// A ticket is drawn this many stages before the loads of the work before it end. That hides the time to draw it and to
/// find its tile, and is late enough for the clusters to draw in the order in which they become free.
const DRAW_AHEAD: u32 = 8;
/// As the first word of a post, ends the schedule. The second word is then the first unused row.
const END: u32 = u32::MAX;
/// The bit of a post's first word that asks the producer to say when the next ticket is due.
const DRAWS_NEXT: u32 = 1 << 31;

type Post = [[u32; 4]; Work::VECTORS as usize];

/// The ring of posts in shared memory.
struct Posts;

impl RingShape for Posts {
    const STAGES: u32 = 4;
    const STAGE_BYTES: u32 = Work::VECTORS * VECTOR_BYTES;
}

/// The scheduling warp's end of a dynamic schedule.
pub(crate) struct Dispatcher<T, S> {
    scheduler: S,
    posts: Ring<Posts>,
    /// The address of the ticket counter, or 0 if the launch assigns all its tiles statically.
    counter: *mut u64,
    clusters: u32,
    /// An mbarrier at which the producer says that the next ticket is due.
    due: SharedAddr,
    /// An mbarrier and then a ticket. The cluster's first block sends each ticket to the others, which acknowledge it.
    mailbox: SharedAddr,
    /// The phase of both mbarriers.
    parity: u32,
    tiling: PhantomData<T>,
}

/// The end of a dynamic schedule that the other roles read. `S` is the scheduling warp's scheduler.
pub(crate) struct Posted<S> {
    posts: Ring<Posts>,
    due: SharedAddr,
    first_unused_row: u32,
    scheduler: PhantomData<S>,
}

impl<S> Clone for Posted<S> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { posts: self.posts.fork(), ..*self }
    }
}

#[inline(always)]
fn is_first_block<T: Tiling>() -> bool {
    special::block_idx_x().is_multiple_of(T::SPEC.cluster_blocks())
}

impl<T: Tiling> Block<T> {
    /// Splits `scheduler` into the scheduling warp's end and the other roles'. The spare warps read it if they have work.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn dispatch<S: Scheduler>(&mut self, scheduler: S, spare: SpareWork) -> (Dispatcher<T, S>, Posted<S>) {
        let data = self.shared.allocate(Posts::STAGES * Posts::STAGE_BYTES, VECTOR_BYTES);
        let barriers = self.shared.allocate(2 * Posts::STAGES * mbarrier::BYTES, mbarrier::BYTES);
        let due = self.shared.allocate(mbarrier::BYTES, mbarrier::BYTES);
        let mailbox = self.shared.allocate(2 * mbarrier::BYTES, mbarrier::BYTES);
        let spare_readers = if matches!(spare, SpareWork::None) { 0 } else { spare_warps::<T>() };
        let readers = 1 + spare_readers + T::SPEC.consumers * WARPGROUP_WARPS;
        // SAFETY: the memory is newly allocated, and no role exists before `specialize` synchronises the cluster.
        let posts = unsafe {
            if special::thread_idx_x() == 0 {
                mbarrier::init(due, 1);
                if T::SPEC.cluster_blocks() > 1 {
                    mbarrier::init(mailbox, if is_first_block::<T>() { T::SPEC.cluster_blocks() - 1 } else { 1 });
                }
            }
            Ring::new(data, barriers, Arrivals { landed: None, full: 1, empty: readers })
        };
        let posted = Posted { posts: posts.fork(), due, first_unused_row: 0, scheduler: PhantomData };
        let (counter, clusters) = (self.partition.tickets as *mut u64, self.partition.shares.clusters);
        (Dispatcher { scheduler, posts, counter, clusters, due, mailbox, parity: 0, tiling: PhantomData }, posted)
    }
}

impl<T: Tiling, S: Scheduler> Dispatcher<T, S> {
    /// Posts each of the block's works, and then the end. The engine calls it on one whole warp.
    #[inline(always)]
    #[track_caller]
    pub fn run(mut self) {
        // SAFETY: the whole warp is here. The runtime provides the counter, if it is not null.
        unsafe {
            self.posts.unshare();
            while let Some(work) = self.scheduler.next_work() {
                let (draws, mut post) =
                    (!self.counter.is_null() & self.scheduler.draws_after(&work), work.to_vectors());
                post[0][0] |= if draws & is_first_block::<T>() { DRAWS_NEXT } else { 0 };
                self.post(post);
                if draws {
                    let ticket = if is_first_block::<T>() { self.draw() } else { self.receive() };
                    self.scheduler.skip_to(ticket);
                    self.parity ^= 1;
                }
            }
            self.post([[END, self.scheduler.first_unused_row().unwrap_or(0), 0, 0]; _]);
            if !self.counter.is_null() & is_first_block::<T>() {
                // The block must not exit before the last acknowledgement has arrived.
                self.wait_until_acknowledged();
                if warp::elect() {
                    counter::depart(self.counter, self.clusters);
                }
            }
        }
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn post(&mut self, vectors: Post) {
        let post = self.posts.wait_empty::<true>();
        // SAFETY: the whole warp is here, and every reader has released this post.
        unsafe {
            if warp::elect() {
                for index in 0..Work::vectors_of(S::GROUP_AXIS) {
                    let words = vectors[index as usize].map(f32::from_bits);
                    memory::store_shared_vector(post.data + index * VECTOR_BYTES, words);
                }
                mbarrier::arrive(post.full);
            }
            warp::sync();
        }
    }

    /// Only the cluster's first block calls it. At first it waits for the phase before the first, and so passes.
    #[inline(always)]
    #[track_caller]
    unsafe fn wait_until_acknowledged(&self) {
        if T::SPEC.cluster_blocks() > 1 {
            // SAFETY: `dispatch` initialised the barrier.
            unsafe { cluster::wait_acquiring(self.mailbox, self.parity ^ 1) };
        }
    }

    /// In the cluster's first block: draws the next ticket once it is due, and sends it to the other blocks.
    #[inline(always)]
    #[track_caller]
    unsafe fn draw(&self) -> u32 {
        let mut ticket = u32::MAX;
        // SAFETY: the whole warp is here. The other blocks have read the previous ticket, and wait for this one.
        unsafe {
            mbarrier::wait(self.due, self.parity);
            self.wait_until_acknowledged();
            barrier::wait_for_previous_kernel();
            warp::sync();
            if warp::elect() {
                ticket = memory::fetch_add_relaxed(self.counter, 1) as u32;
                for rank in 1..T::SPEC.cluster_blocks() {
                    cluster::store_word(rank, self.mailbox + mbarrier::BYTES, ticket);
                    cluster::arrive_releasing(rank, self.mailbox);
                }
            }
            warp::least(ticket)
        }
    }

    /// In the cluster's other blocks: waits for the next ticket, and acknowledges it.
    #[inline(always)]
    #[track_caller]
    unsafe fn receive(&self) -> u32 {
        // SAFETY: the whole warp is here, and the first block sends no other ticket before the acknowledgement.
        unsafe {
            cluster::wait_acquiring(self.mailbox, self.parity);
            let ticket = warp::least(memory::load_shared(self.mailbox + mbarrier::BYTES));
            warp::sync();
            if warp::elect() {
                cluster::arrive_releasing(0, self.mailbox);
            }
            warp::sync();
            ticket
        }
    }
}

impl<S: Scheduler> Posted<S> {
    /// Reads and releases the next post, on one thread or on a whole warp.
    #[inline(always)]
    #[track_caller]
    fn read(&mut self, is_whole_warp: bool) -> Post {
        let (post, mut vectors): (_, Post) = (self.posts.wait_full(), [[0; 4]; _]);
        // SAFETY: the post is this reader's until it has released it.
        unsafe {
            for index in 0..Work::vectors_of(S::GROUP_AXIS) {
                let words = memory::load_shared_vector(post.data + index * VECTOR_BYTES);
                vectors[index as usize] = words.map(f32::to_bits);
            }
            if is_whole_warp {
                warp::sync();
            }
            mbarrier::arrive_if(!is_whole_warp || lane() == 0, post.empty);
        }
        vectors
    }

    #[inline(always)]
    fn work_of(mut post: Post) -> Work {
        post[0][0] &= !DRAWS_NEXT;
        Work::from_vectors(post, S::GROUP_AXIS)
    }

    /// The producer's loop, on its one thread: calls `load` with each K block of each work.
    #[inline(always)]
    #[track_caller]
    pub fn produce<T>(mut self, _: &Producer<T>, mut load: impl FnMut(&Work, u32)) {
        loop {
            let post = self.read(false);
            if post[0][0] == END {
                return;
            }
            let work = Self::work_of(post);
            let due = if post[0][0] & DRAWS_NEXT != 0 { work.stages().min(DRAW_AHEAD) } else { 0 };
            for k_block in work.stage_range() {
                // SAFETY: the scheduling warp waits for each arrival before it posts another work.
                unsafe { mbarrier::arrive_if(work.stage_range().end - k_block == due, self.due) };
                load(&work, k_block);
            }
        }
    }
}

// SAFETY: every reader gets the works of the scheduling warp's scheduler, in order.
unsafe impl<S: Scheduler> Scheduler for Posted<S> {
    #[inline(always)]
    #[track_caller]
    fn next_work(&mut self) -> Option<Work> {
        let post = self.read(true);
        self.first_unused_row = post[0][1];
        (post[0][0] != END).then(|| Self::work_of(post))
    }

    #[inline(always)]
    fn first_unused_row(&self) -> Option<u32> {
        matches!(S::GROUP_AXIS, Some(GroupAxis::M)).then_some(self.first_unused_row)
    }
}
