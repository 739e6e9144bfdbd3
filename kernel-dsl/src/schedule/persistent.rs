//! The persistent tile scheduler of a dense GEMM.

use core::marker::PhantomData;

use super::split_k::partition::Partition;
use super::work::{Scheduler, Work};
use crate::instruction::{cluster, special};
use crate::tensor::tiling::{Tiling, place_in_cluster};

/// The persistent tile scheduler: each block takes tile after tile, and a last partial wave may be split along K.
pub struct Persistent<T> {
    pub(super) partition: Partition,
    passed: [u32; 2],
    tiling: PhantomData<T>,
}

impl<T> Clone for Persistent<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T: Tiling> Persistent<T> {
    #[inline(always)]
    pub(crate) fn new(partition: Partition) -> Self {
        Self { partition, passed: [0; 2], tiling: PhantomData }
    }

    #[inline(always)]
    pub(super) fn has_next(&self) -> bool {
        self.partition.has_next(number::<T>(), self.passed)
    }

    /// The next work, which is meaningless unless `has_next` holds.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Work {
        let piece = self.partition.take(number::<T>(), &mut self.passed);
        let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
        let (row, col) = ((piece.place[0] * along_m + m) * T::SPEC.rows, (piece.place[1] * along_n + n) * T::SPEC.cols);
        Work::new([piece.batch, row, col], piece.k_blocks).with_split(piece.split)
    }
}

/// This cluster's number in the partition. If the launch has made a tile's K-splits a cluster, each block has its own.
#[inline(always)]
fn number<T: Tiling>() -> u32 {
    if const { T::SPEC.splits_in_cluster } {
        cluster::rank() * cluster::count() + cluster::index()
    } else {
        special::block_idx_x() / T::SPEC.cluster_blocks()
    }
}

// SAFETY: the partition assigns each tile or K-split once, and the runtime launches the partition's grid. Each ticket
// stands for another whole tile after the first wave's.
unsafe impl<T: Tiling> Scheduler for Persistent<T> {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        if self.has_next() { Some(self.take()) } else { None }
    }

    #[inline(always)]
    fn draws_after(&self, work: &Work) -> bool {
        work.split().count == 1
    }

    #[inline(always)]
    fn skip_to(&mut self, ticket: u32) {
        self.passed[0] = self.partition.shares.clusters + ticket - number::<T>();
    }
}
