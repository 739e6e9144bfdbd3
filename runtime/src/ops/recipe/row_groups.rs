//! Groups of rows, such as each expert's tokens, that are quantised independently.

use tilewright_kernels::quantize::pieces::{Piece, cut_groups};
use tilewright_kernels::quantize::tile::{SIDE, THREADS};

use super::kernels::check_extents;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Grid, Grouping, MAX_GROUPS, Value};
use crate::{DType, GroupAxis};

/// Each warp walks all the sizes once, so more warps than these would only repeat that work.
const MAX_BLOCKS: usize = 128;
const BLOCK_WARPS: usize = THREADS as usize / 32;

/// Where each group's rows lie, worked out on the device from the sizes.
///
/// A columnwise copy made with it starts each group at a multiple of 128, and has zeros between the groups. That is
/// the layout which a [grouped wgrad](super::ScaledGemm::grouped_sums) reads in place.
#[derive(Clone, Debug)]
pub struct RowGroups {
    pub(super) table: Tensor,
    /// Each size, rounded up to a multiple of 128.
    pub(super) padded_sizes: Tensor<i32>,
    pub(super) rows: usize,
    pub(super) pieces: usize,
}

impl RowGroups {
    /// The row length of a padded columnwise copy: an upper bound for any group sizes.
    #[doc(hidden)]
    pub fn padded_rows(rows: usize, groups: usize) -> usize {
        // The rows after the last group are one group more.
        let started = (groups + 1).min(rows);
        (started + (rows - started) / SIDE as usize) * SIDE as usize
    }

    /// Queues the kernel that divides `rows` rows into groups. `sizes` is as for [`GroupedGemm`](crate::GroupedGemm).
    pub fn new(stream: &Stream, sizes: &Tensor<i32>, rows: usize) -> Result<Self> {
        let count = sizes.len();
        if sizes.shape() != [count] || !sizes.is_row_major() || !(1..=MAX_GROUPS).contains(&count) {
            let (shape, strides) = (sizes.shape(), sizes.strides());
            return Err(Error::shape(format!(
                "the sizes have shape {shape:?} and strides {strides:?}, but must be 1 to {MAX_GROUPS} contiguous values"
            )));
        }
        let padded_rows = Self::padded_rows(rows, count);
        check_extents(&[padded_rows])?;
        let pieces = (padded_rows / SIDE as usize).max(1);
        let table_words = pieces * size_of::<Piece>() / size_of::<u32>();
        // An external allocator, such as PyTorch's, may not support `u32`.
        let signed = stream.empty(DType::I32, [table_words + count])?;
        let words = signed.reinterpret(DType::U32, signed.shape(), [1], 0)?;
        let (table, padded) = (words.narrow(0, ..table_words)?, words.narrow(0, table_words..)?);

        let entries = table.reshape([pieces, table_words / pieces])?;
        let values = [(&entries).into(), (&padded).into(), Value::Word(rows as u64)];
        let grid = Grid::new([pieces.max(count).div_ceil(BLOCK_WARPS).min(MAX_BLOCKS) as u32], [THREADS]);
        let groups = Grouping::of_rows(sizes.as_any(), GroupAxis::M, rows);
        AnyKernel::of::<cut_groups>().run_grouped(stream, grid, &values, groups)?;
        let padded_sizes = signed.narrow(0, table_words..)?.typed()?;
        Ok(Self { table, padded_sizes, rows, pieces })
    }

    pub(super) fn count(&self) -> usize {
        self.padded_sizes.len()
    }
}
