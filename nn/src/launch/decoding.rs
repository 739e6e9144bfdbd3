//! The steps of a decoder between its GEMMs. None waits for the device.

use tilewright::{Arch, DType, FlashAttention, Grid, Tensor, bf16};
pub use tilewright_kernels::decoding::Rotation;
use tilewright_kernels::decoding::{
    ATTENDING_THREADS, BLOCK_KEYS, MAX_SPLITS, MERGED_COLS, MERGING_THREADS, PLACING_THREADS, SHARING_HEADS,
    STATISTICS, add_and_normalize, attend, merge_splits, place_heads,
};

use super::{Matrix, copy, sides};
use crate::{Context, Result};

const WARP_THREADS: usize = 32;

/// The residual stream, as its sum so far and a sublayer's output that is still to be added.
#[derive(Clone)]
pub struct Residual {
    pub sum: Option<Tensor<f32>>,
    pub update: Matrix,
}

impl Residual {
    /// Returns the new sum, and its RMSNorm.
    pub fn normalize(&self, context: &Context, gain: &Tensor<f32>, epsilon: f32) -> Result<(Tensor<f32>, Matrix)> {
        let (sum, y) = (context.empty(self.update.shape())?, context.empty(self.update.shape())?);
        context.kernel::<add_and_normalize>()?.run((&self.update, self.sum.as_ref(), gain, epsilon, &sum, &y))?;
        Ok((sum, y))
    }
}

/// The size to which a head is padded.
pub fn padded_size(size: usize) -> usize {
    size.next_power_of_two().max(64)
}

/// One layer's causal attention over its KV cache.
pub struct CachedAttention {
    pub heads: usize,
    pub size: usize,
    /// \[keys and values, tokens, KV heads, padded size\].
    pub cache: Tensor<bf16>,
    pub window: Option<usize>,
    pub rates: Tensor<u64>,
    pub rotation: Rotation,
    /// The weights of the queries' and the keys' RMSNorms.
    pub gains: Option<Tensor<f32>>,
}

/// The position of the first new token.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    pub on_device: &'a Tensor<u32>,
    /// It is `None` in a graph, which serves every position.
    pub on_host: Option<usize>,
}

impl CachedAttention {
    /// `projected` has each new token's queries, keys and values.
    pub fn run(&self, context: &Context, projected: &Matrix, position: Position<'_>) -> Result<Matrix> {
        let ([tokens, width], size) = (sides(projected), self.size);
        let queries = context.empty([tokens, self.heads, padded_size(size)])?;
        let blocks = (width / size * WARP_THREADS).div_ceil(PLACING_THREADS as usize);
        let (grid, heads) = (
            Grid::new([blocks as u32, tokens as u32], [PLACING_THREADS]),
            projected.reshape([tokens, width / size, size])?,
        );
        let arguments =
            (&heads, position.on_device, &self.rates, self.gains.as_ref(), &self.rotation, &queries, &self.cache);
        context.kernel::<place_heads>()?.launch(grid, arguments)?;
        let y = match position.on_host.map(|first| first + tokens) {
            Some(end) if self.window.is_none_or(|window| end <= window) => self.flash(context, &queries, end)?,
            _ => self.split(context, &queries, position.on_device)?,
        };
        Ok(y.reshape([tokens, self.heads * size])?)
    }

    fn scale(&self) -> f32 {
        (self.size as f32).sqrt().recip()
    }

    fn flash(&self, context: &Context, queries: &Tensor<bf16>, end: usize) -> Result<Tensor<bf16>> {
        let (queries, cached) = (queries.reshape([&[1], queries.shape()].concat())?, self.cache.narrow(1, ..end)?);
        let (keys, values) = (cached.narrow(0, ..1)?, cached.narrow(0, 1..)?);
        let flash = FlashAttention::new(&queries, &keys, &values).causal(true).scale(self.scale());
        let y = flash.portable(context.arch() == Arch::Sm80).on(context.stream()).forward()?.0.typed()?;
        if self.size == padded_size(self.size) {
            Ok(y)
        } else {
            copy::copy_of(context, &y.reshape(&y.shape()[1..])?.narrow(2, ..self.size)?)
        }
    }

    fn split(&self, context: &Context, queries: &Tensor<bf16>, position: &Tensor<u32>) -> Result<Tensor<bf16>> {
        let (&[_, capacity, kv_heads, padded], tokens) = (self.cache.shape(), queries.shape()[0]) else {
            unreachable!()
        };
        let (groups, keys) =
            (kv_heads * (self.heads / kv_heads).div_ceil(SHARING_HEADS), self.window.unwrap_or(capacity).min(capacity));
        let filling = 2 * context.device().description().sm_count as usize / (groups * tokens);
        let splits = filling.min(keys.div_ceil(BLOCK_KEYS)).clamp(1, MAX_SPLITS);
        let partials = context.empty::<f32>([tokens, self.heads, splits, padded + STATISTICS])?;
        let grid = Grid::new([splits, groups, tokens].map(|size| size as u32), [ATTENDING_THREADS]);
        let (queries, cache) = (as_words(queries)?, as_words(&self.cache)?);
        let arguments = (&queries, &cache, position, keys as u32, self.scale() * std::f32::consts::LOG2_E, &partials);
        match padded {
            64 => context.kernel::<attend<64>>()?.launch(grid, arguments),
            128 => context.kernel::<attend<128>>()?.launch(grid, arguments),
            _ => context.kernel::<attend<256>>()?.launch(grid, arguments),
        }?;
        let y = context.empty([tokens, self.heads, self.size])?;
        let grid = [self.size.div_ceil(MERGED_COLS), self.heads, tokens].map(|size| size as u32);
        context.kernel::<merge_splits>()?.launch(Grid::new(grid, [MERGING_THREADS]), (&partials, &y))?;
        Ok(y)
    }
}

/// A contiguous tensor with each pair of values as one word.
fn as_words(values: &Tensor<bf16>) -> Result<Tensor<u32>> {
    let mut shape = values.shape().to_vec();
    *shape.last_mut().expect("it has axes") /= 2;
    Ok(values.reinterpret(DType::U32, [values.len() / 2], [1], 0)?.reshape(shape)?.typed()?)
}

/// Draws a token from one row of logits. The kernel `sample` documents `settings` and the result.
pub fn sample(context: &Context, logits: &Tensor<f32>, settings: &Tensor<u32>) -> Result<Tensor<u32>> {
    let drawn = context.empty([2])?;
    context.kernel::<tilewright_kernels::random::sample>()?.run((logits, settings, &drawn))?;
    Ok(drawn)
}
