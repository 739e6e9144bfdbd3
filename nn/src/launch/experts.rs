//! The steps of a mixture of experts around its grouped GEMMs. None waits for the device.

use tilewright::{Grid, Tensor};
use tilewright_kernels::layers::routing;

use super::{Matrix, sides};
use crate::{Context, Result};

/// The limit on tokens times `top_k`, which keeps the sort's indices within 31 bits.
pub const MAX_ROWS: usize = 1 << 30;
/// The sort takes about this many threads, unless its chunks would be shorter than `MIN_CHUNK_LEN`.
const SORT_THREADS: usize = 1 << 15;
const MIN_CHUNK_LEN: usize = 64;
/// Each thread reads one count of every chunk.
const MAX_CHUNKS: usize = 256;
const BLOCK_THREADS: u32 = 128;

/// The choices of all tokens, sorted by expert. Each choice is one row of the grouped GEMMs.
pub struct Routes {
    /// Each expert's count of rows.
    pub sizes: Tensor<i32>,
    /// The row of each choice, as \[tokens, top-k\].
    pub rows: Tensor<i32>,
    /// Each row's token.
    pub tokens: Tensor<i32>,
    /// Each row's routing weight.
    pub weights: Tensor<f32>,
}

impl Routes {
    /// `choices` and `weights` are contiguous, \[tokens, top-k\]. An expert's rows keep the order of their tokens.
    ///
    /// A choice of `experts` stands for none, and gets a row after the last group. Any other stops the kernel.
    pub fn sort(context: &Context, choices: &Tensor<i32>, weights: &Tensor<f32>, experts: usize) -> Result<Self> {
        let (len, bins) = (choices.len(), experts + 1);
        assert!(len <= MAX_ROWS && choices.shape() == weights.shape());
        let chunks = (SORT_THREADS / bins).min(len / MIN_CHUNK_LEN).clamp(1, MAX_CHUNKS);
        let [chunk_len, top_k] = [len.div_ceil(chunks), sides(choices)[1]].map(|size| size as u32);
        let sort = routing::Sort { bins: bins as u32, chunks: chunks as u32, chunk_len, top_k };
        let (flat, up_to) = (choices.reshape([len])?, context.empty::<u32>([chunks, bins])?);
        context.kernel::<routing::count_choices>()?.run((&flat, &sort, &up_to))?;

        let (sizes, rows) = (context.empty([experts])?, context.empty(choices.shape())?);
        let (tokens, row_weights) = (context.empty([len])?, context.empty([len])?);
        let grid = Grid::new([(sort.chunks * sort.bins).div_ceil(BLOCK_THREADS)], [BLOCK_THREADS]);
        let (weights, flat_rows) = (weights.reshape([len])?, rows.reshape([len])?);
        let arguments = (&flat, &weights, &sort, &up_to, &sizes, &flat_rows, &tokens, &row_weights);
        context.kernel::<routing::place_choices>()?.launch(grid, arguments)?;
        Ok(Self { sizes, rows, tokens, weights: row_weights })
    }
}

/// Copies each token of `x` to its `rows`.
pub fn permute(context: &Context, x: &Matrix, rows: &Tensor<i32>) -> Result<Matrix> {
    let table = context.empty([rows.len(), sides(x)[1]])?;
    context.kernel::<routing::permute>()?.run((x, rows, &table))?;
    Ok(table)
}

/// Each token's sum of its `rows` of `table`, plus any `plus`. It is the gradient of [`permute`].
pub fn combine(context: &Context, table: &Matrix, rows: &Tensor<i32>, plus: Option<&Matrix>) -> Result<Matrix> {
    let y = context.empty([sides(rows)[0], sides(table)[1]])?;
    context.kernel::<routing::combine>()?.run((rows, table, plus, &y))?;
    Ok(y)
}
