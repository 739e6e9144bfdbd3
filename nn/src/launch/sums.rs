//! Column sums in two kernels, for the gradients of biases and of norm weights.

use tilewright::{Grid, Tensor};
use tilewright_kernels::layers::sums::{add_parts, sum_rows};

use super::{Matrix, assert_dense, cells};
use crate::{Context, Result};

/// Enough threads to saturate a large GPU's memory. It is fixed, so that every GPU gives bit-identical sums.
const THREADS: usize = 1 << 17;
const MAX_PARTS: usize = 256;
const MIN_PART_ROWS: usize = 16;
const BLOCK_THREADS: u32 = 128;

/// Partial column sums, each over a few rows: \[groups, partial sums, cols\].
pub struct Partial(Tensor<f32>);

impl Partial {
    /// Starts the column sums of `dy`: over all rows, or over each group's rows if there are `sizes`.
    pub fn of(context: &Context, dy: &Matrix, sizes: Option<&Tensor<i32>>) -> Result<Self> {
        Ok(start(context, dy, None, sizes)?.0)
    }

    /// Starts the column sums of `dy`, and of `dy` times x normalised by `moments`: a norm's bias and weight gradients.
    pub fn of_norm(context: &Context, dy: &Matrix, x: &Matrix, moments: &Tensor<f32>) -> Result<[Self; 2]> {
        let (plain, weighted) = start(context, dy, Some((x, moments)), None)?;
        Ok([plain, Self(weighted.expect("x was given"))])
    }

    /// Reduces the partial sums into `sums`. It adds to `sums` if `keeps`, and otherwise overwrites it.
    pub fn finish(&self, context: &Context, sums: &Tensor<f32>, keeps: bool) -> Result<()> {
        let &[groups, count, cols] = self.0.shape() else { unreachable!("`start` gives it three axes") };
        assert_dense([sums], groups * cols);
        let arguments = (&self.0, count as u32, cols as u32, sums, u32::from(keeps));
        // SAFETY: `sums` has `groups * cols` contiguous elements, and cannot overlap the private partial sums.
        Ok(unsafe { context.kernel::<add_parts>()?.launch_unchecked(grid(cols as u32, groups), arguments) }?)
    }
}

fn grid(threads: u32, groups: usize) -> Grid {
    Grid::new([threads.div_ceil(BLOCK_THREADS), groups as u32], [BLOCK_THREADS])
}

fn start(
    context: &Context,
    dy: &Matrix,
    norm: Option<(&Matrix, &Tensor<f32>)>,
    sizes: Option<&Tensor<i32>>,
) -> Result<(Partial, Option<Tensor<f32>>)> {
    let ((x, moments), [rows, cols], groups) = (norm.unzip(), super::sides(dy), sizes.map_or(1, Tensor::len));
    assert_dense(x.into_iter().chain([dy]), dy.len());
    assert_dense(moments, 2 * rows);
    assert_dense(sizes, groups);
    let rows = cells([rows, cols])?.0.rows;
    let count = (THREADS / (groups * cols.div_ceil(8))).min(rows as usize / groups / MIN_PART_ROWS).clamp(1, MAX_PARTS);
    let (parts, (cells, _)) = (|| context.empty::<f32>([groups, count, cols]), cells([count, cols])?);
    let (plain, weighted) = (parts()?, norm.map(|_| parts()).transpose()?);
    let arguments = (dy, x, moments, sizes, rows, &plain, weighted.as_ref(), &cells);
    // SAFETY: the inputs have the contiguous lengths asserted above, and the partial sums are new allocations.
    unsafe { context.kernel::<sum_rows>()?.launch_unchecked(grid(cells.count, groups), arguments) }?;
    Ok((Partial(plain), weighted))
}
