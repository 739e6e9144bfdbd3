//! The kernels between a decoder's GEMMs. They read the position from device memory, so that one graph serves every token.
//!
//! Queries and the KV cache have heads padded with zeros to 64, 128 or 256 values. A cache is \[keys and values, tokens,
//! KV heads, size\].

use tilewright_dsl::instruction::{float, hint, system};
use tilewright_dsl::prelude::*;

const LANES: u32 = 32;
/// The block size of `place_heads`, which has a warp for each head.
pub const PLACING_THREADS: u32 = 128;
/// The block size of `attend`.
pub const ATTENDING_THREADS: u32 = 256;
/// The query heads that a block of `attend` serves with one read of their KV head.
pub const SHARING_HEADS: usize = 4;
/// After a split's weighted sum of values come its largest score, and its sum of weights.
pub const STATISTICS: usize = 2;
/// A lane's values of one head, which are one 16-byte load.
const RUN: usize = 8;
/// The keys, or the splits, whose loads a thread keeps in flight.
const BATCH: usize = 4;
/// Below any score, and finite, so that its difference with itself is not NaN.
const NO_SCORE: f32 = -1e30;
/// The partial results of a block's teams, with the smallest heads, which have the most teams.
const MERGED_VALUES: usize = ATTENDING_THREADS as usize / (64 / RUN) * SHARING_HEADS * (64 + STATISTICS);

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
    const MAX_PAIRS: usize = 256 / 2 / LANES as usize;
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

/// One query's softmax over some of the keys.
#[derive(Clone, Copy)]
struct Partial<const LEN: usize> {
    sums: [f32; LEN],
    /// The largest score, in powers of two. The sums and the total are relative to it.
    largest: f32,
    total: f32,
}

impl<const LEN: usize> Partial<LEN> {
    const EMPTY: Self = Self { sums: [0.0; LEN], largest: NO_SCORE, total: 0.0 };

    /// Adds `terms`, each of which is relative to its own largest score.
    #[inline(always)]
    fn add(&mut self, terms: &[Self; BATCH]) {
        let mut largest = self.largest;
        for term in terms {
            largest = largest.max(term.largest);
        }
        let decay = float::exp2_approx(self.largest - largest);
        (self.largest, self.total) = (largest, self.total * decay);
        for sum in &mut self.sums {
            *sum *= decay;
        }
        for term in terms {
            let weight = float::exp2_approx(term.largest - largest);
            self.total = math::fma(weight, term.total, self.total);
            for at in 0..LEN {
                self.sums[at] = math::fma(weight, term.sums[at], self.sums[at]);
            }
        }
    }
}

/// Merges one column of `count` partial results. `read` takes a result's index, and a column of `size` or a statistic.
#[inline(always)]
fn merged(count: u32, size: u32, col: u32, read: impl Fn(u32, u32) -> f32) -> Partial<1> {
    let (mut all, mut first) = (Partial::EMPTY, 0);
    while first < count {
        let mut terms = [Partial::EMPTY; BATCH];
        for (index, term) in (first..).zip(&mut terms) {
            let found = Partial { sums: [read(index, col)], largest: read(index, size), total: read(index, size + 1) };
            *term = if index < count { found } else { Partial::EMPTY };
        }
        all.add(&terms);
        first += BATCH as u32;
    }
    all
}

/// Attention of each token over its last `window` keys, split along the KV cache. `scale` includes log2(e).
///
/// The grid is \[splits, KV heads times their groups of query heads, tokens\], and `partials` is \[tokens, heads, splits,
/// size and statistics\]. A *team* of `SIZE / 8` lanes takes one key at a time.
#[kernel(pdl, arch: [sm_80, sm_90a], for SIZE in [64, 128, 256])]
pub fn attend<const SIZE: usize>(
    mut shared: SharedMemory,
    queries: View<bf16, 3>,
    cache: View<bf16, 4>,
    first_position: View<u32>,
    window: u32,
    scale: f32,
    partials: Scatter<f32, 4>,
) {
    let (team_lanes, width) = ((SIZE / RUN) as u32, (SIZE + STATISTICS) as u32);
    let teams = ATTENDING_THREADS / team_lanes;
    let (team, member) = (thread::thread_idx_x() / team_lanes, thread::thread_idx_x() % team_lanes);
    let (split, token) = (thread::block_idx_x(), thread::block_idx_z());
    let ratio = queries.shape()[1] / cache.shape()[2].max(1);
    let groups = ratio.div_ceil(SHARING_HEADS as u32).max(1);
    let (kv_head, skipped) = (thread::block_idx_y() / groups, thread::block_idx_y() % groups * SHARING_HEADS as u32);
    let first_head = kv_head * ratio + skipped;
    let (Some(queries), Some(cache)) = (queries.vectors::<RUN>(), cache.vectors::<RUN>()) else {
        return system::fail_if(true, c"the queries and the cache must be aligned");
    };
    let widened = |narrow: [bf16; RUN], factor: f32| {
        let mut wide = [0.0; RUN];
        for at in 0..RUN {
            wide[at] = narrow[at].to_f32() * factor;
        }
        wide
    };
    let mut own = [[0.0; RUN]; SHARING_HEADS];
    for (head, query) in (first_head..).zip(&mut own) {
        *query = widened(queries.load([token, head, member]), scale);
    }

    let end = first_position.load([0]) + token + 1;
    let (len, stride) = (end.min(window), teams * BATCH as u32);
    let share = len.div_ceil(thread::grid_dim_x().max(1)).next_multiple_of(stride);
    let mut first = end - len + split * share;
    let (end, mut results) = (end.min(first + share), [Partial::<RUN>::EMPTY; SHARING_HEADS]);
    while first < end {
        hint::keep_loop_rolled();
        let (mut keys, mut terms) = ([[0.0; RUN]; BATCH], [Partial::<RUN>::EMPTY; BATCH]);
        let index = |at: usize| first + at as u32 * teams + team;
        for at in 0..BATCH {
            keys[at] = widened(cache.load_if(index(at) < end, [0, index(at), kv_head, member]), 1.0);
            terms[at].sums = widened(cache.load_if(index(at) < end, [1, index(at), kv_head, member]), 1.0);
            terms[at].total = if index(at) < end { 1.0 } else { 0.0 };
        }
        for head in 0..SHARING_HEADS {
            for at in 0..BATCH {
                let mut score = 0.0;
                for value in 0..RUN {
                    score = math::fma(own[head][value], keys[at][value], score);
                }
                let score = sum_among(score, team_lanes);
                terms[at].largest = if index(at) < end { score } else { NO_SCORE };
            }
            results[head].add(&terms);
        }
        first += stride;
    }

    let place = |team: u32, head: u32, col: u32| (team * SHARING_HEADS as u32 + head) * width + col;
    let mut buffer = shared.buffer::<f32, MERGED_VALUES>();
    let of_teams = buffer.fill(|slots| {
        for (head, result) in (0..).zip(&results) {
            for (col, &sum) in (member * RUN as u32..).zip(&result.sums) {
                slots.set(place(team, head, col), sum);
            }
            if member == 0 {
                slots.set(place(team, head, SIZE as u32), result.largest);
                slots.set(place(team, head, SIZE as u32 + 1), result.total);
            }
        }
    });
    for turn in 0..(SHARING_HEADS * SIZE) as u32 / ATTENDING_THREADS {
        let index = turn * ATTENDING_THREADS + thread::thread_idx_x();
        let (head, col) = (index / SIZE as u32, index % SIZE as u32);
        let all = merged(teams, SIZE as u32, col, |team, col| of_teams.at(place(team, head, col)));
        let (exists, at) = (skipped + head < ratio, |col: u32| [token, first_head + head, split, col]);
        partials.store_if(exists, at(col), all.sums[0]);
        partials.store_if(exists && col == 0, at(SIZE as u32), all.largest);
        partials.store_if(exists && col == 0, at(SIZE as u32 + 1), all.total);
    }
}

/// Merges the splits of `attend` into y, \[tokens, heads, size\]. The grid is \[heads, tokens\], with a thread for each column.
#[kernel(pdl, arch: [sm_80, sm_90a])]
pub fn merge_splits(partials: View<f32, 4>, y: Scatter<bf16, 3>) {
    let ([_, _, splits, width], col) = (partials.shape(), thread::thread_idx_x());
    let (head, token) = (thread::block_idx_x(), thread::block_idx_y());
    let all = merged(splits, width - STATISTICS as u32, col, |split, col| partials.load([token, head, split, col]));
    y.store([token, head, col], bf16::from_f32(all.sums[0] / all.total));
}
