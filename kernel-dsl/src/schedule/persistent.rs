//! The persistent tile scheduler of a dense GEMM.

use core::marker::PhantomData;

use super::split_k::partition::Partition;
use super::work::{Scheduler, Work};
use crate::instruction::special;
use crate::tensor::tiling::{Tiling, place_in_cluster};

/// The persistent tile scheduler: each block takes tile after tile, and a last partial wave may be split along K.
pub struct Persistent<T> {
    partition: Partition,
    passed: [u32; 2],
    tiling: PhantomData<T>,
}

impl<T> Clone for Persistent<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<T> Persistent<T> {
    #[inline(always)]
    pub(crate) fn new(partition: Partition) -> Self {
        Self { partition, passed: [0; 2], tiling: PhantomData }
    }
}

// SAFETY: the partition assigns each tile or K-split once, and the runtime launches the partition's grid.
unsafe impl<T: Tiling> Scheduler for Persistent<T> {
    #[inline(always)]
    fn next_work(&mut self) -> Option<Work> {
        let piece = self.partition.take(special::block_idx_x() / T::SPEC.cluster_blocks(), &mut self.passed)?;
        let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
        let (row, col) = ((piece.place[0] * along_m + m) * T::SPEC.rows, (piece.place[1] * along_n + n) * T::SPEC.cols);
        Some(Work::new([piece.batch, row, col], piece.k_blocks).with_split(piece.split))
    }
}
