//! Sums down the columns.

use tilewright::{Grid, Tensor};
use tilewright_kernels::layers::sums::{add_parts, sum_rows};

use super::{assert_dense, cells};
use crate::rows::{self, Matrix};
use crate::{Context, Result};

/// So many threads keep a large card's memory busy. It is the same for every card, and so are the sums' bits.
const THREADS: usize = 1 << 17;
const MOST_PARTS: usize = 256;
const LEAST_PART_ROWS: usize = 16;
const BLOCK_THREADS: u32 = 128;

/// What is summed.
#[derive(Clone, Copy)]
pub enum Terms<'a> {
    /// All rows.
    All,
    /// Each group's rows by themselves.
    Groups(&'a Tensor<i32>),
    /// All rows, times those of this matrix as normalised by these moments.
    Times(&'a Matrix, &'a Tensor<f32>),
}

/// Writes the sums of the rows of `dy` to `sums`, or adds them to it if it `keeps` what it holds.
pub fn sum(context: &Context, dy: &Matrix, terms: Terms<'_>, sums: &Tensor<f32>, keeps: bool) -> Result<()> {
    let (x, moments, sizes) = match terms {
        Terms::All => (None, None, None),
        Terms::Groups(sizes) => (None, None, Some(sizes)),
        Terms::Times(x, moments) => (Some(x), Some(moments), None),
    };
    let ([rows, cols], groups) = (rows::sides(dy), sizes.map_or(1, Tensor::len));
    assert_dense(x.into_iter().chain([dy]), dy.len());
    assert_dense(moments, 2 * rows);
    assert_dense(sizes, groups);
    assert_dense([sums], groups * cols);
    let rows = cells([rows, cols])?.0.rows;
    let count =
        (THREADS / (groups * cols.div_ceil(8))).min(rows as usize / groups / LEAST_PART_ROWS).clamp(1, MOST_PARTS);
    let (parts, (cells, _)) = (context.empty::<f32>([groups, count, cols])?, cells([count, cols])?);
    let grid = |threads: u32| Grid::new([threads.div_ceil(BLOCK_THREADS), groups as u32], [BLOCK_THREADS]);
    // SAFETY: the sizes have been checked, and the parts are new.
    unsafe {
        context
            .kernel::<sum_rows>()?
            .launch_unchecked(grid(cells.count), (dy, x, moments, sizes, rows, &parts, &cells))?;
        let arguments = (&parts, cells.rows, cells.cols, sums, u32::from(keeps));
        Ok(context.kernel::<add_parts>()?.launch_unchecked(grid(cells.cols), arguments)?)
    }
}
