//! Safe launches of the kernels that take raw pointers. All of this crate's `unsafe` is here.
//!
//! Layers check what users give them, so a tensor of the wrong shape is a fault of this crate, and panics.

pub(crate) mod activation;
pub(crate) mod adamw;
pub(crate) mod attention;
pub(crate) mod copy;
pub(crate) mod norm;
pub(crate) mod sums;
pub(crate) mod tokens;

use tilewright::{Grid, Tensor, bf16};
use tilewright_kernels::layers::cells::Cells;

use crate::{Error, Result};

/// A matrix with a row for each token. It is contiguous, unless its use says otherwise.
pub(crate) type Matrix = Tensor<bf16>;

/// A matrix's rows and columns.
pub(crate) fn sides<T>(matrix: &Tensor<T>) -> [usize; 2] {
    matrix.shape().try_into().expect("it is a matrix")
}

/// Divides a matrix into 8-element chunks, and returns a grid with a thread for each chunk.
fn cells([rows, cols]: [usize; 2]) -> Result<(Cells, Grid)> {
    let cells = Cells::new(rows, cols).ok_or_else(|| {
        let count = rows as u128 * cols as u128;
        let (most_cols, limit) = (Cells::MOST, 8 * Cells::MOST as u64);
        let reason = format!(
            "the {rows} x {cols} tensor has {count} elements; the limit is {limit} elements (each row rounded up to a \
             multiple of 8), and {most_cols} in one row; use a smaller batch"
        );
        Error::BadInput { layer: "a layer", reason }
    })?;
    Ok((cells, Grid::covering(cells.count as usize)))
}

/// A grid with one block of whole warps for each row, and about `values_a_thread` elements for each thread.
fn block_a_row([rows, cols]: [usize; 2], values_a_thread: usize) -> Result<Grid> {
    let threads = cols.div_ceil(values_a_thread).next_multiple_of(32).clamp(32, 512);
    Ok(Grid::new([cells([rows, cols])?.0.rows], [threads as u32]))
}

#[track_caller]
fn assert_dense<'a, T: 'a>(tensors: impl IntoIterator<Item = &'a Tensor<T>>, len: usize) {
    for tensor in tensors {
        assert!(tensor.is_row_major() && tensor.len() == len, "{tensor:?} should have {len} contiguous values");
    }
}
