//! The kernels between a decoder's GEMMs. They read the position from device memory, so that one graph serves every token.
//!
//! Queries and the KV cache have heads padded with zeros to 64, 128 or 256 values. A cache is \[keys and values, tokens,
//! KV heads, size\].

use tilewright_dsl::instruction::{convert, float, hint, system};
use tilewright_dsl::prelude::*;

const LANES: u32 = 32;
/// The block size of `place_heads`, which has a warp for each head.
pub const PLACING_THREADS: u32 = 128;
/// The block size of `attend`.
pub const ATTENDING_THREADS: u32 = WARPS as u32 * LANES;
const WARPS: usize = 4;
/// The query heads that a block of `attend` serves with one read of their KV head.
pub const SHARING_HEADS: usize = 8;
/// The keys that a warp of `attend` takes at a time.
const STEP_KEYS: u32 = 16;
/// The keys that a block of `attend` takes at a time.
pub const BLOCK_KEYS: usize = WARPS * STEP_KEYS as usize;
/// A warp of `merge_splits` has a lane for each split.
pub const MAX_SPLITS: usize = LANES as usize;
/// The block size of `merge_splits`, and the columns of a head that each block and each warp merges.
pub const MERGING_THREADS: u32 = 128;
pub const MERGED_COLS: usize = (MERGING_THREADS / LANES) as usize * WARP_COLS;
const WARP_COLS: usize = 4;
/// After a split's weighted sum of values come its largest score, and its sum of weights.
pub const STATISTICS: usize = 2;
/// The words of one 16-byte load, a *run*.
const RUN: usize = 4;
const MAX_SIZE: usize = 256;
/// Below any score, and finite, so that its difference with itself is not NaN.
const NO_SCORE: f32 = -1e30;
/// The partial results of a block's warps.
const MERGED_VALUES: usize = WARPS * SHARING_HEADS * (MAX_SIZE + STATISTICS);

/// Adds a sublayer's output to the residual stream, which stays in `f32`, and writes the RMSNorm of the sum.
#[kernel]
pub fn add_and_normalize(
    row: Row<16>,
    update: Matrix<bf16>,
    before: Option<Matrix<f32>>,
    gain: PerColumn<f32>,
    epsilon: f32,
    after: MatrixMut<f32>,
    y: MatrixMut<bf16>,
) {
    let (x, gain) = (row.load(update) + row.load(before), row.load(gain));
    let inverse = ((x * x).mean() + epsilon).rsqrt();
    row.store(after, x);
    row.store(y, x * inverse * gain);
}

/// How queries and keys are prepared.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Rotation {
    /// Whether values 2i and 2i + 1 rotate together. Otherwise value i of each half does.
    pub is_interleaved: bool,
    /// A factor on the sines and cosines.
    pub magnitude: f32,
    /// That of each head's RMSNorm.
    pub epsilon: f32,
}

#[inline(always)]
fn sum_among(mut value: f32, lanes: u32) -> f32 {
    for step in 0..lanes.ilog2() {
        value += thread::shuffle_xor(value, 1 << step);
    }
    value
}

/// Normalises and rotates the queries and keys of `projected`, \[tokens, queries then keys then values, size\], and appends
/// the keys and values to the cache. The grid is \[heads, tokens\].
///
/// `rates` are frequencies in 2^-64 revolutions per position. `gains` has the norms' weights for queries and for keys.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn place_heads(
    projected: View<bf16, 3>,
    first_position: View<u32>,
    rates: View<u64>,
    gains: Option<View<f32, 2>>,
    rotation: Rotation,
    queries: Scatter<bf16, 3>,
    cache: Scatter<bf16, 4>,
) {
    const MAX_PAIRS: usize = MAX_SIZE / 2 / LANES as usize;
    let ([_, query_heads, padded], [_, _, kv_heads, _], size) = (queries.shape(), cache.shape(), projected.shape()[2]);
    let (token, lane) = (thread::block_idx_y(), thread::thread_idx_x() % LANES);
    let head = (thread::block_idx_x() * PLACING_THREADS + thread::thread_idx_x()) / LANES;
    let (is_query, is_value) = (head < query_heads, head >= query_heads + kv_heads);
    let position = first_position.load([0]) + token;
    // Whichever way the pairs were taken, they are stored as halves. Scores do not depend on the order.
    let sources = |pair: u32| match () {
        () if is_value => [pair, pair + padded / 2],
        () if pair >= size / 2 => [size; 2],
        () if rotation.is_interleaved => [2 * pair, 2 * pair + 1],
        () => [pair, pair + size / 2],
    };
    let (mut pairs, mut squares) = ([[0.0; 2]; MAX_PAIRS], 0.0);
    for (turn, pair) in pairs.iter_mut().enumerate() {
        let [first, second] = sources(turn as u32 * LANES + lane);
        *pair = [projected.load([token, head, first]).to_f32(), projected.load([token, head, second]).to_f32()];
        squares += pair[0] * pair[0] + pair[1] * pair[1];
    }
    let inverse = math::rsqrt(sum_among(squares, LANES) / size as f32 + rotation.epsilon);
    for (turn, &[mut first, mut second]) in pairs.iter().enumerate() {
        let pair = turn as u32 * LANES + lane;
        if pair >= padded / 2 {
            break;
        }
        if let Some(gains) = gains.filter(|_| !is_value) {
            first *= inverse * gains.load([u32::from(!is_query), sources(pair)[0]]);
            second *= inverse * gains.load([u32::from(!is_query), sources(pair)[1]]);
        }
        if !is_value {
            const UNIT: f32 = core::f32::consts::TAU / (1u64 << 32) as f32;
            let angle = (rates.load([pair]).wrapping_mul(position.into()) >> 32) as i32 as f32 * UNIT;
            let (cos, sin) =
                (float::cos_approx(angle) * rotation.magnitude, float::sin_approx(angle) * rotation.magnitude);
            (first, second) = (first * cos - second * sin, second * cos + first * sin);
        }
        let kv_head = head.wrapping_sub(query_heads + u32::from(is_value) * kv_heads);
        for (col, value) in [(pair, bf16::from_f32(first)), (pair + padded / 2, bf16::from_f32(second))] {
            queries.store([token, head, col], value);
            cache.store([u32::from(is_value), position, kv_head, col], value);
        }
    }
}

#[inline(always)]
fn max_among(mut value: f32, lanes: u32) -> f32 {
    for step in 0..lanes.ilog2() {
        value = value.max(thread::shuffle_xor(value, 1 << step));
    }
    value
}

/// A warp's softmax over some of the keys, for eight heads. Lane `4g + t` has these parts of it.
struct Softmax {
    /// Head `g`'s largest score, in powers of two. The total and the sums are relative to it.
    largest: f32,
    /// Head `g`'s sum of the weights of the lane's own keys.
    total: f32,
    /// The weighted sums of values. `sums[part][word][2 * odd + second]` is that of head `2t + second`, in column
    /// `64 * part + 8g + 2 * word + odd`.
    sums: [[[f32; 4]; RUN]; MAX_SIZE / 64],
}

impl Softmax {
    /// Adds 16 keys. The lane has head `g`'s `scores` of keys `2t`, `2t + 1`, `2t + 8` and `2t + 9`, and for each 64 columns
    /// run `g` of those keys' `values`.
    #[inline(always)]
    fn add(&mut self, scores: [f32; 4], values: &[[[u32; RUN]; 4]]) {
        let lane = thread::thread_idx_x() % LANES;
        let largest = self.largest.max(max_among(scores[0].max(scores[1]).max(scores[2].max(scores[3])), 4));
        let weight = |score: f32| float::exp2_approx(score - largest);
        let (decay, pair) = (weight(self.largest), |at| convert::pack_bf16(weight(scores[at]), weight(scores[at + 1])));
        let weights = [pair(0), pair(2)];
        // The total is of the rounded weights, so that a mean of equal values is exact.
        let both = |word: u32| f32::from_bits(word << 16) + f32::from_bits(word & 0xFFFF_0000);
        (self.largest, self.total) = (largest, math::fma(self.total, decay, both(weights[0]) + both(weights[1])));
        let of_head = |head: u32| thread::shuffle_xor(decay, lane ^ (4 * head));
        let decays = [of_head(lane % 4 * 2), of_head(lane % 4 * 2 + 1)];
        for (sums, values) in self.sums.iter_mut().zip(values) {
            for (word, sums) in sums.iter_mut().enumerate() {
                for (at, sum) in sums.iter_mut().enumerate() {
                    *sum *= decays[at % 2];
                }
                // The product is Vᵀ Pᵀ, in which each word of Vᵀ pairs two keys.
                let column = |key: usize, order| convert::pick_bytes(values[key][word], values[key + 1][word], order);
                let (even, odd) = (0x5410, 0x7632);
                thread::mma_bf16(sums, [column(0, even), column(0, odd), column(2, even), column(2, odd)], weights);
            }
        }
    }
}

/// Attention of each token over its last `window` keys, split along the KV cache. `scale` includes log2(e).
///
/// The grid is \[splits, KV heads times their groups of query heads, tokens\], and `partials` is \[tokens, heads, splits,
/// size and statistics\]. The queries and the cache come as words of two values. Each lane loads its `mma.sync` fragments
/// straight from them in runs of 16 bytes, as a dot product may take the columns in any order.
#[kernel(pdl, arch: [sm_80, sm_90a], for SIZE in [64, 128, 256])]
pub fn attend<const SIZE: usize>(
    mut shared: SharedMemory,
    queries: View<u32, 3>,
    cache: View<u32, 4>,
    first_position: View<u32>,
    window: u32,
    scale: f32,
    partials: Scatter<f32, 4>,
) {
    let (warp, lane) = (thread::thread_idx_x() / LANES % WARPS as u32, thread::thread_idx_x() % LANES);
    let (g, t, split, token) = (lane / 4, lane % 4, thread::block_idx_x(), thread::block_idx_z());
    let ratio = queries.shape()[1] / cache.shape()[2].max(1);
    let groups = ratio.div_ceil(SHARING_HEADS as u32).max(1);
    let (kv_head, skipped) = (thread::block_idx_y() / groups, thread::block_idx_y() % groups * SHARING_HEADS as u32);
    let (first_head, heads) = (kv_head * ratio + skipped, (ratio - skipped).min(SHARING_HEADS as u32));
    let (Some(queries), Some(cache)) = (queries.vectors::<RUN>(), cache.select(2, kv_head).vectors::<RUN>()) else {
        return system::fail_if(true, c"the queries and the cache must be aligned");
    };
    let end = first_position.load([0]) + token + 1;
    let mut softmax = Softmax { largest: NO_SCORE, total: 0.0, sums: [[[0.0; 4]; RUN]; MAX_SIZE / 64] };
    let mut first = end.saturating_sub(window) + (warp * thread::grid_dim_x() + split) * STEP_KEYS;
    while first < end {
        hint::keep_loop_rolled();
        let read = |is_value: u32, key: u32, run: u32| cache.load_if(key < end, [is_value, key, 0, run]);
        let own_key = |at: usize| first + at as u32 / 2 * 8 + 2 * t + at as u32 % 2;
        let (mut keys, mut values) = ([[[0; RUN]; 2]; MAX_SIZE / 32], [[[0; RUN]; 4]; MAX_SIZE / 64]);
        for (part, runs) in (0..).zip(&mut keys[..SIZE / 32]) {
            *runs = [read(0, first + g, 4 * part + t), read(0, first + 8 + g, 4 * part + t)];
        }
        for (part, runs) in (0..).zip(&mut values[..SIZE / 64]) {
            for (at, run) in runs.iter_mut().enumerate() {
                *run = read(1, own_key(at), 8 * part + g);
            }
        }
        let (mut products, mut scores) = ([[0.0; 4]; 2], [0.0; 4]);
        for (part, keys) in (0..).zip(&keys[..SIZE / 32]) {
            // The largest heads have no registers to keep the queries in, and the L1 has them.
            let query = queries.load_if(g < heads, [token, first_head + g, 4 * part + t]);
            for (products, key) in products.iter_mut().zip(keys) {
                thread::mma_bf16(products, [query[0], 0, query[1], 0], [key[0], key[1]]);
                thread::mma_bf16(products, [query[2], 0, query[3], 0], [key[2], key[3]]);
            }
        }
        for (at, score) in scores.iter_mut().enumerate() {
            *score = if own_key(at) < end { products[at / 2][at % 2] * scale } else { NO_SCORE };
        }
        softmax.add(scores, &values[..SIZE / 64]);
        first += thread::grid_dim_x() * BLOCK_KEYS as u32;
    }

    let (size, total) = (SIZE as u32, sum_among(softmax.total, 4));
    let place =
        |warp: u32, head: u32, col: u32| (warp * SHARING_HEADS as u32 + head) * (size + STATISTICS as u32) + col;
    let mut buffer = shared.buffer::<f32, MERGED_VALUES>();
    let of_warps = buffer.fill(|slots| {
        for (word, sums) in (0..).zip(softmax.sums[..SIZE / 64].as_flattened()) {
            for (at, &sum) in (0..).zip(sums) {
                slots.set(place(warp, 2 * t + at % 2, word / 4 * 64 + 8 * g + word % 4 * 2 + at / 2), sum);
            }
        }
        if t == 0 {
            slots.set(place(warp, g, size), softmax.largest);
            slots.set(place(warp, g, size + 1), total);
        }
    });
    let mut index = thread::thread_idx_x();
    while index < heads * size {
        hint::keep_loop_rolled();
        let (head, col) = (index / size, index % size);
        let read = |warp: usize, col: u32| of_warps.at(place(warp as u32, head, col));
        let largest = (0..WARPS).fold(NO_SCORE, |largest, warp| largest.max(read(warp, size)));
        let weight = |warp: usize| float::exp2_approx(read(warp, size) - largest);
        let merged = |col: u32| (0..WARPS).fold(0.0, |sum, warp| math::fma(weight(warp), read(warp, col), sum));
        let at = |col: u32| [token, first_head + head, split, col];
        partials.store(at(col), merged(col));
        partials.store_if(col == 0, at(size), largest);
        partials.store_if(col == 0, at(size + 1), merged(size + 1));
        index += ATTENDING_THREADS;
    }
}

/// Merges the splits of `attend` into y, \[tokens, heads, size\]. The grid is \[groups of columns, heads, tokens\].
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn merge_splits(partials: View<f32, 4>, y: Scatter<bf16, 3>) {
    let ([_, _, splits, width], split) = (partials.shape(), thread::thread_idx_x() % LANES);
    let (head, token, size) = (thread::block_idx_y(), thread::block_idx_z(), width - STATISTICS as u32);
    let first = (thread::block_idx_x() * MERGING_THREADS + thread::thread_idx_x()) / LANES * WARP_COLS as u32;
    let read = |col: u32| partials.load([token, head, split, col]);
    let (largest, total, mut sums) = (read(size), read(size + 1), [0.0; WARP_COLS]);
    for (col, sum) in (first..).zip(&mut sums) {
        *sum = read(col);
    }
    let largest = if split < splits { largest } else { NO_SCORE };
    let weight = float::exp2_approx(largest - max_among(largest, LANES));
    let inverse = sum_among(weight * total, LANES).recip();
    for (col, &sum) in (first..).zip(&sums) {
        y.store_if(split == 0, [token, head, col], bf16::from_f32(sum_among(weight * sum, LANES) * inverse));
    }
}
