//! Column sums in two kernels, for the gradients of biases and of norm weights.

use tilewright::Tensor;
use tilewright_kernels::layers::sums::{add_parts, sum_rows};

use super::Matrix;
use crate::{Context, Result};

/// Enough threads to saturate a large GPU's memory. It is fixed, so that every GPU gives bit-identical sums.
const THREADS: usize = 1 << 17;
const MAX_PARTS: usize = 256;
const MIN_PART_ROWS: usize = 16;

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
        Ok(context.kernel::<add_parts>()?.run((&self.0, sums, keeps))?)
    }
}

fn start(
    context: &Context,
    dy: &Matrix,
    norm: Option<(&Matrix, &Tensor<f32>)>,
    sizes: Option<&Tensor<i32>>,
) -> Result<(Partial, Option<Tensor<f32>>)> {
    let ((x, moments), [rows, cols], groups) = (norm.unzip(), super::sides(dy), sizes.map_or(1, Tensor::len));
    let count = (THREADS / (groups * cols.div_ceil(8))).min(rows / groups / MIN_PART_ROWS).clamp(1, MAX_PARTS);
    let parts = || context.empty::<f32>([groups, count, cols]);
    let (plain, weighted) = (parts()?, norm.map(|_| parts()).transpose()?);
    context.kernel::<sum_rows>()?.run((dy, x, moments, sizes, count as u32, &plain, weighted.as_ref()))?;
    Ok((Partial(plain), weighted))
}
